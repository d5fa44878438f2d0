"""Validation and storage of matrices that may be sparse. Importing this module imports SciPy."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, issparse

from nearkin.core.array_types import MatrixLike, NumericArray
from nearkin.core.buffers import append_rows, as_read_only
from nearkin.core.validation import (
    check_n_features,
    check_shape,
    make_non_finite_error,
    validate_array,
    validate_dense_batch,
)


def validate_csr(X: MatrixLike, name: str) -> csr_array:
    """Return a finite float64 CSR copy of `X`, in canonical format, with int64 indices."""
    matrix: Any = X if issparse(X) else validate_array(X, name)
    check_shape(matrix.shape, name)
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {matrix.dtype.name}.")
    csr = csr_array(matrix, dtype=np.float64, copy=True)
    csr.check_format()
    csr.sum_duplicates()
    csr.indices = np.asarray(csr.indices, np.int64)
    csr.indptr = np.asarray(csr.indptr, np.int64)
    for entry in np.flatnonzero(~np.isfinite(csr.data))[:1]:
        raise make_non_finite_error(csr.data[entry], *locate_entry(csr, entry), name)
    return csr


def locate_entry(matrix: NumericArray | csr_array, entry: int) -> tuple[int, int]:
    """Return the row and column of the stored value with the flat index `entry`."""
    if isinstance(matrix, np.ndarray):
        return divmod(int(entry), matrix.shape[1])
    return int(np.searchsorted(matrix.indptr, entry, "right")) - 1, int(matrix.indices[entry])


class RowStore(NamedTuple):
    """Read-only rows, dense or CSR, and the growable buffers that back them."""

    rows: NumericArray | csr_array
    buffers: tuple[NumericArray, ...]

    @classmethod
    def from_input(cls, X: MatrixLike, name: str) -> Self:
        """Validate and copy `X`."""
        if issparse(X):
            csr = validate_csr(X, name)
            return cls._from_buffers((csr.data, csr.indices, csr.indptr), csr.shape)
        array = validate_array(X, name, copy=True)
        return cls._from_buffers((array,), array.shape)

    @classmethod
    def _from_buffers(cls, buffers: tuple[NumericArray, ...], shape: tuple[int, ...]) -> Self:
        views = tuple(map(as_read_only, buffers))
        return cls(views[0] if len(views) == 1 else csr_array(views, shape), buffers)

    def validate_batch(self, X: MatrixLike, name: str) -> NumericArray | csr_array:
        """Return queries or new rows in the format of `rows`."""
        n_features = self.rows.shape[1]
        if isinstance(self.rows, np.ndarray):
            return validate_dense_batch(X, n_features, name)
        csr = validate_csr(X, name)
        check_n_features(csr.shape, n_features, name)
        return csr

    def append_rows(self, rows: NumericArray | csr_array) -> Self:
        """Return a store that also holds `rows`, which come from `validate_batch`."""
        shape = self.rows.shape[0] + rows.shape[0], self.rows.shape[1]
        if isinstance(rows, np.ndarray):
            return self._from_buffers((append_rows(self.buffers[0], rows),), shape)
        additions = rows.data, rows.indices, rows.indptr[1:] + len(self.buffers[0])
        return self._from_buffers(tuple(map(append_rows, self.buffers, additions)), shape)
