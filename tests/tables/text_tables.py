"""Tables of text, as if read from a CSV file."""

import numpy as np
import polars as pl

from nearkin.tables.numbers import detect_decimal_mark
from nearkin.tables.table import SourceMetadata, Table


def make_text_table(cells, column_name="c", **metadata_fields):
    """Return a table of one column, from the file f.csv, whose first data row is number 2."""
    raw_values = pl.DataFrame({column_name: cells}, schema={column_name: pl.String})
    metadata_fields.setdefault("decimal_mark", detect_decimal_mark(raw_values))
    return Table(raw_values, np.arange(len(cells)) + 2, SourceMetadata("f.csv", **metadata_fields))
