"""Search of a memory-mapped file or a reader function, against blockwise FAISS or a k-d tree."""

__lazy_modules__ = ["faiss", "pykdtree.kdtree"]

from collections.abc import Iterator
from functools import partial

import faiss
import numpy as np
from numpy.typing import NDArray
from pykdtree.kdtree import KDTree

from benchmarks.case import Case, Config, Peers, Workload
from benchmarks.csv_files import get_temporary_path
from nearkin import Index

BLOCK_BYTES = 2**25
# (n_samples, n_features, n_queries, k)
SHAPES = [
    (200_000, 128, 1, 10),
    (200_000, 128, 1000, 10),
    (2_000_000, 3, 1000, 1),
    (30_000, 1000, 200, 200),
]
LARGE_SHAPES = [(2_000_000, 128, 1000, 10)]


def search_faiss_blocks(points: NDArray, queries: NDArray, k: int) -> NDArray:
    heap = faiss.ResultHeap(len(queries), k)
    block_size = BLOCK_BYTES // points[0].nbytes
    for start in range(0, len(points), block_size):
        distances, indices = faiss.knn(queries, points[start : start + block_size], k)
        heap.add_result(distances, indices + start)
    heap.finalize()
    return heap.I


def search_tree(points: NDArray, queries: NDArray, k: int) -> NDArray:
    _, indices = KDTree(points).query(queries, k)
    return indices.reshape(-1, k)


def check_overlap(indices: NDArray, peer_results: dict[str, NDArray]) -> bool:
    """Allow a few differences: the peers compute in float32, which reorders near ties."""
    (peer_indices,) = peer_results.values()
    return np.mean([np.isin(*pair) for pair in zip(indices, peer_indices, strict=True)]) > 0.99


def build_workload(
    source_type: str, n_samples: int, n_features: int, n_queries: int, k: int, thread_count: int
) -> Workload:
    rng = np.random.default_rng(0)
    path = get_temporary_path("points.npy")
    path.unlink(missing_ok=True)  # Overwriting would truncate the previous case's mapping.
    np.save(path, rng.standard_normal((n_samples, n_features), np.float32))
    points = np.load(path, mmap_mode="r")
    queries = rng.standard_normal((n_queries, n_features), np.float32)

    def read_rows(start: int, row_count: int) -> NDArray:
        return points[start : start + row_count]

    def build_peers() -> Peers:
        if n_features > 10:
            return {"FAISS": partial(search_faiss_blocks, points, queries, k)}
        return {"pykdtree": partial(search_tree, points, queries, k)}

    source = points if source_type == "memmap" else read_rows
    return Workload(
        lambda: Index(source, n_jobs=thread_count).search(queries, k).indices,
        build_peers,
        check_overlap,
    )


def generate_cases(config: Config) -> Iterator[Case]:
    for shape in SHAPES + (LARGE_SHAPES if config.include_large else []):
        for source_type in ("memmap", "reader"):
            name = "{} {:,} x {:,}, {:,} queries, k={}".format(source_type, *shape)
            yield Case(name, partial(build_workload, source_type, *shape, config.thread_count))
