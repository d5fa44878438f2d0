"""Type aliases for the arrays and inputs that several packages exchange."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Plain assignments, because stored-field declarations read the dtype from these at run time.
BoolArray = NDArray[np.bool_]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
FloatArray = NDArray[np.floating]
Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
IntegerArray = NDArray[np.integer]
ObjectArray = NDArray[np.object_]
# Boolean, integer or floating-point. NumPy's stubs define no arithmetic on such a union.
NumericArray = NDArray[Any]
# Class labels or identifiers, of whatever dtype the user gave.
LabelArray = NDArray[Any]


class SparseMatrix(Protocol):
    """A SciPy sparse array or matrix. Importing SciPy for its classes would slow start-up."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def tocsr(self) -> Any: ...

    def toarray(self) -> NumericArray: ...


class DataFrameLike(Protocol):
    """A pandas, Polars or other data frame that Narwhals supports."""

    @property
    def columns(self) -> Any: ...


type MatrixLike = ArrayLike | SparseMatrix | DataFrameLike
type RandomStateLike = int | np.random.RandomState | None
