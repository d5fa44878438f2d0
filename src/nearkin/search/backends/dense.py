"""The backend for a dense array in memory."""

import copy
from typing import Self

import numpy as np

from nearkin.core.array_types import Int64Array, MatrixLike, NumericArray
from nearkin.core.buffers import append_rows, as_read_only
from nearkin.core.locks import ForkSafeLock
from nearkin.core.validation import MAX_FEATURES, validate_dense_batch
from nearkin.kernels.collectors import Collector, RowFilter
from nearkin.kernels.distance import DenseRows, InnerProduct
from nearkin.search.algorithms import Algorithm
from nearkin.search.backends.base import CollectorBackend
from nearkin.search.cost_model import MIN_BUILD_CYCLES, estimate_distance_cycles
from nearkin.search.executor import BoundSearch, SearchPlan, count_row_parts
from nearkin.search.metrics import TransformedMetric
from nearkin.search.planner import Planner
from nearkin.search.recall_review import create_review
from nearkin.search.request import RowBatch, SearchRequest
from nearkin.search.segment_list import SegmentList
from nearkin.search.steps import Step, run_steps
from nearkin.search.structures.base import IndexStructure
from nearkin.search.structures.brute_force import BruteForce
from nearkin.search.subset_planner import get_subset_planner, remove_subset

MAX_CHUNK_VALUES = 2**22  # The query values that one thread holds as float64.


class DenseBackend(CollectorBackend):
    """Searches each segment of its rows with the structure that the segment's planner selects."""

    def __init__(
        self, points: NumericArray, metric: TransformedMetric, algorithm: Algorithm, recall: float
    ) -> None:
        if points.shape[1] > MAX_FEATURES:
            raise ValueError(
                f"points has {points.shape[1]:,} columns, but the maximum is {MAX_FEATURES:,}."
            )
        self._segments = SegmentList(metric, algorithm, recall)
        self.metric = metric
        self.has_signed_distances = isinstance(metric.kernel_metric, InnerProduct)
        self.allows_exact_scan = recall == 1 and algorithm in ("auto", "brute")
        self.measured_recall = None
        self._recall = recall
        self._is_unplanned = self.allows_exact_scan
        # Backends from `append_rows` share it, as they share the segments.
        self._planning_lock = ForkSafeLock()
        self._set_rows(points, metric.transform_rows(points))

    def _set_rows(self, points: NumericArray, rows: DenseRows) -> None:
        self._point_buffer = points
        self._points = as_read_only(points)
        self.rows = rows

    @property
    def points(self) -> NumericArray:
        return self._points

    def validate_batch(self, X: MatrixLike, name: str) -> NumericArray:
        return validate_dense_batch(X, self._points.shape[1], name)

    def append_rows(self, rows: RowBatch) -> Self:
        values, inverse_norms = self.rows
        new_rows = self.metric.transform_rows(rows.copy())
        points = append_rows(self._point_buffer, rows)
        values = points if values is self._point_buffer else append_rows(values, new_rows.values)
        if len(inverse_norms):
            inverse_norms = append_rows(inverse_norms, new_rows.inverse_norms)
        backend = copy.copy(self)
        backend._segments = copy.copy(self._segments)
        backend._set_rows(points, DenseRows(values, inverse_norms))
        return backend

    def plan_search(self, request: SearchRequest) -> SearchPlan:
        if self._is_unplanned:
            self._is_unplanned = False
            if plan := self._plan_first_search(request):
                return plan
        with self._planning_lock:
            planners, planned_request = self._list_planners(request)
            selections = [
                planner.select_structure(self.rows, planned_request) for planner in planners
            ]
        structures = [selection.structure for selection in selections]
        cycles_per_query = 1 + sum(selection.cycles_per_query for selection in selections)
        plan = self._create_plan(structures, cycles_per_query)
        if self._recall < 1 and request.radii is None and selections:
            plans = list(zip(planners, selections, strict=True))
            # The planners have counted its queries.
            repeated = request._replace(replayed_query_count=-request.n_queries)
            plan = plan._replace(
                review=create_review(self, self._planning_lock, self.rows, planned_request, plans),
                replan=lambda: self.plan_search(repeated),
            )
        if (part_count := count_row_parts(request, cycles_per_query)) == 1:
            return plan
        # The first segment has most of the rows. The others go with its last part.
        *leading_parts, last_part = structures[0].split_rows(part_count)
        if not leading_parts:
            return plan
        groups = [*([part] for part in leading_parts), [last_part, *structures[1:]]]
        parts = tuple(self._create_plan(group, cycles_per_query) for group in groups)
        return plan._replace(bind=None, parts=parts)

    def _plan_first_search(self, request: SearchRequest) -> SearchPlan | None:
        """Return brute force for a search that takes less time than the planner would."""
        n_samples, n_features = self._points.shape
        metric = self.metric.kernel_metric
        cycles_per_query = n_samples * estimate_distance_cycles(metric, n_features)
        if request.n_queries * cycles_per_query >= MIN_BUILD_CYCLES:
            return None
        return self._create_plan([BruteForce(metric, np.arange(n_samples))], cycles_per_query)

    def _create_plan(self, structures: list[IndexStructure], cycles_per_query: float) -> SearchPlan:
        def list_steps(queries: DenseRows, collector: Collector) -> list[Step]:
            return [
                step
                for structure in structures
                for step in structure.bind_search(self.rows, queries, collector)
            ]

        def collect_chunk(X: RowBatch, collector: Collector) -> None:
            run_steps(list_steps(self.metric.transform_queries(X), collector))

        def bind_chunk(X: RowBatch, collector: Collector) -> BoundSearch:
            queries = self.metric.transform_queries(X)
            return BoundSearch(
                self.metric.create_query_loader(queries), list_steps(queries, collector)
            )

        # A small index is cheap to read again, so the cache is better spent on fewer queries.
        chunk_values = min(MAX_CHUNK_VALUES, max(2**16, 8 * self._points.size))
        max_chunk_size = max(1, chunk_values // self._points.shape[1])
        return SearchPlan(collect_chunk, cycles_per_query, max_chunk_size, bind_chunk)

    def store_structures(
        self, row_filter: RowFilter, retained: Int64Array | None, n_jobs: int | None
    ) -> object | None:
        with self._planning_lock:
            return self._segments.store_graphs(self.rows, row_filter, retained, n_jobs)

    def restore_structures(self, stored: object, row_filter: RowFilter) -> None:
        self._segments.restore_graphs(stored, self.rows, row_filter)

    def get_merged_structure[Structure: IndexStructure](
        self, structure_class: type[Structure], row_filter: RowFilter, n_jobs: int | None
    ) -> Structure:
        """Return one structure over exactly the active rows. There must be at least one."""
        with self._planning_lock:
            segment = self._segments.merge_segments(len(self._points), row_filter)
            return segment.get_structure(structure_class, self.rows, n_jobs)

    def _list_planners(self, request: SearchRequest) -> tuple[list[Planner], SearchRequest]:
        """Return the planners that cover the rows of `request`, and the request as they see it."""
        subset = request.subset
        if subset is None or not subset.is_small:
            return self._segments.list_planners(len(self._points), request.row_filter), request
        if not subset.size:
            return [], request
        planner = get_subset_planner(subset, request, self.metric, self._recall)
        return [planner], remove_subset(request)
