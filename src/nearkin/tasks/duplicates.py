"""Groups of near duplicates: the connected components of the pairs within a small radius."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.core.array_types import Float64Array, FloatArray, Int64Array
from nearkin.estimators.cluster.dbscan_labels import NOISE_LABEL, find_clusters
from nearkin.kernels.union_find import DisjointSet
from nearkin.search.index import Index
from nearkin.tables.table import Table
from nearkin.tasks.cluster import check_is_distance
from nearkin.tasks.search_inputs import DEFAULT_CONFIG, SearchConfig, SearchRows, encode_search_rows

RADIUS_SAMPLE_SIZE = 500
REFERENCE_RANK = 16  # Distances at this rank are those of distinct rows, unless most have copies.
CHANCE_ROW_COUNT = 0.05  # The expected number of rows that have a neighbor in the radius by chance.
MAX_RADIUS_FRACTION = 0.3  # Of the distance at the reference rank.
SQUARED_METRICS = ("correlation", "cosine", "sqeuclidean")
APPROXIMATE_NEIGHBOR_COUNT = 16


@dataclass(frozen=True, eq=False)
class DuplicateRows:
    """The result of `find_duplicate_rows`. Each array has one value for each row in a group.

    Attributes
    ----------
    indices : ndarray of shape (n_duplicates,)
        The rows' indices in the table, by group and then in the table's order.
    group_numbers : ndarray of shape (n_duplicates,)
        Their groups, numbered from 1 in the order of each group's first row.
    distances : ndarray of shape (n_duplicates,)
        The distance from each row to the nearest other row of its group.
    radius : float
        The radius that was used.
    rows : SearchRows
        The points that were searched, with their keys.
    """

    indices: Int64Array
    group_numbers: Int64Array
    distances: Float64Array
    radius: float
    rows: SearchRows

    @property
    def group_count(self) -> int:
        return int(self.group_numbers.max(initial=0))

    def to_frame(self) -> pl.DataFrame:
        """Return the columns group, row and distance."""
        keys = self.rows.keys.gather(self.indices)
        return pl.DataFrame({"group": self.group_numbers, "row": keys, "distance": self.distances})


def find_duplicate_rows(
    table: Table,
    config: SearchConfig = DEFAULT_CONFIG,
    radius: float | None = None,
    min_default_radius: float = 0.0,
) -> DuplicateRows:
    """Group the rows that a chain of distances of at most `radius` connects, in linear memory.

    By default, `radius` is the larger of `suggest_duplicate_radius` and `min_default_radius`.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin.tasks.inputs import as_table
    >>> table = as_table(pl.DataFrame({"x": [1.5, 4.2, 1.5, 9.1], "y": [2.5, 0.3, 2.5, 7.7]}))
    >>> find_duplicate_rows(table).indices.tolist()
    [0, 2]
    """
    check_is_distance(config.metric, "duplicates")
    rows = encode_search_rows(table, config)
    index = Index(rows.points, config.metric, recall=config.recall)
    if radius is None:
        radius = max(min_default_radius, suggest_duplicate_radius(rows.points, config.metric))
    if config.recall == 1 or len(index) == 1:
        _, labels = find_clusters(index, radius, min_samples=2)
        indices = np.flatnonzero(labels != NOISE_LABEL)
        distances = np.empty(0)
        if len(indices):  # The nearest of all grouped rows is in the same group.
            distances = Index(rows.points[indices], config.metric).search(None, 1).distances[:, 0]
    else:
        labels, nearest_distances = _connect_approximate_neighbors(index, radius)
        indices = np.flatnonzero(nearest_distances <= radius)
        distances = nearest_distances[indices]
    _, first_positions, inverse = np.unique(labels[indices], return_index=True, return_inverse=True)
    group_numbers = first_positions.argsort().argsort()[inverse] + 1
    order = np.argsort(group_numbers, kind="stable")
    return DuplicateRows(indices[order], group_numbers[order], distances[order], radius, rows)


def suggest_duplicate_radius(points: FloatArray, metric: str) -> float:
    """Return a radius within which distinct rows almost never have a neighbor.

    Around a row, the count of rows within r grows as r**d, for the intrinsic dimension d. Two ranks
    give d, and so the radius at which the sum of those counts falls to `CHANCE_ROW_COUNT`.
    """
    rng = np.random.default_rng(0)
    sample = points[rng.choice(len(points), min(len(points), RADIUS_SAMPLE_SIZE), replace=False)]
    k = min(2 * REFERENCE_RANK, len(points) // 2)  # The farthest rows understate the dimension.
    rank = (k + 1) // 2
    distances = Index(points, metric).search(sample, k + 1).distances  # Rank 0 is the row itself.
    distances = distances[distances[:, rank] > 0]
    if not len(distances):
        return 0.0
    reference_distances = distances[:, rank]
    fraction = MAX_RADIUS_FRACTION ** (2 if metric in SQUARED_METRICS else 1)
    if rank < k:
        inverse_dimension = np.median(np.log(distances[:, k] / reference_distances)) / np.log(
            k / rank
        )
        fraction = min(fraction, (CHANCE_ROW_COUNT / len(points) / rank) ** inverse_dimension)
    return float(fraction * np.median(reference_distances))


def _connect_approximate_neighbors(index: Index, radius: float) -> tuple[Int64Array, Float64Array]:
    """Return each row's component in the k-NN graph within `radius`, and its shortest edge."""
    row_count = len(index)
    distances, neighbors = index.search(None, min(APPROXIMATE_NEIGHBOR_COUNT, row_count - 1))
    is_edge = distances <= radius
    targets = neighbors[is_edge]
    components = DisjointSet(row_count)
    components.union_pairs(np.ascontiguousarray(is_edge.nonzero()[0]), targets)
    nearest_distances = distances[:, 0].copy()
    np.minimum.at(nearest_distances, targets, distances[is_edge])  # A search may miss one way.
    return components.find_roots(np.arange(row_count)), nearest_distances
