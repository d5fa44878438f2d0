"""The false alarm rate on later rows, over growing columns, row order, copies and updates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import lfilter

import nearkin
from nearkin import AnomalyDetector

pytestmark = pytest.mark.filterwarnings("ignore:The column")

RATE = 0.05
TRAINING_SIZE = 1200
ROW_COUNT = 3000
STEPS = np.arange(ROW_COUNT)
START = pd.Timestamp("2024-01-01")
TOLERANCE = 3.5 * np.sqrt(RATE * (1 / TRAINING_SIZE + 1 / (ROW_COUNT - TRAINING_SIZE)))


def make_times(frequency):
    return pd.date_range(START, periods=ROW_COUNT, freq=frequency)


# These are recognizable in any row order.
TIME_COLUMNS = {
    "minutes": lambda rng: make_times("min"),
    "1.7 weeks": lambda rng: make_times("14min"),
    "hours": lambda rng: make_times("h"),
    "1.1 years": lambda rng: make_times("8h"),
    "days": lambda rng: make_times("D"),
    "date text": lambda rng: make_times("h").strftime("%Y-%m-%d"),
    "month text": lambda rng: make_times("4h").strftime("%Y-%m"),
    "week text": lambda rng: make_times("h").strftime("%G-W%V"),
    "date code": lambda rng: make_times("h").strftime("%Y%m%d").astype(int),
    "epoch seconds": lambda rng: 1.7e9 + rng.exponential(60, ROW_COUNT).cumsum(),
    "epoch milliseconds": lambda rng: 1_700_000_000_000 + 500 * STEPS,
    "invoice lines": lambda rng: 5000 + STEPS // 3,
    "invoice with gaps": lambda rng: 5000 + rng.integers(1, 6, ROW_COUNT).cumsum(),
}
ORDERED_COLUMNS = {
    "invoice with ties": lambda rng: 5000 + (rng.random(ROW_COUNT) < 0.3).cumsum(),
    "invoice out of order": lambda rng: 5000 + STEPS + rng.integers(-20, 20, ROW_COUNT),
    "odometer": lambda rng: 40_000 + rng.exponential(30, ROW_COUNT).cumsum(),
    "heavy-tailed sum": lambda rng: rng.lognormal(0, 1.5, ROW_COUNT).cumsum(),
    "exponential growth": lambda rng: np.exp(STEPS / 400),
    "missing values": lambda rng: np.where(rng.random(ROW_COUNT) < 0.1, np.nan, 0.5 * STEPS),
    "year": lambda rng: 2020 + STEPS // 700,
    "batch number": lambda rng: STEPS // 250,
    "batch label": lambda rng: [f"lot-{step // 300}" for step in STEPS],
    "two batches": lambda rng: [f"lot-{step // 600}" for step in STEPS],
    "batch letter": lambda rng: [chr(65 + step // 300) for step in STEPS],
    "overlapping batches": lambda rng: [f"b{(step + rng.integers(30)) // 90}" for step in STEPS],
    "month name": lambda rng: make_times("2h").strftime("%B"),
}
MONOTONIC_COLUMNS = TIME_COLUMNS | ORDERED_COLUMNS


def make_frame(seed=0, row_count=ROW_COUNT):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(row_count, 3)), columns=[*"abc"])


def make_monotonic_frame(name):
    return make_frame().assign(x=MONOTONIC_COLUMNS[name](np.random.default_rng(1)))


def compute_flagged_fraction(detector, queries):
    return np.mean(detector.predict(queries) == -1)


def assert_rate_holds(detector, queries):
    assert compute_flagged_fraction(detector, queries) == pytest.approx(RATE, abs=TOLERANCE)


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("name", MONOTONIC_COLUMNS)
def test_rate_holds_with_a_monotonic_column(name, step):
    frame = make_monotonic_frame(name)
    detector = AnomalyDetector(RATE).fit(frame[:TRAINING_SIZE][::step])
    assert_rate_holds(detector, frame[TRAINING_SIZE:])
    assert compute_flagged_fraction(detector, frame[-50:].assign(a=9)) == 1


@pytest.mark.parametrize("name", MONOTONIC_COLUMNS)
def test_rate_holds_in_shuffled_rows(name):
    frame = make_monotonic_frame(name)
    if name in ORDERED_COLUMNS:
        frame["time"] = make_times("min")
    detector = AnomalyDetector(RATE).fit(frame[:TRAINING_SIZE].sample(frac=1, random_state=0))
    assert_rate_holds(detector, frame[TRAINING_SIZE:])


def test_rate_holds_with_a_countdown():
    frame = make_frame().assign(stock=9000 - np.random.default_rng(1).random(ROW_COUNT).cumsum())
    assert_rate_holds(AnomalyDetector(RATE).fit(frame[:TRAINING_SIZE]), frame[TRAINING_SIZE:])


@pytest.mark.parametrize("is_stacked", [False, True])
@pytest.mark.parametrize("labels", [["van", "car", "bus", "cab"], [3, 14, 15, 92]])
def test_rate_holds_with_a_counter_for_each_group(labels, is_stacked):
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 4, ROW_COUNT)
    trips = pd.Series(rng.exponential(30, ROW_COUNT))
    frame = make_frame().assign(
        vehicle=np.array(labels)[groups],
        odometer=trips.groupby(groups).cumsum() + np.array([9e4, 1e4, 6e4, 3e4])[groups],
    )
    training = frame[:TRAINING_SIZE]
    if is_stacked:
        training = training.sort_values("vehicle", kind="stable")
    detector = AnomalyDetector(RATE).fit(training)
    assert "odometer" in detector.monotonic_columns_
    assert_rate_holds(detector, frame[TRAINING_SIZE:])


@pytest.mark.parametrize(
    ("frequency", "is_high"),
    [
        ("10min", lambda times: (times.hour >= 8) & (times.hour < 20)),
        ("2h", lambda times: times.dayofweek < 5),
        ("D", lambda times: (times.month > 3) & (times.month < 10)),
    ],
    ids=["day", "week", "year"],
)
def test_value_from_another_phase_of_a_calendar_cycle_is_flagged(frequency, is_high):
    times = make_times(frequency)
    frame = pd.DataFrame({"time": times, "load": 20 * is_high(times) + make_frame().a})
    detector = AnomalyDetector(RATE).fit(frame[:TRAINING_SIZE])
    later = frame[TRAINING_SIZE:]
    assert compute_flagged_fraction(detector, later) < RATE + TOLERANCE
    assert compute_flagged_fraction(detector, later[later.load < 10].assign(load=20)) > 0.6


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("distribution", "outlier"), [("normal", 8), ("exponential", 40), ("uniform", 50)]
)
def test_outlier_in_a_sorted_measurement_is_flagged(distribution, outlier, step):
    values = getattr(np.random.default_rng(1), distribution)(size=ROW_COUNT)
    frame = make_frame().assign(x=values)
    detector = AnomalyDetector(RATE).fit(frame[:TRAINING_SIZE].sort_values("x")[::step])
    assert_rate_holds(detector, frame[TRAINING_SIZE:])
    queries = frame[-20:].assign(x=[outlier, -outlier] * 10)
    assert compute_flagged_fraction(detector, queries) == 1
    assert {explanation.reasons[0].column for explanation in detector.explain(queries)} == {"x"}


def test_monotonic_column_is_reported_once_and_saved(tmp_path, recwarn):
    frame = make_monotonic_frame("odometer")
    with pytest.warns(UserWarning, match='"x" is only checked for extreme values'):
        detector = AnomalyDetector().fit(frame[:300])
    nearkin.save(detector.partial_fit(frame[300:400]), tmp_path / "model")
    assert not recwarn
    loaded = nearkin.load(tmp_path / "model")
    assert loaded.monotonic_columns_ == ("x",)
    assert loaded.explain(frame[-5:]) == detector.explain(frame[-5:])


def test_outlier_mode_ranks_a_wrong_date_but_not_the_ends_of_a_log():
    frame = make_monotonic_frame("minutes")
    frame.loc[[1000, 2000], "x"] = pd.to_datetime(["1970-01-01", "2042-01-01"])
    top_rows = np.argsort(-AnomalyDetector(novelty=False).fit(frame).anomaly_scores_)[:300]
    assert {1000, 2000} <= set(top_rows[:10])
    assert np.mean((top_rows < 300) | (top_rows >= ROW_COUNT - 300)) < 0.27


@pytest.mark.parametrize("noise_scale", [0, 0.01])
@pytest.mark.parametrize("layout", ["adjacent", "appended", "shuffled", "uneven", "partial_fit"])
def test_rate_holds_with_copies(layout, noise_scale):
    rng = np.random.default_rng(0)
    originals, queries = np.split(rng.normal(size=(ROW_COUNT, 8)), [TRAINING_SIZE])
    rows = np.arange(TRAINING_SIZE)
    rows = {
        "adjacent": rows.repeat(3),
        "shuffled": rng.permutation(rows.repeat(3)),
        "uneven": rows.repeat(rng.geometric(0.4, TRAINING_SIZE)),
    }.get(layout, np.tile(rows, 3))
    X = originals[rows] + noise_scale * rng.normal(size=(len(rows), 8))
    detector = AnomalyDetector(RATE)
    for batch in np.split(X, [1200, 2400, 3580, 3590] if layout == "partial_fit" else []):
        detector.partial_fit(batch)
    assert_rate_holds(detector, queries)


@pytest.mark.parametrize("layout", ["no timestamp", "timestamp", "shuffled", "interleaved"])
def test_rate_holds_in_an_autocorrelated_log(layout):
    series_count = 3 if layout == "interleaved" else 1
    noise = np.random.default_rng(0).normal(size=(ROW_COUNT // series_count, series_count, 6))
    frame = pd.DataFrame(lfilter([1], [1, -0.9], noise, axis=0).reshape(-1, 6), columns=[*"abcdef"])
    if layout != "no timestamp":
        frame["time"] = make_times("10min")[STEPS // series_count]
    training = frame[:TRAINING_SIZE]
    if layout == "shuffled":
        training = training.sample(frac=1, random_state=0)
    detector = AnomalyDetector(RATE).fit(training)
    # Correlated rows make the realized rate more variable.
    assert 0.01 < compute_flagged_fraction(detector, frame[TRAINING_SIZE:]) < 2 * RATE
    assert compute_flagged_fraction(detector, frame[-50:].assign(a=20)) == 1


@pytest.mark.parametrize("sort_keys", [["cluster"], ["a"], ["cluster", "a"]])
def test_sorting_independent_rows_keeps_the_rate(sort_keys):
    clusters = np.random.default_rng(1).integers(0, 10, ROW_COUNT)
    frame = make_frame() + 8 * make_frame(2, 10).to_numpy()[clusters]
    rows = frame.assign(cluster=clusters)[:TRAINING_SIZE].sort_values(sort_keys).index
    assert_rate_holds(AnomalyDetector(RATE).fit(frame.loc[rows]), frame[TRAINING_SIZE:])


def test_rate_holds_where_unseen_levels_are_common():
    codes = np.random.default_rng(1).integers(0, 900, ROW_COUNT)
    frame = make_frame().assign(customer=[f"c{code}" for code in codes])
    assert_rate_holds(AnomalyDetector(RATE).fit(frame[:TRAINING_SIZE]), frame[TRAINING_SIZE:])


def test_exact_copies_change_no_score():
    frame = make_monotonic_frame("odometer")[:400]
    expected = AnomalyDetector().fit(frame).anomaly_scores_
    assert_array_equal(AnomalyDetector().fit(pd.concat([frame] * 2)).anomaly_scores_, expected)


def test_rate_holds_with_copies_that_have_their_own_timestamps():
    frame = make_frame()
    training = frame.loc[np.arange(TRAINING_SIZE).repeat(2)].assign(time=make_times("s")[:2400])
    detector = AnomalyDetector(RATE).fit(training)
    assert_rate_holds(detector, frame[TRAINING_SIZE:].assign(time=START + pd.Timedelta(days=1)))


@pytest.mark.parametrize("idle_fraction", [0.1, 0.6])
def test_recurring_state_among_continuous_rows_is_normal(idle_fraction):
    is_idle = np.random.default_rng(1).random(ROW_COUNT) < idle_fraction
    X = np.where(is_idle[:, None], 0, make_frame() + 20)
    detector = AnomalyDetector(RATE).fit(X[:TRAINING_SIZE])
    assert detector.predict([[0, 0, 0]]) == 1
    assert compute_flagged_fraction(detector, X[TRAINING_SIZE:]) < RATE + TOLERANCE


def test_recurring_discrete_rows_are_normal_and_an_unseen_combination_is_not():
    first, second = np.random.default_rng(0).integers(0, 5, (2, ROW_COUNT))
    X = np.c_[first, second, (first + second) % 5]
    detector = AnomalyDetector(RATE).fit(X[:TRAINING_SIZE])
    assert len(detector.anomaly_scores_) == TRAINING_SIZE
    assert compute_flagged_fraction(detector, X[TRAINING_SIZE:]) < RATE + TOLERANCE
    assert compute_flagged_fraction(detector, np.c_[first, second, (X[:, 2] + 2) % 5]) > 0.9


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("name", ["hours", "odometer", "invoice with ties", "batch label"])
def test_rate_holds_after_partial_fit(name, step):
    frame = make_monotonic_frame(name)
    detector = AnomalyDetector(RATE).fit(frame[:700][::step])
    for start, stop in [(700, 1190), (1190, 1195), (1195, TRAINING_SIZE)]:
        detector.partial_fit(frame[start:stop])
    assert_rate_holds(detector, frame[TRAINING_SIZE:])


def test_partial_fit_equals_fit_with_new_ranges_levels_and_missing_values():
    initial = make_frame(0, 300).assign(site="north", setting=1.0)
    added = make_frame(1, 600).assign(site=["south", "west"] * 300, setting=2.0)
    added["a"] = 100 + 20 * added.a
    added.loc[::7, "b"] = np.nan
    expected = AnomalyDetector().fit(pd.concat([initial, added]))
    actual = AnomalyDetector().fit(initial).partial_fit(added)
    assert_array_equal(actual.score_samples(added), expected.score_samples(added))


def make_shuffled_training_rows(frame):
    return frame[:TRAINING_SIZE].sample(frac=1, random_state=0)


@pytest.mark.parametrize("sign", [1, -1], ids=["counter", "countdown"])
@pytest.mark.parametrize(
    "name", ["odometer", "heavy-tailed sum", "invoice out of order", "batch number"]
)
def test_later_rows_reveal_a_shuffled_counter(name, sign, recwarn):
    frame = make_monotonic_frame(name).eval(f"x = {sign} * x")
    detector = AnomalyDetector(RATE).fit(make_shuffled_training_rows(frame))
    later = frame[TRAINING_SIZE:]
    assert_rate_holds(detector, later)
    assert compute_flagged_fraction(detector, later.assign(a=9)) == 1
    if name != "batch number":
        assert_rate_holds(detector, later.sample(frac=1, random_state=0))


def test_all_methods_agree_on_rows_that_continue_a_counter():
    frame = make_monotonic_frame("odometer")
    detector = AnomalyDetector(RATE).fit(make_shuffled_training_rows(frame))
    later = frame[-100:]
    with pytest.warns(UserWarning, match='continue "x" beyond the training values'):
        scores, p_values, flagged = detector.assess(later)
    assert flagged.mean() < 0.15
    assert_array_equal(flagged, p_values <= RATE)
    assert_array_equal(flagged, detector.score_samples(later) < detector.offset_)
    assert [explanation.score for explanation in detector.explain(later, [3])] == [scores[3]]


@pytest.mark.parametrize(
    ("name", "increments"),
    [
        ("x", lambda rng: rng.normal(1, 0.1, ROW_COUNT)),
        ("elapsed", lambda rng: rng.exponential(size=ROW_COUNT)),
    ],
)
def test_even_spacing_or_name_reveals_a_shuffled_counter_in_training(name, increments):
    frame = make_frame().assign(**{name: increments(np.random.default_rng(1)).cumsum()})
    assert AnomalyDetector().fit(make_shuffled_training_rows(frame)).monotonic_columns_ == (name,)


def test_evenly_spaced_axis_of_a_curve_is_a_measurement():
    frame = make_frame().assign(x=STEPS / 100, y=np.sin(STEPS / 100))
    assert AnomalyDetector().fit(make_shuffled_training_rows(frame)).monotonic_columns_ == ()


@pytest.mark.parametrize("batch_size", [1, 60])
def test_partial_fit_learns_a_shuffled_counter(batch_size):
    frame = make_monotonic_frame("odometer")
    detector = AnomalyDetector(RATE).fit(frame[:200].sample(frac=1, random_state=0))
    for start in range(200, 260, batch_size):
        detector.partial_fit(frame[start : start + batch_size])
    assert detector.monotonic_columns_ == ("x",)


@pytest.mark.parametrize(
    "make_outliers",
    [
        lambda rng: rng.uniform(3, 4, 1000),
        lambda rng: rng.normal(3, 0.02, 50),
        lambda rng: np.linspace(2, 5, 50),
        lambda rng: np.linspace(2, 3, 1000) + rng.normal(0, 0.05, 1000),
        lambda rng: np.full(50, 3),
        lambda rng: [3],
    ],
    ids=["shift", "cluster", "sweep", "noisy ramp", "stuck", "one row"],
)
def test_outliers_in_a_uniform_measurement_are_not_a_counter(make_outliers):
    rng = np.random.default_rng(1)
    frame = make_frame().assign(x=rng.random(ROW_COUNT))
    outliers = make_outliers(rng)
    detector = AnomalyDetector(RATE).fit(frame[:TRAINING_SIZE])
    assert compute_flagged_fraction(detector, frame[-len(outliers) :].assign(x=outliers)) == 1


@pytest.mark.parametrize("has_time", [False, True])
@pytest.mark.parametrize("increments", [np.random.default_rng(1).random(ROW_COUNT), 2 + STEPS % 2])
def test_rate_holds_with_a_countdown_sorted_newest_first(increments, has_time):
    frame = make_frame().assign(stock=9000 - increments.cumsum())
    if has_time:
        frame["time"] = make_times("min")
    detector = AnomalyDetector(RATE).fit(frame[:TRAINING_SIZE][::-1])
    assert_rate_holds(detector, frame[TRAINING_SIZE:])


def test_counter_that_rises_with_time_is_flagged_far_below_its_range():
    frame = make_monotonic_frame("odometer").assign(time=make_times("min"))
    detector = AnomalyDetector(RATE).fit(frame[:TRAINING_SIZE])
    assert compute_flagged_fraction(detector, frame[-20:].assign(x=-30_000)) == 1


def test_rate_holds_with_100_near_copies_of_each_row():
    rng = np.random.default_rng(0)
    originals, queries = np.split(rng.normal(size=(1200, 6)), [200])
    X = originals.repeat(100, axis=0) + rng.normal(0, 0.01, (20_000, 6))
    assert 0.01 < compute_flagged_fraction(AnomalyDetector(RATE).fit(X), queries) < 0.11


@pytest.mark.parametrize("name", ["batch label", "batch letter", "month name"])
def test_later_rows_reveal_a_shuffled_batch_label(name):
    frame = make_monotonic_frame(name)
    detector = AnomalyDetector(RATE).fit(make_shuffled_training_rows(frame))
    assert_rate_holds(detector, frame[TRAINING_SIZE:])
    for labels in ["new"] * 600, ["new"] * 20 + ["other"] * 20, ["new", "other"] * 300:
        assert compute_flagged_fraction(detector, frame[: len(labels)].assign(x=labels)) == 1
    detector.partial_fit(frame[TRAINING_SIZE:2000]).partial_fit(frame[2000:2100])
    assert detector.monotonic_columns_ == ("x",)
