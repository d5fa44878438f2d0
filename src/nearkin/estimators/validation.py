"""Validation of estimators' input. `Index` finds NaN and infinity among the rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from nearkin.core.array_types import Float64Array, LabelArray, MatrixLike, NumericArray, ObjectArray
from nearkin.core.validation import check_n_features
from nearkin.estimators.base import Estimator
from nearkin.search.sources import Reader, StreamedRows, is_reader

_GRAPH_FORMATS = ("csr", "csc", "coo", "lil")


class ValidatedInput(NamedTuple):
    """Training rows, as a 2-D array, CSR matrix or `StreamedRows`, and their column names."""

    rows: Any
    feature_names: ObjectArray | None

    @property
    def n_features(self) -> int:
        return int(self.rows.shape[1])


def validate_training_input(
    estimator: BaseEstimator, X: MatrixLike, *, accept_sparse: bool = False
) -> ValidatedInput:
    """Validate `X` for `fit`. `estimator` is unchanged, and only named in errors."""
    _check_graph_format(estimator, X, accept_sparse)
    if converted := _convert_numeric_input(X, accept_sparse):
        rows, names = converted
        return ValidatedInput(rows, np.array(names, object) if names else None)
    recorder = BaseEstimator()  # scikit-learn gives feature names only by setting an attribute.
    validate_data(recorder, X, skip_check_array=True)
    rows = check_array(
        X,
        accept_sparse=accept_sparse and "csr",
        ensure_all_finite=False,
        estimator=estimator,
        input_name="X",
    )
    return ValidatedInput(rows, getattr(recorder, "feature_names_in_", None))


def validate_streamed_input(X: np.memmap | Reader | StreamedRows) -> ValidatedInput:
    """Validate a memory map or a reader for `fit`, without loading its rows."""
    names = getattr(X, "columns", None)
    return ValidatedInput(
        StreamedRows.from_input(X), None if names is None else np.array(names, object)
    )


def validate_queries(
    estimator: Estimator[Any], X: MatrixLike | Reader, *, accept_sparse: bool = False
) -> Any:
    """Return `X` as a 2-D array or CSR matrix, if it has the features that `estimator` has."""
    state = estimator._get_state()
    expected_names = [] if state.feature_names_in is None else list(state.feature_names_in)
    if converted := _convert_numeric_input(X, accept_sparse):
        rows, names = converted
        if rows.shape[1] == state.n_features_in and names == expected_names:
            return rows
    if is_reader(X):
        return _read_queries(X, state.n_features_in, expected_names)
    _check_graph_format(estimator, X, accept_sparse)
    return validate_data(
        estimator, X, reset=False, accept_sparse=accept_sparse and "csr", ensure_all_finite=False
    )


def _read_queries(reader: Reader, n_features: int, expected_names: list[str]) -> NumericArray:
    names = list(getattr(reader, "columns", expected_names))
    if expected_names and names != expected_names:
        raise ValueError(
            f"The reader has the columns {names}, but the model was fitted on {expected_names}."
        )
    rows = StreamedRows.from_input(reader)
    check_n_features(rows.shape, n_features, "The reader")
    return np.asarray(rows)


def _convert_numeric_input(X: Any, accept_sparse: bool) -> tuple[Any, list[str]] | None:
    """Return the values and column names of `X`, or None if scikit-learn must convert it.

    This fast path exists because scikit-learn's checks take longer than a small search.
    """
    names = []
    if type(X) in (np.ndarray, list):
        X = np.asarray(X)
    elif hasattr(X, "to_numpy") and hasattr(X, "columns"):
        names = list(X.columns)
        if set(map(type, names)) != {str} or len(set(names)) < len(names):
            return None
        if hasattr(X, "iloc") and hasattr(X.dtypes.iloc[0], "fill_value"):  # Sparse, in pandas.
            return None
        X = X.to_numpy()
    elif not (accept_sparse and issparse(X) and X.format == "csr"):
        return None
    return (X, names) if X.ndim == 2 and X.dtype.kind in "fiub" and 0 not in X.shape else None


def as_numeric_array(X: MatrixLike, *, allow_nd: bool = False) -> NumericArray:
    """Convert `X` as scikit-learn's `check_array` does, without the test for finite values."""
    if converted := _convert_numeric_input(X, accept_sparse=False):
        return converted[0]
    return check_array(X, ensure_all_finite=False, allow_nd=allow_nd)


def _check_graph_format(estimator: BaseEstimator, X: object, accept_sparse: bool) -> None:
    if not (accept_sparse and issparse(X) and getattr(estimator, "metric", None) == "precomputed"):
        return
    if (sparse_format := getattr(X, "format", None)) not in _GRAPH_FORMATS:
        raise TypeError(
            f"A sparse {sparse_format} matrix of distances is not supported due to its handling "
            "of explicit zeros. Build it as csr, csc, coo or lil."
        )


def validate_targets(y: ArrayLike | None, n_samples: int, *, numeric: bool = False) -> LabelArray:
    """Return labels, or float64 if `numeric`, of shape (n_samples,) or (n_samples, n_outputs)."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    dtype = np.float64 if numeric else None
    if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "fiubU" and len(y):
        targets = np.asarray(y, dtype)
    else:
        targets = check_array(
            y, ensure_2d=False, dtype=dtype, ensure_all_finite=False, input_name="y"
        )
    if len(targets) != n_samples:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_samples:,} and {len(targets):,}. "
            "Give one target for each row."
        )
    if targets.dtype.kind == "f" or (targets.dtype == object and not is_all_strings(targets)):
        is_valid = np.isfinite if targets.dtype.kind == "f" else np.vectorize(_is_valid_label)
        if not (valid_mask := is_valid(targets)).all():
            position = np.argwhere(~valid_mask)[0]
            value = targets[tuple(position)]
            name = {"nan": "NaN", "inf": "infinity", "-inf": "infinity"}.get(str(value), value)
            raise ValueError(
                f"Input y contains {name} in row {position[0]}. Correct or drop the row."
            )
    return targets


def is_all_strings(values: NDArray[np.object_]) -> bool:
    """Return whether every element is a `str`."""
    return set(map(type, values.flat)) == {str}


def _is_valid_label(value: object) -> bool:
    equals_itself = value == value  # NaN gives False, and pandas' NA gives NA.
    return value is not None and (equals_itself is True or equals_itself is np.True_)


def validate_sample_weight(
    sample_weight: ArrayLike | None,
    n_samples: int,
    *,
    allow_negative: bool = False,
    allow_all_zero: bool = False,
) -> Float64Array | None:
    """Return a finite float64 copy of shape (n_samples,), or None if `sample_weight` is None."""
    if sample_weight is None:
        return None
    weights = np.array(np.asarray(sample_weight), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Give one weight for each of the "
            f"{n_samples:,} rows."
        )
    for row in np.flatnonzero(~np.isfinite(weights) | ((weights < 0) & (not allow_negative)))[:1]:
        requirement = "finite" if allow_negative else "finite and not negative"
        raise ValueError(f"sample_weight is {weights[row]} in row {row}. It must be {requirement}.")
    if not (allow_all_zero or weights.any()):
        raise ValueError("Every sample_weight is zero. Give some rows a weight above 0.")
    return weights
