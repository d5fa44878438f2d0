import nearkin
from tests.subprocesses import run_python


def test_every_public_name_exists():
    assert [name for name in nearkin.__all__ if not hasattr(nearkin, name)] == []


def test_importing_package_loads_no_slow_library():
    script = "import sys, nearkin; print(*{'numba', 'numpy', 'sklearn'} & set(sys.modules))"
    assert run_python("-c", script).stdout.split() == []
