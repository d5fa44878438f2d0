"""The decision whether a request runs on the GPU. Either way, it has the same result."""

import weakref

from nearkin.core.parallel import resolve_thread_count
from nearkin.kernels.distance import Cosine, Euclidean, InnerProduct, SquaredEuclidean
from nearkin.search.backends.base import SearchBackend
from nearkin.search.backends.dense import DenseBackend
from nearkin.search.backends.gpu.backend import GpuBackend
from nearkin.search.backends.gpu.device import IS_INTERPRETED, resolve_device
from nearkin.search.backends.gpu.self_test import is_self_test_correct
from nearkin.search.request import SearchRequest

SUPPORTED_METRICS = (Euclidean, SquaredEuclidean, Cosine, InnerProduct)
MAX_K = 1024
MAX_FEATURES = 2**16  # The proof of the margin assumes it.

# Orders of magnitude. A pair costs as much as `PAIR_OVERHEAD` more features.
PAIR_OVERHEAD = 32
CPU_FEATURES_PER_SECOND = 1e11  # Of one thread.
GPU_FEATURES_PER_SECOND = 5e13
MIN_CPU_BATCH_SIZE = 8  # Fewer queries take as long, because they are bound by memory.
UPLOAD_BYTES_PER_SECOND = 5e9
GPU_LATENCY_SECONDS = 2e-3

# What each backend's searches would have saved, had its rows been on the GPU.
_forgone_seconds: weakref.WeakKeyDictionary[DenseBackend, float] = weakref.WeakKeyDictionary()


def select_backend(host: SearchBackend, request: SearchRequest, device_name: str) -> SearchBackend:
    """Return a `GpuBackend` if it can serve `request` faster, or else `host`."""
    device = resolve_device(device_name)
    if not (isinstance(host, DenseBackend) and _is_supported(host, request)):
        return host
    backend = GpuBackend(host, device)
    # The interpreter exists to test the kernels, so it gets small jobs too.
    if not (IS_INTERPRETED or _is_faster(host, request, bool(backend.get_resident_block()))):
        return host
    values = host.rows.values
    metric_class: type = type(host.metric.kernel_metric)
    return (
        backend
        if is_self_test_correct(device, metric_class, values.dtype, values.shape[1])
        else host
    )


def _is_supported(host: DenseBackend, request: SearchRequest) -> bool:
    return (
        host.allows_exact_scan
        and isinstance(host.metric.kernel_metric, SUPPORTED_METRICS)
        and (request.k or 0) <= MAX_K
        and host.rows.values.shape[1] <= MAX_FEATURES
    )


def _is_faster(host: DenseBackend, request: SearchRequest, is_resident: bool) -> bool:
    """Return whether the GPU saves time, and the savings so far would have paid for the upload."""
    values = host.rows.values
    n_samples, n_features = values.shape
    candidate_count = n_samples if request.subset is None else request.subset.size
    # A tree visits few rows where there are few features.
    visited_count = min(candidate_count, (request.k or 10) << min(n_features + 4, 40))
    pair_features = n_features + PAIR_OVERHEAD
    thread_count = min(resolve_thread_count(request.n_jobs), request.n_queries)
    cpu_features = max(request.n_queries, MIN_CPU_BATCH_SIZE) * visited_count * pair_features
    gpu_features = request.n_queries * n_samples * pair_features
    saved_seconds = (
        cpu_features / (thread_count * CPU_FEATURES_PER_SECOND)
        - gpu_features / GPU_FEATURES_PER_SECOND
        - GPU_LATENCY_SECONDS
    )
    if saved_seconds <= 0 or is_resident:
        return saved_seconds > 0
    total_seconds = _forgone_seconds.pop(host, 0) + saved_seconds
    if total_seconds > values.nbytes / UPLOAD_BYTES_PER_SECOND:
        return True
    _forgone_seconds[host] = total_seconds
    return False
