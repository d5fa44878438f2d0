"""What the classifiers and regressors share: sample weights, and batches of weighted neighbors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import MetadataRequest

from nearkin.core.array_types import Float64Array, MatrixLike
from nearkin.core.buffers import append_rows
from nearkin.core.stored_fields import Stored
from nearkin.estimators.neighbors.base import IndexRows, IndexState, NeighborsBase
from nearkin.estimators.neighbors.mixins import KNeighborsMixin
from nearkin.estimators.neighbors.neighborhoods import MAX_BATCH_PAIRS
from nearkin.estimators.neighbors.voting import Weighting, check_weighting, compute_weights
from nearkin.estimators.validation import validate_sample_weight
from nearkin.search.index import Index
from nearkin.search.results import SearchResult

# The neighbors of consecutive queries, and their weights.
type WeightedBatch = tuple[SearchResult, Float64Array | None]


@dataclass(frozen=True, kw_only=True, eq=False)
class SupervisedState(IndexState):
    """A row of weight 0 keeps its index but is removed from search, so it displaces no neighbor."""

    sample_weight: Annotated[Float64Array | None, Stored("_row_weights", shape=("n_samples",))]


class SupervisedBase[StateT: SupervisedState](MultiOutputMixin, NeighborsBase[StateT]):
    """An estimator that aggregates its neighbors' targets. A query mixin selects the search."""

    # scikit-learn's counterparts take no `sample_weight`. So with metadata routing, weights that
    # are passed for another step of a pipeline must be neither consumed nor an error.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_weight": False}
    __metadata_request__partial_fit: ClassVar[dict[str, bool]] = {"sample_weight": False}

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that the estimator requests from a router, such as a `Pipeline`.

        As in scikit-learn's counterpart, `score` requests `sample_weight` automatically and `fit`
        does not. `set_fit_request(sample_weight=True)` requests it.

        Returns
        -------
        MetadataRequest
            The requests of each method.

        Examples
        --------
        >>> from nearkin import KNeighborsClassifier
        >>> KNeighborsClassifier().get_metadata_routing().fit.requests
        {'sample_weight': False}
        """
        request = super().get_metadata_routing()
        request.score.add_auto_request("sample_weight")
        return request

    def _get_weighting(self, state: StateT) -> Weighting:
        return self.weights

    def _iter_weighted_batches(
        self, state: StateT, X: MatrixLike | None
    ) -> Iterator[WeightedBatch]:
        weighting = self._get_weighting(state)
        check_weighting(weighting, state.effective_metric)
        # A user's function may depend on all the distances, so it gets a single batch.
        max_pairs = np.inf if callable(weighting) else MAX_BATCH_PAIRS
        queries = self._validate_queries(state, X)
        for neighbors in self._iter_search_batches(state, queries, max_pairs):
            yield neighbors, compute_weights(neighbors, weighting, state.sample_weight)

    def _get_export_fields(self, state: StateT) -> dict[str, Any]:
        """Return the fields of `SupervisedNeighborsSpec`."""
        fields = {
            "estimator_name": type(self).__name__,
            "index": state.index,
            "weights": self._get_weighting(state),
            "sample_weight": state.sample_weight,
        }
        if isinstance(self, KNeighborsMixin):
            return fields | {"n_neighbors": self._get_n_neighbors(state)}
        return fields | {"radius": float(self.radius)}


def apply_sample_weight(index: Index, sample_weight: ArrayLike | None) -> Float64Array | None:
    """Return validated weights for a new `index`, and remove the rows of weight 0 from it."""
    if sample_weight is None:
        return None
    weights = validate_sample_weight(sample_weight, len(index))
    _remove_zero_weight_rows(index, weights, 0)
    return weights


def append_weighted_rows(
    state: SupervisedState, rows: IndexRows, sample_weight: ArrayLike | None
) -> tuple[Index, Float64Array | None]:
    """Return the index and the sample weights with `rows` appended. `state` is unchanged."""
    if sample_weight is None and state.sample_weight is None:
        return state.index.extended(rows), None
    row_count = rows.shape[0]
    new_weights = validate_sample_weight(sample_weight, row_count, allow_all_zero=True)
    index = state.index.extended(rows)
    _remove_zero_weight_rows(index, new_weights, state.n_samples)
    return index, append_rows(
        np.ones(state.n_samples) if state.sample_weight is None else state.sample_weight,
        np.ones(row_count) if new_weights is None else new_weights,
    )


def _remove_zero_weight_rows(index: Index, weights: Float64Array | None, first_row: int) -> None:
    if weights is not None and not weights.all():
        index.remove(first_row + np.flatnonzero(weights == 0), erase=False)
