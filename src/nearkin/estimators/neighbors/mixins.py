"""scikit-learn's query methods: `kneighbors`, `radius_neighbors` and their graphs."""

from collections.abc import Iterator
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config

from nearkin.core.array_types import Float64Array, Int64Array, MatrixLike, ObjectArray
from nearkin.core.sparse import validate_csr
from nearkin.core.validation import validate_array
from nearkin.estimators.neighbors.base import IndexRows, IndexState, NeighborsBase
from nearkin.estimators.neighbors.neighborhoods import iter_radius_batches, split_by_query
from nearkin.search.results import (
    Neighborhoods,
    Neighbors,
    SearchResult,
    count_queries,
    get_offsets,
)

# scikit-learn's `sparse_interface` configuration selects the class.
type NeighborGraph = csr_matrix | csr_array


class KNeighborsMixin[StateT: IndexState](NeighborsBase[StateT]):
    """Adds k-nearest-neighbor queries."""

    def kneighbors(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Float64Array, Int64Array] | Int64Array:
        """Find the nearest training rows of each query, ordered by (distance, row index).

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), optional
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.
            By default, the queries are the training rows, and none is its own neighbor.
        n_neighbors : int, optional
            The number of neighbors. By default, that of the estimator.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            The float64 distances. Returned only if `return_distance` is True.
        indices : ndarray of shape (n_queries, n_neighbors)
            The indices of the training rows.

        Raises
        ------
        ValueError
            If `n_neighbors` exceeds the number of rows that can be neighbors.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]]).kneighbors([[4]])
        (array([[1., 3.]]), array([[2, 1]]))
        """
        state = self._get_state()
        neighbors = self._search_nearest(state, self._validate_queries(state, X), n_neighbors)
        return (neighbors.distances, neighbors.indices) if return_distance else neighbors.indices

    def kneighbors_graph(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
    ) -> NeighborGraph:
        """Compute the graph from each query to its nearest training rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), optional
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.
            By default, the queries are the training rows, and none is its own neighbor.
        n_neighbors : int, optional
            The number of neighbors. By default, that of the estimator.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
            The entries of each row are ordered by (distance, row index).

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> model = NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]])
        >>> model.kneighbors_graph([[4]], mode="distance").toarray()
        array([[0., 3., 1.]])
        """
        state = self._get_state()
        neighbors = self._search_nearest(state, self._validate_queries(state, X), n_neighbors)
        return build_graph(neighbors, state.n_samples, mode)

    def _get_n_neighbors(self, state: StateT) -> int:
        return self.n_neighbors

    def _search_nearest(
        self, state: StateT, queries: IndexRows | None, n_neighbors: int | None = None
    ) -> Neighbors:
        index = state.index
        k = self._get_n_neighbors(state) if n_neighbors is None else n_neighbors
        if not isinstance(k, int | Integral):
            raise TypeError(f"n_neighbors must be an integer, got {k!r}.")
        is_self_search = queries is None
        if k > len(index) - is_self_search:
            raise ValueError(
                f"Expected n_neighbors {'<' if is_self_search else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {len(index)}. Lower n_neighbors."
            )
        if is_self_search and len(index) < state.n_samples:
            # The index's self-search skips removed rows, but those of weight 0 are still queries.
            return index.search(index.points, k, exclude=np.arange(state.n_samples))
        return index.search(queries, k)

    def _iter_search_batches(
        self, state: StateT, queries: IndexRows | None, max_pairs: float
    ) -> Iterator[SearchResult]:
        """Yield the results for consecutive queries, about `max_pairs` neighbors at a time."""
        k = self._get_n_neighbors(state)
        if queries is None or queries.shape[0] * (k or 0) <= max_pairs:
            yield self._search_nearest(state, queries, k)
            return
        queries = _validate_before_batching(queries)
        batch_size = max(1, int(max_pairs) // k)
        for start in range(0, queries.shape[0], batch_size):
            yield self._search_nearest(state, queries[start : start + batch_size], k)


class RadiusNeighborsMixin[StateT: IndexState](NeighborsBase[StateT]):
    """Adds radius queries."""

    def radius_neighbors(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[ObjectArray, ObjectArray] | ObjectArray:
        """Find the training rows within `radius` of each query, including the boundary.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), optional
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.
            By default, the queries are the training rows, and none is its own neighbor.
        radius : float or array-like of shape (n_queries,), optional
            The search radius. By default, that of the estimator.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Has no effect: neighbors are always ordered by (distance, row index).

        Returns
        -------
        distances : object ndarray of shape (n_queries,)
            An array of distances for each query. Returned only if `return_distance` is True.
        indices : object ndarray of shape (n_queries,)
            An array of training row indices for each query.

        Raises
        ------
        ValueError
            If `sort_results` is True and `return_distance` is False, as in scikit-learn.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> model = NearestNeighbors(radius=3).fit([[0], [1], [5]])
        >>> distances, indices = model.radius_neighbors([[4]])
        >>> distances[0], indices[0]
        (array([1., 3.]), array([2, 1]))
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        neighborhoods = self._search_radius(self._get_state(), X, radius)
        indices = split_by_query(neighborhoods, neighborhoods.indices)
        if return_distance:
            return split_by_query(neighborhoods, neighborhoods.distances), indices
        return indices

    def radius_neighbors_graph(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> NeighborGraph:
        """Compute the graph from each query to the training rows within `radius`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), optional
            The queries, or shape (n_queries, n_samples_fit) if `metric="precomputed"`.
            By default, the queries are the training rows, and none is its own neighbor.
        radius : float or array-like of shape (n_queries,), optional
            The search radius. By default, that of the estimator.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances.
        sort_results : bool, default=False
            Has no effect: the graph is always sorted.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
            The entries of each row are ordered by (distance, row index).

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> model = NearestNeighbors(radius=3).fit([[0], [1], [5]])
        >>> model.radius_neighbors_graph([[4]]).toarray()
        array([[0., 1., 1.]])
        """
        state = self._get_state()
        return build_graph(self._search_radius(state, X, radius), state.n_samples, mode)

    def _search_radius(
        self, state: StateT, X: MatrixLike | None, radius: ArrayLike | None
    ) -> Neighborhoods:
        index = state.index
        if radius is None:
            radius = self.radius
        if X is None and len(index) < state.n_samples:
            # The index's self-search skips removed rows, but those of weight 0 are still queries.
            return index.within(index.points, radius, exclude=np.arange(state.n_samples))
        return index.within(self._validate_queries(state, X), radius)

    def _iter_search_batches(
        self, state: StateT, queries: IndexRows | None, max_pairs: float
    ) -> Iterator[SearchResult]:
        """Yield the results for consecutive queries, about `max_pairs` neighbors at a time."""
        is_self_search = queries is None
        rows = state.index.points if is_self_search else _validate_before_batching(queries)
        self_ids = np.arange(state.n_samples) if is_self_search else None
        for _, neighborhoods in iter_radius_batches(
            state.index, rows, self.radius, max_pairs, self_ids
        ):
            yield neighborhoods


def build_graph(neighbors: SearchResult, n_samples: int, mode: str) -> NeighborGraph:
    """Return a CSR matrix of distances or ones, shape (n_queries, n_samples), in search order."""
    if mode not in ("connectivity", "distance"):
        raise ValueError(
            f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" '
            "instead."
        )
    values = neighbors.distances.ravel() if mode == "distance" else np.ones(neighbors.indices.size)
    shape = count_queries(neighbors), n_samples
    graph = csr_matrix((values, neighbors.indices.ravel(), get_offsets(neighbors)), shape)
    return csr_array(graph) if get_config()["sparse_interface"] == "sparray" else graph


def _validate_before_batching(queries: IndexRows) -> IndexRows:
    """Check all the values, so that an error gives the row index in `queries`, not in a batch."""
    return (validate_csr if issparse(queries) else validate_array)(queries, "queries")
