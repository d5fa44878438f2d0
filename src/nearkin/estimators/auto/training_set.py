"""The training rows, with what is needed to encode them."""

from dataclasses import dataclass

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.estimators.auto.targets import TrainingTargets
from nearkin.estimators.splitting import find_duplicate_groups, select_representatives
from nearkin.preprocessing.column_encoders import CategoricalEncoder
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder

MAX_REPEATED_ROWS = 5
MAX_REPEATED_FRACTION = 0.005  # Held out, a repeated row is predicted too well.
SINGLETON_REPEAT_COUNT = 3


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A fitted encoder, and the raw values and the target of each row."""

    encoder: FrameEncoder
    raw_columns: RawColumns
    targets: TrainingTargets

    def find_representatives(self) -> Int64Array | None:
        """Return the rows that are not a copy of an earlier row, or None if that is all of them."""
        is_used = [column.is_used for column in self.encoder.columns_ if not column.is_numeric]
        group_ids = find_duplicate_groups(
            self.encoder.append_checksums(self.raw_columns.numeric_values, self.raw_columns),
            self.raw_columns.text_values[:, np.array(is_used, bool)],
            self.targets.values,
            is_classification=self.targets.n_classes > 0,
        )
        if group_ids is None:
            return None
        rows = select_representatives(group_ids)
        return rows if len(rows) > 1 else None

    def repeat_singleton_levels(self, rows: Int64Array | None) -> Int64Array | None:
        """Return `rows`, where None is all, with repeats of the few rows whose level is unique.

        The metric is trained to predict each row from the others, so it cannot learn from one row.
        """
        max_count = np.clip(MAX_REPEATED_FRACTION * self.raw_columns.n_rows, 1, MAX_REPEATED_ROWS)
        is_singleton = np.zeros(self.raw_columns.n_rows, bool)
        for column, texts in self.encoder.iter_columns(self.raw_columns):
            if isinstance(column, CategoricalEncoder):
                is_unique_level = np.array(column.level_counts) == 1
                if 0 < is_unique_level.sum() <= max_count:
                    is_singleton |= is_unique_level[column.encode_levels(texts)]
        if not 0 < is_singleton.sum() <= max_count:
            return rows
        rows = np.arange(len(is_singleton)) if rows is None else rows
        return rows.repeat(np.where(is_singleton[rows], SINGLETON_REPEAT_COUNT, 1))


def compute_numeric_bounds(raw_columns: RawColumns) -> Float64Array:
    """Return the minimum and the maximum of each numeric column, shape (2, n_numeric_columns)."""
    values = raw_columns.numeric_values
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
