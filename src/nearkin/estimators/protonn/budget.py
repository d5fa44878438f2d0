"""Allocation of a budget of bytes between the projection and the prototypes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nearkin.core.array_types import Int64Array
from nearkin.core.errors import Parameter, ParameterError

# With more inputs or dimensions, the device's 32-bit sums could overflow.
MAX_INPUTS = 2048
MAX_DIMENSIONS = 32
MAX_PROTOTYPES = 2048  # More add little accuracy and train slowly. Every class still gets one.
MAX_PROJECTION_FRACTION = 0.62
MIN_ROWS_PER_PROTOTYPE = 4
MAX_PADDING_BYTES = 18  # From aligning each constant array to four bytes.


@dataclass(frozen=True)
class ProjectionShape:
    """The number of features that the projection reads, and of dimensions that it outputs."""

    input_count: int
    dimension_count: int


_MIN_SHAPE = ProjectionShape(1, 1)


@dataclass(frozen=True)
class ByteBudget:
    """The limit on the exported arrays, and the facts that determine their sizes."""

    max_bytes: int
    fixed_bytes: int  # From `count_fixed_bytes`.
    n_features: int
    has_shared_scale: bool  # Otherwise each input has a float32 center and scale.

    def count_projection_bytes(self, shape: ProjectionShape) -> int:
        """Return the size of the projection, with its scaling and any feature indices."""
        bytes_per_input = shape.dimension_count + (0 if self.has_shared_scale else 8)
        if shape.input_count < self.n_features:
            bytes_per_input += np.min_scalar_type(self.n_features - 1).itemsize
        return shape.input_count * bytes_per_input + 8 * shape.dimension_count

    def count_max_prototypes(self, shape: ProjectionShape) -> int:
        """Return the number of prototypes that fit beside the projection."""
        remaining_bytes = self.max_bytes - self.fixed_bytes - self.count_projection_bytes(shape)
        return remaining_bytes // (shape.dimension_count + 1)

    def select_shape(self, input_count: int, n_classes: int) -> ProjectionShape:
        """Return the largest projection that leaves the prototypes their fraction of the bytes."""
        max_projection_bytes = MAX_PROJECTION_FRACTION * (self.max_bytes - self.fixed_bytes)
        for shape in _iter_shapes(min(input_count, MAX_INPUTS), n_classes):
            if self.count_max_prototypes(shape) >= n_classes and (
                self.count_projection_bytes(shape) <= max_projection_bytes or shape == _MIN_SHAPE
            ):
                return shape
        min_bytes = self.fixed_bytes + self.count_projection_bytes(_MIN_SHAPE) + 2 * n_classes
        raise ParameterError(
            Parameter("max_bytes", int(self.max_bytes)),
            f" cannot hold the names of {n_classes:,} classes and one prototype for each. Use ",
            Parameter("max_bytes", min_bytes),
            " or more.",
        )


def count_fixed_bytes(classes: Iterable[object]) -> int:
    """Return the size of the null-terminated class names, the class end offsets and padding."""
    name_sizes = [len(str(label).encode(errors="replace")) + 1 for label in classes]
    offset_size = np.min_scalar_type(len(name_sizes) + MAX_PROTOTYPES).itemsize
    return sum(name_sizes) + len(name_sizes) * offset_size + MAX_PADDING_BYTES


def allocate_prototypes(max_count: int, class_sizes: Int64Array) -> Int64Array:
    """Return each class's prototype count: one, plus a part proportional to sqrt(class size)."""
    n_samples = int(class_sizes.sum())
    total_count = min(max_count, MAX_PROTOTYPES, n_samples // MIN_ROWS_PER_PROTOTYPE)
    extra_count = max(0, total_count - len(class_sizes))
    cumulative_weights = np.cumsum(np.sqrt(class_sizes))
    cumulative_counts = np.round(extra_count * cumulative_weights / cumulative_weights[-1])
    extra_counts = np.diff(cumulative_counts, prepend=0).astype(np.intp)
    return np.minimum(1 + extra_counts, class_sizes)


def _iter_shapes(input_count: int, n_classes: int) -> Iterator[ProjectionShape]:
    """Yield shapes from large to small: fewer dimensions first, and then fewer inputs too."""
    low_dimension_count = 4 + (n_classes - 1).bit_length()
    max_dimension_count = min(input_count, max(8, 2 * n_classes), MAX_DIMENSIONS)
    for dimension_count in range(max_dimension_count, 0, -1):
        if dimension_count <= low_dimension_count:
            min_input_count = min(input_count, 4 * dimension_count - 3)
        elif dimension_count % 4 and dimension_count < input_count:
            continue  # A Cortex-M4 processes four bytes at a time.
        else:
            min_input_count = input_count
        for retained_count in range(input_count, min_input_count - 1, -1):
            yield ProjectionShape(retained_count, dimension_count)
        input_count = min_input_count
