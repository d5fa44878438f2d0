"""The inverted file (IVF): a quantized scan of only the lists that can hold a neighbor."""

from dataclasses import replace
from itertools import pairwise
from typing import Self

import numpy as np

from nearkin.core.array_types import Int64Array
from nearkin.kernels.collectors import Collector, RadiusCollector
from nearkin.kernels.distance import (
    EUCLIDEAN_METRICS,
    DenseRows,
    InnerProduct,
    KernelMetric,
)
from nearkin.kernels.simd import TILE_SIZE
from nearkin.search.algorithms import AlgorithmParams
from nearkin.search.collectors import create_top_k_collector, list_flush_steps
from nearkin.search.coordinates import convert_to_radii, sample_coordinates, take_coordinates
from nearkin.search.cost_model import (
    INFINITE_COST,
    KERNEL_CALL_CYCLES,
    PROBE_QUERY_COUNT,
    Cost,
    Workload,
    estimate_distance_cycles,
    estimate_top_k_cycles,
)
from nearkin.search.metrics import EUCLIDEAN_METRIC_DESCRIPTION
from nearkin.search.request import SearchRequest
from nearkin.search.steps import Step, run_steps
from nearkin.search.structures.brute_force import BruteForce
from nearkin.search.structures.cascade import Cascade
from nearkin.search.structures.coarse_quantizer import ListShape, choose_list_count
from nearkin.search.structures.instruction_sets import select_instruction_set
from nearkin.search.structures.inverted_lists import (
    MIN_USEFUL_LISTS,
    ListScanner,
    ListStructure,
    estimate_assignment_cycles,
    estimate_partition_cycles,
    predict_scanned_fraction,
)
from nearkin.search.structures.prefix_selection import CascadeParams
from nearkin.search.structures.quantizer import (
    ScalarQuantizer,
    estimate_prefilter_cycles,
    estimate_quantization_cycles,
    estimate_query_quantization_cycles,
    select_tiles,
)
from nearkin.search.structures.scan import QuantizedScan, estimate_pair_cycles

MAX_OVERESTIMATED_FRACTION = 0.7
INSERTION_CYCLES = 80  # Of a reranked row, besides its distance.
# If its build costs less than this fraction of the workload, the structure is built and probed.
MAX_SPECULATIVE_FRACTION = 0.015


class InvertedFile(ListStructure):
    """Partitions the rows by nearest centroid, and prunes lists by the triangle inequality."""

    supported_metrics = f"{EUCLIDEAN_METRIC_DESCRIPTION}, and inner_product"
    is_recall_fallback = True

    def __init__(
        self, metric: KernelMetric, rows: DenseRows, row_ids: Int64Array, n_jobs: int | None
    ) -> None:
        quantizer = ScalarQuantizer.from_rows(metric, select_instruction_set(metric), rows, row_ids)
        codes = quantizer.quantize_as_queries(rows, row_ids, n_jobs)
        shape = ListShape(choose_list_count(len(row_ids)))
        self._scanner = ListScanner.build(quantizer, codes, row_ids, shape, n_jobs)
        if not isinstance(metric, InnerProduct) and self._is_quantization_too_coarse(rows, row_ids):
            self._quantize_residuals(rows)

    @classmethod
    def supports_metric(cls, metric: KernelMetric) -> bool:
        return isinstance(metric, (*EUCLIDEAN_METRICS, InnerProduct))

    @classmethod
    def estimate_cost(cls, workload: Workload, max_cycles: float) -> Cost:
        n_samples = workload.n_samples
        n_features = workload.n_features
        n_lists = choose_list_count(n_samples)
        if n_lists < MIN_USEFUL_LISTS:
            return INFINITE_COST
        build_cycles = 0.0
        if not workload.is_built(cls):
            instruction_set = select_instruction_set(workload.metric)
            pair_cycles = estimate_prefilter_cycles(instruction_set, n_features, TILE_SIZE)
            build_cycles = estimate_quantization_cycles(n_samples, n_features)
            build_cycles += estimate_partition_cycles(n_samples, ListShape(n_lists), pair_cycles)
        least_cost = Cost(build_cycles, _estimate_query_cycles(workload, scanned_fraction=0))
        if least_cost.compute_total(workload.query_count) > 0.7 * max_cycles:
            return INFINITE_COST
        if build_cycles > MAX_SPECULATIVE_FRACTION * max_cycles:
            if isinstance(workload.metric, InnerProduct):
                return INFINITE_COST  # Its distances have no scale to predict from.
            scanned_fraction = _predict_scanned_fraction(workload)
            cost = Cost(build_cycles, _estimate_query_cycles(workload, scanned_fraction))
            if cost.compute_total(workload.query_count) > 0.9 * max_cycles:
                return cost
        return Cost(0, workload.get_structure(cls).probe_query_cycles(workload))

    @classmethod
    def build(
        cls,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: Int64Array,
        params: AlgorithmParams | None,
        n_jobs: int | None,
    ) -> Self:
        return cls(metric, rows, row_ids, n_jobs)

    def search(
        self, rows: DenseRows, queries: DenseRows, collector: Collector
    ) -> tuple[int, int, int]:
        """Search, and return the numbers of probes, scanned tiles and distance evaluations."""
        return run_steps(self.bind_search(rows, queries, collector))

    def bind_search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> list[Step]:
        batch, quantize_step = self._scanner.quantizer.bind_batch(queries)
        _, scan_steps = self._scanner.bind_scan(rows, batch, collector)
        return [quantize_step, *scan_steps]

    def probe_query_cycles(self, workload: Workload) -> float:
        """Estimate one query's cycles at this effort, from the work that probe queries take."""
        queries, collector = workload.create_probe()
        _, tile_count, _ = self.search(workload.rows, queries, collector)
        scanned_fraction = tile_count * TILE_SIZE / workload.n_samples / len(queries.values)
        return _estimate_query_cycles(workload, scanned_fraction)

    def _is_quantization_too_coarse(self, rows: DenseRows, row_ids: Int64Array) -> bool:
        """Return whether residual codes would be faster, as they are for tight clusters."""
        queries = sample_coordinates(rows, row_ids, PROBE_QUERY_COUNT)
        n_queries, n_features = queries.values.shape
        k = min(10, len(row_ids))
        collector = create_top_k_collector(SearchRequest(queries.values, k))
        probe_count, _, evaluation_count = self.search(rows, queries, collector)
        excess_count = evaluation_count - 3 * k * n_queries
        metric = self._scanner.quantizer.metric
        excess_cycles = excess_count * (
            INSERTION_CYCLES + estimate_distance_cycles(metric, n_features)
        )
        return excess_cycles > probe_count * estimate_query_quantization_cycles(n_features)

    def _quantize_residuals(self, rows: DenseRows) -> None:
        """Quantize each list again, around the mean of its first tile."""
        scanner = self._scanner
        quantizer = scanner.quantizer
        centers = np.tile(quantizer.params.center, (scanner.coarse.n_lists, 1))
        for center, (start, stop) in zip(
            centers, pairwise(scanner.lists.tile_offsets), strict=True
        ):
            if start == stop:
                continue
            tiles = select_tiles(scanner.prefilter.tiles, slice(start, stop))
            sample_ids = tiles.row_ids[:TILE_SIZE]
            sample = take_coordinates(rows, sample_ids[sample_ids >= 0]).values
            center[:] = (sample / TILE_SIZE).mean(axis=0) * TILE_SIZE  # A plain sum may overflow.
            params = quantizer.params._replace(center=center)
            replace(quantizer, params=params).quantize_tiles(rows, tiles)
        self._scanner = replace(scanner, residual_centers=centers)


def _estimate_query_cycles(workload: Workload, scanned_fraction: float) -> float:
    """Estimate the cycles of a query that scans `scanned_fraction` of the rows."""
    n_lists = choose_list_count(workload.n_samples)
    pair_cycles = estimate_pair_cycles(workload)
    # Only a query's nearest list is seeded, so more rows of the other lists are reranked.
    k = workload.request.k or 0
    rerank_cycles = 2.5 * estimate_top_k_cycles(workload.metric, workload.n_features, k)
    return (
        estimate_query_quantization_cycles(workload.n_features)
        + 2 * estimate_assignment_cycles(n_lists, pair_cycles)
        + KERNEL_CALL_CYCLES / max(8, workload.request.n_queries)
        + scanned_fraction * (workload.n_samples * pair_cycles + n_lists * 100 + rerank_cycles)
    )


def _predict_scanned_fraction(workload: Workload) -> float:
    """Predict the unpruned fraction of rows, from how much nearer neighbors are than other rows."""
    if isinstance(params := workload.get_params(Cascade), CascadeParams):
        return params.scanned_fraction  # From a sample, which saves building the scan.
    queries, collector = workload.create_probe()
    if isinstance(collector, RadiusCollector):
        neighbor_distances = collector.radii
    else:
        workload.get_structure(QuantizedScan).search(workload.rows, queries, collector)
        run_steps(list_flush_steps(collector))
        neighbor_distances = collector.top_k.distances[collector.k - 1 :: collector.k]
    # The median distance to a few evenly spaced rows.
    sample_ids = workload.row_ids[:: workload.n_samples // PROBE_QUERY_COUNT].copy()
    nearer_half = create_top_k_collector(SearchRequest(queries.values, PROBE_QUERY_COUNT // 2))
    BruteForce(workload.metric, sample_ids).search(workload.rows, queries, nearer_half)
    typical_distances = nearer_half.top_k.distances.reshape(len(neighbor_distances), -1)[:, -1]
    with np.errstate(all="ignore"):
        radii = convert_to_radii(workload.metric, np.array([neighbor_distances, typical_distances]))
        fraction = predict_scanned_fraction((radii[0] / radii[1]) ** 2)
    # A low prediction is often too high still, and only leads to a probe, which then decides.
    return fraction * min(1, fraction / MAX_OVERESTIMATED_FRACTION)
