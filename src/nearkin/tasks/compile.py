"""Filling of the kernel cache, by running each ordinary kind of job on generated data."""

import io
import math
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array

import nearkin
from nearkin.core.array_types import FloatArray
from nearkin.core.parallel import resolve_thread_count
from nearkin.kernels.disk_cache import find_cache_directories, remove_stale_entries
from nearkin.search.collectors import MAX_INSERTION_K, create_collector
from nearkin.search.compile_deferral import DEFERRAL_VARIABLE
from nearkin.search.cost_model import INFINITE_COST, Workload
from nearkin.search.index import Index
from nearkin.search.metrics import resolve_metric
from nearkin.search.request import SearchRequest
from nearkin.search.segments import Segment
from nearkin.search.structures.base import StructureClass
from nearkin.search.structures.registry import STRUCTURES

DTYPES = ("float64", "float32")
METRICS = ("euclidean", "cosine", "manhattan", "inner_product")
MAX_PROCESSES = 8  # Each takes some hundred megabytes.

type Job = Callable[[], None]


@dataclass(frozen=True)
class CacheSummary:
    """The state of the kernel cache after `fill_kernel_cache`."""

    directory: Path
    entry_count: int
    added_count: int
    removed_count: int


def _generate_rows(n_samples: int, n_features: int, dtype: str) -> FloatArray:
    """Return rows of a low intrinsic dimension, on which the planner probes every structure."""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n_samples, 4)) @ rng.standard_normal((4, n_features))
    return (rows + 0.01 * rng.standard_normal(rows.shape)).astype(dtype)


def _search_with_each_collector(index: Index, queries: FloatArray | csr_array) -> None:
    index.search(queries, MAX_INSERTION_K + 1)
    distances, _ = index.search(queries, 5)
    index.within(queries, distances[:, -1])


def _compile_structure(structure_class: StructureClass, workload: Workload) -> None:
    """Build the structure, and search it with each collector that it supports."""
    structure = workload.get_structure(structure_class)
    queries = workload.request.queries
    requests = [workload.request, SearchRequest(queries, MAX_INSERTION_K + 1)]
    searches = [(structure, request) for request in requests]
    if structure.is_tunable:
        searches += [(structure.set_effort(0.5), request) for request in requests]
    if structure.is_exact:
        searches.append((structure, SearchRequest(queries, None, np.ones(len(queries)))))
    for variant, request in searches:
        variant.search(
            workload.rows, workload.transform_queries(queries), create_collector(request)
        )


def compile_dense_search(metric_name: str, dtype: str) -> None:
    """Compile each structure that the planner may select, and for Euclidean also the others."""
    points = _generate_rows(10_000, 128, dtype)
    for n_samples in (1, 1000):  # Brute force, and a search that ends the deferral of compilation.
        index = Index(points[: MAX_INSERTION_K + n_samples], metric_name)
        _search_with_each_collector(index, points[:n_samples])
    metric = resolve_metric(metric_name, points.shape[1])
    assert metric is not None
    segment = Segment(metric, np.arange(len(points)), "auto")
    request = SearchRequest(points[:200], 5)
    query_count = 100 * len(points)  # Enough to amortize every structure.
    workload = Workload(segment, metric.transform_rows(points), request, query_count, recall=1.0)
    for structure_class in STRUCTURES:
        if structure_class.supports_metric(metric.kernel_metric):
            cost = structure_class.estimate_cost(workload, math.inf)
            if cost != INFINITE_COST or metric_name == "euclidean":
                _compile_structure(structure_class, workload)


def compile_sparse_search(metric_name: str, dtype: str) -> None:
    """Compile the search of a sparse matrix."""
    points = _generate_rows(1000, 500, dtype)
    sparse_points = csr_array(points * (np.random.default_rng(0).random(points.shape) < 0.02))
    _search_with_each_collector(Index(sparse_points, metric_name), sparse_points)


def compile_estimators(dtype: str) -> None:
    """Compile the estimators that take an array."""
    X = _generate_rows(300, 10, dtype)
    target = X[:, 0]
    labels = target > 0
    for classifier in (
        nearkin.AutoClassifier(),
        nearkin.CondensedClassifier(),
        nearkin.KNeighborsClassifier(),
        nearkin.KNeighborsClassifierCV(),
        nearkin.KNNNClassifier(),
        nearkin.ProtoNNClassifier(),
        nearkin.RadiusNeighborsClassifier(),
    ):
        classifier.fit(X, labels).predict(X)
        classifier.predict_proba(X)
    for regressor in (
        nearkin.AutoRegressor(),
        nearkin.KNeighborsRegressor(),
        nearkin.KNeighborsRegressorCV(),
    ):
        regressor.fit(X, target).predict(X)
    for detector in (nearkin.AnomalyDetector(), nearkin.KNNN(), nearkin.KNNN(p=1)):
        detector.fit(X).score_samples(X)
    nearkin.DBSCAN(3.0).fit(X)
    nearkin.NeighborhoodComponentsAnalysis(max_iter=2).fit(X, labels)


def compile_recommender() -> None:
    """Compile the recommender."""
    pairs = np.random.default_rng(0).integers(0, 50, (1000, 2))
    recommender = nearkin.Recommender().fit(pl.DataFrame(pairs, ["user", "item"]))
    recommender.recommend(0)
    recommender.explain(0)
    recommender.similar(0)


def list_jobs() -> list[Job]:
    """Return the jobs that together call every ordinary kernel, the slowest first."""
    return [
        *(partial(compile_dense_search, *case) for case in product(METRICS, DTYPES)),
        *(partial(compile_estimators, dtype) for dtype in DTYPES),
        *(partial(compile_sparse_search, *case) for case in product(METRICS[:2], DTYPES)),
        compile_recommender,
    ]


def _run_job(job: Job) -> None:
    os.environ[DEFERRAL_VARIABLE] = "0"
    # This hides the compilation notice, and warnings about the generated data.
    with redirect_stderr(io.StringIO()):
        job()


def fill_kernel_cache(n_jobs: int | None, report_progress: Callable[[float], None]) -> CacheSummary:
    """Remove stale entries, and compile the missing ones in up to `n_jobs` processes."""
    directories = find_cache_directories()
    if (directory := directories.writable) is None:
        raise PermissionError(
            f"No kernel cache directory is writable: {', '.join(map(str, directories.readable))}. "
            "Set NUMBA_CACHE_DIR to a writable directory."
        )
    removed_count = remove_stale_entries(directory)
    initial_entries = set(directory.glob("*.nbc"))
    jobs = list_jobs()
    process_count = min(resolve_thread_count(n_jobs), MAX_PROCESSES)
    executor = ProcessPoolExecutor(process_count, get_context("spawn"))
    try:
        futures = [executor.submit(_run_job, job) for job in jobs]
        for completed_count, future in enumerate(as_completed(futures), 1):
            future.result()
            report_progress(completed_count / len(jobs))
    except BaseException:
        executor.terminate_workers()
        raise
    executor.shutdown()
    entries = set(directory.glob("*.nbc"))
    return CacheSummary(directory, len(entries), len(entries - initial_entries), removed_count)
