"""The two towers in PyTorch, and the file that src/select/ranker.cpp reads them from."""

import statistics
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .library import Json
from .measurements import Case

VERSION = 1
WIDTH = 32

Features = dict[str, float]


def numbers(tensor: Tensor) -> object:
    return tensor.detach().double().round(decimals=5).tolist()


class Tower(nn.Module):
    """Knows the features that `examples` have, within the ranges that they have."""

    def __init__(self, examples: Sequence[Features]) -> None:
        super().__init__()
        self.names = sorted({name for example in examples for name in example})
        seen = [[example[name] for example in examples if name in example] for name in self.names]
        self.low = torch.tensor([min(values) for values in seen])
        self.high = torch.tensor([max(values) for values in seen])
        self.centre = torch.tensor([0 if "=" in name else statistics.fmean(one) for name, one in zip(self.names, seen)])
        self.scale = torch.tensor([max(statistics.pstdev(values), 1) for values in seen])
        self.first = nn.Linear(len(self.names), WIDTH)
        self.last = nn.Linear(WIDTH, WIDTH)

    def encode(self, examples: Sequence[Features]) -> Tensor:
        values = torch.tensor([[example.get(name, torch.nan) for name in self.names] for example in examples])
        values = values.reshape(len(examples), len(self.names))
        return ((values.clamp(self.low, self.high) - self.centre) / self.scale).nan_to_num()

    def forward(self, encoded: Tensor) -> Tensor:
        embedding: Tensor = self.last(self.first(encoded).relu())
        return embedding

    def export(self) -> Json:
        columns = zip(self.low, self.high, self.centre, (self.first.weight / self.scale).T)
        return {
            "inputs": {
                name: dict(zip(("low", "high", "centre", "weights"), map(numbers, column)))
                for name, column in zip(self.names, columns)
            },
            "bias": numbers(self.first.bias),
            "layers": [{"weights": numbers(self.last.weight.T), "bias": numbers(self.last.bias)}],
        }


class Ranker(nn.Module):
    """A tower for problems, and one for each family's algorithms, since their fields differ."""

    def __init__(self, cases: Sequence[Case]) -> None:
        super().__init__()
        timings = [timing for case in cases for timing in case.timings]
        self.target = cases[0].target
        self.problem = Tower([case.features for case in cases])
        self.families = {
            family: Tower([timing.features for timing in timings if timing.family == family])
            for family in sorted({timing.family for timing in timings})
        }
        self.registered = nn.ModuleList(self.families.values())

    def forward(self, batch: "Batch") -> Tensor:
        """The logarithm of the factor on each estimate, as (case, candidate)."""
        problems = self.problem(batch.problems)
        corrections = torch.zeros_like(batch.log_us)
        for family, (case, slot, encoded) in batch.algorithms.items():
            corrections[case, slot] = (problems[case] * self.families[family](encoded)).sum(1)
        return corrections

    def export(self) -> Json:
        families = {family: tower.export() for family, tower in self.families.items()}
        return {"version": VERSION, "target": self.target, "problem": self.problem.export(), "families": families}


class Batch:
    """Cases as one ranker sees them. Tensors are (case, candidate), and `present` marks what is not padding."""

    def __init__(self, cases: Sequence[Case], ranker: Ranker) -> None:
        rows = [torch.tensor([(timing.us, timing.estimate_us) for timing in case.timings]) for case in cases]
        times = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        self.present = times[..., 0] > 0
        self.log_us, self.log_estimate = times.log().nan_to_num(neginf=0).unbind(-1)
        self.problems = ranker.problem.encode([case.features for case in cases])
        self.algorithms: dict[str, tuple[Tensor, Tensor, Tensor]] = {}
        for family, tower in ranker.families.items():
            places = [
                (index, slot)
                for index, case in enumerate(cases)
                for slot, timing in enumerate(case.timings)
                if timing.family == family
            ]
            case, slot = torch.tensor(places, dtype=torch.long).reshape(-1, 2).T
            self.algorithms[family] = case, slot, tower.encode([cases[i].timings[j].features for i, j in places])
