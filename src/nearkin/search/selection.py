"""The result of planning, and the comparison of structures by their estimated cost."""

from typing import NamedTuple

from nearkin.kernels.distance import KernelMetric
from nearkin.search.cost_model import Cost, Workload
from nearkin.search.recall_tuner import RecallTuner
from nearkin.search.structures.base import IndexStructure, StructureClass
from nearkin.search.structures.registry import STRUCTURES


# A named tuple, because a frozen dataclass would slow the first search of a tiny index.
class Selection(NamedTuple):
    """The structure that serves one type of request on one segment."""

    structure_class: StructureClass  # The class that the segment must keep built.
    structure: IndexStructure
    cycles_per_query: float
    tuner: RecallTuner | None = None  # The source of `structure`, if `recall` sets its effort.


def list_candidates(
    requested: list[StructureClass], metric: KernelMetric, is_exact: bool
) -> list[StructureClass]:
    """Return the requested structures that qualify, or if none does, all that qualify."""
    for structure_classes in (requested, STRUCTURES):
        candidates = [
            cls
            for cls in structure_classes
            if cls.is_exact == is_exact and cls.supports_metric(metric)
        ]
        if candidates:
            break
    return candidates


def find_cheapest(
    workload: Workload, candidates: list[StructureClass], max_cycles: float
) -> tuple[StructureClass, Cost] | None:
    """Return the candidate with the lowest total cost, if that is below `max_cycles`."""
    cheapest = None
    for structure_class in candidates:
        cost = structure_class.estimate_cost(workload, max_cycles)
        total_cycles = cost.compute_total(workload.query_count)
        if total_cycles < max_cycles:
            cheapest = structure_class, cost
            max_cycles = total_cycles
    return cheapest
