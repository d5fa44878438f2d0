"""Best-first search of a graph, whose visited nodes get exact distances and the rest estimates."""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from nearkin.kernels.collectors import TopKCollector, is_excluded, push_candidate
from nearkin.kernels.distance import (
    DenseRows,
    InnerProduct,
    KernelMetric,
    compute_distance,
    to_coordinate_radius,
)
from nearkin.kernels.graph_blocks import (
    BLOCK_HEADER_SIZE,
    GROUP_SIZE,
    WORDS_PER_GROUP,
    estimate_changes,
    sum_group_products,
)
from nearkin.kernels.graph_frontier import (
    MAX_ESTIMATE,
    VISITED,
    Frontier,
    add_candidates,
    clear_frontier,
    find_candidate,
    write_estimates,
)
from nearkin.kernels.graph_query import (
    LOW_DIGIT_RATIO,
    Projection,
    QueryScratch,
    WeightTerms,
    compute_weights,
)
from nearkin.kernels.int8_dot import InstructionSet
from nearkin.kernels.jit import generic, inline, kernel
from nearkin.kernels.llvm_ir import I8, I32, I64, VOID, IntrinsicDefinition, IRValues, emit_call
from nearkin.kernels.numba_compat import CodegenContext, Signature, TypingContext, get_data_pointer
from nearkin.kernels.simd import (
    CACHE_LINE_BYTES,
    TILE_SIZE,
    Vector,
    assume_nonnegative,
    multiply_add,
    splat_float32,
)
from nearkin.kernels.sort import NO_ROW, NeighborPairs, is_nearer
from nearkin.kernels.top_k import insert_top_k

VECTOR_BYTES = 4 * TILE_SIZE
# The cache lines that are prefetched. The hardware follows on with the rest of a longer row.
HEADER_LINES = BLOCK_HEADER_SIZE * VECTOR_BYTES // CACHE_LINE_BYTES
GROUP_LINES = WORDS_PER_GROUP * VECTOR_BYTES // CACHE_LINE_BYTES
ROW_LINES_PER_GROUP = 5


class GraphArrays(NamedTuple):
    """A graph in levels. The nodes of the lowest level come first."""

    blocks: NDArray[np.int32]  # (n_nodes, vector count, 32). See graph_blocks.py.
    node_rows: NDArray[np.int64]  # The row id of each node.
    row_count: int  # The nodes of the lowest level, which has each row once.
    entry_node: int
    consecutive_count: int  # The leading nodes whose row ids are consecutive.
    projection: Projection
    row_norm: float  # For the inner product, the norm that queries are scaled to.
    # The search stops at estimates beyond this multiple of the k-th squared distance.
    stop_ratio: float = 1.0


class GraphScratch(NamedTuple):
    """One thread's scratch space."""

    query: QueryScratch
    frontier: Frontier
    nearest: NeighborPairs  # At least k slots.


@generic
def _get_query_scale(metric: KernelMetric, graph: GraphArrays, query: NDArray[np.float64]) -> float:
    """Return the factor on a query's coordinates."""
    return 1.0


@_get_query_scale.register(InnerProduct)
def _(metric: InnerProduct, graph: GraphArrays, query: NDArray[np.float64]) -> float:
    # The ranking is the same at any scale, and estimates are best for a query among the rows.
    squared_norm = 0.0
    for value in query:
        squared_norm += value * value
    return graph.row_norm / math.sqrt(squared_norm) if squared_norm > 0 else 0.0


@generic
def _to_squared_distance(
    metric: KernelMetric, graph: GraphArrays, query_scale: float, distance: float
) -> float:
    """Convert a reported distance to the quantity that edges estimate."""
    radius = to_coordinate_radius(metric, distance) * graph.projection.coordinate_scale
    return radius * radius


@_to_squared_distance.register(InnerProduct)
def _(metric: InnerProduct, graph: GraphArrays, query_scale: float, distance: float) -> float:
    # The squared distance if the row's norm were `row_norm`. The biases omit the norms to match.
    scale = graph.projection.coordinate_scale
    return 2 * ((graph.row_norm * scale) ** 2 + distance * scale * query_scale * scale)


@inline
def _get_row_id(graph: GraphArrays, node: int) -> int:
    # The lookup would be a cache miss.
    is_consecutive = node < graph.consecutive_count
    row_id = graph.node_rows[0 if is_consecutive else assume_nonnegative(node)]
    return assume_nonnegative(row_id + (node if is_consecutive else 0))


@intrinsic
def _prefetch_lines(
    typer: TypingContext, array: types.Array, byte_offset: types.Integer, count: types.Integer
) -> IntrinsicDefinition | None:
    """Prefetch `count` cache lines, a constant number, from `byte_offset`."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> None:
        data = builder.bitcast(
            get_data_pointer(context, builder, array, values[0]), I8.as_pointer()
        )
        start = builder.gep(data, [values[1]])
        for line in range(count.literal_value):
            address = builder.gep(start, [I64(line * CACHE_LINE_BYTES)])
            emit_call(builder, "llvm.prefetch.p0", VOID, address, I32(0), I32(3), I32(1))

    return types.void(array, types.int64, count), emit_code


@inline
def _prefetch_group(graph: GraphArrays, rows: DenseRows, node: int, group: int) -> None:
    """Prefetch one group of a node's codes, and a like part of its row."""
    vector = BLOCK_HEADER_SIZE + group * WORDS_PER_GROUP
    block_start = node * graph.blocks.strides[0]
    if group == 0:
        _prefetch_lines(graph.blocks, block_start, HEADER_LINES)
    row_size = rows.values.strides[0]
    part_size = ROW_LINES_PER_GROUP * CACHE_LINE_BYTES
    part_start = _get_row_id(graph, node) * row_size + min(group * part_size, row_size - part_size)
    _prefetch_lines(rows.values, part_start, ROW_LINES_PER_GROUP)
    _prefetch_lines(graph.blocks, block_start + vector * VECTOR_BYTES, GROUP_LINES)


@inline
def _estimate_edges(
    instruction_set: InstructionSet,
    graph: GraphArrays,
    rows: DenseRows,
    query: tuple[NDArray[np.int8], WeightTerms],
    nodes: tuple[int, int],
    squared_distance: float,
) -> Vector:
    """Return the change in squared distance along each edge of `nodes[0]`. Prefetch `nodes[1]`."""
    weights, terms = query
    node, next_node = nodes
    axis_count = graph.projection.axes.shape[1]
    block_offset = node * graph.blocks.shape[1] * TILE_SIZE
    total = splat_float32(0.0)
    for digit in range(1 + (squared_distance < terms.min_coarse_distance)):
        sums = splat_float32(terms.low_offset if digit else terms.high_offset)
        for group in range(axis_count // GROUP_SIZE):
            # A burst of prefetches would fill the queue of cache misses, and stall.
            _prefetch_group(graph, rows, next_node, group)
            offset = block_offset + (BLOCK_HEADER_SIZE + group * WORDS_PER_GROUP) * TILE_SIZE
            first_axis = digit * axis_count + group * GROUP_SIZE
            sums = sums + sum_group_products(
                instruction_set, graph.blocks, offset, weights, first_axis
            )
        total = multiply_add(sums, terms.step / LOW_DIGIT_RATIO if digit else terms.step, total)
    return estimate_changes(graph.blocks, block_offset, total)


@inline
def _push_visited_row(
    collector: TopKCollector, nearest: NeighborPairs, query_index: int, distance: float, row_id: int
) -> bool:
    """Insert a row in `nearest` unless it is excluded. Return False if it is too far."""
    k = collector.k
    if not is_nearer(distance, row_id, nearest.distances[k - 1], nearest.row_ids[k - 1]):
        return False
    if not is_excluded(collector.row_filter, query_index, row_id):
        insert_top_k(nearest, 0, k, distance, row_id)
    return True


@inline
def _traverse_graph(
    metric: KernelMetric,
    instruction_set: InstructionSet,
    data: tuple[DenseRows, GraphArrays, DenseRows],
    query_index: int,
    collector: TopKCollector,
    scratch: GraphScratch,
) -> tuple[int, bool]:
    """Fill `scratch.nearest`. Return the number of hops, and whether the search converged."""
    rows, graph, queries = data
    query_scratch, frontier, nearest = scratch
    self_ids = collector.row_filter.self_ids
    self_id = self_ids[query_index] if len(self_ids) else NO_ROW
    query = queries.values[query_index]
    query_scale = _get_query_scale(metric, graph, query)
    terms = compute_weights(graph.projection, query, query_scale, query_scratch)
    node = graph.entry_node
    bound = squared = math.inf
    for hop in range(len(frontier.hop_nodes)):
        frontier.node_estimates[node] = VISITED
        is_lowest = node < graph.row_count
        # In the lowest level, the next node is chosen before this one's edges are known, so that
        # its memory arrives meanwhile. That takes 5% more hops.
        next_estimate, next_node = math.inf, node
        if is_lowest:
            next_estimate, next_node = find_candidate(frontier, graph.blocks, hop)
        if not next_estimate < bound:
            next_node = node
        changes = _estimate_edges(
            instruction_set, graph, rows, (query_scratch.weights, terms), (node, next_node), squared
        )
        row_id = _get_row_id(graph, node)
        distance = compute_distance(metric, rows, row_id, queries, query_index)
        is_too_far = is_lowest and not _push_visited_row(
            collector, nearest, query_index, distance, row_id
        )
        squared = _to_squared_distance(metric, graph, query_scale, distance)
        # A row's own edges would make it an easier query than those that it stands in for.
        is_self = is_lowest and row_id == self_id
        write_estimates(frontier, hop, changes + squared, is_self, is_too_far)
        add_candidates(frontier, graph.blocks, hop, assume_nonnegative(node))
        kth = _to_squared_distance(metric, graph, query_scale, nearest.distances[collector.k - 1])
        bound = kth + (graph.stop_ratio - 1) * abs(kth) if kth < math.inf else math.inf
        if next_node == node or next_estimate > bound:
            next_estimate, next_node = find_candidate(frontier, graph.blocks, hop + 1)
            if bound < min(next_estimate, MAX_ESTIMATE) or next_estimate == math.inf:
                return hop + 1, bound < MAX_ESTIMATE
            for group in range(graph.projection.axes.shape[1] // GROUP_SIZE):
                _prefetch_group(graph, rows, next_node, group)
        node = assume_nonnegative(next_node)
    return len(frontier.hop_nodes), False


@kernel
def search_graph(
    metric: KernelMetric,
    instruction_set: InstructionSet,
    rows: DenseRows,
    graph: GraphArrays,
    queries: DenseRows,
    collector: TopKCollector,
    scratch: GraphScratch,
) -> int:
    """Push the k nearest rows that each query visits, and return the number of visits.

    Excluded rows are visited, but do not count towards k. A query that runs out of hops or of
    candidates visits all other rows, so its result is exact.
    """
    _, frontier, nearest = scratch
    visit_count = 0
    for query_index in range(len(queries.values)):
        for slot in range(collector.k):
            nearest.distances[slot] = math.inf
            nearest.row_ids[slot] = NO_ROW
        hop_count, has_converged = _traverse_graph(
            metric, instruction_set, (rows, graph, queries), query_index, collector, scratch
        )
        visit_count += hop_count if has_converged else graph.row_count
        for node in range(0 if has_converged else graph.row_count):
            if frontier.node_estimates[node] != VISITED:
                row_id = _get_row_id(graph, node)
                distance = compute_distance(metric, rows, row_id, queries, query_index)
                _push_visited_row(collector, nearest, query_index, distance, row_id)
        clear_frontier(frontier, graph.blocks, hop_count)
        for slot in range(collector.k):
            if nearest.row_ids[slot] != NO_ROW:
                push_candidate(
                    collector, query_index, nearest.distances[slot], nearest.row_ids[slot]
                )
    return visit_count
