"""Assignment of row blocks to workers, with an `Index` on each group of blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from distributed import Client, Future
from numpy.typing import NDArray
from scipy import sparse

from nearkin.core.array_types import Int64Array
from nearkin.core.validation import validate_array
from nearkin.distributed.blocks import (
    DistributedInput,
    RowBlock,
    compute_checksum,
    report_block_index,
    split_row_blocks,
    verify_checksums,
)
from nearkin.search.index import Index

SHARD_BYTES = 1 << 27  # Smaller blocks are merged, because each shard adds to a query's cost.

type IndexFactory = Callable[[RowBlock], Index]


@sizeof.register(Index)
def _estimate_index_bytes(index: Index) -> int:
    """Dask assumes that an unknown object is tiny, and would move it between workers freely."""
    return sizeof(index.points)


@dataclass(frozen=True, eq=False)
class Shard:
    """An `Index` on a worker, which holds the rows from `start` up to `stop`."""

    index: Future
    # Fixed, and not the shard's current location: idle workers steal shards from one that is
    # briefly slow, and the load would stay unbalanced.
    preferred_worker: str | None
    start: int
    stop: int


def build_shards(client: Client, X: DistributedInput, build_index: IndexFactory) -> list[Shard]:
    """Submit the construction of the shards of `X`, and return them in row order."""
    blocks = split_row_blocks(client, X, "points")
    measurements = client.gather(client.map(_measure_block, blocks))
    row_counts, byte_counts, checksums = np.transpose(measurements)
    nonempty_blocks = np.flatnonzero(row_counts)
    if not len(nonempty_blocks):
        raise ValueError("points is empty: it has no rows.")
    block_stops = row_counts.cumsum().tolist()
    workers = _list_thread_workers(client)
    groups = _group_blocks(nonempty_blocks, byte_counts[nonempty_blocks], len(workers))
    shards = []
    start = 0
    for block_indices, worker in zip(groups, cycle(workers)):
        task = partial(_build_shard_index, build_index, block_indices, checksums[block_indices])
        inputs = [blocks[block_index] for block_index in block_indices]
        stop = block_stops[block_indices[-1]]
        shards.append(Shard(submit_task(client, task, worker, *inputs), worker, start, stop))
        start = stop
    return shards


def submit_task(
    client: Client,
    task: Callable[..., object],
    preferred_worker: str | None,
    *inputs: Future | None,
) -> Future:
    """Submit `task`. Any worker may run it, since one bound to a dead worker would never run."""
    if preferred_worker is None:
        return client.submit(task, *inputs, pure=False)
    return client.submit(
        task, *inputs, pure=False, workers=[preferred_worker], allow_other_workers=True
    )


def gather_rows(
    client: Client, shards: list[Shard], blocks: list[Future], row_ids: Int64Array
) -> NDArray[Any]:
    """Fetch the sorted `row_ids` from `blocks`, which are partitioned as `shards` are."""
    futures = []
    for shard, block in zip(shards, blocks, strict=True):
        start, stop = row_ids.searchsorted([shard.start, shard.stop])
        if start < stop:
            task = partial(np.take, indices=row_ids[start:stop] - shard.start, axis=0)
            futures.append(submit_task(client, task, shard.preferred_worker, block))
    return np.concatenate(client.gather(futures))


def validate_block(block: RowBlock, name: str) -> RowBlock:
    """Return `block` as a CSR matrix or a finite 2-D array. Errors call it `name`."""
    return block.tocsr() if sparse.issparse(block) else validate_array(block, name)


def _measure_block(block: RowBlock) -> tuple[int, int, int]:
    """Return the row count, the byte count and the checksum of `block`."""
    return block.shape[0], sizeof(block), compute_checksum(block)


def _list_thread_workers(client: Client) -> list[str | None]:
    """Return the worker of each thread: all first threads, then all second threads, and so on."""
    threads = sorted(
        (thread_index, address)
        for address, thread_count in client.nthreads().items()
        for thread_index in range(thread_count)
    )
    return [address for _, address in threads] or [None]


def _group_blocks(
    block_indices: Int64Array, byte_counts: Int64Array, thread_count: int
) -> list[list[int]]:
    """Split the blocks into runs of about equal size, with equally many per thread if possible."""
    total_bytes = byte_counts.sum()
    group_count = thread_count * -(-total_bytes // (thread_count * SHARD_BYTES))
    midpoints = byte_counts.cumsum() - byte_counts / 2
    group_indices = (midpoints / total_bytes * group_count).astype(int)
    boundaries = np.flatnonzero(np.diff(group_indices)) + 1
    return [group.tolist() for group in np.split(block_indices, boundaries)]


def _build_shard_index(
    build_index: IndexFactory, block_indices: list[int], checksums: Int64Array, *blocks: RowBlock
) -> Index:
    verify_checksums(blocks, checksums)
    matrices = []
    for block_index, block in zip(block_indices, blocks, strict=True):
        with report_block_index(block_index):
            matrices.append(validate_block(block, "points"))
    concatenate = sparse.vstack if sparse.issparse(matrices[0]) else np.concatenate
    with report_block_index(block_indices[0]):
        return build_index(concatenate(matrices) if len(matrices) > 1 else matrices[0])
