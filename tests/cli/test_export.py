from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import nearkin
from nearkin.export import read_log


@pytest.fixture(autouse=True)
def wine_tables(tmp_path):
    """Writes train.csv, and test.csv with the columns in reverse order."""
    frame = load_wine(as_frame=True).frame
    frame["target"] = np.array(["red", "rosé", "white"])[frame["target"]]
    frame[::2].to_csv(tmp_path / "train.csv", index=False)
    frame.iloc[1::2, ::-1].to_csv(tmp_path / "test.csv", index=False)


def test_export_writes_c_files_and_prints_memory_use(run_cli):
    run_cli("fit train.csv --target target --k 3 -o model")
    command = "export model -o firmware --name wine --validation test.csv --tree ball --json"
    summary = run_cli(command).parse_json()
    assert (summary["agreement"], summary["checked_rows"]) == (1, 89)
    assert summary["table_bytes"] > 89 * 13 > summary["ram_bytes"]
    assert sorted(summary["files"]) == sorted(path.name for path in Path("firmware").iterdir())
    assert "12: proline" in Path("firmware/wine.h").read_text()
    assert "nk_tree.h" in summary["files"]
    assert read_log(b"", nearkin.load("model"))[0].shape == (0, 13)


def test_auto_classifier_requires_max_bytes_and_fits_within_it(run_cli):
    run_cli("fit train.csv --target target -o model")
    assert "--max-bytes" in run_cli("export model -o firmware").get_error()
    summary = run_cli("export model -o firmware --max-bytes 512 --json").parse_json()
    assert summary["table_bytes"] <= 512
    assert summary["agreement"] > 0.85


def test_categorical_column_is_rejected_by_name(run_cli):
    cork = ["yes", "some", "none"] * 29 + ["yes"] * 2
    pd.read_csv("train.csv").assign(cork=cork).to_csv("categorical.csv")
    run_cli("fit categorical.csv --target target -o model")
    error = run_cli("export model -o firmware --max-bytes 999").get_error()
    assert '"cork" is of kind categorical' in error


@pytest.mark.parametrize(
    ("values", "expected"),
    [(["yes", "no"], '"cork" is of kind categorical'), ([1.5, None], "fitted on missing values")],
)
def test_k_nn_on_encoded_columns_is_rejected(run_cli, values, expected):
    pd.read_csv("train.csv").assign(cork=(values * 45)[:89]).to_csv("cork.csv", index=False)
    run_cli("fit cork.csv --target target --k 3 -o model")
    assert expected in run_cli("export model -o firmware").get_error()
