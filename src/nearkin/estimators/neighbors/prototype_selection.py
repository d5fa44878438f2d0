"""Selection of prototypes: a subset on which the 1-NN rule classifies all rows correctly."""

import numpy as np

from nearkin.core.array_types import BoolArray, Float64Array, Int64Array, NumericArray
from nearkin.search.index import Index
from nearkin.search.metrics import Metric
from nearkin.search.results import get_query_indices

_HART_BLOCK_SIZE = 512
_ALL_ROWS = slice(None)


def select_prototypes(
    rows: NumericArray, labels: Int64Array, method: str, metric: Metric, n_jobs: int | None
) -> Int64Array:
    """Return the ascending indices of the prototypes. `method` is "fast" or "hart"."""
    prototypes = _PrototypeSet(rows, labels, metric, n_jobs)
    condense = _condense_fast if method == "fast" else _condense_hart
    condense(prototypes)
    return np.flatnonzero(prototypes.is_prototype)


class _PrototypeSet:
    """The prototypes so far, and each row's nearest one by (distance, row index), as predicted."""

    def __init__(
        self, rows: NumericArray, labels: Int64Array, metric: Metric, n_jobs: int | None
    ) -> None:
        self.rows = rows
        self.labels = labels
        self.metric = metric
        self.n_jobs = n_jobs
        self.is_prototype = np.zeros(len(rows), bool)
        self.nearest_distances = np.full(len(rows), np.inf)
        self.nearest_ids = np.full(len(rows), len(rows) - 1)

    def build_index(self, row_ids: Int64Array | slice) -> Index:
        return Index(self.rows[row_ids], self.metric, n_jobs=self.n_jobs)

    def split_by_class(self) -> list[Int64Array]:
        """Return the ascending row indices of each class."""
        order = np.argsort(self.labels, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.labels[order])) + 1)

    def add_prototypes(self, row_ids: Int64Array, updated_rows: slice = _ALL_ROWS) -> None:
        """Add `row_ids` to the set, and update the nearest prototype of `updated_rows` only."""
        row_ids = np.sort(row_ids)
        neighbors = self.build_index(row_ids).search(self.rows[updated_rows], 1)
        distances = neighbors.distances[:, 0]
        candidate_ids = row_ids[neighbors.indices[:, 0]]
        self.is_prototype[row_ids] = True
        is_nearer = self.is_nearer(updated_rows, distances, candidate_ids)
        np.copyto(self.nearest_distances[updated_rows], distances, where=is_nearer)
        np.copyto(self.nearest_ids[updated_rows], candidate_ids, where=is_nearer)

    def is_nearer(
        self, row_ids: Int64Array | slice, distances: Float64Array, candidate_ids: Int64Array
    ) -> BoolArray:
        """Return whether each candidate precedes the row's nearest prototype."""
        nearest_distances = self.nearest_distances[row_ids]
        wins_tie = (distances == nearest_distances) & (candidate_ids < self.nearest_ids[row_ids])
        return (distances < nearest_distances) | wins_tie

    def is_misclassified_by(
        self, row_ids: Int64Array | slice, distances: Float64Array, candidate_ids: Int64Array
    ) -> BoolArray:
        """Exclude rows that contradict a duplicate, because no prototype could correct them."""
        has_other_label = self.labels[candidate_ids] != self.labels[row_ids]
        return has_other_label & (distances > 0) & ~self.is_prototype[row_ids]

    def is_misclassified(self, row_ids: slice = _ALL_ROWS) -> BoolArray:
        return self.is_misclassified_by(
            row_ids, self.nearest_distances[row_ids], self.nearest_ids[row_ids]
        )


def _condense_fast(prototypes: _PrototypeSet) -> None:
    """In each iteration, add for every prototype the nearest row that it misclassifies."""
    central_ids = []
    for class_row_ids in prototypes.split_by_class():
        centroid = prototypes.rows[class_row_ids].mean(axis=0, keepdims=True, dtype=np.float64)
        position = prototypes.build_index(class_row_ids).search(centroid, 1).indices[0, 0]
        central_ids.append(class_row_ids[position])
    prototypes.add_prototypes(np.array(central_ids))
    while len(error_ids := np.flatnonzero(prototypes.is_misclassified())):
        error_ids = error_ids[np.argsort(prototypes.nearest_distances[error_ids], kind="stable")]
        first_positions = np.unique(prototypes.nearest_ids[error_ids], return_index=True)[1]
        prototypes.add_prototypes(error_ids[first_positions])


def _condense_hart(prototypes: _PrototypeSet) -> None:
    """Visit the rows in order and add each misclassified one, until a pass adds none."""
    prototype_ids = [int(class_row_ids[0]) for class_row_ids in prototypes.split_by_class()]
    # Blocks are updated lazily. This counts the prototypes that have been applied to each.
    applied_counts = dict.fromkeys(range(0, len(prototypes.rows), _HART_BLOCK_SIZE), 0)
    while min(applied_counts.values()) < len(prototype_ids):
        for start, applied_count in applied_counts.items():
            if applied_count < len(prototype_ids):
                block = slice(start, start + _HART_BLOCK_SIZE)
                prototypes.add_prototypes(np.array(prototype_ids[applied_count:]), block)
                applied_counts[start] = len(prototype_ids)
                prototype_ids += _select_block_prototypes(prototypes, block)


def _select_block_prototypes(prototypes: _PrototypeSet, block: slice) -> list[int]:
    """Return the rows of `block` that a sequential pass of Hart's rule would add."""
    is_misclassified = prototypes.is_misclassified(block)
    if not is_misclassified.any():
        return []
    # A row's prediction changes only if an earlier row, nearer than its prototype, is added.
    candidates = prototypes.build_index(block).within(
        prototypes.rows[block], prototypes.nearest_distances[block]
    )
    row_positions = get_query_indices(candidates)
    pairs = row_positions + block.start, candidates.distances, candidates.indices + block.start
    is_relevant = (candidates.indices < row_positions) & prototypes.is_nearer(*pairs)
    is_error = prototypes.is_misclassified_by(*pairs)[is_relevant]
    row_positions = row_positions[is_relevant]
    candidate_positions = candidates.indices[is_relevant]
    # A fixed-point iteration. A row depends only on earlier rows, so each step fixes another one.
    is_selected = is_misclassified
    while True:
        active_pairs = np.flatnonzero(is_selected[candidate_positions])
        nearest_pairs = active_pairs[np.diff(row_positions[active_pairs], prepend=-1) > 0]
        was_selected = is_selected
        is_selected = is_misclassified.copy()
        is_selected[row_positions[nearest_pairs]] = is_error[nearest_pairs]
        if np.array_equal(is_selected, was_selected):
            return (block.start + np.flatnonzero(is_selected)).tolist()
