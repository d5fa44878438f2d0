"""Export specifications: all that `nearkin.export` may know about a fitted estimator.

A specification describes one fitted state. It holds references to that state's arrays, not copies,
and defers expensive work to callables. The exporter, not the estimator, rejects unsupported values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from nearkin.core.array_types import Float64Array, IntegerArray, LabelArray, NumericArray
from nearkin.search.index import Index
from nearkin.search.results import Neighbors

if TYPE_CHECKING:
    from nearkin.estimators.protonn.quantization import QuantizedPrototypes
    from nearkin.preprocessing.frame_encoder import FrameEncoder


@dataclass(frozen=True, kw_only=True, eq=False)
class ExportSpec:
    """Base of the specifications."""

    estimator_name: str  # The class name, which is reported as `Export.method`.


@runtime_checkable
class Exportable(Protocol):
    """An estimator that has a C runtime, or that supplies training rows for distillation."""

    def __nearkin_export_spec__(self) -> ExportSpec:
        """Return the specification of the fitted state, or raise NotFittedError."""


@dataclass(frozen=True, kw_only=True, eq=False)
class NeighborSearchSpec(ExportSpec):
    """An estimator that predicts from the result of a search in `index`."""

    index: Index
    n_neighbors: int | None = None  # None selects radius search.
    radius: float = math.inf


@dataclass(frozen=True, kw_only=True, eq=False)
class SupervisedNeighborsSpec(NeighborSearchSpec):
    """An estimator that aggregates the targets of the neighbors."""

    weights: str | Callable[..., Any] | None  # As the parameter, or as cross-validation selected.
    sample_weight: Float64Array | None  # (n_samples,)


@dataclass(frozen=True, kw_only=True, eq=False)
class NeighborsClassifierSpec(SupervisedNeighborsSpec):
    """A k-nearest or radius classifier."""

    classes: list[LabelArray]  # The sorted labels of each output.
    class_indices: IntegerArray  # (n_samples, n_outputs), into `classes`.
    outlier_labels: list[Any] | None = None  # For each output, the label of an empty neighborhood.


@dataclass(frozen=True, kw_only=True, eq=False)
class NeighborsRegressorSpec(SupervisedNeighborsSpec):
    """A k-nearest or radius regressor."""

    targets: Float64Array  # (n_samples,) or (n_samples, n_outputs), as `y` was.


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalOutlierFactorSpec(NeighborSearchSpec):
    """The local outlier factor. Factors are positive: `score_samples` negated."""

    k_distances: Float64Array  # (n_samples,)
    mean_reachability_distances: Float64Array  # (n_samples,)
    threshold: float  # A larger factor marks an outlier.
    compute_factors: Callable[[Neighbors], Float64Array]  # Returns shape (n_queries,).


@dataclass(frozen=True, kw_only=True, eq=False)
class KNNNSpec(NeighborSearchSpec):
    """The k-NNN anomaly score."""

    p: int
    feature_blocks: list[IntegerArray]  # The feature indices of each block.
    constant_features: IntegerArray
    # Returns an array of shape (n_samples, block_size, block_size) for each block.
    compute_whitening: Callable[[], list[Float64Array]]
    # Maps queries and neighbor indices, shape (n_queries, n_neighbors), to the scores of `predict`.
    compute_scores: Callable[[NumericArray, IntegerArray], Float64Array]


@dataclass(frozen=True, kw_only=True, eq=False)
class ProtoNNSpec(ExportSpec):
    """A ProtoNN classifier, whose parameters are already quantized."""

    classes: LabelArray
    prototypes: QuantizedPrototypes


@dataclass(frozen=True, kw_only=True, eq=False)
class DistillationSpec(ExportSpec):
    """A classifier that has no C runtime, but retains the rows on which to distill it."""

    # Returns rows that `predict` accepts, shape (n_samples, n_features_in_).
    get_training_rows: Callable[[], NumericArray]
    # If set, the exporter checks that its columns are numeric before it asks for the rows.
    encoder: FrameEncoder | None = None
