"""Migration of `FrameEncoder` from format 1, in which one record described every column type."""

from typing import Annotated, NamedTuple

from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored, StoredFields
from nearkin.core.validation import check_type
from nearkin.preprocessing.column_encoders import (
    BooleanEncoder,
    CategoricalEncoder,
    ColumnEncoder,
    DateEncoder,
    EmptyEncoder,
    IdentifierEncoder,
    NumberEncoder,
)


@stored_class("Field")
class Format1Column(NamedTuple):
    """Read from format 1, and never written. Pickles of release 0.1.0 depend on the field order."""

    name: Annotated[str, Stored("name")]
    column_type: Annotated[str, Stored("kind")]
    fill_value: Annotated[float, Stored("fill")]
    has_missing: Annotated[bool, Stored("has_gaps")]
    periods: Annotated[tuple[float, ...], Stored("periods")]
    levels: Annotated[tuple[str, ...], Stored("levels")]
    level_counts: Annotated[tuple[int, ...], Stored("counts")]


def migrate_frame_encoder_to_format_2(fields: StoredFields) -> StoredFields:
    """Replace each `Format1Column` with the encoder of its type."""
    columns = fields.get("columns_", ())
    check_type(columns, "columns_", tuple)
    return {"n_features_in_": 0, **fields, "columns_": tuple(map(_to_encoder, columns))}


def _to_encoder(column: Format1Column) -> ColumnEncoder:
    check_type(column, "An item of columns_", Format1Column)
    match column.column_type:
        case "number":
            return NumberEncoder(column.name, column.fill_value, column.has_missing)
        case "boolean":
            return BooleanEncoder(column.name, column.fill_value, column.has_missing)
        case "date":
            return DateEncoder(column.name, column.fill_value, column.has_missing, column.periods)
        case "text":
            encoder = CategoricalEncoder(column.name, column.levels, column.level_counts)
            encoder.check_consistency()
            return encoder
        case "identifier":
            return IdentifierEncoder(column.name)
        case "empty":
            return EmptyEncoder(column.name)
    raise ValueError(f"kind must be a column type of format 1, got {column.column_type!r:.60}.")
