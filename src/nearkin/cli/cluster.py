"""The `nearkin cluster` command."""

__lazy_modules__ = ["nearkin.report", "nearkin.tables.readers", "nearkin.tasks.cluster", "polars"]

from typing import Annotated

import polars as pl
import typer

from nearkin.cli.files import check_report_dependencies, join_results, open_csv_writer, write_report
from nearkin.cli.options import (
    CategoricalOption,
    CsvOutputOption,
    IgnoreOption,
    JsonOption,
    MetricOption,
    ReportOption,
    ScaleOption,
    add_column_options,
    add_reader_options,
    add_runtime_options,
)
from nearkin.cli.output import print_message, print_summary
from nearkin.cli.paths import check_paths, is_standard_output
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions
from nearkin.core.progress import show_progress
from nearkin.report import render_cluster_page
from nearkin.tables.readers import read_table
from nearkin.tables.source import Source
from nearkin.tasks.cluster import Clustering, cluster_table


def _validate_radius(radius: float | None) -> float | None:
    if radius is not None and not radius > 0:
        raise typer.BadParameter(f"must be above 0, got {radius:g}.")
    return radius


@add_runtime_options
@add_reader_options
@add_column_options
def run_cluster(
    source: Source,
    output: CsvOutputOption = None,
    radius: Annotated[
        float | None,
        typer.Option(callback=_validate_radius, help="Default: the knee of the k-distance curve."),
    ] = None,
    min_samples: Annotated[
        int | None, typer.Option(min=1, help="Rows within the radius that make a core point.")
    ] = None,
    metric: MetricOption = "euclidean",
    scale: ScaleOption = None,
    ignore: IgnoreOption = None,
    categorical: CategoricalOption = None,
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
    report: ReportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Cluster rows with DBSCAN. Write the table with a `cluster` column (-1 for noise).

    With --json, the summary goes to standard output, and the rows go only to --output.

    \b
    Example:
      nearkin cluster customers.csv -o groups.csv --report groups.html
    """
    check_paths([source], [output, report])
    with open_csv_writer(output) as writer:
        with show_progress("Clustering"):
            check_report_dependencies(report)
            table = read_table(source)
            clustering = cluster_table(
                table,
                radius=radius,
                min_samples=min_samples,
                metric=metric,
                scale=scale,
                ignore=ignore or (),
                categorical=categorical or (),
                column_options=column_options,
            )
            if report:
                write_report(report, render_cluster_page(clustering, source.path.name))
        if not (as_json and is_standard_output(output)):
            writer.write_batch(join_results(table, pl.DataFrame({"cluster": clustering.labels})))
    _print_clustering(clustering, as_json)


def _print_clustering(clustering: Clustering, as_json: bool) -> None:
    row_count = len(clustering.labels)
    sizes = clustering.cluster_sizes
    if as_json:
        summary = {
            "rows": row_count,
            "clusters": len(sizes),
            "noise": clustering.noise_count,
            "sizes": sizes,
            "radius": clustering.radius,
            "min_samples": clustering.min_samples,
        }
        print_summary(summary, as_json)
    else:
        print_message(
            f"Clusters: {len(sizes):,}. Rows in none: {clustering.noise_count:,} of {row_count:,}. "
            f"That is with --radius {clustering.radius:.4g} "
            f"--min-samples {clustering.min_samples}; a smaller radius splits clusters."
        )
