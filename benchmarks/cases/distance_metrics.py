"""The scikit-learn-compatible estimators on sparse data, precomputed distances and rare metrics."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize

import nearkin
from benchmarks import operations
from benchmarks.case import Case, Config, Workload
from benchmarks.cases.sklearn_estimators import (
    build_api_workload,
    build_dbscan_workload,
    build_kneighbors_workload,
    build_radius_workload,
    estimate_radius,
    is_close,
)
from benchmarks.operations import compute_manhattan_distance
from benchmarks.synthetic import generate_blobs, generate_documents


def generate_sparse(n_samples: int, n_features: int, density: float) -> sparse.csr_matrix:
    return sparse.csr_matrix(sparse.random_array((n_samples, n_features), density=density, rng=0))


def generate_near_orthogonal() -> sparse.csr_matrix:
    """Return unit vectors that rarely share a feature, so that most distances nearly tie."""
    return normalize(generate_sparse(5000, 10**5, 5e-5))


def generate_one_hot(n_samples: int, n_columns: int, n_levels: int) -> sparse.csr_matrix:
    codes = np.random.default_rng(0).integers(n_levels, size=(n_samples, n_columns))
    indices = (codes + n_levels * np.arange(n_columns)).ravel()
    return sparse.csr_matrix((np.ones(codes.size), indices, np.arange(n_samples + 1) * n_columns))


def generate_bits(n_samples: int, n_features: int, density: float) -> NDArray[np.bool_]:
    return np.random.default_rng(0).random((n_samples, n_features)) < density


def generate_missing_values(n_samples: int, n_features: int) -> NDArray:
    missing_mask = generate_bits(n_samples, n_features, 0.1)
    return np.where(missing_mask, np.nan, generate_blobs(n_samples, n_features))


def generate_coordinates(n_samples: int) -> NDArray:
    return generate_blobs(n_samples, 2) / 10


def has_close_distances(actual: tuple, expected: tuple) -> bool:
    return is_close(actual[0], expected[0])


def build_query_workload(X, queries, **params) -> Workload:
    operation = partial(operations.prepare_kneighbors, X=X, queries=queries, k=None, **params)
    return build_api_workload("NearestNeighbors", operation, has_close_distances)


def build_single_query_workload(X, **params) -> Workload:
    return build_query_workload(X, X[:1], **params)


def build_precomputed_workload(name: str, input_type: str, n_samples: int, n_jobs: int) -> Workload:
    X = generate_blobs(n_samples, 3)
    if input_type == "graph":
        distances = nearkin.KNeighborsTransformer(n_neighbors=50).fit_transform(X)
    else:
        distances = pairwise_distances(X)
    params = {"metric": "precomputed", "n_jobs": n_jobs}
    if name == "NearestNeighbors":
        return build_query_workload(distances, distances, **params)
    operation = partial(
        operations.prepare_fit,
        X=distances,
        attribute="core_sample_indices_",
        eps=estimate_radius(X, 10),
        **params,
    )
    return build_api_workload("DBSCAN", operation, np.array_equal)


generate_long_documents = partial(generate_documents, 10_000, 150)
generate_short_documents = partial(generate_documents, 30_000, 12)
generate_small_blobs = partial(generate_blobs, 1000, 30)

# (title, data generator, metrics), for `kneighbors` with k = 10.
KNEIGHBORS_INPUTS = [
    ("10,000 long documents", generate_long_documents, ["cosine", "euclidean"]),
    ("1,000 long documents", partial(generate_documents, 1000, 150), ["manhattan"]),
    ("30,000 short documents", generate_short_documents, ["cosine", "euclidean"]),
    ("200 documents", partial(generate_documents, 200, 50), ["cosine"]),
    ("sparse, density 0.3", partial(generate_sparse, 5000, 200, 0.3), ["euclidean"]),
    ("one-hot", partial(generate_one_hot, 20_000, 8, 20), ["euclidean"]),
    ("2,000 x 256 bits", partial(generate_bits, 2000, 256, 0.3), ["jaccard", "hamming", "dice"]),
    (
        "5,000 x 30",
        partial(generate_blobs, 5000, 30),
        ["manhattan", "chebyshev", "correlation", "canberra", "braycurtis"],
    ),
    ("10,000 x 3", partial(generate_blobs, 10_000, 3), ["canberra"]),
    ("20,000 coordinates", partial(generate_coordinates, 20_000), ["haversine"]),
    ("3,000 x 50", partial(generate_missing_values, 3000, 50), ["nan_euclidean"]),
    ("300 x 5", partial(generate_blobs, 300, 5), [compute_manhattan_distance]),
]
# (title, data generator, metrics, workload builder)
SPECIFICATIONS = [
    *((*inputs, build_kneighbors_workload) for inputs in KNEIGHBORS_INPUTS),
    (
        "long documents, k=200",
        generate_long_documents,
        ["cosine"],
        partial(build_kneighbors_workload, k=200),
    ),
    (
        "long documents, single query",
        generate_long_documents,
        ["cosine"],
        build_single_query_workload,
    ),
    ("short documents, radius", generate_short_documents, ["cosine"], build_radius_workload),
    (
        "short documents, DBSCAN",
        partial(generate_documents, 5000, 12),
        ["cosine"],
        build_dbscan_workload,
    ),
    (
        "near-orthogonal, k=50",
        generate_near_orthogonal,
        ["cosine", "euclidean"],
        partial(build_kneighbors_workload, k=50),
    ),
    *(
        (
            f"1,000 x 30, p={p}",
            generate_small_blobs,
            ["minkowski"],
            partial(build_kneighbors_workload, p=p),
        )
        for p in (3, 1.5)
    ),
    (
        "1,000 x 30",
        generate_small_blobs,
        ["mahalanobis"],
        partial(build_kneighbors_workload, metric_params={"VI": np.eye(30)}),
    ),
]


def generate_cases(config: Config) -> Iterator[Case]:
    def build_workload(
        builder: Callable, generate_data: Callable, metric: str | Callable
    ) -> Workload:
        return builder(generate_data(), metric=metric, n_jobs=config.thread_count)

    for title, generate_data, metrics, builder in SPECIFICATIONS:
        for metric in metrics:
            name = f"{'callable' if callable(metric) else metric}, {title}"
            yield Case(name, partial(build_workload, builder, generate_data, metric))
    for name in ("NearestNeighbors", "DBSCAN"):
        for input_type, n_samples in [("matrix", 3000), ("graph", 50_000)]:
            yield Case(
                f"{name}, precomputed {input_type}, {n_samples:,} rows",
                partial(
                    build_precomputed_workload, name, input_type, n_samples, config.thread_count
                ),
            )
