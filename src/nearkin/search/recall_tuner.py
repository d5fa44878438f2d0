"""The effort of one structure for one k, which follows the queries that it serves."""

from nearkin.search.cost_model import Workload
from nearkin.search.effort_search import Calibration, compute_recalls, find_min_effort
from nearkin.search.query_monitor import MIN_LATE_COUNT, MonitorState, QueryMonitor
from nearkin.search.request import SearchRequest
from nearkin.search.results import Neighbors
from nearkin.search.sample_search import search_queries
from nearkin.search.structures.base import IndexStructure

PILOT_SIZE = 192  # The queries that test an effort. Only a calibration uses the whole sample.
MIN_MEASURED_COUNT = 32  # Fewer queries reveal only a large shortfall.
EXACT = Calibration(effort=1.0, recall=1.0)


class RecallTuner:
    """Raises the effort when served queries miss the target. The caller holds the planning lock.

    Attributes
    ----------
    structure : IndexStructure
        The structure to search. It is replaced when the effort changes.
    calibration : Calibration
        Its effort, and the recall that was last measured with it.
    min_calibration : Calibration
        The effort that a verification tries first. It never falls, so earlier types of queries
        keep their recall. A small sample needs a wide margin, so its effort does not enter here.
    monitor : QueryMonitor
        The queries that it has served.
    """

    def __init__(
        self, tunable: IndexStructure, calibration: Calibration, monitor: QueryMonitor
    ) -> None:
        self._tunable = tunable
        self.min_calibration = self.calibration = calibration
        self.structure = tunable.set_effort(calibration.effort)
        self.monitor = monitor

    def get_state(self) -> tuple[Calibration, MonitorState]:
        """Return what a model file keeps. A tuner that fell back to exact search starts again."""
        if self.calibration is EXACT:
            return self.min_calibration, MonitorState()
        return self.calibration, self.monitor.state

    def verify_recall(self, exact: IndexStructure, workload: Workload) -> None:
        """Measure the recall on the queries of `workload`, and calibrate again if it is too low."""
        if self.monitor.has_restarted and self.calibration is not EXACT:
            self.min_calibration = self.calibration
        self.monitor.has_restarted = False
        calibration = self._calibrate_effort(exact, workload)
        if calibration.effort != self.calibration.effort:
            is_exact = calibration is EXACT
            self.structure = exact if is_exact else self._tunable.set_effort(calibration.effort)
        self.calibration = calibration
        if workload.request.n_queries >= MIN_LATE_COUNT and calibration is not EXACT:
            self.min_calibration = calibration

    def _calibrate_effort(self, exact: IndexStructure, workload: Workload) -> Calibration:
        def search_sample(
            structure: IndexStructure, request: SearchRequest = workload.request
        ) -> Neighbors:
            return search_queries(structure, workload.rows, request, workload.transform_queries)

        min_effort = self.min_calibration.effort
        target = workload.recall
        pilot = workload.request.select_queries(slice(PILOT_SIZE))
        expected = search_sample(exact, pilot)
        actual = search_sample(self._tunable.set_effort(min_effort), pilot)
        recall = float(compute_recalls(actual, expected).mean())
        if pilot.n_queries >= MIN_MEASURED_COUNT:
            if recall >= target:
                return Calibration(min_effort, recall)
        elif recall >= target - (target * (1 - target) / pilot.n_queries) ** 0.5:
            return self.min_calibration
        if workload.request.n_queries > PILOT_SIZE:
            expected = search_sample(exact)
        return find_min_effort(self._tunable, search_sample, expected, target, min_effort) or EXACT
