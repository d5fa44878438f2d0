"""What the detector records about each training image, and the numbering of their patches."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from nearkin.core.array_types import Float32Array, Int64Array, ObjectArray
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_type
from nearkin.estimators.image_anomaly.patch_bank import PatchMatches


@stored_class("TrainingImages", since=3)
@dataclass(frozen=True, eq=False)
class TrainingImages:
    """Patch ids run through the images in order, and through each image's grid row by row."""

    sources: Annotated[ObjectArray, Stored("sources", shape=("n_images",))]  # A path, or "".
    sizes: Annotated[Int64Array, Stored("sizes", shape=("n_images", 2))]  # Width and height.
    grid_shapes: Annotated[Int64Array, Stored("grid_shapes", shape=("n_images", 2))]
    descriptors: Annotated[Float32Array, Stored("descriptors", shape=("n_images", None))]
    # Each patch's match among the other images. A patch that left the bank keeps its last one.
    patch_scores: Annotated[Float32Array, Stored("patch_scores", shape=("patch_count",))]
    reference_ids: Annotated[
        Int64Array, Stored("reference_ids", shape=("patch_count",), index_into="patch_count")
    ]

    @classmethod
    def concatenate(cls, records: Sequence[Self]) -> Self:
        """Join consecutive `records`."""
        columns = ([getattr(record, field.name) for record in records] for field in fields(cls))
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.sources)

    @cached_property
    def offsets(self) -> Int64Array:
        """The first patch id of each image, and then the number of patches."""
        return np.append(0, self.grid_shapes.prod(axis=1).cumsum())

    @property
    def patch_count(self) -> int:
        return int(self.offsets[-1])

    def locate_patches(self, patch_ids: Int64Array) -> tuple[Int64Array, Int64Array, Int64Array]:
        """Return the image index, the row and the column of each of `patch_ids`."""
        image_indices = self.offsets.searchsorted(patch_ids, "right") - 1
        positions = patch_ids - self.offsets[image_indices]
        rows, columns = np.divmod(positions, self.grid_shapes[image_indices, 1])
        return image_indices, rows, columns

    def get_matches(self, image_index: int) -> PatchMatches:
        """Return one image's matches, in arrays of shape (n_rows, n_columns)."""
        patch_ids = slice(self.offsets[image_index], self.offsets[image_index + 1])
        matches = PatchMatches(self.patch_scores[patch_ids], self.reference_ids[patch_ids])
        return matches.reshape_to_grid(self.grid_shapes[image_index].tolist())

    def check_consistency(self) -> None:
        for source in self.sources:
            check_type(source, "sources", str)
        if not len(self) or min(self.sizes.min(), self.grid_shapes.min()) < 1:
            raise ValueError("sizes and grid_shapes must be positive, and must not be empty.")
