import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin.tasks.heat_maps import OUTLINE_COLOR, render_heat_map

Image = pytest.importorskip("PIL.Image")


@pytest.mark.parametrize("threshold", [0.001, 50])
def test_tint_turns_from_none_to_yellow_to_red_around_threshold(threshold):
    image = Image.new("RGB", (5, 1), (90, 90, 90))
    anomaly_map = threshold * np.float32([[0.5, 0.99, 0.99, 1.6, 100]])
    [[low, at_threshold, outline, high, extreme]] = np.asarray(
        render_heat_map(image, anomaly_map, threshold)
    )
    assert_array_equal(low, [90, 90, 90])
    assert_array_equal(outline, OUTLINE_COLOR)
    assert at_threshold[0] > at_threshold[1] > 90 > at_threshold[2]
    assert high[0] > 90 > high[1]
    assert_array_equal(extreme, high)
