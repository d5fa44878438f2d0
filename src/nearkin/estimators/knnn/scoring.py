"""The k-NNN score: a query's difference from each neighbor, whitened by that one's neighborhood.

A covariance costs far less than the search for its rows, so none is stored. Each call computes
those that it needs, once each.
"""

from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import BoolArray, Float64Array, Int64Array, IntegerArray, NumericArray
from nearkin.core.parallel import map_slices
from nearkin.estimators.knnn.feature_blocks import FeatureBlocks
from nearkin.estimators.knnn.neighborhoods import NeighborhoodModel
from nearkin.estimators.knnn.whitening_kernels import (
    LANE_BATCH_SIZE,
    ScoredPairs,
    accumulate_covariances,
    add_block_scores,
    compute_cholesky_whitening,
    diagonalize_matrices,
    group_pairs_by_row,
)

MAX_SCORE = np.finfo(float).max
_EPSILON = float(np.finfo(float).eps)
_MAX_JACOBI_SIZE = 16  # LAPACK is faster on larger blocks.
_COVARIANCE_ENTRY_BATCH_SIZE = 40_000  # Three arrays of this size fit the L2 cache.


class _Whitening(NamedTuple):
    # Shape (block_size, block_size, n_lanes), for differences in multiples of the blocks' scale.
    matrices: Float64Array
    is_singular: BoolArray  # Shape (n_lanes,). These differences are not whitened.


def score_queries(
    model: NeighborhoodModel, queries: NumericArray, neighbor_indices: IntegerArray, p: int
) -> Float64Array:
    """Return the score of each query, given its neighbors of shape (n_queries, k)."""
    # An overflow, to infinity or NaN, also gives the maximum score.
    scores = np.fmin(_average_block_scores(model, queries, neighbor_indices, p), MAX_SCORE)
    if len(model.constant_features):
        scores[model.detect_constant_changes(queries)] = MAX_SCORE
    return scores


def compute_whitening_matrices(model: NeighborhoodModel, p: int) -> list[Float64Array]:
    """Return an array of shape (n_samples, block_size, block_size) per block, in input units."""
    neighborhoods = model.find_neighborhoods(np.arange(len(model.index))).astype(np.int64)
    matrices_by_block = []
    for blocks in model.block_groups:
        block_size, n_blocks = blocks.features.shape
        whitening = _compute_whitening(model.index.points, neighborhoods, blocks, p)
        matrices = np.tile(np.eye(block_size), (len(whitening.is_singular), 1, 1))
        regular = np.flatnonzero(~whitening.is_singular)
        matrices[regular] = whitening.matrices.transpose(2, 0, 1)[regular] / blocks.scale
        matrices_by_block += [matrices[block::n_blocks] for block in range(n_blocks)]
    return matrices_by_block


def _average_block_scores(
    model: NeighborhoodModel, queries: NumericArray, neighbor_indices: IntegerArray, p: int
) -> Float64Array:
    """Return the mean score of each query, over its neighbors and the features."""
    points = model.index.points
    n_features = points.shape[1]
    queries = np.array(queries, float, order="C")
    grouped = np.empty((3, neighbor_indices.size + 1), np.int64)
    row_count = group_pairs_by_row(neighbor_indices, neighbor_indices.argsort(axis=None), grouped)
    row_ids = grouped[0, :row_count]
    offsets = grouped[1]
    query_indices = grouped[2, :-1]
    pair_scores = np.zeros(neighbor_indices.size)
    neighborhoods = model.find_neighborhoods(row_ids)

    def score_chunk(chunk: slice) -> None:
        pairs = ScoredPairs(row_ids[chunk], offsets[chunk.start :], query_indices, pair_scores)
        chunk_neighborhoods = neighborhoods[chunk].astype(np.int64)
        for blocks in model.block_groups:
            whitening = _compute_whitening(points, chunk_neighborhoods, blocks, p)
            difference = np.empty(len(blocks.features))
            add_block_scores(points, queries, pairs, blocks, *whitening, p, difference)

    entries_per_row = len(model.block_groups[0].features) * n_features
    chunk_size = max(1, _COVARIANCE_ENTRY_BATCH_SIZE // entries_per_row)
    if row_count <= chunk_size:
        score_chunk(slice(0, row_count))
    else:
        map_slices(
            score_chunk,
            row_count,
            model.index.n_jobs,
            min_chunk_size=4 * chunk_size,
            max_chunk_size=chunk_size,
        )
    # A query's terms are summed in order of row index, so its batch does not affect its score.
    return np.bincount(query_indices, pair_scores) / (neighbor_indices.shape[1] * n_features)


def _compute_whitening(
    points: NumericArray, neighborhoods: Int64Array, blocks: FeatureBlocks, p: int
) -> _Whitening:
    """Return the matrices that map each neighborhood's covariance in each block to the identity."""
    block_size, n_blocks = blocks.features.shape
    n_lanes = len(neighborhoods) * n_blocks
    if p == 2 and block_size >= neighborhoods.shape[1]:  # Too few rows to span the block.
        return _Whitening(np.empty((block_size, block_size, 0)), np.ones(n_lanes, bool))
    # The covariances, their whitening matrices, and scratch.
    workspace = np.zeros((3, block_size, block_size, n_lanes))
    welford_workspace = np.empty((3, block_size, max(LANE_BATCH_SIZE, n_blocks)))
    accumulate_covariances(points, neighborhoods, blocks, welford_workspace, workspace[0])
    if p == 2:
        return _whiten_by_cholesky(workspace)
    return _whiten_by_eigenvectors(workspace[0], workspace[1], blocks.std_floor)


def _whiten_by_cholesky(workspace: Float64Array) -> _Whitening:
    _, block_size, _, n_lanes = workspace.shape
    max_condition = 1 / (_EPSILON * block_size)
    is_singular = np.empty(n_lanes, bool)
    if compute_cholesky_whitening(workspace, max_condition, is_singular):
        # The kernel overestimates the condition number, so eigenvalues decide near the limit.
        estimates = workspace[2, 0, 0]
        ambiguous = np.flatnonzero(is_singular & (estimates < max_condition * block_size**2))
        eigenvalues = np.linalg.eigvalsh(workspace[0].transpose(2, 0, 1)[ambiguous])
        is_singular[ambiguous] = eigenvalues[:, 0] * max_condition <= eigenvalues[:, -1]
    return _Whitening(workspace[1], is_singular)


def _whiten_by_eigenvectors(
    covariances: Float64Array, eigenvectors: Float64Array, std_floor: float
) -> _Whitening:
    """`eigenvectors` is zero on entry, and has the shape of `covariances`."""
    block_size, _, n_lanes = covariances.shape
    if block_size <= _MAX_JACOBI_SIZE:
        diagonalize_matrices(covariances, np.empty((2, LANE_BATCH_SIZE)), eigenvectors)
        eigenvalues = covariances.diagonal()
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(covariances.transpose(2, 0, 1))
        eigenvectors = eigenvectors.T.copy()
    eigenvectors /= np.sqrt(np.maximum(eigenvalues.T, 0))[:, None] + std_floor
    return _Whitening(eigenvectors, np.zeros(n_lanes, bool))
