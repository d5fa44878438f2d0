"""Ranking of items, by index, with a blend of user-based and item-based scores."""

import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearkin.core.array_types import Float64Array, Int32Array, Int64Array
from nearkin.core.parallel import map_slices
from nearkin.estimators.recommender.attribution_kernels import (
    AttributionBuffers,
    rank_and_attribute_items,
)
from nearkin.estimators.recommender.hyperparameters import HyperparameterGrid
from nearkin.estimators.recommender.item_similarity import InteractionModel, to_csr_components
from nearkin.estimators.recommender.kernels import (
    InteractionMatrices,
    ScoringGrid,
    ScoringWorkspace,
    UserHistory,
    rank_items,
    rank_similar_items,
)
from nearkin.estimators.recommender.sparse_accumulator import (
    MAX_INDEX,
    allocate_accumulator,
    unpack_keys,
)

SHRINKAGE_USER_COUNT = 2
MAX_CONTRIBUTING_ITEMS = 3
MIN_USERS_PER_THREAD = 32


@dataclass(frozen=True, eq=False)
class AttributedRankings:
    """The rankings of several histories, with one row for each recommendation."""

    history_indices: Int64Array
    positions: Int64Array  # 0 for the best item of a history.
    items: Int64Array
    scores: Float64Array
    contributing_items: Int32Array  # In descending order of attribution, padded with -1.


class ItemScorer:
    """Precomputes what all requests share, so that each costs only the rows that it reads."""

    def __init__(self, model: InteractionModel, grid: HyperparameterGrid) -> None:
        self._model = model
        self._matrices = InteractionMatrices(
            to_csr_components(model.user_items),
            to_csr_components(model.item_users),
            to_csr_components(model.item_similarities),
        )
        self._user_count, self._item_count = model.user_items.shape
        self._thread_local = threading.local()
        popularity = np.maximum(model.popularity, 1)
        # Liking a rare item is more informative than liking a popular one.
        self._rarity_weights = popularity**-0.25
        # Popular items collect votes for every user, so their scores are discounted.
        discounts = [popularity ** -float(damping) for damping in grid.damping]
        self._grid = ScoringGrid(
            n_neighbors=np.array([min(k, self._user_count) for k in grid.n_neighbors], np.int64),
            popularity_discounts=np.array(discounts, np.float32),
            item_shares=np.array(grid.item_share, np.float64),
        )

    def get_history(self, user_index: int) -> UserHistory:
        """Return the interactions of a user who was seen in `fit`."""
        indptr, items, weights = self._matrices.user_items
        entries = slice(indptr[user_index], indptr[user_index + 1])
        return UserHistory(items[entries], weights[entries], user_index)

    def fill_top_keys(self, history: UserHistory, keys: Int64Array) -> None:
        """Fill `keys`, zeros of shape (n_combinations, n), with each combination's top items."""
        rank_items(self._matrices, self._rarity_weights, history, self._grid, self._workspace, keys)

    def find_top_items(self, history: UserHistory, n: int) -> tuple[Int64Array, Float64Array]:
        """Return up to `n` items and their scores. The grid must have one combination."""
        keys = np.zeros((1, min(n, self._item_count)), np.int64)
        self.fill_top_keys(history, keys)
        key_count = self._append_popular_items(history, keys[0])
        return unpack_keys(keys[0, :key_count])

    def attribute_top_items(
        self, histories: list[UserHistory], n: int, n_jobs: int | None
    ) -> AttributedRankings:
        """Return `find_top_items` for each history, with the items that contribute most."""
        n = min(n, self._item_count)
        (n_neighbors,) = self._grid.n_neighbors
        keys = np.zeros((len(histories), 1, n), np.int64)
        contributing_items = np.full((len(histories), n, MAX_CONTRIBUTING_ITEMS), -1, np.int32)

        def attribute_batch(batch: slice) -> None:
            buffers = AttributionBuffers(
                neighbor_votes=np.empty((n_neighbors, n)),
                attributions=np.empty(n),
                top_attributions=np.empty((MAX_CONTRIBUTING_ITEMS, n), np.float32),
            )
            for index in range(batch.start, batch.stop):
                rank_and_attribute_items(
                    self._matrices,
                    self._rarity_weights,
                    histories[index],
                    self._grid,
                    self._workspace,
                    buffers,
                    (keys[index], contributing_items[index]),
                )
                self._append_popular_items(histories[index], keys[index, 0])

        map_slices(attribute_batch, len(histories), n_jobs, min_chunk_size=MIN_USERS_PER_THREAD)
        history_indices, positions = keys[:, 0].nonzero()
        items, scores = unpack_keys(keys[history_indices, 0, positions])
        return AttributedRankings(
            history_indices,
            positions,
            items,
            scores,
            contributing_items[history_indices, positions],
        )

    def find_similar_items(self, item: int, n: int) -> tuple[Int64Array, Float64Array]:
        """Return up to `n` items with the largest shrunk cosines to `item`, and those cosines."""
        accumulator = self._workspace.item_based
        key_count = rank_similar_items(
            self._matrices, item, self._shrunk_norms, min(n, self._item_count), accumulator
        )
        return unpack_keys(accumulator.keys[:key_count])

    def _append_popular_items(self, history: UserHistory, keys: Int64Array) -> int:
        """Replace the zeros of `keys` by popular items with score 0, and return the key count."""
        if keys[-1]:
            return len(keys)
        key_count = int(np.count_nonzero(keys))
        ranked_items, _ = unpack_keys(keys[:key_count])
        excluded = {*ranked_items.tolist(), *history.items.tolist()}
        popular_items = self._items_by_popularity[: len(keys) + len(history.items)].tolist()
        extra_keys = [MAX_INDEX - item for item in popular_items if item not in excluded]
        del extra_keys[len(keys) - key_count :]
        keys[key_count : key_count + len(extra_keys)] = extra_keys
        return key_count + len(extra_keys)

    @property
    def _workspace(self) -> ScoringWorkspace:
        """The calling thread's workspace. Zeroing a new one would cost more than a request."""
        if not hasattr(self._thread_local, "workspace"):
            length = max(self._user_count, self._item_count)
            self._thread_local.workspace = ScoringWorkspace(
                user_similarities=allocate_accumulator(length),
                user_based=allocate_accumulator(length),
                item_based=allocate_accumulator(length),
                neighbor_users=np.empty(length, np.int32),
                row_weights=np.empty(length),
                user_based_scores=np.empty((2, length), np.float32),
            )
        return self._thread_local.workspace

    @cached_property
    def _items_by_popularity(self) -> Int64Array:
        popularity = self._model.popularity
        return np.argsort(-popularity, kind="stable")[: np.count_nonzero(popularity)]

    @cached_property
    def _shrunk_norms(self) -> Float64Array:
        """Item norms with a few average users added, so that one shared user gives a cosine < 1."""
        squared_norms = self._model.item_norms**2
        shrinkage = SHRINKAGE_USER_COUNT * squared_norms.sum() / self._model.popularity.sum()
        return np.sqrt(squared_norms + shrinkage)
