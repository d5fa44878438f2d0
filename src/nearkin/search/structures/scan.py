"""The quantized scan: an int8 prefilter on every row, and exact reranking of the few that pass."""

from functools import partial
from typing import Self

import numpy as np

from nearkin.core.array_types import Int64Array
from nearkin.core.parallel import split_range
from nearkin.kernels.candidate_buffer import CandidateBuffer
from nearkin.kernels.collectors import Collector, RadiusCollector, get_candidate_count
from nearkin.kernels.distance import (
    EUCLIDEAN_METRICS,
    DenseRows,
    InnerProduct,
    KernelMetric,
    Manhattan,
)
from nearkin.kernels.scan import scan_tiles
from nearkin.kernels.simd import TILE_SIZE
from nearkin.kernels.tiles import Int8Prefilter, QueryBatch
from nearkin.search.algorithms import AlgorithmParams
from nearkin.search.cost_model import INFINITE_COST, Cost, Workload
from nearkin.search.steps import Step, run_steps
from nearkin.search.structures.base import IndexStructure
from nearkin.search.structures.instruction_sets import select_instruction_set
from nearkin.search.structures.quantizer import (
    ScalarQuantizer,
    estimate_prefilter_cycles,
    estimate_quantization_cycles,
    estimate_query_quantization_cycles,
    select_tiles,
)
from nearkin.search.structures.workspace import MAX_BUFFERED_TILES

TILE_BLOCK_BYTES = 2**18  # A block of tiles stays in the L2 cache while all queries pass over it.


class QuantizedScan(IndexStructure):
    """An exhaustive search, like `BruteForce`, for one more byte per value."""

    algorithm_name = "brute"
    supported_metrics = "the Euclidean family of metrics, manhattan and inner_product"

    def __init__(self, quantizer: ScalarQuantizer, prefilter: Int8Prefilter) -> None:
        self._quantizer = quantizer
        self._prefilter = prefilter

    @classmethod
    def supports_metric(cls, metric: KernelMetric) -> bool:
        return isinstance(metric, (*EUCLIDEAN_METRICS, Manhattan, InnerProduct))

    @classmethod
    def estimate_cost(cls, workload: Workload, max_cycles: float) -> Cost:
        n_samples = workload.n_samples
        n_features = workload.n_features
        build_cycles = (
            0 if workload.is_built(cls) else estimate_quantization_cycles(n_samples, n_features)
        )
        if build_cycles > max_cycles:
            return INFINITE_COST
        scan_cycles = n_samples * estimate_pair_cycles(workload)
        return Cost(build_cycles, scan_cycles + estimate_query_quantization_cycles(n_features))

    @classmethod
    def build(
        cls,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: Int64Array,
        params: AlgorithmParams | None,
        n_jobs: int | None,
    ) -> Self:
        quantizer = ScalarQuantizer.from_rows(metric, select_instruction_set(metric), rows, row_ids)
        return cls(quantizer, quantizer.build_prefilter(rows, row_ids, n_jobs))

    def split_rows(self, part_count: int) -> list[Self]:
        tiles = self._prefilter.tiles
        return [
            type(self)(self._quantizer, self._prefilter._replace(tiles=select_tiles(tiles, part)))
            for part in split_range(len(tiles.codes), part_count)
        ]

    def search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> None:
        run_steps(self.bind_search(rows, queries, collector))

    def bind_search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> list[Step]:
        batch, quantize_step = self._quantizer.bind_batch(queries)
        return [quantize_step, *bind_scan(self._prefilter, rows, batch, collector)]


def estimate_pair_cycles(workload: Workload) -> float:
    """Estimate the cycles to prefilter one pair of `workload` on this CPU."""
    instruction_set = select_instruction_set(workload.metric)
    return estimate_prefilter_cycles(
        instruction_set, workload.n_features, workload.request.n_queries
    )


def bind_scan(
    prefilter: Int8Prefilter, rows: DenseRows, batch: QueryBatch, collector: Collector
) -> list[Step]:
    """Return the steps that scan all tiles: a first range with seeding, then cache-sized blocks."""
    query_indices = np.arange(len(batch.queries.values))
    tiles = prefilter.tiles
    tile_count = len(tiles.codes)
    # A single group of queries reads each tile once, so it needs no blocks.
    first_stop = (
        tile_count if len(query_indices) <= TILE_SIZE else min(tile_count, MAX_BUFFERED_TILES)
    )
    block_size = max(4, TILE_BLOCK_BYTES // (tiles.codes.strides[0] + tiles.terms.strides[0]))
    scan_ranges = [(0, first_stop, get_seed_count(collector))]
    for start in range(first_stop, tile_count, block_size):
        scan_ranges.append((start, min(start + block_size, tile_count), 0))
    return [
        partial(scan_tiles, prefilter, rows, scan_range, batch, query_indices, collector)
        for scan_range in scan_ranges
    ]


def get_seed_count(collector: Collector | CandidateBuffer) -> int:
    """Return the number of rows to seed each query's threshold with."""
    return 0 if isinstance(collector, RadiusCollector) else get_candidate_count(collector)
