"""Printing of summaries to standard output, and of messages to standard error."""

__lazy_modules__ = [
    "json",
    "nearkin.core.formatting",
    "nearkin.tasks.evaluate",
    "rich.console",
    "rich.table",
    "rich.text",
]

import io
import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nearkin.core.formatting import escape_text, format_value
from nearkin.tasks.evaluate import format_metric_name

INDENT = "  "
LABEL_WIDTH = 26

type JsonValue = dict[str, JsonValue] | list[Any] | str | int | float | None


def print_message(message: str) -> None:
    """Print `message` to standard error. Users' text in it cannot control a terminal."""
    _write_text("\n".join(map(escape_text, message.split("\n"))), sys.stderr)


def print_summary(summary: Mapping[str, object], as_json: bool) -> None:
    """Print `summary` as JSON or as text, in which a list of dicts is a table."""
    values = _to_json_object(summary)
    text = json.dumps(values, indent=2) if as_json else "\n".join(_iter_lines(values))
    _write_text(text, sys.stdout)


def _write_text(text: str, stream: TextIO) -> None:
    """Print `text`, with escapes for the characters that the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _to_json_object(mapping: Mapping[str, object]) -> dict[str, JsonValue]:
    return {str(key): _to_json_value(value) for key, value in mapping.items()}


def _to_json_value(value: object) -> JsonValue:
    if isinstance(value, dict):
        return _to_json_object(value)
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if hasattr(value, "tolist"):  # A NumPy array or scalar.
        return _to_json_value(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no NaN or infinity.
    return value if isinstance(value, str | int | float | None) else str(value)


def _iter_lines(summary: Mapping[str, JsonValue], indent: str = "") -> Iterator[str]:
    for name, value in summary.items():
        label = indent + escape_text(format_metric_name(name))
        match value:
            case dict():
                yield label
                yield from _iter_lines(value, indent + INDENT)
            case [dict(), *_]:
                yield label
                yield from (indent + INDENT + line for line in _render_table(value))
            case _:
                yield f"{label:<{LABEL_WIDTH}} {_format_field(value)}"


def _render_table(records: Sequence[Mapping[str, JsonValue]]) -> list[str]:
    """Return the lines of a borderless table, with no styles, wrapping or truncation."""
    keys = list(records[0])
    header = [Text(escape_text(format_metric_name(key))) for key in keys]
    table = Table(box=None, pad_edge=False)
    for column_name in header:
        table.add_column(column_name, no_wrap=True)
    # Rich lays out one row of multi-line cells several times faster than many rows.
    # `Text` is never parsed as markup, and a formatted field has no line break.
    columns = ([_format_field(record[key]) for record in records] for key in keys)
    table.add_row(*(Text("\n".join(column)) for column in columns))
    buffer = io.StringIO()
    Console(file=buffer, width=sys.maxsize, color_system=None, force_terminal=False).print(table)
    return [line.rstrip() for line in buffer.getvalue().splitlines()]


def _format_field(value: JsonValue) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_field, value))
    return format_value(value, 4, missing="-", group_thousands=True)
