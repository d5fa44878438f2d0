import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin.estimators.image_anomaly.near_duplicates import group_near_duplicates


def draw_descriptors(group_sizes, inner_distance, outer_distance):
    """Return clusters with about these distances within them and between them."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(group_sizes)), group_sizes)
    centers = outer_distance * rng.normal(size=(len(group_sizes), 512))
    offsets = inner_distance * rng.normal(size=(len(labels), 512))
    return ((centers[labels] + offsets) / 32).astype(np.float32), labels


@pytest.mark.parametrize(
    ("group_sizes", "inner_distance", "outer_distance"),
    [
        ([1] * 50, 0, 0.3),
        ([5] * 20, 0.15, 0.3),
        ([5] * 4, 0.15, 0.3),
        ([20] * 5, 0.08, 0.3),
        ([3] * 20, 0.1, 1),
        ([1] * 30 + [2, 4], 0.1, 0.3),
        ([90, 1, 1], 0, 0.3),
    ],
)
def test_near_duplicates_are_grouped(group_sizes, inner_distance, outer_distance):
    descriptors, labels = draw_descriptors(group_sizes, inner_distance, outer_distance)
    groups = group_near_duplicates(descriptors, None)
    assert_array_equal(groups.group_ids, labels)
    assert_array_equal(groups.representatives, np.unique(labels, return_index=True)[1])


@pytest.mark.parametrize(
    ("group_sizes", "inner_distance", "outer_distance"),
    [([50] * 2, 0.1, 0.5), ([20] * 5, 0.25, 0.5), ([5] * 5, 0.3, 1)],
)
def test_product_variants_are_not_grouped(group_sizes, inner_distance, outer_distance):
    descriptors, labels = draw_descriptors(group_sizes, inner_distance, outer_distance)
    assert len(group_near_duplicates(descriptors, None).representatives) == len(labels)


def test_chain_of_frames_is_split_into_blocks():
    steps = np.random.default_rng(0).normal(0, 0.001, (400, 512))
    groups = group_near_duplicates(steps.cumsum(axis=0).astype(np.float32), None)
    assert_array_equal(groups.group_ids, np.arange(400) // 100)
    assert_array_equal(groups.representatives, [50, 150, 250, 350])
