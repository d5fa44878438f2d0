"""Conversion of scikit-learn's `metric`, `p` and `metric_params` to the arguments of `Index`."""

# Slow to import, and only uncommon metrics need them.
__lazy_modules__ = ["sklearn.metrics", "sklearn.metrics.pairwise", "sklearn.neighbors"]

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Protocol

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.metrics.pairwise import PAIRWISE_BOOLEAN_FUNCTIONS
from sklearn.neighbors import VALID_METRICS

from nearkin.core.array_types import Float64Array, NumericArray, SparseMatrix
from nearkin.core.errors import warn_user
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import is_sparse
from nearkin.kernels.pairwise_metrics import (
    BrayCurtis,
    Canberra,
    NanEuclidean,
    compute_distance_block,
)
from nearkin.search.algorithms import Algorithm
from nearkin.search.metrics import (
    METRIC_NAMES,
    Mahalanobis,
    Metric,
    Minkowski,
    Pairwise,
)


class SupportsPairwise(Protocol):
    """An object like scikit-learn's `DistanceMetric`."""

    def pairwise(self, X: NumericArray, Y: NumericArray, /) -> Float64Array: ...


type MetricLike = Metric | Callable[..., float] | SupportsPairwise
type MetricParams = dict[str, Any]
# Its arguments count the features that are true in both rows, true in exactly one, and present.
type _BooleanFormula = Callable[[Float64Array, Float64Array, int], Float64Array]

_MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_KERNEL_METRICS: dict[str, Canberra | BrayCurtis] = {
    "canberra": Canberra(),
    "braycurtis": BrayCurtis(),
}
_BOOLEAN_FORMULAS: dict[str, _BooleanFormula] = {
    "dice": lambda n_both, n_unequal, n_features: n_unequal / (2 * n_both + n_unequal),
    "rogerstanimoto": lambda _, n_unequal, n_features: 2 * n_unequal / (n_features + n_unequal),
    "russellrao": lambda n_both, _, n_features: (n_features - n_both) / n_features,
    "sokalsneath": lambda n_both, n_unequal, _: 2 * n_unequal / (n_both + 2 * n_unequal),
}


@stored_class("NamedDistance")
@dataclass(frozen=True)
class NamedDistance:
    """The pairwise distance function of a scikit-learn metric that `Index` does not implement."""

    name: Annotated[str, Stored("name")]
    params: Annotated[MetricParams, Stored("params")]

    def __call__(self, queries: NumericArray, rows: NumericArray) -> Float64Array:
        """Return shape (n_queries, n_rows). An undefined distance is infinite, so it sorts last."""
        distances = self._compute_distances(queries, rows)
        return np.fmin(distances, np.inf, out=distances)

    def _compute_distances(self, queries: NumericArray, rows: NumericArray) -> Float64Array:
        if self.name == "nan_euclidean":
            # From differences, because scikit-learn's dot products suffer cancellation.
            return compute_distance_block(
                NanEuclidean(), decode_missing_values(queries), decode_missing_values(rows)
            )
        if self.name in _KERNEL_METRICS and not self.params:
            return compute_distance_block(_KERNEL_METRICS[self.name], queries, rows)
        if self.name in _BOOLEAN_FORMULAS and not self.params:
            return _compute_boolean_distances(_BOOLEAN_FORMULAS[self.name], queries, rows)
        if self.name in PAIRWISE_BOOLEAN_FUNCTIONS:
            queries = queries != 0
            rows = rows != 0
        if self.name in VALID_METRICS["brute"]:
            return pairwise_distances(queries, rows, self.name, n_jobs=1, **self.params)
        return DistanceMetric.get_metric(self.name, **self.params).pairwise(queries, rows)

    def check_consistency(self) -> None:
        _check_metric_name(self.name)
        if self.name == "pyfunc":
            raise ValueError("Metric 'pyfunc' requires a function, which a file cannot store.")


def _check_metric_name(name: str) -> None:
    valid_names = set(METRIC_NAMES).union(*VALID_METRICS.values())
    if name not in valid_names:
        raise ValueError(f"Unknown metric {name!r}. Choose from {sorted(valid_names)}.")


def _compute_boolean_distances(
    formula: _BooleanFormula, queries: NumericArray, rows: NumericArray
) -> Float64Array:
    query_bits = (queries != 0).astype(float)
    row_bits = (rows != 0).astype(float)
    n_both = query_bits @ row_bits.T  # Sums of ones are exact in any order.
    n_unequal = query_bits.sum(axis=1)[:, None] + row_bits.sum(axis=1) - 2 * n_both
    with np.errstate(invalid="ignore"):
        return formula(n_both, n_unequal, rows.shape[1])


def encode_missing_values(rows: NumericArray | SparseMatrix) -> NumericArray:
    """Replace NaN, which `Index` rejects, by 0 and append its mask: (n_rows, 2 * n_features)."""
    values = rows.toarray() if is_sparse(rows) else np.asarray(rows)
    missing_mask = np.isnan(values)
    return np.hstack([np.where(missing_mask, 0, values), missing_mask])


def decode_missing_values(encoded_rows: NumericArray) -> Float64Array:
    """Invert `encode_missing_values`."""
    values, missing_mask = np.hsplit(encoded_rows, 2)
    return np.where(missing_mask, np.nan, values.astype(np.float64))


def resolve_effective_metric(
    metric: MetricLike, p: float | None, metric_params: MetricParams | None
) -> tuple[MetricLike, MetricParams]:
    """Return `effective_metric_` and `effective_metric_params_`."""
    params = dict(metric_params or {})
    if "p" in params and p is not None:
        warn_user(
            "Parameter p is found in metric_params. The corresponding parameter from __init__ is "
            "ignored.",
            SyntaxWarning,
        )
    if metric not in ("minkowski", "p"):
        return metric, params
    exponent = params.pop("p", 2 if p is None else p)
    weights = params.pop("w", None)
    if weights is None and exponent in _MINKOWSKI_NAMES:
        return _MINKOWSKI_NAMES[exponent], params
    return "minkowski", {**params, "p": exponent, "w": weights}


def to_index_metric(metric: MetricLike, params: MetricParams) -> Metric:
    """Convert an effective metric for `Index`, to a built-in metric wherever one exists."""
    if isinstance(metric, str):
        return _convert_metric_name(metric, params)
    if isinstance(metric, Minkowski | Mahalanobis | Pairwise):
        return metric
    if hasattr(metric, "pairwise"):
        return Pairwise(metric.pairwise)
    return partial(metric, **params) if params else metric


def _convert_metric_name(name: str, params: MetricParams) -> Metric:
    if name == "pyfunc":
        return _get_required_param(name, params, "func")
    if name == "minkowski":
        return Minkowski(params["p"], params["w"])
    if name == "seuclidean":
        variances = np.asarray(_get_required_param(name, params, "V"), dtype=np.float64)
        if not (variances > 0).all():
            raise ValueError(
                f"Metric 'seuclidean' requires variances V above 0, got min={variances.min()}."
            )
        return Minkowski(2, 1 / variances)
    if name == "mahalanobis":
        if "V" in params:
            return Mahalanobis(np.linalg.inv(params["V"]))
        return Mahalanobis(_get_required_param(name, params, "VI"))
    if name not in METRIC_NAMES:
        _check_metric_name(name)
        if name == "nan_euclidean" and (unsupported := params.keys() - {"p", "copy"}):
            raise ValueError(f"Metric 'nan_euclidean' takes no parameter {min(unsupported)!r}.")
        return Pairwise(NamedDistance(name, params))
    for key, value in params.items():
        if key != "p" and value is not None:
            raise ValueError(f"Metric {name!r} takes no parameter {key!r}. Try 'minkowski'.")
    return name


def _get_required_param(metric_name: str, params: MetricParams, key: str) -> Any:
    if key not in params:
        raise ValueError(f"Metric {metric_name!r} requires metric_params={{{key!r}: ...}}.")
    return params[key]


def to_index_algorithm(
    algorithm: Algorithm, metric: Metric, rows: NumericArray | SparseMatrix
) -> Algorithm:
    """Replace a tree that only scikit-learn has for `metric` by brute force: the same result."""
    function = getattr(metric, "function", metric)
    if issparse(rows) and isinstance(function, NamedDistance):
        raise ValueError(f"Metric {function.name!r} not valid for sparse input. Pass X.toarray().")
    if algorithm not in ("kd_tree", "ball_tree"):
        return algorithm
    if isinstance(metric, Minkowski) and metric.p < 1:
        raise ValueError(
            f'algorithm="{algorithm}" does not support 0 < p < 1 for the Minkowski metric. To '
            'resolve this problem either set p >= 1 or algorithm="brute".'
        )
    if issparse(rows):
        warn_user("cannot use tree with sparse input: using brute force")
        return "brute"
    if isinstance(function, NamedDistance):
        needs_brute_force = function.name in VALID_METRICS[algorithm]
    elif isinstance(metric, Pairwise):
        needs_brute_force = True
    else:
        needs_brute_force = algorithm == "ball_tree" and (
            callable(metric) or metric in ("jaccard", "hamming")
        )
    return "brute" if needs_brute_force else algorithm
