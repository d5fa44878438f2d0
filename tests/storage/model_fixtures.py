"""A small model of each stored class, and the method calls that exercise it.

Every later release must open the files in saved/ and give the results that are saved beside them.
To add the files of a new fixture or a new format, leaving the existing ones as they are:

    python -m tests.storage.model_fixtures
"""

import json
import tempfile
from collections.abc import Callable
from datetime import datetime, time, timedelta
from functools import partial
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import polars as pl
from scipy import sparse
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import nearkin as nk
from nearkin.estimators.image_anomaly import state as image_state
from nearkin.preprocessing.embedded_columns import PretrainedColumn
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.storage import load_with_info
from nearkin.tables.parsers import ColumnSpec
from nearkin.tasks.fit import FitConfig, fit_table
from nearkin.tasks.media_classifier import MediaClassifier
from nearkin.tasks.model import TableModel
from nearkin.tasks.scaled_encoder import ScaledEncoder

SAVED_DIRECTORY = Path(__file__).parent / "saved"


class ModelFixture(NamedTuple):
    build: Callable
    calls: dict[str, Callable]  # Functions of the model, by the name of their saved result.


def generate_rows(seed, n_samples, n_features):
    """Return training rows and 4 queries. RandomState's stream is stable across NumPy releases."""
    rows = np.random.RandomState(seed).normal(size=(n_samples + 4, n_features))
    return np.split(rows.round(3), [n_samples])


X, QUERIES = generate_rows(0, 40, 4)
TARGETS = X[:, 0] + X[:, 1] ** 2
LABELS = np.array(["low", "middle", "high"])[np.digitize(X[:, 0], [-0.4, 0.5])]
NOISY_X, NOISY_QUERIES = generate_rows(1, 120, 4)
NOISY_TARGETS = (NOISY_X[:, 0] + np.random.RandomState(2).normal(size=120)).round(3)
HIGH_DIMENSIONAL_X, HIGH_DIMENSIONAL_QUERIES = generate_rows(3, 40, 70)
INTERACTIONS = pl.DataFrame(
    [(user, f"item {item}") for user, item in zip(*np.nonzero(X.reshape(16, 10) > 0), strict=True)],
    ["user", "item"],
    orient="row",
)


def make_mixed_frame(rows):
    return pl.DataFrame(
        {
            "size": rows[:, 0],
            "weight": [None if value > 1 else value for value in rows[:, 1].tolist()],
            "colour": np.where(rows[:, 2] > 0, "red", "grün"),
            "day": [datetime(2024, 1, 1) + timedelta(round(9 * value)) for value in rows[:, 3]],
        }
    )


def make_time_frame(rows):
    times = [time(int(abs(value) * 1000) % 24, 30) for value in rows[:, 1]]
    return pl.DataFrame({"size": rows[:, 0], "time": times})


def make_numeric_frame(rows):
    return pl.DataFrame(rows, list("abcd"), orient="row")


def make_high_cardinality_frame(rows):
    """Return a frame with a target-encoded column, a boolean, an identifier and an empty column."""
    return pl.DataFrame(
        {
            "size": rows[:, 0],
            "town": [f"town {int(abs(value) * 1000) % 20}" for value in rows[:, 1]],
            "member": rows[:, 2] > 0,
            "name": [f"customer {row_index}" for row_index in range(len(rows))],
            "blank": pl.Series([None] * len(rows), dtype=pl.Float64),
        }
    )


def make_string_frame(rows):
    """Return a frame of strings with a unit, day-first dates and numeric codes."""
    days = [f"{13 + int(abs(value) * 5)}/0{1 + int(value > 0)}/2024" for value in rows[:, 1]]
    return pl.DataFrame(
        {
            "weight": [f"{abs(value):.2f} kg" for value in rows[:, 0]],
            "day": days,
            "code": [str(int(value > 0)) for value in rows[:, 2]],
        }
    )


def make_sparse_rows(rows):
    return sparse.csr_array(np.maximum(rows, 0))


def add_constant_feature(rows):
    return np.c_[rows[:, :6], np.ones(len(rows))]


def compute_precomputed_distances(rows):
    return np.abs(rows[:, :1] - X[:, 0])


def update_index(index):
    index.add(QUERIES + 0.1)
    index.remove([3, 41])
    return index


def fit_in_two_batches(model, split_index, *arrays):
    model.fit(*(array[:split_index] for array in arrays))
    return model.partial_fit(*(array[split_index:] for array in arrays))


def fit_table_model(frame, **config):
    return fit_table(frame, FitConfig(**config)).model


def build_media_classifier():
    """The encoder is never run, so this needs no weights."""
    table_model = fit_table_model(NUMERIC_FRAME.with_columns(kind=LABELS), target="kind", k=3)
    paths = tuple(f"/photos/{index}.png" for index in range(len(X)))
    labels = tuple(LABELS.tolist())
    return MediaClassifier(nk.ImageEncoder(), table_model, paths, labels, X.astype(np.float32))


def build_image_detector(scorer):
    """Generated patch features stand in for the encoder's, so this needs no weights."""
    grids = np.random.RandomState(4).normal(0, 0.3, (5, 3, 4, 6)).astype(np.float32)
    encoder = nk.ImageEncoder()
    encoder.weights_hash_ = "0" * 64
    detector = nk.ImageAnomalyDetector(0.2, scorer=scorer, max_patches=48)
    paths = [f"/photos/{index}.png" for index in range(len(grids))]
    with mock.patch.object(
        image_state, "_iter_patches", return_value=[(g, (40, 30)) for g in grids]
    ):
        detector._state = image_state.add_images(None, encoder, paths, detector._get_bank_params())
    return detector


IMAGE_DETECTOR_CALLS = {
    "threshold": attrgetter("threshold_"),
    "held_out": lambda model: [image.patch_scores for image in model.explain_training_images()],
}


def make_text_frame(rows):
    words = np.array(["red", "green", "blue", "small", "large", "round"])
    texts = [" ".join(words[(np.abs(row) * 7).astype(int) % len(words)]) for row in rows]
    return pl.DataFrame({"review": texts, "size": rows[:, 0]})


def build_pretrained_text_model():
    """The text encoder is never run, so this needs no weights."""
    encoder = FrameEncoder().fit([["red"], ["blue"]])
    encoder.columns_ = (PretrainedColumn("x0", nk.TextEncoder(), 4),)
    texts = np.full((len(X), 1), "text", object)
    raw_columns = RawColumns(np.empty((len(X), 0)), texts, X.astype(np.float32))
    scaler, points = ScaledEncoder.from_encoder(encoder, raw_columns)
    estimator = make_pipeline(scaler, nk.KNeighborsRegressor().fit(points, TARGETS))
    columns = (ColumnSpec("x0", "text"),)
    return TableModel(
        estimator,
        "number",
        columns,
        ("x0",),
        True,
        training_columns=raw_columns,
        training_targets=TARGETS,
    )


def make_calls(*method_names, X=QUERIES, **options):
    return {name: methodcaller(name, X, **options) for name in method_names}


FRAME = make_mixed_frame(X)
QUERY_FRAME = make_mixed_frame(QUERIES)
LABELED_FRAME = FRAME.with_columns(kind=LABELS)
NUMERIC_FRAME = make_numeric_frame(X)
NUMERIC_QUERY_FRAME = make_numeric_frame(QUERIES)

SEARCH = make_calls("search", k=3) | make_calls("within", radius=1.5)
# An approximate result may differ on another machine.
SEARCH_APPROXIMATELY = {"shape": lambda index: index.search(QUERIES, 3).indices.shape}
CLASSIFY = make_calls("predict", "predict_proba")
PREDICT = make_calls("predict")
PREDICT_FRAME = make_calls("predict", X=QUERY_FRAME)
TRANSFORM = make_calls("transform")
SCORE = make_calls("score_samples")
EXPLAIN = {"explain": lambda model: [len(item.neighbors) for item in model.explain(QUERY_FRAME)]}

_FIXTURES = {
    "index": (lambda: update_index(nk.Index(X)), SEARCH),
    "index-weighted": (lambda: nk.Index(X, nk.Minkowski(3, [1, 2, 3, 4]), nk.Tree()), SEARCH),
    "index-mahalanobis": (lambda: nk.Index(X, nk.Mahalanobis(np.eye(4) + 0.5)), SEARCH),
    "index-hashed": (lambda: nk.Index(X, algorithm=nk.LSH(budget=40)), SEARCH_APPROXIMATELY),
    "index-approximate": (lambda: nk.Index(X, algorithm="cells", recall=0.8), SEARCH_APPROXIMATELY),
    "index-graph": (
        lambda: nk.Index(generate_rows(5, 2000, 4)[0].astype(np.float32), algorithm="graph"),
        SEARCH_APPROXIMATELY,
    ),
    "index-keyed": (
        lambda: nk.Index(X, "inner_product", keys=[f"row {row_id}" for row_id in range(len(X))]),
        SEARCH,
    ),
    "index-sparse": (
        lambda: nk.Index(make_sparse_rows(X)),
        make_calls("search", X=make_sparse_rows(QUERIES), k=3),
    ),
    "nearest": (lambda: nk.NearestNeighbors(metric="canberra").fit(X), make_calls("kneighbors")),
    "nearest-nan-euclidean": (
        lambda: nk.NearestNeighbors(metric="nan_euclidean").fit(np.where(X > 1.5, np.nan, X)),
        make_calls("kneighbors"),
    ),
    "nearest-precomputed": (
        lambda: nk.NearestNeighbors(metric="precomputed").fit(compute_precomputed_distances(X)),
        make_calls("kneighbors", X=compute_precomputed_distances(QUERIES)),
    ),
    "classifier": (lambda: nk.KNeighborsClassifier().fit(X, LABELS, abs(TARGETS)), CLASSIFY),
    "classifier-multioutput": (
        lambda: nk.KNeighborsClassifier(3, p=3, metric_params={"w": np.arange(1.0, 5.0)}).fit(
            NUMERIC_FRAME, (X[:, :2] > 0).astype(int), np.arange(40) % 4
        ),
        make_calls("predict", X=NUMERIC_QUERY_FRAME),
    ),
    "unfitted": (
        lambda: nk.KNeighborsClassifier(3, algorithm=nk.Tree(shape="ball")),
        {"refit": lambda model: model.fit(X, LABELS).predict(QUERIES)},
    ),
    "regressor": (lambda: nk.KNeighborsRegressor(weights="distance").fit(X, X[:, :2]), PREDICT),
    "radius-classifier": (
        lambda: nk.RadiusNeighborsClassifier(1.2, outlier_label="low").fit(X, LABELS),
        CLASSIFY,
    ),
    "radius-regressor": (lambda: nk.RadiusNeighborsRegressor(3).fit(X, TARGETS), PREDICT),
    "transformer": (lambda: nk.KNeighborsTransformer(n_neighbors=2).fit(X), TRANSFORM),
    "radius-transformer": (lambda: nk.RadiusNeighborsTransformer().fit(X), TRANSFORM),
    "kd-tree": (lambda: nk.KDTree(X), make_calls("query", k=2)),
    "ball-tree": (lambda: nk.BallTree(X, metric="manhattan"), make_calls("query", k=2)),
    "lof": (lambda: nk.LocalOutlierFactor(5, novelty=True).fit(X), SCORE | PREDICT),
    "nca": (
        lambda: nk.NeighborhoodComponentsAnalysis(2, max_iter=3, random_state=0).fit(X, LABELS),
        TRANSFORM,
    ),
    "nca-named": (
        lambda: (
            nk.NeighborhoodComponentsAnalysis(2, max_iter=3, random_state=0)
            .set_output(transform="default")
            .fit(NUMERIC_FRAME, LABELS)
        ),
        make_calls("transform", X=NUMERIC_QUERY_FRAME),
    ),
    "dbscan": (lambda: nk.DBSCAN(1.2, min_samples=3).fit(X), {"labels": attrgetter("labels_")}),
    "knnn": (lambda: nk.KNNN(3, 8, 3).fit(X), SCORE),
    "knnn-neighborhoods": (
        lambda: fit_in_two_batches(
            nk.KNNN(3, 8, 3, "euclidean"), 39, add_constant_feature(HIGH_DIMENSIONAL_X)
        ),
        make_calls("score_samples", X=add_constant_feature(HIGH_DIMENSIONAL_QUERIES)),
    ),
    "knnn-classifier": (lambda: nk.KNNNClassifier(2, 8, 2, p=1).fit(X, LABELS), CLASSIFY),
    "knnn-class": (lambda: nk.KNNN_class(3, 2, 8, 2).fit(X, LABELS), PREDICT),
    "classifier-cv": (lambda: nk.KNeighborsClassifierCV(5).fit(X, LABELS), CLASSIFY),
    "regressor-cv": (lambda: nk.KNeighborsRegressorCV(5).fit(X, TARGETS), PREDICT),
    "auto-classifier": (
        lambda: nk.AutoClassifier().fit(FRAME, LABELS),
        make_calls("predict", "predict_proba", X=QUERY_FRAME) | EXPLAIN,
    ),
    "auto-classifier-reduced": (
        lambda: nk.AutoClassifier(class_weight="balanced").fit(HIGH_DIMENSIONAL_X, LABELS),
        make_calls("predict", "predict_proba", "predict_set", X=HIGH_DIMENSIONAL_QUERIES),
    ),
    "auto-classifier-updated": (
        lambda: fit_in_two_batches(nk.AutoClassifier(class_weight={"low": 2.0}), 30, X, LABELS),
        CLASSIFY,
    ),
    "auto-regressor": (
        lambda: nk.AutoRegressor().fit(FRAME, TARGETS),
        PREDICT_FRAME | make_calls("predict_interval", X=QUERY_FRAME, coverage=0.5),
    ),
    "auto-regressor-global-kriging": (
        lambda: nk.AutoRegressor().fit(make_high_cardinality_frame(NOISY_X), NOISY_TARGETS),
        make_calls(
            "predict", "predict_interval", "embed", X=make_high_cardinality_frame(NOISY_QUERIES)
        ),
    ),
    "auto-regressor-text": (
        lambda: nk.AutoRegressor(text_encoder="ngrams").fit(
            make_text_frame(X), np.abs(X[:, 1]) + X[:, 0]
        ),
        make_calls("predict", X=make_text_frame(QUERIES)),
    ),
    "auto-classifier-texts": (
        lambda: nk.AutoClassifier(column_types={0: "text"}, text_encoder="ngrams").fit(
            make_text_frame(X)["review"].to_list(), LABELS
        ),
        make_calls("predict_proba", X=make_text_frame(QUERIES)["review"].to_list()),
    ),
    "table-pretrained-text": (
        build_pretrained_text_model,
        {"encoder": attrgetter("column_options.text_encoder")},
    ),
    "detector": (
        lambda: nk.AnomalyDetector(0.1).fit(FRAME),
        make_calls("assess", X=QUERY_FRAME) | EXPLAIN,
    ),
    "detector-time-of-day": (
        lambda: nk.AnomalyDetector(0.1).fit(make_time_frame(X)),
        make_calls("assess", X=make_time_frame(QUERIES)),
    ),
    "detector-of-one-table": (lambda: nk.AnomalyDetector(0.1, False).fit(FRAME), EXPLAIN),
    "recommender": (
        lambda: nk.Recommender().fit(INTERACTIONS),
        make_calls("recommend", X=2, n=3) | make_calls("similar", X="item 1", n=3),
    ),
    "condensed": (lambda: nk.CondensedClassifier().fit(X, LABELS), PREDICT),
    "protonn": (lambda: nk.ProtoNNClassifier(200).fit(X, LABELS), PREDICT),
    "protonn-named": (
        lambda: nk.ProtoNNClassifier(200).fit(NUMERIC_FRAME, LABELS),
        make_calls("predict", "predict_proba", X=NUMERIC_QUERY_FRAME),
    ),
    "pipeline": (
        lambda: make_pipeline(preprocessing.StandardScaler(), PCA(2), nk.KNeighborsRegressor()).fit(
            X, TARGETS
        ),
        PREDICT,
    ),
    "pipeline-scalers": (
        lambda: make_pipeline(
            preprocessing.MaxAbsScaler(),
            preprocessing.MinMaxScaler(),
            preprocessing.RobustScaler(),
            preprocessing.PowerTransformer(),
            preprocessing.QuantileTransformer(n_quantiles=10),
            preprocessing.Normalizer(),
            nk.KNeighborsRegressor(),
        ).fit(X, TARGETS),
        PREDICT,
    ),
    "table-classifier": (
        partial(fit_table_model, LABELED_FRAME, target="kind", k=3),
        PREDICT_FRAME,
    ),
    "table-regressor": (
        partial(
            fit_table_model,
            make_string_frame(X).with_columns(price=TARGETS),
            target="price",
            categorical=("code",),
        ),
        make_calls("predict", X=make_string_frame(QUERIES)),
    ),
    "table-numeric": (
        partial(
            fit_table_model, NUMERIC_FRAME.with_columns(kind=LABELS), target="kind", method="knnn"
        ),
        make_calls("predict", X=NUMERIC_QUERY_FRAME),
    ),
    "media-classifier": (
        build_media_classifier,
        make_calls("find_similar_files", k=2)
        | {"predict": lambda model: model.table_model.predict(NUMERIC_QUERY_FRAME)},
    ),
    "table-detector": (
        partial(
            fit_table_model, LABELED_FRAME, method="lof", false_alarm_rate=0.3, ignore=("kind",)
        ),
        PREDICT_FRAME,
    ),
    "table-auto-detector": (
        partial(fit_table_model, LABELED_FRAME, false_alarm_rate=0.1, ignore=("kind",)),
        PREDICT_FRAME,
    ),
    "image-detector": (partial(build_image_detector, "nearest"), IMAGE_DETECTOR_CALLS),
    "image-detector-knnn": (partial(build_image_detector, "knnn"), IMAGE_DETECTOR_CALLS),
    "video-encoder": (
        partial(nk.VideoEncoder, frame_count=4),
        {"frames": attrgetter("frame_count")},
    ),
}
FIXTURES = {name: ModelFixture(*fixture) for name, fixture in _FIXTURES.items()}


def compute_results(model, calls):
    """Return the result of each call as a list of nested lists."""
    results = {name: call(model) for name, call in calls.items()}
    return {
        name: [
            np.asarray(array.toarray() if sparse.issparse(array) else array).tolist()
            for array in (result if isinstance(result, tuple) else [result])
        ]
        for name, result in results.items()
    }


def assert_saved_results(model, calls, results_path):
    actual = compute_results(model, calls)
    for name, expected_arrays in json.loads(results_path.read_text()).items():
        for actual_array, expected_array in zip(actual[name], expected_arrays, strict=True):
            if np.asarray(expected_array).dtype.kind == "f":  # BLAS rounds by processor.
                np.testing.assert_allclose(actual_array, expected_array, rtol=1e-4, atol=1e-6)
            else:
                assert actual_array == expected_array


def list_saved_files(pattern="*"):
    return sorted(SAVED_DIRECTORY.glob(f"format-*/{pattern}.nearkin"))


def main():
    with tempfile.TemporaryDirectory() as directory:
        for name, fixture in FIXTURES.items():
            model = fixture.build()
            temporary = Path(directory, f"{name}.nearkin")
            nk.save(model, temporary)
            format_version = load_with_info(temporary)[1].format
            path = SAVED_DIRECTORY / f"format-{format_version}" / temporary.name
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                temporary.copy(path)
                results = compute_results(model, fixture.calls)
                path.with_suffix(".json").write_text(json.dumps(results) + "\n")
                print(f"{path}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
