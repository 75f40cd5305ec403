"""Loads the C++ adapter that fits the installed PyTorch, and compiles it first if the package has none that does."""

import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch

from .._core import __version__

OLDEST = (2, 11)
PACKAGE = Path(__file__).resolve().parent.parent
SOURCE = PACKAGE / "torch" / "adapter"


@functools.cache
def load() -> None:
    """Defines the operators under `torch.ops.convolt`."""
    release = str(torch.__version__).partition("+")[0]
    if tuple(int(part) for part in release.split(".")[:2]) < OLDEST:
        raise RuntimeError(
            f"convolt.torch needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, but this is {torch.__version__}. "
            "convolt.conv and the other array functions work with any version."
        )
    packaged = PACKAGE / "torch" / f"adapter-{release}.so"
    if packaged.exists():
        _open(packaged)
    elif cache := _private_cache():
        library = cache / f"adapter-{_fingerprint()}.so"
        try:
            _open(library)
        except OSError:  # absent or damaged
            _compile(library)
            _open(library)
    else:
        with tempfile.TemporaryDirectory() as folder:
            _compile(Path(folder, "adapter.so"))
            _open(Path(folder, "adapter.so"))


def _open(library: Path) -> None:
    torch.ops.load_library(str(library))  # type: ignore[no-untyped-call]


def _private_cache() -> Path | None:
    """A folder that this user alone can write to, since what is in it gets loaded as code."""
    try:
        if not (root := os.environ.get("CONVOLT_CACHE_DIR")):
            root = str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "convolt"))
        folder = Path(root, "torch")
        for level in (folder.parent, folder):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = level.stat()
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return None
        return folder if os.access(folder, os.W_OK) else None
    except (OSError, RuntimeError):
        return None


def _fingerprint() -> str:
    digest = hashlib.sha256(f"{__version__} {torch.__version__} {torch.version.git_version}".encode())
    for path in sorted([*SOURCE.iterdir(), *(PACKAGE / "include").rglob("*.hpp")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _compile(library: Path) -> None:
    """Every rank of a job may do this at once: each publishes a whole file, by renaming it."""
    home = Path(torch.__file__).parent
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        output = Path(folder, library.name)
        command = [
            *shlex.split(os.environ.get("CXX", "c++")),
            *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,--no-undefined"),
            *(f"-I{PACKAGE / 'include'}", "-isystem", str(home / "include"), str(SOURCE / "adapter.cpp")),
            *(f"-L{PACKAGE / 'lib'}", "-lconvolt", f"-L{home / 'lib'}", "-ltorch_cpu", "-lc10", "-o", str(output)),
        ]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
        except (OSError, subprocess.CalledProcessError) as error:
            detail = error.stderr[-2000:] if isinstance(error, subprocess.CalledProcessError) else error
            raise RuntimeError(
                f"convolt has no adapter for PyTorch {torch.__version__}, and could not compile one. "
                f"That takes a C++20 compiler (g++ 12 or later; set CXX to choose it).\n{detail}"
            ) from None
        output.replace(library)
