"""The fitted k-NNN model: the rows, the neighborhood of each, and the feature blocks."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import BoolArray, Float64Array, Int64Array, NumericArray
from nearkin.core.numerics import ROUNDING_TOLERANCE
from nearkin.core.parallel import limit_blas_threads
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_type
from nearkin.estimators.base import is_rebuild_due
from nearkin.estimators.knnn.feature_blocks import (
    FeatureBlocks,
    find_varying_features,
    order_features,
    split_into_blocks,
)
from nearkin.search.index import Index
from nearkin.search.metrics import Metric

# With fewer features, a search is fast, and cached neighborhoods would be larger than the rows.
_MIN_FEATURES_TO_CACHE = 5
_SEARCH_BATCH_SIZE = 100_000
_RADIUS_MARGIN = 1e-9  # Covers the rounding difference between NumPy's distances and the index's.


@stored_class("Patches")
@dataclass(frozen=True, eq=False)
class NeighborhoodModel:
    """A row's neighborhood is the row itself, and then its nearest other rows.

    `cached_neighbors` has the neighborhoods of the first `cached_row_count` rows, among those rows
    only. `find_neighborhoods` accounts for the others: recently added rows, or all rows if the
    data is low-dimensional.
    """

    index: Annotated[Index, Stored("index")]
    cached_neighbors: Annotated[
        NDArray[np.unsignedinteger],
        Stored("members", shape=(None, None), index_into="cached_row_count"),
    ]
    # The full blocks, and then the shorter last block if there is one.
    block_groups: Annotated[list[FeatureBlocks], Stored("groups")]
    constant_features: Annotated[
        Int64Array, Stored("constant", shape=(None,), index_into="n_features")
    ]

    @classmethod
    def from_index(cls, index: Index, neighborhood_size: int, block_size: int) -> Self:
        """Fit on the rows of `index`."""
        varying_mask = find_varying_features(index.points)
        with limit_blas_threads(index.n_jobs):
            order = order_features(index.points, varying_mask, block_size)
        block_groups = split_into_blocks(index.points, varying_mask, order, block_size)
        cached_neighbors = _build_neighbor_cache(index, neighborhood_size)
        return cls(index, cached_neighbors, block_groups, np.flatnonzero(~varying_mask))

    @property
    def n_features(self) -> int:
        return self.index.n_features

    @property
    def cached_row_count(self) -> int:
        return len(self.cached_neighbors)

    @property
    def feature_blocks(self) -> list[Int64Array]:
        """The feature indices of each block."""
        return [block for group in self.block_groups for block in group.features.T.astype(np.int64)]

    def append_rows(self, rows: NumericArray, neighborhood_size: int) -> Self:
        """Return a model that also has `rows`, with the same partition of the features."""
        old_row_count = len(self.index)
        index = self.index.extended(rows)
        extended = replace(self, index=index)
        first_and_added_rows = np.vstack([index.points[:1], index.points[old_row_count:]])
        if self.cached_neighbors.shape[1] != neighborhood_size:
            cached_neighbors = _build_neighbor_cache(index, neighborhood_size)
        elif not (
            is_rebuild_due(old_row_count, len(index))
            or find_varying_features(first_and_added_rows[:, self.constant_features]).any()
        ):
            return extended
        elif self.cached_row_count:
            cached_neighbors = extended.find_neighborhoods(np.arange(len(index)))
        else:
            cached_neighbors = self.cached_neighbors
        varying_mask = find_varying_features(index.points)
        blocks = self.feature_blocks
        order = np.concatenate(blocks)
        block_groups = split_into_blocks(index.points, varying_mask, order, len(blocks[0]))
        return type(self)(index, cached_neighbors, block_groups, np.flatnonzero(~varying_mask))

    def find_neighborhoods(self, row_ids: Int64Array) -> NDArray[np.unsignedinteger]:
        """Return the neighborhoods of `row_ids` among all rows, shape (len(row_ids), size).

        A cached neighborhood is searched again only if an uncached row lies within its radius.
        """
        index = self.index
        cached_row_count, neighborhood_size = self.cached_neighbors.shape
        if cached_row_count == len(index):
            return self.cached_neighbors.take(row_ids, axis=0)
        neighbors = np.empty((len(row_ids), neighborhood_size), np.min_scalar_type(len(index)))
        is_stale = row_ids >= cached_row_count
        cached = np.flatnonzero(~is_stale)
        if len(cached):
            neighbors[cached] = self.cached_neighbors[row_ids[cached]]
            centers = index.points[row_ids[cached]]
            radii = _bound_distances(centers, index.points[neighbors[cached, -1]], index.metric)
            uncached = Index(index.points[cached_row_count:], index.metric, n_jobs=index.n_jobs)
            is_stale[cached] = uncached.search(centers, 1).distances[:, 0] <= radii
        stale = np.flatnonzero(is_stale)
        for start in range(0, len(stale), _SEARCH_BATCH_SIZE):
            batch = stale[start : start + _SEARCH_BATCH_SIZE]
            neighbors[batch] = _search_neighborhoods(index, row_ids[batch], neighborhood_size)
        return neighbors

    def detect_constant_changes(self, queries: NumericArray) -> BoolArray:
        """Return whether each query changes a constant feature by more than rounding error."""
        points = self.index.points
        constants = points[0, self.constant_features].astype(float)
        dtypes = (points.dtype, queries.dtype)
        epsilons = [np.finfo(dtype).eps for dtype in dtypes if dtype.kind == "f"]
        relative_tolerance = max([ROUNDING_TOLERANCE, *epsilons])
        # A constant 0 has no magnitude, so its tolerance comes from the other features' scale.
        has_varying_features = len(self.constant_features) < points.shape[1]
        min_tolerance = ROUNDING_TOLERANCE * self.block_groups[0].scale * has_varying_features
        tolerances = np.maximum(relative_tolerance * np.abs(constants), min_tolerance)
        return (np.abs(queries[:, self.constant_features] - constants) > tolerances).any(axis=1)

    def check_consistency(self) -> None:
        check_type(self.index.points, "index.points", np.ndarray)
        row_count, n_features = self.index.points.shape
        features = sorted(feature for group in self.block_groups for feature in group.features.flat)
        if features != list(range(n_features)):
            raise ValueError(f"groups must hold each feature once, for n_features={n_features}.")
        if len(self.index) < row_count:
            removed_count = row_count - len(self.index)
            raise ValueError(f"index must have no removed rows, got {removed_count}.")
        cached_row_count, neighborhood_size = self.cached_neighbors.shape
        if not 2 <= neighborhood_size <= row_count or cached_row_count > row_count:
            raise ValueError(
                f"members must have at most {row_count} rows and 2 to {row_count} columns, "
                f"got shape {self.cached_neighbors.shape}."
            )


def _build_neighbor_cache(index: Index, neighborhood_size: int) -> NDArray[np.unsignedinteger]:
    """Return the neighborhoods of all rows, or of none if the data is low-dimensional."""
    row_count = len(index)
    neighborhood_size = min(neighborhood_size, row_count)
    cached_row_count = row_count if index.n_features >= _MIN_FEATURES_TO_CACHE else 0
    neighbors = np.empty((cached_row_count, neighborhood_size), np.min_scalar_type(row_count))
    if cached_row_count:
        neighbors[:, 0] = np.arange(row_count)
        neighbors[:, 1:] = index.search(None, neighborhood_size - 1).indices
    return neighbors


def _search_neighborhoods(index: Index, row_ids: Int64Array, neighborhood_size: int) -> Int64Array:
    """Return each of `row_ids` and then its nearest other rows, as a self-search orders them."""
    neighbors = index.search(index.points[row_ids], neighborhood_size - 1, exclude=row_ids)
    return np.column_stack([row_ids, neighbors.indices])


def _bound_distances(left: NumericArray, right: NumericArray, metric: Metric) -> Float64Array:
    """Return a tight upper bound on the cosine or Euclidean distance of each pair of rows."""
    pairs = np.array([left, right], float)
    if metric != "cosine":
        return np.hypot.reduce(pairs[0] - pairs[1], axis=1, initial=0) * (1 + _RADIUS_MARGIN)
    norms = np.hypot.reduce(pairs, axis=2, initial=0, keepdims=True)
    return 1 + _RADIUS_MARGIN - np.vecdot(*(pairs / np.where(norms > 0, norms, 1)))
