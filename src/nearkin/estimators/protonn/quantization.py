"""ProtoNN's parameters, quantized to the bytes that a device holds."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array, NumericArray
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_indices, check_type
from nearkin.estimators.protonn.kernels import ProtoNNWorkspace, fill_class_weights
from nearkin.estimators.protonn.training import ProtoNNParameters

CODES_PER_STD = 256  # The quantization levels in one standard deviation of an input.
_MAX_PENALTY_STEP = 1 << 22


@stored_class("Prototypes")
class QuantizedPrototypes(NamedTuple):
    """A quantized ProtoNN model, which evaluates a row as follows.

        inputs = round((row[feature_indices] - input_centers) * input_scales)
        point = round(projection @ inputs * output_scales + output_offsets)
        weights = exp(-gamma * (|points - point|² + penalty_step * penalties))

    Each prototype adds its weight to its class. The prototypes are sorted by class.
    """

    feature_indices: Annotated[Int64Array, Stored("columns", shape=("n_inputs",))]
    input_centers: Annotated[Float64Array, Stored("centres", shape=("n_inputs",))]
    input_scales: Annotated[Float64Array, Stored("gains", shape=("n_inputs",))]
    projection: Annotated[
        NDArray[np.int8], Stored("projection", shape=("n_dimensions", "n_inputs"))
    ]
    output_scales: Annotated[Float32Array, Stored("scales", shape=("n_dimensions",))]
    output_offsets: Annotated[Float32Array, Stored("shifts", shape=("n_dimensions",))]
    points: Annotated[NDArray[np.uint8], Stored("points", shape=("n_prototypes", "n_dimensions"))]
    penalties: Annotated[NDArray[np.uint8], Stored("penalties", shape=("n_prototypes",))]
    prototype_labels: Annotated[Int64Array, Stored("owners", shape=("n_prototypes",))]
    penalty_step: Annotated[int, Stored("penalty_step")]
    gamma: Annotated[float, Stored("sharpness")]

    def compute_probabilities(self, X: NumericArray, n_classes: int) -> Float64Array:
        """Return each class's fraction of the weight, shape (n_samples, n_classes)."""
        workspace = ProtoNNWorkspace(
            np.empty(len(self.feature_indices)),
            np.array(self.points.T, np.float64, order="C"),
            np.empty(len(self.points)),
        )
        class_weights = np.zeros((len(X), n_classes))
        fill_class_weights(X, self, workspace, class_weights)
        return class_weights / class_weights.sum(axis=1, keepdims=True)

    def check_consistency(self) -> None:
        """Raise ValueError unless the values are those that the kernel and the device assume."""
        check_indices(np.array([self.penalty_step]), "penalty_step", _MAX_PENALTY_STEP + 1)
        check_type(self.gamma, "sharpness", float)
        if not 0 < self.gamma < np.inf:
            raise ValueError(f"sharpness must be finite and above 0, got {self.gamma}.")
        if not (self.projection.size and self.points.size):
            raise ValueError(
                "projection and points must not be empty, got shapes "
                f"{self.projection.shape} and {self.points.shape}."
            )
        if (np.diff(self.prototype_labels) < 0).any():
            raise ValueError("owners must be sorted, so that each class's prototypes are adjacent.")


def quantize_parameters(
    parameters: ProtoNNParameters,
    *,
    prototype_labels: Int64Array,
    feature_indices: Int64Array,
    input_centers: Float64Array,
    input_scales: Float64Array,
    input_means: Float64Array,
) -> QuantizedPrototypes:
    """Quantize `parameters`, which were trained on `inputs / CODES_PER_STD - input_means`."""
    projection = parameters.projection.astype(np.float64)
    points = parameters.points.astype(np.float64)
    log_weights = parameters.log_weights.astype(np.float64)
    # All dimensions share one step, so that distances are only rescaled.
    point_step = (np.ptp(points, axis=0).max() or 1.0) / 255
    point_origin = points.min(axis=0)
    projection_steps = np.maximum(np.abs(projection).max(axis=0), np.finfo(np.float32).tiny) / 127
    projection_codes = np.round(projection / projection_steps)
    projected_means = input_means @ projection_codes * projection_steps
    penalties = (log_weights.max() - log_weights) / point_step**2
    penalty_step = int(np.clip(np.ceil(penalties.max() / 255), 1, _MAX_PENALTY_STEP))
    return QuantizedPrototypes(
        feature_indices=feature_indices,
        input_centers=input_centers,
        input_scales=input_scales,
        projection=np.ascontiguousarray(projection_codes.T, dtype=np.int8),
        output_scales=(projection_steps / (CODES_PER_STD * point_step)).astype(np.float32),
        output_offsets=(-(projected_means + point_origin) / point_step).astype(np.float32),
        points=np.round((points - point_origin) / point_step).astype(np.uint8),
        penalties=np.round(penalties / penalty_step).clip(0, 255).astype(np.uint8),
        prototype_labels=prototype_labels,
        penalty_step=penalty_step,
        gamma=float(point_step**2),
    )
