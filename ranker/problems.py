"""Draws problems to measure. Compiling costs far more than timing, so each layer comes in several sizes."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .library import ROOT

MODEL_LAYERS = ROOT / "bench/corpus/model_layers.txt"
AXES = ["input", "filter", "stride", "pad", "dilation"]
FORMATS = {
    "dtype=bf16 layout=nhwc": 9,
    "dtype=bf16 layout=nchw": 4,
    "dtype=tf32 layout=nchw": 4,
    "dtype=tf32 layout=nhwc": 2,
    "dtype=f32 layout=nchw": 1,
}
SIDES = {1: [250, 512, 1000, 3000, 8192], 2: [7, 14, 16, 20, 28, 32, 40, 56, 64, 96, 112], 3: [8, 14, 16, 28, 32, 48]}
WIDTHS = [32, 48, 64, 96, 128, 192, 256, 320, 384, 512, 768]
EQUATIONS = [
    "mk nk mn",
    "mk kn mn",
    "km kn mn",
    "bmk bnk bmn",
    "bmk bkn bmn",
    "mbk nbk bmn",
    "mkb nkb mnb",
    "mkb nk bnm",
]
# A layer's sizes spread over these times, in microseconds on a GPU that moves 3 TB/s and does 400 TFLOP/s.
SHORTEST, LONGEST = 3, 200


@dataclass(frozen=True)
class Layer:
    name: str
    groups: int
    inputs: int  # of a group
    outputs: int
    image: tuple[int, ...]
    filter: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]
    dilation: tuple[int, ...] = (1,)

    def microseconds(self) -> float:
        """Roughly, for one image."""
        read = math.prod(self.image)
        written = read / math.prod(self.stride)
        moved = 2 * (read * self.inputs + written * self.outputs)
        flops = 2 * written * math.prod(self.filter) * max(self.inputs * self.outputs, 12)
        return self.groups * max(moved / 3e6, flops / 4e8)

    def line(self, batch: int) -> str:
        axes = zip(AXES, (self.image, self.filter, self.stride, self.pad, self.dilation))
        sizes = " ".join(f"{key}={'x'.join(map(str, values))}" for key, values in axes)
        channels = f"c={self.groups * self.inputs} k={self.groups * self.outputs} groups={self.groups}"
        return f"conv n={batch} {channels} {sizes} name={self.name}"


def read_layers(path: Path) -> Iterator[Layer]:
    for line in path.read_text().splitlines():
        kind, *pairs = line.split()
        words = {"groups": "1", "stride": "1", "pad": "0", "dilation": "1"} | dict(pair.split("=") for pair in pairs)
        if kind != "conv":
            continue
        image, *rest = (tuple(map(int, words[key].split("x"))) for key in AXES)
        groups = int(words["groups"])
        every_axis = (values * (len(image) // len(values)) for values in rest)
        yield Layer(words["name"], groups, int(words["c"]) // groups, int(words["k"]) // groups, image, *every_axis)


def invent_layer(rng: random.Random) -> Layer:
    pick = rng.choice
    kind = pick(["dense", "dense", "depthwise", "depthwise", "grouped", "thin"])
    rank = pick([1, 2, 2, 2, 3, 3, 3])
    taps = pick({1: [3, 4, 7, 15], 2: [3, 3, 3, 3, 1, 5], 3: [3, 3, 3, 3, 1]}[rank])
    groups, inputs, outputs = 1, pick(WIDTHS), pick(WIDTHS)
    side, stride = pick(SIDES[rank]), pick([1, 1, 1, 2])
    if kind == "depthwise":
        groups, inputs, outputs = pick(WIDTHS[:7]), 1, 1
        taps = pick({1: [3, 4, 9, 31], 2: [3, 3, 5, 5, 7, 7, 9, 13, 21], 3: [3, 3, 5, 7]}[rank])
    elif kind == "grouped":
        groups, inputs = pick([4, 8, 16, 32]), pick([2, 4, 4, 8, 8, 16, 16, 24, 32, 48])
        outputs = inputs
    elif kind == "thin":
        inputs, outputs = pick([(3, 32), (3, 64), (1, 32), (4, 48), (16, 16), (24, 24), (32, 32), (64, 3), (16, 32)])
        side, taps = 2 * side, pick([3, 3, 7]) if inputs < 4 else 3
    dilation = pick([1] * 9 + [2]) if stride == 1 else 1
    image = (pick([4, 8, 16, side]), side, side) if rank == 3 else (side,) * rank
    name = f"{kind}{rank}d_{taps}"
    pad = dilation * (taps // 2)
    return Layer(name, groups, inputs, outputs, image, (taps,) * rank, (stride,) * rank, (pad,), (dilation,))


def sizes_of(layer: Layer, count: int, rng: random.Random) -> Iterator[str]:
    """Changes what kernels take at run time: the batch, the number of groups, and whole multiples of the height."""
    for index in range(count):
        taller = (layer.image[0] * rng.choice([1, 1, 2]), *layer.image[1:])
        varied = replace(layer, image=taller, groups=layer.groups * rng.choice([1, 2, 4]) if layer.groups > 1 else 1)
        microseconds = SHORTEST * (LONGEST / SHORTEST) ** ((index + rng.random()) / count)
        if varied.microseconds() > microseconds:
            varied = layer
        if varied.microseconds() < 4 * LONGEST:
            yield varied.line(2 ** round(math.log2(min(max(microseconds / varied.microseconds(), 1), 256))))


def contractions(count: int, rng: random.Random) -> Iterator[str]:
    a, b, out = rng.choice(EQUATIONS).split()
    for _ in range(count):
        batch = rng.choice([8, 32, 64]) if "b" in out else 1
        sides = [64, 128, 200, 384, 512] if batch > 1 else [256, 384, 768, 1000, 2048, 4096]
        extents = ",".join(f"{index}:{batch if index == 'b' else rng.choice(sides)}" for index in sorted(set(a + b)))
        yield f"einsum a={a} b={b} out={out} extents={extents} name={a}_{b}_{out}"


def draw(layers: int, sizes: int, seed: int) -> list[str]:
    """Each layer has one type, layout and pass. A problem's name is its model, or its family of shapes."""
    rng = random.Random(seed)
    real = list(read_layers(MODEL_LAYERS))
    sources: dict[Callable[[], Iterator[str]], int] = {
        lambda: sizes_of(rng.choice(real), sizes, rng): 6,
        lambda: sizes_of(invent_layer(rng), sizes, rng): 13,
        lambda: contractions(sizes, rng): 1,
    }
    lines = []
    for source in rng.choices(list(sources), list(sources.values()), k=layers):
        (form,) = rng.choices(list(FORMATS), list(FORMATS.values()))
        which = rng.choice(["fwd", "bwd", "wrw"])
        lines += [f"{line} {form}" + f" pass={which}" * line.startswith("conv") for line in source()]
    return list(dict.fromkeys(lines))
