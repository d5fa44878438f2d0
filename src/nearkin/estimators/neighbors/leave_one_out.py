"""Leave-one-out and leave-one-group-out predictions for every k, from a single search.

The k nearest rows are a prefix of any longer result, so each k adds one term to a running sum.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from nearkin.core.array_types import Float64Array, Int64Array, NumericArray
from nearkin.estimators.duplicates import (
    compute_row_hashes,
    find_duplicate_groups,
    has_close_neighbors,
)
from nearkin.estimators.neighbors.voting_kernels import find_running_majority_labels
from nearkin.search.index import Index
from nearkin.search.results import Neighbors, merge_nearest

# Up to this group size, it is cheaper to search for extra neighbors and discard the row's group.
MAX_FILTERED_GROUP_SIZE = 32
MAX_DENSE_COLUMNS = 32
MAX_COINCIDENT_DISTANCE = 1e-6


def encode_groups(groups: ArrayLike, n_samples: int) -> Int64Array:
    """Return the index of each row's group among the sorted groups, shape (n_samples,)."""
    group_labels = np.asarray(groups)
    if group_labels.shape != (n_samples,):
        raise ValueError(
            f"groups has shape {group_labels.shape}. Give one group for each of {n_samples:,} rows."
        )
    try:
        nan_rows = np.flatnonzero(group_labels != group_labels)
        group_ids = np.unique(group_labels, return_inverse=True)[1]
    except TypeError:
        raise ValueError("groups must be all strings or all numbers, with none missing.") from None
    if len(nan_rows):
        raise ValueError(f"groups is NaN in row {nan_rows[0]:,}. Give every row a group.")
    return group_ids


def find_copy_groups(
    index: Index, neighbors: Neighbors, targets: NumericArray, *, is_classification: bool
) -> Int64Array | None:
    """Return the first row of each row's group of copies, or None if no row has a copy.

    `neighbors` is the result of a self-search, which rules out copies in most tables.
    """
    points = index.points
    include_near = (
        isinstance(points, np.ndarray)
        and index.metric != "precomputed"
        and has_close_neighbors(points, neighbors.indices[:, 0])
    )
    # The distance of equal rows may be the rounding error of an angle.
    if not include_near and neighbors.distances[:, 0].min() > MAX_COINCIDENT_DISTANCE:
        return None
    if issparse(points):
        points = _compress_sparse_rows(points)
    elif not isinstance(points, np.ndarray):  # Rows on disk would need another pass.
        return None
    if index.metric == "precomputed":
        # Distances do not show how probable a row is, so each distinct row becomes one level.
        points = np.unique(compute_row_hashes(points), return_inverse=True)[1][:, None]
    group_ids = find_duplicate_groups(
        points, targets=targets, is_classification=is_classification, include_near=include_near
    )
    return group_ids if group_ids is not None and group_ids.any() else None


def _compress_sparse_rows(points: csr_array) -> NumericArray:
    """Return dense rows that are equal if those of `points` are, by summing groups of columns."""
    n_features = points.shape[1]
    if n_features <= MAX_DENSE_COLUMNS:
        return points.toarray()
    features = np.arange(n_features)
    weights = 1 + np.random.default_rng(0).random(n_features)
    return (points @ csr_array((weights, (features, features % MAX_DENSE_COLUMNS)))).toarray()


def find_held_out_neighbors(index: Index, k: int, group_ids: Int64Array | None = None) -> Neighbors:
    """Return each row's `k` nearest rows outside its group. By default, each row is a group.

    At least `k` rows must remain outside every group.
    """
    if group_ids is None:
        return index.search(None, k)
    n_samples = len(group_ids)
    distances = np.full((n_samples, k), np.inf)
    indices = np.full((n_samples, k), n_samples)
    for row_ids, candidates in _iter_candidates(index, k, group_ids, np.arange(n_samples)):
        current = Neighbors(distances[row_ids], indices[row_ids])
        distances[row_ids], indices[row_ids] = merge_nearest([current, candidates], k)
    return Neighbors(distances, indices)


def _iter_candidates(
    index: Index, k: int, group_ids: Int64Array, row_ids: Int64Array
) -> Iterator[tuple[Int64Array, Neighbors]]:
    """Yield subsets of `row_ids` with candidates from other groups. No pair occurs twice.

    Large groups are split recursively into two halves that search each other.
    """
    groups, group_sizes = np.unique(group_ids[row_ids], return_counts=True)
    if len(groups) == 1:
        return
    if group_sizes.max() <= MAX_FILTERED_GROUP_SIZE or index.metric == "precomputed":
        n_candidates = min(k + int(group_sizes.max()), len(row_ids)) - 1
        distances, positions = _build_subset_index(index, row_ids).search(None, n_candidates)
        indices = row_ids[positions]
        is_same_group = group_ids[indices] == group_ids[row_ids, None]
        distances[is_same_group] = np.inf
        indices[is_same_group] = len(group_ids)
        yield row_ids, Neighbors(distances, indices)
        return
    is_left = group_ids[row_ids] < groups[len(groups) // 2]
    left_ids = row_ids[is_left]
    right_ids = row_ids[~is_left]
    for query_ids, candidate_ids in (left_ids, right_ids), (right_ids, left_ids):
        distances, positions = _build_subset_index(index, candidate_ids).search(
            index.points[query_ids], min(k, len(candidate_ids))
        )
        yield query_ids, Neighbors(distances, candidate_ids[positions])
        yield from _iter_candidates(index, k, group_ids, query_ids)


def _build_subset_index(index: Index, row_ids: Int64Array) -> Index:
    if len(row_ids) == len(index):
        return index
    return Index(index.points[row_ids], index.metric, index.algorithm, index.recall, index.n_jobs)


def iter_running_means(
    weights: Float64Array, targets: Float64Array, ks: Sequence[int]
) -> Iterator[Float64Array]:
    """For each k of the ascending `ks`, yield the weighted mean of the first k targets.

    `weights` has shape (n_samples, n_neighbors). `targets` may have one more axis, of outputs.
    """
    weights = weights.reshape(weights.shape + (1,) * (targets.ndim - 2))
    weighted_sums = np.zeros(targets[:, 0].shape)
    weight_sums = np.zeros(weights[:, 0].shape)
    for k in range(1, ks[-1] + 1):
        weighted_sums += weights[:, k - 1] * targets[:, k - 1]
        weight_sums += weights[:, k - 1]
        if k in ks:
            yield weighted_sums / weight_sums


def compute_running_majority(
    weights: Float64Array, labels: Int64Array, n_classes: int
) -> Int64Array:
    """Return the shape of `labels`. Column k - 1 is the majority class of the first k neighbors."""
    majority_labels = np.empty_like(labels)
    find_running_majority_labels(labels, weights, np.zeros(n_classes), majority_labels)
    return majority_labels
