"""Nearest-neighbor search with scikit-learn's interface."""

from typing import Self

from nearkin.core.array_types import MatrixLike
from nearkin.core.stored_classes import stored_class
from nearkin.estimators.neighbors.base import IndexState, TrainingInput, unless_precomputed
from nearkin.estimators.neighbors.metric_adapter import MetricLike, MetricParams
from nearkin.estimators.neighbors.mixins import KNeighborsMixin, RadiusNeighborsMixin
from nearkin.search.algorithms import Algorithm


@stored_class("NearestNeighbors")
class NearestNeighbors(KNeighborsMixin[IndexState], RadiusNeighborsMixin[IndexState]):
    """Find the k nearest rows, or the rows within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors of each query.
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
    >>> from nearkin import NearestNeighbors
    >>> model = NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [6, 8]])
    >>> model.kneighbors([[3, 0]])
    (array([[3., 4.]]), array([[0, 1]]))
    """

    _accepts_inner_product = True

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: MetricParams | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall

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
        >>> from nearkin import NearestNeighbors
        >>> NearestNeighbors().fit([[0], [1], [5]]).n_samples_fit_
        3
        """
        return self._fit_state(self._build_index_state, X)

    @unless_precomputed
    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Append rows to the index. A failed call changes nothing.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_new_samples, n_features)
            The rows to add.
        y : object, optional
            Ignored.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> model = NearestNeighbors(n_neighbors=1).fit([[0], [1]]).partial_fit([[5]])
        >>> model.kneighbors([[4]], return_distance=False)
        array([[2]])
        """
        return self._update_state(self._build_index_state, self._extend_state, X)

    def _extend_state(self, state: IndexState, X: MatrixLike) -> IndexState:
        return state.replace_fields(index=state.index.extended(self._validate_rows(state, X)))
