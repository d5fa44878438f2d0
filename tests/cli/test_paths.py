from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("saved_classifier")


@pytest.mark.parametrize(
    "command",
    [
        "predict model test.csv -o ./test.csv",
        "predict model test.csv -o symlink",
        "predict model test.csv -o model",
        "fit test.csv -o hardlink",
        "fit train.csv -o output --report output",
        "evaluate model test.csv --report model",
        "outliers test.csv --report symlink",
        "cluster test.csv -o test.csv",
        "neighbors train.csv test.csv -o hardlink",
        "recommend test.csv --save hardlink",
    ],
)
def test_output_never_overwrites_input_or_other_output(run_cli, command):
    Path("symlink").symlink_to("test.csv")
    Path("hardlink").hardlink_to("test.csv")
    assert "Write to another file" in run_cli(command).get_error()


def test_stdout_redirected_to_input_is_rejected(start_cli):
    with Path("test.csv").open("ab") as input_file:
        _, stderr = start_cli("predict model test.csv", stdout=input_file).communicate()
    assert stderr.startswith(b"Error: Standard output is also the input test.csv")
