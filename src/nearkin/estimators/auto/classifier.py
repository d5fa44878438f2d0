"""The `AutoClassifier` estimator."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metadata_routing import AutoRequestMixin

from nearkin.core.array_types import (
    BoolArray,
    Float64Array,
    IntegerArray,
    LabelArray,
    MatrixLike,
    RandomStateLike,
)
from nearkin.core.column_types import ColumnTypes, EncoderName
from nearkin.core.stored_classes import stored_class
from nearkin.estimators.auto.base import AutoEstimator, iter_query_batches
from nearkin.estimators.auto.conformal import compute_conformal_threshold
from nearkin.estimators.auto.ensemble import NeighborEnsemble
from nearkin.estimators.auto.model_selection import EnsembleSelection
from nearkin.estimators.auto.state import AutoClassifierState
from nearkin.estimators.auto.targets import TrainingTargets, normalize_votes, validate_target_column
from nearkin.estimators.base import FittedAttribute
from nearkin.estimators.export_spec import DistillationSpec
from nearkin.estimators.labels import Labels, concatenate_labels, encode_labels, make_empty_labels
from nearkin.estimators.sklearn_compat import ParameterConstraints, StrOptions
from nearkin.preprocessing.frame_adapter import RawColumns

MAX_CLASSES = 10_000
SMOOTHING_CANDIDATES = (0.0003, 0.003, 0.03, 0.1, 0.3)  # Divided evenly among the classes.
INVERSE_TEMPERATURE_CANDIDATES = (0.7, 1.0, 1.3, 1.7, 2.2)
CELL_INVERSE_TEMPERATURE_CANDIDATES = (2.8, 3.5, 4.5)  # The cells' votes are underconfident.


@stored_class("AutoClassifier")
class AutoClassifier(AutoRequestMixin, ClassifierMixin, AutoEstimator[AutoClassifierState]):
    """Nearest-neighbor classification with a learned metric and a selected k.

    It takes an array or a data frame without preprocessing: numbers, strings, booleans, dates, free
    text, image paths and missing values.

    Parameters
    ----------
    class_weight : dict, "balanced" or None, default=None
        A weight above 0 for each class. "balanced" gives every class the same total weight.
    column_types : dict, optional
        "text", "image" or "categorical" by column name or position, in place of the inferred type.
    text_encoder : str or path-like, optional
        "ngrams", or the hub name or the directory of a pretrained model. By default, a pretrained
        model if the `encoders` extra is installed, and otherwise n-grams.
    image_encoder : str or path-like, optional
        The hub name or the directory of the pretrained model for columns of image paths.
    recall : float, default=1.0
        In (0, 1]. Below 1, searches are approximate and find this fraction of the true neighbors.
    random_state : int, RandomState or None, default=0
        Seeds the held-out split and the training.
    n_jobs : int or None, default=None
        The number of threads. None uses every core that the process may use.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    held_out_score_ : float
        The accuracy on rows that the metric was not trained on.
    baseline_score_ : float
        The accuracy of always predicting the most frequent class, on the same rows.
    held_out_rows_ : ndarray of shape (n_held_out,)
        The indices of those rows.
    held_out_predictions_ : ndarray of shape (n_held_out,)
        The predictions for those rows.
    duplicate_rows_ : ndarray of shape (n_duplicates,)
        The indices of the rows that do not count, because they are copies of an earlier row.
    n_neighbors_ : int
        The selected k of the neighbor predictor with the largest weight.
    cv_results_ : dict of str to ndarray
        The "n_neighbors", "weights" and held-out "score" of that predictor's candidates.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's fraction of the learned distance.
    encoder_ : FrameEncoder
        Its `columns_` give the `name` and the `kind` of each column.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`, if `X` had any.

    Examples
    --------
    >>> from nearkin import AutoClassifier
    >>> X = [[age, job] for age in range(18, 80) for job in ("clerk", "pilot", None)]
    >>> y = ["retired" if age >= 60 else "working" for age, job in X]
    >>> model = AutoClassifier().fit(X, y)
    >>> model.predict([[71, "pilot"], [25, "never seen"]]).tolist()
    ['retired', 'working']
    >>> int(model.feature_importances_.argmax())
    0
    """

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **AutoEstimator._parameter_constraints,
        "class_weight": [StrOptions({"balanced"}), dict, None],
    }
    _state_class = AutoClassifierState

    classes_ = FittedAttribute[LabelArray]()

    def __init__(
        self,
        *,
        class_weight: Literal["balanced"] | dict[Hashable, float] | None = None,
        column_types: ColumnTypes | None = None,
        text_encoder: EncoderName | None = None,
        image_encoder: EncoderName | None = None,
        recall: float = 1.0,
        random_state: RandomStateLike = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.class_weight = class_weight
        self.column_types = column_types
        self.text_encoder = text_encoder
        self.image_encoder = image_encoder
        self.recall = recall
        self.random_state = random_state
        self.n_jobs = n_jobs

    def partial_fit(self, X: MatrixLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Add rows, and fit again on all rows whenever the model has become outdated.

        That is after each 25% of growth, and when rows with new values or levels are mispredicted.
        On an unfitted estimator, this is `fit`. New classes may appear in any call.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_new_samples, n_features)
            The new rows. A frame's columns are matched by name.
        y : array-like of shape (n_new_samples,)
            Their class labels.
        classes : array-like, optional
            Labels to add to `classes_` even if no row has them yet.

        Returns
        -------
        AutoClassifier
            The updated estimator. If the call fails, the estimator is unchanged.

        Examples
        --------
        >>> from nearkin import AutoClassifier
        >>> model = AutoClassifier().fit([[1], [2], [8], [9]], ["low", "low", "high", "high"])
        >>> model.partial_fit([[5]], ["middle"]).classes_.tolist()
        ['high', 'low', 'middle']
        """
        append_targets = partial(self._append_targets, y, extra_classes=classes)
        return self._update_state(self._build_state, self._extend_state, X, append_targets)

    def predict_proba(self, X: MatrixLike) -> Float64Array:
        """Return the class probabilities, calibrated on the held-out rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_queries, n_features)
            The rows. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            The probabilities in the order of `classes_`. All are above 0.

        Examples
        --------
        >>> from nearkin import AutoClassifier
        >>> model = AutoClassifier().fit([[age] for age in range(40)], [0] * 20 + [1] * 20)
        >>> (model.predict_proba([[35]]) > 0.8).tolist()
        [[False, True]]
        """
        return _compute_probabilities(self._get_state(), X)

    def predict_set(self, X: MatrixLike, coverage: float = 0.9) -> BoolArray:
        """Return conformal prediction sets, each of which includes the predicted class.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_queries, n_features)
            The rows. A frame's columns are matched by name.
        coverage : float, default=0.9
            In (0, 1). At least about this fraction of the sets include the true class, for rows
            from the training distribution.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            Whether each of `classes_` is in each row's set.

        Warns
        -----
        UserWarning
            If there are too few held-out rows for `coverage`. Every set then has every class.

        Examples
        --------
        >>> from nearkin import AutoClassifier
        >>> model = AutoClassifier().fit([[age] for age in range(40)], [0] * 20 + [1] * 20)
        >>> model.predict_set([[3], [35]], coverage=0.8).tolist()
        [[True, False], [False, True]]
        """
        state = self._get_state()
        probabilities = _compute_probabilities(state, X)
        threshold = compute_conformal_threshold(state.nonconformity_scores, coverage)
        is_included = -probabilities <= threshold
        is_included[np.arange(len(is_included)), probabilities.argmax(axis=1)] = True
        return is_included

    def _append_targets(
        self,
        y: ArrayLike,
        row_count: int,
        previous: TrainingTargets | None,
        extra_classes: ArrayLike | None = None,
    ) -> TrainingTargets:
        labels = encode_labels(validate_target_column(y, row_count))
        if previous is not None and previous.classes is not None:
            previous_labels = Labels([previous.classes], previous.values[:, None])
            labels = concatenate_labels(previous_labels, labels)
        if extra_classes is not None:
            labels = concatenate_labels(labels, make_empty_labels(extra_classes, 1))
        (classes,) = labels.classes
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. If y is "
                "continuous, use AutoRegressor. Otherwise KNeighborsClassifier has no limit."
            )
        codes = labels.codes[:, 0]
        return TrainingTargets(codes, classes, self._compute_class_weights(classes, codes))

    def _compute_class_weights(self, classes: LabelArray, codes: IntegerArray) -> Float64Array:
        if self.class_weight is None:
            return np.ones(len(classes))
        if self.class_weight == "balanced":
            return len(codes) / len(classes) / np.bincount(codes, minlength=len(classes)).clip(1)
        weights = compute_class_weight(self.class_weight, classes=classes, y=classes)
        is_valid = np.isfinite(weights) & (weights > 0)
        if not is_valid.all():
            index = is_valid.argmin()
            raise ValueError(
                f"class_weight must be finite and above 0, got {weights[index]} for the class "
                f"{classes.tolist()[index]!r}. To exclude a class, drop its rows."
            )
        return weights

    def _decode_estimates(self, targets: TrainingTargets, estimates: Float64Array) -> LabelArray:
        assert targets.classes is not None
        return targets.classes[_compute_vote_fractions(targets, estimates).argmax(axis=1)]

    def _compute_nonconformity(
        self, state: AutoClassifierState, queries: RawColumns, targets: TrainingTargets
    ) -> Float64Array:
        assert state.classes is not None
        assert targets.classes is not None
        probabilities = _compute_batch_probabilities(state, queries)
        # A class that is new to the model has a probability of 0.
        is_true_class = targets.classes[targets.values, None] == state.classes
        return -(probabilities * is_true_class).sum(axis=1)

    def _reweight_classes(self, targets: TrainingTargets) -> TrainingTargets:
        assert targets.classes is not None
        class_weights = self._compute_class_weights(targets.classes, targets.values)
        return replace(targets, class_weights=class_weights)

    def _fit_calibration(self, selection: EnsembleSelection) -> dict[str, Any]:
        targets = selection.ensemble.targets
        held_out_targets = targets.take_rows(selection.held_out_rows)
        y_true = held_out_targets.values
        sample_weight = held_out_targets.compute_sample_weight()
        true_entries = np.arange(len(y_true)), y_true
        vote_fractions = _compute_vote_fractions(targets, selection.held_out_estimates)

        def compute_log_loss(calibration: tuple[float, float]) -> float:
            log_probabilities = np.log(_calibrate_probabilities(vote_fractions, *calibration))
            # One pseudo-row of a random class prevents certainty when no held-out row is wrong.
            prior_term = log_probabilities.mean() / len(y_true)
            return -np.average(log_probabilities[true_entries], weights=sample_weight) - prior_term

        inverse_temperatures: tuple[float, ...] = INVERSE_TEMPERATURE_CANDIDATES
        if selection.ensemble.metric.blocks:
            inverse_temperatures += CELL_INVERSE_TEMPERATURE_CANDIDATES
        candidates = product(SMOOTHING_CANDIDATES, inverse_temperatures)
        calibration = min(candidates, key=compute_log_loss)
        probabilities = _calibrate_probabilities(vote_fractions, *calibration)
        majority_class = np.bincount(targets.values[selection.ensemble.row_order]).argmax()
        return {
            "held_out_score": held_out_targets.compute_score(vote_fractions),
            "baseline_score": float((majority_class == y_true).mean()),
            "nonconformity_scores": np.sort(-probabilities[true_entries]),
            "calibration": calibration,
        }

    def __nearkin_export_spec__(self) -> DistillationSpec:
        """Return the training rows, on which `export_c` distills the classifier."""
        ensemble = self._get_state().ensemble
        return DistillationSpec(
            estimator_name=type(self).__name__,
            encoder=ensemble.encoder,
            get_training_rows=partial(_reconstruct_numeric_rows, ensemble),
        )


def _compute_probabilities(state: AutoClassifierState, X: MatrixLike) -> Float64Array:
    batches = iter_query_batches(state.ensemble, X)
    return np.concatenate([_compute_batch_probabilities(state, queries) for queries in batches])


def _compute_batch_probabilities(state: AutoClassifierState, queries: RawColumns) -> Float64Array:
    ensemble = state.ensemble
    fractions = _compute_vote_fractions(ensemble.targets, ensemble.compute_estimates(queries))
    return _calibrate_probabilities(fractions, *state.calibration)


def _compute_vote_fractions(targets: TrainingTargets, votes: Float64Array) -> Float64Array:
    """Apply the class weights to `votes`, shape (n_queries, n_classes), and normalize each row."""
    assert targets.class_weights is not None
    return normalize_votes(votes * targets.class_weights)


def _calibrate_probabilities(
    vote_fractions: Float64Array, smoothing: float, inverse_temperature: float
) -> Float64Array:
    smoothed = vote_fractions + smoothing / vote_fractions.shape[1]
    return normalize_votes(smoothed**inverse_temperature)


def _reconstruct_numeric_rows(ensemble: NeighborEnsemble) -> Float64Array:
    """Return the training table with missing values imputed, and 0 in non-numeric columns."""
    encoder = ensemble.encoder
    is_value = encoder.roles_ == "value"
    rows = np.zeros((ensemble.n_samples, encoder.n_features_in_))
    rows[:, encoder.sources_[is_value]] = encoder.encode_columns(ensemble.raw_columns, embed=False)[
        :, is_value
    ]
    return rows
