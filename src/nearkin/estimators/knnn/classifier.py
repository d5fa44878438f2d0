"""Classification by the k-NNN score against each class."""

__lazy_modules__ = ["nearkin.estimators.export_spec"]

import copy
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import column_or_1d

from nearkin.core.array_types import Float64Array, LabelArray, MatrixLike, NumericArray
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import validate_array
from nearkin.estimators.base import FittedAttribute, MatrixFittedState
from nearkin.estimators.export_spec import DistillationSpec
from nearkin.estimators.knnn.base import KNNNBase
from nearkin.estimators.knnn.model import KNNN
from nearkin.estimators.labels import Labels, concatenate_labels, encode_labels
from nearkin.estimators.sklearn_compat import POSITIVE_INTEGER, ParameterConstraints
from nearkin.estimators.validation import (
    validate_queries,
    validate_targets,
    validate_training_input,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class KNNNClassifierState(MatrixFittedState):
    """The sorted classes, and a fitted model of each."""

    classes: Annotated[LabelArray, Stored("classes_", shape=("n_classes",))]
    models: Annotated[list[KNNN], Stored("models_")]

    @property
    def n_classes(self) -> int:
        return len(self.models)

    def check_consistency(self) -> None:
        feature_counts = {model.index_.n_features for model in self.models}
        if feature_counts != {self.n_features_in}:
            raise ValueError(
                f"n_features_in_ is {self.n_features_in}, but the feature counts of models_ are "
                f"{sorted(feature_counts)}."
            )


@stored_class("KNNNClassifier")
class KNNNClassifier(AutoRequestMixin, ClassifierMixin, KNNNBase[KNNNClassifierState]):
    """Fit one `KNNN` per class, and predict the class in which a row is least anomalous.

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
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    models_ : list of KNNN
        The model of each class.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`, if there were any.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nearkin import KNNNClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> KNNNClassifier().fit(X[::2], y[::2]).predict(X[[1, 51, 101]])
    array([0, 1, 2])
    """

    _state_class = KNNNClassifierState

    classes_ = FittedAttribute[LabelArray]()
    models_ = FittedAttribute[list[KNNN]]()

    def fit(self, X: MatrixLike, y: ArrayLike | None) -> Self:
        """Fit a model on the rows of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, at least two of each class.
        y : array-like of shape (n_samples,)
            The labels.

        Returns
        -------
        KNNNClassifier
            The fitted classifier.

        Examples
        --------
        >>> from nearkin import KNNNClassifier
        >>> KNNNClassifier().fit([[1], [2], [8], [9]], [0, 0, 1, 1]).classes_
        array([0, 1])
        """
        return self._fit_state(self._build_state, X, y)

    def partial_fit(self, X: MatrixLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Add rows to the models of their classes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to add, at least two of each new class.
        y : array-like of shape (n_samples,)
            The labels.
        classes : array-like, optional
            Ignored, because a new class need not be declared.

        Returns
        -------
        KNNNClassifier
            The updated classifier. A call that fails changes nothing.

        Examples
        --------
        >>> from nearkin import KNNNClassifier
        >>> model = KNNNClassifier().fit([[1], [2], [8], [9]], [0, 0, 1, 1])
        >>> model.partial_fit([[20], [21]], [2, 2]).classes_
        array([0, 1, 2])
        """
        return self._update_state(self._build_state, self._extend_state, X, y)

    def predict(self, X: MatrixLike) -> LabelArray:
        """Predict the class with the lowest anomaly score.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_queries,)
            The labels. A tie goes to the first of `classes_`.

        Examples
        --------
        >>> from nearkin import KNNNClassifier
        >>> KNNNClassifier().fit([[1], [2], [8], [9]], [0, 0, 1, 1]).predict([[3], [7]])
        array([0, 1])
        """
        state = self._get_state()
        scores, _ = self._score_classes(state, X)
        return state.classes[scores.argmin(axis=1)]

    def predict_proba(self, X: MatrixLike) -> Float64Array:
        """Split one vote among the classes with the lowest anomaly score.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            The votes, in the order of `classes_`. They are not calibrated probabilities.

        Examples
        --------
        >>> from nearkin import KNNNClassifier
        >>> KNNNClassifier().fit([[1], [2], [8], [9]], [0, 0, 1, 1]).predict_proba([[3]])
        array([[1., 0.]])
        """
        scores, _ = self._score_classes(self._get_state(), X)
        return _compute_votes(scores)

    def __nearkin_export_spec__(self) -> DistillationSpec:
        """Give `nearkin.export` the training rows, on which it can distill the classifier."""
        models = self._get_state().models
        return DistillationSpec(
            estimator_name=type(self).__name__,
            get_training_rows=lambda: np.vstack([model.index_.points for model in models]),
        )

    def _build_state(self, X: MatrixLike, y: ArrayLike | None) -> KNNNClassifierState:
        validated = validate_training_input(self, X)
        rows = validate_array(validated.rows, "X")
        labels = _validate_labels(y, len(rows))
        return KNNNClassifierState(
            n_features_in=validated.n_features,
            feature_names_in=validated.feature_names,
            classes=labels.classes[0],
            models=self._fit_models(rows, labels, {}),
        )

    def _extend_state(
        self, state: KNNNClassifierState, X: MatrixLike, y: ArrayLike | None
    ) -> KNNNClassifierState:
        rows = validate_array(validate_queries(self, X), "X")
        old_classes = Labels([state.classes], np.empty((0, 1), np.intp))
        labels = concatenate_labels(old_classes, _validate_labels(y, len(rows)))
        old_models = dict(zip(state.classes, state.models, strict=True))
        models = self._fit_models(rows, labels, old_models)
        return replace(state, classes=labels.classes[0], models=models)

    def _fit_models(
        self, rows: NumericArray, labels: Labels, old_models: dict[object, KNNN]
    ) -> list[KNNN]:
        """Return a model per class, with that class's `rows` added. `old_models` is unchanged."""
        (classes,) = labels.classes
        class_indices = labels.codes[:, 0]
        self._check_class_count(len(classes))
        row_counts = np.bincount(class_indices, minlength=len(classes))
        for label, row_count in zip(classes, row_counts, strict=True):
            if row_count < 2 and label not in old_models:
                raise ValueError(
                    f"Class {label} has 1 sample, but k-NNN requires at least 2 per class. "
                    "Add rows to that class, or drop it."
                )
        params = {name: getattr(self, name) for name in KNNN._get_param_names()}
        models = []
        for class_index, label in enumerate(classes):
            class_rows = rows[class_indices == class_index]
            if label not in old_models:
                models.append(KNNN(**params).fit(class_rows))
            elif len(class_rows):
                models.append(copy.copy(old_models[label]).partial_fit(class_rows))
            else:
                models.append(old_models[label])
        return models

    def _check_class_count(self, n_classes: int) -> None:
        """Accept any number of classes. `KNNN_class` overrides this."""

    def _score_classes(
        self, state: KNNNClassifierState, X: MatrixLike
    ) -> tuple[Float64Array, Float64Array]:
        """Return the scores and the mean `knn_distance`, each of shape (n_queries, n_classes)."""
        queries = validate_queries(self, X)
        scores, mean_distances = np.empty((2, len(queries), state.n_classes))
        with np.errstate(over="ignore"):  # Squared distances may overflow where scores do not.
            for class_index, model in enumerate(state.models):
                scores[:, class_index], neighbors = model(queries, True)
                mean_distances[:, class_index] = neighbors["knn_distance"].mean(axis=1)
        return scores, mean_distances


@stored_class("KNNN_class")
class KNNN_class(KNNNClassifier):
    """A `KNNNClassifier` with the older interface of the `knnn` package.

    Parameters
    ----------
    number_of_classes : int
        The number of distinct labels, which `fit` checks.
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
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    models_ : list of KNNN
        The model of each class.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nearkin import KNNN_class
    >>> X, y = load_iris(return_X_y=True)
    >>> scores, distances, votes, distance_votes = KNNN_class(3).fit(X[::2], y[::2])(X[[51]])
    >>> votes
    array([[0., 1., 0.]])
    """

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **KNNNClassifier._parameter_constraints,
        "number_of_classes": POSITIVE_INTEGER,
    }

    def __init__(
        self,
        number_of_classes: int,
        number_of_neighbors: int = 3,
        number_of_neighbors_of_neighbors: int = 25,
        set_size: int = 5,
        distance_function: str = "cosine",
        p: float = 2,
        batch_size: int = 256,
        *,
        recall: float = 1.0,
        n_jobs: int | None = None,
    ) -> None:
        self.number_of_classes = number_of_classes
        super().__init__(
            number_of_neighbors,
            number_of_neighbors_of_neighbors,
            set_size,
            distance_function,
            p,
            batch_size,
            recall=recall,
            n_jobs=n_jobs,
        )

    def fit(  # type: ignore[override]
        self, embedding: MatrixLike, gt: ArrayLike | None = None, *, y: ArrayLike | None = None
    ) -> Self:
        """Fit a model on the rows of each class.

        Parameters
        ----------
        embedding : array-like of shape (n_samples, n_features)
            The training rows, at least two of each class.
        gt : array-like of shape (n_samples,), optional
            The labels.
        y : array-like of shape (n_samples,), optional
            The labels, under scikit-learn's name. Pass either `gt` or `y`.

        Returns
        -------
        KNNN_class
            The fitted classifier.

        Raises
        ------
        ValueError
            If the labels do not have `number_of_classes` distinct values.

        Examples
        --------
        >>> from nearkin import KNNN_class
        >>> KNNN_class(2).fit([[1], [2], [8], [9]], gt=[0, 0, 1, 1]).classes_
        array([0, 1])
        """
        if gt is not None and y is not None:
            raise ValueError("The labels were passed twice. Pass either gt or y.")
        return super().fit(embedding, y if gt is None else gt)

    def __call__(
        self, test_embedding: MatrixLike, return_nearest_neigbours_results: bool = True
    ) -> tuple[Float64Array, ...]:
        """Score rows against each class, and vote for the classes with the lowest value.

        Parameters
        ----------
        test_embedding : array-like of shape (n_queries, n_features)
            The rows to score.
        return_nearest_neigbours_results : bool, default=True
            Whether to include the results that use the mean `knn_distance`.

        Returns
        -------
        tuple of ndarray of shape (n_queries, n_classes)
            The scores, the mean `knn_distance`, the votes by score and the votes by distance.
            Without the neighbor results, the scores and the votes by score.

        Examples
        --------
        >>> from nearkin import KNNN_class
        >>> model = KNNN_class(2).fit([[1], [2], [8], [9]], [0, 0, 1, 1])
        >>> scores, votes = model([[3]], return_nearest_neigbours_results=False)
        >>> votes
        array([[1., 0.]])
        """
        scores, mean_distances = self._score_classes(self._get_state(), test_embedding)
        if return_nearest_neigbours_results:
            return scores, mean_distances, _compute_votes(scores), _compute_votes(mean_distances)
        return scores, _compute_votes(scores)

    def _check_class_count(self, n_classes: int) -> None:
        if n_classes != self.number_of_classes:
            raise ValueError(
                f"number_of_classes is {self.number_of_classes}, but the labels hold {n_classes} "
                "classes. Correct it, or use KNNNClassifier, which infers it."
            )


def _validate_labels(y: ArrayLike | None, n_samples: int) -> Labels:
    return encode_labels(column_or_1d(validate_targets(y, n_samples), warn=True))


def _compute_votes(costs: Float64Array) -> Float64Array:
    """Split one vote per row equally among the columns of minimum cost."""
    is_minimum = costs == costs.min(axis=1, keepdims=True)
    return is_minimum / is_minimum.sum(axis=1, keepdims=True)
