"""`include` and `exclude` give the results of a distance matrix without the skipped pairs."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from nearkin import Index, Pairwise
from nearkin.search import compaction, row_subsets, sources, subset_planner
from tests.search.reference_search import assert_same_result, search_reference

# Small integers make every distance exact, and give many ties.
POINTS, QUERIES = np.split(np.random.default_rng(0).integers(-4, 5, (1540, 5)) * 1.0, [1500])
RADIUS = 4.0
INDEX_TYPES = ["brute", "cells", "kd_tree", "sparse", "callable", "precomputed", "memmap", "reader"]


@pytest.fixture(params=INDEX_TYPES)
def index(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BLOCK_ROWS", 400)
    match request.param:
        case "sparse":
            return Index(csr_array(POINTS))
        case "callable":
            return Index(POINTS, Pairwise(cdist))
        case "precomputed":
            return Index(cdist(POINTS, POINTS), "precomputed")
        case "memmap":
            np.save(tmp_path / "rows.npy", POINTS[:1400])
            return Index(np.load(tmp_path / "rows.npy", mmap_mode="r")).extended(POINTS[1400:])
        case "reader":
            return Index(lambda start, count: POINTS[start : start + count])
    return Index(POINTS, algorithm=request.param)


def assert_matches_reference(index, queries, is_allowed, k=5, **filters):
    """`is_allowed` broadcasts to (n_queries, n_samples). `queries=None` is a self-search."""
    distances = cdist(POINTS[index.row_numbers] if queries is None else queries, POINTS)
    if queries is None:
        distances[np.arange(len(index)), index.row_numbers] = np.inf
    elif index.metric == "precomputed":
        queries = distances
    distances = np.where(is_allowed, distances, np.inf)
    if k:
        assert_same_result(index.search(queries, k, **filters), search_reference(distances, k))
    ordered = search_reference(distances, len(POINTS))
    is_within = ordered.distances <= RADIUS
    assert_array_equal(index.count_within(queries, RADIUS, **filters), is_within.sum(axis=1))
    for limit in (None, 2):
        is_within[:, limit or len(POINTS) :] = False
        offsets = np.append(0, is_within.sum(axis=1).cumsum())
        expected = offsets, ordered.distances[is_within], ordered.indices[is_within]
        assert_same_result(index.within(queries, RADIUS, limit, **filters), expected)


@pytest.mark.parametrize("fraction", [0.02, 0.6])
def test_filters_match_reference(index, fraction, monkeypatch):
    monkeypatch.setattr(compaction, "MIN_FREED_ROWS", 4)
    rng = np.random.default_rng(1)
    mask = rng.random(len(POINTS)) < fraction
    assert_matches_reference(index, QUERIES, mask, include=mask)
    # The second removal frees the rows, so that positions differ from ids.
    for removed_count in (50, 800):
        index.remove(rng.choice(index.row_numbers, removed_count, replace=False))
        is_allowed = mask & np.isin(np.arange(len(POINTS)), index.row_numbers)
        row_ids = rng.permutation(np.flatnonzero(mask).repeat(2))
        is_excluded = (cdist(QUERIES, POINTS) < 5) & (rng.random((len(QUERIES), len(POINTS))) < 0.5)
        assert_matches_reference(
            index, QUERIES, is_allowed & ~is_excluded, 3, include=row_ids, exclude=is_excluded
        )
    assert_matches_reference(index, None, is_allowed, include=mask)
    assert_matches_reference(index, QUERIES, False, k=0, include=[])


def test_forms_of_exclude_are_equivalent():
    index = Index(POINTS)
    nearest = index.search(QUERIES, 3).indices
    nearest[::2, 1:] = -1
    nearest[0] = -1
    lists = [[int(row_id) for row_id in row if row_id >= 0] for row in nearest]
    mask = np.array([np.isin(np.arange(len(POINTS)), ids) for ids in lists])
    column = np.array([np.array(ids, int) for ids in lists], object)
    for exclude in (
        nearest,
        np.tile(nearest, 2),
        lists,
        list(map(set, lists)),
        column,
        csr_array(mask),
    ):
        assert_matches_reference(index, QUERIES, ~mask, exclude=exclude)
    assert_matches_reference(index, QUERIES[1:2], ~mask[1], exclude=lists[1])
    assert_matches_reference(index, QUERIES, True, exclude=[])
    self_ids = np.arange(len(POINTS))
    assert_same_result(index.search(POINTS, 4, exclude=self_ids), index.search(None, 4))


def test_self_search_counts_an_excluded_query_once():
    index = Index(POINTS[:4])
    assert_same_result(index.search(None, 3, exclude=range(4)), index.search(None, 3))


@pytest.mark.parametrize("fraction", [0.05, 0.5])
@pytest.mark.parametrize("convert", [np.array, np.flatnonzero])
def test_replayed_search_sees_modified_filter(fraction, convert):
    index = Index(POINTS)
    mask = np.random.default_rng(1).random(len(POINTS)) < fraction
    include = convert(mask)
    for query_index, query in enumerate(QUERIES[:, None]):
        expected = search_reference(np.where(mask, cdist(query, POINTS), np.inf), 3)
        assert_same_result(index.search(query, 3, include=include), expected)
        if query_index % 15 == 14:  # The size and the first row stay the same.
            mask[np.flatnonzero(mask)[1:-1][:20]] = False
            mask[np.flatnonzero(~mask)[-20:]] = True
            include[:] = convert(mask)


@pytest.mark.parametrize(("n_queries", "length"), [(1, 1), (1, 7), (2, 1), (2, 3)])
def test_replayed_search_takes_new_exclusions(n_queries, length):
    index = Index(POINTS)
    index.remove(np.arange(1100))  # This frees the rows, so that positions differ from ids.
    for queries in QUERIES.reshape(-1, n_queries, 5):
        distances, indices = index.search(queries, length + 3)
        exclude = indices[:, :length].squeeze(0 if n_queries == 1 else ())[..., ::-1]
        expected = distances[:, length:], indices[:, length:]
        assert_same_result(index.search(queries, 3, exclude=exclude), expected)
    with pytest.raises(ValueError, match="There is no row 1500"):
        index.search(queries, 3, exclude=np.full_like(exclude, 1500))


def test_subset_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(row_subsets, "MIN_CACHE_BYTES", 0)
    index = Index(POINTS)
    references = []
    for start in range(100):
        index.search(QUERIES, 1, include=(row_ids := np.arange(start, start + 300)))
        references.append(weakref.ref(index._snapshot.subsets.get_last_subset(row_ids)))
    gc.collect()
    assert 1 < sum(reference() is not None for reference in references) < 10


@pytest.mark.parametrize("fraction", [0.01, 0.2, 0.5])
@pytest.mark.parametrize("is_correlated", [False, True])
def test_approximate_search_keeps_recall(fraction, is_correlated, monkeypatch):
    monkeypatch.setattr(subset_planner, "MIN_APPROXIMATE_QUERIES", 400)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40, 24))[rng.integers(40, size=20_500)]
    queries, points = np.split(rows + 0.7 * rng.normal(size=rows.shape), [500])
    scores = points[:, 0] if is_correlated else rng.random(len(points))
    mask = scores < np.quantile(scores, fraction)
    actual = Index(points, recall=0.9).search(queries, 10, include=mask)
    expected = Index(points[mask]).search(queries, 10)
    assert mask[actual.indices].all()
    assert (actual.distances <= expected.distances[:, -1:]).mean() >= 0.89


@pytest.mark.parametrize(
    ("filters", "error", "message"),
    [
        (
            {"include": np.ones(9, bool)},
            ValueError,
            "mask of length 9, but the index has 10 row ids",
        ),
        ({"include": [1, 4, 4]}, ValueError, "k is 3, but include selects only 2 rows"),
        ({"include": [0, 1, 9]}, ValueError, "k is 3, but include selects only 2 rows"),
        ({"include": [1, 2, 10]}, ValueError, r"no row 10: include must be in \[0, 10\)"),
        ({"include": [-1, 2, 3]}, ValueError, "no row -1"),
        ({"include": [0, 1] * 5}, ValueError, r"astype\(bool\)"),
        ({"include": [[1, 2, 3]]}, ValueError, r"got shape \(1, 3\)"),
        ({"include": [1.0, 2.0, 3.0]}, TypeError, "got dtype float64"),
        ({"exclude": [1, 2, 3]}, ValueError, r"one entry per query \(2\), got 3"),
        ({"exclude": [1, -2]}, ValueError, "no row -2: exclude"),
        ({"exclude": [[1.5], []]}, TypeError, "got 1.5"),
        ({"exclude": ["ab", "cd"]}, TypeError, "integer row ids"),
        ({"exclude": np.ones(10, bool)}, ValueError, r"mask of shape \(1, 10\)"),
        ({"exclude": [[9], range(7)]}, ValueError, "leaves only 2 of 9 rows for query 1"),
    ],
)
def test_invalid_filter_is_rejected(filters, error, message):
    index = Index(POINTS[:10])
    index.remove(9)
    search = partial(index.search, QUERIES[:2], 3)
    search(include=np.ones(10, bool), exclude=[[9], [*range(6), 9]])
    with pytest.raises(error, match=message):
        search(**filters)
