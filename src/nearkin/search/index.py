"""`Index`, through which everything in nearkin finds neighbors."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.core.array_types import Int64Array, MatrixLike
from nearkin.core.locks import ForkSafeLock
from nearkin.core.parallel import check_n_jobs
from nearkin.core.stored_classes import StoredObject, stored_class
from nearkin.core.stored_fields import StoredFields
from nearkin.search.algorithms import LSH, Algorithm
from nearkin.search.backends.base import SearchBackend
from nearkin.search.backends.dense import DenseBackend
from nearkin.search.backends.factory import create_backend
from nearkin.search.compaction import free_erased_rows, is_compaction_due
from nearkin.search.coordinates import take_coordinates
from nearkin.search.exclusions import ExcludeLike
from nearkin.search.metrics import Metric, check_metric
from nearkin.search.operations import COUNT_WITHIN, FIND_NEAREST, FIND_WITHIN
from nearkin.search.recall_calibration import check_recall
from nearkin.search.request import validate_count
from nearkin.search.results import Neighborhoods, Neighbors
from nearkin.search.row_ids import validate_row_ids
from nearkin.search.row_keys import (
    KeyColumn,
    KeysLike,
    RowKeys,
    check_distinct_keys,
    validate_keys,
    validate_row_keys,
)
from nearkin.search.snapshots import Snapshot, create_snapshot
from nearkin.search.sources import PointsLike
from nearkin.search.stored_snapshots import (
    OPTIONAL_FIELDS,
    REQUIRED_FIELDS,
    restore_snapshot,
    store_snapshot,
)
from nearkin.search.structures.lsh import HashTables
from nearkin.search.structures.registry import resolve_algorithm, resolve_recall

_PARAMETER_NAMES = ("metric", "algorithm", "recall", "n_jobs")


@stored_class("Index")
class Index(StoredObject):
    """A nearest-neighbor index, whose results are those of a float64 loop over all rows.

    It chooses and builds an index structure when a search needs one. It is thread-safe, and
    survives pickle and `fork`.

    Parameters
    ----------
    points : array-like, sparse matrix, memmap or callable, shape (n_samples, n_features)
        The rows to search. Arrays, also those of PyTorch or DLPack, are copied. A `numpy.memmap`,
        or a reader `read(start, count)`, is searched block by block and never loaded whole. Shape
        (0, n_features) gives an empty index.
    metric : str, Minkowski, Mahalanobis, Pairwise or callable, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation",
        "haversine", "hamming", "jaccard", "precomputed" or "inner_product"; a metric object; or a
        function of two rows. The distance of "inner_product" is the negated product, so the
        largest product comes first.
    algorithm : str, Tree or LSH, default="auto"
        "auto", "brute", "ivf" (or "cells"), "kd_tree" or "ball_tree", which all give the
        same results; "graph", which is approximate, with a recall of 0.95 unless `recall` is below
        1; "lsh", which is also approximate; or a `Tree` or `LSH` with its parameters.
    recall : float, default=1.0
        Below 1, `search` is approximate, and finds this fraction of the true k nearest rows on
        average.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.
    keys : array-like of int or of str, shape (n_samples,), optional
        The caller's own identifier of each row. They must be distinct.

    Attributes
    ----------
    points : ndarray or sparse matrix, shape (n_samples, n_features)
        Every row that was ever added, by row id. An erased row is zero once it is freed.
    keys : RowKeys or None
        The key of each row id: `keys[indices]` converts a result. None if the rows have no keys.
    n_features : int
        The number of columns.
    row_numbers : ndarray of int64, shape (n_active_rows,)
        The ids of the rows that have not been removed.
    measured_recall : float or None
        With `recall` below 1, the recall that calibration measured for the last search.

    Raises
    ------
    ValueError
        If `points` is not finite, `algorithm` does not support `metric`, or a key is duplicated.

    Examples
    --------
    >>> from nearkin import Index
    >>> index = Index([[0, 0], [3, 4], [6, 8]])
    >>> index.search([[3, 3]], k=2).indices
    array([[1, 0]])
    >>> index.add([[3, 2]])
    array([3])
    >>> index.within([[3, 3]], radius=1).indices
    array([1, 3])
    """

    def __init__(
        self,
        points: PointsLike,
        metric: Metric = "euclidean",
        algorithm: Algorithm = "auto",
        recall: float = 1.0,
        n_jobs: int | None = None,
        *,
        keys: KeysLike | None = None,
    ) -> None:
        self._initialize(metric, algorithm, recall, n_jobs)
        backend = self._create_backend(points, copy=True)
        row_count = backend.points.shape[0]
        key_column = None if keys is None else KeyColumn(validate_row_keys(keys, row_count))
        self._snapshot = create_snapshot(backend, keys=key_column)

    def _initialize(
        self, metric: Metric, algorithm: Algorithm, recall: float, n_jobs: int | None
    ) -> None:
        check_metric(metric)
        check_recall(recall)
        check_n_jobs(n_jobs)
        self.metric = metric
        self.algorithm = algorithm
        self.recall = recall
        self.n_jobs = n_jobs
        self._update_lock = ForkSafeLock()

    def _create_backend(self, points: PointsLike, copy: bool) -> SearchBackend:
        algorithm = resolve_algorithm(self.algorithm)
        return create_backend(
            points, self.metric, algorithm, resolve_recall(algorithm, self.recall), copy
        )

    def __len__(self) -> int:
        return self._snapshot.active_count

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} rows by {self.n_features:,}, metric={self.metric!r}>"

    @property
    def points(self) -> Any:
        """Every row that was ever added, by row id. Read-only. A freed row is zero."""
        return self._snapshot.points

    @property
    def keys(self) -> RowKeys | None:
        """The key of each row id, or None if the rows have no keys."""
        snapshot = self._snapshot
        if snapshot.keys is None:
            return None
        return RowKeys(snapshot.keys, snapshot.row_filter, snapshot.id_map)

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return int(self._snapshot.backend.points.shape[1])

    @property
    def row_numbers(self) -> Int64Array:
        """The ids of the rows that have not been removed: the queries of a self-search."""
        snapshot = self._snapshot
        return snapshot.get_row_ids(snapshot.list_active_positions())

    @property
    def measured_recall(self) -> float | None:
        """With `recall` below 1, the last search's recall on a calibration sample. Else None."""
        is_exact = resolve_recall(self.algorithm, self.recall) == 1
        return None if is_exact else self._snapshot.backend.measured_recall

    def search(
        self,
        queries: MatrixLike | None,
        k: int,
        *,
        include: ArrayLike | None = None,
        exclude: ExcludeLike | None = None,
    ) -> Neighbors:
        """Find the `k` nearest rows of each query.

        Parameters
        ----------
        queries : array-like or sparse matrix of shape (n_queries, n_features), or None
            None is a self-search: each row is a query, and is not its own neighbor.
        k : int
            The number of neighbors per query.
        include : array-like of bool or of int, optional
            The only rows that may be neighbors: a mask with an entry for each row id, or row ids.
        exclude : array-like, list of lists or sparse matrix, optional
            The rows that each query skips: one row id per query, a list of row ids per query, or a
            mask of shape (n_queries, n_samples). The id -1 is padding.

        Returns
        -------
        Neighbors
            `distances` and `indices`, each of shape (n_queries, k), ordered by (distance, row id).

        Raises
        ------
        ValueError
            If `queries` is not finite or has the wrong shape, or the filters leave a query fewer
            than `k` rows.

        Examples
        --------
        >>> from nearkin import Index
        >>> index = Index([[0.0], [1.0], [5.0]])
        >>> index.search([[4.0]], k=2)
        Neighbors(distances=array([[1., 3.]]), indices=array([[2, 1]]))
        >>> index.search(None, k=1).indices.ravel()
        array([1, 0, 1])
        >>> index.search([[4.0]], k=1, include=[True, True, False]).indices
        array([[1]])
        >>> index.search([[4.0], [0.0]], k=1, exclude=[[2, 1], [0]]).indices
        array([[0],
               [1]])
        """
        if type(k) is not int or k < 1:
            k = validate_count(k, "k")
        return self._snapshot.execute_operation(
            FIND_NEAREST, queries, k, None, include, exclude, self.n_jobs
        )

    def within(
        self,
        queries: MatrixLike | None,
        radius: ArrayLike,
        limit: int | None = None,
        *,
        include: ArrayLike | None = None,
        exclude: ExcludeLike | None = None,
    ) -> Neighborhoods:
        """Find the rows within `radius` of each query. The result is always exact.

        Parameters
        ----------
        queries : array-like or sparse matrix of shape (n_queries, n_features), or None
            None is a self-search: each row is a query, and is not its own neighbor.
        radius : float or array-like of shape (n_queries,)
            The largest distance of a neighbor, inclusive. With "inner_product", `-s` selects the
            rows whose product is at least `s`.
        limit : int, optional
            Return only this many of each query's nearest rows.
        include : array-like of bool or of int, optional
            The only rows that may be neighbors, as for `search`.
        exclude : array-like, list of lists or sparse matrix, optional
            The rows that each query skips, as for `search`.

        Returns
        -------
        Neighborhoods
            `offsets` of shape (n_queries + 1,), and `distances` and `indices` of shape (n_pairs,),
            in CSR layout. Each query's rows are ordered by (distance, row id).

        Examples
        --------
        >>> from nearkin import Index
        >>> result = Index([[0.0], [1.0], [5.0]]).within([[0.0], [4.0]], radius=1)
        >>> result.offsets, result.indices
        (array([0, 2, 3]), array([0, 1, 2]))
        """
        if limit is not None:
            limit = validate_count(limit, "limit")
        return self._snapshot.execute_operation(
            FIND_WITHIN, queries, limit, radius, include, exclude, self.n_jobs
        )

    def count_within(
        self,
        queries: MatrixLike | None,
        radius: ArrayLike,
        *,
        include: ArrayLike | None = None,
        exclude: ExcludeLike | None = None,
    ) -> Int64Array:
        """Count the rows within `radius` of each query, without storing them.

        Parameters
        ----------
        queries : array-like or sparse matrix of shape (n_queries, n_features), or None
            None is a self-search: each row is a query, and is not its own neighbor.
        radius : float or array-like of shape (n_queries,)
            The largest distance of a neighbor, inclusive.
        include : array-like of bool or of int, optional
            The only rows that are counted, as for `search`.
        exclude : array-like, list of lists or sparse matrix, optional
            The rows that each query skips, as for `search`.

        Returns
        -------
        ndarray of int64, shape (n_queries,)
            The number of rows that `within` would return for each query.

        Examples
        --------
        >>> from nearkin import Index
        >>> Index([[0.0], [1.0], [5.0]]).count_within([[0.0], [4.0]], radius=1)
        array([2, 1])
        """
        return self._snapshot.execute_operation(
            COUNT_WITHIN, queries, None, radius, include, exclude, self.n_jobs
        )

    def bucket_occupancy(self, queries: MatrixLike | None) -> Int64Array:
        """Count the rows in each query's bucket of each LSH table.

        Empty buckets are a cheap sign of an outlier. The hash sees only a row's direction from the
        center of the data, so it misses a row that is merely far away.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features), or None
            None uses each row as a query, and does not count the row itself.

        Returns
        -------
        ndarray of int64, shape (n_queries, n_tables)
            The bucket sizes.

        Raises
        ------
        ValueError
            Unless the index is dense, in memory, and uses LSH.

        Examples
        --------
        >>> from nearkin import LSH, Index
        >>> index = Index([[1.0, 2.0]] * 3, algorithm=LSH(tables=2))
        >>> index.bucket_occupancy([[1.0, 2.0]])
        array([[3, 3]])
        """
        if not len(self):
            raise ValueError("bucket_occupancy requires a row, but every row has been removed.")
        snapshot = self._snapshot
        backend = snapshot.backend
        uses_lsh = isinstance(resolve_algorithm(self.algorithm), LSH)
        if not (uses_lsh and isinstance(backend, DenseBackend)):
            raise ValueError('bucket_occupancy requires an index in memory with algorithm="lsh".')
        hash_tables = backend.get_merged_structure(HashTables, snapshot.row_filter, self.n_jobs)
        if queries is None:
            coordinates = take_coordinates(backend.rows, snapshot.list_active_positions())
            return hash_tables.count_bucket_rows(coordinates) - 1
        batch = backend.validate_batch(queries, "queries")
        return hash_tables.count_bucket_rows(backend.metric.transform_queries(batch))

    def add(self, rows: MatrixLike, *, keys: KeysLike | None = None) -> Int64Array:
        """Add rows to this index, or replace rows by key.

        Parameters
        ----------
        rows : array-like or sparse matrix, shape (n_rows, n_features)
            The new rows. They are copied.
        keys : array-like of int or of str, shape (n_rows,), optional
            Their distinct keys, if the index has keys. A row that already has one of them is
            removed and erased in the same update.

        Returns
        -------
        ndarray of int64, shape (n_rows,)
            Their row ids, which never change. A replacement gets a new id.

        Examples
        --------
        >>> from nearkin import Index
        >>> Index([[0.0], [1.0]]).add([[5.0], [6.0]])
        array([2, 3])
        >>> index = Index([[0.0], [1.0]], keys=["a", "b"])
        >>> index.add([[5.0]], keys=["a"]), len(index)
        (array([2]), 2)
        """
        with self._update_lock:
            old_snapshot = self._snapshot
            new_snapshot = old_snapshot.append_rows(rows, keys)
            self._commit_snapshot(new_snapshot)
        return np.arange(old_snapshot.id_count, new_snapshot.id_count)

    def extended(self, rows: MatrixLike, *, keys: KeysLike | None = None) -> Self:
        """Return a new index that also has `rows`, and leave this one unchanged.

        Parameters
        ----------
        rows : array-like or sparse matrix, shape (n_rows, n_features)
            The new rows. They are copied.
        keys : array-like of int or of str, shape (n_rows,), optional
            Their keys, as for `add`.

        Returns
        -------
        Index
            An index that shares this one's rows and built structures.

        Examples
        --------
        >>> from nearkin import Index
        >>> index = Index([[0.0], [1.0]])
        >>> len(index.extended([[5.0]])), len(index)
        (3, 2)
        """
        with self._update_lock:
            extended_index = self._create_shallow_copy()
            extended_index.add(rows, keys=keys)
        return extended_index

    def with_n_jobs(self, n_jobs: int | None) -> Self:
        """Return an index with another thread count, and leave this one unchanged.

        Parameters
        ----------
        n_jobs : int or None
            The number of threads. None is every core that the process may use.

        Returns
        -------
        Index
            This index if it has that `n_jobs`, or else one that shares its rows and structures.

        Examples
        --------
        >>> from nearkin import Index
        >>> Index([[0.0], [1.0]]).with_n_jobs(2).n_jobs
        2
        """
        if n_jobs == self.n_jobs:
            return self
        with self._update_lock:
            rebound_index = self._create_shallow_copy()
        rebound_index.n_jobs = n_jobs
        return rebound_index

    def _create_shallow_copy(self) -> Self:
        """Return an index with the same snapshot. The caller holds `_update_lock`."""
        index = object.__new__(type(self))
        snapshot = self._snapshot.share_state()
        vars(index).update(vars(self), _update_lock=ForkSafeLock(), _snapshot=snapshot)
        return index

    def remove(
        self, ids: ArrayLike | None = None, *, keys: KeysLike | None = None, erase: bool = True
    ) -> None:
        """Exclude rows from all later searches. The other rows keep their ids.

        Parameters
        ----------
        ids : int or array-like of int, optional
            The ids of the rows.
        keys : int, str or array-like of them, optional
            The keys of the rows, in place of `ids`.
        erase : bool, default=True
            Whether their values are also left out of pickles and model files, and freed from
            memory once erased rows outnumber the others.

        Raises
        ------
        ValueError
            If a row does not exist or was already removed, or a key is unknown or duplicated.
            Nothing is removed then.

        Examples
        --------
        >>> from nearkin import Index
        >>> index = Index([[0.0], [1.0], [5.0]])
        >>> index.remove([1])
        >>> index.search([[1.0]], k=2).indices
        array([[0, 2]])
        """
        if (ids is None) == (keys is None):
            raise TypeError("remove requires either ids or keys, and not both.")
        with self._update_lock:
            snapshot = self._snapshot
            if ids is not None:
                positions = snapshot.find_active_positions(validate_row_ids(ids))
            elif keys is not None:
                check_distinct_keys(key_array := validate_keys(keys))
                positions = snapshot.get_key_column().require_positions(
                    key_array, snapshot.row_filter
                )
            self._commit_snapshot(snapshot.remove_rows(positions, erase))

    def _commit_snapshot(self, snapshot: Snapshot) -> None:
        """Publish an update, and compact the rows if due. The caller holds `_update_lock`."""
        self._snapshot = snapshot
        # A query of precomputed distances has a column for each row id.
        if is_compaction_due(snapshot) and self.metric != "precomputed":
            self._snapshot = free_erased_rows(snapshot, self._create_backend)

    def _get_stored_fields(self) -> StoredFields:
        parameters = {name: getattr(self, name) for name in _PARAMETER_NAMES}
        is_precomputed = self.metric == "precomputed"
        return store_snapshot(self._snapshot, is_precomputed, self.n_jobs) | parameters

    def _set_stored_fields(self, fields: StoredFields) -> None:
        required_names = REQUIRED_FIELDS.union(_PARAMETER_NAMES)
        if missing_names := required_names - fields.keys():
            raise ValueError(f"The field {min(missing_names)} is missing.")
        if extra_names := fields.keys() - required_names - OPTIONAL_FIELDS:
            raise ValueError(f"The field {min(extra_names)!r:.60} is not declared.")
        self._initialize(*(fields[name] for name in _PARAMETER_NAMES))
        is_precomputed = self.metric == "precomputed"
        self._snapshot = restore_snapshot(fields, self._create_backend, is_precomputed)

    def _check_stored_fields(self) -> None:
        """Do nothing: `_set_stored_fields` validates as the constructor and `remove` do."""
