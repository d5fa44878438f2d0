"""Reading of Weka's Attribute-Relation File Format (ARFF), one block at a time."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from nearkin.core.formatting import quote_value
from nearkin.tables import limits
from nearkin.tables.header_detection import sanitize_name
from nearkin.tables.table import SourceMetadata, Table

_SIGNATURE = re.compile(rb"(?i)(?:\s++|%[^\n]*+)*+@relation\s")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*+")
_COMMA_DELIMITED_VALUE = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)\s*(?=,|$)")
_SPACE_DELIMITED_VALUE = re.compile(rf"{_QUOTED}|[^\s,]+")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def is_arff(first_block: bytes) -> bool:
    """Return whether the first line that is not a comment declares a relation."""
    return _SIGNATURE.match(first_block) is not None


def iter_tables(line_blocks: Iterable[bytes], metadata: SourceMetadata) -> Iterator[Table]:
    """Yield the data rows as text, in batches that are not empty. Row numbers are line numbers."""
    metadata.decimal_mark = metadata.decimal_mark or "."
    attributes: list[tuple[str, str]] = []
    schema = None
    line_number = 0
    for block in line_blocks:
        rows = []
        row_numbers = []
        for line in block.decode().split("\n")[:-1]:
            line_number += 1
            if not (line := _strip_comment(line)):
                continue
            try:
                if schema is not None:
                    rows.append(_parse_row(line, len(schema)))
                    row_numbers.append(line_number)
                elif line.lower() == "@data":
                    schema = _make_schema(attributes)
                elif not line.lower().startswith("@relation"):
                    attributes.append(_parse_attribute(line))
            except ValueError as error:
                raise ValueError(f"{metadata.name}, row {line_number:,}: {error}") from None
        limits.check_column_count(metadata.name, len(attributes))
        if rows:
            metadata.categorical_names = frozenset(
                name for name, declaration in attributes if declaration.startswith("{")
            )
            yield Table(pl.DataFrame(rows, schema, orient="row"), np.array(row_numbers), metadata)


def _strip_comment(line: str) -> str:
    if "%" in line and (match := _BEFORE_COMMENT.match(line)):
        line = match[0]
    return line.strip()


def _unquote(text: str) -> str:
    if len(text) < 2 or text[0] not in "'\"" or text[0] != text[-1]:
        return text
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), text[1:-1])


def _parse_attribute(line: str) -> tuple[str, str]:
    """Return the name and the type declaration of an attribute."""
    if (match := _ATTRIBUTE.fullmatch(line)) is None:
        raise ValueError(
            f'expected "@attribute NAME TYPE" or "@data" in ARFF, got {quote_value(line)}.'
        )
    name = sanitize_name(_unquote(match[1]))
    if match[2].lower() == "relational":
        raise ValueError(
            f"the ARFF attribute {quote_value(name)} is relational, but a cell must hold one "
            "value. Convert the file to one row for each instance."
        )
    return name, match[2]


def _make_schema(attributes: list[tuple[str, str]]) -> pl.Schema:
    if not attributes:
        raise ValueError('the ARFF header has no "@attribute" line. Declare each column.')
    [(name, name_count)] = Counter(name for name, _ in attributes).most_common(1)
    if name_count > 1:
        raise ValueError(
            f"{name_count} ARFF attributes are named {quote_value(name)}. Give each a unique name."
        )
    return pl.Schema((name, pl.String()) for name, _ in attributes)


def _parse_row(line: str, column_count: int) -> list[str | None]:
    """Return the values of a data line, with None for an unquoted question mark."""
    if line.startswith("{"):
        raise ValueError(
            "this is sparse ARFF, which is not supported. Convert it with Weka's "
            "SparseToNonSparse filter, or save it as CSV."
        )
    if line.endswith("}") and re.search(r",\s*\{[\d.]+\}$", line):
        raise ValueError("ARFF instance weights are not supported. Remove the weight in braces.")
    has_quotes = "'" in line or '"' in line
    values = _COMMA_DELIMITED_VALUE.findall(line) if has_quotes else line.split(",")
    if len(values) != column_count:  # Weka also accepts whitespace as the delimiter.
        values = _SPACE_DELIMITED_VALUE.findall(line)
    if len(values) != column_count:
        raise ValueError(
            f"the row has {len(values):,} values, but the ARFF header declares {column_count:,} "
            'attributes. Write "?" for a missing value, and quote a value that has a comma.'
        )
    cells = [None if value in ("?", "") else value for value in map(str.strip, values)]
    return [cell and _unquote(cell) for cell in cells] if has_quotes else cells
