"""Estimation of the parameters of "seuclidean" and "mahalanobis" from the training rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nearkin.core.array_types import Float64Array
from nearkin.core.validation import is_sparse, validate_array
from nearkin.estimators.neighbors.metric_adapter import MetricLike, MetricParams

MAX_BLOCK_VALUES = 2**22


def estimate_missing_params(metric: MetricLike, params: MetricParams, rows: Any) -> MetricParams:
    """Return `params`, with `V` or `VI` estimated as in scikit-learn if `metric` lacks it."""
    if metric not in ("seuclidean", "mahalanobis") or params.keys() & {"V", "VI"}:
        return params
    if is_sparse(rows):
        raise ValueError(f"Metric {metric!r} not valid for sparse input. Pass X.toarray().")
    key = "V" if metric == "seuclidean" else "VI"
    if unsupported := params.keys() - {"p"}:
        raise ValueError(f"Metric {metric!r} takes {key!r}, not {min(unsupported)!r}.")
    n_samples, n_features = rows.shape

    def make_error(reason: str) -> ValueError:
        return ValueError(
            f"Cannot estimate {key} for metric {metric!r}: {reason}, or pass "
            f"metric_params={{{key!r}: ...}}."
        )

    min_samples = 2 if key == "V" else n_features + 1
    if n_samples < min_samples:
        raise make_error(f"n_samples={n_samples} is below {min_samples}. Add rows")
    mean = sum(block.sum(axis=0) for block in _iter_shifted_blocks(rows)) / n_samples
    deviations = (block - mean for block in _iter_shifted_blocks(rows))
    moments: Any = sum(
        (block**2).sum(axis=0) if key == "V" else block.T @ block for block in deviations
    ) / (n_samples - 1)
    variances = moments if key == "V" else moments.diagonal()
    if not variances.all():
        raise make_error(f"column {variances.argmin()} is constant. Drop it")
    if key == "V":
        return params | {key: variances}
    # The correlation matrix makes the rank independent of the columns' units.
    scales = np.outer(np.sqrt(variances), np.sqrt(variances))
    correlation = moments / scales
    if (rank := np.linalg.matrix_rank(correlation, hermitian=True)) < n_features:
        raise make_error(
            f"the covariance of the {n_features} columns has rank {rank}. Drop the collinear ones"
        )
    return params | {key: np.linalg.inv(correlation) / scales}


def _iter_shifted_blocks(rows: Any) -> Iterator[Float64Array]:
    """Yield validated blocks minus the first row, which makes a constant column exactly zero."""
    first_row = validate_array(rows[:1], "X")
    block_size = max(1, MAX_BLOCK_VALUES // rows.shape[1])
    for start in range(0, rows.shape[0], block_size):
        block = validate_array(rows[start : start + block_size], "X", first_row=start)
        yield np.subtract(block, first_row, dtype=np.float64)
