"""The scikit-learn-compatible estimators on dense data, against scikit-learn and its Intel port."""

__lazy_modules__ = ["sklearn.cluster", "sklearn.neighbors"]

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import sklearn.cluster
import sklearn.neighbors
from numpy.typing import NDArray

import nearkin
from benchmarks import operations
from benchmarks.case import Case, Config, Peers, Workload
from benchmarks.datasets import load_adbench, standardize_features
from benchmarks.operations import Operation, select_queries
from benchmarks.subprocess_peer import SubprocessPeer
from benchmarks.synthetic import generate_blobs

# The classes that scikit-learn-intelex implements, and their modules.
INTELEX_MODULES = {
    "DBSCAN": "sklearnex.cluster",
    "KNeighborsClassifier": "sklearnex.neighbors",
    "KNeighborsRegressor": "sklearnex.neighbors",
    "LocalOutlierFactor": "sklearnex.neighbors",
    "NearestNeighbors": "sklearnex.neighbors",
}


def build_api_workload(
    name: str, operation: Operation, is_equivalent: Callable[[Any, Any], bool]
) -> Workload:
    """Apply `operation` to each library's class or function `name`. scikit-learn is the oracle."""

    def build_peers() -> Peers:
        module = sklearn.cluster if name == "DBSCAN" else sklearn.neighbors
        peers = {"scikit-learn": operation(getattr(module, name))}
        if name in INTELEX_MODULES:
            peers["intelex"] = SubprocessPeer(f"{INTELEX_MODULES[name]}:{name}", operation)
        return peers

    return Workload(
        operation(getattr(nearkin, name)),
        build_peers,
        lambda result, peers: is_equivalent(result, peers["scikit-learn"]),
    )


def is_close(actual: NDArray, expected: NDArray) -> bool:
    return np.allclose(actual, expected, rtol=1e-4, atol=1e-5)


def is_mostly_close(actual: NDArray, expected: NDArray) -> bool:
    """Allow 5% to differ: scikit-learn breaks ties differently, and misorders float32 near ties."""
    return np.isclose(actual, expected, rtol=1e-2).mean() > 0.95


def has_same_neighbors(actual: NDArray, expected: NDArray) -> bool:
    return all(map(np.array_equal, map(np.sort, actual), map(np.sort, expected), strict=True))


def is_same_graph(actual, expected) -> bool:
    return actual.nnz == expected.nnz and is_close(actual.sum(axis=1), expected.sum(axis=1))


def estimate_radius(X, k: int, metric: str = "euclidean") -> float:
    """Return a radius that contains about `k` neighbors, and that no distance equals."""
    queries = X[:: 1 + X.shape[0] // 200]
    distances, _ = nearkin.Index(X, metric).search(queries, k)
    return 1.0001 * float(np.median(distances[:, -1]))


def to_pandas(X: NDArray) -> pd.DataFrame:
    return pd.DataFrame(X).add_prefix("x")


def build_kneighbors_workload(X, k: int = 10, **params) -> Workload:
    operation = partial(operations.prepare_kth_distances, X=X, k=k, **params)
    is_equivalent = partial(np.allclose, rtol=1e-2, atol=1e-5)
    return build_api_workload("NearestNeighbors", operation, is_equivalent)


def build_radius_workload(X, k: int = 30, **params) -> Workload:
    radius = estimate_radius(X, k, params.get("metric", "euclidean"))
    operation = partial(operations.prepare_radius_neighbors, X=X, radius=radius, **params)
    return build_api_workload("NearestNeighbors", operation, has_same_neighbors)


def build_supervised_workload(
    X: NDArray,
    name: str,
    k: int = 10,
    n_classes: int = 3,
    method: str = "predict",
    convert_input: Callable = np.asarray,
    **params,
) -> Workload:
    y = np.random.default_rng(0).integers(n_classes, size=len(X))
    if "Regressor" in name:
        y = y + 0.5
    params |= {"radius": estimate_radius(X, k)} if "Radius" in name else {"n_neighbors": k}
    queries = convert_input(select_queries(X) * 1.0001)
    X = convert_input(X)
    operation = partial(
        operations.prepare_fit_and_predict, X=X, y=y, queries=queries, method=method, **params
    )
    return build_api_workload(name, operation, is_mostly_close)


def build_single_row_workload(
    X: NDArray, convert_input: Callable = np.asarray, **params
) -> Workload:
    y = np.arange(len(X)) % 3
    query = convert_input(X[:1] + 0.01)
    operation = partial(
        operations.prepare_predict, X=convert_input(X), y=y, queries=query, **params
    )
    return build_api_workload("KNeighborsClassifier", operation, is_close)


def build_graph_workload(X: NDArray, name: str, k: int = 10, **params) -> Workload:
    params |= {"radius": estimate_radius(X, k)} if "radius" in name.lower() else {"n_neighbors": k}
    is_function = name.endswith("graph")
    prepare = operations.prepare_graph_function if is_function else operations.prepare_fit_transform
    return build_api_workload(name, partial(prepare, X=X, mode="distance", **params), is_same_graph)


def build_tree_workload(
    X: NDArray, name: str, query_type: str, n_jobs: int, k: int = 10
) -> Workload:
    """`query_type` is "query", "radius" or "count". The tree classes have no `n_jobs`."""
    queries = select_queries(X)
    if query_type == "query":
        operation = partial(operations.prepare_tree_query, X=X, queries=queries, k=k)
    else:
        operation = partial(
            operations.prepare_tree_radius_query,
            X=X,
            queries=queries,
            radius=estimate_radius(X, k),
            count_only=query_type == "count",
        )
    is_equivalent = has_same_neighbors if query_type == "radius" else is_close
    return build_api_workload(name, operation, is_equivalent)


def build_lof_workload(X: NDArray, **params) -> Workload:
    operation = partial(
        operations.prepare_fit, X=X, attribute="negative_outlier_factor_", n_neighbors=20, **params
    )
    return build_api_workload("LocalOutlierFactor", operation, is_mostly_close)


def build_dbscan_workload(X, k: int = 10, **params) -> Workload:
    eps = estimate_radius(X, k, params.get("metric", "euclidean"))
    operation = partial(operations.prepare_fit, X=X, attribute="labels_", eps=eps, **params)
    return build_api_workload("DBSCAN", operation, np.array_equal)


build_classifier_workload = partial(build_supervised_workload, name="KNeighborsClassifier")
build_regressor_workload = partial(build_supervised_workload, name="KNeighborsRegressor")

COMMON_SHAPES = [(150, 4), (2000, 300, np.float32), (20_000, 32), (100_000, 2)]
DENSITY_INPUTS = [(150, 4), (20_000, 32), (100_000, 2), "PageBlocks", "landsat"]
# (title, workload builder, its keyword arguments, inputs). An input is the arguments of
# `generate_blobs`, or the name of an ADBench set.
SPECIFICATIONS = [
    ("kneighbors", build_kneighbors_workload, {}, [(150, 4), (100, 1000), (2000, 16)]),
    ("classify", build_classifier_workload, {}, [*COMMON_SHAPES, "landsat"]),
    ("classify, k=1", build_classifier_workload, {"k": 1}, [(150, 4), (20_000, 32), (100_000, 2)]),
    ("classify, k=200", build_classifier_workload, {"k": 200}, [(500, 20), (20_000, 3)]),
    ("classify, 1,000 classes", build_classifier_workload, {"n_classes": 1000}, [(50_000, 3)]),
    (
        "classify, distance weights",
        build_classifier_workload,
        {"weights": "distance"},
        [(150, 4), (50_000, 3)],
    ),
    (
        "predict_proba",
        build_classifier_workload,
        {"method": "predict_proba"},
        [(500, 20), (50_000, 3)],
    ),
    *(
        (
            f"classify, {library}",
            build_classifier_workload,
            {"convert_input": convert_input},
            [(150, 4), (2000, 300)],
        )
        for library, convert_input in [("pandas", to_pandas), ("Polars", pl.DataFrame)]
    ),
    ("single row", build_single_row_workload, {}, [(10_000, 4), (10_000, 64)]),
    ("single row, pandas", build_single_row_workload, {"convert_input": to_pandas}, [(10_000, 64)]),
    ("regress", build_regressor_workload, {}, COMMON_SHAPES),
    (
        "regress, k=200, distance weights",
        build_regressor_workload,
        {"k": 200, "weights": "distance"},
        [(20_000, 3)],
    ),
    ("radius", build_radius_workload, {}, DENSITY_INPUTS),
    ("radius, 1,000 neighbors", build_radius_workload, {"k": 1000}, [(10_000, 3), (10_000, 32)]),
    (
        "radius classify",
        build_supervised_workload,
        {"name": "RadiusNeighborsClassifier"},
        [(150, 4), (20_000, 3)],
    ),
    (
        "radius regress",
        build_supervised_workload,
        {"name": "RadiusNeighborsRegressor"},
        [(150, 4), (20_000, 32)],
    ),
    *(
        (name, build_graph_workload, {"name": name}, [(150, 4), (5000, 50), (50_000, 3)])
        for name in ("kneighbors_graph", "radius_neighbors_graph")
    ),
    *(
        (name, build_graph_workload, {"name": name}, [(5000, 8)])
        for name in ("KNeighborsTransformer", "RadiusNeighborsTransformer")
    ),
    *(
        (
            f"{name} {query_type}",
            build_tree_workload,
            {"name": name, "query_type": query_type},
            [(150, 4), (5000, 20), (50_000, 3)],
        )
        for name in ("KDTree", "BallTree")
        for query_type in ("query", "radius")
    ),
    (
        "KDTree count, 1,000 neighbors",
        build_tree_workload,
        {"name": "KDTree", "query_type": "count", "k": 1000},
        [(20_000, 2)],
    ),
    ("LOF", build_lof_workload, {}, [*COMMON_SHAPES, "PageBlocks", "landsat"]),
    ("DBSCAN", build_dbscan_workload, {}, DENSITY_INPUTS),
    (
        "DBSCAN, 300 neighbors",
        build_dbscan_workload,
        {"k": 300},
        [(1000, 8), (50_000, 2), "landsat"],
    ),
    (
        "DBSCAN, min_samples=100",
        build_dbscan_workload,
        {"k": 100, "min_samples": 100},
        [(20_000, 3)],
    ),
]


def generate_cases(config: Config) -> Iterator[Case]:
    def build_workload(builder: Callable, arguments: dict, source: tuple | str) -> Workload:
        if isinstance(source, str):
            X = standardize_features(load_adbench(config.data_directory, source)[0])
        else:
            X = generate_blobs(*source)
        return builder(X, n_jobs=config.thread_count, **arguments)

    for title, builder, arguments, sources in SPECIFICATIONS:
        for source in sources:
            if isinstance(source, str) and not config.data_directory:
                continue
            label = source if isinstance(source, str) else f"{source[0]:,} x {source[1]}"
            yield Case(f"{title}, {label}", partial(build_workload, builder, arguments, source))
