from pathlib import Path

import pytest

from nearkin import Index, TextEncoder
from nearkin.core.config import get_device

FRUIT_NAMES = ["apple", "apples", "pear", "pears", "plum", "plums", "fig", "figs"]


@pytest.mark.usefixtures("saved_classifier")
@pytest.mark.parametrize(
    "command_line",
    [
        "fit train.csv --target category --k 1 -o model",
        "predict model test.csv",
        "evaluate model test.csv",
        "outliers test.csv",
        "neighbors test.csv",
        "cluster test.csv",
        "add model test.csv",
        "export model -o firmware",
    ],
)
def test_device_applies_while_command_runs(run_cli, monkeypatch, command_line):
    def report_device(*_args, **_kwargs):
        raise ValueError(f"device={get_device()}")

    monkeypatch.setattr(Index, "_initialize", report_device)
    assert "device=cuda:1" in run_cli(f"{command_line} --device cuda:1").get_error()
    assert get_device() == "cpu"


@pytest.mark.usefixtures("houses")
def test_unknown_device_is_a_usage_error(run_cli):
    result = run_cli("neighbors test.csv --device tpu")
    assert result.exit_code == 2
    assert "got 'tpu'" in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "fit -o model --report page.html",
        "outliers --report page.html",
        "cluster --report page.html",
        "neighbors --duplicates",
    ],
)
def test_text_flags_apply_to_command_and_its_report(run_cli, monkeypatch, command):
    monkeypatch.delattr(TextEncoder, "transform")
    Path("fruit.csv").write_text("\n".join(["fruit", *FRUIT_NAMES]))
    result = run_cli(f"{command} fruit.csv --text fruit --text-encoder ngrams")
    assert result.exit_code == 0, result.stderr
    assert "identifier" not in result.stderr
    assert "both name" in run_cli(f"{command} fruit.csv --text fruit --image fruit").get_error()


def test_declared_text_is_compared_by_its_encoder(run_cli):
    Path("fruit.csv").write_text("\n".join(["fruit", *FRUIT_NAMES]))
    options = "fruit.csv --text fruit --text-encoder ngrams"
    assert run_cli(f"neighbors {options} --k 1").parse_csv()["fruit"][0] == "apples"
    assert run_cli(f"fit {options} -o model --json").parse_json()["text_encoder"] == "ngrams"
