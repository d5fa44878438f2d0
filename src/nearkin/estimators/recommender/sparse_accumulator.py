"""Weighted sums of sparse rows, and top-k selection among the entries of those sums.

A *key* is an int64 with the bits of a float32 score above an inverted index. Keys therefore sort
by score, and among equal scores the lower index is the larger key. Matrix values must be >= 0.
"""

from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import (
    Float32Array,
    Float64Array,
    FloatArray,
    Int32Array,
    Int64Array,
    IntegerArray,
)
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.simd import (
    TILE_SIZE,
    assume_nonnegative,
    compare_greater_equal,
    count_trailing_zeros,
    load_float32,
)

MAX_INDEX = 2**32 - 1
_MIN_SCORE = float(np.finfo(np.float32).tiny)


class CsrComponents(NamedTuple):
    """The arrays of a CSR matrix, as a kernel argument."""

    indptr: IntegerArray
    indices: Int32Array
    data: FloatArray


class SparseAccumulator(NamedTuple):
    """A dense vector of sums, and a list of its positive entries."""

    sums: Float64Array  # All 0 between uses. -inf excludes an index.
    indices: Int32Array  # Where `sums` > 0.
    scores: Float32Array  # Aligned with `indices`.
    keys: Int64Array


def allocate_accumulator(length: int) -> SparseAccumulator:
    """Return an empty accumulator for indices in [0, `length`)."""
    capacity = length + TILE_SIZE  # The loops write up to a tile past the last entry.
    return SparseAccumulator(
        sums=np.zeros(capacity),
        indices=np.empty(capacity, np.int32),
        scores=np.empty(capacity, np.float32),
        keys=np.empty(capacity, np.int64),
    )


def unpack_keys(keys: Int64Array) -> tuple[Int64Array, Float64Array]:
    """Return the indices and the scores, each with the shape of `keys`."""
    scores = (keys >> 32).astype(np.int32).view(np.float32)
    return ~keys & MAX_INDEX, scores.astype(np.float64)


@inline
def unpack_index(key: int) -> int:
    return assume_nonnegative(MAX_INDEX - (key & MAX_INDEX))


@inline
def unpack_score(key: int) -> np.float32:
    return np.int32(key >> 32).view(np.float32)


@kernel
def accumulate_rows(
    matrix: CsrComponents,
    rows: Int32Array,
    weights: FloatArray,
    column_count: int,
    accumulator: SparseAccumulator,
) -> int:
    """Add weighted `rows` to an empty accumulator, and return the number of positive sums."""
    indptr, columns, data = matrix
    sums, indices, _, _ = accumulator
    entry_count = 0
    positive_count = 0
    for row in rows:
        entry_count += indptr[row + 1] - indptr[row]
    if entry_count > column_count:  # One final scan then costs less than a test per addition.
        for position, row in enumerate(rows):
            weight = weights[position]
            for entry in range(indptr[row], indptr[row + 1]):
                entry_column = assume_nonnegative(columns[assume_nonnegative(entry)])
                sums[entry_column] += weight * data[assume_nonnegative(entry)]
        for column in range(column_count):
            indices[assume_nonnegative(positive_count)] = column
            positive_count += sums[column] > 0
        return positive_count
    for position, row in enumerate(rows):
        weight = weights[position]
        for entry in range(indptr[row], indptr[row + 1]):
            column = assume_nonnegative(columns[assume_nonnegative(entry)])
            old_sum = sums[column]
            new_sum = old_sum + weight * data[assume_nonnegative(entry)]
            sums[column] = new_sum
            indices[assume_nonnegative(positive_count)] = column
            positive_count += (old_sum == 0) & (new_sum > 0)
    return positive_count


@inline
def compute_dot_products(
    matrix: CsrComponents,
    rows: Int32Array,
    weights: FloatArray,
    column_count: int,
    excluded_column: int,
    accumulator: SparseAccumulator,
) -> int:
    """Multiply a sparse vector by `matrix` into `scores`, and return the number of products > 0.

    `excluded_column` is omitted, unless it is -1. The accumulator's `sums` end as zeros.
    """
    accumulator.sums[excluded_column] = -np.inf
    product_count = accumulate_rows(matrix, rows, weights, column_count, accumulator)
    accumulator.sums[excluded_column] = 0
    for position in range(product_count):
        column = assume_nonnegative(accumulator.indices[position])
        accumulator.scores[position] = accumulator.sums[column]
        accumulator.sums[column] = 0
    return product_count


@inline
def _partition_descending(keys: Int64Array, key_count: int, k: int) -> None:
    """Move the k largest keys first, and the k-th to k - 1, by a branch-free quickselect."""
    low = 0
    high = key_count - 1
    while low < high:
        # The pivot's position is pseudorandom, because the keys are often sorted already.
        offset = (key_count * high * 40503 + low) % 65521 * (high - low) // 65521
        pivot_position = assume_nonnegative(low + offset)
        pivot = keys[pivot_position]
        keys[pivot_position] = keys[high]
        split = low
        for position in range(low, high):
            key = keys[assume_nonnegative(position)]
            keys[assume_nonnegative(position)] = keys[assume_nonnegative(split)]
            keys[assume_nonnegative(split)] = key
            split += key > pivot
        keys[high] = keys[split]
        keys[split] = pivot
        low = split + 1 if split <= k - 1 else low
        high = split - 1 if split >= k - 1 else high


@inline
def sort_descending(keys: Int64Array) -> None:
    """Sort in place by Shellsort, because there are usually ten keys but may be millions."""
    stride = len(keys)
    while stride > 1:
        stride = max(1, stride * 5 // 11)
        for position in range(stride, len(keys)):
            key = keys[position]
            slot = position
            while slot >= stride and keys[slot - stride] < key:
                keys[slot] = keys[slot - stride]
                slot -= stride
            keys[slot] = key


@kernel
def select_top_k(accumulator: SparseAccumulator, score_count: int, k: int) -> int:
    """Write the keys of up to k largest positive scores, unordered, and return their number."""
    _, indices, scores, keys = accumulator
    key_count = 0
    threshold = np.float32(_MIN_SCORE)
    for position in range(score_count, score_count + TILE_SIZE):
        scores[position] = 0
    for start in range(0, score_count, TILE_SIZE):
        lane_mask = compare_greater_equal(load_float32(scores, start), threshold)
        while lane_mask:
            position = assume_nonnegative(start + count_trailing_zeros(lane_mask))
            lane_mask &= lane_mask - 1
            score_bits = np.int64(np.float32(scores[position]).view(np.int32))
            keys[assume_nonnegative(key_count)] = score_bits << 32 | (MAX_INDEX - indices[position])
            key_count += 1
        if key_count >= 3 * k:
            _partition_descending(keys, key_count, k)
            key_count = k
            threshold = unpack_score(keys[k - 1])
    if key_count > k:
        _partition_descending(keys, key_count, k)
    return min(key_count, k)
