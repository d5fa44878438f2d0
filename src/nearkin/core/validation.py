"""Validation of users' numeric input, and of values that were read from a model file."""

from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from nearkin.core.array_types import MatrixLike, NumericArray, SparseMatrix
from nearkin.core.buffers import KERNEL_DTYPES
from nearkin.kernels.array_ops import is_all_finite

MAX_FEATURES = 2**22  # The int8 prefilter's dot products must fit 32 bits.
_PROMOTED_DTYPES = {np.dtype(bool): np.uint8, np.dtype("f2"): np.float32}
_DLPACK_CPU = 1  # The device type `kDLCPU`.

# None matches any length.
type Shape = tuple[int | None, ...]


def import_dlpack[T](X: T) -> T | NumericArray:
    """Return a PyTorch or other DLPack array as a NumPy array, and anything else unchanged.

    An array on the CPU is not copied, unless NumPy lacks its dtype.
    """
    cls = type(X)
    # Arrow's export fails for booleans, strings and missing values.
    if (
        not hasattr(cls, "__dlpack__")
        or isinstance(X, np.ndarray)
        or hasattr(cls, "__arrow_c_array__")
    ):
        return X
    array: Any = X
    is_tensor = hasattr(array, "detach")
    if is_tensor:
        array = array.detach()  # PyTorch does not export a tensor that requires gradients.
    if "bfloat16" in (dtype := str(getattr(array, "dtype", ""))) or "float8" in dtype:
        array = array.float() if is_tensor else array.astype("float32")
    try:
        # Older libraries reject the `device` argument.
        is_on_cpu = array.__dlpack_device__()[0] == _DLPACK_CPU
        return np.from_dlpack(array, device=None if is_on_cpu else "cpu")
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot read this {cls.__name__} through DLPack: {str(error).rstrip('.')}. "
            "Pass a dense float32 array on the CPU."
        ) from error


def as_array(X: object) -> NumericArray:
    """Return `numpy.asarray(X)`, also for a PyTorch or other DLPack array on any device."""
    return X if type(X) is np.ndarray else np.asarray(import_dlpack(X))


def validate_array(
    X: MatrixLike, name: str, copy: bool = False, first_row: int = 0
) -> NumericArray:
    """Return `X` as a finite, C-ordered 2-D array, in its own dtype if kernels can read that.

    Errors call it `name`, and number its rows from `first_row`.
    """
    original = as_array(X)
    check_shape(original.shape, name)
    dtype = original.dtype
    if dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers, got dtype {dtype.name}.")
    try:
        array = np.asarray(
            original,
            dtype if dtype in KERNEL_DTYPES else _PROMOTED_DTYPES.get(dtype, np.float64),
            order="C",
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None
    if not array.flags.aligned:
        array = array.copy()
    copy = copy and (array is original or np.may_share_memory(array, original))
    if array.dtype.kind != "f":
        return array.copy() if copy else array
    values = array.ravel()
    copied = np.empty(array.size if copy else 0, array.dtype)
    if not is_all_finite(values, copied):
        row, column = divmod(int(np.isfinite(values).argmin()), array.shape[1])
        raise make_non_finite_error(array[row, column], first_row + row, column, name)
    return copied.reshape(array.shape) if copy else array


def validate_dense_batch(X: MatrixLike, n_features: int, name: str) -> NumericArray:
    """Return queries or new rows, which may be sparse, as an array for a dense index."""
    array = validate_array(X.toarray() if is_sparse(X) else X, name)
    check_n_features(array.shape, n_features, name)
    return array


def is_sparse(X: object) -> TypeGuard[SparseMatrix]:
    """Test for a sparse matrix without importing SciPy, which is slow."""
    return hasattr(type(X), "tocsr")


def check_shape(shape: tuple[int, ...], name: str) -> None:
    """Raise ValueError unless `shape` is 2-D and not empty."""
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be 2-D, got shape {shape}. Reshape your data: reshape(1, -1) makes one "
            "row, and reshape(-1, 1) one column."
        )
    if 0 in shape:
        axis_name = "columns" if shape[0] else "rows"
        raise ValueError(f"{name} is empty: it has no {axis_name} (shape {shape}).")


def check_n_features(shape: tuple[int, ...], n_features: int, name: str) -> None:
    """Raise ValueError unless `shape` has `n_features` columns."""
    if shape[1] != n_features:
        raise ValueError(f"{name} has {shape[1]} columns, but the index has {n_features}.")


def make_non_finite_error(value: float, row: int, column: int, name: str) -> ValueError:
    """Return the error for a NaN or infinite `value` at `name[row, column]`."""
    return ValueError(
        f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} at row {row}, column {column} "
        "(counting from 0). Remove the row or fill in the value."
    )


def check_type(value: object, name: str, *classes: type) -> None:
    """Raise ValueError unless `value` is an instance of one of `classes`."""
    if not isinstance(value, classes):
        expected = " or ".join(cls.__name__ for cls in classes)
        raise ValueError(f"{name} must be {expected}, got {type(value).__name__}.")


def check_array(
    array: object,
    name: str,
    shape: Shape | None,
    dtype: type | str | None = None,
    *,
    finite: bool = True,
) -> NumericArray:
    """Return `array` if it is an ndarray of `shape` and `dtype`, or raise ValueError.

    `dtype` is a NumPy scalar type, which may be abstract, or a string of kind codes such as "iu".
    """
    if not isinstance(array, np.ndarray):
        raise ValueError(f"{name} must be ndarray, got {type(array).__name__}.")
    if shape is not None:
        check_dimensions(array.shape, name, shape)
    kind = array.dtype.kind
    if isinstance(dtype, str):
        is_expected_dtype = kind in dtype
    else:  # NumPy derives timedelta64 from signedinteger.
        is_expected_dtype = dtype is None or (np.issubdtype(array.dtype, dtype) and kind != "m")
    if not is_expected_dtype:
        expected = getattr(dtype, "__name__", f"kind {dtype!r}")
        raise ValueError(f"{name} must have dtype {expected}, got {array.dtype}.")
    # The extremes reveal NaN and infinity without a mask as large as the array.
    if finite and kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def check_dimensions(actual: tuple[int, ...], name: str, expected: Shape) -> None:
    """Raise ValueError unless the shape `actual` matches `expected`."""
    if len(actual) != len(expected) or any(
        required not in (None, length) for required, length in zip(expected, actual, strict=True)
    ):
        pattern = str(expected).replace("None", "any")
        raise ValueError(f"{name} must have shape {pattern}, got {actual}.")


def check_indices(
    array: ArrayLike | None, name: str, limit: int, shape: Shape | None = (None,)
) -> None:
    """Raise ValueError unless `array` holds integers in [0, `limit`)."""
    indices = check_array(array, name, shape, "iu")
    if indices.size and not 0 <= indices.min() <= indices.max() < limit:
        raise ValueError(
            f"{name} must be in [0, {limit}), got min={indices.min()}, max={indices.max()}."
        )
