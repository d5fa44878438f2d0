"""No row's bound exceeds the threshold of its own distance."""

import numpy as np
import pytest
import torch

from nearkin import Index
from nearkin.search.backends.gpu.block import RowBlock
from nearkin.search.backends.gpu.device import resolve_device
from nearkin.search.backends.gpu.distance_kernel import DeviceRows
from nearkin.search.metrics import resolve_metric
from nearkin.search.request import NO_FILTER
from tests.search.reference_search import GENERATORS


def generate_worst_rounding(rng, shape):
    """Values just below a float16 rounding boundary, so that every error has the same sign."""
    return rng.choice([-1, 0, 1], shape) * (
        1 + 2.0**-11 * rng.choice([0.999, 1.001], (shape[0], 1))
    )


@pytest.mark.parametrize("n_features", [1, 24, 700])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("generate", [*GENERATORS.values(), generate_worst_rounding])
def test_bound_holds_under_worst_truncation(generate, metric, n_features):
    X = generate(np.random.default_rng(1), (128, n_features))
    if metric in ("sqeuclidean", "inner_product") and not 1e-140 < np.abs(X).max() < 1e140:
        X *= 1e-60 if np.abs(X).max() > 1 else 1e60
    transformed = resolve_metric(metric, n_features)
    rows = transformed.transform_rows(X)
    device = resolve_device("cuda")
    block = RowBlock(transformed.kernel_metric, rows, range(len(X)), device, 2**24)
    row_codes = block.filter_codes(NO_FILTER)
    coordinates = DeviceRows.from_host(rows, slice(None), device).compute_coordinates(slice(None))
    query_codes, query_factors = block.encoder.encode_queries(coordinates)
    left, right = query_codes.values.double(), row_codes.values.double()
    max_truncation = 1.5 * left.shape[1] * 2.0**-23 * (left.abs() @ right.abs().T)
    products = (left @ right.T - max_truncation).float()
    bounds = row_codes.terms - products + query_codes.terms[:, None]
    neighbors = Index(X, metric).search(X, len(X))
    distances = np.take_along_axis(neighbors.distances, neighbors.indices.argsort(axis=1), axis=1)
    radii = torch.tensor(distances, device=device)[:, block.offsets]
    thresholds = block.encoder.compute_thresholds(radii, query_factors[:, None])
    assert (bounds <= thresholds.float()).all()
