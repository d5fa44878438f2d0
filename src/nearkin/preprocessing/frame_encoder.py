"""Encoding of a table as numeric features, and the mapping from features back to columns."""

__lazy_modules__ = ["nearkin.preprocessing.embedded_columns"]

import zlib
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Annotated, Self, cast

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import (
    BoolArray,
    Float32Array,
    Float64Array,
    FloatArray,
    Int64Array,
    LabelArray,
    MatrixLike,
    ObjectArray,
)
from nearkin.core.column_types import (
    DEFAULT_COLUMN_OPTIONS,
    EMBEDDED_TYPES,
    ColumnOptions,
    DeclaredType,
)
from nearkin.core.errors import Parameter, ParameterError, warn_at_caller
from nearkin.core.formatting import quote_value, quote_values
from nearkin.core.stored_classes import StoredObject, stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_dimensions
from nearkin.preprocessing.column_encoders import (
    ENCODER_CLASSES,
    ColumnEncoder,
    DecodedValue,
    NumericEncoder,
)
from nearkin.preprocessing.conversion import ColumnValues
from nearkin.preprocessing.embedded_columns import create_embedded_column
from nearkin.preprocessing.frame_adapter import ColumnReader, RawColumns
from nearkin.preprocessing.frame_profile import FrameColumnProfile
from nearkin.preprocessing.free_text import are_image_paths, select_encoders
from nearkin.preprocessing.migrations import migrate_frame_encoder_to_format_2
from nearkin.preprocessing.schema import (
    InferredType,
    describe_unused_column,
    infer_column_types,
    make_no_features_error,
    sample_present_text,
)


@stored_class("FrameEncoder", migrations={2: migrate_frame_encoder_to_format_2})
class FrameEncoder(StoredObject):
    """Encodes an array or any data frame as finite, unscaled features.

    The first features are the values of the number, boolean, date and time columns, in order.
    The derived features follow, column by column. Identifier and empty columns give none, and `fit`
    warns about each.

    Parameters
    ----------
    options : ColumnOptions, optional
        The column types and the encoders of text and images that `fit` does not infer.

    Attributes
    ----------
    columns_ : tuple of ColumnEncoder
        The encoder of each column, with the column's `name` and `kind`.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_columns,) or None
        The column names, if the training table had any.
    sources_ : ndarray of shape (n_features,)
        The index of the column that each feature comes from.
    roles_ : ndarray of shape (n_features,)
        The role of each feature. "value" is a number, a boolean or seconds since midnight, and
        "time" is seconds since 1970, both with the median for a missing value, which "empty"
        indicates. "cycle" is the cosine or sine of the time of day, week or year. "level" indicates
        one of the 64 most frequent levels, and "other" any rarer or unseen one, which "rarity" then
        distinguishes. "embedding" is a coordinate of the unit vector of a text or an image.

    Examples
    --------
    >>> encoder = FrameEncoder().fit([[1.5, "red"], [None, "blue"], [1.5, "red"]])
    >>> encoder.roles_.tolist()
    ['value', 'empty', 'level', 'level', 'other']
    >>> encoder.transform([[2, "green"]])
    array([[2., 0., 0., 0., 1.]])
    """

    columns_: Annotated[tuple[ColumnEncoder, ...], Stored("columns_")] = ()
    n_features_in_: Annotated[int, Stored("n_features_in_")] = 0
    feature_names_in_: Annotated[
        ObjectArray | None, Stored("feature_names_in_", shape=("n_features_in_",), optional=True)
    ] = None
    options = DEFAULT_COLUMN_OPTIONS  # Not stored.

    def __init__(self, options: ColumnOptions = DEFAULT_COLUMN_OPTIONS) -> None:
        self.options = options

    @property
    def sources_(self) -> Int64Array:
        return np.array([column_index for column_index, _ in self._iter_features()])

    @property
    def roles_(self) -> NDArray[np.str_]:
        return np.array([role for _, role in self._iter_features()])

    def fit(self, X: MatrixLike) -> Self:
        self.fit_read(X)
        return self

    def transform(self, X: MatrixLike) -> Float64Array:
        return self.encode_columns(self.read_columns(X))

    def fit_transform(self, X: MatrixLike) -> Float64Array:
        return self.encode_columns(self.fit_read(X))

    def fit_read(
        self,
        X: MatrixLike,
        *,
        warn_unused: bool = True,
        read_targets: Callable[[int], LabelArray] | None = None,
        n_jobs: int | None = None,
    ) -> RawColumns:
        """Infer the column types, fit their encoders, and return a copy of the raw values.

        `read_targets` takes the row count. It is called only if a column may be a row counter.
        `n_jobs` is that of any pretrained encoder.
        """
        reader = ColumnReader(X)
        column_indices = range(reader.n_columns)
        names = reader.column_names or [f"x{index}" for index in column_indices]
        if isinstance(reader.sequence_name, str) and reader.sequence_name:
            names = [reader.sequence_name]
        values = [reader.read_column(index) for index in column_indices]
        profiles = [
            FrameColumnProfile(names[index], values[index], reader.has_categorical_dtype(index))
            for index in column_indices
        ]
        declared_types = _resolve_declared_types(self.options, names)
        all_declared_types = declared_types
        if reader.is_sequence and not declared_types:
            is_image = are_image_paths(sample_present_text(profiles[0]))
            all_declared_types = {names[0]: "image" if is_image else "text"}
        inferred_types = infer_column_types(
            profiles, read_targets and partial(read_targets, reader.n_rows), all_declared_types
        )
        options = replace(self.options, column_types=declared_types)
        columns = _create_columns(profiles, inferred_types, options, n_jobs)
        if not any(column.is_used for column in columns):
            raise make_no_features_error((column.name, column.kind) for column in columns)
        raw_columns = _convert_columns(reader, columns, column_indices, values.__getitem__)
        self.columns_ = tuple(
            column.fit_statistics(raw_values)
            for column, raw_values in _iter_columns(columns, raw_columns)
        )
        for column, inferred in zip(columns, inferred_types, strict=True):
            if warn_unused and not column.is_used:
                warn_at_caller(describe_unused_column(column.name, inferred))
        self.n_features_in_ = len(columns)
        self.feature_names_in_ = np.array(names, dtype=object) if reader.column_names else None
        return raw_columns

    def refit(self, raw_columns: RawColumns) -> Self:
        """Return a new encoder with the same column types, and the statistics of `raw_columns`."""
        for column, raw_values in self.iter_columns(raw_columns):
            if column.kind == "empty" and any(raw_values):
                warn_at_caller(
                    f"The column {quote_value(column.name)} is not used: it was empty in the first "
                    "fit. To use its values, fit the model again on all rows."
                )
        encoder = copy(self)
        encoder.columns_ = tuple(
            column.fit_statistics(raw_values)
            for column, raw_values in self.iter_columns(raw_columns)
        )
        return encoder

    def find_unrepresented_rows(self, raw_columns: RawColumns) -> BoolArray:
        """Return a mask of the rows with an unseen level, or a missing value that has no flag."""
        is_unrepresented = np.zeros(raw_columns.n_rows, bool)
        has_missing = np.isnan(raw_columns.numeric_values).any()
        for column, raw_values in self.iter_columns(raw_columns):
            if has_missing or not column.is_numeric:
                is_unrepresented |= column.find_unrepresented_values(raw_values)
        return is_unrepresented

    def can_represent(self, raw_columns: RawColumns) -> bool:
        """Return whether the encoder has every level and missing-value flag that the rows need."""
        return not self.find_unrepresented_rows(raw_columns).any()

    def read_columns(self, X: MatrixLike) -> RawColumns:
        """Return a copy of the raw values. Columns are matched by name if both tables have any."""
        reader = ColumnReader(X, preserve_dtypes=False)
        column_indices = self._match_columns(reader)
        return _convert_columns(reader, self.columns_, column_indices, reader.read_column)

    def encode_columns(self, raw_columns: RawColumns, *, embed: bool = True) -> Float64Array:
        """Return the features, shape (n_rows, n_features). Embeddings are 0 unless `embed`."""
        fill_values = [
            column.fill_value for column in self.columns_ if isinstance(column, NumericEncoder)
        ]
        derived_counts = [len(column.derived_roles) for column in self.columns_]
        offset = len(fill_values)
        features = np.zeros((raw_columns.n_rows, offset + sum(derived_counts)))
        features[:, :offset] = raw_columns.numeric_values
        np.copyto(features[:, :offset], fill_values, where=np.isnan(raw_columns.numeric_values))
        pairs = self.iter_columns(raw_columns)
        for index, (column, raw_values) in enumerate(pairs):
            if derived_count := derived_counts[index]:
                out = features[:, offset : offset + derived_count]
                column.write_derived_features(raw_values, out)
                if embed and column.is_embedded:
                    out[:, : column.embedding_size] = self.embed_column(raw_columns, index)
                offset += derived_count
        return features

    def embed_column(self, raw_columns: RawColumns, column_index: int) -> Float32Array:
        """Return the embeddings of a text or image column, shape (n_rows, embedding_size)."""
        column = self.columns_[column_index]
        if not column.stores_embeddings:
            return column.compute_embeddings(self.get_raw_values(raw_columns, column_index))
        assert raw_columns.embeddings is not None
        offset = _count_stored_features(self.columns_[:column_index])
        return raw_columns.embeddings[:, offset : offset + column.embedding_size]

    def append_checksums(self, values: Float64Array, raw_columns: RawColumns) -> Float64Array:
        """Return `values` with a checksum of each text and image column, for finding copies.

        Like a measurement, and unlike a level, a whole text is unlikely to recur by chance.
        """
        checksums = [
            [zlib.crc32(text.encode(errors="replace")) for text in raw_values.tolist()]
            for column, raw_values in self.iter_columns(raw_columns)
            if column.is_embedded
        ]
        return np.column_stack([values, *checksums]) if checksums else values

    def get_embedding_options(self) -> ColumnOptions:
        """Return the options that give the same text and image columns, with the same encoders."""
        columns = [column for column in self.columns_ if column.is_embedded]
        encoder_names = {column.kind: column.encoder_name for column in columns}
        column_types = {column.name: cast(DeclaredType, column.kind) for column in columns}
        return ColumnOptions(
            column_types or None, encoder_names.get("text"), encoder_names.get("image")
        )

    def get_raw_values(self, raw_columns: RawColumns, column_index: int) -> ColumnValues:
        """Return the raw values of one column, shape (n_rows,)."""
        return next(islice(self.iter_columns(raw_columns), column_index, None))[1]

    def sum_by_column(self, feature_values: FloatArray) -> Float64Array:
        """Sum the last axis by source column, from (..., n_features) to (..., n_columns)."""
        sums = np.zeros((*feature_values.shape[:-1], self.n_features_in_))
        np.add.at(sums.T, self.sources_, feature_values.T)
        return sums

    def iter_columns(self, raw_columns: RawColumns) -> Iterator[tuple[ColumnEncoder, ColumnValues]]:
        """Yield each column's encoder with its raw values, shape (n_rows,)."""
        return _iter_columns(self.columns_, raw_columns)

    def decode_row(self, raw_columns: RawColumns, row_index: int) -> dict[str, DecodedValue]:
        """Return one row's original values by column name, with None for a missing value."""
        numbers = iter(raw_columns.numeric_values[row_index].tolist())
        texts = iter(raw_columns.text_values[row_index].tolist())
        return {
            column.name: column.decode_value(next(numbers if column.is_numeric else texts))
            for column in self.columns_
        }

    def check_raw_columns(self, raw_columns: RawColumns) -> None:
        """Raise ValueError unless stored `raw_columns` have the columns of this encoder."""
        numeric_count = sum(column.is_numeric for column in self.columns_)
        text_count = len(self.columns_) - numeric_count
        check_dimensions(raw_columns.numeric_values.shape, "numbers", (None, numeric_count))
        check_dimensions(raw_columns.text_values.shape, "texts", (raw_columns.n_rows, text_count))
        embeddings = raw_columns.embeddings
        shape = (raw_columns.n_rows, 0) if embeddings is None else embeddings.shape
        check_dimensions(shape, "embeddings", (None, _count_stored_features(self.columns_)))

    def check_consistency(self) -> None:
        if self.n_features_in_ != len(self.columns_):
            raise ValueError(
                f"n_features_in_ must be {len(self.columns_)}, got {self.n_features_in_}."
            )

    def _iter_features(self) -> Iterator[tuple[int, str]]:
        """Yield the column index and the role of each feature."""
        for column_index, column in enumerate(self.columns_):
            if column.is_numeric:
                yield column_index, column.value_role
        for column_index, column in enumerate(self.columns_):
            for role in column.derived_roles:
                yield column_index, role

    def _match_columns(self, reader: ColumnReader) -> Sequence[int | None]:
        """Return each column's index in `reader`, or None for an unused column that is absent."""
        if reader.column_names and self.feature_names_in_ is not None:
            indices_by_name = {name: index for index, name in enumerate(reader.column_names)}
            missing_names = [
                f'"{column.name}"'
                for column in self.columns_
                if column.is_used and column.name not in indices_by_name
            ]
            if missing_names:
                raise ValueError(
                    f"X lacks columns that the model was fitted on: {', '.join(missing_names)}. "
                    "Add them, with missing values where the value is unknown."
                )
            column_indices = [indices_by_name.pop(column.name, None) for column in self.columns_]
            if indices_by_name:
                warn_at_caller(
                    "X has columns that are not used, because the model was not fitted on them: "
                    f"{quote_values([*indices_by_name])}."
                )
            return column_indices
        if reader.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {reader.n_columns} features, but nearkin is expecting "
                f"{self.n_features_in_} features as input."
            )
        return range(self.n_features_in_)


def _resolve_declared_types(options: ColumnOptions, names: list[str]) -> dict[str, DeclaredType]:
    """Return `options.column_types` by column name. Raise ValueError for an unknown column."""
    declared_types = {}
    for key, column_type in (options.column_types or {}).items():
        name = names[key] if not isinstance(key, str) and key in range(len(names)) else key
        if not isinstance(name, str) or name not in names:
            raise ParameterError(
                Parameter("column_types"),
                f" has the column {key!r:.60}, but X has only {quote_values(names)}.",
            )
        declared_types[name] = column_type
    return declared_types


def _create_columns(
    profiles: list[FrameColumnProfile],
    inferred_types: list[InferredType],
    options: ColumnOptions,
    n_jobs: int | None,
) -> list[ColumnEncoder]:
    """Validate each column's values, and return its encoder, without statistics."""
    pairs = [*zip(profiles, inferred_types, strict=True)]
    for profile, inferred in pairs:
        profile.validate_values(inferred)
    options = select_encoders(
        options,
        {
            profile.name: (inferred.column_type, sample_present_text(profile))
            for profile, inferred in pairs
            if inferred.column_type in EMBEDDED_TYPES
        },
        warn_at_caller,
    )
    return [
        create_embedded_column(profile.name, inferred.column_type, options, n_jobs)
        if inferred.column_type in EMBEDDED_TYPES
        else ENCODER_CLASSES[inferred.column_type].from_profile(profile)
        for profile, inferred in pairs
    ]


def _count_stored_features(columns: Sequence[ColumnEncoder]) -> int:
    return sum(column.embedding_size for column in columns if column.stores_embeddings)


def _iter_columns(
    columns: Sequence[ColumnEncoder], raw_columns: RawColumns
) -> Iterator[tuple[ColumnEncoder, ColumnValues]]:
    numbers = iter(raw_columns.numeric_values.T)
    texts = iter(raw_columns.text_values.T)
    return ((column, next(numbers if column.is_numeric else texts)) for column in columns)


def _convert_columns(
    reader: ColumnReader,
    columns: Sequence[ColumnEncoder],
    column_indices: Sequence[int | None],
    read_column: Callable[[int], ColumnValues],
) -> RawColumns:
    """Convert the input's columns at `column_indices`, where None marks an absent text column."""
    pairs = [*zip(columns, column_indices, strict=True)]
    numeric_pairs = [
        (column, index) for column, index in pairs if column.is_numeric and index is not None
    ]
    text_pairs = [(column, index) for column, index in pairs if not column.is_numeric]
    numeric_values = None
    if all(column.is_castable for column, _ in numeric_pairs):
        numeric_values = reader.cast_to_float([index for _, index in numeric_pairs])
    if numeric_values is None:
        numeric_values = np.empty((reader.n_rows, len(numeric_pairs)), order="F")
        for out, (column, index) in zip(numeric_values.T, numeric_pairs, strict=True):
            out[:] = column.convert_values(read_column(index))
    text_values = np.full((reader.n_rows, len(text_pairs)), "", dtype=object)
    for out, (column, text_index) in zip(text_values.T, text_pairs, strict=True):
        if text_index is not None:
            out[:] = column.convert_values(read_column(text_index))
    if (is_infinite := np.isinf(numeric_values)).any():
        row_index, numeric_index = np.argwhere(is_infinite)[0]
        raise ValueError(
            f'Row {row_index}, column "{numeric_pairs[numeric_index][0].name}" holds infinity. '
            "Replace it with a finite number or a missing value."
        )
    embeddings = [
        column.compute_embeddings(raw_values)
        for (column, _), raw_values in zip(text_pairs, text_values.T, strict=True)
        if column.stores_embeddings
    ]
    return RawColumns(numeric_values, text_values, np.hstack(embeddings) if embeddings else None)
