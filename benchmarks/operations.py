"""Operations on any implementation of scikit-learn's neighbors API.

Each function takes the class under test first, does any untimed setup, and returns the function to
time. They are defined at module level so that `partial(operation, ...)` can be pickled for a
`SubprocessPeer`. `params` are passed to the constructor.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.timing import TimedFunction

type Operation = Callable[[Any], TimedFunction]


def select_queries(X):
    """Return every row if `X` is small or has under 10 features, and otherwise about 2,000."""
    step = 1 if X.shape[1] < 10 else max(1, X.shape[0] // 2000)
    return X[::step]


def compute_manhattan_distance(x, y) -> float:
    """Serve as a callable `metric`, which a `SubprocessPeer` must be able to import."""
    return np.abs(x - y).sum()


def prepare_kneighbors(cls, X, queries, k, **params) -> TimedFunction:
    return lambda: cls(**params).fit(X).kneighbors(queries, k)


def prepare_kth_distances(cls, X, k, **params) -> TimedFunction:
    return lambda: cls(**params).fit(X).kneighbors(select_queries(X), k)[0][:, -1]


def prepare_radius_neighbors(cls, X, **params) -> TimedFunction:
    return lambda: cls(**params).fit(X).radius_neighbors(select_queries(X))[1]


def prepare_fit_and_predict(cls, X, y, queries, method, **params) -> TimedFunction:
    return lambda: getattr(cls(**params).fit(X, y), method)(queries)


def prepare_predict(cls, X, y, queries, **params) -> TimedFunction:
    model = cls(**params).fit(X, y)
    model.predict(queries)  # The first query may finish building the index.
    return lambda: model.predict(queries)


def prepare_fit(cls, X, attribute, **params) -> TimedFunction:
    """Time `fit`, whose result is the fitted `attribute`."""
    return lambda: getattr(cls(**params).fit(X), attribute)


def prepare_fit_transform(cls, X, **params) -> TimedFunction:
    return lambda: cls(**params).fit_transform(X)


def prepare_graph_function(function, X, **params) -> TimedFunction:
    return lambda: function(X, **params)


def prepare_tree_query(cls, X, queries, k) -> TimedFunction:
    return lambda: cls(X).query(queries, k)[0]


def prepare_tree_radius_query(cls, X, queries, radius, count_only) -> TimedFunction:
    return lambda: cls(X).query_radius(queries, radius, count_only=count_only)
