"""Construction of a binary space partitioning tree, for both the k-d tree and the ball tree."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.distance import DenseRows, KernelMetric, get_row_scale
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.simd import assume_nonnegative, maximum, minimum, prefetch

SPLIT_SAMPLE_SIZE = 16
MASK_BITS = 63  # An int64 without its sign bit.
LEAF = 0  # The `left` of a leaf. The root is no node's child.
DUPLICATES = -1  # The `axis` of a leaf, of any size, whose rows are all equal.

# A node holds `row_ids[start:stop]`. Its children are `left`, with the coordinates below
# `split_value`, and `left + 1`.
NODE_DTYPE = np.dtype(
    [("split_value", "f8"), ("start", "i8"), ("stop", "i8"), ("left", "i4"), ("axis", "i4")]
)
type NodeArray = NDArray[Any]  # Of NODE_DTYPE.


class TreeNode(Protocol):
    """The annotation of one record of `NODE_DTYPE` inside a kernel."""

    start: int
    stop: int


class TreeScratch(NamedTuple):
    """Scratch space for `build_nodes`."""

    right_ids: NDArray[np.int64]  # As long as the root.
    statistics: NDArray[np.float64]  # [(mean, absolute deviation), axis]
    stack: NDArray[np.int64]  # 64 entries suffice, because the smaller child is split first.


@inline
def _get_coordinate(metric: KernelMetric, rows: DenseRows, row_id: int, axis: int) -> float:
    value = rows.values[assume_nonnegative(row_id), assume_nonnegative(axis)]
    return value * get_row_scale(metric, rows, row_id)


@inline
def _choose_split(
    metric: KernelMetric,
    rows: DenseRows,
    row_ids: NDArray[np.int64],
    statistics: NDArray[np.float64],
) -> tuple[int, float]:
    """Return the axis on which a sample has the largest deviation, and the sample's mean there."""
    n_features = rows.values.shape[1]
    sample_size = min(SPLIT_SAMPLE_SIZE, len(row_ids))
    stride = len(row_ids) // sample_size
    weight = 1 / sample_size
    for axis in range(n_features):
        statistics[0, axis] = statistics[1, axis] = 0.0
    for index in range(sample_size):
        for axis in range(n_features):
            statistics[0, axis] += (
                _get_coordinate(metric, rows, row_ids[index * stride], axis) * weight
            )
    for index in range(sample_size):
        for axis in range(n_features):
            value = _get_coordinate(metric, rows, row_ids[index * stride], axis)
            statistics[1, axis] += abs(value - statistics[0, axis])
    best_axis = 0
    for axis in range(n_features):
        best_axis = axis if statistics[1, axis] > statistics[1, best_axis] else best_axis
    return best_axis, statistics[0, best_axis]


@inline
def _choose_fallback_split(
    metric: KernelMetric, rows: DenseRows, row_ids: NDArray[np.int64]
) -> tuple[int, float]:
    """Return a split between the first row's duplicates and another row, or the axis DUPLICATES."""
    for slot in range(1, len(row_ids)):
        for axis in range(rows.values.shape[1]):
            reference = _get_coordinate(metric, rows, row_ids[0], axis)
            value = _get_coordinate(metric, rows, row_ids[slot], axis)
            if value != reference:
                return axis, reference if value < reference else np.nextafter(reference, math.inf)
    return DUPLICATES, 0.0


@inline
def _partition_rows(
    metric: KernelMetric,
    rows: DenseRows,
    row_ids: NDArray[np.int64],
    axis: int,
    split_value: float,
    right_ids: NDArray[np.int64],
) -> int:
    """Return the left size. It is branch-free, and stable so that ids increase within each node."""
    left_size = right_size = 0
    for start in range(0, len(row_ids), MASK_BITS):
        # All reads come first, so that none of them waits for the address of a write.
        chunk_size = min(MASK_BITS, len(row_ids) - start)
        left_mask = 0
        for bit in range(chunk_size):
            row_id = row_ids[assume_nonnegative(start + bit)]
            left_mask |= (_get_coordinate(metric, rows, row_id, axis) < split_value) << bit
        for bit in range(chunk_size):
            row_id = row_ids[assume_nonnegative(start + bit)]
            row_ids[assume_nonnegative(left_size)] = row_id
            right_ids[assume_nonnegative(right_size)] = row_id
            left_size = left_size + (left_mask & 1)
            right_size = right_size + (~left_mask & 1)
            left_mask = left_mask >> 1
    for slot in range(right_size):
        row_ids[assume_nonnegative(left_size + slot)] = right_ids[slot]
    return left_size


@kernel
def build_nodes(
    metric: KernelMetric,
    rows: DenseRows,
    row_ids: NDArray[np.int64],
    nodes: NodeArray,
    leaf_size: int,
    scratch: TreeScratch,
) -> int:
    """Split `nodes[0]` down to leaves, reordering `row_ids`. Return the number of nodes."""
    node_count = 1
    stack_size = 1
    scratch.stack[0] = 0
    while stack_size:
        stack_size -= 1
        node = nodes[scratch.stack[stack_size]]
        node.left = LEAF
        node.axis = 0
        node.split_value = 0.0
        node_ids = row_ids[node.start : node.stop]
        if len(node_ids) <= leaf_size:
            continue
        axis, split_value = _choose_split(metric, rows, node_ids, scratch.statistics)
        left_size = _partition_rows(metric, rows, node_ids, axis, split_value, scratch.right_ids)
        if left_size == 0 or left_size == len(node_ids):
            axis, split_value = _choose_fallback_split(metric, rows, node_ids)
            if axis == DUPLICATES:
                node.axis = DUPLICATES
                continue
            left_size = _partition_rows(
                metric, rows, node_ids, axis, split_value, scratch.right_ids
            )
        node.left = node_count
        node.axis = axis
        node.split_value = split_value
        nodes[node_count].start, nodes[node_count].stop = node.start, node.start + left_size
        nodes[node_count + 1].start, nodes[node_count + 1].stop = node.start + left_size, node.stop
        is_left_smaller = 2 * left_size < len(node_ids)
        scratch.stack[stack_size] = node_count + is_left_smaller
        scratch.stack[stack_size + 1] = node_count + 1 - is_left_smaller
        node_count += 2
        stack_size += 2
    return node_count


@kernel
def fill_leaves_and_boxes(
    metric: KernelMetric,
    rows: DenseRows,
    row_ids: NDArray[np.int64],
    nodes: NodeArray,
    leaves: NDArray[np.floating],
    corners: NDArray[np.floating],
) -> None:
    """Copy each leaf's coordinates in column-major order, and fit a bounding box to each node."""
    n_features = rows.values.shape[1]
    for node_index in range(len(nodes) - 1, -1, -1):
        node = nodes[node_index]
        size = 1 if node.axis == DUPLICATES else node.stop - node.start
        if node.left == LEAF:  # Leaves are mostly visited in decreasing order of `start`.
            for slot in range(max(0, node.start - size), node.start):
                prefetch(rows.values, row_ids[slot] * n_features)
        for axis in range(n_features):
            low, high = math.inf, -math.inf
            if node.left == LEAF:
                for slot in range(size):
                    value = _get_coordinate(metric, rows, row_ids[node.start + slot], axis)
                    leaves[node.start * n_features + axis * size + slot] = value
                    low = minimum(low, value)
                    high = maximum(high, value)
            else:
                low = minimum(corners[node.left, 0, axis], corners[node.left + 1, 0, axis])
                high = maximum(corners[node.left, 1, axis], corners[node.left + 1, 1, axis])
            corners[node_index, 0, axis] = low
            corners[node_index, 1, axis] = high


@kernel
def compute_depths(nodes: NodeArray, depths: NDArray[np.int64]) -> None:
    """Write the depth of each node. `depths[0]` must be 0."""
    for node_index in range(len(nodes)):
        left = nodes[node_index].left
        if left != LEAF:
            depths[left] = depths[left + 1] = depths[node_index] + 1
