"""Where the wheel's program and JIT runtime are installed."""

from importlib.metadata import files
from pathlib import Path


def _installed(directory: str, name: str) -> Path:
    for file in files("cuship") or []:
        if file.name == name:
            recorded = Path(str(file.locate()))
            # `pip install --target` moves these beside the package, and leaves its record as it was.
            moved = Path(__file__).parent.parent / directory / name
            return (recorded if recorded.exists() else moved).resolve()
    raise FileNotFoundError(f"cuship's wheel has no {directory}/{name}")


def executable() -> Path:
    """The cuship program."""
    return _installed("bin", "cuship")


def jit_library() -> Path:
    """The shared JIT runtime, for ctypes."""
    return _installed("lib", "libcuship_jit.so")


def jit_static_library() -> Path:
    """The static JIT runtime, for an extension module."""
    return _installed("lib", "libcuship_jit.a")


def jit_include_directory() -> Path:
    """The directory that holds `cuship/jit.h`."""
    return _installed("include/cuship", "jit.h").parent.parent
