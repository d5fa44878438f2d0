import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

from nearkin.tasks.pixel_metrics import PixelHistogram, read_mask


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_auroc_matches_that_of_all_pixels(unit):
    rng = np.random.default_rng(0)
    masks = rng.random((4, 30, 40)) < 0.1
    masks[0] = False
    maps = (unit * (rng.gamma(3, size=masks.shape) + 2 * masks)).astype(np.float32)
    histogram = PixelHistogram()
    histogram.add_map(maps[0])
    assert histogram.compute_auroc() is None
    for anomaly_map, mask in zip(maps[1:], masks[1:], strict=True):
        histogram.add_map(anomaly_map, mask)
    expected = roc_auc_score(masks.ravel(), maps.ravel())
    assert histogram.compute_auroc() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("values", [[0, 0, 1, 2], [0, 20, 200, 255]])
def test_mask_holds_white_or_class_numbers(tmp_path, values):
    pytest.importorskip("PIL.Image").fromarray(np.uint8([values])).save(tmp_path / "mask.png")
    assert_array_equal(read_mask(tmp_path / "mask.png", (4, 1)), [[False, False, True, True]])
    with pytest.raises(ValueError, match="has 4 × 1 pixels, but its image has 8 × 2"):
        read_mask(tmp_path / "mask.png", (8, 2))
