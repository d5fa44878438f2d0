import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from nearkin import config_context, get_config, set_config
from nearkin.core import config


@pytest.fixture(autouse=True)
def reset_process_device(monkeypatch):
    monkeypatch.delenv("NEARKIN_DEVICE", raising=False)
    monkeypatch.setattr(config, "_process_device", None)


def test_default_device_is_cpu():
    assert get_config() == {"device": "cpu"}


def test_context_overrides_process_which_overrides_environment(monkeypatch):
    monkeypatch.setenv("NEARKIN_DEVICE", "cuda:2")
    assert get_config()["device"] == "cuda:2"
    set_config(device="cuda:1")
    with config_context(device="cpu"), config_context():
        assert get_config()["device"] == "cpu"
    assert get_config()["device"] == "cuda:1"


def test_context_is_restored_after_exception():
    with pytest.raises(KeyError), config_context(device="cuda"):
        raise KeyError
    assert get_config()["device"] == "cpu"


def test_context_does_not_affect_running_threads():
    with ThreadPoolExecutor(1) as executor:
        executor.submit(get_config).result()
        with config_context(device="cuda"):
            assert executor.submit(get_config).result() == {"device": "cpu"}


@pytest.mark.parametrize("device", ["gpu", "cuda:", "CUDA", 0])
def test_invalid_device_error_names_value(device):
    with pytest.raises(ValueError, match=re.escape(f"got {device!r}")):
        set_config(device=device)


def test_invalid_environment_error_names_variable(monkeypatch):
    monkeypatch.setenv("NEARKIN_DEVICE", "gpu")
    with pytest.raises(ValueError, match="NEARKIN_DEVICE must be"):
        get_config()
