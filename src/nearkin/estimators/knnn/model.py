"""The k-NNN estimator, with the interface of the `knnn` package."""

__lazy_modules__ = ["nearkin.estimators.export_spec"]

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal, Self, overload

from nearkin.core.array_types import Float64Array, Int64Array, MatrixLike, NumericArray
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.base import FittedAttribute, MatrixFittedState
from nearkin.estimators.detector_protocol import Assessment
from nearkin.estimators.export_spec import KNNNSpec
from nearkin.estimators.knnn.base import KNNNBase
from nearkin.estimators.knnn.neighborhoods import NeighborhoodModel
from nearkin.estimators.knnn.scoring import compute_whitening_matrices, score_queries
from nearkin.estimators.sklearn_compat import validate_params
from nearkin.estimators.validation import validate_queries, validate_training_input
from nearkin.search.index import Index
from nearkin.search.results import Neighbors


@dataclass(frozen=True, kw_only=True, eq=False)
class KNNNState(MatrixFittedState):
    """The fitted state of `KNNN`."""

    neighborhoods: Annotated[NeighborhoodModel, Stored("patches_")]

    def check_consistency(self) -> None:
        if self.neighborhoods.n_features != self.n_features_in:
            raise ValueError(
                f"n_features_in_ is {self.n_features_in}, but the index has "
                f"{self.neighborhoods.n_features} features."
            )


@stored_class("KNNN")
class KNNN(KNNNBase[KNNNState]):
    """Score anomalies by their distance from their neighbors, whitened by the local covariance.

    A displacement off the data therefore counts for more than one along it. The interface is that
    of the `knnn` package.

    Parameters
    ----------
    number_of_neighbors : int, default=3
        The number of training rows that a query is compared with.
    number_of_neighbors_of_neighbors : int, default=25
        The number of rows, itself included, that give the covariance around a training row.
    set_size : int, default=5
        The number of correlated features in a block. -1 is one block of all features.
    distance_function : {"cosine", "euclidean"}, default="cosine"
        The metric of the neighbor search. It does not otherwise affect the score.
    p : {1, 2}, default=2
        A block scores the mean absolute value (1) or the root mean square (2) of the whitened
        difference. 1.0 and 2.0 are accepted too.
    batch_size : int, default=256
        Accepted for compatibility with the `knnn` package. Memory is bounded without it.
    recall : float, default=1.0
        Below 1, the search is approximate, and finds this fraction of the true neighbors.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    index_ : Index
        The training rows.
    n_neighbors_ : int
        `number_of_neighbors`, capped at the number of training rows.
    feature_blocks_ : list of ndarray
        The feature indices of each block.
    constant_features_ : ndarray of shape (n_constant_features,)
        The features that were constant in training. A query that changes one gets the largest
        finite score.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`, if there were any.

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import KNNN
    >>> rng = np.random.default_rng(0)
    >>> line = rng.uniform(0, 10, (300, 1)) + rng.normal(0, 0.01, (300, 2))
    >>> model = KNNN(distance_function="euclidean").fit(line)
    >>> along_line, off_line = model.predict([[10.3, 10.3], [5.2, 4.8]])
    >>> bool(off_line > 5 * along_line)
    True
    """

    _state_class = KNNNState

    neighborhoods_ = FittedAttribute[NeighborhoodModel]()

    def fit(self, data: MatrixLike, y: object = None) -> Self:
        """Fit on normal rows.

        Parameters
        ----------
        data : array-like of shape (n_samples, n_features)
            The training rows, at least two.
        y : object, optional
            Ignored.

        Returns
        -------
        KNNN
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import KNNN
        >>> KNNN().fit([[1, 7], [2, 7], [3, 7]]).constant_features_
        array([1])
        """
        return self._fit_state(self._build_state, data)

    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Add normal rows, keeping the feature blocks.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to add. On an unfitted estimator, this is `fit`.
        y : object, optional
            Ignored.

        Returns
        -------
        KNNN
            The updated estimator. A call that fails changes nothing.

        Examples
        --------
        >>> from nearkin import KNNN
        >>> len(KNNN().fit([[1, 2], [2, 1]]).partial_fit([[3, 3]]).index_)
        3
        """
        return self._update_state(self._build_state, self._extend_state, X)

    def predict(self, test_data: MatrixLike) -> Float64Array:
        """Compute anomaly scores.

        Parameters
        ----------
        test_data : array-like of shape (n_queries, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_queries,)
            Larger is more anomalous.

        Examples
        --------
        >>> from nearkin import KNNN
        >>> KNNN(1, distance_function="euclidean").fit([[1], [2], [3]]).predict([[3.5], [9]])
        array([0.5, 6. ])
        """
        scores, _ = self._search_and_score(self._get_state(), test_data)
        return scores

    def score_samples(self, X: MatrixLike) -> Float64Array:
        """Compute negated anomaly scores.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_queries,)
            As in scikit-learn, larger is more normal.

        Examples
        --------
        >>> from nearkin import KNNN
        >>> KNNN(1, distance_function="euclidean").fit([[1], [2], [3]]).score_samples([[9]])
        array([-6.])
        """
        return -self.predict(X)

    def assess(self, X: MatrixLike) -> Assessment:
        """Compute anomaly scores, in the form that all detectors share.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to score.

        Returns
        -------
        Assessment
            The `scores` of `predict`. k-NNN has no threshold, so the other fields are None.

        Examples
        --------
        >>> from nearkin import KNNN
        >>> KNNN(1, distance_function="euclidean").fit([[1], [2], [3]]).assess([[9]])
        Assessment(scores=array([6.]), p_values=None, flagged=None)
        """
        return Assessment(self.predict(X))

    @overload
    def __call__(
        self, test_data: MatrixLike, return_nearest_neigbours_results: Literal[False] = False
    ) -> Float64Array: ...
    @overload
    def __call__(
        self, test_data: MatrixLike, return_nearest_neigbours_results: Literal[True]
    ) -> tuple[Float64Array, dict[str, NumericArray]]: ...
    def __call__(
        self, test_data: MatrixLike, return_nearest_neigbours_results: bool = False
    ) -> Float64Array | tuple[Float64Array, dict[str, NumericArray]]:
        """Compute anomaly scores, and optionally the neighbors. The spellings are those of `knnn`.

        Parameters
        ----------
        test_data : array-like of shape (n_queries, n_features)
            The rows to score.
        return_nearest_neigbours_results : bool, default=False
            Whether to return the neighbors too.

        Returns
        -------
        scores : ndarray of shape (n_queries,)
            Larger is more anomalous.
        neighbors : dict of str to ndarray of shape (n_queries, n_neighbors)
            Only on request. "knn_indeises" holds the row indices, and "knn_distance" the cosine or
            *squared* Euclidean distances.

        Examples
        --------
        >>> from nearkin import KNNN
        >>> model = KNNN(1, distance_function="euclidean").fit([[1], [2], [3]])
        >>> model([[9]], return_nearest_neigbours_results=True)
        (array([6.]), {'knn_indeises': array([[2]]), 'knn_distance': array([[36.]])})
        """
        state = self._get_state()
        scores, (distances, indices) = self._search_and_score(state, test_data)
        if not return_nearest_neigbours_results:
            return scores
        exponent = 1 if state.neighborhoods.index.metric == "cosine" else 2
        return scores, {"knn_indeises": indices, "knn_distance": distances**exponent}

    def whitening(self) -> list[Float64Array]:
        """Compute the matrices that whiten a difference from each training row.

        Returns
        -------
        list of ndarray of shape (n_samples, block_size, block_size)
            One array for each of `feature_blocks_`. With `p=2` the matrices are lower triangular,
            and the identity where the covariance is singular.

        Examples
        --------
        >>> from nearkin import KNNN
        >>> (matrices,) = KNNN().fit([[2], [4], [6]]).whitening()
        >>> matrices[0]
        array([[0.5]])
        """
        return compute_whitening_matrices(self._get_state().neighborhoods, int(self.p))

    @property
    def index_(self) -> Index:
        """The index of the training rows."""
        return self._get_state().neighborhoods.index

    @property
    def n_neighbors_(self) -> int:
        """`number_of_neighbors`, capped at the number of training rows."""
        return min(self.number_of_neighbors, len(self.index_))

    @property
    def feature_blocks_(self) -> list[Int64Array]:
        """The feature indices of each block."""
        return self._get_state().neighborhoods.feature_blocks

    @property
    def constant_features_(self) -> Int64Array:
        """The indices of the features that were constant in training."""
        return self._get_state().neighborhoods.constant_features

    def __nearkin_export_spec__(self) -> KNNNSpec:
        """Describe the fitted model to `nearkin.export`."""
        model = self._get_state().neighborhoods
        p = int(self.p)
        return KNNNSpec(
            estimator_name=type(self).__name__,
            index=model.index,
            n_neighbors=min(self.number_of_neighbors, len(model.index)),
            p=p,
            feature_blocks=list(model.feature_blocks),
            constant_features=model.constant_features,
            compute_whitening=partial(compute_whitening_matrices, model, p),
            compute_scores=partial(score_queries, model, p=p),
        )

    def _build_state(self, X: MatrixLike) -> KNNNState:
        rows, feature_names = validate_training_input(self, X)
        n_samples, n_features = rows.shape
        if n_samples < 2:
            raise ValueError(f"KNNN requires n_samples >= 2, got n_samples={n_samples}.")
        index = Index(rows, self.distance_function, recall=self.recall, n_jobs=self.n_jobs)
        block_size = n_features if self.set_size == -1 else min(self.set_size, n_features)
        neighborhoods = NeighborhoodModel.from_index(
            index, self.number_of_neighbors_of_neighbors, block_size
        )
        return KNNNState(
            n_features_in=n_features, feature_names_in=feature_names, neighborhoods=neighborhoods
        )

    def _extend_state(self, state: KNNNState, X: MatrixLike) -> KNNNState:
        validate_params(self)
        rows = validate_queries(self, X)
        neighborhoods = state.neighborhoods.append_rows(rows, self.number_of_neighbors_of_neighbors)
        return replace(state, neighborhoods=neighborhoods)

    def _search_and_score(self, state: KNNNState, X: MatrixLike) -> tuple[Float64Array, Neighbors]:
        model = state.neighborhoods
        queries = validate_queries(self, X)
        neighbors = model.index.search(queries, min(self.number_of_neighbors, len(model.index)))
        return score_queries(model, queries, neighbors.indices, int(self.p)), neighbors
