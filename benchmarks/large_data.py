"""Out-of-core search against in-memory search, and two Dask workers against one.

write FILE   write Gaussian float32 rows, as .npy or .parquet
search FILE  time a search of the file, in a separate run so that peak memory excludes the writing
cluster      time local clusters of one and two single-threaded workers
"""

__lazy_modules__ = ["dask", "dask.array", "distributed", "faiss", "nearkin.distributed", "polars"]

import argparse
import hashlib
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dask.array as da
import faiss
import numpy as np
import polars as pl
from dask import compute, delayed
from distributed import Client
from numpy.typing import NDArray

import nearkin
from benchmarks.timing import read_megabytes, time_call, time_run
from nearkin import Index
from nearkin.distributed import ShardedClassifier, ShardedIndex, shards

N_FEATURES = 128
N_QUERIES = 2000
K = 10
WRITE_BATCH_SIZE = 2**16


def generate_vectors(n_samples: int, seed: int) -> NDArray[np.float32]:
    # Importing `benchmarks.synthetic` would add scikit-learn and pandas to the peak memory.
    return np.random.default_rng(seed).standard_normal((n_samples, N_FEATURES), np.float32)


def hash_array(array: NDArray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:12]


def search_index(index: Index | ShardedIndex, queries: NDArray) -> NDArray:
    return index.search(queries, K).indices


def write_file(options: argparse.Namespace) -> None:
    if options.file.suffix == ".parquet":
        pl.DataFrame(generate_vectors(options.rows, seed=1)).write_parquet(options.file)
        return
    points = np.lib.format.open_memmap(options.file, "w+", np.float32, (options.rows, N_FEATURES))
    rng = np.random.default_rng(1)
    for batch in np.array_split(points, 1 + options.rows // WRITE_BATCH_SIZE):
        rng.standard_normal(dtype=np.float32, out=batch)
    points.flush()


def benchmark_file(options: argparse.Namespace) -> None:
    if options.file.suffix == ".parquet":
        reader = nearkin.ParquetReader(options.file)
        source = reader(0, 2**31) if options.load else reader
    else:
        source = np.load(options.file, mmap_mode=None if options.load else "r")
    queries = generate_vectors(N_QUERIES, seed=0)

    # Load the kernels of both the in-memory and the out-of-core search.
    sample = generate_vectors(2**15, seed=2)
    for sample_source in (sample, lambda start, row_count: sample[start : start + row_count]):
        search_index(Index(sample_source, n_jobs=1), queries)

    build_seconds, index = time_call(lambda: Index(source, n_jobs=1))
    batch_seconds, indices = time_call(partial(search_index, index, queries))
    peak_megabytes = read_megabytes("VmHWM")
    single_seconds = min(time_run(partial(search_index, index, queries[:1])) for _ in range(2))
    print(
        f"{len(index):,} rows: build {build_seconds:.2f} s, {N_QUERIES:,} queries "
        f"{batch_seconds:.2f} s, single query {single_seconds * 1000:.0f} ms. "
        f"Peak {peak_megabytes:.0f} MB, including mapped pages. Result hash {hash_array(indices)}"
    )


def search_faiss_blocks(points: da.Array, queries: NDArray) -> NDArray:
    """Run FAISS on each block of `points` in the cluster, and merge the results."""
    shared_queries = delayed(queries)
    tasks = [delayed(faiss.knn)(shared_queries, block, K) for block in points.to_delayed().ravel()]
    block_offsets = np.cumsum([0, *points.chunks[0][:-1]])
    heap = faiss.ResultHeap(len(queries), K)
    for offset, (distances, indices) in zip(block_offsets, compute(*tasks), strict=True):
        heap.add_result(distances, indices + offset)
    heap.finalize()
    return heap.I


def benchmark_cluster(options: argparse.Namespace) -> None:
    if options.apart:
        shards.SHARD_BYTES = 1  # No public parameter prevents small blocks from being merged.
    points = da.random.default_rng(1).standard_normal(
        (options.rows, N_FEATURES),
        chunks=(math.ceil(options.rows / options.blocks), N_FEATURES),
        dtype=np.float32,
    )
    queries = generate_vectors(N_QUERIES, seed=0)

    def print_timings(title: str, run_queries: Callable[[NDArray], NDArray]) -> None:
        result = run_queries(queries)
        batch_seconds = min(time_run(partial(run_queries, queries)) for _ in range(options.repeats))
        single_seconds = min(time_run(partial(run_queries, queries[:1])) for _ in range(5))
        print(
            f"{title}: {batch_seconds:.2f} s, single query {single_seconds * 1000:.0f} ms. "
            f"Result hash {hash_array(result)}"
        )

    for worker_count in options.workers:
        if worker_count == 0:
            print_timings("no cluster", partial(search_index, Index(points.compute(), n_jobs=1)))
            continue
        with Client(
            n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ):
            print_timings(f"{worker_count} worker(s)", partial(search_index, ShardedIndex(points)))
            if options.more:
                classifier = ShardedClassifier(K).fit(points, np.arange(options.rows) % 3)
                print_timings("  ShardedClassifier", classifier.predict)
                print_timings("  FAISS per block", partial(search_faiss_blocks, points.persist()))


COMMANDS = {"write": write_file, "search": benchmark_file, "cluster": benchmark_cluster}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.large_data",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("file", type=Path, nargs="?", default=Path("rows.npy"))
    parser.add_argument("--rows", type=int, default=2**20, help="row count; 8388608 is 4 GiB")
    parser.add_argument("--load", action="store_true", help="search: read the file into memory")
    parser.add_argument("--blocks", type=int, default=4, help="cluster: blocks of the Dask array")
    parser.add_argument("--apart", action="store_true", help="cluster: one shard per block")
    parser.add_argument(
        "--workers", type=int, nargs="+", default=[0, 1, 2], help="cluster: 0 runs without Dask"
    )
    parser.add_argument(
        "--more", action="store_true", help="cluster: also time ShardedClassifier and FAISS"
    )
    parser.add_argument("--repeats", type=int, default=2, help="cluster: timed runs per batch")
    options = parser.parse_args()
    COMMANDS[options.command](options)


if __name__ == "__main__":
    main()
