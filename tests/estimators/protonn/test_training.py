import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist

from nearkin.estimators.protonn.training import ProtoNNParameters, compute_gradients


def test_gradients_match_finite_differences_of_log_loss():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9, 4))
    is_same_class = rng.integers(3, size=(9, 1)) == np.arange(6) // 2
    template = ProtoNNParameters(np.empty((4, 2)), np.empty((6, 2)), np.empty(6))

    def compute_loss(vector):
        parameters = template.view_vector(vector)
        squared_distances = cdist(X @ parameters.projection, parameters.points, "sqeuclidean")
        weights = np.exp(parameters.log_weights - squared_distances)
        return -np.log((weights * is_same_class).sum(axis=1) / weights.sum(axis=1)).mean()

    vector = rng.normal(size=26) / 2
    gradients = compute_gradients(template.view_vector(vector), X, is_same_class.T)
    assert_allclose(gradients.to_vector(), approx_fprime(vector, compute_loss), atol=1e-5)
