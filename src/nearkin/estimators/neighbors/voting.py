"""Weights, votes and averages over the result of a k-NN or radius search.

Neighbor weights have the shape of `neighbors.indices`. None means uniform weights.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array, IntegerArray, NumericArray
from nearkin.estimators.neighbors.neighborhoods import split_by_query
from nearkin.estimators.neighbors.voting_kernels import (
    count_votes,
    find_majority_labels,
    sum_segments,
)
from nearkin.search.metrics import check_true_distance
from nearkin.search.results import (
    Neighbors,
    SearchResult,
    count_queries,
    get_offsets,
    get_query_indices,
)

# Maps distances to weights. After a radius search, both are object arrays of one array per query.
type WeightFunction = Callable[[NumericArray], Any]
# The type of the `weights` parameter.
type Weighting = str | WeightFunction | None

_UNIFORM_WEIGHTS = np.empty(0)  # The kernels' equivalent of None.


def check_weighting(weighting: Weighting, metric: object) -> None:
    """Raise ValueError if inverse distances are requested, and `metric` is not a distance."""
    if weighting == "distance":
        check_true_distance(metric, 'weights="distance"')


def compute_weights(
    neighbors: SearchResult, weighting: Weighting, sample_weight: Float64Array | None = None
) -> Float64Array | None:
    """Return the weight of each neighbor.

    If some of a query's neighbors have infinite weight, as exact matches do, only those count.
    """
    if weighting is None or weighting == "uniform":
        return None if sample_weight is None else sample_weight[neighbors.indices]
    if callable(weighting):
        weights = _apply_weight_function(weighting, neighbors)
    else:
        with np.errstate(divide="ignore", over="ignore"):
            weights = 1 / neighbors.distances
    if (is_infinite := np.isinf(weights)).any():
        has_infinite = sum_by_query(neighbors, is_infinite) > 0
        weights = np.where(has_infinite[get_query_indices(neighbors)], is_infinite, weights)
    if sample_weight is not None:
        weights = weights * sample_weight[neighbors.indices]
    if not (weights > 0).all():
        neighbor_counts = sum_by_query(neighbors, None)
        if neighbor_counts[sum_by_query(neighbors, weights) == 0].any():
            raise ValueError(
                "All neighbors of some sample is getting zero weights. Please modify 'weights' to "
                "avoid this case if you are using a user-defined function."
            )
    return weights


def _apply_weight_function(function: WeightFunction, neighbors: SearchResult) -> Float64Array:
    if isinstance(neighbors, Neighbors):
        weights = np.asarray(function(neighbors.distances), dtype=np.float64)
    else:
        weights_by_query = function(split_by_query(neighbors, neighbors.distances))
        weights = np.concatenate(list(weights_by_query)).astype(np.float64)
    if weights.shape != neighbors.distances.shape or np.isnan(weights).any():
        raise ValueError("The weights function must return one number, not NaN, per distance.")
    return weights


def sum_by_query(neighbors: SearchResult, values: NumericArray | None) -> NumericArray:
    """Return the sum of each query's `values`, or its neighbor count for None: (n_queries,)."""
    if values is None:
        return np.diff(get_offsets(neighbors))
    sums = np.empty(count_queries(neighbors))
    sum_segments(get_offsets(neighbors), _as_flat_float64(values), sums)
    return sums


def _as_flat_float64(values: NumericArray) -> Float64Array:
    return values.astype(np.float64, copy=False).ravel()


def _flatten_votes(
    neighbors: SearchResult, labels: IntegerArray, weights: Float64Array | None
) -> tuple[Int64Array, Int64Array, Float64Array]:
    """Return the `offsets`, `labels` and `weights` arguments of the voting kernels."""
    neighbor_labels = labels[neighbors.indices.ravel()].astype(np.intp, copy=False)
    flat_weights = _UNIFORM_WEIGHTS if weights is None else _as_flat_float64(weights)
    return get_offsets(neighbors), neighbor_labels, flat_weights


def compute_class_probabilities(
    neighbors: SearchResult, labels: IntegerArray, weights: Float64Array | None, n_classes: int
) -> Float64Array:
    """Return vote fractions, shape (n_queries, n_classes). A query with no neighbors gets zeros."""
    votes = np.zeros((count_queries(neighbors), n_classes))
    count_votes(*_flatten_votes(neighbors, labels, weights), votes)
    vote_totals = votes.sum(axis=1, keepdims=True)
    return np.divide(votes, vote_totals + (vote_totals == 0), out=votes)


def predict_majority_class(
    neighbors: SearchResult, labels: IntegerArray, weights: Float64Array | None, n_classes: int
) -> Int64Array:
    """Return the index of the class with the most votes, the lowest on a tie: (n_queries,)."""
    majority_labels = np.empty(count_queries(neighbors), np.intp)
    votes = np.zeros(n_classes)
    find_majority_labels(*_flatten_votes(neighbors, labels, weights), votes, majority_labels)
    return majority_labels


def average_targets(
    neighbors: SearchResult, targets: NumericArray, weights: Float64Array | None
) -> Float64Array:
    """Return weighted means, shape (n_queries, *targets.shape[1:]). No neighbors gives NaN."""
    if targets.ndim == 2:
        return np.column_stack(
            [average_targets(neighbors, column, weights) for column in targets.T]
        )
    values = targets[neighbors.indices]
    weighted_sums = sum_by_query(neighbors, values if weights is None else values * weights)
    weight_sums = sum_by_query(neighbors, weights)
    return weighted_sums / np.where(weight_sums, weight_sums, np.nan)
