"""Principal axes from a sample, against NumPy's singular value decomposition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin.kernels.distance import NO_NORMS, DenseRows
from nearkin.search.structures.pca import PrincipalAxes


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e200, 0), (1e-200, 0), (1, 1e9)])
def test_axes_capture_the_leading_variance(scale, offset):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((60, 60))).Q
    points = rng.standard_normal((3000, 60)) * 0.85 ** np.arange(60) @ rotation
    rows = DenseRows(points * scale + offset, NO_NORMS)
    pca = PrincipalAxes.fit(rows, np.arange(3000), 24).truncate(16)
    projected = pca.project_rows(rows, np.arange(3000), n_jobs=2) / (pca.coordinate_scale * scale)
    expected = np.linalg.svdvals(points - points.mean(axis=0)) ** 2 / 3000
    assert_allclose(pca.axes.T @ pca.axes, np.eye(16), atol=1e-5)
    assert_allclose(projected.var(axis=0).sum(), expected[:16].sum(), rtol=0.01)
    assert_allclose(pca.variance_ratios[:4], expected[:4] / expected.sum(), rtol=0.25)


def test_axes_of_identical_rows_are_orthonormal():
    pca = PrincipalAxes.fit(DenseRows(np.ones((5, 20)), NO_NORMS), np.arange(5), 8)
    assert_allclose(pca.axes.T @ pca.axes, np.eye(8), atol=1e-5)
    assert not pca.variance_ratios.any()
