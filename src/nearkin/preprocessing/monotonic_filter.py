"""Removal of the features that would make every later row distant from the training rows."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.core.errors import ParameterWarning
from nearkin.core.formatting import escape_text
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_indices
from nearkin.preprocessing.column_encoders import DateEncoder
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.monotonic import find_monotonic_columns

# A calendar cycle is used if this fraction of the rows has a phase that recurs in another cycle.
_MIN_SUPPORTED_FRACTION = 0.9
# A phase recurs if no one cycle holds more of its rows, so a few wrong dates are not a cycle.
_MAX_SINGLE_CYCLE_FRACTION = 0.9
_PHASE_BIN_COUNT = 14


@stored_class("MonotonicFilter", since=2)
@dataclass(frozen=True, eq=False)
class MonotonicFilter:
    """Selects among a `FrameEncoder`'s features, and reduces a growing value to a range check."""

    n_features: Annotated[int, Stored("n_features")]  # Of the encoder.
    column_indices: Annotated[Int64Array, Stored("column_indices", shape=(None,))]
    # The features that are retained.
    feature_indices: Annotated[
        Int64Array, Stored("feature_indices", shape=("n_retained",), index_into="n_features")
    ]
    # The retained features that become 1 outside their bounds, and 0 within them.
    bounded_indices: Annotated[
        Int64Array, Stored("bounded_indices", shape=("n_bounded",), index_into="n_retained")
    ]
    lower_bounds: Annotated[
        Float64Array, Stored("lower_bounds", shape=("n_bounded",), finite=False)
    ]
    upper_bounds: Annotated[
        Float64Array, Stored("upper_bounds", shape=("n_bounded",), finite=False)
    ]

    def filter_features(self, features: Float64Array) -> Float64Array:
        """Return a filtered copy of `features`, shape (n_rows, len(feature_indices))."""
        filtered = features.take(self.feature_indices, axis=1)
        values = filtered[:, self.bounded_indices]
        is_outside = (values < self.lower_bounds) | (values > self.upper_bounds)
        filtered[:, self.bounded_indices] = is_outside
        return filtered

    def check_encoder(self, encoder: FrameEncoder) -> None:
        """Raise ValueError unless a stored filter matches the columns and features of `encoder`."""
        check_indices(self.column_indices, "column_indices", encoder.n_features_in_, shape=None)
        if self.n_features != len(encoder.roles_):
            raise ValueError(f"n_features must be {len(encoder.roles_)}, got {self.n_features}.")

    def warn_unused_columns(
        self, encoder: FrameEncoder, reported_indices: Collection[int] = (), stacklevel: int = 3
    ) -> None:
        """Warn about each monotonic column, unless it is a date whose calendar cycles are used."""
        is_cycle = encoder.roles_[self.feature_indices] == "cycle"
        cyclic_columns = encoder.sources_[self.feature_indices[is_cycle]]
        silent_columns = [*cyclic_columns, *reported_indices]
        for column_index in np.setdiff1d(self.column_indices, silent_columns).tolist():
            column = encoder.columns_[column_index]
            usage = "only checked for extreme values" if column.is_numeric else "not used"
            warning = ParameterWarning(
                f'The column "{escape_text(column.name)}" is {usage}: its values advance with the '
                "rows, like a time or a counter, so a new value is no anomaly."
            )
            warnings.warn(warning, stacklevel=stacklevel)


def fit_monotonic_filter(
    encoder: FrameEncoder,
    raw_columns: RawColumns,
    *,
    expects_later_rows: bool = True,
    known_indices: Collection[int] = (),
) -> MonotonicFilter | None:
    """Return the filter for the columns that `find_monotonic_columns` finds, or None if none."""
    monotonic_columns = find_monotonic_columns(
        encoder, raw_columns, expects_later_rows=expects_later_rows, known_indices=known_indices
    )
    if not monotonic_columns:
        return None
    roles = encoder.roles_
    sources = encoder.sources_
    columns = list(encoder.iter_columns(raw_columns))
    is_retained = np.ones(len(roles), bool)
    bounded_features = []
    bounds = []
    for column_index, lower_bound, upper_bound in monotonic_columns:
        column, raw_values = columns[column_index]
        features = np.flatnonzero(sources == column_index)
        is_retained[features] = roles[features] == "empty"
        if column.is_numeric:
            is_retained[features[0]] = True
            bounded_features.append(features[0])
            bounds.append((lower_bound, upper_bound))
        if isinstance(column, DateEncoder):
            is_supported = [_is_cycle_supported(raw_values, period) for period in column.periods]
            is_retained[features[roles[features] == "cycle"]] = np.repeat(is_supported, 2)
    feature_indices = np.flatnonzero(is_retained)
    lower_bounds, upper_bounds = np.array(bounds, float).reshape(-1, 2).T.copy()
    return MonotonicFilter(
        n_features=len(roles),
        column_indices=np.array([column.column_index for column in monotonic_columns]),
        feature_indices=feature_indices,
        bounded_indices=np.searchsorted(feature_indices, bounded_features),
        lower_bounds=lower_bounds,
        upper_bounds=upper_bounds,
    )


def _is_cycle_supported(timestamps: Float64Array, period: float) -> bool:
    """Return whether the phases of `timestamps` recur, so that they can be told from a trend."""
    bins = np.floor(timestamps[~np.isnan(timestamps)] * (_PHASE_BIN_COUNT / period))
    occupied_bins, row_counts = np.unique(bins, return_counts=True)
    phases = (occupied_bins % _PHASE_BIN_COUNT).astype(np.int64)
    is_dominant = row_counts > _MAX_SINGLE_CYCLE_FRACTION * np.bincount(phases, row_counts)[phases]
    return bool(row_counts[~is_dominant].sum() >= _MIN_SUPPORTED_FRACTION * len(bins))
