import os
import subprocess
from pathlib import Path

import pytest

import nearkin
from nearkin.tables import delimited


@pytest.mark.usefixtures("houses")
@pytest.mark.parametrize("options", ["", "--k 1"])
def test_add_introduces_new_class(run_cli, options):
    run_cli(f"fit train.csv --target category {options} -o model")
    lines = [f"{area},Oslo,2700,castle" for area in range(900, 940)]
    new_rows = "\n".join(["area,town,price,category", *lines, ""]).encode()
    assert run_cli("add model - --json", new_rows).parse_json() == {"added": 40, "rows": 200}
    assert set(run_cli("predict model -", new_rows).parse_csv()["prediction"]) == {"castle"}
    summary = run_cli("info model --json").parse_json()
    assert (summary["rows"], summary["classes"]) == (200, 3)
    assert [column["kind"] for column in summary["inputs"]] == ["number", "categorical", "number"]


@pytest.mark.usefixtures("saved_estimator")
def test_add_updates_estimator_saved_from_python(run_cli):
    summary = run_cli("add model - --target y --json", b"y,x\n5,1\n8,20\n").parse_json()
    assert summary == {"added": 2}
    assert nearkin.load("model").classes_.tolist() == [5, 7, 8]
    assert run_cli("info model --json").parse_json()["learner"] == "KNeighborsClassifier"


@pytest.mark.usefixtures("saved_array_estimator")
def test_unnamed_features_match_non_target_columns_in_order(run_cli):
    assert run_cli("add model table.csv --target y --json").parse_json() == {"added": 3}


def test_fractional_label_is_not_rounded_to_integer_class(run_cli):
    nearkin.save(nearkin.KNeighborsClassifier(1).fit([[0], [9]], [1, 2]), "model")
    error = run_cli("add model - --target y", b"x,y\n1,1.0\n2,1.5\n").get_error()
    assert 'the label "1.5" is not' in error


@pytest.mark.usefixtures("saved_classifier")
def test_invalid_row_leaves_model_unchanged(run_cli, monkeypatch):
    model_bytes = Path("model").read_bytes()
    invalid_table = Path("test.csv").read_bytes() + b"h,big,Oslo,1,NA\n"
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    error = run_cli("add model -", invalid_table).get_error()
    assert 'row 42, column "area": "big" is not a number' in error
    assert Path("model").read_bytes() == model_bytes


@pytest.mark.usefixtures("saved_classifier")
def test_concurrent_adds_lose_no_rows(run_cli, start_cli):
    processes = [start_cli("add model -", stdin=subprocess.PIPE) for _ in range(2)]
    # These exceed the pipe's buffer, so the write returns only once the process is reading.
    blank_lines = b"\n" * 200_000
    for process in processes:
        process.stdin.write(Path("test.csv").read_bytes() + blank_lines)
        process.stdin.flush()
    for process in processes:
        process.stdin.close()
    for process in processes:
        with process:
            assert process.wait() == 0, process.stderr.read()
    assert run_cli("info model --json").parse_json()["rows"] == 160 + 2 * 40


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX locks")
@pytest.mark.usefixtures("saved_estimator")
def test_add_needs_no_access_to_a_lock_file(run_cli):
    Path(".model.lock").mkdir()  # Like another user's file, it cannot be opened, even by root.
    assert run_cli("add model - --target y --json", b"y,x\n5,1\n").parse_json() == {"added": 1}
