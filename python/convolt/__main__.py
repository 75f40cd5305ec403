"""Starts the `convolt` command that a wheel brings with it."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "convolt"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
