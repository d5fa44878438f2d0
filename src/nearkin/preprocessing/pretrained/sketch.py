"""A count sketch: a fixed random projection that preserves distances approximately."""

from functools import cache

import numpy as np

from nearkin.core.array_types import Float32Array


def sketch_features(features: Float32Array, max_feature_count: int) -> Float32Array:
    """Reduce the last axis to at most `max_feature_count` sums of features with random signs."""
    feature_count = features.shape[-1]
    if feature_count <= max_feature_count:
        return features
    padding = [(0, 0)] * (features.ndim - 1) + [(0, -feature_count % max_feature_count)]
    signed = np.pad(features * _draw_signs(feature_count), padding)
    return signed.reshape(*features.shape[:-1], -1, max_feature_count).sum(axis=-2)


@cache
def _draw_signs(feature_count: int) -> Float32Array:
    # Saved models depend on these values, and NumPy never changes the stream of `RandomState`.
    return np.random.RandomState(0).choice([-1, 1], feature_count).astype(np.float32)
