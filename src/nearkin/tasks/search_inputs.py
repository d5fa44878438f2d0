"""The points and keys of a table that is searched, from its columns or from a column of lists."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import polars as pl

from nearkin.core.array_types import FloatArray
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.formatting import quote_value, quote_values
from nearkin.tables.embeddings import is_embedding_dtype, stack_embeddings
from nearkin.tables.parsers import ColumnSpec, parse_columns, parse_text_column
from nearkin.tables.readers import is_nested_dtype
from nearkin.tables.table import Table, find_first_index
from nearkin.tasks.feature_matrix import encode_table


@dataclass(frozen=True)
class SearchConfig:
    """How a table's rows are identified and compared."""

    metric: str = "euclidean"
    recall: float = 1.0
    key: str | None = None  # The column that identifies a row. By default, its row number does.
    scale: bool | None = None  # By default, columns are standardized unless `metric` has units.
    ignore: Collection[str] = ()
    categorical: Collection[str] = ()
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS


DEFAULT_CONFIG = SearchConfig()


@dataclass(frozen=True, eq=False)
class SearchRows:
    """A table's rows as points, shape (n_rows, n_features), each with its key."""

    points: FloatArray
    keys: pl.Series
    values: Table  # The columns that describe a row in a result: all but the key and the lists.
    encode_queries: Callable[[Table], FloatArray]


def encode_search_rows(table: Table, config: SearchConfig) -> SearchRows:
    """Return the embeddings of `table` if it has a column of them, or else encode its columns."""
    key_names = [] if config.key is None else [table.resolve_column(config.key, role="the key")]
    keys = read_keys(table, config.key)
    ignored_names = {*key_names, *map(table.resolve_column, config.ignore)}
    embedding_name = _find_embedding_column(table, ignored_names)
    flat_table = _drop_nested_columns(table, {embedding_name, *ignored_names})
    values = flat_table.drop_columns(key_names)
    if embedding_name is None:
        ignore = ignored_names.intersection(flat_table.column_names)
        encoded = encode_table(
            flat_table,
            ignore,
            config.categorical,
            config.metric,
            config.scale,
            config.column_options,
        )

        def encode_queries(queries: Table) -> FloatArray:
            return encoded.transform_table(_drop_nested_columns(queries, ignored_names))

        return SearchRows(encoded.points, keys, values, encode_queries)

    location = table.format_location(embedding_name)
    options = {"scale": config.scale, "categorical": config.categorical}
    for name, value in (options | config.column_options.to_params()).items():
        if value:
            raise ParameterError(
                Parameter(name), f" does not apply to the embeddings in {location}. Omit it."
            )
    if config.metric == "haversine":
        raise ParameterError(
            Parameter("metric", config.metric),
            f" takes a latitude and a longitude column, but {location} holds lists.",
        )
    if unused_names := [name for name in values.column_names if name not in ignored_names]:
        table.metadata.warn_once(
            f"Distances use only the embeddings in {location}, and not "
            f"{quote_values(unused_names)}."
        )
    points = _read_embeddings(table, embedding_name)
    read_queries = partial(_read_query_embeddings, embedding_name, points.shape[1], config)
    return SearchRows(points, keys, values, read_queries)


def read_keys(table: Table, key: str | None) -> pl.Series:
    """Return the column `key`, which must identify each row, or by default the row numbers."""
    if key is None:
        return pl.Series(table.row_numbers)
    name = table.resolve_column(key, role="the key")
    keys = table.raw_values[name]
    if is_nested_dtype(keys.dtype):
        raise ValueError(
            f"{table.format_location(name)} has dtype {keys.dtype}, but a key must be one number, "
            "date or string."
        )
    texts = keys if keys.dtype.is_integer() else parse_text_column(table, name)
    if texts.has_nulls():
        location = table.format_location(name, find_first_index(texts.is_null()))
        raise ValueError(f"{location} is empty, but each row needs a key.")
    if texts.n_unique() < len(texts):
        is_repeated = ~texts.is_first_distinct()
        row_index = find_first_index(is_repeated)
        first_row_number = table.row_numbers[find_first_index(texts == texts[row_index])]
        repeated_keys = texts.filter(is_repeated).unique(maintain_order=True).to_list()
        raise ValueError(
            f"{table.format_value_location(name, row_index)} is also the key of row "
            f"{first_row_number:,}. Keys must be unique, but these repeat: "
            f"{quote_values(repeated_keys)}."
        )
    return keys


def _list_embedding_columns(table: Table, ignored_names: Collection[str]) -> list[str]:
    return [
        name
        for name, dtype in table.raw_values.schema.items()
        if is_embedding_dtype(dtype) and name not in ignored_names
    ]


def _find_embedding_column(table: Table, ignored_names: Collection[str]) -> str | None:
    names = _list_embedding_columns(table, ignored_names)
    if len(names) > 1:
        raise ParameterError(
            f"{table.metadata.name} has several columns of lists: {quote_values(names)}. Exclude "
            "all but the embeddings with ",
            Parameter("ignore"),
            ".",
        )
    return names[0] if names else None


def _drop_nested_columns(table: Table, expected_names: Collection[str | None]) -> Table:
    """Drop the columns that CSV cannot hold, with a warning unless they are `expected_names`."""
    names = [name for name, dtype in table.raw_values.schema.items() if is_nested_dtype(dtype)]
    if unexpected_names := [name for name in names if name not in expected_names]:
        table.metadata.warn_once(
            f"{table.metadata.name}: columns of nested or binary values are not used: "
            f"{quote_values(unexpected_names)}."
        )
    return table.drop_columns(names) if names else table


def _read_embeddings(table: Table, name: str) -> FloatArray:
    return stack_embeddings(table.raw_values[name], partial(table.format_location, name))


def _read_query_embeddings(
    embedding_name: str, n_features: int, config: SearchConfig, queries: Table
) -> FloatArray:
    """Read a column of lists, preferably `embedding_name`, or else one column for each feature."""
    ignored_names = {queries.find_column(name) for name in (config.key, *config.ignore) if name}
    used_names = [name for name in queries.column_names if name not in ignored_names]
    if embedding_name in _list_embedding_columns(queries, ()):
        list_name: str | None = embedding_name
    else:
        list_name = _find_embedding_column(queries, set(filter(None, ignored_names)))
    if list_name is not None:
        points = _read_embeddings(queries, list_name)
        if points.shape[1] != n_features:
            raise ValueError(
                f"{queries.format_location(list_name)} has embeddings of length "
                f"{points.shape[1]:,}, but those that are searched have length {n_features:,}."
            )
        return points
    flat_queries = _drop_nested_columns(queries, ignored_names)
    used_names = [name for name in flat_queries.column_names if name in used_names]
    if len(used_names) != n_features:
        raise ValueError(
            f"{queries.metadata.name} needs the list column {quote_value(embedding_name)}, or "
            f"{n_features:,} numeric columns, but has {len(used_names):,} columns."
        )
    specs = [ColumnSpec(name, "number") for name in used_names]
    return parse_columns(flat_queries, specs, used_names).to_numpy(order="c")
