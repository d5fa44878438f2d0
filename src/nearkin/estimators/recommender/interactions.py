"""Conversion of a frame of interactions to a sparse user-item matrix."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.typing import IntoDataFrame
from scipy.sparse import csr_array

from nearkin.core.array_types import BoolArray, Float64Array, Int32Array, Int64Array, LabelArray
from nearkin.core.errors import Parameter, ParameterError, warn_at_caller
from nearkin.core.formatting import quote_value, quote_values
from nearkin.estimators.recommender.ratings import (
    find_like_threshold,
    is_rating_candidate,
    is_rating_name,
)


@dataclass(frozen=True, eq=False)
class Interactions:
    """The sorted user and item ids, and the weight of each pair."""

    users: LabelArray
    items: LabelArray
    user_items: csr_array  # In [0, 1]. A stored 0 is an item that the user has but did not like.


def read_interactions(
    native_frame: IntoDataFrame, user: str, item: str, value: str | None
) -> Interactions:
    """Read the columns named `user`, `item` and `value`. `value` defaults to any ratings."""
    frame = nw.from_native(native_frame, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            f"frame must be a pandas or Polars data frame, got {type(native_frame).__name__}."
        )
    if len({user, item, value}) < 3:
        raise ValueError(
            "user, item and value must each name a different column, got "
            f"user={user!r}, item={item!r}, value={value!r}."
        )
    if len(frame) == 0:
        raise ValueError("frame has no rows. Pass one row for each interaction.")
    users, user_indices = _factorize_ids(_read_column(frame, user), user)
    items, item_indices = _factorize_ids(_read_column(frame, item), item)
    coordinates = user_indices.astype(np.int32), item_indices.astype(np.int32)
    shape = len(users), len(items)
    other_names = [name for name in frame.columns if name not in (user, item)]
    value_name = _find_rating_column(frame, other_names) if value is None else value
    if value_name is None:
        user_items = csr_array((np.ones(len(frame)), coordinates), shape=shape)
        user_items.data = np.ones(user_items.nnz)
    else:
        user_items = _build_weighted_matrix(frame, value_name, coordinates, shape, value is None)
    if unused_names := [name for name in other_names if name != value_name]:
        remedy = (" To use one as ratings or counts, pass ", Parameter("value"), ".")
        warn_at_caller(
            f"These columns are not used: {quote_values(unused_names)}.",
            *(remedy if value_name is None else ()),
        )
    return Interactions(users, items, user_items)


def find_id_index(query_id: Any, sorted_ids: LabelArray) -> int | None:
    """Return the index of `query_id`, or None. 7 equals "7", because forms and files mix them."""
    with suppress(ValueError, TypeError, OverflowError):
        if sorted_ids.dtype == object and isinstance(sorted_ids[0], str):
            query_id = str(query_id)
        elif isinstance(query_id, str):
            query_id = sorted_ids.dtype.type(query_id)
        index = int(sorted_ids.searchsorted(query_id))
        if index < len(sorted_ids) and sorted_ids[index] == query_id:
            return index
    return None


def _find_rating_column(frame: nw.DataFrame[Any], names: list[str]) -> str | None:
    """Return the one column of ratings among `names`, if any. Text such as "PG-13" is not one."""
    rating_names = []
    for name in filter(is_rating_candidate, names):
        column = frame.get_column(name)
        try:
            values = _as_floats(column)
        except ValueError:
            if is_rating_name(name) and _is_mostly_numeric(column):
                raise
        else:
            if find_like_threshold(name, values) is not None:
                rating_names.append(name)
    if len(rating_names) > 1:
        raise ParameterError(
            f"Each of the columns {quote_values(rating_names)} could hold the ratings. Name one "
            "with ",
            Parameter("value"),
            ".",
        )
    return rating_names[0] if rating_names else None


def _is_mostly_numeric(column: nw.Series[Any]) -> bool:
    texts = column.drop_nulls().cast(nw.String)
    return 2 * texts.str.contains(r"^\s*-?\d+(?:\.\d+)?\s*$").sum() > len(texts)


def _build_weighted_matrix(
    frame: nw.DataFrame[Any],
    name: str,
    coordinates: tuple[Int32Array, Int32Array],
    shape: tuple[int, int],
    is_default_column: bool,
) -> csr_array:
    """Return the weight of each pair, from the column `name` of ratings or of counts."""
    values = _as_floats(_get_column(frame, name))
    threshold = find_like_threshold(name, values)
    is_missing = np.isnan(values)
    if threshold is None:
        _check_rows(is_missing, name)
        matrix = csr_array((values, coordinates), shape=shape)
        matrix.data = _normalize_by_rank(matrix.data, 0, name)
        return matrix
    # Three ratings of one star are not three stars, so a repeated pair has its lowest rating.
    pair_keys = np.ravel_multi_index(coordinates, shape)
    order = pair_keys.argsort()
    starts = np.flatnonzero(np.diff(pair_keys[order], prepend=-1))
    ratings = np.fmin.reduceat(values[order], starts)
    weights = _normalize_by_rank(ratings, threshold, name)
    if is_missing.any():
        weights[np.isnan(ratings)] = np.median(weights[weights > 0])
        warn_at_caller(
            f"Column {quote_value(name)} is empty in {is_missing.sum():,} of {len(values):,} rows. "
            "An item that a user has but did not rate counts as a like of median weight."
        )
    if is_default_column or not is_rating_name(name):
        warn_at_caller(
            f"Column {quote_value(name)} is used as ratings: a value above {threshold:g} is a "
            "like, and any other is not."
        )
    rows = order[starts]
    return csr_array((weights, (coordinates[0][rows], coordinates[1][rows])), shape=shape)


def _get_column(frame: nw.DataFrame[Any], name: str) -> nw.Series[Any]:
    if name not in frame.columns:
        raise ValueError(f"frame has no column {name!r}. Choose from {frame.columns}.")
    return frame.get_column(name)


def _read_column(frame: nw.DataFrame[Any], name: str) -> LabelArray:
    """Return the values of a column, which must exist and have no missing or infinite value."""
    column = _get_column(frame, name)
    is_invalid = column.is_null().to_numpy().astype(bool)
    if column.dtype.is_float():
        is_invalid |= ~column.is_finite().fill_null(False).to_numpy().astype(bool)
    _check_rows(is_invalid, name)
    return column.to_numpy()


def _check_rows(is_invalid: BoolArray, name: str) -> None:
    if is_invalid.any():
        raise ValueError(
            f"Column {name!r} is empty or infinite in row {is_invalid.argmax():,}. "
            "Fill in the value or drop the row."
        )


def _factorize_ids(ids: LabelArray, column_name: str) -> tuple[LabelArray, Int64Array]:
    """Return the sorted distinct ids, and the index of each row's id among them."""
    if ids.dtype.kind in "iu" and int(ids.max()) - int(ids.min()) < 4 * len(ids):
        # Integers in a small range are counted, which is faster than sorting them.
        offsets = (ids - ids.min()).view(f"u{ids.itemsize}").astype(np.intp)
        is_present = np.bincount(offsets) > 0
        distinct_ids = ids.min() + np.flatnonzero(is_present).astype(ids.dtype)
        return distinct_ids, (is_present.cumsum() - 1)[offsets]
    if ids.dtype.kind not in "OUT":
        return np.unique(ids, return_inverse=True)
    # Sorting only the distinct strings is many times faster than sorting all of them.
    id_list = ids.tolist()
    try:
        index_by_id = {label: index for index, label in enumerate(sorted(set(id_list)))}
    except TypeError as error:
        raise TypeError(
            f"Column {column_name!r} must hold only text or only numbers: {error}."
        ) from None
    distinct_ids = np.fromiter(index_by_id, object, len(index_by_id))
    return distinct_ids, np.fromiter(map(index_by_id.__getitem__, id_list), np.intp, len(id_list))


def _as_floats(column: nw.Series[Any]) -> Float64Array:
    """Return the values of `column`, with NaN for a missing one. None may be infinite."""
    is_present = ~column.is_null().to_numpy().astype(bool)
    floats = np.full(len(column), np.nan)
    try:
        floats[is_present] = column.drop_nulls().to_numpy().astype(np.float64)
    except (ValueError, TypeError) as error:
        raise ValueError(f"Column {column.name!r} must hold numbers: {error}.") from None
    _check_rows(np.isinf(floats), column.name)
    return floats


def _normalize_by_rank(values: Float64Array, threshold: float, column_name: str) -> Float64Array:
    """Replace values above `threshold` by their midranks, scaled to (0, 1], and the others by 0.

    Ratings, play counts and prices then share one scale, on which no outlier dominates.
    """
    is_like = values > threshold
    if not is_like.any():
        raise ValueError(
            f"Column {column_name!r} has no value above {threshold:g}, and only such a value "
            "counts as a like. Rescale the column or leave it out."
        )
    is_positive = values > 0
    _, level_indices, level_counts = np.unique(
        values[is_positive], return_inverse=True, return_counts=True
    )
    midranks = level_counts.cumsum() - level_counts / 2
    weights = np.zeros(len(values))
    weights[is_positive] = midranks[level_indices] / midranks[-1]
    return weights * is_like
