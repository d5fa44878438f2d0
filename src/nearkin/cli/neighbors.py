"""The `nearkin neighbors` command."""

__lazy_modules__ = [
    "nearkin.tables.csv_writer",
    "nearkin.tables.readers",
    "nearkin.report",
    "nearkin.tasks.duplicates",
    "nearkin.tasks.media_embeddings",
    "nearkin.tasks.media_layout",
    "nearkin.tasks.neighbors",
    "nearkin.tasks.search_inputs",
]

from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.files import check_report_dependencies, join_results, open_csv_writer, write_report
from nearkin.cli.media import (
    FOR_MEDIA,
    FOR_TABLES,
    get_media_encoder,
    is_media_input,
    list_media_input,
)
from nearkin.cli.options import (
    CategoricalOption,
    CsvOutputOption,
    IgnoreOption,
    MetricOption,
    ScaleOption,
    add_column_options,
    add_input_options,
    add_runtime_options,
    reject_options,
)
from nearkin.cli.output import print_message
from nearkin.cli.paths import check_paths, is_standard_output
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions, EncoderName
from nearkin.core.progress import ProgressCallback, show_progress
from nearkin.report import render_duplicates_page, render_neighbors_page
from nearkin.tables.csv_writer import CsvWriter
from nearkin.tables.readers import read_table
from nearkin.tables.source import Source
from nearkin.tasks.duplicates import DuplicateRows, find_duplicate_rows
from nearkin.tasks.media_embeddings import (
    FILE_COLUMN,
    THUMBNAIL_NOISE_RADIUS,
    create_encoder,
    embed_files,
)
from nearkin.tasks.media_layout import MediaFiles
from nearkin.tasks.neighbors import TableNeighbors, check_neighbor_count, find_neighbors
from nearkin.tasks.search_inputs import SearchConfig

DEFAULT_K = 5
MAX_BATCH_CELLS = 2_000_000  # The output repeats a row's cells each time it is a neighbor.


def _validate_recall(recall: float) -> float:
    if not 0 < recall <= 1:
        raise typer.BadParameter(f"must be above 0 and at most 1, such as 0.95, got {recall:g}.")
    return recall


def _validate_radius(radius: float | None) -> float | None:
    if radius is not None and not radius >= 0:
        raise typer.BadParameter(f"must be at least 0, got {radius:g}.")
    return radius


@add_runtime_options
@add_input_options
@add_column_options
def run_neighbors(
    source: Source,
    queries_path: Annotated[
        Path | None,
        typer.Argument(metavar="QUERIES", help="The query rows or images. Default: INPUT."),
    ] = None,
    k: Annotated[
        int | None,
        typer.Option("--k", "-k", min=1, help=f"Neighbors for each query. Default: {DEFAULT_K}."),
    ] = None,
    output: CsvOutputOption = None,
    key: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Identify rows by this column, not by row number."),
    ] = None,
    duplicates: Annotated[
        bool, typer.Option("--duplicates", help="List groups of near duplicates instead.")
    ] = False,
    radius: Annotated[
        float | None,
        typer.Option(
            callback=_validate_radius,
            help="The largest distance between duplicates. Default: from the data.",
        ),
    ] = None,
    recall: Annotated[
        float,
        typer.Option(
            callback=_validate_recall, help="Below 1, search faster for this fraction of neighbors."
        ),
    ] = 1.0,
    metric: MetricOption = "euclidean",
    scale: ScaleOption = None,
    ignore: IgnoreOption = None,
    categorical: CategoricalOption = None,
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="For images: also write thumbnails.")
    ] = None,
) -> None:
    """List the nearest rows, embeddings or images, or the groups of near duplicates.

    \b
    Examples:
      nearkin neighbors customers.csv --k 3
      nearkin neighbors library.npy queries.npy --metric cosine
      nearkin neighbors embeddings.parquet --key id --recall 0.95
      nearkin neighbors photos/ --duplicates
    """
    if not duplicates:
        reject_options("without --duplicates", radius=radius)
    elif queries_path:
        raise ValueError(f"--duplicates groups the rows of one INPUT. Omit {queries_path}.")
    else:
        reject_options("with --duplicates", k=k)
    query_source = source._replace(path=queries_path, sheet=None) if queries_path else None
    is_media = is_media_input(source)
    if query_source and is_media_input(query_source) != is_media:
        raise ValueError(
            f"{source.name} and {query_source.name} must both be tables, or both be images, "
            "videos or directories."
        )
    if is_media:
        reject_options(FOR_MEDIA, key=key, scale=scale, ignore=ignore, categorical=categorical)
        encoder = get_media_encoder(column_options)
        config = SearchConfig(metric, recall, FILE_COLUMN)
        files, query_files = _list_files(source, query_source, [output, report])
    else:
        reject_options(FOR_TABLES, report=report)
        config = SearchConfig(
            metric, recall, key, scale, ignore or (), categorical or (), column_options
        )
        check_paths([source, query_source], [output])
    with open_csv_writer(output) as writer:
        with show_progress("Searching"):
            check_report_dependencies(report)
            if not is_media:
                result = _search_table(source, query_source, config, k, duplicates, radius)
            elif duplicates:
                result = _find_duplicate_files(files, config, radius, encoder, report)
            else:
                result = _find_similar_files(files, query_files, config, k, encoder, report)
        if isinstance(result, TableNeighbors):
            with show_progress("Writing", is_standard_output(output)) as set_progress:
                _write_neighbors(writer, result, set_progress)
            return
        grouped_rows = result.rows.values.take_rows(result.indices)
        writer.write_batch(join_results(grouped_rows, result.to_frame(), results_first=True))
    _print_duplicate_counts(result)


def _search_table(
    source: Source,
    query_source: Source | None,
    config: SearchConfig,
    k: int | None,
    duplicates: bool,
    radius: float | None,
) -> TableNeighbors | DuplicateRows:
    table = read_table(source, allow_nested=True)
    if duplicates:
        return find_duplicate_rows(table, config, radius)
    queries = (
        read_table(query_source, table.column_names, allow_nested=True) if query_source else None
    )
    return find_neighbors(table, queries, config, k=k or DEFAULT_K)


def _list_files(
    source: Source, query_source: Source | None, outputs: list[Path | None]
) -> tuple[MediaFiles, MediaFiles | None]:
    files = list_media_input(source, outputs=outputs).select_medium()
    if query_source is None:
        return files, None
    return files, list_media_input(query_source, outputs=outputs).select_medium(files.has_videos)


def _find_similar_files(
    files: MediaFiles,
    query_files: MediaFiles | None,
    config: SearchConfig,
    k: int | None,
    encoder_model: EncoderName | None,
    report: Path | None,
) -> TableNeighbors:
    candidate_count = len(files.paths) - (query_files is None)
    k = k or max(1, min(DEFAULT_K, candidate_count))
    check_neighbor_count(k, candidate_count, files.name)
    encoder = create_encoder(files, encoder_model)
    queries = embed_files(query_files, encoder) if query_files else None
    neighbors = find_neighbors(embed_files(files, encoder), queries, config, k=k)
    if report:
        write_report(report, render_neighbors_page(neighbors, files, query_files or files))
    return neighbors


def _find_duplicate_files(
    files: MediaFiles,
    config: SearchConfig,
    radius: float | None,
    encoder_model: EncoderName | None,
    report: Path | None,
) -> DuplicateRows:
    if encoder_model or files.has_videos:
        table = embed_files(files, create_encoder(files, encoder_model))
        groups = find_duplicate_rows(table, config, radius)
    elif config.metric == "euclidean":
        groups = find_duplicate_rows(
            embed_files(files, None), config, radius, THUMBNAIL_NOISE_RADIUS
        )
    else:
        raise ValueError(
            f"--metric {config.metric} applies to embeddings, but --duplicates compares "
            "thumbnails unless --encoder is passed. Omit --metric, or pass --encoder."
        )
    if report:
        write_report(report, render_duplicates_page(groups, files))
    return groups


def _write_neighbors(
    writer: CsvWriter, neighbors: TableNeighbors, set_progress: ProgressCallback
) -> None:
    values = neighbors.rows.values
    n_queries, k = neighbors.indices.shape
    batch_size = max(1, MAX_BATCH_CELLS // (k * max(1, values.raw_values.width)))
    for start in range(0, n_queries, batch_size):
        batch = slice(start, min(start + batch_size, n_queries))
        neighbor_rows = values.take_rows(neighbors.indices[batch].ravel())
        results = neighbors.to_frame(batch)
        writer.write_batch(join_results(neighbor_rows, results, results_first=True))
        set_progress(batch.stop / n_queries)


def _print_duplicate_counts(groups: DuplicateRows) -> None:
    print_message(
        f"Groups of near duplicates: {groups.group_count:,}. Rows in them: "
        f"{len(groups.indices):,} of {len(groups.rows.keys):,}. That is with "
        f"--radius {groups.radius:.4g}; a larger radius finds less similar rows."
    )
