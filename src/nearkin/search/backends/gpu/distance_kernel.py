"""The distances of `kernels/distance.py`, in the same order of operations. Change both together."""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from nearkin.kernels.distance import (
    MAX_SAFE_SUM,
    MIN_SAFE_SUM,
    ORTHOGONALITY_TOLERANCE,
    DenseRows,
    KernelMetric,
)
from nearkin.search.backends.gpu.device import IS_INTERPRETED

PAIRS_PER_PROGRAM = 4096 if IS_INTERPRETED else 32
# A fused multiply-add rounds once where the CPU rounds twice.
LAUNCH_OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}
_MIN_SAFE_SUM = tl.constexpr(MIN_SAFE_SUM)
_MAX_SAFE_SUM = tl.constexpr(MAX_SAFE_SUM)
_ORTHOGONALITY_TOLERANCE = tl.constexpr(ORTHOGONALITY_TOLERANCE)


def get_device_dtype(rows: DenseRows) -> np.dtype:
    """Return the dtype of `rows`, or a signed one if it is unsigned, which PyTorch cannot index."""
    return np.promote_types(rows.values.dtype, np.int8)


class DeviceRows(NamedTuple):
    """`DenseRows` on a device. Queries are not yet scaled by their norms."""

    values: torch.Tensor
    inverse_norms: torch.Tensor

    @classmethod
    def from_host(cls, rows: DenseRows, subset: slice, device: torch.device) -> "DeviceRows":
        """Copy `subset` of `rows` to `device`."""
        values = rows.values[subset].astype(get_device_dtype(rows), copy=False)
        arrays = values, rows.inverse_norms[subset]
        return cls(*(torch.tensor(array, device=device) for array in arrays))

    def compute_coordinates(self, subset: slice | torch.Tensor) -> torch.Tensor:
        """Return the float64 coordinates of `subset`, between which distances are measured."""
        values = self.values[subset].double()
        return values * self.inverse_norms[subset, None] if len(self.inverse_norms) else values


@triton.jit
def _compute_terms(
    rows: tl.tensor,
    queries: tl.tensor,
    row_scales: tl.tensor,
    query_scales: tl.tensor,
    METRIC: tl.constexpr,
) -> tuple:
    """Return the terms of the coordinates at these pointers, and whether the two differ."""
    left = tl.load(rows).to(tl.float64)
    right = tl.load(queries).to(tl.float64)
    if METRIC == "Cosine":
        left *= row_scales
        right *= query_scales
    terms = -(left * right) if METRIC == "InnerProduct" else (left - right) * (left - right)
    return terms, (left != right).to(tl.int32)


@triton.jit(do_not_specialize=["n_pairs"])
def measure_pairs(
    rows: tl.tensor,
    row_inverse_norms: tl.tensor,
    queries: tl.tensor,
    query_inverse_norms: tl.tensor,
    row_indices: tl.tensor,
    query_indices: tl.tensor,
    out: tl.tensor,
    n_pairs: tl.tensor,
    N_FEATURES: tl.constexpr,
    METRIC: tl.constexpr,
    PAIR_COUNT: tl.constexpr,
) -> None:
    """Write the distances of `PAIR_COUNT` pairs: eight lanes, in halves, then the remainder."""
    pairs = tl.program_id(0) * PAIR_COUNT + tl.arange(0, PAIR_COUNT)[:, None]
    row = tl.load(row_indices + pairs, pairs < n_pairs, 0)
    query = tl.load(query_indices + pairs, pairs < n_pairs, 0)
    row_scales = tl.load(row_inverse_norms + row) if METRIC == "Cosine" else 1.0
    query_scales = tl.load(query_inverse_norms + query) if METRIC == "Cosine" else 1.0
    rows += row * N_FEATURES
    queries += query * N_FEATURES
    ALIGNED_LENGTH: tl.constexpr = N_FEATURES // 8 * 8
    lane_sums = tl.zeros((PAIR_COUNT, 8), tl.float64)
    lane_differs = tl.zeros((PAIR_COUNT, 8), tl.int32)
    for column in tl.range(0, ALIGNED_LENGTH, 8, loop_unroll_factor=8):
        lanes = column + tl.arange(0, 8)[None, :]
        lane_terms, is_lane_different = _compute_terms(
            rows + lanes, queries + lanes, row_scales, query_scales, METRIC
        )
        lane_sums += lane_terms
        lane_differs |= is_lane_different
    # Each reduction adds two values, so it has only one result.
    halves = tl.sum(tl.sum(lane_sums.reshape(PAIR_COUNT, 2, 2, 2), axis=1), axis=1)
    sums = tl.sum(halves, axis=1, keep_dims=True)
    differs = tl.max(lane_differs, axis=1, keep_dims=True)
    for column in tl.static_range(ALIGNED_LENGTH, N_FEATURES):
        terms, is_different = _compute_terms(
            rows + column, queries + column, row_scales, query_scales, METRIC
        )
        sums += terms
        differs |= is_different
    if METRIC == "Euclidean":
        is_safe = (sums >= tl.full((), _MIN_SAFE_SUM, tl.float64)) & (
            sums <= tl.full((), _MAX_SAFE_SUM, tl.float64)
        )
        sums = tl.where(is_safe | (differs == 0), tl.sqrt(sums), float("nan"))
    if METRIC == "Cosine":
        is_orthogonal = tl.abs(sums * 0.5 - 1) <= _ORTHOGONALITY_TOLERANCE
        is_zero = (row_scales == 0) | (query_scales == 0)
        sums = tl.where(is_orthogonal | is_zero, 1.0, tl.minimum(sums * 0.5, 2.0))
    tl.store(out + pairs, sums, pairs < n_pairs)


def compute_distances(
    metric: KernelMetric,
    rows: DeviceRows,
    row_indices: torch.Tensor,
    queries: DeviceRows,
    query_indices: torch.Tensor,
) -> torch.Tensor:
    """Return each pair's distance, or NaN where the CPU would rescale its differences."""
    n_pairs = len(row_indices)
    distances = torch.empty_like(row_indices, dtype=torch.float64)
    measure_pairs[(triton.cdiv(n_pairs, PAIRS_PER_PROGRAM),)](
        *rows,
        *queries,
        row_indices,
        query_indices,
        distances,
        n_pairs,
        rows.values.shape[1],
        type(metric).__name__,
        PAIRS_PER_PROGRAM,
        **LAUNCH_OPTIONS,
    )
    return distances
