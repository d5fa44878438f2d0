"""The backend that searches a dense backend's rows on a GPU, in blocks if they do not fit."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce

import numpy as np
import torch

from nearkin.core.array_types import BoolArray, Int64Array, MatrixLike, NumericArray
from nearkin.core.errors import Parameter, ParameterMessage
from nearkin.core.locks import ForkSafeLock
from nearkin.core.parallel import map_slices
from nearkin.search.backends.base import SearchBackend
from nearkin.search.backends.dense import DenseBackend
from nearkin.search.backends.gpu.block import RowBlock, estimate_row_bytes
from nearkin.search.backends.gpu.block_search import BlockSearch, choose_chunk_size
from nearkin.search.backends.gpu.device import get_free_bytes
from nearkin.search.request import RowBatch, SearchRequest
from nearkin.search.results import (
    Neighborhoods,
    Neighbors,
    concatenate_results,
    drop_empty_slots,
    get_query_indices,
    merge_nearest,
    merge_within,
)

MAX_WORKSPACE_BYTES = 2**33
MIN_MEMORY_BYTES = 2**18
MAX_BLOCK_SIZE = 2**25  # It bounds the keys and the candidates of a single query.

# Searches take turns, because each one sizes its workspace from the free memory.
_device_lock = ForkSafeLock()
# The blocks that hold all rows of a backend, and stay on the device for as long as it lives.
_resident_blocks: weakref.WeakKeyDictionary[DenseBackend, RowBlock] = weakref.WeakKeyDictionary()


class DeviceMemoryError(ParameterMessage, MemoryError):
    """The device has too little free memory for the smallest block."""


class GpuBackend(SearchBackend):
    """Gives the results of `host`, which keeps the rows and redoes the uncertified queries."""

    def __init__(self, host: DenseBackend, device: torch.device) -> None:
        self._host = host
        self._device = device

    def get_resident_block(self) -> RowBlock | None:
        """Return the host's rows, if an earlier search left them on this device."""
        block = _resident_blocks.get(self._host)
        return block if block and block.offsets.device == self._device else None

    @property
    def points(self) -> NumericArray:
        return self._host.points

    def validate_batch(self, X: MatrixLike, name: str) -> RowBatch:
        return self._host.validate_batch(X, name)

    def append_rows(self, rows: RowBatch) -> "GpuBackend":
        return GpuBackend(self._host.append_rows(rows), self._device)

    def find_nearest(self, request: SearchRequest) -> Neighbors:
        k = request.k
        assert k is not None
        is_uncertified = np.zeros(request.n_queries, bool)
        blocks = self._search_blocks(BlockSearch.find_nearest, request, is_uncertified)
        result = reduce(lambda *pair: merge_nearest(pair, k), map(concatenate_results, blocks))
        if len(redone := is_uncertified.nonzero()[0]):
            exact = self._host.find_nearest(request.select_queries(redone))
            result.distances[redone], result.indices[redone] = exact
        return result

    def find_within(self, request: SearchRequest) -> Neighborhoods:
        if request.k is not None:
            return drop_empty_slots(self.find_nearest(request))
        is_uncertified = np.zeros(request.n_queries, bool)
        blocks = self._search_blocks(BlockSearch.find_within, request, is_uncertified)
        results = list(map(concatenate_results, blocks))
        result = results[0] if len(results) == 1 else merge_within(results)
        if len(redone := is_uncertified.nonzero()[0]):
            exact = self._host.find_within(request.select_queries(redone))
            return _replace_neighborhoods(result, redone, exact)
        return result

    def count_within(self, request: SearchRequest) -> Int64Array:
        is_uncertified = np.zeros(request.n_queries, bool)
        blocks = self._search_blocks(BlockSearch.count_within, request, is_uncertified)
        neighbor_counts: Int64Array = reduce(np.add, map(np.concatenate, blocks))
        if len(redone := is_uncertified.nonzero()[0]):
            neighbor_counts[redone] = self._host.count_within(request.select_queries(redone))
        return neighbor_counts

    def _search_blocks[Result](
        self,
        operation: Callable[[BlockSearch], Result],
        request: SearchRequest,
        is_uncertified: BoolArray,
    ) -> Iterator[list[Result]]:
        """Yield each block's results by chunk of queries, and mark the uncertified queries."""
        if check_values := self._host.metric.check_values:
            check_values(request.queries)
        start = 0
        memory_fraction = 1.0
        while start < len(self.points):
            results = None
            with _device_lock:
                memory_bytes = int(memory_fraction * get_free_bytes(self._device))
                if memory_bytes >= MIN_MEMORY_BYTES:
                    with suppress(torch.OutOfMemoryError):
                        start, results = self._search_block(
                            operation, request, is_uncertified, start, memory_bytes
                        )
                elif not _resident_blocks:
                    raise DeviceMemoryError(
                        f"{self._device} is out of memory, even for the smallest block of rows. "
                        "Free memory there, or use ",
                        Parameter("device", "cpu"),
                        ".",
                    )
                if results is None:
                    _resident_blocks.clear()
                    memory_fraction /= 2
                    continue
            yield results

    def _search_block[Result](
        self,
        operation: Callable[[BlockSearch], Result],
        request: SearchRequest,
        is_uncertified: BoolArray,
        start: int,
        memory_bytes: int,
    ) -> tuple[int, list[Result]]:
        """Search as many rows from `start` on as fit, and return also the row id after them."""
        metric = self._host.metric
        workspace_bytes = min(memory_bytes // 4, MAX_WORKSPACE_BYTES)
        block = self._load_block(start, memory_bytes - 2 * workspace_bytes, workspace_bytes)
        row_codes = block.filter_codes(request.row_filter)

        def search_chunk(chunk: slice) -> Result:
            chunk_request = request.select_queries(chunk)
            queries = metric.transform_rows(chunk_request.queries)
            search = BlockSearch(block, row_codes, chunk_request, queries, workspace_bytes)
            result = operation(search)
            is_uncertified[chunk] |= search.is_uncertified.cpu().numpy()
            return result

        chunk_size = choose_chunk_size(block, request.k, workspace_bytes)
        with torch.cuda.device_of(block.offsets):  # Triton launches on the current device.
            results = map_slices(search_chunk, request.n_queries, 1, max_chunk_size=chunk_size)
        return block.row_ids.stop, results

    def _load_block(self, start: int, block_bytes: int, workspace_bytes: int) -> RowBlock:
        host = self._host
        if start == 0 and (block := self.get_resident_block()):
            return block
        block_size = min(max(1, block_bytes // estimate_row_bytes(host.rows)), MAX_BLOCK_SIZE)
        row_ids = range(start, min(start + block_size, len(host.points)))
        block = RowBlock(
            host.metric.kernel_metric, host.rows, row_ids, self._device, workspace_bytes
        )
        if len(row_ids) == len(host.points):
            _resident_blocks[host] = block
        return block


def _replace_neighborhoods(
    result: Neighborhoods, query_indices: Int64Array, replacement: Neighborhoods
) -> Neighborhoods:
    """Return `result`, with the neighbors of the increasing `query_indices` from `replacement`."""
    is_retained = ~np.isin(get_query_indices(result), query_indices)
    neighbor_counts = np.diff(result.offsets)
    neighbor_counts[query_indices] = 0
    slots = neighbor_counts.cumsum()[query_indices[get_query_indices(replacement)]]
    neighbor_counts[query_indices] = np.diff(replacement.offsets)
    return Neighborhoods(
        np.append(0, neighbor_counts.cumsum()),
        np.insert(result.distances[is_retained], slots, replacement.distances),
        np.insert(result.indices[is_retained], slots, replacement.indices),
    )
