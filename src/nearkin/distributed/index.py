"""An index whose rows stay on the workers. Only queries and results cross the network."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import attrgetter
from typing import Any

import dask
import numpy as np
from distributed import Client, Future, as_completed
from numpy.typing import ArrayLike

from nearkin.core.array_types import BoolArray, Int64Array
from nearkin.core.validation import as_array
from nearkin.distributed.blocks import (
    ComputedRows,
    DistributedInput,
    RowBlock,
    report_block_index,
    split_row_blocks,
    upload_value,
)
from nearkin.distributed.row_order import check_row_order
from nearkin.distributed.shard_filters import ShardedFilter, ShardFilter
from nearkin.distributed.shards import build_shards, submit_task, validate_block
from nearkin.kernels.sort import NO_ROW
from nearkin.search.algorithms import Algorithm
from nearkin.search.exclusions import ExcludeLike, check_remaining_counts, check_visible_count
from nearkin.search.index import Index
from nearkin.search.metrics import Metric
from nearkin.search.request import validate_count
from nearkin.search.results import (
    Neighborhoods,
    Neighbors,
    concatenate_results,
    fill_empty_slots,
    merge_nearest,
    merge_within,
    offset_indices,
)
from nearkin.search.row_keys import KeyColumn, KeysLike, RowKeys, validate_row_keys

MAX_BATCH_ELEMENTS = 1 << 21  # In a batch of queries, and in each shard's result for it.


class ShardedIndex:
    """An `Index` over a Dask array or frame, in shards of one or more of its blocks.

    Rows are numbered by their position in the full collection. Dask rebuilds the shards of a worker
    that fails, so the collection must give the same rows whenever it is computed. Rows or
    queries that come from a shuffle, such as a merge, have no positions until they are persisted,
    and raise a ValueError.

    Parameters
    ----------
    points : Dask array, Dask frame or array-like of shape (n_samples, n_features)
        The rows. Local rows are split into one block per worker thread.
    metric : str, Minkowski, Mahalanobis, Pairwise or callable, default="euclidean"
        As for `Index`, except "precomputed".
    algorithm : str, Tree or LSH, default="auto"
        The index structure of each shard, as for `Index`.
    recall : float, default=1.0
        Below 1, the search is approximate, and finds this fraction of the true neighbors.
    n_jobs : int or None, default=1
        The number of threads within each Dask task.
    client : distributed.Client, optional
        The client of the cluster. None is the current client.
    keys : Dask array, Dask series or array-like of int or of str, shape (n_samples,), optional
        The caller's own identifier of each row. They must be distinct, and are held by the client.

    Attributes
    ----------
    keys : RowKeys or None
        The key of each row: `keys[indices]` converts a result. None if the rows have no keys.
    n_features : int
        The number of features.
    shard_sizes : list of int
        The number of rows in each shard.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from nearkin.distributed import ShardedIndex
    >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
    ...     index = ShardedIndex(da.arange(100, chunks=30)[:, None])
    ...     len(index), index.n_features
    (100, 1)
    """

    def __init__(
        self,
        points: DistributedInput,
        metric: Metric = "euclidean",
        algorithm: Algorithm = "auto",
        recall: float = 1.0,
        n_jobs: int | None = 1,
        *,
        client: Client | None = None,
        keys: DistributedInput | KeysLike | None = None,
    ) -> None:
        if metric == "precomputed":
            raise ValueError('metric="precomputed" cannot be sharded. Use nearkin.Index.')
        self.client = client or Client.current()
        self._column_names = list(getattr(points, "columns", ()))
        # An estimator can fit on shuffled rows, but cannot then return a result for each of them.
        self._source = points.source if isinstance(points, ComputedRows) else None
        build_index = partial(
            Index, metric=metric, algorithm=algorithm, recall=recall, n_jobs=n_jobs
        )
        self.shards = build_shards(self.client, points, build_index)
        # Waiting for every shard raises any error in the rows here.
        futures = self.client.map(attrgetter("n_features"), [shard.index for shard in self.shards])
        self.n_features: int = self.client.gather(futures)[0]
        self.shard_sizes: list[int] = [shard.stop - shard.start for shard in self.shards]
        self.keys: RowKeys | None = None
        if keys is not None:
            key_values = validate_row_keys(self._fetch_values(keys, "keys"), len(self))
            self.keys = RowKeys(KeyColumn(key_values))

    def __len__(self) -> int:
        return self.shards[-1].stop

    def search(
        self,
        queries: DistributedInput | None,
        k: int,
        *,
        include: ArrayLike | None = None,
        exclude: ExcludeLike | None = None,
    ) -> Neighbors:
        """Find the k nearest rows of each query.

        Parameters
        ----------
        queries : Dask array, Dask frame or array-like of shape (n_queries, n_features), or None
            None searches for each row's nearest other rows.
        k : int
            The number of neighbors.
        include : array-like of bool or of int, optional
            The only rows that may be neighbors, as for `Index.search`.
        exclude : array-like, list of lists or sparse matrix, optional
            The rows that each query skips, as for `Index.search`.

        Returns
        -------
        Neighbors
            The `distances` and `indices`, each of shape (n_queries, k).

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedIndex
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     ShardedIndex([[0], [3], [4]]).search([[5]], k=2).indices
        array([[2, 1]])
        """
        return concatenate_results(
            self.search_batches(queries, k, include=include, exclude=exclude)
        )

    def search_batches(
        self,
        queries: DistributedInput | None,
        k: int,
        *,
        include: ArrayLike | None = None,
        exclude: ExcludeLike | None = None,
    ) -> Iterator[Neighbors]:
        """Yield the result of `search` in batches of queries, so that it need not fit in memory.

        Parameters
        ----------
        queries : Dask array, Dask frame or array-like of shape (n_queries, n_features), or None
            None searches for each row's nearest other rows.
        k : int
            The number of neighbors.
        include : array-like of bool or of int, optional
            The only rows that may be neighbors, as for `Index.search`.
        exclude : array-like, list of lists or sparse matrix, optional
            The rows that each query skips, as for `Index.search`.

        Yields
        ------
        Neighbors
            The `distances` and `indices` of consecutive queries, each of shape (batch_size, k).

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedIndex
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     for batch in ShardedIndex([[0], [3], [4]]).search_batches([[5]], k=2):
        ...         print(batch.indices)
        [[2 1]]
        """
        k = validate_count(k, "k", len(self) - (queries is None))
        row_filter = self._create_filter(queries, include, exclude)
        check_visible_count(k, row_filter.visible_count, queries is None, include is not None)
        for rows, batch in self._upload_batches(queries, k):
            results = self._query_shards(partial(_search_shard, k=k), batch, row_filter, rows)
            # Pairwise, so that the client does not hold every shard's result.
            merged = reduce(lambda *pair: merge_nearest(pair, k), results)
            remaining_counts = (merged.indices != NO_ROW).sum(axis=1)
            check_remaining_counts(k, remaining_counts, row_filter.visible_count, rows.start)
            yield merged

    def within(
        self,
        queries: DistributedInput | None,
        radius: ArrayLike,
        limit: int | None = None,
        *,
        include: ArrayLike | None = None,
        exclude: ExcludeLike | None = None,
    ) -> Neighborhoods:
        """Find the rows within a radius of each query.

        Parameters
        ----------
        queries : Dask array, Dask frame or array-like of shape (n_queries, n_features), or None
            None searches around each row, and excludes the row itself.
        radius : float or array-like of shape (n_queries,)
            The maximum distance, inclusive.
        limit : int, optional
            The maximum number of neighbors of a query. The nearest are returned.
        include : array-like of bool or of int, optional
            The only rows that may be neighbors, as for `Index.search`.
        exclude : array-like, list of lists or sparse matrix, optional
            The rows that each query skips, as for `Index.search`.

        Returns
        -------
        Neighborhoods
            The `offsets`, `distances` and `indices`, as `Index.within` returns them.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedIndex
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     ShardedIndex([[0], [3], [4]]).within([[5]], radius=2).indices
        array([2, 1])
        """
        if limit is not None:
            limit = validate_count(limit, "limit")
        task = partial(_search_shard_within, limit=limit)
        batches = self._query_radii(task, queries, radius, include, exclude)
        return concatenate_results(merge_within(results, limit) for results in batches)

    def count_within(
        self,
        queries: DistributedInput | None,
        radius: ArrayLike,
        *,
        include: ArrayLike | None = None,
        exclude: ExcludeLike | None = None,
    ) -> Int64Array:
        """Count the rows within a radius of each query, without transferring them.

        Parameters
        ----------
        queries : Dask array, Dask frame or array-like of shape (n_queries, n_features), or None
            None counts around each row, and excludes the row itself.
        radius : float or array-like of shape (n_queries,)
            The maximum distance, inclusive.
        include : array-like of bool or of int, optional
            The only rows that may be neighbors, as for `Index.search`.
        exclude : array-like, list of lists or sparse matrix, optional
            The rows that each query skips, as for `Index.search`.

        Returns
        -------
        ndarray of int64, shape (n_queries,)
            The number of rows that `within` would return for each query.

        Examples
        --------
        >>> from distributed import Client
        >>> from nearkin.distributed import ShardedIndex
        >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
        ...     ShardedIndex([[0], [3], [4]]).count_within([[5]], radius=2, include=[0, 1])
        array([1])
        """
        batches = self._query_radii(_count_shard_within, queries, radius, include, exclude)
        return np.concatenate([reduce(np.add, counts) for counts in batches])

    def _fetch_values(self, values: Any, name: str) -> Any:
        """Return a Dask collection with one value per row on the client, and others unchanged."""
        if not dask.is_dask_collection(values):
            return values
        check_row_order(self.client, values, name)
        return self.client.compute(values).result()

    def _create_filter(
        self,
        queries: DistributedInput | None,
        include: ArrayLike | None,
        exclude: ExcludeLike | None,
    ) -> ShardedFilter:
        row_filter = ShardedFilter(self.client, self.shards, self._fetch_values(include, "include"))
        if queries is None:
            row_filter.add_exclusions(np.arange(len(self)), len(self))
        if exclude is not None:
            row_counts = (block.shape[0] for block in self._fetch_query_blocks(queries))
            n_queries = len(self) if queries is None else sum(row_counts)
            row_filter.add_exclusions(self._fetch_values(exclude, "exclude"), n_queries)
        return row_filter

    def _query_radii[Result](
        self,
        task: Callable[..., Result],
        queries: DistributedInput | None,
        radius: ArrayLike,
        include: ArrayLike | None,
        exclude: ExcludeLike | None,
    ) -> Iterator[Iterator[Result]]:
        """For each batch of queries, yield the shards' results of `task` with its `radius`."""
        radii = np.squeeze(as_array(self._fetch_values(radius, "radius")))
        row_filter = self._create_filter(queries, include, exclude)
        n_queries = 0
        for rows, batch in self._upload_batches(queries, 1):
            batch_task = partial(task, radius=radii[rows] if radii.ndim else radii)
            yield self._query_shards(batch_task, batch, row_filter, rows)
            n_queries = rows.stop
        if radii.ndim and len(radii) != n_queries:
            raise ValueError(f"radius has {len(radii):,} values for {n_queries:,} queries.")

    def _query_shards[Result](
        self, task: Callable[..., Result], batch: Future, row_filter: ShardedFilter, rows: slice
    ) -> Iterator[Result]:
        """Run `task(shard_filter, index, queries, mask)` on the shards, in completion order."""
        futures = as_completed(loop=self.client.loop)
        for shard, shard_filter, mask in row_filter.split_by_shard(rows):
            shard_task = partial(task, shard_filter)
            futures.add(
                submit_task(
                    self.client, shard_task, shard.preferred_worker, shard.index, batch, mask
                )
            )
        return (future.result() for future in futures)

    def _upload_batches(
        self, queries: DistributedInput | None, k: int
    ) -> Iterator[tuple[slice, Future]]:
        """Yield the range of each batch among all queries, and the batch on the cluster."""
        batch_size = max(1, MAX_BATCH_ELEMENTS // max(self.n_features, 2 * k))
        offset = 0
        for block in self._fetch_query_blocks(queries):
            for start in range(0, block.shape[0], batch_size):
                batch = block[start : start + batch_size]
                yield slice(offset, offset + batch.shape[0]), upload_value(self.client, batch)
                offset += batch.shape[0]
        if not offset:
            raise ValueError("queries is empty: it has no rows.")

    def _fetch_query_blocks(self, queries: DistributedInput | None) -> Iterator[RowBlock]:
        """Yield the validated, nonempty blocks of `queries` on the client."""
        column_names = list(getattr(queries, "columns", ()))
        if self._column_names and column_names and column_names != self._column_names:
            raise ValueError(
                f"The queries have the columns {column_names}, but the index has "
                f"{self._column_names}."
            )
        if queries is None:
            check_row_order(self.client, self._source, "the training data")
            get_points = attrgetter("points")
            for shard in self.shards:
                future = submit_task(self.client, get_points, shard.preferred_worker, shard.index)
                yield future.result()
        elif isinstance(queries, ComputedRows) or dask.is_dask_collection(queries):
            for block_index, future in enumerate(split_row_blocks(self.client, queries, "queries")):
                block = future.result()
                if block.shape[0]:
                    with report_block_index(block_index):
                        block = validate_block(block, "queries")
                    yield block
        else:
            yield validate_block(queries, "queries")


def _search_shard(
    shard_filter: ShardFilter, index: Index, queries: RowBlock, mask: BoolArray | None, k: int
) -> Neighbors:
    """Return k slots for each query, which are empty where the shard has too few rows."""
    exclude = shard_filter.create_exclude(queries.shape[0], len(index))
    if k <= shard_filter.min_eligible_count:
        result = index.search(queries, k, include=mask, exclude=exclude)
    else:
        result = fill_empty_slots(
            index.within(queries, np.inf, k, include=mask, exclude=exclude), k
        )
    return offset_indices(result, shard_filter.first_row)


def _search_shard_within(
    shard_filter: ShardFilter,
    index: Index,
    queries: RowBlock,
    mask: BoolArray | None,
    radius: ArrayLike,
    limit: int | None,
) -> Neighborhoods:
    exclude = shard_filter.create_exclude(queries.shape[0], len(index))
    result = index.within(queries, radius, limit, include=mask, exclude=exclude)
    return offset_indices(result, shard_filter.first_row)


def _count_shard_within(
    shard_filter: ShardFilter,
    index: Index,
    queries: RowBlock,
    mask: BoolArray | None,
    radius: ArrayLike,
) -> Int64Array:
    exclude = shard_filter.create_exclude(queries.shape[0], len(index))
    return index.count_within(queries, radius, include=mask, exclude=exclude)
