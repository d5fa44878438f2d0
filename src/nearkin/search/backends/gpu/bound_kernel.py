"""The tensor-core scan, which keeps the two lowest bounds of each query in each group of rows."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from nearkin.search.backends.gpu.device import IS_INTERPRETED

MIN_GROUP_SIZE = 16  # The smallest matrix product that Triton supports.
MAX_GROUP_SIZE = 128
GROUPS_PER_PROGRAM = 8  # Their int32 keys fill one 32-byte memory sector.
QUERY_TILE_SIZE = 512 if IS_INTERPRETED else 128
FEATURE_TILE_SIZE = 64
MAX_UNTILED_LENGTH = 128  # Up to it, a program loads its queries only once.
MAX_BOUND = 2.0**127


class Codes(NamedTuple):
    """Vectors for the scan. A pair's lower bound is the sum of its terms minus its dot product."""

    values: torch.Tensor  # float16, (n_vectors, code_length)
    terms: torch.Tensor  # float32, (n_vectors,). A row with an infinite term is never a candidate.


class GroupBounds(NamedTuple):
    """The keys of each group's two lowest bounds, as int32 of shape (n_queries, n_groups).

    A key is the bits of a float32 bound, whose low bits are replaced by the row's offset in its
    group. Keys are ordered as their bounds are, except among the negative ones of an unsigned scan.
    """

    lowest: torch.Tensor
    second_lowest: torch.Tensor
    group_size: int

    def convert_thresholds(self, thresholds: torch.Tensor) -> torch.Tensor:
        """Return the highest key of a finite bound that is at most each of float64 `thresholds`."""
        bits = thresholds.clamp(-MAX_BOUND, MAX_BOUND).float().view(torch.int32)
        # Adding 1 makes up for rounding down to float32.
        return (bits.where(bits >= 0, bits ^ 0x7FFFFFFF) + 1) | (self.group_size - 1)

    def get_positions(self, groups: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        """Return the position, among the scanned rows, that each of `keys` refers to."""
        return groups * self.group_size + (keys & (self.group_size - 1))


def get_code_length(n_features: int) -> int:
    """Return `n_features`, rounded up to a length that the scan can tile."""
    if n_features <= MAX_UNTILED_LENGTH:
        return max(16, int(triton.next_power_of_2(n_features)))
    return -(-n_features // FEATURE_TILE_SIZE) * FEATURE_TILE_SIZE


def count_positions(n_samples: int) -> int:
    """Return `n_samples`, padded for each group size that leaves a program's worth of groups."""
    group_size = (
        MAX_GROUP_SIZE if n_samples > MAX_GROUP_SIZE * GROUPS_PER_PROGRAM else MIN_GROUP_SIZE
    )
    return n_samples + -n_samples % (group_size * GROUPS_PER_PROGRAM)


@triton.jit(do_not_specialize=["tile_count", "n_groups"])
def scan_groups(
    query_codes: tl.tensor,
    row_codes: tl.tensor,
    query_terms: tl.tensor,
    row_terms: tl.tensor,
    lowest_out: tl.tensor,
    second_lowest_out: tl.tensor,
    tile_count: tl.tensor,
    n_groups: tl.tensor,
    CODE_LENGTH: tl.constexpr,
    FEATURE_STEP: tl.constexpr,
    TILE_SIZE: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    GROUP_COUNT: tl.constexpr,
    IS_SIGNED: tl.constexpr,
) -> None:
    """Bound one tile of queries against `GROUP_COUNT` groups. No matrix of bounds is written."""
    # Consecutive programs share their rows, which are then read from memory only once.
    first_query = (tl.program_id(0) % tile_count).to(tl.int64) * TILE_SIZE
    first_group = (tl.program_id(0) // tile_count).to(tl.int64) * GROUP_COUNT
    queries = tl.arange(0, TILE_SIZE)[:, None]
    offsets = tl.arange(0, GROUP_SIZE)[None, :]
    groups = tl.arange(0, GROUP_COUNT)[None, :]
    features = tl.arange(0, FEATURE_STEP)
    query_codes += first_query * CODE_LENGTH
    row_codes += first_group * GROUP_SIZE * CODE_LENGTH
    row_terms += first_group * GROUP_SIZE
    query_slots = queries * CODE_LENGTH + features[None, :]
    row_slots = offsets * CODE_LENGTH + features[:, None]
    terms = tl.load(query_terms + first_query + queries)
    lowest_keys = tl.full((TILE_SIZE, GROUP_COUNT), 0, tl.int32)
    second_keys = lowest_keys
    for group in range(GROUP_COUNT):
        group_codes = row_codes + group * GROUP_SIZE * CODE_LENGTH
        products = tl.full((TILE_SIZE, GROUP_SIZE), 0, tl.float32)
        for feature in range(0, CODE_LENGTH, FEATURE_STEP):
            left = tl.load(query_codes + feature + query_slots)
            products = tl.dot(left, tl.load(group_codes + feature + row_slots), products)
        bounds = tl.load(row_terms + group * GROUP_SIZE + offsets) - products + terms
        bits = bounds.to(tl.int32, bitcast=True)
        if IS_SIGNED:
            bits ^= (bits >> 31) & 0x7FFFFFFF
        keys = (bits & -GROUP_SIZE) | offsets
        lowest = tl.min(keys, axis=1, keep_dims=True)
        # The lowest key wraps around to the highest unsigned value, so the next one remains.
        excesses = (keys + ~lowest).to(tl.uint32, bitcast=True)
        second = tl.min(excesses, axis=1, keep_dims=True).to(tl.int32, bitcast=True) - ~lowest
        lowest_keys = tl.where(groups == group, lowest, lowest_keys)
        second_keys = tl.where(groups == group, second, second_keys)
    # Written so that the compiler sees that the slots are aligned.
    slots = (first_query + queries) * (n_groups // GROUP_COUNT) * GROUP_COUNT + first_group + groups
    tl.store(lowest_out + slots, lowest_keys)
    tl.store(second_lowest_out + slots, second_keys)


def compute_group_bounds(
    queries: Codes, rows: Codes, group_size: int, is_signed: bool
) -> GroupBounds:
    """Scan `rows`, whose count must be a multiple of `group_size * GROUPS_PER_PROGRAM`."""
    n_queries, code_length = queries.values.shape
    n_groups = len(rows.values) // group_size
    tile_count = triton.cdiv(n_queries, QUERY_TILE_SIZE)
    padding = tile_count * QUERY_TILE_SIZE - n_queries
    keys = rows.values.new_empty((2, n_queries + padding, n_groups), dtype=torch.int32)
    scan_groups[(tile_count * n_groups // GROUPS_PER_PROGRAM,)](
        torch.nn.functional.pad(queries.values, (0, 0, 0, padding)),
        rows.values,
        torch.nn.functional.pad(queries.terms, (0, padding)),
        rows.terms,
        *keys,
        tile_count,
        n_groups,
        CODE_LENGTH=code_length,
        FEATURE_STEP=code_length if code_length <= MAX_UNTILED_LENGTH else FEATURE_TILE_SIZE,
        TILE_SIZE=QUERY_TILE_SIZE,
        GROUP_SIZE=group_size,
        GROUP_COUNT=GROUPS_PER_PROGRAM,
        IS_SIGNED=is_signed,
        # Two programs then fit on a multiprocessor, so one reduces while the other multiplies.
        num_warps=4,
        num_stages=2 if code_length == MAX_UNTILED_LENGTH else 3,
        enable_fp_fusion=False,
    )
    return GroupBounds(keys[0, :n_queries], keys[1, :n_queries], group_size)
