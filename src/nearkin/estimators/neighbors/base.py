"""Base classes of the estimators that build an `Index` from scikit-learn's parameters."""

from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any, ClassVar, Self

from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from nearkin.core.array_types import MatrixLike, NumericArray
from nearkin.core.stored_fields import Stored
from nearkin.estimators.base import Estimator, FittedAttribute, MatrixFittedState
from nearkin.estimators.neighbors.metric_adapter import (
    MetricLike,
    MetricParams,
    decode_missing_values,
    encode_missing_values,
    resolve_effective_metric,
    to_index_algorithm,
    to_index_metric,
)
from nearkin.estimators.neighbors.metric_estimation import estimate_missing_params
from nearkin.estimators.neighbors.voting import check_weighting
from nearkin.estimators.sklearn_compat import (
    N_JOBS,
    POSITIVE_INTEGER,
    RECALL,
    HasMethods,
    Interval,
    ParameterConstraints,
    StrOptions,
)
from nearkin.estimators.validation import (
    validate_queries,
    validate_streamed_input,
    validate_training_input,
)
from nearkin.search.algorithms import LSH, Tree
from nearkin.search.index import Index
from nearkin.search.metrics import Mahalanobis, Minkowski, Pairwise, check_true_distance
from nearkin.search.sources import PointsLike, is_out_of_core
from nearkin.search.structures.registry import list_algorithm_names

# A dense array or CSR matrix in the index's encoding. SciPy has no stubs that could type both.
type IndexRows = Any

# Decorates `partial_fit`: precomputed distances have no columns for rows that are added later.
unless_precomputed = available_if(lambda estimator: estimator.metric != "precomputed")


@dataclass(frozen=True, kw_only=True, eq=False)
class MetricState(MatrixFittedState):
    """The metric that `fit` resolved from `metric`, `p` and `metric_params`."""

    effective_metric: Annotated[object, Stored("effective_metric_")]
    effective_metric_params: Annotated[MetricParams, Stored("effective_metric_params_")]


@dataclass(frozen=True, kw_only=True, eq=False)
class IndexState(MetricState):
    """The state of an estimator that retains the index of its training rows."""

    index: Annotated[Index, Stored("_index")]

    @property
    def n_samples(self) -> int:
        """The number of training rows, including those that were removed from the index."""
        return self.index.points.shape[0]

    def replace_fields(self, **changes: Any) -> Self:
        """Like `dataclasses.replace`, whose overhead is noticeable in a one-row `partial_fit`."""
        return type(self)(**vars(self) | changes)

    def decode_rows(self, rows: IndexRows) -> NumericArray:
        """Return rows of the index with the features that the user passed."""
        return decode_missing_values(rows) if self.effective_metric == "nan_euclidean" else rows

    def check_consistency(self) -> None:
        columns_per_feature = 2 if self.effective_metric == "nan_euclidean" else 1
        if self.index.n_features != columns_per_feature * self.n_features_in:
            raise ValueError(
                f"_index has {self.index.n_features} columns, which does not match "
                f"n_features_in_={self.n_features_in}."
            )


class SearchEstimator[StateT: MetricState](Estimator[StateT]):
    """An estimator with scikit-learn's search parameters, such as `metric` and `algorithm`."""

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "n_neighbors": [*POSITIVE_INTEGER, None],
        "radius": [Interval(Real, 0, None, closed="both"), None],
        "weights": [StrOptions({"uniform", "distance"}), callable, None],
        "algorithm": [StrOptions(set(list_algorithm_names())), Tree, LSH],
        "leaf_size": POSITIVE_INTEGER,
        "p": [Interval(Real, 0, None, closed="right"), None],
        "metric": [str, callable, HasMethods("pairwise"), Minkowski, Mahalanobis, Pairwise],
        "metric_params": [dict, None],
        "n_jobs": N_JOBS,
        "recall": RECALL,
    }

    # Whether the order of the neighbors is enough, so that the metric need not be a distance.
    _accepts_inner_product: ClassVar[bool] = False

    effective_metric_ = FittedAttribute[MetricLike]()
    effective_metric_params_ = FittedAttribute[MetricParams]()

    def _build_index_state(self, X: TrainingInput) -> IndexState:
        """Validate `X` and index it. Subclasses add their own fields to those of the result."""
        if not self._accepts_inner_product:
            check_true_distance(self.metric, type(self).__name__)
        check_weighting(getattr(self, "weights", None), self.metric)
        points: Any = X
        if isinstance(X, NeighborsBase):
            source_state = X._get_state()
            points = source_state.decode_rows(source_state.index.points)
        if is_out_of_core(points) and self.metric not in ("precomputed", "nan_euclidean"):
            validated = validate_streamed_input(points)
        else:
            validated = validate_training_input(self, points, accept_sparse=True)
        effective_metric, params = resolve_effective_metric(self.metric, self.p, self.metric_params)
        rows = validated.rows
        params = estimate_missing_params(effective_metric, params, rows)
        metric = to_index_metric(effective_metric, params)
        algorithm = to_index_algorithm(self.algorithm, metric, rows)
        if effective_metric == "nan_euclidean":
            rows = encode_missing_values(rows)
        return IndexState(
            n_features_in=validated.n_features,
            feature_names_in=validated.feature_names,
            effective_metric=effective_metric,
            effective_metric_params=params,
            index=Index(rows, metric, algorithm, self.recall, self.n_jobs),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


class NeighborsBase[StateT: IndexState](SearchEstimator[StateT]):
    """An estimator that retains its index, and searches it after `fit`."""

    _state_class: ClassVar[type[IndexState]] = IndexState

    @property
    def n_samples_fit_(self) -> int:
        """The number of training rows."""
        return self._get_state().n_samples

    @property
    def measured_recall_(self) -> float | None:
        """The recall measured on a sample of rows, or None before an approximate search."""
        return self._get_state().index.measured_recall

    def _validate_rows(self, state: IndexState, X: MatrixLike) -> IndexRows:
        """Validate queries or additional rows, and encode them for the index."""
        rows = validate_queries(self, X, accept_sparse=True)
        return encode_missing_values(rows) if state.effective_metric == "nan_euclidean" else rows

    def _validate_queries(self, state: IndexState, X: MatrixLike | None) -> IndexRows | None:
        """Like `_validate_rows`, but keep None, which requests a self-search."""
        return None if X is None else self._validate_rows(state, X)


# As in scikit-learn, `fit` also accepts a fitted estimator, and takes its training rows.
type TrainingInput = PointsLike | NeighborsBase[Any]
