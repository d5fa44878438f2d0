import pickle

import knnn
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin
from nearkin import KNNN
from nearkin.core.stored_fields import check_fields
from nearkin.estimators.knnn import feature_blocks

MAX_SCORE = np.finfo(float).max
METRICS = ["cosine", "euclidean"]


def make_correlated(n_samples, n_features, seed=0):
    rng = np.random.default_rng(seed)
    independent = rng.normal(size=(n_samples, n_features))
    return independent @ (rng.normal(size=(n_features, n_features)) + 4 * np.eye(n_features))


@given(
    st.integers(0, 1000),
    st.integers(2, 23),
    st.sampled_from([1, 2, 3, 5, 8, 18, -1]),
    st.sampled_from(METRICS),
    st.sampled_from([1, 2]),
    st.integers(1, 6),
)
def test_scores_and_neighbors_match_knnn(seed, n_features, set_size, metric, p, k):
    X, queries = np.split(make_correlated(80, n_features, seed), [60])
    args = (k, 40, set_size, metric, p)
    scores, neighbors = KNNN(*args).fit(X)(queries, return_nearest_neigbours_results=True)
    expected_scores, expected_neighbors = knnn.KNNN(*args).fit(X)(queries, True)
    assert_allclose(scores, expected_scores, rtol=1e-6)
    assert_array_equal(neighbors["knn_indeises"], expected_neighbors["knn_indeises"])
    assert_allclose(neighbors["knn_distance"], expected_neighbors["knn_distance"], atol=1e-10)


@pytest.mark.parametrize("load_dataset", [load_wine, load_breast_cancer, load_digits])
@pytest.mark.parametrize("set_size", [5, -1])
def test_real_data_with_singular_blocks_matches_knnn(load_dataset, set_size):
    X = load_dataset().data[:400]
    actual = KNNN(set_size=set_size).fit(X[::2]).predict(X[1::2])
    expected = knnn.KNNN(set_size=set_size).fit(X[::2]).predict(X[1::2])
    assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("p", [1.0, 2.0, np.float32(2)])
def test_float_p_matches_knnn_after_save_and_load(p, tmp_path):
    X, queries = np.split(make_correlated(70, 7), [60])
    model = KNNN(p=p).fit(X)
    assert model.p is p
    assert_allclose(model.predict(queries), knnn.KNNN(p=p).fit(X).predict(queries), rtol=1e-6)
    nearkin.save(model, tmp_path / "model")
    expected = KNNN(p=int(p)).fit(X).predict(queries)
    assert_array_equal(nearkin.load(tmp_path / "model").predict(queries), expected)


@pytest.mark.parametrize("p", [1, 2])
def test_float_p_exports_the_same_source_as_integer_p(p, tmp_path):
    X = make_correlated(60, 4)

    def export_sources(model, directory):
        nearkin.export_c(model.fit(X), directory, "model", verbose=False)
        return {path.name: path.read_bytes() for path in directory.rglob("*.[ch]")}

    expected = export_sources(KNNN(p=p), tmp_path / "integer")
    assert expected
    assert export_sources(KNNN(p=float(p)), tmp_path / "float") == expected


@pytest.mark.parametrize("std_ratio", [1e-6, 6e-8, 1e-8])
def test_block_is_singular_only_beyond_the_eigenvalue_ratio(std_ratio):
    X = np.vstack([np.eye(5), -np.eye(5)]) * [1, 1, std_ratio, std_ratio, std_ratio]
    query = np.array([[3.0, 0, 0, 0, 0]])
    score = KNNN(1, distance_function="euclidean").fit(X).predict(query)
    is_singular = std_ratio**2 <= 5 * np.finfo(float).eps
    assert_allclose(score, 2 / np.sqrt(5) / (1 if is_singular else np.sqrt(2 / 9)))


def test_neighbor_counts_are_capped_without_changing_the_parameters():
    X, queries = np.split(make_correlated(9, 3), [2])
    model = KNNN().fit(X)
    assert_allclose(model.predict(queries), knnn.KNNN().fit(X).predict(queries))
    assert (model.n_neighbors_, model.number_of_neighbors) == (2, 3)


@pytest.mark.parametrize("p", [1, 2])
def test_scores_are_independent_of_batch_and_thread_count(p):
    X, queries = np.split(make_correlated(900, 123), [600])
    expected = KNNN(p=p, n_jobs=1).fit(X).predict(queries)
    model = KNNN(p=p, batch_size=7, n_jobs=2).fit(X)
    assert_array_equal(-model.score_samples(queries), expected)
    assert_array_equal([model(query[None])[0] for query in queries[:20]], expected[:20])


@pytest.mark.parametrize("scale", [1e-200, 1e-12, 1e200])
@pytest.mark.parametrize("p", [1, 2])
def test_scores_are_invariant_to_a_common_scale(scale, p):
    X, queries = np.split(make_correlated(120, 7), [100])
    actual = KNNN(p=p).fit(X * scale).predict(queries * scale)
    assert_allclose(actual, KNNN(p=p).fit(X).predict(queries), rtol=1e-9)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(
    ("constant", "rounded"), [(0.3, 0.1 + 0.2), (0, 0.1 + 0.2 - 0.3), (0.3, np.float32(0.3))]
)
def test_constant_feature_tolerates_only_rounding_error(constant, rounded, p):
    X = np.c_[make_correlated(60, 3).astype(np.float32), np.full(60, float(constant))]
    model = KNNN(p=p).fit(X[5:])
    queries = X[:5].astype(type(rounded))
    queries[:, -1] = rounded
    assert_allclose(model.predict(queries), model.predict(X[:5]))
    queries[:, -1] = constant + 1e-4
    assert_array_equal(model.predict(queries), MAX_SCORE)


@pytest.mark.parametrize("p", [1, 2])
def test_extreme_input_gives_ordered_finite_scores(p):
    assert_array_equal(KNNN(p=p).fit(np.ones((4, 2))).predict([[1, 1], [1, 2]]), [0, MAX_SCORE])
    assert KNNN(p=p).fit(make_correlated(50, 4)).predict(np.full((1, 4), 1e308))[0] > 1e300


@pytest.mark.parametrize("p", [1, 2])
def test_whitening_matrices_reproduce_the_scores(p):
    X, queries = np.split(make_correlated(70, 7) * 1000, [60])
    if p == 2:
        X[:, 2] = X[:, 2] > 0  # Makes some neighborhoods singular.
    model = KNNN(1, 8, p=p).fit(X)
    scores, neighbors = model(queries, True)
    row_ids = neighbors["knn_indeises"][:, 0]
    differences = queries - X[row_ids]
    total = 0
    for block, matrices in zip(model.feature_blocks_, model.whitening(), strict=True):
        whitened = np.einsum("qab,qb->qa", matrices[row_ids], differences[:, block])
        total += len(block) * np.mean(np.abs(whitened) ** p, axis=1) ** (1 / p)
    assert_allclose(total / 7, scores)


def test_feature_order_is_the_same_without_a_covariance_matrix(monkeypatch):
    X = make_correlated(40, 30)
    varying_mask = feature_blocks.find_varying_features(X)
    expected = feature_blocks.order_features(X, varying_mask, 5)
    monkeypatch.setattr(feature_blocks, "_MAX_COVARIANCE_MATRIX_SIZE", 10)
    assert_array_equal(feature_blocks.order_features(X, varying_mask, 5), expected)


@given(st.integers(0, 1000), st.sampled_from(METRICS), st.integers(2, 90), st.booleans())
def test_partial_fit_matches_fit_with_the_same_blocks(seed, metric, first_batch_size, has_ties):
    rows = make_correlated(120, 3 + seed % 3, seed)
    X, queries = np.split((rows / 5).round() if has_ties else rows, [100])
    params = {"distance_function": metric, "set_size": 1}
    reference = KNNN(**params).fit(X)
    model = KNNN(**params)
    for batch in np.split(X, [first_batch_size, first_batch_size + 1, 95, 99]):
        model.partial_fit(batch)
    row_ids = np.arange(100)
    assert_array_equal(
        model.neighborhoods_.find_neighborhoods(row_ids),
        reference.neighborhoods_.find_neighborhoods(row_ids),
    )
    assert_allclose(model.predict(queries), reference.predict(queries))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n_features", [2, 6])
def test_uncached_added_rows_are_searched_and_saved(metric, n_features, tmp_path):
    X = make_correlated(1000, n_features)
    params = {"distance_function": metric, "set_size": 1}
    model = KNNN(**params).fit(X[:975])
    for row in X[975:]:
        model.partial_fit([row])
    assert model.neighborhoods_.cached_row_count < 1000
    nearkin.save(model, tmp_path / "model")
    expected = KNNN(**params).fit(X).predict(X + 0.1)
    assert_allclose(nearkin.load(tmp_path / "model").predict(X + 0.1), expected)


def test_partial_fit_keeps_the_blocks_and_updates_the_constant_features():
    model = KNNN().fit(np.c_[make_correlated(50, 7), np.zeros(50)])
    added = make_correlated(200, 8, seed=1)
    expected_order = np.concatenate(model.feature_blocks_)
    assert model.partial_fit(added).predict(added).max() < 100
    assert_array_equal(np.concatenate(model.feature_blocks_), expected_order)


@pytest.mark.parametrize("invalid_rows", [[[1, 2]], [[1, 2, np.nan]]])
def test_failed_partial_fit_changes_nothing(invalid_rows):
    model = KNNN().fit(make_correlated(40, 3))
    expected = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"features|NaN"):
        model.partial_fit(invalid_rows)
    assert pickle.dumps(model) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("p", 3),
        ("p", 1.5),
        ("set_size", 0),
        ("number_of_neighbors", 0),
        ("number_of_neighbors_of_neighbors", 1),
        ("distance_function", "manhattan"),
        ("batch_size", 0),
    ],
)
def test_invalid_parameter_is_reported_by_name(name, value):
    with pytest.raises(ValueError, match=f"'{name}'"):
        KNNN(**{name: value}).fit(make_correlated(10, 2))


def test_invalid_rows_are_rejected():
    frame = pd.DataFrame(make_correlated(30, 2), columns=["a", "b"])
    with pytest.raises(NotFittedError):
        KNNN().predict(frame)
    with pytest.raises(ValueError, match="n_samples >= 2"):
        KNNN().fit(frame[:1])
    with pytest.raises(ValueError, match="feature names"):
        KNNN().fit(frame).predict(frame[["b", "a"]])
    frame.loc[17, "b"] = np.inf
    with pytest.raises(ValueError, match="infinity at row 17, column 1"):
        KNNN().fit(frame)


def test_loaded_model_matches_and_invalid_indices_are_rejected(tmp_path):
    X, queries = np.split(make_correlated(60, 7), [50])
    model = KNNN().fit(X)
    nearkin.save(model, tmp_path / "model")
    assert_array_equal(nearkin.load(tmp_path / "model").predict(queries), model.predict(queries))
    model.neighborhoods_.block_groups[0].features[0, 0] = 7
    with pytest.raises(ValueError, match="each feature once"):
        check_fields(model.neighborhoods_)
    model.neighborhoods_.cached_neighbors[3, 3] = 50
    with pytest.raises(ValueError, match=r"members must be in \[0, 50\)"):
        check_fields(model.neighborhoods_)


@pytest.mark.parametrize("shape", [(2000, 3), (2000, 30), (100, 1000)])
def test_pickle_is_smaller_than_that_of_knnn(shape):
    X = np.random.default_rng(0).normal(size=shape)
    assert len(pickle.dumps(KNNN().fit(X))) < 0.65 * len(pickle.dumps(knnn.KNNN().fit(X)))


@parametrize_with_checks([KNNN()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
