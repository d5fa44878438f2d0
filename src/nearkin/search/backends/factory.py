"""Selection of the backend for an input and a metric."""

# These import SciPy's sparse matrices, which takes longer than a small search.
__lazy_modules__ = [
    "nearkin.core.sparse",
    "nearkin.search.backends.callable_metric",
    "nearkin.search.backends.precomputed",
    "nearkin.search.backends.sparse",
]

from collections.abc import Callable
from functools import partial
from typing import TypeGuard, cast

import numpy as np

from nearkin.core.array_types import MatrixLike, NumericArray
from nearkin.core.sparse import RowStore
from nearkin.core.validation import as_array, is_sparse, validate_array
from nearkin.search.algorithms import Algorithm
from nearkin.search.backends.base import SearchBackend
from nearkin.search.backends.callable_metric import CallableMetricBackend
from nearkin.search.backends.dense import DenseBackend
from nearkin.search.backends.empty import EmptyBackend
from nearkin.search.backends.out_of_core import OutOfCoreBackend
from nearkin.search.backends.precomputed import PrecomputedBackend
from nearkin.search.backends.sparse import SparseBackend
from nearkin.search.metrics import Metric, Pairwise, RowDistance, resolve_metric
from nearkin.search.request import RowBatch
from nearkin.search.sources import PointsLike, StreamedRows, is_out_of_core

# `create_backend` for one index: its arguments are `points` and `copy`.
type BackendFactory = Callable[[PointsLike, bool], SearchBackend]


def create_backend(
    points: PointsLike, metric: Metric, algorithm: Algorithm, recall: float, copy: bool
) -> SearchBackend:
    """Validate `points`, and return their backend. `copy=False` lets it keep a dense array."""
    if algorithm == "graph" and is_out_of_core(points):
        if not isinstance(points, np.memmap):
            raise ValueError(
                'algorithm="graph" reads rows in random order, so points must be an array or a '
                f"numpy.memmap, got {type(points).__name__}."
            )
        # One graph spans all rows, so they are searched in place, and not block by block.
        return _create_in_memory_backend(np.asarray(points), algorithm, metric, recall, copy=False)
    if is_out_of_core(points) and metric != "precomputed":
        create_block_backend = partial(_create_validated_backend, metric=metric, recall=recall)
        return OutOfCoreBackend(
            StreamedRows.from_input(points), create_block_backend, algorithm, recall
        )
    rows = cast("RowBatch", points if is_sparse(points) else as_array(points))
    if rows.shape == (0,):
        raise ValueError(
            "points is empty, and has no columns. For an empty index, pass "
            "numpy.empty((0, n_features))."
        )
    if len(rows.shape) == 2 and rows.shape[0] == 0 < rows.shape[1] and metric != "precomputed":
        create_first_backend = partial(
            _create_in_memory_backend, algorithm=algorithm, metric=metric, recall=recall, copy=True
        )
        return EmptyBackend(rows, create_first_backend)
    return _create_in_memory_backend(rows, algorithm, metric, recall, copy)


def _create_in_memory_backend(
    points: MatrixLike, algorithm: Algorithm, metric: Metric, recall: float, copy: bool
) -> SearchBackend:
    if is_sparse(points) or _requires_exhaustive_search(metric):
        return _create_exhaustive_backend(points, metric, algorithm)
    return _create_validated_backend(
        validate_array(points, "points", copy=copy), algorithm, metric, recall
    )


def _create_validated_backend(
    rows: NumericArray, algorithm: Algorithm, metric: Metric, recall: float
) -> SearchBackend:
    """Return the backend for a result of `validate_array`, which it may keep."""
    if _requires_exhaustive_search(metric):
        return _create_exhaustive_backend(rows, metric, algorithm)
    transformed_metric = resolve_metric(metric, rows.shape[1])
    assert transformed_metric is not None  # The other metrics were handled above.
    return DenseBackend(rows, transformed_metric, algorithm, recall)


def _requires_exhaustive_search(metric: Metric) -> bool:
    return metric in ("jaccard", "precomputed") or _is_custom_metric(metric)


def _create_exhaustive_backend(
    points: MatrixLike, metric: Metric, algorithm: Algorithm
) -> SearchBackend:
    """Return one of the backends that consider every pair, and use no `IndexStructure`."""
    if algorithm not in ("auto", "brute"):
        raise ValueError(
            "Sparse rows, Jaccard, precomputed distances and callable metrics require "
            f"algorithm 'auto' or 'brute', got {algorithm!r}."
        )
    if metric == "precomputed":
        return PrecomputedBackend(points)
    if _is_custom_metric(metric):
        return CallableMetricBackend(RowStore.from_input(points, "points"), metric)
    return SparseBackend(points, metric)


def _is_custom_metric(metric: Metric) -> TypeGuard[Pairwise | RowDistance]:
    return isinstance(metric, Pairwise) or callable(metric)
