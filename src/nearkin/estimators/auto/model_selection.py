"""Selection of k, the weighting and the blend, on rows that the metric was not trained on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array, NumericArray
from nearkin.core.parallel import limit_blas_threads, map_in_threads, resolve_thread_count
from nearkin.estimators.auto.cell_kriging import CellKriging, fit_cell_kriging
from nearkin.estimators.auto.ensemble import CELL_FRACTION, NeighborEnsemble, NeighborPredictor
from nearkin.estimators.auto.feature_blocks import FittedBlocks, fit_blocks, has_other_columns
from nearkin.estimators.auto.global_kriging import MAX_KRIGING_ROWS, fit_global_kriging
from nearkin.estimators.auto.joint_metric import (
    MAX_SAMPLE_ROWS,
    JointMetric,
    create_joint_metric,
    fit_group_weights,
    list_groups,
)
from nearkin.estimators.auto.kernels import MAX_KRIGING_NEIGHBORS
from nearkin.estimators.auto.learned_metric import SEARCH_METRICS, LearnedMetric, fit_metric
from nearkin.estimators.auto.metric_training import sample_weighted_rows
from nearkin.estimators.auto.neighbor_weights import (
    compute_tapered_weights,
    solve_kriging_weights,
    take_nearest,
)
from nearkin.estimators.auto.targets import TrainingTargets
from nearkin.estimators.auto.training_set import TrainingSet
from nearkin.estimators.splitting import compute_stratified_ranks
from nearkin.search.index import Index
from nearkin.search.results import Neighbors

K_CANDIDATES = (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 180, 256)
NOISE_CANDIDATES = (0.01, 0.1, 1.0)
MIN_HELD_OUT_ROWS = 500
MAX_HELD_OUT_ROWS = 3000
BLEND_DENOMINATOR = 6
SHARPENING_STEPS = 2
MAX_SPLINE_CLASSES = 24


@dataclass(frozen=True, eq=False)
class WeightingSelection:
    """The best weighting under one search metric, and its results on the held-out rows."""

    index: Index
    k: int
    kriging_noise: float | None
    estimates: Float64Array
    dispersion: Float64Array  # Meaningful only for regression.
    cv_results: dict[str, NumericArray]
    joint_metric: JointMetric | None = None
    cells: CellKriging | None = None


@dataclass(frozen=True, eq=False)
class EnsembleSelection:
    """The selected ensemble, and its results on the held-out rows."""

    ensemble: NeighborEnsemble
    embedded_rows: Float32Array  # All the training rows, on the splines' axes.
    held_out_rows: Int64Array
    held_out_estimates: Float64Array
    held_out_dispersion: Float64Array
    cv_results: dict[str, NumericArray]  # Those of the predictor with the largest blend weight.

    def restore_copies(self, training_set: TrainingSet, rows: Int64Array) -> EnsembleSelection:
        """Refer to `training_set`, given that the selection was made on its `rows`."""
        global_kriging = self.ensemble.global_kriging
        if global_kriging is not None:
            global_kriging = replace(global_kriging, row_indices=rows[global_kriging.row_indices])
        ensemble = replace(
            self.ensemble,
            raw_columns=training_set.raw_columns,
            targets=replace(self.ensemble.targets, values=training_set.targets.values),
            row_order=rows[self.ensemble.row_order],
            global_kriging=global_kriging,
        )
        return replace(self, ensemble=ensemble, held_out_rows=rows[self.held_out_rows])


def select_ensemble(
    training_set: TrainingSet,
    random_state: np.random.RandomState,
    recall: float,
    n_jobs: int | None,
    *,
    covers_all_rows: bool = False,
) -> EnsembleSelection:
    """Fit the metric and the predictors, and select their hyperparameters by cross-validation.

    `training_set` must hold no copies. `covers_all_rows` is passed to `fit_metric`.
    """
    n_samples = training_set.raw_columns.n_rows
    # The indexes hold the rows shuffled. Otherwise ties would favor the first rows of the table.
    row_order = random_state.permutation(n_samples)
    seed = random_state.randint(2**31 - 1)
    folds = _split_folds(n_samples)
    if training_set.targets.n_classes:
        ranks = compute_stratified_ranks(training_set.targets.values[row_order], random_state)
        fold_indices = np.searchsorted([fold[-1] for fold in folds], ranks)
        # Within a fold the order stays random, which the target encoding relies on.
        row_order = row_order[np.argsort(fold_indices, kind="stable")]
    training_subsets = [np.delete(row_order, fold) for fold in folds]
    columns = training_set.encoder.columns_
    # The final metric cannot spare over a fifth of the rows, nor any that may have new words.
    if len(folds[0]) > n_samples // 5 or any(column.kind == "text" for column in columns):
        training_subsets.append(row_order)
    shuffled_targets = training_set.targets.take_rows(row_order)
    held_out_rows = row_order[np.concatenate(folds)]

    thread_count = resolve_thread_count(n_jobs)  # The limit below would make None mean 1.
    # The matrices are small, and more BLAS threads would change the rounding.
    with limit_blas_threads(1):
        block_fits = fit_blocks(training_set, training_subsets, thread_count)
        fits = map_in_threads(
            lambda pair: fit_metric(training_set, *pair, seed, covers_all_rows=covers_all_rows),
            [*zip(block_fits, training_subsets, strict=True)],
            thread_count,
        )
        create_index = partial(Index, recall=recall, n_jobs=thread_count)
        # Between texts or images alone, the splines would see only the scores, and no content.
        has_raw_features = any(column.is_used and not column.is_embedded for column in columns)
        # Nor can their few axes separate many classes of embeddings.
        if training_set.targets.n_classes > MAX_SPLINE_CLASSES and block_fits[0].blocks:
            has_raw_features = has_other_columns(training_set.encoder, block_fits[0].blocks)
        selections = []
        for search_metric in SEARCH_METRICS if has_raw_features else ():
            indexes = [
                create_index(metric.project_points(points[row_order], search_metric), search_metric)
                for metric, points in fits
            ]
            selections.append(_select_weighting(indexes, folds, shuffled_targets))
        if block_fits[0].blocks:
            selections.append(
                _select_joint_predictor(
                    training_set, block_fits, fits, row_order, folds, create_index, thread_count
                )
            )
        estimates = [selection.estimates for selection in selections]
        global_kriging = None
        if n_samples <= MAX_KRIGING_ROWS and has_raw_features:
            global_kriging, leave_one_out_estimates = fit_global_kriging(training_set)
            estimates.append(leave_one_out_estimates[held_out_rows])
        blend = _select_blend(
            estimates, len(selections), training_set.targets.take_rows(held_out_rows)
        )
        neighbor_blend, global_blend = np.split(blend, [len(selections)])
        held_out_estimates = np.tensordot(blend, estimates, 1)
        dispersions = [selection.dispersion for selection in selections]
        held_out_dispersion = np.tensordot(neighbor_blend, dispersions, 1)

    by_weight = sorted(np.flatnonzero(neighbor_blend), key=lambda member: -neighbor_blend[member])
    predictors = tuple(
        NeighborPredictor(
            selections[member].index.with_n_jobs(n_jobs),
            selections[member].k,
            selections[member].kriging_noise,
            float(neighbor_blend[member]),
            selections[member].joint_metric,
            selections[member].cells,
        )
        for member in by_weight
    )
    final_metric, embedded_rows = fits[-1]
    ensemble = NeighborEnsemble(
        encoder=training_set.encoder,
        raw_columns=training_set.raw_columns,
        targets=training_set.targets,
        row_order=row_order,
        metric=final_metric,
        predictors=predictors,
        global_kriging=global_kriging if global_blend.any() else None,
    )
    return EnsembleSelection(
        ensemble=ensemble,
        embedded_rows=embedded_rows,
        held_out_rows=held_out_rows,
        held_out_estimates=held_out_estimates,
        held_out_dispersion=held_out_dispersion,
        cv_results=selections[by_weight[0]].cv_results,
    )


def _split_folds(n_samples: int) -> list[Int64Array]:
    """Return a fifth of a large table, or as many thirds of a small one as hold enough rows."""
    if n_samples >= 3 * MIN_HELD_OUT_ROWS:
        return [np.arange(np.clip(n_samples // 5, MIN_HELD_OUT_ROWS, MAX_HELD_OUT_ROWS))]
    thirds = np.array_split(np.arange(n_samples), min(3, n_samples))
    return thirds[:2] if 2 * len(thirds[0]) >= MIN_HELD_OUT_ROWS else thirds


def _select_joint_predictor(
    training_set: TrainingSet,
    block_fits: list[FittedBlocks],
    fits: list[tuple[LearnedMetric, Float32Array]],
    row_order: Int64Array,
    folds: list[Int64Array],
    create_index: Callable[[Float32Array], Index],
    thread_count: int,
) -> WeightingSelection:
    """Fit the joint metric, with its neighbor weighting and its cells, for each of `fits`."""
    targets = training_set.targets.take_rows(row_order)
    has_projection = has_other_columns(training_set.encoder, block_fits[0].blocks)
    group_lists = [
        list_groups(
            blocks.values, metric.project_points(points, "euclidean") if has_projection else None
        )
        for blocks, (metric, points) in zip(block_fits, fits, strict=True)
    ]
    # The weights are fitted on held-out rows alone: the score of a training row depends on the
    # targets of the other training rows, which would leak through its neighbors.
    samples = []
    for groups, fold in zip(group_lists, folds, strict=False):
        weights = np.ones(len(fold))
        if targets.n_classes:  # The sample must include the rare classes.
            weights /= np.sqrt(np.bincount(targets.values))[targets.values[fold]]
        sample = fold[sample_weighted_rows(weights, MAX_SAMPLE_ROWS, np.random.default_rng(0))]
        samples.append(([group[row_order[sample]] for group in groups], targets.take_rows(sample)))
    group_weights, noise = fit_group_weights(samples)
    indexes = []
    cell_estimates = []
    for groups, fold in zip(group_lists, [*folds, np.arange(1)], strict=False):
        metric = create_joint_metric(groups, group_weights)
        points = metric.stack_groups(groups)[row_order]
        cells, estimates = fit_cell_kriging(points, targets, noise, fold, thread_count)
        indexes.append(create_index(points))
        cell_estimates.append(estimates)
    selection = _select_weighting(indexes, folds, targets)
    estimates = CELL_FRACTION * np.vstack(cell_estimates[: len(folds)])
    estimates += (1 - CELL_FRACTION) * selection.estimates
    return replace(selection, estimates=estimates, joint_metric=metric, cells=cells)


def _select_weighting(
    indexes: list[Index], folds: list[Int64Array], targets: TrainingTargets
) -> WeightingSelection:
    """Score every weighting from one search of each fold.

    `indexes` starts with the index of each fold, and ends with the one that the model keeps.
    """
    n_samples = len(targets.values)
    max_k = int(np.clip(2 * np.sqrt(n_samples), 64, K_CANDIDATES[-1]))
    neighbor_count = min(n_samples - 1, max_k + 1)
    fold_indexes = indexes[: len(folds)]
    fold_neighbors = [
        index.search(index.points[fold], neighbor_count, exclude=fold)
        for index, fold in zip(fold_indexes, folds, strict=True)
    ]
    neighbors = Neighbors(*map(np.vstack, zip(*fold_neighbors, strict=True)))
    held_out_targets = targets.take_rows(np.concatenate(folds))
    best_candidate = None
    min_error = np.inf
    scores: dict[tuple[int, str], float] = {}
    for k, noise, weights in _iter_weightings(fold_indexes, fold_neighbors, neighbors):
        estimates = targets.average_neighbors(take_nearest(neighbors, k), weights)
        if (error := held_out_targets.compute_error(estimates)) < min_error:
            min_error = error
            best_candidate = k, noise, estimates
        # The noise levels of kriging share one entry, which holds their best score.
        entry = k, "tapered" if noise is None else "kriged"
        score = held_out_targets.compute_score(estimates)
        scores[entry] = np.fmax(scores.get(entry, np.nan), score)
    if best_candidate is None:
        raise ValueError("The held-out error overflows for every k. Scale y down.")
    k_values, weighting_names = map(np.array, zip(*scores, strict=True))
    cv_results = {
        "n_neighbors": k_values,
        "weights": weighting_names,
        "score": np.array(list(scores.values())),
    }
    dispersion = targets.compute_dispersion(neighbors)
    return WeightingSelection(indexes[-1], *best_candidate, dispersion, cv_results)


def _iter_weightings(
    fold_indexes: list[Index], fold_neighbors: list[Neighbors], neighbors: Neighbors
) -> Iterator[tuple[int, float | None, Float64Array]]:
    """Yield each candidate's k, kriging noise and weights. `neighbors` stacks the folds."""
    neighbor_count = neighbors.indices.shape[1]
    for k in K_CANDIDATES:
        if k < neighbor_count or k == 1:
            yield k, None, compute_tapered_weights(neighbors, k)
    k = min(MAX_KRIGING_NEIGHBORS, neighbor_count)
    fold_weights = [
        solve_kriging_weights(index, take_nearest(fold_result, k), NOISE_CANDIDATES)
        for index, fold_result in zip(fold_indexes, fold_neighbors, strict=True)
    ]
    for noise, weights in zip(NOISE_CANDIDATES, np.concatenate(fold_weights, axis=1), strict=True):
        yield k, noise, weights


def _select_blend(
    estimates: list[Float64Array], predictor_count: int, targets: TrainingTargets
) -> Float64Array:
    """Return a weight, in sixths, for the neighbor predictors and any global kriging.

    Global kriging never gets the whole weight, so that the nearest rows always contribute.
    """
    if len(estimates) == 1:
        return np.ones(1)
    numerators = [
        candidate
        for candidate in product(range(BLEND_DENOMINATOR + 1), repeat=len(estimates))
        if sum(candidate) == BLEND_DENOMINATOR and any(candidate[:predictor_count])
    ]
    blends = np.array(numerators) / BLEND_DENOMINATOR
    has_cells = predictor_count > len(SEARCH_METRICS)

    def compute_error(blend: Float64Array) -> float:
        blended = np.tensordot(blend, estimates, 1)
        error = targets.compute_error(blended)
        # The cells' votes are underconfident, which calibration will correct.
        for _ in range(SHARPENING_STEPS if has_cells and targets.n_classes else 0):
            blended = np.square(blended.clip(0))
            error = min(error, targets.compute_error(blended))
        return error

    errors = np.array([*map(compute_error, blends)])
    # A small sample can favor one neighbor predictor by chance, so an uneven blend is penalized.
    imbalances = (blends[:, 0] - blends[:, 1]) ** 2
    return blends[np.argmin(errors * (1 + 3 * imbalances / len(targets.values)))]
