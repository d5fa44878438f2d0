"""Distance blocks for metrics whose terms depend on both values, not only on their difference."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.jit import generic, kernel

ROW_BATCH_SIZE = 128  # The columns of this many rows stay in the cache from one query to the next.


class Canberra(NamedTuple):
    """The sum of `|x - y| / (|x| + |y|)`."""


class BrayCurtis(NamedTuple):
    """The sum of `|x - y|`, divided by the sum of `|x| + |y|`."""


class NanEuclidean(NamedTuple):
    """The Euclidean distance over the features that both rows have, scaled to all features."""


type RatioMetric = Canberra | BrayCurtis | NanEuclidean


@generic
def _compute_terms(metric: RatioMetric, x: float, y: float) -> tuple[float, float]:
    """Return what one feature adds to the numerator and to the denominator."""
    return abs(x - y), abs(x) + abs(y)


@_compute_terms.register(Canberra)
def _(metric: Canberra, x: float, y: float) -> tuple[float, float]:
    magnitude = abs(x) + abs(y)
    return abs(x - y) / (magnitude if magnitude > 0 else 1.0), 0.0


@_compute_terms.register(NanEuclidean)
def _(metric: NanEuclidean, x: float, y: float) -> tuple[float, float]:
    square = (x - y) * (x - y)
    return (square, 1.0) if square >= 0 else (0.0, 0.0)


@generic
def _finalize_ratio(
    metric: RatioMetric, numerator: float, denominator: float, n_features: int
) -> float:
    return numerator / (denominator if denominator > 0 else 1.0)


@_finalize_ratio.register(NanEuclidean)
def _(metric: NanEuclidean, numerator: float, denominator: float, n_features: int) -> float:
    return np.sqrt(numerator * n_features / denominator)


@kernel
def _fill_block(
    metric: RatioMetric,
    queries: NDArray[np.float64],
    columns: NDArray[np.float64],
    sums: NDArray[np.float64],
    out: NDArray[np.float64],
) -> None:
    """Fill `out`. `columns` is the transposed rows, and `sums` is scratch, (2, ROW_BATCH_SIZE)."""
    for start in range(0, columns.shape[1], ROW_BATCH_SIZE):
        for query_index in range(len(queries)):
            distances = out[query_index, start : start + ROW_BATCH_SIZE]
            numerators = sums[0]
            denominators = sums[1]
            for row in range(len(distances)):
                numerators[row] = denominators[row] = 0.0
            for column in range(len(columns)):
                query_value = queries[query_index, column]
                row_values = columns[column, start:]
                for row in range(len(distances)):
                    numerator, denominator = _compute_terms(metric, query_value, row_values[row])
                    numerators[row] += numerator
                    denominators[row] += denominator
            for row in range(len(distances)):
                distances[row] = _finalize_ratio(
                    metric, numerators[row], denominators[row], len(columns)
                )


def compute_distance_block(
    metric: RatioMetric, queries: NDArray[np.float64], rows: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return distances, shape (n_queries, n_rows). A pair with no feature in common gets NaN."""
    block = np.empty((len(queries), len(rows)))
    sums = np.empty((2, ROW_BATCH_SIZE))
    _fill_block(metric, np.array(queries, order="C"), np.array(rows.T, order="C"), sums, block)
    return block
