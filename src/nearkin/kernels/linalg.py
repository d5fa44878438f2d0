"""Cholesky factorization and triangular substitution of small matrices, as steps of kernels.

The factor U, with UᵀU = A + shift I, is computed row by row. Right-hand sides are extra columns of
A, so the same loop performs their forward substitution. A system's type selects the memory layout
and the axis that is vectorized:

- `DenseSystem`: one float64 matrix, along the dot product that gives an entry.
- `TiledSystem`: one float32 matrix, along the rows of U.
- `BatchedSystem`: many float64 matrices that are too small for either, across the matrices.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.jit import fastmath_kernel, generic, inline
from nearkin.kernels.simd import TILE_SIZE, Vector, load_float32, store_vector


class DenseSystem(NamedTuple):
    """One system, factorized in place. The array holds transposes, so dot products are contiguous.

    `factor` has at least the shape (size + 1, size). On entry, its lower triangle is A and its row
    `size` is the right-hand side. On exit, its diagonal holds the reciprocals of the pivots.
    """

    factor: NDArray[np.float64]
    size: int
    shift: float


class TiledSystem(NamedTuple):
    """One system whose rows are padded to a multiple of `TILE_SIZE`.

    The arrays have the same shape. Columns from `size` on are right-hand sides. Tiles to the left
    of the diagonal are neither read nor written.
    """

    matrix: NDArray[np.float32]
    factor: NDArray[np.float32]
    size: int
    shift: float


class BatchedSystem(NamedTuple):
    """Matrices along the last axis of arrays of shape (size, size, n_matrices), with no shift.

    Only lower triangles are used. `factor` receives Uᵀ without its diagonal, and the diagonal of
    `inverse` the reciprocals of the pivots. A matrix that is not positive definite gets NaN or
    infinity, which does not affect the others.
    """

    matrices: NDArray[np.float64]
    factor: NDArray[np.float64]
    inverse: NDArray[np.float64]
    size: int


type CholeskySystem = DenseSystem | TiledSystem | BatchedSystem


@inline
def factorize_cholesky(system: CholeskySystem) -> None:
    """Compute U, and replace each right-hand side b by the solution y of Uᵀy = b."""
    for row in range(system.size):
        inverse_pivot = _compute_pivot(system, row)
        for column in _get_remaining_columns(system, row):
            _compute_entry(system, row, column, inverse_pivot)


@inline
def substitute_backward(system: DenseSystem | TiledSystem, values: NDArray[np.float64]) -> None:
    """Replace `values`, shape (size,), by the solution x of Ux = values."""
    for row in range(system.size - 1, -1, -1):
        solution = _divide_by_pivot(system, row, values[row])
        values[row] = solution
        for upper_row in range(row):
            values[upper_row] -= _get_entry(system, upper_row, row) * solution


@inline
def invert_cholesky_factors(system: BatchedSystem) -> None:
    """Complete `system.inverse`, which was zero before the factorization, to the inverse of Uᵀ."""
    for row in range(system.size):
        for column in range(row):
            entries = system.inverse[row, column]
            for term in range(column, row):
                add_products(entries, -1.0, system.factor[row, term], system.inverse[term, column])
            _multiply_in_place(entries, system.inverse[row, row])


@fastmath_kernel
def compute_dot_product(
    left: NDArray[np.float64], right: NDArray[np.float64], length: int
) -> float:
    """Return the dot product of the first `length` elements, summed in any order."""
    total = 0.0
    for index in range(length):
        total += left[index] * right[index]
    return total


@inline
def add_products(
    out: NDArray[np.float64], scale: float, left: NDArray[np.float64], right: NDArray[np.float64]
) -> None:
    """Add `scale * left * right` to `out`, element by element."""
    for lane in range(len(out)):
        out[lane] += scale * left[lane] * right[lane]


@inline
def _multiply_in_place(out: NDArray[np.float64], scales: NDArray[np.float64]) -> None:
    for lane in range(len(out)):
        out[lane] *= scales[lane]


# The operations on entries of U. The default of each is that of `DenseSystem`.


@generic
def _compute_pivot(system: DenseSystem, row: int) -> float:
    """Compute the diagonal entry of `row`, and return its reciprocal."""
    entries = system.factor[row]
    entries[row] = 1 / np.sqrt(
        entries[row] + system.shift - compute_dot_product(entries, entries, row)
    )
    return entries[row]


@generic
def _get_remaining_columns(system: DenseSystem, row: int) -> range:
    """Return the columns of `row` that `_compute_pivot` did not compute."""
    return range(row + 1, system.size + 1)


@generic
def _compute_entry(system: DenseSystem, row: int, column: int, inverse_pivot: float) -> None:
    """Compute U[row, column] from the rows above it."""
    factor = system.factor
    eliminated = factor[column, row] - compute_dot_product(factor[row], factor[column], row)
    factor[column, row] = eliminated * inverse_pivot


@generic
def _get_entry(system: DenseSystem, row: int, column: int) -> float:
    return system.factor[column, row]


@generic
def _divide_by_pivot(system: DenseSystem, row: int, value: float) -> float:
    return value * system.factor[row, row]


# `TiledSystem`: an entry is the tile that starts at a column.


@inline
def _eliminate_tile(system: TiledSystem, row: int, column: int) -> Vector:
    """Return a tile of A, less the contributions of the rows of U above `row`."""
    factor = system.factor
    row_stride = factor.shape[1]
    entries = load_float32(system.matrix, row * row_stride + column)
    for upper_row in range(row):
        upper_entries = load_float32(factor, upper_row * row_stride + column)
        entries = entries - upper_entries * factor[upper_row, row]
    return entries


@_compute_pivot.register(TiledSystem)
def _compute_tiled_pivot(system: TiledSystem, row: int) -> float:
    factor = system.factor
    column = row - row % TILE_SIZE
    offset = row * factor.shape[1] + column
    entries = _eliminate_tile(system, row, column)
    store_vector(factor, offset, entries)
    # In float32, rounding can make the diagonal entry of a singular matrix negative.
    pivot = np.sqrt(max(factor[row, row], 0.0) + system.shift)
    store_vector(factor, offset, entries * (1 / pivot))
    factor[row, row] = pivot
    return 1 / pivot


@_get_remaining_columns.register(TiledSystem)
def _get_remaining_tiles(system: TiledSystem, row: int) -> range:
    return range(row - row % TILE_SIZE + TILE_SIZE, system.factor.shape[1], TILE_SIZE)


@_compute_entry.register(TiledSystem)
def _compute_tile(system: TiledSystem, row: int, column: int, inverse_pivot: float) -> None:
    entries = _eliminate_tile(system, row, column) * inverse_pivot
    store_vector(system.factor, row * system.factor.shape[1] + column, entries)


@_get_entry.register(TiledSystem)
def _get_tiled_entry(system: TiledSystem, row: int, column: int) -> float:
    return system.factor[row, column]


@_divide_by_pivot.register(TiledSystem)
def _divide_by_tiled_pivot(system: TiledSystem, row: int, value: float) -> float:
    return value / system.factor[row, row]


# `BatchedSystem`: an entry has one value per matrix. A kernel cannot return an array, so the
# reciprocals of the pivots are passed through `system.inverse`.


@inline
def _eliminate_batch(system: BatchedSystem, row: int, column: int) -> None:
    """Store an entry of each A, less the contributions of the rows of U above `row`."""
    entries = system.factor[column, row]
    matrix_entries = system.matrices[column, row]
    for lane in range(len(entries)):
        entries[lane] = matrix_entries[lane]
    for upper_row in range(row):
        add_products(entries, -1.0, system.factor[column, upper_row], system.factor[row, upper_row])


@_compute_pivot.register(BatchedSystem)
def _compute_batched_pivots(system: BatchedSystem, row: int) -> None:
    _eliminate_batch(system, row, row)
    squared_pivots = system.factor[row, row]
    inverse_pivots = system.inverse[row, row]
    for lane in range(len(inverse_pivots)):
        inverse_pivots[lane] = 1 / np.sqrt(squared_pivots[lane])


@_get_remaining_columns.register(BatchedSystem)
def _get_remaining_batched_columns(system: BatchedSystem, row: int) -> range:
    return range(row + 1, system.size)


@_compute_entry.register(BatchedSystem)
def _compute_batched_entries(
    system: BatchedSystem, row: int, column: int, inverse_pivot: None
) -> None:
    _eliminate_batch(system, row, column)
    _multiply_in_place(system.factor[column, row], system.inverse[row, row])
