"""A reader that loads the rows of a Parquet file on demand, for out-of-core search."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Annotated

import polars as pl

from nearkin.core.array_types import FloatArray
from nearkin.core.fork import check_polars_threads
from nearkin.core.stored_classes import StoredObject, stored_class
from nearkin.core.stored_fields import Stored


@stored_class("ParquetReader")
class ParquetReader(StoredObject):
    """A Parquet file as the input of an `Index` or of an estimator's `fit`.

    The rows stay in the file, which must not change while it is in use.

    Parameters
    ----------
    path : str or path-like
        The Parquet file.
    columns : sequence of str, optional
        The numeric or boolean columns to read, in order. By default, every column.

    Attributes
    ----------
    path : pathlib.Path
        The absolute path of the file.
    columns : list of str
        The names of the features.

    Raises
    ------
    ValueError
        If the file is not Parquet, or a column is absent or not numeric.
    RuntimeError
        On any read in a forked child of a process that has used Polars, whose threads do not
        survive `fork`.

    Examples
    --------
    >>> import tempfile
    >>> import polars as pl
    >>> from nearkin import Index, ParquetReader
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = f"{directory}/rows.parquet"
    ...     pl.DataFrame({"x": [0, 5, 9], "name": ["a", "b", "c"]}).write_parquet(path)
    ...     Index(ParquetReader(path, ["x"])).search([[6]], 2).indices
    array([[1, 2]])
    """

    path: Annotated[Path, Stored("path")]
    columns: Annotated[list[str], Stored("columns")]
    _size_and_mtime: Annotated[tuple[int, int], Stored("_stamp")]
    _column_indices: Annotated[list[int], Stored("_places")]
    _dtype: Annotated[type[pl.DataType], Stored("_type")]

    def __init__(self, path: str | PathLike[str], columns: Sequence[str] | None = None) -> None:
        self.path = Path(path).resolve()
        self._size_and_mtime = self._read_size_and_mtime()
        with self._scan_file() as scan:
            schema = scan.collect_schema()
        if isinstance(columns, str):
            raise TypeError(f"columns must be a list of names, such as [{columns!r}].")
        file_columns = schema.names()
        self.columns = file_columns if columns is None else list(columns)
        for name in self.columns:
            if name not in schema:
                raise ValueError(f"{self.path} has no column {name!r}. It has {file_columns}.")
            if not (schema[name].is_numeric() or schema[name] == pl.Boolean):
                raise ValueError(
                    f"{self.path}, column {name!r} has dtype {schema[name]}, which is not numeric. "
                    "Pass the names of the numeric columns as `columns`."
                )
        self._column_indices = [file_columns.index(name) for name in self.columns]
        is_float32 = all(schema[name] == pl.Float32 for name in self.columns)
        self._dtype = pl.Float32 if is_float32 else pl.Float64

    def __call__(self, start: int, count: int) -> FloatArray:
        """Read consecutive rows.

        Parameters
        ----------
        start : int
            The index of the first row.
        count : int
            The maximum number of rows. There are fewer at the end of the file.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            The rows, as float32 if every column is float32, and otherwise as float64.

        Raises
        ------
        ValueError
            If the file has changed since the reader was created.

        Examples
        --------
        >>> import tempfile
        >>> import polars as pl
        >>> from nearkin import ParquetReader
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = f"{directory}/rows.parquet"
        ...     pl.DataFrame({"x": [0, 5, 9]}).write_parquet(path)
        ...     ParquetReader(path)(1, 10).tolist()
        [[5.0], [9.0]]
        """
        if self._read_size_and_mtime() != self._size_and_mtime:
            raise ValueError(f"{self.path} has changed since it was opened. Open it again.")
        # Select by index, because Polars interprets a name such as "^a.*$" as a pattern.
        features = pl.nth(self._column_indices).cast(self._dtype)
        with self._scan_file() as scan:
            return scan.slice(start, count).select(features).collect().to_numpy(order="c")

    def __repr__(self) -> str:
        return f"ParquetReader({str(self.path)!r}, {self.columns})"

    def _read_size_and_mtime(self) -> tuple[int, int]:
        with self.path.open("rb"):  # Raise the system's error for a directory or unreadable file.
            status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    @contextmanager
    def _scan_file(self) -> Iterator[pl.LazyFrame]:
        check_polars_threads(f"Reading {self.path}")
        try:
            yield pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{self.path} cannot be read as Parquet: {error}") from None
