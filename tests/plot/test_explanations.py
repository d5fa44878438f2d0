import pytest

import nearkin
from nearkin import plot
from tests.plot.sample_plots import X

pytestmark = pytest.mark.filterwarnings("error")


def test_anomaly_bars_are_fractions_of_score(ax):
    (explanation,) = nearkin.AnomalyDetector().fit(X).explain([[0, 50]])
    plot.explanation(explanation, ax=ax)
    bar_lengths = [bar.get_width() for bar in ax.patches]
    assert bar_lengths == [reason.share for reason in explanation.reasons]
    assert ax.get_yticklabels()[0].get_text().startswith("x1 is 50")


def test_prediction_bars_are_weights_that_sum_to_one(ax):
    model = nearkin.AutoRegressor().fit(X[:60], X[:60, 0])
    (explanation,) = model.explain([[0, 0]], n_neighbors=2)
    bar_lengths = [bar.get_width() for bar in plot.explanation(explanation, ax=ax).patches]
    assert bar_lengths[:2] == [neighbor.weight for neighbor in explanation.neighbors]
    assert sum(bar_lengths) == pytest.approx(1)


def test_explanation_rejects_list(ax):
    with pytest.raises(TypeError, match="got list"):
        plot.explanation([], ax=ax)
