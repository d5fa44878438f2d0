import numpy as np
import pandas as pd
import pytest

from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.monotonic import find_monotonic_columns
from nearkin.preprocessing.monotonic_filter import fit_monotonic_filter

ROW_COUNT = 1000
STEPS = np.arange(ROW_COUNT)
NOISE = np.random.default_rng(0).normal(size=ROW_COUNT)


def find_names(**columns):
    encoder = FrameEncoder()
    raw_columns = encoder.fit_read(pd.DataFrame(columns))
    monotonic_columns = find_monotonic_columns(encoder, raw_columns)
    return [encoder.columns_[column.column_index].name for column in monotonic_columns]


MEASUREMENTS = {
    "sorted normal": lambda rng: np.sort(rng.normal(size=ROW_COUNT)),
    "sorted ages": lambda rng: np.sort(rng.normal(40, 10, ROW_COUNT).round()),
    "sorted prices": lambda rng: -np.sort(-rng.lognormal(5, 1, ROW_COUNT).round(2)),
    "sorted flag": lambda rng: STEPS // 600,
    "sorted towns": lambda rng: np.sort(rng.choice(["Oslo", "Rome", "Lima"], ROW_COUNT)),
    "random integers": lambda rng: rng.integers(0, 10**6, ROW_COUNT),
    "dense integers": lambda rng: rng.integers(0, 1500, ROW_COUNT),
    "large amounts": lambda rng: rng.normal(1.5e9, 1e8, ROW_COUNT),
    "random codes": lambda rng: [f"part-{code}" for code in rng.integers(0, 300, ROW_COUNT)],
    "sparse counts": lambda rng: rng.poisson(0.02, ROW_COUNT),
    "hour of day": lambda rng: STEPS % 24,
    "level shift": lambda rng: rng.normal(size=ROW_COUNT) + 9 * (STEPS > 500),
    "extreme values": lambda rng: rng.choice([-1e308, 0, 1e308], ROW_COUNT),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_measurement_is_not_monotonic(name, seed):
    assert find_names(noise=NOISE, x=MEASUREMENTS[name](np.random.default_rng(seed + 1))) == []


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_invoice_labels_with_ties_are_monotonic(seed):
    rng = np.random.default_rng(seed)
    invoice_numbers = rng.permutation((rng.random(ROW_COUNT) < 0.4).cumsum())
    labels = [f"INV-{number:05}" for number in invoice_numbers]
    assert find_names(noise=NOISE, invoice=labels) == ["invoice"]


def test_hour_within_each_day_is_not_a_counter():
    assert find_names(noise=NOISE, day=STEPS // 24, hour=STEPS % 24) == ["day"]


def test_short_counter_in_interleaved_groups_is_monotonic():
    users = pd.Series(np.random.default_rng(1).integers(0, 30, ROW_COUNT))
    visits = users.groupby(users).cumcount()
    assert find_names(noise=NOISE, user=users.map("u{}".format), visit=visits) == ["visit"]


def test_stacked_groups_that_explain_a_measurement_are_retained():
    groups = STEPS // 250
    labels = [f"pump {group}" for group in groups]
    assert find_names(pump=labels, flow=NOISE) == ["pump"]
    assert find_names(pump=labels, flow=NOISE + 10 * (groups % 2)) == []


def test_only_varying_columns_are_measurements():
    assert find_names(x=0.5 * STEPS, y=1.5 * STEPS + NOISE, constant=1) == []


@pytest.mark.parametrize(
    ("day_count", "cycle_count"), [(1.5, 0), (3, 1), (10, 1), (15, 2), (400, 2), (740, 3)]
)
def test_calendar_cycle_requires_two_periods(day_count, cycle_count):
    seconds = np.random.default_rng(0).uniform(0, day_count * 86_400, ROW_COUNT)
    times = (1.7e9 + seconds).astype("datetime64[s]")
    times[0] = np.datetime64("1970-01-01")  # A placeholder does not lengthen the span.
    encoder = FrameEncoder()
    raw_columns = encoder.fit_read(pd.DataFrame({"time": times}))
    roles = encoder.roles_[fit_monotonic_filter(encoder, raw_columns).feature_indices]
    assert roles.tolist() == ["time"] + ["cycle"] * 2 * cycle_count
