"""Classification of a table's first row as column names or data, by comparison with the rest."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from nearkin.core.column_types import BOOLEAN_LITERALS, MISSING_VALUE_TOKENS
from nearkin.tables.parsers import ColumnSpec
from nearkin.tables.table import normalize_name, strip_punctuation

MIN_MONOTONIC_NAMES = 8  # A row of data is rarely in order over this many columns.
MIN_EQUALLY_SPACED_NAMES = 4
MIN_RANGE_ROWS = 3  # Fewer values do not show the range of a column.
# The chance that a column's name is also one of its few levels.
NAME_IS_LEVEL_PROBABILITY = 0.02
MIN_DATA_ODDS = 2.0
MAX_HEADER_ODDS = 0.2

_NUMERIC_LITERAL = re.compile(r"[-+−(]?[$€£]?\.?\d[\d.,:/\s+TZeE-]*[%)]?")  # A number or a date.
_DATE_OR_RANGE = re.compile(r"\d[-/:]\d|^\d\d?\.\d\d?\.\d")
_DIGITS = re.compile(r"[-+]?\d+(?:[.,]\d+)*")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")

type SparseRow = dict[int, str]  # The filled cells, by column index.


@dataclass(frozen=True)
class TrainingColumns:
    """The columns of a model's training table. Both are empty if a table is not for a model."""

    names: Sequence[str] = ()
    features: Sequence[ColumnSpec] = ()

    @cached_property
    def has_header(self) -> bool:
        return not all(re.fullmatch(r"column_\d+", name) for name in self.names)

    @cached_property
    def levels(self) -> set[str]:
        return {normalize_name(level) for spec in self.features for level in spec.levels}

    def is_named_by(self, row: SparseRow) -> bool:
        """Return whether `row` has the names of most features."""
        names = [spec.name for spec in self.features] or self.names
        if set(row.values()).issuperset(names):
            return bool(names)
        keys = set(map(strip_punctuation, row.values()))
        # Some numbers or levels in a row of data may equal a name by chance.
        match_count = sum(
            strip_punctuation(name) in keys
            for name in names
            if not is_numeric_literal(name) and normalize_name(name) not in self.levels
        )
        return 2 * match_count > len(names)

    def has_values_of(self, row: SparseRow) -> bool:
        """Return whether most words of `row` are levels that occurred in training."""
        words = [cell for cell in row.values() if _is_word(cell)]
        return 2 * sum(normalize_name(word) in self.levels for word in words) > len(words)


def is_numeric_literal(cell: str) -> bool:
    """Return whether `cell` is a number, a date or a time."""
    return _NUMERIC_LITERAL.fullmatch(cell) is not None


def is_missing_token(cell: str) -> bool:
    return cell.lower() in MISSING_VALUE_TOKENS


def classify_top_row(rows: Sequence[SparseRow], training: TrainingColumns) -> bool | None:
    """Return True if `rows[0]` is a header, False if it is data, and None if that is ambiguous."""
    row, *rows_below = rows
    if training.is_named_by(row):
        return True
    if not rows_below:
        if training.names and (not training.has_header or training.has_values_of(row)):
            return False
        return not any(map(is_numeric_literal, row.values()))
    comparison = _Comparison(row, rows_below)
    if comparison.mismatched_indices:
        return _classify_mismatched_row(comparison)
    if training.has_values_of(row):
        return False
    if comparison.number_indices:
        if training.names and training.has_header:
            return False  # A header would have the names of the training table.
        has_header = _classify_numbers(comparison)
        if has_header is not False and _compute_data_odds(comparison) >= MIN_DATA_ODDS:
            return False
        return False if has_header is None and training.names else has_header
    if comparison.matched_indices or (training.names and _lacks_header(comparison, training)):
        return False
    return _classify_words(comparison)


def is_partial_data_row(
    row: SparseRow, data_rows: Sequence[SparseRow], training: TrainingColumns
) -> bool:
    """Return whether `row`, which has empty cells, is data and not a title or a header."""
    comparison = _Comparison(row, data_rows)
    if comparison.mismatched_indices or training.is_named_by(row):
        return False
    if comparison.number_indices:
        if len(row) == 1:
            return not comparison.is_out_of_range(comparison.number_indices[0], margin=10)
        return not _classify_numbers(comparison)
    return (
        bool(comparison.matched_indices)
        or training.has_values_of(row)
        or _compute_data_odds(comparison) >= MIN_DATA_ODDS
    )


class _Comparison:
    """How each cell of `row` compares with the values below it.

    Attributes
    ----------
    mismatched_indices
        Columns of numbers or dates, in which the cell is of another type.
    matched_indices
        Columns of dates, booleans or codes such as "A12", in which the cell has the same form.
    number_indices
        Columns of numbers, in which the cell is a number too.
    word_indices
        The other columns.
    """

    def __init__(self, row: SparseRow, rows_below: Sequence[SparseRow]) -> None:
        self.row = row
        self.rows_below = rows_below
        self.mismatched_indices: list[int] = []
        self.matched_indices: list[int] = []
        self.number_indices: list[int] = []
        self.word_indices: list[int] = []
        has_only_words = not any(map(is_numeric_literal, row.values()))
        for index in sorted(row):
            self._select_group(index).append(index)
            if has_only_words and self.mismatched_indices:
                break  # An ordinary header needs no further test.

    def get_values(self, index: int) -> list[str]:
        """Return the values below the cell, without missing ones."""
        cells = [row.get(index, "") for row in self.rows_below]
        return [cell for cell in cells if cell.lower() not in MISSING_VALUE_TOKENS]

    def is_out_of_range(self, index: int, margin: float = 1) -> bool:
        """Return whether the number is outside its column's range by over `margin` ranges."""
        numbers = [_to_number(value) for value in self.get_values(index)]
        numbers = [number for number in numbers if not math.isnan(number)]
        if len(numbers) < MIN_RANGE_ROWS:
            return False
        low = min(numbers)
        high = max(numbers)
        tolerance = margin * (high - low or abs(high) or 1)
        number = _to_number(self.row[index])
        return number < low - tolerance or number > high + tolerance

    def is_integer_above_decimals(self, index: int) -> bool:
        values = self.get_values(index)
        return self.row[index].isdecimal() and 10 * sum(map(_is_integer, values)) < len(values)

    def _select_group(self, index: int) -> list[int]:
        cell = self.row[index]
        values = self.get_values(index)
        if not values:
            return self.matched_indices if is_numeric_literal(cell) else self.word_indices
        if 2 * sum(map(is_numeric_literal, values)) <= len(values):
            return self.matched_indices if _has_common_form(cell, values) else self.word_indices
        if is_missing_token(cell) and cell != "Na":  # That is sodium.
            return self.matched_indices
        if not is_numeric_literal(cell):
            # A word such as "5more" can be a level. A repeated header is not evidence of that.
            is_level = any(row.get(index) == cell and row != self.row for row in self.rows_below)
            is_value = is_level or _has_common_form(cell, values, min_fraction=0.1)
            return self.word_indices if is_value else self.mismatched_indices
        if _DATE_OR_RANGE.search(cell):
            has_dates = any(map(_DATE_OR_RANGE.search, values))
            return self.matched_indices if has_dates else self.mismatched_indices
        return self.number_indices


def _is_word(cell: str) -> bool:
    return not is_numeric_literal(cell) and not is_missing_token(cell)


def _is_integer(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal()


def _to_number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _has_common_form(cell: str, values: Sequence[str], min_fraction: float = 0.5) -> bool:
    """Return whether `cell` is a boolean like `values`, or differs from them only in its digits."""
    if cell.lower() in BOOLEAN_LITERALS:
        return all(value.lower() in BOOLEAN_LITERALS for value in values)
    form = _DIGITS.sub("0", cell)
    if "0" not in form:
        return False
    return sum(_DIGITS.sub("0", value) == form for value in values) > min_fraction * len(values)


def _get_direction(numbers: Sequence[float]) -> int:
    """Return 1 if `numbers` strictly increase, -1 if they strictly decrease, and otherwise 0."""
    if len(numbers) < 2:
        return 0
    if all(left < right for left, right in pairwise(numbers)):
        return 1
    return -1 if all(left > right for left, right in pairwise(numbers)) else 0


def _is_equally_spaced(numbers: Sequence[float]) -> bool:
    steps = [right - left for left, right in pairwise(numbers)]
    return len(steps) > 1 and all(step and math.isclose(step, steps[0]) for step in steps)


def _classify_mismatched_row(comparison: _Comparison) -> bool | None:
    """Classify a row with a word above numbers: a header, unless the rest of it is like data."""
    indices = comparison.number_indices
    if len(indices) <= len(comparison.mismatched_indices) or _classify_numbers(comparison):
        return True
    numbers = [_to_number(comparison.row[index]) for index in indices]
    are_integers = all(_is_integer(comparison.row[index]) for index in indices)
    if _get_direction(numbers) and (len(numbers) > 2 or are_integers):
        return True
    return True if 2 * sum(map(comparison.is_out_of_range, indices)) > len(indices) else None


def _classify_numbers(comparison: _Comparison) -> bool | None:
    """Return whether numbers above numbers are names, such as years, wavelengths or indices."""
    indices = comparison.number_indices
    cells = [comparison.row[index] for index in indices]
    count = len(cells)
    if len(set(cells)) < count:
        return False
    numbers = list(map(_to_number, cells))
    rows_below = [[row.get(index, "") for index in indices] for row in comparison.rows_below]
    if all(map(_YEAR.fullmatch, cells)):
        # The values below are of another magnitude, or at least are not all years.
        if all(map(comparison.is_out_of_range, indices)):
            return True
        if not any(all(map(_YEAR.fullmatch, row)) for row in rows_below):
            has_order = _get_direction(numbers) and numbers[0] - numbers[-1] in range(-99, 100)
            if has_order or len(rows_below) < MIN_RANGE_ROWS:
                return True
    are_integer_names = all(map(comparison.is_integer_above_decimals, indices))
    if cells == [str(index) for index in range(count)]:  # The default names of pandas.
        has_unnamed_index = 0 not in comparison.row and comparison.rows_below[0].get(0) == "0"
        if has_unnamed_index or (are_integer_names and count == len(comparison.row)):
            return True
        if count > 1 and count == len(comparison.row):
            return None if cells in rows_below else True
    if count == 1:
        return False
    are_out_of_range = all(map(comparison.is_out_of_range, indices))
    if are_integer_names and are_out_of_range:
        return True
    direction = _get_direction(numbers)
    if count == 2:
        return False
    if not direction:
        are_codes = all(map(str.isdecimal, cells)) and len(set(map(len, cells))) == 1
        is_remote = are_codes and all(comparison.is_out_of_range(index, 10) for index in indices)
        return None if is_remote else False
    numbers_below = [list(map(_to_number, row)) for row in rows_below]
    if _is_equally_spaced(numbers) and not any(map(_is_equally_spaced, numbers_below)):
        if are_integer_names or are_out_of_range or count > MIN_EQUALLY_SPACED_NAMES:
            return True
        if count == MIN_EQUALLY_SPACED_NAMES:
            return None
    ordered_count = sum(_get_direction(row) == direction for row in numbers_below)
    if count >= MIN_MONOTONIC_NAMES:
        if 2 * sum(map(comparison.is_out_of_range, indices)) > count:
            return True
        # Cumulative totals and decay curves are in order in other rows too, or nearly so.
        return not any(_is_nearly_monotonic(row, direction) for row in numbers_below)
    if 2 * ordered_count > len(rows_below):
        return False
    return None if are_out_of_range or are_integer_names else False


def _is_nearly_monotonic(numbers: Sequence[float], direction: int) -> bool:
    step_count = sum(direction * (right - left) > 0 for left, right in pairwise(numbers))
    return step_count >= 0.9 * (len(numbers) - 1)


def _compute_data_odds(comparison: _Comparison) -> float:
    """Return the likelihood ratio of data to names, from the words that recur in their columns."""
    row = comparison.row
    rows_below = comparison.rows_below
    # Concatenated files repeat their header, but only in a small fraction of the rows.
    if 10 * rows_below.count(row) < len(rows_below):
        rows_below = [row_below for row_below in rows_below if row_below != row]
    log_odds = 0.0
    has_recurring_word = False
    for index in comparison.word_indices:
        counts = Counter(row_below[index] for row_below in rows_below if index in row_below)
        # The Good-Turing estimate of the chance that a value occurs in no other row.
        singleton_count = sum(count == 1 for count in counts.values())
        unseen_probability = (singleton_count + 0.5) / (counts.total() + 1)
        if row[index] in counts:
            has_recurring_word = True
            name_probability = max(NAME_IS_LEVEL_PROBABILITY, unseen_probability / 10)
            log_odds += math.log((counts.total() + 1 - singleton_count) / (counts.total() + 1))
            log_odds -= math.log(name_probability)
        elif not is_missing_token(row[index]):
            log_odds += math.log(unseen_probability)
    return math.exp(min(log_odds, 100)) if has_recurring_word else 0.0


def _lacks_header(comparison: _Comparison, training: TrainingColumns) -> bool:
    """Return whether a row of words is data, given that it lacks the names used in training."""
    if training.has_header:
        return False
    # Among known levels, a row with none of them is a header.
    has_levels = any(normalize_name(cell) in training.levels for cell in comparison.row.values())
    return has_levels or not all(map(training.has_values_of, comparison.rows_below[:10]))


def _classify_words(comparison: _Comparison) -> bool | None:
    """Classify a row above columns of text. Without evidence it is a header, by convention."""
    odds = _compute_data_odds(comparison)
    if odds <= MAX_HEADER_ODDS:
        return True
    cells = list(comparison.row.values())
    if len(set(cells)) < len(cells):
        return False
    # The names A, B, C can be levels too, such as grades.
    are_letters = len(cells) > 1 and "".join(cells).lower() in "abcdefghijklmnopqrstuvwxyz"
    return False if odds >= MIN_DATA_ODDS and not are_letters else None
