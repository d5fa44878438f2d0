"""DBSCAN's labels, computed without materializing large neighborhoods.

Each row gets an adjacency list of a few nearest rows within the radius. A row whose list is full is
saturated. The lists hold every edge except those between two saturated rows, which
`_merge_components` then searches for among the few components that remain.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import BoolArray, Float64Array, Int64Array
from nearkin.core.validation import is_sparse
from nearkin.estimators.neighbors.neighborhoods import (
    MAX_BATCH_PAIRS,
    estimate_neighborhood_sizes,
    iter_radius_batches,
)
from nearkin.kernels.union_find import DisjointSet
from nearkin.search.index import Index
from nearkin.search.metrics import check_true_distance
from nearkin.search.results import get_query_indices

NOISE_LABEL = -1
_MIN_LIST_LENGTH = 7
_MAX_LIST_LENGTH = 32  # Longer lists are summed in batches, and not retained.
_MAX_EXHAUSTIVE_ROWS = 256  # Up to this many rows, listing all edges is cheaper than partitioning.
_TOP_K_COST_RATIO = 16  # Ranking one neighbor costs about as much as counting this many.

# The source and target row of each edge.
type _Edges = tuple[Int64Array, Int64Array]


class _AdjacencyLists(NamedTuple):
    row_ids: Int64Array
    lengths: Int64Array
    neighbor_ids: Int64Array  # The concatenated lists.


def find_clusters(
    index: Index, radius: float, min_samples: int, sample_weight: Float64Array | None = None
) -> tuple[Int64Array, Int64Array]:
    """Return the indices of the core rows, and the labels of shape (n_samples,)."""
    check_true_distance(index.metric, "DBSCAN")
    n_samples = len(index)
    list_length = _choose_list_length(index, min_samples)
    lists = list(_iter_adjacency_lists(index, np.arange(n_samples), radius, list_length))
    neighborhood_weights, is_saturated = _sum_list_weights(lists, sample_weight, list_length)
    is_core = _find_core_rows(
        index, radius, min_samples, sample_weight, neighborhood_weights, is_saturated
    )

    components = DisjointSet(n_samples)
    for sources, targets in _iter_list_edges(lists):
        is_core_edge = is_core[sources] & is_core[targets]
        components.union_pairs(sources[is_core_edge], targets[is_core_edge])
    saturated_core_ids = np.flatnonzero(is_saturated & is_core)
    if index.metric == "precomputed":  # It cannot be partitioned, but already lists its edges.
        for sources, targets in _iter_all_edges(index, saturated_core_ids, radius):
            is_core_edge = is_core[targets]
            components.union_pairs(sources[is_core_edge], targets[is_core_edge])
    else:
        _merge_components(index, saturated_core_ids, radius, components)

    core_ids = np.flatnonzero(is_core)
    unassigned = n_samples  # Above every label, so that a border row takes the minimum.
    core_labels = np.full(n_samples, unassigned)
    core_labels[core_ids] = np.unique(components.find_roots(core_ids), return_inverse=True)[1]
    labels = core_labels.copy()
    if len(core_ids) < n_samples:
        remaining_edges = _iter_all_edges(index, np.flatnonzero(is_saturated & ~is_core), radius)
        for sources, targets in chain(_iter_list_edges(lists), remaining_edges):
            is_border = ~is_core[sources]
            np.minimum.at(labels, sources[is_border], core_labels[targets[is_border]])
    return core_ids, np.where(labels == unassigned, NOISE_LABEL, labels)


def _choose_list_length(index: Index, min_samples: int) -> int:
    is_sparse_graph = index.metric == "precomputed" and is_sparse(index.points)
    if len(index) <= _MAX_EXHAUSTIVE_ROWS or is_sparse_graph:
        return len(index)
    if min_samples > _MAX_LIST_LENGTH:
        return _MIN_LIST_LENGTH
    return max(_MIN_LIST_LENGTH, min_samples - 1)


def _find_core_rows(
    index: Index,
    radius: float,
    min_samples: int,
    sample_weight: Float64Array | None,
    neighborhood_weights: Float64Array,
    is_saturated: BoolArray,
) -> BoolArray:
    """Return the mask of core rows. Undecided saturated rows get longer lists until decided."""
    # With negative weights, a partial sum is no lower bound.
    has_negative_weights = sample_weight is not None and sample_weight.min() < 0
    is_undecided = is_saturated & ((neighborhood_weights < min_samples) | has_negative_weights)
    undecided_ids = np.flatnonzero(is_undecided)
    if sample_weight is None and len(undecided_ids):
        counting_cost = estimate_neighborhood_sizes(index, index.points, radius).sum()
        if counting_cost < _TOP_K_COST_RATIO * min_samples * len(undecided_ids):
            return index.count_within(None, radius) + 1 >= min_samples
    list_length = _MIN_LIST_LENGTH
    while len(undecided_ids):
        list_length = max(4 * list_length, min_samples - 1)
        lists = _iter_adjacency_lists(index, undecided_ids, radius, list_length)
        weight_sums, is_full = _sum_list_weights(lists, sample_weight, list_length)
        neighborhood_weights[undecided_ids] = weight_sums
        is_undecided = is_full & ((weight_sums < min_samples) | has_negative_weights)
        undecided_ids = undecided_ids[is_undecided]
    return neighborhood_weights >= min_samples


def _iter_adjacency_lists(
    index: Index, row_ids: Int64Array, radius: float, list_length: int
) -> Iterator[_AdjacencyLists]:
    """Yield batches of each row's nearest other rows within `radius`: all, or `list_length`."""
    if list_length >= len(row_ids) == len(index):
        neighborhoods = index.within(None, radius)
        yield _AdjacencyLists(row_ids, np.diff(neighborhoods.offsets), neighborhoods.indices)
        return
    batch_size = max(1, MAX_BATCH_PAIRS // list_length)
    for start in range(0, len(row_ids), batch_size):
        batch_ids = row_ids[start : start + batch_size]
        if len(batch_ids) == len(index):
            neighborhoods = index.within(None, radius, limit=list_length)
        else:
            neighborhoods = index.within(
                index.points[batch_ids], radius, list_length, exclude=batch_ids
            )
        yield _AdjacencyLists(batch_ids, np.diff(neighborhoods.offsets), neighborhoods.indices)


def _sum_list_weights(
    lists: Iterable[_AdjacencyLists], sample_weight: Float64Array | None, list_length: int
) -> tuple[Float64Array, BoolArray]:
    """Return the total weight of each row and its list, and whether the list is full."""
    weight_sums = []
    full_masks = []
    for row_ids, lengths, neighbor_ids in lists:
        full_masks.append(lengths >= list_length)
        if sample_weight is None:
            weight_sums.append(lengths + 1.0)
        else:
            list_indices = np.arange(len(row_ids)).repeat(lengths)
            neighbor_sums = np.bincount(list_indices, sample_weight[neighbor_ids], len(row_ids))
            weight_sums.append(neighbor_sums + sample_weight[row_ids])
    return np.concatenate(weight_sums), np.concatenate(full_masks)


def _iter_list_edges(lists: Iterable[_AdjacencyLists]) -> Iterator[_Edges]:
    for row_ids, lengths, neighbor_ids in lists:
        yield row_ids.repeat(lengths), neighbor_ids


def _iter_all_edges(index: Index, row_ids: Int64Array, radius: float) -> Iterator[_Edges]:
    """Yield every edge from `row_ids`, in batches of bounded size."""
    for batch, neighborhoods in iter_radius_batches(index, index.points[row_ids], radius):
        yield row_ids[batch][get_query_indices(neighborhoods)], neighborhoods.indices


def _merge_components(
    index: Index, row_ids: Int64Array, radius: float, components: DisjointSet
) -> None:
    """Merge every two components that have a pair of `row_ids` within `radius`."""

    def build_index(subset: Int64Array) -> Index:
        return Index(index.points[subset], index.metric, n_jobs=index.n_jobs)

    def merge_with_nearest(sources: Int64Array, targets: Int64Array) -> Int64Array:
        """Merge each source with its nearest target in `radius`. Return the merged sources."""
        nearest = build_index(targets).within(index.points[sources], radius, limit=1)
        merged_sources = sources[np.diff(nearest.offsets) > 0]
        components.union_pairs(merged_sources, targets[nearest.indices])
        return merged_sources

    pending = [row_ids] if len(row_ids) else []
    while pending:
        subset = pending.pop()
        _, component_indices, component_sizes = np.unique(
            components.find_roots(subset), return_inverse=True, return_counts=True
        )
        if len(component_sizes) < 2:
            continue
        if len(subset) <= _MAX_EXHAUSTIVE_ROWS:
            edges = build_index(subset).within(None, radius)
            components.union_pairs(subset[get_query_indices(edges)], subset[edges.indices])
            continue
        is_first_half = _bisect_components(component_sizes)[component_indices]
        smaller, larger = sorted((subset[is_first_half], subset[~is_first_half]), key=len)
        pending += [smaller, larger]
        # A row may be adjacent to components besides its nearest, so recurse on the boundary rows.
        if len(boundary := merge_with_nearest(larger, smaller)):
            pending.append(np.concatenate([boundary, merge_with_nearest(smaller, boundary)]))


def _bisect_components(sizes: Int64Array) -> BoolArray:
    """Return a mask of the largest components, which together hold about half of the rows."""
    order = np.argsort(-sizes, kind="stable")
    selected_count = max(1, np.searchsorted(np.cumsum(sizes[order]), sizes.sum() / 2))
    is_selected = np.zeros(len(sizes), bool)
    is_selected[order[:selected_count]] = True
    return is_selected
