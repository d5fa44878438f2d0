"""The costs that index structures share, and the workload that they estimate their own for.

Costs are in CPU cycles. A poor estimate costs only time.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nearkin.kernels.collectors import Collector
from nearkin.kernels.distance import DenseRows, KernelMetric, MinkowskiPower
from nearkin.search.algorithms import AlgorithmParams
from nearkin.search.collectors import create_collector
from nearkin.search.compile_deferral import defer_compilation
from nearkin.search.coordinates import sample_coordinates
from nearkin.search.request import NO_FILTER, RowBatch, SearchRequest

if TYPE_CHECKING:
    from nearkin.search.segments import Segment
    from nearkin.search.structures.base import IndexStructure

PROBE_QUERY_COUNT = 24  # Enough queries to count a structure's work on.
KERNEL_CALL_CYCLES = 4e4  # The Python overhead of starting a kernel.
MIN_BUILD_CYCLES = 1.6e5  # The Python overhead of building any structure.
# The least charge for a deferred compilation, so that a loop of tiny jobs ends it in 20 iterations.
MIN_DEFERRAL_CYCLES = 1.5e8


@dataclass(frozen=True)
class Cost:
    """The estimated cycles to build a structure, and then to search it for one query."""

    build_cycles: float
    cycles_per_query: float

    def compute_total(self, query_count: float) -> float:
        """Return the cycles to build the structure and serve `query_count` queries."""
        return self.build_cycles + self.cycles_per_query * query_count


INFINITE_COST = Cost(math.inf, math.inf)


def estimate_term_cost(metric: KernelMetric) -> float:
    """Estimate the cost of one feature's term, relative to squaring."""
    if not isinstance(metric, MinkowskiPower):
        return 1
    return 4 if metric.p.is_integer() else 200


def estimate_distance_cycles(metric: KernelMetric, n_features: int) -> float:
    """Estimate the cycles of one exact distance."""
    return 10 + n_features * estimate_term_cost(metric) / 2.6


def estimate_top_k_cycles(metric: KernelMetric, n_features: int, k: int) -> float:
    """Estimate one query's cycles to rerank and insert the rows that pass a prefilter or bound."""
    return 300 + 2.5 * k * (60 + min(k, 120) + estimate_distance_cycles(metric, n_features))


class Workload:
    """A segment, and the queries that the planner selects a structure for.

    Attributes
    ----------
    metric : KernelMetric
        The metric between `rows`.
    rows : DenseRows
        All rows of the index.
    row_ids : ndarray of int64, shape (n_samples,)
        The rows of the segment.
    n_samples, n_features : int
        The shape of the segment.
    request : SearchRequest
        The current request.
    query_count : int
        The cumulative number of such queries, over which a build is amortized.
    recall : float
        The index's target recall.
    """

    def __init__(
        self,
        segment: "Segment",
        rows: DenseRows,
        request: SearchRequest,
        query_count: int,
        recall: float,
    ) -> None:
        self._segment = segment
        self.metric = segment.metric.kernel_metric
        self.rows = rows
        self.row_ids = segment.row_ids
        self.n_samples = len(segment.row_ids)
        self.n_features: int = rows.values.shape[1]
        self.request = request
        self.query_count = query_count
        self.recall = recall

    def is_built(self, structure_class: "type[IndexStructure]") -> bool:
        """Return whether the segment already has this structure."""
        return structure_class in self._segment.structures

    def get_structure[Structure: "IndexStructure"](
        self, structure_class: type[Structure]
    ) -> Structure:
        """Return this structure over the segment, and build it if necessary."""
        return self._segment.get_structure(structure_class, self.rows, self.request.n_jobs)

    def get_params(self, structure_class: "type[IndexStructure]") -> AlgorithmParams | None:
        """Return the parameters that this structure is built with."""
        return self._segment.get_params(structure_class)

    def set_params(self, structure_class: "type[IndexStructure]", params: AlgorithmParams) -> None:
        """Build this structure with `params`, which its cost estimate has fitted to the rows."""
        self._segment.fitted_params[structure_class] = params

    def defer_compilation(self, baseline_cycles: float) -> bool:
        """Return whether to spend `baseline_cycles`, and not compile a faster structure yet."""
        if self.recall < 1:  # Approximate results must not depend on the state of the cache.
            return False
        request_type = "radius" if self.request.k is None else "top_k"
        specialization = f"{type(self.metric).__name__}-{self.rows.values.dtype}-{request_type}"
        return defer_compilation(specialization, max(baseline_cycles, MIN_DEFERRAL_CYCLES))

    def transform_queries(self, X: RowBatch) -> DenseRows:
        """Return validated queries in the form that structures search for."""
        return self._segment.metric.transform_queries(X)

    def create_probe(self) -> tuple[DenseRows, Collector]:
        """Return a few queries like the request's, and an empty collector, to count work on."""
        request = self.request
        n_queries = request.n_queries
        if n_queries >= PROBE_QUERY_COUNT:
            stride = n_queries // PROBE_QUERY_COUNT
            request = request.select_queries(
                np.arange(PROBE_QUERY_COUNT) * stride + n_queries // 50
            )
            queries = self.transform_queries(request.queries)
        else:
            queries = sample_coordinates(self.rows, self.row_ids, PROBE_QUERY_COUNT)
            radii = None if request.radii is None else np.resize(request.radii, len(queries.values))
            request = request._replace(queries=queries.values, radii=radii)
        return queries, create_collector(request._replace(row_filter=NO_FILTER))
