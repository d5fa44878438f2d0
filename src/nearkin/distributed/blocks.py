"""Placement of arrays and frames on the cluster, as row blocks that survive a worker's failure."""

import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.typing import DaskCollection
from distributed import Client, Future
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse

from nearkin.core.array_types import MatrixLike
from nearkin.core.validation import import_dlpack
from nearkin.distributed.row_order import check_row_order, requires_joint_computation

CHECKSUM_ROW_COUNT = 256  # Evenly spaced rows suffice to detect that a block was reordered.


@dataclass(frozen=True, eq=False)
class ComputedRows:
    """The blocks from one computation of `source`. Another may order its rows differently."""

    source: DaskCollection
    blocks: list[Future]

    @property
    def columns(self) -> list[str]:
        return list(getattr(self.source, "columns", ()))


# A Dask array, frame or series, or its local equivalent.
type DistributedInput = DaskCollection | ComputedRows | MatrixLike
# A range of rows of a `DistributedInput`: an array, a sparse matrix or a frame, as Dask gives it.
type RowBlock = Any


def upload_value(client: Client, value: object) -> Future:
    """Put `value` on the cluster. Unlike `scatter`, this leaves a copy with the scheduler."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(partial(_return_value, value), key=f"upload-{uuid4().hex}")


def _return_value[T](value: T) -> T:
    return value


@contextmanager
def report_block_index(block_index: int) -> Iterator[None]:
    """Prefix a ValueError with `block_index`, to which its row numbers are relative."""
    try:
        yield
    except ValueError as error:
        raise ValueError(
            f"In block {block_index}, counting rows from its start: {error}"
        ) from error


def align_rows(client: Client, **inputs: RowBlock) -> list[RowBlock]:
    """Return `inputs` in a form in which their rows correspond, or raise ValueError."""
    if not requires_joint_computation(client, inputs):
        return list(inputs.values())
    # Optimization would give each input its own copy of the steps that they share.
    tasks = [_list_block_tasks(rows, optimize_graph=len(inputs) == 1) for rows in inputs.values()]
    futures = iter(client.compute(list(chain.from_iterable(tasks)), optimize_graph=False))
    return [
        ComputedRows(rows, list(islice(futures, len(block_tasks))))
        for rows, block_tasks in zip(inputs.values(), tasks, strict=True)
    ]


def fetch_rows(client: Client, rows: RowBlock) -> RowBlock:
    """Return `ComputedRows` as a local array, and any other input as it is."""
    if not isinstance(rows, ComputedRows):
        return rows
    arrays = [np.asarray(block) for block in client.gather(rows.blocks)]
    return np.concatenate([array for array in arrays if len(array)] or arrays)


def _list_block_tasks(rows: RowBlock, optimize_graph: bool) -> list[Delayed]:
    if not isinstance(rows, da.Array):
        return rows.to_delayed(optimize_graph=optimize_graph)
    chunked_axes = [axis for axis in range(1, rows.ndim) if rows.numblocks[axis] > 1]
    row_chunked = rows.rechunk(dict.fromkeys(chunked_axes, -1)) if chunked_axes else rows
    return list(row_chunked.to_delayed(optimize_graph=optimize_graph).ravel())


def split_row_blocks(client: Client, X: DistributedInput, name: str) -> list[Future]:
    """Return the blocks of a Dask collection, or split local rows into one block per thread."""
    if isinstance(X, ComputedRows):
        return X.blocks
    rows: RowBlock = import_dlpack(X)
    if dask.is_dask_collection(rows):
        check_row_order(client, rows, name)
        return client.compute(_list_block_tasks(rows, optimize_graph=True))
    if issparse(rows):
        rows = rows.tocsr()
    elif not hasattr(rows, "shape"):
        rows = np.asarray(rows)
    if not rows.shape:
        raise ValueError(f"Expected an array or a data frame with rows, got {rows!r}.")
    block_count = max(1, sum(client.nthreads().values()))
    offsets = np.linspace(0, rows.shape[0], block_count + 1, dtype=int).tolist()
    by_position: RowBlock = getattr(rows, "iloc", rows)
    return [upload_value(client, by_position[start:stop]) for start, stop in pairwise(offsets)]


def compute_checksum(block: RowBlock) -> int:
    """Return a checksum of a sample of the rows of `block`."""
    step = max(1, block.shape[0] // CHECKSUM_ROW_COUNT)
    if issparse(block):
        sample = block.tocsr()[::step].data
    else:
        by_position: RowBlock = getattr(block, "iloc", block)
        sample = np.asarray(by_position[::step])
    return zlib.crc32(
        repr(sample.tolist()).encode() if sample.dtype.hasobject else sample.tobytes()
    )


def verify_checksums(blocks: Iterable[RowBlock], checksums: Iterable[int]) -> None:
    """Raise RuntimeError if Dask has recomputed one of `blocks` with different rows."""
    if list(map(compute_checksum, blocks)) != list(checksums):
        raise RuntimeError(
            "Dask recomputed a lost block, and its rows or their order changed, so they no longer "
            "match their indices and targets. Fit again. To survive the failure of a worker, write "
            "the collection to files first, and read it from those."
        )


def align_target_blocks(client: Client, y: DistributedInput, sizes: list[int]) -> list[Future]:
    """Repartition `y` into one array for each of the row counts `sizes`."""
    blocks = split_row_blocks(client, y, "y")
    row_counts, checksums = zip(*client.gather(client.map(_measure_targets, blocks)), strict=True)
    offsets = np.cumsum([0, *row_counts])
    if offsets[-1] != sum(sizes):
        raise ValueError(
            f"y has {offsets[-1]:,} rows. Pass a target for each of {sum(sizes):,} rows."
        )
    aligned_blocks = []
    for start, stop in pairwise(np.cumsum([0, *sizes])):
        first_block = offsets.searchsorted(start, "right") - 1
        stop_block = offsets.searchsorted(stop)
        rows = slice(start - offsets[first_block], stop - offsets[first_block])
        sources = blocks[first_block:stop_block]
        task = partial(_slice_blocks, rows, checksums[first_block:stop_block])
        aligned_blocks.append(client.submit(task, *sources, pure=False))
    return aligned_blocks


def _measure_targets(block: RowBlock) -> tuple[int, int]:
    """Return the row count and the checksum of `block`."""
    return len(block), compute_checksum(block)


def _slice_blocks(rows: slice, checksums: Iterable[int], *blocks: ArrayLike) -> NDArray[Any]:
    """Return a copy of `rows` of the concatenated `blocks`."""
    verify_checksums(blocks, checksums)
    # An empty block may have another dtype.
    arrays = [array for array in map(np.asarray, blocks) if len(array)]
    return np.concatenate(arrays)[rows].copy()
