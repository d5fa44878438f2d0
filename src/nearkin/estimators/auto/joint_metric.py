"""The Euclidean metric of a table with feature blocks: a weighted sum over groups of axes.

The groups are the scores and the features of each block, and the projection of any other columns.
So a block's weight depends on what it predicts, and not on its width.
"""

__lazy_modules__ = ["scipy.optimize"]

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.linalg import cholesky
from scipy.optimize import minimize

from nearkin.core.array_types import Float32Array, Float64Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.auto.cell_kriging import (
    compute_matern_covariances,
    compute_squared_distances,
    encode_present_targets,
    invert_cholesky,
)
from nearkin.estimators.auto.feature_blocks import BlockValues
from nearkin.estimators.auto.targets import TrainingTargets

MAX_SAMPLE_ROWS = 700
MAX_EVALUATIONS = 15
# With this many scores, their direction identifies the class, and their length is noise.
MIN_NORMALIZED_SCORES = 8
WEIGHT_BOUNDS = (1e-4, 100.0)  # Of a group's mean squared distance, in squared length scales.
NOISE_BOUNDS = (1e-4, 100.0)
INITIAL_NOISE = 0.1
PRIOR_STRENGTH = 0.05  # Of a Gaussian prior on the logarithms, which matters only for a few rows.
# The features keep this fraction of their scores' weight, so that neighbors are similar in content.
MIN_FEATURE_WEIGHT = 0.25
# Per unit of total weight. The likelihood would interpolate classes, which generalizes badly to
# rows that are unlike the training rows.
MIN_CLASS_NOISE = 0.025


@stored_class("JointMetric", since=3)
@dataclass(frozen=True, eq=False)
class JointMetric:
    """The factor of each group's axes. That of the projection is last, if it is a group."""

    scales: Annotated[Float64Array, Stored("scales", shape=(None,))]
    # Each group's mean squared distance after scaling.
    weights: Annotated[Float64Array, Stored("weights", shape=("group_count",))]

    @property
    def group_count(self) -> int:
        return len(self.scales)

    def stack_groups(self, groups: list[Float32Array]) -> Float32Array:
        """Return the points of rows. A projection among `groups` is omitted if it has no scale."""
        pairs = zip(groups, self.scales.tolist(), strict=False)
        return np.hstack([scale * group for group, scale in pairs])

    def count_axes(self, block_sizes: Sequence[int], projection_size: int) -> int:
        """Return the width of the points. Raise ValueError unless each block has two groups."""
        if not block_sizes or self.group_count // 2 != len(block_sizes):
            raise ValueError(
                f"scales must have 2 items for each of {len(block_sizes)} blocks, got "
                f"{self.group_count}."
            )
        return sum(block_sizes) + projection_size * (self.group_count % 2)

    def compute_importances(
        self, block_fractions: Sequence[Float64Array], projection_fractions: Float64Array
    ) -> Float64Array:
        """Return each column's fraction of the distance, given its fractions of the groups."""
        fractions = np.vstack([np.repeat(block_fractions, 2, axis=0), projection_fractions])
        importances = self.weights @ fractions[: self.group_count]
        return importances / (importances.sum() or 1)


def list_groups(
    blocks: Sequence[BlockValues], projected: Float32Array | None
) -> list[Float32Array]:
    """Return the unscaled axes of each group."""
    groups = []
    for scores, features in blocks:
        if scores.shape[1] >= MIN_NORMALIZED_SCORES:
            scores = scores / np.linalg.norm(scores, axis=1, keepdims=True).clip(1e-12)
        groups += [scores, features]
    return groups if projected is None else [*groups, projected]


def create_joint_metric(groups: list[Float32Array], weights: Float64Array) -> JointMetric:
    """Return the metric under which the mean squared distance in each group is its weight."""
    squared_distances = np.array(
        [2 * group.var(axis=0, dtype=np.float64).sum() for group in groups]
    )
    # A constant group is scaled as if its rows had unit length.
    is_constant = squared_distances < 1e-10
    scales = np.sqrt(weights / np.where(is_constant, 2, squared_distances))
    return JointMetric(scales, weights * ~is_constant)


def fit_group_weights(
    samples: list[tuple[list[Float32Array], TrainingTargets]],
) -> tuple[Float64Array, float]:
    """Maximize the marginal likelihood of a Gaussian process on each sample's groups and targets.

    Return the weight of each group, and the noise variance as a multiple of the signal's.
    """
    first_groups, first_targets = samples[0]
    group_count = len(first_groups)
    initial = np.log(np.append(np.full(group_count, 1 / group_count), INITIAL_NOISE))
    problems = [
        (_compute_group_distances(groups), _compute_centered_outputs(targets))
        for groups, targets in samples
        if np.ptp(targets.values)
    ]

    def compute_loss(log_parameters: Float64Array) -> tuple[float, Float64Array]:
        offsets = log_parameters - initial
        loss = float(PRIOR_STRENGTH / 2 * offsets @ offsets)
        gradient = PRIOR_STRENGTH * offsets
        for problem in problems:
            term, term_gradient = compute_likelihood_loss(log_parameters, *problem)
            loss += term
            gradient += term_gradient
        return loss, gradient

    bounds = np.log([WEIGHT_BOUNDS] * group_count + [NOISE_BOUNDS])
    options = {"maxfun": MAX_EVALUATIONS, "ftol": 1e-4}
    *weights, noise = np.exp(
        minimize(compute_loss, initial, jac=True, bounds=bounds, options=options).x
    )
    for index in range(1, group_count, 2):
        weights[index] = max(weights[index], MIN_FEATURE_WEIGHT * weights[index - 1])
    min_noise = MIN_CLASS_NOISE * sum(weights) if first_targets.n_classes else 0
    return np.array(weights), float(max(noise, min_noise))


def compute_likelihood_loss(
    log_parameters: Float64Array, group_distances: Float64Array, outputs: Float64Array
) -> tuple[float, Float64Array]:
    """Return the negative log marginal likelihood per output, and its gradient.

    The parameters are the weights of `group_distances`, shape (n_groups, n_rows, n_rows), and then
    the noise. The signal's variance is profiled out.
    """
    n_rows = len(outputs)
    parameters = np.exp(log_parameters)
    squared_distances = np.tensordot(parameters[:-1], group_distances, 1)
    covariance = compute_matern_covariances(squared_distances)
    covariance[np.diag_indices(n_rows)] += parameters[-1]
    inverse_factor = invert_cholesky(cholesky(covariance, check_finite=False))
    precision = inverse_factor @ inverse_factor.T
    dual_weights = precision @ outputs
    fit_term = (dual_weights * outputs).sum()
    loss = n_rows / 2 * np.log(fit_term) - np.log(inverse_factor.diagonal()).sum()
    covariance_gradient = (precision - n_rows / fit_term * (dual_weights @ dual_weights.T)) / 2
    distance_gradient = covariance_gradient * np.exp(-np.sqrt(squared_distances)) / -2
    weight_gradient = np.tensordot(group_distances, distance_gradient)
    return loss, np.append(weight_gradient, covariance_gradient.trace()) * parameters


def _compute_group_distances(groups: list[Float32Array]) -> Float64Array:
    """Return the squared distances in each group, relative to their mean."""
    scales = create_joint_metric(groups, np.ones(len(groups))).scales
    pairs = zip(groups, scales, strict=True)
    return np.array([scale**2 * compute_squared_distances(group, group) for group, scale in pairs])


def _compute_centered_outputs(targets: TrainingTargets) -> Float64Array:
    if not targets.n_classes:
        return targets.standardize_values()[:, None]
    indicators = encode_present_targets(targets)
    return indicators - indicators.mean(axis=0)
