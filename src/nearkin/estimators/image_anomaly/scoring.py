"""Scores of patches and of images, for new images and for held-out training images."""

import math

import numpy as np

from nearkin.core.array_types import Float32Array, Int64Array
from nearkin.estimators.image_anomaly.patch_bank import PatchBank, PatchMatches
from nearkin.estimators.knnn import KNNN
from nearkin.search.index import Index

TOP_PATCH_FRACTION = 0.01
_KNNN_FOLD_COUNT = 4
_MAX_KNNN_SCORE = 1e30  # k-NNN's maximum exceeds the range of float32.


def compute_image_score(patch_scores: Float32Array) -> float:
    """Return the mean of the highest of an image's `patch_scores`."""
    top_count = math.ceil(TOP_PATCH_FRACTION * patch_scores.size)
    return float(np.sort(patch_scores, axis=None)[-top_count:].mean(dtype=np.float64))


def fit_knnn(patches: Float32Array, n_jobs: int | None) -> KNNN:
    """Return the k-NNN scorer of the normal `patches`."""
    return KNNN(distance_function="euclidean", n_jobs=n_jobs).fit(patches)


def compute_knnn_scores(model: KNNN, patches: Float32Array) -> Float32Array:
    """Return the k-NNN score of each of `patches`."""
    return np.minimum(model.predict(patches), _MAX_KNNN_SCORE).astype(np.float32)


def match_held_out_patches(bank: PatchBank, group_ids: Int64Array) -> PatchMatches:
    """Match each row of `bank` among the rows with another of the `group_ids`.

    The groups are split in two, each half is searched in the other, and so on recursively. That
    compares each pair of rows once in each direction, however many groups there are.
    """
    points = bank.index.points
    distances = np.full(len(points), np.inf, np.float32)
    reference_ids = bank.patch_ids.copy()
    pending = [np.arange(len(points))]
    while pending:
        rows = pending.pop()
        groups = np.unique(group_ids[rows])
        if len(groups) == 1:
            continue
        is_left = group_ids[rows] < groups[len(groups) // 2]
        halves = [rows[is_left], rows[~is_left]]
        for queries, references in (halves, halves[::-1]):
            index = Index(points[references], n_jobs=bank.index.n_jobs)
            new_distances, indices = index.search(points[queries], 1)
            is_nearer = new_distances[:, 0] < distances[queries]
            distances[queries[is_nearer]] = new_distances[is_nearer, 0]
            reference_ids[queries[is_nearer]] = bank.patch_ids[references[indices[is_nearer, 0]]]
        pending += halves
    return PatchMatches(distances, reference_ids)


def compute_held_out_knnn_scores(bank: PatchBank, group_ids: Int64Array) -> Float32Array:
    """Score each row of `bank` by cross-validation over the groups.

    Skipping a row's own group in the search is not enough: it is in its neighbors' covariances.
    """
    points = bank.index.points
    folds = np.unique(group_ids, return_inverse=True)[1] % _KNNN_FOLD_COUNT
    scores = np.empty(len(points), np.float32)
    for fold in np.unique(folds):
        model = fit_knnn(points[folds != fold], bank.index.n_jobs)
        scores[folds == fold] = compute_knnn_scores(model, points[folds == fold])
    return scores
