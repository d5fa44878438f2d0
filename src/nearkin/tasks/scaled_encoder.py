"""The first step of a pipeline that takes a data frame."""

from typing import Annotated, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin

from nearkin.core.array_types import Float64Array, MatrixLike
from nearkin.core.stored_classes import StoredObject, stored_class
from nearkin.core.stored_fields import Stored, StoredFields
from nearkin.preprocessing.column_encoders import MAX_ONE_HOT_LEVELS, CategoricalEncoder
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.monotonic_filter import MonotonicFilter, fit_monotonic_filter
from nearkin.preprocessing.scaling import Standardizer, compute_scaling


@stored_class("ScaledEncoder")
class ScaledEncoder(Standardizer, StoredObject, TransformerMixin, BaseEstimator):
    """`Standardizer` as a scikit-learn transformer. While unfitted, it has no stored fields."""

    # Set for a detector whose table has columns that only grow.
    monotonic_filter_: Annotated[
        MonotonicFilter | None, Stored("monotonic_filter_", optional=True)
    ] = None

    @classmethod
    def from_encoder(
        cls,
        encoder: FrameEncoder,
        raw_columns: RawColumns,
        monotonic_filter: MonotonicFilter | None = None,
    ) -> tuple[Self, Float64Array]:
        """Return an instance that scales the features of a fitted `encoder`, and their points."""
        scaler = cls()
        scaler.encoder_ = encoder
        features = encoder.encode_columns(raw_columns)
        roles = encoder.roles_
        if monotonic_filter is not None:
            scaler.monotonic_filter_ = monotonic_filter
            features = monotonic_filter.filter_features(features)
            roles = roles[monotonic_filter.feature_indices]
            roles[monotonic_filter.bounded_indices] = "other"  # These are now indicators.
        scaler.centers_, scaler.scales_ = compute_scaling(features, roles)
        return scaler, scaler._standardize_in_place(features)

    def refit(self, raw_columns: RawColumns, is_detector: bool) -> tuple[Self, Float64Array]:
        """As `from_encoder`, with the same column types and the statistics of `raw_columns`."""
        encoder = self.encoder_.refit(raw_columns)
        if not is_detector:
            return self.from_encoder(encoder, raw_columns)
        old_filter = self.monotonic_filter_
        old_indices = [] if old_filter is None else old_filter.column_indices.tolist()
        known_indices = [index for index in old_indices if encoder.columns_[index].is_numeric]
        new_filter = fit_monotonic_filter(encoder, raw_columns, known_indices=known_indices)
        return self.from_encoder(encoder, raw_columns, new_filter)

    def fit_transform(self, X: MatrixLike, y: ArrayLike | None = None) -> Float64Array:
        points = super().fit_transform(X)
        self.monotonic_filter_ = None
        return points

    def transform(self, X: MatrixLike) -> Float64Array:
        features = self.encoder_.transform(X)
        if self.monotonic_filter_ is not None:
            features = self.monotonic_filter_.filter_features(features)
        return self._standardize_in_place(features)

    def has_same_features(self, other: ScaledEncoder) -> bool:
        """Return whether both give the same features, apart from their scales and their order."""
        return (
            self.monotonic_filter_ is None
            and other.monotonic_filter_ is None
            and not any(
                column.kind == "text"
                for column in self.encoder_.columns_
                if not column.stores_embeddings
            )
            and _describe_features(self.encoder_) == _describe_features(other.encoder_)
        )

    def check_consistency(self) -> None:
        feature_count = len(self.encoder_.roles_)
        if self.monotonic_filter_ and self.monotonic_filter_.n_features != feature_count:
            raise ValueError(f"monotonic_filter_.n_features must be {feature_count}.")

    @property
    def _feature_count(self) -> int:
        if self.monotonic_filter_ is None:
            return super()._feature_count
        return len(self.monotonic_filter_.feature_indices)

    def __sklearn_is_fitted__(self) -> bool:
        return "encoder_" in vars(self)

    def _get_stored_fields(self) -> StoredFields:
        return super()._get_stored_fields() if self.__sklearn_is_fitted__() else {}

    def _set_stored_fields(self, fields: StoredFields) -> None:
        if fields:
            super()._set_stored_fields(fields)

    def _check_stored_fields(self) -> None:
        if self.__sklearn_is_fitted__():
            super()._check_stored_fields()


def _describe_features(encoder: FrameEncoder) -> list[object]:
    """Return each column's roles, and the levels that have an indicator."""
    return [
        (column.derived_roles, set(column.levels[:MAX_ONE_HOT_LEVELS]))
        if isinstance(column, CategoricalEncoder)
        else column.derived_roles
        for column in encoder.columns_
    ]
