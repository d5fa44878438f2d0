"""Sparse neighbor graphs, which estimators with `metric="precomputed"` accept as input."""

from typing import Any, ClassVar, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearkin.core.array_types import MatrixLike
from nearkin.core.stored_classes import stored_class
from nearkin.estimators.neighbors.base import IndexRows, IndexState, NeighborsBase, TrainingInput
from nearkin.estimators.neighbors.metric_adapter import MetricLike, MetricParams
from nearkin.estimators.neighbors.mixins import (
    KNeighborsMixin,
    NeighborGraph,
    RadiusNeighborsMixin,
    build_graph,
)
from nearkin.estimators.neighbors.unsupervised import NearestNeighbors
from nearkin.estimators.sklearn_compat import ParameterConstraints, StrOptions
from nearkin.search.algorithms import Algorithm
from nearkin.search.index import Index


class GraphTransformerBase(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase[IndexState]
):
    """A transformer whose output has one column for each training row."""

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **NeighborsBase._parameter_constraints,
        "mode": [StrOptions({"distance", "connectivity"})],
    }

    def fit(self, X: TrainingInput, y: object = None) -> Self:
        """Index a copy of the rows.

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

        Examples
        --------
        >>> from nearkin import KNeighborsTransformer
        >>> KNeighborsTransformer(n_neighbors=1).fit([[0], [1], [5]]).n_samples_fit_
        3
        """
        return self._fit_state(self._build_index_state, X)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_


@stored_class("KNeighborsTransformer")
class KNeighborsTransformer(KNeighborsMixin[IndexState], GraphTransformerBase):
    """Transform rows into the graph of their k nearest training rows.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the entries are distances or ones.
    n_neighbors : int, default=5
        The number of neighbors of each query. With `mode="distance"` each query gets one more,
        because a training row is its own nearest neighbor.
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
    >>> from nearkin import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: MetricParams | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall

    def transform(self, X: MatrixLike) -> NeighborGraph:
        """Compute the graph from each query to its nearest training rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
            The entries of each row are ordered by (distance, row index).

        Examples
        --------
        >>> from nearkin import KNeighborsTransformer
        >>> KNeighborsTransformer(n_neighbors=1).fit([[0], [1], [5]]).transform([[4]]).toarray()
        array([[0., 3., 1.]])
        """
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


@stored_class("RadiusNeighborsTransformer")
class RadiusNeighborsTransformer(RadiusNeighborsMixin[IndexState], GraphTransformerBase):
    """Transform rows into the graph of the training rows within `radius`.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the entries are distances or ones.
    radius : float, default=1.0
        The search radius. A row at exactly this distance is a neighbor.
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
    >>> from nearkin import RadiusNeighborsTransformer
    >>> RadiusNeighborsTransformer(radius=2).fit([[0], [1], [5]]).transform([[2]]).toarray()
    array([[2., 1., 0.]])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: MetricParams | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
    ) -> None:
        self.mode = mode
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall

    def transform(self, X: MatrixLike) -> NeighborGraph:
        """Compute the graph from each query to the training rows within `radius`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
            The entries of each row are ordered by (distance, row index).

        Examples
        --------
        >>> from nearkin import RadiusNeighborsTransformer
        >>> RadiusNeighborsTransformer(radius=2).fit([[0], [1], [5]]).transform([[4]]).toarray()
        array([[0., 0., 1.]])
        """
        return self.radius_neighbors_graph(X, mode=self.mode)


def kneighbors_graph(
    X: TrainingInput,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: MetricParams | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> NeighborGraph:
    """Compute the graph from each row to its k nearest rows.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features), or estimator
        The rows, or a fitted estimator with the same `metric`, `p` and `metric_params`.
    n_neighbors : int
        The number of neighbors of each row.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the entries are ones or distances.
    metric : str, callable, Minkowski, Mahalanobis or Pairwise, default="minkowski"
        A metric name of scikit-learn, "precomputed", a metric object, or a function of two rows.
    p : float or None, default=2
        The exponent of the metric "minkowski".
    metric_params : dict, optional
        The parameters of the metric, such as `w`, `V` or `VI`.
    include_self : bool or "auto", default=False
        Whether a row can be its own neighbor. "auto" is True for `mode="connectivity"` only.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
        The entries of each row are ordered by (distance, row index).

    Examples
    --------
    >>> from nearkin import kneighbors_graph
    >>> kneighbors_graph([[0], [1], [5]], 1).indices.tolist()
    [1, 0, 1]
    """
    index = _build_index(X, n_jobs, {"metric": metric, "p": p, "metric_params": metric_params})
    neighbors = index.search(_select_queries(index, include_self, mode), n_neighbors)
    return build_graph(neighbors, len(index), mode)


def radius_neighbors_graph(
    X: TrainingInput,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: MetricParams | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> NeighborGraph:
    """Compute the graph from each row to the rows within `radius`.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features), or estimator
        The rows, or a fitted estimator with the same `metric`, `p` and `metric_params`.
    radius : float
        The search radius. A row at exactly this distance is a neighbor.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the entries are ones or distances.
    metric : str, callable, Minkowski, Mahalanobis or Pairwise, default="minkowski"
        A metric name of scikit-learn, "precomputed", a metric object, or a function of two rows.
    p : float or None, default=2
        The exponent of the metric "minkowski".
    metric_params : dict, optional
        The parameters of the metric, such as `w`, `V` or `VI`.
    include_self : bool or "auto", default=False
        Whether a row can be its own neighbor. "auto" is True for `mode="connectivity"` only.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
        The entries of each row are ordered by (distance, row index).

    Examples
    --------
    >>> from nearkin import radius_neighbors_graph
    >>> radius_neighbors_graph([[0], [1], [5]], 2).nnz
    2
    """
    index = _build_index(X, n_jobs, {"metric": metric, "p": p, "metric_params": metric_params})
    neighborhoods = index.within(_select_queries(index, include_self, mode), radius)
    return build_graph(neighborhoods, len(index), mode)


def _build_index(X: TrainingInput, n_jobs: int | None, params: dict[str, Any]) -> Index:
    """Index `X`. If it is an estimator, its metric parameters must equal `params`."""
    if isinstance(X, NeighborsBase):
        for name, value in params.items():
            estimator_value = getattr(X, name)
            if value is not estimator_value and value != estimator_value:
                raise ValueError(
                    f"Got {name}={value!r}, but the estimator X has {name}={estimator_value!r}."
                )
    return NearestNeighbors(n_jobs=n_jobs, **params).fit(X)._get_state().index


def _select_queries(index: Index, include_self: bool | str, mode: str) -> IndexRows | None:
    """Return the indexed rows, or None for a self-search, which excludes each row itself."""
    if include_self not in (True, False, "auto"):
        raise ValueError(f"include_self must be True, False or 'auto', got {include_self!r}.")
    if include_self == "auto":
        include_self = mode == "connectivity"
    return index.points if include_self else None
