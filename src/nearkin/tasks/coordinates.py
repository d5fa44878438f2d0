"""Selection and validation of a table's latitude and longitude, for the haversine metric."""

from collections.abc import Collection, Sequence

import polars as pl

from nearkin.core.column_names import split_words
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.formatting import quote_value, quote_values
from nearkin.tables.parsers import ColumnSpec
from nearkin.tables.table import Table, find_first_index
from nearkin.tasks.table_schema import TableSchema

# In degrees, in the order that the metric takes. Some sources count longitude from 0 to 360.
COORDINATE_RANGES = {"latitude": (-90, 90), "longitude": (-180, 360)}
_LATITUDE_WORDS = frozenset(["latitude", "lat", "latitud", "latitudine", "breitengrad"])
_LONGITUDE_WORDS = frozenset(
    ["longitude", "lon", "lng", "long", "longitud", "longitudine", "längengrad"]
)


def list_other_columns(table: Table, ignore: Collection[str]) -> list[str]:
    """If the header names both coordinates, warn about the other columns, and return them."""
    ignored_names = set(map(table.resolve_column, ignore))
    names = [name for name in table.column_names if name not in ignored_names]
    coordinate_names = _find_coordinate_names(table, names)
    if None in coordinate_names:
        return []
    other_names = [name for name in names if name not in coordinate_names]
    for name in other_names:
        table.metadata.warn_once(
            f"The column {quote_value(name)} is not used: the haversine metric takes only "
            f"{quote_values(coordinate_names)}."
        )
    return other_names


def order_coordinates(table: Table, schema: TableSchema) -> TableSchema:
    """Return `schema` with the latitude first. Columns whose names do not tell keep their order."""
    names = schema.frame.columns
    if len(names) != len(COORDINATE_RANGES):
        raise ParameterError(
            Parameter("metric", "haversine"),
            f" takes a latitude and a longitude, but {table.metadata.name} has the feature columns "
            f'{quote_values(names)}. Name the coordinates "latitude" and "longitude".',
        )
    latitude_name, longitude_name = _find_coordinate_names(table, names)
    if latitude_name == names[1] or longitude_name == names[0]:
        names = names[::-1]
        schema = TableSchema(schema.columns[::-1], schema.frame[:, ::-1], schema.unused_columns)
    validate_coordinates(table, names, schema.columns, schema.frame)
    return schema


def validate_coordinates(
    table: Table, column_names: Sequence[str], specs: Sequence[ColumnSpec], frame: pl.DataFrame
) -> None:
    """Raise ValueError unless `frame` holds a latitude and a longitude in every row."""
    for name, spec, degrees, (coordinate, (minimum, maximum)) in zip(
        column_names, specs, frame, COORDINATE_RANGES.items(), strict=True
    ):
        if spec.column_type != "number":
            raise ValueError(
                f"{table.format_location(name)} is of type {spec.column_type}, but a {coordinate} "
                "must be a number. Write it in decimal degrees."
            )
        if degrees.has_nulls():
            raise ValueError(
                f"{table.format_location(name, find_first_index(degrees.is_null()))} has no "
                f"{coordinate}. Fill the cell or remove the row."
            )
        if (is_invalid := ~degrees.is_between(minimum, maximum)).any():
            raise ValueError(
                f"{table.format_value_location(name, find_first_index(is_invalid))} is not a "
                f"{coordinate} in degrees, from {minimum} to {maximum}. Correct the cell, or name "
                'the coordinates "latitude" and "longitude".'
            )


def _find_coordinate_names(table: Table, names: Sequence[str]) -> tuple[str | None, str | None]:
    """Return the names of the latitude and the longitude, with None where no name tells."""
    latitude_name = _find_column(table, names, "latitude", _LATITUDE_WORDS, _LONGITUDE_WORDS)
    longitude_name = _find_column(table, names, "longitude", _LONGITUDE_WORDS, _LATITUDE_WORDS)
    if latitude_name is None and longitude_name is None:
        names_by_key = {name.lower(): name for name in names}
        if {"x", "y"} <= names_by_key.keys():  # As GIS programs export points.
            return names_by_key["y"], names_by_key["x"]
    return latitude_name, longitude_name


def _find_column(
    table: Table,
    names: Sequence[str],
    coordinate: str,
    words: frozenset[str],
    excluded_words: frozenset[str],
) -> str | None:
    """Return the name that is one of `words`, or else the name that contains one."""
    matches = [name for name in names if name.strip().lower() in words] or [
        name
        for name in names
        if (coordinate in name.lower() or not words.isdisjoint(split_words(name)))
        and excluded_words.isdisjoint(split_words(name))
    ]
    if len(matches) > 1:
        raise ParameterError(
            f"{table.metadata.name} has more than one {coordinate}: {quote_values(matches)}. "
            "Exclude all but one with ",
            Parameter("ignore"),
            ".",
        )
    return matches[0] if matches else None
