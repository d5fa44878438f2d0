"""The candidates of a graph search: the edges of the visited nodes, with estimated distances.

Each hop keeps its 32 estimates as one vector, and their minimum. So adding candidates has no
branch, where a heap would mispredict one for each of them.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.graph_blocks import EDGES, LINK_LANE
from nearkin.kernels.graph_query import reduce_minimum
from nearkin.kernels.jit import inline
from nearkin.kernels.simd import (
    TILE_SIZE,
    Vector,
    assume_nonnegative,
    compare_greater_equal,
    count_trailing_zeros,
    load_float32,
    maximum,
    minimum,
    store_vector,
)

VISITED = -math.inf  # No estimate improves on it.
MAX_ESTIMATE = 3e38  # Beyond it, float32 overflows.


class Frontier(NamedTuple):
    """Between queries, the first two arrays are all infinite."""

    node_estimates: NDArray[np.float32]  # The lowest estimate of each node, or VISITED.
    hop_minima: NDArray[np.float32]  # The minimum of each hop's `edge_estimates`, and 32 more.
    edge_estimates: NDArray[np.float32]  # 32 for each hop. Infinite unless the edge is a candidate.
    hop_nodes: NDArray[np.int64]  # Its length limits the hops.


@inline
def _find_at_most(values: NDArray[np.float32], start: int, limit: float) -> int:
    """Return the first index from `start` whose value is at most `limit`. There must be one."""
    mask = compare_greater_equal(limit, load_float32(values, start))
    while not mask:
        start += TILE_SIZE
        mask = compare_greater_equal(limit, load_float32(values, start))
    return assume_nonnegative(start + count_trailing_zeros(mask))


@inline
def _update_minimum(frontier: Frontier, hop: int) -> None:
    estimates = load_float32(frontier.edge_estimates, hop * TILE_SIZE)
    frontier.hop_minima[hop] = reduce_minimum(estimates)


@inline
def find_candidate(
    frontier: Frontier, blocks: NDArray[np.int32], hop_count: int
) -> tuple[float, int]:
    """Return the lowest estimate of an unvisited node, and the node. Infinity means none."""
    while True:
        minima = load_float32(frontier.hop_minima, 0)
        for start in range(TILE_SIZE, hop_count, TILE_SIZE):
            minima = minimum(minima, load_float32(frontier.hop_minima, start))
        estimate = reduce_minimum(minima)
        if estimate == math.inf:
            return estimate, 0
        hop = _find_at_most(frontier.hop_minima, 0, estimate)
        slot = _find_at_most(frontier.edge_estimates, hop * TILE_SIZE, estimate)
        source = assume_nonnegative(frontier.hop_nodes[hop])
        node = assume_nonnegative(blocks[source, EDGES, slot % TILE_SIZE])
        if frontier.node_estimates[node] != VISITED:
            return estimate, node
        frontier.edge_estimates[slot] = math.inf
        _update_minimum(frontier, hop)


@inline
def write_estimates(
    frontier: Frontier, hop: int, estimates: Vector, skip_edges: bool, skip_link: bool
) -> None:
    """Write the estimates of `hop`, without its link, its other edges, or both."""
    start = hop * TILE_SIZE
    # This also replaces NaN, which an overflow or a damaged file gives.
    store_vector(frontier.edge_estimates, start, maximum(estimates, -MAX_ESTIMATE))
    for lane in range(0 if skip_edges else LINK_LANE, TILE_SIZE if skip_link else LINK_LANE):
        frontier.edge_estimates[start + lane] = math.inf


@inline
def add_candidates(frontier: Frontier, blocks: NDArray[np.int32], hop: int, node: int) -> None:
    """Keep those of the written estimates that are the lowest so far for their target."""
    frontier.hop_nodes[hop] = node
    for lane in range(TILE_SIZE):
        slot = assume_nonnegative(hop * TILE_SIZE + lane)
        target = assume_nonnegative(blocks[node, EDGES, lane])
        estimate = frontier.edge_estimates[slot]
        previous = frontier.node_estimates[target]
        frontier.node_estimates[target] = estimate if estimate < previous else previous
        frontier.edge_estimates[slot] = estimate if estimate < previous else np.float32(math.inf)
    _update_minimum(frontier, hop)


@inline
def clear_frontier(frontier: Frontier, blocks: NDArray[np.int32], hop_count: int) -> None:
    """Undo `hop_count` hops, in time that does not depend on the size of the graph."""
    frontier.node_estimates[frontier.hop_nodes[0]] = math.inf
    for hop in range(hop_count):
        frontier.hop_minima[hop] = math.inf
        node = assume_nonnegative(frontier.hop_nodes[hop])
        for lane in range(TILE_SIZE):
            frontier.node_estimates[assume_nonnegative(blocks[node, EDGES, lane])] = math.inf
