from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from nearkin.report.confusion import make_confusion_section

pytestmark = pytest.mark.filterwarnings("error")


def test_matrix_counts_pairs_of_true_and_predicted_labels():
    y_true, y_pred = np.random.default_rng(0).choice(list("abcde"), (2, 300))
    pair_counts = Counter(zip(y_true, y_pred, strict=True))
    expected = [[pair_counts[true, predicted] for predicted in "abcde"] for true in "abcde"]
    actual = make_confusion_section(y_true, y_pred).matrix
    assert actual == expected == confusion_matrix(y_true, y_pred).tolist()


def test_matrix_is_limited_to_most_frequent_classes():
    section = make_confusion_section(np.r_[0:90, 5, 5], np.r_[0:90, 5, 80])
    assert (len(section.labels), section.matrix[5][5], section.matrix[5][-1]) == (30, 2, 1)
    assert "30 commonest of 90" in section.caption


@pytest.mark.parametrize("labels", [["a"], [1.5, 2.5], [False, True], list(range(25))])
def test_one_row_per_class_gives_identity_matrix_without_warning(labels):
    section = make_confusion_section(np.array(labels), np.array(labels))
    assert section.labels == labels
    assert section.matrix == np.eye(len(labels)).tolist()
