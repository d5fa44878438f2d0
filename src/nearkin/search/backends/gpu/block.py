"""Consecutive rows of an index on a device, with their codes."""

import torch

from nearkin.kernels.collectors import RowFilter
from nearkin.kernels.distance import DenseRows, KernelMetric
from nearkin.search.backends.gpu.bound_kernel import Codes, count_positions, get_code_length
from nearkin.search.backends.gpu.distance_kernel import DeviceRows, get_device_dtype
from nearkin.search.backends.gpu.encoders import fit_encoder
from nearkin.search.request import list_visible_rows

ENCODING_BYTES_PER_VALUE = 40  # Of temporary float64 arrays.


def estimate_row_bytes(rows: DenseRows) -> int:
    """Return the device memory that a block holds for each row, a filter's arrays included."""
    n_features = rows.values.shape[1]
    return int(n_features * get_device_dtype(rows).itemsize + 2 * get_code_length(n_features) + 40)


class RowBlock:
    """Holds the rows `row_ids` by offset, and their codes by position in a shuffled order.

    A scan reports only one row of each group, so similar rows that are adjacent in the input must
    be spread over the groups.
    """

    def __init__(
        self,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: range,
        device: torch.device,
        workspace_bytes: int,
    ) -> None:
        n_features = rows.values.shape[1]
        self.metric = metric
        self.row_ids = row_ids
        self.rows = DeviceRows.from_host(rows, slice(row_ids.start, row_ids.stop), device)
        self.encoder = fit_encoder(metric, self.rows)
        position_count = count_positions(len(row_ids))
        generator = torch.Generator(device).manual_seed(0)
        shuffled = torch.randperm(position_count, generator=generator, device=device)
        self.offsets = shuffled.clamp(max=len(row_ids) - 1)  # Of the row at each position.
        values = shuffled.new_empty(
            position_count, get_code_length(n_features), dtype=torch.float16
        )
        terms = shuffled.new_empty(position_count, dtype=torch.float32)
        batch_size = max(1, workspace_bytes // (ENCODING_BYTES_PER_VALUE * n_features))
        for start in range(0, position_count, batch_size):
            batch = slice(start, start + batch_size)
            coordinates = self.rows.compute_coordinates(self.offsets[batch])
            values[batch], terms[batch] = self.encoder.encode_rows(coordinates)
        self._codes = Codes(values, terms.where(shuffled < len(row_ids), torch.inf))

    def filter_codes(self, row_filter: RowFilter) -> Codes:
        """Return the codes, with an infinite term for each row that `row_filter` hides."""
        if not (row_filter.deletion_count or len(row_filter.is_included)):
            return self._codes
        start = self.row_ids.start
        is_visible = torch.zeros_like(self.offsets, dtype=torch.bool)
        visible_ids = list_visible_rows(row_filter, start, self.row_ids.stop)
        is_visible[torch.tensor(visible_ids, device=is_visible.device) - start] = True
        terms = self._codes.terms.where(is_visible[self.offsets], torch.inf)
        return self._codes._replace(terms=terms)
