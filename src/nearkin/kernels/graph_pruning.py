"""Selection of a graph's edges from each point's neighbors, and a test of their connectivity."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.graph_blocks import LINK_LANE, compute_squared_distance
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.simd import assume_nonnegative, count_trailing_zeros, prefetch
from nearkin.kernels.sort import NO_ROW, NeighborPairs
from nearkin.kernels.top_k import insert_top_k

MAX_CANDIDATES = 63  # The bits of a mask.
# A candidate's occlusion is its squared distance from the point, divided by that from the nearest
# selected candidate. Each pass selects the candidates up to one of these.
OCCLUSION_LIMITS = (1.0, 1.2, 1.5)


class CandidateLists(NamedTuple):
    """Each point's nearest points, and the points that list it."""

    neighbors: NDArray[np.int64]  # (n_points, k)
    reverse_slots: NDArray[np.int64]  # The flat indices of `neighbors`, sorted by their values.
    reverse_offsets: NDArray[np.int64]  # (n_points + 1,)


@inline
def _sort_candidates(
    points: NDArray[np.float32], lists: CandidateLists, point: int, nearest: NeighborPairs
) -> int:
    """Write the nearest candidates of `point`, and return a mask of the filled slots."""
    neighbors, reverse_slots, reverse_offsets = lists
    k = neighbors.shape[1]
    for slot in range(MAX_CANDIDATES):
        nearest.distances[slot] = np.inf
        nearest.row_ids[slot] = NO_ROW
    for slot in range(k):
        for axis in range(0, points.shape[1], 16):
            prefetch(points, neighbors[point, slot] * points.shape[1] + axis)
    count = 0
    for index in range(reverse_offsets[point] - k, reverse_offsets[point + 1]):
        if index < reverse_offsets[point]:
            candidate = neighbors[point, count]
        else:
            candidate = reverse_slots[index] // k
            match_count = 0
            for slot in range(k):
                match_count += neighbors[point, slot] == candidate
            if match_count:
                continue
        count += 1
        distance = compute_squared_distance(points, point, candidate)
        insert_top_k(nearest, 0, min(count, MAX_CANDIDATES), distance, candidate)
    return (1 << min(count, MAX_CANDIDATES)) - 1


@kernel
def select_edges(
    points: NDArray[np.float32],
    lists: CandidateLists,
    first_point: int,
    edges: NDArray[np.int64],
    nearest: NeighborPairs,
    occlusions: NDArray[np.float64],
) -> None:
    """Write diverse edges for consecutive points. `nearest` and `occlusions` are scratch."""
    for index in range(len(edges)):
        point = first_point + index
        unselected = undominated = _sort_candidates(points, lists, point, nearest)
        for slot in range(MAX_CANDIDATES):
            occlusions[slot] = 0
        edge_count = 0
        for limit in OCCLUSION_LIMITS:
            remaining = undominated
            while remaining and edge_count < LINK_LANE:
                slot = assume_nonnegative(count_trailing_zeros(remaining))
                remaining &= remaining - 1
                if occlusions[slot] > limit:
                    continue
                edges[index, edge_count] = selected = nearest.row_ids[slot]
                edge_count += 1
                unselected &= ~(1 << slot)
                undominated &= ~(1 << slot)
                farther = undominated >> slot << slot
                while farther:
                    other = assume_nonnegative(count_trailing_zeros(farther))
                    farther &= farther - 1
                    distance = compute_squared_distance(points, selected, nearest.row_ids[other])
                    occlusion = max(occlusions[other], nearest.distances[other] / distance)
                    occlusions[other] = occlusion
                    undominated &= ~(np.int64(occlusion > OCCLUSION_LIMITS[-1]) << other)
        # A lane costs the same whether it is used or not.
        for lane in range(edge_count, edges.shape[1]):
            is_used = unselected != 0 and lane < LINK_LANE
            edges[index, lane] = (
                nearest.row_ids[count_trailing_zeros(unselected)] if is_used else point
            )
            unselected &= unselected - 1


@kernel
def extend_entry_points(
    edges: NDArray[np.int64],
    order: NDArray[np.int64],
    min_count: int,
    is_reached: NDArray[np.bool_],
    stack: NDArray[np.int64],
) -> int:
    """Move to the front of `order` enough points to reach all others, and return their number.

    The first `min_count` points stay. `is_reached` is all False, and `stack` is as long as `order`.
    """
    entry_count = 0
    for index in range(len(order)):
        point = order[index]
        if index < min_count or not is_reached[point]:
            order[entry_count] = point
            entry_count += 1
            is_reached[point] = True
            stack[0] = point
            stack_size = 1
            while stack_size:
                stack_size -= 1
                source = stack[stack_size]
                for lane in range(edges.shape[1]):
                    target = assume_nonnegative(edges[source, lane])
                    if not is_reached[target]:
                        is_reached[target] = True
                        stack[stack_size] = target
                        stack_size += 1
    return entry_count
