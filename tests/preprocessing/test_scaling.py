import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin.preprocessing.scaling import Standardizer


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_small_variance_is_standardized_but_rounding_error_is_not(scale):
    timestamps = 1e12 + np.arange(100_000) % 2
    near_constant = np.where(timestamps % 2, 0.1 + 0.2, 0.3)
    points = Standardizer().fit_transform(np.c_[timestamps, near_constant] * scale)
    assert_allclose(points[:2], [[-1, 0], [1, 0]], atol=0.01)
