"""Depth-first tree search, for either bounding volume and any collector."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.bounding_volumes import TreeData, is_inside_radius, is_outside_radius
from nearkin.kernels.collectors import (
    Collector,
    RadiusCollector,
    get_candidate_count,
    get_threshold,
    hides_rows,
    is_excluded,
    prefetch_slots,
    push_candidate,
)
from nearkin.kernels.distance import (
    FLOAT64_MARGIN,
    MIN_SAFE_SUM,
    DenseRows,
    combine_terms,
    compute_distance,
    compute_max_term_sum,
    compute_term,
    convert_to_distance,
    sum_terms,
    to_coordinate_radius,
)
from nearkin.kernels.jit import generic, inline, kernel
from nearkin.kernels.simd import (
    LANE_COUNT,
    assume_nonnegative,
    compare_greater_equal,
    count_set_bits,
    count_trailing_zeros,
    load_float64,
    maximum,
    prefetch,
    splat_float64,
    store_vector,
)
from nearkin.kernels.tree import DUPLICATES, LEAF, NodeArray, TreeNode

MIN_PRESELECTION_SAVING = 6  # Pushes that preselecting a leaf's nearest rows must be able to save.
DESCENT_BATCH_SIZE = 16  # Queries that descend in lockstep, so that their reads overlap.


class TraversalScratch(NamedTuple):
    """Scratch space for `traverse_tree`."""

    query: DenseRows  # One row, padded with zeros to whole vectors.
    node_stack: NDArray[np.int64]  # The far children that were passed on the way down.
    # The distance from the query to each one's splitting plane.
    split_distances: NDArray[np.float64]
    term_sums: NDArray[np.float64]  # Of the rows of one leaf.


@inline
def _compute_leaf_threshold(tree: TreeData, collector: Collector, query_index: int) -> float:
    """Return the collector's threshold as a bound on a leaf's scaled sums of terms."""
    radius = to_coordinate_radius(tree.metric, get_threshold(collector, query_index))
    return compute_max_term_sum(tree.metric, radius * tree.coordinate_scale)


@generic
def _try_count_node(
    collector: Collector,
    tree: TreeData,
    node_index: int,
    query_index: int,
    scratch: TraversalScratch,
) -> bool:
    """If rows are only counted and the node is inside the radius, count it and return True."""
    return False


@_try_count_node.register(RadiusCollector)
def _(
    collector: RadiusCollector,
    tree: TreeData,
    node_index: int,
    query_index: int,
    scratch: TraversalScratch,
) -> bool:
    threshold = collector.radii[query_index]
    node = tree.nodes[node_index]
    if len(collector.query_indices) or hides_rows(collector.row_filter):
        return False
    radius = to_coordinate_radius(tree.metric, threshold) * (1 - FLOAT64_MARGIN)
    if not (
        threshold > MIN_SAFE_SUM
        and is_inside_radius(tree.volumes, tree, node_index, scratch.query, radius)
    ):
        return False
    if len(collector.row_filter.self_ids) and not is_outside_radius(
        tree.volumes, tree, node_index, scratch.query, 0.0
    ):
        return False  # The query may be one of the node's rows.
    collector.neighbor_counts[query_index] += node.stop - node.start
    collector.neighbor_counts[-1] += node.stop - node.start
    return True


@inline
def _filter_sums(term_sums: NDArray[np.float64], size: int, threshold: float) -> int:
    """Return a bit for each of the first `size` sums that is at most `threshold`."""
    mask = 0
    for start in range(0, size, LANE_COUNT):
        mask |= compare_greater_equal(threshold, load_float64(term_sums, start)) << start
    return mask & ((1 << size) - 1)


@inline
def _preselect_nearest(term_sums: NDArray[np.float64], size: int, candidate_count: int) -> int:
    """Return a bit for each of the `candidate_count` smallest sums, and for a few more."""
    threshold = 0.0
    for slot in range(candidate_count):
        threshold = maximum(threshold, term_sums[slot])
    step = threshold
    for _ in range(4):
        step /= 2
        rank = count_set_bits(_filter_sums(term_sums, size, threshold - step))
        threshold -= step * (rank >= candidate_count)
    return _filter_sums(term_sums, size, threshold)


@inline
def _search_leaf(
    tree: TreeData,
    rows: DenseRows,
    node: TreeNode,
    queries: DenseRows,
    query_index: int,
    collector: Collector,
    scratch: TraversalScratch,
) -> None:
    metric = tree.metric
    n_features = rows.values.shape[1]
    size = node.stop - node.start
    threshold = _compute_leaf_threshold(tree, collector, query_index)
    remaining = 0
    for start in range(0, size, LANE_COUNT):
        term_sums = splat_float64(0.0)
        for axis in range(n_features):
            column = load_float64(tree.leaves, node.start * n_features + axis * size + start)
            differences = (column - queries.values[query_index, axis]) * tree.coordinate_scale
            term_sums = combine_terms(metric, term_sums, compute_term(metric, differences))
        store_vector(scratch.term_sums, start, term_sums)
        remaining |= compare_greater_equal(threshold, term_sums) << start
    mask = remaining = remaining & ((1 << size) - 1)
    if count_set_bits(remaining) > get_candidate_count(collector) + MIN_PRESELECTION_SAVING:
        # The nearest rows go first, and their distances prune the others.
        nearest = _preselect_nearest(scratch.term_sums, size, get_candidate_count(collector))
        mask = nearest & remaining or remaining
    # With few features, the order of summation above is that of `sum_terms`.
    can_reuse_sums = n_features < LANE_COUNT and tree.coordinate_scale == 1
    while mask:
        remaining ^= mask
        while mask:
            slot = assume_nonnegative(count_trailing_zeros(mask))
            mask = mask & (mask - 1)
            row_id = assume_nonnegative(tree.row_ids[assume_nonnegative(node.start + slot)])
            if is_excluded(collector.row_filter, query_index, row_id):
                continue
            if can_reuse_sums:
                term_sum = scratch.term_sums[slot]
            else:
                term_sum = sum_terms(metric, rows, row_id, queries, query_index)
            distance = convert_to_distance(metric, term_sum, rows, row_id, queries, query_index)
            push_candidate(collector, query_index, distance, row_id)
        if remaining:
            threshold = _compute_leaf_threshold(tree, collector, query_index)
            mask = remaining = remaining & _filter_sums(scratch.term_sums, size, threshold)


@inline
def _search_duplicates(
    tree: TreeData,
    rows: DenseRows,
    node: TreeNode,
    queries: DenseRows,
    query_index: int,
    collector: Collector,
) -> None:
    distance = compute_distance(tree.metric, rows, tree.row_ids[node.start], queries, query_index)
    for slot in range(node.start, node.stop):
        if not push_candidate(collector, query_index, distance, tree.row_ids[slot]):
            return


@kernel
def traverse_tree(
    tree: TreeData,
    rows: DenseRows,
    queries: DenseRows,
    order: NDArray[np.int64],
    collector: Collector,
    scratch: TraversalScratch,
) -> tuple[int, int]:
    """Search for the queries in `order`. Return the numbers of volumes and rows examined."""
    volume_count = row_count = 0
    for position in range(len(order)):
        query_index = assume_nonnegative(order[position])
        next_query = order[min(position + 1, len(order) - 1)]
        prefetch(queries.values, next_query * queries.values.shape[1])
        prefetch(collector.row_filter.self_ids, next_query)
        prefetch_slots(collector, next_query)
        for axis in range(queries.values.shape[1]):
            scratch.query.values[0, axis] = queries.values[query_index, axis]
        scratch.node_stack[0] = 0
        scratch.split_distances[0] = 0.0
        stack_size = 1
        while stack_size:
            stack_size = assume_nonnegative(stack_size - 1)
            node_index = assume_nonnegative(scratch.node_stack[stack_size])
            threshold = get_threshold(collector, query_index) * tree.pruning_factor
            radius = to_coordinate_radius(tree.metric, threshold)
            if scratch.split_distances[stack_size] > radius * (1 + FLOAT64_MARGIN):
                continue
            volume_count += 1
            if is_outside_radius(tree.volumes, tree, node_index, scratch.query, radius):
                continue
            # Under cosine, a zero row is not at the distance that its coordinates imply.
            if len(rows.inverse_norms) == 0 and _try_count_node(
                collector, tree, node_index, query_index, scratch
            ):
                continue
            node = tree.nodes[node_index]
            subtree_root = node_index
            while node.left != LEAF:
                difference = (
                    queries.values[query_index, assume_nonnegative(node.axis)] - node.split_value
                )
                scratch.node_stack[stack_size] = node.left + (difference < 0)
                scratch.split_distances[stack_size] = abs(difference)
                stack_size += 1
                node_index = assume_nonnegative(node.left + (difference >= 0))
                node = tree.nodes[node_index]
            if node_index != subtree_root and is_outside_radius(
                tree.volumes, tree, node_index, scratch.query, radius
            ):
                continue
            if node.axis == DUPLICATES:
                _search_duplicates(tree, rows, node, queries, query_index, collector)
            else:
                _search_leaf(tree, rows, node, queries, query_index, collector, scratch)
                row_count += node.stop - node.start
    return volume_count, row_count


@kernel
def find_leaves(
    nodes: NodeArray, queries: NDArray[np.float64], node_indices: NDArray[np.int64]
) -> None:
    """Advance each query's entry in `node_indices`, which starts at the root, to its leaf."""
    for start in range(0, len(queries), DESCENT_BATCH_SIZE):
        is_descending = True
        while is_descending:
            is_descending = False
            for query_index in range(start, min(start + DESCENT_BATCH_SIZE, len(queries))):
                node = nodes[node_indices[query_index]]
                child = node.left + (queries[query_index, max(node.axis, 0)] >= node.split_value)
                node_indices[query_index] = (
                    node_indices[query_index] if node.left == LEAF else child
                )
                is_descending |= node.left != LEAF
