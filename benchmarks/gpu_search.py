"""Time exact search on a CUDA GPU, beside PyTorch's float32 product and flashlib's `flash_knn`.

It needs only the search engine, NumPy, Numba, PyTorch and Triton, so it runs on the Python 3.12 of
GPU images. flashlib is timed if it is installed. Every side starts with its rows on the GPU and its
queries in host memory, and ends with its result in host memory.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import torch

from nearkin import Index, config_context

CHECKED_QUERY_COUNT = 100
TIMED_RUN_COUNT = 5
MAX_PRODUCT_VALUES = 2**30  # Of the peer's distance matrix.

type PeerSearch = Callable[[torch.Tensor, torch.Tensor, int], tuple[torch.Tensor, torch.Tensor]]


def search_with_torch(points: torch.Tensor, queries: torch.Tensor, k: int) -> tuple:
    squared_norms = points.square().sum(dim=1)
    results = [
        torch.addmm(squared_norms, chunk, points.T, alpha=-2).topk(k, largest=False)
        for chunk in queries.split(max(1, MAX_PRODUCT_VALUES // len(points)))
    ]
    return tuple(map(torch.cat, zip(*results, strict=True)))


def list_peers() -> dict[str, PeerSearch]:
    peers: dict[str, PeerSearch] = {"PyTorch": search_with_torch}
    if find_spec("flashlib"):
        flash_knn = import_module("flashlib").flash_knn
        peers["flashlib"] = lambda points, queries, k: flash_knn(queries, points, k)
    return peers


def run_peer(search: PeerSearch, points: torch.Tensor, queries: np.ndarray, k: int) -> tuple:
    return tuple(array.cpu().numpy() for array in search(points, torch.tensor(queries).cuda(), k))


def measure_search(search: Callable[[], tuple]) -> tuple[float, tuple]:
    """Return the seconds of the fastest run after a warm-up, and the result."""
    result = search()
    durations = []
    for _ in range(TIMED_RUN_COUNT):
        start = time.perf_counter()
        result = search()
        durations.append(time.perf_counter() - start)
    return min(durations), result


def run_case(index: Index, points: torch.Tensor, queries: np.ndarray, k: int) -> str:
    with config_context(device="cuda"):
        seconds, result = measure_search(partial(index.search, queries, k))
    with config_context(device="cpu"):
        expected = index.search(queries[:CHECKED_QUERY_COUNT], k)
    for actual_array, expected_array in zip(result, expected, strict=True):
        np.testing.assert_array_equal(actual_array[:CHECKED_QUERY_COUNT], expected_array)
    summaries = [f"nearkin {1000 * seconds:.1f} ms"]
    for name, search in list_peers().items():
        peer_seconds, (_, indices) = measure_search(partial(run_peer, search, points, queries, k))
        is_wrong = (np.sort(indices, axis=1) != np.sort(result[1], axis=1)).any(axis=1)
        summaries.append(
            f"{name} {1000 * peer_seconds:.1f} ms ({peer_seconds / seconds:.1f}x, "
            f"a wrong neighbor for {is_wrong.mean():.2%} of queries)"
        )
    return ", ".join(summaries)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_search", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=10_000)
    parser.add_argument("--features", type=int, nargs="+", default=[32, 128, 384, 768])
    parser.add_argument("--k", type=int, nargs="+", default=[10, 100])
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, {options.rows:,} rows, {options.queries:,} queries")
    torch.manual_seed(0)
    for n_features in options.features:
        points = torch.randn(options.rows, n_features, device="cuda")
        queries = torch.randn(options.queries, n_features).numpy()
        index = Index(points.cpu().numpy())
        for k in options.k:
            print(
                f"{n_features} features, k={k}: {run_case(index, points, queries, k)}", flush=True
            )


if __name__ == "__main__":
    main()
