import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import cholesky, solve_triangular

from nearkin.kernels.jit import kernel
from nearkin.kernels.linalg import (
    BatchedSystem,
    DenseSystem,
    TiledSystem,
    factorize_cholesky,
    invert_cholesky_factors,
    substitute_backward,
)
from nearkin.kernels.simd import TILE_SIZE

SHIFT = 0.25


# The steps are inline functions, which only a kernel can call.
@kernel
def run_factorization(system):
    factorize_cholesky(system)


@kernel
def run_backward_substitution(system, values):
    substitute_backward(system, values)


@kernel
def run_inversion(system):
    factorize_cholesky(system)
    invert_cholesky_factors(system)


def make_system(size, seed=0):
    """Return a positive definite matrix and a right-hand side."""
    rng = np.random.default_rng([size, seed])
    rows = rng.normal(size=(2 * size + 3, size))
    return rows.T @ rows / len(rows), rng.normal(size=size)


def solve_reference(matrix, right_hand_side):
    """Return the upper factor, and the results of forward and backward substitution."""
    shifted = matrix + SHIFT * np.eye(len(matrix))
    upper = cholesky(shifted)
    forward = solve_triangular(upper, right_hand_side, trans="T")
    return upper, forward, np.linalg.solve(shifted, right_hand_side)


def invert_batch(matrices):
    """Return the inverse lower factors of `matrices`, shape (n_matrices, size, size)."""
    lanes = np.ascontiguousarray(np.tril(matrices).transpose(1, 2, 0))
    system = BatchedSystem(lanes, np.zeros_like(lanes), np.zeros_like(lanes), len(lanes))
    run_inversion(system)
    return system.inverse.transpose(2, 0, 1)


@pytest.mark.parametrize("size", [1, 2, 7, 40])
def test_dense_system_matches_reference(size):
    matrix, right_hand_side = make_system(size)
    upper, forward, solution = solve_reference(matrix, right_hand_side)
    system = DenseSystem(np.vstack([np.tril(matrix), right_hand_side]), size, SHIFT)
    run_factorization(system)
    assert_allclose(np.tril(system.factor[:size], -1), np.tril(upper.T, -1), atol=1e-12)
    assert_allclose(system.factor.diagonal(), 1 / upper.diagonal())
    values = system.factor[size].copy()
    assert_allclose(values, forward)
    run_backward_substitution(system, values)
    assert_allclose(values, solution)


@pytest.mark.parametrize("size", [1, 7, TILE_SIZE - 1, TILE_SIZE, TILE_SIZE + 1, 2 * TILE_SIZE + 5])
def test_tiled_system_matches_reference(size):
    matrix, right_hand_side = make_system(size)
    upper, forward, solution = solve_reference(matrix, right_hand_side)
    padded = np.zeros((size, (size // TILE_SIZE + 1) * TILE_SIZE), np.float32)
    padded[:, :size] = np.triu(matrix)
    padded[:, -1] = right_hand_side
    system = TiledSystem(padded, np.zeros_like(padded), size, SHIFT)
    run_factorization(system)
    assert_allclose(np.triu(system.factor[:, :size]), upper, atol=1e-5)
    values = system.factor[:, -1].astype(np.float64)
    assert_allclose(values, forward, atol=1e-4)
    run_backward_substitution(system, values)
    assert_allclose(values, solution, atol=1e-4)


@pytest.mark.parametrize("size", [1, 2, 5, 17])
@pytest.mark.parametrize("n_matrices", [1, 37])
def test_batched_inverse_factors_match_reference(size, n_matrices):
    matrices = np.array([make_system(size, seed)[0] for seed in range(n_matrices)])
    expected = np.linalg.inv(np.linalg.cholesky(matrices))
    assert_allclose(invert_batch(matrices), expected, atol=1e-11)


def test_indefinite_matrix_does_not_affect_other_lanes():
    matrices = np.array([make_system(4, seed)[0] for seed in range(20)])
    expected = invert_batch(matrices)
    matrices[0] *= -1
    actual = invert_batch(matrices)
    assert np.isnan(actual[0]).any()
    assert_array_equal(actual[1:], expected[1:])
