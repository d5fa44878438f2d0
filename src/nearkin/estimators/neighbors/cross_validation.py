"""k-NN estimators that select `n_neighbors` and `weights` by exact leave-one-out."""

__lazy_modules__ = ["sklearn.metrics"]  # Slow to import, and only `scoring` needs it.

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import UNUSED

from nearkin.core.array_types import Float64Array, Int64Array, LabelArray, MatrixLike, NumericArray
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.base import FittedAttribute
from nearkin.estimators.neighbors.base import IndexState, TrainingInput
from nearkin.estimators.neighbors.classifiers import (
    NeighborsClassifierBase,
    NeighborsClassifierState,
)
from nearkin.estimators.neighbors.leave_one_out import (
    compute_running_majority,
    encode_groups,
    find_copy_groups,
    find_held_out_neighbors,
    iter_running_means,
)
from nearkin.estimators.neighbors.metric_adapter import MetricLike, MetricParams
from nearkin.estimators.neighbors.mixins import KNeighborsMixin
from nearkin.estimators.neighbors.regressors import NeighborsRegressorBase, NeighborsRegressorState
from nearkin.estimators.neighbors.supervised import SupervisedBase, WeightedBatch
from nearkin.estimators.neighbors.voting import compute_weights
from nearkin.estimators.sklearn_compat import POSITIVE_INTEGER, ParameterConstraints, StrOptions
from nearkin.estimators.splitting import select_representatives
from nearkin.search.algorithms import Algorithm
from nearkin.search.results import Neighbors

WEIGHTINGS = ("uniform", "distance")
SCORE_RTOL = 1e-12  # Scores that differ only by rounding are tied.

# Scores an estimator that returns the held-out predictions of the training rows.
type HeldOutScorer = Callable[[BaseEstimator], float]


@dataclass(frozen=True, kw_only=True, eq=False)
class KNeighborsCVState(IndexState):
    """The score of each candidate, and the selected one."""

    n_neighbors: Annotated[int, Stored("n_neighbors_")]
    weights: Annotated[Literal["uniform", "distance"], Stored("weights_")]
    best_score: Annotated[float, Stored("best_score_")]
    cv_results: Annotated[dict[str, NumericArray], Stored("cv_results_")]

    def check_consistency(self) -> None:
        super().check_consistency()
        if self.n_neighbors < 1:
            raise ValueError(f"n_neighbors_ must be at least 1, got {self.n_neighbors}.")


@dataclass(frozen=True, kw_only=True, eq=False)
class KNeighborsClassifierCVState(KNeighborsCVState, NeighborsClassifierState):
    """The state of `KNeighborsClassifierCV`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class KNeighborsRegressorCVState(KNeighborsCVState, NeighborsRegressorState):
    """The state of `KNeighborsRegressorCV`."""


class KNeighborsCVMixin(KNeighborsMixin[Any], SupervisedBase[Any]):
    """Adds model selection to the classifier or regressor base that follows it in the MRO."""

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **KNeighborsMixin._parameter_constraints,
        "ks": [*POSITIVE_INTEGER, "array-like"],
        "weights": [StrOptions(set(WEIGHTINGS)), "array-like"],
        "scoring": [str, callable, None],
    }
    __metadata_request__fit: ClassVar[dict[str, str]] = {"sample_weight": UNUSED}

    n_neighbors_ = FittedAttribute[int]()
    weights_ = FittedAttribute[str]()
    best_score_ = FittedAttribute[float]()
    cv_results_ = FittedAttribute[dict[str, NumericArray]]()

    def __init__(
        self,
        ks: int | ArrayLike = 30,
        *,
        weights: str | Sequence[str] = WEIGHTINGS,
        scoring: str | Callable[..., float] | None = None,
        algorithm: Algorithm = "auto",
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: MetricParams | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
    ) -> None:
        self.ks = ks
        self.weights = weights
        self.scoring = scoring
        self.algorithm = algorithm
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall

    def fit(self, X: TrainingInput, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Store a copy of the rows and their targets, and select the best candidate.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, or shape (n_samples, n_samples) if `metric="precomputed"`.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels or targets.
        groups : array-like of shape (n_samples,), optional
            The group of each row. A row is then predicted only from rows of other groups.
            By default, the copies of a row, exact or near, form its group.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import KNeighborsClassifierCV
        >>> X, y = [[0], [0], [1], [1], [2], [2]], list("aabbaa")
        >>> KNeighborsClassifierCV(1).fit(X, y).best_score_
        1.0
        >>> KNeighborsClassifierCV(1).fit(X, y, groups=[0, 0, 1, 1, 2, 2]).best_score_
        0.0
        """
        return self._fit_state(self._build_selected_state, X, y, groups)

    def _build_selected_state(
        self, X: TrainingInput, y: ArrayLike, groups: ArrayLike | None
    ) -> IndexState:
        state = super()._build_state(X, y)
        return self._state_class(**vars(state), **self._select_candidate(state, X, y, groups))

    def _build_state(self, X: TrainingInput, y: ArrayLike, *options: ArrayLike | None) -> Any:
        """Implement the first `partial_fit`. Selection ignores `classes` and `sample_weight`."""
        selection = self._select_candidate(super()._build_state(X, y), X, y, None)
        return self._state_class(**vars(super()._build_state(X, y, *options)), **selection)

    def _select_candidate(
        self, state: IndexState, X: TrainingInput, y: ArrayLike, groups: ArrayLike | None
    ) -> dict[str, Any]:
        """Score every candidate, and return the fields that `KNeighborsCVState` adds."""
        group_ids = None if groups is None else encode_groups(groups, state.n_samples)
        ks = self._list_ks(state.n_samples, group_ids)
        weightings = self._list_weightings()
        neighbors = find_held_out_neighbors(state.index, ks[-1], group_ids)
        scored_rows: Int64Array | slice = slice(None)
        if groups is None and (group_ids := self._find_copies(state, neighbors)) is not None:
            # A row with many copies counts once. A callable may rely on having all the rows.
            if not callable(self.scoring):
                scored_rows = select_representatives(group_ids)
                y = np.asarray(y)[scored_rows]
            ks = self._list_ks(state.n_samples, group_ids)
            distances, indices = find_held_out_neighbors(state.index, ks[-1], group_ids)
            neighbors = Neighbors(distances[scored_rows], indices[scored_rows])
        scorer = self._make_scorer(X, y)
        scores: list[float] = []
        for weighting in weightings:
            weights = compute_weights(neighbors, weighting)
            if weights is None:
                weights = np.ones(neighbors.distances.shape)
            scores.extend(self._iter_scores(state, scored_rows, neighbors, weights, ks, scorer))
        results = {
            "n_neighbors": np.tile(ks, len(weightings)),
            "weights": np.repeat(weightings, len(ks)),
            "score": np.array(scores, np.float64),
        }
        best_index = _find_best_candidate(results["score"], results["n_neighbors"])
        return {
            "n_neighbors": results["n_neighbors"][best_index].item(),
            "weights": results["weights"][best_index].item(),
            "best_score": results["score"][best_index].item(),
            "cv_results": results,
        }

    def _list_ks(self, n_samples: int, group_ids: Int64Array | None) -> list[int]:
        """Return the ascending candidates for k, up to the rows outside the largest group."""
        max_k = n_samples - (1 if group_ids is None else int(np.bincount(group_ids).max()))
        if max_k < 1:
            raise ValueError(
                "Cannot select n_neighbors from 1 sample or one group: no training rows remain "
                "when it is held out."
            )
        if isinstance(self.ks, Integral):
            return list(range(1, min(int(self.ks), max_k) + 1))
        ks = np.unique(self.ks)
        if ks.dtype.kind not in "iu" or not len(ks) or not 1 <= ks[0] <= ks[-1] <= max_k:
            raise ValueError(
                f"ks must be integers from 1 to {max_k:,}, the number of rows that remain when a "
                f"row or group is held out, got {self.ks!r}."
            )
        return ks.tolist()

    def _list_weightings(self) -> list[str]:
        weightings = [self.weights] if isinstance(self.weights, str) else list(self.weights)
        if not weightings or not all(weighting in WEIGHTINGS for weighting in weightings):
            raise ValueError(f"weights must hold one or both of {WEIGHTINGS}, got {weightings}.")
        return weightings

    def _make_scorer(self, X: TrainingInput, y: ArrayLike) -> HeldOutScorer:
        if self.scoring is None:
            return lambda estimator: estimator.score(X, y)
        scorer = get_scorer(self.scoring)
        return lambda estimator: scorer(estimator, X, y)

    def _get_n_neighbors(self, state: KNeighborsCVState) -> int:
        return state.n_neighbors

    def _get_weighting(self, state: KNeighborsCVState) -> str:
        return state.weights


def _find_best_candidate(scores: Float64Array, ks: Int64Array) -> int:
    """Break ties by an odd k, which two classes cannot tie, then the smallest k, then the order."""
    if np.isnan(scores).all():
        raise ValueError("scoring returned NaN for every k. Use a scorer that is defined for y.")
    is_best = np.isclose(scores, np.nanmax(scores), rtol=SCORE_RTOL, atol=0)
    return int(np.lexsort((ks, ks % 2 == 0, ~is_best))[0])


class _HeldOutClassifier(ClassifierMixin, BaseEstimator):
    """The estimator that a scorer receives. It ignores `X`, and predicts the training rows."""

    def __init__(
        self, model: NeighborsClassifierBase, state: NeighborsClassifierState, batch: WeightedBatch
    ) -> None:
        self.model = model
        self.state = state
        self.batch = batch
        classes = state.labels.classes
        self.classes_ = classes if len(classes) > 1 else classes[0]

    def predict(self, X: MatrixLike) -> LabelArray:
        return self.model._predict_labels(self.state, [self.batch])

    def predict_proba(self, X: MatrixLike) -> Float64Array | list[Float64Array]:
        return self.model._predict_probabilities(self.state, [self.batch])


class _HeldOutRegressor(RegressorMixin, BaseEstimator):
    """The estimator that a scorer receives. It ignores `X`, and predicts the training rows."""

    def __init__(self, predictions: Float64Array) -> None:
        self.predictions = predictions

    def predict(self, X: MatrixLike) -> Float64Array:
        return self.predictions


@stored_class("KNeighborsClassifierCV")
class KNeighborsClassifierCV(KNeighborsCVMixin, NeighborsClassifierBase):
    """A `KNeighborsClassifier` that selects `n_neighbors` and `weights` by leave-one-out.

    `partial_fit` selects them on its first call only.

    Parameters
    ----------
    ks : int or array-like of int, default=30
        The candidates for `n_neighbors`. An integer means 1 to `ks`, as far as the rows allow.
    weights : {"uniform", "distance"} or sequence of these, default=("uniform", "distance")
        The candidates for `weights`.
    scoring : str or callable, optional
        A scikit-learn scorer, which gets all held-out predictions in one call. None is accuracy.
    algorithm : str, Tree or LSH, default="auto"
        The index structure, as in `Index`: "auto", "brute", "ivf", "kd_tree", "ball_tree" or
        "lsh". All exact structures give the same result.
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
    n_neighbors_ : int
        The selected number of neighbors. Ties go to an odd number, and then to the smallest.
    weights_ : {"uniform", "distance"}
        The selected weighting.
    best_score_ : float
        The score of the selected candidate.
    cv_results_ : dict of ndarray of shape (n_candidates,)
        The "n_neighbors", "weights" and "score" of each candidate.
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
    >>> from nearkin import KNeighborsClassifierCV
    >>> X, y = [[0], [1], [2], [2.5], [3], [4], [9], [10], [11], [12]], list("aaabaabbbb")
    >>> model = KNeighborsClassifierCV().fit(X, y)
    >>> model.n_neighbors_, model.weights_, model.best_score_
    (3, 'uniform', 0.9)
    """

    _state_class = KNeighborsClassifierCVState

    def _find_copies(
        self, state: NeighborsClassifierState, neighbors: Neighbors
    ) -> Int64Array | None:
        return find_copy_groups(state.index, neighbors, state.labels.codes, is_classification=True)

    def _iter_scores(
        self,
        state: NeighborsClassifierState,
        scored_rows: Int64Array | slice,
        neighbors: Neighbors,
        weights: Float64Array,
        ks: list[int],
        scorer: HeldOutScorer,
    ) -> Iterator[float]:
        """Yield the score of each of `ks`. `neighbors` are those of `scored_rows`."""
        if self.scoring in (None, "accuracy"):  # A scorer's input checks would dominate the fit.
            is_correct = np.ones(weights.shape, bool)
            for classes, codes in zip(state.labels.classes, state.labels.codes.T, strict=True):
                predictions = compute_running_majority(
                    weights, codes[neighbors.indices], len(classes)
                )
                is_correct &= predictions == codes[scored_rows, None]
            yield from is_correct.mean(axis=0)[np.subtract(ks, 1)]
            return
        for k in ks:
            nearest = Neighbors(neighbors.distances[:, :k], neighbors.indices[:, :k])
            yield scorer(_HeldOutClassifier(self, state, (nearest, weights[:, :k])))


@stored_class("KNeighborsRegressorCV")
class KNeighborsRegressorCV(KNeighborsCVMixin, NeighborsRegressorBase):
    """A `KNeighborsRegressor` that selects `n_neighbors` and `weights` by leave-one-out.

    `partial_fit` selects them on its first call only.

    Parameters
    ----------
    ks : int or array-like of int, default=30
        The candidates for `n_neighbors`. An integer means 1 to `ks`, as far as the rows allow.
    weights : {"uniform", "distance"} or sequence of these, default=("uniform", "distance")
        The candidates for `weights`.
    scoring : str or callable, optional
        A scikit-learn scorer, which gets all held-out predictions in one call. None is R².
    algorithm : str, Tree or LSH, default="auto"
        The index structure, as in `Index`: "auto", "brute", "ivf", "kd_tree", "ball_tree" or
        "lsh". All exact structures give the same result.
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
    n_neighbors_ : int
        The selected number of neighbors. Ties go to an odd number, and then to the smallest.
    weights_ : {"uniform", "distance"}
        The selected weighting.
    best_score_ : float
        The score of the selected candidate.
    cv_results_ : dict of ndarray of shape (n_candidates,)
        The "n_neighbors", "weights" and "score" of each candidate.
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
    >>> from nearkin import KNeighborsRegressorCV
    >>> model = KNeighborsRegressorCV().fit([[x] for x in range(20)], range(20))
    >>> model.n_neighbors_, model.predict([[4.5]]).tolist()
    (2, [4.5])
    """

    _state_class = KNeighborsRegressorCVState

    def _find_copies(
        self, state: NeighborsRegressorState, neighbors: Neighbors
    ) -> Int64Array | None:
        return find_copy_groups(state.index, neighbors, state.targets, is_classification=False)

    def _iter_scores(
        self,
        state: NeighborsRegressorState,
        scored_rows: Int64Array | slice,
        neighbors: Neighbors,
        weights: Float64Array,
        ks: list[int],
        scorer: HeldOutScorer,
    ) -> Iterator[float]:
        """Yield the score of each of `ks`. `neighbors` are those of `scored_rows`."""
        y_true = state.targets[scored_rows]
        variances = y_true.var(axis=0)
        is_r2 = self.scoring in (None, "r2") and np.all(variances > 0)
        for predictions in iter_running_means(weights, state.targets[neighbors.indices], ks):
            if is_r2:  # A scorer's input checks would take longer than the search.
                yield 1 - np.mean(np.square(predictions - y_true).mean(axis=0) / variances)
            else:
                yield scorer(_HeldOutRegressor(predictions))
