"""Attribution of each recommended item's score to the items in the user's history."""

from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, Int32Array, Int64Array
from nearkin.estimators.recommender.kernels import (
    InteractionMatrices,
    ScoringGrid,
    ScoringWorkspace,
    UserHistory,
    rank_items,
)
from nearkin.estimators.recommender.sparse_accumulator import CsrComponents, unpack_index
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.simd import assume_nonnegative


class AttributionBuffers(NamedTuple):
    """Scratch space. The last axis of each array is over the `n` recommended items."""

    neighbor_votes: Float64Array  # Shape (n_neighbors, n): the score per unit of dot product.
    attributions: Float64Array  # Shape (n,): those of one history item.
    top_attributions: Float32Array  # Shape (n_contributing_items, n), in descending order.


@kernel
def rank_and_attribute_items(
    matrices: InteractionMatrices,
    rarity_weights: Float64Array,
    history: UserHistory,
    grid: ScoringGrid,
    workspace: ScoringWorkspace,
    buffers: AttributionBuffers,
    out: tuple[Int64Array, Int32Array],
) -> None:
    """Run `rank_items` for one combination, and find the items that contribute most to each score.

    `out` is the keys, zeros of shape (1, n), and the contributing items, of shape
    (n, n_contributing_items) and filled with -1.
    """
    keys, contributing_items = out
    neighbor_votes, attributions, top_attributions = buffers
    neighbor_count, user_based_scale, item_based_scale = rank_items(
        matrices, rarity_weights, history, grid, workspace, keys
    )
    item_share = grid.item_shares[0]
    # These sums are idle now, so they map an item or a user to its 1-based slot in `buffers`.
    item_slots = workspace.item_based.sums
    user_slots = workspace.user_similarities.sums
    for slot, key in enumerate(keys[0]):
        if key:
            item_slots[unpack_index(key)] = slot + 1
    for slot, user in enumerate(workspace.neighbor_users[:neighbor_count]):
        user_slots[user] = slot + 1
        neighbor_votes[slot] = 0
        # A neighbor's weight is a squared dot product, so each term contributes term × product.
        weight = (1 - item_share) * user_based_scale * np.sqrt(workspace.row_weights[slot])
        _add_selected_columns(matrices.user_items, user, item_slots, weight, neighbor_votes[slot])
        for position, key in enumerate(keys[0]):
            discount = grid.popularity_discounts[0, unpack_index(key)] if key else 0
            neighbor_votes[slot, position] *= discount
    # A low rating adds a little to the scores, but an explanation must not call that item liked.
    min_weight = 0.0
    for interaction_weight in history.weights:
        min_weight = max(min_weight, interaction_weight / 2)
    top_attributions[:] = 0
    indptr, users, data = matrices.item_users
    for position, item in enumerate(history.items):
        interaction_weight = history.weights[position]
        if interaction_weight >= min_weight:
            attributions[:] = 0
            weight = item_share * item_based_scale * rarity_weights[item]
            _add_selected_columns(
                matrices.item_similarities, item, item_slots, weight, attributions
            )
            for entry in range(indptr[item], indptr[item + 1]):
                user_slot = user_slots[assume_nonnegative(users[assume_nonnegative(entry)])]
                if user_slot > 0:
                    value = data[entry]
                    votes = neighbor_votes[int(user_slot) - 1]
                    for slot in range(len(attributions)):
                        attributions[slot] += value * votes[slot]
            for slot in range(len(attributions)):
                attribution = np.float32(interaction_weight * attributions[slot])
                _insert_attribution(
                    top_attributions[:, slot], contributing_items[slot], attribution, item
                )
    for user in workspace.neighbor_users[:neighbor_count]:
        user_slots[user] = 0
    for key in keys[0]:
        if key:
            item_slots[unpack_index(key)] = 0


@inline
def _add_selected_columns(
    matrix: CsrComponents, row: int, column_slots: Float64Array, weight: float, out: Float64Array
) -> None:
    """Add `weight * matrix[row, column]` to `out`, for each column that has a 1-based slot."""
    for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
        slot = column_slots[assume_nonnegative(matrix.indices[assume_nonnegative(entry)])]
        if slot > 0:
            out[int(slot) - 1] += weight * matrix.data[entry]


@inline
def _insert_attribution(
    top_attributions: Float32Array, top_items: Int32Array, attribution: float, item: int
) -> None:
    """Insert into a descending top-k list. Among equal values the earlier item stays first."""
    for position in range(len(top_attributions) - 1, -1, -1):
        if attribution <= top_attributions[position]:
            return
        if position + 1 < len(top_attributions):
            top_attributions[position + 1] = top_attributions[position]
            top_items[position + 1] = top_items[position]
        top_attributions[position] = attribution
        top_items[position] = item
