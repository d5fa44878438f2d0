"""Metrics as a per-feature term and a way to combine terms, and the one distance function."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.jit import generic, inline, kernel, noinline
from nearkin.kernels.simd import (
    LANE_COUNT,
    Vector,
    absolute,
    extract_lane,
    is_nonzero,
    load_float64,
    maximum,
    power,
    rotate_lanes,
    splat_float64,
)

# Between these, a sum of powers has neither overflowed nor lost digits to underflow.
MIN_SAFE_SUM = 2.0**-900
MAX_SAFE_SUM = 2.0**1000
MIN_NORMAL = 2.0**-1022
# A cosine distance this close to 1 is reported as 1, so that orthogonal rows tie exactly.
ORTHOGONALITY_TOLERANCE = 2.0**-36
FLOAT64_MARGIN = 2.0**-28  # Relative. It exceeds the rounding error of a sum of 10**7 terms.

NO_NORMS = np.empty(0)


class DenseRows(NamedTuple):
    """Rows as kernels read them. Queries are float64, and already scaled by `inverse_norms`."""

    values: NDArray[Any]  # (n_rows, n_features)
    # (n_rows,) for Cosine, with 0 for a zero row. Otherwise empty.
    inverse_norms: NDArray[np.float64]


class Euclidean(NamedTuple):
    """The L2 distance."""


class SquaredEuclidean(NamedTuple):
    """The square of the L2 distance."""


class Cosine(NamedTuple):
    """Half the squared distance between unit rows, which does not cancel as 1 - cos does."""


class GreatCircle(NamedTuple):
    """The angle between points on the unit sphere."""


class Manhattan(NamedTuple):
    """The L1 distance."""


class Chebyshev(NamedTuple):
    """The largest absolute difference."""


class MinkowskiPower(NamedTuple):
    """The Lp distance, for a `p` that has no class of its own."""

    p: float


class Hamming(NamedTuple):
    """The fraction of features that differ."""

    n_features: int


class InnerProduct(NamedTuple):
    """The negated inner product. It may be negative, and has no triangle inequality."""


# The metrics that are monotonic in the Euclidean distance between coordinates.
EUCLIDEAN_METRICS = (Euclidean, SquaredEuclidean, Cosine, GreatCircle)

type KernelMetric = (
    Euclidean
    | SquaredEuclidean
    | Cosine
    | GreatCircle
    | Manhattan
    | Chebyshev
    | MinkowskiPower
    | Hamming
    | InnerProduct
)


@generic
def compare_coordinates[T: (float, Vector)](metric: KernelMetric, row: T, query: T) -> T:
    """Return the argument of `compute_term` for one feature: the difference of its coordinates."""
    return row - query


@compare_coordinates.register(InnerProduct)
def _[T: (float, Vector)](metric: InnerProduct, row: T, query: T) -> T:
    return row * query * -1.0


@generic
def compute_term[T: (float, Vector)](metric: KernelMetric, difference: T) -> T:
    """Return the contribution of one feature."""
    return difference * difference


@compute_term.register(Manhattan, Chebyshev)
def _[T: (float, Vector)](metric: Manhattan | Chebyshev, difference: T) -> T:
    return absolute(difference)


@compute_term.register(InnerProduct)
def _[T: (float, Vector)](metric: InnerProduct, difference: T) -> T:
    return difference


@compute_term.register(Hamming)
def _[T: (float, Vector)](metric: Hamming, difference: T) -> T:
    return is_nonzero(difference)


@compute_term.register(MinkowskiPower)
def _[T: (float, Vector)](metric: MinkowskiPower, difference: T) -> T:
    base = absolute(difference)
    exponent = int(metric.p)
    if exponent != metric.p:
        return power(base, metric.p)
    result = is_nonzero(base)
    while exponent:  # Exponentiation by squaring.
        if exponent & 1:
            result = result * base
        base = base * base
        exponent = exponent >> 1
    return result


@generic
def combine_terms[T: (float, Vector)](metric: KernelMetric, left: T, right: T) -> T:
    """Return the sum of two terms, or their maximum for Chebyshev."""
    return left + right


@combine_terms.register(Chebyshev)
def _[T: (float, Vector)](metric: Chebyshev, left: T, right: T) -> T:
    return maximum(left, right)


@inline
def reduce_lanes(metric: KernelMetric, terms: Vector) -> float:
    """Combine the first eight lanes, in halves."""
    terms = combine_terms(metric, terms, rotate_lanes(terms, 4))
    terms = combine_terms(metric, terms, rotate_lanes(terms, 2))
    return combine_terms(metric, extract_lane(terms, 0), extract_lane(terms, 1))


@generic
def finalize_distance(metric: KernelMetric, term_sum: float) -> float:
    """Convert combined terms to the reported distance."""
    return term_sum


@finalize_distance.register(Euclidean)
def _(metric: Euclidean, term_sum: float) -> float:
    return math.sqrt(term_sum)


@finalize_distance.register(Cosine)
def _(metric: Cosine, term_sum: float) -> float:
    return 1.0 if abs(term_sum / 2 - 1) <= ORTHOGONALITY_TOLERANCE else min(term_sum / 2, 2.0)


@finalize_distance.register(GreatCircle)
def _(metric: GreatCircle, term_sum: float) -> float:
    return 2 * math.asin(min(math.sqrt(term_sum) / 2, 1.0))


@finalize_distance.register(MinkowskiPower)
def _(metric: MinkowskiPower, term_sum: float) -> float:
    return term_sum ** (1 / metric.p)


@finalize_distance.register(Hamming)
def _(metric: Hamming, term_sum: float) -> float:
    return term_sum / metric.n_features


@generic
def to_coordinate_radius(metric: KernelMetric, distance: float) -> float:
    """Convert a reported distance to the radius, between coordinates, that it stands for."""
    return distance + MIN_NORMAL


@to_coordinate_radius.register(SquaredEuclidean)
def _(metric: SquaredEuclidean, distance: float) -> float:
    return math.sqrt(distance + MIN_NORMAL)


@to_coordinate_radius.register(Cosine)
def _(metric: Cosine, distance: float) -> float:
    is_orthogonal = abs(distance - 1) <= ORTHOGONALITY_TOLERANCE
    max_distance = 1 + ORTHOGONALITY_TOLERANCE if is_orthogonal else distance
    return math.sqrt(2 * max_distance + MIN_NORMAL)


@to_coordinate_radius.register(GreatCircle)
def _(metric: GreatCircle, distance: float) -> float:
    return 2 * math.sin(min(distance, math.pi) / 2) + math.sqrt(MIN_NORMAL)


@generic
def compute_max_term_sum(metric: KernelMetric, radius: float) -> float:
    """Return an upper bound on the combined terms of any row within `radius`."""
    return compute_term(metric, radius * (1 + FLOAT64_MARGIN)) * (1 + FLOAT64_MARGIN) + MIN_SAFE_SUM


@compute_max_term_sum.register(Hamming)
def _(metric: Hamming, radius: float) -> float:
    return radius * metric.n_features * (1 + FLOAT64_MARGIN)


@compute_max_term_sum.register(InnerProduct)
def _(metric: InnerProduct, radius: float) -> float:
    return radius


@generic
def is_min_distance(metric: KernelMetric, distance: float) -> bool:
    """Return whether no row can be nearer than `distance`."""
    return not distance > 0


@is_min_distance.register(InnerProduct)
def _(metric: InnerProduct, distance: float) -> bool:
    return False


@generic
def get_row_scale(metric: KernelMetric, rows: DenseRows, row_id: int) -> float:
    """Return the factor that converts a row's values to its coordinates."""
    return 1.0


@get_row_scale.register(Cosine)
def _(metric: Cosine, rows: DenseRows, row_id: int) -> float:
    return rows.inverse_norms[row_id]


@inline
def sum_terms(
    metric: KernelMetric, rows: DenseRows, row_id: int, queries: DenseRows, query_index: int
) -> float:
    """Combine the terms in the one fixed order: eight lanes, in halves, then the remainder."""
    n_features = rows.values.shape[1]
    row_scale = get_row_scale(metric, rows, row_id)
    aligned_length = n_features - n_features % LANE_COUNT
    term_sum = 0.0
    if aligned_length:
        lane_sums = splat_float64(0.0)
        for column in range(0, aligned_length, LANE_COUNT):
            row_lanes = load_float64(rows.values, row_id * n_features + column) * row_scale
            query_lanes = load_float64(queries.values, query_index * n_features + column)
            terms = compute_term(metric, compare_coordinates(metric, row_lanes, query_lanes))
            lane_sums = combine_terms(metric, lane_sums, terms)
        term_sum = reduce_lanes(metric, lane_sums)
    for column in range(aligned_length, n_features):
        coordinate = rows.values[row_id, column] * row_scale
        difference = compare_coordinates(metric, coordinate, queries.values[query_index, column])
        term_sum = combine_terms(metric, term_sum, compute_term(metric, difference))
    return term_sum


@inline
def compute_distance(
    metric: KernelMetric, rows: DenseRows, row_id: int, queries: DenseRows, query_index: int
) -> float:
    """Return the reported distance between a row and a query."""
    term_sum = sum_terms(metric, rows, row_id, queries, query_index)
    return convert_to_distance(metric, term_sum, rows, row_id, queries, query_index)


@generic
def convert_to_distance(
    metric: KernelMetric,
    term_sum: float,
    rows: DenseRows,
    row_id: int,
    queries: DenseRows,
    query_index: int,
) -> float:
    """Finalize the result of `sum_terms`. Every distance that decides an order comes from here."""
    return finalize_distance(metric, term_sum)


@convert_to_distance.register(Euclidean, MinkowskiPower)
def _(
    metric: Euclidean | MinkowskiPower,
    term_sum: float,
    rows: DenseRows,
    row_id: int,
    queries: DenseRows,
    query_index: int,
) -> float:
    if MIN_SAFE_SUM <= term_sum <= MAX_SAFE_SUM:
        return finalize_distance(metric, term_sum)
    return compute_rescaled_distance(metric, rows.values[row_id], queries.values[query_index])


@convert_to_distance.register(Cosine)
def _(
    metric: Cosine,
    term_sum: float,
    rows: DenseRows,
    row_id: int,
    queries: DenseRows,
    query_index: int,
) -> float:
    if rows.inverse_norms[row_id] == 0 or queries.inverse_norms[query_index] == 0:
        return 1.0
    return finalize_distance(metric, term_sum)


@generic
def _choose_divisor(metric: KernelMetric, max_difference: float) -> float:
    """Return the divisor that keeps the powers of the differences in range."""
    return max_difference


@_choose_divisor.register(Euclidean)
def _(metric: Euclidean, max_difference: float) -> float:
    # A power of two changes no digits, so ties stay ties.
    return 2.0**600 if max_difference > 1 else 2.0**-600


@noinline
def compute_rescaled_distance(
    metric: KernelMetric, row: NDArray[Any], query: NDArray[np.float64]
) -> float:
    """Return a distance whose plain sum of terms overflowed or underflowed."""
    max_difference = 0.0
    for column in range(len(row)):
        max_difference = maximum(max_difference, abs(row[column] - query[column]))
    if max_difference == 0 or max_difference == math.inf:
        return max_difference
    divisor = _choose_divisor(metric, max_difference)
    term_sum = 0.0
    for column in range(len(row)):
        term_sum += compute_term(metric, (row[column] - query[column]) / divisor)
    return finalize_distance(metric, term_sum) * divisor


@kernel
def compute_inverse_norms(
    values: NDArray[Any], origin: NDArray[np.float64], out: NDArray[np.float64]
) -> None:
    """Write each row's 1 / norm, or 0 if that overflows. `origin` is zeros, (1, n_features)."""
    for row_id in range(len(values)):
        norm = compute_distance(
            Euclidean(), DenseRows(values, out), row_id, DenseRows(origin, out), np.int64(0)
        )
        out[row_id] = 1 / norm if norm >= MIN_NORMAL else 0.0
