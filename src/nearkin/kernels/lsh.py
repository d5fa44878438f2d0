"""Multi-probe LSH search: visits hash buckets in a given order, until a query may stop."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.collectors import TopKCollector, get_threshold, push_candidate
from nearkin.kernels.distance import DenseRows, KernelMetric, compute_distance
from nearkin.kernels.jit import kernel


class HashBuckets(NamedTuple):
    """The buckets of all tables in CSR layout, followed by a fallback bucket with every row."""

    offsets: NDArray[np.int64]
    row_ids: NDArray[np.int64]
    budget: int  # Distance evaluations per query.
    epsilon: float


class ProbeSequences(NamedTuple):
    """The buckets to visit for a batch of consecutive queries."""

    first_query: int
    bucket_indices: NDArray[np.int64]  # [query - first_query, probe]
    visit_marks: NDArray[np.int32]  # For each row, 1 + the last query that evaluated it, or 0.


@kernel
def probe_buckets(
    metric: KernelMetric,
    rows: DenseRows,
    buckets: HashBuckets,
    queries: DenseRows,
    sequences: ProbeSequences,
    collector: TopKCollector,
) -> None:
    """Push the rows of each query's buckets. A query never stops before it has k neighbors."""
    first_query, bucket_indices, visit_marks = sequences
    for query_index in range(first_query, first_query + len(bucket_indices)):
        evaluation_count = 0
        is_done = False
        for bucket in bucket_indices[query_index - first_query]:
            is_fallback = bucket == len(buckets.offsets) - 2
            for row_id in buckets.row_ids[buckets.offsets[bucket] : buckets.offsets[bucket + 1]]:
                threshold = get_threshold(collector, query_index)
                is_exhausted = evaluation_count >= buckets.budget or is_fallback
                is_done = threshold < np.inf and (is_exhausted or threshold <= buckets.epsilon)
                if is_done:
                    break
                if visit_marks[row_id] != query_index + 1:
                    visit_marks[row_id] = query_index + 1
                    evaluation_count += 1
                    distance = compute_distance(metric, rows, row_id, queries, query_index)
                    if distance <= threshold:
                        push_candidate(collector, query_index, distance, row_id)
            if is_done:
                break
