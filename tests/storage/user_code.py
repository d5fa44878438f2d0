"""Code that a user would write. The saved pickles refer to these names, so they must not change."""

import numpy as np

import nearkin


def compute_cubic_distance(left, right):
    return float((np.abs(left - right) ** 3).sum())


def compute_gaussian_weights(distances):
    return np.exp(-(distances**2))


class TaggedClassifier(nearkin.KNeighborsClassifier):
    def fit(self, X, y):
        self.tag_ = f"{len(X)} rows"
        return super().fit(X, y)


class ArrayReader:
    def __init__(self, array):
        self.array = array

    def __call__(self, start, count):
        return self.array[start : start + count]
