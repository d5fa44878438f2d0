"""The step after an approximate search, which records its queries and verifies their recall."""

from nearkin.core.array_types import Float64Array
from nearkin.core.locks import ForkSafeLock
from nearkin.kernels.collectors import RowFilter
from nearkin.kernels.distance import DenseRows
from nearkin.search.backends.base import SearchBackend
from nearkin.search.executor import Review
from nearkin.search.planner import Planner
from nearkin.search.request import RowBatch, SearchRequest
from nearkin.search.selection import Selection


def create_review(
    backend: SearchBackend,
    planning_lock: ForkSafeLock,
    rows: DenseRows,
    request: SearchRequest,
    plans: list[tuple[Planner, Selection]],
) -> Review:
    """Return `SearchPlan.review` for the selections that serve `request` and its replays."""
    tuned = [
        (planner, selection.tuner, selection.structure)
        for planner, selection in plans
        if selection.tuner
    ]

    def review_result(queries: RowBatch, distances: Float64Array, row_filter: RowFilter) -> bool:
        is_valid = True
        min_recall = 1.0
        for planner, tuner, structure in tuned:
            if tuner.monitor.record_queries(queries, distances, row_filter):
                with planning_lock:
                    planner.recall_planner.verify_recall(tuner, rows, request)
            if tuner.structure is not structure:
                is_valid = False
            if tuner.calibration.recall < min_recall:
                min_recall = tuner.calibration.recall
        backend.measured_recall = min_recall
        return is_valid

    return review_result
