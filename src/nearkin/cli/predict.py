"""The `nearkin predict` command."""

__lazy_modules__ = [
    "nearkin.tables.csv_writer",
    "nearkin.tables.readers",
    "nearkin.tables.table",
    "nearkin.tasks.image_anomalies",
    "nearkin.tasks.inputs",
    "nearkin.tasks.media_classifier",
    "nearkin.tasks.media_layout",
    "nearkin.tasks.media_models",
    "polars",
    "nearkin.tasks.model",
    "nearkin.tasks.predict",
]

from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from nearkin.cli.files import join_results, load_table_model, open_csv_writer
from nearkin.cli.media import (
    FOR_CLASSIFIERS,
    FOR_DETECTORS,
    FOR_TABLES,
    HeatMapWriter,
    is_media_input,
    list_media_input,
    load_media_model,
)
from nearkin.cli.options import (
    CsvOutputOption,
    ExtraPathsArgument,
    FrameRateOption,
    HeatMapsOption,
    ModelArgument,
    MovedEncoderOption,
    add_input_options,
    add_runtime_options,
    reject_options,
    validate_fraction,
)
from nearkin.cli.paths import check_paths, is_standard_output
from nearkin.core.progress import show_progress
from nearkin.tables.csv_writer import CsvWriter
from nearkin.tables.readers import read_batches
from nearkin.tables.source import Source
from nearkin.tables.table import Table
from nearkin.tasks.image_anomalies import (
    describe_result,
    iter_scored_images,
    to_location_frame,
    to_prediction_frame,
)
from nearkin.tasks.inputs import match_feature_columns, parse_features
from nearkin.tasks.media_classifier import MediaClassifier, classify_files
from nearkin.tasks.media_layout import MediaFiles
from nearkin.tasks.media_models import MediaModel
from nearkin.tasks.model import TableModel
from nearkin.tasks.predict import PredictOptions, compute_predictions

# The optional columns take memory for each row's neighbors or classes.
BATCH_SIZE_WITH_OPTIONS = 2000


@add_runtime_options
@add_input_options
def run_predict(
    model_path: ModelArgument,
    source: Source,
    extra_paths: ExtraPathsArgument = None,
    output: CsvOutputOption = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each prediction's explanation.")
    ] = False,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add each class's probability.")
    ] = False,
    coverage: Annotated[
        float | None,
        typer.Option(
            callback=validate_fraction, help="Add a prediction interval or set with this coverage."
        ),
    ] = None,
    heat_maps: HeatMapsOption = None,
    frame_rate: FrameRateOption = None,
    encoder: MovedEncoderOption = None,
) -> None:
    """Write a `prediction` for each row, image or video frame, as CSV.

    \b
    Examples:
      nearkin predict prices.nearkin new-houses.csv --coverage 0.9 -o priced.csv
      nearkin predict parts.nearkin today/ --heat-maps maps/
    """
    if is_media_input(source, extra_paths):
        files = list_media_input(source, extra_paths, model_path=model_path, outputs=[output])
        with open_csv_writer(output) as writer:
            with show_progress("Predicting"):
                options = PredictOptions(explain, probabilities, coverage)
                rows = _predict_files(
                    load_media_model(model_path, encoder), files, options, heat_maps, frame_rate
                )
            writer.write_batch(rows)
        return

    reject_options(FOR_TABLES, heat_maps=heat_maps, frame_rate=frame_rate, encoder=encoder)
    check_paths([model_path, source], [output])
    with (
        show_progress("Predicting", is_standard_output(output)) as set_progress,
        open_csv_writer(output) as writer,
    ):
        model = load_table_model(model_path)
        options = PredictOptions(explain=explain, probabilities=probabilities, coverage=coverage)
        for table in read_batches(source, model.training_column_names, model.columns):
            _write_predictions(writer, model, table, options)
            set_progress(table.metadata.fraction_read)


def _predict_files(
    model: MediaModel,
    files: MediaFiles,
    options: PredictOptions,
    heat_map_directory: Path | None,
    frame_rate: float | None,
) -> pl.DataFrame:
    if isinstance(model, MediaClassifier):
        reject_options(FOR_CLASSIFIERS, heat_maps=heat_map_directory, frame_rate=frame_rate)
        return classify_files(model, files, options)
    reject_options(
        FOR_DETECTORS, probabilities=options.probabilities or None, coverage=options.coverage
    )
    writer = heat_map_directory and HeatMapWriter(heat_map_directory, files, model.threshold_)
    results = []
    heat_map_names = []
    for result, image in iter_scored_images(model, files, frame_rate):
        results.append(result)
        if writer:
            heat_map_names.append(writer.write_heat_map(result, image))
    rows = to_location_frame(results, files.has_videos).hstack(to_prediction_frame(results))
    if writer:
        rows = rows.with_columns(heat_map=pl.Series(heat_map_names))
    if options.explain:
        explanations = [describe_result(model, result) for result in results]
        rows = rows.with_columns(explanation=pl.Series(explanations))
    return rows


def _write_predictions(
    writer: CsvWriter, model: TableModel, table: Table, options: PredictOptions
) -> None:
    # Columns that parse as numbers hold no spreadsheet formula, so the writer need not scan them.
    numeric_columns = {
        name
        for name, column in zip(match_feature_columns(model, table), model.columns, strict=True)
        if column.column_type == "number"
    }
    features = parse_features(model, table)
    batch_size = len(table) if options == PredictOptions() else BATCH_SIZE_WITH_OPTIONS
    for start in range(0, len(table), batch_size):
        batch = slice(start, start + batch_size)
        results = compute_predictions(model, features[batch], options)
        rows = join_results(table.take_rows(batch), results)
        writer.write_batch(rows, numeric_columns.difference(results.columns))
