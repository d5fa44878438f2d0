"""The rows that a page describes: as values for its tables, and as points for its PCA plot."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from nearkin import plot
from nearkin.core.array_types import Float64Array, Int64Array, IntegerArray, LabelArray
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions
from nearkin.preprocessing.scaling import Standardizer
from nearkin.report.sections import PlotSection, RowGroup, TableRow, make_plot_section
from nearkin.search.index import Index
from nearkin.tasks import TableModel
from nearkin.tasks.pipelines import Features

MAX_LISTED_ROWS = 10
MAX_LISTED_NEIGHBORS = 3
MAX_LISTED_COLUMNS = 12
MAX_PLOTTED_ROWS = 2000
MAX_MARKED_ROWS = 5


def sample_indices(row_count: int, max_count: int) -> Int64Array:
    """Return a sorted, reproducible sample of at most `max_count` of `range(row_count)`."""
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(row_count, min(row_count, max_count), replace=False))


def describe_plot_sampling(row_count: int) -> str:
    """Return the suffix of a plot's caption, which is empty if all rows are plotted."""
    is_sampled = row_count > MAX_PLOTTED_ROWS
    return f" A sample of {MAX_PLOTTED_ROWS:,} rows is drawn." if is_sampled else ""


class ReportData:
    """A table's feature columns.

    Parameters
    ----------
    frame : polars.DataFrame
        The parsed feature columns.
    row_numbers : ndarray of shape (n_samples,)
        The rows' numbers in their file.
    points : ndarray of shape (n_samples, n_features), optional
        The rows as vectors. By default, the standardized columns.
    column_options : ColumnOptions, optional
        The text and image columns of `frame`, and their encoders.
    """

    def __init__(
        self,
        frame: pl.DataFrame,
        row_numbers: IntegerArray,
        points: Float64Array | None = None,
        column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
    ) -> None:
        self.frame = frame
        self.row_numbers = row_numbers
        self._column_options = column_options
        if points is not None:
            self.points = points

    @classmethod
    def from_features(
        cls, model: TableModel, features: Features, row_numbers: IntegerArray
    ) -> Self:
        """Wrap the `features` of `model`, which may be an array without column names."""
        if not isinstance(features, pl.DataFrame):
            features = pl.from_numpy(features, model.feature_names_in_.tolist(), orient="row")
        return cls(features, row_numbers, column_options=model.column_options)

    @cached_property
    def points(self) -> Float64Array:
        """The rows as vectors, shape (n_samples, n_features)."""
        # Every column of an evaluation table may be empty, but the encoder requires a usable one.
        unique_name = "_" + max(self.frame.columns, key=len)
        return Standardizer(self._column_options).fit_transform(
            self.frame.with_columns(pl.lit(0).alias(unique_name))
        )

    def select_columns(self, preferred_names: Iterable[str] = ()) -> list[str]:
        """Return at most `MAX_LISTED_COLUMNS` column names, starting with `preferred_names`."""
        return list(dict.fromkeys([*preferred_names, *self.frame.columns]))[:MAX_LISTED_COLUMNS]

    def describe_column_limit(self) -> str:
        """Return the suffix of a table's caption, which is empty if all columns are listed."""
        if self.frame.width <= MAX_LISTED_COLUMNS:
            return ""
        return f" {MAX_LISTED_COLUMNS} of {self.frame.width:,} columns are shown."

    def make_row(
        self, row_index: int, results: Sequence[object], column_names: Sequence[str]
    ) -> TableRow:
        """Return a table row of the row's number, `results`, and its values in `column_names`."""
        values = self.frame.row(row_index, named=True)
        row_number = int(self.row_numbers[row_index])
        return TableRow([row_number, *results, *(values[name] for name in column_names)])

    def find_neighbors(
        self, row_indices: IntegerArray, metric: str = "euclidean"
    ) -> list[list[int]]:
        """Return the indices of the `MAX_LISTED_NEIGHBORS` nearest other rows of each row."""
        k = min(MAX_LISTED_NEIGHBORS, len(self.points) - 1)
        if not k:
            return [[] for _ in row_indices]
        index = Index(self.points, metric)
        return index.search(self.points[row_indices], k, exclude=row_indices).indices.tolist()

    def group_with_neighbors(
        self,
        row_indices: IntegerArray,
        make_row: Callable[[int], TableRow],
        metric: str = "euclidean",
    ) -> list[RowGroup]:
        """Return a group of each row and its nearest other rows, all built by `make_row`."""
        neighbor_lists = self.find_neighbors(row_indices, metric)
        return [
            RowGroup(make_row(row_index), [make_row(neighbor) for neighbor in neighbors])
            for row_index, neighbors in zip(row_indices.tolist(), neighbor_lists, strict=True)
        ]

    def make_map_section(
        self,
        caption: str,
        marked_indices: Sequence[int] | IntegerArray = (),
        estimator: BaseEstimator | None = None,
        *,
        labels: LabelArray | None = None,
        values: Float64Array | None = None,
    ) -> PlotSection:
        """Plot a sample of the rows with `plot.row_map`, colored by `labels` or `values`.

        The first `MAX_MARKED_ROWS` of `marked_indices` are always included, and circled. If
        `estimator` has an `embed` method, the rows are plotted in its space.
        """
        row_count = len(self.frame)
        marked = np.asarray(marked_indices[:MAX_MARKED_ROWS], np.intp)
        plotted = np.union1d(sample_indices(row_count, MAX_PLOTTED_ROWS), marked)
        embed = getattr(estimator, "embed", None)
        draw_plot = partial(
            plot.row_map,
            embed(self.frame[plotted]) if embed else self.points[plotted],
            labels=None if labels is None else labels[plotted],
            values=None if values is None else values[plotted],
            marked={int(np.searchsorted(plotted, row)): self.row_numbers[row] for row in marked},
        )
        caption = f"Similar rows lie close together. {caption}{describe_plot_sampling(row_count)}"
        return make_plot_section("Map of the rows", caption, draw_plot)
