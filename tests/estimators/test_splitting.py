import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.estimators.splitting import assign_folds, split_held_out


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_stratified_and_keep_groups_together(seed):
    rng = np.random.default_rng(seed)
    source_rows = np.r_[:600, rng.integers(0, 50, 400)]
    classes = np.repeat([0, 1, 2], [540, 48, 12])[source_rows]
    folds = assign_folds(
        1000, 4, np.random.RandomState(seed), group_ids=source_rows, class_indices=classes
    )
    assert_array_equal(folds, folds[source_rows])
    for fold in range(4):
        assert_allclose(np.bincount(classes[:600][folds[:600] == fold]), [135, 12, 3], atol=1)


def test_held_out_rows_have_no_copy_on_either_side():
    group_ids = np.tile(np.arange(100), 3)
    training, held_out = split_held_out(300, 60, np.random.RandomState(0), group_ids=group_ids)
    assert len(held_out) == len(set(group_ids[held_out])) == 20
    assert_array_equal(training, np.flatnonzero(~np.isin(group_ids, held_out)))


def test_singleton_classes_are_held_out_in_proportion():
    classes = np.r_[np.zeros(500, int), 1:501]
    _, held_out = split_held_out(1000, 200, np.random.RandomState(0), class_indices=classes)
    assert (classes[held_out] > 0).mean() == pytest.approx(0.5, abs=0.1)
