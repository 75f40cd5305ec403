"""How the adapter meets a PyTorch that the package was not built with."""

import pytest
import torch

from convolt.torch import _adapter


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """Pretends that PyTorch is of another release, and records what is compiled and what is loaded."""
    events = []
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(torch, "__version__", "2.99.0+cpu")
    monkeypatch.setattr(_adapter, "register_shapes", lambda: None)
    monkeypatch.setattr(_adapter, "_open", lambda library: events.append(library.read_text()))
    monkeypatch.setattr(_adapter, "_compile", lambda output: output.write_text(f"build {len(events)}"))
    return events


def load():
    _adapter.load.__wrapped__()


def test_a_compiled_adapter_is_kept_until_it_is_damaged(compiles, tmp_path):
    load()
    load()
    (kept,) = tmp_path.glob("cache/torch/*.so")
    kept.write_text("bui")
    load()
    assert compiles == ["build 0", "build 0", "build 2"]


def test_a_cache_that_others_can_write_to_is_not_loaded_from(compiles, tmp_path):
    load()
    (tmp_path / "cache" / "torch").chmod(0o777)
    load()
    assert compiles == ["build 0", "build 1"]


def test_an_unusable_cache_is_no_obstacle(compiles, tmp_path):
    (tmp_path / "cache").write_text("a file")
    load()
    assert compiles == ["build 0"]


def test_an_old_pytorch_is_refused_by_version(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.4.1+cu121")
    with pytest.raises(RuntimeError, match=r"2\.11 or later, but this is 2\.4\.1"):
        load()


def test_a_missing_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    with pytest.raises(RuntimeError, match=r"(?s)no adapter for PyTorch 2\.99\.0.*no-such-compiler"):
        load()
