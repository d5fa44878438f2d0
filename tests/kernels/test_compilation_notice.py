import sys

import pytest
from numba.core import event

from nearkin.kernels import compilation_notice
from nearkin.kernels.compilation_notice import NOTICE, CompilationNotice
from nearkin.kernels.numba_target import KernelDispatcher


@pytest.mark.parametrize(
    ("is_terminal", "notice_seconds", "expected"),
    [(True, 0, f"{NOTICE}\n"), (False, 0, ""), (True, 1e6, "")],
)
def test_long_compilation_is_reported_once_on_terminal(
    capsys, monkeypatch, is_terminal, notice_seconds, expected
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(compilation_notice, "NOTICE_SECONDS", notice_seconds)
    monkeypatch.setitem(event._registered, "numba:compile", [CompilationNotice()])
    double = KernelDispatcher(lambda value: 2 * value)
    assert (double(1), double(1.5)) == (2, 3.0)
    assert capsys.readouterr() == ("", expected)
