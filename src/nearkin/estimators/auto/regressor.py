"""The `AutoRegressor` estimator."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.metadata_routing import AutoRequestMixin

from nearkin.core.array_types import Float64Array, MatrixLike, RandomStateLike
from nearkin.core.buffers import append_rows
from nearkin.core.column_types import ColumnTypes, EncoderName
from nearkin.core.stored_classes import stored_class
from nearkin.estimators.auto.base import AutoEstimator, iter_query_batches
from nearkin.estimators.auto.conformal import compute_conformal_threshold
from nearkin.estimators.auto.model_selection import EnsembleSelection
from nearkin.estimators.auto.state import AutoRegressorState
from nearkin.estimators.auto.targets import TrainingTargets, validate_target_column
from nearkin.preprocessing.frame_adapter import RawColumns


@stored_class("AutoRegressor")
class AutoRegressor(AutoRequestMixin, RegressorMixin, AutoEstimator[AutoRegressorState]):
    """Nearest-neighbor regression with a learned metric and a selected k.

    It takes an array or a data frame without preprocessing: numbers, strings, booleans, dates, free
    text, image paths and missing values.

    Parameters
    ----------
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
    held_out_score_ : float
        R² on rows that the metric was not trained on.
    baseline_score_ : float
        R² of always predicting the mean, on the same rows.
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
    >>> from nearkin import AutoRegressor
    >>> X = [[size, town] for size in range(30, 130) for town in ("Ayr", "Bath")]
    >>> y = [size * (2 if town == "Ayr" else 5) for size, town in X]
    >>> model = AutoRegressor().fit(X, y)
    >>> model.predict([[80, "Bath"]]).round(-1)
    array([400.])
    >>> model.explain([[80, "Bath"]])[0].neighbors[0].row
    101
    """

    _state_class = AutoRegressorState

    def __init__(
        self,
        *,
        column_types: ColumnTypes | None = None,
        text_encoder: EncoderName | None = None,
        image_encoder: EncoderName | None = None,
        recall: float = 1.0,
        random_state: RandomStateLike = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.column_types = column_types
        self.text_encoder = text_encoder
        self.image_encoder = image_encoder
        self.recall = recall
        self.random_state = random_state
        self.n_jobs = n_jobs

    def partial_fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Add rows, and fit again on all rows whenever the model has become outdated.

        That is after each 25% of growth, and when rows with new values or levels are mispredicted.
        On an unfitted estimator, this is `fit`.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_new_samples, n_features)
            The new rows. A frame's columns are matched by name.
        y : array-like of shape (n_new_samples,)
            Their targets.

        Returns
        -------
        AutoRegressor
            The updated estimator. If the call fails, the estimator is unchanged.

        Examples
        --------
        >>> from nearkin import AutoRegressor
        >>> model = AutoRegressor().fit([[size] for size in range(50)], range(0, 100, 2))
        >>> model.partial_fit([[20.5]], [41]).explain([[20.5]])[0].neighbors[0].row
        50
        """
        append_targets = partial(self._append_targets, y)
        return self._update_state(self._build_state, self._extend_state, X, append_targets)

    def predict_interval(self, X: MatrixLike, coverage: float = 0.9) -> Float64Array:
        """Return conformal prediction intervals, which are wider where the neighbors disagree.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_queries, n_features)
            The rows. A frame's columns are matched by name.
        coverage : float, default=0.9
            In (0, 1). About this fraction of the intervals contain the true value, for rows from
            the training distribution.

        Returns
        -------
        ndarray of shape (n_queries, 2)
            The lower and the upper bounds.

        Warns
        -----
        UserWarning
            If there are too few held-out rows for `coverage`. The bounds are then infinite.

        Examples
        --------
        >>> from nearkin import AutoRegressor
        >>> y = [2 * size + size % 3 for size in range(50)]
        >>> model = AutoRegressor().fit([[size] for size in range(50)], y)
        >>> ((low, high),) = model.predict_interval([[20.5]]).tolist()
        >>> 35 < low < high < 50
        True
        """
        state = self._get_state()
        batches = iter_query_batches(state.ensemble, X)
        results = map(state.ensemble.compute_estimates_and_dispersion, batches)
        estimates, dispersion = map(np.concatenate, zip(*results, strict=True))
        threshold = compute_conformal_threshold(state.nonconformity_scores, coverage)
        margins = threshold * (dispersion + state.dispersion_offset)
        return estimates + margins[:, None] * [-1, 1]

    def _append_targets(
        self, y: ArrayLike, row_count: int, previous: TrainingTargets | None
    ) -> TrainingTargets:
        values = validate_target_column(y, row_count, numeric=True)
        if previous is None:
            return TrainingTargets(values.copy())
        return TrainingTargets(append_rows(previous.values, values))

    def _decode_estimates(self, targets: TrainingTargets, estimates: Float64Array) -> Float64Array:
        return estimates[:, 0]

    def _compute_nonconformity(
        self, state: AutoRegressorState, queries: RawColumns, targets: TrainingTargets
    ) -> Float64Array:
        estimates, dispersion = state.ensemble.compute_estimates_and_dispersion(queries)
        return np.abs(estimates[:, 0] - targets.values) / (dispersion + state.dispersion_offset)

    def _fit_calibration(self, selection: EnsembleSelection) -> dict[str, Any]:
        targets = selection.ensemble.targets
        held_out_targets = targets.take_rows(selection.held_out_rows)
        indexed_values = targets.values[np.sort(selection.ensemble.row_order)]
        mean_estimate = indexed_values.mean(keepdims=True)[:, None]
        errors = np.abs(selection.held_out_estimates[:, 0] - held_out_targets.values)
        dispersion = selection.held_out_dispersion
        # Neighbors can agree by chance, so a dispersion of 0 must not give an empty interval.
        typical_error = max(dispersion.mean(), errors.mean(), np.finfo(float).smallest_normal)
        dispersion_offset = float(typical_error / 4)
        return {
            "held_out_score": held_out_targets.compute_score(selection.held_out_estimates),
            "baseline_score": held_out_targets.compute_score(mean_estimate),
            "nonconformity_scores": np.sort(errors / (dispersion + dispersion_offset)),
            "dispersion_offset": dispersion_offset,
        }
