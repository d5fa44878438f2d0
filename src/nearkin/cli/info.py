"""The `nearkin info` command."""

__lazy_modules__ = [
    "nearkin.storage",
    "nearkin.tasks.media_classifier",
    "nearkin.tasks.media_models",
    "nearkin.tasks.model",
    "nearkin.tasks.pipelines",
]

from nearkin.cli.options import JsonOption, ModelArgument
from nearkin.cli.output import print_summary
from nearkin.cli.paths import check_paths
from nearkin.storage import load_with_info
from nearkin.tasks.media_classifier import MediaClassifier, rename_row_counts
from nearkin.tasks.media_models import MediaModel, get_encoder, is_media_model
from nearkin.tasks.model import TableModel
from nearkin.tasks.pipelines import get_final_estimator


def run_info(model_path: ModelArgument, as_json: JsonOption = False) -> None:
    """Validate a model file, and print its contents.

    \b
    Example:
      nearkin info prices.nearkin --json
    """
    check_paths([model_path])
    loaded, file_info = load_with_info(model_path)
    if isinstance(loaded, TableModel):
        summary = {**summarize_model(loaded), "inputs": _summarize_columns(loaded)}
    elif is_media_model(loaded):
        summary = summarize_media_model(loaded)
        summary["weights_hash"] = get_encoder(loaded).weights_hash_
    else:
        summary = _summarize_object(loaded)
    summary["file"] = {
        "bytes": file_info.size,
        "format": file_info.format,
        "written_by": file_info.written_by,
    }
    print_summary(summary, as_json)


def summarize_model(model: TableModel) -> dict[str, object]:
    """Return the task, estimator, size and held-out metrics of `model`, as far as they apply."""
    estimator = get_final_estimator(model.estimator)
    row_numbers = model.training_row_numbers
    summary = {
        "task": model.task,
        "target": model.target,
        "learner": type(estimator).__name__,
        "k": getattr(estimator, "n_neighbors_", getattr(estimator, "n_neighbors", None)),
        "rows": None if row_numbers is None else len(row_numbers),
        "columns": len(model.columns),
        "text_encoder": model.column_options.text_encoder,
        "image_encoder": model.column_options.image_encoder,
        "classes": len(estimator.classes_) if model.task == "class" else None,
        "false_alarm_rate": getattr(estimator, "false_alarm_rate", model.false_alarm_rate),
        **model.held_out_metrics,
    }
    return {name: value for name, value in summary.items() if value is not None}


def summarize_media_model(model: MediaModel) -> dict[str, object]:
    """As `summarize_model`, for a model of images or clips."""
    encoder_name = str(get_encoder(model).model)
    if isinstance(model, MediaClassifier):
        summary = rename_row_counts(summarize_model(model.table_model))
        del summary["target"], summary["columns"]
        medium = "clips" if model.is_video else "images"
        return {"task": summary.pop("task"), "input": medium, "encoder": encoder_name, **summary}
    return {
        "task": "anomaly",
        "input": "images",
        "encoder": encoder_name,
        "learner": type(model).__name__,
        "scorer": model.scorer,
        "images": model.n_images_,
        "false_alarm_rate": model.false_alarm_rate,
        "threshold": model.threshold_,
    }


def _summarize_columns(model: TableModel) -> list[dict[str, object]]:
    records: list[dict[str, object]] = [
        {"name": column.name, "kind": column.column_type} for column in model.columns
    ]
    if hasattr(model.estimator, "feature_importances_"):
        for record, importance in zip(records, model.estimator.feature_importances_, strict=True):
            record["importance"] = importance
    return records


def _summarize_object(loaded: object) -> dict[str, object]:
    """Summarize an estimator or an index that was saved from Python."""
    summary: dict[str, object] = {"learner": type(loaded).__name__}
    if hasattr(loaded, "get_params"):
        summary["settings"] = loaded.get_params(deep=False)
    for name in ("feature_names_in_", "n_features_in_", "classes_"):
        if hasattr(loaded, name):
            summary[name.removesuffix("_")] = getattr(loaded, name)
    return summary
