import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from nearkin import LocalOutlierFactor

rng = np.random.default_rng(0)
X = rng.normal(size=(150, 3))
QUERIES = 2 * rng.normal(size=(30, 3))
WITH_DUPLICATES = np.vstack([X, np.zeros((40, 3)), np.tile(X[:2], (9, 1)), [[12, 12, 12]]])


def compute_factors(rows, k=8, **params):
    return -LocalOutlierFactor(k, **params).fit(rows).negative_outlier_factor_


def compute_reference_factors(rows, k=8):
    distances = cdist(rows, rows) + np.diag(np.full(len(rows), np.inf))
    indices = distances.argsort(kind="stable")[:, :k]
    k_distances = np.array([row[k - 1] or row[row > 0][k - 1] for row in np.sort(distances)])
    neighbor_distances = np.take_along_axis(distances, indices, 1)
    reachabilities = np.maximum(neighbor_distances, k_distances[indices]).mean(axis=1)
    return (reachabilities[:, None] / reachabilities[indices]).mean(axis=1)


@pytest.mark.parametrize("contamination", ["auto", 0.1])
def test_outlier_and_novelty_detection_match_sklearn(contamination):
    classes = LocalOutlierFactor, sklearn.neighbors.LocalOutlierFactor
    assert_array_equal(*(cls(contamination=contamination).fit_predict(X) for cls in classes))
    models = [cls(contamination=contamination, novelty=True).fit(X) for cls in classes]
    assert_allclose(*(model.decision_function(QUERIES) for model in models), atol=1e-7)
    assert_array_equal(*(model.predict(QUERIES) for model in models))


def test_assess_agrees_with_score_samples_and_predict():
    model = LocalOutlierFactor(novelty=True).fit(X)
    assessment = model.assess(QUERIES)
    assert_array_equal(assessment.scores, -model.score_samples(QUERIES))
    assert_array_equal(assessment.flagged, model.predict(QUERIES) == -1)
    assert not hasattr(LocalOutlierFactor(), "assess")


@pytest.mark.parametrize("scale", [1e-200, 1e-12, 1, 1e200])
def test_factors_of_duplicates_are_bounded_and_scale_invariant(scale):
    factors = compute_factors(WITH_DUPLICATES * scale)
    assert_allclose(factors, compute_reference_factors(WITH_DUPLICATES))
    assert factors[:-1].max() < 3 < factors[-1]


def test_duplicates_in_sparse_and_precomputed_input():
    expected = compute_reference_factors(WITH_DUPLICATES)
    assert_allclose(compute_factors(sparse.csr_array(WITH_DUPLICATES)), expected)
    distances = cdist(WITH_DUPLICATES, WITH_DUPLICATES)
    assert_allclose(compute_factors(distances, metric="precomputed"), expected)


def test_rows_that_differ_by_rounding_are_duplicates():
    multiples = rng.random((30, 1)) * X[0]
    assert compute_factors(np.vstack([X, multiples]), metric="cosine").max() < 10


def test_identical_training_rows_flag_only_different_query():
    model = LocalOutlierFactor(3, novelty=True).fit(np.ones((9, 2)))
    assert_array_equal(model.negative_outlier_factor_, -1)
    assert model.predict([[1, 1], [1, 1.001]]).tolist() == [1, -1]
