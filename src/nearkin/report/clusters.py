"""The page of `nearkin cluster`."""

from functools import partial

import numpy as np
import polars as pl

from nearkin import plot
from nearkin.core.array_types import Int64Array
from nearkin.report.data import MAX_LISTED_ROWS, ReportData, sample_indices
from nearkin.report.page import render_page
from nearkin.report.sections import (
    PlotSection,
    RowGroup,
    TableRow,
    TableSection,
    make_bar_section,
    make_plot_section,
    rank_columns,
)
from nearkin.search.index import Index
from nearkin.tasks.cluster import Clustering
from nearkin.tasks.feature_matrix import EncodedTable

MAX_LISTED_CLUSTERS = 20
MAX_SEARCHED_NOISE_POINTS = 20_000


def render_cluster_page(clustering: Clustering, source_name: str) -> str:
    """Return the HTML report of `clustering`, whose table is called `source_name`."""
    encoded = clustering.encoded_table
    data = ReportData(encoded.frame, clustering.row_numbers, encoded.points)
    metrics = {
        "rows": len(clustering.labels),
        "clusters": len(clustering.cluster_sizes),
        "rows_in_none": clustering.noise_count,
        "radius": clustering.radius,
        "min_samples": clustering.min_samples,
    }
    variance_ratios = _compute_variance_ratios(encoded, clustering.labels)
    column_names = data.select_columns(rank_columns(variance_ratios))
    sections = [
        data.make_map_section(
            "Colour is the cluster, and grey rows are in none or in a small one.",
            labels=np.ma.masked_less(clustering.labels, 0),
        ),
        _make_k_distance_section(clustering),
        _make_cluster_table(data, clustering, column_names),
        make_bar_section(
            "Columns that set the clusters apart",
            "The share of each column's spread that lies between clusters.",
            variance_ratios,
        ),
        _make_noise_table(data, clustering, column_names),
    ]
    summary = f"DBSCAN joins rows through dense places, by {encoded.metric} distance."
    return render_page(f"Clusters in {source_name}", summary, metrics, sections)


def _compute_variance_ratios(encoded: EncodedTable, labels: Int64Array) -> dict[str, float]:
    """Return each column's between-cluster fraction of its variance, without noise points."""
    if labels.max() < 1:
        return {}
    is_clustered = labels >= 0
    points = encoded.points[is_clustered]
    labels = labels[is_clustered]
    points = (points - points.mean(axis=0)) / (abs(points).max() or 1)
    cluster_sums = np.array([np.bincount(labels, feature) for feature in points.T])
    is_varying = np.ptp(points, axis=0) > 0  # Centering leaves rounding errors in a constant.
    sum_by_column = encoded.frame_encoder.sum_by_column
    between_squares = sum_by_column((cluster_sums**2 / np.bincount(labels)).sum(axis=1))
    total_squares = sum_by_column((points**2).sum(axis=0) * is_varying)
    ratios = np.divide(
        between_squares, total_squares, out=np.zeros_like(total_squares), where=total_squares > 0
    )
    return dict(zip(encoded.frame.columns, ratios.tolist(), strict=True))


def _make_k_distance_section(clustering: Clustering) -> PlotSection:
    draw_plot = partial(
        plot.k_distances,
        clustering.encoded_table.points,
        min(clustering.min_samples, len(clustering.labels)),
        radius=clustering.radius,
        metric=clustering.encoded_table.metric,
    )
    caption = "Rows under the line can start a cluster. The bend is a good place for it."
    return make_plot_section("Choosing the radius", caption, draw_plot)


def _make_cluster_table(
    data: ReportData, clustering: Clustering, column_names: list[str]
) -> TableSection | None:
    """List the largest clusters with their typical values, or return None if there are none."""
    sizes = clustering.cluster_sizes
    if not len(sizes):
        return None
    groups = []
    for label in np.argsort(-sizes, kind="stable")[:MAX_LISTED_CLUSTERS].tolist():
        cluster_rows = data.frame.filter(clustering.labels == label)
        values = [_compute_typical_value(cluster_rows.get_column(name)) for name in column_names]
        groups.append(RowGroup(TableRow([label, int(sizes[label]), *values])))
    caption = "The median or commonest value in each, largest first."
    caption += data.describe_column_limit()
    if len(sizes) > MAX_LISTED_CLUSTERS:
        caption += f" These are {MAX_LISTED_CLUSTERS} of {len(sizes):,} clusters."
    return TableSection("The clusters", caption, ["cluster", "rows", *column_names], groups)


def _compute_typical_value(column: pl.Series) -> object:
    """Return the median of numbers or dates, and otherwise the first mode."""
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return column.median()
    return column.mode().sort()[0]


def _make_noise_table(
    data: ReportData, clustering: Clustering, column_names: list[str]
) -> TableSection | None:
    """List the most isolated noise points with their neighbors, or return None for no noise."""
    labels = clustering.labels
    noise_indices = np.flatnonzero(labels < 0)
    if not len(noise_indices):
        return None
    caption = "Those farthest from any other row, and under each its nearest rows."
    if len(noise_indices) > MAX_SEARCHED_NOISE_POINTS:
        caption += f" They come from a sample of {MAX_SEARCHED_NOISE_POINTS:,}."
    caption += data.describe_column_limit()

    metric = clustering.encoded_table.metric
    noise_indices = noise_indices[sample_indices(len(noise_indices), MAX_SEARCHED_NOISE_POINTS)]
    neighbors = Index(data.points, metric).search(data.points[noise_indices], 2)
    nearest_distances = neighbors.distances[:, 1]  # The first neighbor is the row itself.
    most_isolated = noise_indices[np.argsort(-nearest_distances, kind="stable")[:MAX_LISTED_ROWS]]

    def make_row(row_index: int) -> TableRow:
        label = labels[row_index]
        return data.make_row(row_index, ["none" if label < 0 else str(label)], column_names)

    groups = data.group_with_neighbors(most_isolated, make_row, metric)
    return TableSection("Rows in no cluster", caption, ["row", "cluster", *column_names], groups)
