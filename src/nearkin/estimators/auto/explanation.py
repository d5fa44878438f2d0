"""Explanation of a prediction by the training rows that it is a weighted sum of."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from nearkin.core.array_types import Float64Array, Int64Array, LabelArray
from nearkin.core.formatting import format_value
from nearkin.estimators.auto.ensemble import NeighborEnsemble

_MAX_PRINTED_NEIGHBORS = 3
_MAX_PRINTED_COLUMNS = 3


@dataclass(frozen=True)
class WeightedNeighbor:
    """A training row, and its weight in a prediction.

    Attributes
    ----------
    row : int
        The index of the row in the training table, from 0.
    weight : float
        Its weight in the prediction.
    target : float or label
        Its target.
    values : dict of str to object
        Its original values by column name, in descending order of importance. A missing value is
        None.

    Examples
    --------
    >>> from nearkin import AutoRegressor
    >>> model = AutoRegressor().fit([[size] for size in range(50)], range(0, 100, 2))
    >>> neighbor = model.explain([[20]])[0].neighbors[0]
    >>> neighbor.row, neighbor.target
    (20, 40.0)
    """

    row: int
    weight: float
    target: Hashable
    values: dict[str, object]

    def __str__(self) -> str:
        printed = list(self.values.items())[:_MAX_PRINTED_COLUMNS]
        values = ", ".join(
            f"{format_value(name)}={format_value(value, missing='empty')}"
            for name, value in printed
        )
        return f"row {self.row} ({values}) is {format_value(self.target)}, weight {self.weight:.2f}"


@dataclass(frozen=True)
class PredictionExplanation:
    """A prediction, and every training row that contributes to it, in descending order of weight.

    A predicted value is `weights @ targets`. A predicted class is the one whose rows have the
    largest total weight, after any `class_weight`.

    Attributes
    ----------
    prediction : float or label
        What `predict` returns for the query.
    neighbors : tuple of WeightedNeighbor
        The first few of `rows`, with their original values.
    rows : ndarray of shape (n_contributing_rows,)
        The indices of the rows in the training table.
    weights : ndarray of shape (n_contributing_rows,)
        Their weights, some of which may be negative. They sum to 1, or possibly to less with
        `class_weight`.
    targets : ndarray of shape (n_contributing_rows,)
        Their targets.

    Examples
    --------
    >>> from nearkin import AutoRegressor
    >>> model = AutoRegressor().fit([[size] for size in range(50)], range(0, 100, 2))
    >>> (explanation,) = model.explain([[20]])
    >>> round(explanation.prediction), round(explanation.weights @ explanation.targets)
    (40, 40)
    """

    prediction: Hashable
    neighbors: tuple[WeightedNeighbor, ...]
    rows: Int64Array = field(repr=False, compare=False)
    weights: Float64Array = field(repr=False, compare=False)
    targets: LabelArray = field(repr=False, compare=False)

    def __str__(self) -> str:
        neighbors = "; ".join(map(str, self.neighbors[:_MAX_PRINTED_NEIGHBORS]))
        return f"{format_value(self.prediction)}, from {len(self.rows):,} rows, led by: {neighbors}"


def explain_prediction(
    ensemble: NeighborEnsemble,
    prediction: Hashable,
    row_weights: csr_array,
    column_order: Int64Array,
    n_neighbors: int,
) -> PredictionExplanation:
    """Explain one query, whose row of `ensemble.compute_weights` is `row_weights`."""
    rows = row_weights.indices.astype(np.intp)
    weights = row_weights.data
    targets = ensemble.targets.values[rows]
    classes = ensemble.targets.classes
    class_weights = ensemble.targets.class_weights
    if classes is not None and class_weights is not None:
        if np.ptp(class_weights):
            weights = weights * class_weights[targets]
            weights /= np.bincount(targets, weights).clip(0).sum()
        targets = classes[targets]
    by_weight = np.argsort(-weights, kind="stable")
    rows = rows[by_weight]
    weights = weights[by_weight]
    targets = targets[by_weight]

    def describe_neighbor(row: int, weight: float, target: Hashable) -> WeightedNeighbor:
        items = list(ensemble.encoder.decode_row(ensemble.raw_columns, row).items())
        return WeightedNeighbor(row, weight, target, dict(items[column] for column in column_order))

    top_columns = (array[:n_neighbors].tolist() for array in (rows, weights, targets))
    neighbors = tuple(map(describe_neighbor, *top_columns, strict=True))
    return PredictionExplanation(prediction, neighbors, rows, weights, targets)
