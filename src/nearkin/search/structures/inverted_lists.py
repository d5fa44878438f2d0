"""Quantized vectors in inverted lists, and their scan. IVF and the cascade are built on it."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.kernels.candidate_buffer import CandidateBuffer
from nearkin.kernels.collectors import Collector
from nearkin.kernels.distance import InnerProduct
from nearkin.kernels.ivf import (
    CoarseAssignment,
    InvertedLists,
    ListProbes,
    ResidualQuantization,
    scan_inverted_lists,
)
from nearkin.kernels.quantization import ERROR, QuantizedQueries
from nearkin.kernels.reranking import Reranker
from nearkin.kernels.simd import TILE_SIZE
from nearkin.kernels.tiles import Int8Prefilter, QueryBatch
from nearkin.search.cost_model import KERNEL_CALL_CYCLES
from nearkin.search.steps import Step
from nearkin.search.structures.base import IndexStructure
from nearkin.search.structures.coarse_quantizer import (
    TRAINING_ITERATIONS,
    CoarseQuantizer,
    ListShape,
)
from nearkin.search.structures.quantizer import ScalarQuantizer
from nearkin.search.structures.scan import get_seed_count
from nearkin.search.structures.workspace import allocate_aligned, get_workspace

# Queries with nearby centroids are searched together, so that they and their lists stay cached.
QUERY_CHUNK_SIZE = 1000
MIN_USEFUL_LISTS = 12
# At this ratio of neighbor distance to typical distance, no list is pruned.
MAX_DISTANCE_RATIO = 0.68
NEAR_ROWS_PER_CANDIDATE = 8  # The near lists of a query hold this many rows for each that it keeps.
MAX_NEAR_LISTS = TILE_SIZE // 2

_NO_CENTERS = np.empty((0, 0))


def estimate_assignment_cycles(n_lists: int, pair_cycles: float) -> float:
    """Estimate the cycles to find a quantized vector's nearest of `n_lists` centroids."""
    return 100 + n_lists * pair_cycles


def estimate_partition_cycles(n_samples: int, shape: ListShape, pair_cycles: float) -> float:
    """Estimate the cycles of `ListScanner.build`."""
    n_lists, rows_per_list = shape
    assignment_count = n_samples + TRAINING_ITERATIONS * min(n_samples, rows_per_list * n_lists)
    cycles_per_row = estimate_assignment_cycles(n_lists, pair_cycles) + 60 * pair_cycles
    return 30 * KERNEL_CALL_CYCLES + assignment_count * cycles_per_row


def predict_scanned_fraction(squared_ratios: Float64Array) -> float:
    """Predict the unpruned fraction of rows, from (k-th distance / median distance)² by query."""
    return float(np.fmin(squared_ratios / MAX_DISTANCE_RATIO**2, 1).mean())


@dataclass(frozen=True)
class ListScanner:
    """Scans the lists that can hold a neighbor of each query."""

    quantizer: ScalarQuantizer
    coarse: CoarseQuantizer
    prefilter: Int8Prefilter  # The tiles of all lists.
    lists: InvertedLists
    residual_centers: Float64Array  # As in `ResidualQuantization`.

    @classmethod
    def build(
        cls,
        quantizer: ScalarQuantizer,
        codes: QuantizedQueries,
        row_ids: Int64Array,
        shape: ListShape,
        n_jobs: int | None,
    ) -> Self:
        """Partition the `codes` of `row_ids` into at most `shape.n_lists` lists."""
        coarse = CoarseQuantizer.train(quantizer, codes, shape)
        assignment, boundary_margins = coarse.assign_rows(codes, n_jobs)
        padded_positions, tile_offsets = _pad_lists(assignment)
        inverse_distances = coarse.compute_inverse_distances()
        if isinstance(quantizer.metric, InnerProduct):
            coarse = coarse.enclose_lists(assignment, codes)
            max_errors = coarse.prefilter.tiles.terms[:, ERROR].flatten()
            # Each list's bound is then its score.
            boundary_margins.fill(0)
            inverse_distances[~np.isnan(inverse_distances)] = 1
        else:
            max_errors = np.zeros(len(boundary_margins), np.float32)
            np.maximum.at(
                max_errors, assignment.list_indices, codes.terms[:, ERROR].astype(np.float32)
            )
        lists = InvertedLists(
            coarse.prefilter,
            inverse_distances,
            boundary_margins,
            max_errors,
            tile_offsets,
            part=(0, 1),
            pruning_factor=1.0,
        )
        prefilter = quantizer.pack_prefilter(codes, padded_positions, n_jobs)
        prefilter.tiles.row_ids[:] = np.append(row_ids, -1)[padded_positions]
        return cls(quantizer, coarse, prefilter, lists, _NO_CENTERS)

    def bind_scan(
        self, reranker: Reranker, batch: QueryBatch, collector: Collector | CandidateBuffer
    ) -> tuple[Int64Array, list[Step]]:
        """Return the order in which queries are searched, and the steps that write it and scan."""
        assignment, assignment_steps = self.coarse.bind_assignment(batch.quantized)
        quantized = batch.quantized
        if len(self.residual_centers):
            quantized = QuantizedQueries._make(map(np.empty_like, quantized))
        scratch, _ = get_workspace(self.quantizer.block_count)
        residuals = ResidualQuantization(
            self.residual_centers, self.quantizer.params, quantized, scratch
        )
        probes = self._allocate_probes(len(quantized.codes), get_seed_count(collector))
        scan_step = partial(
            scan_inverted_lists,
            self.prefilter,
            reranker,
            self.lists,
            batch,
            assignment,
            collector,
            (probes, residuals),
        )
        return assignment.order, [*assignment_steps, scan_step]

    def _allocate_probes(self, n_queries: int, seed_count: int) -> ListProbes:
        chunk_size = max(1, min(n_queries, QUERY_CHUNK_SIZE))
        list_size = len(self.prefilter.tiles.row_ids) / self.coarse.n_lists
        near_count = int(NEAR_ROWS_PER_CANDIDATE * seed_count / list_size)
        tile_count = len(self.lists.centroids.tiles.codes)
        return ListProbes(
            seed_count,
            near_count=min(near_count, MAX_NEAR_LISTS),
            bounds=allocate_aligned((tile_count, chunk_size, TILE_SIZE), np.float32),
            near_bounds=np.empty(chunk_size, np.float32),
            query_indices=np.empty((TILE_SIZE, chunk_size), np.int64),
            query_counts=np.empty(TILE_SIZE, np.int64),
        )


class ListStructure(IndexStructure):
    """A structure whose search is that of a `ListScanner`."""

    algorithm_name = "ivf"
    is_tunable = True

    _scanner: ListScanner

    def set_effort(self, effort: float) -> Self:
        """Return a copy that prunes lists as if the k-th distance were `effort` times its value."""
        return self._replace_lists(self._scanner.lists._replace(pruning_factor=float(effort)))

    def split_rows(self, part_count: int) -> list[Self]:
        lists = self._scanner.lists
        if lists.pruning_factor < 1:  # The parts' own radii would change the result.
            return [self]
        return [
            self._replace_lists(lists._replace(part=(part_index, part_count)))
            for part_index in range(part_count)
        ]

    def _replace_lists(self, lists: InvertedLists) -> Self:
        structure = copy.copy(self)
        structure._scanner = replace(self._scanner, lists=lists)
        return structure


def _pad_lists(assignment: CoarseAssignment) -> tuple[Int64Array, Int64Array]:
    """Return the rows by list, each padded with -1 to whole tiles, and the lists' tile offsets."""
    list_sizes = np.diff(assignment.offsets)
    tile_offsets = np.concatenate([[0], np.cumsum(-(-list_sizes // TILE_SIZE))])
    padding_before = np.repeat(tile_offsets[:-1] * TILE_SIZE - assignment.offsets[:-1], list_sizes)
    positions = np.full(tile_offsets[-1] * TILE_SIZE, -1)
    positions[np.arange(len(assignment.order)) + padding_before] = assignment.order
    return positions, tile_offsets
