"""The GPU gives the CPU's indices and distance bits."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from numpy.testing import assert_array_equal

import nearkin
from nearkin import Index, config_context
from nearkin.search.backends.dense import DenseBackend
from nearkin.search.backends.gpu import backend, selection, self_test
from tests.search.reference_search import GENERATORS, search_problems

METRICS = ["euclidean", "cosine", "inner_product"]


def assert_same_on_gpu(function):
    expected = function()
    with config_context(device="cuda"):
        actual = function()
    if not isinstance(expected, tuple):
        actual, expected = [actual], [expected]
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_array_equal(actual_array, expected_array, strict=True)
        assert actual_array.tobytes() == expected_array.tobytes()


def generate_rows(n_samples=1500, n_features=13, name="gaussian"):
    rows = GENERATORS[name](np.random.default_rng(0), (n_samples + 30, n_features))
    return np.split(rows, [n_samples])


def fit_to_metric(X, metric):
    """Rescale `X` where the inner product would reject its magnitude."""
    magnitude = np.abs(X).max()
    if metric != "inner_product" or 1e-140 < magnitude < 1e140:
        return X
    return X * (1e-60 if magnitude > 1 else 1e60)


@pytest.mark.parametrize("metric", METRICS)
@given(problem=search_problems())
@settings(max_examples=20)
def test_search_matches_cpu(metric, problem):
    points, queries, k = problem
    index = Index(fit_to_metric(points, metric), metric)
    assert_same_on_gpu(lambda: index.search(fit_to_metric(queries, metric), k))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("name", GENERATORS)
def test_radius_equal_to_reported_distance_includes_its_row(metric, name, blocks):
    points, queries = (fit_to_metric(rows, metric) for rows in generate_rows(1000, name=name))
    index = Index(points, metric)
    radii = index.search(queries, 5).distances[:, -1]
    assert_same_on_gpu(lambda: index.search(queries, 5))
    assert_same_on_gpu(lambda: index.within(queries, radii))
    assert blocks == [range(len(points))]


@pytest.mark.parametrize("name", ["gaussian", "tiny"])
def test_counts_and_limits_match_cpu(name):
    points, queries = generate_rows(name=name)
    queries[::3] = 1  # Among tiny rows, only these are certified.
    index = Index(points)
    radii = np.nextafter(index.search(queries, 6).distances[:, -1], 0)
    radii[:4] = np.inf, 0, 0, np.inf
    assert_same_on_gpu(lambda: index.count_within(queries, radii))
    assert_same_on_gpu(lambda: index.within(queries, radii))
    assert_same_on_gpu(lambda: index.within(queries, radii, limit=9))
    assert_same_on_gpu(lambda: index.within(queries + 100, 0))


@pytest.mark.parametrize("name", ["gaussian", "timestamps", "heavy tails", "outliers", "ties"])
def test_ordinary_queries_are_certified_from_few_candidates(name, monkeypatch, blocks):
    points, queries = generate_rows(4000, 40, name)
    is_typical = np.abs(queries).max(axis=1) < 1e50
    monkeypatch.delattr(DenseBackend, "plan_search")
    monkeypatch.setattr("nearkin.search.backends.gpu.block_search.MAX_CANDIDATES_PER_NEIGHBOR", 400)
    with config_context(device="cuda"):
        assert Index(points).search(queries[is_typical], 3).indices.max() < len(points)


@pytest.mark.parametrize("dtype", ["f2", "f4", "u1", "i2", "u4"])
def test_every_dtype_matches_cpu(dtype, blocks):
    points, queries = (np.abs(20 * rows).astype(dtype) for rows in generate_rows(300, 9))
    assert_same_on_gpu(lambda: Index(points, "cosine").search(queries, 4))
    assert blocks


@pytest.mark.parametrize(
    "metric",
    ["sqeuclidean", "correlation", nearkin.Mahalanobis(np.eye(13) + 0.5)],
    ids=lambda metric: type(metric).__name__ if not isinstance(metric, str) else metric,
)
def test_transformed_metric_matches_cpu(metric, blocks):
    points, queries = generate_rows(300)
    assert_same_on_gpu(lambda: Index(points, metric).search(queries.astype(np.float32), 4))
    assert blocks


def test_largest_k_matches_cpu(blocks):
    points, queries = generate_rows(2100, name="ties")
    assert_same_on_gpu(lambda: Index(points).search(queries, selection.MAX_K))
    assert blocks


@pytest.mark.parametrize("free_bytes", [2**30, 2**18])
def test_filters_and_self_search_match_cpu(free_bytes, monkeypatch, blocks):
    monkeypatch.setattr(backend, "get_free_bytes", lambda device: free_bytes)
    points, queries = generate_rows(700, 20, "ties")
    queries = queries[:6]
    index = Index(points)
    index.remove(np.arange(0, 700, 7))
    include = np.arange(700) % 3 > 0
    exclude = [row_ids[:size] for size, row_ids in enumerate(index.search(queries, 5).indices)]
    assert_same_on_gpu(lambda: index.search(queries, 5, include=include, exclude=exclude))
    assert_same_on_gpu(lambda: index.within(queries, 4, exclude=exclude))
    assert_same_on_gpu(lambda: index.count_within(queries, 4, include=[1, 2, 699]))
    assert (len(blocks[0]) == 700) == (free_bytes == 2**30)
    monkeypatch.setattr(backend, "get_free_bytes", lambda device: 2**30)
    assert_same_on_gpu(lambda: index.search(None, 3))


def test_added_rows_are_searched():
    points, queries = generate_rows(300)
    index = Index(points)
    assert_same_on_gpu(lambda: index.search(queries, 2))
    index.add(queries)
    assert_same_on_gpu(lambda: index.search(queries, 2))


def test_rows_on_disk_are_searched_on_gpu(tmp_path, blocks):
    points, queries = generate_rows()
    np.save(tmp_path / "points.npy", points)
    index = Index(np.load(tmp_path / "points.npy", mmap_mode="r"))
    assert_same_on_gpu(lambda: index.search(queries, 4))
    assert blocks


def test_query_among_many_duplicates_is_redone_on_cpu(monkeypatch):
    points, queries = generate_rows(3000)
    points[500:] = queries[0]
    index = Index(points)
    expected = index.search(queries, 1)
    redone_counts = []
    find_nearest = DenseBackend.find_nearest

    def record_request(host, request):
        if len(host.points) == len(points):
            redone_counts.append(request.n_queries)
        return find_nearest(host, request)

    monkeypatch.setattr(DenseBackend, "find_nearest", record_request)
    with config_context(device="cuda"):
        assert_array_equal(index.search(queries, 1), expected)
    assert 0 < sum(redone_counts) < len(queries)


def test_exhausted_memory_gives_smaller_blocks_and_then_error(monkeypatch, blocks):
    points, queries = generate_rows(2500)
    create_block = backend.RowBlock
    max_block_size = 1500

    def create_limited_block(metric, rows, row_ids, *arguments):
        if len(row_ids) > max_block_size:
            raise torch.OutOfMemoryError
        return create_block(metric, rows, row_ids, *arguments)

    monkeypatch.setattr(backend, "RowBlock", create_limited_block)
    assert_same_on_gpu(lambda: Index(points).search(queries[:5], 3))
    assert len(blocks) > 1
    max_block_size = 0
    with config_context(device="cuda"), pytest.raises(MemoryError, match="use device='cpu'"):
        Index(points).search(queries, 3)


@pytest.mark.parametrize(
    ("options", "k"), [({"metric": "manhattan"}, 3), ({"algorithm": "kd_tree"}, 3), ({}, 1025)]
)
def test_unsupported_request_runs_on_cpu(options, k, blocks):
    points, queries = generate_rows()
    assert_same_on_gpu(lambda: Index(points, **options).search(queries, k))
    assert not blocks


def test_device_that_fails_self_test_is_not_used(monkeypatch):
    monkeypatch.setattr(
        selection, "is_self_test_correct", self_test.is_self_test_correct.__wrapped__
    )
    monkeypatch.setattr(
        "nearkin.search.backends.gpu.block_search.compute_distances",
        lambda metric, rows, offsets, *_: offsets.double(),
    )
    points, queries = generate_rows(300)
    with pytest.warns(UserWarning, match="wrong distances"):
        assert_same_on_gpu(lambda: Index(points).search(queries, 3))


def test_estimator_uses_gpu_and_saves_same_file(tmp_path, blocks):
    points, queries = generate_rows(300)
    labels = points[:, 0] > 0

    def fit_and_save():
        model = nearkin.KNeighborsClassifier(n_jobs=2).fit(points, labels)
        probabilities = model.predict_proba(queries)
        nearkin.save(model, tmp_path / "model")
        return probabilities, np.fromfile(tmp_path / "model", np.uint8)

    assert_same_on_gpu(fit_and_save)
    assert blocks


def test_index_accepts_tensors_on_device():
    points, queries = generate_rows(300)
    device = selection.resolve_device("cuda")
    with config_context(device="cuda"):
        index = Index(torch.tensor(points, device=device, requires_grad=True))
        actual = index.search(torch.tensor(queries, device=device), 3)
    assert_array_equal(actual, Index(points).search(queries, 3))
