"""Selection of the index structure that serves a request, from those in the registry.

All exact structures give the same results, so the selection among them affects only time.
"""

import math
from functools import cached_property, partial

from nearkin.kernels.distance import DenseRows
from nearkin.search.cost_model import MIN_BUILD_CYCLES, Cost, Workload, estimate_top_k_cycles
from nearkin.search.recall_planner import QueryType, RecallPlanner
from nearkin.search.request import SearchRequest
from nearkin.search.segments import Segment
from nearkin.search.selection import Selection, find_cheapest, list_candidates
from nearkin.search.structures.base import StructureClass
from nearkin.search.structures.registry import find_structures, get_baseline_structure

MIN_BATCH_SIZE = 8  # Fewer queries cannot share memory reads, so they get their own selection.
REPLAN_GROWTH_FACTOR = 4  # A selection expires when the query count has grown this much.

# k, the binary exponent of the largest radius, whether the batch is small, and what else affects
# the recall.
type _RequestKey = tuple[int | None, int | None, bool, QueryType | None]


class Planner:
    """Builds a structure over a segment once the queries so far would have amortized it."""

    def __init__(self, segment: Segment, requested: list[StructureClass], recall: float) -> None:
        self.segment = segment
        self._recall = recall
        self._requested = requested  # The structures that `algorithm` names: none for "auto".
        self._query_counts: dict[_RequestKey, int] = {}
        # Each selection, with the query count up to which it is valid.
        self._selections: dict[_RequestKey, tuple[float, Selection]] = {}

    @cached_property
    def recall_planner(self) -> RecallPlanner:
        """The planner of approximate searches, which most indexes never need."""
        # Beside an approximate structure, exact search only measures the recall. A scan does that
        # in the least memory.
        is_approximate = self._requested and not self._requested[0].is_exact
        exact_classes = find_structures("brute") if is_approximate else self._requested
        select_exact = partial(_select_exact, exact_classes)
        return RecallPlanner(self.segment, self._requested, self._recall, select_exact)

    def select_structure(self, rows: DenseRows, request: SearchRequest) -> Selection:
        """Count the queries of `request`, and return the cached selection or a new one."""
        n_queries = request.n_queries
        radii = request.radii
        radius_exponent = None if radii is None else math.frexp(radii.max(initial=0))[1]
        query_type = None if self._recall == 1 else QueryType.from_request(request)
        key = request.k, radius_exponent, n_queries < MIN_BATCH_SIZE, query_type
        query_count = self._query_counts.get(key, 0) + n_queries + request.replayed_query_count
        self._query_counts[key] = query_count
        valid_until, selection = self._selections.get(key, (-1, None))
        if selection is None or query_count > valid_until:
            workload = Workload(self.segment, rows, request, query_count, self._recall)
            # Only a top-k search with no radius may be approximate.
            selection = self._select_approximate(workload) if radii is None else None
            selection = selection or _select_exact(self._requested, workload)
            self._selections[key] = REPLAN_GROWTH_FACTOR * query_count, selection
            self.release_structures()
        if selection.tuner:
            return selection._replace(structure=selection.tuner.structure)
        return selection

    def release_structures(self) -> None:
        """Free the structures that were built only to estimate a cost or to measure a recall."""
        structure_classes = [cached.structure_class for _, cached in self._selections.values()]
        if self._recall < 1:
            structure_classes += self.recall_planner.list_tuned_classes()
        self.segment.retain_structures(structure_classes)

    def _select_approximate(self, workload: Workload) -> Selection | None:
        """Return None unless `recall` < 1, or `algorithm` asks for an approximate search."""
        if self._recall < 1:
            return self.recall_planner.select_structure(workload)
        algorithm = self.segment.algorithm
        effort = 1.0 if isinstance(algorithm, str) else algorithm.effort
        if effort == 1 and (not self._requested or self._requested[0].is_exact):
            return None
        selection = _select_requested(workload, self._requested[0])
        if effort == 1:
            return selection
        return selection._replace(structure=selection.structure.set_effort(effort))


def _select_exact(requested: list[StructureClass], workload: Workload) -> Selection:
    baseline = get_baseline_structure()
    cost = baseline.estimate_cost(workload, math.inf)
    total_cycles = cost.compute_total(workload.query_count)
    if total_cycles < MIN_BUILD_CYCLES or workload.defer_compilation(total_cycles):
        return _create_selection(workload, baseline, cost)
    if requested and requested[0].is_exact and baseline not in requested:
        # The last structure of a name serves any rows, and the others only where they pay.
        *variants, general = requested
        if variants and (cheapest := find_cheapest(workload, requested, total_cycles)):
            return _create_selection(workload, *cheapest)
        return _select_requested(workload, general)
    candidates = list_candidates(requested, workload.metric, is_exact=True)
    candidates = [cls for cls in candidates if cls is not baseline]
    cheapest = find_cheapest(workload, candidates, total_cycles)
    return _create_selection(workload, *(cheapest or (baseline, cost)))


def _create_selection(workload: Workload, structure_class: StructureClass, cost: Cost) -> Selection:
    top_k_cycles = estimate_top_k_cycles(
        workload.metric, workload.n_features, workload.request.k or 10
    )
    structure = workload.get_structure(structure_class)
    return Selection(structure_class, structure, cost.cycles_per_query + top_k_cycles)


def _select_requested(workload: Workload, structure_class: StructureClass) -> Selection:
    """Select the structure that `algorithm` names, whatever it costs."""
    structure = workload.get_structure(structure_class)
    return Selection(structure_class, structure, structure_class.guess_query_cycles(workload))
