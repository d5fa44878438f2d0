"""The base class of `AutoClassifier` and `AutoRegressor`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_random_state, check_scalar

from nearkin.core.array_types import (
    Float32Array,
    Float64Array,
    Int64Array,
    LabelArray,
    MatrixLike,
    NumericArray,
    RandomStateLike,
)
from nearkin.core.errors import warn_user
from nearkin.core.parallel import check_n_jobs
from nearkin.estimators.auto.conformal import has_excess_errors
from nearkin.estimators.auto.ensemble import NeighborEnsemble
from nearkin.estimators.auto.explanation import PredictionExplanation, explain_prediction
from nearkin.estimators.auto.model_selection import EnsembleSelection, select_ensemble
from nearkin.estimators.auto.refit_schedule import RefitSchedule
from nearkin.estimators.auto.state import AutoModelState
from nearkin.estimators.auto.targets import TrainingTargets
from nearkin.estimators.auto.training_set import TrainingSet, compute_numeric_bounds
from nearkin.estimators.base import FittedAttribute
from nearkin.estimators.frame_estimator import FrameEstimator
from nearkin.estimators.sklearn_compat import N_JOBS, RECALL, ParameterConstraints, validate_params
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder

QUERY_BATCH_SIZE = 4096

# `_append_targets` with the new targets bound: takes the new row count and the previous targets.
type TargetAppender = Callable[[int, TrainingTargets | None], TrainingTargets]


class AutoEstimator[StateT: AutoModelState](FrameEstimator[StateT]):
    """Fits and queries a `NeighborEnsemble`. A subclass reads, decodes and calibrates targets."""

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **FrameEstimator._parameter_constraints,
        "recall": RECALL,
        "random_state": ["random_state"],
        "n_jobs": N_JOBS,
    }
    recall: float
    random_state: RandomStateLike
    n_jobs: int | None

    encoder_ = FittedAttribute[FrameEncoder]()
    n_neighbors_ = FittedAttribute[int]()
    cv_results_ = FittedAttribute[dict[str, NumericArray]]()
    feature_importances_ = FittedAttribute[Float64Array]()
    duplicate_rows_ = FittedAttribute[Int64Array]()
    held_out_rows_ = FittedAttribute[Int64Array]()
    held_out_predictions_ = FittedAttribute[LabelArray]()
    held_out_score_ = FittedAttribute[float]()
    baseline_score_ = FittedAttribute[float]()

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Infer the column types, learn the metric, select k, and store the rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Numbers, strings, booleans and dates, with missing values allowed. A sequence of
            strings is one column of texts or image paths.
        y : array-like of shape (n_samples,)
            The class labels or the numeric targets.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If there are fewer than 2 rows, `X` holds an infinity, or a target is missing.

        Warns
        -----
        UserWarning
            If some rows are copies of others. Each group of copies counts as one row.

        Examples
        --------
        >>> from nearkin import AutoClassifier
        >>> model = AutoClassifier().fit([[1, "red"], [2, "red"], [8, None]], ["a", "a", "b"])
        >>> [column.kind for column in model.encoder_.columns_]
        ['number', 'categorical']
        """
        return self._fit_state(self._build_state, X, partial(self._append_targets, y))

    def predict(self, X: MatrixLike) -> LabelArray:
        """Predict the target of each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_queries, n_features)
            The rows. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_queries,)
            The predicted labels or values.

        Examples
        --------
        >>> from nearkin import AutoClassifier
        >>> X = [[age] for age in range(40)]
        >>> model = AutoClassifier().fit(X, ["young"] * 20 + ["old"] * 20)
        >>> model.predict([[3], [35]]).tolist()
        ['young', 'old']
        """
        ensemble = self._get_state().ensemble
        batches = iter_query_batches(ensemble, X)
        return np.concatenate([self._predict_batch(ensemble, queries) for queries in batches])

    def explain(self, X: MatrixLike, n_neighbors: int = 5) -> list[PredictionExplanation]:
        """Return each row's prediction, with the training rows that contribute to it.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_queries, n_features)
            The rows. A frame's columns are matched by name.
        n_neighbors : int, default=5
            The number of training rows whose original values are included.

        Returns
        -------
        list of PredictionExplanation
            One for each row of `X`.

        Examples
        --------
        >>> from nearkin import AutoRegressor
        >>> model = AutoRegressor().fit([[size] for size in range(50)], range(0, 100, 2))
        >>> (explanation,) = model.explain([[20]], n_neighbors=1)
        >>> [neighbor.row for neighbor in explanation.neighbors]
        [20]
        """
        check_scalar(n_neighbors, "n_neighbors", Integral, min_val=1)
        state = self._get_state()
        ensemble = state.ensemble
        column_order = np.argsort(-state.feature_importances, kind="stable")
        explanations = []
        for queries in iter_query_batches(ensemble, X):
            predictions = self._predict_batch(ensemble, queries).tolist()
            weights = ensemble.compute_weights(queries)
            explanations += [
                explain_prediction(ensemble, prediction, row_weights, column_order, n_neighbors)
                for prediction, row_weights in zip(predictions, weights, strict=True)
            ]
        return explanations

    def embed(self, X: MatrixLike) -> Float32Array:
        """Map rows to points whose Manhattan distance is the learned distance.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_queries, n_features)
            The rows. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_queries, n_axes)
            The points, with an axis for each feature that the metric retained.

        Examples
        --------
        >>> from nearkin import AutoRegressor
        >>> model = AutoRegressor().fit([[size, "same"] for size in range(50)], range(50))
        >>> model.embed([[10, "same"], [20, "same"]]).shape
        (2, 1)
        """
        ensemble = self._get_state().ensemble
        raw_columns = ensemble.encoder.read_columns(X)
        block_values = ensemble.metric.transform_blocks(ensemble.encoder, raw_columns)
        return ensemble.metric.embed_rows(ensemble.encoder, raw_columns, block_values)

    def _append_targets(
        self, y: ArrayLike, row_count: int, previous: TrainingTargets | None
    ) -> TrainingTargets:
        """Validate the targets of `row_count` new rows, and return them after `previous`."""
        raise NotImplementedError

    def _decode_estimates(self, targets: TrainingTargets, estimates: Float64Array) -> LabelArray:
        """Convert estimates to predictions, shape (n_queries,)."""
        raise NotImplementedError

    def _fit_calibration(self, selection: EnsembleSelection) -> dict[str, Any]:
        """Return the scores, the nonconformity scores and the subclass's own state fields."""
        raise NotImplementedError

    def _compute_nonconformity(
        self, state: StateT, queries: RawColumns, targets: TrainingTargets
    ) -> Float64Array:
        """Return the nonconformity score of each query's true target, shape (n_queries,)."""
        raise NotImplementedError

    def _reweight_classes(self, targets: TrainingTargets) -> TrainingTargets:
        """Return `targets`, a subset of the rows, with the class weights of that subset."""
        return targets

    def _predict_batch(self, ensemble: NeighborEnsemble, queries: RawColumns) -> LabelArray:
        return self._decode_estimates(ensemble.targets, ensemble.compute_estimates(queries))

    def _build_state(self, X: MatrixLike, append_targets: TargetAppender) -> StateT:
        check_n_jobs(self.n_jobs)
        encoder = self._create_encoder()
        raw_columns = encoder.fit_read(
            X,
            read_targets=lambda row_count: append_targets(row_count, None).values,
            n_jobs=self.n_jobs,
        )
        targets = append_targets(raw_columns.n_rows, None)
        if raw_columns.n_rows < 2:
            raise ValueError(
                f"{type(self).__name__} requires n_samples >= 2, "
                f"got n_samples={raw_columns.n_rows}."
            )
        schedule = RefitSchedule(raw_columns.n_rows, raw_columns.n_rows)
        return self._select_state(TrainingSet(encoder, raw_columns, targets), schedule, None)

    def _select_state(
        self, training_set: TrainingSet, schedule: RefitSchedule, previous: StateT | None
    ) -> StateT:
        """Fit and calibrate on one row of each group of copies. A refit has a `previous` state."""
        select = partial(
            select_ensemble,
            random_state=check_random_state(self.random_state),
            recall=self.recall,
            n_jobs=self.n_jobs,
            covers_all_rows=previous is not None,
        )
        rows = training_set.find_representatives()
        if previous is not None:
            rows = training_set.repeat_singleton_levels(rows)
        if rows is None:
            selection = select(training_set)
        else:
            raw_columns = training_set.raw_columns.take_rows(rows)
            targets = self._reweight_classes(training_set.targets.take_rows(rows))
            subset = TrainingSet(training_set.encoder.refit(raw_columns), raw_columns, targets)
            selection = select(subset).restore_copies(training_set, rows)
        ensemble = selection.ensemble
        if rows is not None:
            _warn_new_duplicates(ensemble, 0 if previous is None else len(previous.duplicate_rows))
        state_class = cast(type[StateT], self._state_class)
        return state_class(
            ensemble=ensemble,
            n_neighbors=ensemble.predictors[0].k,
            cv_results=selection.cv_results,
            feature_importances=ensemble.compute_importances(selection.embedded_rows),
            held_out_rows=selection.held_out_rows,
            held_out_predictions=self._decode_estimates(
                ensemble.targets, selection.held_out_estimates
            ),
            refit_schedule=schedule.to_tuple(),
            numeric_bounds=compute_numeric_bounds(training_set.raw_columns),
            **self._fit_calibration(selection),
        )

    def _extend_state(self, state: StateT, X: MatrixLike, append_targets: TargetAppender) -> StateT:
        state = state.fill_refit_fields()
        assert state.refit_schedule is not None
        ensemble = state.ensemble
        new_rows = state.encoder.read_columns(X)
        targets = append_targets(new_rows.n_rows, ensemble.targets)
        row_count = len(targets.values)
        schedule = RefitSchedule(*state.refit_schedule)
        if not (schedule.is_refit_requested or schedule.is_refit_due(row_count)):
            new_targets = targets.take_rows(slice(ensemble.n_samples, None))
            if self._has_mispredicted_novel_rows(state, new_rows, new_targets):
                schedule = schedule._replace(is_refit_requested=True)
        if schedule.is_refit_due(row_count):
            validate_params(self)
            raw_columns = ensemble.raw_columns.append_rows(new_rows)
            training_set = TrainingSet(state.encoder.refit(raw_columns), raw_columns, targets)
            return self._select_state(training_set, schedule.record_refit(row_count), state)
        is_balanced = getattr(self, "class_weight", None) == "balanced"
        if is_balanced and len(ensemble.row_order) < ensemble.n_samples:  # Copies must not count.
            indexed_rows = np.r_[ensemble.row_order, ensemble.n_samples : row_count]
            reweighted = self._reweight_classes(targets.take_rows(indexed_rows))
            targets = replace(reweighted, values=targets.values)
        ensemble = ensemble.append_rows(new_rows, targets)
        return replace(state, ensemble=ensemble, refit_schedule=schedule.to_tuple())

    def _has_mispredicted_novel_rows(
        self, state: StateT, new_rows: RawColumns, new_targets: TrainingTargets
    ) -> bool:
        """Return True if rows outside the fitted ranges and levels have unusually large errors.

        Such rows alone are no reason to refit: every new timestamp or customer name is one.
        """
        assert state.numeric_bounds is not None
        low, high = state.numeric_bounds
        is_novel = ((new_rows.numeric_values < low) | (new_rows.numeric_values > high)).any(axis=1)
        is_novel |= state.encoder.find_unrepresented_rows(new_rows)
        if state.ensemble.metric.blocks and state.classes is not None:
            assert new_targets.classes is not None
            # The blocks have no score for a new class.
            is_novel |= ~np.isin(new_targets.classes, state.classes)[new_targets.values]
        if not is_novel.any():
            return False
        rows = np.flatnonzero(is_novel)
        rows = rows[:: 1 + len(rows) // QUERY_BATCH_SIZE]
        scores = self._compute_nonconformity(
            state, new_rows.take_rows(rows), new_targets.take_rows(rows)
        )
        return has_excess_errors(state.nonconformity_scores, scores)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags


def iter_query_batches(ensemble: NeighborEnsemble, X: MatrixLike) -> Iterator[RawColumns]:
    """Read `X`, and yield its rows in batches, which bounds the memory of their neighbors."""
    queries = ensemble.encoder.read_columns(X)
    for start in range(0, queries.n_rows, QUERY_BATCH_SIZE):
        yield queries.take_rows(slice(start, start + QUERY_BATCH_SIZE))


def _warn_new_duplicates(ensemble: NeighborEnsemble, reported_count: int) -> None:
    rows = ensemble.find_duplicate_rows()
    if len(rows) > reported_count:
        warn_user(
            f"{len(rows):,} of {ensemble.n_samples:,} rows repeat the features and the target of "
            "an earlier row, exactly or nearly. Each group of copies counts as one row.",
        )
