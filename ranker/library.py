"""The `convolt` command, which plans, times and describes everything that the pipeline sees."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CONVOLT = shutil.which("convolt", path=f"{ROOT / 'build/bin'}:{os.environ['PATH']}") or "convolt"

Json = dict[str, Any]


def ask(arguments: list[str], lines: Iterable[str], model: Path | None = None) -> list[Json]:
    """Runs a command on these lines, with this model or none, and returns the objects that it prints."""
    printed = subprocess.check_output(
        [CONVOLT, *arguments],
        input="\n".join(lines),
        env=os.environ | {"CONVOLT_RANKER": str(model or "none")},
        text=True,
    )
    return [json.loads(line) for line in printed.splitlines()]
