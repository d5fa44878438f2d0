"""Parsing of a new table to the features and targets of a fitted `TableModel`."""

import os
from typing import TYPE_CHECKING, TypeIs

import numpy as np
import polars as pl

from nearkin.core.array_types import LabelArray, MatrixLike
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.fork import check_polars_threads
from nearkin.core.formatting import quote_value
from nearkin.tables.column_matching import are_default_names, match_columns
from nearkin.tables.parsers import ColumnSpec, parse_column, parse_columns
from nearkin.tables.readers import SourceLike, read_table
from nearkin.tables.source import Source
from nearkin.tables.table import Table, find_first_index
from nearkin.tasks.frames import frame_to_table
from nearkin.tasks.pipelines import Features, get_final_estimator
from nearkin.tasks.targets import drop_unlabeled_rows

if TYPE_CHECKING:
    from nearkin.tasks.model import TableModel

type TableLike = Table | SourceLike | MatrixLike


def as_table(table: TableLike, model: TableModel | None = None) -> Table:
    """Convert a frame or an array, or read a file, whose header `model` helps to detect."""
    if isinstance(table, Table):
        return table
    if is_source(table):
        if model is None:
            return read_table(table)
        return read_table(table, model.training_column_names, model.columns)
    check_polars_threads("Fitting on a table")
    return frame_to_table(table)


def is_source(table: TableLike) -> TypeIs[SourceLike]:
    """Return whether `table` is the location of a file."""
    return isinstance(table, Source | str | os.PathLike)


def match_feature_columns(model: TableModel, table: Table) -> list[str]:
    """Return the name in `table` of each of `model.columns`."""
    required_names = [column.name for column in model.columns]
    return match_columns(table, required_names, model.training_column_names, model.target)


def parse_features(model: TableModel, table: TableLike) -> Features:
    """Return the input of `model.estimator`: a frame, or an array of shape (n_rows, n_columns)."""
    frame = parse_features_as_frame(model, as_table(table, model))
    return frame if model.accepts_frames else frame.to_numpy(order="c")


def parse_features_as_frame(model: TableModel, table: Table) -> pl.DataFrame:
    """Return the parsed feature columns, with missing values only if the model accepts them."""
    column_names = match_feature_columns(model, table)
    frame = parse_columns(table, model.columns, column_names)
    if model.accepts_frames:
        return frame
    for column_name, values in zip(column_names, frame, strict=True):
        if values.has_nulls():
            location = table.format_location(column_name, find_first_index(values.is_null()))
            raise ValueError(
                f"{location} is empty, but this model does not accept missing values. Fill the "
                "cell, or fit the automatic model."
            )
    return frame


def parse_targets(
    model: TableModel, table: Table, target: str | None = None
) -> tuple[Table, pl.Series]:
    """Return the rows that have a target, and those targets. `target` overrides the column."""
    spec = model.target_column
    training_names = model.training_column_names
    column_count = table.frame.width
    if spec is None:
        if target is None:
            raise ParameterError(
                "The model does not store the name of its target. Pass ", Parameter("target"), "."
            )
        spec = ColumnSpec(target, "number" if model.task == "number" else "categorical")
        if column_count == len(training_names) + 1 and are_default_names(training_names):
            # The other columns match by position, wherever the target is among them.
            name = table.resolve_column(target, role="the target")
            table, targets = drop_unlabeled_rows(table, name, parse_column(table, name, spec))
            return table.drop_columns([name]), targets
    feature_names = match_feature_columns(model, table)
    if target is None and not table.metadata.has_header and column_count == len(training_names):
        target = table.column_names[training_names.index(spec.name)]
    name = table.resolve_column(target or spec.name, feature_names, "the target")
    if name in feature_names:
        raise ValueError(
            f"{table.metadata.name} lacks the target: {quote_value(name)} is a feature."
        )
    return drop_unlabeled_rows(table, name, parse_column(table, name, spec))


def to_estimator_targets(model: TableModel, targets: pl.Series) -> LabelArray:
    """Convert parsed `targets`. Labels are text, but an estimator may have numeric classes."""
    if model.task != "class":
        return targets.to_numpy()
    classes = get_final_estimator(model.estimator).classes_
    if isinstance(classes[0], str):
        return targets.to_numpy()
    texts = targets.str.to_lowercase().replace({"false": "0", "true": "1"})
    numbers = texts.cast(pl.Float64, strict=False).to_numpy()
    with np.errstate(invalid="ignore"):
        labels = numbers.astype(classes.dtype)
    if (is_invalid := labels != numbers).any():
        raise ValueError(
            f"The model's classes are numbers of dtype {labels.dtype}, and the label "
            f"{quote_value(targets.filter(is_invalid)[0])} is not. Correct it or leave it empty."
        )
    return labels
