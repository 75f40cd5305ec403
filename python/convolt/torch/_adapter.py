"""Loads the C++ adapter that fits the installed PyTorch, and compiles it first if the package has none that does."""

import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch

from .._core import __version__
from ._operators import register_shapes

OLDEST = (2, 11)
ROOM = 16 << 20  # bytes; several times an adapter's size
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
    else:
        with tempfile.TemporaryDirectory() as scratch:
            _open(_cached_or_compiled(_private_cache() or Path(scratch)))
    register_shapes()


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
        return folder if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > ROOM else None
    except (OSError, RuntimeError):
        return None


def _cached_or_compiled(folder: Path) -> Path:
    """A file is named for its sources and its contents. Every rank of a job may publish one at once, by a rename."""
    sources = sorted([*SOURCE.iterdir(), *(PACKAGE / "include").rglob("*.hpp")])
    versions = f"{__version__} {torch.__version__} {torch.version.git_version}"
    stem = _digest(b"".join([versions.encode(), *map(Path.read_bytes, sources)]))
    for library in folder.glob(f"{stem}-*.so"):
        if library.stem == f"{stem}-{_digest(library.read_bytes())}":
            return library
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        output = Path(scratch, "adapter.so")
        _compile(output)
        return output.replace(folder / f"{stem}-{_digest(output.read_bytes())}.so")


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


def _compile(output: Path) -> None:
    home = Path(torch.__file__).parent
    command = [
        *shlex.split(os.environ.get("CXX", "c++")),
        *("-std=c++23", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,--no-undefined"),
        *(f"-I{PACKAGE / 'include'}", "-isystem", str(home / "include"), str(SOURCE / "adapter.cpp")),
        *(f"-L{PACKAGE / 'lib'}", "-lconvolt", f"-L{home / 'lib'}", "-ltorch_cpu", "-lc10", "-o", str(output)),
    ]
    try:
        subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    except (OSError, subprocess.CalledProcessError) as error:
        detail = error.stderr[-2000:] if isinstance(error, subprocess.CalledProcessError) else error
        raise RuntimeError(
            f"convolt has no adapter for PyTorch {torch.__version__}, and could not compile one. "
            f"That takes a C++23 compiler (GCC 16 or later; set CXX to choose it).\n{detail}"
        ) from None
