"""Reading and writing tables with full validation, against Polars and pandas on a clean file.

The commands' parsing and CSV output have no public API, so these cases import internal modules.
The imports are lazy, so that `benchmarks.compare` can skip a case that its baseline lacks.
"""

__lazy_modules__ = [
    "nearkin.cli.files",
    "nearkin.tables.parsers",
    "nearkin.tables.readers",
    "nearkin.tasks.table_schema",
]

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.case import Case, Config, Workload
from benchmarks.csv_files import get_temporary_path, write_labeled_csv
from nearkin import ParquetReader
from nearkin.cli.files import join_results, open_csv_writer
from nearkin.tables.parsers import parse_columns
from nearkin.tables.readers import read_batches, read_table
from nearkin.tasks.table_schema import infer_schema

SHAPES = [(1000, 10), (2_000_000, 4), (200_000, 50), (5000, 1000)]
LARGE_SHAPES = [(10_000_000, 4)]
FILE_SUFFIXES = {"excel": "xlsx", "parquet": "parquet"}


def write_table(file_format: str, n_samples: int, n_features: int) -> Path:
    """Write a synthetic table in the format "csv", "excel" or "parquet"."""
    csv_path = write_labeled_csv(n_samples, n_features, seed=1)
    if file_format == "csv":
        return csv_path
    path = get_temporary_path(f"table.{FILE_SUFFIXES[file_format]}")
    getattr(pl.read_csv(csv_path), f"write_{file_format}")(path)
    return path


def build_streaming_workload(n_samples: int, n_features: int) -> Workload:
    """Do everything that the `predict` command does, except the prediction."""
    input_path = write_table("csv", n_samples, n_features)
    output_path = get_temporary_path("nearkin.csv")
    peer_output_path = get_temporary_path("polars.csv")
    columns = infer_schema(read_table(write_labeled_csv(100, n_features)), ["label"]).columns
    column_names = [column.name for column in columns]

    def copy_with_nearkin() -> None:
        with open_csv_writer(output_path) as writer:
            for batch in read_batches(input_path):
                results = parse_columns(batch, columns, column_names).select(prediction="x0")
                writer.write_batch(join_results(batch, results), column_names)

    def copy_with_polars() -> None:
        pl.scan_csv(input_path).with_columns(prediction="x0").sink_csv(peer_output_path)

    return Workload(
        copy_with_nearkin,
        lambda: {"Polars": copy_with_polars},
        lambda *_: pl.read_csv(output_path).equals(pl.read_csv(peer_output_path)),
    )


def build_inference_workload(file_format: str, n_samples: int, n_features: int) -> Workload:
    """Read a file into typed columns, which is the first step of the `fit` command."""
    path = write_table(file_format, n_samples, n_features)
    peers = {"Polars": partial(getattr(pl, f"read_{file_format}"), path)}
    if file_format == "csv":
        peers["pandas"] = partial(pd.read_csv, path)
    return Workload(
        lambda: infer_schema(read_table(path)).frame,
        lambda: peers,
        lambda frame, results: frame.cast({"label": pl.String}).equals(results["Polars"]),
    )


def build_parquet_reader_workload(n_samples: int, n_features: int) -> Workload:
    path = write_table("parquet", n_samples, n_features)
    column_names = [f"x{index}" for index in range(n_features)]
    return Workload(
        lambda: ParquetReader(path, column_names)(0, n_samples),
        lambda: {"Polars": lambda: pl.read_parquet(path, columns=column_names).to_numpy(order="c")},
        lambda X, peers: np.array_equal(X, peers["Polars"]),
    )


def generate_cases(config: Config) -> Iterator[Case]:
    for shape in SHAPES + (LARGE_SHAPES if config.include_large else []):
        name = "read and write csv, {:,} x {:,}".format(*shape)
        yield Case(name, partial(build_streaming_workload, *shape))
    inputs = [("csv", *shape) for shape in SHAPES]
    for arguments in [*inputs, ("excel", 50_000, 10), ("parquet", 2_000_000, 4)]:
        name = "infer schema of {}, {:,} x {:,}".format(*arguments)
        yield Case(name, partial(build_inference_workload, *arguments))
    yield Case("ParquetReader, 2,000,000 x 4", partial(build_parquet_reader_workload, 2_000_000, 4))
