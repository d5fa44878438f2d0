"""The `nearkin fit` command."""

__lazy_modules__ = [
    "nearkin.report",
    "nearkin.storage",
    "nearkin.tables.readers",
    "nearkin.tasks.fit",
    "nearkin.tasks.image_anomalies",
    "nearkin.tasks.media_classifier",
    "nearkin.tasks.media_layout",
    "nearkin.tasks.targets",
]

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from nearkin.cli.files import check_report_dependencies, write_report
from nearkin.cli.info import summarize_media_model, summarize_model
from nearkin.cli.media import (
    FOR_CLASSIFIERS,
    FOR_DETECTORS,
    FOR_MEDIA,
    FOR_TABLES,
    get_media_encoder,
    is_media_input,
    list_media_input,
)
from nearkin.cli.options import (
    CategoricalOption,
    ExtraPathsArgument,
    FrameRateOption,
    IgnoreOption,
    JsonOption,
    ReportOption,
    add_column_options,
    add_input_options,
    add_runtime_options,
    reject_options,
    validate_fraction,
)
from nearkin.cli.output import print_summary
from nearkin.cli.paths import check_paths, is_standard_output
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions, EncoderName
from nearkin.core.progress import show_progress
from nearkin.report import render_classifier_page, render_fit_page, render_ranking_page
from nearkin.storage import save
from nearkin.tables.readers import read_table
from nearkin.tables.source import Source
from nearkin.tasks.fit import FitConfig, fit_table
from nearkin.tasks.image_anomalies import fit_detector, rank_training_images
from nearkin.tasks.media_classifier import fit_classifier
from nearkin.tasks.media_layout import TRAINING_SPLIT, MediaFiles, has_classes
from nearkin.tasks.targets import Task

TASK_ALIASES: dict[str, Task] = {
    "anomaly": "anomaly",
    "class": "class",
    "classification": "class",
    "classify": "class",
    "number": "number",
    "regress": "number",
    "regression": "number",
}
TABLE_SUFFIXES = (".csv", ".gz", ".npy", ".parquet", ".tsv", ".xls", ".xlsx")


def _validate_task(name: str | None) -> str | None:
    if name is not None and name not in TASK_ALIASES:
        raise typer.BadParameter(f"must be classify or regress, or else anomaly, got {name!r}.")
    return name


def _validate_model_path(path: Path) -> Path:
    if is_standard_output(path) or path.name.lower().endswith(TABLE_SUFFIXES):
        raise typer.BadParameter(
            f"must name a model file, such as model.nearkin, got {str(path)!r}."
        )
    return path


@add_runtime_options
@add_input_options
@add_column_options
def run_fit(
    source: Source,
    model_path: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="MODEL",
            callback=_validate_model_path,
            help="The model file to write.",
        ),
    ],
    extra_paths: ExtraPathsArgument = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column to predict.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="classify|regress|anomaly",
            callback=_validate_task,
            help="Default: inferred from the target or the subdirectories.",
        ),
    ] = None,
    method: Annotated[
        Literal["auto", "knn", "knnn", "lof", "condensed", "protonn"] | None,
        typer.Option(help="The estimator. Default: auto."),
    ] = None,
    k: Annotated[
        int | None, typer.Option("--k", "-k", min=1, help="Use standard k-NN with this k.")
    ] = None,
    false_alarm_rate: Annotated[
        float | None,
        typer.Option(
            callback=validate_fraction,
            help="The fraction of normal inputs that a detector flags. Default: 0.01.",
        ),
    ] = None,
    ignore: IgnoreOption = None,
    categorical: CategoricalOption = None,
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
    frame_rate: FrameRateOption = None,
    report: ReportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a model of a column or of class directories, or else an anomaly detector.

    \b
    Examples:
      nearkin fit houses.csv --target price -o prices.nearkin
      nearkin fit good-days.xlsx -o normal.nearkin
      nearkin fit good/ -o parts.nearkin
    """
    is_media = is_media_input(source, extra_paths)
    if is_media:
        reject_options(FOR_MEDIA, target=target, ignore=ignore, categorical=categorical)
        encoder = get_media_encoder(column_options)
    else:
        reject_options(FOR_TABLES, frame_rate=frame_rate)
    with show_progress("Fitting"):
        check_report_dependencies(report)
        config = FitConfig(
            target=target,
            task=TASK_ALIASES[task] if task else None,
            method=method,
            k=k,
            false_alarm_rate=false_alarm_rate or FitConfig.false_alarm_rate,
            ignore=tuple(ignore or ()),
            categorical=tuple(categorical or ()),
            column_options=column_options,
        )
        if not is_media:
            summary = _fit_table(source, config, model_path, report)
        else:
            files = list_media_input(
                source, extra_paths, TRAINING_SPLIT, outputs=[model_path, report]
            )
            if _infer_media_task(files, config.task) == "class":
                reject_options(
                    FOR_CLASSIFIERS, false_alarm_rate=false_alarm_rate, frame_rate=frame_rate
                )
                summary = _fit_classifier(files, config, encoder, model_path, report)
            else:
                reject_options(FOR_DETECTORS, k=k)
                summary = _fit_detector(files, config, encoder, frame_rate, model_path, report)
    print_summary(summary, as_json)


def _fit_table(
    source: Source, config: FitConfig, model_path: Path, report: Path | None
) -> dict[str, object]:
    if config.task == "anomaly":
        reject_options("with --task anomaly", target=config.target)
        config = replace(config, task=None)
    check_paths([source], [model_path, report])
    result = fit_table(read_table(source), config)
    save(result.model, model_path)
    if report:
        write_report(report, render_fit_page(result, source.path.name))
    return summarize_model(result.model)


def _infer_media_task(files: MediaFiles, requested_task: Task | None) -> Task:
    if requested_task == "number":
        raise ValueError(
            "--task regress needs a number for each image. Pass a table that has a column of "
            "image paths, with --target."
        )
    return requested_task or ("class" if has_classes(files) else "anomaly")


def _fit_classifier(
    files: MediaFiles,
    config: FitConfig,
    encoder: EncoderName | None,
    model_path: Path,
    report: Path | None,
) -> dict[str, object]:
    model, held_out = fit_classifier(files, encoder, config.method, config.k)
    save(model, model_path)
    if report:
        write_report(report, render_classifier_page(model, held_out, files.name))
    return summarize_media_model(model)


def _fit_detector(
    files: MediaFiles,
    config: FitConfig,
    encoder: EncoderName | None,
    frame_rate: float | None,
    model_path: Path,
    report: Path | None,
) -> dict[str, object]:
    detector, locations = fit_detector(
        files, config.false_alarm_rate, encoder, frame_rate, config.method
    )
    save(detector, model_path)
    if report:
        ranking = rank_training_images(detector, locations)
        write_report(report, render_ranking_page(detector, ranking, files.name, is_fit=True))
    return summarize_media_model(detector)
