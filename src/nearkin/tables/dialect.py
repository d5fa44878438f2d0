"""Detection of a text table's delimiter, and of the conventions of R and `numpy.savetxt`."""

import csv
import re
from _csv import Reader
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice, takewhile
from typing import NamedTuple

from nearkin.core.formatting import quote_value
from nearkin.tables import limits
from nearkin.tables.row_classification import is_missing_token, is_numeric_literal
from nearkin.tables.table import SourceMetadata

SAMPLE_ROWS = 200
DELIMITERS = "\t;|,"  # A tie goes to the earliest, because commas may be decimal marks.
DOUBLE_COLON = "::"
UNIT_SEPARATOR = "\x1f"  # It replaces a delimiter of several bytes, which no CSV parser accepts.
# A header, and then numbers that may have decimal commas.
_SINGLE_NUMBER_COLUMN = re.compile(r"[^,;\t|\d][^,;\t|\n]*\n(?:-?\d*(?:,\d+)?\n)+-?\d*,?\d*")
_SPACE_DELIMITED_STRINGS = re.compile(r'"[^"]*"(?: "[^"]*")+\n|"[^"]*"\n"[^"]*" [^,;\t|]+\n')
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
_FLOAT = re.compile(r"(?i)[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|nan)")
# A letter outside quotes, other than in a number, a date or one of R's constants.
_UNQUOTED_WORD = re.compile(r"\b(?!(?:NA|NaN|Inf|TRUE|FALSE)\b)[^\W\d_]")

type _Record = list[str]


class Dialect(NamedTuple):
    """How to split a text file."""

    delimiter: str
    column_count: int  # Of the longest row in the sample.
    quotes_all_strings: bool  # As R does, so that an unquoted NA is a missing value.
    leading_lines: list[str]  # They replace as many lines, to give an ordinary header.


def create_csv_reader(lines: Iterable[str], delimiter: str) -> Reader:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def to_single_byte_delimiter(delimiter: str) -> str:
    return delimiter if len(delimiter.encode()) == 1 else UNIT_SEPARATOR


def detect_dialect(sample: str, metadata: SourceMetadata, separator: str | None) -> Dialect:
    """Return the dialect of a file that starts with `sample`. `separator` is the user's."""
    comments = [line[:-1] for line in takewhile(_is_comment, _iter_lines(sample))]
    body = sample[sum(len(line) + 1 for line in comments) :]
    if not body.strip():
        comments, body = [], sample
    delimiter = separator or _detect_delimiter(body)
    lengths = _count_cells(body, delimiter)
    column_count = max(lengths, default=1)
    leading_lines = []
    if comments and lengths:
        records = _parse_records(body, delimiter)
        leading_lines = _rewrite_comments(comments, records, delimiter, metadata)
    if (
        metadata.declared_header is not False
        and len(set(lengths)) > 1
        and _has_row_names(body, _parse_records(body, delimiter), delimiter)
    ):
        leading_lines = [*leading_lines, f'""{delimiter}{body.partition("\n")[0]}']
        metadata.declared_header = True
    if leading_lines:
        leading_records = _parse_records("\n".join(leading_lines), delimiter)
        column_count = max([column_count, *map(len, leading_records)])
    return Dialect(delimiter, column_count, _quotes_all_strings(body, delimiter), leading_lines)


def _iter_lines(text: str) -> Iterable[str]:
    """Yield the lines of `text` lazily, without the copy that `io.StringIO` makes."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def _is_comment(line: str) -> bool:
    return line.startswith(("# ", "#\n", "##"))


def _parse_records(text: str, delimiter: str) -> list[_Record]:
    """Return the first records of `text` that are not empty."""
    lines = _iter_lines(text)
    single_byte = to_single_byte_delimiter(delimiter)
    if single_byte != delimiter:
        lines = (line.replace(delimiter, single_byte) for line in lines)
    elif delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines if not _is_comment(line))
    return list(islice(filter(None, create_csv_reader(lines, single_byte)), SAMPLE_ROWS))


def _count_cells(text: str, delimiter: str) -> list[int]:
    """Return the length of each of `_parse_records`. Lines without quotes need no parsing."""
    lines = text.split("\n", SAMPLE_ROWS)
    lines = lines[:SAMPLE_ROWS] if lines[-1] else lines[:-1]
    if delimiter == " " or len(delimiter) > 1 or not all(lines) or '"' in "".join(lines):
        return [len(record) for record in _parse_records(text, delimiter)]
    return [line.count(delimiter) + 1 for line in lines]


def _detect_delimiter(sample: str) -> str:
    """Return the delimiter that gives the most rows of one length."""
    if _SINGLE_NUMBER_COLUMN.fullmatch(sample):
        return ";"
    if _SPACE_DELIMITED_STRINGS.match(sample):
        return " "
    # The number of rows of the most frequent length, and that length.
    scores: dict[str, tuple[int, int]] = {}
    for delimiter in (*DELIMITERS, DOUBLE_COLON):
        if delimiter[0] not in sample or delimiter not in sample:  # One character is faster.
            continue
        lengths = _count_cells(sample, delimiter) or [1]
        lower_half = lengths[len(lengths) // 2 :]  # It is below any title.
        if 2 * lower_half.count(1) <= len(lower_half):
            [(length, row_count)] = Counter(n for n in lengths if n > 1).most_common(1)
            # Names such as std::vector have one "::", below a header that has none.
            if delimiter != DOUBLE_COLON or lengths[0] == length or (length > 2 and not scores):
                scores[delimiter] = (row_count, length)
    double_colon_score = scores.pop(DOUBLE_COLON, None)
    if double_colon_score and all(double_colon_score > score for score in scores.values()):
        return DOUBLE_COLON
    if scores:
        return max(scores, key=lambda delimiter: scores[delimiter][0])
    return " " if _are_space_delimited_numbers(sample) else ","


def _are_space_delimited_numbers(sample: str) -> bool:
    """Detect the output of `numpy.savetxt` and of instruments, which may have a header."""
    records = _parse_records(sample, " ")
    if not records or len(records[-1]) < 2:
        return False
    rows = records[1:] if _has_row_names(sample, records, " ") else records
    if any(len(row) != len(records[-1]) for row in rows):
        return False
    cells = [cell for row in records[1:][-10:] or records for cell in row]
    number_count = sum(_FLOAT.fullmatch(cell) is not None for cell in cells)
    word_count = sum(not (_FLOAT.fullmatch(cell) or is_missing_token(cell)) for cell in cells)
    return number_count > word_count and (len(records) > 1 or not word_count)


def _is_numeric_record(record: _Record) -> bool:
    cells = [cell.strip() for cell in record]
    return all(
        is_numeric_literal(cell) or is_missing_token(cell) or "inf" in cell for cell in cells
    )


def _starts_with_header(records: list[_Record]) -> bool:
    """Return whether the first record has a word above a number."""
    return len(records) > 1 and any(
        not _is_numeric_record([first]) and is_numeric_literal(second.strip())
        for first, second in zip(records[0], records[1], strict=False)
    )


def _rewrite_comments(
    comments: list[str], records: list[_Record], delimiter: str, metadata: SourceMetadata
) -> list[str]:
    """Return the leading comments as blank lines, but for one that names the columns."""
    column_count = len(records[0])
    lines = [""] * len(comments)
    header_index = None
    if not _starts_with_header(records):
        # The last comment that has a name for each column.
        for index in reversed(range(len(comments))):
            if header := _convert_to_header(comments[index], records[0], delimiter):
                header_index = index
                lines[index] = header
                break
    if header_index is not None and not lines[header_index].startswith("#"):
        if metadata.declared_header is False:
            lines[header_index] = ""
        else:
            metadata.declared_header = True
    elif delimiter != " " and header_index is not None:
        # The "#" is part of a cell, so other rows may start with it too.
        for index, comment in enumerate(comments):
            if len(_parse_records(comment, delimiter)[0]) == column_count:
                lines[index] = comment
    skipped = [comment for comment, line in zip(comments, lines, strict=True) if not line]
    if skipped:
        metadata.warn_once(
            f"{metadata.name}: comments above the table are skipped ({quote_value(skipped[0])})."
        )
    return lines


def _convert_to_header(comment: str, first_record: _Record, delimiter: str) -> str | None:
    """Return `comment` as a line of names for the cells of `first_record`, if it has as many."""
    text = comment.lstrip("# ")
    is_array = delimiter == " " or _is_numeric_record(first_record)
    if not is_array or (delimiter != " " and text.startswith("of ")):  # As in "# of rooms".
        is_row = len(_parse_records(comment, delimiter)[0]) == len(first_record) > 1
        return comment if is_row else None
    # `numpy.savetxt` does not apply its delimiter to the header.
    for header_delimiter in (delimiter.strip(" ") or ",", *DELIMITERS, " "):
        names = [name.strip() for name in chain(*_parse_records(text, header_delimiter))]
        if len(set(names)) == len(names) == len(first_record):
            return delimiter.join(f'"{name.replace('"', '""')}"' for name in names)
    return None


def _has_row_names(sample: str, records: list[_Record], delimiter: str) -> bool:
    """Detect the output of R's `write.table`, whose header has no cell above the row names."""
    if len(records) < 2 or sample.startswith("\n"):
        return False
    header, *rows = records
    if any(len(row) != len(header) + 1 for row in rows):
        return False
    row_names = [row[0] for row in rows]
    if len(set(row_names)) < len(rows) or not all(row_names) or not any(row[-1] for row in rows):
        return False
    if _starts_with_header(rows) or any(row[1:] == header or row[:-1] == header for row in rows):
        return False  # The short line is a title, or a row of data.
    is_counter = row_names == [str(number) for number in range(1, len(rows) + 1)]
    has_numbers = any(map(is_numeric_literal, rows[0][1:]))
    if all(line.startswith('"') for line in islice(_iter_lines(sample), 2)):
        return is_counter or has_numbers or len(header) > 1 or all(map(str.isdecimal, row_names))
    if len(header) == 1 or any(_is_numeric_record([name]) and name != "Na" for name in header):
        return False
    if delimiter == "," and all(row[-1].isdecimal() and row[-2][-1:].isdecimal() for row in rows):
        return False  # The extra cell may follow an unquoted decimal comma.
    if delimiter == " " and not is_counter:  # It may be one column of dates or addresses.
        return not is_numeric_literal(row_names[0]) and _is_numeric_record(rows[0][1:])
    return is_counter or has_numbers


def _quotes_all_strings(sample: str, delimiter: str) -> bool:
    """Return whether every word is quoted, including one that needs no quotes."""
    if '"' not in sample:
        return False
    text = "".join(islice(_iter_lines(sample), SAMPLE_ROWS))
    if text.count('"') % 2:  # The last cell continues below.
        text = text[: text.rindex('"')]
    if _UNQUOTED_WORD.search(_QUOTED_CELL.sub(" ", text)):
        return False
    special_characters = {'"', "\n", *delimiter.strip(" ")}
    cells = (match[0][1:-1] for match in _QUOTED_CELL.finditer(text))
    return any(cell and special_characters.isdisjoint(cell) for cell in cells)
