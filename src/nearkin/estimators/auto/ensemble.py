"""The fitted ensemble: one to three neighbor predictors, and optionally global kriging."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.sparse import coo_array, csr_array

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.core.buffers import append_rows
from nearkin.core.parallel import limit_blas_threads
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_array, check_dimensions
from nearkin.estimators.auto.cell_kriging import CellKriging
from nearkin.estimators.auto.feature_blocks import BlockValues
from nearkin.estimators.auto.global_kriging import GlobalKrigingPredictor
from nearkin.estimators.auto.joint_metric import JointMetric, list_groups
from nearkin.estimators.auto.kernels import MAX_KRIGING_NEIGHBORS
from nearkin.estimators.auto.learned_metric import SEARCH_METRICS, LearnedMetric
from nearkin.estimators.auto.neighbor_weights import (
    compute_tapered_weights,
    solve_kriging_weights,
    take_nearest,
)
from nearkin.estimators.auto.targets import DISPERSION_NEIGHBOR_COUNT, TrainingTargets
from nearkin.estimators.auto.training_set import TrainingSet
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.search.index import Index
from nearkin.search.results import Neighbors

# The cells' part of the blend weight of a predictor that has them. Held-out rows resemble the
# training rows more than new rows do, so they would favor the nearest neighbors too much.
CELL_FRACTION = 0.75


@stored_class("NearView")
@dataclass(frozen=True, eq=False)
class NeighborPredictor:
    """An index under one of the learned distances, and the weighting of its neighbors."""

    index: Annotated[Index, Stored("index")]
    k: Annotated[int, Stored("k")]
    kriging_noise: Annotated[float | None, Stored("noise")]  # None selects tapered weights.
    blend_weight: Annotated[float, Stored("share")]
    # The predictor for feature blocks has both of these, and the others have neither.
    joint_metric: Annotated[JointMetric | None, Stored("joint_metric", optional=True)] = None
    cells: Annotated[CellKriging | None, Stored("cells", optional=True)] = None

    @property
    def cell_weight(self) -> float:
        """The part of `blend_weight` that goes to `cells`, and not to the k nearest rows."""
        return 0.0 if self.cells is None else CELL_FRACTION * self.blend_weight

    def project_points(
        self, metric: LearnedMetric, points: Float32Array, block_values: Sequence[BlockValues]
    ) -> Float32Array:
        """Convert the output of `metric.embed_rows` to the points that the index compares."""
        projected = metric.project_points(points, self.index.metric)
        if self.joint_metric is None:
            return projected
        return self.joint_metric.stack_groups(list_groups(block_values, projected))

    def find_neighbors(
        self, points: Float32Array, min_count: int
    ) -> tuple[Neighbors, Float64Array]:
        """Return at least `min_count` neighbors if there are enough, and the first k's weights."""
        # Tapered weights need the distance of one more neighbor.
        required_count = self.k + 1 if self.kriging_noise is None else self.k
        neighbors = self.index.search(points, min(max(required_count, min_count), len(self.index)))
        if self.kriging_noise is None:
            return neighbors, compute_tapered_weights(neighbors, self.k)
        nearest = take_nearest(neighbors, self.k)
        return neighbors, solve_kriging_weights(self.index, nearest, [self.kriging_noise])[0]

    def check_consistency(self) -> None:
        """Raise ValueError unless the metric and k are supported."""
        if self.index.metric not in SEARCH_METRICS:
            raise ValueError(
                f"index.metric must be one of {SEARCH_METRICS}, got {self.index.metric!r:.60}."
            )
        max_k = len(self.index)
        if self.kriging_noise is not None:
            max_k = min(max_k, MAX_KRIGING_NEIGHBORS)
        if not 1 <= self.k <= max_k:
            raise ValueError(f"k must be in [1, {max_k}], got {self.k}.")


@dataclass(frozen=True, eq=False)
class PredictorNeighbors:
    """What one predictor found for a batch of queries."""

    predictor: NeighborPredictor
    points: Float32Array  # The queries, as the predictor's index compares them.
    neighbors: Neighbors  # The indices are those of the training table.
    weights: Float64Array  # Shape (n_queries, predictor.k).

    @property
    def neighbor_weight(self) -> float:
        return self.predictor.blend_weight - self.predictor.cell_weight

    @property
    def index_points(self) -> Float32Array:
        return np.asarray(self.predictor.index.points)


@stored_class("AutoMemory")
@dataclass(frozen=True, eq=False)
class NeighborEnsemble:
    """The training rows, and predictors whose blend is a weighted sum of the rows' targets."""

    encoder: Annotated[FrameEncoder, Stored("encoder")]
    raw_columns: Annotated[RawColumns, Stored("cells")]
    targets: Annotated[TrainingTargets, Stored("answers")]
    # The row of the training table at each position of the predictors' indexes. It omits copies.
    row_order: Annotated[Int64Array, Stored("order", shape=(None,), index_into="n_samples")]
    metric: Annotated[LearnedMetric, Stored("space")]
    # In descending order of blend weight. `global_kriging` has the weight that they leave.
    predictors: Annotated[tuple[NeighborPredictor, ...], Stored("views")]
    global_kriging: Annotated[GlobalKrigingPredictor | None, Stored("wide")]

    @property
    def n_samples(self) -> int:
        """The number of training rows."""
        return self.raw_columns.n_rows

    def find_duplicate_rows(self) -> Int64Array:
        """Return the training rows that are not indexed, because they copy an earlier row."""
        return np.flatnonzero(np.bincount(self.row_order, minlength=self.n_samples) == 0)

    def compute_estimates(self, queries: RawColumns) -> Float64Array:
        """Return the weighted sums of the training targets, shape (n_queries, n_outputs)."""
        return self._blend_estimates(queries, self._find_neighbors(queries))

    def compute_estimates_and_dispersion(
        self, queries: RawColumns
    ) -> tuple[Float64Array, Float64Array]:
        """Return the estimates, and the dispersion of the neighbors' targets: (n_queries,)."""
        results = self._find_neighbors(queries)
        dispersions = [
            result.predictor.blend_weight * self.targets.compute_dispersion(result.neighbors)
            for result in results
        ]
        return self._blend_estimates(queries, results), np.sum(dispersions, axis=0)

    def compute_weights(self, queries: RawColumns) -> csr_array:
        """Return each training row's weight in each estimate, with a row for each query."""
        index_blocks = []
        weight_blocks = []
        for result in self._find_neighbors(queries):
            index_blocks.append(result.neighbors.indices[:, : result.predictor.k])
            weight_blocks.append(result.neighbor_weight * result.weights)
            if (cells := result.predictor.cells) is not None:
                positions, weights = cells.compute_weights(result.index_points, result.points)
                index_blocks.append(self.row_order[positions])
                weight_blocks.append(result.predictor.cell_weight * weights)
        if self.global_kriging is not None:
            features = self.encoder.encode_columns(queries, embed=False)
            weights = self.global_kriging.compute_weights(features)
            index_blocks.append(np.broadcast_to(self.global_kriging.row_indices, weights.shape))
            weight_blocks.append(self._global_blend_weight * weights)
        row_indices = np.hstack(index_blocks)
        query_indices = np.repeat(np.arange(queries.n_rows), row_indices.shape[1])
        coordinates = query_indices, row_indices.ravel()
        row_weights = coo_array((np.hstack(weight_blocks).ravel(), coordinates)).tocsr()
        if self.metric.blocks:
            row_weights.eliminate_zeros()  # The padding of a small cell.
        return row_weights

    def compute_importances(self, embedded_rows: Float32Array) -> Float64Array:
        """Return each column's fraction of the distances. `embedded_rows` are on the splines."""
        importances = self.metric.compute_importances(self.encoder, embedded_rows)
        for predictor in self.predictors:
            if predictor.joint_metric is not None:
                block_fractions = [
                    block.compute_column_fractions(self.encoder)
                    for block in self.metric.blocks or ()
                ]
                joint = predictor.joint_metric.compute_importances(block_fractions, importances)
                importances += predictor.blend_weight * (joint - importances)
        return importances

    def append_rows(self, new_rows: RawColumns, targets: TrainingTargets) -> NeighborEnsemble:
        """Return an ensemble that also has `new_rows`. `targets` covers the old rows too."""
        block_values = self.metric.transform_blocks(self.encoder, new_rows)
        points = self.metric.embed_rows(self.encoder, new_rows, block_values)
        raw_columns = self.raw_columns.append_rows(new_rows)
        row_order = append_rows(self.row_order, np.arange(self.n_samples, raw_columns.n_rows))
        global_kriging = self.global_kriging
        if global_kriging is not None:
            training_set = TrainingSet(self.encoder, raw_columns, targets)
            with limit_blas_threads(1):
                global_kriging = global_kriging.refit_rows(training_set, np.sort(row_order))
        predictors = []
        for predictor in self.predictors:
            index = predictor.index.extended(
                predictor.project_points(self.metric, points, block_values)
            )
            if (cells := predictor.cells) is not None:
                with limit_blas_threads(1):
                    cells = cells.append_rows(
                        np.asarray(index.points), targets.take_rows(row_order), new_rows.n_rows
                    )
            predictors.append(replace(predictor, index=index, cells=cells))
        return replace(
            self,
            raw_columns=raw_columns,
            targets=targets,
            row_order=row_order,
            predictors=tuple(predictors),
            global_kriging=global_kriging,
        )

    def check_consistency(self) -> None:
        """Raise ValueError unless all the fields describe the same rows and columns."""
        self.encoder.check_raw_columns(self.raw_columns)
        self.metric.check_encoder(self.encoder)
        check_dimensions(self.targets.values.shape, "answers.values", (self.n_samples,))
        if not self.predictors:
            raise ValueError("views must hold at least one predictor.")
        for predictor in self.predictors:
            index = predictor.index
            row_count = len(self.row_order)
            if len(index) != row_count:
                raise ValueError(f"index must have {row_count} rows, got {len(index)}.")
            dimension_count = self.metric.count_dimensions(index.metric)
            if predictor.joint_metric is not None:
                block_sizes = [
                    block.score_count + block.count_features(self.encoder)
                    for block in self.metric.blocks or ()
                ]
                dimension_count = predictor.joint_metric.count_axes(block_sizes, dimension_count)
            check_array(index.points, "index.points", (row_count, dimension_count))
            if predictor.cells is not None:
                targets = self.targets.take_rows(self.row_order)
                predictor.cells.check_rows(np.asarray(index.points), targets)
        if self.global_kriging is not None:
            training_set = TrainingSet(self.encoder, self.raw_columns, self.targets)
            self.global_kriging.check_training_set(training_set)

    @property
    def _global_blend_weight(self) -> float:
        return 1 - sum(predictor.blend_weight for predictor in self.predictors)

    def _find_neighbors(self, queries: RawColumns) -> list[PredictorNeighbors]:
        block_values = self.metric.transform_blocks(self.encoder, queries)
        points = self.metric.embed_rows(self.encoder, queries, block_values)
        min_count = 1 if self.targets.n_classes else DISPERSION_NEIGHBOR_COUNT
        results = []
        for predictor in self.predictors:
            projected = predictor.project_points(self.metric, points, block_values)
            (distances, positions), weights = predictor.find_neighbors(projected, min_count)
            neighbors = Neighbors(distances, self.row_order[positions])
            results.append(PredictorNeighbors(predictor, projected, neighbors, weights))
        return results

    def _blend_estimates(
        self, queries: RawColumns, results: list[PredictorNeighbors]
    ) -> Float64Array:
        terms = []
        for result in results:
            nearest = take_nearest(result.neighbors, result.predictor.k)
            estimates = self.targets.average_neighbors(nearest, result.weights)
            terms.append(result.neighbor_weight * estimates)
            if (cells := result.predictor.cells) is not None:
                targets = self.targets.take_rows(self.row_order)
                estimates = cells.compute_estimates(result.index_points, targets, result.points)
                terms.append(result.predictor.cell_weight * estimates)
        if self.global_kriging is not None:
            features = self.encoder.encode_columns(queries, embed=False)
            estimates = self.global_kriging.compute_estimates(features)
            terms.append(self._global_blend_weight * estimates)
        return np.sum(terms, axis=0)
