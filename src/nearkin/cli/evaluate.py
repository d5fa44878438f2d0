"""The `nearkin evaluate` command."""

__lazy_modules__ = [
    "nearkin.report",
    "nearkin.tables.readers",
    "nearkin.tasks.evaluate",
    "nearkin.tasks.image_evaluation",
    "nearkin.tasks.media_classifier",
    "nearkin.tasks.media_layout",
]

from typing import Annotated

import typer

from nearkin.cli.files import check_report_dependencies, load_table_model, write_report
from nearkin.cli.media import (
    FOR_CLASSIFIERS,
    FOR_MEDIA,
    FOR_TABLES,
    is_media_input,
    list_media_input,
    load_media_model,
)
from nearkin.cli.options import (
    ExtraPathsArgument,
    FrameRateOption,
    JsonOption,
    ModelArgument,
    MovedEncoderOption,
    ReportOption,
    TargetOverrideOption,
    add_input_options,
    add_runtime_options,
    reject_options,
)
from nearkin.cli.output import print_summary
from nearkin.cli.paths import check_paths
from nearkin.core.progress import show_progress
from nearkin.report import render_classifier_page, render_detector_page, render_evaluation_page
from nearkin.tables.readers import read_table
from nearkin.tables.source import Source
from nearkin.tasks.evaluate import evaluate_model
from nearkin.tasks.image_evaluation import evaluate_detector
from nearkin.tasks.media_classifier import MediaClassifier, evaluate_classifier
from nearkin.tasks.media_layout import TEST_SPLIT


@add_runtime_options
@add_input_options
def run_evaluate(
    model_path: ModelArgument,
    source: Source,
    extra_paths: ExtraPathsArgument = None,
    target: TargetOverrideOption = None,
    anomaly_label: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="The --target value or subdirectory of anomalies."),
    ] = None,
    frame_rate: FrameRateOption = None,
    encoder: MovedEncoderOption = None,
    report: ReportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate a model on labeled rows or images that it was not fitted on.

    \b
    Examples:
      nearkin evaluate prices.nearkin sold-since.csv --report quality.html
      nearkin evaluate normal.nearkin checked.csv --target faulty
      nearkin evaluate bottle.nearkin mvtec/bottle/ --report bottle.html
    """
    if is_media_input(source, extra_paths):
        reject_options(FOR_MEDIA, target=target)
        files = list_media_input(
            source, extra_paths, TEST_SPLIT, model_path=model_path, outputs=[report]
        )
        with show_progress("Evaluating"):
            check_report_dependencies(report)
            media_model = load_media_model(model_path, encoder)
            if isinstance(media_model, MediaClassifier):
                reject_options(FOR_CLASSIFIERS, anomaly_label=anomaly_label, frame_rate=frame_rate)
                classified = evaluate_classifier(media_model, files)
                metrics = classified.metrics
                if report:
                    write_report(
                        report, render_classifier_page(media_model, classified, files.name)
                    )
            else:
                detections = evaluate_detector(media_model, files, anomaly_label, frame_rate)
                metrics = detections.metrics
                if report:
                    write_report(report, render_detector_page(media_model, detections, files.name))
        print_summary(metrics, as_json)
        return

    reject_options(FOR_TABLES, frame_rate=frame_rate, encoder=encoder)
    check_paths([model_path, source], [report])
    with show_progress("Evaluating"):
        check_report_dependencies(report)
        model = load_table_model(model_path)
        table = read_table(source, model.training_column_names, model.columns)
        evaluation = evaluate_model(model, table, target, anomaly_label)
        if report:
            write_report(report, render_evaluation_page(model, evaluation, source.path.name))
    print_summary(evaluation.metrics, as_json)
