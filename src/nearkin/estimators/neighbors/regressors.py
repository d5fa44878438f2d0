"""Regression by the mean target of the k nearest rows, or of the rows within a radius."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from nearkin.core.array_types import Float64Array, MatrixLike
from nearkin.core.buffers import append_rows
from nearkin.core.errors import warn_user
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_dimensions
from nearkin.estimators.export_spec import NeighborsRegressorSpec
from nearkin.estimators.neighbors.base import IndexState, TrainingInput, unless_precomputed
from nearkin.estimators.neighbors.metric_adapter import MetricLike, MetricParams
from nearkin.estimators.neighbors.mixins import KNeighborsMixin, RadiusNeighborsMixin
from nearkin.estimators.neighbors.supervised import (
    SupervisedBase,
    SupervisedState,
    append_weighted_rows,
    apply_sample_weight,
)
from nearkin.estimators.neighbors.voting import Weighting, average_targets
from nearkin.estimators.validation import validate_targets
from nearkin.search.algorithms import Algorithm


@dataclass(frozen=True, kw_only=True, eq=False)
class NeighborsRegressorState(SupervisedState):
    """The training rows and their targets, of shape (n_samples,) or (n_samples, n_outputs)."""

    targets: Annotated[Float64Array, Stored("_targets")]

    def check_consistency(self) -> None:
        super().check_consistency()
        check_dimensions(self.targets.shape, "_targets", (self.n_samples, *self.targets.shape[1:2]))


class NeighborsRegressorBase(RegressorMixin, SupervisedBase[NeighborsRegressorState]):
    """A regressor that averages its neighbors' targets."""

    _state_class: ClassVar[type[IndexState]] = NeighborsRegressorState

    def fit(self, X: TrainingInput, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store a copy of the rows and their targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, or shape (n_samples, n_samples) if `metric="precomputed"`.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative multipliers of the neighbor weights. A row of weight 0 is never a neighbor.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import KNeighborsRegressor
        >>> KNeighborsRegressor(2).fit([[0], [1]], [10, 20], sample_weight=[3, 1]).predict([[0]])
        array([12.5])
        """
        return self._fit_state(self._build_state, X, y, sample_weight)

    @unless_precomputed
    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Append rows and their targets. A failed call changes nothing.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_new_samples, n_features)
            The rows to add.
        y : array-like of shape (n_new_samples,) or (n_new_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_new_samples,), optional
            Nonnegative multipliers of the neighbor weights.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import KNeighborsRegressor
        >>> model = KNeighborsRegressor(1).fit([[0], [1]], [10, 20])
        >>> model.partial_fit([[9]], [90]).predict([[8]])
        array([90.])
        """
        return self._update_state(self._build_state, self._extend_state, X, y, sample_weight)

    def predict(self, X: MatrixLike | None) -> Float64Array:
        """Predict the weighted mean of the neighbors' targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.
            None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The float64 predictions.

        Examples
        --------
        >>> from nearkin import KNeighborsRegressor
        >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4], [8]])
        array([15., 55.])
        """
        state = self._get_state()
        return np.concatenate(
            [
                average_targets(neighbors, state.targets, weights)
                for neighbors, weights in self._iter_weighted_batches(state, X)
            ]
        )

    def _build_state(
        self, X: TrainingInput, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> NeighborsRegressorState:
        indexed = self._build_index_state(X)
        targets = validate_targets(y, len(indexed.index), numeric=True).copy()
        weights = apply_sample_weight(indexed.index, sample_weight)
        return NeighborsRegressorState(**vars(indexed), targets=targets, sample_weight=weights)

    def _extend_state(
        self,
        state: NeighborsRegressorState,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> NeighborsRegressorState:
        rows = self._validate_rows(state, X)
        new_targets = validate_targets(y, rows.shape[0], numeric=True)
        if new_targets[0].size != state.targets[0].size:
            raise ValueError(
                f"y has {new_targets[0].size} output(s), but the model was fitted on "
                f"{state.targets[0].size}."
            )
        index, weights = append_weighted_rows(state, rows, sample_weight)
        targets = append_rows(state.targets, new_targets.reshape(-1, *state.targets.shape[1:]))
        return state.replace_fields(index=index, targets=targets, sample_weight=weights)

    def __nearkin_export_spec__(self) -> NeighborsRegressorSpec:
        """Return the export specification of the fitted state."""
        state = self._get_state()
        return NeighborsRegressorSpec(**self._get_export_fields(state), targets=state.targets)


@stored_class("KNeighborsRegressor")
class KNeighborsRegressor(KNeighborsMixin[NeighborsRegressorState], NeighborsRegressorBase):
    """Predict the mean target of the `n_neighbors` nearest rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors of each query.
    weights : {"uniform", "distance"}, callable or None, default="uniform"
        The weight of a neighbor. "distance" is 1 / distance, and None is "uniform". A callable maps
        an array of distances to weights of the same shape.
    algorithm : str, Tree or LSH, default="auto"
        The index structure, as in `Index`: "auto", "brute", "ivf", "kd_tree", "ball_tree" or
        "lsh". All exact structures give the same result.
    leaf_size : int, default=30
        Ignored, because the trees select their own leaf size.
    p : float or None, default=2
        The exponent of the metric "minkowski".
    metric : str, callable, Minkowski, Mahalanobis or Pairwise, default="minkowski"
        A metric name of scikit-learn, "precomputed", a metric object, or a function of two rows.
    metric_params : dict, optional
        The parameters of the metric, such as `w`, `V` or `VI`.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.
    recall : float, default=1.0
        Below 1, allows an approximate k-NN search that finds this fraction of the true neighbors.
        Radius search is always exact.

    Attributes
    ----------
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
    >>> from nearkin import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]])
    array([15.])
    """

    _accepts_inner_product = True

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: MetricParams | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall


@stored_class("RadiusNeighborsRegressor")
class RadiusNeighborsRegressor(
    RadiusNeighborsMixin[NeighborsRegressorState], NeighborsRegressorBase
):
    """Predict the mean target of the rows within `radius`.

    Parameters
    ----------
    radius : float, default=1.0
        The search radius. A row at exactly this distance is a neighbor.
    weights : {"uniform", "distance"}, callable or None, default="uniform"
        The weight of a neighbor. "distance" is 1 / distance, and None is "uniform". A callable maps
        an array of distances to weights of the same shape.
    algorithm : str, Tree or LSH, default="auto"
        The index structure, as in `Index`: "auto", "brute", "ivf", "kd_tree", "ball_tree" or
        "lsh". All exact structures give the same result.
    leaf_size : int, default=30
        Ignored, because the trees select their own leaf size.
    p : float or None, default=2
        The exponent of the metric "minkowski".
    metric : str, callable, Minkowski, Mahalanobis or Pairwise, default="minkowski"
        A metric name of scikit-learn, "precomputed", a metric object, or a function of two rows.
    metric_params : dict, optional
        The parameters of the metric, such as `w`, `V` or `VI`.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.
    recall : float, default=1.0
        Below 1, allows an approximate k-NN search that finds this fraction of the true neighbors.
        Radius search is always exact.

    Attributes
    ----------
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
    >>> from nearkin import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4], [8]])
    array([15., 90.])
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting = "uniform",
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: MetricParams | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall

    def predict(self, X: MatrixLike | None) -> Float64Array:
        """Predict the weighted mean of the targets within `radius`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.
            None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The float64 predictions. A query with no neighbors gets NaN, with a warning.

        Examples
        --------
        >>> from nearkin import RadiusNeighborsRegressor
        >>> RadiusNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[2]])
        array([15.])
        """
        predictions = super().predict(X)
        if np.isnan(predictions).any():
            warn_user(
                "One or more samples have no neighbors within specified radius; predicting NaN."
            )
        return predictions
