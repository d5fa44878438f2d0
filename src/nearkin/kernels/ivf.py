"""Exact search of an inverted file (IVF), which skips the lists that cannot hold a neighbor.

The score of a centroid c for a point x is |c|² / 2 - x·c, and the nearest centroid has the least.
For centroids c and h, f(x) = score(h) - score(c) changes by at most |c - h| per unit distance. Its
minimum over the rows of c's list is their boundary margin from h. So each of them is at least
(margin - f(q)) / |c - h| from a query q. The best h is the centroid nearest to q.

For the inner product, the score is -x·c, and each list is bounded by a ball instead.

Centroids, rows and queries are all taken as their codes. See docs/exactness.md.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.collectors import Collector
from nearkin.kernels.distance import (
    DenseRows,
    Euclidean,
    InnerProduct,
    KernelMetric,
    compute_distance,
)
from nearkin.kernels.int8_dot import configure_thread
from nearkin.kernels.jit import generic, inline, kernel
from nearkin.kernels.quantization import (
    ERROR,
    FLOAT32_MARGIN,
    NORM,
    SCALE,
    THRESHOLD,
    UNDERFLOW_MARGIN,
    QuantizationParams,
    QuantizationScratch,
    QuantizedQueries,
    compute_query_terms,
    quantize_queries,
)
from nearkin.kernels.reranking import Reranker, compute_scaled_radius
from nearkin.kernels.scan import scan_tiles
from nearkin.kernels.simd import (
    TILE_SIZE,
    Vector,
    assume_nonnegative,
    compare_greater_equal,
    count_trailing_zeros,
    extract_lane,
    load_float32,
    minimum,
    multiply_add,
    rotate_lanes,
    splat_float32,
    store_vector,
)
from nearkin.kernels.tiles import (
    Int8Prefilter,
    QueryBatch,
    QueryGroup,
    gather_group,
    load_row_terms,
    load_sums,
    sum_tile,
)

# A query probes its nearest list, then a few near ones, then the rest. Each pass shrinks the radius
# for the next.
NEAREST_PASS, NEAR_PASS, FINAL_PASS = range(3)


class InvertedLists(NamedTuple):
    """The coarse quantizer, and the tiles of each list. Lists are padded to whole tiles."""

    centroids: Int8Prefilter
    inverse_distances: NDArray[np.float32]  # [h, c]: at most 1 / |c - h|.
    boundary_margins: NDArray[np.float32]  # [h, c]
    max_errors: NDArray[np.float32]  # Of each list's rows: or for InnerProduct, of its ball.
    # List c has the tiles from tile_offsets[c] to tile_offsets[c + 1].
    tile_offsets: NDArray[np.int64]
    part: tuple[int, int]  # (i, n): only the i-th of n equal parts of each list is scanned.
    pruning_factor: float  # Multiplies the search radius. Below 1, the search is approximate.


class ResidualQuantization(NamedTuple):
    """If rows are quantized around their list's center, so is each query that probes the list."""

    # (n_lists, n_features), or empty if all lists use `params.center`.
    centers: NDArray[np.float64]
    params: QuantizationParams
    quantized: QuantizedQueries
    scratch: QuantizationScratch


class CoarseAssignment(NamedTuple):
    """The nearest centroid of each query."""

    list_indices: NDArray[np.int64]  # (n_queries,)
    squared_distances: NDArray[np.float64]  # (n_queries,), between the codes.
    order: NDArray[np.int64]  # The queries, sorted by list.
    offsets: NDArray[np.int64]  # The start of each list's queries in `order`.


class ListProbes(NamedTuple):
    """The lists that a chunk of queries must probe."""

    seed_count: int  # The number of rows to seed a query with, from its nearest list.
    near_count: int  # The number of lists in a query's NEAR_PASS, which 0 skips.
    bounds: NDArray[np.float32]  # [centroid tile, query, list]: least distances between codes.
    near_bounds: NDArray[np.float32]  # [query]: the greatest bound in its NEAR_PASS.
    query_indices: NDArray[np.int64]  # [list, slot], for one tile of centroids.
    query_counts: NDArray[np.int64]  # [list]


@inline
def _sum_centroids(centroids: Int8Prefilter, batch: QueryBatch, indices: NDArray[np.int64]) -> None:
    """Buffer the sums of a group of queries with every tile of centroids."""
    gather_group(batch, indices)
    for tile in range(len(centroids.tiles.codes)):
        sum_tile(centroids.metric, centroids, tile, batch.group, len(indices), tile)


@inline
def _write_scores(centroids: Int8Prefilter, group: QueryGroup, query_slot: int) -> Vector:
    """Write one query's scores to `group.minima`, and return the least in each lane."""
    min_scores = splat_float32(math.inf)
    for tile in range(len(centroids.tiles.codes)):
        products = load_sums(group, tile, query_slot) * load_row_terms(centroids.tiles, tile, SCALE)
        half_norms = load_row_terms(centroids.tiles, tile, THRESHOLD)  # NaN for padding.
        scores = multiply_add(products, -group.terms[SCALE, query_slot], half_norms)
        store_vector(group.minima, tile * TILE_SIZE, scores)
        min_scores = minimum(scores, min_scores)
    return min_scores


@inline
def _find_min_lane(vector: Vector) -> int:
    folded = minimum(vector, rotate_lanes(vector, 16))
    folded = minimum(folded, rotate_lanes(folded, 8))
    folded = minimum(folded, rotate_lanes(folded, 4))
    folded = minimum(folded, rotate_lanes(folded, 2))
    min_value = minimum(extract_lane(folded, 0), extract_lane(folded, 1))
    return count_trailing_zeros(compare_greater_equal(min_value, vector))


@generic
def _compute_score_offset(
    metric: KernelMetric, batch: QueryBatch, index: int, nearest: int
) -> float:
    """Return the score of list `nearest`, raised by the point's share of the rounding margin."""
    rounding_margin = FLOAT32_MARGIN * batch.quantized.terms[index, NORM] + UNDERFLOW_MARGIN
    return batch.group.minima[nearest] + rounding_margin


@_compute_score_offset.register(InnerProduct)
def _(metric: InnerProduct, batch: QueryBatch, index: int, nearest: int) -> float:
    return 0.0


@generic
def _compute_max_bounds(
    metric: KernelMetric,
    batch: QueryBatch,
    query_index: int,
    radius: float,
    errors: Vector,
    factor: float,
) -> Vector:
    """Return the bounds above which lists with these `errors` hold no row within `radius`."""
    error = batch.quantized.terms[query_index, ERROR]
    return (errors + (radius + error)) * (factor * (1 + FLOAT32_MARGIN))


@_compute_max_bounds.register(InnerProduct)
def _(
    metric: InnerProduct,
    batch: QueryBatch,
    query_index: int,
    radius: float,
    errors: Vector,
    factor: float,
) -> Vector:
    slope, offset = compute_query_terms(metric, batch.quantized, query_index, radius)
    return minimum(multiply_add(errors, slope * factor, offset), math.inf)  # Also for NaN.


@kernel
def assign_lists(
    centroids: Int8Prefilter,
    batch: QueryBatch,
    indices: NDArray[np.int64],
    assignment: CoarseAssignment,
    margins: NDArray[np.float32],
) -> None:
    """Write the nearest centroids c of `indices`, and lower `margins[c, h]` unless it is empty."""
    configure_thread(centroids.instruction_set)
    scores = batch.group.minima
    padded_count = len(centroids.tiles.row_ids)
    for start in range(0, len(indices), TILE_SIZE):
        group_indices = indices[start : start + TILE_SIZE]
        _sum_centroids(centroids, batch, group_indices)
        for query_slot in range(len(group_indices)):
            index = assume_nonnegative(group_indices[query_slot])
            nearest = _find_min_lane(_write_scores(centroids, batch.group, query_slot))
            min_score = scores[assume_nonnegative(nearest)]
            for list_index in range(nearest, padded_count, TILE_SIZE):
                score = scores[assume_nonnegative(list_index)]
                nearest = nearest + (list_index - nearest) * (score < min_score)
                min_score = np.float32(minimum(score, min_score))
            assignment.list_indices[index] = nearest
            assignment.squared_distances[index] = 2 * min_score + batch.quantized.terms[index, NORM]
            offset = _compute_score_offset(centroids.metric, batch, index, nearest)
            for column in range(0, margins.shape[1], TILE_SIZE):
                old_margins = load_float32(margins[nearest], column)
                row_margins = load_float32(scores, column) - offset
                store_vector(margins[nearest], column, minimum(row_margins, old_margins))


@inline
def _select_bound(min_bounds: Vector, rank: int, scratch: NDArray[np.float32]) -> float:
    """Return the `rank`-th least lane of `min_bounds`, or NaN for a `rank` of 0."""
    store_vector(scratch, 0, min_bounds)
    selected = math.nan
    for _ in range(rank):
        lane = assume_nonnegative(_find_min_lane(load_float32(scratch, 0)))
        selected = np.float64(scratch[lane])
        scratch[lane] = math.inf
    return selected


@inline
def _bound_lists(
    lists: InvertedLists,
    batch: QueryBatch,
    list_indices: NDArray[np.int64],
    chunk: NDArray[np.int64],
    probes: ListProbes,
) -> None:
    """Fill the bounds in `probes`. That of a query's nearest list is NaN, as is that of padding."""
    configure_thread(lists.centroids.instruction_set)
    scores = batch.group.minima
    for start in range(0, len(chunk), TILE_SIZE):
        group_indices = chunk[start : start + TILE_SIZE]
        _sum_centroids(lists.centroids, batch, group_indices)
        for query_slot in range(len(group_indices)):
            query_index = assume_nonnegative(group_indices[query_slot])
            nearest = assume_nonnegative(list_indices[query_index])
            _write_scores(lists.centroids, batch.group, query_slot)
            offset = _compute_score_offset(lists.centroids.metric, batch, query_index, nearest)
            min_bounds = splat_float32(math.inf)
            for tile in range(len(probes.bounds)):
                column = tile * TILE_SIZE
                margins = load_float32(lists.boundary_margins[nearest], column)
                bounds = load_float32(scores, column) - offset + margins
                bounds = bounds * load_float32(lists.inverse_distances[nearest], column)
                store_vector(probes.bounds[tile], (start + query_slot) * TILE_SIZE, bounds)
                min_bounds = minimum(bounds, min_bounds)
            near_bound = _select_bound(min_bounds, probes.near_count, scores)
            probes.near_bounds[start + query_slot] = near_bound


@inline
def _collect_probes(
    prefilter: Int8Prefilter,
    lists: InvertedLists,
    tile: int,
    is_near_pass: bool,
    batch: QueryBatch,
    chunk: NDArray[np.int64],
    collector: Collector,
    probes: ListProbes,
) -> None:
    """List the queries that must probe each list of one tile of centroids, in one pass."""
    for lane in range(TILE_SIZE):
        probes.query_counts[lane] = 0
    max_errors = load_float32(lists.max_errors, tile * TILE_SIZE)
    for position in range(len(chunk)):
        query_index = assume_nonnegative(chunk[position])
        radius = compute_scaled_radius(prefilter, collector, query_index)
        max_bounds = _compute_max_bounds(
            prefilter.metric, batch, query_index, radius, max_errors, lists.pruning_factor
        )
        bounds = load_float32(probes.bounds[tile], position * TILE_SIZE)
        near_mask = compare_greater_equal(probes.near_bounds[position], bounds)
        mask = compare_greater_equal(max_bounds, bounds)
        mask &= near_mask if is_near_pass else ~near_mask
        while mask:
            lane = assume_nonnegative(count_trailing_zeros(mask))
            mask &= mask - 1
            probes.query_indices[lane, assume_nonnegative(probes.query_counts[lane])] = query_index
            probes.query_counts[lane] += 1


@inline
def _get_tile_range(lists: InvertedLists, list_index: int) -> tuple[int, int]:
    start = lists.tile_offsets[list_index]
    tile_count = lists.tile_offsets[list_index + 1] - start
    part_index, part_count = lists.part
    # The parts rotate, so that each gets as many of the remainders.
    part_index = (part_index + list_index) % part_count
    return (
        start + tile_count * part_index // part_count,
        start + tile_count * (part_index + 1) // part_count,
    )


@kernel
def scan_inverted_lists(
    prefilter: Int8Prefilter,
    reranker: Reranker,
    lists: InvertedLists,
    batch: QueryBatch,
    assignment: CoarseAssignment,
    collector: Collector,
    workspace: tuple[ListProbes, ResidualQuantization],
) -> tuple[int, int, int]:
    """Search, and return the total numbers of probes, scanned tiles and reranked rows."""
    probes, (centers, params, quantized, scratch) = workspace
    chunk_size = len(probes.near_bounds)
    probe_count = tile_count = rerank_count = 0
    for chunk_start in range(0, len(assignment.order), chunk_size):
        chunk_stop = chunk_start + chunk_size
        chunk = assignment.order[chunk_start:chunk_stop]
        _bound_lists(lists, batch, assignment.list_indices, chunk, probes)
        for pass_index in range(NEAREST_PASS, FINAL_PASS + 1, 1 if probes.near_count else 2):
            for list_index in range(len(assignment.offsets) - 1):
                if pass_index == NEAREST_PASS:
                    start = max(chunk_start, assignment.offsets[list_index])
                    stop = min(chunk_stop, assignment.offsets[list_index + 1])
                    query_indices = assignment.order[start:stop]
                else:
                    lane = list_index % TILE_SIZE
                    if lane == 0:
                        tile = list_index // TILE_SIZE
                        is_near = pass_index == NEAR_PASS
                        _collect_probes(
                            prefilter, lists, tile, is_near, batch, chunk, collector, probes
                        )
                    query_indices = probes.query_indices[lane, : probes.query_counts[lane]]
                if len(query_indices) == 0:
                    continue
                if len(centers):
                    list_params = QuantizationParams(
                        centers[list_index],
                        params.coordinate_scale,
                        params.max_code,
                        params.code_offset,
                        params.has_int16_sums,
                    )
                    quantize_queries(
                        Euclidean(), list_params, batch.queries, query_indices, quantized, scratch
                    )
                list_batch = QueryBatch(batch.queries, quantized, batch.group)
                first_tile, stop_tile = _get_tile_range(lists, list_index)
                scan_range = first_tile, stop_tile, probes.seed_count * (pass_index == NEAREST_PASS)
                rerank_count += scan_tiles(
                    prefilter, reranker, scan_range, list_batch, query_indices, collector
                )
                probe_count += len(query_indices)
                tile_count += (stop_tile - first_tile) * len(query_indices)
    return probe_count, tile_count, rerank_count


@kernel
def compute_centroid_distances(centroids: DenseRows, out: NDArray[np.float32]) -> None:
    """Write the distance between each pair of distinct centroids."""
    for left in range(len(centroids.values)):
        for right in range(left):
            distance = compute_distance(Euclidean(), centroids, left, centroids, right)
            out[left, right] = out[right, left] = distance


@kernel
def accumulate_means(
    values: NDArray[np.float64], assignment: CoarseAssignment, means: NDArray[np.float64]
) -> None:
    """Add the mean of each list's rows to `means`, shape (n_lists, n_features)."""
    for row in range(len(values)):
        list_index = assignment.list_indices[row]
        weight = 1 / (assignment.offsets[list_index + 1] - assignment.offsets[list_index])
        for column in range(values.shape[1]):
            means[list_index, column] += values[row, column] * weight
