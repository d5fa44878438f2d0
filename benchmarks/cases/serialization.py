"""`save` and `load`, against pickle and joblib, which neither call fsync nor verify a checksum."""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import joblib
import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.neighbors import KNeighborsClassifier

import nearkin
from benchmarks.case import Case, Config, Peers, Workload
from benchmarks.csv_files import get_temporary_path

SHAPES = [(1000, 10), (1_000_000, 3), (20_000, 100), (200_000, 100)]


def compute_checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def round_trip_nearkin(model: BaseEstimator) -> BaseEstimator:
    path = get_temporary_path("model.nearkin")
    nearkin.save(model, path)
    return nearkin.load(path)


def round_trip_joblib(model: BaseEstimator) -> BaseEstimator:
    path = get_temporary_path("model.joblib")
    joblib.dump(model, path)
    return joblib.load(path)


def round_trip_pickle(
    model: BaseEstimator, atomic: bool = False, verify: bool = False
) -> BaseEstimator:
    """`atomic` adds an fsync and a rename. `verify` adds a checksum on writing and on reading."""
    path = get_temporary_path("model.pickle")
    write_path = path.with_suffix(".partial") if atomic else path
    with write_path.open("wb") as file:
        pickle.dump(model, file, protocol=5)
        if atomic:
            file.flush()
            os.fsync(file.fileno())
    expected_checksum = compute_checksum(write_path) if verify else None
    write_path.replace(path)
    if verify:
        assert compute_checksum(path) == expected_checksum
    with path.open("rb") as file:
        return pickle.load(file)


def build_workload(
    model: BaseEstimator,
    get_peer_model: Callable[[], BaseEstimator],
    queries: NDArray | pl.DataFrame,
) -> Workload:
    def build_peers() -> Peers:
        peer_model = get_peer_model()
        return {
            "pickle": partial(round_trip_pickle, peer_model),
            "joblib": partial(round_trip_joblib, peer_model),
            "atomic pickle": partial(round_trip_pickle, peer_model, atomic=True),
            "atomic pickle with SHA-256": partial(
                round_trip_pickle, peer_model, atomic=True, verify=True
            ),
        }

    def check_result(loaded_model: BaseEstimator, _) -> bool:
        return np.array_equal(loaded_model.predict(queries), get_peer_model().predict(queries))

    return Workload(partial(round_trip_nearkin, model), build_peers, check_result)


def build_numeric_workload(n_samples: int, n_features: int) -> Workload:
    X = np.random.default_rng(0).normal(size=(n_samples, n_features))
    y = X[:, 0] > 0
    model = nearkin.KNeighborsClassifier().fit(X, y)
    return build_workload(model, cache(lambda: KNeighborsClassifier().fit(X, y)), X[:20])


def build_categorical_workload(n_samples: int) -> Workload:
    """scikit-learn has no equivalent model, so the peers serialize nearkin's."""
    rng = np.random.default_rng(0)
    towns = rng.choice([f"town {index}" for index in range(30)], n_samples)
    frame = pl.DataFrame(rng.normal(size=(n_samples, 3))).with_columns(town=towns)
    model = nearkin.AnomalyDetector(0.5).fit(frame)
    return build_workload(model, lambda: model, frame[:20])


def generate_cases(config: Config) -> Iterator[Case]:
    for shape in SHAPES:
        name = "save and load {:,} x {}".format(*shape)
        yield Case(name, partial(build_numeric_workload, *shape))
    name = "save and load 100,000 rows, categorical"
    yield Case(name, partial(build_categorical_workload, 100_000))
