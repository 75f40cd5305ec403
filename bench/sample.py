#!/usr/bin/env python3
"""Prints a random sample of layers that nothing was tuned on, one pass of each, for versus.py.

With --vary, each gets another batch, and some get odd sizes or odd channels, or become transposed convolutions.
"""

import argparse
import random
from pathlib import Path

Layer = dict[str, str]


def varied(kind: str, layer: Layer, rng: random.Random) -> tuple[str, Layer]:
    batch, groups = int(layer["n"]), int(layer.get("groups", 1))
    layer = layer | {"n": str(max(1, rng.choice([1, 1, 3, 8, batch // 2, batch, 2 * batch])))}
    match rng.randrange(6):
        case 0 | 1:
            layer["input"] = "x".join(size if size == "1" else str(int(size) + 1) for size in layer["input"].split("x"))
        case 2 if groups == 1:
            layer |= {key: str(int(layer[key]) + 1) for key in "ck"}
        case 2:
            layer |= {key: str(int(layer[key]) // groups * (groups + 1)) for key in ("c", "k", "groups")}
        case 3 if "stride" in layer and kind == "conv":
            kind, layer["n"] = "conv_transpose", str(max(1, int(layer["n"]) // 4))
    return kind, layer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", default=[Path(__file__).parent / "corpus/model_layers.txt"])
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--vary", action="store_true")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    lines = [line.partition("#")[0].split() for file in options.files for line in file.read_text().splitlines()]
    for kind, *words in rng.sample([line for line in lines if line], options.count):
        layer = dict(word.split("=") for word in words)
        if options.vary:
            kind, layer = varied(kind, layer, rng)
        layer["pass"] = rng.choice(["fwd", "bwd", "wrw"])
        print(kind, *(f"{key}={value}" for key, value in layer.items()))


if __name__ == "__main__":
    main()
