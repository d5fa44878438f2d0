"""The segments that cover the active rows of a dense index, and their stored form."""

from itertools import chain, compress

import numpy as np

from nearkin.core.array_types import Int64Array
from nearkin.core.validation import check_type
from nearkin.kernels.collectors import RowFilter
from nearkin.kernels.distance import DenseRows
from nearkin.search.algorithms import Algorithm
from nearkin.search.effort_search import Calibration
from nearkin.search.metrics import TransformedMetric
from nearkin.search.planner import Planner
from nearkin.search.query_monitor import MonitorState
from nearkin.search.recall_planner import extract_removals
from nearkin.search.request import NO_FILTER, SearchRequest, find_removed, list_active_rows
from nearkin.search.segments import Segment
from nearkin.search.stored_graphs import StoredCalibration, StoredGraph, StoredSegments
from nearkin.search.structures.graph import NavigableGraph
from nearkin.search.structures.registry import check_metric_support, find_structures

SEGMENT_SIZE_RATIO = 8
DEFAULT_CALIBRATED_K = 10  # For a graph that is saved before its first search.


class SegmentList:
    """Keeps each segment `SEGMENT_SIZE_RATIO` or more times as long as the next.

    Added rows start a new segment, and short segments are merged. So an addition leaves nearly all
    built structures in place, and a search visits only a few segments. A shallow copy is
    independent, but shares the planners. The caller holds the planning lock.
    """

    def __init__(self, metric: TransformedMetric, algorithm: Algorithm, recall: float) -> None:
        self._requested = find_structures(algorithm)
        check_metric_support(self._requested, metric.kernel_metric)
        self._metric = metric
        self._algorithm = algorithm
        self._recall = recall
        # The planner of each segment, with the row id that the segment stops before.
        self._segments: list[tuple[int, Planner]] = []
        self._compaction = NO_FILTER  # The removed rows that the segments leave out.

    def list_planners(self, n_samples: int, row_filter: RowFilter) -> list[Planner]:
        """Make the segments cover the active rows, and return the planners of the nonempty ones."""
        segments = self._segments
        # Removed rows stay in their segments, filtered out, until they number a third of the active
        # rows. A search that began before a compaction needs the compacted rows back.
        stale_count = row_filter.deletion_count - self._compaction.deletion_count
        is_recent = 0 <= 3 * stale_count <= n_samples - row_filter.deletion_count
        if not (is_recent and self._adopt_versions(row_filter)):
            segments = []
        if not segments or segments[-1][0] < n_samples:
            segments = list(segments)
            starts = [0, *(stop for stop, _ in segments)]
            while segments and starts[-1] - starts[-2] < SEGMENT_SIZE_RATIO * (
                n_samples - starts[-1]
            ):
                del segments[-1], starts[-1]
            if not segments:
                self._compaction = extract_removals(row_filter)
            row_ids = list_active_rows(self._compaction, starts[-1], n_samples)
            segments.append((n_samples, self._create_planner(row_ids)))
            self._segments = segments
        return [planner for _, planner in segments if len(planner.segment.row_ids)]

    def merge_segments(self, n_samples: int, row_filter: RowFilter) -> Segment:
        """Return one segment of exactly the active rows. There must be at least one."""
        planners = self.list_planners(n_samples, row_filter)
        if len(self._segments) > 1 or row_filter.deletion_count != self._compaction.deletion_count:
            self._segments = []
            planners = self.list_planners(n_samples, row_filter)
        return planners[0].segment

    def store_graphs(
        self,
        rows: DenseRows,
        row_filter: RowFilter,
        retained: Int64Array | None,
        n_jobs: int | None,
    ) -> StoredSegments | None:
        """Return the requested or built graphs, over the `retained` rows, or None without any."""
        is_requested = NavigableGraph in self._requested
        if not (is_requested or any(_has_graph(planner) for _, planner in self._segments)):
            return None
        n_samples = len(rows.values)
        self.list_planners(n_samples, row_filter)
        retained = np.arange(n_samples) if retained is None else retained
        planners = [planner for _, planner in self._segments]
        ks = {k for planner in planners for k in planner.recall_planner.list_tuners(NavigableGraph)}
        needs_graph = [is_requested or _has_graph(planner) for planner in planners]
        row_ids = [planner.segment.row_ids for planner in compress(planners, needs_graph)]
        if row_ids and not np.isin(np.concatenate(row_ids), retained, assume_unique=True).all():
            # The codes of an erased row would reveal it, and its node would need its values.
            self._segments = []
            self.list_planners(n_samples, row_filter)
            needs_graph = [True]
        request = SearchRequest(rows.values[:1], None, None, row_filter, n_jobs)
        graphs_by_stop: dict[int, StoredGraph | None] = {}
        for (stop, planner), is_needed in zip(self._segments, needs_graph, strict=True):
            for k in (sorted(ks) or [DEFAULT_CALIBRATED_K]) if is_needed else []:
                if planner.recall_planner.is_above_min_size(k):
                    planner.recall_planner.get_tuner(NavigableGraph, rows, request._replace(k=k))
            planner.release_structures()
            if stored_stop := int(retained.searchsorted(stop)):
                graph = _store_graph(planner, retained) if _has_graph(planner) else None
                graphs_by_stop.setdefault(stored_stop, graph)
        if not any(graphs_by_stop.values()):
            return None
        return StoredSegments(np.array(list(graphs_by_stop)), list(graphs_by_stop.values()))

    def restore_graphs(self, stored: object, rows: DenseRows, row_filter: RowFilter) -> None:
        """Validate a result of `store_graphs`, and make it the segments."""
        check_type(stored, "structures", StoredSegments)
        assert isinstance(stored, StoredSegments)
        check_metric_support([NavigableGraph], self._metric.kernel_metric)
        if self._recall == 1:
            raise ValueError("An exact index cannot have a stored graph.")
        n_samples, n_features = rows.values.shape
        if stored.stops[-1] != n_samples:
            raise ValueError(f"stops must end at the {n_samples} rows, got {stored.stops[-1]}.")
        self._compaction = extract_removals(row_filter)
        start = 0
        for stop, graph in zip(stored.stops.tolist(), stored.graphs, strict=True):
            row_ids = list_active_rows(row_filter, start, stop)
            if graph is None:
                planner = self._create_planner(row_ids)
            elif len(graph.center) != n_features:
                raise ValueError(f"center must have {n_features} values, got {len(graph.center)}.")
            elif not np.isin(row_ids, graph.row_ids, assume_unique=True).all():
                raise ValueError(f"The graph of the rows [{start}, {stop}) omits an active row.")
            else:
                planner = self._restore_planner(graph)
            self._segments = [*self._segments, (stop, planner)]
            start = stop

    def _adopt_versions(self, row_filter: RowFilter) -> bool:
        """Return whether `row_filter` removes the compacted rows. A sibling index's may not."""
        versions = self._compaction.deletion_versions
        deletion_count = self._compaction.deletion_count
        if not deletion_count or versions is row_filter.deletion_versions:
            return True
        compaction = extract_removals(row_filter)._replace(deletion_count=deletion_count)
        if not find_removed(compaction, np.flatnonzero(versions < deletion_count)).all():
            return False
        self._compaction = compaction
        return True

    def _create_planner(self, row_ids: Int64Array) -> Planner:
        segment = Segment(self._metric, row_ids, self._algorithm)
        return Planner(segment, self._requested, self._recall)

    def _restore_planner(self, graph: StoredGraph) -> Planner:
        planner = self._create_planner(np.array(graph.row_ids))
        structure = NavigableGraph(self._metric.kernel_metric, graph.to_arrays())
        planner.segment.structures[NavigableGraph] = structure
        for stored in graph.calibrations:
            planner.recall_planner.add_tuner(
                NavigableGraph, stored.k, Calibration(*stored[1:3]), MonitorState(*stored[3:])
            )
        return planner


def _has_graph(planner: Planner) -> bool:
    return NavigableGraph in planner.recall_planner.list_tuned_classes()


def _store_graph(planner: Planner, retained: Int64Array) -> StoredGraph:
    structure = planner.segment.structures[NavigableGraph]
    assert isinstance(structure, NavigableGraph)
    arrays = structure.arrays
    calibrations = [
        StoredCalibration._make(chain([k], *tuner.get_state()))
        for k, tuner in planner.recall_planner.list_tuners(NavigableGraph).items()
    ]
    return StoredGraph(
        arrays.blocks,
        retained.searchsorted(arrays.node_rows),
        arrays.row_count,
        arrays.entry_node,
        *arrays.projection,
        arrays.row_norm,
        calibrations,
    )
