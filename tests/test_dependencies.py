"""The declared dependencies match the imports, and a missing extra has a clear error."""

import ast
import re
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# The distribution that provides each module, where the names differ. Numba pins its own llvmlite.
DISTRIBUTION_NAMES = {
    "sklearn": "scikit-learn",
    "llvmlite": "numba",
    "distributed": "dask",
    "PIL": "pillow",
}


def iter_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_imports_match_declared_dependencies():
    extras = PROJECT["optional-dependencies"]
    requirements = PROJECT["dependencies"].copy()
    for extra in ("plot", "distributed", "encoders", "gpu"):
        requirements += extras[extra]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    imported = {name for path in ROOT.glob("src/**/*.py") for name in iter_imported_packages(path)}
    imported -= {"nearkin", *sys.stdlib_module_names}
    assert {DISTRIBUTION_NAMES.get(name, name.replace("_", "-")) for name in imported} == declared


@pytest.mark.parametrize(
    ("package", "missing", "extra"),
    [
        ("plot", "matplotlib", "plot"),
        ("report", "matplotlib", "plot"),
        ("distributed", "distributed", "distributed"),
    ],
)
def test_missing_extra_error_names_install_command(package, missing, extra, monkeypatch):
    for name in list(sys.modules):
        if name.startswith((f"nearkin.{package}", f"nearkin.{extra}")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError, match=re.escape(f'pip install ".[{extra}]"')):
        import_module(f"nearkin.{package}")
