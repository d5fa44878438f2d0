import numpy as np
import polars as pl
import pytest

from nearkin.core.errors import Parameter, ParameterError, ParameterWarning
from nearkin.tasks.fit import FitConfig, fit_table

FRAME = pl.DataFrame(
    {
        "x": np.arange(40.0),
        "day": ["2024-01-31", "2024-02-29"] * 20,
        "member": ["TRUE", "FALSE"] * 20,
        "label": ["a"] * 20 + ["b"] * 20,
    }
)


def test_result_has_held_out_predictions_and_unused_columns():
    frame = FRAME.select("x", "label", id=pl.int_range(40), blank=None)
    with pytest.warns(ParameterWarning, match="is not used"):
        result = fit_table(frame, FitConfig(target="label", k=1))
    assert result.unused_columns == {"id": "identifier", "blank": "empty"}
    assert sorted(result.held_out.row_indices) == list(range(40))
    is_correct = result.held_out.predictions == result.targets[result.held_out.row_indices]
    assert result.model.held_out_metrics["accuracy"] == is_correct.mean()


@pytest.mark.parametrize(
    ("categorical", "expected"),
    [((), ["number", "date", "boolean"]), (("day", "member"), ["number", *["categorical"] * 2])],
)
def test_estimator_uses_the_column_types_of_the_table(categorical, expected):
    model = fit_table(FRAME, FitConfig(target="label", k=1, categorical=categorical)).model
    assert [column.column_type for column in model.columns] == expected
    assert [column.kind for column in model.estimator[0].encoder_.columns_] == expected
    assert model.predict(FRAME).tolist() == FRAME["label"].to_list()


def test_boolean_target_keeps_its_text():
    model = fit_table(FRAME, FitConfig(target="member", k=1)).model
    assert model.predict(FRAME.head(2)).tolist() == ["TRUE", "FALSE"]


@pytest.mark.parametrize(
    ("config", "parameter"),
    [
        (FitConfig(task="class"), Parameter("target")),
        (FitConfig(k=3), Parameter("method")),
        (FitConfig(target="label", method="lof"), Parameter("method", "lof")),
        (FitConfig(target="label", method="auto", k=3), Parameter("method", "knn")),
        (FitConfig(target="label", k=41), Parameter("k", 41)),
        (FitConfig(target="label", task="number"), Parameter("task")),
    ],
)
def test_error_carries_the_parameter_instead_of_a_flag(config, parameter):
    with pytest.raises(ParameterError) as raised:
        fit_table(FRAME, config)
    assert parameter in raised.value.args
    assert "--" not in str(raised.value)


def test_table_of_only_identifiers_is_rejected():
    with pytest.raises(ValueError, match=r'No column can be used as a feature: "id" \(identifier'):
        fit_table(FRAME.select("label", id=pl.int_range(40)), FitConfig(target="label"))
