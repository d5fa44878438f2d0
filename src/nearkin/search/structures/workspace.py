"""Aligned allocation, and the per-thread scratch space of the int8 kernels."""

import math
import threading
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from nearkin.core.array_types import Int32Array, NumericArray
from nearkin.kernels.int8_dot import FEATURE_BLOCK_SIZE, QUADS_PER_BLOCK
from nearkin.kernels.quantization import QUANTIZE_BATCH_SIZE, TERM_COUNT, QuantizationScratch
from nearkin.kernels.simd import CACHE_LINE_BYTES, TILE_SIZE
from nearkin.kernels.tiles import QueryGroup

MAX_BUFFERED_TILES = 192  # The most tiles that seeding uses. The sums of each take 4 kB.


def allocate_aligned(
    shape: tuple[int, ...], dtype: DTypeLike, padding_bytes: int = 0
) -> NumericArray:
    """Return an uninitialized array of 4-byte items on a cache line, followed by readable bytes."""
    buffer = np.empty(math.prod(shape) * 4 + CACHE_LINE_BYTES + padding_bytes, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)


def allocate_tile_codes(tile_count: int, quad_count: int) -> Int32Array:
    """Return uninitialized `QuantizedTiles.codes`."""
    # AMX reads whole feature blocks, and so past the end of the last tile.
    shape = tile_count, quad_count, TILE_SIZE
    return allocate_aligned(shape, np.int32, padding_bytes=TILE_SIZE * FEATURE_BLOCK_SIZE)


def get_workspace(block_count: int) -> tuple[QuantizationScratch, QueryGroup]:
    """Return this thread's scratch space. Allocating it takes longer than a single query."""
    return _THREAD_STATE.get_workspace(block_count)


def _allocate_workspace(block_count: int) -> tuple[QuantizationScratch, QueryGroup]:
    return _allocate_scratch(block_count), _allocate_group(block_count)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # The cascade alternates between all features and a prefix.
        self.get_workspace = lru_cache(maxsize=2)(_allocate_workspace)


_THREAD_STATE = _ThreadState()


def _allocate_scratch(block_count: int) -> QuantizationScratch:
    codes = np.empty((QUANTIZE_BATCH_SIZE, block_count * FEATURE_BLOCK_SIZE), np.int8)
    return QuantizationScratch(
        coordinates=allocate_aligned(codes.shape, np.float32),
        codes=codes,
        quads=codes.view(np.int32),
        terms=np.empty((QUANTIZE_BATCH_SIZE, TERM_COUNT)),
    )


def _allocate_group(block_count: int) -> QueryGroup:
    return QueryGroup(
        codes=allocate_aligned((block_count, TILE_SIZE, QUADS_PER_BLOCK), np.int32),
        initial_sums=np.empty((block_count, TILE_SIZE), np.int32),
        terms=np.empty((TERM_COUNT, TILE_SIZE), np.float32),
        row_masks=np.empty(TILE_SIZE, np.uint32),
        sums=allocate_aligned((MAX_BUFFERED_TILES, TILE_SIZE, TILE_SIZE), np.int32),
        seeded_masks=np.zeros((MAX_BUFFERED_TILES, TILE_SIZE), np.uint32),
        minima=allocate_aligned((MAX_BUFFERED_TILES * TILE_SIZE * TILE_SIZE,), np.float32),
    )
