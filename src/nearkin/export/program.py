"""The intermediate form of an exported model: constant arrays, defines and runtime headers."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from nearkin.core.array_types import Float32Array, NumericArray
from nearkin.core.formatting import quote_value

FLOAT_BYTES = 4
ARRAY_ALIGNMENT = 4
# Return addresses, saved registers and spills, with a margin for unoptimized soft-float code.
STACK_FRAME_BYTES = 256


@dataclass(kw_only=True)
class Program:
    """A builder for the contents of a model's C files.

    The runtime reads the array "scales" as NK_SCALES(i), and the define "n_samples" as
    NK_N_SAMPLES. A define whose value is False is omitted.
    """

    method: str
    number_type: str
    n_features: int
    n_outputs: int
    class_names: list[str] | None = None
    outlier_label: str | None = None  # The prediction for an empty neighborhood.
    threshold: float | None = None  # A detector flags scores above this.
    runtime_headers: list[str] = field(default_factory=list)  # In inclusion order.
    defines: dict[str, int | float] = field(default_factory=dict)
    constant_arrays: dict[str, NumericArray] = field(default_factory=dict)
    # These take no storage: the value of every element, or None if each element is its index.
    implicit_arrays: dict[str, np.float32 | None] = field(default_factory=dict)
    stack_array_bytes: int = 0  # During one query.
    external_samples: Float32Array | None = None  # For NAME.samples, instead of constant arrays.

    def add_float_array(self, name: str, values: ArrayLike) -> None:
        """Add a float32 array, which is implicit if all its elements are equal."""
        array = as_float32(values, name).ravel()
        if (array == array[0]).all():
            self.implicit_arrays[name] = array[0]
        else:
            self.constant_arrays[name] = array

    def add_index_array(self, name: str, values: ArrayLike) -> None:
        """Add an array in the smallest unsigned dtype. It is implicit if it is the identity."""
        array = np.ravel(values)
        if np.array_equal(array, np.arange(len(array))):
            self.implicit_arrays[name] = None
        else:
            self.constant_arrays[name] = array.astype(np.min_scalar_type(array.max()))

    @property
    def has_loader(self) -> bool:
        return "nk_loader.h" in self.runtime_headers

    @property
    def has_store(self) -> bool:
        return "nk_ring_buffer.h" in self.runtime_headers

    @property
    def is_regressor(self) -> bool:
        return "nk_vote.h" in self.runtime_headers and not self.class_names

    @property
    def labels(self) -> list[str]:
        """The class names, followed by `outlier_label` if it is not one of them."""
        class_names = self.class_names or []
        if self.outlier_label is None or self.outlier_label in class_names:
            return class_names
        return [*class_names, self.outlier_label]

    @property
    def encoded_labels(self) -> bytes:
        """The labels, as consecutive NUL-terminated UTF-8 strings."""
        for label in self.labels:
            if "\0" in label:
                raise ValueError(
                    f"The class name {quote_value(label)} contains a NUL character, which "
                    "terminates a C string. Rename the class."
                )
        return b"".join(label.encode(errors="replace") + b"\0" for label in self.labels)

    @property
    def table_bytes(self) -> int:
        """The size of the labels and the constant arrays, with alignment padding."""
        sizes = [array.nbytes for array in self.constant_arrays.values()]
        return sum(size + -size % ARRAY_ALIGNMENT for size in [len(self.encoded_labels), *sizes])

    @property
    def ram_bytes(self) -> int:
        """An upper bound on the stack usage of one query, plus the labels.

        NAME_label returns an ordinary pointer, so an AVR copies the labels to RAM at start-up.
        """
        stack_bytes = self.stack_array_bytes + FLOAT_BYTES * self.n_outputs + STACK_FRAME_BYTES
        return stack_bytes + len(self.encoded_labels)


def as_float32(values: ArrayLike, name: str) -> Float32Array:
    """Cast `values` to float32, or raise a ValueError that calls them `name` on overflow."""
    with np.errstate(over="ignore", under="ignore"):
        array = np.asarray(values, dtype=np.float32)
    if not np.isfinite(array).all():
        raise ValueError(
            f"The model's {name.replace('_', ' ')} exceed the range of a C float, about 1e-38 to "
            "1e38. Change the units of the data, and fit again."
        )
    return array
