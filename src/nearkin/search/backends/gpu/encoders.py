"""Float16 codes, and thresholds with the margins that docs/exactness.md proves."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch

from nearkin.kernels.distance import (
    FLOAT64_MARGIN,
    MIN_NORMAL,
    ORTHOGONALITY_TOLERANCE,
    Cosine,
    Euclidean,
    InnerProduct,
    KernelMetric,
)
from nearkin.search.backends.gpu.bound_kernel import Codes, get_code_length
from nearkin.search.backends.gpu.distance_kernel import DeviceRows

MAX_CODE = 2.0**15
MIN_CODE = 2.0**-14  # Smaller values are subnormal in float16, and are flushed to zero.
# Relative. It covers the float64 subtraction, and rounding to float16 by way of float32.
ROUNDING_ERROR = 2.0**-11 + 2.0**-20
MAX_SCALE_EXPONENT = 1000
SAMPLE_SIZE = 1024


def _choose_scales(magnitudes: torch.Tensor, exponent: int) -> torch.Tensor:
    """Return the powers of two that bring `magnitudes` just below `2**exponent`."""
    exponents = (exponent - torch.frexp(magnitudes).exponent.long()).clamp(
        -MAX_SCALE_EXPONENT, MAX_SCALE_EXPONENT
    )
    return ((exponents + 1023) << 52).view(torch.float64)  # `pow` need not be exact.


class Encoder(ABC):
    """Encodes the rows of one block, and the queries that search it."""

    has_negative_distances: ClassVar[bool] = False

    def __init__(self, n_features: int) -> None:
        self._code_length = get_code_length(n_features)
        # Relative to the product of two norms. Tensor cores truncate each term that they add.
        self._accumulation_error = (self._code_length + 16) * 2.0**-22
        self._flush_error = MIN_CODE * math.sqrt(n_features)  # In a vector's norm.

    @abstractmethod
    def encode_rows(self, coordinates: torch.Tensor) -> Codes:
        """Encode rows from their float64 coordinates."""

    @abstractmethod
    def encode_queries(self, coordinates: torch.Tensor) -> tuple[Codes, torch.Tensor]:
        """Encode queries, and return also the value per query that `compute_thresholds` needs."""

    @abstractmethod
    def compute_thresholds(self, radii: torch.Tensor, query_factors: torch.Tensor) -> torch.Tensor:
        """Return, per query, a value that the bound of no row within its radius exceeds."""

    def _round_values(self, scaled: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the padded float16 codes of `scaled`, and their float64 norms."""
        values = torch.nn.functional.hardshrink(scaled, MIN_CODE).half()
        norms = torch.linalg.vector_norm(values, dim=1, dtype=torch.float64)
        return torch.nn.functional.pad(values, (0, self._code_length - values.shape[1])), norms


class EuclideanEncoder(Encoder):
    """Bounds half the squared distance between centered, scaled and clipped coordinates."""

    def __init__(self, metric: KernelMetric, rows: DeviceRows) -> None:
        super().__init__(rows.values.shape[1])
        self._metric = metric
        sample = rows.compute_coordinates(slice(None, None, len(rows.values) // SAMPLE_SIZE + 1))
        self._center = sample.median(dim=0).values
        extents = (sample - self._center).abs().amax(dim=1)
        # The median of the nonzero extents, so that neither outliers nor duplicates set the scale.
        typical_extent = extents.where(extents > 0, torch.nan).nanmedian().nan_to_num(1)
        self._scale = _choose_scales(typical_extent, 5)

    def encode_rows(self, coordinates: torch.Tensor) -> Codes:
        return self.encode_queries(coordinates)[0]

    def encode_queries(self, coordinates: torch.Tensor) -> tuple[Codes, torch.Tensor]:
        # Clipping lengthens no distance, so a value that would overflow still gives a lower bound.
        scaled = (coordinates - self._center).mul_(self._scale).clamp_(-MAX_CODE, MAX_CODE)
        values, norms = self._round_values(scaled)
        return Codes(values, (norms.square() * ((1 - self._accumulation_error) / 2)).float()), norms

    def compute_thresholds(self, radii: torch.Tensor, query_factors: torch.Tensor) -> torch.Tensor:
        scaled_radii = self._to_coordinate_radii(radii) * self._scale * (1 + FLOAT64_MARGIN)
        # A row within the radius is no longer than the query plus the radius.
        rounding_errors = (2 * query_factors + scaled_radii) * (ROUNDING_ERROR * (1 + 2.0**-10))
        return (scaled_radii + rounding_errors + 3 * self._flush_error).square() / 2

    def _to_coordinate_radii(self, radii: torch.Tensor) -> torch.Tensor:
        """Return at least the kernels' `to_coordinate_radius` of each of `radii`."""
        if isinstance(self._metric, Euclidean):
            return radii + MIN_NORMAL
        if isinstance(self._metric, Cosine):
            is_orthogonal = (radii - 1).abs() <= ORTHOGONALITY_TOLERANCE
            radii = 2 * radii.where(~is_orthogonal, 1 + ORTHOGONALITY_TOLERANCE)
        return (radii + MIN_NORMAL).sqrt()


class InnerProductEncoder(Encoder):
    """Bounds the negated inner product of a scaled row and a query of norm `MAX_CODE`."""

    has_negative_distances = True

    def __init__(self, rows: DeviceRows) -> None:
        super().__init__(rows.values.shape[1])
        self._scale = _choose_scales(torch.stack(rows.values.aminmax()).double().abs().max(), 15)

    def encode_rows(self, coordinates: torch.Tensor) -> Codes:
        values, norms = self._round_values(coordinates * self._scale)
        errors = (2.01 * ROUNDING_ERROR + self._accumulation_error) * norms + 2 * self._flush_error
        return Codes(values, (-MAX_CODE * errors).float())

    def encode_queries(self, coordinates: torch.Tensor) -> tuple[Codes, torch.Tensor]:
        # The norm is computed after scaling, so that it cannot underflow.
        scales = _choose_scales(coordinates.abs().amax(dim=1), 0)
        scaled = coordinates * scales[:, None]
        norms = torch.linalg.vector_norm(scaled, dim=1).clamp(min=0.5)
        values, _ = self._round_values(scaled * (MAX_CODE / norms)[:, None])
        return Codes(values, torch.zeros_like(norms).float()), scales * (MAX_CODE / norms)

    def compute_thresholds(self, radii: torch.Tensor, query_factors: torch.Tensor) -> torch.Tensor:
        return (radii + MIN_NORMAL) * query_factors * self._scale


def fit_encoder(metric: KernelMetric, rows: DeviceRows) -> Encoder:
    """Return the encoder of `rows` for `metric`."""
    if isinstance(metric, InnerProduct):
        return InnerProductEncoder(rows)
    return EuclideanEncoder(metric, rows)
