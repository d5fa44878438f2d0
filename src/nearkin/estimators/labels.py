"""Encoding of class labels of any dtype as indices into the sorted classes."""

import warnings
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets

from nearkin.core.array_types import Int64Array, LabelArray
from nearkin.core.buffers import append_rows
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_dimensions, check_indices
from nearkin.estimators.validation import is_all_strings


@stored_class("Labels")
class Labels(NamedTuple):
    """The sorted classes of each output, and each row's index into them."""

    classes: Annotated[list[LabelArray], Stored("classes")]
    codes: Annotated[Int64Array, Stored("codes", shape=(None, "n_outputs"))]

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def check_consistency(self) -> None:
        if not self.classes:
            raise ValueError("classes must have at least one output, got none.")
        for classes, codes in zip(self.classes, self.codes.T, strict=True):
            check_sorted_classes(classes)
            check_indices(codes, "codes", len(classes))


def check_sorted_classes(classes: LabelArray) -> None:
    """Raise ValueError unless `classes` ascend, since `partial_fit` finds them by binary search."""
    check_dimensions(classes.shape, "classes", (None,))
    if not (classes[:-1] < classes[1:]).all():
        raise ValueError("classes must be sorted and distinct.")


def encode_labels(y: LabelArray) -> Labels:
    """Encode the result of `validate_targets`, shape (n_samples,) or (n_samples, n_outputs)."""
    if y.shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
            stacklevel=2,
        )
    classes, codes = zip(*map(_encode_column, y.reshape(len(y), -1).T), strict=True)
    return Labels(list(classes), np.column_stack(codes))


def _encode_column(column: LabelArray) -> tuple[LabelArray, Int64Array]:
    """Return the sorted classes of one output, and each row's index into them."""
    if column.dtype.kind == "O" and is_all_strings(column):
        # `np.unique` would sort every row by Python comparisons. This sorts only the classes.
        code_by_label = {label: code for code, label in enumerate(sorted(set(column)))}
        classes = np.array(list(code_by_label), object)
        codes = np.fromiter(map(code_by_label.get, column), np.intp, len(column))
    else:
        if column.dtype.kind not in "iubU":
            check_classification_targets(column)
        classes, codes = np.unique(column, return_inverse=True)
    if column.dtype.kind != "f" and len(column) > 20 and len(classes) > len(column) / 2:
        check_classification_targets(column)  # Warns that `y` may be a regression target.
    return classes, codes


def concatenate_labels(old: Labels, new: Labels) -> Labels:
    """Return the rows of `old` and then `new`, encoded by the union of their classes."""
    if old.n_outputs != new.n_outputs:
        raise ValueError(
            f"y has {new.n_outputs} output(s), but the model was fitted on {old.n_outputs}."
        )
    classes = [_merge_classes(*pair) for pair in zip(old.classes, new.classes, strict=True)]
    return Labels(classes, append_rows(_remap_codes(old, classes), _remap_codes(new, classes)))


def make_empty_labels(classes: ArrayLike, n_outputs: int) -> Labels:
    """Return labels with no rows. For several outputs, `classes` has a sequence for each."""
    classes_by_output: Any = [classes] if n_outputs == 1 else classes
    codes = np.empty((0, len(classes_by_output)), np.intp)
    return Labels([np.unique(output_classes) for output_classes in classes_by_output], codes)


def _merge_classes(old: LabelArray, new: LabelArray) -> LabelArray:
    if isinstance(old[0], str) != isinstance(new[0], str):
        raise ValueError(
            f"y has the label {new.tolist()[0]!r}, but the model was fitted on labels such as "
            f"{old.tolist()[0]!r}. Labels must be all strings or all numbers."
        )
    return old if np.isin(new, old).all() else np.union1d(old, new)


def _remap_codes(labels: Labels, merged_classes: list[LabelArray]) -> Int64Array:
    """Return `labels.codes` as indices into `merged_classes`, a superset of `labels.classes`."""
    if list(map(len, labels.classes)) == list(map(len, merged_classes)):
        return labels.codes
    outputs = zip(merged_classes, labels.classes, labels.codes.T, strict=True)
    return np.column_stack(
        [np.searchsorted(merged, classes)[codes] for merged, classes, codes in outputs]
    )
