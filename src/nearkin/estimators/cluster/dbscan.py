"""Density-based clustering with scikit-learn's interface."""

from dataclasses import dataclass
from numbers import Real
from typing import Annotated, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils.metadata_routing import AutoRequestMixin

from nearkin.core.array_types import Int64Array, NumericArray, SparseMatrix
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.base import FittedAttribute
from nearkin.estimators.cluster.dbscan_labels import find_clusters
from nearkin.estimators.neighbors.base import MetricState, SearchEstimator, TrainingInput
from nearkin.estimators.neighbors.metric_adapter import MetricLike, MetricParams
from nearkin.estimators.sklearn_compat import POSITIVE_INTEGER, Interval, ParameterConstraints
from nearkin.estimators.validation import validate_sample_weight
from nearkin.search.algorithms import Algorithm


@dataclass(frozen=True, kw_only=True, eq=False)
class DBSCANState(MetricState):
    """The clustering. The index is discarded, since DBSCAN does not label new rows."""

    labels: Annotated[Int64Array, Stored("labels_", shape=("n_samples",))]
    core_sample_indices: Annotated[
        Int64Array, Stored("core_sample_indices_", shape=(None,), index_into="n_samples")
    ]
    components: Annotated[object, Stored("components_")]  # Dense or sparse, as `X` was.


@stored_class("DBSCAN")
class DBSCAN(AutoRequestMixin, ClusterMixin, SearchEstimator[DBSCANState]):
    """Cluster rows that are connected through dense neighborhoods, in O(n_samples) memory.

    Parameters
    ----------
    eps : float, default=0.5
        The radius of a neighborhood.
    min_samples : int, default=5
        The number of rows, or total weight, in the neighborhood of a core row, including itself.
    metric : str, callable, Minkowski, Mahalanobis or Pairwise, default="euclidean"
        A metric name of scikit-learn, "precomputed", a metric object, or a function of two rows.
    metric_params : dict, optional
        The parameters of the metric, such as `w`, `V` or `VI`.
    algorithm : str, Tree or LSH, default="auto"
        The index structure, as in `Index`: "auto", "brute", "ivf", "kd_tree", "ball_tree" or
        "lsh". All exact structures give the same result.
    leaf_size : int, default=30
        Ignored, because the trees select their own leaf size.
    p : float, optional
        The exponent of the metric "minkowski". None is 2.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.
    recall : float, default=1.0
        Below 1, allows an approximate k-NN search that finds this fraction of the true neighbors.
        Radius search is always exact.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row, or -1 for noise. Clusters are numbered in the order of their first
        core row, and a border row of several clusters belongs to the first.
    core_sample_indices_ : ndarray of shape (n_core_samples,)
        The indices of the core rows.
    components_ : {ndarray, sparse matrix} of shape (n_core_samples, n_features)
        A copy of the core rows.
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
    >>> from nearkin import DBSCAN
    >>> DBSCAN(eps=1.5, min_samples=2).fit_predict([[0], [1], [5], [9], [10]])
    array([ 0,  0, -1,  1,  1])
    """

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **SearchEstimator._parameter_constraints,
        "eps": [Interval(Real, 0, None, closed="neither")],
        "min_samples": POSITIVE_INTEGER,
    }
    _state_class = DBSCANState

    labels_ = FittedAttribute[Int64Array]()
    core_sample_indices_ = FittedAttribute[Int64Array]()
    components_ = FittedAttribute[NumericArray | SparseMatrix]()

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: MetricLike = "euclidean",
        metric_params: MetricParams | None = None,
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.recall = recall

    def fit(
        self, X: TrainingInput, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Cluster the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, or shape (n_samples, n_samples) if `metric="precomputed"`.
        y : object, optional
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row. A negative weight can keep its neighbors from being core rows.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import DBSCAN
        >>> DBSCAN(eps=1, min_samples=3).fit([[0], [1], [2], [9]]).core_sample_indices_
        array([1])
        """
        return self._fit_state(self._build_state, X, sample_weight)

    def fit_predict(
        self, X: TrainingInput, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Int64Array:
        """Cluster the rows, and return `labels_`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, or shape (n_samples, n_samples) if `metric="precomputed"`.
        y : object, optional
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row. A negative weight can keep its neighbors from being core rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The cluster of each row, or -1 for noise.

        Examples
        --------
        >>> from nearkin import DBSCAN
        >>> DBSCAN(eps=1, min_samples=3).fit_predict([[0], [1], [9]], sample_weight=[1, 1, 3])
        array([-1, -1,  0])
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def _build_state(self, X: TrainingInput, sample_weight: ArrayLike | None) -> DBSCANState:
        indexed = self._build_index_state(X)
        index = indexed.index
        weights = validate_sample_weight(sample_weight, len(index), allow_negative=True)
        core_ids, labels = find_clusters(index, self.eps, self.min_samples, weights)
        return DBSCANState(
            n_features_in=indexed.n_features_in,
            feature_names_in=indexed.feature_names_in,
            effective_metric=indexed.effective_metric,
            effective_metric_params=indexed.effective_metric_params,
            labels=labels,
            core_sample_indices=core_ids,
            components=indexed.decode_rows(index.points[core_ids]),
        )
