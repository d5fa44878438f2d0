"""Classification of images or clips: a `TableModel` whose columns are their embeddings."""

__lazy_modules__ = ["nearkin.tasks.evaluate", "nearkin.tasks.fit"]

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl

from nearkin.core.array_types import Float32Array, Int64Array, LabelArray
from nearkin.core.column_types import EncoderName
from nearkin.core.formatting import quote_values
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_dimensions
from nearkin.preprocessing.pretrained.image import ImageEncoder
from nearkin.preprocessing.pretrained.media_files import PathLike
from nearkin.preprocessing.pretrained.video import VideoEncoder
from nearkin.search.index import Index
from nearkin.tables.table import Table
from nearkin.tasks.add import add_rows
from nearkin.tasks.evaluate import evaluate_model
from nearkin.tasks.fit import FitConfig, fit_table
from nearkin.tasks.inputs import parse_features
from nearkin.tasks.media_embeddings import create_encoder, list_file_names, make_media_table
from nearkin.tasks.media_layout import MediaFiles, format_stored_path
from nearkin.tasks.model import Metrics, TableModel
from nearkin.tasks.predict import PredictOptions, check_predict_options, compute_predictions

CLASS_COLUMN = "class"
SIMILAR_FILE_COUNT = 3


@stored_class("MediaClassifier", since=3)
@dataclass(frozen=True, eq=False)
class MediaClassifier:
    """The model that `nearkin fit` saves for class directories, and that `nearkin.load` returns.

    Attributes
    ----------
    encoder : ImageEncoder or VideoEncoder
        The fitted encoder.
    table_model : TableModel
        The classifier of the encoder's output.
    training_paths : tuple of str
        The absolute path of each training file.
    training_labels : tuple of str
        The class of each training file.
    training_embeddings : ndarray of shape (n_samples, n_features)
        The embedding of each training file.
    """

    encoder: Annotated[ImageEncoder | VideoEncoder, Stored("encoder")]
    table_model: Annotated[TableModel, Stored("table_model")]
    training_paths: Annotated[tuple[str, ...], Stored("training_paths")]
    training_labels: Annotated[tuple[str, ...], Stored("training_labels")]
    training_embeddings: Annotated[Float32Array, Stored("training_embeddings", (None, None))]

    @property
    def is_video(self) -> bool:
        """Whether the model classifies clips, and not images."""
        return isinstance(self.encoder, VideoEncoder)

    def predict(self, X: PathLike | Iterable[PathLike]) -> LabelArray:
        """Return the class of each image or clip in `X`, which is as in `encoder.transform`."""
        return self.table_model.predict(_to_feature_frame(self.encoder.transform(X)))

    def find_similar_files(self, embeddings: Float32Array, k: int) -> Int64Array:
        """Return the indices of the training files nearest to each of `embeddings`, at most `k`."""
        return self._index.search(embeddings, min(k, len(self._index))).indices

    def check_consistency(self) -> None:
        file_count = len(self.training_paths)
        check_dimensions((len(self.training_labels),), "training_labels", (file_count,))
        check_dimensions(self.training_embeddings.shape[:1], "training_embeddings", (file_count,))
        if self.table_model.task != "class":
            raise ValueError(f'table_model.task must be "class", got {self.table_model.task!r}.')

    @cached_property
    def _index(self) -> Index:
        return Index(self.training_embeddings)


@dataclass(frozen=True, eq=False)
class ClassifiedFiles:
    """Labeled files, with the predictions that `metrics` were computed from."""

    metrics: Metrics
    paths: Sequence[Path]
    embeddings: Float32Array
    y_true: LabelArray
    y_pred: LabelArray
    are_training_files: bool = False  # If so, the predictions are held out.


def fit_classifier(
    files: MediaFiles,
    encoder_model: EncoderName | None = None,
    method: str | None = None,
    k: int | None = None,
) -> tuple[MediaClassifier, ClassifiedFiles]:
    """Learn the class directories of `files`. Return the model and its held-out predictions."""
    files = files.select_medium()
    labels = _list_classes(files)
    if len(set(labels)) < 2:
        raise ValueError(
            f"{files.name} has one class directory, {quote_values(labels[:1])}, but "
            "classification requires at least 2."
        )
    config = FitConfig(target=CLASS_COLUMN, task="class", method=method, k=k)
    encoder = create_encoder(files, encoder_model)
    embeddings = encoder.transform(files.paths)
    result = fit_table(_make_labeled_table(files, embeddings, labels), config)
    assert result.targets is not None
    assert result.held_out is not None
    paths = _to_stored_paths(files.paths)
    model = MediaClassifier(encoder, result.model, paths, tuple(labels), embeddings)
    indices = result.held_out.row_indices
    if len(set(labels)) == len(labels):  # A held-out file would leave its class with none.
        result.model.held_out_metrics = {}
        indices = indices[:0]
    held_out = ClassifiedFiles(
        rename_row_counts({"rows": len(labels), **result.model.held_out_metrics}),
        [files.paths[index] for index in indices],
        embeddings[indices],
        result.targets[indices],
        result.held_out.predictions[: len(indices)],
        are_training_files=True,
    )
    return model, held_out


def classify_files(
    model: MediaClassifier, files: MediaFiles, options: PredictOptions
) -> pl.DataFrame:
    """Return each file's name and result columns. Its explanation is its most similar files."""
    table_options = replace(options, explain=False)
    check_predict_options(model.table_model, table_options)
    files = files.select_medium(model.is_video)
    embeddings = model.encoder.transform(files.paths)
    features = parse_features(model.table_model, _to_feature_frame(embeddings))
    results = compute_predictions(model.table_model, features, table_options)
    if options.explain:
        explanations = [
            "most similar: " + "; ".join(_describe_training_file(model, index) for index in indices)
            for indices in model.find_similar_files(embeddings, SIMILAR_FILE_COUNT)
        ]
        results = results.with_columns(explanation=pl.Series(explanations))
    return list_file_names(files).hstack(results)


def evaluate_classifier(model: MediaClassifier, files: MediaFiles) -> ClassifiedFiles:
    """Evaluate `model` on class directories."""
    files = files.select_medium(model.is_video)
    labels = _list_classes(files)
    embeddings = model.encoder.transform(files.paths)
    table = _make_labeled_table(files, embeddings, labels)
    table.metadata.warned_topics.add((CLASS_COLUMN, "unseen level"))  # That warning names a row.
    evaluation = evaluate_model(model.table_model, table)
    assert evaluation.y_true is not None
    assert model.table_model.target_column is not None
    known_classes = model.table_model.target_column.levels or model.training_labels
    if unseen_classes := sorted(set(evaluation.y_true).difference(known_classes)):
        table.metadata.warn_once(
            f"{files.name} has classes that were not seen in training, so they count as errors: "
            f"{quote_values(unseen_classes)}."
        )
    y_pred = evaluation.predictions["prediction"].to_numpy()
    metrics = rename_row_counts(evaluation.metrics)
    return ClassifiedFiles(metrics, files.paths, embeddings, evaluation.y_true, y_pred)


def extend_classifier(model: MediaClassifier, files: MediaFiles) -> MediaClassifier:
    """Add the files of class directories, which may be new classes. `model` is then invalid."""
    files = files.select_medium(model.is_video)
    labels = _list_classes(files)
    embeddings = model.encoder.transform(files.paths)
    add_rows(model.table_model, _make_labeled_table(files, embeddings, labels))
    return replace(
        model,
        training_paths=model.training_paths + _to_stored_paths(files.paths),
        training_labels=(*model.training_labels, *labels),
        training_embeddings=np.vstack([model.training_embeddings, embeddings]),
    )


def _list_classes(files: MediaFiles) -> list[str]:
    if (labels := files.list_labels()) is None:
        raise ValueError(
            f"The files in {files.name} have no class. Pass a directory that has a subdirectory "
            "for each class."
        )
    return labels


def _to_feature_frame(embeddings: Float32Array) -> pl.DataFrame:
    return pl.DataFrame(
        embeddings, [f"feature_{i}" for i in range(embeddings.shape[1])], orient="row"
    )


def _make_labeled_table(files: MediaFiles, embeddings: Float32Array, labels: list[str]) -> Table:
    frame = _to_feature_frame(embeddings).with_columns(pl.Series(CLASS_COLUMN, labels))
    return make_media_table(files, frame)


def _to_stored_paths(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(str(path.absolute()) for path in paths)


def _describe_training_file(model: MediaClassifier, index: int) -> str:
    return f"{format_stored_path(model.training_paths[index])} ({model.training_labels[index]})"


def rename_row_counts(metrics: Metrics) -> Metrics:
    """Return a table model's `metrics`, with files in place of rows."""
    renamed = {name.replace("rows", "files"): value for name, value in metrics.items()}
    if isinstance(renamed.get("classes"), list):
        renamed["classes"] = list(map(rename_row_counts, renamed["classes"]))
    return renamed
