"""Sorting of (distance, row id) pairs, and a counting sort of small integer keys."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.simd import assume_nonnegative, maximum, minimum
from nearkin.kernels.top_k import insert_top_k

NO_ROW = np.iinfo(np.int64).max  # Fills an empty slot, and sorts after every real row id.
MAX_INSERTION_SORT_SIZE = 20
MAX_DIGIT_BITS = 11


class NeighborPairs(NamedTuple):
    """(distance, row id) pairs, as two parallel arrays."""

    distances: NDArray[np.float64]
    row_ids: NDArray[np.int64]


class CooPairs(NamedTuple):
    """The pairs of many queries, in any order."""

    pairs: NeighborPairs
    query_indices: NDArray[np.int64]  # Of each pair.
    neighbor_counts: NDArray[np.int64]  # Of each query, followed by their total.


class SortScratch(NamedTuple):
    """Scratch space. It starts with the fields of `NeighborPairs`, so that it can hold pairs."""

    distances: NDArray[np.float64]
    row_ids: NDArray[np.int64]
    # (2, size): a quantized distance, with the pair's index in the high 32 bits.
    keys: NDArray[np.int64]
    digit_offsets: NDArray[np.int64]  # [digit position, digit value]


type _PairArrays = NeighborPairs | SortScratch


def allocate_pairs(pair_count: int) -> NeighborPairs:
    """Return uninitialized pairs."""
    return NeighborPairs(np.empty(pair_count), np.empty(pair_count, np.int64))


def allocate_sort_scratch(max_size: int) -> SortScratch:
    """Return scratch space for sorting runs of up to `max_size` pairs."""
    return SortScratch(
        np.empty(max_size),
        np.empty(max_size, np.int64),
        np.empty((2, max_size), np.int64),
        np.empty((2, 2**MAX_DIGIT_BITS), np.int64),
    )


@inline
def is_nearer(distance: float, row_id: int, other_distance: float, other_id: int) -> bool:
    """Compare two pairs by (distance, row id), without a branch."""
    return (distance < other_distance) | ((distance == other_distance) & (row_id < other_id))


@inline
def _is_before(left: NeighborPairs, left_slot: int, right: NeighborPairs, right_slot: int) -> bool:
    left_slot = assume_nonnegative(left_slot)
    right_slot = assume_nonnegative(right_slot)
    return is_nearer(
        left[0][left_slot], left[1][left_slot], right[0][right_slot], right[1][right_slot]
    )


@inline
def _copy_pair(source: _PairArrays, source_slot: int, target: _PairArrays, slot: int) -> None:
    source_slot = assume_nonnegative(source_slot)
    slot = assume_nonnegative(slot)
    target[0][slot], target[1][slot] = source[0][source_slot], source[1][source_slot]


@inline
def _swap_pairs(pairs: NeighborPairs, left_slot: int, right_slot: int) -> None:
    distance = pairs.distances[assume_nonnegative(left_slot)]
    row_id = pairs.row_ids[assume_nonnegative(left_slot)]
    _copy_pair(pairs, right_slot, pairs, left_slot)
    pairs.distances[assume_nonnegative(right_slot)] = distance
    pairs.row_ids[assume_nonnegative(right_slot)] = row_id


@inline
def _run_heapsort(pairs: NeighborPairs, start: int, size: int) -> None:
    # Iterations from `size` up build the heap, and the rest pop it. They share one sift-down.
    for iteration in range(size + size // 2 - 1, 0, -1):
        parent = max(0, iteration - size)
        heap_size = min(iteration, size)
        if iteration < size:
            _swap_pairs(pairs, start, start + iteration)
        while 2 * parent + 1 < heap_size:
            left = start + 2 * parent + 1
            right = start + min(2 * parent + 2, heap_size - 1)
            child = 2 * parent + 1 + _is_before(pairs, left, pairs, right)
            if not _is_before(pairs, start + parent, pairs, start + child):
                break
            _swap_pairs(pairs, start + parent, start + child)
            parent = child


@inline
def _scatter_by_digit(
    keys: NDArray[np.int64],
    shift: int,
    digit_mask: int,
    offsets: NDArray[np.int64],
    out: NDArray[np.int64],
) -> None:
    for key in keys:
        digit = assume_nonnegative(key >> shift & digit_mask)
        slot = assume_nonnegative(offsets[digit])
        offsets[digit] = slot + 1
        out[slot] = key


@inline
def _presort_by_radix(pairs: NeighborPairs, start: int, size: int, scratch: SortScratch) -> None:
    """Sort stably by two digits of the distance, which separate nearly all pairs."""
    min_distance = math.inf
    max_distance = -math.inf
    for slot in range(start, start + size):
        distance = pairs.distances[assume_nonnegative(slot)]
        min_distance = minimum(min_distance, distance)
        max_distance = maximum(max_distance, distance)
    digit_bits = 4
    while digit_bits < MAX_DIGIT_BITS and 1 << 2 * digit_bits < 32 * size:
        digit_bits += 1
    scale = ((1 << 2 * digit_bits) - 1) / (max_distance - min_distance)
    digit_mask = (1 << digit_bits) - 1
    if not 0 < scale < math.inf:
        return
    offsets = scratch.digit_offsets
    for digit in range(digit_mask + 1):
        offsets[0, digit] = offsets[1, digit] = 0
    keys = scratch.keys[0]
    partly_sorted = scratch.keys[1]
    for index in range(size):
        distance = pairs.distances[assume_nonnegative(start + index)]
        keys[index] = np.int32((distance - min_distance) * scale) | index << 32
        _copy_pair(pairs, start + index, scratch, index)
    for index in range(size):
        offsets[0, assume_nonnegative(keys[index] & digit_mask)] += 1
        offsets[1, assume_nonnegative(keys[index] >> digit_bits & digit_mask)] += 1
    low_total = high_total = 0
    for digit in range(digit_mask + 1):
        offsets[0, digit], low_total = low_total, low_total + offsets[0, digit]
        offsets[1, digit], high_total = high_total, high_total + offsets[1, digit]
    _scatter_by_digit(keys[:size], np.int64(0), digit_mask, offsets[0], partly_sorted)
    _scatter_by_digit(partly_sorted[:size], digit_bits, digit_mask, offsets[1], keys)
    for index in range(size):
        _copy_pair(scratch, keys[index] >> 32, pairs, start + index)


@kernel
def sort_run(pairs: NeighborPairs, start: int, size: int, scratch: SortScratch) -> None:
    """Sort the `size` pairs from `start` by (distance, row id)."""
    if size <= MAX_INSERTION_SORT_SIZE:
        for slot in range(start + 1, start + size):
            distance = pairs.distances[slot]
            pairs.distances[slot] = math.inf
            row_id = pairs.row_ids[slot]
            pairs.row_ids[slot] = NO_ROW
            insert_top_k(pairs, start, slot + 1 - start, distance, row_id)
        return
    _presort_by_radix(pairs, start, size, scratch)
    swap_budget = 8 * size
    for slot in range(start + 1, start + size):
        while slot > start and _is_before(pairs, slot, pairs, slot - 1):
            _swap_pairs(pairs, slot, slot - 1)
            slot -= 1
            swap_budget -= 1
        if swap_budget < 0:  # Many distances are tied, or a few are far from the rest.
            _run_heapsort(pairs, start, size)
            return


@kernel
def sort_runs(pairs: NeighborPairs, size: int, scratch: SortScratch) -> None:
    """Sort each consecutive run of `size` pairs."""
    for start in range(0, len(pairs.row_ids), max(1, size)):
        sort_run(pairs, start, size, scratch)


@inline
def merge_runs(
    top_k: NeighborPairs, start: int, k: int, new: NeighborPairs, new_start: int, new_size: int
) -> None:
    """Merge a sorted run of `new_size <= k` pairs into one of `k`, which keeps the first `k`."""
    out_slot = start + k - 1
    accepted_count = 0
    while accepted_count < new_size and _is_before(
        new, new_start + accepted_count, top_k, out_slot - accepted_count
    ):
        accepted_count += 1
    old_slot = out_slot - accepted_count
    new_slot = new_start + accepted_count - 1
    while new_slot >= new_start and old_slot >= start:
        distance = top_k.distances[assume_nonnegative(old_slot)]
        row_id = top_k.row_ids[assume_nonnegative(old_slot)]
        if distance == new.distances[assume_nonnegative(new_slot)]:
            takes_old = int(new.row_ids[assume_nonnegative(new_slot)] < row_id)
        else:
            takes_old = int(new.distances[assume_nonnegative(new_slot)] < distance)
        # Both pairs are written, because a branch would be mispredicted half the time.
        _copy_pair(new, new_slot, top_k, out_slot)
        slot = assume_nonnegative(old_slot + takes_old * (out_slot - old_slot))
        top_k.distances[slot] = distance
        top_k.row_ids[slot] = row_id
        out_slot = out_slot - 1
        old_slot = old_slot - takes_old
        new_slot = new_slot - 1 + takes_old
    for slot in range(new_slot + 1 - new_start):
        _copy_pair(new, new_start + slot, top_k, start + slot)


@kernel
def fill_csr(
    coo_pairs: CooPairs, offsets: NDArray[np.int64], out: NeighborPairs, scratch: SortScratch
) -> None:
    """Write the pairs in CSR layout, sorted per query. Do nothing if `coo_pairs` overflowed."""
    pairs, query_indices, neighbor_counts = coo_pairs
    if neighbor_counts[-1] > len(query_indices):
        return
    offsets[0] = start = 0
    for query_index in range(len(neighbor_counts) - 1):
        offsets[query_index + 1], start = start, start + neighbor_counts[query_index]
    for index in range(neighbor_counts[-1]):
        cursor = assume_nonnegative(query_indices[index] + 1)
        slot = offsets[cursor]
        offsets[cursor] = slot + 1
        _copy_pair(pairs, index, out, slot)
    for query_index in range(len(neighbor_counts) - 1):
        sort_run(out, offsets[query_index], neighbor_counts[query_index], scratch)


def convert_to_csr(coo_pairs: CooPairs) -> tuple[NDArray[np.int64], NeighborPairs]:
    """Return the offsets, shape (n_queries + 1,), and the pairs, sorted per query."""
    neighbor_counts = coo_pairs.neighbor_counts
    offsets = np.empty_like(neighbor_counts)
    pairs = allocate_pairs(neighbor_counts[-1])
    scratch = allocate_sort_scratch(int(neighbor_counts[:-1].max(initial=0)))
    fill_csr(coo_pairs, offsets, pairs, scratch)
    return offsets, pairs


@kernel
def argsort_keys_into(
    keys: NDArray[np.int64], order: NDArray[np.int64], offsets: NDArray[np.int64]
) -> None:
    """Write the stable order that sorts `keys`, and the offset of each key's run."""
    for key in range(len(offsets)):
        offsets[key] = 0
    for key in keys:
        offsets[assume_nonnegative(key)] += 1
    for key in range(1, len(offsets)):
        offsets[key] += offsets[key - 1]
    for index in range(len(keys) - 1, -1, -1):
        key = assume_nonnegative(keys[assume_nonnegative(index)])
        offsets[key] -= 1
        order[assume_nonnegative(offsets[key])] = index


def argsort_keys(
    keys: NDArray[np.int64], key_count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Counting-sort keys in [0, key_count). Return the order and the `key_count + 1` offsets."""
    order = np.empty(len(keys), np.int64)
    offsets = np.empty(key_count + 1, np.int64)
    argsort_keys_into(keys, order, offsets)
    return order, offsets
