"""The centroids of an inverted file: their training, and the assignment of rows to them."""

import copy
import math
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array
from nearkin.core.parallel import map_slices
from nearkin.kernels.distance import NO_NORMS, DenseRows, Euclidean, InnerProduct
from nearkin.kernels.ivf import (
    CoarseAssignment,
    accumulate_means,
    assign_lists,
    compute_centroid_distances,
)
from nearkin.kernels.quantization import (
    ERROR,
    FLOAT32_MARGIN,
    MAX_COORDINATE,
    NORM,
    UNDERFLOW_MARGIN,
    QuantizedQueries,
)
from nearkin.kernels.sort import argsort_keys_into
from nearkin.search.steps import Step, run_steps
from nearkin.search.structures.quantizer import ScalarQuantizer, select_codes

MAX_LISTS = 2048
MIN_LIST_SIZE = 160  # On average.
TRAINING_ITERATIONS = 4

_NO_MARGINS = np.empty((0, 0), np.float32)


class ListShape(NamedTuple):
    """The number of inverted lists, and how carefully their centroids are trained."""

    n_lists: int
    training_rows_per_list: int = 16


def choose_list_count(n_samples: int) -> int:
    """Return the number of inverted lists for `n_samples` rows."""
    list_size = max(MIN_LIST_SIZE, 0.7 * math.sqrt(n_samples))
    return min(MAX_LISTS, math.ceil(n_samples / list_size))


class CoarseQuantizer:
    """Finds the nearest centroid of quantized vectors. Centroids are in scaled coordinates."""

    def __init__(self, quantizer: ScalarQuantizer, centroids: Float64Array) -> None:
        params = quantizer.params._replace(
            center=np.zeros(centroids.shape[1]), coordinate_scale=1.0
        )
        self._quantizer = replace(quantizer, metric=Euclidean(), params=params)
        self._codes = self._quantizer.quantize_batch(DenseRows(centroids, NO_NORMS)).quantized
        # Any centroids give exact results, so they are defined as what their codes stand for.
        terms = self._codes.terms
        terms[:, ERROR] = 0
        terms[np.isinf(terms[:, NORM]), NORM] = 0
        self.n_lists = len(centroids)
        self.prefilter = self._quantizer.pack_prefilter(self._codes, np.arange(self.n_lists), 1)

    @classmethod
    def train(cls, quantizer: ScalarQuantizer, codes: QuantizedQueries, shape: ListShape) -> Self:
        """Run a short k-means. Any centroids give exact results, and good ones prune more.

        Each iteration adds centroids among the rows that are farthest from theirs, because a list
        that spans several clusters is near to every query.
        """
        n_samples = len(codes.codes)
        n_lists = shape.n_lists
        rng = np.random.default_rng(0)
        sample_size = min(n_samples, shape.training_rows_per_list * n_lists)
        sample_codes = select_codes(codes, rng.choice(n_samples, sample_size, replace=False))
        sample = quantizer.decode_codes(sample_codes)
        coarse = cls(quantizer, sample[: -(-n_lists // 2)])
        for remaining_iterations in reversed(range(TRAINING_ITERATIONS)):
            assignment, steps = coarse.bind_assignment(sample_codes)
            run_steps(steps)
            means = np.zeros((coarse.n_lists, sample.shape[1]))
            accumulate_means(sample, assignment, means)
            means = means[np.diff(assignment.offsets) > 0]
            new_count = (
                (n_lists - len(means)) // remaining_iterations if remaining_iterations else 0
            )
            pool_size = sample_size * remaining_iterations // (2 * TRAINING_ITERATIONS)
            farthest = np.argsort(-assignment.squared_distances)[:pool_size]
            new_centroids = sample[rng.permutation(farthest)[:new_count]]
            centroids = np.concatenate([means, new_centroids])
            coarse = cls(
                quantizer, centroids if remaining_iterations else _chain_centroids(centroids)
            )
        return coarse

    def enclose_lists(self, assignment: CoarseAssignment, codes: QuantizedQueries) -> Self:
        """Return a copy for inner product queries, whose errors are the radii of the lists."""
        _, errors, norms = codes.terms.T
        terms = self._codes.terms.copy()
        rounding_margins = FLOAT32_MARGIN * (norms + terms[assignment.list_indices, NORM])
        distances = np.sqrt(assignment.squared_distances + rounding_margins + UNDERFLOW_MARGIN)
        np.maximum.at(terms[:, ERROR], assignment.list_indices, distances + errors)
        coarse = copy.copy(self)
        coarse.prefilter = replace(self._quantizer, metric=InnerProduct()).pack_prefilter(
            self._codes._replace(terms=terms), np.arange(self.n_lists), 1
        )
        return coarse

    def bind_assignment(self, codes: QuantizedQueries) -> tuple[CoarseAssignment, list[Step]]:
        """Return an uninitialized assignment of `codes`, and the steps that fill it."""
        assignment = self._allocate_assignment(len(codes.codes))
        batch = self._quantizer.wrap_codes(codes)
        indices = np.arange(len(codes.codes))
        return assignment, [
            partial(assign_lists, self.prefilter, batch, indices, assignment, _NO_MARGINS),
            _bind_sort(assignment),
        ]

    def assign_rows(
        self, codes: QuantizedQueries, n_jobs: int | None
    ) -> tuple[CoarseAssignment, Float32Array]:
        """Return the list of each row, and `InvertedLists.boundary_margins`."""
        assignment = self._allocate_assignment(len(codes.codes))

        def assign_chunk(chunk: slice) -> Float32Array:
            margins = self._create_pair_matrix(np.inf)
            indices = np.arange(chunk.start, chunk.stop)
            batch = self._quantizer.wrap_codes(codes)
            assign_lists(self.prefilter, batch, indices, assignment, margins)
            return margins

        chunk_margins = map_slices(assign_chunk, len(codes.codes), n_jobs, min_chunk_size=2000)
        _bind_sort(assignment)()
        margins = reduce(np.minimum, chunk_margins).T.copy()
        rounding_margins = (FLOAT32_MARGIN * self._codes.terms[:, NORM]).astype(np.float32)
        margins[: self.n_lists, : self.n_lists] -= rounding_margins + rounding_margins[:, None]
        return assignment, margins

    def compute_inverse_distances(self) -> Float32Array:
        """Return `InvertedLists.inverse_distances`, with NaN on the diagonal and for padding."""
        distances = self._create_pair_matrix(np.nan)
        centroids = self._quantizer.decode_codes(self._codes)
        compute_centroid_distances(DenseRows(centroids, NO_NORMS), distances)
        distances += 1 / MAX_COORDINATE
        return np.divide(1 - FLOAT32_MARGIN, distances, out=distances)

    def _allocate_assignment(self, n_vectors: int) -> CoarseAssignment:
        return CoarseAssignment(
            list_indices=np.empty(n_vectors, np.int64),
            squared_distances=np.empty(n_vectors),
            order=np.empty(n_vectors, np.int64),
            offsets=np.empty(self.n_lists + 1, np.int64),
        )

    def _create_pair_matrix(self, fill_value: float) -> Float32Array:
        """Return a matrix with an entry for each pair of centroids, padded to whole tiles."""
        padded_count = len(self.prefilter.tiles.row_ids)
        return np.full((padded_count, padded_count), fill_value, np.float32)


def _chain_centroids(centroids: Float64Array) -> Float64Array:
    """Follow each centroid with its nearest remaining one, so that consecutive lists share rows.

    Queries are searched in the order of their nearest lists, and then find more in the cache.
    """
    distances = np.full((len(centroids), len(centroids)), np.inf, np.float32)
    compute_centroid_distances(DenseRows(centroids, NO_NORMS), distances)
    penalties = np.zeros(len(centroids), np.float32)
    order = [0]
    for _ in range(len(centroids) - 1):
        penalties[order[-1]] = np.inf
        order.append(int((distances[order[-1]] + penalties).argmin()))
    return centroids[order]


def _bind_sort(assignment: CoarseAssignment) -> Step:
    return partial(argsort_keys_into, assignment.list_indices, assignment.order, assignment.offsets)
