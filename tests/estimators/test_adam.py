import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin.estimators.adam import Adam, AdamConfig


def compute_reference_steps(gradients, beta_1, beta_2, pool_second_moments):
    """Return the steps of Adam with a learning rate of 1, from explicit weighted averages."""
    steps = []
    for step_count in range(1, len(gradients) + 1):
        ages = np.arange(step_count)[::-1]
        first_moment = np.average(gradients[:step_count], axis=0, weights=beta_1**ages)
        second_moment = np.average(gradients[:step_count] ** 2, axis=0, weights=beta_2**ages)
        if pool_second_moments:
            second_moment = (second_moment + second_moment.mean()) / 2
        steps.append(first_moment / np.sqrt(second_moment))
    return np.array(steps)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("pool_second_moments", [False, True])
@pytest.mark.parametrize("learning_rate", [0.3, np.array([0.1, 1.0, 10.0])])
def test_steps_match_reference(fused, pool_second_moments, learning_rate):
    gradients = np.random.default_rng(0).normal(size=(20, 2, 3))
    config = AdamConfig(
        first_moment_rate=0.2,
        second_moment_rate=0.05,
        epsilon=1e-12,
        pool_second_moments=pool_second_moments,
        fused=fused,
    )
    optimizer = Adam(config, learning_rate, (2, 3), np.float64)
    actual = [optimizer.compute_step(gradient, schedule_factor=0.5) for gradient in gradients]
    expected = compute_reference_steps(gradients, 0.8, 0.95, pool_second_moments)
    assert_allclose(actual, 0.5 * learning_rate * expected)


@pytest.mark.parametrize("fused", [False, True])
def test_zero_gradient_gives_zero_step_in_requested_dtype(fused):
    config = AdamConfig(first_moment_rate=0.1, second_moment_rate=0.01, epsilon=1e-6, fused=fused)
    step = Adam(config, 0.1, (3,), np.float32).compute_step(np.zeros(3, np.float32), 1.0)
    assert step.dtype == np.float32
    assert not step.any()
