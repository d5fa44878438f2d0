"""The condensed nearest-neighbor classifier."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.metadata_routing import AutoRequestMixin

from nearkin.core.array_types import Float64Array, Int64Array, LabelArray, MatrixLike
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import validate_array
from nearkin.estimators.base import Estimator, FittedAttribute, MatrixFittedState
from nearkin.estimators.export_spec import NeighborsClassifierSpec
from nearkin.estimators.labels import encode_labels
from nearkin.estimators.neighbors.classifiers import KNeighborsClassifier
from nearkin.estimators.neighbors.prototype_selection import select_prototypes
from nearkin.estimators.sklearn_compat import N_JOBS, ParameterConstraints, StrOptions
from nearkin.estimators.validation import (
    validate_queries,
    validate_targets,
    validate_training_input,
)
from nearkin.search.metrics import METRIC_NAMES, Mahalanobis, Minkowski, check_true_distance


@dataclass(frozen=True, kw_only=True, eq=False)
class CondensedState(MatrixFittedState):
    """The 1-NN classifier of the prototypes, and their indices among the training rows."""

    estimator: Annotated[KNeighborsClassifier, Stored("estimator_")]
    sample_indices: Annotated[Int64Array, Stored("sample_indices_", shape=("n_prototypes",))]

    @property
    def n_prototypes(self) -> int:
        return self.estimator.n_samples_fit_

    def check_consistency(self) -> None:
        if self.estimator.n_features_in_ != self.n_features_in:
            raise ValueError(
                f"estimator_ has {self.estimator.n_features_in_} features, but "
                f"n_features_in_={self.n_features_in}."
            )


@stored_class("CondensedClassifier")
class CondensedClassifier(AutoRequestMixin, ClassifierMixin, Estimator[CondensedState]):
    """A 1-NN classifier on a subset of rows that still classifies every training row correctly.

    Of rows at distance 0 from each other that have different labels, only one can be correct.

    Parameters
    ----------
    method : {"fast", "hart"}, default="fast"
        "fast" (Angiulli, 2005) starts at the center of each class and proceeds toward the class
        boundaries. "hart" (Hart, 1968) visits the rows in order, and adds each misclassified one.
    metric : str, Minkowski or Mahalanobis, default="euclidean"
        A metric name of `Index` other than "precomputed" and "inner_product", or a metric object.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    sample_indices_ : ndarray of shape (n_prototypes,)
        The indices of the retained training rows, in ascending order.
    estimator_ : KNeighborsClassifier
        The classifier with `n_neighbors=1`, fitted on the retained rows.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`. Defined only if they are all strings.

    Examples
    --------
    >>> from nearkin import CondensedClassifier
    >>> model = CondensedClassifier().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb"))
    >>> model.sample_indices_.tolist(), model.predict([[3], [6]]).tolist()
    ([1, 4], ['a', 'b'])
    """

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "method": [StrOptions({"fast", "hart"})],
        "metric": [StrOptions(set(METRIC_NAMES) - {"precomputed"}), Minkowski, Mahalanobis],
        "n_jobs": N_JOBS,
    }
    _state_class = CondensedState

    sample_indices_ = FittedAttribute[Int64Array]()
    estimator_ = FittedAttribute[KNeighborsClassifier]()

    def __init__(
        self,
        method: str = "fast",
        *,
        metric: str | Minkowski | Mahalanobis = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.metric = metric
        self.n_jobs = n_jobs

    @property
    def classes_(self) -> LabelArray:
        """The sorted labels."""
        return self._get_state().estimator.classes_

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Select the rows to retain, and discard the others.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import CondensedClassifier
        >>> CondensedClassifier("hart").fit([[0], [1], [8], [9]], list("aabb")).sample_indices_
        array([0, 2])
        """
        return self._fit_state(self._build_state, X, y)

    def predict(self, X: MatrixLike) -> LabelArray:
        """Predict the label of the nearest retained row.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        ndarray of shape (n_queries,)
            The predicted labels.

        Examples
        --------
        >>> from nearkin import CondensedClassifier
        >>> CondensedClassifier().fit([[0], [1], [9]], list("aab")).predict([[7]]).tolist()
        ['b']
        """
        return self._get_state().estimator.predict(validate_queries(self, X))

    def predict_proba(self, X: MatrixLike) -> Float64Array:
        """Return 1 for the predicted class, and 0 for the others.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> from nearkin import CondensedClassifier
        >>> CondensedClassifier().fit([[0], [1], [9]], list("aab")).predict_proba([[7]])
        array([[0., 1.]])
        """
        return np.asarray(self._get_state().estimator.predict_proba(validate_queries(self, X)))

    def _build_state(self, X: MatrixLike, y: ArrayLike) -> CondensedState:
        check_true_distance(self.metric, type(self).__name__)
        validated = validate_training_input(self, X)
        rows = validate_array(validated.rows, "X")
        targets = column_or_1d(validate_targets(y, len(rows)), warn=True)
        codes = encode_labels(targets).codes[:, 0]
        prototype_ids = select_prototypes(rows, codes, self.method, self.metric, self.n_jobs)
        estimator = KNeighborsClassifier(1, metric=self.metric, n_jobs=self.n_jobs)
        return CondensedState(
            n_features_in=validated.n_features,
            feature_names_in=validated.feature_names,
            estimator=estimator.fit(rows[prototype_ids], targets[prototype_ids]),
            sample_indices=prototype_ids,
        )

    def __nearkin_export_spec__(self) -> NeighborsClassifierSpec:
        """Return the export specification of `estimator_`."""
        return self._get_state().estimator.__nearkin_export_spec__()
