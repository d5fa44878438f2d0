"""Attribution of an anomaly score to the columns of the input, in their original values."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from nearkin.core.formatting import escape_text, format_value
from nearkin.estimators.anomaly.reference_set import ReferenceSet
from nearkin.estimators.anomaly.training_set import FeatureMap
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder

_MIN_PRINTED_SHARE = 0.1
_MAX_PRINTED_REASONS = 3
_ROW_BATCH_SIZE = 1000


@dataclass(frozen=True)
class AnomalyReason:
    """The contribution of one column to an anomaly score.

    Attributes
    ----------
    column : str
        The name of the column.
    seen : object
        The row's value, or None if it is missing.
    expected : object
        The neighbors' weighted mean, or their most frequent category. None is a missing value.
    share : float
        The column's fraction of the score.

    Examples
    --------
    >>> from nearkin.estimators.anomaly import AnomalyReason
    >>> print(AnomalyReason("kg", seen=310, expected=32.1234, share=0.9))
    kg is 310 (neighbours suggest 32.12)
    """

    column: str
    seen: object
    expected: object
    share: float

    def __str__(self) -> str:
        seen = _format_column_value(self.seen, digits=15)
        expected = _format_column_value(self.expected, digits=4)
        if expected == _format_column_value(self.seen, digits=4):
            expected = _format_column_value(self.expected, digits=12)
        return f"{escape_text(self.column)} is {seen} (neighbours suggest {expected})"


@dataclass(frozen=True)
class AnomalyExplanation:
    """A row's anomaly score, with the columns and the training rows that it comes from.

    Its `str` is one line with up to three reasons.

    Attributes
    ----------
    score : float
        The anomaly score. Larger is more anomalous.
    reasons : tuple of AnomalyReason
        The columns that contribute to the score, largest `share` first.
    neighbors : tuple of int
        The indices of the training rows that the row was compared with, nearest first.
    weights : tuple of float
        The weight of each of `neighbors`. They sum to 1.

    Examples
    --------
    >>> from nearkin import AnomalyDetector
    >>> detector = AnomalyDetector().fit([[x, 5] for x in range(100)])
    >>> (explanation,) = detector.explain([[50, 7]])
    >>> print(explanation)
    x1 is 7 (neighbours suggest 5)
    >>> explanation.neighbors[0]
    50
    """

    score: float
    reasons: tuple[AnomalyReason, ...]
    neighbors: tuple[int, ...]
    weights: tuple[float, ...]

    def __str__(self) -> str:
        differing = [reason for reason in self.reasons if reason.seen != reason.expected]
        printed = [
            reason
            for rank, reason in enumerate(differing[:_MAX_PRINTED_REASONS])
            if rank == 0 or reason.share >= _MIN_PRINTED_SHARE
        ]
        return "; ".join(map(str, printed)) or "like its neighbours in every column"


def _format_column_value(value: object, digits: int) -> str:
    if isinstance(value, str):
        return f'"{escape_text(value)}"'
    if isinstance(value, datetime):  # Its column has times of day, so midnight is significant.
        return str(value)
    return format_value(value, digits, missing="empty")


def explain_rows(
    encoder: FrameEncoder, reference_set: ReferenceSet, queries: RawColumns, max_reasons: int
) -> Iterator[AnomalyExplanation]:
    """Yield the explanation of each row of `queries`."""
    columns, training_values = zip(*encoder.iter_columns(reference_set.raw_columns), strict=True)
    feature_map = FeatureMap(encoder, reference_set.monotonic_filter)
    for start in range(0, queries.n_rows, _ROW_BATCH_SIZE):
        batch = queries.take_rows(slice(start, start + _ROW_BATCH_SIZE))
        points = reference_set.scaling.scale_features(feature_map.compute_features(batch))
        decomposition = reference_set.scorer.decompose_scores(points)
        query_values = [values for _, values in encoder.iter_columns(batch)]
        weights = tuple(decomposition.weights.tolist())
        for row, terms in enumerate(feature_map.sum_by_column(decomposition.terms)):
            neighbor_rows = reference_set.row_ids[decomposition.neighbor_indices[row]]
            top_columns = np.argsort(-terms, stable=True)[:max_reasons]
            reasons = tuple(
                AnomalyReason(
                    column=columns[index].name,
                    seen=columns[index].decode_value(query_values[index][row]),
                    expected=columns[index].compute_typical_value(
                        training_values[index][neighbor_rows], decomposition.weights
                    ),
                    share=float(terms[index] / terms.sum()),
                )
                for index in top_columns[terms[top_columns] > 0]
            )
            score = float(decomposition.scores[row])
            yield AnomalyExplanation(score, reasons, tuple(neighbor_rows.tolist()), weights)
