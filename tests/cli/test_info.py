from pathlib import Path

import pytest


@pytest.mark.usefixtures("saved_classifier")
def test_info_lists_input_columns_and_file_size(run_cli):
    summary = run_cli("info model --json").parse_json()
    assert (summary["target"], summary["k"]) == ("category", 1)
    assert summary["file"]["bytes"] == Path("model").stat().st_size
    expected_table = [
        "inputs",
        "  name   kind",
        "  area   number",
        "  town   categorical",
        "  price  number",
    ]
    assert "\n".join(expected_table) in run_cli("info model").stdout


@pytest.mark.usefixtures("saved_estimator")
def test_info_lists_parameters_of_estimator_saved_from_python(run_cli):
    summary = run_cli("info model --json").parse_json()
    assert summary["learner"] == "KNeighborsClassifier"
    assert summary["settings"]["n_neighbors"] == 1
    assert (summary["feature_names_in"], summary["classes"]) == (["x"], [5, 7])
