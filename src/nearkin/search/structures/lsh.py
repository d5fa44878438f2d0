"""Multi-probe locality-sensitive hashing, by the signs of random projections."""

import copy
import math
from typing import Self

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.core.parallel import map_slices
from nearkin.kernels.array_ops import add_matrix_product
from nearkin.kernels.collectors import Collector
from nearkin.kernels.distance import EUCLIDEAN_METRICS, DenseRows, KernelMetric
from nearkin.kernels.lsh import HashBuckets, ProbeSequences, probe_buckets
from nearkin.kernels.sort import argsort_keys
from nearkin.search.algorithms import LSH, AlgorithmParams
from nearkin.search.coordinates import (
    compute_coordinate_scale,
    estimate_center_and_extent,
    sample_coordinates,
    take_coordinates,
)
from nearkin.search.cost_model import INFINITE_COST, Cost, Workload, estimate_distance_cycles
from nearkin.search.metrics import EUCLIDEAN_METRIC_DESCRIPTION
from nearkin.search.structures.base import IndexStructure

MEAN_BUCKET_SIZE = 8  # The buckets that queries fall in are larger.
MAX_FLIPPED_BITS = 10
MAX_BATCH_VALUES = 2**18
PROBE_SEQUENCE_CYCLES = 3e4  # To order the buckets of one query.


class HashTables(IndexStructure):
    """Rows on the same sides of a table's random hyperplanes share a bucket."""

    algorithm_name = "lsh"
    default_params = LSH()
    supported_metrics = EUCLIDEAN_METRIC_DESCRIPTION
    is_exact = False
    is_tunable = True

    def __init__(
        self,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: Int64Array,
        params: LSH,
        n_jobs: int | None,
    ) -> None:
        self._metric = metric
        self._n_samples = len(row_ids)
        self._n_tables = params.tables
        self._n_bits = max(1, round(math.log2(self._n_samples / MEAN_BUCKET_SIZE + 1)))
        self._n_buckets = self._n_tables << self._n_bits
        self._center, extent = estimate_center_and_extent(
            sample_coordinates(rows, row_ids, 1023).values
        )
        shape = len(self._center), self._n_tables * self._n_bits
        rng = np.random.default_rng(0)
        self._normals = rng.standard_normal(shape) * compute_coordinate_scale(extent)

        def hash_chunk(chunk: slice) -> Int64Array:
            return self._hash_margins(
                self._compute_margins(take_coordinates(rows, row_ids[chunk]).values)
            )

        max_chunk_size = MAX_BATCH_VALUES // max(shape) + 1
        keys = np.concatenate(map_slices(hash_chunk, self._n_samples, n_jobs, 1000, max_chunk_size))
        order, offsets = argsort_keys(keys.reshape(-1), self._n_buckets)
        bucket_rows = np.concatenate([row_ids[order // self._n_tables], row_ids])
        offsets = np.append(offsets, len(bucket_rows))
        self._buckets = HashBuckets(offsets, bucket_rows, int(params.budget), float(params.epsilon))

    @classmethod
    def supports_metric(cls, metric: KernelMetric) -> bool:
        return isinstance(metric, EUCLIDEAN_METRICS)

    @classmethod
    def estimate_cost(cls, workload: Workload, max_cycles: float) -> Cost:
        return INFINITE_COST  # At equal recall, it is much slower than the other structures.

    @classmethod
    def guess_query_cycles(cls, workload: Workload) -> float:
        params = workload.get_params(cls)
        assert isinstance(params, LSH)
        distance_cycles = estimate_distance_cycles(workload.metric, workload.n_features)
        return min(workload.n_samples, params.budget) * distance_cycles + PROBE_SEQUENCE_CYCLES

    @classmethod
    def build(
        cls,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: Int64Array,
        params: AlgorithmParams | None,
        n_jobs: int | None,
    ) -> Self:
        assert isinstance(params, LSH)
        return cls(metric, rows, row_ids, params, n_jobs)

    def search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> None:
        # Enough probes for twice the budget.
        required_bits = math.ceil(
            math.log2(2 * self._buckets.budget / MEAN_BUCKET_SIZE / self._n_tables)
        )
        flipped_bits = max(1, min(required_bits, self._n_bits, MAX_FLIPPED_BITS))
        batch_size = MAX_BATCH_VALUES // (self._n_tables << flipped_bits)
        visit_marks = np.zeros(len(rows.values), np.int32)
        for start in range(0, len(queries.values), batch_size):
            bucket_indices = self._order_probes(
                queries.values[start : start + batch_size], flipped_bits
            )
            sequences = ProbeSequences(start, bucket_indices, visit_marks)
            probe_buckets(self._metric, rows, self._buckets, queries, sequences, collector)

    def set_effort(self, effort: float) -> Self:
        """Return a copy whose budget is the fraction `effort` of the rows."""
        structure = copy.copy(self)
        structure._buckets = self._buckets._replace(budget=math.ceil(effort * self._n_samples))
        return structure

    def count_bucket_rows(self, queries: DenseRows) -> Int64Array:
        """Return the size of each query's bucket in each table, shape (n_queries, n_tables)."""
        keys = self._hash_margins(self._compute_margins(queries.values))
        return self._buckets.offsets[keys + 1] - self._buckets.offsets[keys]

    def _compute_margins(self, points: Float64Array) -> Float64Array:
        """Return signed distances from the hyperplanes, shape (n_points, n_tables, n_bits)."""
        margins = np.zeros((len(points), self._normals.shape[1]))
        add_matrix_product(points - self._center, self._normals, margins)
        return margins.reshape(len(points), self._n_tables, self._n_bits)

    def _hash_margins(self, margins: Float64Array) -> Int64Array:
        """Return each point's bucket in each table, shape (n_points, n_tables)."""
        table_offsets = np.arange(self._n_tables) << self._n_bits
        return (margins > 0) @ (1 << np.arange(self._n_bits)) + table_offsets

    def _order_probes(self, points: Float64Array, flipped_bits: int) -> Int64Array:
        """Return each point's buckets, likeliest first, and then the fallback bucket.

        Every subset of a table's lowest-margin bits is flipped, and scored by its squared margins.
        """
        margins = self._compute_margins(points)
        uncertain_bits = np.argsort(np.abs(margins), axis=2)[:, :, :flipped_bits]
        keys = self._hash_margins(margins)[..., None]
        scores = np.zeros((*margins.shape[:2], 1))
        with np.errstate(over="ignore"):
            for bit in np.split(uncertain_bits, flipped_bits, axis=2):
                keys = np.concatenate([keys, keys ^ (1 << bit)], axis=2)
                flipped_scores = scores + np.take_along_axis(margins, bit, 2) ** 2
                scores = np.concatenate([scores, flipped_scores], axis=2)
        order = np.argsort(scores.reshape(len(points), -1), axis=1)
        bucket_indices = np.take_along_axis(keys.reshape(len(points), -1), order, 1)
        return np.column_stack([bucket_indices, np.full(len(points), self._n_buckets)])
