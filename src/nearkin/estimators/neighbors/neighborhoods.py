"""Radius search in batches of bounded size, and its results as ragged arrays."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from nearkin.core.array_types import Int64Array, IntegerArray, NumericArray, ObjectArray
from nearkin.search.index import Index
from nearkin.search.results import Neighborhoods, count_queries

MAX_BATCH_PAIRS = 1 << 20  # (query, neighbor) pairs in a batch, unless one query has more.
_SAMPLING_STRIDE = 32  # One query in this many is counted to estimate neighborhood sizes.


def iter_radius_batches(
    index: Index,
    queries: NumericArray,
    radius: float,
    max_pairs: float = MAX_BATCH_PAIRS,
    excluded_ids: IntegerArray | None = None,
) -> Iterator[tuple[slice, Neighborhoods]]:
    """Yield consecutive slices of `queries` with their neighborhoods, about `max_pairs` each.

    `excluded_ids` has one row for each query to skip.
    """
    n_queries = queries.shape[0]
    bounds = [0, n_queries] if n_queries else []
    if n_queries * len(index) > max_pairs:
        sizes = estimate_neighborhood_sizes(index, queries, radius)
        batch_indices = np.cumsum(sizes) // max_pairs
        bounds = np.flatnonzero(np.diff(batch_indices, prepend=-1, append=-1)).tolist()
    for start, stop in pairwise(bounds):
        exclude = None if excluded_ids is None else excluded_ids[start:stop]
        yield slice(start, stop), index.within(queries[start:stop], radius, exclude=exclude)


def estimate_neighborhood_sizes(index: Index, queries: NumericArray, radius: float) -> Int64Array:
    """Return shape (n_queries,): the size for one random query in each run of consecutive ones."""
    n_queries = queries.shape[0]
    starts = np.arange(0, n_queries, _SAMPLING_STRIDE)
    stops = np.minimum(starts + _SAMPLING_STRIDE, n_queries)
    sample_indices = np.random.default_rng(0).integers(starts, stops)
    return index.count_within(queries[sample_indices], radius).repeat(_SAMPLING_STRIDE)[:n_queries]


def split_by_query(neighborhoods: Neighborhoods, values: NumericArray) -> ObjectArray:
    """Split `values` into an object array with one array per query, as scikit-learn returns."""
    bounds = neighborhoods.offsets.tolist()
    arrays = map(values.__getitem__, map(slice, bounds[:-1], bounds[1:], strict=True))
    return np.fromiter(arrays, dtype=object, count=count_queries(neighborhoods))
