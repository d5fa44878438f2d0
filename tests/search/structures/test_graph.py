"""`algorithm="graph"` against exact search, on awkward data, after updates and from a file."""

import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

import nearkin
from nearkin import Index
from nearkin.core.stored_classes import check_stored_instance
from nearkin.kernels.distance import NO_NORMS, DenseRows, Euclidean
from nearkin.kernels.graph_blocks import BIASES, BLOCK_HEADER_SIZE, EDGES, SCALES
from nearkin.search import recall_planner, selection
from nearkin.search.collectors import create_top_k_collector
from nearkin.search.request import SearchRequest
from nearkin.search.structures import graph, registry
from nearkin.search.structures.brute_force import BruteForce
from nearkin.search.structures.graph import NavigableGraph
from nearkin.search.structures.graph_builder import build_graph
from nearkin.search.structures.ivf import InvertedFile
from tests.search.reference_search import assert_same_result, list_built_structures


def generate_embeddings(row_count, n_features=40, seed=0):
    """Return rows with a falling spectrum, in overlapping clusters."""
    rng = np.random.default_rng(seed)
    centers = np.random.default_rng(0).standard_normal((20, n_features))
    rows = centers[rng.integers(20, size=row_count)] + rng.standard_normal((row_count, n_features))
    return rows / np.arange(1, n_features + 1) ** 0.7


POINTS = generate_embeddings(4000)
QUERIES = generate_embeddings(600, seed=1)


def generate_awkward_rows(name):
    rng = np.random.default_rng(0)
    match name:
        case "tight clusters":
            rows = np.repeat(rng.normal(size=(30, 40)), 100, axis=0)
            return rows + 1e-3 * rng.normal(size=rows.shape)
        case "duplicates":
            return rng.permutation(np.repeat(POINTS[:2500], [600, *[1] * 2399, *[5] * 100], axis=0))
        case "identical":
            return np.ones((300, 40))
        case "line":
            return rng.random((3000, 1))
        case "outliers":
            return POINTS * np.where(rng.random((4000, 1)) < 0.01, 1e30, 1)
    return POINTS * {"huge": 1e200, "tiny": 1e-200}[name]


AWKWARD_NAMES = ["tight clusters", "duplicates", "identical", "line", "outliers", "huge", "tiny"]


def assert_recall_holds(index, queries, k, **filters):
    """Check the recall, and that the results are distinct eligible rows at their true distances."""
    exact = Index(index.points, index.metric, "brute")
    exact.remove(np.setdiff1d(np.arange(len(index.points)), index.row_numbers))
    actual = index.search(queries, k, **filters)
    recall = (actual.distances <= exact.search(queries, k, **filters).distances[:, -1:]).mean()
    assert recall >= min(index.recall, 0.95) - 0.01
    assert index.measured_recall == pytest.approx(recall, abs=0.025)
    assert np.isin(actual.indices, index.row_numbers).all()
    if queries is not None:
        expected = exact.search(queries[:1], k, include=actual.indices[0])
        assert_array_equal(actual.distances[:1], expected.distances)
        assert_array_equal(actual.indices[:1], expected.indices)
    assert (np.diff(np.sort(actual.indices), axis=1) > 0).all()
    return recall


@pytest.fixture(scope="module")
def saved_index():
    index = Index(POINTS, algorithm="graph")
    index.search(QUERIES, 10)
    return index


@pytest.mark.parametrize(
    ("metric", "k", "recall"),
    [("euclidean", 1, 0.9), ("euclidean", 100, 1), ("cosine", 10, 0.99), ("inner_product", 10, 1)],
)
def test_recall_holds_for_each_metric(metric, k, recall):
    index = Index(POINTS, metric, "graph", recall)
    assert assert_recall_holds(index, QUERIES, k) < 1
    assert list_built_structures(index) == [NavigableGraph]
    assert_recall_holds(index, None, k)


def test_estimates_match_decoded_residuals_and_true_distances():
    points = generate_embeddings(500, n_features=200)
    arrays = build_graph(Euclidean(), DenseRows(points, NO_NORMS), np.arange(500), 1)
    blocks = arrays.blocks
    code_bytes = blocks[:, BLOCK_HEADER_SIZE:].view(np.uint8).reshape(len(blocks), -1, 32, 1, 4)
    codes = code_bytes >> np.arange(0, 8, 2, dtype=np.uint8)[:, None] & 3
    codes = codes.transpose(0, 2, 1, 3, 4).reshape(len(blocks), 32, -1) - 1.5
    center, scale, axes, axis_scale = arrays.projection
    query = generate_embeddings(1, n_features=200, seed=1)[0]
    projection = (
        np.einsum("pf,paf->a", ((query - center) * scale).reshape(-1, 2), axes) * axis_scale
    )
    terms = blocks.view(np.float32)
    estimated = terms[:, BIASES] + terms[:, SCALES] * (codes @ projection)
    squared = np.square((points[arrays.node_rows] - query) * scale).sum(axis=1)
    expected = squared[blocks[:, EDGES]] - squared[:, None]
    assert np.std(estimated - expected) < 0.3 * np.std(expected)


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_awkward_rows_are_connected_and_found_in_few_visits(name):
    points = generate_awkward_rows(name)
    rows = DenseRows(points, NO_NORMS)
    structure = NavigableGraph.build(Euclidean(), rows, np.arange(len(points)), None, 1)
    edges = structure.arrays.blocks[:, EDGES]
    adjacency = csr_array((np.ones(edges.size), edges.ravel(), np.arange(0, edges.size + 1, 32)))
    reached, _ = breadth_first_order(adjacency, structure.arrays.entry_node)
    assert np.isin(np.arange(len(points)), reached).all()
    queries = points[::10] * (1 + 1e-9)
    collector = create_top_k_collector(SearchRequest(queries, 10))
    visit_count = structure.set_effort(0.22).search(rows, DenseRows(queries, NO_NORMS), collector)
    expected = Index(points).search(queries, 10).distances
    assert (collector.top_k.distances.reshape(-1, 10) <= expected[:, -1:]).mean() > 0.95
    assert visit_count / len(queries) < 150


def test_graph_does_not_depend_on_thread_count():
    rows = DenseRows(POINTS, NO_NORMS)
    serial, parallel = (build_graph(Euclidean(), rows, np.arange(4000), n) for n in (1, 2))
    assert_array_equal(serial.blocks[:, EDGES], parallel.blocks[:, EDGES])


def test_single_queries_match_a_batch(saved_index):
    expected = saved_index.search(QUERIES[:50], 10).indices
    assert_array_equal([saved_index.search(q, 10).indices[0] for q in QUERIES[:50, None]], expected)


def test_query_out_of_hops_or_out_of_range_is_exact(monkeypatch):
    monkeypatch.setattr(graph, "MIN_HOP_LIMIT", -250 - 8 * 16 + 3)
    index = Index(POINTS, algorithm="graph")
    queries = np.vstack([QUERIES[:20], QUERIES[:2] * 1e300])
    assert_same_result(index.search(queries, 10), Index(POINTS).search(queries, 10))


@pytest.mark.parametrize("fraction", [0.003, 0.1, 0.3, 0.9])
@pytest.mark.parametrize("is_correlated", [False, True])
def test_recall_holds_with_a_filter(saved_index, fraction, is_correlated):
    scores = POINTS[:, 0] if is_correlated else np.random.default_rng(0).random(len(POINTS))
    index = pickle.loads(pickle.dumps(saved_index))
    assert_recall_holds(index, QUERIES, 10, include=scores < np.quantile(scores, fraction))


def test_added_rows_are_found_and_removed_rows_are_not(saved_index):
    index = pickle.loads(pickle.dumps(saved_index))
    new_ids = index.add(QUERIES[:100])
    assert_array_equal(index.search(QUERIES[:100], 10).indices[:, 0], new_ids)
    index.remove(np.arange(0, 4100, 5))
    assert_recall_holds(index, QUERIES, 10)
    index.add(generate_embeddings(1000, seed=2))
    index.remove(np.arange(1, 4100, 5))
    assert_recall_holds(index, QUERIES, 10)


@pytest.mark.parametrize("mmap", [False, True])
def test_loading_rebuilds_and_calibrates_nothing(tmp_path, monkeypatch, mmap):
    index = Index(POINTS, algorithm="graph", keys=np.arange(4000) * 2)
    index.search(QUERIES, 7)
    index.add(POINTS[:50] + 1, keys=np.arange(50) * 2 + 1)
    index.remove([3, 4], erase=False)
    expected = index.search(QUERIES, 7)
    nearkin.save(index, tmp_path / "graph.nearkin")
    monkeypatch.delattr(graph, "build_graph")
    monkeypatch.delattr(recall_planner, "calibrate_on_rows")
    monkeypatch.delattr(recall_planner.RecallPlanner, "verify_recall")
    loaded = nearkin.load(tmp_path / "graph.nearkin", mmap=mmap)
    assert_same_result(loaded.search(QUERIES, 7), expected)
    assert loaded.measured_recall == index.measured_recall
    (stored_graph, _) = loaded._get_stored_fields()["structures"].graphs
    owner = stored_graph.blocks
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    assert isinstance(owner, np.memmap) == mmap


def test_saved_graph_has_no_erased_row(saved_index):
    index = pickle.loads(pickle.dumps(saved_index))
    sibling = index.with_n_jobs(1)
    index.remove([0, 17])
    sibling.remove([1, 2, 3])
    loaded = pickle.loads(pickle.dumps(index))
    assert loaded._get_stored_fields()["structures"].graphs[0].row_count == 3998
    assert_same_result(loaded.search(QUERIES, 10), index.search(QUERIES, 10))
    assert sibling.search(POINTS[17:18], 10).indices[0, 0] == 17


def test_memmap_is_searched_in_place(tmp_path):
    np.save(tmp_path / "points.npy", POINTS)
    points = np.load(tmp_path / "points.npy", mmap_mode="r")
    index = Index(points, algorithm="graph")
    assert np.shares_memory(index.points, points)
    assert_recall_holds(index, QUERIES, 10)
    with pytest.raises(ValueError, match=r"must be an array or a numpy\.memmap, got function"):
        Index(lambda start, count: POINTS[start : start + count], algorithm="graph")


def replace_item(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("field", "damage", "message"),
    [
        ("blocks", lambda blocks: replace_item(blocks, (5, EDGES, 7), len(blocks)), "The edges"),
        ("blocks", lambda blocks: replace_item(blocks, (5, EDGES, 7), -1), "The edges"),
        ("blocks", lambda blocks: blocks[:, :-1], "blocks must have shape"),
        ("node_rows", lambda rows: replace_item(rows, -1, 4000), "segment's range"),
        ("node_rows", lambda rows: replace_item(rows, 1, 0), "strictly increasing"),
        ("entry_node", lambda node: 10**6, "entry_node must be within"),
        ("row_count", lambda count: count - 1, "omits an active row"),
        ("axes", lambda axes: axes[1:], "axes must have shape"),
    ],
)
def test_damaged_graph_is_rejected(saved_index, field, damage, message):
    fields = saved_index._get_stored_fields()
    (valid,) = fields["structures"].graphs
    damaged = dataclasses.replace(valid, **{field: damage(getattr(valid, field))})
    fields["structures"] = dataclasses.replace(fields["structures"], graphs=[damaged])

    def load_fields():
        check_stored_instance(damaged)
        check_stored_instance(fields["structures"])
        Index.__new__(Index)._set_stored_fields(fields)

    with pytest.raises(ValueError, match=message):
        load_fields()


def test_arbitrary_codes_and_edges_give_valid_results(saved_index):
    fields = saved_index._get_stored_fields()
    (valid,) = fields["structures"].graphs
    rng = np.random.default_rng(0)
    blocks = rng.integers(-(2**31), 2**31, valid.blocks.shape, np.int32)
    blocks[:, EDGES] %= 50
    damaged = dataclasses.replace(valid, blocks=blocks)
    fields["structures"] = dataclasses.replace(fields["structures"], graphs=[damaged])
    index = Index.__new__(Index)
    index._set_stored_fields(fields)
    indices = np.sort(index.search(QUERIES[:20], 10).indices)
    assert indices.max() < 4000
    assert (np.diff(indices, axis=1) > 0).all()


def test_auto_builds_the_graph_once_single_queries_amortize_it(monkeypatch):
    monkeypatch.setattr(graph, "MIN_AUTOMATIC_SAMPLES", 0)
    monkeypatch.setattr(registry, "STRUCTURES", [BruteForce, InvertedFile, NavigableGraph])
    monkeypatch.setattr(selection, "STRUCTURES", registry.STRUCTURES)
    monkeypatch.setattr(
        InvertedFile,
        "probe_query_cycles",
        lambda self, workload: 5e5 if workload.request.n_queries == 1 else 1e3,
    )
    index = Index(POINTS, recall=0.95)
    for queries in [*[QUERIES] * 5, *QUERIES[:50, None]]:
        index.search(queries, 10)
    assert "structures" not in index._get_stored_fields()
    for query in np.tile(QUERIES, (2, 1))[:, None]:
        index.search(query, 10)
    assert set(list_built_structures(index)) == {InvertedFile, NavigableGraph}
    loaded = pickle.loads(pickle.dumps(index))
    assert_recall_holds(loaded, QUERIES, 10)
    assert list_built_structures(loaded) == [NavigableGraph]
