"""The `include` and `exclude` of a sharded search, divided among its shards."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from distributed import Client, Future
from numpy.typing import ArrayLike
from scipy.sparse import coo_array

from nearkin.core.array_types import Int64Array
from nearkin.distributed.blocks import upload_value
from nearkin.distributed.shards import Shard
from nearkin.search.exclusions import ExcludeLike, Exclusions, validate_exclude
from nearkin.search.request import NO_IDS
from nearkin.search.row_subsets import check_include, convert_include, create_mask


class ShardFilter(NamedTuple):
    """What one shard skips for one batch of queries, numbered from the start of each."""

    first_row: int
    exclusions: Exclusions
    min_eligible_count: int  # Every query has at least this many rows to choose from.

    def create_exclude(self, n_queries: int, row_count: int) -> coo_array | None:
        """Return the `exclude` argument for the shard's index."""
        if not (pair_count := len(self.exclusions.row_ids)):
            return None
        return coo_array((np.ones(pair_count, bool), self.exclusions), (n_queries, row_count))


class ShardedFilter:
    """Uploads each shard's part of the mask once, and leaves out shards with no included row."""

    def __init__(self, client: Client, shards: list[Shard], include: ArrayLike | None) -> None:
        self._row_count = shards[-1].stop
        self._exclusions: list[Exclusions] = []
        # Each shard that is searched, its number of included rows, and its mask.
        self._shards: list[tuple[Shard, int, Future | None]] = []
        if include is None:
            self._shards = [(shard, shard.stop - shard.start, None) for shard in shards]
        else:
            mask = convert_include(include)
            check_include(mask, self._row_count)
            mask = mask if mask.dtype == bool else create_mask(mask, self._row_count)
            for shard in shards:
                shard_mask = mask[shard.start : shard.stop].copy()
                # The last shard gives the empty result if no row is included.
                if (included_count := int(shard_mask.sum())) or (
                    shard is shards[-1] and not self._shards
                ):
                    self._shards.append((shard, included_count, upload_value(client, shard_mask)))
        self.visible_count = sum(included_count for _, included_count, _ in self._shards)

    def add_exclusions(self, exclude: ExcludeLike, n_queries: int) -> None:
        """Validate an `exclude` argument for all `n_queries` queries, and apply it."""
        self._exclusions.append(validate_exclude(exclude, n_queries, self._row_count))

    def split_by_shard(self, batch: slice) -> Iterator[tuple[Shard, ShardFilter, Future | None]]:
        """Yield each shard to search for the queries in `batch`, its filter, and its mask."""
        query_indices, row_ids = self._select_batch(batch)
        for shard, included_count, mask in self._shards:
            is_local = (row_ids >= shard.start) & (row_ids < shard.stop)
            local = Exclusions(query_indices[is_local], row_ids[is_local] - shard.start)
            max_excluded_count = int(np.bincount(local.query_indices).max(initial=0))
            yield shard, ShardFilter(shard.start, local, included_count - max_excluded_count), mask

    def _select_batch(self, batch: slice) -> tuple[Int64Array, Int64Array]:
        query_indices = row_ids = NO_IDS
        for exclusions in self._exclusions:
            pairs = slice(*exclusions.query_indices.searchsorted([batch.start, batch.stop]))
            query_indices = np.append(query_indices, exclusions.query_indices[pairs] - batch.start)
            row_ids = np.append(row_ids, exclusions.row_ids[pairs])
        return query_indices, row_ids
