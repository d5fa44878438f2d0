"""Selection of the hyperparameters by NDCG@10 on held-out interactions."""

import numpy as np
from scipy.sparse import csr_array

from nearkin.core.array_types import BoolArray, Float64Array, Int64Array
from nearkin.core.parallel import map_slices
from nearkin.estimators.recommender.hyperparameters import HyperparameterGrid, RecommenderParams
from nearkin.estimators.recommender.item_similarity import fit_interaction_model
from nearkin.estimators.recommender.scoring import ItemScorer
from nearkin.estimators.recommender.sparse_accumulator import unpack_keys

MAX_VALIDATION_USERS = 1_000
MIN_VALIDATION_USERS = 30
HELD_OUT_FRACTION = 0.2
# One of many candidates wins by chance, so it must beat the first by this many standard errors.
MIN_STANDARD_ERRORS = 2
NDCG_DISCOUNTS = 1 / np.log2(np.arange(10) + 2)


def select_hyperparameters(
    user_items: csr_array,
    grid: HyperparameterGrid,
    random_state: np.random.RandomState,
    n_jobs: int | None,
) -> RecommenderParams:
    """Return the first combination of `grid`, unless another is significantly better."""
    candidates = grid.list_combinations()
    if len(candidates) == 1:
        return candidates[0]
    training, held_out = _split_interactions(user_items, random_state)
    validation_users = np.flatnonzero(np.diff(held_out.indptr))
    user_count = len(validation_users)
    if user_count < MIN_VALIDATION_USERS:
        return candidates[0]
    item_mask = np.bincount(training[validation_users].indices, minlength=training.shape[1]) > 0
    scorer = ItemScorer(fit_interaction_model(training, n_jobs, item_mask), grid)
    keys = np.zeros((user_count, len(candidates), len(NDCG_DISCOUNTS)), np.int64)

    def rank_batch(batch: slice) -> None:
        for user, user_keys in zip(validation_users[batch].tolist(), keys[batch], strict=True):
            scorer.fill_top_keys(scorer.get_history(user), user_keys)

    map_slices(rank_batch, user_count, n_jobs, min_chunk_size=MIN_VALIDATION_USERS)
    ndcg = compute_ndcg(keys, held_out[validation_users])
    improvements = ndcg - ndcg[:, :1]
    margins = MIN_STANDARD_ERRORS * improvements.std(axis=0) / np.sqrt(user_count)
    return candidates[(improvements.mean(axis=0) - margins).argmax()]


def compute_ndcg(keys: Int64Array, held_out: csr_array) -> Float64Array:
    """Return NDCG@10, shape (n_users, n_candidates), of keys shaped (n_users, n_candidates, 10)."""
    users = np.arange(len(keys))
    entry_users = np.repeat(users, np.diff(held_out.indptr))
    ideal_positions = np.arange(held_out.nnz) - held_out.indptr[entry_users]
    ideal_gains = held_out.data[np.lexsort((-held_out.data, entry_users))]
    ideal_discounts = np.append(NDCG_DISCOUNTS, 0).take(ideal_positions, mode="clip")
    ideal_dcg = np.bincount(entry_users, ideal_gains * ideal_discounts)
    items, scores = unpack_keys(keys)
    is_ranked = scores > 0
    ranked_items = np.where(is_ranked, items, 0).ravel()
    gains = held_out[users.repeat(keys[0].size), ranked_items].reshape(keys.shape) * is_ranked
    return gains @ NDCG_DISCOUNTS / ideal_dcg[:, None]


def _split_interactions(
    user_items: csr_array, random_state: np.random.RandomState
) -> tuple[csr_array, csr_array]:
    """Return the training and the held-out matrix. Every user keeps a training interaction."""
    history_lengths = np.diff(user_items.indptr)
    users = random_state.permutation(np.flatnonzero(history_lengths > 1))[:MAX_VALIDATION_USERS]
    starts = user_items.indptr[users]
    is_held_out = np.zeros(user_items.nnz, bool)
    for start, length in zip(starts, history_lengths[users].tolist(), strict=True):
        held_out_count = max(1, round(length * HELD_OUT_FRACTION))
        is_held_out[start + random_state.permutation(length)[:held_out_count]] = True
    is_held_out &= user_items.data > 0
    return _select_entries(user_items, ~is_held_out), _select_entries(user_items, is_held_out)


def _select_entries(matrix: csr_array, entry_mask: BoolArray) -> csr_array:
    entries = np.flatnonzero(entry_mask)
    indptr = np.searchsorted(entries, matrix.indptr).astype(matrix.indptr.dtype)
    return csr_array((matrix.data[entries], matrix.indices[entries], indptr), matrix.shape)
