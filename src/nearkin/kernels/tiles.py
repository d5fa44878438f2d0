"""The int8 sums of one tile of rows with one group of queries."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.distance import DenseRows, KernelMetric, Manhattan
from nearkin.kernels.int8_dot import (
    QUADS_PER_BLOCK,
    InstructionSet,
    configure_thread,
    sum_minima,
    sum_products,
)
from nearkin.kernels.jit import generic, inline, kernel
from nearkin.kernels.quantization import SCALE, TERM_COUNT, QuantizedQueries, QuantizedTiles
from nearkin.kernels.simd import (
    TILE_SIZE,
    Vector,
    assume_nonnegative,
    load_float32,
    load_int32,
    store_vector,
)

# With SCALE, the indices of a query's terms in the prefilter's inequality.
SLOPE = 1
OFFSET = 2


class Int8Prefilter(NamedTuple):
    """Quantized rows, which give a lower bound on each distance."""

    metric: KernelMetric
    instruction_set: InstructionSet
    coordinate_scale: float
    tiles: QuantizedTiles


class QueryGroup(NamedTuple):
    """Up to `TILE_SIZE` queries, laid out for the dot products, and buffers for their results."""

    codes: NDArray[np.int32]  # [feature block, query slot, quad]
    initial_sums: NDArray[np.int32]  # [feature block, query slot]
    terms: NDArray[np.float32]  # [term, query slot]
    row_masks: NDArray[np.uint32]  # [query slot], with a bit for each row of a tile.
    # [buffer, query slot, row]. Seeding keeps a buffer for each of its tiles.
    sums: NDArray[np.int32]
    seeded_masks: NDArray[np.uint32]  # [buffer, query slot]: rows that seeding pushed, or zeros.
    minima: NDArray[np.float32]  # Scratch for seeding, as large as `sums`.


class QueryBatch(NamedTuple):
    """The queries of one thread."""

    queries: DenseRows
    quantized: QuantizedQueries
    group: QueryGroup


@inline
def gather_group(batch: QueryBatch, query_indices: NDArray[np.int64]) -> None:
    """Copy up to `TILE_SIZE` quantized queries into `batch.group`."""
    quantized = batch.quantized
    group = batch.group
    for query_slot in range(len(query_indices)):
        query_index = assume_nonnegative(query_indices[query_slot])
        group.terms[SCALE, query_slot] = quantized.terms[query_index, SCALE]
        for block in range(len(group.initial_sums)):
            group.initial_sums[block, query_slot] = quantized.initial_sums[query_index, block]
            codes = load_int32(quantized.codes[query_index], block * QUADS_PER_BLOCK)
            store_vector(group.codes[block], query_slot * QUADS_PER_BLOCK, codes)


@generic
def sum_tile(
    metric: KernelMetric,
    prefilter: Int8Prefilter,
    tile: int,
    group: QueryGroup,
    n_queries: int,
    buffer_index: int,
) -> None:
    """Write the sums of a tile with the first `n_queries` queries to `group.sums[buffer_index]`."""
    arrays = prefilter.tiles.codes[tile], group.codes, group.initial_sums, group.sums[buffer_index]
    sum_products(prefilter.instruction_set, arrays, prefilter.tiles.codes.shape[1], n_queries)


@sum_tile.register(Manhattan)
def _(
    metric: Manhattan,
    prefilter: Int8Prefilter,
    tile: int,
    group: QueryGroup,
    n_queries: int,
    buffer_index: int,
) -> None:
    # |a - b| = a + b - 2 min(a, b), just as (a - b)² = a² + b² - 2ab.
    arrays = prefilter.tiles.codes[tile], group.codes, group.initial_sums, group.sums[buffer_index]
    sum_minima(prefilter.instruction_set, arrays, prefilter.tiles.codes.shape[1], n_queries)


@inline
def load_sums(group: QueryGroup, buffer_index: int, query_slot: int) -> Vector:
    """Return one query's sums with the rows of a tile."""
    return load_float32(group.sums, (buffer_index * TILE_SIZE + query_slot) * TILE_SIZE)


@inline
def load_row_terms(tiles: QuantizedTiles, tile: int, term_index: int) -> Vector:
    """Return one term of each row of a tile."""
    return load_float32(tiles.terms, (tile * TERM_COUNT + term_index) * TILE_SIZE)


@kernel
def sum_first_tile(
    prefilter: Int8Prefilter, batch: QueryBatch, query_indices: NDArray[np.int64]
) -> None:
    """Write the sums of tile 0 to `batch.group.sums[0]`, for an instruction set's self-test."""
    configure_thread(prefilter.instruction_set)
    gather_group(batch, query_indices)
    sum_tile(prefilter.metric, prefilter, np.int64(0), batch.group, len(query_indices), np.int64(0))
