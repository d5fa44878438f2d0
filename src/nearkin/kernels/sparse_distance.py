"""Distances between sparse rows, summed in the order of `sum_terms`, and so to the same bits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.distance import (
    MAX_SAFE_SUM,
    MIN_NORMAL,
    MIN_SAFE_SUM,
    Cosine,
    Euclidean,
    InnerProduct,
    Manhattan,
    SquaredEuclidean,
    compare_coordinates,
    compute_rescaled_distance,
    compute_term,
    finalize_distance,
    reduce_lanes,
)
from nearkin.kernels.jit import generic, inline, kernel
from nearkin.kernels.simd import (
    LANE_COUNT,
    assume_nonnegative,
    load_float64,
    splat_float64,
    store_vector,
)


class Jaccard(NamedTuple):
    """The distance between sets. Every coordinate is 0 or 1, so overlaps are exact counts."""


type SparseMetric = Euclidean | SquaredEuclidean | Cosine | Manhattan | InnerProduct | Jaccard
# The first entry of a run of one row's entries, the entry to stop before, and the row's scale.
type _EntryRun = tuple[int, int, float]


class SparseRows(NamedTuple):
    """CSR rows as kernels read them."""

    offsets: NDArray[np.int64]
    columns: NDArray[np.int64]
    values: NDArray[np.float64]
    inverse_norms: NDArray[np.float64]  # As in `DenseRows` for Cosine, and ones for other metrics.
    # Each row's sum of terms, or of squares for InnerProduct. NaN if too large to be accurate.
    term_sums: NDArray[np.float64]
    row_ids: NDArray[np.int64]  # Increasing. With a filter, these may be only some of an index's.
    n_features: int


class SparseScratch(NamedTuple):
    """Scratch space for the sparse kernels."""

    overlaps: NDArray[np.float64]  # One per row, padded to whole vectors.
    candidates: NDArray[np.int64]  # Likewise.
    lane_sums: NDArray[np.float64]  # (LANE_COUNT,)
    scales: NDArray[np.float64]  # 0, the row's scale, 0, and the query's scale.
    differences: NDArray[np.float64]  # As long as the longest row and the longest query together.
    zeros: NDArray[np.float64]  # Likewise.
    dense_indices: NDArray[np.int64]  # Likewise.


@generic
def to_coordinate(metric: SparseMetric, value: float, row_scale: float) -> float:
    """Convert a stored value to its coordinate."""
    return value * row_scale


@to_coordinate.register(Jaccard)
def _(metric: Jaccard, value: float, row_scale: float) -> float:
    return 1.0 if value != 0 else 0.0


@inline
def _add_term(
    metric: SparseMetric, column: int, difference: float, term_count: int, scratch: SparseScratch
) -> int:
    """Add a term to its column's lane, record its difference, and return the new `term_count`."""
    scratch.lane_sums[assume_nonnegative(column & (LANE_COUNT - 1))] += compute_term(
        metric, difference
    )
    scratch.differences[assume_nonnegative(term_count)] = difference
    return term_count + 1


@inline
def _split_entries(rows: SparseRows, row_id: int) -> tuple[int, int, int]:
    """Return a row's first entry, its first entry past the last whole vector, and its end."""
    start = rows.offsets[row_id]
    stop = rows.offsets[row_id + 1]
    tail = stop
    while (
        tail > start and rows.columns[assume_nonnegative(tail - 1)] >= rows.n_features & -LANE_COUNT
    ):
        tail -= 1
    return start, tail, stop


@inline
def _merge_entries(
    metric: SparseMetric,
    rows: SparseRows,
    row_run: _EntryRun,
    queries: SparseRows,
    query_run: _EntryRun,
    term_count: int,
    scratch: SparseScratch,
) -> int:
    """Add the terms of two runs in column order, and return the new `term_count`."""
    row_entry, row_stop, row_scale = row_run
    query_entry, query_stop, query_scale = query_run
    scales = scratch.scales  # A table lookup replaces an unpredictable branch.
    scales[1] = row_scale
    scales[3] = query_scale
    while row_entry < row_stop and query_entry < query_stop:
        row_entry = assume_nonnegative(row_entry)
        query_entry = assume_nonnegative(query_entry)
        left = rows.columns[row_entry]
        right = queries.columns[query_entry]
        difference = compare_coordinates(
            metric,
            rows.values[row_entry] * scales[assume_nonnegative(left <= right)],
            queries.values[query_entry] * scales[assume_nonnegative(2 + (right <= left))],
        )
        term_count = _add_term(metric, min(left, right), difference, term_count, scratch)
        row_entry = row_entry + (left <= right)
        query_entry = query_entry + (right <= left)
    for entry in range(row_entry, row_stop):
        difference = compare_coordinates(
            metric, rows.values[assume_nonnegative(entry)] * row_scale, 0.0
        )
        column = rows.columns[assume_nonnegative(entry)]
        term_count = _add_term(metric, column, difference, term_count, scratch)
    for entry in range(query_entry, query_stop):
        coordinate = queries.values[assume_nonnegative(entry)] * query_scale
        difference = compare_coordinates(metric, 0.0, coordinate)
        column = queries.columns[assume_nonnegative(entry)]
        term_count = _add_term(metric, column, difference, term_count, scratch)
    return term_count


@inline
def _sum_sparse_terms(
    metric: SparseMetric,
    rows: SparseRows,
    row_id: int,
    queries: SparseRows,
    query_index: int,
    scratch: SparseScratch,
) -> tuple[float, int]:
    """Return `sum_terms`, skipping the columns where both are 0, and the number of terms."""
    row_start, row_tail, row_stop = _split_entries(rows, row_id)
    query_start, query_tail, query_stop = _split_entries(queries, query_index)
    row_scale = rows.inverse_norms[row_id]
    query_scale = queries.inverse_norms[query_index]
    store_vector(scratch.lane_sums, 0, splat_float64(0.0))
    row_run = row_start, row_tail, row_scale
    query_run = query_start, query_tail, query_scale
    aligned_count = _merge_entries(metric, rows, row_run, queries, query_run, np.int64(0), scratch)
    term_sum = reduce_lanes(metric, load_float64(scratch.lane_sums, 0))
    row_run = row_tail, row_stop, row_scale
    query_run = query_tail, query_stop, query_scale
    term_count = _merge_entries(metric, rows, row_run, queries, query_run, aligned_count, scratch)
    for slot in range(aligned_count, term_count):
        term_sum += compute_term(metric, scratch.differences[slot])
    return term_sum, term_count


@generic
def is_sum_accurate(metric: SparseMetric, term_sum: float) -> bool:
    """Return whether `finalize_distance` may convert `term_sum`, without rescaling."""
    return True


@is_sum_accurate.register(Euclidean)
def _(metric: Euclidean, term_sum: float) -> bool:
    return (term_sum >= MIN_SAFE_SUM) & (term_sum <= MAX_SAFE_SUM)


@generic
def compute_sparse_distance(
    metric: SparseMetric,
    rows: SparseRows,
    row_id: int,
    queries: SparseRows,
    query_index: int,
    scratch: SparseScratch,
) -> float:
    """Return the reported distance between a row and a query."""
    term_sum = _sum_sparse_terms(metric, rows, row_id, queries, query_index, scratch)[0]
    return finalize_distance(metric, term_sum)


@compute_sparse_distance.register(Euclidean)
def _(
    metric: Euclidean,
    rows: SparseRows,
    row_id: int,
    queries: SparseRows,
    query_index: int,
    scratch: SparseScratch,
) -> float:
    term_sum, term_count = _sum_sparse_terms(metric, rows, row_id, queries, query_index, scratch)
    if is_sum_accurate(metric, term_sum):
        return finalize_distance(metric, term_sum)
    return compute_rescaled_distance(metric, scratch.differences[:term_count], scratch.zeros)


@compute_sparse_distance.register(Cosine)
def _(
    metric: Cosine,
    rows: SparseRows,
    row_id: int,
    queries: SparseRows,
    query_index: int,
    scratch: SparseScratch,
) -> float:
    if rows.inverse_norms[row_id] == 0 or queries.inverse_norms[query_index] == 0:
        return 1.0
    term_sum = _sum_sparse_terms(metric, rows, row_id, queries, query_index, scratch)[0]
    return finalize_distance(metric, term_sum)


@generic
def _summarize_row(
    metric: SparseMetric, rows: SparseRows, row_id: int, origin: SparseRows, scratch: SparseScratch
) -> tuple[float, float]:
    """Return the row's entries of `inverse_norms` and `term_sums`."""
    term_sum = 0.0
    for value in rows.values[rows.offsets[row_id] : rows.offsets[row_id + 1]]:
        term_sum += compute_term(metric, to_coordinate(metric, value, 1.0))
    return 1.0, term_sum if term_sum <= MAX_SAFE_SUM else np.nan


@_summarize_row.register(InnerProduct)
def _(
    metric: InnerProduct, rows: SparseRows, row_id: int, origin: SparseRows, scratch: SparseScratch
) -> tuple[float, float]:
    return _summarize_row(Euclidean(), rows, row_id, origin, scratch)


@_summarize_row.register(Cosine)
def _(
    metric: Cosine, rows: SparseRows, row_id: int, origin: SparseRows, scratch: SparseScratch
) -> tuple[float, float]:
    norm = compute_sparse_distance(Euclidean(), rows, row_id, origin, np.int64(0), scratch)
    # A zero row also has the sum 1, which puts it at distance 1.
    return 1 / norm if norm >= MIN_NORMAL else 0.0, 1.0


@kernel
def summarize_rows(
    metric: SparseMetric, rows: SparseRows, origin: SparseRows, scratch: SparseScratch
) -> None:
    """Fill `inverse_norms`, which starts as ones, and `term_sums`. `origin` is one empty row."""
    for row_id in range(len(rows.offsets) - 1):
        inverse_norm, term_sum = _summarize_row(metric, rows, row_id, origin, scratch)
        rows.inverse_norms[row_id] = inverse_norm
        rows.term_sums[row_id] = term_sum
