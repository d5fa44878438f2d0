"""Random splits that keep each group of copies on one side, and are stratified by class.

`group_ids` is the result of `find_duplicate_groups`, and `class_indices` encodes each row's class.
"""

import numpy as np

from nearkin.core.array_types import Int64Array, IntegerArray
from nearkin.estimators.duplicates import find_duplicate_groups

__all__ = [
    "assign_folds",
    "compute_stratified_ranks",
    "find_duplicate_groups",
    "select_representatives",
    "split_held_out",
]


def select_representatives(group_ids: Int64Array) -> Int64Array:
    """Return the first row of each group, in ascending order."""
    return np.flatnonzero(group_ids == np.arange(len(group_ids)))


def compute_stratified_ranks(
    class_indices: IntegerArray, random_state: np.random.RandomState
) -> Int64Array:
    """Rank shuffled rows so that every range of ranks has each class in proportion."""
    n_samples = len(class_indices)
    class_counts = np.bincount(class_indices)
    class_starts = class_counts.cumsum() - class_counts
    positions = np.empty(n_samples)
    positions[np.argsort(class_indices, kind="stable")] = np.arange(n_samples)
    # The random phase gives a row of a rare class the same chance of any rank as other rows.
    offsets = random_state.random_sample(len(class_counts)) - class_starts
    quantiles = (positions + offsets[class_indices]) / class_counts[class_indices]
    ranks = np.empty(n_samples, np.int64)
    ranks[np.argsort(quantiles, kind="stable")] = np.arange(n_samples)
    return ranks


def assign_folds(
    n_samples: int,
    fold_count: int,
    random_state: np.random.RandomState,
    *,
    group_ids: Int64Array | None = None,
    class_indices: IntegerArray | None = None,
) -> Int64Array:
    """Return the fold of each row, shape (n_samples,). The folds have equally many groups."""
    rows = _shuffle_representatives(n_samples, random_state, group_ids, class_indices)
    fold_indices = np.empty(n_samples, np.int64)
    fold_indices[rows] = np.arange(len(rows)) * fold_count // len(rows)
    return fold_indices if group_ids is None else fold_indices[group_ids]


def split_held_out(
    n_samples: int,
    held_out_count: int,
    random_state: np.random.RandomState,
    *,
    group_ids: Int64Array | None = None,
    class_indices: IntegerArray | None = None,
) -> tuple[Int64Array, Int64Array]:
    """Return the training rows and the held-out rows, both in ascending order.

    The same fraction of the groups is held out as `held_out_count` is of the rows. Only one row of
    each is returned, so that a row with many copies counts once. At least one group remains.
    """
    rows = _shuffle_representatives(n_samples, random_state, group_ids, class_indices)
    group_count = min(-(-held_out_count * len(rows) // n_samples), len(rows) - 1)
    is_held_out = np.zeros(n_samples, bool)
    is_held_out[rows[:group_count]] = True
    is_excluded = is_held_out if group_ids is None else is_held_out[group_ids]
    return np.flatnonzero(~is_excluded), np.flatnonzero(is_held_out)


def _shuffle_representatives(
    n_samples: int,
    random_state: np.random.RandomState,
    group_ids: Int64Array | None,
    class_indices: IntegerArray | None,
) -> Int64Array:
    rows = np.arange(n_samples) if group_ids is None else select_representatives(group_ids)
    rows = random_state.permutation(rows)
    if class_indices is None:
        return rows
    return rows[np.argsort(compute_stratified_ranks(class_indices[rows], random_state))]
