from tests.subprocesses import run_python


def test_missing_card_error_names_remedy(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setenv("NEARKIN_DEVICE", "cuda:99")
    script = "import nearkin; nearkin.Index([[0.0], [1.0]]).search([[0.0]], 1)"
    message = run_python("-c", script, check=False).stderr.splitlines()[-1]
    assert "device='cuda:99' is not available" in message
    assert message.endswith("Use device='cpu'.")
