"""The interface of an index structure. A new one is a subclass, and an entry in `registry.py`."""

from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar, Self

from nearkin.core.array_types import Int64Array
from nearkin.kernels.collectors import Collector
from nearkin.kernels.distance import DenseRows, KernelMetric
from nearkin.search.algorithms import AlgorithmParams
from nearkin.search.cost_model import Cost, Workload, estimate_top_k_cycles
from nearkin.search.steps import Step


class IndexStructure(ABC):
    """An immutable structure over some of an index's rows, which proposes candidate neighbors.

    The structure holds row ids, and each search passes it the rows. The collector applies the
    radius, the row filter and the order of ties.

    Attributes
    ----------
    algorithm_name : str
        The `algorithm` that requests this structure. If several structures share a name, the
        planner selects among them by cost.
    default_params : AlgorithmParams or None
        The parameters that the name stands for, if the structure has any.
    supported_metrics : str
        A description of the metrics that `supports_metric` accepts, for error messages.
    is_exact : bool
        Whether `search` finds every row that the collector would accept, unless `set_effort` was
        called. Other structures serve only top-k searches, by name or with `recall` below 1.
    is_tunable : bool
        Whether `set_effort` is implemented, so that `recall` can calibrate it.
    is_recall_fallback : bool
        Whether "auto" calibrates this structure if the cheapest exact one is not tunable.
    default_recall : float
        The target of a structure that is requested by name, without a `recall` below 1.
    """

    algorithm_name: ClassVar[str]
    default_params: ClassVar[AlgorithmParams | None] = None
    supported_metrics: ClassVar[str] = "every metric"
    is_exact: ClassVar[bool] = True
    is_tunable: ClassVar[bool] = False
    is_recall_fallback: ClassVar[bool] = False
    default_recall: ClassVar[float] = 1.0

    @classmethod
    @abstractmethod
    def supports_metric(cls, metric: KernelMetric) -> bool:
        """Return whether the structure can be built for `metric`."""

    @classmethod
    @abstractmethod
    def estimate_cost(cls, workload: Workload, max_cycles: float) -> Cost:
        """Estimate the cost of `workload`, without the top-k cost that all structures share.

        The structure is selected if its total is below `max_cycles`, and the estimate itself must
        take only a small fraction of that. With `INFINITE_COST`, it is selected only by name.
        """

    @classmethod
    def guess_query_cycles(cls, workload: Workload) -> float:
        """Guess all cycles of one query, to choose the thread count when requested by name."""
        n_features = workload.n_features
        visited_rows = min(workload.n_samples, 2 ** min(n_features + 3, 40))
        top_k_cycles = estimate_top_k_cycles(workload.metric, n_features, workload.request.k or 10)
        return visited_rows * (4 + n_features / 8) + top_k_cycles

    @classmethod
    @abstractmethod
    def build(
        cls,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: Int64Array,
        params: AlgorithmParams | None,
        n_jobs: int | None,
    ) -> Self:
        """Build the structure over `row_ids`, which are increasing, and must not be modified."""

    @abstractmethod
    def search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> object:
        """Push each query's candidates to `collector`, once each, with their exact distances.

        Many threads call it concurrently. It may return counts of its work, for `estimate_cost`.
        """

    def bind_search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> list[Step]:
        """Return `search` as steps, which the calling thread may replay on new query values.

        Override it to allocate here and return bare kernel calls, which makes replays faster.
        """
        return [partial(self.search, rows, queries, collector)]

    def split_rows(self, part_count: int) -> list[Self]:
        """Return at most `part_count` shallow copies that search disjoint rows, one per thread."""
        return [self]

    def set_effort(self, effort: float) -> Self:
        """Return a shallow copy that trades recall for speed. `effort` is in (0, 1]."""
        raise NotImplementedError(f"{type(self).__name__} is not tunable.")

    def probe_query_cycles(self, workload: Workload) -> float | None:
        """Estimate all cycles of one query at this effort from a probe, or return None."""
        return None


type StructureClass = type[IndexStructure]
