"""The interaction matrices, and the item-item similarities that are computed from them.

Sparse products compare only the rows that share an entry. Rows that share none are not neighbors
at all, whereas an `Index` would return them as distant neighbors.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from nearkin.core.array_types import BoolArray, Float64Array, IntegerArray, NumericArray
from nearkin.core.parallel import map_slices
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_array
from nearkin.estimators.recommender.kernels import fill_item_similarities
from nearkin.estimators.recommender.sparse_accumulator import CsrComponents, allocate_accumulator

MAX_SIMILAR_ITEMS = 200
# The items of one user that the similarities count. Without a limit, a crawler that visits every
# item would make the cost quadratic in the items.
MAX_HISTORY_LENGTH = 2_000
MIN_ITEMS_PER_THREAD = 256
ITEM_BATCH_SIZE = 16_384
_MAX_STORED_VALUE = 1.01  # A cosine may round to just above 1.


@stored_class("Tastes")
@dataclass(frozen=True, eq=False)
class InteractionModel:
    """Everything that scoring needs, by user index and item index."""

    # The interaction weights.
    user_items: Annotated[csr_array, Stored("by_person", shape=("n_users", "n_items"))]
    # Their transpose, with each user's vector scaled to unit norm.
    item_users: Annotated[csr_array, Stored("by_item", shape=("n_items", "n_users"))]
    # The largest cosines of each item.
    item_similarities: Annotated[csr_array, Stored("related", shape=("n_items", "n_items"))]
    # The sum of each item's weights.
    popularity: Annotated[Float64Array, Stored("popularity", shape=("n_items",))]
    # The norm of each item's column, after the users are weighted.
    item_norms: Annotated[Float64Array, Stored("norms", shape=("n_items",))]

    def check_consistency(self) -> None:
        """Raise ValueError unless the matrices have the dtypes and values that kernels assume."""
        if 0 in self.user_items.shape:
            raise ValueError(f"by_person must not be empty, got shape {self.user_items.shape}.")
        _check_matrix_values(self.user_items, "by_person", np.float64)
        _check_matrix_values(self.item_users, "by_item", np.float64)
        _check_matrix_values(self.item_similarities, "related", np.float32)
        if not self.user_items.has_canonical_format:
            raise ValueError("by_person.indices must be sorted and distinct within each row.")


def _check_matrix_values(matrix: csr_array, name: str, dtype: type) -> None:
    values = check_array(matrix.data, f"{name}.data", (None,), dtype)
    if values.size and not 0 <= values.min() <= values.max() < _MAX_STORED_VALUE:
        raise ValueError(
            f"{name}.data must be in [0, 1], got min={values.min()}, max={values.max()}."
        )


def fit_interaction_model(
    user_items: csr_array, n_jobs: int | None, item_mask: BoolArray | None = None
) -> InteractionModel:
    """Fit the model. With `item_mask`, only the selected items get a row of similarities."""
    user_count, item_count = user_items.shape
    weights = user_items.data
    entry_users = np.repeat(np.arange(user_count), np.diff(user_items.indptr))
    entry_items = user_items.indices
    user_norms = _compute_norms(entry_users, weights, user_count)
    popularity: NumericArray = np.bincount(entry_items, weights, item_count)
    item_users = _replace_data(user_items, weights / user_norms[entry_users]).T.tocsr()
    # A user who likes everything is weak evidence that two items are similar.
    damped_weights = weights / np.sqrt(user_norms)[entry_users]
    item_norms = _compute_norms(entry_items, damped_weights, item_count)
    unit_columns = _replace_data(user_items, damped_weights / item_norms[entry_items])
    similarities = _compute_item_similarities(unit_columns, popularity, item_mask, n_jobs)
    return InteractionModel(user_items, item_users, similarities, popularity, item_norms)


def to_csr_components(matrix: csr_array) -> CsrComponents:
    """Return the arrays of `matrix`, with int32 column indices."""
    return CsrComponents(matrix.indptr, matrix.indices.astype(np.int32, copy=False), matrix.data)


def _compute_norms(groups: IntegerArray, values: Float64Array, group_count: int) -> Float64Array:
    """Return the Euclidean norm of each group's values, with 1 in place of 0."""
    squared_norms = np.bincount(groups, values**2, group_count)
    return np.sqrt(np.where(squared_norms > 0, squared_norms, 1))


def _replace_data(matrix: csr_array, data: NumericArray) -> csr_array:
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def _compute_item_similarities(
    unit_columns: csr_array,
    popularity: Float64Array,
    item_mask: BoolArray | None,
    n_jobs: int | None,
) -> csr_array:
    """Return the largest cosines between columns, shape (n_items, n_items)."""
    item_count = len(popularity)
    item_users = unit_columns.T.tocsr()
    user_items = _truncate_histories(unit_columns, popularity)
    is_entry = _replace_data(item_users, np.ones(item_users.nnz, np.int64))
    product_counts = is_entry @ np.diff(user_items.indptr)
    capacities = np.minimum(product_counts, min(MAX_SIMILAR_ITEMS, item_count))
    if item_mask is not None:
        capacities *= item_mask

    def compute_batch(batch: slice) -> tuple[NumericArray, NumericArray, NumericArray]:
        capacity = capacities[batch].sum()
        out = CsrComponents(
            indptr=np.zeros(batch.stop - batch.start + 1, np.int64),
            indices=np.empty(capacity, np.int32),
            data=np.empty(capacity, np.float32),
        )
        fill_item_similarities(
            to_csr_components(item_users),
            to_csr_components(user_items),
            batch.start,
            capacities[batch],
            allocate_accumulator(item_count),
            out,
        )
        entry_count = out.indptr[-1]
        return np.diff(out.indptr), out.indices[:entry_count], out.data[:entry_count]

    batches = map_slices(compute_batch, item_count, n_jobs, MIN_ITEMS_PER_THREAD, ITEM_BATCH_SIZE)
    row_lengths, indices, data = map(np.concatenate, zip(*batches, strict=True))
    index_dtype = np.int32 if len(data) < 2**31 else np.int64
    indptr = np.append(0, row_lengths.cumsum()).astype(index_dtype)
    return csr_array((data, indices, indptr), shape=(item_count, item_count))


def _truncate_histories(user_items: csr_array, popularity: Float64Array) -> csr_array:
    """Keep each user's `MAX_HISTORY_LENGTH` items with the largest weight × popularity."""
    truncated = user_items.copy()
    for user in np.flatnonzero(np.diff(user_items.indptr) > MAX_HISTORY_LENGTH):
        entries = slice(*user_items.indptr[user : user + 2])
        priorities = user_items.data[entries] * popularity[user_items.indices[entries]]
        dropped = np.argsort(-priorities, kind="stable")[MAX_HISTORY_LENGTH:]
        truncated.data[entries][dropped] = 0
    truncated.eliminate_zeros()
    return truncated
