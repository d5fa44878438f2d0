"""Calibration of the lowest effort that reaches a target recall, on stand-ins for future queries.

A stored row stands in for a query only without its duplicates, which any effort would find.
"""

from functools import partial
from numbers import Real

import numpy as np

from nearkin.core.array_types import Int64Array
from nearkin.kernels.collectors import RowFilter
from nearkin.kernels.distance import InnerProduct
from nearkin.kernels.sort import NO_ROW
from nearkin.search.cost_model import Workload
from nearkin.search.duplicates import DuplicateGroups, find_duplicates
from nearkin.search.effort_search import Calibration, find_min_effort
from nearkin.search.request import NO_IDS, SearchRequest, find_removed
from nearkin.search.sample_search import search_stored_rows
from nearkin.search.structures.base import IndexStructure, StructureClass

MIN_APPROXIMATE_SAMPLES = 2000  # Fewer distinct rows are searched exactly, whatever the recall.
PILOT_SAMPLE_SIZE = 32  # The rows that are tested for duplicates.
# A smaller fraction of rows with duplicates hides at most that fraction of the misses.
MIN_DUPLICATED_FRACTION = 0.12
MAX_HELD_OUT_FRACTION = 0.2
MIN_HELD_OUT_GROUPS = 100


def check_recall(recall: float) -> None:
    """Raise ValueError unless `recall` is in (0, 1]."""
    if not (isinstance(recall, float | Real) and 0 < recall <= 1):
        raise ValueError(f"recall must be above 0 and at most 1, got {recall!r}.")


def calibrate_on_rows(
    exact: IndexStructure, tunable_class: StructureClass, workload: Workload
) -> Calibration | None:
    """Calibrate on a sample of the stored rows. None means that the search must be exact."""
    k = workload.request.k
    assert k is not None
    group_sizes = np.ones(1)
    if not isinstance(workload.metric, InnerProduct):  # Its nearest rows need not be similar ones.
        pilot_ids = _sample_rows(workload, PILOT_SAMPLE_SIZE)
        group_sizes = find_duplicates(exact, workload, pilot_ids).sizes
    if (group_sizes > 1).mean() >= MIN_DUPLICATED_FRACTION:
        distinct_fraction = float((1 / group_sizes).mean())
        if distinct_fraction * workload.n_samples < MIN_APPROXIMATE_SAMPLES:
            return None
        # Neighbors that duplicate each other are found or missed together.
        sample_size = choose_sample_size(workload.recall, max(1, k * distinct_fraction))
        groups = find_duplicates(exact, workload, _sample_rows(workload, sample_size))
        return _calibrate_on_held_out_groups(exact, tunable_class, workload, groups)
    sample_ids = _sample_rows(workload, choose_sample_size(workload.recall, k))
    tunable = workload.get_structure(tunable_class)
    return _calibrate_on_sample(exact, tunable, workload, workload.request, sample_ids)


def choose_sample_size(recall: float, k: float) -> int:
    """Return the number of queries that calibrate `recall`."""
    # A miss must be likely enough to appear in the sample, even for k = 1 and a recall near 1.
    pair_count = max(10_000, 100 / (1 - recall))
    return int(np.clip(pair_count / k, 600, 5000))


def _sample_rows(workload: Workload, max_size: int) -> Int64Array:
    sample_size = min(workload.n_samples, max_size)
    return np.random.default_rng(1).choice(workload.row_ids, sample_size, replace=False)


def _calibrate_on_held_out_groups(
    exact: IndexStructure,
    tunable_class: StructureClass,
    workload: Workload,
    groups: DuplicateGroups,
) -> Calibration | None:
    """Search a structure that is built without some groups, for one row of each of them.

    Filtering them from the results is not enough, because a group attracts a centroid or a leaf.
    """
    is_held_out = np.zeros(len(workload.rows.values), bool)
    remaining_count = MAX_HELD_OUT_FRACTION * workload.n_samples
    sample_ids = []
    for members, size in zip(*groups, strict=True):
        if size <= remaining_count and not is_held_out[members[0]]:
            is_held_out[members[: int(size)]] = True
            remaining_count -= size
            sample_ids.append(members[0])
    if len(sample_ids) < MIN_HELD_OUT_GROUPS:
        return None
    is_held_out |= find_removed(workload.request.row_filter, np.arange(len(is_held_out)))
    if tunable_class.is_exact:
        tunable = tunable_class.build(
            workload.metric,
            workload.rows,
            workload.row_ids[~is_held_out[workload.row_ids]],
            workload.get_params(tunable_class),
            workload.request.n_jobs,
        )
    else:  # No group affects a hash function, and a graph takes too long to build twice.
        tunable = workload.get_structure(tunable_class)
    held_out_versions = np.where(is_held_out, is_held_out.cumsum() - 1, NO_ROW)
    row_filter = RowFilter(NO_IDS, held_out_versions, int(is_held_out.sum()))
    request = workload.request._replace(row_filter=row_filter)
    return _calibrate_on_sample(exact, tunable, workload, request, np.array(sample_ids))


def _calibrate_on_sample(
    exact: IndexStructure,
    tunable: IndexStructure,
    workload: Workload,
    request: SearchRequest,
    sample_ids: Int64Array,
) -> Calibration | None:
    search = partial(search_stored_rows, rows=workload.rows, request=request, row_ids=sample_ids)
    return find_min_effort(tunable, search, search(exact), workload.recall)
