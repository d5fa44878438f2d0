"""Kernels that sum and vote over each query's neighbors, always from the nearest outward.

The neighbors of query `i` are `offsets[i]:offsets[i + 1]`. Empty `weights` mean a weight of 1 each.
"""

from typing import Any

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.simd import maximum


@kernel
def sum_segments(offsets: Int64Array, values: Float64Array, sums: Float64Array) -> None:
    """Write the sum of each query's `values` to `sums`, shape (n_queries,)."""
    for query_index in range(len(sums)):
        segment_sum = 0.0
        for value in values[offsets[query_index] : offsets[query_index + 1]]:
            segment_sum += value
        sums[query_index] = segment_sum


@inline
def _add_votes(
    start: int, stop: int, labels: Int64Array, weights: Float64Array, votes: Float64Array
) -> None:
    for position in range(start, stop):
        votes[labels[position]] += weights[position] if len(weights) else 1.0


@inline
def _update_argmax(
    best_label: int, best_votes: float, label: int, label_votes: float
) -> tuple[Any, float]:
    """Return the class with more votes, the lower on a tie. A branch would be unpredictable."""
    is_better = (label_votes > best_votes) | ((label_votes == best_votes) & (label < best_label))
    selected_label = best_label ^ ((best_label ^ label) & -np.intp(is_better))
    return selected_label, maximum(label_votes, best_votes)


@kernel
def count_votes(
    offsets: Int64Array, labels: Int64Array, weights: Float64Array, votes: Float64Array
) -> None:
    """Add each neighbor's weight to `votes`, shape (n_queries, n_classes)."""
    for query_index in range(len(votes)):
        start = offsets[query_index]
        stop = offsets[query_index + 1]
        _add_votes(start, stop, labels, weights, votes[query_index])


@kernel
def find_majority_labels(
    offsets: Int64Array,
    labels: Int64Array,
    weights: Float64Array,
    votes: Float64Array,
    majority_labels: Int64Array,
) -> None:
    """Write each query's majority class. `votes` is a zeroed buffer of shape (n_classes,)."""
    for query_index in range(len(majority_labels)):
        start = offsets[query_index]
        stop = offsets[query_index + 1]
        _add_votes(start, stop, labels, weights, votes)
        best_label = np.intp(0)
        best_votes = -np.inf
        for label in labels[start:stop]:
            best_label, best_votes = _update_argmax(best_label, best_votes, label, votes[label])
        for label in labels[start:stop]:
            votes[label] = 0
        majority_labels[query_index] = best_label


@kernel
def find_running_majority_labels(
    labels: Int64Array, weights: Float64Array, votes: Float64Array, majority_labels: Int64Array
) -> None:
    """Write the majority class after each successive neighbor.

    `votes` is a zeroed buffer of shape (n_classes,). The others are (n_queries, n_neighbors).
    """
    for query_index in range(len(labels)):
        best_label = np.intp(0)
        best_votes = 0.0
        for rank in range(labels.shape[1]):
            # Only the class that received this vote can become the new majority.
            label = labels[query_index, rank]
            votes[label] += weights[query_index, rank]
            best_label, best_votes = _update_argmax(best_label, best_votes, label, votes[label])
            majority_labels[query_index, rank] = best_label
        for label in labels[query_index]:
            votes[label] = 0
