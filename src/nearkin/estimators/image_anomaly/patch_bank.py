"""The memory bank of normal patches, and its reduction to a coreset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np

from nearkin.core.array_types import Float32Array, Int64Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_array
from nearkin.search.index import Index

MAX_DISTANCE = 4.0  # Patch features have about unit length.


class PatchMatches(NamedTuple):
    """The anomaly score of each patch, and the id of its nearest patch in the bank."""

    scores: Float32Array
    reference_ids: Int64Array

    def reshape_to_grid(self, grid_shape: Sequence[int]) -> PatchMatches:
        """Return the matches of one image, in arrays of shape (n_rows, n_columns)."""
        return PatchMatches(self.scores.reshape(grid_shape), self.reference_ids.reshape(grid_shape))


@stored_class("PatchBank", since=3)
@dataclass(frozen=True, eq=False)
class PatchBank:
    """The retained patches of the training images. A patch's id is its position among all of them.

    A patch's insertion distance is the distance to the bank before its image was added. Dropping
    the smallest gives an online k-center coreset, for one search per image.
    """

    index: Annotated[Index, Stored("index")]
    patch_ids: Annotated[Int64Array, Stored("patch_ids", shape=("row_count",))]
    insertion_distances: Annotated[
        Float32Array, Stored("insertion_distances", shape=("row_count",))
    ]

    @classmethod
    def from_patches(cls, patches: Float32Array, n_jobs: int | None) -> Self:
        """Return a bank of the first image's `patches`, shape (n_patches, n_features)."""
        distances = np.full(len(patches), MAX_DISTANCE, np.float32)
        return cls(Index(patches, n_jobs=n_jobs), np.arange(len(patches)), distances)

    @property
    def row_count(self) -> int:
        return len(self.index)

    def match_patches(self, patches: Float32Array) -> PatchMatches:
        """Return the distance from each of `patches` to its nearest patch, and that one's id."""
        distances, rows = self.index.search(patches, 1)
        return PatchMatches(distances[:, 0].astype(np.float32), self.patch_ids[rows[:, 0]])

    def append_patches(self, patches: Float32Array, first_id: int, distances: Float32Array) -> Self:
        """Return a bank that also has `patches`, whose `distances` are from `match_patches`."""
        return type(self)(
            self.index.extended(patches),
            np.append(self.patch_ids, first_id + np.arange(len(patches))),
            np.append(self.insertion_distances, distances),
        )

    def select_coreset(self, max_row_count: int) -> Self:
        """Return a bank of at most `max_row_count` patches."""
        if self.row_count <= max_row_count:
            return self
        rows = np.sort(np.argsort(-self.insertion_distances, stable=True)[:max_row_count])
        index = Index(self.index.points[rows], n_jobs=self.index.n_jobs)
        return type(self)(index, self.patch_ids[rows], self.insertion_distances[rows])

    def check_consistency(self) -> None:
        check_array(self.index.points, "index.points", (self.row_count, None), np.float32)
