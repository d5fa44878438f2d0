"""Export an estimator that searches its samples, in the smallest sufficient number type."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from nearkin.core.array_types import BoolArray, Float64Array, NumericArray
from nearkin.core.errors import Parameter, ParameterError
from nearkin.export.errors import UnsupportedModelError
from nearkin.export.estimator_adapters import SearchAdapter, SupervisedAdapter
from nearkin.export.log import compute_signature
from nearkin.export.pipelines import PipelineSteps, as_dense
from nearkin.export.program import FLOAT_BYTES, Program, as_float32
from nearkin.export.quantization import QuantizedSpace, convert_metric
from nearkin.export.tree import DeviceTree
from nearkin.export.validation import (
    MAX_DISAGREEMENT,
    Agreement,
    ValidationSet,
    iter_neighbor_batches,
    make_validation_sets,
)
from nearkin.search.algorithms import Tree
from nearkin.search.index import Index
from nearkin.search.metrics import Metric
from nearkin.search.results import Neighborhoods, Neighbors, SearchResult, count_queries
from nearkin.search.structures.registry import resolve_algorithm

MAX_STORED_VALUES = 20_000_000
TIE_TOLERANCE = (
    1e-9  # Relative. Far above the rounding error of float64, and below that of float32.
)
MAX_TREE_QUERIES = 1000  # The emulated traversal runs in Python.
LOADER_BATCH_FLOATS = 64  # As in the default NEARKIN_BATCH.
NEIGHBOR_HEADER_BYTES = 8  # The distance and the sample ID in an nk_neighbor.


@dataclass(frozen=True, eq=False)
class ExportCandidate:
    """The export of an estimator in one number type."""

    program: Program
    space: QuantizedSpace
    tree: DeviceTree | None


class NeighborsExporter:
    """Builds a candidate for each number type, and compares its predictions with the original."""

    def __init__(
        self, steps: PipelineSteps, adapter: SearchAdapter, X_validation: Float64Array | None
    ) -> None:
        self._adapter = adapter
        self._spec = adapter.spec
        self._preprocessing = steps.compose_preprocessing()
        index = self._spec.index
        if len(index) * index.n_features > MAX_STORED_VALUES:
            raise UnsupportedModelError(
                f"The model has {len(index):,} samples of {index.n_features:,} features, but an "
                f"export holds at most {MAX_STORED_VALUES:,} values. Fit on fewer rows or columns."
            )
        if getattr(steps.estimator, "effective_metric_", None) == "nan_euclidean":
            raise UnsupportedModelError(
                'The C runtime has no metric "nan_euclidean", because it accepts no missing '
                'values. Impute them, and fit with metric="euclidean".'
            )
        self._metric = convert_metric(index.metric, index.n_features)
        self._samples = np.asarray(as_dense(index.points), np.float64)
        n_neighbors = self._spec.n_neighbors
        if n_neighbors and n_neighbors > len(index):
            raise ValueError(
                f"n_neighbors is {n_neighbors}, but the model has only {len(index)} rows."
            )
        self._validation_sets = make_validation_sets(
            self._samples, self._preprocessing, X_validation
        )

    @property
    def default_tree(self) -> Tree | None:
        """The estimator's `algorithm`, if that is a tree."""
        params = resolve_algorithm(self._spec.index.algorithm)
        return params if isinstance(params, Tree) else None

    def build_candidate(
        self, number_type: str, tree_params: Tree | None, has_external_samples: bool
    ) -> ExportCandidate:
        adapter = self._adapter
        if has_external_samples and not adapter.supports_loader:
            raise ParameterError(
                f"{self._spec.estimator_name} cannot read its samples from a file. Use ",
                Parameter("samples", "flash"),
                ".",
            )
        space = QuantizedSpace(self._preprocessing, self._metric, self._samples, number_type)
        program = Program(
            method=self._spec.estimator_name,
            number_type=number_type,
            n_features=self._preprocessing.n_features,
            n_outputs=adapter.n_outputs,
            class_names=adapter.class_names,
        )
        space.emit_metric(program)
        self._emit_collector(program, space)

        tree = None
        if has_external_samples:
            self._emit_loader_buffers(program, space)
        else:
            space.emit_samples(program)
            if tree_params and len(self._samples) > 1:
                tree = DeviceTree(space, tree_params)
                tree.emit_code(program)
            else:
                program.implicit_arrays["sample_ids"] = None
        self._emit_search(program)
        adapter.emit_code(program, space)

        targets = adapter.compute_targets(space)
        if has_external_samples:
            raw_samples = self._preprocessing.inverse_transform(self._samples)
            program.external_samples = as_float32(np.hstack([raw_samples, targets]), "samples")
        elif adapter.class_names:
            program.add_index_array("targets", targets)
        else:
            program.add_float_array("targets", targets)
        return ExportCandidate(program, space, tree)

    def select_candidate(self, candidates: list[ExportCandidate]) -> tuple[Program, Agreement]:
        """Select the first that is likely to agree on 99.5% of new rows, or else the best."""
        evaluated = []
        for candidate in candidates:
            masks = self._compare_exact_search(candidate.space)
            is_equal = masks[0]
            error_count = sum(np.count_nonzero(~mask) for mask in masks)
            # One standard error allows for the sampling error of the validation rows.
            error_bound = (error_count + error_count**0.5) / sum(map(len, masks))
            if max(error_bound, 1 - is_equal.mean()) <= MAX_DISAGREEMENT:
                break
            evaluated.append((error_count, candidate, is_equal))
        else:
            _, candidate, is_equal = min(evaluated, key=lambda entry: entry[0])
        tie_fraction = 0.0
        if candidate.tree and candidate.tree.params.alpha > 1:
            is_equal = self._compare_pruned_search(candidate.space, candidate.tree)
        elif self._spec.n_neighbors and 1 - is_equal.mean() > MAX_DISAGREEMENT:
            tie_fraction = self._count_ties(candidate.space, ~is_equal) / len(is_equal)
        description = self._validation_sets[0].description
        agreement = Agreement.from_mask(is_equal, description)
        return candidate.program, replace(agreement, tie_fraction=tie_fraction)

    def _emit_collector(self, program: Program, space: QuantizedSpace) -> None:
        n_neighbors = self._spec.n_neighbors
        n_targets = self._adapter.n_targets
        program.defines["n_targets"] = n_targets
        if n_neighbors:
            program.defines["n_neighbors"] = n_neighbors
            neighbor_bytes = NEIGHBOR_HEADER_BYTES + FLOAT_BYTES * n_targets
            program.stack_array_bytes += n_neighbors * neighbor_bytes
        else:
            radius = self._spec.radius * space.distance_scale
            program.defines["reduced_radius"] = space.to_reduced_distance(radius)

    def _emit_loader_buffers(self, program: Program, space: QuantizedSpace) -> None:
        """With no built-in samples, every query needs the stack arrays of nk_search_loader."""
        n_targets = self._adapter.n_targets
        batch_floats = max(LOADER_BATCH_FLOATS, program.n_features + n_targets)
        entry_floats = space.device_transform.n_components + n_targets
        program.defines["n_samples"] = 0
        program.stack_array_bytes += FLOAT_BYTES * (batch_floats + entry_floats)

    def _emit_search(self, program: Program) -> None:
        """Add nk_search.h, after the optional sources of samples that it calls."""
        adapter = self._adapter
        if adapter.supports_loader:
            program.runtime_headers.append("nk_loader.h")
        if isinstance(adapter, SupervisedAdapter):
            program.defines["log_signature"] = compute_signature(
                program.n_features, adapter.n_targets, adapter.class_names
            )
            program.runtime_headers += ["nk_log.h", "nk_ring_buffer.h"]
        program.runtime_headers.append("nk_search.h")

    @cached_property
    def _expected_predictions(self) -> list[NumericArray]:
        """The estimator's predictions on each validation set, with exact search."""
        index = self._build_index(self._samples, self._spec.index.metric)
        predictions = []
        for validation_set in self._validation_sets:
            queries = validation_set.queries
            batches = iter_neighbor_batches(index, self._spec, queries, validation_set.excluded_ids)
            predictions.append(_predict_batches(self._adapter.predict, batches, queries))
        return predictions

    def _build_index(self, points: NumericArray, metric: Metric) -> Index:
        # One dtype and one algorithm, so that a first export compiles few kernels.
        return Index(points.astype(np.float64), metric, "brute", n_jobs=self._spec.index.n_jobs)

    def _compare_exact_search(self, space: QuantizedSpace) -> list[BoolArray]:
        """Return, for each validation set, the mask of queries on which the export agrees."""
        index = self._build_index(space.codes, space.code_metric)
        masks = []
        for validation_set, expected in zip(
            self._validation_sets, self._expected_predictions, strict=True
        ):
            queries = space.transform(validation_set.raw_queries)
            batches = iter_neighbor_batches(
                index, self._spec, queries, validation_set.excluded_ids, space.distance_scale
            )
            actual = self._predict_on_device(batches, validation_set, space)
            masks.append(self._adapter.compare_predictions(actual, expected))
        return masks

    def _count_ties(self, space: QuantizedSpace, is_different: BoolArray) -> int:
        """Count the differing queries whose neighbors on the device are as near as the model's."""
        validation_set = self._validation_sets[0]
        queries = validation_set.queries[is_different]
        raw_queries = validation_set.raw_queries[is_different]
        excluded_ids = validation_set.excluded_ids
        excluded_ids = None if excluded_ids is None else excluded_ids[is_different]

        def find_neighbors(index: Index, points: NumericArray) -> Neighbors:
            batches = iter_neighbor_batches(index, self._spec, points, excluded_ids)
            return Neighbors(*map(np.concatenate, zip(*batches, strict=True)))

        expected = find_neighbors(
            self._build_index(self._samples, self._spec.index.metric), queries
        )
        actual = find_neighbors(
            self._build_index(space.codes, space.code_metric), space.transform(raw_queries)
        )
        query_points = self._metric.transform_rows(queries)
        sample_points = self._metric.transform_rows(self._samples)
        actual_sums, expected_sums = [
            sum(
                np.linalg.norm(sample_points[ids] - query_points, self._metric.p, axis=1)
                for ids in indices.T
            )
            for indices in (actual.indices, expected.indices)
        ]
        is_tied = np.isclose(actual_sums, expected_sums, rtol=TIE_TOLERANCE, atol=0)
        actual = actual._replace(distances=actual.distances / space.distance_scale)
        is_equal = self._adapter.compare_predictions(
            self._adapter.predict_on_device(actual, raw_queries, space),
            self._adapter.predict(expected._replace(indices=actual.indices), queries),
        )
        return int(np.count_nonzero(is_tied & is_equal))

    def _compare_pruned_search(self, space: QuantizedSpace, tree: DeviceTree) -> BoolArray:
        """Return the mask of the first `MAX_TREE_QUERIES` queries on which the export agrees."""
        validation_set = self._validation_sets[0]
        batches = self._iter_tree_results(space, tree, validation_set)
        actual = self._predict_on_device(batches, validation_set, space)
        expected = self._expected_predictions[0][: len(actual)]
        return self._adapter.compare_predictions(actual, expected)

    def _iter_tree_results(
        self, space: QuantizedSpace, tree: DeviceTree, validation_set: ValidationSet
    ) -> Iterator[SearchResult]:
        """Yield one batch per query."""
        k = self._spec.n_neighbors
        radius = self._spec.radius * space.distance_scale
        excluded_ids = validation_set.excluded_ids
        queries = space.transform(validation_set.raw_queries[:MAX_TREE_QUERIES])
        for query_index, query in enumerate(queries):
            excluded_id = -1 if excluded_ids is None else excluded_ids[query_index]
            distances, sample_ids = tree.search(query, excluded_id, k, radius)
            if k:
                yield Neighbors(distances[None], sample_ids[None])
            else:
                yield Neighborhoods(np.array([0, len(sample_ids)]), distances, sample_ids)

    def _predict_on_device(
        self, batches: Iterable[SearchResult], validation_set: ValidationSet, space: QuantizedSpace
    ) -> NumericArray:
        """Emulate the device's predictions, from `batches` with distances between codes."""
        rescaled_batches = (
            batch._replace(distances=batch.distances / space.distance_scale) for batch in batches
        )
        predict = partial(self._adapter.predict_on_device, space=space)
        return _predict_batches(predict, rescaled_batches, validation_set.raw_queries)


def _predict_batches(
    predict: Callable[[SearchResult, NumericArray], NumericArray],
    batches: Iterable[SearchResult],
    queries: NumericArray,
) -> NumericArray:
    """Concatenate the predictions for `batches`, which cover consecutive slices of `queries`."""
    predictions = []
    start = 0
    for batch in batches:
        stop = start + count_queries(batch)
        predictions.append(predict(batch, queries[start:stop]))
        start = stop
    return np.concatenate(predictions)
