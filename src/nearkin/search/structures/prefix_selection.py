"""Prediction, from a sample, of the prefix length with which the cascade is cheapest."""

import math
from dataclasses import dataclass

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array
from nearkin.kernels.simd import TILE_SIZE
from nearkin.search.algorithms import AlgorithmParams
from nearkin.search.coordinates import convert_to_radii, sample_coordinates
from nearkin.search.cost_model import (
    INFINITE_COST,
    KERNEL_CALL_CYCLES,
    Cost,
    Workload,
    estimate_top_k_cycles,
)
from nearkin.search.structures.coarse_quantizer import MAX_LISTS, ListShape, choose_list_count
from nearkin.search.structures.instruction_sets import select_instruction_set
from nearkin.search.structures.inverted_lists import (
    MIN_USEFUL_LISTS,
    estimate_assignment_cycles,
    estimate_partition_cycles,
    predict_scanned_fraction,
)
from nearkin.search.structures.pca import (
    PrincipalAxes,
    estimate_fit_cycles,
    scale_sample,
    use_one_blas_thread,
)
from nearkin.search.structures.quantizer import (
    estimate_prefilter_cycles,
    estimate_quantization_cycles,
)
from nearkin.search.structures.scan import estimate_pair_cycles

PREFIX_LENGTHS = 32, 64, 96, 128, 160, 192, 256, 384
MAX_PREFIX_FRACTION = 0.5  # Of the features.
MAX_PLANNING_FRACTION = 0.05  # Of the workload's cycles, once the rows have shown structure.
MAX_PILOT_FRACTION = 0.01
PILOT_SAMPLE_SIZE = 128
MAX_LOCAL_DIMENSION_FRACTION = 0.6  # Of the features.
MAX_DIMENSION_PER_AXIS = 1.4  # Of the longest prefix that there is time to fit.
PROBE_SAMPLE_SIZE = 1024
PROBE_RANK = (
    8  # The growth of the distance up to this rank extrapolates it to the k-th of all rows.
)
RELATIVE_ERROR = 0.035  # Of a query's norm: the quantization errors of both stages.
EARLY_RADIUS_FACTOR = 1.03  # A top-k radius is above its final value for most of the scan.

# Approximate search, at a recall of about 0.95.
TYPICAL_EFFORT = 0.3
APPROXIMATE_SCANNED_FRACTION = 0.16  # Where exact search can prune no list.
APPROXIMATE_TRAINING_ROWS_PER_LIST = 64
INSERTIONS_PER_CANDIDATE = 3
CANDIDATES_PER_SURVIVOR = 0.04
MIN_EXCESS_CANDIDATES = 4


@dataclass(frozen=True, eq=False)
class CascadeParams(AlgorithmParams):
    """What the cascade is built with. The planner fits it, and users never pass it."""

    axes: Float32Array  # (n_features, prefix length - 1), with orthonormal columns.
    shape: ListShape
    # For each neighbor, the number of rows whose prefixes are within the k-th distance.
    survivor_ratio: float = 100.0
    scanned_fraction: float = 1.0  # Predicted for exact search, with the default number of lists.

    def count_candidates(self, k: int, effort: float) -> int:
        """Return the number of rows to rerank. It has no bound as `effort` approaches 1."""
        return _count_candidates(k, effort, self.survivor_ratio)

    @property
    def algorithm_name(self) -> str:
        """The name of the structure: "ivf"."""
        return "ivf"


@dataclass(frozen=True)
class CascadeCostModel:
    """The costs of a cascade with one prefix length, for one workload."""

    workload: Workload
    prefix_length: int
    shape: ListShape

    def estimate_build_cycles(self) -> float:
        """Estimate the cycles to build the cascade from its axes."""
        n_samples = self.workload.n_samples
        return (
            estimate_quantization_cycles(n_samples, self.workload.n_features)
            + n_samples * self._estimate_encoding_cycles()
            + estimate_partition_cycles(n_samples, self.shape, self._estimate_pair_cycles())
        )

    def estimate_query_cycles(
        self, scanned_rows: float, reranked_rows: float, is_exact: bool
    ) -> float:
        """Estimate the cycles of a query that scans and reranks these numbers of rows."""
        workload = self.workload
        n_queries = workload.request.n_queries
        if is_exact:  # Reranking reads scattered rows, which few queries cannot share.
            rerank_cycles = (45 + workload.n_features / 7) * (1 + 2 / math.sqrt(max(1, n_queries)))
        else:  # Most are only inserted into a buffer.
            rerank_cycles = 90 + workload.n_features / 6
        return (
            3 * KERNEL_CALL_CYCLES / max(8, n_queries)
            + 2 * (workload.n_features + self._estimate_encoding_cycles())
            + 2 * estimate_assignment_cycles(self.shape.n_lists, self._estimate_pair_cycles())
            + scanned_rows * 1.1 * self._estimate_pair_cycles(n_queries)
            + reranked_rows * rerank_cycles
            + estimate_top_k_cycles(workload.metric, workload.n_features, workload.request.k or 0)
        )

    def _estimate_encoding_cycles(self) -> float:
        product_cycles = self._estimate_pair_cycles(n_features=self.workload.n_features)
        return 200 + self.prefix_length * (2 + product_cycles)

    def _estimate_pair_cycles(self, n_queries: int = TILE_SIZE, n_features: int = 0) -> float:
        instruction_set = select_instruction_set(self.workload.metric)
        return estimate_prefilter_cycles(
            instruction_set, n_features or self.prefix_length, n_queries
        )


def select_params(workload: Workload, max_cycles: float) -> tuple[CascadeParams | None, Cost]:
    """Return the cheapest parameters and their cost, or None if they cannot beat `max_cycles`.

    The cost is that of exact search, which is what the other structures report too.
    """
    n_samples = workload.n_samples
    n_features = workload.n_features
    n_lists = choose_list_count(n_samples)
    if n_lists < MIN_USEFUL_LISTS or n_features * MAX_PREFIX_FRACTION < PREFIX_LENGTHS[1]:
        return None, INFINITE_COST
    # The scan and the plain inverted file set the budget, even if they are not candidates.
    pair_count = n_samples * (workload.query_count + n_lists)
    max_cycles = min(max_cycles, pair_count * estimate_pair_cycles(workload))
    models = [
        CascadeCostModel(workload, length, shape)
        for length in PREFIX_LENGTHS
        if length <= min(n_features * MAX_PREFIX_FRACTION, n_samples / 16)
        and _estimate_planning_cycles(n_features, length) < MAX_PLANNING_FRACTION * max_cycles
        for shape in _list_shapes(workload, n_lists)
    ]
    models = [model for model in models if model.estimate_build_cycles() < 0.7 * max_cycles]
    pilot_cycles = PILOT_SAMPLE_SIZE * (5000 + 40 * n_features)
    if not models or pilot_cycles > MAX_PILOT_FRACTION * max_cycles:
        return None, INFINITE_COST
    max_length = models[-1].prefix_length
    max_dimension = min(
        MAX_LOCAL_DIMENSION_FRACTION * n_features, MAX_DIMENSION_PER_AXIS * max_length
    )
    if not _estimate_local_dimension(workload) < max_dimension:
        return None, INFINITE_COST
    pca = PrincipalAxes.fit(workload.rows, workload.row_ids, max_length - 1)
    with use_one_blas_thread(), np.errstate(all="ignore"):
        probe = _PrefixProbe(workload, pca)
        predictions = [probe.predict_work(model) for model in models]
    exact_cost = min(
        (prediction.estimate_exact_cost() for prediction in predictions),
        key=lambda cost: cost.compute_total(workload.query_count),
    )
    best = min(predictions, key=_Prediction.estimate_total_cycles)
    axes = pca.truncate(best.model.prefix_length - 1).axes
    return CascadeParams(
        axes, best.model.shape, best.survivor_ratio, best.scanned_fraction
    ), exact_cost


def _is_approximate(workload: Workload) -> bool:
    return workload.recall < 1 and workload.request.radii is None


def _list_shapes(workload: Workload, n_lists: int) -> list[ListShape]:
    """Return shapes to choose from. Few queries do not amortize the assignment to many lists."""
    if _is_approximate(workload):
        counts = n_lists, min(MAX_LISTS, 2 * n_lists)
        return [ListShape(count, APPROXIMATE_TRAINING_ROWS_PER_LIST) for count in counts]
    return [ListShape(n_lists), ListShape(max(MIN_USEFUL_LISTS, n_lists // 3))]


def _count_candidates(k: int, effort: float, survivor_ratio: float) -> int:
    excess_ratio = CANDIDATES_PER_SURVIVOR * survivor_ratio * effort / (1 - effort)
    return k + MIN_EXCESS_CANDIDATES + int(k * excess_ratio)


def _estimate_planning_cycles(n_features: int, prefix_length: int) -> float:
    probe_cycles = PROBE_SAMPLE_SIZE * n_features * (8 + prefix_length / 14)
    return 1.5e7 + probe_cycles + estimate_fit_cycles(n_features, prefix_length)


@use_one_blas_thread()
@np.errstate(all="ignore")
def _estimate_local_dimension(workload: Workload) -> float:
    """Estimate the number of directions that the differences between near rows spread over.

    In d isotropic dimensions, the median squared cosine of two directions is 0.455 / d.
    """
    sample = sample_coordinates(workload.rows, workload.row_ids, PILOT_SAMPLE_SIZE).values
    points = scale_sample(sample)[2]
    squared_distances = _compute_squared_distances(points, points)
    np.fill_diagonal(squared_distances, np.inf)
    differences = points - points[squared_distances.argmin(axis=1)]
    differences = differences[differences.any(axis=1)]
    if len(differences) < PROBE_RANK:
        return math.inf
    directions = differences / np.linalg.norm(differences, axis=1, keepdims=True)
    return float(0.455 / np.median(np.square(directions @ directions.T)))


def _compute_squared_distances(left: Float32Array, right: Float32Array) -> Float32Array:
    return np.vecdot(left, left)[:, None] + np.vecdot(right, right) - 2 * (left @ right.T)


@dataclass(frozen=True)
class _Prediction:
    """The work of an exact query, as fractions of the rows."""

    model: CascadeCostModel
    scanned_fraction: float  # With the default number of lists.
    passed_fraction: float

    @property
    def survivor_ratio(self) -> float:
        workload = self.model.workload
        return max(1, self.passed_fraction * workload.n_samples / (workload.request.k or 10))

    def estimate_exact_cost(self) -> Cost:
        n_samples = self.model.workload.n_samples
        scanned_rows = min(n_samples, self._count_rows(self.scanned_fraction))
        query_cycles = self.model.estimate_query_cycles(
            scanned_rows, self.passed_fraction * n_samples, is_exact=True
        )
        return Cost(self.model.estimate_build_cycles(), query_cycles)

    def estimate_total_cycles(self) -> float:
        """Estimate the cycles of the workload, which may be approximate."""
        workload = self.model.workload
        if not _is_approximate(workload):
            return self.estimate_exact_cost().compute_total(workload.query_count)
        scanned_rows = self._count_rows(APPROXIMATE_SCANNED_FRACTION * self.scanned_fraction**2)
        candidate_count = _count_candidates(
            workload.request.k or 10, TYPICAL_EFFORT, self.survivor_ratio
        )
        return self.model.estimate_query_cycles(
            scanned_rows, INSERTIONS_PER_CANDIDATE * candidate_count, is_exact=False
        )

    def _count_rows(self, scanned_fraction: float) -> float:
        """Return the number of scanned rows. Longer lists are pruned less often."""
        n_samples = self.model.workload.n_samples
        length_ratio = choose_list_count(n_samples) / self.model.shape.n_lists
        return n_samples * scanned_fraction * length_ratio**0.25


class _PrefixProbe:
    """The workload's probe queries, and a sample of rows that the axes were not fitted to."""

    def __init__(self, workload: Workload, pca: PrincipalAxes) -> None:
        queries, _ = workload.create_probe()
        sample = sample_coordinates(workload.rows, workload.row_ids[1:], PROBE_SAMPLE_SIZE)
        query_points = pca.center_coordinates(queries.values)
        row_points = pca.center_coordinates(sample.values)
        self._points = query_points, row_points
        self._projections = query_points @ pca.axes, row_points @ pca.axes
        norms = np.linalg.norm(query_points, axis=1)
        distances = np.sqrt(np.maximum(_compute_squared_distances(query_points, row_points), 0))
        # A query that is in the sample would count as many rows.
        self._is_distinct = distances > 0.01 * norms[:, None]
        distances = np.sort(np.where(self._is_distinct, distances, np.inf), axis=1)
        radii = np.full(len(norms), np.inf)
        if workload.request.k is not None:
            rank = workload.request.k * len(row_points) / workload.n_samples
            radii = _extrapolate_distances(distances, rank) * EARLY_RADIUS_FACTOR
        if workload.request.radii is not None:
            limits = np.resize(workload.request.radii, len(radii))
            limits = convert_to_radii(workload.metric, limits) * pca.coordinate_scale
            radii = np.fmin(radii, limits)
        median_distances = distances[:, len(row_points) // 2]
        self._scanned_fraction = predict_scanned_fraction((radii / median_distances) ** 2)
        self._squared_radii = (radii + RELATIVE_ERROR * norms)[:, None] ** 2

    def predict_work(self, model: CascadeCostModel) -> _Prediction:
        """Predict the work of the cascade that `model` describes."""
        query_prefixes, row_prefixes = (
            _append_residual_norms(projections[:, : model.prefix_length - 1], points)
            for projections, points in zip(self._projections, self._points, strict=True)
        )
        is_rejected = _compute_squared_distances(query_prefixes, row_prefixes) > self._squared_radii
        passed_fraction = float((self._is_distinct & ~is_rejected).mean())
        return _Prediction(model, self._scanned_fraction, passed_fraction)


def _extrapolate_distances(sorted_distances: Float32Array, rank: float) -> Float64Array:
    """Return each query's distance at `rank`, counted from 1. Below that it follows a power law."""
    if rank >= 1:
        return sorted_distances[:, int(rank) - 1].astype(np.float64)
    nearest = sorted_distances[:, 0].astype(np.float64)
    ratio = np.median(nearest / sorted_distances[:, PROBE_RANK - 1])
    # The expected logarithms of ranks 1 and PROBE_RANK differ by a harmonic number.
    exponent = -np.log(ratio) / sum(1 / index for index in range(1, PROBE_RANK))
    return nearest * min(1, rank * math.exp(np.euler_gamma)) ** exponent


def _append_residual_norms(projections: Float32Array, points: Float32Array) -> Float32Array:
    squared_norms = np.vecdot(points, points) - np.vecdot(projections, projections)
    return np.column_stack([projections, np.sqrt(np.maximum(squared_norms, 0))])
