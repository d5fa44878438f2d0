"""When `partial_fit` fits the model again on all rows, at an amortized cost."""

from typing import NamedTuple

# Coverage drifts by under a percentage point while the rows grow by this factor.
REFIT_GROWTH_FACTOR = 1.25
IMMEDIATE_REFIT_COUNT = 6
MAX_WAIT_FRACTION = 0.01  # Of the rows.


class RefitSchedule(NamedTuple):
    """The refits of one epoch, which ends when the rows have grown by `REFIT_GROWTH_FACTOR`.

    Rows that the model cannot represent request an early refit. After `IMMEDIATE_REFIT_COUNT` of
    those, each waits for twice as many rows as the one before, up to `MAX_WAIT_FRACTION`. So an
    epoch has O(log n) refits.
    """

    epoch_row_count: int  # At the start of the epoch.
    fitted_row_count: int  # At the latest fit.
    early_refit_count: int = 0
    is_refit_requested: bool = False

    def is_refit_due(self, row_count: int) -> bool:
        """Return whether a model that now has `row_count` rows must be fitted again."""
        if self._is_epoch_over(row_count):
            return True
        exponent = self.early_refit_count + 1 - IMMEDIATE_REFIT_COUNT
        added_count = row_count - self.fitted_row_count
        has_waited = (
            added_count.bit_length() > exponent or added_count >= MAX_WAIT_FRACTION * row_count
        )
        return self.is_refit_requested and has_waited

    def record_refit(self, row_count: int) -> RefitSchedule:
        """Return the schedule that follows a refit on `row_count` rows."""
        if self._is_epoch_over(row_count):
            return RefitSchedule(row_count, row_count)
        return RefitSchedule(self.epoch_row_count, row_count, self.early_refit_count + 1)

    def to_tuple(self) -> tuple[int, int, int, bool]:
        """Return the fields as a plain tuple, which a model file can store."""
        return self[0], self[1], self[2], self[3]

    def _is_epoch_over(self, row_count: int) -> bool:
        return row_count >= REFIT_GROWTH_FACTOR * self.epoch_row_count
