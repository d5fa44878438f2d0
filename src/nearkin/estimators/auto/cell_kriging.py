"""Kriging with stored dual weights, on overlapping cells of up to a thousand rows.

A query uses the cell with the nearest centroid. So the cost of fitting is linear in the rows, and
a prediction is a weighted sum of a bounded number of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dtrtri
from scipy.sparse import csr_array

from nearkin.core.array_types import Float32Array, Float64Array, FloatArray, Int64Array
from nearkin.core.parallel import map_in_threads
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_dimensions, check_indices
from nearkin.estimators.auto.targets import TrainingTargets

CELL_SIZE = 1000
MAX_CELL_SIZE = 1200  # After `partial_fit`, or if there is only one cell.
ROWS_PER_CENTROID = 400
CANDIDATE_CELL_COUNT = 8  # The nearest cells of a row, which it may join.
K_MEANS_ITERATIONS = 5
BATCH_SIZE = 4096


@stored_class("KrigingCell", since=3)
@dataclass(frozen=True, eq=False)
class KrigingCell:
    """A Gaussian process on some rows. It has an output for each class among them, or just one."""

    positions: Annotated[Int64Array, Stored("positions", shape=("n_rows",))]  # The central first.
    mean: Annotated[Float64Array, Stored("mean", shape=("n_outputs",))]
    dual_weights: Annotated[Float64Array, Stored("dual_weights", shape=("n_rows", "n_outputs"))]


@stored_class("CellKriging", since=3)
@dataclass(frozen=True, eq=False)
class CellKriging:
    """The cells of an index's rows. Each method takes their `points` and `targets`, by position."""

    centroids: Annotated[Float32Array, Stored("centroids", shape=("cell_count", None))]
    cells: Annotated[tuple[KrigingCell, ...], Stored("cells")]
    noise: Annotated[float, Stored("noise")]

    @property
    def cell_count(self) -> int:
        return len(self.cells)

    def compute_estimates(
        self, points: Float32Array, targets: TrainingTargets, queries: Float32Array
    ) -> Float64Array:
        """Return the estimates, shape (n_queries, n_outputs)."""
        estimates = np.zeros((len(queries), max(1, targets.n_classes)))
        for cell, rows, covariances in self._iter_covariances(points, queries):
            outputs = _list_outputs(targets.take_rows(cell.positions))
            estimates[np.ix_(rows, outputs)] = cell.mean + covariances @ cell.dual_weights
        return estimates

    def compute_weights(
        self, points: Float32Array, queries: Float32Array
    ) -> tuple[Int64Array, Float64Array]:
        """Return positions, and their weights in the same estimates. Rows are padded with zeros."""
        shape = len(queries), max(len(cell.positions) for cell in self.cells)
        positions = np.zeros(shape, np.int64)
        weights = np.zeros(shape)
        for cell, rows, covariances in self._iter_covariances(points, queries):
            size = len(cell.positions)
            factor = _factorize_covariance(points[cell.positions], self.noise)
            solved = cho_solve((factor, False), covariances.T, check_finite=False).T
            positions[rows, :size] = cell.positions
            weights[rows, :size] = solved + (1 - solved.sum(axis=1, keepdims=True)) / size
        return positions, weights

    def append_rows(
        self, points: Float32Array, targets: TrainingTargets, added_count: int
    ) -> CellKriging:
        """Add each of the last rows to its nearest cell. A full cell drops peripheral rows."""
        added = np.arange(len(points) - added_count, len(points))
        cell_indices = _find_nearest_cells(points[added], self.centroids, 1)[0][:, 0]
        cells = list(self.cells)
        for index in np.unique(cell_indices):
            members = added[cell_indices == index][-MAX_CELL_SIZE // 2 :]
            positions = np.append(members, cells[index].positions)
            cells[index], _ = _solve_cell(points, targets, positions[:MAX_CELL_SIZE], self.noise)
        return replace(self, cells=tuple(cells))

    def check_rows(self, points: Float32Array, targets: TrainingTargets) -> None:
        """Raise ValueError unless the cells can be those of `points` and `targets`."""
        check_dimensions(self.centroids.shape, "centroids", (None, points.shape[1]))
        if not self.cells or not self.noise > 0:
            raise ValueError(f"cells must not be empty, and noise must be > 0, got {self.noise}.")
        for cell in self.cells:
            if not 0 < len(cell.positions) <= MAX_CELL_SIZE:
                raise ValueError(f"positions must have 1 to {MAX_CELL_SIZE} items.")
            check_indices(cell.positions, "positions", len(points))
            outputs = _list_outputs(targets.take_rows(cell.positions))
            check_dimensions(cell.mean.shape, "mean", outputs.shape)

    def _iter_covariances(
        self, points: Float32Array, queries: Float32Array
    ) -> Iterator[tuple[KrigingCell, Int64Array, Float64Array]]:
        """Yield each cell that has queries, their indices, and their covariances with its rows."""
        cell_indices = _find_nearest_cells(queries, self.centroids, 1)[0][:, 0]
        for index in np.unique(cell_indices):
            cell = self.cells[index]
            rows = np.flatnonzero(cell_indices == index)
            squared_distances = compute_squared_distances(queries[rows], points[cell.positions])
            yield cell, rows, compute_matern_covariances(squared_distances)


def fit_cell_kriging(
    points: Float32Array,
    targets: TrainingTargets,
    noise: float,
    held_out: Int64Array,
    thread_count: int,
) -> tuple[CellKriging, Float64Array]:
    """Fit on rows in random order. Also return the leave-one-out estimates of `held_out`."""
    centroids, cell_positions = _split_cells(points)
    results = map_in_threads(
        lambda positions: _solve_cell(points, targets, positions, noise),
        cell_positions,
        thread_count,
    )
    kriging = CellKriging(centroids, tuple(cell for cell, _ in results), noise)
    estimates = kriging.compute_estimates(points, targets, points[held_out])
    cell_indices = _find_nearest_cells(points[held_out], centroids, 1)[0][:, 0]
    for index, (cell, leave_one_out) in enumerate(results):
        rows = np.flatnonzero(cell_indices == index)
        _, shared, members = np.intersect1d(held_out[rows], cell.positions, return_indices=True)
        outputs = _list_outputs(targets.take_rows(cell.positions))
        estimates[np.ix_(rows[shared], outputs)] = leave_one_out[members]
    return kriging, estimates


def compute_squared_distances(left: FloatArray, right: FloatArray) -> Float64Array:
    """Return the squared Euclidean distances, shape (len(left), len(right))."""
    is_symmetric = left is right
    origin = right[0].astype(np.float64)  # A common offset would cancel digits.
    left = left - origin
    right = left if is_symmetric else right - origin  # NumPy then computes half of the product.
    squared_distances = left @ right.T
    squared_distances *= -2
    squared_distances += np.einsum("ij,ij->i", left, left)[:, None]
    squared_distances += np.einsum("ij,ij->i", right, right)
    return np.maximum(squared_distances, 0, out=squared_distances)


def compute_matern_covariances(squared_distances: Float64Array) -> Float64Array:
    """Return (1 + r) exp(-r), the Matérn covariance of smoothness 3/2."""
    distances = np.sqrt(squared_distances)
    return (1 + distances) * np.exp(-distances)


def invert_cholesky(factor: Float64Array) -> Float64Array:
    """Return the inverse of an upper Cholesky factor."""
    return dtrtri(factor)[0]


def encode_present_targets(targets: TrainingTargets) -> Float64Array:
    """Return the values, or indicators of the classes that occur, shape (n_rows, n_outputs)."""
    if not targets.n_classes:
        return targets.values[:, None]
    return (targets.values[:, None] == _list_outputs(targets)).astype(np.float64)


def _list_outputs(targets: TrainingTargets) -> Int64Array:
    """Return the columns of an estimate that `targets` have. A new class preserves their order."""
    return np.unique(targets.values) if targets.n_classes else np.zeros(1, np.int64)


def _factorize_covariance(points: Float32Array, noise: float) -> Float64Array:
    covariance = compute_matern_covariances(compute_squared_distances(points, points))
    covariance[np.diag_indices_from(covariance)] += noise
    return cholesky(covariance.T, overwrite_a=True, check_finite=False)


def _solve_cell(
    points: Float32Array, targets: TrainingTargets, positions: Int64Array, noise: float
) -> tuple[KrigingCell, Float64Array]:
    """Return the cell of `positions`, and the leave-one-out estimates of its outputs."""
    outputs = encode_present_targets(targets.take_rows(positions))
    mean = outputs.mean(axis=0)
    inverse_factor = invert_cholesky(_factorize_covariance(points[positions], noise))
    dual_weights = inverse_factor @ (inverse_factor.T @ (outputs - mean))
    precision_diagonal = np.einsum("ij,ij->i", inverse_factor, inverse_factor)[:, None]
    return KrigingCell(positions, mean, dual_weights), outputs - dual_weights / precision_diagonal


def _find_nearest_cells(
    points: Float32Array, centroids: Float32Array, count: int
) -> tuple[Int64Array, Float64Array]:
    """Return the indices and the squared distances of the nearest centroids, in ascending order."""
    indices = []
    distances = []
    for start in range(0, len(points), BATCH_SIZE):
        batch_distances = compute_squared_distances(points[start : start + BATCH_SIZE], centroids)
        indices.append(np.argsort(batch_distances, axis=1, kind="stable")[:, :count].copy())
        distances.append(np.take_along_axis(batch_distances, indices[-1], axis=1))
    return np.vstack(indices), np.vstack(distances)


def _split_cells(points: Float32Array) -> tuple[Float32Array, list[Int64Array]]:
    """Return k-means centroids, and for each the rows within its boundary, or just beyond it."""
    if len(points) <= MAX_CELL_SIZE:
        return points[:1].copy(), [np.arange(len(points))]
    centroids = points[: -(-len(points) // ROWS_PER_CENTROID)]
    sample = points[: len(centroids) * ROWS_PER_CENTROID // 4]
    for _ in range(K_MEANS_ITERATIONS):
        nearest_cells = _find_nearest_cells(sample, centroids, 1)[0][:, 0]
        _, labels, sizes = np.unique(nearest_cells, return_inverse=True, return_counts=True)
        means = csr_array((1 / sizes[labels], (labels, np.arange(len(sample))))) @ sample
        centroids = means.astype(np.float32)
    cell_indices, distances = _find_nearest_cells(points, centroids, CANDIDATE_CELL_COUNT)
    order = np.lexsort([(distances - distances[:, :1]).ravel(), cell_indices.ravel()])
    used_cells, starts = np.unique(cell_indices.ravel()[order], return_index=True)
    cell_positions = np.split(order // cell_indices.shape[1], starts[1:])
    return centroids[used_cells], [positions[:CELL_SIZE].copy() for positions in cell_positions]
