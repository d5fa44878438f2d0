"""Classification by the vote of the k nearest rows, or of the rows within a radius."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from nearkin.core.array_types import BoolArray, Float64Array, LabelArray, MatrixLike
from nearkin.core.errors import warn_user
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_dimensions
from nearkin.estimators.export_spec import NeighborsClassifierSpec
from nearkin.estimators.labels import Labels, concatenate_labels, encode_labels, make_empty_labels
from nearkin.estimators.neighbors.base import (
    IndexRows,
    IndexState,
    TrainingInput,
    unless_precomputed,
)
from nearkin.estimators.neighbors.metric_adapter import MetricLike, MetricParams
from nearkin.estimators.neighbors.mixins import KNeighborsMixin, RadiusNeighborsMixin
from nearkin.estimators.neighbors.supervised import (
    SupervisedBase,
    SupervisedState,
    WeightedBatch,
    append_weighted_rows,
    apply_sample_weight,
)
from nearkin.estimators.neighbors.voting import (
    Weighting,
    compute_class_probabilities,
    predict_majority_class,
    sum_by_query,
)
from nearkin.estimators.sklearn_compat import ParameterConstraints
from nearkin.estimators.validation import validate_targets
from nearkin.search.algorithms import Algorithm
from nearkin.search.results import SearchResult


@dataclass(frozen=True, kw_only=True, eq=False)
class NeighborsClassifierState(SupervisedState):
    """The training rows and their labels."""

    labels: Annotated[Labels, Stored("_labels")]

    def check_consistency(self) -> None:
        super().check_consistency()
        check_dimensions(self.labels.codes.shape, "_labels.codes", (self.n_samples, None))


class NeighborsClassifierBase(ClassifierMixin, SupervisedBase[NeighborsClassifierState]):
    """A classifier whose neighbors vote on each output separately."""

    _state_class: ClassVar[type[IndexState]] = NeighborsClassifierState

    @property
    def classes_(self) -> Any:
        """The sorted labels, or a list of them if there are several outputs."""
        classes = self._get_state().labels.classes
        return classes if len(classes) > 1 else classes[0]

    @property
    def outputs_2d_(self) -> bool:
        """Whether `y` has several columns."""
        return self._get_state().labels.n_outputs > 1

    def fit(self, X: TrainingInput, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store a copy of the rows and their labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, or shape (n_samples, n_samples) if `metric="precomputed"`.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative multipliers of the rows' votes. A row of weight 0 is never a neighbor.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import KNeighborsClassifier
        >>> X, y = [[0], [1], [2]], ["a", "a", "b"]
        >>> KNeighborsClassifier(3).fit(X, y, sample_weight=[1, 1, 6]).predict([[0]]).tolist()
        ['b']
        """
        return self._fit_state(self._build_state, X, y, None, sample_weight)

    @unless_precomputed
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Append rows, which may have new classes. A failed call changes nothing.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_new_samples, n_features)
            The rows to add.
        y : array-like of shape (n_new_samples,) or (n_new_samples, n_outputs)
            The class labels.
        classes : array-like of shape (n_classes,), or one for each output, optional
            Classes that get a column in `predict_proba` even before they have rows.
        sample_weight : array-like of shape (n_new_samples,), optional
            Nonnegative multipliers of the rows' votes.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import KNeighborsClassifier
        >>> model = KNeighborsClassifier(1).fit([[0], [1]], ["a", "b"])
        >>> model.partial_fit([[9]], ["c"]).predict([[8]]).tolist()
        ['c']
        """
        return self._update_state(
            self._build_state, self._extend_state, X, y, classes, sample_weight
        )

    def predict(self, X: MatrixLike | None) -> LabelArray:
        """Predict the class with the most votes. A tie goes to the first in `classes_`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.
            None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predicted labels.

        Examples
        --------
        >>> from nearkin import KNeighborsClassifier
        >>> model = KNeighborsClassifier(1).fit([[0], [1], [9]], ["a", "a", "b"])
        >>> model.predict([[2], [7]]).tolist()
        ['a', 'b']
        """
        state = self._get_state()
        return self._predict_labels(state, self._iter_weighted_batches(state, X))

    def predict_proba(self, X: MatrixLike | None) -> Float64Array | list[Float64Array]:
        """Predict each class's fraction of the weighted vote.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.
            None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list with one for each output
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> from nearkin import KNeighborsClassifier
        >>> model = KNeighborsClassifier(2).fit([[0], [1], [9]], ["a", "a", "b"])
        >>> model.predict_proba([[7]])
        array([[0.5, 0.5]])
        """
        state = self._get_state()
        return self._predict_probabilities(state, self._iter_weighted_batches(state, X))

    def _build_state(
        self,
        X: TrainingInput,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> NeighborsClassifierState:
        indexed = self._build_index_state(X)
        labels = self._encode_labels(y, classes, len(indexed.index))
        weights = apply_sample_weight(indexed.index, sample_weight)
        return NeighborsClassifierState(**vars(indexed), labels=labels, sample_weight=weights)

    def _extend_state(
        self,
        state: NeighborsClassifierState,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> NeighborsClassifierState:
        rows = self._validate_rows(state, X)
        labels = concatenate_labels(state.labels, self._encode_labels(y, classes, rows.shape[0]))
        index, weights = append_weighted_rows(state, rows, sample_weight)
        return state.replace_fields(index=index, labels=labels, sample_weight=weights)

    def _encode_labels(self, y: ArrayLike, classes: ArrayLike | None, n_samples: int) -> Labels:
        labels = encode_labels(validate_targets(y, n_samples))
        if classes is None:
            return labels
        return concatenate_labels(labels, make_empty_labels(classes, labels.n_outputs))

    def _predict_labels(
        self, state: NeighborsClassifierState, batches: Iterable[WeightedBatch]
    ) -> LabelArray:
        outputs = _map_outputs(self._predict_output_labels, state, batches)
        return np.column_stack(outputs) if len(outputs) > 1 else outputs[0]

    def _predict_probabilities(
        self, state: NeighborsClassifierState, batches: Iterable[WeightedBatch]
    ) -> Float64Array | list[Float64Array]:
        outputs = _map_outputs(self._predict_output_probabilities, state, batches)
        return outputs if len(outputs) > 1 else outputs[0]

    def _predict_output_labels(
        self, state: NeighborsClassifierState, batch: WeightedBatch, output_index: int
    ) -> LabelArray:
        neighbors, weights = batch
        classes = state.labels.classes[output_index]
        codes = state.labels.codes[:, output_index]
        return classes[predict_majority_class(neighbors, codes, weights, len(classes))]

    def _predict_output_probabilities(
        self, state: NeighborsClassifierState, batch: WeightedBatch, output_index: int
    ) -> Float64Array:
        neighbors, weights = batch
        n_classes = len(state.labels.classes[output_index])
        codes = state.labels.codes[:, output_index]
        return compute_class_probabilities(neighbors, codes, weights, n_classes)

    def _get_outlier_labels(self, state: NeighborsClassifierState) -> list[Any] | None:
        """Return each output's prediction for a query with no neighbors, if there is one."""
        return None

    def __nearkin_export_spec__(self) -> NeighborsClassifierSpec:
        """Return the export specification of the fitted state."""
        state = self._get_state()
        return NeighborsClassifierSpec(
            **self._get_export_fields(state),
            classes=state.labels.classes,
            class_indices=state.labels.codes,
            outlier_labels=self._get_outlier_labels(state),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _map_outputs(
    predict_output: Callable[[NeighborsClassifierState, WeightedBatch, int], LabelArray],
    state: NeighborsClassifierState,
    batches: Iterable[WeightedBatch],
) -> list[LabelArray]:
    """Apply `predict_output` to each batch and output. Return one array for each output."""
    output_indices = range(len(state.labels.classes))
    results = [
        [predict_output(state, batch, output_index) for output_index in output_indices]
        for batch in batches
    ]
    if len(results) == 1:
        return results[0]
    return [np.concatenate(output_results) for output_results in zip(*results, strict=True)]


@stored_class("KNeighborsClassifier")
class KNeighborsClassifier(KNeighborsMixin[NeighborsClassifierState], NeighborsClassifierBase):
    """Classify by the vote of the `n_neighbors` nearest rows.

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
    >>> from nearkin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["low", "low", "mid", "mid"])
    >>> model.predict([[1.2]]).tolist()
    ['low']
    >>> model.partial_fit([[20], [21]], ["high", "high"]).predict([[19]]).tolist()
    ['high']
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


@stored_class("RadiusNeighborsClassifier")
class RadiusNeighborsClassifier(
    RadiusNeighborsMixin[NeighborsClassifierState], NeighborsClassifierBase
):
    """Classify by the vote of the rows within `radius`.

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
    outlier_label : label, array-like of shape (n_outputs,) or "most_frequent", optional
        The prediction for a query with no neighbors. By default, such a query raises ValueError.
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
    >>> from nearkin import RadiusNeighborsClassifier
    >>> model = RadiusNeighborsClassifier(2, outlier_label="most_frequent")
    >>> model.fit([[0], [1], [5]], ["a", "a", "b"]).predict([[4], [50]]).tolist()
    ['b', 'a']
    """

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **NeighborsClassifierBase._parameter_constraints,
        "outlier_label": [int, np.integer, float, str, "array-like", None],
    }

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting = "uniform",
        algorithm: Algorithm = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        outlier_label: ArrayLike | None = None,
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
        self.outlier_label = outlier_label
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall

    @property
    def outlier_label_(self) -> list[Any] | None:
        """For each output, the prediction for a query with no neighbors."""
        return self._get_outlier_labels(self._get_state())

    def _encode_labels(self, y: ArrayLike, classes: ArrayLike | None, n_samples: int) -> Labels:
        labels = super()._encode_labels(y, classes, n_samples)
        if not self._uses_most_frequent():
            self._validate_outlier_label(labels)
        return labels

    def _uses_most_frequent(self) -> bool:
        return isinstance(self.outlier_label, str) and self.outlier_label == "most_frequent"

    def _get_outlier_labels(self, state: NeighborsClassifierState) -> list[Any] | None:
        if not self._uses_most_frequent():
            return self._validate_outlier_label(state.labels)
        return [
            classes[np.bincount(codes, state.sample_weight).argmax()]
            for classes, codes in zip(state.labels.classes, state.labels.codes.T, strict=True)
        ]

    def _validate_outlier_label(self, labels: Labels) -> list[Any] | None:
        """Return `outlier_label` as a list with one label for each output."""
        value: Any = self.outlier_label
        if value is None:
            return None
        outlier_labels = [value] * labels.n_outputs if np.isscalar(value) else list(value)
        if len(outlier_labels) != labels.n_outputs:
            raise ValueError(
                f"outlier_label has {len(outlier_labels)} labels, but y has {labels.n_outputs} "
                "output(s)."
            )
        for label, classes in zip(outlier_labels, labels.classes, strict=True):
            if not np.isscalar(label) or isinstance(label, str) != isinstance(classes[0], str):
                raise TypeError(
                    f"outlier_label must be a scalar of the same type as the class {classes[0]!r}, "
                    f"got {label!r}."
                )
        return outlier_labels

    def _iter_search_batches(
        self, state: NeighborsClassifierState, queries: IndexRows | None, max_pairs: float
    ) -> Iterator[SearchResult]:
        first_query = 0
        for neighborhoods in super()._iter_search_batches(state, queries, max_pairs):
            is_outlier = _is_empty(neighborhoods)
            if self.outlier_label is None and is_outlier.any():
                outlier_indices = first_query + np.flatnonzero(is_outlier)[:10]
                raise ValueError(
                    f"No neighbors found for test samples {outlier_indices} within "
                    f"radius={self.radius}, so they have no class. Increase radius, or set "
                    "outlier_label."
                )
            first_query += len(is_outlier)
            yield neighborhoods

    def _predict_output_labels(
        self, state: NeighborsClassifierState, batch: WeightedBatch, output_index: int
    ) -> LabelArray:
        predictions = super()._predict_output_labels(state, batch, output_index)
        is_outlier = _is_empty(batch[0])
        if not is_outlier.any():
            return predictions
        outlier_label = self._predict_outlier_label(state, output_index)
        return np.where(is_outlier, np.asarray(outlier_label), predictions)

    def _predict_output_probabilities(
        self, state: NeighborsClassifierState, batch: WeightedBatch, output_index: int
    ) -> Float64Array:
        probabilities = super()._predict_output_probabilities(state, batch, output_index)
        is_outlier = _is_empty(batch[0])
        if is_outlier.any():
            outlier_label = self._predict_outlier_label(state, output_index)
            probabilities[is_outlier] = state.labels.classes[output_index] == outlier_label
        return probabilities

    def _predict_outlier_label(self, state: NeighborsClassifierState, output_index: int) -> object:
        """Return one output's outlier label, with a warning if it is not a class."""
        outlier_labels = self._get_outlier_labels(state)
        assert outlier_labels is not None  # Otherwise `_iter_search_batches` has raised.
        label = outlier_labels[output_index]
        if label not in state.labels.classes[output_index]:
            warn_user(
                f"Outlier label {label} is not in training classes, so outliers get probability 0 "
                "for every class."
            )
        return label


def _is_empty(neighborhoods: SearchResult) -> BoolArray:
    """Return whether each query has no neighbors, shape (n_queries,)."""
    return sum_by_query(neighborhoods, None) == 0
