"""A pytest plugin that substitutes nearkin's classes for those that scikit-learn's tests import."""

import re
from collections import Counter

import pytest

# Imported before the substitution, so that the consumers of nearkin's graphs keep their own search.
import sklearn.manifold
from sklearn import cluster, neighbors
from sklearn.cluster import _dbscan
from sklearn.neighbors import _ball_tree, _base, _kd_tree

import nearkin
from nearkin.estimators.neighbors.mixins import KNeighborsMixin
from tests.conformance.differences import DIFFERENCES, OUT_OF_SCOPE_PATTERN

# (scikit-learn's module, its attribute, nearkin's replacement)
SUBSTITUTIONS = [
    *((neighbors, name, name) for name in neighbors.__all__ if name in nearkin.__all__),
    *((module, "DBSCAN", "DBSCAN") for module in (cluster, _dbscan)),
    *((_kd_tree, f"KDTree{bits}", "KDTree") for bits in ("", 32, 64)),
    *((_ball_tree, f"BallTree{bits}", "BallTree") for bits in ("", 32, 64)),
]
ORIGINALS = [getattr(module, name) for module, name, _ in SUBSTITUTIONS]
MIN_PASS_RATE = 0.9


def pytest_configure():
    assert sklearn.manifold._isomap.NearestNeighbors in ORIGINALS
    for module, name, replacement_name in SUBSTITUTIONS:
        setattr(module, name, getattr(nearkin, replacement_name))
    _base.KNeighborsMixin = KNeighborsMixin


def pytest_collection_modifyitems(items):
    for module in {item.module for item in items}:
        for name, value in [*vars(module).items(), *vars(neighbors).items()]:
            assert not any(value is original for original in ORIGINALS), f"{name} was not replaced"
    items[:] = [item for item in items if not re.search(OUT_OF_SCOPE_PATTERN, item.name)]
    for item in items:
        for reason, patterns in DIFFERENCES.items():
            if any(re.match(rf"test_{pattern}(\[|\]|$)", item.name) for pattern in patterns):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


def pytest_sessionfinish(session):
    if session.config.option.keyword or hasattr(session.config, "workerinput"):
        return  # This process ran only a subset of the cases.
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    passed = reporter.stats.get("passed", [])
    xfailed = reporter.stats.get("xfailed", [])
    reporter.line("")
    for reason, case_count in Counter(report.wasxfail for report in xfailed).most_common():
        reporter.line(f"{case_count:4} {reason}")
    pass_rate = len(passed) / max(1, len(passed) + len(xfailed) + session.testsfailed)
    reporter.line(f"{pass_rate:.1%} of the cases that ran passed")
    if pass_rate < MIN_PASS_RATE:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
