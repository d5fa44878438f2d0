"""Brute force: nothing to build, so it is the cheapest for a few rows or a few queries."""

from functools import partial
from typing import Self

import numpy as np

from nearkin.core.array_types import Int64Array
from nearkin.kernels.brute_force import search_brute_force
from nearkin.kernels.collectors import BatchedTopKBuffer, Collector, TopKBuffer
from nearkin.kernels.distance import DenseRows, KernelMetric
from nearkin.search.algorithms import AlgorithmParams
from nearkin.search.compile_deferral import defer_compilation
from nearkin.search.cost_model import Cost, Workload, estimate_distance_cycles
from nearkin.search.steps import Step, run_steps
from nearkin.search.structures.base import IndexStructure

ROW_CHUNK_SIZE = 16


class BruteForce(IndexStructure):
    """Computes the exact distance of every pair."""

    algorithm_name = "brute"

    def __init__(self, metric: KernelMetric, row_ids: Int64Array) -> None:
        self._metric = metric
        self._row_ids = row_ids

    @classmethod
    def supports_metric(cls, metric: KernelMetric) -> bool:
        return True

    @classmethod
    def estimate_cost(cls, workload: Workload, max_cycles: float) -> Cost:
        distance_cycles = estimate_distance_cycles(workload.metric, workload.n_features)
        return Cost(0, workload.n_samples * distance_cycles)

    @classmethod
    def build(
        cls,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: Int64Array,
        params: AlgorithmParams | None,
        n_jobs: int | None,
    ) -> Self:
        return cls(metric, row_ids)

    def split_rows(self, part_count: int) -> list[Self]:
        return [type(self)(self._metric, ids) for ids in np.array_split(self._row_ids, part_count)]

    def search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> None:
        run_steps(self.bind_search(rows, queries, collector))

    def bind_search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> list[Step]:
        # Insertion takes about k² cycles for each query, and its kernel is needed anyway.
        if isinstance(collector, BatchedTopKBuffer) and defer_compilation(
            "batched_top_k", len(queries.values) * collector.k**2
        ):
            collector = TopKBuffer(collector.top_k, collector.k, collector.row_filter)
        term_sums = np.empty(ROW_CHUNK_SIZE)
        return [
            partial(
                search_brute_force, self._metric, rows, self._row_ids, queries, collector, term_sums
            )
        ]
