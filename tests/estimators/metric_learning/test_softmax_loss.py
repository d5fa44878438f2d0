from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import softmax

from nearkin.estimators.metric_learning.softmax_loss import (
    compute_all_pairs_gradient,
    compute_manhattan_gradient,
    compute_projection_gradient,
    make_class_partition,
)

N_SAMPLES = 150
ANCHOR_INDICES = np.random.default_rng(0).permutation(N_SAMPLES)[:140]


def compute_reference_loss(embedding, y_true, metric, anchor_indices=ANCHOR_INDICES):
    distances = cdist(embedding.T, embedding.T, metric) + np.diag(np.full(N_SAMPLES, np.inf))
    errors = softmax(-distances, axis=1) @ y_true - y_true
    return (errors[anchor_indices] ** 2).sum() / 2


@pytest.fixture(params=[1, 4], ids=["regression", "classification"])
def problem(request):
    n_classes = request.param
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(0, n_classes, N_SAMPLES))
    targets = np.float32(rng.normal(size=N_SAMPLES) if n_classes == 1 else np.ones(N_SAMPLES))
    y_true = np.eye(n_classes)[labels] * targets[:, None]
    inputs = np.float32(rng.normal(size=(7, N_SAMPLES)))
    return inputs, make_class_partition(labels, targets), y_true


def make_projection(n_axes):
    return np.float32(np.random.default_rng(2).normal(size=(n_axes, 7)) / 2)


def assert_matches_finite_difference(result, compute_loss, point):
    loss, gradient = result
    step = 1e-7 * np.random.default_rng(1).normal(size=point.shape)
    central_difference = (compute_loss(point + step) - compute_loss(point - step)) / 2
    assert_allclose(loss, compute_loss(point), rtol=1e-4)
    assert_allclose((gradient * step).sum(), central_difference, rtol=2e-3)


def test_manhattan_gradient_matches_reference(problem):
    embedding, partition, y_true = problem
    result = compute_manhattan_gradient(embedding, ANCHOR_INDICES, partition, "squared_error")
    compute_loss = partial(compute_reference_loss, y_true=y_true, metric="cityblock")
    assert_matches_finite_difference(result, compute_loss, embedding)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("n_axes", [3, 7])
def test_projection_gradient_matches_reference(problem, metric, n_axes):
    inputs, partition, y_true = problem
    projection = make_projection(n_axes)
    is_squared = metric == "sqeuclidean"
    result = compute_projection_gradient(
        projection, inputs, ANCHOR_INDICES, partition, "squared_error", squared=is_squared
    )
    assert_matches_finite_difference(
        result, lambda point: compute_reference_loss(point @ inputs, y_true, metric), projection
    )


def test_all_pairs_gradient_matches_reference(problem):
    inputs, partition, y_true = problem
    projection = make_projection(3)
    result = compute_all_pairs_gradient(projection, inputs, partition, "squared_error")
    assert_matches_finite_difference(
        result,
        lambda point: compute_reference_loss(point @ inputs, y_true, "sqeuclidean", ...),
        projection,
    )
