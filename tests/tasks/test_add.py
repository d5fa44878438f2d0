import pickle
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, QuantileTransformer, StandardScaler

import nearkin
from nearkin.tasks.add import add_rows
from nearkin.tasks.fit import FitConfig, fit_table
from nearkin.tasks.inputs import as_table
from nearkin.tasks.model import as_table_model
from nearkin.tasks.training_rows import decode_points


def generate_houses(rng, row_count, towns="abc", areas=(30, 100)):
    return pl.DataFrame(
        {
            "area": rng.uniform(*areas, row_count),
            "noise": rng.random(row_count),
            "town": rng.choice(list(towns), row_count),
        }
    ).with_columns(label="near " + pl.col("town"))


def save_and_load(model, tmp_path):
    nearkin.save(model, tmp_path / "model")
    return nearkin.load(tmp_path / "model")


@pytest.mark.parametrize("method", ["auto", "knn", "knnn"])
def test_new_levels_and_classes_are_learned(method, tmp_path):
    rng = np.random.default_rng(0)
    model = fit_table(generate_houses(rng, 200), FitConfig(target="label", method=method)).model
    model = save_and_load(model, tmp_path)
    queries = generate_houses(rng, 200, "abcde")
    with warnings.catch_warnings(action="error"):
        model.partial_fit(generate_houses(rng, 300, "dde"))
        model = save_and_load(model, tmp_path)
        predictions = model.predict(queries.with_columns(pl.col("town").str.to_uppercase()))
    assert np.mean(predictions == queries["label"].to_numpy()) > 0.95
    assert model.columns[-1].levels == tuple("abcde")
    assert model.target_column.levels == tuple(f"near {town}" for town in "abcde")
    assert model.baseline_prediction == "near d"


@pytest.mark.parametrize("method", ["auto", "knn"])
def test_values_outside_the_first_range_are_learned(method):
    rng = np.random.default_rng(0)
    first, added = (
        generate_houses(rng, 400, areas=areas).select("area", "noise", price=3 * pl.col("area"))
        for areas in [(30, 100), (100, 300)]
    )
    model = fit_table(first, FitConfig(target="price", method=method)).model.partial_fit(added)
    assert_allclose(model.predict([[120, 0.5], [280, 0.5]]), [360, 840], rtol=0.1)
    assert model.baseline_prediction == pytest.approx(pl.concat([first, added])["price"].mean())


@pytest.mark.parametrize(
    "change",
    [
        pl.col("area") * 50,
        pl.lit("new").alias("town"),
        pl.lit(None, pl.Float64).alias("area"),
        pl.col("day") + pl.duration(days=500),
    ],
    ids=["range", "level", "missing", "year"],
)
@pytest.mark.parametrize("town_count", [3, 100])
@pytest.mark.parametrize("stores_rows", [True, False])
def test_result_equals_a_fit_on_all_rows(change, town_count, stores_rows):
    rng = np.random.default_rng(0)
    towns = [f"town {index}" for index in range(town_count)]
    frame = generate_houses(rng, 700, towns).with_columns(
        label=rng.normal(size=700), day=pl.Series(rng.integers(19_000, 19_100, 700)).cast(pl.Date)
    )
    first, added, queries = frame[:500], frame[500:600].with_columns(change), frame[600:]
    config = FitConfig(target="label", k=3)
    model = fit_table(first, config).model
    if not stores_rows:  # As in a file from release 0.1.0.
        model = replace(model, training_columns=None, training_targets=None)
    model.partial_fit(added)
    assert_allclose(
        model.estimator[-1].kneighbors(model.estimator[0].transform(added), 1)[0], 0, atol=1e-6
    )
    if stores_rows or town_count == 3:
        expected = fit_table(pl.concat([first, added]), config).model
        with warnings.catch_warnings(action="ignore"):
            assert_allclose(model.predict(queries), expected.predict(queries))


def test_single_rows_add_a_level_to_a_high_cardinality_column():
    rng = np.random.default_rng(0)
    frame = generate_houses(rng, 600, [f"town {index}" for index in range(100)])
    model = fit_table(frame.with_columns(label=pl.lit("old")), FitConfig(target="label", k=1)).model
    for _ in range(30):
        model.partial_fit(generate_houses(rng, 1, ["z"]))
    assert set(model.predict(generate_houses(rng, 50, ["z"]))) == {"near z"}


def test_similar_rows_keep_the_scaler():
    rng = np.random.default_rng(0)
    model = fit_table(generate_houses(rng, 300), FitConfig(target="label", k=3)).model
    scaler = model.estimator[0]
    assert model.partial_fit(generate_houses(rng, 300)).estimator[0] is scaler


def test_decoded_points_are_the_raw_values():
    frame = pl.DataFrame(
        {
            "x": [1.5, None, 3.0, 7.0],
            "day": ["2024-01-31", "2024-03-01", None, "2024-05-01"],
            "town": ["a", None, "b", "a"],
            "y": [0.1, 0.2, 0.3, 0.4],
        }
    )
    model = fit_table(frame, FitConfig(target="y", k=1)).model
    decoded = decode_points(model.estimator[0], model.estimator[0].transform(frame))
    assert_allclose(decoded.numeric_values, model.training_columns.numeric_values)
    assert_array_equal(decoded.text_values, model.training_columns.text_values)


@pytest.mark.parametrize("method", ["auto", "knnn"])
@pytest.mark.parametrize("column_names", [["area", "noise"], ["area", "noise", "town"]])
def test_false_alarm_rate_holds_after_adding_another_population(method, column_names):
    rng = np.random.default_rng(0)

    def generate_rows(first_count, second_count):
        parts = [
            generate_houses(rng, first_count),
            generate_houses(rng, second_count, "de", (500, 5000)),
        ]
        return pl.concat(parts).select(column_names).sample(fraction=1, shuffle=True, seed=0)

    model = fit_table(generate_rows(200, 0), FitConfig(method=method, false_alarm_rate=0.1)).model
    model.partial_fit(generate_rows(300, 1000))
    assert 0.06 < np.mean(model.predict(generate_rows(1000, 2000)) == "anomaly") < 0.14


def test_format_1_model_learns_a_new_level(tmp_path):
    path = Path(__file__).parents[1] / "storage" / "saved" / "format-1" / "table-classifier.nearkin"
    model = nearkin.load(path)
    values_by_type = {"number": 0.0, "categorical": "new", "date": "2024-02-01"}
    row = {column.name: values_by_type[column.column_type] for column in model.columns}
    added = pl.DataFrame([row | {model.target: "new class"}] * 10)
    model = save_and_load(model.partial_fit(added), tmp_path)
    assert "new" in model.estimator[0].encoder_.columns_[2].levels
    assert model.predict(added[:1]).tolist() == ["new class"]


def test_failed_call_changes_nothing():
    rng = np.random.default_rng(0)
    model = fit_table(generate_houses(rng, 100), FitConfig(target="label", method="knnn")).model
    expected = pickle.dumps(model)
    added = pl.concat([generate_houses(rng, 50, "d"), generate_houses(rng, 1, "e")])
    with pytest.raises(ValueError, match="near e has 1 sample"):
        model.partial_fit(added)
    assert pickle.dumps(model) == expected
    assert len(model.partial_fit(added[:50]).training_targets) == 150


def generate_numbers(seed, row_count, scale=1):
    values = np.random.default_rng(seed).random((row_count, 3)) * [scale, 1, 1e-3]
    return pl.DataFrame(values, ["a", "b", "c"]).with_columns(y=pl.col("a") + pl.col("b"))


def fit_and_add(transformers, initial, added):
    pipeline = make_pipeline(*transformers, nearkin.KNeighborsRegressor(1))
    pipeline.fit(initial.drop("y"), initial["y"].to_numpy())
    add_rows(as_table_model(pipeline), as_table(added), "y")
    return pipeline


@pytest.mark.parametrize(
    "transformer", [StandardScaler(), MinMaxScaler(clip=True), QuantileTransformer(n_quantiles=50)]
)
def test_transformer_of_a_python_pipeline_is_refitted(transformer):
    frame = pl.concat([generate_numbers(0, 100), generate_numbers(1, 50, scale=20)])
    actual = fit_and_add([clone(transformer)], frame[:100], frame[100:])
    expected = clone(actual).fit(frame.drop("y"), frame["y"].to_numpy())
    queries = generate_numbers(2, 30, scale=20).drop("y")
    assert_allclose(actual.predict(queries), expected.predict(queries))


@pytest.mark.parametrize("transformer", [StandardScaler(), PCA(2), Normalizer()])
def test_ordinary_rows_are_appended_to_a_python_pipeline(transformer):
    initial, added = generate_numbers(0, 100), generate_numbers(1, 10)
    pipeline = fit_and_add([clone(transformer)], initial, added)
    assert_allclose(pipeline.predict(added.drop("y")), added["y"])
    expected = clone(transformer).fit(initial.drop("y")).transform(added.drop("y"))
    assert_allclose(pipeline[0].transform(added.drop("y")), expected)


def test_rows_that_a_projection_would_discard_are_refused():
    added = generate_numbers(1, 10).with_columns(c=5.0)
    with pytest.raises(ValueError, match="PCA discards what is new in these rows"):
        fit_and_add([PCA(2)], generate_numbers(0, 100), added)
