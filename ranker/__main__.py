"""Makes and judges the ranker's models."""

import argparse
import json
import lzma
import subprocess
import sys
from pathlib import Path

from . import evaluation, measurements, problems


def train(paths: list[Path], model: Path, folds: int) -> None:
    from . import training  # the other commands do without PyTorch

    cases = measurements.cases_of(paths)
    training.predict_withheld(cases, folds)
    print(evaluation.table(cases))
    if evaluation.speed(cases, "Ranker") <= evaluation.speed(cases, "Cost model"):
        raise ValueError("the ranker does not beat the cost model on withheld problems, so no model was written")
    model.write_text(json.dumps(training.train(cases).export(), separators=(",", ":")) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ranker", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    drawing = commands.add_parser("problems", help="print problems to measure")
    drawing.add_argument("--layers", type=int, default=300)
    drawing.add_argument("--sizes", type=int, default=5, help="of each layer")
    drawing.add_argument("--seed", type=int, default=0)

    collecting = commands.add_parser("collect", help="check and time candidates; run it again to resume")
    collecting.add_argument("problems", type=Path)
    collecting.add_argument("into", type=Path, help="a file of JSON lines")
    collecting.add_argument("options", nargs=argparse.REMAINDER, help="for `convolt tune`, such as --kernels=1000")

    storing = commands.add_parser("store", help="merge and compress measurements")
    training = commands.add_parser("train", help="judge on withheld models, train on all, and export")
    evaluating = commands.add_parser("evaluate", help="judge an exported model, as the library runs it")
    for command in storing, training, evaluating:
        command.add_argument("measurements", type=Path, nargs="+")
    storing.add_argument("--into", type=Path, required=True, help="a file ending in .jsonl.xz")
    for command in training, evaluating:
        command.add_argument("--model", type=Path, required=True, help="a JSON file")
    training.add_argument("--folds", type=int, choices=range(2, 11), default=4)

    options = parser.parse_args()
    match options.command:
        case "problems":
            print(*problems.draw(options.layers, options.sizes, options.seed), sep="\n")
        case "collect":
            return measurements.collect(options.problems, options.into, options.options)
        case "store":
            measurements.store(options.measurements, options.into)
        case "train":
            train(options.measurements, options.model, options.folds)
        case "evaluate":
            print(evaluation.table(measurements.cases_of(options.measurements, options.model.resolve(strict=True))))
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, EOFError, ValueError, lzma.LZMAError, subprocess.CalledProcessError) as error:
        sys.exit(f"ranker: {error}")
