"""A tree's bounding boxes or balls, and their tests against a query's radius."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.distance import (
    FLOAT64_MARGIN,
    MIN_SAFE_SUM,
    DenseRows,
    KernelMetric,
    combine_terms,
    compute_distance,
    compute_max_term_sum,
    compute_term,
    get_row_scale,
    reduce_lanes,
)
from nearkin.kernels.jit import generic, kernel
from nearkin.kernels.simd import LANE_COUNT, load_float64, maximum, splat_float64
from nearkin.kernels.tree import NodeArray


class BoundingBoxes(NamedTuple):
    """The volumes of a k-d tree."""

    corners: NDArray[np.floating]  # [node, (low, high), axis], padded with zeros to whole vectors.


class BoundingBalls(NamedTuple):
    """The volumes of a ball tree."""

    norm: KernelMetric  # The metric between coordinates.
    centers: DenseRows
    radii: NDArray[np.float64]


class TreeData(NamedTuple):
    """A built tree."""

    metric: KernelMetric
    nodes: NodeArray
    row_ids: NDArray[np.int64]
    leaves: NDArray[np.floating]  # The coordinates of each leaf, in column-major order.
    volumes: BoundingBoxes | BoundingBalls
    coordinate_scale: float  # Multiplies differences, so that their powers stay in range.
    pruning_factor: float  # 1 / alpha


@generic
def is_outside_radius(
    volumes: BoundingBoxes, tree: TreeData, node_index: int, query: DenseRows, radius: float
) -> bool:
    """Return whether the node's whole volume is farther than `radius` from the query."""
    padded_length = volumes.corners.shape[2]
    term_sums = splat_float64(0.0)
    for axis in range(0, padded_length, LANE_COUNT):
        position = load_float64(query.values, axis)
        below = load_float64(volumes.corners, 2 * node_index * padded_length + axis) - position
        above = position - load_float64(
            volumes.corners, (2 * node_index + 1) * padded_length + axis
        )
        differences = maximum(maximum(below, above), 0.0) * tree.coordinate_scale
        term_sums = combine_terms(tree.metric, term_sums, compute_term(tree.metric, differences))
    term_sum = reduce_lanes(tree.metric, term_sums)
    return term_sum > compute_max_term_sum(tree.metric, radius * tree.coordinate_scale)


@is_outside_radius.register(BoundingBalls)
def _(
    volumes: BoundingBalls, tree: TreeData, node_index: int, query: DenseRows, radius: float
) -> bool:
    center_distance = compute_distance(
        volumes.norm, volumes.centers, node_index, query, np.int64(0)
    )
    return np.inf > center_distance > (volumes.radii[node_index] + radius) * (1 + FLOAT64_MARGIN)


@generic
def is_inside_radius(
    volumes: BoundingBoxes, tree: TreeData, node_index: int, query: DenseRows, radius: float
) -> bool:
    """Return whether the node's whole volume is nearer than `radius` to the query."""
    padded_length = volumes.corners.shape[2]
    term_sums = splat_float64(0.0)
    for axis in range(0, padded_length, LANE_COUNT):
        position = load_float64(query.values, axis)
        to_low = position - load_float64(volumes.corners, 2 * node_index * padded_length + axis)
        to_high = (
            load_float64(volumes.corners, (2 * node_index + 1) * padded_length + axis) - position
        )
        differences = maximum(to_high, to_low) * tree.coordinate_scale
        term_sums = combine_terms(tree.metric, term_sums, compute_term(tree.metric, differences))
    term_sum = reduce_lanes(tree.metric, term_sums)
    return term_sum + MIN_SAFE_SUM < compute_term(tree.metric, radius * tree.coordinate_scale)


@is_inside_radius.register(BoundingBalls)
def _(
    volumes: BoundingBalls, tree: TreeData, node_index: int, query: DenseRows, radius: float
) -> bool:
    center_distance = compute_distance(
        volumes.norm, volumes.centers, node_index, query, np.int64(0)
    )
    return (center_distance + volumes.radii[node_index]) * (1 + FLOAT64_MARGIN) < radius


@kernel
def fit_radii(
    balls: BoundingBalls, tree: TreeData, rows: DenseRows, scratch_row: DenseRows
) -> None:
    """Raise each ball's radius, which starts at 0, until the ball holds its node's rows."""
    for node_index in range(len(tree.nodes)):
        for slot in range(tree.nodes[node_index].start, tree.nodes[node_index].stop):
            row_id = tree.row_ids[slot]
            for axis in range(rows.values.shape[1]):
                value = rows.values[row_id, axis]
                scratch_row.values[0, axis] = value * get_row_scale(tree.metric, rows, row_id)
            distance = compute_distance(
                balls.norm, balls.centers, node_index, scratch_row, np.int64(0)
            )
            balls.radii[node_index] = maximum(balls.radii[node_index], distance)
