"""The quantized space in which a device computes distances."""

from dataclasses import dataclass

import numpy as np
from sklearn.preprocessing import normalize

from nearkin.core.array_types import Float32Array, Float64Array, NumericArray
from nearkin.export.affine import AffineTransform, DeviceTransform, compose_transforms
from nearkin.export.errors import UnsupportedModelError
from nearkin.export.program import FLOAT_BYTES, Program, as_float32
from nearkin.kernels.distance import (
    Chebyshev,
    Cosine,
    Euclidean,
    Manhattan,
    MinkowskiPower,
    SquaredEuclidean,
)
from nearkin.search.metrics import Metric, Minkowski, resolve_metric

NUMBER_TYPES = ("uint8", "uint16", "float32")  # By increasing size.
MAX_MAGNITUDE = 1e15  # NK_MAX_MAGNITUDE
MAX_REDUCED_DISTANCE = 1e38  # Within the range of float32.
# With more components, the prefilter's margin might not cover the rounding error of float sums.
MAX_PREFILTER_COMPONENTS = 8192
POWF_STACK_BYTES = 128
_DEFINE_BY_P = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


@dataclass(frozen=True, kw_only=True, eq=False)
class DeviceMetric:
    """A metric as an affine transform, followed by an unweighted Minkowski distance."""

    transform: AffineTransform
    p: float
    is_squared: bool  # Whether the distance is the square of the Minkowski distance.
    is_normalized: bool  # Whether transformed points are scaled to unit length.

    @property
    def requires_sqrt(self) -> bool:
        """Whether the distance is the square root of the reduced distance."""
        return self.p == 2 and not self.is_squared

    def transform_rows(self, rows: Float64Array) -> NumericArray:
        """Return the points between which the unweighted Minkowski distance is taken."""
        points = self.transform.transform(rows)
        return _normalize_rows(points) if self.is_normalized else points


def convert_metric(metric: Metric, n_features: int) -> DeviceMetric:
    """Return the runtime's form of `metric`, or raise UnsupportedModelError."""
    resolved = resolve_metric(metric, n_features)
    kernel_metric = None if resolved is None else resolved.kernel_metric
    match kernel_metric:
        case Manhattan():
            p = 1.0
        case Euclidean() | SquaredEuclidean() | Cosine():
            p = 2.0
        case Chebyshev():
            p = np.inf
        case MinkowskiPower() if isinstance(metric, Minkowski):
            p = float(metric.p)
        case _:
            p = 0.0
    if resolved is None or p < 1:
        raise UnsupportedModelError(
            f"The C runtime has no metric {metric!r:.60}. Fit with a Minkowski, Mahalanobis, "
            'cosine or correlation distance; on binary features, "manhattan" ranks as "hamming" '
            "does."
        )
    if resolved.transform is None:
        transform = AffineTransform.from_scaling(n_features)
    else:  # For these metrics the transform is linear, so it maps the identity to its matrix.
        transform = AffineTransform.from_projection(resolved.transform(np.eye(n_features)))
    return DeviceMetric(
        transform=transform,
        p=p,
        is_squared=isinstance(kernel_metric, SquaredEuclidean | Cosine),
        is_normalized=isinstance(kernel_metric, Cosine),
    )


class QuantizedSpace:
    """The samples as codes of one dtype. Components share one scale, so distances keep their order.

    Components are sorted by decreasing variance. Only the first `n_stored_components` are stored,
    because every other code is zero.
    """

    def __init__(
        self,
        preprocessing: AffineTransform,
        metric: DeviceMetric,
        samples: Float64Array,
        number_type: str,
    ) -> None:
        self.preprocessing = preprocessing
        self.metric = metric
        self.number_type = number_type

        points = metric.transform_rows(samples)
        n_components = points.shape[1]
        if metric.is_normalized:
            is_zero = ~points.any(axis=1)
            if is_zero.any():
                # A zero vector is at cosine distance 1 from all others, as an orthogonal one is.
                points = np.column_stack([points, is_zero])

        origin, self.scale = _fit_grid(points, number_type)
        codes = (points - origin) * self.scale
        codes = (codes if number_type == "float32" else codes.round()).astype(number_type)
        self.component_order = np.argsort(-codes.var(axis=0, dtype=np.float64), kind="stable")
        self.n_stored_components = max(1, int(codes.any(axis=0).sum()))
        self.codes = codes[:, self.component_order]

        self._grid_origin: Float32Array | None
        if metric.is_normalized:  # The grid applies after normalization, so it cannot be folded in.
            self._grid_origin = as_float32(origin[self.component_order], "grid_origin")
            to_grid = AffineTransform.from_scaling(n_components)
        else:
            self._grid_origin = None
            to_grid = AffineTransform.from_scaling(n_components, origin, self.scale)
        permutation = AffineTransform.from_selection(n_components, self.component_order)
        to_codes = compose_transforms(metric.transform, to_grid, permutation)
        self.device_transform = DeviceTransform(compose_transforms(preprocessing, to_codes))

    @property
    def code_metric(self) -> Metric:
        """The metric between codes that equals nk_to_distance."""
        return "sqeuclidean" if self.metric.is_squared else Minkowski(self.metric.p)

    @property
    def distance_scale(self) -> float:
        """The ratio of a distance between codes to the estimator's distance."""
        exponent = 2 if self.metric.is_squared else 1
        return self.scale**exponent * (2 if self.metric.is_normalized else 1)

    def to_reduced_distance(self, distance: float) -> float:
        """Convert a distance between codes to the form that the runtime compares."""
        exponent = 2 if self.metric.requires_sqrt else 1
        return min(min(distance, MAX_REDUCED_DISTANCE) ** exponent, MAX_REDUCED_DISTANCE)

    def transform(self, X: NumericArray) -> Float32Array:
        """Emulate nk_transform_row on raw features."""
        points = np.nan_to_num(self.device_transform.transform(X))
        points = points.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        if self._grid_origin is None:
            return points
        return (_normalize_rows(points) - self._grid_origin) * np.float32(self.scale)

    def emit_metric(self, program: Program) -> None:
        """Add the transform, the distance and the collector to `program`."""
        self.device_transform.emit_code(program)
        if self.metric.p in _DEFINE_BY_P:
            program.defines[_DEFINE_BY_P[self.metric.p]] = True
        else:
            program.defines["minkowski_p"] = self.metric.p
            program.stack_array_bytes += POWF_STACK_BYTES
        program.defines["reduced_is_squared"] = self.metric.requires_sqrt
        if self._grid_origin is not None:
            program.add_float_array("grid_origin", self._grid_origin)
            program.defines["grid_scale"] = self.scale
        program.runtime_headers += ["nk_metric.h", "nk_top_k.h"]
        program.stack_array_bytes += FLOAT_BYTES * self.device_transform.n_components

    def emit_samples(self, program: Program) -> None:
        """Add the codes and their linear scan to `program`."""
        program.constant_arrays["samples"] = self.codes[:, : self.n_stored_components]
        program.defines["n_samples"] = len(self.codes)
        program.defines["n_stored_components"] = self.n_stored_components
        if (
            self.number_type == "uint8"
            and self.metric.p == 2
            and self.n_stored_components <= MAX_PREFILTER_COMPONENTS
        ):
            program.defines["prefilter"] = True
            program.runtime_headers.append("nk_int8.h")
            program.stack_array_bytes += 2 * self.n_stored_components  # The query's int16 codes.
        program.runtime_headers.append("nk_scan.h")


def _normalize_rows(points: NumericArray) -> NumericArray:
    """Scale rows to unit length. Dividing by the maximum first avoids overflow."""
    return normalize(normalize(points, "max"))


def _fit_grid(points: Float64Array, number_type: str) -> tuple[Float64Array, float]:
    """Return the origin and the scale. The scale is a power of two if that is lossless."""
    max_code = 255 if number_type == "uint8" else 65535
    extent = float(np.ptp(points, axis=0).max()) or float(np.abs(points).max()) or 1.0
    power_of_two_scale = float(2.0 ** np.floor(np.log2(max_code / extent)))
    if number_type == "float32":
        return np.quantile(points, 0.5, axis=0, method="lower"), power_of_two_scale
    origin = points.min(axis=0)
    is_lossy = ((points - origin) * power_of_two_scale % 1).any()
    return origin, max_code / extent if is_lossy else power_of_two_scale
