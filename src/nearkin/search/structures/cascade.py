"""The PCA prefix cascade: an inverted file of prefixes, then the codes of all features."""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from nearkin.core.array_types import Int64Array
from nearkin.kernels.candidate_buffer import CandidateBuffer
from nearkin.kernels.cascade import add_code_errors, push_candidates, refine_candidates
from nearkin.kernels.collectors import Collector, RadiusCollector, RowFilter
from nearkin.kernels.distance import EUCLIDEAN_METRICS, DenseRows, Euclidean, KernelMetric
from nearkin.kernels.quantization import ERROR
from nearkin.kernels.reranking import CascadeReranker, PrefixEstimator
from nearkin.kernels.simd import TILE_SIZE
from nearkin.kernels.tiles import QueryBatch
from nearkin.search.algorithms import AlgorithmParams
from nearkin.search.cost_model import Cost, Workload
from nearkin.search.metrics import EUCLIDEAN_METRIC_DESCRIPTION
from nearkin.search.steps import Step, run_steps
from nearkin.search.structures.instruction_sets import select_instruction_set
from nearkin.search.structures.inverted_lists import ListScanner, ListStructure
from nearkin.search.structures.prefix_encoder import PrefixEncoder
from nearkin.search.structures.prefix_selection import (
    CascadeCostModel,
    CascadeParams,
    select_params,
)
from nearkin.search.structures.quantizer import ScalarQuantizer

# An error is nearly orthogonal to the difference of two rows, so it changes their distance little.
MIN_ERROR_FACTOR = 1 / 24
# Beyond the sum of these, a buffer of candidates takes much memory and saves no time.
MAX_CANDIDATES = 400
MAX_CANDIDATES_PER_NEIGHBOR = 6


class Cascade(ListStructure):
    """Rejects rows by their lists, then by their prefixes, then by the codes of all features.

    With an effort below 1, it reranks only the rows with the nearest prefixes.
    """

    supported_metrics = EUCLIDEAN_METRIC_DESCRIPTION

    def __init__(
        self,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: Int64Array,
        params: CascadeParams,
        n_jobs: int | None,
    ) -> None:
        self._params = params
        self._first_id = int(row_ids[0])
        self._code_indices = _map_code_indices(row_ids)
        self._quantizer = quantizer = ScalarQuantizer.from_rows(
            metric, select_instruction_set(metric), rows, row_ids
        )
        self._row_codes = quantizer.quantize_as_queries(rows, row_ids, n_jobs)
        self._encoder = PrefixEncoder(quantizer, params.axes, self._row_codes)
        prefix_codes = self._encoder.encode_rows(self._row_codes, n_jobs)
        add_code_errors(self._row_codes, prefix_codes)
        scanner = ListScanner.build(
            self._encoder.quantizer, prefix_codes, row_ids, params.shape, n_jobs
        )
        prefilter = scanner.prefilter._replace(
            metric=metric, coordinate_scale=quantizer.params.coordinate_scale
        )
        self._scanner = self._estimating_scanner = replace(scanner, prefilter=prefilter)

    @classmethod
    def supports_metric(cls, metric: KernelMetric) -> bool:
        return isinstance(metric, EUCLIDEAN_METRICS)

    @classmethod
    def estimate_cost(cls, workload: Workload, max_cycles: float) -> Cost:
        if workload.is_built(cls):
            return Cost(0, workload.get_structure(cls).probe_query_cycles(workload))
        params, cost = select_params(workload, max_cycles)
        if params is not None:
            workload.set_params(cls, params)
        return cost

    @classmethod
    def build(
        cls,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: Int64Array,
        params: AlgorithmParams | None,
        n_jobs: int | None,
    ) -> Self:
        assert isinstance(params, CascadeParams)  # Set by `estimate_cost`.
        return cls(metric, rows, row_ids, params, n_jobs)

    def search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> None:
        run_steps(self.bind_search(rows, queries, collector))

    def probe_query_cycles(self, workload: Workload) -> float:
        """Estimate one query's cycles at this effort, from the work that probe queries take."""
        queries, collector = workload.create_probe()
        results = [step() for step in self.bind_search(workload.rows, queries, collector)]
        (counts,) = (result for result in results if isinstance(result, tuple))  # Of the scan.
        _, tile_count, rerank_count = np.array(counts) / len(queries.values)
        model = CascadeCostModel(workload, self._params.axes.shape[1] + 1, self._params.shape)
        is_exact = not self._count_candidates(collector)
        return model.estimate_query_cycles(tile_count * TILE_SIZE, rerank_count, is_exact)

    def bind_search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> list[Step]:
        full_batch, quantize_step = self._quantizer.bind_batch(queries)
        prefix_quantizer = self._encoder.quantizer
        prefix_codes = prefix_quantizer.allocate_codes(len(queries.values))
        steps = [quantize_step, *self._encoder.bind_encoding(full_batch.quantized, prefix_codes)]
        batch = prefix_quantizer.wrap_codes(prefix_codes, queries)
        reranker = CascadeReranker(
            rows, self._row_codes, self._code_indices, self._first_id, full_batch.quantized
        )
        candidate_count = self._count_candidates(collector)
        if candidate_count:
            return steps + self._bind_estimation(reranker, batch, collector, candidate_count)
        _, scan_steps = self._scanner.bind_scan(reranker, batch, collector)
        return [*steps, partial(add_code_errors, reranker.query_codes, prefix_codes), *scan_steps]

    def set_effort(self, effort: float) -> Self:
        """Return a copy that scans fewer lists, and reranks fewer rows, the lower `effort` is."""
        structure = super().set_effort(effort)
        structure._estimating_scanner = structure._drop_errors()
        return structure

    def _drop_errors(self) -> ListScanner:
        """Return a scanner that takes the distances between codes as estimates, not as bounds."""
        scanner = self._scanner
        terms = scanner.prefilter.tiles.terms.copy()
        terms[:, ERROR] = 0
        tiles = scanner.prefilter.tiles._replace(terms=terms)
        prefilter = scanner.prefilter._replace(
            metric=Euclidean(), coordinate_scale=1.0, tiles=tiles
        )
        lists = scanner.lists._replace(max_errors=np.zeros_like(scanner.lists.max_errors))
        return replace(scanner, prefilter=prefilter, lists=lists)

    def _count_candidates(self, collector: Collector) -> int:
        """Return the number of rows to select by their prefixes, or 0 to rerank all that pass."""
        effort = self._scanner.lists.pruning_factor
        if effort == 1 or isinstance(collector, RadiusCollector):
            return 0
        count = self._params.count_candidates(collector.k, effort)
        return count if count <= MAX_CANDIDATES + MAX_CANDIDATES_PER_NEIGHBOR * collector.k else 0

    def _bind_estimation(
        self, reranker: CascadeReranker, batch: QueryBatch, collector: Collector, count: int
    ) -> list[Step]:
        """Return the steps that select `count` rows by their prefixes, and rerank them."""
        assert not isinstance(collector, RadiusCollector)
        effort = self._scanner.lists.pruning_factor
        candidates = _allocate_candidates(len(batch.queries.values), count, collector.row_filter)
        order, scan_steps = self._estimating_scanner.bind_scan(PrefixEstimator(), batch, candidates)
        metric, instruction_set, _, _ = self._scanner.prefilter
        refine = partial(refine_candidates, instruction_set, reranker, order, candidates)
        push = partial(push_candidates, metric, reranker.rows, batch.queries, order, candidates)
        return [
            partial(batch.quantized.terms[:, ERROR].fill, 0),
            partial(candidates.counts.fill, 0),
            partial(candidates.thresholds.fill, np.inf),
            *scan_steps,
            partial(refine, collector.k, max(MIN_ERROR_FACTOR, effort**3)),
            partial(push, collector),
        ]


def _allocate_candidates(n_queries: int, k: int, row_filter: RowFilter) -> CandidateBuffer:
    capacity = (k + k // 2) // TILE_SIZE * TILE_SIZE + TILE_SIZE
    return CandidateBuffer(
        k,
        row_filter,
        estimates=np.empty((n_queries, capacity), np.float32),
        row_ids=np.empty((n_queries, capacity), np.int64),
        counts=np.empty(n_queries, np.int64),
        thresholds=np.empty(n_queries, np.float32),
    )


def _map_code_indices(row_ids: Int64Array) -> Int64Array:
    """Return `CascadeReranker.code_indices`."""
    id_count = row_ids[-1] - row_ids[0] + 1
    if id_count == len(row_ids):
        return np.empty(0, np.int64)
    code_indices = np.zeros(id_count, np.int64)
    code_indices[row_ids - row_ids[0]] = np.arange(len(row_ids))
    return code_indices
