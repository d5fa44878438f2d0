"""Arrays that grow in amortized constant time, without disturbing concurrent readers."""

import numpy as np

from nearkin.core.array_types import NumericArray

# The dtypes that kernels read directly.
KERNEL_DTYPES = frozenset(map(np.dtype, ["f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4"]))


class _GrowableBuffer(np.ndarray):
    """An array with spare capacity at its end, or the prefix of one that is in use."""

    # A prefix holds its length until rows are appended to it. `set.remove` is atomic, so only one
    # of several callers can append in place.
    unclaimed: set[int]

    def claim_rows(self, start: int) -> bool:
        """Return whether the caller may write from row `start` on."""
        try:
            self.unclaimed.remove(start)
        except KeyError:
            return False
        return True


def append_rows(array: NumericArray, rows: NumericArray) -> NumericArray:
    """Return `array` followed by `rows`, in a dtype that holds both. `array` is unchanged."""
    row_count = len(array) + len(rows)
    dtype = np.promote_types(array.dtype, rows.dtype)
    if dtype not in KERNEL_DTYPES and dtype != array.dtype and not dtype.hasobject:
        dtype = np.dtype(np.float64)
    prefix = array.base
    if (
        isinstance(prefix, _GrowableBuffer)
        and isinstance(buffer := prefix.base, _GrowableBuffer)
        and row_count <= len(buffer)
        and dtype == buffer.dtype
        and prefix.claim_rows(len(array))
    ):
        buffer[len(array) : row_count] = rows
    else:
        buffer = _GrowableBuffer((row_count + row_count // 2, *array.shape[1:]), dtype)
        buffer[: len(array)] = array
        buffer[len(array) : row_count] = rows
    prefix = buffer[:row_count].view(_GrowableBuffer)
    prefix.unclaimed = {row_count}
    return prefix.view(np.ndarray)


def as_read_only(array: NumericArray) -> NumericArray:
    """Return a read-only view of `array`."""
    view = array.view()
    view.flags.writeable = False
    return view
