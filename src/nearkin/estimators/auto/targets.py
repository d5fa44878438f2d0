"""One interface to class labels and numeric targets.

An *estimate* is a row of class votes, shape (n_classes,), or of one value, shape (1,).
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from nearkin.core.array_types import Float64Array, IntegerArray, LabelArray, NumericArray
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_array, check_indices
from nearkin.estimators.labels import check_sorted_classes
from nearkin.estimators.neighbors.voting import average_targets, compute_class_probabilities
from nearkin.estimators.validation import validate_targets
from nearkin.search.results import Neighbors

DISPERSION_NEIGHBOR_COUNT = 24
MAX_INDICATOR_COLUMNS = 16


@stored_class("Answers")
@dataclass(frozen=True, eq=False)
class TrainingTargets:
    """The target of each training row. For regression, only `values` is set."""

    # Numeric targets, or indices into `classes`.
    values: Annotated[NumericArray, Stored("values", shape=(None,))]
    classes: Annotated[LabelArray | None, Stored("classes", shape=(None,))] = None
    class_weights: Annotated[Float64Array | None, Stored("class_weights", shape=(None,))] = None

    @property
    def n_classes(self) -> int:
        """The number of classes, or 0 for regression."""
        return 0 if self.classes is None else len(self.classes)

    def take_rows(self, rows: IntegerArray | slice) -> TrainingTargets:
        """Return the targets of `rows`, with the same classes."""
        return TrainingTargets(self.values[rows], self.classes, self.class_weights)

    def compute_sample_weight(self) -> Float64Array:
        """Return each row's class weight, or ones for regression."""
        if self.class_weights is None:
            return np.ones(len(self.values))
        return self.class_weights[self.values]

    def to_estimates(self) -> Float64Array:
        """Return the exact estimates: one-hot rows, or one column of values."""
        if self.n_classes:
            return (self.values[:, None] == np.arange(self.n_classes)).astype(np.float64)
        return self.values[:, None]

    def standardize_values(self) -> Float64Array:
        """Return numeric targets with mean 0 and variance 1, or unchanged if they are constant."""
        if not np.ptp(self.values):
            return self.values
        # Dividing by the range first keeps the squares from overflowing.
        scaled = (self.values - self.values.mean()) / np.ptp(self.values)
        return scaled / scaled.std()

    def compute_centered_columns(self) -> Float64Array:
        """Return the standardized values, or indicators of the most frequent classes, centered.

        The shape is (n_samples, n_columns), with at most `MAX_INDICATOR_COLUMNS` columns.
        """
        if self.n_classes:
            by_frequency = np.argsort(-np.bincount(self.values), kind="stable")
            column_count = 1 if len(by_frequency) == 2 else MAX_INDICATOR_COLUMNS
            columns = self.values[:, None] == by_frequency[:column_count]
        else:
            columns = self.standardize_values()[:, None]
        return columns - columns.mean(axis=0)

    def average_neighbors(self, neighbors: Neighbors, weights: Float64Array) -> Float64Array:
        """Return each query's estimate: the weighted mean of its neighbors' targets."""
        if self.n_classes:
            return compute_class_probabilities(neighbors, self.values, weights, self.n_classes)
        return average_targets(neighbors, self.values, weights)[:, None]

    def compute_dispersion(self, neighbors: Neighbors) -> Float64Array:
        """Return the mean absolute deviation of the nearest neighbors' values, for each query."""
        values = self.values[neighbors.indices[:, :DISPERSION_NEIGHBOR_COUNT]]
        return np.abs(values - values.mean(axis=1, keepdims=True)).mean(axis=1)

    def compute_error(self, estimates: Float64Array) -> float:
        """Return the Brier score, or the mean squared error in units of the targets' range."""
        if not self.n_classes:
            residuals = (estimates[:, 0] - self.values) / (np.ptp(self.values) or 1)
            return float((residuals**2).mean())
        probabilities = normalize_votes(estimates)
        squared_norms = np.einsum("ij,ij->i", probabilities, probabilities)
        true_probabilities = probabilities[np.arange(len(probabilities)), self.values]
        return float((squared_norms - 2 * true_probabilities + 1).mean())

    def compute_score(self, estimates: Float64Array) -> float:
        """Return the accuracy, or R², which is NaN for constant targets."""
        if self.n_classes:
            return float((estimates.argmax(axis=1) == self.values).mean())
        if not np.ptp(self.values):
            return np.nan
        mean_estimate = self.values.mean(keepdims=True)[:, None]
        return 1 - self.compute_error(estimates) / self.compute_error(mean_estimate)

    def check_consistency(self) -> None:
        """Raise ValueError unless these are numeric targets, or indices of weighted classes."""
        if self.classes is None:
            check_array(self.values, "values", (None,), np.float64)
        else:
            check_array(self.values, "values", (None,), "i")
            check_indices(self.values, "values", self.n_classes)
            check_array(self.class_weights, "class_weights", (self.n_classes,))
            check_sorted_classes(self.classes)


def normalize_votes(votes: Float64Array) -> Float64Array:
    """Scale each row to sum to 1, after clipping the negative votes that kriging can give."""
    votes = np.maximum(votes, 0)
    return votes / votes.sum(axis=1, keepdims=True)


def validate_target_column(y: ArrayLike, n_samples: int, *, numeric: bool = False) -> LabelArray:
    """Return `y` with shape (n_samples,). An error names the column, if `y` has a name."""
    try:
        return column_or_1d(validate_targets(y, n_samples, numeric=numeric), warn=True)
    except ValueError as error:
        if name := getattr(y, "name", None):
            raise ValueError(f'Target column "{name}": {error}') from None
        raise
