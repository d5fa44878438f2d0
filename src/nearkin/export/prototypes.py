"""Export a ProtoNN classifier, whose parameters `fit` has already quantized."""

import math

import numpy as np

from nearkin.core.array_types import Float64Array, IntegerArray, LabelArray, NumericArray
from nearkin.estimators.protonn.kernels import INPUT_LIMIT, POINT_LIMIT
from nearkin.estimators.protonn.quantization import QuantizedPrototypes
from nearkin.export.affine import AffineTransform, DeviceTransform, compose_transforms
from nearkin.export.program import Program
from nearkin.export.validation import MIN_VALIDATION_ROWS, interpolate_rows

# The device skips a prototype whose weight is below 2**-12 times the maximum.
LOG2_WEIGHT_CUTOFF = 12
MAX_ENERGY_CUTOFF = 1 << 30  # Its sum with an energy must fit uint32.


class PrototypeExporter:
    """Quantized prototypes, behind the affine preprocessing of a pipeline."""

    def __init__(
        self, prototypes: QuantizedPrototypes, classes: LabelArray, preprocessing: AffineTransform
    ) -> None:
        self._prototypes = prototypes
        self._class_names = [str(label) for label in classes]
        self._preprocessing = preprocessing
        feature_indices = prototypes.feature_indices
        self._input_transform = compose_transforms(
            AffineTransform.from_selection(preprocessing.n_components, feature_indices),
            AffineTransform.from_scaling(
                len(feature_indices), prototypes.input_centers, prototypes.input_scales
            ),
        )
        self._device_transform = DeviceTransform(
            compose_transforms(preprocessing, self._input_transform)
        )

    def predict(self, raw_queries: NumericArray) -> IntegerArray:
        """Return the estimator's class indices."""
        return self._predict_classes(self._prototypes, self._preprocessing.transform(raw_queries))

    def predict_on_device(self, raw_queries: NumericArray) -> IntegerArray:
        """Return the device's class indices, for which the inputs are scaled in float32."""
        n_inputs = self._device_transform.n_components
        without_input_scaling = self._prototypes._replace(
            feature_indices=np.arange(n_inputs),
            input_centers=np.zeros(n_inputs),
            input_scales=np.ones(n_inputs),
        )
        inputs = np.nan_to_num(self._device_transform.transform(raw_queries))
        return self._predict_classes(without_input_scaling, inputs)

    def generate_queries(self) -> Float64Array:
        """Interpolate between preimages of the prototypes, because the model retains no rows."""
        prototypes = self._prototypes
        scales = np.where(prototypes.output_scales, prototypes.output_scales, 1)
        dot_products = (prototypes.points - prototypes.output_offsets.astype(float)) / scales
        preimages = dot_products @ np.linalg.pinv(prototypes.projection.T.astype(float))
        inputs, _ = interpolate_rows(preimages, MIN_VALIDATION_ROWS, np.random.default_rng(0))
        queries = self._input_transform.inverse_transform(inputs)
        return self._preprocessing.inverse_transform(queries)

    def build_program(self) -> Program:
        prototypes = self._prototypes
        n_classes = len(self._class_names)
        n_dimensions, n_inputs = prototypes.projection.shape
        class_sizes = np.bincount(prototypes.prototype_labels, minlength=n_classes)
        base2_gamma = prototypes.gamma / math.log(2)

        program = Program(
            method="ProtoNNClassifier",
            number_type="uint8",
            n_features=self._preprocessing.n_features,
            n_outputs=n_classes,
            class_names=self._class_names,
        )
        self._device_transform.emit_code(program)
        program.constant_arrays |= {
            "projection": prototypes.projection,
            "prototypes": prototypes.points,
            "penalties": prototypes.penalties,
        }
        program.add_float_array("projection_scales", prototypes.output_scales)
        program.add_float_array("projection_offsets", prototypes.output_offsets)
        program.add_index_array("class_end_offsets", class_sizes.cumsum())
        program.defines |= {
            "n_dimensions": n_dimensions,
            "max_input_code": INPUT_LIMIT,
            "max_point_code": POINT_LIMIT,
            "penalty_scale": prototypes.penalty_step,
            "gamma": base2_gamma,
            "energy_cutoff": math.ceil(min(LOG2_WEIGHT_CUTOFF / base2_gamma, MAX_ENERGY_CUTOFF)),
        }
        program.runtime_headers += ["nk_int8.h", "nk_protonn.h"]
        program.stack_array_bytes += 2 * (n_inputs + n_dimensions)  # Two arrays of int16.
        return program

    def _predict_classes(self, prototypes: QuantizedPrototypes, X: NumericArray) -> IntegerArray:
        X = np.ascontiguousarray(X, np.float64)
        return prototypes.compute_probabilities(X, len(self._class_names)).argmax(axis=1)
