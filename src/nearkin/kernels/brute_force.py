"""Brute-force search: the exact distance of every pair."""

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.collectors import Collector, get_threshold, push_candidate
from nearkin.kernels.distance import (
    DenseRows,
    KernelMetric,
    compute_max_term_sum,
    convert_to_distance,
    sum_terms,
    to_coordinate_radius,
)
from nearkin.kernels.jit import kernel
from nearkin.kernels.simd import (
    assume_nonnegative,
    count_trailing_zeros,
    prefetch_row,
)

ROW_BLOCK_BYTES = 2**17  # A block of rows stays in the cache while all queries pass over it.
PREFETCH_DISTANCE = 3  # In rows.


@kernel
def search_brute_force(
    metric: KernelMetric,
    rows: DenseRows,
    row_ids: NDArray[np.int64],
    queries: DenseRows,
    collector: Collector,
    term_sums: NDArray[np.float64],
) -> None:
    """Search `row_ids`. `term_sums` is scratch for a chunk, which is summed before it is pushed."""
    chunk_size = len(term_sums)
    # The processor prefetches consecutive rows by itself, but not those of a selective filter.
    is_scattered = len(row_ids) > 0 and row_ids[-1] - row_ids[0] > 2 * len(row_ids)
    block_size = chunk_size * max(1, ROW_BLOCK_BYTES // (chunk_size * rows.values.strides[0]))
    for block_start in range(0, len(row_ids), block_size):
        for query_index in range(len(queries.values)):
            for start in range(
                block_start, min(block_start + block_size, len(row_ids)), chunk_size
            ):
                chunk = row_ids[start : start + chunk_size]
                radius = to_coordinate_radius(metric, get_threshold(collector, query_index))
                max_term_sum = compute_max_term_sum(metric, radius)
                mask = 0
                for slot in range(len(chunk)):
                    if is_scattered and query_index == 0:
                        position = min(start + slot + PREFETCH_DISTANCE, len(row_ids) - 1)
                        prefetch_row(rows.values, row_ids[position])
                    term_sums[slot] = sum_terms(
                        metric, rows, assume_nonnegative(chunk[slot]), queries, query_index
                    )
                    mask |= (term_sums[slot] <= max_term_sum) << slot
                while mask:
                    slot = assume_nonnegative(count_trailing_zeros(mask))
                    mask &= mask - 1
                    row_id = assume_nonnegative(chunk[slot])
                    distance = convert_to_distance(
                        metric, term_sums[slot], rows, row_id, queries, query_index
                    )
                    push_candidate(collector, query_index, distance, row_id)
