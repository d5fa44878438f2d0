"""Selection and calibration of the structure that serves a top-k search with `recall` below 1."""

from collections.abc import Callable
from typing import NamedTuple

from nearkin.kernels.collectors import RowFilter
from nearkin.kernels.distance import DenseRows
from nearkin.search.cost_model import Workload
from nearkin.search.effort_search import Calibration
from nearkin.search.query_monitor import MonitorState, QueryMonitor
from nearkin.search.recall_calibration import (
    MIN_APPROXIMATE_SAMPLES,
    calibrate_on_rows,
    choose_sample_size,
)
from nearkin.search.recall_tuner import RecallTuner
from nearkin.search.request import NO_IDS, SearchRequest
from nearkin.search.segments import Segment
from nearkin.search.selection import Selection, find_cheapest, list_candidates
from nearkin.search.structures.base import StructureClass

APPROXIMATE_SPEEDUP = 4  # The assumed gain over exact search, if a structure cannot probe its cost.
# A user who accepts a lower recall is assumed to make this many queries for each one so far.
EXPECTED_GROWTH_FACTOR = 4
MIN_ROWS_PER_NEIGHBOR = 20
MAX_MONITORED_QUERIES = 2048


class QueryType(NamedTuple):
    """The properties of a request, besides k, that may change the effort that it needs."""

    is_filtered: bool = False
    is_self_search: bool = False

    @classmethod
    def from_request(cls, request: SearchRequest) -> "QueryType":
        row_filter = request.row_filter
        is_filtered = request.subset is not None or len(row_filter.excluded_ranges) > 0
        return cls(is_filtered, len(row_filter.self_ids) > 0)


UNFILTERED_QUERIES = QueryType()


class _TunerKey(NamedTuple):
    structure_class: StructureClass
    k: int
    query_type: QueryType = UNFILTERED_QUERIES


def extract_removals(row_filter: RowFilter) -> RowFilter:
    """Return the part of `row_filter` that applies to every search."""
    return RowFilter(NO_IDS, row_filter.deletion_versions, row_filter.deletion_count)


class RecallPlanner:
    """The tuners of one segment. Batches and single queries share one if they share a structure."""

    def __init__(
        self,
        segment: Segment,
        requested: list[StructureClass],
        recall: float,
        select_exact: Callable[[Workload], Selection],
    ) -> None:
        self._segment = segment
        self._requested = requested
        self._recall = recall
        self._select_exact = select_exact
        # None means that no effort below 1 reaches the recall.
        self._tuners: dict[_TunerKey, RecallTuner | None] = {}
        # For each k, the selection among the exact structures. Estimating their costs is slow.
        self._defaults: dict[int, Selection] = {}
        # The approximate structures that proved slower than their estimates, with their k.
        self._rejected: set[tuple[StructureClass, int]] = set()

    def select_structure(self, workload: Workload) -> Selection | None:
        """Return the fastest structure that the queries so far amortize, or None to be exact."""
        if not self.is_above_min_size(k := workload.request.k or 0):
            return None
        if self._requested and not self._requested[0].is_exact:
            structure_class = self._requested[0]
            return self._tune_structure(
                structure_class, workload, structure_class.guess_query_cycles(workload)
            )
        if self._requested:
            return self._tune_exact_structure(workload)
        approximate = [
            cls
            for cls in list_candidates([], workload.metric, is_exact=False)
            if cls.is_tunable and (cls, k) not in self._rejected
        ]
        built = [cls for cls in approximate if workload.is_built(cls)]
        # A structure from a file serves alone, until the queries would amortize another.
        is_restored = built and not self._defaults
        if is_restored and EXPECTED_GROWTH_FACTOR * workload.query_count < workload.n_samples:
            return self._tune_structure(built[0], workload, built[0].guess_query_cycles(workload))
        selection = self._tune_exact_structure(workload)
        # One large batch says nothing about later ones.
        earlier_count = workload.query_count - workload.request.n_queries
        expected_count = EXPECTED_GROWTH_FACTOR * earlier_count + workload.request.n_queries
        expected = self._resize_workload(workload, expected_count)
        max_cycles = selection.cycles_per_query * expected.query_count
        if cheapest := find_cheapest(expected, approximate, max_cycles):
            structure_class, cost = cheapest
            challenger = self._tune_structure(structure_class, workload, cost.cycles_per_query)
            if challenger and challenger.cycles_per_query < selection.cycles_per_query:
                return challenger
            if not built:
                self._rejected.add((structure_class, k))
                self._tuners = {
                    key: tuner
                    for key, tuner in self._tuners.items()
                    if key.structure_class is not structure_class
                }
        return selection

    def is_above_min_size(self, k: int) -> bool:
        """Return whether the segment has enough rows for an approximate search to pay."""
        return len(self._segment.row_ids) >= max(MIN_APPROXIMATE_SAMPLES, MIN_ROWS_PER_NEIGHBOR * k)

    def list_tuned_classes(self) -> list[StructureClass]:
        """Return the structures that the segment must keep built."""
        return [key.structure_class for key, tuner in self._tuners.items() if tuner]

    def list_tuners(self, structure_class: StructureClass) -> dict[int, RecallTuner]:
        """Return the tuners of one structure for searches without a filter, by k."""
        return {
            key.k: tuner
            for key, tuner in self._tuners.items()
            if tuner and key == _TunerKey(structure_class, key.k)
        }

    def add_tuner(
        self,
        structure_class: StructureClass,
        k: int,
        calibration: Calibration,
        state: MonitorState,
        query_type: QueryType = UNFILTERED_QUERIES,
    ) -> None:
        """Start tuning a built structure from a known `calibration`."""
        capacity = min(choose_sample_size(self._recall, k), MAX_MONITORED_QUERIES)
        self._tuners[_TunerKey(structure_class, k, query_type)] = RecallTuner(
            self._segment.structures[structure_class], calibration, QueryMonitor(capacity, state)
        )

    def get_tuner(
        self, structure_class: StructureClass, rows: DenseRows, request: SearchRequest
    ) -> RecallTuner | None:
        """Return the tuner for `request`. A new one is calibrated on the stored rows."""
        k = request.k or 1
        if (base_key := _TunerKey(structure_class, k)) not in self._tuners:
            workload = Workload(
                self._segment,
                rows,
                request._replace(row_filter=extract_removals(request.row_filter), subset=None),
                choose_sample_size(self._recall, k),
                self._recall,
            )
            if not structure_class.is_exact:  # First, so that the peak memory is lower.
                workload.get_structure(structure_class)
            exact = self._select_exact(workload).structure
            if calibration := calibrate_on_rows(exact, structure_class, workload):
                workload.get_structure(structure_class)
                self.add_tuner(structure_class, k, calibration, MonitorState())
            else:
                self._tuners[base_key] = None
        query_type = QueryType.from_request(request)
        key = _TunerKey(structure_class, k, query_type)
        if key not in self._tuners and (base := self._tuners[base_key]):
            self.add_tuner(structure_class, k, base.min_calibration, MonitorState(), query_type)
        return self._tuners.get(key)

    def verify_recall(self, tuner: RecallTuner, rows: DenseRows, request: SearchRequest) -> None:
        """Verify `tuner` on its recent queries, unless another thread has just done so."""
        if (sample := tuner.monitor.take_sample(request)) is None:
            return
        structure_classes = list(self._segment.structures)
        workload = Workload(self._segment, rows, sample, sample.n_queries, self._recall)
        tuner.verify_recall(self._select_exact(workload).structure, workload)
        self._segment.retain_structures(structure_classes)

    def _tune_exact_structure(self, workload: Workload) -> Selection:
        """Return an exact structure at a lower effort. It is quick to build."""
        k = workload.request.k or 0
        if k not in self._defaults:
            exact = self._select_exact(self._resize_workload(workload, workload.n_samples))
            candidates = list_candidates(self._requested, workload.metric, is_exact=True)
            classes = [cls for cls in candidates if cls is exact.structure_class]
            classes += [cls for cls in candidates if cls.is_recall_fallback or self._requested]
            tunable_class = next((cls for cls in classes if cls.is_tunable), None)
            cycles_per_query = exact.cycles_per_query / APPROXIMATE_SPEEDUP
            tuned = None
            if tunable_class is not None:
                tuned = self._tune_structure(tunable_class, workload, cycles_per_query)
            self._defaults[k] = tuned or exact
            return self._defaults[k]
        structure_class, _, cycles_per_query, tuner = default = self._defaults[k]
        return (
            tuner and self._tune_structure(structure_class, workload, cycles_per_query)
        ) or default

    def _tune_structure(
        self, structure_class: StructureClass, workload: Workload, estimated_cycles: float
    ) -> Selection | None:
        if (tuner := self.get_tuner(structure_class, workload.rows, workload.request)) is None:
            return None
        cycles_per_query = tuner.structure.probe_query_cycles(workload) or estimated_cycles
        return Selection(structure_class, tuner.structure, cycles_per_query, tuner)

    def _resize_workload(self, workload: Workload, min_query_count: int) -> Workload:
        query_count = max(workload.query_count, min_query_count)
        return Workload(self._segment, workload.rows, workload.request, query_count, self._recall)
