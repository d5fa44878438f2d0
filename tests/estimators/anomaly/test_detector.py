import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin
from nearkin import AnomalyDetector
from nearkin.core.stored_fields import check_fields
from nearkin.estimators.anomaly import reference_set


def make_gaussian(n_samples, n_features=6, seed=0):
    return np.random.default_rng(seed).normal(size=(n_samples, n_features))


def make_parcels(n_samples, seed=0):
    rng = np.random.default_rng(seed)
    size = rng.choice(["small", "large"], n_samples)
    return pd.DataFrame(
        {
            "size": size,
            "kg": np.where(size == "small", 2, 30) * rng.uniform(0.9, 1.1, n_samples),
            "km": np.where(rng.random(n_samples) < 0.1, np.nan, rng.lognormal(4, 1, n_samples)),
            "depot": rng.choice(["north", "south", "east"], n_samples),
            "version": 0.3,
        }
    )


def compute_flagged_fraction(detector, queries):
    return np.mean(detector.predict(queries) == -1)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
@pytest.mark.parametrize("make_rows", [make_gaussian, make_parcels])
def test_false_alarm_rate_matches_parameter(make_rows, rate):
    detector = AnomalyDetector(rate).fit(make_rows(2000))
    actual = compute_flagged_fraction(detector, make_rows(3000, seed=1))
    assert actual == pytest.approx(rate, abs=3 * np.sqrt(rate * (1 / 2000 + 1 / 3000)))


def test_large_training_set_is_calibrated_on_a_sample(monkeypatch):
    monkeypatch.setattr(reference_set, "_MIN_CALIBRATION_LIMIT", 10)
    detector = AnomalyDetector(0.1).fit(make_gaussian(3000))
    assert len(detector.anomaly_scores_) == 1000
    actual = compute_flagged_fraction(detector, make_gaussian(2000, seed=1))
    assert actual == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(("n_samples", "rate"), [(99, 0.01), (99, 0.29), (250, 0.05)])
def test_scores_p_values_and_predictions_agree(n_samples, rate):
    detector = AnomalyDetector(rate).fit(make_gaussian(n_samples))
    queries = make_gaussian(500, seed=1) * 1.4
    scores = -detector.score_samples(queries)
    ranks = 1 + (detector.anomaly_scores_ >= scores[:, None]).sum(axis=1)
    flagged = detector.predict(queries) == -1
    assert_array_equal(detector.p_values(queries), ranks / (n_samples + 1))
    assert_array_equal(flagged, detector.p_values(queries) <= rate)
    assert_array_equal(flagged, detector.decision_function(queries) < 0)
    assert_array_equal(detector.decision_function(queries), -scores - detector.offset_)


def test_too_few_rows_warn_with_the_attainable_rate():
    with pytest.warns(UserWarning, match=r"49 rows are too few .* requires 99\. .* be 0\.02"):
        detector = AnomalyDetector().fit(make_gaussian(49))
    assert_array_equal(detector.predict([[0] * 6, [50] * 6]), [1, -1])


@pytest.mark.parametrize("novelty", [True, False])
def test_scores_are_invariant_to_units(novelty):
    X = load_digits().data[:400]  # Integers, so that distances tie.
    scales = np.resize([1, 2.54, -1 / 3, 1e-200, 1e200], 64)
    expected = AnomalyDetector(novelty=novelty).fit(X).anomaly_scores_
    actual = AnomalyDetector(novelty=novelty).fit((X + 32) * scales).anomaly_scores_
    assert_allclose(actual, expected, rtol=1e-6)


def test_training_anomalies_do_not_mask_similar_queries():
    anomalies = make_gaussian(40, seed=1) * 0.1 + 4
    detector = AnomalyDetector(0.05).fit(np.vstack([make_gaussian(1000), anomalies[:20]]))
    assert_array_equal(detector.predict(anomalies[20:]), -1)


def test_tails_of_a_line_do_not_raise_the_threshold():
    x, noise = make_gaussian(3000, 2).T
    X, queries = np.split(np.c_[x, 2 * x + 0.05 * noise], [2000])
    detector = AnomalyDetector().fit(X)
    assert compute_flagged_fraction(detector, queries) < 0.02
    assert compute_flagged_fraction(detector, np.add(queries, [0, 0.5])) > 0.95


def test_outlier_mode_ranks_wrong_unit_and_wrong_case_first():
    frame = make_parcels(1000)
    frame.loc[3, "kg"] *= 1000
    frame.loc[8, "size"] = frame.loc[8, "size"].upper()
    detector = AnomalyDetector(novelty=False).fit(frame)
    assert {3, 8} <= set(np.argsort(-detector.anomaly_scores_)[:10])
    explanations = detector.explain(frame, [3, 8])
    assert [explanation.reasons[0].column for explanation in explanations] == ["kg", "size"]


def test_extreme_training_value_does_not_suppress_its_feature():
    X = make_gaussian(1000)
    X[0, 2] = 1e300
    assert_array_equal(AnomalyDetector().fit(X).predict([[0, 0, 9, 0, 0, 0]]), [-1])


@pytest.mark.parametrize(
    ("column", "value"), [("depot", "west"), ("version", 0.4), ("kg", 1e308), ("kg", 300)]
)
def test_unseen_value_is_flagged_and_explained(column, value):
    detector = AnomalyDetector().fit(make_parcels(600))
    queries = make_parcels(20, seed=1)
    queries[column] = value
    scores, _, flagged = detector.assess(queries)
    assert flagged.all()
    assert np.isfinite(scores).all()
    top_reasons = [explanation.reasons[0] for explanation in detector.explain(queries)]
    assert {(reason.column, reason.seen) for reason in top_reasons} == {(column, value)}


def test_unseen_values_are_normal_where_singletons_are_common():
    def make_word_indicators(n_samples, seed):
        return np.random.default_rng(seed).random((n_samples, 400)) < 0.2 / np.arange(1, 401)

    detector = AnomalyDetector(0.05).fit(make_word_indicators(300, seed=0))
    assert compute_flagged_fraction(detector, make_word_indicators(600, seed=1)) < 0.09


def test_timestamp_after_training_range_is_not_anomalous():
    frame = pd.DataFrame(make_gaussian(2000, 4), columns=list("abcd"))
    frame["timestamp"] = pd.date_range("2030-01-01", periods=2000, freq="h")
    assert compute_flagged_fraction(AnomalyDetector().fit(frame[:1000]), frame[1000:]) < 0.04


def test_rounding_error_in_a_constant_is_ignored():
    detector = AnomalyDetector().fit(make_parcels(200))
    queries = make_parcels(9, seed=1)
    rounded = queries.assign(version=0.1 + 0.2)
    assert_array_equal(detector.p_values(rounded), detector.p_values(queries))


@pytest.mark.filterwarnings("ignore:.*too few")
@pytest.mark.parametrize("novelty", [True, False])
@pytest.mark.parametrize(
    "X",
    [
        pytest.param(np.ones((50, 3)), id="constant"),
        pytest.param(make_gaussian(4).repeat(60, axis=0), id="duplicates"),
        pytest.param(make_gaussian(12, 300), id="high-dimensional"),
        pytest.param(make_gaussian(2), id="two rows"),
        pytest.param(make_gaussian(200, 1), id="one feature"),
    ],
)
def test_degenerate_input_gives_finite_ordered_scores(X, novelty):
    detector = AnomalyDetector(novelty=novelty).fit(X)
    training_row, distant_row = detector.explain([X[0], X[0] + 1000])
    assert np.isfinite(detector.anomaly_scores_).all()
    assert 0 <= training_row.score < distant_row.score < np.inf


def test_scores_are_independent_of_batch_thread_count_and_frame_type():
    frame = make_parcels(300)
    queries = make_parcels(900, seed=1)
    expected = AnomalyDetector(n_jobs=1).fit(frame).score_samples(queries)
    detector = AnomalyDetector(n_jobs=2).fit(pl.DataFrame(frame.to_dict("list")))
    assert_array_equal(detector.score_samples(queries[queries.columns[::-1]]), expected)
    assert_array_equal(detector.score_samples(queries[7:8]), expected[7:8])


def test_n_jobs_applies_without_refitting():
    detector = AnomalyDetector(n_jobs=1).fit(make_gaussian(100)).set_params(n_jobs=2)
    assert detector.reference_set_.scorer.index.n_jobs == 2


@pytest.mark.parametrize("n_samples", [300, 3000])
def test_outlier_mode_flags_exactly_the_anomalous_cluster(n_samples):
    X = make_gaussian(n_samples)
    anomaly_count = n_samples // 50
    X[:anomaly_count] = X[:anomaly_count] * 0.01 + 5
    detector = AnomalyDetector(0.02, novelty=False)
    assert_array_equal(np.flatnonzero(detector.fit_predict(X) == -1), range(anomaly_count))
    assert detector.anomaly_scores_.shape == (n_samples,)


def test_novelty_parameter_selects_the_available_methods():
    assert not hasattr(AnomalyDetector(), "fit_predict")
    for method in ("predict", "score_samples", "decision_function", "p_values", "partial_fit"):
        assert not hasattr(AnomalyDetector(novelty=False), method)
    detector = AnomalyDetector(novelty=False).fit(make_gaussian(100)).set_params(novelty=True)
    with pytest.raises(ValueError, match="fit again"):
        detector.predict(make_gaussian(1))


def test_partial_fit_adds_a_new_category():
    detector = AnomalyDetector().partial_fit(make_parcels(500))
    added = make_parcels(200, seed=1).assign(depot="west")
    queries = make_parcels(200, seed=2).assign(depot="west")
    assert compute_flagged_fraction(detector, queries) == 1
    assert compute_flagged_fraction(detector.partial_fit(added), queries) < 0.05
    assert compute_flagged_fraction(detector, queries.assign(depot="central")) == 1
    assert detector.explain(queries, [0])[0].neighbors[0] >= 500


def test_small_partial_fit_indexes_only_the_inliers(tmp_path):
    detector = AnomalyDetector().fit(make_parcels(1010))
    added = make_parcels(2, seed=1)
    added.loc[1, "kg"] = 5000.0
    old_row_ids = detector.reference_set_.row_ids
    nearkin.save(detector.partial_fit(added), tmp_path / "model")
    detector = nearkin.load(tmp_path / "model")
    assert_array_equal(detector.reference_set_.row_ids, [*old_row_ids, 1010])
    assert len(detector.anomaly_scores_) == 1012
    assert detector.explain(added)[0].neighbors[0] == 1010
    assert detector.predict(added).tolist() == [1, -1]


@pytest.mark.parametrize("value", ["heavy", np.inf])
def test_failed_partial_fit_reports_the_location_and_changes_nothing(value):
    detector = AnomalyDetector().fit(make_parcels(100))
    expected = pickle.dumps(detector)
    with pytest.raises(ValueError, match='Row 1, column "kg"'):
        detector.partial_fit(make_parcels(2).assign(kg=[2, value]))
    assert pickle.dumps(detector) == expected


@pytest.mark.parametrize("novelty", [True, False])
def test_loaded_detector_matches_and_invalid_row_ids_are_rejected(novelty, tmp_path):
    detector = AnomalyDetector(novelty=novelty).fit(make_parcels(150))
    queries = make_parcels(5, seed=1)
    nearkin.save(detector, tmp_path / "model")
    assert nearkin.load(tmp_path / "model").explain(queries) == detector.explain(queries)
    detector.reference_set_.row_ids[0] = 150
    with pytest.raises(ValueError, match=r"rows must be in \[0, 150\)"):
        check_fields(detector.reference_set_)


@pytest.mark.filterwarnings("ignore:.*too few")
@parametrize_with_checks([AnomalyDetector(), AnomalyDetector(novelty=False)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
