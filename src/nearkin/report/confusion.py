"""The confusion matrix of a classifier or a detector."""

import polars as pl
from sklearn.metrics import confusion_matrix

from nearkin.core.array_types import LabelArray
from nearkin.report.sections import ConfusionSection

MAX_CLASSES = 30


def make_confusion_section(y_true: LabelArray, y_pred: LabelArray) -> ConfusionSection:
    """Return the confusion matrix of the `MAX_CLASSES` most frequent classes."""
    all_labels = pl.Series("label", [*y_true.tolist(), *y_pred.tolist()], strict=False)
    ranked = all_labels.value_counts().sort(["count", "label"], descending=[True, False])
    labels = ranked["label"][:MAX_CLASSES].sort()

    # scikit-learn is slow on strings, so it gets codes. All other classes share the last code.
    other_code = len(labels)
    codes = all_labels.replace_strict(labels, range(other_code), default=other_code)
    true_codes, predicted_codes = codes.to_numpy().reshape(2, -1)
    matrix = confusion_matrix(true_codes, predicted_codes, labels=range(other_code + 1))

    caption = "Counts by true and predicted class. Those on the diagonal are right."
    if len(ranked) > MAX_CLASSES:
        caption += f" These are the {MAX_CLASSES} commonest of {len(ranked):,} classes."
    return ConfusionSection(
        "Confusion matrix", caption, labels.to_list(), matrix[:-1, :-1].tolist()
    )
