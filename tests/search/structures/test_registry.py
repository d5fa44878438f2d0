"""A new index structure is one class and one registry entry."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import pytest

from nearkin import Index
from nearkin.kernels.brute_force import search_brute_force
from nearkin.kernels.distance import Euclidean
from nearkin.search.algorithms import AlgorithmParams
from nearkin.search.cost_model import Cost
from nearkin.search.structures import registry
from nearkin.search.structures.base import IndexStructure
from tests.search.reference_search import assert_same_result, list_built_structures

QUERIES, POINTS = np.split(np.random.default_rng(0).standard_normal((3200, 6)), [200])


class ReversedScan(IndexStructure):
    """An exact toy structure, which claims to cost almost nothing for Euclidean distance."""

    algorithm_name = "reversed"
    supported_metrics = "euclidean distance"

    def __init__(self, metric, row_ids):
        self.metric = metric
        self.row_ids = row_ids

    @classmethod
    def supports_metric(cls, metric):
        return isinstance(metric, Euclidean)

    @classmethod
    def estimate_cost(cls, workload, max_cycles):
        return Cost(build_cycles=0, cycles_per_query=1)

    @classmethod
    def build(cls, metric, rows, row_ids, params, n_jobs):
        return cls(metric, row_ids[::-1].copy())

    def search(self, rows, queries, collector):
        search_brute_force(self.metric, rows, self.row_ids, queries, collector, np.empty(16))


class ExpensiveScan(ReversedScan):
    algorithm_name = "expensive"

    @classmethod
    def estimate_cost(cls, workload, max_cycles):
        return Cost(build_cycles=max_cycles, cycles_per_query=1)


@dataclass(frozen=True)
class Subsample(AlgorithmParams):
    fraction: float = 0.5
    algorithm_name = "subsample"


class SubsampledScan(ReversedScan):
    """An approximate toy structure with parameters, which searches a fraction of the rows."""

    algorithm_name = "subsample"
    default_params = Subsample()
    is_exact = False
    is_tunable = True

    @classmethod
    def build(cls, metric, rows, row_ids, params, n_jobs):
        structure = cls(metric, row_ids)
        structure.all_ids = row_ids
        return structure.set_effort(params.fraction)

    def set_effort(self, effort):
        structure = copy.copy(self)
        structure.row_ids = self.all_ids[: math.ceil(effort * len(self.all_ids))]
        return structure


@pytest.fixture
def register():
    """Add an entry to the registry for the duration of a test."""
    original = list(registry.STRUCTURES)
    yield registry.STRUCTURES.append
    registry.STRUCTURES[:] = original


def test_new_structure_is_selected_by_name(register):
    with pytest.raises(ValueError, match="Unknown algorithm 'expensive'"):
        Index(POINTS, algorithm="expensive")
    register(ExpensiveScan)
    assert "expensive" in registry.list_algorithm_names()
    index = Index(POINTS, algorithm="expensive")
    expected = Index(POINTS, algorithm="brute")
    assert_same_result(index.search(QUERIES, 5), expected.search(QUERIES, 5))
    assert_same_result(index.within(None, 1), expected.within(None, 1))
    for query in QUERIES[:, None]:  # Most of these are replayed.
        assert_same_result(index.search(query, 5), expected.search(query, 5))
    assert ExpensiveScan in list_built_structures(index)
    with pytest.raises(ValueError, match='algorithm="expensive" supports euclidean distance'):
        Index(POINTS, "cosine", "expensive")


@pytest.mark.parametrize(
    ("structure_class", "params", "is_selected"),
    [
        (ReversedScan, {}, True),
        (ReversedScan, {"metric": "cosine"}, False),
        (ReversedScan, {"algorithm": "brute"}, False),
        (ExpensiveScan, {}, False),
        (SubsampledScan, {}, False),
        (SubsampledScan, {"recall": 0.5}, True),
    ],
)
def test_planner_selects_new_structure_by_cost(register, structure_class, params, is_selected):
    register(structure_class)
    index = Index(POINTS, **params)
    actual = index.search(QUERIES, 5)
    assert (structure_class in list_built_structures(index)) == is_selected
    if "recall" in params:
        assert 0.5 <= index.measured_recall < 0.6
    else:
        assert_same_result(actual, Index(POINTS, index.metric, "kd_tree").search(QUERIES, 5))


@pytest.mark.parametrize(("algorithm", "row_count"), [("subsample", 1500), (Subsample(0.25), 750)])
def test_new_structure_receives_its_parameters(register, algorithm, row_count):
    register(SubsampledScan)
    index = Index(POINTS, algorithm=algorithm)
    assert_same_result(index.search(QUERIES, 5), Index(POINTS[:row_count]).search(QUERIES, 5))
    assert_same_result(index.within(QUERIES, 1), Index(POINTS).within(QUERIES, 1))
