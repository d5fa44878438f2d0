"""k-NN estimators whose rows and targets stay on the workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from distributed import Client, Future
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.multiclass import check_classification_targets

from nearkin.core.array_types import Float64Array, LabelArray
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.distributed.blocks import DistributedInput, align_rows, align_target_blocks, fetch_rows
from nearkin.distributed.index import ShardedIndex
from nearkin.distributed.shards import gather_rows
from nearkin.estimators.base import Estimator, FittedAttribute, FittedState
from nearkin.estimators.neighbors.voting import (
    Weighting,
    average_targets,
    check_weighting,
    compute_class_probabilities,
    compute_weights,
    predict_majority_class,
)
from nearkin.estimators.sklearn_compat import POSITIVE_INTEGER, ParameterConstraints, StrOptions
from nearkin.estimators.validation import validate_targets
from nearkin.search.metrics import Metric, check_true_distance
from nearkin.search.results import Neighbors


@dataclass(frozen=True, kw_only=True, eq=False)
class ShardedState(FittedState):
    """The shards. Model files cannot hold them, but `copy.copy` preserves the declared fields."""

    index: Annotated[ShardedIndex, Stored("index_")]
    feature_names_in: ClassVar[None] = None  # The index checks the column names.

    @property
    def n_features_in(self) -> int:
        return self.index.n_features


@dataclass(frozen=True, kw_only=True, eq=False)
class ShardedTargetState(ShardedState):
    """The shards, and a block of targets for each."""

    target_blocks: Annotated[list[Future], Stored("_targets")]


@dataclass(frozen=True, kw_only=True, eq=False)
class ShardedClassifierState(ShardedTargetState):
    """The shards, their labels, and the sorted classes."""

    classes: Annotated[LabelArray, Stored("classes_")]


class ShardedEstimator[StateT: ShardedState](Estimator[StateT]):
    """Base of the estimators that search a `ShardedIndex`."""

    _parameter_constraints: ClassVar[ParameterConstraints] = {"n_neighbors": POSITIVE_INTEGER}

    index_ = FittedAttribute[ShardedIndex]()

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: Metric = "euclidean",
        recall: float = 1.0,
        client: Client | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.recall = recall
        self.client = client

    def __sklearn_clone__(self) -> Self:
        """Share the client with the clone, because a client cannot be copied."""
        params = self.get_params(deep=False)
        client = params.pop("client")
        cloned_params = {name: clone(value, safe=False) for name, value in params.items()}
        return type(self)(**cloned_params, client=client)

    def _get_client(self) -> Client:
        return self.client or Client.current()

    def _build_index(self, X: DistributedInput) -> ShardedIndex:
        if isinstance(self, ShardedPredictor):
            check_weighting(self.weights, self.metric)
        else:
            check_true_distance(self.metric, type(self).__name__)
        return ShardedIndex(X, self.metric, recall=self.recall, client=self.client)


class ShardedPredictor[StateT: ShardedTargetState](ShardedEstimator[StateT]):
    """Base of the supervised estimators, which fetch only the targets of a query's neighbors."""

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **ShardedEstimator._parameter_constraints,
        "weights": [StrOptions({"uniform", "distance"}), callable, None],
    }

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        metric: Metric = "euclidean",
        recall: float = 1.0,
        client: Client | None = None,
    ) -> None:
        super().__init__(n_neighbors, metric=metric, recall=recall, client=client)
        self.weights = weights

    def _iter_weighted_neighbors(
        self, state: StateT, X: DistributedInput | None
    ) -> Iterator[tuple[Neighbors, NDArray[Any], Float64Array | None]]:
        """Yield batches of neighbors, the targets that their indices refer to, and weights."""
        check_weighting(self.weights, self.metric)
        index = state.index
        for neighbors in index.search_batches(X, self.n_neighbors):
            row_ids, target_indices = np.unique(neighbors.indices, return_inverse=True)
            targets = gather_rows(index.client, index.shards, state.target_blocks, row_ids)
            weights = compute_weights(neighbors, self.weights)
            yield neighbors._replace(indices=target_indices), targets, weights


class ShardedScoreMixin:
    """Makes scikit-learn's `score` take the rows and the targets from one computation."""

    def score(
        self,
        X: DistributedInput | None,
        y: DistributedInput,
        sample_weight: DistributedInput | None = None,
    ) -> float:
        """Compute a classifier's accuracy, or a regressor's coefficient of determination.

        Parameters
        ----------
        X : Dask array, Dask frame or array-like of shape (n_queries, n_features), or None
            The queries. None predicts each training row from the others.
        y : Dask collection or array-like of shape (n_queries,) or (n_queries, n_outputs)
            The true targets.
        sample_weight : Dask array, Dask series or array-like of shape (n_queries,), optional
            The weight of each query.

        Returns
        -------
        float
            The score of `predict(X)`. The best is 1.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedClassifier
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     ShardedClassifier(1).fit([[0], [3], [4]], [7, 8, 8]).score([[1], [5]], [7, 7])
        0.5
        """
        client = self.index_.client  # type: ignore[attr-defined]
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        X, *vectors = align_rows(client, X=X, y=y, **weights)
        return super().score(X, *(fetch_rows(client, vector) for vector in vectors))  # type: ignore[misc]


@stored_class("ShardedClassifier")
class ShardedClassifier(
    AutoRequestMixin, ShardedScoreMixin, ClassifierMixin, ShardedPredictor[ShardedClassifierState]
):
    """A `KNeighborsClassifier` over a Dask array or frame.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors.
    weights : {"uniform", "distance"}, callable or None, default="uniform"
        The neighbors' weights: equal, inverse to the distance, or a function of the distances.
    metric : str, Minkowski, Mahalanobis, Pairwise or callable, default="euclidean"
        As for `Index`, except "precomputed".
    recall : float, default=1.0
        Below 1, the search is approximate, and finds this fraction of the true neighbors.
    client : distributed.Client, optional
        The client of the cluster. None is the current client.

    Attributes
    ----------
    index_ : ShardedIndex
        The training rows.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from nearkin.distributed import ShardedClassifier
    >>> X = da.arange(100, chunks=30)[:, None]
    >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
    ...     ShardedClassifier().fit(X, X[:, 0] >= 50).predict([[10], [90]])
    array([False,  True])
    """

    _state_class = ShardedClassifierState

    classes_ = FittedAttribute[LabelArray]()

    def fit(self, X: DistributedInput, y: DistributedInput) -> Self:
        """Build the shards, and place the labels beside them.

        Parameters
        ----------
        X : Dask array, Dask frame or array-like of shape (n_samples, n_features)
            The training rows.
        y : Dask array, Dask series or array-like of shape (n_samples,)
            The labels. They need not be partitioned as `X` is.

        Returns
        -------
        ShardedClassifier
            The fitted classifier.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedClassifier
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     ShardedClassifier(1).fit([[0], [3], [4]], [7, 8, 8]).classes_
        array([7, 8])
        """
        return self._fit_state(self._build_state, X, y)

    def predict(self, X: DistributedInput | None) -> LabelArray:
        """Predict the label with the most votes.

        Parameters
        ----------
        X : Dask array, Dask frame or array-like of shape (n_queries, n_features), or None
            The queries. None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            The labels. A tie goes to the first of `classes_`.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedClassifier
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     ShardedClassifier(1).fit([[0], [3], [4]], [7, 8, 8]).predict([[1]])
        array([7])
        """
        state = self._get_state()
        return state.classes[self._aggregate_votes(state, X, predict_majority_class)]

    def predict_proba(self, X: DistributedInput | None) -> Float64Array:
        """Compute each class's fraction of the votes.

        Parameters
        ----------
        X : Dask array, Dask frame or array-like of shape (n_queries, n_features), or None
            The queries. None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            The fractions, in the order of `classes_`.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedClassifier
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     ShardedClassifier(2).fit([[0], [3], [4]], [7, 8, 8]).predict_proba([[1]])
        array([[0.5, 0.5]])
        """
        return self._aggregate_votes(self._get_state(), X, compute_class_probabilities)

    def _build_state(self, X: DistributedInput, y: DistributedInput) -> ShardedClassifierState:
        X, y = align_rows(self._get_client(), X=X, y=y)
        index = self._build_index(X)
        target_blocks = align_target_blocks(index.client, y, index.shard_sizes)
        classes = np.unique(np.concatenate(_map_target_blocks(_find_classes, index, target_blocks)))
        return ShardedClassifierState(index=index, target_blocks=target_blocks, classes=classes)

    def _aggregate_votes(
        self,
        state: ShardedClassifierState,
        X: DistributedInput | None,
        aggregate: Callable[..., NDArray[Any]],
    ) -> NDArray[Any]:
        classes = state.classes
        return np.concatenate(
            [
                aggregate(neighbors, classes.searchsorted(labels), weights, len(classes))
                for neighbors, labels, weights in self._iter_weighted_neighbors(state, X)
            ]
        )


@stored_class("ShardedRegressor")
class ShardedRegressor(
    AutoRequestMixin, ShardedScoreMixin, RegressorMixin, ShardedPredictor[ShardedTargetState]
):
    """A `KNeighborsRegressor` over a Dask array or frame.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors.
    weights : {"uniform", "distance"}, callable or None, default="uniform"
        The neighbors' weights: equal, inverse to the distance, or a function of the distances.
    metric : str, Minkowski, Mahalanobis, Pairwise or callable, default="euclidean"
        As for `Index`, except "precomputed".
    recall : float, default=1.0
        Below 1, the search is approximate, and finds this fraction of the true neighbors.
    client : distributed.Client, optional
        The client of the cluster. None is the current client.

    Attributes
    ----------
    index_ : ShardedIndex
        The training rows.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from nearkin.distributed import ShardedRegressor
    >>> X = da.arange(100, chunks=30)[:, None]
    >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
    ...     ShardedRegressor().fit(X, 2 * X[:, 0]).predict([[30]])
    array([60.])
    """

    _state_class = ShardedTargetState

    def fit(self, X: DistributedInput, y: DistributedInput) -> Self:
        """Build the shards, and place the targets beside them.

        Parameters
        ----------
        X : Dask array, Dask frame or array-like of shape (n_samples, n_features)
            The training rows.
        y : Dask collection or array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets. They need not be partitioned as `X` is.

        Returns
        -------
        ShardedRegressor
            The fitted regressor.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedRegressor
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     len(ShardedRegressor(2).fit([[0], [3], [4]], [10, 20, 30]).index_)
        3
        """
        return self._fit_state(self._build_state, X, y)

    def predict(self, X: DistributedInput | None) -> Float64Array:
        """Predict the weighted mean of the neighbors' targets.

        Parameters
        ----------
        X : Dask array, Dask frame or array-like of shape (n_queries, n_features), or None
            The queries. None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predictions.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedRegressor
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     ShardedRegressor(2).fit([[0], [3], [4]], [10, 20, 30]).predict([[5]])
        array([25.])
        """
        batches = self._iter_weighted_neighbors(self._get_state(), X)
        return np.concatenate(
            [
                average_targets(neighbors, targets.astype(np.float64), weights)
                for neighbors, targets, weights in batches
            ]
        )

    def _build_state(self, X: DistributedInput, y: DistributedInput) -> ShardedTargetState:
        X, y = align_rows(self._get_client(), X=X, y=y)
        index = self._build_index(X)
        target_blocks = align_target_blocks(index.client, y, index.shard_sizes)
        _map_target_blocks(_check_numeric_targets, index, target_blocks)
        return ShardedTargetState(index=index, target_blocks=target_blocks)


@stored_class("ShardedDetector")
class ShardedDetector(ShardedEstimator[ShardedState]):
    """Score anomalies by the distance to the k-th nearest row of a Dask array or frame.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors.
    metric : str, Minkowski, Mahalanobis, Pairwise or callable, default="euclidean"
        As for `Index`, except "precomputed".
    recall : float, default=1.0
        Below 1, the search is approximate, and finds this fraction of the true neighbors.
    client : distributed.Client, optional
        The client of the cluster. None is the current client.

    Attributes
    ----------
    index_ : ShardedIndex
        The training rows.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from nearkin.distributed import ShardedDetector
    >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
    ...     ShardedDetector().fit(da.arange(100, chunks=30)[:, None]).anomaly_score([[50], [200]])
    array([  2., 105.])
    """

    _state_class = ShardedState

    def fit(self, X: DistributedInput, y: object = None) -> Self:
        """Build the shards of the normal rows.

        Parameters
        ----------
        X : Dask array, Dask frame or array-like of shape (n_samples, n_features)
            The training rows.
        y : object, optional
            Ignored.

        Returns
        -------
        ShardedDetector
            The fitted detector.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedDetector
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     len(ShardedDetector(1).fit([[0], [3], [4]]).index_)
        3
        """
        return self._fit_state(self._build_state, X)

    def anomaly_score(self, X: DistributedInput | None = None) -> Float64Array:
        """Compute the distance to the `n_neighbors`-th nearest training row.

        Parameters
        ----------
        X : Dask array, Dask frame or array-like of shape (n_queries, n_features), optional
            The queries. None scores each training row against the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            Larger is more anomalous.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedDetector
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     ShardedDetector(1).fit([[0], [3], [4]]).anomaly_score()
        array([3., 1., 1.])
        """
        batches = self._get_state().index.search_batches(X, self.n_neighbors)
        # A view would keep all the distances of its batch in memory.
        return np.concatenate([neighbors.distances[:, -1].copy() for neighbors in batches])

    def score_samples(self, X: DistributedInput | None = None) -> Float64Array:
        """Compute the negated `anomaly_score`.

        Parameters
        ----------
        X : Dask array, Dask frame or array-like of shape (n_queries, n_features), optional
            The queries. None scores each training row against the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            As in scikit-learn, larger is more normal.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedDetector
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     ShardedDetector(1).fit([[0], [3], [4]]).score_samples([[9]])
        array([-5.])
        """
        return -self.anomaly_score(X)

    def _build_state(self, X: DistributedInput) -> ShardedState:
        (X,) = align_rows(self._get_client(), X=X)
        return ShardedState(index=self._build_index(X))


def _map_target_blocks[Result](
    function: Callable[[LabelArray], Result], index: ShardedIndex, target_blocks: list[Future]
) -> list[Result]:
    """Apply `function` to each block on the workers, and return the results."""
    first_rows = [shard.start for shard in index.shards]
    futures = index.client.map(partial(_apply_to_targets, function), first_rows, target_blocks)
    return index.client.gather(futures)


def _apply_to_targets[Result](
    function: Callable[[LabelArray], Result], first_row: int, targets: LabelArray
) -> Result:
    try:
        return function(targets)
    except ValueError as error:
        raise ValueError(f"Counting from row {first_row:,} of y: {error}") from error


def _find_classes(labels: LabelArray) -> LabelArray:
    """Validate a block of `labels`, and return its sorted classes."""
    if labels.ndim != 1:
        raise ValueError(
            f"y must be 1-D, got a block of shape {labels.shape}. Fit one classifier per column."
        )
    classes = np.unique(validate_targets(labels, len(labels)))
    # Without the repeats, scikit-learn warns that most labels are unique.
    check_classification_targets(classes.repeat(3))
    return classes


def _check_numeric_targets(targets: LabelArray) -> None:
    validate_targets(targets, len(targets), numeric=True)
