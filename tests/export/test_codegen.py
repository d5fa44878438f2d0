"""The generated C source: escaping, linking, and directories that hold several models."""

import re
import subprocess

import pandas as pd
import pytest
from sklearn.datasets import load_digits

from benchmarks.devices import STRICT_FLAGS, run_command
from nearkin import KNNN, KNeighborsClassifier, KNeighborsRegressor, ProtoNNClassifier, export_c

TWO_MODELS_SOURCE = """
#include "first.h"
#include "second.h"
int main(void)
{
    const float row[] = {1};
    float value;
    return first_classify(row) != 1 || second_score(row, &value) || value != 6;
}
"""


@pytest.fixture
def classifier():
    return KNeighborsClassifier(1).fit([[0], [1]], ["a", "b"])


@pytest.fixture
def regressor():
    return KNeighborsRegressor(1).fit([[0], [1]], [5, 6])


def simulate_other_runtime_version(directory):
    """Rename an internal function, so that the directory's models need its present headers."""
    for path in [*directory.glob("nk_*.h"), *directory.glob("*.c")]:
        path.write_text(path.read_text().replace("nk_predict_row", "nk_predict_row_v0"))


def test_labels_and_feature_names_are_escaped_and_two_models_link(regressor, compile_c, tmp_path):
    labels = ['"; int x; //', "*/ /* ??/", "\\", "é\n\t'%s", "", "\x011", "long" * 1200]
    frame = pd.DataFrame({"*/ oops /*": range(7), "a\\\n??/\n#error": 1.0})
    model = KNeighborsClassifier(1).fit(frame, labels)
    export_c(model, tmp_path, "first", validation=frame.iloc[:, ::-1])
    export_c(regressor, tmp_path / "other", "second")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "first.h"
        #include "other/second.h"
        int main(void) {
            float row[] = {0, 1}, value;
            for (; row[0] < 7; row[0]++) printf("%s|", first_label(first_classify(row)));
            return first_label(-1) || first_label(7) || second_score(row, &value) || value != 6;
        }""")
    executable = compile_c(tmp_path / "other" / "second.c")
    output = subprocess.run([executable], capture_output=True, check=True).stdout.decode()
    assert output.split("|")[:-1] == labels


@pytest.mark.usefixtures("compile_c")
def test_object_file_needs_neither_heap_nor_libm(tmp_path):
    X, y = load_digits(return_X_y=True)
    object_path = tmp_path / "model.o"
    for model in (KNeighborsClassifier(weights="distance"), KNNN(), ProtoNNClassifier(300)):
        export_c(model.fit(X[:100:2], y[:100:2]), tmp_path, number_type="uint8")
        run_command(["gcc", *STRICT_FLAGS, "-Os", "-c", tmp_path / "model.c", "-o", object_path])
        undefined_symbols = set(re.findall(r"U (\w+)", run_command(["nm", object_path])))
        assert undefined_symbols <= {"memcpy", "memmove", "memset", "__stack_chk_fail"}


def test_export_replaces_outdated_runtime(regressor, predict_in_c, tmp_path):
    export_c(regressor, tmp_path)
    simulate_other_runtime_version(tmp_path)
    actual = predict_in_c(regressor, [[1]])
    assert actual.values.tolist() == [[6]]
    assert tmp_path / "nk_vote.h" in actual.export.files


def test_models_of_one_version_share_the_runtime(classifier, regressor, compile_c, tmp_path):
    export_c(classifier, tmp_path, "first")
    assert tmp_path / "nk_vote.h" in export_c(regressor, tmp_path, "second").files
    (tmp_path / "main.c").write_text(TWO_MODELS_SOURCE)
    run_command([compile_c()])


def test_export_preserves_runtime_that_another_model_includes(
    classifier, regressor, compile_c, tmp_path
):
    export_c(classifier, tmp_path, "first")
    simulate_other_runtime_version(tmp_path)
    (tmp_path / "main.c").write_text(TWO_MODELS_SOURCE)

    export = export_c(regressor, tmp_path, "second")
    assert not any(path.name.startswith("nk_") for path in export.files)
    run_command([compile_c()])

    assert tmp_path / "nk_vote.h" in export_c(classifier, tmp_path, "first").files
    run_command([compile_c()])
