"""The search of one block by one chunk of queries.

Every row whose bound is within a query's radius is measured. A top-k search first measures the k
rows with the lowest bounds, and takes the farthest of them as its radius.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from nearkin.core.array_types import Int64Array
from nearkin.kernels.collectors import RowFilter
from nearkin.kernels.distance import DenseRows
from nearkin.kernels.sort import NO_ROW
from nearkin.search.backends.gpu.block import ENCODING_BYTES_PER_VALUE, RowBlock
from nearkin.search.backends.gpu.bound_kernel import (
    GROUPS_PER_PROGRAM,
    MAX_GROUP_SIZE,
    MIN_GROUP_SIZE,
    QUERY_TILE_SIZE,
    Codes,
    compute_group_bounds,
)
from nearkin.search.backends.gpu.device import IS_INTERPRETED
from nearkin.search.backends.gpu.distance_kernel import DeviceRows, compute_distances
from nearkin.search.exclusions import list_skipped_pairs
from nearkin.search.request import SearchRequest
from nearkin.search.results import Neighborhoods, Neighbors

# With as many, few groups hold two of a query's neighbors.
GROUPS_PER_NEIGHBOR = 2 if IS_INTERPRETED else 32
BYTES_PER_GROUP = 64  # For each query: two keys, and the indices of a group that passes.
BYTES_PER_PAIR = 128  # A candidate's indices and distance, and their sorted copies.
# A top-k query whose candidates exceed both limits, as among duplicates, is faster on the CPU.
MAX_CANDIDATES_PER_NEIGHBOR = 1024
MAX_CANDIDATE_FRACTION = 1 / 16


class Pairs(NamedTuple):
    """Neighbors on the device, in increasing order of query."""

    query_indices: torch.Tensor
    offsets: torch.Tensor  # Of the rows in their block.
    distances: torch.Tensor

    def select_pairs(self, indices: torch.Tensor) -> "Pairs":
        """Return the pairs at `indices`."""
        return Pairs(*(array[indices] for array in self))

    def sort_pairs(self) -> "Pairs":
        """Return the pairs in order of (query, distance, row)."""
        order = self.offsets.int().argsort()
        for sort_keys in (self.distances, self.query_indices.int()):
            order = order[sort_keys[order].argsort(stable=True)]
        return self.select_pairs(order)


def choose_group_size(block: RowBlock, k: int | None) -> int:
    """Return the largest group size that leaves `GROUPS_PER_NEIGHBOR` groups for each neighbor."""
    max_size = len(block.offsets) // (GROUPS_PER_NEIGHBOR * (k or 32))
    size = 1 << (min(max(max_size, MIN_GROUP_SIZE), MAX_GROUP_SIZE).bit_length() - 1)
    return math.gcd(size, len(block.offsets) // GROUPS_PER_PROGRAM)


def choose_chunk_size(block: RowBlock, k: int | None, workspace_bytes: int) -> int:
    """Return the number of queries that one `BlockSearch` can serve in `workspace_bytes`."""
    query_bytes = (
        BYTES_PER_GROUP * len(block.offsets) // choose_group_size(block, k)
        + ENCODING_BYTES_PER_VALUE * block.rows.values.shape[1]
        + BYTES_PER_PAIR * (k or 0)
    )
    chunk_size = max(1, workspace_bytes // query_bytes)
    return chunk_size if chunk_size < QUERY_TILE_SIZE else chunk_size - chunk_size % QUERY_TILE_SIZE


class BlockSearch:
    """Bounds the distances from `queries` to a block's rows, and then measures the candidates.

    Attributes
    ----------
    is_uncertified : tensor of bool, shape (n_queries,)
        The queries that the CPU must redo. Their results here are arbitrary.
    """

    def __init__(
        self,
        block: RowBlock,
        row_codes: Codes,
        request: SearchRequest,
        queries: DenseRows,
        workspace_bytes: int,
    ) -> None:
        self._block = block
        self._row_terms = row_codes.terms
        self._k = request.k
        self._max_pair_count = workspace_bytes // BYTES_PER_PAIR
        self._queries = DeviceRows.from_host(queries, slice(None), row_codes.terms.device)
        encoder = block.encoder
        query_codes, self._query_factors = encoder.encode_queries(
            self._queries.compute_coordinates(slice(None))
        )
        self._set_exclusions(request.row_filter)
        self._bounds = compute_group_bounds(
            query_codes,
            row_codes,
            choose_group_size(block, request.k),
            encoder.has_negative_distances,
        )
        self._radii = (
            torch.full_like(self._query_factors, torch.inf)
            if request.radii is None
            else self._upload_array(request.radii)
        )
        self.is_uncertified = torch.zeros_like(self._radii, dtype=torch.bool)

    def _set_exclusions(self, row_filter: RowFilter) -> None:
        """Encode each excluded pair as `query_index * len(block) + offset`, in increasing order."""
        query_indices, row_ids = list_skipped_pairs(row_filter)
        block_ids = self._block.row_ids
        is_in_block = (block_ids.start <= row_ids) & (row_ids < block_ids.stop)
        pair_ids = query_indices * len(block_ids) + (row_ids - block_ids.start)
        self._excluded_pair_ids = self._upload_array(pair_ids[is_in_block]).sort().values
        self._max_excluded_count = int(np.bincount(query_indices[is_in_block]).max(initial=0))

    def _upload_array(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, device=self._row_terms.device)

    def find_nearest(self) -> Neighbors:
        """Return the block's top k. An empty slot holds the query's radius and NO_ROW."""
        k = self._k
        assert k is not None
        # The last column receives every pair after the k-th.
        distances = self._radii[:, None].repeat(1, k + 1)
        row_ids = torch.full_like(distances, NO_ROW, dtype=torch.int64)
        for unsorted in self._iter_pairs(self._radii.minimum(self._find_top_k_radii(k))):
            pairs = unsorted.sort_pairs()
            first_slots = torch.searchsorted(pairs.query_indices, pairs.query_indices)
            ranks = torch.arange(len(first_slots), device=first_slots.device) - first_slots
            slots = pairs.query_indices, ranks.clamp(max=k)
            distances[slots] = pairs.distances
            row_ids[slots] = pairs.offsets + self._block.row_ids.start
        return Neighbors(*(_download_array(array[:, :k]) for array in (distances, row_ids)))

    def find_within(self) -> Neighborhoods:
        """Return the block's rows within each radius."""
        neighbor_counts = torch.zeros_like(self._radii, dtype=torch.int64)
        distances, row_ids = [np.empty(0)], [np.empty(0, np.int64)]
        for pairs in map(Pairs.sort_pairs, self._iter_pairs(self._radii)):
            neighbor_counts += pairs.query_indices.bincount(minlength=len(neighbor_counts))
            distances.append(_download_array(pairs.distances))
            row_ids.append(_download_array(pairs.offsets + self._block.row_ids.start))
        offsets = np.append(0, _download_array(neighbor_counts.cumsum(0)))
        return Neighborhoods(offsets, np.concatenate(distances), np.concatenate(row_ids))

    def count_within(self) -> Int64Array:
        """Return the number of the block's rows within each radius."""
        neighbor_counts = torch.zeros_like(self._radii, dtype=torch.int64)
        for pairs in self._iter_pairs(self._radii):
            neighbor_counts += pairs.query_indices.bincount(minlength=len(neighbor_counts))
        return _download_array(neighbor_counts)

    def _iter_pairs(self, radii: torch.Tensor) -> Iterator[Pairs]:
        """Yield the pairs within `radii`, in batches that each have all pairs of their queries."""
        bounds = self._bounds
        thresholds = self._block.encoder.compute_thresholds(radii, self._query_factors)
        max_keys = bounds.convert_thresholds(thresholds)
        query_indices, groups = (bounds.lowest <= max_keys[:, None]).nonzero(as_tuple=True)
        # Only the lowest row of a group is known, so if a second one passes, all are candidates.
        is_expanded = bounds.second_lowest[query_indices, groups] <= max_keys[query_indices]
        sizes = torch.where(is_expanded, bounds.group_size, 1)
        first_positions = bounds.get_positions(
            groups, bounds.lowest[query_indices, groups] * ~is_expanded
        )
        candidate_counts = torch.zeros_like(radii, dtype=torch.int64)
        candidate_counts.index_add_(0, query_indices, sizes)
        if self._k is not None:
            self.is_uncertified |= candidate_counts > max(
                MAX_CANDIDATES_PER_NEIGHBOR * self._k,
                MAX_CANDIDATE_FRACTION * len(self._block.row_ids),
            )
            candidate_counts *= ~self.is_uncertified
            sizes *= ~self.is_uncertified[query_indices]
        batch_ids = (candidate_counts.cumsum(0) // self._max_pair_count)[query_indices]
        batch_sizes = batch_ids.unique_consecutive(return_counts=True)[1].tolist()
        arrays = (array.split(batch_sizes) for array in (query_indices, first_positions, sizes))
        for batch in zip(*arrays, strict=True):
            yield self._select_within(*_expand_runs(*batch), radii)

    def _find_top_k_radii(self, k: int) -> torch.Tensor:
        """Return a distance within which each query has k rows, or infinity."""
        n_queries, n_groups = self._bounds.lowest.shape
        if n_groups < k:
            return torch.full_like(self._radii, torch.inf)
        row_count = min(n_groups, k + self._max_excluded_count)
        keys, groups = self._bounds.lowest.topk(row_count, largest=False, sorted=False)
        query_indices = torch.arange(n_queries, device=keys.device).repeat_interleave(row_count)
        pairs, is_eligible = self._measure_pairs(
            query_indices, self._bounds.get_positions(groups, keys).ravel()
        )
        distances = pairs.distances.where(is_eligible & ~pairs.distances.isnan(), torch.inf)
        distances = distances.view(n_queries, row_count)
        return distances.amax(1) if row_count == k else distances.kthvalue(k).values

    def _select_within(
        self, query_indices: torch.Tensor, positions: torch.Tensor, radii: torch.Tensor
    ) -> Pairs:
        pairs, is_eligible = self._measure_pairs(query_indices, positions)
        self.is_uncertified[query_indices[is_eligible & pairs.distances.isnan()]] = True
        is_within = is_eligible & (pairs.distances <= radii[query_indices])
        return pairs.select_pairs(is_within.nonzero().ravel())

    def _measure_pairs(
        self, query_indices: torch.Tensor, positions: torch.Tensor
    ) -> tuple[Pairs, torch.Tensor]:
        """Return the pairs with their distances, and whether the filter admits each."""
        block = self._block
        offsets = block.offsets[positions]
        distances = compute_distances(
            block.metric, block.rows, offsets, self._queries, query_indices
        )
        is_eligible = self._row_terms[positions] < torch.inf
        if self._max_excluded_count:
            excluded = self._excluded_pair_ids
            pair_ids = query_indices * len(block.row_ids) + offsets
            is_eligible &= excluded[torch.searchsorted(excluded[:-1], pair_ids)] != pair_ids
        return Pairs(query_indices, offsets, distances), is_eligible


def _download_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.contiguous().cpu().numpy()


def _expand_runs(
    query_indices: torch.Tensor, first_positions: torch.Tensor, sizes: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the query index and the position of each candidate in runs of positions."""
    runs = torch.repeat_interleave(sizes)
    shifts = first_positions - (sizes.cumsum(0) - sizes)
    return query_indices[runs], shifts[runs] + torch.arange(len(runs), device=runs.device)
