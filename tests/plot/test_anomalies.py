import numpy as np
import pytest
from matplotlib.figure import Figure

from nearkin import plot
from tests.plot.sample_plots import X, get_legend_labels

pytestmark = pytest.mark.filterwarnings("error")


def test_knnn_flags_small_offset_from_line_that_knn_passes():
    rng = np.random.default_rng(0)
    line = np.column_stack([rng.uniform(0, 100, 200), rng.normal(0, 0.02, 200)])
    queries = line[:3] + np.array([[0, 0], [0, 0.3], [0, 9]])
    left, right = plot.anomaly_contours(line, queries, axes=Figure().subplots(1, 2))
    assert left.get_title() == "k-NN"
    assert get_legend_labels(left)[1:] == ["flagged: 1", "passed: 2"]
    assert right.get_title() == "k-NNN"
    assert get_legend_labels(right)[1:] == ["flagged: 2", "passed: 1"]


def test_anomaly_contours_rejects_too_few_rows():
    with pytest.raises(ValueError, match="requires n_samples >= 12, got n_samples=5"):
        plot.anomaly_contours(X[:5])


def test_anomaly_contours_rejects_invalid_false_alarm_rate():
    with pytest.raises(ValueError, match=r"false_alarm_rate must be in \[0, 1\), got 1"):
        plot.anomaly_contours(X, false_alarm_rate=1)
