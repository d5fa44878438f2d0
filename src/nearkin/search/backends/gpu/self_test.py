"""The comparison with the CPU that a device must pass before it serves a search."""

from functools import cache

import numpy as np
import torch

from nearkin.core.errors import warn_user
from nearkin.search.backends.dense import DenseBackend
from nearkin.search.backends.gpu.backend import GpuBackend
from nearkin.search.backends.gpu.block_search import GROUPS_PER_NEIGHBOR
from nearkin.search.backends.gpu.bound_kernel import MAX_GROUP_SIZE
from nearkin.search.metrics import TransformedMetric
from nearkin.search.request import SearchRequest

QUERY_COUNT = 16
NEIGHBOR_COUNT = 4
# The fewest rows that are scanned by the same compiled kernel as a large index.
ROW_COUNT = MAX_GROUP_SIZE * GROUPS_PER_NEIGHBOR * NEIGHBOR_COUNT
MAX_VALUE_COUNT = 2**24


@cache
def is_self_test_correct(
    device: torch.device,
    metric_class: type,
    dtype: np.dtype,
    n_features: int,
) -> bool:
    """Return whether the kernels for these arguments give the CPU's bits. If not, warn."""
    shape = QUERY_COUNT + min(ROW_COUNT, MAX_VALUE_COUNT // n_features), n_features
    values = np.random.default_rng(0).uniform(0, 100, shape)
    queries, points = np.split(values.astype(dtype), [QUERY_COUNT])
    host = DenseBackend(points, TransformedMetric(metric_class()), "brute", recall=1.0)
    request = SearchRequest(queries, NEIGHBOR_COUNT)
    actual = GpuBackend(host, device).find_nearest(request)
    if all(map(np.array_equal, actual, host.find_nearest(request))):
        return True
    warn_user(f"The kernels compute wrong distances on {device}, so searches run on the CPU.")
    return False
