import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

import nearkin
from nearkin import plot
from tests.plot.sample_plots import LABELS, X

pytestmark = pytest.mark.filterwarnings("error")


def test_k_curve_plots_cv_results(ax):
    model = nearkin.KNeighborsClassifierCV(9).fit(X, LABELS)
    plot.k_curve(model, ax=ax)
    plotted_scores = np.hstack([line.get_ydata() for line in ax.lines])
    assert_array_equal(plotted_scores, model.cv_results_["score"])
    assert ax.collections[0].get_offsets().tolist() == [[model.n_neighbors_, model.best_score_]]


def test_k_curve_rejects_estimator_without_cv_results(ax):
    with pytest.raises(TypeError, match="selects k"):
        plot.k_curve(nearkin.KNeighborsClassifier(), ax=ax)


def test_k_distances_count_row_as_its_first_neighbor(ax):
    plot.k_distances(X, 4, radius=0.3, ax=ax)
    assert np.allclose(ax.lines[0].get_ydata(), np.sort(np.sort(cdist(X, X))[:, 3]))


def test_residuals_are_true_minus_predicted(ax):
    plot.residuals([5, 1], [3, 2], ax=ax)
    assert ax.collections[0].get_offsets().tolist() == [[3, 2], [2, -1]]


def test_residuals_reject_unequal_lengths(ax):
    with pytest.raises(ValueError, match="one number for each row"):
        plot.residuals([1, 2], [1], ax=ax)


def test_large_scatter_is_rasterized_in_svg(ax):
    y_true, y_pred = np.random.default_rng(0).normal(size=(2, 30_000))
    svg = io.BytesIO()
    plot.residuals(y_true, y_pred, ax=ax).figure.savefig(svg, format="svg")
    assert len(ax.collections[0].get_offsets()) == 30_000
    assert len(svg.getvalue()) < 500_000


@pytest.mark.parametrize(
    "scores", [X[:, 0], np.exp(5 * X[:, 0]), [3.0] * 4, [0, 0], [1, 2, np.finfo(float).max, np.inf]]
)
def test_score_histogram_counts_every_row(ax, scores):
    plot.score_histogram(scores, threshold=1, ax=ax)
    assert ax.patches[0].get_data().values.sum() == len(scores)


@pytest.mark.parametrize(
    ("scores", "message"),
    [([1, np.nan], "scores contains NaN at row 1"), ([[1, 2]], r"got shape \(1, 2\)")],
)
def test_score_histogram_rejects_invalid_scores(ax, scores, message):
    with pytest.raises(ValueError, match=message):
        plot.score_histogram(scores, ax=ax)
