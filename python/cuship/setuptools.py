"""Fragment packs in a project that setuptools builds. docs/jit.md describes them."""

import copy
import hashlib
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from setuptools import Extension
from setuptools.command.build_ext import build_ext

from cuship import executable, jit_include_directory, jit_static_library

HEADER = """#pragma once
#include <stddef.h>
#ifdef __cplusplus
extern "C" {{
#endif
extern const unsigned char {name}[];
extern const size_t {name}_size;
#ifdef __cplusplus
}}
#endif
"""

# The hash makes the source change with the pack, for builds that look only at sources.
SOURCE = r"""/* {digest} */
__asm__(".pushsection .rodata\n.balign 8\n"
        ".globl {name}, {name}_size\n.hidden {name}, {name}_size\n"
        "{name}: .incbin \"{pack}\"\n"
        "1: .balign 8\n"
        "{name}_size: .quad 1b - {name}\n.popsection");
"""


def add_jit_pack(extension: Extension, name: str, manifest: str, options: Sequence[str] = ()) -> Extension:
    """Embeds a manifest's pack in an extension, where `NAME.h` declares it. `options` are for nvcc."""
    if not (name.isidentifier() and name.isascii()):
        raise ValueError(f"the pack's name {name!r} is no C identifier")
    vars(extension).setdefault("cuship_packs", []).append((name, manifest, options))
    return extension


def with_jit_packs(base: Any = build_ext) -> Any:
    """A `build_ext` command that builds the packs first. `base` may be another one, such as PyTorch's."""

    class BuildWithPacks(base):  # type: ignore[misc]
        def build_extension(self, extension: Extension) -> None:
            directory = Path(self.build_temp, "cuship-generated", extension.name)
            super().build_extension(_with_packs(extension, directory))

    return BuildWithPacks


def _with_packs(extension: Extension, directory: Path) -> Extension:
    packs = vars(extension).get("cuship_packs")
    if not packs:
        return extension
    # Compilers refuse the options of the other language.
    suffix = ".c" if all(str(source).endswith(".c") for source in extension.sources) else ".cpp"
    built = copy.copy(extension)
    built.sources = [
        *extension.sources,
        *(str(_build(name, manifest, options, directory, suffix)) for name, manifest, options in packs),
    ]
    built.include_dirs = [*extension.include_dirs, str(directory.resolve()), str(jit_include_directory())]
    built.extra_objects = [*extension.extra_objects, str(jit_static_library())]
    built.libraries = [*extension.libraries, "dl", "pthread", "m", "rt"]
    built.extra_link_args = [*extension.extra_link_args, "-Wl,--exclude-libs,libcuship_jit.a"]
    return built


def _build(name: str, manifest: str, options: Sequence[str], directory: Path, suffix: str) -> Path:
    """Builds a pack, and gives the source that embeds it."""
    directory.mkdir(parents=True, exist_ok=True)
    pack = (directory / f"{name}.pack").resolve()
    flags = [f"--nvcc-option={option}" for option in options]
    subprocess.run([str(executable()), "--no-config", "jit", "build", manifest, "-o", str(pack), *flags], check=True)
    # Each byte is escaped for the assembler, and that again for C.
    path = "".join(rf"\\{byte:03o}" for byte in bytes(pack))
    source = directory / f"{name}{suffix}"
    _update(directory / f"{name}.h", HEADER.format(name=name))
    _update(source, SOURCE.format(name=name, pack=path, digest=hashlib.sha256(pack.read_bytes()).hexdigest()))
    return source


def _update(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
