"""Loading of models, and atomic writing of result tables and reports."""

__lazy_modules__ = [
    "gzip",
    "nearkin.core.atomic",
    "nearkin.core.formatting",
    "nearkin.storage",
    "nearkin.tables.csv_writer",
    "nearkin.tables.table",
    "nearkin.tasks.media_models",
    "nearkin.tasks.model",
    "polars",
]

import gzip
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, cast

import polars as pl

from nearkin.cli.paths import is_standard_output
from nearkin.core.atomic import replace_atomically
from nearkin.core.formatting import quote_value
from nearkin.storage import load
from nearkin.tables.csv_writer import CsvWriter
from nearkin.tables.table import Table
from nearkin.tasks.media_models import is_media_model
from nearkin.tasks.model import TableModel, as_table_model

NON_CSV_SUFFIXES = (
    ".html",
    ".json",
    ".nearkin",
    ".npy",
    ".ods",
    ".parquet",
    ".xls",
    ".xlsm",
    ".xlsx",
)


def load_table_model(path: Path) -> TableModel:
    """Load a model from `nearkin fit`, or wrap an estimator from `nearkin.save`."""
    return to_table_model(load(path), path)


def to_table_model(loaded: object, path: Path) -> TableModel:
    """As `as_table_model`, with an error for a model of images, which was loaded from `path`."""
    if is_media_model(loaded):
        raise ValueError(
            f"{path} is a model of images or videos, so it takes those or a directory, and not a "
            "table."
        )
    return as_table_model(loaded)


@contextmanager
def open_csv_writer(path: Path | None) -> Iterator[CsvWriter]:
    """Yield a writer to standard output, or to a file that appears only when it is complete."""
    if path is None or is_standard_output(path):
        yield CsvWriter(sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    name = path.name.lower()
    if name.endswith(NON_CSV_SUFFIXES):
        raise ValueError(
            f"Rows are written as CSV, not as {path.suffix}. Name a .csv or .tsv file."
        )
    with ExitStack() as stack:
        temporary_path = stack.enter_context(replace_atomically(path))
        file: IO[bytes] = stack.enter_context(temporary_path.open("wb"))
        if name.endswith(".gz"):
            # Without a file name and a timestamp, equal rows give equal bytes.
            gzip_file = gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)
            file = cast(IO[bytes], stack.enter_context(gzip_file))
        yield CsvWriter(file, "\t" if name.endswith((".tsv", ".tsv.gz")) else ",")


def join_results(
    table: Table, results: pl.DataFrame, *, results_first: bool = False
) -> pl.DataFrame:
    """Return the raw columns of `table` and the columns of `results`, side by side.

    An input column that has the name of a result gets the prefix "input_", with a warning.
    """
    if not table.column_names:
        return results
    input_names = set(table.column_names)
    used_names = input_names.union(results.columns)
    new_names = {}
    for name in results.columns:
        if name in input_names:
            new_name = f"input_{name}"
            while new_name in used_names:
                new_name = f"input_{new_name}"
            new_names[name] = new_name
            table.metadata.warn_once(
                f"The input column {quote_value(name)} is renamed to {quote_value(new_name)}."
            )
    inputs = table.raw_values.rename(new_names)
    return results.hstack(inputs) if results_first else inputs.hstack(results)


def check_report_dependencies(path: Path | None) -> None:
    """If a report is requested, raise ImportError for a missing extra before any slow work."""
    if path:
        import_module("nearkin.report")


def write_report(path: Path, html: str) -> None:
    """Write `html` to a file that appears only when it is complete."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")
