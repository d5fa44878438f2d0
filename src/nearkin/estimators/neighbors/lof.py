"""The local outlier factor: the ratio of the neighbors' local density to that of a row."""

from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from nearkin.core.array_types import Float64Array, FloatArray, Int64Array, MatrixLike
from nearkin.core.errors import warn_user
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.base import FittedAttribute
from nearkin.estimators.detector_protocol import Assessment
from nearkin.estimators.export_spec import LocalOutlierFactorSpec
from nearkin.estimators.neighbors.base import IndexRows, IndexState, TrainingInput
from nearkin.estimators.neighbors.metric_adapter import MetricLike, MetricParams
from nearkin.estimators.neighbors.mixins import KNeighborsMixin
from nearkin.estimators.novelty import requires_novelty
from nearkin.estimators.sklearn_compat import (
    POSITIVE_INTEGER,
    Interval,
    ParameterConstraints,
    StrOptions,
)
from nearkin.kernels.union_find import DisjointSet
from nearkin.search.algorithms import Algorithm
from nearkin.search.index import Index
from nearkin.search.results import Neighbors

_AUTO_OFFSET = -1.5
# Rows nearer than this fraction of the median k-distance differ only by rounding: duplicates.
_DUPLICATE_RTOL = 1e-12


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalOutlierFactorState(IndexState):
    """The local density around each training row, and the decision threshold."""

    n_neighbors: Annotated[int, Stored("n_neighbors_")]
    k_distances: Annotated[Float64Array, Stored("_k_distances", shape=("n_samples",), finite=False)]
    # The reciprocals of the local reachability densities.
    mean_reachabilities: Annotated[
        Float64Array, Stored("_mean_reaches", shape=("n_samples",), finite=False)
    ]
    negative_outlier_factor: Annotated[
        FloatArray, Stored("negative_outlier_factor_", shape=("n_samples",), finite=False)
    ]
    offset: Annotated[float, Stored("offset_")]

    def compute_factors(self, neighbors: Neighbors) -> Float64Array:
        """Return the outlier factors of queries from their neighbors, shape (n_queries,)."""
        query_reachabilities = _compute_mean_reachabilities(neighbors, self.k_distances)
        return _compute_factors(neighbors, query_reachabilities, self.mean_reachabilities)


@stored_class("LocalOutlierFactor")
class LocalOutlierFactor(OutlierMixin, KNeighborsMixin[LocalOutlierFactorState]):
    """Detect rows whose local density is lower than that of their neighbors.

    A row with `n_neighbors` or more duplicates would have infinite density, and make outliers of
    the rows around it. So its k-distance is that to the k-th row that is not a duplicate.

    Parameters
    ----------
    n_neighbors : int, default=20
        The number of neighbors that define the local density.
    algorithm : str, Tree or LSH, default="auto"
        The index structure, as in `Index`: "auto", "brute", "ivf", "kd_tree", "ball_tree" or
        "lsh". All exact structures give the same result.
    leaf_size : int, default=30
        Ignored, because the trees select their own leaf size.
    metric : str, callable, Minkowski, Mahalanobis or Pairwise, default="minkowski"
        A metric name of scikit-learn, "precomputed", a metric object, or a function of two rows.
    p : float or None, default=2
        The exponent of the metric "minkowski".
    metric_params : dict, optional
        The parameters of the metric, such as `w`, `V` or `VI`.
    contamination : "auto" or float, default="auto"
        The fraction of training rows that are outliers, in (0, 0.5]. With "auto", the outliers are
        the rows whose factor is above 1.5.
    novelty : bool, default=False
        True enables `predict`, `decision_function`, `score_samples` and `assess`, for new rows.
        False enables `fit_predict`, for the training rows.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.
    recall : float, default=1.0
        Below 1, allows an approximate k-NN search that finds this fraction of the true neighbors.
        Radius search is always exact.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        The negated factor of each training row: near -1 for an inlier, and lower for an outlier.
    n_neighbors_ : int
        The smaller of `n_neighbors` and n_samples - 1.
    offset_ : float
        A score below this marks an outlier.
    effective_metric_ : str, callable or metric object
        The metric in use. For example, "minkowski" with `p=2` is "euclidean".
    effective_metric_params_ : dict
        The parameters of `effective_metric_`.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`. Defined only if they are all strings.

    Examples
    --------
    >>> from nearkin import LocalOutlierFactor
    >>> LocalOutlierFactor(n_neighbors=2).fit_predict([[0], [1], [2], [3], [40]])
    array([ 1,  1,  1,  1, -1])
    """

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **KNeighborsMixin._parameter_constraints,
        "n_neighbors": POSITIVE_INTEGER,
        "contamination": [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")],
        "novelty": ["boolean"],
    }
    _state_class = LocalOutlierFactorState

    negative_outlier_factor_ = FittedAttribute[FloatArray]()
    n_neighbors_ = FittedAttribute[int]()
    offset_ = FittedAttribute[float]()

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: MetricParams | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        recall: float = 1.0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.contamination = contamination
        self.novelty = novelty
        self.n_jobs = n_jobs
        self.recall = recall

    def fit(self, X: TrainingInput, y: object = None) -> Self:
        """Compute the local density and the outlier factor of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, or shape (n_samples, n_samples) if `metric="precomputed"`.
        y : object, optional
            Ignored.

        Returns
        -------
        Self
            The fitted estimator.

        Raises
        ------
        ValueError
            If `X` has only one row.

        Examples
        --------
        >>> from nearkin import LocalOutlierFactor
        >>> LocalOutlierFactor(1).fit([[0], [1], [5]]).negative_outlier_factor_
        array([-1., -1., -4.])
        """
        return self._fit_state(self._build_state, X)

    @requires_novelty(False)
    def fit_predict(self, X: TrainingInput, y: object = None) -> Int64Array:
        """Fit, and label the training rows. Available only if `novelty` is False.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, or shape (n_samples, n_samples) if `metric="precomputed"`.
        y : object, optional
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels: -1 for an outlier, and 1 for an inlier.

        Examples
        --------
        >>> from nearkin import LocalOutlierFactor
        >>> LocalOutlierFactor(1).fit_predict([[0], [1], [5]])
        array([ 1,  1, -1])
        """
        return self.fit(X)._predict_labels(None)

    @requires_novelty(True)
    def predict(self, X: MatrixLike | None = None) -> Int64Array:
        """Label new rows as outliers or inliers. Available only if `novelty` is True.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), optional
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.
            By default, the queries are the training rows, and none is its own neighbor.

        Returns
        -------
        ndarray of shape (n_queries,)
            The labels: -1 for an outlier, and 1 for an inlier.

        Examples
        --------
        >>> from nearkin import LocalOutlierFactor
        >>> LocalOutlierFactor(1, novelty=True).fit([[0], [1], [2]]).predict([[3], [9]])
        array([ 1, -1])
        """
        return self._predict_labels(X)

    @requires_novelty(True)
    def decision_function(self, X: MatrixLike) -> FloatArray:
        """Return `score_samples(X) - offset_`. Available only if `novelty` is True.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.

        Returns
        -------
        ndarray of shape (n_queries,)
            The shifted scores, which are negative for outliers.

        Examples
        --------
        >>> from nearkin import LocalOutlierFactor
        >>> LocalOutlierFactor(1, novelty=True).fit([[0], [1], [2]]).decision_function([[3], [9]])
        array([ 0.5, -5.5])
        """
        state = self._get_state()
        return self._score_queries(state, X) - state.offset

    @requires_novelty(True)
    def score_samples(self, X: MatrixLike) -> FloatArray:
        """Return the negated outlier factor of new rows. Available only if `novelty` is True.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.

        Returns
        -------
        ndarray of shape (n_queries,)
            The scores: near -1 for an inlier, and lower for an outlier.

        Examples
        --------
        >>> from nearkin import LocalOutlierFactor
        >>> LocalOutlierFactor(1, novelty=True).fit([[0], [1], [2]]).score_samples([[3], [9]])
        array([-1., -7.])
        """
        return self._score_queries(self._get_state(), X)

    @requires_novelty(True)
    def assess(self, X: MatrixLike) -> Assessment:
        """Score and flag new rows in one search. Available only if `novelty` is True.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.

        Returns
        -------
        Assessment
            The outlier factors as `scores`, and the outlier mask as `flagged`. `p_values` is None.

        Examples
        --------
        >>> from nearkin import LocalOutlierFactor
        >>> assessment = LocalOutlierFactor(1, novelty=True).fit([[0], [1], [2]]).assess([[3], [9]])
        >>> assessment.scores, assessment.flagged
        (array([1., 7.]), array([False,  True]))
        """
        state = self._get_state()
        scores = self._score_queries(state, X)
        return Assessment(-scores, flagged=scores < state.offset)

    def _build_state(self, X: TrainingInput) -> LocalOutlierFactorState:
        indexed = self._build_index_state(X)
        index = indexed.index
        n_samples = len(index)
        if n_samples == 1:
            raise ValueError("LocalOutlierFactor requires n_samples >= 2, got n_samples = 1.")
        if self.n_neighbors > n_samples:
            warn_user(
                f"n_neighbors={self.n_neighbors} exceeds n_samples={n_samples}, so n_neighbors "
                "will be set to (n_samples - 1)."
            )
        n_neighbors = min(self.n_neighbors, n_samples - 1)
        neighbors = index.search(None, n_neighbors)
        k_distances = _compute_k_distances(index, neighbors)
        reachabilities = _compute_mean_reachabilities(neighbors, k_distances)
        factors = _compute_factors(neighbors, reachabilities, reachabilities)
        scores = _to_scores(factors, index.points.dtype)
        offset: Any = _AUTO_OFFSET
        if not isinstance(self.contamination, str):
            offset = np.percentile(scores, 100 * self.contamination)
        return LocalOutlierFactorState(
            **vars(indexed),
            n_neighbors=n_neighbors,
            k_distances=k_distances,
            mean_reachabilities=reachabilities,
            negative_outlier_factor=scores,
            offset=offset,
        )

    def _score_queries(self, state: LocalOutlierFactorState, X: MatrixLike) -> FloatArray:
        queries = self._validate_rows(state, X)
        neighbors = state.index.search(queries, state.n_neighbors)
        return _to_scores(state.compute_factors(neighbors), queries.dtype)

    def _predict_labels(self, X: MatrixLike | None) -> Int64Array:
        state = self._get_state()
        scores = state.negative_outlier_factor if X is None else self._score_queries(state, X)
        return np.where(scores < state.offset, -1, 1)

    def __nearkin_export_spec__(self) -> LocalOutlierFactorSpec:
        """Return the export specification of the fitted state."""
        state = self._get_state()
        return LocalOutlierFactorSpec(
            estimator_name=type(self).__name__,
            index=state.index,
            n_neighbors=state.n_neighbors,
            k_distances=state.k_distances,
            mean_reachability_distances=state.mean_reachabilities,
            threshold=-float(state.offset),
            compute_factors=state.compute_factors,
        )


def _compute_mean_reachabilities(neighbors: Neighbors, k_distances: Float64Array) -> Float64Array:
    """Return each query's mean reachability distance to its neighbors, shape (n_queries,)."""
    reachabilities = k_distances.take(neighbors.indices)
    return np.maximum(reachabilities, neighbors.distances, out=reachabilities).mean(axis=1)


def _compute_factors(
    neighbors: Neighbors, query_reachabilities: Float64Array, training_reachabilities: Float64Array
) -> Float64Array:
    """Return the mean ratio of the neighbors' densities to each query's, shape (n_queries,)."""
    ratios = training_reachabilities.take(neighbors.indices)
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = np.divide(query_reachabilities[:, None], ratios, out=ratios).mean(axis=1)
    factors[query_reachabilities == 0] = 1  # Every training row is a duplicate of the query.
    factors[np.isinf(query_reachabilities)] = np.inf
    return factors


def _to_scores(factors: Float64Array, input_dtype: np.dtype) -> FloatArray:
    """Negate `factors`. As in scikit-learn, float32 input gives float32 scores."""
    return -factors.astype(np.float32) if input_dtype == np.float32 else -factors


def _compute_k_distances(index: Index, neighbors: Neighbors) -> Float64Array:
    """Return the distance to the k-th neighbor or, if it is a duplicate, the k-th distinct row."""
    k = neighbors.indices.shape[1]
    k_distances = neighbors.distances[:, -1].copy()
    if k_distances.min() > _DUPLICATE_RTOL * k_distances.max():
        return k_distances
    positive_distances = k_distances[(k_distances > 0) & (k_distances < np.inf)]
    tolerance = _DUPLICATE_RTOL * np.median(positive_distances) if len(positive_distances) else 0.0
    duplicate_ids = np.flatnonzero(k_distances <= tolerance)
    if len(duplicate_ids):
        groups = DisjointSet(len(k_distances))
        groups.union_pairs(duplicate_ids.repeat(k), neighbors.indices[duplicate_ids])
        roots, group_indices = np.unique(groups.find_roots(duplicate_ids), return_inverse=True)
        group_distances = _find_distinct_k_distances(index, index.points[roots], tolerance, k)
        k_distances[duplicate_ids] = group_distances[group_indices]
    return k_distances


def _find_distinct_k_distances(
    index: Index, queries: IndexRows, tolerance: float, k: int
) -> Float64Array:
    """Return the distance to the k-th row beyond `tolerance`, or the farthest if fewer exist."""
    ranks = index.count_within(queries, tolerance) + k
    k_distances = np.empty(len(ranks))
    # Queries whose ranks are within a factor of 2 share a search, so the results stay O(n_samples).
    rank_buckets = np.log2(ranks).astype(int)
    for bucket in np.unique(rank_buckets):
        query_indices = np.flatnonzero(rank_buckets == bucket)
        bucket_ranks = ranks[query_indices]
        offsets, distances, _ = index.within(
            queries[query_indices], np.inf, limit=int(bucket_ranks.max())
        )
        positions = np.minimum(offsets[:-1] + bucket_ranks, offsets[1:]) - 1
        k_distances[query_indices] = distances[positions]
    return k_distances
