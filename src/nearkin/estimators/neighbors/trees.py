"""scikit-learn's `KDTree` and `BallTree`, as adapters of an `Index`."""

from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.neighbors import VALID_METRICS

from nearkin.core.array_types import Float64Array, Int64Array, NumericArray, ObjectArray
from nearkin.core.stored_classes import StoredObject, stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.neighbors.metric_adapter import (
    MetricLike,
    resolve_effective_metric,
    to_index_algorithm,
    to_index_metric,
)
from nearkin.estimators.neighbors.neighborhoods import split_by_query
from nearkin.estimators.validation import as_numeric_array
from nearkin.search.index import Index

# Both trees support these, in addition to the metrics of scikit-learn's tree of the same name.
_COMMON_METRICS = {"cosine", "correlation", "sqeuclidean", "seuclidean", "mahalanobis", "haversine"}


class SearchTree(StoredObject):
    """Base of `KDTree` and `BallTree`."""

    valid_metrics: ClassVar[list[str]]
    _algorithm: ClassVar[str]
    _index: Annotated[Index, Stored("_index")]

    def __init__(
        self,
        X: ArrayLike,
        leaf_size: int = 40,
        metric: MetricLike = "minkowski",
        **metric_params: object,
    ) -> None:
        if leaf_size < 1:
            raise ValueError(f"leaf_size must be greater than or equal to 1, got {leaf_size}.")
        if isinstance(metric, str) and metric not in self.valid_metrics:
            raise ValueError(
                f"Metric {metric!r} is not valid for {type(self).__name__}. "
                f"Choose from {self.valid_metrics}."
            )
        metric_params.pop("sample_weight", None)  # Only density estimation would use it.
        rows = as_numeric_array(X)
        index_metric = to_index_metric(*resolve_effective_metric(metric, None, metric_params))
        algorithm = to_index_algorithm(self._algorithm, index_metric, rows)
        self._index = Index(rows, index_metric, algorithm)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NumericArray:
        """Return the rows, so that an estimator can be fitted on a tree."""
        return np.array(self.data, dtype, copy=copy)

    @property
    def data(self) -> NumericArray:
        """The indexed rows, read-only, of shape (n_samples, n_features)."""
        return self._index.points

    def query(
        self,
        X: ArrayLike,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> tuple[Float64Array, Int64Array] | Int64Array:
        """Find the `k` nearest rows of each query, ordered by (distance, row index).

        Parameters
        ----------
        X : array-like of shape (..., n_features)
            The queries.
        k : int, default=1
            The number of neighbors.
        return_distance : bool, default=True
            Whether to return the distances too.
        dualtree : bool, default=False
            Ignored.
        breadth_first : bool, default=False
            Ignored.
        sort_results : bool, default=True
            Ignored: the results are always sorted.

        Returns
        -------
        distances : ndarray of shape (..., k)
            The float64 distances. Returned only if `return_distance` is True.
        indices : ndarray of shape (..., k)
            The row indices.

        Examples
        --------
        >>> from nearkin import KDTree
        >>> KDTree([[0], [1], [5]]).query([[4]], k=2)
        (array([[1., 3.]]), array([[2, 1]]))
        """
        queries, batch_shape = _flatten_queries(X)
        neighbors = self._index.search(queries, k)
        indices = neighbors.indices.reshape(*batch_shape, k)
        if return_distance:
            return neighbors.distances.reshape(indices.shape), indices
        return indices

    def query_radius(
        self,
        X: ArrayLike,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> tuple[ObjectArray, ObjectArray] | ObjectArray | Int64Array:
        """Find the rows within `r` of each query, ordered by (distance, row index).

        Parameters
        ----------
        X : array-like of shape (..., n_features)
            The queries.
        r : float or array-like of shape X.shape[:-1]
            The search radius, for all queries or for each.
        return_distance : bool, default=False
            Whether to return the distances too.
        count_only : bool, default=False
            Whether to return only the number of neighbors of each query.
        sort_results : bool, default=False
            Has no effect: the results are always sorted.

        Returns
        -------
        indices : ndarray of shape X.shape[:-1]
            An array of row indices for each query, or their number if `count_only` is True.
        distances : object ndarray of shape X.shape[:-1]
            An array of distances for each query. Returned only if `return_distance` is True.

        Raises
        ------
        ValueError
            If `return_distance` is True with `count_only`, or False with `sort_results`.

        Examples
        --------
        >>> from nearkin import KDTree
        >>> KDTree([[0], [1], [5]]).query_radius([[4]], r=3)[0]
        array([2, 1])
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true.")
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        queries, batch_shape = _flatten_queries(X)
        radius = np.ravel(r)[0] if np.size(r) == 1 else np.ravel(r)
        if count_only:
            return self._index.count_within(queries, radius).reshape(batch_shape)
        neighborhoods = self._index.within(queries, radius)
        indices = split_by_query(neighborhoods, neighborhoods.indices).reshape(batch_shape)
        if not return_distance:
            return indices
        return indices, split_by_query(neighborhoods, neighborhoods.distances).reshape(batch_shape)


def _flatten_queries(X: ArrayLike) -> tuple[NumericArray, tuple[int, ...]]:
    """Return `X` with shape (n_queries, n_features), and the shape of its leading axes."""
    queries = as_numeric_array(X, allow_nd=True)
    return queries.reshape(-1, queries.shape[-1]), queries.shape[:-1]


@stored_class("KDTree")
class KDTree(SearchTree):
    """Search with a k-d tree, whose nodes are bounded by boxes.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows to index. They are copied.
    leaf_size : int, default=40
        Ignored, because the tree selects its own leaf size.
    metric : str or metric object, default="minkowski"
        A name in `valid_metrics`, a `Minkowski`, a `Mahalanobis`, or a `DistanceMetric`.
    **metric_params : dict
        The parameters of the metric, such as `p=3`.

    Attributes
    ----------
    valid_metrics : list of str
        The supported metric names.

    Examples
    --------
    >>> from nearkin import KDTree
    >>> KDTree([[0, 0], [3, 4], [6, 8]]).query([[3, 0]], k=2)
    (array([[3., 4.]]), array([[0, 1]]))
    """

    valid_metrics: ClassVar[list[str]] = sorted(_COMMON_METRICS.union(VALID_METRICS["kd_tree"]))
    _algorithm = "kd_tree"


@stored_class("BallTree")
class BallTree(SearchTree):
    """Search with a ball tree, whose nodes are bounded by spheres.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows to index. They are copied.
    leaf_size : int, default=40
        Ignored, because the tree selects its own leaf size.
    metric : str, callable or metric object, default="minkowski"
        A name in `valid_metrics`, a function of two rows, a `Minkowski`, a `Mahalanobis`, or a
        `DistanceMetric`.
    **metric_params : dict
        The parameters of the metric, such as `p=3`.

    Attributes
    ----------
    valid_metrics : list of str
        The supported metric names.

    Examples
    --------
    >>> from nearkin import BallTree
    >>> BallTree([[0, 0], [3, 4], [6, 8]]).query_radius([[3, 0]], r=4, count_only=True)
    array([2])
    """

    valid_metrics: ClassVar[list[str]] = sorted(_COMMON_METRICS.union(VALID_METRICS["ball_tree"]))
    _algorithm = "ball_tree"
