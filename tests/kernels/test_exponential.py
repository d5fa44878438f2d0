import numpy as np
from numpy.testing import assert_allclose

from nearkin.kernels.exponential import MAX_EXPONENT, compute_negative_exp
from nearkin.kernels.jit import kernel


@kernel
def apply_negative_exp(values):
    for index in range(len(values)):
        values[index] = compute_negative_exp(values[index])


def test_compute_negative_exp_matches_numpy():
    exponents = np.linspace(0, MAX_EXPONENT, 1001)
    actual = exponents.copy()
    apply_negative_exp(actual)
    assert_allclose(actual, np.exp(-exponents), rtol=1e-8, atol=1e-12)
