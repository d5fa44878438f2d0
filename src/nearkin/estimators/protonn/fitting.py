"""The steps from labeled rows to quantized prototypes: scale, allocate, train and quantize."""

import numpy as np

from nearkin.core.array_types import IntegerArray, LabelArray, NumericArray
from nearkin.estimators.protonn.budget import ByteBudget, allocate_prototypes, count_fixed_bytes
from nearkin.estimators.protonn.quantization import (
    CODES_PER_STD,
    QuantizedPrototypes,
    quantize_parameters,
)
from nearkin.estimators.protonn.scaling import select_scaling
from nearkin.estimators.protonn.training import train_parameters


def fit_prototypes(
    X: NumericArray,
    class_indices: IntegerArray,
    classes: LabelArray,
    max_bytes: int,
    random_state: np.random.RandomState,
) -> QuantizedPrototypes:
    """Fit the largest model within `max_bytes`. Some of `classes` may have no rows."""
    n_samples, n_features = X.shape
    order = random_state.permutation(n_samples)
    present_classes, labels, class_sizes = np.unique(
        class_indices[order], return_inverse=True, return_counts=True
    )
    is_varying = (X[0] != X).any(axis=0)
    feature_indices = np.flatnonzero(is_varying) if is_varying.any() else np.array([0])
    shuffled = X[np.ix_(order, feature_indices)].astype(np.float64, copy=False)
    scaling = select_scaling(shuffled, labels)
    inputs = scaling.transform(shuffled)
    input_means = inputs.mean(axis=0, dtype=np.float64)
    inputs -= input_means.astype(np.float32)

    budget = ByteBudget(max_bytes, count_fixed_bytes(classes), n_features, scaling.is_shared)
    shape = budget.select_shape(len(feature_indices), len(present_classes))
    prototype_counts = allocate_prototypes(budget.count_max_prototypes(shape), class_sizes)
    retained = np.arange(len(feature_indices))
    if shape.input_count < len(feature_indices):
        # Retain the inputs that contribute most to the projection of a fit on all of them.
        full_model = train_parameters(
            inputs, labels, shape.dimension_count, prototype_counts, random_state
        )
        importances = np.linalg.norm(full_model.projection, axis=1) * inputs.std(axis=0)
        retained = np.sort(np.argsort(-importances, kind="stable")[: shape.input_count])
    parameters = train_parameters(
        inputs[:, retained], labels, shape.dimension_count, prototype_counts, random_state
    )
    return quantize_parameters(
        parameters,
        prototype_labels=np.repeat(present_classes, prototype_counts),
        feature_indices=feature_indices[retained],
        input_centers=scaling.centers[retained],
        input_scales=CODES_PER_STD / scaling.stds[retained],
        input_means=input_means[retained],
    )
