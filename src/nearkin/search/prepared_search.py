"""Replay of small, frequent searches, without planning, allocation or Numba's type dispatch.

Together those take ten times as long as the search of a single query.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from nearkin.core.array_types import Int64Array, NumericArray
from nearkin.core.parallel import map_in_threads, resolve_thread_count
from nearkin.kernels.jit import bind_signature
from nearkin.search.backends.base import CollectorBackend
from nearkin.search.exclusions import attach_excluded_matrix
from nearkin.search.executor import SearchPlan
from nearkin.search.operations import FIND_NEAREST, Operation
from nearkin.search.request import SearchRequest
from nearkin.search.results import merge_nearest

MIN_CALLS_TO_PREPARE = 8
MAX_PREPARED_SEARCHES = 16  # Per thread and snapshot.
MAX_PREPARED_VALUES = 2**15  # In the queries and their results.


class PreparedSearch[Result]:
    """One thread's calls of one operation, with one k, and one shape and dtype of queries."""

    def __init__(
        self, operation: Operation[Result], excluded_shape: tuple[int, ...] | None
    ) -> None:
        self._operation = operation
        self._excluded_ids = None if excluded_shape is None else np.empty(excluded_shape, np.int64)
        self._excluded_shape = excluded_shape
        self._parts: list[PreparedSearch[Result]] = []  # One for each of the plan's `parts`.
        self._call_count = 0
        self._granted_replays = 0
        self.remaining_replays = 0

    def replay(
        self, queries: NumericArray, radius: float, excluded_ids: Int64Array | None
    ) -> Result | None:
        """Run the bound steps. Return None if `queries` is invalid, or the result is not final."""
        if self._parts:
            return self._replay_parts(queries, excluded_ids)
        if not self._load_queries(queries):
            return None
        self.remaining_replays -= 1
        if self._set_radius:
            self._set_radius(radius)
        if excluded_ids is not None and self._excluded_ids is not None:
            self._excluded_ids[...] = excluded_ids
            self._excluded_ids.sort()
        for step in self._steps:
            step()
        result = self._copy_result()
        if self._review is None:
            return result
        row_filter = self._row_filter
        if excluded_ids is not None:  # The review keeps the filter, and the buffer is reused.
            row_filter = row_filter._replace(excluded_ids=row_filter.excluded_ids.copy())
        is_final = self._review(queries, result[0], row_filter)  # type: ignore[index]
        return result if is_final else None

    def _replay_parts(self, queries: NumericArray, excluded_ids: Int64Array | None) -> Any:
        self.remaining_replays -= 1
        thread_count = resolve_thread_count(self._n_jobs)  # A limit may have been set since.
        results: list[Any] = map_in_threads(
            lambda part: part.replay(queries, 0, excluded_ids), self._parts, thread_count
        )
        return results[0] and merge_nearest(results, results[0].indices.shape[1])

    def execute(self, backend: CollectorBackend, request: SearchRequest) -> Result:
        """Plan and run `request`, and prepare its replay if such calls are frequent."""
        if replay_count := self._end_replays():
            request = request._replace(replayed_query_count=replay_count * request.n_queries)
        plan = backend.plan_search(request)
        self._call_count += 1
        if self._call_count >= MIN_CALLS_TO_PREPARE:
            self._prepare_replays(plan, request)
        return self._operation.execute(plan, request)

    def _end_replays(self) -> int:
        """Return the number of replays. If one failed, the calls are counted from 0 again."""
        replay_count = self._granted_replays - self.remaining_replays
        self._call_count = 0 if self.remaining_replays else self._call_count + replay_count
        self._granted_replays = self.remaining_replays = 0
        return replay_count

    def _prepare_replays(self, plan: SearchPlan, request: SearchRequest) -> None:
        value_count = request.n_queries * (request.queries.shape[1] + (request.k or 0))
        if value_count > MAX_PREPARED_VALUES:
            return
        if plan.bind and plan.is_single_chunk(request):
            self._parts = []
            self._bind_plan(plan, request)
        elif plan.parts and self._operation is FIND_NEAREST and plan.review is None:
            self._n_jobs = request.n_jobs
            self._parts = [self._prepare_part(part, request) for part in plan.parts]
        else:
            return
        # Replays expire, so that the planner can switch to a structure that more calls amortize.
        self._granted_replays = self.remaining_replays = 3 * self._call_count

    def _prepare_part(self, plan: SearchPlan, request: SearchRequest) -> "PreparedSearch[Result]":
        part = PreparedSearch(self._operation, self._excluded_shape)
        # Steps are bound to their thread's scratch space, so each part needs a thread of its own.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(part._bind_plan, plan, request).result()
        return part

    def _bind_plan(self, plan: SearchPlan, request: SearchRequest) -> None:
        assert plan.bind is not None
        if self._excluded_ids is not None:
            row_filter = attach_excluded_matrix(request.row_filter, self._excluded_ids)
            request = request._replace(row_filter=row_filter)
        output = self._operation.create_reusable_collector(request)
        self._load_queries, search_steps = plan.bind(request.queries, output.collector)
        self._steps = [bind_signature(step) for step in output.list_all_steps(search_steps)]
        self._set_radius = output.set_radius
        self._review = plan.review
        self._row_filter = request.row_filter
        self._copy_result = output.copy_result


class PreparedSearchCache(threading.local):
    """The prepared searches of a snapshot. They own buffers, so each thread has its own."""

    def get_search[Result](
        self,
        operation: Operation[Result],
        queries: object,
        k: int | None,
        radius: object,
        excluded_shape: tuple[int, ...] | None = None,
    ) -> PreparedSearch[Result] | None:
        """Return the prepared search for these arguments, or None if they cannot be replayed."""
        if type(queries) is not np.ndarray:
            return None
        if operation is not FIND_NEAREST and not (
            k is None and isinstance(radius, float | int) and radius >= 0
        ):
            return None
        searches: dict[Any, PreparedSearch[Result]] = self.__dict__  # Local to this thread.
        key = operation, queries.shape, queries.dtype, k, excluded_shape
        if (search := searches.get(key)) is None and np.can_cast(queries.dtype, np.float64):
            if len(searches) >= MAX_PREPARED_SEARCHES:
                searches.clear()
            search = searches[key] = PreparedSearch(operation, excluded_shape)
        return search
