"""Partition of the features into blocks of correlated features."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import BoolArray, Float64Array, Int32Array, Int64Array, NumericArray
from nearkin.core.numerics import ROUNDING_TOLERANCE
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_array
from nearkin.estimators.knnn.kernels import select_next_feature

_RELATIVE_STD_FLOOR = 1e-10  # Times the smallest standard deviation of a feature.
_MAX_COVARIANCE_MATRIX_SIZE = 4096  # Beyond this, covariances are computed one feature at a time.
_MAX_EXPONENT = 1000  # A power of two up to this has a finite, normal reciprocal.


@stored_class("Blocks")
class FeatureBlocks(NamedTuple):
    """Blocks of features, all of one size. Each column of the arrays is a block."""

    features: Annotated[NDArray[np.uint64], Stored("columns", shape=("block_size", "n_blocks"))]
    # 1 / scale, or 0 for a constant feature.
    multipliers: Annotated[Float64Array, Stored("scales", shape=("block_size", "n_blocks"))]
    # A power of two near the features' standard deviations, which keeps squares in range.
    scale: Annotated[float, Stored("unit")]
    # Added to each standard deviation when p = 1, in multiples of `scale`.
    std_floor: Annotated[float, Stored("floor")]

    def check_consistency(self) -> None:
        check_array(np.array([self.scale, self.std_floor]), "(unit, floor)", (2,), np.float64)
        if not self.features.size:
            raise ValueError(f"columns must not be empty, got shape {self.features.shape}.")


def find_varying_features(points: NumericArray) -> BoolArray:
    """Return the mask of the features whose range exceeds rounding error."""
    minima = points.min(axis=0).astype(float)
    maxima = points.max(axis=0).astype(float)
    return maxima - minima > ROUNDING_TOLERANCE * np.abs(maxima)


def order_features(points: NumericArray, varying_mask: BoolArray, block_size: int) -> Int64Array:
    """Return an order in which each run of `block_size` features is correlated, constants last."""
    order = np.arange(varying_mask.sum())
    if len(order) > 2:
        values, _ = _normalize_exponents(points.compress(varying_mask, axis=1))
        values -= values.mean(axis=0)
        matrix = values.T @ values if len(order) <= _MAX_COVARIANCE_MATRIX_SIZE else None
        norms = np.sqrt(np.vecdot(values.T, values.T) if matrix is None else matrix.diagonal())
        correlations = np.zeros(len(order))
        for position in range(1, len(order)):
            last_feature = order[position - 1]
            if matrix is None:
                covariances = values[:, last_feature] @ values
            else:
                covariances = matrix[last_feature]
            select_next_feature(order, position, block_size, covariances, norms, correlations)
    return np.concatenate([np.flatnonzero(varying_mask)[order], np.flatnonzero(~varying_mask)])


def split_into_blocks(
    points: NumericArray, varying_mask: BoolArray, order: Int64Array, block_size: int
) -> list[FeatureBlocks]:
    """Split `order` into the blocks of `block_size`, and then the shorter remainder if any."""
    values, exponents = _normalize_exponents(points)
    if varying_mask.any():
        stds = np.ldexp(values.std(axis=0), exponents)[varying_mask]
    else:
        stds = np.ones(1)
    _, median_exponent = np.frexp(np.median(stds))
    scale = float(np.ldexp(0.5, median_exponent.clip(-_MAX_EXPONENT, _MAX_EXPONENT)))
    std_floor = float(_RELATIVE_STD_FLOOR * stds.min() / scale)
    full_blocks, remainder = np.split(order, [len(order) - len(order) % block_size])
    return [
        FeatureBlocks(features.astype(np.uint64), varying_mask[features] / scale, scale, std_floor)
        for features in (full_blocks.reshape(-1, block_size).T.copy(), remainder[:, None])
        if features.size
    ]


def _normalize_exponents(points: NumericArray) -> tuple[Float64Array, Int32Array]:
    """Divide each feature exactly by the power of two that brings it near 1. Return both."""
    values = points.astype(float)
    _, exponents = np.frexp(np.maximum(values.max(axis=0), -values.min(axis=0)))
    exponents = exponents.clip(-_MAX_EXPONENT, _MAX_EXPONENT)
    values *= np.ldexp(1.0, -exponents)
    return values, exponents
