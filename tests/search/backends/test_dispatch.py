from nearkin import config_context, get_config
from nearkin.core.parallel import map_in_threads
from tests.subprocesses import run_python

SEARCH = "import nearkin; nearkin.Index([[0.0], [1.0]]).search([[0.0]], 1)"


def test_search_on_cpu_does_not_import_torch():
    run_python("-c", f"import sys; {SEARCH}; assert 'torch' not in sys.modules")


def test_missing_extra_error_names_install_command(monkeypatch):
    monkeypatch.setenv("NEARKIN_DEVICE", "cuda")
    process = run_python("-c", f"import sys; sys.modules['torch'] = None; {SEARCH}", check=False)
    assert 'pip install ".[gpu]"' in process.stderr


def test_worker_threads_inherit_device():
    with config_context(device="cuda"):
        assert map_in_threads(lambda _: get_config()["device"], [0, 1], 2) == ["cuda", "cuda"]
