"""Int8 codes of rows and queries, and the terms of the prefilter. See docs/exactness.md."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.distance import (
    Chebyshev,
    DenseRows,
    Euclidean,
    InnerProduct,
    KernelMetric,
    Manhattan,
    combine_terms,
    get_row_scale,
    reduce_lanes,
)
from nearkin.kernels.int8_dot import FEATURE_BLOCK_SIZE, QUAD_SIZE, QUADS_PER_BLOCK
from nearkin.kernels.jit import generic, inline, kernel
from nearkin.kernels.simd import (
    TILE_SIZE,
    Vector,
    absolute,
    assume_nonnegative,
    extract_lane,
    load_float32,
    load_int32,
    maximum,
    minimum,
    prefetch,
    rint,
    rotate_lanes,
    splat_float32,
    store_vector,
)

FLOAT32_MARGIN = 2.0**-18  # Relative: 64 roundings of float32.
UNDERFLOW_MARGIN = 2.0**-100  # In scaled coordinates, which follow the spread of the data.
MAX_COORDINATE = 2.0**50  # Squares of larger ones could overflow float32, so they always pass.
MIN_CODE_SCALE = 2.0**-56  # Squares of coordinates that need no larger scale may underflow.
MAX_FLOAT32_SUM_LENGTH = 1024  # The squares of this many codes add up exactly in float32.
MAX_HALF_BLOCK_NORM = 178  # Rounding adds less than 3, and 181² fits 16 bits.
# The typical ratio of a quantization error to a norm. The inner product's bound is tightest at it.
RELATIVE_ERROR = 2.0**-7

# No comparison with NaN passes, and the sign bit makes `is_all_negative` reject it early.
REJECT_ALL = -math.nan
QUANTIZE_BATCH_SIZE = 8  # Rows that are interleaved, so that their latencies overlap.

# Indices of the terms of a row or a query. A query has its NORM where a row has its THRESHOLD.
# NORM is the squared norm of the dequantized vector, or for Manhattan the sum of the codes.
# For InnerProduct, a query's ERROR is its slope, and its NORM its product with the center.
SCALE, ERROR, THRESHOLD = range(3)
NORM = THRESHOLD
TERM_COUNT = 3


class QuantizationParams(NamedTuple):
    """Coordinates are quantized as `(x - center) * coordinate_scale`, which is mostly near 1."""

    center: NDArray[np.float64]
    coordinate_scale: float
    max_code: int
    code_offset: int
    has_int16_sums: bool


class QuantizedTiles(NamedTuple):
    """Quantized rows, in tiles of `TILE_SIZE`."""

    codes: NDArray[np.int32]  # [tile, quad, row], with four codes in each element.
    terms: NDArray[np.float32]  # [tile, term, row]
    row_ids: NDArray[np.int64]  # The row in each slot, or -1 for padding.


class QuantizedQueries(NamedTuple):
    """Quantized queries, padded to whole feature blocks."""

    codes: NDArray[np.int32]  # [query, quad]
    initial_sums: NDArray[np.int32]  # [query, feature block]
    terms: NDArray[np.float64]  # [query, term]


class QuantizationScratch(NamedTuple):
    """`QUANTIZE_BATCH_SIZE` rows, padded with zeros to whole feature blocks."""

    coordinates: NDArray[np.float32]
    codes: NDArray[np.int8]
    quads: NDArray[np.int32]  # The same memory as `codes`.
    terms: NDArray[np.float64]


@inline
def _reduce_to_eight_lanes(metric: KernelMetric, vector: Vector) -> Vector:
    """Combine the 32 lanes of `vector` into the first eight."""
    vector = combine_terms(metric, vector, rotate_lanes(vector, 16))
    return combine_terms(metric, vector, rotate_lanes(vector, 8))


@inline
def _sum_lanes(vector: Vector) -> float:
    return np.float64(reduce_lanes(Euclidean(), _reduce_to_eight_lanes(Euclidean(), vector)))


@generic
def _compute_code_scale(
    metric: KernelMetric, params: QuantizationParams, coordinates: NDArray[np.float32]
) -> float:
    """Return the smallest scale that keeps the codes, and their half-block norms, in range."""
    max_magnitudes = max_squares = splat_float32(0.0)
    for start in range(0, len(params.center), FEATURE_BLOCK_SIZE):
        low = load_float32(coordinates, start)
        high = load_float32(coordinates, start + TILE_SIZE)
        max_magnitudes = maximum(max_magnitudes, maximum(absolute(low), absolute(high)))
        squares = _reduce_to_eight_lanes(Euclidean(), low * low + high * high)
        squares = squares + rotate_lanes(squares, 4)
        # Lane 0 now sums the first two features of each quad, and lane 2 the last two.
        max_squares = maximum(max_squares, squares + rotate_lanes(squares, 1))
    max_magnitude = reduce_lanes(Chebyshev(), _reduce_to_eight_lanes(Chebyshev(), max_magnitudes))
    scale = maximum(max_magnitude * (1 / params.max_code), MIN_CODE_SCALE)
    norm = math.sqrt(
        np.float32(maximum(extract_lane(max_squares, 0), extract_lane(max_squares, 2)))
    )
    return maximum(scale, norm * (1 / MAX_HALF_BLOCK_NORM)) if params.has_int16_sums else scale


@_compute_code_scale.register(Manhattan)
def _(metric: Manhattan, params: QuantizationParams, coordinates: NDArray[np.float32]) -> float:
    # All rows share `coordinate_scale`. The prefilter multiplies two scales, and needs a factor 2.
    return math.sqrt(2)


@generic
def _write_codes(
    metric: KernelMetric,
    params: QuantizationParams,
    scratch: QuantizationScratch,
    slot: int,
    code_offset: int,
) -> tuple[float, float, float]:
    """Write one row's codes plus `code_offset`, and return its SCALE, ERROR and NORM.

    The NORM is infinite if the row is too large to quantize.
    """
    scale = np.float32(scratch.terms[slot, SCALE])
    n_features = len(params.center)
    max_code_norm = params.max_code * math.sqrt(n_features)
    if not scale * max_code_norm < MAX_COORDINATE:
        for column in range(n_features):
            scratch.codes[slot, column] = code_offset
        return 0.0, 0.0, math.inf
    inverse_scale = np.float32(1) / scale
    error = squared_norm = 0.0
    for start in range(0, n_features, MAX_FLOAT32_SUM_LENGTH):
        errors = squares = splat_float32(0.0)
        for column in range(start, min(start + MAX_FLOAT32_SUM_LENGTH, n_features), TILE_SIZE):
            scaled = load_float32(scratch.coordinates[slot], column) * inverse_scale
            codes = rint(scaled)
            errors = errors + (scaled - codes) * (scaled - codes)
            squares = squares + codes * codes
            store_vector(scratch.codes[slot], column, codes + code_offset)
        error = error + _sum_lanes(errors)
        squared_norm = squared_norm + _sum_lanes(squares)
    error = math.sqrt(error) * (1 + FLOAT32_MARGIN) + FLOAT32_MARGIN / 8 * max_code_norm
    scale64: float = np.float64(scale)
    return scale64, error * scale64, squared_norm * scale64 * scale64


@_write_codes.register(Manhattan)
def _(
    metric: Manhattan,
    params: QuantizationParams,
    scratch: QuantizationScratch,
    slot: int,
    code_offset: int,
) -> tuple[float, float, float]:
    n_features = len(params.center)
    error = code_sum = 0.0
    for column in range(0, n_features, TILE_SIZE):
        coordinates = load_float32(scratch.coordinates[slot], column)
        # Clamping only brings rows closer, so it adds no error.
        clamped = minimum(maximum(coordinates, -params.max_code), params.max_code)
        codes = rint(clamped)
        error = error + _sum_lanes(absolute(clamped - codes))
        code_sum = code_sum + _sum_lanes(codes)
        store_vector(scratch.codes[slot], column, codes + params.code_offset)
    code_sum += params.code_offset * (-(-n_features // QUAD_SIZE) * QUAD_SIZE)
    error = error + FLOAT32_MARGIN * 256 * (n_features + QUAD_SIZE)
    return scratch.terms[slot, SCALE], error, code_sum


@generic
def _compute_row_terms(metric: KernelMetric, error: float, norm: float) -> tuple[float, float]:
    """Return the row's ERROR and THRESHOLD in the prefilter's inequality."""
    if norm == math.inf:
        return error, -math.inf
    return error, (norm * (1 - FLOAT32_MARGIN) - error * error * (1 + FLOAT32_MARGIN)) / 2


@_compute_row_terms.register(Manhattan)
def _(metric: Manhattan, error: float, norm: float) -> tuple[float, float]:
    return error, norm - error


@_compute_row_terms.register(InnerProduct)
def _(metric: InnerProduct, error: float, norm: float) -> tuple[float, float]:
    if norm == math.inf:
        return error, -math.inf
    return math.sqrt(error * error + RELATIVE_ERROR**2 * norm), 0.0


@generic
def scale_radius(metric: KernelMetric, radius: float, coordinate_scale: float) -> float:
    """Convert a radius between coordinates to one between scaled coordinates."""
    return radius * coordinate_scale


@scale_radius.register(InnerProduct)
def _(metric: InnerProduct, radius: float, coordinate_scale: float) -> float:
    return radius * coordinate_scale * coordinate_scale


@generic
def compute_query_terms(
    metric: KernelMetric, quantized: QuantizedQueries, query_index: int, radius: float
) -> tuple[float, float]:
    """Return the slope and offset with which every row within `radius` passes the prefilter."""
    slope = radius * (1 + FLOAT32_MARGIN) + quantized.terms[query_index, ERROR]
    norm = quantized.terms[query_index, NORM]
    if not (slope < MAX_COORDINATE and norm < math.inf):
        return 0.0, math.inf
    offset = (slope * slope * (1 + FLOAT32_MARGIN) - norm * (1 - FLOAT32_MARGIN)) / 2
    return slope, offset + UNDERFLOW_MARGIN


@compute_query_terms.register(Manhattan)
def _(
    metric: Manhattan, quantized: QuantizedQueries, query_index: int, radius: float
) -> tuple[float, float]:
    padded_radius = radius * (1 + FLOAT32_MARGIN) + quantized.terms[query_index, ERROR]
    return 0.0, padded_radius - quantized.terms[query_index, NORM]


@compute_query_terms.register(InnerProduct)
def _(
    metric: InnerProduct, quantized: QuantizedQueries, query_index: int, radius: float
) -> tuple[float, float]:
    slope = quantized.terms[query_index, ERROR]
    center_product = quantized.terms[query_index, NORM]
    if not (slope < math.inf and abs(center_product) < MAX_COORDINATE**4):
        return 0.0, math.inf
    # A finite offset lets the rows that were too large to quantize pass.
    offset = maximum(radius + center_product, -(2.0**120))
    return slope, offset + abs(offset) * FLOAT32_MARGIN + UNDERFLOW_MARGIN


@generic
def _is_query_centered(metric: KernelMetric) -> bool:
    """Return whether moving the rows and the queries together leaves the distances unchanged."""
    return True


@_is_query_centered.register(InnerProduct)
def _(metric: InnerProduct) -> bool:
    return False


@generic
def _finalize_query_terms(
    metric: KernelMetric,
    params: QuantizationParams,
    query: NDArray[np.float64],
    terms: NDArray[np.float64],
) -> None:
    """Convert a query's `terms` from `_write_codes` to those that `compute_query_terms` reads."""


@_finalize_query_terms.register(InnerProduct)
def _(
    metric: InnerProduct,
    params: QuantizationParams,
    query: NDArray[np.float64],
    terms: NDArray[np.float64],
) -> None:
    scale = params.coordinate_scale
    product = magnitude = 0.0
    for column in range(len(query)):
        term = (query[column] * scale) * (params.center[column] * scale)
        product += term
        magnitude += abs(term)
    norm = math.sqrt(terms[NORM]) + terms[ERROR]
    slope = math.sqrt(norm * norm + (terms[ERROR] / RELATIVE_ERROR) ** 2)
    terms[ERROR] = slope * (1 + FLOAT32_MARGIN / RELATIVE_ERROR)
    terms[NORM] = product + magnitude * (len(query) + 16) * 2.0**-51


@inline
def _quantize_batch(
    metrics: tuple[KernelMetric, KernelMetric],
    params: QuantizationParams,
    rows: DenseRows,
    row_ids: NDArray[np.int64],
    scratch: QuantizationScratch,
    code_offset: int,
    is_centered: bool,
) -> None:
    """Quantize a batch into `scratch`. `metrics` are those for the codes and for the row scale."""
    n_features = len(params.center)
    for slot in range(len(row_ids)):
        row_id = assume_nonnegative(max(0, row_ids[slot]))
        values = rows.values[row_id]
        row_scale = get_row_scale(metrics[1], rows, row_id)
        for column in range(n_features):
            centered = values[column] * row_scale - (params.center[column] if is_centered else 0.0)
            scratch.coordinates[slot, column] = centered * params.coordinate_scale
    for slot in range(len(row_ids)):
        scratch.terms[slot, SCALE] = _compute_code_scale(
            metrics[0], params, scratch.coordinates[slot]
        )
    for slot in range(len(row_ids)):
        terms = _write_codes(metrics[0], params, scratch, slot, code_offset)
        for term_index in range(TERM_COUNT):
            scratch.terms[slot, term_index] = terms[term_index]


@inline
def _clear_padding(scratch: QuantizationScratch, row_count: int) -> None:
    """Zero the last feature block of the scratch rows that `row_count` rows will use."""
    padded_length = scratch.codes.shape[1]
    for slot in range(min(row_count, QUANTIZE_BATCH_SIZE)):
        for column in range(padded_length - FEATURE_BLOCK_SIZE, padded_length, TILE_SIZE):
            store_vector(scratch.coordinates[slot], column, splat_float32(0))
            store_vector(scratch.codes[slot], column, splat_float32(0))


@kernel
def quantize_rows(
    metric: KernelMetric,
    params: QuantizationParams,
    rows: DenseRows,
    tiles: QuantizedTiles,
    scratch: QuantizationScratch,
) -> None:
    """Fill the codes and terms of `tiles`, for the rows in `tiles.row_ids`."""
    _clear_padding(scratch, len(tiles.row_ids))
    n_features = len(params.center)
    for start in range(0, len(tiles.row_ids), QUANTIZE_BATCH_SIZE):
        stop = start + QUANTIZE_BATCH_SIZE
        row_ids = tiles.row_ids[start:stop]
        for next_id in tiles.row_ids[stop : start + 2 * QUANTIZE_BATCH_SIZE]:
            for column in range(0, min(n_features, 128), 16):
                prefetch(rows.values, next_id * n_features + column)
        _quantize_batch((metric, metric), params, rows, row_ids, scratch, params.code_offset, True)
        tile = assume_nonnegative(start // TILE_SIZE)
        first_lane = assume_nonnegative(start % TILE_SIZE)
        for quad in range(tiles.codes.shape[1]):
            for slot in range(QUANTIZE_BATCH_SIZE):
                tiles.codes[tile, quad, first_lane + slot] = scratch.quads[slot, quad]
        for slot in range(QUANTIZE_BATCH_SIZE):
            error, threshold = _compute_row_terms(
                metric, scratch.terms[slot, ERROR], scratch.terms[slot, NORM]
            )
            tiles.terms[tile, SCALE, first_lane + slot] = scratch.terms[slot, SCALE]
            tiles.terms[tile, ERROR, first_lane + slot] = error
            tiles.terms[tile, THRESHOLD, first_lane + slot] = (
                threshold if row_ids[slot] >= 0 else REJECT_ALL
            )


@generic
def _compute_initial_sum(
    metric: KernelMetric, params: QuantizationParams, codes: NDArray[np.int8], block: int
) -> int:
    """Return the starting value of a block's sum that cancels the offset in the row codes."""
    start = block * FEATURE_BLOCK_SIZE
    sums = load_float32(codes, start) + load_float32(codes, start + TILE_SIZE)
    sums = _reduce_to_eight_lanes(Euclidean(), sums)
    sums = sums + rotate_lanes(sums, 4)
    sums = sums + rotate_lanes(sums, 1)
    # Lane 0 now sums the first two features of each quad, and lane 2 the last two.
    low_sum = -params.code_offset * int(extract_lane(sums, 0))
    high_sum = -params.code_offset * int(extract_lane(sums, 2))
    return (low_sum & 0xFFFF) | (high_sum << 16) if params.has_int16_sums else low_sum + high_sum


@_compute_initial_sum.register(Manhattan)
def _(metric: Manhattan, params: QuantizationParams, codes: NDArray[np.int8], block: int) -> int:
    return 0


@inline
def _copy_from_scratch(
    metric: KernelMetric,
    params: QuantizationParams,
    scratch: QuantizationScratch,
    slot: int,
    out: QuantizedQueries,
    index: int,
) -> None:
    for term_index in range(TERM_COUNT):
        out.terms[index, term_index] = scratch.terms[slot, term_index]
    for block in range(out.initial_sums.shape[1]):
        start = block * QUADS_PER_BLOCK
        store_vector(out.codes[index], start, load_int32(scratch.quads[slot], start))
        initial_sum = _compute_initial_sum(metric, params, scratch.codes[slot], block)
        out.initial_sums[index, block] = initial_sum


@kernel
def quantize_queries(
    metric: KernelMetric,
    params: QuantizationParams,
    queries: DenseRows,
    query_indices: NDArray[np.int64],
    out: QuantizedQueries,
    scratch: QuantizationScratch,
) -> None:
    """Fill the entries `query_indices` of `out`."""
    _clear_padding(scratch, len(query_indices))
    is_centered = _is_query_centered(metric)
    for start in range(0, len(query_indices), QUANTIZE_BATCH_SIZE):
        batch = query_indices[start : start + QUANTIZE_BATCH_SIZE]
        # Queries are already normalized, so their row scale is Euclidean's, which is 1.
        _quantize_batch(
            (metric, Euclidean()), params, queries, batch, scratch, np.int64(0), is_centered
        )
        for slot in range(len(batch)):
            query_index = assume_nonnegative(batch[slot])
            _finalize_query_terms(metric, params, queries.values[query_index], scratch.terms[slot])
            _copy_from_scratch(metric, params, scratch, slot, out, query_index)


@kernel
def quantize_rows_as_queries(
    metric: KernelMetric,
    params: QuantizationParams,
    rows: DenseRows,
    row_ids: NDArray[np.int64],
    out: QuantizedQueries,
    scratch: QuantizationScratch,
) -> None:
    """Fill `out` with the rows `row_ids`, in their order."""
    _clear_padding(scratch, len(row_ids))
    for start in range(0, len(row_ids), QUANTIZE_BATCH_SIZE):
        batch = row_ids[start : start + QUANTIZE_BATCH_SIZE]
        _quantize_batch((metric, metric), params, rows, batch, scratch, np.int64(0), True)
        for slot in range(len(batch)):
            _copy_from_scratch(metric, params, scratch, slot, out, start + slot)


@kernel
def pack_tiles(
    metric: Euclidean | InnerProduct,
    quantized: QuantizedQueries,
    code_offset: int,
    tiles: QuantizedTiles,
) -> None:
    """Fill the codes and terms of `tiles` with the entries `tiles.row_ids` of `quantized`."""
    offsets = code_offset * 0x01010101
    sign_bits = 0x80808080 if code_offset else 0
    for tile in range(len(tiles.codes)):
        for index in tiles.row_ids[tile * TILE_SIZE + TILE_SIZE : tile * TILE_SIZE + 2 * TILE_SIZE]:
            prefetch(quantized.codes, index * quantized.codes.shape[1])
            prefetch(quantized.terms, index * TERM_COUNT)
        for lane in range(TILE_SIZE):
            is_row = tiles.row_ids[tile * TILE_SIZE + lane] >= 0
            index = assume_nonnegative(max(0, tiles.row_ids[tile * TILE_SIZE + lane]))
            for quad in range(tiles.codes.shape[1]):
                # With its sign bit flipped, a code is 128 too high, and no byte borrows.
                codes = np.int64(quantized.codes[index, quad])
                tiles.codes[tile, quad, lane] = (codes ^ sign_bits) - sign_bits + offsets
            scale, error, norm = quantized.terms[index]
            error, threshold = _compute_row_terms(metric, error, norm)
            tiles.terms[tile, SCALE, lane] = scale
            tiles.terms[tile, ERROR, lane] = error
            tiles.terms[tile, THRESHOLD, lane] = threshold if is_row else REJECT_ALL
