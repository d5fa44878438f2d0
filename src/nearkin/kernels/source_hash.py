"""Hashes of the source that a kernel can call: its module and that module's transitive imports."""

import hashlib
import re
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]

# Parsing the files with `ast` would take longer than loading the kernels.
_IMPORT_PATTERN = re.compile(
    r"\n[ \t]*(?:from (nearkin[\w.]*|\.[\w.]*) import (\([^)]*\)|.*)|import (nearkin[\w.]*))"
)


def _find_module_file(stem: Path) -> Path | None:
    """Return the file of the module or package at `stem`, a path without a suffix."""
    candidates = (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")
    return next((path for path in candidates if path.is_file()), None)


@cache
def _resolve_import(importer_directory: Path, module: str, names: str) -> frozenset[Path]:
    """Return the files that `from module import names` reads its names from."""
    level = len(module) - len(module.lstrip("."))
    root = (importer_directory / "_").parents[level - 1] if level else PACKAGE_DIRECTORY.parent
    stem = root.joinpath(*module.split("."))
    submodules = [stem / name for name in re.findall(r"\w+", names)] if stem.is_dir() else []
    return frozenset(filter(None, map(_find_module_file, [stem, *submodules])))


@cache
def _read_module(path: Path) -> tuple[bytes, frozenset[Path]]:
    """Return the digest of a source file, and the nearkin files that it imports."""
    source = path.read_text(encoding="utf-8") if path.is_file() else ""  # As in a frozen program.
    imports = [
        _resolve_import(path.parent, from_module or module, names)
        for from_module, names, module in _IMPORT_PATTERN.findall(f"\n{source}")
    ]
    return hashlib.sha256(source.encode()).digest(), frozenset().union(*imports)


def list_dependencies(path: Path) -> set[Path]:
    """Return `path` and the nearkin files that it imports, directly or not."""
    visited, pending = set(), {path}
    while pending:
        visited.add(current := pending.pop())
        pending |= _read_module(current)[1] - visited
    return visited


@cache
def hash_dependencies(path: Path) -> str:
    """Hash the contents of `list_dependencies(path)`. The checkout's location has no effect."""
    digests = sorted(_read_module(dependency)[0] for dependency in list_dependencies(path))
    return hashlib.sha256(b"".join(digests)).hexdigest()
