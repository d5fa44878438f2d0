"""Collection of distances that were computed elsewhere."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.collectors import Collector, get_threshold, push_candidate
from nearkin.kernels.jit import kernel
from nearkin.kernels.simd import assume_nonnegative


@kernel
def push_block(block: NDArray[Any], row_ids: NDArray[np.int64], collector: Collector) -> None:
    """Push a dense block of distances, shape (n_queries, len(row_ids))."""
    for query_index in range(block.shape[0]):
        distances = block[query_index]
        threshold = get_threshold(collector, query_index)
        for column in range(len(distances)):
            if distances[column] <= threshold:
                distance = np.float64(distances[column])
                push_candidate(collector, query_index, distance, row_ids[column])
                threshold = get_threshold(collector, query_index)


@kernel
def push_graph(
    offsets: NDArray[np.integer],
    row_ids: NDArray[np.integer],
    distances: NDArray[np.float64],
    collector: Collector,
) -> None:
    """Push the stored entries of a CSR matrix of distances."""
    for query_index in range(len(offsets) - 1):
        for entry in range(offsets[query_index], offsets[query_index + 1]):
            if distances[entry] <= get_threshold(collector, query_index):
                push_candidate(collector, query_index, distances[entry], np.int64(row_ids[entry]))


@kernel
def is_valid_graph(
    offsets: NDArray[np.integer],
    row_ids: NDArray[np.integer],
    distances: NDArray[np.float64],
    last_queries: NDArray[np.int64],
) -> bool:
    """Return whether each query lists existing rows, once each, at finite distances >= 0.

    `last_queries` is scratch, and must hold -1 for each row.
    """
    for query_index in range(len(offsets) - 1):
        if not 0 <= offsets[query_index] <= offsets[query_index + 1] <= len(row_ids):
            return False
        for entry in range(offsets[query_index], offsets[query_index + 1]):
            row_id = row_ids[assume_nonnegative(entry)]
            distance = distances[assume_nonnegative(entry)]
            if not (0 <= row_id < len(last_queries) and 0 <= distance < np.inf):
                return False
            if last_queries[row_id] == query_index:
                return False
            last_queries[row_id] = query_index
    return True
