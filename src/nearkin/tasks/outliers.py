"""Ranking of a table's rows by anomaly score, with explanations."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.core.array_types import Int64Array
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions
from nearkin.estimators.anomaly import AnomalyDetector
from nearkin.tables.table import Table
from nearkin.tasks.feature_matrix import select_features

DEFAULT_TOP_FRACTION = 0.01
MIN_DEFAULT_TOP = 20
EXPLANATION_BATCH_SIZE = 20_000  # An explanation object is far larger than its text.


@dataclass(frozen=True, eq=False)
class OutlierRanking:
    """The result of `rank_outliers`.

    Attributes
    ----------
    top_indices : ndarray of shape (n_ranked,)
        The indices of the ranked rows, highest score first.
    reasons : list of str
        The explanation of each ranked row.
    detector : AnomalyDetector
        The detector, fitted on `features` with ``novelty=False``. It has every row's score.
    features : polars.DataFrame
        The parsed values of the columns that were used, for all rows.
    row_numbers : ndarray of shape (n_samples,)
        The numbers of all rows in their file.
    unused_columns : mapping of str to str
        The type, "identifier" or "empty", of each column that was excluded automatically.
    """

    top_indices: Int64Array
    reasons: list[str]
    detector: AnomalyDetector
    features: pl.DataFrame
    row_numbers: Int64Array
    unused_columns: Mapping[str, str]

    def to_frame(self) -> pl.DataFrame:
        """Return the columns row, anomaly_score and reasons of the ranked rows."""
        return pl.DataFrame(
            {
                "row": self.row_numbers[self.top_indices],
                "anomaly_score": self.detector.anomaly_scores_[self.top_indices],
                "reasons": self.reasons,
            }
        )


def count_default_outliers(row_count: int) -> int:
    """Return the number of rows to list, unless the caller gives one."""
    return max(MIN_DEFAULT_TOP, int(DEFAULT_TOP_FRACTION * row_count))


def rank_outliers(
    table: Table,
    *,
    top: int | None = None,
    ignore: Collection[str] = (),
    categorical: Collection[str] = (),
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
) -> OutlierRanking:
    """Score the rows of a table against each other, and explain the highest scores.

    Parameters
    ----------
    table : Table
        The rows to rank.
    top : int, optional
        The maximum number of rows to return. By default, 1% of the rows, and at least 20.
    ignore : collection of str, default=()
        The names of columns to exclude.
    categorical : collection of str, default=()
        The names of columns to read as categories.
    column_options : ColumnOptions, optional
        The text and image columns and their encoders, where they are not to be inferred.

    Returns
    -------
    OutlierRanking
        The rows with the highest scores, and the fitted detector.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin.tasks.inputs import as_table
    >>> table = as_table(pl.DataFrame({"kg": [2.1, 2.3, 95.0, 1.9, 2.0, 2.2]}))
    >>> rank_outliers(table, top=1).top_indices.tolist()
    [2]
    """
    schema = select_features(table, ignore, categorical, column_options=column_options)
    # A rate below one row would make the detector warn about a threshold that is not used here.
    false_alarm_rate = max(DEFAULT_TOP_FRACTION, 1 / len(table))
    detector = AnomalyDetector(false_alarm_rate, novelty=False)
    detector.set_params(**schema.column_options.to_params()).fit(schema.frame)
    if top is None:
        top = count_default_outliers(len(table))
    top_indices = np.argsort(-detector.anomaly_scores_, kind="stable")[:top]
    reasons: list[str] = []
    for start in range(0, len(top_indices), EXPLANATION_BATCH_SIZE):
        batch = top_indices[start : start + EXPLANATION_BATCH_SIZE]
        reasons.extend(map(str, detector.explain(schema.frame, rows=batch)))
    return OutlierRanking(
        top_indices, reasons, detector, schema.frame, table.row_numbers, schema.unused_columns
    )
