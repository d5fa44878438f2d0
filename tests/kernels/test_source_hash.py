import ast
from importlib.util import find_spec
from pathlib import Path

import pytest

from nearkin.kernels.source_hash import PACKAGE_DIRECTORY, list_dependencies


@pytest.mark.parametrize(
    "source",
    [
        "from nearkin.kernels.top_k import insert_top_k",
        "from nearkin.kernels import (\n    simd,  # A comment.\n    top_k as insertion,\n)",
        "import nearkin.kernels.top_k",
        "if True:\n    from nearkin.kernels import top_k",
        "from .sibling import insert_top_k",
        "from . import sibling",
    ],
)
def test_each_form_of_import_is_followed(tmp_path, source):
    (tmp_path / "sibling.py").write_text("from nearkin.kernels.top_k import insert_top_k")
    (tmp_path / "module.py").write_text(source)
    names = {path.stem for path in list_dependencies(tmp_path / "module.py")}
    assert {"module", "top_k", "llvm_ir", "numba_compat"} <= names
    assert "distance" not in names


def test_dependencies_include_all_imports_that_parser_finds():
    for path in (PACKAGE_DIRECTORY / "kernels").glob("*.py"):
        expected = {
            Path(find_spec(node.module).origin)
            for node in ast.walk(ast.parse(path.read_bytes()))
            if isinstance(node, ast.ImportFrom) and node.module.startswith("nearkin")
        }
        assert expected <= list_dependencies(path)
