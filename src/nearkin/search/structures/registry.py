"""The index structures that `algorithm` can name and the planner can select."""

from nearkin.kernels.distance import KernelMetric
from nearkin.search.algorithms import Algorithm, AlgorithmParams
from nearkin.search.structures.base import StructureClass
from nearkin.search.structures.brute_force import BruteForce
from nearkin.search.structures.cascade import Cascade
from nearkin.search.structures.graph import NavigableGraph
from nearkin.search.structures.ivf import InvertedFile
from nearkin.search.structures.lsh import HashTables
from nearkin.search.structures.scan import QuantizedScan
from nearkin.search.structures.tree import BallTreeStructure, KDTreeStructure

# The first is the baseline: it is exact, supports every metric, and costs nothing to build. Costs
# are estimated in this order, so cheap estimates come early and bound the expensive ones.
STRUCTURES: list[StructureClass] = [
    BruteForce,
    QuantizedScan,
    Cascade,
    KDTreeStructure,
    InvertedFile,
    BallTreeStructure,
    HashTables,
    NavigableGraph,
]
_ALIASES = {"cells": "ivf"}


def get_baseline_structure() -> StructureClass:
    """Return the structure that is used when no other would amortize its build."""
    return STRUCTURES[0]


def list_algorithm_names() -> tuple[str, ...]:
    """Return the strings that `algorithm` accepts."""
    return "auto", *dict.fromkeys(cls.algorithm_name for cls in STRUCTURES), *_ALIASES


def find_structures(algorithm: Algorithm) -> list[StructureClass]:
    """Return the structures that `algorithm` requests. "auto" requests none."""
    name = algorithm if isinstance(algorithm, str) else algorithm.algorithm_name
    name = _ALIASES.get(name, name)
    return [] if name == "auto" else [cls for cls in STRUCTURES if cls.algorithm_name == name]


def resolve_algorithm(algorithm: Algorithm) -> Algorithm:
    """Validate `algorithm`, and replace a name with its default parameters, if it has any."""
    if isinstance(algorithm, str) and algorithm == "auto":
        return algorithm
    if isinstance(algorithm, str | AlgorithmParams) and (requested := find_structures(algorithm)):
        default_params = requested[0].default_params
        return default_params if isinstance(algorithm, str) and default_params else algorithm
    param_classes = dict.fromkeys(
        f"{type(cls.default_params).__name__}(...)" for cls in STRUCTURES if cls.default_params
    )
    options = ", ".join([*list_algorithm_names(), *param_classes])
    raise ValueError(f"Unknown algorithm {algorithm!r}. Use one of {options}.")


def resolve_recall(algorithm: Algorithm, recall: float) -> float:
    """Return the target recall: `recall` if it is below 1, or else the default of `algorithm`."""
    if recall < 1:
        return recall
    return min((cls.default_recall for cls in find_structures(algorithm)), default=1.0)


def check_metric_support(requested: list[StructureClass], metric: KernelMetric) -> None:
    """Raise ValueError if structures are requested, and none of them supports `metric`."""
    if requested and not any(cls.supports_metric(metric) for cls in requested):
        raise ValueError(
            f'algorithm="{requested[0].algorithm_name}" supports {requested[0].supported_metrics}. '
            'For this metric, use algorithm="auto" or "brute".'
        )
