"""Column types, and the literals that files and data frames have in common."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from nearkin.core.errors import Parameter, ParameterError

# Plain assignments, because the CLI reads the choices at run time.
DateOrder = Literal["day-first", "month-first"]
DecimalMark = Literal[".", ","]
ValueType = Literal["number", "boolean", "date", "time", "categorical", "text", "image"]
DeclaredType = Literal["text", "image", "categorical"]
# Identifier and empty columns give no features.
ColumnType = Literal[ValueType, "identifier", "empty"]

# By column name or position.
ColumnTypes = Mapping[str, DeclaredType] | Mapping[int, DeclaredType]
EncoderName = str | os.PathLike[str]  # A hub name or a directory, or "ngrams" for text.

EMBEDDED_TYPES = ("text", "image")
NGRAM_ENCODER = "ngrams"

# Text is compared with these in lowercase, without surrounding whitespace.
BOOLEAN_LITERALS = {"true": True, "false": False}
# In a categorical column, all but the empty string are ordinary levels.
MISSING_VALUE_TOKENS = frozenset(
    ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "?", "-", "–", "."]
)


@dataclass(frozen=True)
class ColumnOptions:
    """The user's choices of column types and encoders. None leaves a choice to inference."""

    column_types: ColumnTypes | None = None
    text_encoder: EncoderName | None = None
    image_encoder: EncoderName | None = None

    def __post_init__(self) -> None:
        for name, column_type in (self.column_types or {}).items():
            if column_type not in get_args(DeclaredType):
                raise ParameterError(
                    Parameter("column_types"),
                    f" must map each column to one of {get_args(DeclaredType)}, got "
                    f"{column_type!r:.60} for {name!r:.60}.",
                )

    def to_params(self) -> dict[str, object]:
        """Return the parameters of an automatic estimator or an `AnomalyDetector`."""
        return dict(vars(self))


DEFAULT_COLUMN_OPTIONS = ColumnOptions()
