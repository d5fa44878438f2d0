"""Selection of features before the metric is learned, and of its axes afterward."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from sklearn.utils.extmath import randomized_svd

from nearkin.core.array_types import BoolArray, Float32Array, Float64Array, FloatArray, Int64Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.auto.targets import TrainingTargets
from nearkin.kernels.array_ops import add_matrix_product

MAX_SELECTED_FEATURES = 64
MAX_SELECTED_WITH_COMPONENTS = 32
MAX_COMPONENTS = 40
FIRST_COMPONENT_SCALE = 3.0  # Its initial scale, as a multiple of an ordinary feature's.
MAX_SAMPLE_ROWS = 4000
SATURATION_DISTANCE = 10.0  # A row that is this much farther away has a negligible softmax weight.
MIN_SIGNIFICANCE = 10.0  # Of relevance × n_samples, which is about 1 for noise.
# The scale that an axis needs in order to be retained, as a fraction of the largest.
MIN_AXIS_SCALE = 0.03
MIN_RELEVANT_AXIS_SCALE = 0.005


@stored_class("Reduction")
@dataclass(frozen=True, eq=False)
class FeatureReduction:
    """Outputs the selected features, and then principal components of the numeric features."""

    selected_features: Annotated[Int64Array, Stored("kept", shape=(None,))]
    # The inputs of the components. Empty unless the table has many numeric features.
    pca_features: Annotated[Int64Array, Stored("pooled", shape=("n_pca_features",))]
    # The minimum and the maximum of each of `pca_features`.
    pca_bounds: Annotated[Float64Array, Stored("bounds", shape=(2, "n_pca_features"))]
    components: Annotated[Float64Array, Stored("components", shape=("n_pca_features", None))]

    @property
    def output_count(self) -> int:
        """The number of columns that `transform` returns."""
        return len(self.selected_features) + self.components.shape[1]

    def transform(self, features: Float64Array) -> Float64Array:
        """Return the outputs, shape (n_rows, output_count)."""
        selected = features[:, self.selected_features]
        if not len(self.pca_features):
            return selected
        scores = np.zeros((len(features), self.components.shape[1]))
        normalized = _scale_to_unit_range(features[:, self.pca_features], self.pca_bounds)
        add_matrix_product(normalized, self.components, scores)
        return np.hstack([selected, scores])

    def attribute_to_features(self, output_values: Float64Array, n_features: int) -> Float64Array:
        """Distribute each output's value over the features that make it, shape (n_features,)."""
        selected_count = len(self.selected_features)
        feature_values = np.zeros(n_features)
        feature_values[self.pca_features] = self.components**2 @ output_values[selected_count:]
        feature_values[self.selected_features] += output_values[:selected_count]
        return feature_values


def fit_feature_reduction(
    features: Float64Array, scales: Float64Array, is_numeric: BoolArray, targets: TrainingTargets
) -> tuple[FeatureReduction, Float64Array]:
    """Return the reduction, and the initial scales of its outputs given those of `features`."""
    bounds = np.array([features.min(axis=0), features.max(axis=0)])
    usable = np.flatnonzero((bounds[1] > bounds[0]) & (scales > 0))
    sample = _scale_to_unit_range(features[:MAX_SAMPLE_ROWS, usable], bounds[:, usable])
    sample -= sample.mean(axis=0)
    relevance = _compute_univariate_relevance(sample, targets.take_rows(np.arange(len(sample))))
    by_relevance = np.argsort(-relevance, kind="stable")
    numeric = np.flatnonzero(is_numeric[usable])
    if len(numeric) <= MAX_SELECTED_FEATURES:
        selected = by_relevance[:MAX_SELECTED_FEATURES]
        pca_features = usable[:0]
        components = np.empty((0, 0))
        component_scales = np.empty(0)
    else:
        selected = by_relevance[:MAX_SELECTED_WITH_COMPONENTS]
        pca_features = usable[numeric]
        components, component_scales = _fit_components(sample[:, numeric])
    reduction = FeatureReduction(
        usable[selected], pca_features, bounds[:, pca_features], components
    )
    # A feature that is relevant on its own starts with a slightly larger scale.
    chance_level = 1 / len(sample)
    max_relevance = relevance.max(initial=0)
    relative_relevance = (relevance[selected] + chance_level) / (max_relevance + chance_level)
    selected_scales = scales[usable[selected]] * relative_relevance**0.15
    return reduction, np.concatenate([selected_scales, component_scales])


def select_axes(points: Float32Array, targets: TrainingTargets) -> Int64Array:
    """Return the axes whose learned scale is not negligible. A relevant axis may be smaller."""
    scales = np.sqrt((sample_axis_differences(points) ** 2).mean(axis=0))
    centered = points - points.mean(axis=0, dtype=np.float64)
    is_relevant = _compute_univariate_relevance(centered, targets) * len(points) > MIN_SIGNIFICANCE
    min_scales = np.where(is_relevant, MIN_RELEVANT_AXIS_SCALE, MIN_AXIS_SCALE)
    return np.flatnonzero(scales >= min_scales * scales.max())


def sample_axis_differences(points: FloatArray) -> FloatArray:
    """Return the absolute differences of random pairs of rows, shape (n_samples, n_axes).

    They saturate near a typical distance. Otherwise an axis that isolates a few rows would
    dominate all the others.
    """
    shuffled = points[np.random.default_rng(0).permutation(len(points))]
    differences = np.abs(shuffled - np.roll(shuffled, 1, axis=0))
    limit = max(SATURATION_DISTANCE, float(np.quantile(differences.sum(axis=1), 0.25)))
    return limit * np.tanh(differences / limit)


def _fit_components(centered: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the principal axes, shape (n_features, n_components), and their initial scales."""
    component_count = min(MAX_COMPONENTS, len(centered) - 1)
    _, singular_values, axes = randomized_svd(centered, component_count, n_iter=3, random_state=0)
    return axes.T.copy(), FIRST_COMPONENT_SCALE * singular_values / (singular_values[0] or 1)


def _scale_to_unit_range(features: Float64Array, bounds: Float64Array) -> Float64Array:
    """Clip and scale to [0, 1]. Standardizing would amplify features that are almost constant."""
    low, high = bounds
    return np.ascontiguousarray((np.clip(features, low, high) - low) / (high - low))


def _compute_univariate_relevance(centered: FloatArray, targets: TrainingTargets) -> Float64Array:
    """Estimate the fraction of the targets' variance that each feature explains on its own."""
    target_columns = targets.compute_centered_columns()
    deviations = np.maximum(np.abs(centered).mean(axis=0), np.finfo(float).tiny)
    saturated = np.tanh(centered / deviations / 2)
    explained_variances = []
    for basis in (saturated, np.abs(saturated)):  # A monotone relation, and a V-shaped one.
        centered_basis = basis - basis.mean(axis=0)
        # With two equally frequent values, the V-shaped basis is constant except for rounding.
        basis_variances = (centered_basis**2).sum(axis=0) + 1e-6
        covariances = target_columns.T @ centered_basis
        explained_variances.append((covariances**2).sum(axis=0) / basis_variances)
    return np.maximum(*explained_variances) / ((target_columns**2).sum() or 1)
