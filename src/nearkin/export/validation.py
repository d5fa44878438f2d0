"""The validation sets on which an export is compared with its estimator."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nearkin.core.array_types import Float64Array, IntegerArray, NumericArray
from nearkin.estimators.export_spec import NeighborSearchSpec
from nearkin.estimators.neighbors.neighborhoods import iter_radius_batches
from nearkin.export.affine import AffineTransform
from nearkin.search.index import Index
from nearkin.search.results import SearchResult

MAX_DISAGREEMENT = 0.005
MIN_VALIDATION_ROWS = 2000  # To distinguish an agreement of 99.5% from 99%.
MAX_LEAVE_ONE_OUT_ROWS = 5000
MAX_INTERPOLATION_WEIGHT = 0.4
QUERY_BATCH_SIZE = 1024


@dataclass(frozen=True)
class Agreement:
    """How often an export's prediction equals its estimator's."""

    fraction: float
    row_count: int
    description: str  # Of the rows, for `Export.checked_on`.
    # The rows that differ only because the device selects others of equally distant samples.
    tie_fraction: float = 0.0

    @classmethod
    def from_mask(cls, is_equal: NumericArray, description: str) -> Agreement:
        return cls(float(is_equal.mean()), len(is_equal), description)


@dataclass(frozen=True, kw_only=True, eq=False)
class ValidationSet:
    """Queries, before and after the pipeline's transformers."""

    description: str
    raw_queries: Float64Array  # The device's input.
    queries: Float64Array  # The final estimator's input.
    excluded_ids: IntegerArray | None  # For each query, the sample that it must not retrieve.


def make_validation_sets(
    samples: Float64Array, preprocessing: AffineTransform, X_validation: Float64Array | None
) -> list[ValidationSet]:
    """Return the set to report on, followed by a synthetic one if the first is too small."""
    rng = np.random.default_rng(0)

    def make_leave_one_out_set(
        description: str, queries: Float64Array, sample_ids: IntegerArray
    ) -> ValidationSet:
        return ValidationSet(
            description=description,
            raw_queries=preprocessing.inverse_transform(queries),
            queries=queries,
            excluded_ids=sample_ids if len(samples) > 1 else None,
        )

    if X_validation is None:
        sample_ids = rng.permutation(len(samples))[:MAX_LEAVE_ONE_OUT_ROWS]
        description = "training rows, each left out in turn"
        reported_set = make_leave_one_out_set(description, samples[sample_ids], sample_ids)
    else:
        reported_set = ValidationSet(
            description="validation rows",
            raw_queries=X_validation,
            queries=preprocessing.transform(X_validation),
            excluded_ids=None,
        )
    synthetic_count = MIN_VALIDATION_ROWS - len(reported_set.queries)
    if synthetic_count <= 0:
        return [reported_set]
    queries, source_ids = interpolate_rows(samples, synthetic_count, rng)
    return [reported_set, make_leave_one_out_set("interpolated rows", queries, source_ids)]


def interpolate_rows(
    X: NumericArray, row_count: int, rng: np.random.Generator | np.random.RandomState
) -> tuple[Float64Array, IntegerArray]:
    """Return rows between random pairs of rows of `X`, and the index of each one's nearer end."""
    sources, targets = rng.choice(len(X), (2, row_count))
    weights = rng.uniform(0, MAX_INTERPOLATION_WEIGHT, (row_count, 1))
    return X[sources] + weights * (X[targets] - X[sources]), sources


def iter_neighbor_batches(
    index: Index,
    spec: NeighborSearchSpec,
    queries: NumericArray,
    excluded_ids: IntegerArray | None,
    distance_scale: float = 1.0,
) -> Iterator[SearchResult]:
    """Search as `spec` does, in an `index` whose distances are `distance_scale` times its own."""
    if spec.n_neighbors is None:
        radius = spec.radius * distance_scale
        for _, result in iter_radius_batches(index, queries, radius, excluded_ids=excluded_ids):
            yield result
        return
    k = min(spec.n_neighbors, len(index) - (excluded_ids is not None))
    for start in range(0, len(queries), QUERY_BATCH_SIZE):
        batch = slice(start, start + QUERY_BATCH_SIZE)
        exclude = None if excluded_ids is None else excluded_ids[batch]
        yield index.search(queries[batch], k, exclude=exclude)
