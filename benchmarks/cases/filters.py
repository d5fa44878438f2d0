"""Filtered search against no filter, and the inner product against the Euclidean scan, k = 10."""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.case import Case, Config, Workload
from nearkin import Index

K = 10
INCLUDED_FRACTION = 0.01
QUERY_COUNT = 1000
SINGLE_QUERY_COUNT = 200
INDEX_PARAMS = [("auto", 1.0), ("auto", 0.95), ("graph", 0.95)]  # (algorithm, recall)
MODES = ["batch", "single", "single, new masks"]


@lru_cache(maxsize=1)
def load_embeddings(path: Path) -> tuple[NDArray, NDArray]:
    with np.load(path) as arrays:
        return arrays["points"], arrays["queries"][:QUERY_COUNT]


@lru_cache(maxsize=1)
def create_index(path: Path, algorithm: str, recall: float, thread_count: int) -> Index:
    return Index(load_embeddings(path)[0], algorithm=algorithm, recall=recall, n_jobs=thread_count)


def search_batches(index: Index, batches: list[NDArray], masks: list[NDArray | None]) -> NDArray:
    pairs = zip(batches, masks, strict=True)
    return np.vstack([index.search(batch, K, include=mask).distances for batch, mask in pairs])


def build_filter_workload(
    path: Path, algorithm: str, recall: float, mode: str, thread_count: int
) -> Workload:
    points, queries = load_embeddings(path)
    batches = [queries] if mode == "batch" else list(queries[:SINGLE_QUERY_COUNT, None])
    rng = np.random.default_rng(0)
    mask_count = len(batches) if mode == "single, new masks" else 1
    masks = [rng.random(len(points)) < INCLUDED_FRACTION for _ in range(mask_count)]
    masks *= len(batches) // mask_count
    index = create_index(path, algorithm, recall, thread_count)
    search_all = partial(search_batches, index, batches, [None] * len(batches))
    for _ in range(5):  # The planner builds a structure once the queries amortize it.
        search_all()

    def search_included() -> NDArray:
        if mask_count > 1:  # Each run gives the masks a content that the index has not seen.
            for mask in masks:
                mask[rng.integers(len(mask))] ^= True
        return search_batches(index, batches, masks)

    def has_recall(*_: object) -> bool:
        distances = search_included()
        pairs = zip(batches, masks, strict=True)
        expected = np.vstack([Index(points[mask]).search(batch, K)[0] for batch, mask in pairs])
        return (distances <= expected[:, -1:]).mean() >= recall

    return Workload(search_included, lambda: {"no filter": search_all}, has_recall)


def build_inner_product_workload(path: Path, norm_sigma: float, thread_count: int) -> Workload:
    unit_rows, queries = load_embeddings(path)
    norms = np.random.default_rng(0).lognormal(0, norm_sigma, (len(unit_rows), 1))
    points = unit_rows * norms.astype(np.float32)

    def search_points(metric: str) -> NDArray:
        return Index(points, metric, "brute", n_jobs=thread_count).search(queries, K).distances

    def has_largest_products(distances: NDArray, _: object) -> bool:
        return np.allclose(distances[:20], np.sort(-queries[:20] @ points.T)[:, :K], rtol=1e-4)

    return Workload(
        partial(search_points, "inner_product"),
        lambda: {"euclidean": partial(search_points, "euclidean")},
        has_largest_products,
    )


def generate_cases(config: Config) -> Iterator[Case]:
    if not config.embeddings_directory:
        return
    for path in sorted(config.embeddings_directory.glob("*.npz")):
        for (algorithm, recall), mode in product(INDEX_PARAMS, MODES):
            workload = partial(
                build_filter_workload, path, algorithm, recall, mode, config.thread_count
            )
            yield Case(f"{path.stem}, 1%, {algorithm} {recall:g}, {mode}", workload)
        for sigma in (0, 2):
            workload = partial(build_inner_product_workload, path, sigma, config.thread_count)
            yield Case(f"{path.stem}, inner product, norm sigma {sigma}", workload)
