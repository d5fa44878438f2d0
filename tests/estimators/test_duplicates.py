"""Copies are grouped, and rows that recur by chance are not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin.estimators.duplicates import compute_row_hashes, find_duplicate_groups

N_SAMPLES = 1000


def make_correlated_ratings(rng):
    return np.clip(rng.exponential(1, (N_SAMPLES, 1)) + rng.normal(0, 0.5, (N_SAMPLES, 7)), 0, 9)


SPARSE_GENERATORS = {
    "normal": lambda rng: rng.normal(size=(N_SAMPLES, 4)),
    "one_column": lambda rng: rng.random((N_SAMPLES, 1)),
    "rounded": lambda rng: rng.normal(size=(N_SAMPLES, 4)).round(2),
    "binary": lambda rng: rng.integers(0, 2, (N_SAMPLES, 40)),
    "missing": lambda rng: np.c_[np.full(N_SAMPLES, np.nan), rng.random((N_SAMPLES, 3))],
    "skewed": lambda rng: np.c_[rng.lognormal(0, 3, N_SAMPLES), rng.integers(0, 6, (N_SAMPLES, 3))],
    "clusters": lambda rng: rng.normal(100 * rng.integers(0, 4, (N_SAMPLES, 1)), 1, (N_SAMPLES, 3)),
}
DISCRETE_GENERATORS = {
    "few_levels": lambda rng: rng.integers(0, 3, (N_SAMPLES, 3)),
    "many_levels": lambda rng: rng.integers(0, 12, (N_SAMPLES, 3)),
    "one_column": lambda rng: rng.integers(0, 400, (N_SAMPLES, 1)),
    "bits": lambda rng: rng.integers(0, 2, (N_SAMPLES, 11)),
    "one_hot": lambda rng: np.eye(6)[rng.integers(0, 6, (N_SAMPLES, 4))].reshape(N_SAMPLES, -1),
    "correlated": lambda rng: make_correlated_ratings(rng).round(),
    "counts": lambda rng: rng.poisson(0.3, (N_SAMPLES, 10)),
    "catalog": lambda rng: rng.normal(size=(40, 5))[rng.integers(0, 40, N_SAMPLES)],
}
COPY_PATTERNS = {
    "twice": lambda rng: np.tile(np.arange(N_SAMPLES), 2),
    "few_rows_often": lambda rng: np.r_[:N_SAMPLES, rng.integers(0, 30, 600)],
    "one_row_often": lambda rng: np.r_[:N_SAMPLES, np.full(500, 7)],
    "random_counts": lambda rng: np.r_[:N_SAMPLES, rng.integers(0, N_SAMPLES, 3000)],
}


def make_targets(X, target_type, rng):
    signal = X[:, -1] - np.median(X[:, -1])
    if target_type == "none":
        return {}
    if target_type == "values":
        return {"targets": signal + rng.normal(0, 0.01, len(X))}
    if target_type == "exact_values":
        return {"targets": np.sin(np.nan_to_num(X) * rng.random(X.shape[1])).sum(axis=1)}
    noise = rng.normal(0, signal.std(), len(X)) if target_type == "noisy_classes" else 0
    return {"targets": signal + noise > 0, "is_classification": True}


def count_groups(X, **options):
    group_ids = find_duplicate_groups(X, **options)
    return len(X) if group_ids is None else len(set(group_ids))


TARGET_TYPES = pytest.mark.parametrize(
    "target_type", ["none", "values", "exact_values", "classes", "noisy_classes"]
)


@TARGET_TYPES
@pytest.mark.parametrize("name", SPARSE_GENERATORS)
def test_exact_copies_are_grouped(name, target_type):
    rng = np.random.default_rng(0)
    X = SPARSE_GENERATORS[name](rng)
    options = make_targets(X, target_type, rng)
    assert find_duplicate_groups(X, **options) is None
    for make_rows in COPY_PATTERNS.values():
        rows = make_rows(rng)
        copied = options | {"targets": options["targets"][rows]} if options else {}
        assert count_groups(X[rows], **copied) == pytest.approx(N_SAMPLES, rel=0.02)


@TARGET_TYPES
@pytest.mark.parametrize("name", DISCRETE_GENERATORS)
def test_chance_repeats_are_not_grouped(name, target_type):
    rng = np.random.default_rng(0)
    X = DISCRETE_GENERATORS[name](rng)
    options = make_targets(X, target_type, rng)
    assert count_groups(X, **options) >= 0.98 * N_SAMPLES
    doubled = options | {"targets": np.repeat(options["targets"], 2)} if options else {}
    assert 0.98 * N_SAMPLES <= count_groups(np.repeat(X, 2, axis=0), **doubled) <= N_SAMPLES


@pytest.mark.parametrize("copy_count", [2, 10])
@pytest.mark.parametrize(("n_features", "noise"), [(2, 1e-5), (4, 1e-3), (4, 0.01), (30, 0.03)])
def test_near_duplicates_are_grouped(n_features, noise, copy_count):
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(300, n_features)), (copy_count, 1))
    X += rng.normal(0, noise, X.shape)
    targets = np.tile(rng.normal(size=300), copy_count)
    assert count_groups(X, targets=targets) == pytest.approx(300, rel=0.03)
    assert find_duplicate_groups(X, targets=targets, include_near=False) is None


def test_evenly_spaced_rows_and_tight_classes_are_not_near_duplicates():
    rng = np.random.default_rng(0)
    assert find_duplicate_groups(np.arange(500.0)[:, None]) is None
    classes = np.repeat(np.arange(60), 4)
    X = rng.normal(size=(60, 8))[classes] + rng.normal(0, 0.01, (240, 8))
    assert find_duplicate_groups(X, targets=classes, is_classification=True) is None


def test_text_distinguishes_rows():
    X = np.tile(np.random.default_rng(0).normal(size=(50, 2)), (3, 1))
    texts = np.repeat(np.array([["a"], ["a"], ["b"]], object), 50, axis=0)
    assert_array_equal(find_duplicate_groups(X, texts), np.r_[:50, :50, 100:150])


def test_hash_equates_zeros_and_nans_of_either_sign():
    hashes = compute_row_hashes(np.array([[0.0, np.nan], [-0.0, -np.nan], [np.nan, 0.0]]))
    assert hashes[0] == hashes[1] != hashes[2]


def test_inflated_zero_row_is_not_a_copy():
    X = np.random.default_rng(0).lognormal(size=(N_SAMPLES, 5))
    X[::3] = 0
    assert find_duplicate_groups(X) is None
    assert find_duplicate_groups(X, targets=X.sum(axis=1)) is None


def test_equal_continuous_targets_identify_noisier_copies():
    rng = np.random.default_rng(0)
    X = np.tile(rng.random((N_SAMPLES, 3)), (2, 1)) + rng.normal(0, 0.01, (2 * N_SAMPLES, 3))
    targets = np.tile(rng.normal(size=N_SAMPLES), 2)
    assert count_groups(X, targets=targets) == pytest.approx(N_SAMPLES, rel=0.01)


@pytest.mark.parametrize("replicate_count", [2, 20])
def test_balanced_design_is_not_grouped(replicate_count):
    X = np.tile(np.mgrid[:8, :5].reshape(2, -1).T, (replicate_count, 1))
    assert find_duplicate_groups(X, targets=X.sum(axis=1) % 3, is_classification=True) is None


def test_frequent_draws_of_named_items_are_not_grouped():
    rng = np.random.default_rng(0)
    items = rng.integers(0, 300, 3000)
    names = items.astype(str).astype(object)[:, None]
    X = rng.random((300, 2))[items]
    assert find_duplicate_groups(X, names, rng.random(300)[items]) is None


def test_chance_repeats_of_dependent_columns_are_not_grouped():
    rng = np.random.default_rng(0)
    brightness = rng.laplace(128, 25, (3000, 1))
    colors = (brightness + rng.laplace(0, 2, (3000, 3))).round()
    assert len(np.unique(colors, axis=0)) < 2900
    assert find_duplicate_groups(colors) is None


def test_single_repeat_is_ignored():
    X = np.random.default_rng(0).normal(size=(150, 4))
    assert find_duplicate_groups(X[np.r_[:150, 0]]) is None


@pytest.mark.parametrize(
    "group_sizes",
    [
        np.full(150, 40),
        np.full(30, 100),
        np.full(30, 400),
        1 + np.arange(150) % 90,
        [100] * 20 + [1] * 800,
    ],
    ids=["40", "100", "400", "uneven", "few rows often"],
)
@pytest.mark.parametrize("has_targets", [False, True])
def test_large_groups_of_near_duplicates_are_grouped(group_sizes, has_targets):
    rng = np.random.default_rng(0)
    rows = np.arange(len(group_sizes)).repeat(group_sizes)
    X = rng.normal(size=(len(group_sizes), 6))[rows] + rng.normal(0, 0.005, (len(rows), 6))
    targets = rng.normal(size=len(group_sizes))[rows] if has_targets else None
    assert count_groups(X, targets=targets) == pytest.approx(len(group_sizes), rel=0.03)


@pytest.mark.parametrize("cluster_count", [3, 10, 50])
def test_random_draws_from_tight_clusters_are_not_near_duplicates(cluster_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(cluster_count, 6))[rng.integers(0, cluster_count, 5000)]
    assert find_duplicate_groups(X + rng.normal(0, 0.005, X.shape)) is None


def test_chance_repeats_in_dense_regions_of_many_integer_columns_are_not_grouped():
    rng = np.random.default_rng(0)
    shapes = rng.integers(0, 600, 6000)
    noise = rng.normal(size=(6000, 16)) * np.where(shapes < 200, 0.3, 0.8)[:, None]
    X = (rng.integers(2, 10, (600, 16))[shapes] + noise).round()
    assert len(np.unique(X, axis=0)) < 5900
    assert find_duplicate_groups(X) is None
    assert count_groups(X[np.r_[:6000, :3000]]) <= 6000


@pytest.mark.parametrize("target_type", ["values", "noisy_classes"])
@pytest.mark.parametrize("edit", ["missing", "corrected", "text"])
def test_copies_that_differ_in_one_column_are_grouped(edit, target_type):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_SAMPLES, 3))
    options = make_targets(X, target_type, rng)
    options["targets"] = np.tile(options["targets"], 2)
    X = np.tile(X, (2, 1))
    if edit == "text":
        options["text_values"] = np.repeat(np.array([["a"], ["b"]], object), N_SAMPLES, axis=0)
    else:
        X[N_SAMPLES:, 0] = np.nan if edit == "missing" else rng.normal(size=N_SAMPLES)
    assert count_groups(X, **options) == N_SAMPLES
    # If the column changes the target, the rows are a paired experiment.
    options["targets"][N_SAMPLES::5] = ~(options["targets"][N_SAMPLES::5] > 0)
    assert count_groups(X, **options) == 2 * N_SAMPLES
