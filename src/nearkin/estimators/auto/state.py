"""The fitted states of the automatic estimators."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from nearkin.core.array_types import FloatArray, Int64Array, LabelArray, NumericArray, ObjectArray
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_array
from nearkin.estimators.auto.ensemble import NeighborEnsemble
from nearkin.estimators.auto.refit_schedule import RefitSchedule
from nearkin.estimators.auto.training_set import compute_numeric_bounds
from nearkin.estimators.base import FittedState
from nearkin.preprocessing.frame_encoder import FrameEncoder


@dataclass(frozen=True, kw_only=True, eq=False)
class AutoModelState(FittedState):
    """The ensemble, which `partial_fit` extends, and the results of the latest full fit."""

    ensemble: Annotated[NeighborEnsemble, Stored("_memory")]
    n_neighbors: Annotated[int, Stored("n_neighbors_")]
    cv_results: Annotated[dict[str, NumericArray], Stored("cv_results_")]
    feature_importances: Annotated[
        FloatArray, Stored("feature_importances_", shape=("n_features_in",))
    ]
    held_out_rows: Annotated[Int64Array, Stored("held_out_rows_", shape=("n_held_out",))]
    held_out_predictions: Annotated[
        LabelArray, Stored("held_out_predictions_", shape=("n_held_out",), finite=False)
    ]
    held_out_score: Annotated[float, Stored("held_out_score_")]
    baseline_score: Annotated[float, Stored("baseline_score_")]
    # Those of the held-out rows, sorted.
    nonconformity_scores: Annotated[FloatArray, Stored("_strangeness", shape=(None,))]
    # The next two are None in a format 1 file. These are the fields of a `RefitSchedule`.
    refit_schedule: Annotated[
        tuple[int, int, int, bool] | None, Stored("refit_schedule", optional=True)
    ] = None
    # The range of each numeric column in the latest full fit.
    numeric_bounds: Annotated[
        FloatArray | None,
        Stored("numeric_bounds", shape=(2, "numeric_column_count"), finite=False, optional=True),
    ] = None

    @property
    def numeric_column_count(self) -> int:
        return self.ensemble.raw_columns.numeric_values.shape[1]

    @property
    def classes(self) -> LabelArray | None:
        return self.ensemble.targets.classes

    @property
    def duplicate_rows(self) -> Int64Array:
        return self.ensemble.find_duplicate_rows()

    @property
    def encoder(self) -> FrameEncoder:
        return self.ensemble.encoder

    @property
    def n_features_in(self) -> int:
        return self.encoder.n_features_in_

    @property
    def feature_names_in(self) -> ObjectArray | None:
        return self.encoder.feature_names_in_

    def fill_refit_fields(self) -> Self:
        """Return a state with `refit_schedule` and `numeric_bounds`, derived if they are absent."""
        if self.refit_schedule is not None and self.numeric_bounds is not None:
            return self
        # The rows of the first fit are shuffled, and those of `partial_fit` follow in order.
        row_order = self.ensemble.row_order
        row_count = int(np.flatnonzero(row_order != np.arange(len(row_order))).max(initial=0)) + 1
        fitted_rows = self.ensemble.raw_columns.take_rows(slice(row_count))
        return replace(
            self,
            refit_schedule=RefitSchedule(row_count, row_count).to_tuple(),
            numeric_bounds=compute_numeric_bounds(fitted_rows),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class AutoClassifierState(AutoModelState):
    """The state of `AutoClassifier`."""

    # The smoothing and the inverse temperature of the probabilities.
    calibration: Annotated[tuple[float, float], Stored("_calibration")]

    def check_consistency(self) -> None:
        """Raise ValueError unless the targets are classes and the calibration is finite."""
        check_array(self.classes, "answers.classes", (None,))
        check_array(np.asarray(self.calibration), "_calibration", (2,), "if")


@dataclass(frozen=True, kw_only=True, eq=False)
class AutoRegressorState(AutoModelState):
    """The state of `AutoRegressor`."""

    # Added to each query's dispersion, so that no interval has a width of 0.
    dispersion_offset: Annotated[float, Stored("_least_scatter")]

    def check_consistency(self) -> None:
        """Raise ValueError unless the targets are numeric."""
        if self.ensemble.targets.classes is not None:
            raise ValueError("answers.classes must be None in a regressor.")
