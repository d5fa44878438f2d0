"""The `nearkin outliers` command."""

__lazy_modules__ = [
    "nearkin.report",
    "nearkin.tables.readers",
    "nearkin.tasks.image_anomalies",
    "nearkin.tasks.media_layout",
    "nearkin.tasks.outliers",
    "polars",
]

import sys
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from nearkin.cli.files import check_report_dependencies, join_results, open_csv_writer, write_report
from nearkin.cli.media import (
    FOR_MEDIA,
    FOR_TABLES,
    HeatMapWriter,
    get_media_encoder,
    is_media_input,
    list_media_input,
)
from nearkin.cli.options import (
    CategoricalOption,
    CsvOutputOption,
    ExtraPathsArgument,
    FrameRateOption,
    HeatMapsOption,
    IgnoreOption,
    ReportOption,
    add_column_options,
    add_input_options,
    add_runtime_options,
    reject_options,
)
from nearkin.cli.output import print_message
from nearkin.cli.paths import check_paths
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions, EncoderName
from nearkin.core.progress import show_progress
from nearkin.report import render_outliers_page, render_ranking_page
from nearkin.tables.readers import read_table
from nearkin.tables.source import Source
from nearkin.tasks.image_anomalies import (
    describe_result,
    rank_images,
    to_location_frame,
    to_prediction_frame,
)
from nearkin.tasks.media_layout import MediaFiles
from nearkin.tasks.outliers import count_default_outliers, rank_outliers


@add_runtime_options
@add_input_options
@add_column_options
def run_outliers(
    source: Source,
    extra_paths: ExtraPathsArgument = None,
    output: CsvOutputOption = None,
    top: Annotated[
        int | None,
        typer.Option("--top", "-n", min=1, help="Rows to list. Default: 1%, and at least 20."),
    ] = None,
    all_rows: Annotated[bool, typer.Option("--all", help="List every row.")] = False,
    ignore: IgnoreOption = None,
    categorical: CategoricalOption = None,
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
    frame_rate: FrameRateOption = None,
    heat_maps: HeatMapsOption = None,
    report: ReportOption = None,
) -> None:
    """Rank the rows of one table, or images, by anomaly score, with reasons.

    \b
    Examples:
      nearkin outliers expenses.xlsx --top 10 --report outliers.html
      nearkin outliers photos/ --heat-maps maps/
    """
    if all_rows and top is not None:
        raise ValueError(f"--all cannot be combined with --top {top}. Pass one of them.")
    is_media = is_media_input(source, extra_paths)
    if is_media:
        reject_options(FOR_MEDIA, ignore=ignore, categorical=categorical)
        encoder = get_media_encoder(column_options)
        files = list_media_input(source, extra_paths, outputs=[output, report])
    else:
        reject_options(FOR_TABLES, frame_rate=frame_rate, heat_maps=heat_maps)
        check_paths([source], [output, report])
    max_count = sys.maxsize if all_rows else top
    with open_csv_writer(output) as writer:
        with show_progress("Ranking"):
            check_report_dependencies(report)
            if is_media:
                rows, total_count = _rank_files(
                    files, max_count, encoder, frame_rate, heat_maps, report
                )
            else:
                table = read_table(source)
                ranking = rank_outliers(
                    table,
                    top=max_count,
                    ignore=ignore or (),
                    categorical=categorical or (),
                    column_options=column_options,
                )
                if report:
                    write_report(report, render_outliers_page(ranking, source.path.name))
                top_rows = table.take_rows(ranking.top_indices)
                rows = join_results(top_rows, ranking.to_frame(), results_first=True)
                total_count = len(table)
        writer.write_batch(rows)
    if top is None and len(rows) < total_count:
        noun = "image" if is_media else "row"
        print_message(
            f"These are the {len(rows):,} oddest of {total_count:,} {noun}s. --all ranks every "
            f"{noun}."
        )


def _rank_files(
    files: MediaFiles,
    max_count: int | None,
    encoder: EncoderName | None,
    frame_rate: float | None,
    heat_map_directory: Path | None,
    report: Path | None,
) -> tuple[pl.DataFrame, int]:
    """Return the result columns of the most unusual images, and the number of all images."""
    detector, results = rank_images(files, encoder, frame_rate)
    if report:
        write_report(report, render_ranking_page(detector, results, files.name))
    listed = results[: max_count or count_default_outliers(len(results))]
    rows = to_location_frame(listed, files.has_videos).with_columns(
        to_prediction_frame(listed)["anomaly_score"],
        reasons=pl.Series([describe_result(detector, result) for result in listed]),
    )
    if heat_map_directory:
        names = HeatMapWriter(heat_map_directory, files, detector.threshold_).write_all(listed)
        rows = rows.with_columns(heat_map=pl.Series(names))
    return rows, len(results)
