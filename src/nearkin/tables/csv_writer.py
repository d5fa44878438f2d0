"""Writing of CSV files that are safe from formula injection, and safe on a terminal."""

import io
import re
from collections.abc import Collection
from typing import IO

import polars as pl

from nearkin.core.formatting import escape_text
from nearkin.tables.table import is_initial_between

# A spreadsheet evaluates such a cell, even after whitespace, unless it is a number or only signs.
FORMULA_PATTERN = r"^\s*[=+\-@＝＋－＠]"
SIGNED_LITERAL_PATTERN = r"^\s*(?:[+-]\p{Sc}?[\d.,'\s]*(?:[eE][+-]?\d+)?\s?[%\p{Sc}]?|[+-]+)$"
# C0 and C1 controls except tab and line feed, and the controls of bidirectional text.
_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


class CsvWriter:
    """Writes batches of rows as UTF-8, under one header. On a terminal, controls are escaped."""

    def __init__(self, file: IO[bytes], delimiter: str = ",") -> None:
        self._file = file
        self._delimiter = delimiter
        self._is_terminal = file.isatty()
        self._is_header_written = False

    def write_batch(self, frame: pl.DataFrame, numeric_columns: Collection[str] = ()) -> None:
        """Write `frame`. The text of `numeric_columns` is known to parse, so it is not escaped."""
        if not self._is_header_written:
            header = escape_formulas(pl.Series(frame.columns)).to_list()
            self._write_rows(pl.DataFrame([header], orient="row"))
            self._is_header_written = True
        escaped_columns = [
            escape_formulas(column)
            for column in frame
            if column.dtype == pl.String and column.name not in numeric_columns
        ]
        self._write_rows(frame.with_columns(escaped_columns))

    def _write_rows(self, frame: pl.DataFrame) -> None:
        # If Polars wrote to the file, it would hide the class of an error such as BrokenPipeError.
        buffer = io.BytesIO()
        frame.write_csv(buffer, include_header=False, separator=self._delimiter)
        if self._is_terminal:
            text = buffer.getvalue().decode()
            self._file.write(_TERMINAL_CONTROLS.sub(lambda run: escape_text(run[0]), text).encode())
        else:
            self._file.write(buffer.getbuffer())


def escape_formulas(texts: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate as a formula."""
    # Nearly all texts are words or numbers, which are far faster to rule out than to match.
    is_alphanumeric = is_initial_between(texts, "A", "z") | is_initial_between(texts, "0", "9")
    if is_alphanumeric.all():
        return texts
    indices = (~is_alphanumeric).arg_true()
    is_number = texts[indices].cast(pl.Float64, strict=False).is_finite().fill_null(False)
    indices = indices.filter(~is_number)
    candidates = texts[indices]
    indices = indices.filter(
        candidates.str.contains(FORMULA_PATTERN) & ~candidates.str.contains(SIGNED_LITERAL_PATTERN)
    )
    return texts.clone().scatter(indices, "'" + texts[indices]) if len(indices) else texts
