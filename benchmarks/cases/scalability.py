"""One run on n rows against ten runs on n / 10 rows. The ratio is 1 if time is linear in n."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

import nearkin
from benchmarks.case import Case, Config, Peers, Workload
from benchmarks.cases.sklearn_estimators import estimate_radius
from benchmarks.synthetic import generate_blobs, generate_documents
from benchmarks.timing import TimedFunction

SCALE_FACTOR = 10


def prepare_fit_and_predict(name: str, n_samples: int, **params) -> TimedFunction:
    X = generate_blobs(n_samples, 3)
    y = np.arange(n_samples) % 7
    if "Radius" in name:
        params["radius"] = estimate_radius(X, 30)
    return lambda: getattr(nearkin, name)(**params).fit(X, y).predict(X)


def prepare_lof(n_samples: int, **params) -> TimedFunction:
    X = generate_blobs(n_samples, 3)
    return lambda: nearkin.LocalOutlierFactor(**params).fit_predict(X)


def prepare_dbscan(n_samples: int, **params) -> TimedFunction:
    X = generate_blobs(n_samples, 2)
    # `eps` is fixed, so the number of pairs within it is quadratic in `n_samples`.
    return lambda: nearkin.DBSCAN(eps=0.3, **params).fit_predict(X)


def prepare_sparse_search(n_samples: int, **params) -> TimedFunction:
    X = generate_documents(n_samples, 12)
    model = nearkin.NearestNeighbors(metric="cosine", **params)
    return lambda: model.fit(X).kneighbors(X[:1000])[0]


def prepare_anomaly_detection(n_samples: int, **params) -> TimedFunction:
    X = generate_blobs(n_samples, 6)
    return lambda: nearkin.AnomalyDetector(**params).fit(X).score_samples(X)


def prepare_partial_fit(name: str, n_samples: int, **params) -> TimedFunction:
    """Add n_samples / 32 rows one at a time, which triggers one amortized pass over all rows."""
    final_n_samples = n_samples + n_samples // 32
    X = generate_blobs(final_n_samples, 6)
    y = np.arange(final_n_samples) % 3
    initial_model = getattr(nearkin, name)(**params).fit(X[:n_samples], y[:n_samples])

    def add_rows() -> NDArray:
        model = copy.copy(initial_model)
        for row_index in range(n_samples, final_n_samples):
            model.partial_fit(X[row_index : row_index + 1], y[row_index : row_index + 1])
        return model.predict(X[n_samples:])

    return add_rows


# (title, function that prepares a run, n_samples)
SPECIFICATIONS = [
    ("k-NN classifier", partial(prepare_fit_and_predict, "KNeighborsClassifier"), 1_000_000),
    ("radius regressor", partial(prepare_fit_and_predict, "RadiusNeighborsRegressor"), 500_000),
    ("cross-validation", partial(prepare_fit_and_predict, "KNeighborsClassifierCV"), 200_000),
    ("KNNN", partial(prepare_fit_and_predict, "KNNN", distance_function="euclidean"), 500_000),
    ("LOF", prepare_lof, 500_000),
    ("DBSCAN", prepare_dbscan, 1_000_000),
    ("1,000 sparse queries", prepare_sparse_search, 300_000),
    ("AnomalyDetector", prepare_anomaly_detection, 200_000),
    ("k-NN partial_fit", partial(prepare_partial_fit, "KNeighborsClassifier"), 200_000),
    ("KNNN partial_fit", partial(prepare_partial_fit, "KNNN"), 100_000),
    ("AnomalyDetector partial_fit", partial(prepare_partial_fit, "AnomalyDetector"), 20_000),
]


def build_workload(prepare_run: Callable, n_samples: int, n_jobs: int) -> Workload:
    def build_peers() -> Peers:
        run_small = prepare_run(n_samples // SCALE_FACTOR, n_jobs=n_jobs)
        return {f"{SCALE_FACTOR} small runs": lambda: [run_small() for _ in range(SCALE_FACTOR)]}

    return Workload(
        prepare_run(n_samples, n_jobs=n_jobs),
        build_peers,
        lambda result, _: np.isfinite(result).all() and np.ptp(result) > 0,
    )


def generate_cases(config: Config) -> Iterator[Case]:
    for title, prepare_run, n_samples in SPECIFICATIONS:
        builder = partial(build_workload, prepare_run, n_samples, config.thread_count)
        yield Case(f"{title}, {n_samples:,} rows", builder)
