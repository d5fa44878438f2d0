"""Search for the nearest rows of a table."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.formatting import quote_value
from nearkin.search.index import Index
from nearkin.tables.table import Table
from nearkin.tasks.search_inputs import (
    DEFAULT_CONFIG,
    SearchConfig,
    SearchRows,
    encode_search_rows,
    read_keys,
)


@dataclass(frozen=True, eq=False)
class TableNeighbors:
    """The result of `find_neighbors`.

    Attributes
    ----------
    distances : ndarray of shape (n_queries, k)
        The distances to each query's neighbors, in ascending order.
    indices : ndarray of shape (n_queries, k)
        The neighbors' indices in the searched table.
    query_keys : polars.Series
        The queries' keys, or their row numbers in their file.
    rows : SearchRows
        The points that were searched, with their keys.
    """

    distances: Float64Array
    indices: Int64Array
    query_keys: pl.Series
    rows: SearchRows

    def to_frame(self, queries: slice = slice(None)) -> pl.DataFrame:
        """Return the columns row, rank, neighbor and distance, with k rows for each query."""
        indices = self.indices[queries]
        n_queries, k = indices.shape
        return pl.DataFrame(
            {
                "row": self.query_keys[queries].gather(np.arange(n_queries).repeat(k)),
                "rank": np.tile(np.arange(1, k + 1), n_queries),
                "neighbor": self.rows.keys.gather(indices.ravel()),
                "distance": self.distances[queries].ravel(),
            }
        )


def find_neighbors(
    table: Table, queries: Table | None = None, config: SearchConfig = DEFAULT_CONFIG, *, k: int = 5
) -> TableNeighbors:
    """Encode the rows of a table, and find the k nearest of them to each query.

    Parameters
    ----------
    table : Table
        The rows to search. They determine the column types and the scaling. If a column holds
        lists of numbers, those are the points.
    queries : Table, optional
        Rows with the same columns. By default, each row of `table` is a query, and is not its own
        neighbor.
    config : SearchConfig, optional
        The metric, the recall, the key and the columns to use.
    k : int, default=5
        The number of neighbors of each query.

    Returns
    -------
    TableNeighbors
        The neighbors of each query, nearest first.

    Raises
    ------
    ParameterError
        If `k` exceeds the number of candidate rows.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin.tasks.inputs import as_table
    >>> table = as_table(pl.DataFrame({"x": [1.0, 1.5, 8.0]}))
    >>> find_neighbors(table, k=1).indices.tolist()
    [[1], [0], [1]]
    """
    check_neighbor_count(k, len(table) - (queries is None), table.metadata.name)
    rows = encode_search_rows(table, config)
    query_keys = rows.keys if queries is None else _read_query_keys(queries, config.key)
    query_points = None if queries is None else rows.encode_queries(queries)
    index = Index(rows.points, config.metric, recall=config.recall)
    distances, indices = index.search(query_points, k)
    return TableNeighbors(distances, indices, query_keys, rows)


def check_neighbor_count(k: int, candidate_count: int, source_name: str) -> None:
    """Raise ParameterError if `k` exceeds `candidate_count`."""
    if k > candidate_count:
        raise ParameterError(
            Parameter("k", k),
            f" is too large: {source_name} has {candidate_count:,} rows to choose from.",
        )


def _read_query_keys(queries: Table, key: str | None) -> pl.Series:
    if key is not None and queries.find_column(key) is None:
        queries.metadata.warn_once(
            f"{queries.metadata.name} has no column {quote_value(key)}, so each query is "
            "identified by its row number."
        )
        key = None
    return read_keys(queries, key)
