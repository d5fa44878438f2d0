"""Scalar quantization of rows and queries to int8 codes, and its cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.core.parallel import map_slices
from nearkin.kernels.distance import (
    NO_NORMS,
    DenseRows,
    Euclidean,
    InnerProduct,
    KernelMetric,
    Manhattan,
)
from nearkin.kernels.int8_dot import (
    FEATURE_BLOCK_SIZE,
    QUAD_SIZE,
    QUADS_PER_BLOCK,
    REGISTER_LAYOUTS,
    Amx,
    Avx2,
    AvxVnni,
    Generic,
    InstructionSet,
    Neon,
    Vnni,
)
from nearkin.kernels.quantization import (
    SCALE,
    TERM_COUNT,
    QuantizationParams,
    QuantizedQueries,
    QuantizedTiles,
    pack_tiles,
    quantize_queries,
    quantize_rows,
    quantize_rows_as_queries,
)
from nearkin.kernels.simd import TILE_SIZE
from nearkin.kernels.tiles import Int8Prefilter, QueryBatch
from nearkin.search.coordinates import (
    compute_coordinate_scale,
    estimate_center_and_extent,
    sample_coordinates,
)
from nearkin.search.cost_model import MIN_BUILD_CYCLES
from nearkin.search.steps import Step
from nearkin.search.structures.workspace import allocate_aligned, allocate_tile_codes, get_workspace

MAX_TRAINING_SAMPLES = 127
MAX_UNALIGNED_VECTORS = 256  # For so few codes, alignment takes longer than it saves.
# The features of one pair that each instruction set multiplies in a cycle.
_FEATURES_PER_CYCLE: dict[type, int] = {
    Amx: 250,
    Vnni: 100,
    AvxVnni: 55,
    Avx2: 45,
    Neon: 32,
    Generic: 8,
}
_FEATURES_READ_PER_CYCLE = 12  # A single query is bound by memory bandwidth.

_NO_QUERIES = DenseRows(np.empty((0, 0)), NO_NORMS)


def select_codes(codes: QuantizedQueries, indices: slice | Int64Array) -> QuantizedQueries:
    """Return the entries `indices` of `codes`: a view, for a slice."""
    return QuantizedQueries._make(array[indices] for array in codes)


def select_tiles(tiles: QuantizedTiles, tile_slice: slice) -> QuantizedTiles:
    """Return a view of the tiles in `tile_slice`."""
    row_ids = tiles.row_ids[tile_slice.start * TILE_SIZE : tile_slice.stop * TILE_SIZE]
    return QuantizedTiles(tiles.codes[tile_slice], tiles.terms[tile_slice], row_ids)


def estimate_quantization_cycles(n_samples: int, n_features: int) -> float:
    """Estimate the cycles to train a quantizer and quantize `n_samples` rows."""
    return 2 * MIN_BUILD_CYCLES + 300 * n_features + n_samples * (100 + 2 * n_features)


def estimate_query_quantization_cycles(n_features: int) -> float:
    """Estimate the cycles to quantize one query."""
    return 400 + 3 * n_features


def estimate_prefilter_cycles(
    instruction_set: InstructionSet, n_features: int, n_queries: int
) -> float:
    """Estimate the cycles to prefilter one pair, in a batch of `n_queries`."""
    max_read_rate = _FEATURES_READ_PER_CYCLE * max(1, n_queries)
    return 0.6 + n_features / min(_FEATURES_PER_CYCLE[type(instruction_set)], max_read_rate)


@dataclass(frozen=True)
class ScalarQuantizer:
    """Quantizes for one metric, within the code range of one instruction set."""

    metric: KernelMetric
    instruction_set: InstructionSet
    params: QuantizationParams

    @classmethod
    def from_sample(
        cls, metric: KernelMetric, instruction_set: InstructionSet, sample: Float64Array
    ) -> Self:
        """Fit the center and the scale to the coordinates `sample`."""
        layout = REGISTER_LAYOUTS[type(instruction_set)]
        center, extent = estimate_center_and_extent(sample)
        if isinstance(metric, Manhattan):
            code_offset = 128 if layout.code_offset else 0
            params = QuantizationParams(
                center, 127 / extent, 127, code_offset, has_int16_sums=False
            )
        else:
            # A dot product must fit 32 bits.
            max_code = min(layout.max_code, math.isqrt((2**31 - 1) // len(center)))
            coordinate_scale = compute_coordinate_scale(extent)
            params = QuantizationParams(
                center, coordinate_scale, max_code, layout.code_offset, layout.has_int16_sums
            )
        return cls(metric, instruction_set, params)

    @classmethod
    def from_rows(
        cls,
        metric: KernelMetric,
        instruction_set: InstructionSet,
        rows: DenseRows,
        row_ids: Int64Array,
    ) -> Self:
        """Fit the center and the scale to a sample of `row_ids`."""
        sample_size = min(MAX_TRAINING_SAMPLES, 7 + len(row_ids) // 32)
        return cls.from_sample(
            metric, instruction_set, sample_coordinates(rows, row_ids, sample_size).values
        )

    @property
    def block_count(self) -> int:
        """The number of feature blocks in a row."""
        return -(-len(self.params.center) // FEATURE_BLOCK_SIZE)

    def build_prefilter(
        self, rows: DenseRows, row_ids: Int64Array, n_jobs: int | None
    ) -> Int8Prefilter:
        """Quantize the rows `row_ids`, which may contain -1 as padding."""
        return self._fill_prefilter(row_ids, partial(self.quantize_tiles, rows), n_jobs)

    def pack_prefilter(
        self, codes: QuantizedQueries, indices: Int64Array, n_jobs: int | None
    ) -> Int8Prefilter:
        """Copy the entries `indices` of `codes` to tiles. -1 is padding."""
        # The Euclidean family shares its terms, and so one specialization.
        metric = self.metric if isinstance(self.metric, InnerProduct) else Euclidean()
        pack = partial(pack_tiles, metric, codes, self.params.code_offset)
        return self._fill_prefilter(indices, pack, n_jobs)

    def _fill_prefilter(
        self, row_ids: Int64Array, fill: Callable[[QuantizedTiles], None], n_jobs: int | None
    ) -> Int8Prefilter:
        tile_count = -(-len(row_ids) // TILE_SIZE)
        quad_count = -(-len(self.params.center) // QUAD_SIZE)
        tiles = QuantizedTiles(
            codes=allocate_tile_codes(tile_count, quad_count),
            terms=allocate_aligned((tile_count, TERM_COUNT, TILE_SIZE), np.float32),
            row_ids=np.concatenate([row_ids, np.full(-len(row_ids) % TILE_SIZE, -1)]),
        )
        min_chunk_size = 2**12 // quad_count + 1
        map_slices(
            lambda chunk: fill(select_tiles(tiles, chunk)), tile_count, n_jobs, min_chunk_size
        )
        return Int8Prefilter(self.metric, self.instruction_set, self.params.coordinate_scale, tiles)

    def quantize_tiles(self, rows: DenseRows, tiles: QuantizedTiles) -> None:
        """Overwrite the codes and terms of `tiles`."""
        scratch, _ = get_workspace(self.block_count)
        quantize_rows(self.metric, self.params, rows, tiles, scratch)

    def allocate_codes(self, n_vectors: int) -> QuantizedQueries:
        """Return uninitialized codes, one vector after the other."""
        block_count = self.block_count
        shape = n_vectors, block_count * QUADS_PER_BLOCK
        is_large = n_vectors > MAX_UNALIGNED_VECTORS
        return QuantizedQueries(
            allocate_aligned(shape, np.int32) if is_large else np.empty(shape, np.int32),
            np.empty((n_vectors, block_count), np.int32),
            np.empty((n_vectors, TERM_COUNT)),
        )

    def quantize_as_queries(
        self, rows: DenseRows, row_ids: Int64Array, n_jobs: int | None
    ) -> QuantizedQueries:
        """Return the codes of the rows `row_ids`, one after the other."""
        codes = self.allocate_codes(len(row_ids))

        def quantize_chunk(chunk: slice) -> None:
            scratch, _ = get_workspace(self.block_count)
            out = select_codes(codes, chunk)
            quantize_rows_as_queries(self.metric, self.params, rows, row_ids[chunk], out, scratch)

        map_slices(quantize_chunk, len(row_ids), n_jobs, 2**13 // self.block_count + 1)
        return codes

    def decode_codes(self, codes: QuantizedQueries) -> Float64Array:
        """Return the scaled coordinates that `codes` stand for, exactly."""
        return codes.codes.view(np.int8)[:, : len(self.params.center)] * codes.terms[:, [SCALE]]

    def wrap_codes(self, codes: QuantizedQueries, queries: DenseRows = _NO_QUERIES) -> QueryBatch:
        """Return a batch of `codes` for this thread. Only exact distances need `queries`."""
        return QueryBatch(queries, codes, get_workspace(self.block_count)[1])

    def bind_quantization(self, queries: DenseRows, out: QuantizedQueries) -> Step:
        """Return the step that writes the codes of `queries` to `out`."""
        scratch, _ = get_workspace(self.block_count)
        indices = np.arange(len(queries.values))
        return partial(quantize_queries, self.metric, self.params, queries, indices, out, scratch)

    def bind_batch(self, queries: DenseRows) -> tuple[QueryBatch, Step]:
        """Return a batch with uninitialized codes, and the step that writes them."""
        codes = self.allocate_codes(len(queries.values))
        return self.wrap_codes(codes, queries), self.bind_quantization(queries, codes)

    def quantize_batch(self, queries: DenseRows) -> QueryBatch:
        """Return `queries` with their codes."""
        batch, quantize_step = self.bind_batch(queries)
        quantize_step()
        return batch
