"""Detection of a row's duplicates, exact or near, from the gap after them in its sorted distances.

Near duplicates and a tight cluster differ only in degree. The larger a group is, the likelier new
rows are to fall in it, so the wider its gap must be for it to count as duplicates.
"""

from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import BoolArray, Float64Array, Int64Array
from nearkin.kernels.distance import Cosine, SquaredEuclidean
from nearkin.search.collectors import MAX_INSERTION_K
from nearkin.search.cost_model import Workload
from nearkin.search.results import Neighbors
from nearkin.search.sample_search import search_stored_rows
from nearkin.search.structures.base import IndexStructure
from nearkin.search.structures.brute_force import BruteForce

MAX_LISTED_DUPLICATES = MAX_INSERTION_K  # A larger k would compile other kernels.
# Without duplicates, a gap is this significant with a probability of exp(-MIN_GAP_SIGNIFICANCE).
MIN_GAP_SIGNIFICANCE = 6
# A gap is the ratio of two consecutive distances.
MIN_GAP = 1.25
GAP_PER_ROOT_SIZE = 2 / 3  # Times the square root of the group's size.
MIN_LARGE_GROUP_GAP = 16  # For a group that is too large to list.
MIN_GROUP_COUNT = 10  # A group with more than 1 / 10 of the rows is a cluster, unless it is exact.
SUBSAMPLE_NEIGHBOR_COUNT = 16
SUBSAMPLE_SIZE_RATIO = 8


class DuplicateGroups(NamedTuple):
    """The duplicates of some rows."""

    members: Int64Array  # Each row's id, then its neighbors' ids, nearest first.
    sizes: Float64Array  # The number of leading `members` in each group. Infinite if unlisted.


def find_duplicates(
    exact: IndexStructure, workload: Workload, row_ids: Int64Array
) -> DuplicateGroups:
    """Return the group of duplicates of each of `row_ids`, which includes the row."""
    neighbors = _search_rows(exact, workload, row_ids, MAX_LISTED_DUPLICATES)
    distances = _to_linear_distances(neighbors, workload)
    sizes = _count_duplicates(distances).astype(np.float64) + 1
    sizes[_is_in_large_group(workload, row_ids, distances[:, -1:])] = np.inf
    return DuplicateGroups(np.column_stack([row_ids, neighbors.indices]), sizes)


def _search_rows(
    structure: IndexStructure, workload: Workload, row_ids: Int64Array, k: int
) -> Neighbors:
    return search_stored_rows(structure, workload.rows, workload.request._replace(k=k), row_ids)


def _to_linear_distances(neighbors: Neighbors, workload: Workload) -> Float64Array:
    is_squared = isinstance(workload.metric, Cosine | SquaredEuclidean)
    return np.sqrt(neighbors.distances) if is_squared else neighbors.distances


def _count_duplicates(distances: Float64Array) -> Int64Array:
    """Return the rank of the last gap in each row of sorted `distances`, or 0 if it has none.

    Among independent rows of intrinsic dimension d, `d * m * log(r[m + 1] / r[m])` has a standard
    exponential distribution, where r[m] is the distance of rank m.
    """
    neighbor_count = distances.shape[1]
    ranks = np.arange(1, neighbor_count)
    with np.errstate(all="ignore"):
        log_ratios = np.log(distances[:, 1:] / distances[:, :-1])
        dimensions = np.log(4) / np.log(distances[:, -1:] / distances[:, [neighbor_count // 4]])
        is_significant = dimensions * ranks * log_ratios > MIN_GAP_SIGNIFICANCE
    is_wide = log_ratios >= np.log(np.maximum(MIN_GAP, GAP_PER_ROOT_SIZE * np.sqrt(ranks + 1)))
    is_gap = (is_significant & is_wide) | (log_ratios == np.inf)
    return (is_gap * ranks).max(axis=1)


def _is_in_large_group(
    workload: Workload, row_ids: Int64Array, last_distances: Float64Array
) -> BoolArray:
    """Look for a gap beyond `last_distances`, in ever smaller random subsamples of the rows."""
    rng = np.random.default_rng(2)
    profiles = [last_distances]
    subsample_size = workload.n_samples // MAX_LISTED_DUPLICATES
    while subsample_size >= MIN_GROUP_COUNT:
        subsample_ids = np.sort(rng.choice(workload.row_ids, subsample_size, replace=False))
        k = min(SUBSAMPLE_NEIGHBOR_COUNT, subsample_size // MIN_GROUP_COUNT)
        structure = BruteForce(workload.metric, subsample_ids)
        neighbors = _search_rows(structure, workload, row_ids, k)
        profiles.append(np.maximum(_to_linear_distances(neighbors, workload), last_distances))
        subsample_size //= SUBSAMPLE_SIZE_RATIO
    distances = np.sort(np.hstack(profiles), axis=1)
    is_gap = distances[:, 1:] / MIN_LARGE_GROUP_GAP > distances[:, :-1]
    return (is_gap & np.isfinite(distances[:, 1:])).any(axis=1) | (distances[:, 0] == 0)
