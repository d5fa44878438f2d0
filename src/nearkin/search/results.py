"""Search results, and operations on them. Neighbors are ordered by (distance, row id)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.kernels.sort import (
    NO_ROW,
    CooPairs,
    NeighborPairs,
    allocate_sort_scratch,
    convert_to_csr,
    sort_runs,
)

MAX_LEXSORT_SIZE = 512  # NumPy sorts this many pairs before a kernel is dispatched, or compiled.


class Neighbors(NamedTuple):
    """The k nearest rows of each query, nearest first.

    Attributes
    ----------
    distances : ndarray of float64, shape (n_queries, k)
        The distance from each query to each of its neighbors.
    indices : ndarray of int64, shape (n_queries, k)
        The row ids of the neighbors. The lower id comes first in a tie.

    Examples
    --------
    >>> from nearkin import Index
    >>> Index([[0.0], [1.0], [5.0]]).search([[4.0]], k=2)
    Neighbors(distances=array([[1., 3.]]), indices=array([[2, 1]]))
    """

    distances: Float64Array
    indices: Int64Array


class Neighborhoods(NamedTuple):
    """The rows within a radius of each query, nearest first, in CSR layout.

    Attributes
    ----------
    offsets : ndarray of int64, shape (n_queries + 1,)
        Query `q` has the entries `offsets[q]:offsets[q + 1]` of the other two arrays.
    distances : ndarray of float64, shape (n_pairs,)
        The distance from each query to each of its neighbors.
    indices : ndarray of int64, shape (n_pairs,)
        The row ids of the neighbors. The lower id comes first in a tie.

    Examples
    --------
    >>> from nearkin import Index
    >>> result = Index([[0.0], [1.0], [5.0]]).within([[0.0], [4.0]], radius=1)
    >>> result.offsets, result.indices
    (array([0, 2, 3]), array([0, 1, 2]))
    """

    offsets: Int64Array
    distances: Float64Array
    indices: Int64Array


SearchResult = Neighbors | Neighborhoods


def create_empty_neighborhoods(n_queries: int) -> Neighborhoods:
    """Return the result of `n_queries` queries that have no neighbors."""
    return Neighborhoods(np.zeros(n_queries + 1, np.int64), np.empty(0), np.empty(0, np.int64))


def count_queries(result: SearchResult) -> int:
    """Return the number of queries that `result` covers."""
    return len(result.indices) if isinstance(result, Neighbors) else len(result.offsets) - 1


def get_query_indices(result: SearchResult) -> Int64Array:
    """Return the query that each neighbor belongs to, in the shape of `result.indices`."""
    query_indices = np.arange(count_queries(result))
    if isinstance(result, Neighbors):
        return query_indices.repeat(result.indices.shape[1]).reshape(result.indices.shape)
    return query_indices.repeat(np.diff(result.offsets))


def get_offsets(result: SearchResult) -> Int64Array:
    """Return the CSR offsets into the flattened neighbors, shape (n_queries + 1,)."""
    if isinstance(result, Neighbors):
        return np.arange(0, result.indices.size + 1, result.indices.shape[1])
    return result.offsets


def drop_empty_slots(result: Neighbors) -> Neighborhoods:
    """Convert the result of a top-k search within a radius, whose empty slots hold NO_ROW."""
    is_filled = result.indices != NO_ROW
    offsets = np.append(0, is_filled.sum(axis=1).cumsum())
    return Neighborhoods(offsets, result.distances[is_filled], result.indices[is_filled])


def fill_empty_slots(result: Neighborhoods, k: int) -> Neighbors:
    """Pad each query's neighbors to `k` slots, with an infinite distance and NO_ROW."""
    is_filled = np.arange(k) < np.diff(result.offsets)[:, None]
    padded = Neighbors(np.full(is_filled.shape, np.inf), np.full(is_filled.shape, NO_ROW))
    padded.distances[is_filled] = result.distances
    padded.indices[is_filled] = result.indices
    return padded


def offset_indices[Result: (Neighbors, Neighborhoods)](result: Result, first_row: int) -> Result:
    """Convert the row ids of a block or shard that starts at `first_row` to global ones."""
    # An empty slot holds NO_ROW, which must not overflow.
    return result._replace(indices=np.minimum(result.indices, NO_ROW - first_row) + first_row)


def merge_nearest(results: Iterable[Neighbors], k: int) -> Neighbors:
    """Merge the results of the same queries on disjoint rows, and keep at most `k` per query."""
    distances, indices = map(np.hstack, zip(*results, strict=True))
    n_queries, candidate_count = distances.shape
    if distances.size <= MAX_LEXSORT_SIZE:
        nearest = np.arange(n_queries)[:, None], np.lexsort((indices, distances))[:, :k]
        return Neighbors(distances[nearest], indices[nearest])
    pairs = NeighborPairs(distances.ravel(), indices.ravel())
    sort_runs(pairs, candidate_count, allocate_sort_scratch(candidate_count))
    return Neighbors._make(
        array.reshape(n_queries, candidate_count)[:, :k].copy() for array in pairs
    )


def merge_within(results: Iterable[Neighborhoods], limit: int | None = None) -> Neighborhoods:
    """Merge the results of the same queries on disjoint rows, keeping at most `limit` per query."""
    # Only the pairs are kept, because a file may have thousands of blocks that are mostly empty.
    chunks = []
    for result in results:
        chunks.append((result.distances, result.indices, get_query_indices(result)))
        n_queries = count_queries(result)
    distances, indices, query_indices = map(np.concatenate, zip(*chunks, strict=True))
    del chunks
    neighbor_counts = np.bincount(query_indices, minlength=n_queries)
    coo_pairs = CooPairs(
        NeighborPairs(distances, indices), query_indices, np.append(neighbor_counts, len(indices))
    )
    offsets, (distances, indices) = convert_to_csr(coo_pairs)
    if limit is None:
        return Neighborhoods(offsets, distances, indices)
    is_retained = np.arange(offsets[-1]) - offsets[:-1].repeat(neighbor_counts) < limit
    offsets = np.append(0, np.minimum(neighbor_counts, limit).cumsum())
    return Neighborhoods(offsets, distances[is_retained], indices[is_retained])


def concatenate_results[Result: (Neighbors, Neighborhoods)](batches: Iterable[Result]) -> Result:
    """Join the results of consecutive batches of queries.

    Each batch is released once it is copied, so that the pairs are not held twice.
    """
    pending: list[Result] = list(batches)
    if len(pending) == 1:
        return pending[0]
    stop = sum(len(batch.indices) for batch in pending)
    shape = stop, *pending[0].indices.shape[1:]
    result = pending[0]._replace(distances=np.empty(shape), indices=np.empty(shape, np.int64))
    if isinstance(result, Neighborhoods):
        sizes = np.concatenate([[0], *(np.diff(get_offsets(batch)) for batch in pending)])
        result = result._replace(offsets=sizes.cumsum())
    while pending:
        batch = pending.pop()
        start = stop - len(batch.indices)
        result.distances[start:stop] = batch.distances
        result.indices[start:stop] = batch.indices
        stop = start
    return result
