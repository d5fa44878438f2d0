"""For each kind of search specification: its prediction in Python, and its code in the runtime."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from nearkin.core.array_types import BoolArray, Float32Array, Float64Array, NumericArray
from nearkin.estimators.export_spec import (
    ExportSpec,
    KNNNSpec,
    LocalOutlierFactorSpec,
    NeighborsClassifierSpec,
    NeighborSearchSpec,
    NeighborsRegressorSpec,
    SupervisedNeighborsSpec,
)
from nearkin.estimators.neighbors.voting import (
    average_targets,
    compute_weights,
    predict_majority_class,
    sum_by_query,
)
from nearkin.export.errors import UnsupportedModelError
from nearkin.export.program import FLOAT_BYTES, Program
from nearkin.export.quantization import MAX_MAGNITUDE, QuantizedSpace
from nearkin.search.results import Neighbors, SearchResult

# Predictions agree within this fraction of a score, or of the targets' standard deviation.
RELATIVE_TOLERANCE = 0.01
# A calibrated threshold is itself a score. With discrete features many rows have that score,
# and rounding in float32 must not flag them.
THRESHOLD_MARGIN = 1e-5
_FLOAT32_EPSILON = np.finfo(np.float32).eps
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class EstimatorAdapter[SpecT: NeighborSearchSpec](ABC):
    """The step from a query's neighbors to its prediction."""

    supports_loader: ClassVar[bool] = True
    class_names: list[str] | None = None
    n_outputs = 1
    n_targets = 1  # The floats that are stored with each sample.

    def __init__(self, spec: SpecT) -> None:
        self.spec = spec

    @abstractmethod
    def predict(self, neighbors: SearchResult, queries: NumericArray) -> NumericArray:
        """Return the estimator's predictions for preprocessed `queries`."""

    def predict_on_device(
        self, neighbors: SearchResult, raw_queries: NumericArray, space: QuantizedSpace
    ) -> NumericArray:
        """Emulate the device's predictions. Override it if `predict` reads its queries."""
        return self.predict(neighbors, raw_queries)

    @abstractmethod
    def compare_predictions(self, actual: NumericArray, expected: NumericArray) -> BoolArray:
        """Return whether each query's predictions agree, shape (n_queries,)."""

    @abstractmethod
    def compute_targets(self, space: QuantizedSpace) -> NumericArray:
        """Return the values to store with the samples, shape (n_samples, n_targets)."""

    @abstractmethod
    def emit_code(self, program: Program, space: QuantizedSpace) -> None:
        """Add the header that defines nk_predict_row, and the constants that it reads."""


class SupervisedAdapter[SpecT: SupervisedNeighborsSpec](EstimatorAdapter[SpecT]):
    """An estimator that votes or averages, and so can learn on the device."""

    def __init__(self, spec: SpecT) -> None:
        super().__init__(spec)
        if callable(spec.weights):
            raise UnsupportedModelError(
                'A weights function cannot be exported. Use weights="distance" or "uniform".'
            )
        if spec.sample_weight is not None and np.ptp(spec.sample_weight) > 0:
            raise UnsupportedModelError(
                "Sample weights cannot be exported. Fit without sample_weight."
            )

    @override
    def emit_code(self, program: Program, space: QuantizedSpace) -> None:
        program.defines["distance_weights"] = self.spec.weights == "distance"
        program.runtime_headers.append("nk_vote.h")


class ClassifierAdapter(SupervisedAdapter[NeighborsClassifierSpec]):
    """Predicts a class index, or -1 for an empty neighborhood."""

    def __init__(self, spec: NeighborsClassifierSpec) -> None:
        if len(spec.classes) > 1:
            raise ValueError(
                f"A classifier with several outputs cannot be exported, got {len(spec.classes)}. "
                "Fit and export one classifier per output."
            )
        super().__init__(spec)
        self.classes = spec.classes[0]
        self.class_names = [str(label) for label in self.classes]
        self.n_outputs = len(self.classes)

    @override
    def predict(self, neighbors: SearchResult, queries: NumericArray) -> NumericArray:
        weights = compute_weights(neighbors, self.spec.weights)
        class_indices = self.spec.class_indices[:, 0]
        predictions = predict_majority_class(neighbors, class_indices, weights, self.n_outputs)
        return np.where(sum_by_query(neighbors, None) > 0, predictions, -1)

    @override
    def compare_predictions(self, actual: NumericArray, expected: NumericArray) -> BoolArray:
        return actual == expected

    @override
    def compute_targets(self, space: QuantizedSpace) -> NumericArray:
        return self.spec.class_indices

    @override
    def emit_code(self, program: Program, space: QuantizedSpace) -> None:
        super().emit_code(program, space)
        if self.spec.outlier_labels:
            (label,) = self.spec.outlier_labels
            # Prefer the class's own text: the label 1 equals the class 1.0, but "1" is not "1.0".
            equal_classes = self.classes[self.classes == label]
            program.outlier_label = str(equal_classes[0] if len(equal_classes) else label)


class RegressorAdapter(SupervisedAdapter[NeighborsRegressorSpec]):
    """Predicts an array of shape (n_queries, n_outputs), with NaN for an empty neighborhood."""

    def __init__(self, spec: NeighborsRegressorSpec) -> None:
        super().__init__(spec)
        self._targets = spec.targets.reshape(len(spec.targets), -1)
        self.n_outputs = self._targets.shape[1]
        self.n_targets = self.n_outputs

    @override
    def predict(self, neighbors: SearchResult, queries: NumericArray) -> NumericArray:
        weights = compute_weights(neighbors, self.spec.weights)
        return average_targets(neighbors, self._targets, weights)

    @override
    def compare_predictions(self, actual: NumericArray, expected: NumericArray) -> BoolArray:
        tolerances = RELATIVE_TOLERANCE * self._targets.std(axis=0)
        is_close = np.isclose(actual, expected, _FLOAT32_EPSILON, tolerances, equal_nan=True)
        return is_close.all(axis=1)

    @override
    def compute_targets(self, space: QuantizedSpace) -> NumericArray:
        return self._targets


class DetectorAdapter[SpecT: NeighborSearchSpec](EstimatorAdapter[SpecT]):
    """Predicts an anomaly score. A score above `threshold`, if there is one, is flagged."""

    def __init__(self, spec: SpecT, threshold: float | None) -> None:
        super().__init__(spec)
        # The device's scores saturate at the same value.
        self.threshold = None if threshold is None else min(threshold, _FLOAT32_MAX)

    @override
    def compare_predictions(self, actual: NumericArray, expected: NumericArray) -> BoolArray:
        is_close = np.isclose(actual, expected, rtol=RELATIVE_TOLERANCE, atol=0)
        if self.threshold is None:
            return is_close
        return is_close & ((actual > self.threshold) == (expected > self.threshold))

    @override
    def emit_code(self, program: Program, space: QuantizedSpace) -> None:
        program.threshold = self.threshold


class LocalOutlierFactorAdapter(DetectorAdapter[LocalOutlierFactorSpec]):
    """Stores each sample's k-distance and local reachability density."""

    n_targets = 2

    @override
    def predict(self, neighbors: SearchResult, queries: NumericArray) -> NumericArray:
        assert isinstance(neighbors, Neighbors)
        return self.spec.compute_factors(neighbors)

    @override
    def compute_targets(self, space: QuantizedSpace) -> NumericArray:
        k_distances = self.spec.k_distances * space.distance_scale
        reachability_distances = self.spec.mean_reachability_distances * space.distance_scale
        densities = 1 / np.maximum(reachability_distances, 1 / MAX_MAGNITUDE)
        return np.column_stack([k_distances, densities])

    @override
    def emit_code(self, program: Program, space: QuantizedSpace) -> None:
        super().emit_code(program, space)
        program.runtime_headers.append("nk_lof.h")


class KNNNAdapter(DetectorAdapter[KNNNSpec]):
    """Stores each sample's unquantized features and whitening matrices in separate arrays."""

    supports_loader = False

    @cached_property
    def _whitening(self) -> list[Float64Array]:
        return self.spec.compute_whitening()

    @override
    def predict(self, neighbors: SearchResult, queries: NumericArray) -> NumericArray:
        return np.fmin(self.spec.compute_scores(queries, neighbors.indices), _FLOAT32_MAX)

    @override
    def predict_on_device(
        self, neighbors: SearchResult, raw_queries: NumericArray, space: QuantizedSpace
    ) -> NumericArray:
        # Whitening amplifies the rounding error of a difference, so subtract in float32.
        spec = self.spec
        origins = self._compute_origins(spec.index.points[neighbors.indices.ravel()], space)
        origins = origins.reshape(*neighbors.indices.shape, -1)
        with np.errstate(all="ignore"):
            rounded_differences = self._transform_features(raw_queries, space)[:, None] - origins
            differences = rounded_differences.astype(np.float64) / _get_feature_scale(space)
            constant_differences = np.abs(differences[..., spec.constant_features])
            changes_constant = (constant_differences > self._compute_tolerances()).any(axis=(1, 2))
            differences[..., spec.constant_features] = 0
            scores = np.zeros(len(raw_queries))
            for block, matrices in zip(spec.feature_blocks, self._whitening, strict=True):
                whitened = np.einsum(
                    "qkrc,qkc->qkr", matrices[neighbors.indices], differences[..., block]
                )
                block_scores = (np.abs(whitened) ** spec.p).mean(axis=2) ** (1 / spec.p)
                scores += block_scores.mean(axis=1) * len(block) / differences.shape[2]
        return np.where(changes_constant, _FLOAT32_MAX, np.fmin(scores, _FLOAT32_MAX))

    @override
    def compute_targets(self, space: QuantizedSpace) -> NumericArray:
        return np.zeros((len(self.spec.index), 1))

    @override
    def emit_code(self, program: Program, space: QuantizedSpace) -> None:
        super().emit_code(program, space)
        spec = self.spec
        feature_order = np.concatenate(spec.feature_blocks)
        block_size = len(spec.feature_blocks[0])
        scale = _get_feature_scale(space)
        # For p = 2 the matrices are lower triangular, and only that half is stored.
        whitening = np.hstack(
            [
                matrices[:, np.tri(len(block), dtype=bool) | (spec.p == 1)]
                for block, matrices in zip(spec.feature_blocks, self._whitening, strict=True)
            ]
        )
        tolerances = np.full(len(feature_order), -1.0)  # Negative for a feature that varies.
        tolerances[spec.constant_features] = self._compute_tolerances() * scale
        origins = self._compute_origins(spec.index.points, space)

        component_indices = np.argsort(space.component_order)
        program.add_index_array("block_components", component_indices[feature_order])
        program.add_float_array("origins", origins[:, feature_order])
        program.add_float_array("whitening", whitening / scale)
        program.add_float_array("tolerances", tolerances[feature_order])
        program.defines |= {
            "score_p": spec.p,
            "block_size": block_size,
            "n_block_features": len(feature_order),
            "whitening_stride": whitening.shape[1],
        }
        program.stack_array_bytes += FLOAT_BYTES * block_size
        program.runtime_headers.append("nk_knnn.h")

    def _transform_features(self, raw_rows: NumericArray, space: QuantizedSpace) -> Float32Array:
        """Emulate nk_transform_component, and restore the estimator's feature order."""
        component_indices = np.argsort(space.component_order)[: self.spec.index.n_features]
        return space.device_transform.transform(raw_rows)[:, component_indices]

    def _compute_origins(self, samples: NumericArray, space: QuantizedSpace) -> Float32Array:
        """Use the device's arithmetic, so that an equal query has a difference of exactly zero."""
        return self._transform_features(space.preprocessing.inverse_transform(samples), space)

    def _compute_tolerances(self) -> Float64Array:
        """Return the largest difference in each constant feature that is only rounding error."""
        constants = self.spec.index.points[0, self.spec.constant_features]
        return 4 * _FLOAT32_EPSILON * np.abs(constants)


def _get_feature_scale(space: QuantizedSpace) -> float:
    """Return the factor that is folded into nk_transform_component."""
    return 1.0 if space.metric.is_normalized else space.scale


type SearchAdapter = ClassifierAdapter | RegressorAdapter | LocalOutlierFactorAdapter | KNNNAdapter


def make_adapter(
    spec: ExportSpec | None, calibrated_threshold: float | None = None
) -> SearchAdapter | None:
    """Return the adapter for `spec`, or None if the estimator does not predict by a search."""
    threshold = None
    if calibrated_threshold is not None:
        threshold = calibrated_threshold * (1 + THRESHOLD_MARGIN)
    match spec:
        case NeighborsClassifierSpec():
            return ClassifierAdapter(spec)
        case NeighborsRegressorSpec():
            return RegressorAdapter(spec)
        case LocalOutlierFactorSpec():
            return LocalOutlierFactorAdapter(
                spec, spec.threshold if threshold is None else threshold
            )
        case KNNNSpec():
            return KNNNAdapter(spec, threshold)
    return None
