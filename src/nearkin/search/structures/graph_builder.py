"""Construction of a navigable graph, from a self-search of the rows' principal components.

Each level is a graph over a sample of the level below, with enough points to reach all others. So
the whole graph is connected, whatever clusters there are.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import Float32Array, Float64Array, Int32Array, Int64Array
from nearkin.core.parallel import limit_blas_threads, map_slices
from nearkin.kernels.distance import NO_NORMS, DenseRows, Euclidean, InnerProduct, KernelMetric
from nearkin.kernels.graph_blocks import (
    BIASES,
    BLOCK_HEADER_SIZE,
    EDGES,
    LINK_LANE,
    EncodingScratch,
    count_block_vectors,
    encode_blocks,
)
from nearkin.kernels.graph_pruning import (
    MAX_CANDIDATES,
    CandidateLists,
    extend_entry_points,
    select_edges,
)
from nearkin.kernels.graph_query import MAX_INT8, Projection
from nearkin.kernels.graph_search import GraphArrays
from nearkin.kernels.simd import TILE_SIZE
from nearkin.kernels.sort import allocate_pairs, argsort_keys
from nearkin.search.coordinates import take_coordinates
from nearkin.search.effort_search import find_min_effort
from nearkin.search.request import SearchRequest
from nearkin.search.sample_search import search_stored_rows
from nearkin.search.structures.brute_force import BruteForce
from nearkin.search.structures.ivf import InvertedFile
from nearkin.search.structures.pca import PrincipalAxes
from nearkin.search.structures.workspace import allocate_aligned

MIN_AXIS_COUNT = 96
MAX_AXIS_COUNT = 256
MAX_NEIGHBOR_AXIS_COUNT = 96  # For the self-search, whose results are only candidates.
NEIGHBOR_COUNT = 40
NEIGHBOR_RECALL = 0.85
MIN_NEIGHBOR_EFFORT = 0.08  # With less, few features would leave no edge between inverted lists.
SAMPLE_SIZE = 128
MIN_INDEXED_POINTS = 1000  # Fewer are searched by brute force.
LEVEL_SIZE_RATIO = 32
MIN_LEVEL_SIZE_RATIO = 2
CHUNK_SIZE = 4096  # Points in one kernel call.
MAX_STRETCH = 1.15
ROW_NORM_QUANTILE = 0.99


def choose_axis_count(n_features: int) -> int:
    """Return the length of a projection, a multiple of 32. Axes beyond `n_features` are zero."""
    # With two bits for just under half the features, a block is about as large as a float32 row.
    preferred_count = (n_features - 1) // (2 * TILE_SIZE) * TILE_SIZE
    axis_count = min(max(preferred_count, MIN_AXIS_COUNT), MAX_AXIS_COUNT, n_features)
    return -(-axis_count // TILE_SIZE) * TILE_SIZE


def build_graph(
    metric: KernelMetric, rows: DenseRows, row_ids: Int64Array, n_jobs: int | None
) -> GraphArrays:
    """Return the graph over `row_ids`."""
    n_features = rows.values.shape[1]
    axis_count = choose_axis_count(n_features)
    pca = PrincipalAxes.fit(rows, row_ids, min(axis_count, n_features))
    axes = np.pad(pca.axes, [(0, 0), (0, axis_count - pca.axes.shape[1])])
    points = replace(pca, axes=axes).project_rows(rows, row_ids, n_jobs)
    edges, node_points, entry_node = _connect_levels(points, n_jobs)
    stretch = _estimate_stretch(rows, row_ids, points, edges, pca.coordinate_scale)
    del points
    axis_codes, axis_scale = _quantize_axes(axes * stretch)
    rotated = replace(pca, axes=axis_codes * np.float32(axis_scale))
    blocks = allocate_aligned((len(edges), count_block_vectors(axis_count), TILE_SIZE), np.int32)
    blocks[:, EDGES] = edges
    edges = blocks[:, EDGES]  # Frees the copy before memory peaks.
    _encode_edges(rotated.project_rows(rows, row_ids, n_jobs), blocks, node_points, n_jobs)
    row_norm = 0.0
    if isinstance(metric, InnerProduct):
        squared_norms = _compute_squared_norms(rows, row_ids, n_jobs)
        row_norm = float(np.quantile(squared_norms, ROW_NORM_QUANTILE)) ** 0.5
        node_norms = squared_norms[node_points] * pca.coordinate_scale * pca.coordinate_scale
        with np.errstate(over="ignore", invalid="ignore"):
            blocks.view(np.float32)[:, BIASES] -= node_norms[edges] - node_norms[:, None]
    return GraphArrays(
        blocks,
        row_ids[node_points],
        len(row_ids),
        entry_node,
        count_consecutive_ids(row_ids),
        Projection(pca.center, pca.coordinate_scale, _pair_features(axis_codes), axis_scale),
        row_norm,
    )


def _pair_features(axis_codes: NDArray[np.int8]) -> NDArray[np.int8]:
    """Return `Projection.axes` for codes of shape (n_features, axis_count)."""
    padded = np.pad(axis_codes, [(0, len(axis_codes) % 2), (0, 0)])
    return np.ascontiguousarray(np.stack([padded[::2], padded[1::2]], axis=2))


def count_consecutive_ids(row_ids: Int64Array) -> int:
    """Return the length of the first run of consecutive values in increasing `row_ids`."""
    return int(np.count_nonzero(row_ids - row_ids[0] == np.arange(len(row_ids))))


def _estimate_stretch(
    rows: DenseRows, row_ids: Int64Array, points: Float32Array, edges: Int32Array, scale: float
) -> float:
    """Return the typical ratio of an edge's length to that of its projection.

    Distances along the omitted axes change with those along the others, so a projection that is
    stretched by it estimates better.
    """
    sources = np.arange(0, len(points), len(points) // SAMPLE_SIZE + 1)
    targets = edges[sources, 0]
    ends = [take_coordinates(rows, row_ids[nodes]).values for nodes in (sources, targets)]
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm((ends[0] - ends[1]) * scale, axis=1)
        ratios = lengths / np.linalg.norm(points[sources] - points[targets], axis=1)
    return float(np.median(np.nan_to_num(ratios, nan=1).clip(1, MAX_STRETCH)))


def _quantize_axes(axes: Float32Array) -> tuple[NDArray[np.int8], float]:
    """Return a random basis of the same subspace, as int8 codes and their scale."""
    # Its axes have equal variances, so one step size suits all components of a residual.
    axis_count = axes.shape[1]
    with limit_blas_threads(1):
        rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((axis_count,) * 2)).Q
        rotated = axes @ rotation
    scale = float(np.abs(rotated).max()) / MAX_INT8
    return np.rint(rotated / scale).astype(np.int8), scale


def _compute_squared_norms(
    rows: DenseRows, row_ids: Int64Array, n_jobs: int | None
) -> Float64Array:
    def sum_squares(chunk: slice) -> Float64Array:
        values = take_coordinates(rows, row_ids[chunk]).values
        return np.einsum("ij,ij->i", values, values)

    return np.concatenate(map_slices(sum_squares, len(row_ids), n_jobs, CHUNK_SIZE, CHUNK_SIZE))


def _connect_levels(points: Float32Array, n_jobs: int | None) -> tuple[Int32Array, Int64Array, int]:
    """Return the edges of all nodes, shape (n_nodes, 32), their points, and the entry node."""
    edges, level_nodes = _chain_duplicates(points)
    node_points = np.arange(len(points))
    rng = np.random.default_rng(0)
    while len(level_nodes) > 1:
        is_every_point = len(level_nodes) == len(points)
        level_points = points if is_every_point else points[node_points[level_nodes]]
        level_edges = _connect_points(level_points, n_jobs)
        edges[level_nodes, :LINK_LANE] = level_nodes[level_edges[:, :LINK_LANE]]
        if len(level_nodes) <= TILE_SIZE:  # Each node has an edge to every other.
            break
        lower_nodes = level_nodes[_sample_entry_points(level_edges, rng)]
        level_nodes = len(edges) + np.arange(len(lower_nodes))
        edges = np.concatenate([edges, _repeat_lanes(lower_nodes)])
        node_points = np.concatenate([node_points, node_points[lower_nodes]])
    return edges, node_points, int(level_nodes[0])


def _repeat_lanes(targets: Int64Array) -> Int32Array:
    return np.repeat(targets.astype(np.int32), TILE_SIZE).reshape(-1, TILE_SIZE)


def _chain_duplicates(points: Float32Array) -> tuple[Int32Array, Int64Array]:
    """Return edges that only link each point to its next duplicate, and the first of each group.

    Duplicates would otherwise fill each other's lists of neighbors.
    """
    bits = points.view(np.uint64)
    hashes = bits @ np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype=np.uint64)
    order = np.argsort(hashes, kind="stable")
    is_repeat = hashes[order[1:]] == hashes[order[:-1]]
    edges = _repeat_lanes(np.arange(len(points)))
    edges[order[:-1][is_repeat], LINK_LANE] = order[1:][is_repeat]
    return edges, np.delete(np.arange(len(points)), order[1:][is_repeat])


def _connect_points(points: Float32Array, n_jobs: int | None) -> Int64Array:
    """Return diverse edges to neighbors and reverse neighbors, shape (n_points, 32)."""
    neighbors = _find_neighbors(np.ascontiguousarray(points[:, :MAX_NEIGHBOR_AXIS_COUNT]), n_jobs)
    lists = CandidateLists(neighbors, *argsort_keys(neighbors.reshape(-1), len(points)))
    edges = np.empty((len(points), TILE_SIZE), np.int64)

    def select_chunk(chunk: slice) -> None:
        scratch = allocate_pairs(MAX_CANDIDATES), np.empty(MAX_CANDIDATES)
        select_edges(points, lists, chunk.start, edges[chunk], *scratch)

    map_slices(select_chunk, len(points), n_jobs, CHUNK_SIZE // 8, CHUNK_SIZE)
    return edges


def _find_neighbors(points: Float32Array, n_jobs: int | None) -> Int64Array:
    """Return most of the nearest other points of each point."""
    rows = DenseRows(points, NO_NORMS)
    point_ids = np.arange(len(points))
    k = min(NEIGHBOR_COUNT, len(points) - 1)
    request = SearchRequest(points, k, n_jobs=n_jobs)
    search = partial(search_stored_rows, rows=rows, request=request)
    if len(points) < MIN_INDEXED_POINTS:
        return search(BruteForce(Euclidean(), point_ids), row_ids=point_ids).indices
    structure = InvertedFile.build(Euclidean(), rows, point_ids, None, n_jobs)
    search_sample = partial(search, row_ids=point_ids[:: len(points) // SAMPLE_SIZE])
    expected = search_sample(structure)
    if calibration := find_min_effort(
        structure, search_sample, expected, NEIGHBOR_RECALL, MIN_NEIGHBOR_EFFORT
    ):
        structure = structure.set_effort(calibration.effort)
    return search(structure, row_ids=point_ids).indices


def _sample_entry_points(edges: Int64Array, rng: np.random.Generator) -> Int64Array:
    """Return a random sample of the points, and those that it does not reach."""
    point_count = len(edges)
    order = rng.permutation(point_count)
    min_count = min(point_count, max(TILE_SIZE, point_count // LEVEL_SIZE_RATIO))
    scratch = np.zeros(point_count, bool), np.empty(point_count, np.int64)
    entry_count = extend_entry_points(edges, order, min_count, *scratch)
    return np.sort(order[: min(entry_count, max(min_count, point_count // MIN_LEVEL_SIZE_RATIO))])


def _encode_edges(
    points: Float32Array, blocks: Int32Array, node_points: Int64Array, n_jobs: int | None
) -> None:
    axis_count = points.shape[1]

    def encode_chunk(chunk: slice) -> None:
        blocks[chunk, BLOCK_HEADER_SIZE:] = 0
        scratch = EncodingScratch(
            np.empty((axis_count, TILE_SIZE), np.float32), np.empty((4, TILE_SIZE), np.float32)
        )
        nodes = chunk.start, chunk.stop
        encode_blocks(points, node_points, nodes, blocks, blocks.view(np.float32), scratch)

    map_slices(encode_chunk, len(blocks), n_jobs, CHUNK_SIZE // 8, CHUNK_SIZE)
