"""The `nearkin add` command."""

__lazy_modules__ = [
    "nearkin.storage",
    "nearkin.tables.readers",
    "nearkin.tasks.add",
    "nearkin.tasks.image_anomalies",
    "nearkin.tasks.media_classifier",
    "nearkin.tasks.media_layout",
]

from pathlib import Path

from nearkin.cli.files import to_table_model
from nearkin.cli.locking import get_file_version, lock_model_file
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
    TargetOverrideOption,
    add_input_options,
    add_runtime_options,
    reject_options,
)
from nearkin.cli.output import print_summary
from nearkin.cli.paths import check_paths
from nearkin.core.progress import show_progress
from nearkin.storage import load, save
from nearkin.tables.readers import read_table
from nearkin.tables.source import Source
from nearkin.tasks.add import add_rows
from nearkin.tasks.image_anomalies import extend_detector
from nearkin.tasks.media_classifier import MediaClassifier, extend_classifier
from nearkin.tasks.media_layout import TRAINING_SPLIT, MediaFiles


@add_runtime_options
@add_input_options
def run_add(
    model_path: ModelArgument,
    source: Source,
    extra_paths: ExtraPathsArgument = None,
    target: TargetOverrideOption = None,
    frame_rate: FrameRateOption = None,
    encoder: MovedEncoderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add training rows, images or clips to a model file, atomically.

    \b
    Examples:
      nearkin add prices.nearkin sold-today.csv
      nearkin add parts.nearkin more-good/
    """
    with show_progress("Adding"):
        if is_media_input(source, extra_paths):
            reject_options(FOR_MEDIA, target=target)
            files = list_media_input(source, extra_paths, TRAINING_SPLIT, model_path=model_path)
            summary = _add_files(model_path, files, frame_rate, encoder)
        else:
            reject_options(FOR_TABLES, frame_rate=frame_rate, encoder=encoder)
            summary = _add_table(model_path, source, target)
    print_summary(summary, as_json)


def _add_table(model_path: Path, source: Source, target: str | None) -> dict[str, int]:
    check_paths([model_path, source])
    # Reading the table needs the model's columns, and may wait for input, so it holds no lock.
    version = get_file_version(model_path)
    loaded = load(model_path)
    model = to_table_model(loaded, model_path)
    table = read_table(source, model.training_column_names, model.columns)
    with lock_model_file(model_path):
        if get_file_version(model_path) != version:
            loaded = load(model_path)
            model = to_table_model(loaded, model_path)
        summary = {"added": add_rows(model, table, target)}
        save(loaded, model_path)  # An estimator from Python is saved without its wrapper.
    if model.training_row_numbers is not None:
        summary["rows"] = len(model.training_row_numbers)
    return summary


def _add_files(
    model_path: Path, files: MediaFiles, frame_rate: float | None, encoder: str | None
) -> dict[str, int]:
    with lock_model_file(model_path):
        model = load_media_model(model_path, encoder)
        if isinstance(model, MediaClassifier):
            reject_options(FOR_CLASSIFIERS, frame_rate=frame_rate)
            old_count = len(model.training_paths)
            model = extend_classifier(model, files)
            summary = {
                "added": len(model.training_paths) - old_count,
                "files": len(model.training_paths),
            }
        else:
            summary = {
                "added": extend_detector(model, files, frame_rate),
                "images": model.n_images_,
            }
        save(model, model_path)
    return summary
