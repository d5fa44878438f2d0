"""Clustering of a table's rows with DBSCAN."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from nearkin.core.array_types import Int64Array
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions
from nearkin.core.errors import Parameter, ParameterError
from nearkin.estimators.cluster.dbscan_labels import find_clusters
from nearkin.estimators.cluster.parameter_heuristics import suggest_min_samples, suggest_radius
from nearkin.search.index import Index
from nearkin.tables.table import Table
from nearkin.tasks.feature_matrix import EncodedTable, encode_table


@dataclass(frozen=True, eq=False)
class Clustering:
    """The result of `cluster_table`.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
        Each row's cluster, or -1 for noise.
    radius : float
        The radius that was used, in the units of ``encoded_table.points``.
    min_samples : int
        The neighborhood size of a core point that was used.
    row_numbers : ndarray of shape (n_samples,)
        The rows' numbers in their file.
    encoded_table : EncodedTable
        The points that were clustered, and the columns that were and were not used.
    """

    labels: Int64Array
    radius: float
    min_samples: int
    row_numbers: Int64Array
    encoded_table: EncodedTable

    @property
    def cluster_sizes(self) -> Int64Array:
        """The row count of each cluster, shape (n_clusters,)."""
        return np.bincount(self.labels[self.labels >= 0])

    @property
    def noise_count(self) -> int:
        """The number of rows in no cluster."""
        return int((self.labels < 0).sum())


def check_is_distance(metric: str, result_name: str) -> None:
    """Raise ParameterError for the metric under which a row is not nearest to itself."""
    if metric == "inner_product":
        raise ParameterError(
            Parameter("metric", metric),
            f" is not a distance, so it cannot define {result_name}. Pass ",
            Parameter("metric", "cosine"),
            ".",
        )


def cluster_table(
    table: Table,
    *,
    radius: float | None = None,
    min_samples: int | None = None,
    metric: str = "euclidean",
    scale: bool | None = None,
    ignore: Collection[str] = (),
    categorical: Collection[str] = (),
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
) -> Clustering:
    """Encode the rows of a table, and cluster them with DBSCAN.

    Parameters
    ----------
    table : Table
        The rows to cluster.
    radius : float, optional
        The neighborhood radius, above 0. By default, just above the knee of the k-distance curve.
    min_samples : int, optional
        The number of rows within `radius` of a core point, itself included. By default, it
        depends on the shape of the table.
    metric : str, default="euclidean"
        The name of the distance metric.
    scale : bool, optional
        Whether to standardize the columns. By default, yes unless `metric` has its own units.
    ignore : collection of str, default=()
        The names of columns to exclude.
    categorical : collection of str, default=()
        The names of columns to read as categories.
    column_options : ColumnOptions, optional
        The text and image columns and their encoders, where they are not to be inferred.

    Returns
    -------
    Clustering
        The labels, and the parameters that were used.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin.tasks.inputs import as_table
    >>> table = as_table(pl.DataFrame({"x": [1.0, 1.5, 8.0, 8.5, 30.0]}))
    >>> cluster_table(table, radius=1, min_samples=2, scale=False).labels.tolist()
    [0, 0, 1, 1, -1]
    """
    check_is_distance(metric, "clusters")
    encoded = encode_table(table, ignore, categorical, metric, scale, column_options)
    if min_samples is None:
        min_samples = suggest_min_samples(encoded.points)
    if radius is None:
        radius = suggest_radius(encoded.points, min_samples, metric)
    # The DBSCAN class would import scikit-learn, which takes longer than most jobs.
    _, labels = find_clusters(Index(encoded.points, metric), radius, min_samples, None)
    return Clustering(labels, radius, min_samples, table.row_numbers, encoded)
