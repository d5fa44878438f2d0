"""A table's unparsed values, and their locations in its file."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from nearkin.core.array_types import Int64Array, IntegerArray
from nearkin.core.column_types import DateOrder, DecimalMark
from nearkin.core.errors import Parameter, ParameterError, ParameterWarning
from nearkin.core.formatting import quote_value, quote_values

MAX_COUNTED_TEXTS = 1000
MAX_COMPARED_TEXTS = 6  # Up to this, one comparison for each text is faster than hashing.

type _Normalizer = Callable[[str], str]


@dataclass(frozen=True, eq=False)
class Grid:
    """Consecutive rows of a text file or a worksheet, before the header is detected."""

    cells: pl.DataFrame
    row_numbers: Int64Array
    null_token: str | None = None  # A cell with this text is missing, in a column of any type.
    may_have_large_cell: bool = True  # False if the text proves that each is within the limit.

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take_rows(self, indices: IntegerArray | slice) -> Grid:
        return replace(self, cells=self.cells[indices], row_numbers=self.row_numbers[indices])


@dataclass
class SourceMetadata:
    """What is known about a file. Its batches have one instance, so they are parsed alike."""

    name: str
    decimal_mark: DecimalMark | None = None
    delimiter: str | None = None
    date_order: DateOrder | None = None  # As the user passed it.
    inferred_date_orders: dict[str, DateOrder] = field(default_factory=dict)  # By column name.
    directory: Path = field(default_factory=Path)  # Relative paths of images start here.
    serial_date_offset: int = 0  # Days to add to a serial date: 1462 in a 1904 workbook.
    has_header: bool = True
    declared_header: bool | None = None  # By the user or the file's syntax. None means detect.
    categorical_names: frozenset[str] = frozenset()  # The columns that the file declares as such.
    allow_nested: bool = False  # Whether the caller handles list, struct and binary columns.
    fraction_read: float | None = None
    warned_topics: set[Hashable] = field(default_factory=set)

    def warn_once(self, *fragments: str | Parameter, topic: Hashable = None) -> None:
        """Warn, unless this file has already warned about `topic`, by default the message."""
        topic = topic or fragments
        if topic not in self.warned_topics:
            self.warned_topics.add(topic)
            warnings.warn(ParameterWarning(*fragments), stacklevel=2)


class DeferredText:
    """The text of the columns that were parsed straight to numbers. It is read on first use."""

    def __init__(
        self,
        names: list[str],
        row_numbers: Int64Array,
        read_columns: Callable[[list[str]], pl.DataFrame],
    ) -> None:
        self.names = frozenset(names)
        self._row_numbers = row_numbers
        self._read_columns: Callable[[list[str]], pl.DataFrame] | None = read_columns
        self._columns: dict[str, pl.Series] = {}

    def get_columns(self, names: list[str], row_numbers: Int64Array) -> pl.DataFrame:
        """Return the text of `names` in the rows `row_numbers`, from at most two passes in all."""
        if self._read_columns is not None and not self._columns.keys() >= set(names):
            unread_names = list(self.names - self._columns.keys()) if self._columns else names
            self._columns |= self._read_columns(unread_names).to_dict()
            if len(self._columns) == len(self.names):
                self._read_columns = None  # This frees the file's bytes.
        columns = pl.DataFrame([self._columns[name] for name in names])
        if row_numbers is self._row_numbers:
            return columns
        return columns[np.searchsorted(self._row_numbers, row_numbers)]


@dataclass(frozen=True, eq=False)
class Table:
    """A table, or one batch of its rows."""

    frame: pl.DataFrame  # As `raw_values`, but with numbers in the columns of `deferred_text`.
    row_numbers: Int64Array  # As a spreadsheet shows them.
    metadata: SourceMetadata
    deferred_text: DeferredText | None = None
    _text_counts: dict[str, dict[str, int] | None] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def column_names(self) -> list[str]:
        return self.frame.columns

    @cached_property
    def raw_values(self) -> pl.DataFrame:
        """The values as the file has them: text, unless its format is typed."""
        deferred = self.deferred_text
        if deferred is None or deferred.names.isdisjoint(self.column_names):
            return self.frame
        names = [name for name in self.column_names if name in deferred.names]
        texts = deferred.get_columns(names, self.row_numbers).to_dict()
        return pl.DataFrame([texts.get(column.name, column) for column in self.frame])

    def get_raw_column(self, name: str) -> pl.Series:
        """Return one column of `raw_values`, without reading the text of the others."""
        if self.deferred_text is None or name not in self.deferred_text.names:
            return self.frame.get_column(name)
        return self.deferred_text.get_columns([name], self.row_numbers).to_series()

    def count_texts(self, name: str) -> dict[str, int] | None:
        """Count each distinct text of a column. Return None if they are many, or not text."""
        if name not in self._text_counts:
            self._text_counts[name] = _count_texts(self.get_raw_column(name))
        return self._text_counts[name]

    def take_rows(self, indices: IntegerArray | slice) -> Table:
        return replace(self, frame=self.frame[indices], row_numbers=self.row_numbers[indices])

    def drop_columns(self, names: Collection[str]) -> Table:
        return replace(self, frame=self.frame.drop(names))

    def format_location(self, column_name: str, row_index: int | None = None) -> str:
        """Return the file, row and column, to begin a message."""
        row = "" if row_index is None else f"row {self.row_numbers[row_index]:,}, "
        return f"{self.metadata.name}, {row}column {quote_value(column_name)}"

    def format_value_location(self, column_name: str, row_index: int) -> str:
        """Return the location of a value, followed by the value."""
        value = self.get_raw_column(column_name)[row_index]
        return f"{self.format_location(column_name, row_index)}: {quote_value(value)}"

    def find_column(self, name: str, excluded: Collection[str] = ()) -> str | None:
        """Return `name`, or else the one column that differs only in case or punctuation."""
        if self.frame.get_column(name, default=None) is not None:
            return name
        for normalize, names_by_key in self._normalized_names.items():
            key = normalize(name)
            matches = [match for match in names_by_key.get(key, []) if match not in excluded]
            if key and len(matches) == 1:
                return matches[0]
        return None

    def resolve_column(self, name: str, excluded: Collection[str] = (), role: str = "") -> str:
        """As `find_column`, but raise ValueError, which mentions `role`, if nothing matches."""
        if (match := self.find_column(name, excluded)) is not None:
            return match
        candidates = [candidate for candidate in self.column_names if candidate not in excluded]
        if close_matches := get_close_matches(name, candidates, 1):
            hint = f"Did you mean {quote_value(close_matches[0])}?"
        else:
            hint = f"It has {quote_values(self.column_names)}."
        suffix = f", {role}" if role else ""
        raise ParameterError(
            f"{self.metadata.name} has no column {quote_value(name)}{suffix}. {hint}",
            *([] if close_matches and self.frame.width > 1 else self.suggest_reader_options()),
        )

    def suggest_reader_options(self) -> list[str | Parameter]:
        """Return a sentence for a message about columns that detection may have misread."""
        metadata = self.metadata
        if metadata.delimiter is None:
            return []
        if self.frame.width == 1:
            return [" If the file has several columns, pass ", Parameter("separator"), "."]
        if metadata.declared_header is not None:
            return []
        role = "is data" if metadata.has_header else "names the columns"
        remedy = Parameter("header", not metadata.has_header)
        return [f" If its first row {role}, pass ", remedy, "."]

    @cached_property
    def _normalized_names(self) -> dict[_Normalizer, dict[str, list[str]]]:
        """The column names by normalized name, for each normalizer, the strictest first."""
        lookups: dict[_Normalizer, dict[str, list[str]]] = {}
        for normalize in (normalize_name, strip_punctuation):
            names_by_key = lookups[normalize] = {}
            for name in self.column_names:
                names_by_key.setdefault(normalize(name), []).append(name)
        return lookups


def _count_texts(values: pl.Series) -> dict[str, int] | None:
    if values.dtype != pl.String:
        return None
    values = values.alias("text")
    if len(values) > 2 * MAX_COUNTED_TEXTS:
        sample = values.gather_every(len(values) // (2 * MAX_COUNTED_TEXTS))
        sample_texts = sample.unique().drop_nulls()
        if len(sample_texts) > MAX_COUNTED_TEXTS:
            return None
        if len(sample_texts) <= MAX_COMPARED_TEXTS:
            counts = {text: int((values == text).sum()) for text in sample_texts}
            if sum(counts.values()) == values.count():
                return counts
    value_counts = values.value_counts()
    if value_counts.height > MAX_COUNTED_TEXTS:
        return None
    return {text: count for text, count in value_counts.rows() if text is not None}


def find_first_index(mask: pl.Series) -> int:
    """Return the index of the first true value of `mask`, which must have one."""
    return mask.arg_true()[0]


def is_initial_between(texts: pl.Series, min_character: str, max_character: str) -> pl.Series:
    """Test the first character of each text, ten times faster than a regular expression does."""
    is_between = (texts >= min_character) & (texts < chr(ord(max_character) + 1))
    return is_between & texts.is_not_null() if texts.has_nulls() else is_between


def normalize_name(text: str) -> str:
    """Remove differences of Unicode form, case and surrounding whitespace."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def strip_punctuation(text: str) -> str:
    """As `normalize_name`, and keep only letters and digits."""
    return re.sub(r"[\W_]", "", normalize_name(text))
