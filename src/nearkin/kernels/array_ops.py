"""Array operations that NumPy does more slowly, or less reproducibly."""

import math

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.jit import kernel


@kernel
def is_all_finite(values: NDArray[np.floating], copy: NDArray[np.floating]) -> bool:
    """Test for NaN and infinity. Unless `copy` is empty, fill it with `values` in the same pass."""
    is_finite = True
    for index in range(len(values)):
        is_finite &= abs(values[index]) < math.inf
        if len(copy):
            copy[index] = values[index]
    return is_finite


@kernel
def add_matrix_product(
    left: NDArray[np.float64], right: NDArray[np.float64], out: NDArray[np.floating]
) -> None:
    """Add `left @ right` to `out`. Unlike with BLAS, a row's bits do not depend on its batch."""
    for row in range(len(left)):
        for inner in range(right.shape[0]):
            value = left[row, inner]
            for column in range(right.shape[1]):
                out[row, column] += value * right[inner, column]
