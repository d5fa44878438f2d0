"""The metrics that users name, and their reduction to a kernel metric on transformed rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin.core.array_types import Float64Array, NumericArray
from nearkin.core.buffers import as_read_only
from nearkin.core.errors import warn_user
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import validate_array
from nearkin.kernels.array_ops import add_matrix_product, is_all_finite
from nearkin.kernels.distance import (
    NO_NORMS,
    Chebyshev,
    Cosine,
    DenseRows,
    Euclidean,
    GreatCircle,
    Hamming,
    InnerProduct,
    KernelMetric,
    Manhattan,
    MinkowskiPower,
    SquaredEuclidean,
    compute_inverse_norms,
)
from nearkin.kernels.jit import bind_signature

_MINKOWSKI_POWERS = {
    "euclidean": 2,
    "l2": 2,
    "manhattan": 1,
    "cityblock": 1,
    "l1": 1,
    "chebyshev": math.inf,
    "infinity": math.inf,
}
METRIC_NAMES = (
    *_MINKOWSKI_POWERS,
    "sqeuclidean",
    "cosine",
    "correlation",
    "haversine",
    "hamming",
    "jaccard",
    "precomputed",
    "inner_product",
)
# The metrics that resolve to one of the kernels' `EUCLIDEAN_METRICS`.
EUCLIDEAN_METRIC_DESCRIPTION = (
    "euclidean, sqeuclidean, cosine, correlation, haversine and Mahalanobis distance"
)
_SPECIALIZED_POWERS: dict[float, KernelMetric] = {1: Manhattan(), 2: Euclidean()}
# From this power on, the root of any number of terms rounds to 1, which leaves the largest term.
_MIN_CHEBYSHEV_POWER = 2.0**60
_MIN_AMBIGUOUS_INTEGER = 2.0**53  # In float64, 2**53 + 1 rounds to it.
# Of latitude and longitude, with a margin for rounding to float32 or to a few decimals.
_MAX_RADIANS = np.array([[np.pi / 2], [2 * np.pi]]) + 0.01

type RowTransform = Callable[[NumericArray], NumericArray]


@stored_class("Minkowski")
@dataclass(frozen=True, eq=False)
class Minkowski:
    """The weighted Minkowski distance, `sum(weights * abs(a - b) ** p) ** (1 / p)`.

    Parameters
    ----------
    p : float, default=2
        The power, above 0. Infinity gives the Chebyshev distance.
    weights : array-like of shape (n_features,), optional
        A finite, nonnegative weight for each feature.

    Examples
    --------
    >>> from nearkin import Index, Minkowski
    >>> Index([[0, 0], [3, 4]], Minkowski(p=1, weights=[2, 1])).search([[0, 0]], k=2).distances
    array([[ 0., 10.]])
    """

    p: Annotated[float, Stored("p")] = 2
    weights: Annotated[NumericArray | Sequence[float] | None, Stored("weights")] = None

    def __post_init__(self) -> None:
        if not (isinstance(self.p, Real) and self.p > 0):
            raise ValueError(f"The Minkowski power p must be a number above 0, got {self.p!r}.")
        if self.weights is not None:
            weights = np.array(self.weights, np.float64)
            if weights.ndim != 1 or not np.all((weights >= 0) & np.isfinite(weights)):
                raise ValueError(
                    "Minkowski weights must be a 1-D array of finite numbers of 0 or more, "
                    f"got {weights!s:.60}."
                )
            object.__setattr__(self, "weights", weights)


@stored_class("Mahalanobis")
@dataclass(frozen=True, eq=False)
class Mahalanobis:
    """The Mahalanobis distance, `sqrt((a - b) @ inverse_covariance @ (a - b))`.

    Parameters
    ----------
    inverse_covariance : array-like of shape (n_features, n_features)
        A positive semi-definite matrix.

    Examples
    --------
    >>> from nearkin import Index, Mahalanobis
    >>> index = Index([[0, 0], [3, 0]], Mahalanobis([[4, 0], [0, 1]]))
    >>> index.search([[0, 0]], k=2).distances
    array([[0., 6.]])
    """

    inverse_covariance: Annotated[
        NumericArray | Sequence[Sequence[float]], Stored("inverse_covariance")
    ]

    def __post_init__(self) -> None:
        matrix = validate_array(self.inverse_covariance, "inverse_covariance")
        object.__setattr__(self, "inverse_covariance", matrix.astype(np.float64))


@stored_class("Pairwise")
@dataclass(frozen=True)
class Pairwise:
    """A custom metric that computes a block of distances in one call.

    Parameters
    ----------
    function : callable
        `function(queries, rows)` takes two float64 matrices, and returns their distances, shape
        (n_queries, n_rows). An index with such a function can be pickled, but not saved.

    Examples
    --------
    >>> from nearkin import Index, Pairwise
    >>> index = Index([[0.0], [1.0], [5.0]], Pairwise(lambda queries, rows: abs(queries - rows.T)))
    >>> index.search([[4.0]], k=1)
    Neighbors(distances=array([[1.]]), indices=array([[2]]))
    """

    function: Annotated[Callable[[Any, Any], ArrayLike], Stored("function")]


RowDistance = Callable[[Any, Any], float]
# A plain assignment, because stored-field declarations read the classes from it at run time.
Metric = str | Minkowski | Mahalanobis | Pairwise | RowDistance


@dataclass(frozen=True)
class TransformedMetric:
    """A metric as the kernels compute it: `kernel_metric` between transformed rows."""

    kernel_metric: KernelMetric
    transform: RowTransform | None = None
    check_values: Callable[[NumericArray], None] | None = None  # Of queries, in their own dtype.

    def transform_rows(self, X: NumericArray) -> DenseRows:
        """Return `X` as the rows of a kernel. Without a transform, they share its memory."""
        if self.transform is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                X = validate_array(self.transform(X), "The input, as the metric transforms it,")
        if isinstance(self.kernel_metric, InnerProduct):
            check_multipliable(X)
        if not isinstance(self.kernel_metric, Cosine):
            return DenseRows(X, NO_NORMS)
        inverse_norms = np.empty(len(X))
        compute_inverse_norms(X, np.zeros((1, X.shape[1])), inverse_norms)
        return DenseRows(X, inverse_norms)

    def transform_queries(self, X: NumericArray) -> DenseRows:
        """Return `X` as the queries of a kernel: float64, and normalized for cosine."""
        if self.check_values is not None:
            self.check_values(X)
        # Always a copy, because it is normalized in place, and a replay overwrites it.
        queries = self.transform_rows(np.array(X, np.float64, order="C"))
        values, inverse_norms = queries
        if len(inverse_norms):
            values *= inverse_norms[:, None]
        return queries

    def create_query_loader(self, queries: DenseRows) -> Callable[[NumericArray], bool]:
        """Return a function that overwrites `queries`, and returns whether its input is finite."""
        values, inverse_norms = queries
        is_finite = bind_signature(partial(is_all_finite, as_read_only(values.ravel()), NO_NORMS))

        def copy_queries(X: NumericArray) -> bool:
            values[...] = X
            return is_finite()

        def convert_queries(X: NumericArray) -> bool:
            if not np.isfinite(X).all():
                return False
            values[...], inverse_norms[...] = self.transform_queries(X)
            return True

        if self.transform or len(inverse_norms):
            return convert_queries
        if (check_values := self.check_values) is None:
            return copy_queries

        def copy_checked_queries(X: NumericArray) -> bool:
            if not copy_queries(X):
                return False
            check_values(X)
            return True

        return copy_checked_queries


def check_metric(metric: Metric) -> None:
    """Raise ValueError unless `metric` is a known name, a metric object or a function."""
    is_name = isinstance(metric, str) and metric in METRIC_NAMES
    if not (is_name or isinstance(metric, Minkowski | Mahalanobis | Pairwise) or callable(metric)):
        raise ValueError(
            f"Unknown metric {metric!r}. Use one of {', '.join(METRIC_NAMES)}, Minkowski(p, "
            "weights), Mahalanobis(inverse_covariance), or a function of two rows."
        )


def check_true_distance(metric: object, consumer: str) -> None:
    """Raise ValueError for the inner product. `consumer` names what requires a distance."""
    if metric == "inner_product":
        raise ValueError(
            f'{consumer} requires a true distance, and metric="inner_product" is not one: it can '
            'be negative, and a row need not be nearest to itself. Use metric="cosine", which '
            "ranks unit rows in the same order."
        )


def resolve_metric(metric: Metric, n_features: int) -> TransformedMetric | None:
    """Return the kernels' form of `metric`, or None if it is not a sum over features."""
    match metric:
        case str() if metric in _MINKOWSKI_POWERS:
            return _resolve_minkowski(_MINKOWSKI_POWERS[metric], None, n_features)
        case Minkowski():
            return _resolve_minkowski(float(metric.p), metric.weights, n_features)
        case Mahalanobis():
            factor = _factorize_precision(np.asarray(metric.inverse_covariance), n_features)
            return TransformedMetric(Euclidean(), partial(_project_rows, factor))
        case "sqeuclidean":
            return TransformedMetric(SquaredEuclidean(), _validate_squarable)
        case "cosine":
            return TransformedMetric(Cosine())
        case "correlation":
            return TransformedMetric(Cosine(), _center_rows)
        case "inner_product":
            return TransformedMetric(InnerProduct(), check_values=check_multipliable)
        case "haversine":
            if n_features != 2:
                raise ValueError(
                    "Haversine distance only valid in 2 dimensions, latitude and longitude in "
                    f"radians, but the input has {n_features} columns."
                )
            return TransformedMetric(GreatCircle(), _map_to_unit_sphere)
        case "hamming":
            return TransformedMetric(Hamming(n_features), check_values=_check_distinguishable)
    return None


def _resolve_minkowski(p: float, weights: ArrayLike | None, n_features: int) -> TransformedMetric:
    kernel_metric: KernelMetric
    if p >= _MIN_CHEBYSHEV_POWER:
        kernel_metric = Chebyshev()
    elif p in _SPECIALIZED_POWERS:
        kernel_metric = _SPECIALIZED_POWERS[p]
    else:
        kernel_metric = MinkowskiPower(float(p))
    if weights is None:
        return TransformedMetric(kernel_metric)
    weights = np.asarray(weights)
    if len(weights) != n_features:
        raise ValueError(f"There are {len(weights)} Minkowski weights for {n_features} columns.")
    scales = np.where(weights > 0, weights ** (1 / p), 0)
    return TransformedMetric(kernel_metric, partial(np.multiply, scales))


def _factorize_precision(matrix: Float64Array, n_features: int) -> Float64Array:
    """Return F with `F @ F.T == matrix`, which may be singular."""
    if matrix.shape != (n_features, n_features):
        raise ValueError(
            f"inverse_covariance must have shape {(n_features, n_features)}, got {matrix.shape}."
        )
    # A unit diagonal keeps the eigenvectors accurate when the features' scales differ widely.
    scales = np.sqrt(np.abs(matrix.diagonal()))
    scales[scales == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh((matrix + matrix.T) / 2 / scales / scales[:, None])
    if eigenvalues[0] < -1e-8 * abs(eigenvalues[-1]):
        raise ValueError("inverse_covariance must be positive semi-definite.")
    return np.ascontiguousarray(scales[:, None] * eigenvectors * np.sqrt(eigenvalues.clip(0)))


def _project_rows(factor: Float64Array, X: NumericArray) -> Float64Array:
    projected = np.zeros(X.shape)
    add_matrix_product(np.array(X, np.float64), factor, projected)
    return projected


def _is_squarable(magnitude: float) -> bool:
    return 1e-150 <= magnitude <= 1e150 or magnitude == 0


def check_multipliable(X: NumericArray) -> None:
    """Raise ValueError if inner products with `X` could overflow, or would all underflow."""
    if X.itemsize < 8 or not X.size:
        return
    max_magnitude = max(X.item(X.argmax()), -X.item(X.argmin()))
    if not _is_squarable(max_magnitude):
        raise ValueError(
            'metric="inner_product" requires a largest magnitude from 1e-150 to 1e150, so that '
            f"products fit in float64, got {max_magnitude:.0e}. Multiply all rows, or a query, by "
            "a positive constant: the neighbors stay the same."
        )


def _validate_squarable(X: NumericArray) -> NumericArray:
    """Return `X`, unless its squared distances would overflow or underflow."""
    max_magnitude = max(float(X.max()), -float(X.min()))
    if not _is_squarable(max_magnitude):
        raise ValueError(
            f"Squared distances between values of magnitude {max_magnitude:.0e} do not fit in "
            'float64. metric="euclidean" gives the same neighbors at any magnitude.'
        )
    return X


def _check_distinguishable(X: NumericArray) -> None:
    """Raise ValueError for a value that may be a rounded integer, and so equal another one.

    Floats are tested too, because a list or a frame of mixed types is converted before this. Only
    queries need the test: a large value in a row differs from every query that passes it.
    """
    if X.itemsize < 8:
        return
    for position in (X.argmax(), X.argmin()):  # They are faster than `max` and `min` on one row.
        if abs(value := X.item(position)) >= _MIN_AMBIGUOUS_INTEGER:
            raise ValueError(
                f'metric="hamming" requires magnitudes below 2**53, got {value:.6g} in column '
                f"{position % X.shape[1]}. Values are compared as float64, which rounds larger "
                "integers. Replace them with category codes, or split each into 32-bit columns."
            )


def _center_rows(X: NumericArray) -> Float64Array:
    # Subtracting the first value beforehand makes a constant row exactly zero.
    centered = np.subtract(X, X[:, :1], dtype=np.float64)
    centered -= centered.mean(axis=1, keepdims=True)
    return centered


def _map_to_unit_sphere(X: NumericArray) -> Float64Array:
    """Convert (latitude, longitude) in radians to Cartesian coordinates, shape (n_rows, 3)."""
    latitude, longitude = angles = np.array(X.T, np.float64, order="C")
    if np.count_nonzero(is_out_of_range := np.abs(angles) > _MAX_RADIANS):
        column, row = np.argwhere(is_out_of_range)[0]
        warn_user(
            'metric="haversine" requires (latitude, longitude) in radians, but column '
            f"{column} holds {angles[column, row]:.3g}, outside {('±π/2', '±2π')[column]}. "
            "Convert degrees with numpy.radians, and put the latitude first."
        )
    radius = np.cos(latitude)
    points = np.empty((len(X), 3))
    points[:, 0] = radius * np.cos(longitude)
    points[:, 1] = radius * np.sin(longitude)
    points[:, 2] = np.sin(latitude)
    return points
