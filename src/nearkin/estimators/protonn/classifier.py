"""The `ProtoNNClassifier` estimator."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.metadata_routing import AutoRequestMixin

from nearkin.core.array_types import Float64Array, LabelArray, MatrixLike, RandomStateLike
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_indices, validate_array
from nearkin.estimators.base import Estimator, FittedAttribute, MatrixFittedState
from nearkin.estimators.export_spec import ProtoNNSpec
from nearkin.estimators.labels import encode_labels
from nearkin.estimators.protonn.fitting import fit_prototypes
from nearkin.estimators.protonn.quantization import QuantizedPrototypes
from nearkin.estimators.sklearn_compat import POSITIVE_INTEGER, ParameterConstraints
from nearkin.estimators.validation import (
    validate_queries,
    validate_targets,
    validate_training_input,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class ProtoNNState(MatrixFittedState):
    """The class labels and the quantized model."""

    classes: Annotated[LabelArray, Stored("classes_", shape=(None,))]
    prototypes: Annotated[QuantizedPrototypes, Stored("prototypes_")]

    def check_consistency(self) -> None:
        """Raise ValueError unless the model's indices refer to existing features and classes."""
        check_indices(self.prototypes.feature_indices, "columns", self.n_features_in)
        check_indices(self.prototypes.prototype_labels, "owners", len(self.classes))


@stored_class("ProtoNNClassifier")
class ProtoNNClassifier(AutoRequestMixin, ClassifierMixin, Estimator[ProtoNNState]):
    """A classifier whose exported arrays take at most `max_bytes`, class names included.

    It scales its input, projects it to a few dimensions, and sums the votes of prototypes, whose
    weights decrease with distance (Gupta et al., 2017). The projection, prototypes and weights
    are trained jointly and then quantized to bytes, so Python predicts as the device does.

    Parameters
    ----------
    max_bytes : int, default=2048
        The limit on the size of the constant arrays that `export_c` writes.
    random_state : int, RandomState or None, default=0
        Seeds the initialization and the training.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    prototypes_ : named tuple
        The quantized model. `prototypes_.points` has a row for each prototype.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`, if they were all strings.

    Examples
    --------
    >>> from nearkin import ProtoNNClassifier
    >>> X = [[1, 900], [2, 1000], [2, 950], [8, 930], [9, 990], [8, 1010]]
    >>> model = ProtoNNClassifier(max_bytes=256).fit(X, ["idle"] * 3 + ["busy"] * 3)
    >>> model.predict([[7, 960]]).tolist()
    ['busy']
    """

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "max_bytes": POSITIVE_INTEGER,
        "random_state": ["random_state"],
    }
    _state_class = ProtoNNState

    classes_ = FittedAttribute[LabelArray]()
    prototypes_ = FittedAttribute[QuantizedPrototypes]()

    def __init__(self, max_bytes: int = 2048, *, random_state: RandomStateLike = 0) -> None:
        self.max_bytes = max_bytes
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Train the largest model that fits in `max_bytes`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, which need no scaling.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        ProtoNNClassifier
            The fitted estimator.

        Raises
        ------
        ValueError
            If no model fits in `max_bytes`. The message gives the minimum.

        Examples
        --------
        >>> from nearkin import ProtoNNClassifier
        >>> ProtoNNClassifier(128).fit([[1], [2], [8], [9]], [0, 0, 1, 1]).classes_.tolist()
        [0, 1]
        """
        return self._fit_state(self._build_state, X, y)

    def predict_proba(self, X: MatrixLike) -> Float64Array:
        """Return each class's fraction of the prototypes' total weight.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> from nearkin import ProtoNNClassifier
        >>> model = ProtoNNClassifier(128).fit([[1], [2], [8], [9]], [0, 0, 1, 1])
        >>> model.predict_proba([[9]]).round(1).tolist()
        [[0.0, 1.0]]
        """
        return self._compute_probabilities(self._get_state(), X)

    def predict(self, X: MatrixLike) -> LabelArray:
        """Return the class with the largest weight, or on a tie the first in `classes_`.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_queries,)
            The predicted labels.

        Examples
        --------
        >>> from nearkin import ProtoNNClassifier
        >>> model = ProtoNNClassifier(128).fit([[1], [2], [8], [9]], [0, 0, 1, 1])
        >>> model.predict([[0], [10]]).tolist()
        [0, 1]
        """
        state = self._get_state()
        return state.classes[self._compute_probabilities(state, X).argmax(axis=1)]

    def _build_state(self, X: MatrixLike, y: ArrayLike) -> ProtoNNState:
        validated = validate_training_input(self, X)
        rows = validate_array(validated.rows, "X")
        (classes,), codes = encode_labels(column_or_1d(validate_targets(y, len(rows)), warn=True))
        random_state = check_random_state(self.random_state)
        return ProtoNNState(
            n_features_in=validated.n_features,
            feature_names_in=validated.feature_names,
            classes=classes,
            prototypes=fit_prototypes(rows, codes[:, 0], classes, self.max_bytes, random_state),
        )

    def _compute_probabilities(self, state: ProtoNNState, X: MatrixLike) -> Float64Array:
        queries = validate_array(validate_queries(self, X), "X")
        return state.prototypes.compute_probabilities(queries, len(state.classes))

    def __nearkin_export_spec__(self) -> ProtoNNSpec:
        """Return the quantized model for `export_c`."""
        state = self._get_state()
        return ProtoNNSpec(
            estimator_name=type(self).__name__, classes=state.classes, prototypes=state.prototypes
        )
