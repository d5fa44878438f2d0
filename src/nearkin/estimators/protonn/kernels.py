"""ProtoNN inference. It must round at the same steps as the C runtime's nk_protonn.h."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import Float64Array, NumericArray
from nearkin.kernels.exponential import MAX_EXPONENT, compute_negative_exp
from nearkin.kernels.jit import fastmath_kernel, inline, kernel
from nearkin.kernels.simd import assume_nonnegative, maximum, minimum

if TYPE_CHECKING:
    from nearkin.estimators.protonn.quantization import QuantizedPrototypes

# The largest magnitudes of a quantized input and of a projected coordinate.
INPUT_LIMIT = 8191
POINT_LIMIT = 4096


class ProtoNNWorkspace(NamedTuple):
    """Scratch space for one row at a time, and the prototypes in the layout that vectorizes."""

    inputs: Float64Array  # Shape (n_inputs,).
    coordinates: Float64Array  # Shape (n_dimensions, n_prototypes).
    energies: Float64Array  # Shape (n_prototypes,): squared distance + penalty, and then weight.


@inline
def _clip_and_round(value: float, limit: int) -> float:
    """Clip to [-`limit`, `limit`], and round half up in float32 as the device does."""
    shifted = np.float32(minimum(maximum(value, -limit), limit)) + np.float32(limit + 0.5)
    return np.floor(shifted) - limit


@fastmath_kernel
def _compute_dot_product(inputs: Float64Array, codes: NDArray[np.int8]) -> float:
    total = 0.0
    for index in range(len(inputs)):
        total += inputs[index] * codes[index]  # Integers this small sum exactly in any order.
    return total


@kernel
def fill_class_weights(
    X: NumericArray,
    model: "QuantizedPrototypes",  # noqa: UP037  # Numba evaluates annotations at import.
    workspace: ProtoNNWorkspace,
    out: Float64Array,
) -> None:
    """Fill `out`, zeros of shape (n_rows, n_classes), with the sums of the prototypes' weights.

    The weights of a row are relative to its largest.
    """
    inputs, coordinates, energies = workspace
    labels = model.prototype_labels
    prototype_count = len(energies)
    for row_index, row in enumerate(X):
        for index in range(len(inputs)):
            inputs[index] = row[assume_nonnegative(model.feature_indices[index])]
        for index in range(len(inputs)):
            scaled = (inputs[index] - model.input_centers[index]) * model.input_scales[index]
            inputs[index] = _clip_and_round(scaled, INPUT_LIMIT)
        for prototype in range(prototype_count):
            energies[prototype] = np.float64(model.penalty_step) * model.penalties[prototype]
        for dimension, prototype_coordinates in enumerate(coordinates):
            product = np.float32(_compute_dot_product(inputs, model.projection[dimension]))
            projected = product * model.output_scales[dimension] + model.output_offsets[dimension]
            coordinate = _clip_and_round(projected, POINT_LIMIT)
            for prototype in range(prototype_count):
                energies[prototype] += (prototype_coordinates[prototype] - coordinate) ** 2
        min_energy = np.int64(2**62)
        for prototype in range(prototype_count):
            min_energy = min(min_energy, np.int64(energies[prototype]))
        for prototype in range(prototype_count):
            exponent = model.gamma * (energies[prototype] - min_energy)
            energies[prototype] = compute_negative_exp(exponent) if exponent < MAX_EXPONENT else 0.0
        class_weight = 0.0
        for prototype in range(prototype_count):
            class_weight += energies[prototype]
            if prototype + 1 == prototype_count or labels[prototype + 1] != labels[prototype]:
                out[row_index, labels[prototype]] = class_weight
                class_weight = 0.0
