"""Kernels for item-item similarities, and for one user's top items."""

from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, FloatArray, Int32Array, Int64Array
from nearkin.estimators.recommender.sparse_accumulator import (
    CsrComponents,
    SparseAccumulator,
    accumulate_rows,
    compute_dot_products,
    select_top_k,
    sort_descending,
    unpack_index,
    unpack_score,
)
from nearkin.kernels.jit import fastmath_kernel, inline, kernel
from nearkin.kernels.simd import assume_nonnegative


class InteractionMatrices(NamedTuple):
    """The matrices of an `InteractionModel`, as a kernel argument."""

    user_items: CsrComponents
    item_users: CsrComponents
    item_similarities: CsrComponents


class UserHistory(NamedTuple):
    """The interactions of the user whose items are scored."""

    items: Int32Array  # Distinct.
    weights: FloatArray
    user_index: int  # -1 for a user who was not seen in `fit`.


class ScoringGrid(NamedTuple):
    """The values of each hyperparameter. Every combination is scored."""

    n_neighbors: Int64Array
    popularity_discounts: Float32Array  # Shape (n_dampings, n_items): multiplies user-based scores.
    item_shares: Float64Array


class ScoringWorkspace(NamedTuple):
    """One thread's scratch space. Each array has an entry for every user and every item."""

    user_similarities: SparseAccumulator
    user_based: SparseAccumulator
    item_based: SparseAccumulator
    neighbor_users: Int32Array
    row_weights: Float64Array
    user_based_scores: Float32Array  # Row 0 is undiscounted. Row 1 is discounted and normalized.


@kernel
def fill_item_similarities(
    item_users: CsrComponents,
    user_items: CsrComponents,
    first_item: int,
    capacities: Int64Array,
    accumulator: SparseAccumulator,
    out: CsrComponents,
) -> None:
    """Write the `capacities[row]` largest dot products of item `first_item + row` to `out`."""
    entry_count = 0
    for row, capacity in enumerate(capacities):
        if capacity:
            product_count = _multiply_item(item_users, user_items, first_item + row, accumulator)
            for key in accumulator.keys[: select_top_k(accumulator, product_count, capacity)]:
                out.indices[assume_nonnegative(entry_count)] = unpack_index(key)
                out.data[assume_nonnegative(entry_count)] = unpack_score(key)
                entry_count += 1
        out.indptr[row + 1] = entry_count


@kernel
def rank_similar_items(
    matrices: InteractionMatrices,
    item: int,
    norms: Float64Array,
    n: int,
    accumulator: SparseAccumulator,
) -> int:
    """Write the sorted keys of up to `n` largest cosines to `item`, and return their number."""
    product_count = _multiply_item(matrices.item_users, matrices.user_items, item, accumulator)
    for position in range(product_count):
        other_item = assume_nonnegative(accumulator.indices[position])
        accumulator.scores[position] /= norms[other_item] * norms[item]
    key_count = select_top_k(accumulator, product_count, n)
    sort_descending(accumulator.keys[:key_count])
    return key_count


@inline
def _multiply_item(
    item_users: CsrComponents, user_items: CsrComponents, item: int, accumulator: SparseAccumulator
) -> int:
    """Compute the dot products of `item` with the other items, and return their number."""
    entries = slice(item_users.indptr[item], item_users.indptr[item + 1])
    item_count = len(item_users.indptr) - 1
    return compute_dot_products(
        user_items,
        item_users.indices[entries],
        item_users.data[entries],
        item_count,
        item,
        accumulator,
    )


@kernel
def rank_items(
    matrices: InteractionMatrices,
    rarity_weights: Float64Array,
    history: UserHistory,
    grid: ScoringGrid,
    workspace: ScoringWorkspace,
    out: Int64Array,
) -> tuple[int, float, float]:
    """Fill `out`, zeros of shape (n_combinations, n), with each combination's sorted top keys.

    For the last combination, return the number of `workspace.neighbor_users` and the factors that
    normalized the user-based and the item-based scores.
    """
    user_similarities, user_based, item_based, neighbor_users, row_weights, _ = workspace
    user_count = len(matrices.user_items.indptr) - 1
    item_count = len(rarity_weights)
    for position, item in enumerate(history.items):
        user_based.sums[item] = item_based.sums[item] = -np.inf
        row_weights[position] = history.weights[position] * rarity_weights[item]
    item_based_count = accumulate_rows(
        matrices.item_similarities, history.items, row_weights, item_count, item_based
    )
    similar_user_count = compute_dot_products(
        matrices.item_users,
        history.items,
        history.weights,
        user_count,
        history.user_index,
        user_similarities,
    )
    neighbor_count = 0
    user_based_scale = 0.0
    item_based_scale = 0.0
    combination = 0
    for k in grid.n_neighbors:
        neighbor_count = select_top_k(user_similarities, similar_user_count, k)
        for position, key in enumerate(user_similarities.keys[:neighbor_count]):
            neighbor_users[position] = unpack_index(key)
            row_weights[position] = np.float64(unpack_score(key)) ** 2
        user_based_count = accumulate_rows(
            matrices.user_items,
            neighbor_users[:neighbor_count],
            row_weights,
            item_count,
            user_based,
        )
        candidate_count = _merge_candidates(workspace, user_based_count, item_based_count)
        item_based_scale = _normalize_scores(item_based.scores[:candidate_count])
        undiscounted = workspace.user_based_scores[0]
        discounted = workspace.user_based_scores[1]
        for discounts in grid.popularity_discounts:
            for position in range(candidate_count):
                discount = discounts[assume_nonnegative(user_based.indices[position])]
                discounted[position] = undiscounted[position] * discount
            user_based_scale = _normalize_scores(discounted[:candidate_count])
            for item_share in grid.item_shares:
                item_weight = np.float32(item_share)
                user_weight = np.float32(1 - item_share)
                for position in range(candidate_count):
                    user_based.scores[position] = (
                        user_weight * discounted[position]
                        + item_weight * item_based.scores[position]
                    )
                key_count = select_top_k(user_based, candidate_count, out.shape[1])
                top_keys = user_based.keys[:key_count]
                sort_descending(top_keys)
                for position, key in enumerate(top_keys):
                    out[combination, position] = key
                combination += 1
    for item in history.items:
        user_based.sums[item] = item_based.sums[item] = 0
    for item in item_based.indices[:item_based_count]:
        item_based.sums[assume_nonnegative(item)] = 0
    return neighbor_count, user_based_scale, item_based_scale


@inline
def _merge_candidates(
    workspace: ScoringWorkspace, user_based_count: int, item_based_count: int
) -> int:
    """List the items of both accumulators, aligned with both scores, and return their number."""
    user_based = workspace.user_based
    item_based = workspace.item_based
    candidate_count = user_based_count
    for item in item_based.indices[:item_based_count]:
        user_based.indices[assume_nonnegative(candidate_count)] = item
        candidate_count += user_based.sums[assume_nonnegative(item)] == 0
    for position in range(candidate_count):
        item = assume_nonnegative(user_based.indices[position])
        workspace.user_based_scores[0, position] = user_based.sums[item]
        item_based.scores[position] = item_based.sums[item]
        user_based.sums[item] = 0
    return candidate_count


@fastmath_kernel
def _normalize_scores(scores: Float32Array) -> float:
    """Scale `scores` in place to sum to 1, and return the factor."""
    total = 0.0
    for position in range(len(scores)):
        total += scores[position]
    scale = 1 / total if total else 0.0
    for position in range(len(scores)):
        scores[position] *= scale
    return scale
