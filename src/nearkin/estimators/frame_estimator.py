"""The base of the estimators that take raw frames, with the parameters for text and images."""

import os
from typing import ClassVar

from nearkin.core.column_types import (
    DEFAULT_COLUMN_OPTIONS,
    ColumnOptions,
    ColumnTypes,
    EncoderName,
)
from nearkin.core.stored_fields import StoredFields
from nearkin.estimators.base import Estimator, FittedState
from nearkin.estimators.sklearn_compat import ParameterConstraints
from nearkin.preprocessing.frame_encoder import FrameEncoder

_DEFAULT_PARAMS = DEFAULT_COLUMN_OPTIONS.to_params()


class FrameEstimator[StateT: FittedState](Estimator[StateT]):
    """A subclass's `__init__` assigns the fields of `ColumnOptions`."""

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "column_types": [dict, None],
        "text_encoder": [str, os.PathLike, None],
        "image_encoder": [str, os.PathLike, None],
    }
    column_types: ColumnTypes | None
    text_encoder: EncoderName | None
    image_encoder: EncoderName | None

    def _create_encoder(self) -> FrameEncoder:
        return FrameEncoder(ColumnOptions(self.column_types, self.text_encoder, self.image_encoder))

    def _get_stored_fields(self) -> StoredFields:
        """Omit the options that are None, so that a model without them keeps its file format."""
        return {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in super()._get_stored_fields().items()
            if value is not None or name not in _DEFAULT_PARAMS
        }

    def _set_stored_fields(self, fields: StoredFields) -> None:
        super()._set_stored_fields(_DEFAULT_PARAMS | fields)
