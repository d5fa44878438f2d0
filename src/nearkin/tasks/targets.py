"""Parsing of the target column, and the choice between classification and regression."""

from typing import Literal

import polars as pl

from nearkin.core.column_types import ValueType
from nearkin.core.errors import Parameter, ParameterError
from nearkin.preprocessing.schema import InferredType, infer_column_type
from nearkin.tables.parsers import ColumnSpec, parse_column, parse_text_column
from nearkin.tables.table import Table, find_first_index
from nearkin.tasks.table_schema import TableColumnProfile

# Classification, regression and anomaly detection, as model files and JSON output name them.
Task = Literal["class", "number", "anomaly"]

MAX_INTEGER_CLASSES = 20
MIN_ROWS_PER_INTEGER_CLASS = 3
# A categorical target with fewer rows per class is an identifier, if it has enough rows.
MIN_ROWS_PER_CLASS = 1.5
MIN_ROWS_TO_DETECT_IDENTIFIER = 50


def infer_target(table: Table, name: str, task: Task | None) -> tuple[ColumnSpec, pl.Series]:
    """Parse the target as categorical for classification, or as numbers for regression."""
    if task is None and name in table.metadata.categorical_names:
        task = "class"
    profile = TableColumnProfile(table, name, is_categorical=task == "class")
    inferred = infer_column_type(profile)
    if inferred.value_type == "boolean":  # Predicted labels keep the file's text, such as "TRUE".
        inferred = InferredType("categorical", "categorical")
    elif inferred.value_type == "time":  # A few times are time slots, and many are durations.
        are_classes = task is None and profile.count_distinct("time") <= MAX_INTEGER_CLASSES
        value_type: ValueType = "categorical" if are_classes else "number"
        inferred = InferredType(value_type, value_type)
    spec, values = profile.parse_inferred(inferred)
    if spec.column_type == "date":
        raise ValueError(
            f"{table.format_location(name)} holds dates, but a target must be a class or a number."
        )
    if task == "number":
        spec = ColumnSpec(name, "number", spec.unit, has_magnitudes=spec.has_magnitudes)
        reason = ("the requested ", Parameter("task"), " is regression")
        return spec, parse_column(table, name, spec, reason)
    if task is None and spec.column_type == "number" and _are_class_labels(values.drop_nulls()):
        labels = _to_class_labels(values, parse_text_column(table, name))
        levels = tuple(labels.drop_nulls().unique().sort())
        return ColumnSpec(name, "categorical", levels=levels), labels
    if task is None and spec.column_type == "categorical":
        row_count = values.count()
        class_count = profile.count_distinct("categorical")
        if MIN_ROWS_TO_DETECT_IDENTIFIER <= row_count < MIN_ROWS_PER_CLASS * class_count:
            raise ParameterError(
                f"{table.format_location(name)} has {class_count:,} distinct values in "
                f"{row_count:,} rows, so it looks like an identifier. Choose another target, or "
                "force classification with ",
                Parameter("task"),
                ".",
            )
    return spec, values


def drop_unlabeled_rows(table: Table, name: str, targets: pl.Series) -> tuple[Table, pl.Series]:
    """Drop, with a warning, the rows whose value in the target column `name` is missing."""
    if not targets.count():
        raise ValueError(f"{table.format_location(name)}: every cell is empty.")
    if targets.has_nulls():
        location = table.format_location(name, find_first_index(targets.is_null()))
        table.metadata.warn_once(
            f"{location} has no value. Rows with no target are skipped: "
            f"{targets.null_count():,} of {len(targets):,}."
        )
        table = table.take_rows(targets.is_not_null().arg_true().to_numpy())
    return table, targets.drop_nulls()


def _are_class_labels(numbers: pl.Series) -> bool:
    """Return whether `numbers` have two distinct values, or a few integers that recur."""
    distinct_count = numbers.n_unique()
    max_class_count = min(MAX_INTEGER_CLASSES, len(numbers) // MIN_ROWS_PER_INTEGER_CLASS)
    return distinct_count == 2 or (
        distinct_count <= max_class_count and bool((numbers == numbers.round()).all())
    )


def _to_class_labels(numbers: pl.Series, texts: pl.Series) -> pl.Series:
    """Label each number with the text of its first occurrence, so that 1 and 1.0 are one class."""
    first_text = pl.when(pl.col("number").is_not_null()).then(pl.first("text").over("number"))
    pairs = pl.DataFrame({"number": numbers, "text": texts})
    return pairs.select(first_text.alias(texts.name)).to_series()
