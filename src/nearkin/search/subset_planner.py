"""Planning for a filter that includes few rows, which are searched as a segment of their own."""

from weakref import WeakKeyDictionary

from nearkin.search.metrics import TransformedMetric
from nearkin.search.planner import MIN_BATCH_SIZE, Planner
from nearkin.search.request import NO_FILTER, SearchRequest
from nearkin.search.row_subsets import RowSubset
from nearkin.search.segments import Segment

# Most filters serve few queries, which would not amortize a build and a calibration of the recall.
MIN_APPROXIMATE_QUERIES = 2**14


class _SubsetPlanners:
    """The exact and the approximate planner of a subset, and the number of queries so far."""

    def __init__(self, segment: Segment, recall: float) -> None:
        self.exact = Planner(segment, [], 1.0)
        self.approximate = self.exact if recall == 1 else Planner(segment, [], recall)
        self.query_count = 0


# A subset belongs to one backend, whose planning lock guards its entry.
_PLANNERS: WeakKeyDictionary[RowSubset, _SubsetPlanners] = WeakKeyDictionary()


def get_subset_planner(
    subset: RowSubset, request: SearchRequest, metric: TransformedMetric, recall: float
) -> Planner:
    """Count the queries of `request`, and return the planner for the nonempty `subset`."""
    if (planners := _PLANNERS.get(subset)) is None:
        segment = Segment(metric, subset.row_ids, "auto")
        planners = _PLANNERS[subset] = _SubsetPlanners(segment, recall)
    # Queries that cannot share their memory reads cost more, and so amortize a build sooner.
    weight = -(-MIN_BATCH_SIZE // request.n_queries)
    planners.query_count += weight * (request.n_queries + request.replayed_query_count)
    is_frequent = planners.query_count >= MIN_APPROXIMATE_QUERIES
    return planners.approximate if is_frequent else planners.exact


def remove_subset(request: SearchRequest) -> SearchRequest:
    """Return `request` as the planner of its subset sees it: every row there is included."""
    row_filter = request.row_filter._replace(is_included=NO_FILTER.is_included)
    return request._replace(row_filter=row_filter, subset=None)
