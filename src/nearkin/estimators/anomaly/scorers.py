"""Two anomaly scores of a query against an index of reference rows."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.core.parallel import map_slices
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_array, check_type
from nearkin.estimators.anomaly.kernels import WeightedNeighborhoods, compute_mahalanobis_terms
from nearkin.estimators.anomaly.kth_distance import compute_kth_distances
from nearkin.estimators.anomaly.serial_correlation import ExclusionWindow
from nearkin.search.index import Index

# The k of a `KthDistanceScorer` grows with its index, so this bound keeps its cost linear.
KTH_DISTANCE_SAMPLE_SIZE = 1000
NO_SELF_INDEX = -1  # Marks a query that is not a row of the index.
_MIN_KTH_NEIGHBOR = 5
_MAX_LOCAL_NEIGHBORS = 40
_FLOOR_SAMPLE_SIZE = 256
_RELATIVE_VARIANCE_FLOOR = 0.01
_QUERY_BATCH_SIZE = 20_000
_NEIGHBOR_BATCH_SIZE = 1 << 20
_CANDIDATE_GROWTH_FACTOR = 3
_MIN_ELEMENTS_PER_THREAD = 200_000


@dataclass(frozen=True, eq=False)
class ScoreDecomposition:
    """The scores of a batch of queries, and the features and neighbors that they come from."""

    scores: Float64Array
    terms: Float64Array  # Shape (n_queries, n_features), proportional to the contributions.
    neighbor_indices: Int64Array  # Shape (n_queries, k).
    weights: Float64Array  # Shape (k,), by rank.


@stored_class("LocalMeasure")
@dataclass(frozen=True, eq=False)
class LocalMahalanobisScorer:
    """A regularized Mahalanobis distance from the weighted mean of a query's neighbors."""

    index: Annotated[Index, Stored("index")]
    # Added to each variance, which is 0 among duplicate rows.
    variance_floor: Annotated[float, Stored("floor")]

    @classmethod
    def from_index(cls, index: Index, embedding_feature_count: int = 0) -> Self:
        """Set the floor to a fraction of the mean variance of the neighborhoods in `index`.

        An embedding's hundreds of features make that variance so small that any deviation of
        another column would be discounted. The floor then is the variance per other feature.
        """
        unregularized = cls(index, 0.0)
        row_ids = sample_rows(len(index), _FLOOR_SAMPLE_SIZE)
        _, neighbor_indices = index.search(index.points[row_ids], unregularized.k, exclude=row_ids)
        neighborhoods = WeightedNeighborhoods(
            index.points, neighbor_indices, unregularized.weights, 0.0
        )
        variances, _ = compute_mahalanobis_terms(neighborhoods, index.points[:0])
        other_count = max(1, index.n_features - embedding_feature_count)
        fraction = _RELATIVE_VARIANCE_FLOOR + embedding_feature_count / other_count
        return cls(index, fraction * float(np.mean(variances) or 1))

    @property
    def k(self) -> int:
        return min(_MAX_LOCAL_NEIGHBORS, len(self.index) - 1)

    @property
    def weights(self) -> Float64Array:
        """The weight of each rank, shape (k,)."""
        weights = 1 / np.arange(1, self.k + 1)
        return weights / weights.sum()

    def compute_scores(
        self, queries: Float32Array, self_indices: Int64Array | None = None
    ) -> Float64Array:
        """Score each query without its row of `self_indices`, which may be `NO_SELF_INDEX`."""
        scores = []
        for batch in _list_batches(len(queries)):
            batch_indices = None if self_indices is None else self_indices[batch]
            scores.append(self.decompose_scores(queries[batch], batch_indices).scores)
        return np.concatenate(scores)

    def decompose_scores(
        self, queries: Float32Array, self_indices: Int64Array | None = None
    ) -> ScoreDecomposition:
        """Score one batch as `compute_scores` does, and keep the terms and the neighbors."""
        neighbors = self.index.search(queries, self.k, exclude=self_indices)
        return self._score_neighborhoods(queries, neighbors.indices)

    def compute_scores_outside_window(
        self, queries: Float32Array, query_positions: Int64Array, window: ExclusionWindow
    ) -> Float64Array:
        """Score each query without the rows whose `window.positions` are near its own position."""
        scores = np.empty(len(queries))
        pending = np.arange(len(queries))
        max_candidate_count = min(self.k + 2 * window.radius + 1, len(self.index))
        candidate_count = self.k
        while len(pending):
            candidate_count = min(_CANDIDATE_GROWTH_FACTOR * candidate_count, max_candidate_count)
            batch_count = 1 + len(pending) * candidate_count // _NEIGHBOR_BATCH_SIZE
            incomplete = []
            for batch in np.array_split(pending, batch_count):
                candidates = self.index.search(queries[batch], candidate_count).indices
                lags = np.abs(window.positions[candidates] - query_positions[batch, None])
                is_excluded = lags <= window.radius
                is_complete = candidate_count - is_excluded.sum(axis=1) >= self.k
                is_complete |= candidate_count == max_candidate_count
                incomplete.append(batch[~is_complete])
                if len(rows := batch[is_complete]):
                    ranks = np.argsort(is_excluded[is_complete], stable=True)[:, : self.k]
                    neighbor_indices = np.take_along_axis(candidates[is_complete], ranks, axis=1)
                    scores[rows] = self._score_neighborhoods(queries[rows], neighbor_indices).scores
            pending = np.concatenate(incomplete)
        return scores

    def _score_neighborhoods(
        self, queries: Float32Array, neighbor_indices: Int64Array
    ) -> ScoreDecomposition:
        weights = self.weights
        scores = np.empty(len(queries))
        terms = np.empty(queries.shape)

        def score_chunk(chunk: slice) -> None:
            neighborhoods = WeightedNeighborhoods(
                self.index.points, neighbor_indices[chunk], weights, self.variance_floor
            )
            variances, terms[chunk] = compute_mahalanobis_terms(neighborhoods, queries[chunk])
            scores[chunk] = np.sqrt(np.abs(terms[chunk].sum(axis=1))) / variances**0.125

        min_chunk_size = 1 + _MIN_ELEMENTS_PER_THREAD // (self.k * queries.shape[1])
        max_chunk_size = 16 * min_chunk_size
        map_slices(score_chunk, len(queries), self.index.n_jobs, min_chunk_size, max_chunk_size)
        return ScoreDecomposition(scores, terms, neighbor_indices, weights)

    def check_consistency(self) -> None:
        _check_reference_index(self.index)
        check_type(self.variance_floor, "floor", float)
        if not 0 < self.variance_floor < np.inf:
            raise ValueError(f"floor must be positive and finite, got {self.variance_floor}.")


@stored_class("WideMeasure")
@dataclass(frozen=True, eq=False)
class KthDistanceScorer:
    """The distance to the k-th neighbor, for a k that exceeds the size of an anomalous cluster.

    A neighbor at distance 0 counts as the query itself, and the first such neighbor is excluded.
    """

    index: Annotated[Index, Stored("index")]
    k: Annotated[int, Stored("k")]

    @classmethod
    def from_index(cls, index: Index, neighbor_fraction: float) -> Self:
        """Set k to `neighbor_fraction` of the rows of `index`."""
        k = max(_MIN_KTH_NEIGHBOR, int(neighbor_fraction * len(index)))
        return cls(index, min(k, len(index) - 1))

    def compute_scores(self, queries: Float32Array) -> Float64Array:
        """Return the score of each query, shape (n_queries,)."""
        return compute_kth_distances(self.index.points, queries, self.k, self.index.n_jobs)

    def decompose_scores(self, queries: Float32Array) -> ScoreDecomposition:
        """Score one batch. The terms are the squared differences from the neighbors' mean."""
        neighbors = self.index.search(queries, self.k + 1)
        ranks = np.arange(self.k) + (neighbors.distances[:, :1] == 0)
        distances = np.take_along_axis(neighbors.distances, ranks, axis=1)
        indices = np.take_along_axis(neighbors.indices, ranks, axis=1)
        points = self.index.points
        means = np.array([points[row_ids].mean(axis=0, dtype=float) for row_ids in indices])
        weights = np.full(self.k, 1 / self.k)
        return ScoreDecomposition(distances[:, -1], (queries - means) ** 2, indices, weights)

    def check_consistency(self) -> None:
        _check_reference_index(self.index)
        if not 0 < self.k < len(self.index):
            raise ValueError(f"k must be in [1, {len(self.index)}), got {self.k}.")


def sample_rows(row_count: int, max_sample_size: int) -> Int64Array:
    """Return a sorted sample of `range(row_count)`, which is the same in every call."""
    if row_count <= max_sample_size:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, max_sample_size, replace=False))


def _list_batches(n_queries: int) -> list[slice]:
    starts = range(0, n_queries, _QUERY_BATCH_SIZE)
    return [slice(start, start + _QUERY_BATCH_SIZE) for start in starts]


def _check_reference_index(index: Index) -> None:
    check_array(index.points, "index.points", (None, None), np.float32)
    if len(index) < 2:
        raise ValueError(f"index must have at least 2 rows, got {len(index)}.")
