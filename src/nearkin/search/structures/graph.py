"""The navigable graph: an approximate search that visits a few dozen rows for each query."""

import copy
import math
import threading
from functools import partial
from typing import Self

import numpy as np

from nearkin.core.array_types import Int64Array
from nearkin.kernels.collectors import Collector, RadiusCollector
from nearkin.kernels.distance import (
    EUCLIDEAN_METRICS,
    DenseRows,
    Euclidean,
    InnerProduct,
    KernelMetric,
)
from nearkin.kernels.graph_frontier import Frontier
from nearkin.kernels.graph_query import QueryScratch
from nearkin.kernels.graph_search import GraphArrays, GraphScratch, search_graph
from nearkin.kernels.simd import TILE_SIZE
from nearkin.kernels.sort import allocate_pairs
from nearkin.search.algorithms import AlgorithmParams
from nearkin.search.cost_model import INFINITE_COST, Cost, Workload, estimate_distance_cycles
from nearkin.search.effort_search import MIN_EFFORT
from nearkin.search.metrics import EUCLIDEAN_METRIC_DESCRIPTION
from nearkin.search.steps import Step, run_steps
from nearkin.search.structures.base import IndexStructure
from nearkin.search.structures.graph_builder import build_graph, choose_axis_count
from nearkin.search.structures.instruction_sets import select_instruction_set
from nearkin.search.structures.workspace import allocate_aligned

# The stop ratio rises slowly over most efforts, because a step of 0.04 can double the hops.
MIN_STOP_RATIO = 0.75
STOP_RATIO_PER_DOUBLING = 0.0375
MAX_EXTRA_STOP_RATIO = 2.5  # For efforts near 1, which few features need.
# Past `MIN_HOP_LIMIT + HOP_LIMIT_PER_NEIGHBOR * k + n_samples / ROWS_PER_HOP` hops, a query is
# finished by brute force, which is then not much slower.
MIN_HOP_LIMIT = 1024
HOP_LIMIT_PER_NEIGHBOR = 8
ROWS_PER_HOP = 16
MIN_AUTOMATIC_SAMPLES = 10_000  # A scan of fewer rows is about as fast.


class NavigableGraph(IndexStructure):
    """Follows the edges whose quantized residuals point towards the query."""

    algorithm_name = "graph"
    supported_metrics = f"inner_product, {EUCLIDEAN_METRIC_DESCRIPTION}"
    is_exact = False
    is_tunable = True
    default_recall = 0.95

    def __init__(self, metric: KernelMetric, arrays: GraphArrays) -> None:
        self._metric = metric
        self._instruction_set = select_instruction_set(Euclidean())
        self.arrays = arrays
        self._thread_state = threading.local()

    @classmethod
    def supports_metric(cls, metric: KernelMetric) -> bool:
        return isinstance(metric, (*EUCLIDEAN_METRICS, InnerProduct))

    @classmethod
    def estimate_cost(cls, workload: Workload, max_cycles: float) -> Cost:
        if workload.n_samples < MIN_AUTOMATIC_SAMPLES:
            return INFINITE_COST
        axis_count = choose_axis_count(workload.n_features)
        row_cycles = 6e4 + axis_count * (1000 + workload.n_features / 4)
        build_cycles = 0 if workload.is_built(cls) else workload.n_samples * row_cycles
        return Cost(build_cycles, cls.guess_query_cycles(workload))

    @classmethod
    def guess_query_cycles(cls, workload: Workload) -> float:
        return _estimate_query_cycles(workload, visit_count=25 + 1.5 * (workload.request.k or 0))

    @classmethod
    def build(
        cls,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: Int64Array,
        params: AlgorithmParams | None,
        n_jobs: int | None,
    ) -> Self:
        return cls(metric, build_graph(metric, rows, row_ids, n_jobs))

    def search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> int:
        """Search, and return the number of visits."""
        return run_steps(self.bind_search(rows, queries, collector))

    def bind_search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> list[Step]:
        assert not isinstance(collector, RadiusCollector)
        scratch = self._get_scratch(collector.k)
        return [
            partial(
                search_graph,
                self._metric,
                self._instruction_set,
                rows,
                self.arrays,
                queries,
                collector,
                scratch,
            )
        ]

    def set_effort(self, effort: float) -> Self:
        """Return a copy that follows edges up to a multiple of the k-th distance."""
        structure = copy.copy(self)
        stop_ratio = (
            MIN_STOP_RATIO
            + STOP_RATIO_PER_DOUBLING * math.log2(effort / MIN_EFFORT)
            + MAX_EXTRA_STOP_RATIO * effort**2
        )
        structure.arrays = self.arrays._replace(stop_ratio=stop_ratio)
        return structure

    def probe_query_cycles(self, workload: Workload) -> float:
        queries, collector = workload.create_probe()
        visit_count = self.search(workload.rows, queries, collector)
        return _estimate_query_cycles(workload, visit_count / len(queries.values))

    def _get_scratch(self, k: int) -> GraphScratch:
        """Return this thread's scratch space. Allocating it takes longer than a single query."""
        scratch_by_k: dict[int, GraphScratch] = self._thread_state.__dict__  # type: ignore[assignment]
        max_k = 1 << k.bit_length()
        if max_k not in scratch_by_k:
            scratch_by_k[max_k] = _allocate_scratch(self.arrays, max_k)
        return scratch_by_k[max_k]


def _allocate_scratch(graph: GraphArrays, max_k: int) -> GraphScratch:
    hop_limit = MIN_HOP_LIMIT + HOP_LIMIT_PER_NEIGHBOR * max_k + graph.row_count // ROWS_PER_HOP
    frontier = Frontier(
        node_estimates=np.full(len(graph.blocks), np.inf, np.float32),
        hop_minima=np.full(hop_limit + TILE_SIZE, np.inf, np.float32),
        edge_estimates=allocate_aligned((hop_limit * TILE_SIZE,), np.float32),
        hop_nodes=np.empty(hop_limit, np.int64),
    )
    padded_length = -(-len(graph.projection.center) // TILE_SIZE) * TILE_SIZE
    axis_count = graph.projection.axes.shape[1]
    query = QueryScratch(
        values=np.zeros(padded_length + axis_count, np.float32),
        codes=np.empty(padded_length, np.int16),
        weights=np.empty(2 * axis_count, np.int8),
    )
    return GraphScratch(query, frontier, allocate_pairs(max_k))


def _estimate_query_cycles(workload: Workload, visit_count: float) -> float:
    axis_count = choose_axis_count(workload.n_features)
    distance_cycles = estimate_distance_cycles(workload.metric, workload.n_features)
    visit_cycles = 500 + 5 * axis_count + 2 * distance_cycles
    return workload.n_features * axis_count / 12 + visit_count * visit_cycles
