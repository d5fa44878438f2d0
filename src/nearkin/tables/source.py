"""The location of a table. `nearkin --help` imports this module, so it has no slow imports."""

from pathlib import Path
from typing import NamedTuple

from nearkin.core.column_types import DateOrder, DecimalMark


class Source(NamedTuple):
    """A file, or "-" for standard input, with options that override format detection."""

    path: Path
    sheet: str | None = None
    encoding: str | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    header: bool | None = None
    separator: str | None = None

    @property
    def is_standard_input(self) -> bool:
        return str(self.path) == "-"

    @property
    def name(self) -> str:
        return "standard input" if self.is_standard_input else str(self.path)
