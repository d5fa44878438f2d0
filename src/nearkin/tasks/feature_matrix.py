"""Selection of a table's feature columns, and their encoding as points."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nearkin.core.array_types import Float64Array, LabelArray
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions, ColumnType
from nearkin.core.dates import is_birth_date_name
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.times import SECONDS_PER_DAY
from nearkin.preprocessing.column_encoders import DateEncoder
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.scaling import Standardizer, find_embedding_slices
from nearkin.preprocessing.schema import make_no_features_error
from nearkin.tables.column_matching import match_columns
from nearkin.tables.parsers import ColumnSpec, parse_columns
from nearkin.tables.table import Table
from nearkin.tasks.coordinates import list_other_columns, order_coordinates, validate_coordinates
from nearkin.tasks.table_schema import TableSchema, declare_categoricals, infer_schema

# These compare directions, angles or sets, which standardization would distort.
UNSCALED_METRICS = ("cosine", "correlation", "haversine", "hamming", "inner_product", "jaccard")
# With these norms, a unit vector's length is its width to this power.
WIDTH_EXPONENTS = {"manhattan": 0.5, "cityblock": 0.5, "l1": 0.5, "chebyshev": -0.5}


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """A table's rows as points, with the fitted encoder."""

    points: Float64Array
    frame: pl.DataFrame
    columns: tuple[ColumnSpec, ...]
    training_column_names: list[str]  # With the unused columns.
    encoder: FrameEncoder | Standardizer
    metric: str
    unused_columns: dict[str, ColumnType]

    @property
    def frame_encoder(self) -> FrameEncoder:
        return self.encoder.encoder_ if isinstance(self.encoder, Standardizer) else self.encoder

    def transform_table(self, table: Table) -> Float64Array:
        """Encode the rows of another table, shape (n_rows, n_features)."""
        required_names = [column.name for column in self.columns]
        column_names = match_columns(table, required_names, self.training_column_names)
        frame = parse_columns(table, self.columns, column_names)
        if self.metric == "haversine":
            validate_coordinates(table, column_names, self.columns, frame)
        return _to_metric_units(self.encoder.transform(frame), self.metric)


def encode_table(
    table: Table,
    ignore: Collection[str],
    categorical: Collection[str],
    metric: str,
    scale: bool | None,
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
) -> EncodedTable:
    """Encode the feature columns for `metric`, which decides on scaling if `scale` is None."""
    if metric != "haversine":
        schema = select_features(table, ignore, categorical, column_options=column_options)
    elif scale:
        raise ParameterError(
            Parameter("metric", metric),
            " takes degrees, which cannot be standardized. Omit ",
            Parameter("scale"),
            ".",
        )
    else:
        ignore = [*ignore, *list_other_columns(table, ignore)]
        schema = select_features(table, ignore, categorical, column_options=column_options)
        schema = order_coordinates(table, schema)
    if scale is None:
        scale = metric not in UNSCALED_METRICS
    encoder = (Standardizer if scale else FrameEncoder)(schema.column_options)
    points = _to_metric_units(encoder.fit_transform(schema.frame), metric)
    if isinstance(encoder, Standardizer):
        points = _drop_uninformative_cycles(encoder, points)
        _rescale_embeddings(encoder, points, metric)
    return EncodedTable(
        points=points,
        frame=schema.frame,
        columns=schema.columns,
        training_column_names=table.column_names,
        encoder=encoder,
        metric=metric,
        unused_columns=schema.unused_columns,
    )


def select_features(
    table: Table,
    ignore: Collection[str] = (),
    categorical: Collection[str] = (),
    read_targets: Callable[[], LabelArray] | None = None,
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
) -> TableSchema:
    """Infer the schema, and drop the identifier and empty columns, with a warning for each."""
    if len(table) < 2:
        raise ValueError(f"{table.metadata.name} has one usable row, but at least 2 are required.")
    schema = infer_schema(table, ignore, categorical, read_targets, column_options)
    columns = tuple(column for column in schema.columns if column.name not in schema.unused_columns)
    if not columns:
        raise make_no_features_error(schema.unused_columns.items())
    for message in schema.unused_column_warnings:
        table.metadata.warn_once(message)
    frame = declare_categoricals(schema.frame.drop(schema.unused_columns))
    return TableSchema(columns, frame, schema.unused_columns, column_options=schema.column_options)


def _drop_uninformative_cycles(standardizer: Standardizer, points: Float64Array) -> Float64Array:
    """Drop the week and year of birth dates, and of dates that average less than one per period.

    Nothing weights the features here, so the day of the week would outweigh a decade of age.
    `standardizer` is updated to match the points that are returned.
    """
    encoder = standardizer.encoder_
    columns = list(encoder.columns_)
    is_retained = np.ones(points.shape[1], bool)
    for index, column in enumerate(encoder.columns_):
        if not isinstance(column, DateEncoder):
            continue
        time_index, *derived_indices = np.flatnonzero(encoder.sources_ == index)
        mean_interval = (
            np.ptp(points[:, time_index]) * standardizer.scales_[time_index] / len(points)
        )
        min_period = np.inf if is_birth_date_name(column.name) else mean_interval
        periods = [
            period for period in column.periods if period == SECONDS_PER_DAY or period >= min_period
        ]
        is_period_retained = np.isin(column.periods, periods).repeat(2)
        is_retained[derived_indices[: len(is_period_retained)]] = is_period_retained
        columns[index] = replace(column, periods=tuple(periods))
    if is_retained.all():
        return points
    encoder.columns_ = tuple(columns)
    standardizer.centers_ = standardizer.centers_[is_retained]
    standardizer.scales_ = standardizer.scales_[is_retained]
    return points.compress(is_retained, axis=1)


def _rescale_embeddings(standardizer: Standardizer, points: Float64Array, metric: str) -> None:
    """Make an embedding count as one column under `metric`, in `points` and in `standardizer`."""
    for block in find_embedding_slices(standardizer.encoder_.roles_):
        factor = (block.stop - block.start) ** WIDTH_EXPONENTS.get(metric, 0)
        points[:, block] /= factor
        standardizer.scales_[block] *= factor


def _to_metric_units(points: Float64Array, metric: str) -> Float64Array:
    """Convert latitude and longitude, which files give in degrees, to radians."""
    return np.radians(points) if metric == "haversine" else points
