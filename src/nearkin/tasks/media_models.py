"""The two kinds of model whose input is images or videos."""

__lazy_modules__ = [
    "nearkin.estimators.image_anomaly",
    "nearkin.tasks.media_classifier",
    "nearkin.tasks.media_embeddings",
]

from typing import TypeIs

from nearkin.estimators.image_anomaly import ImageAnomalyDetector
from nearkin.tasks.media_classifier import MediaClassifier
from nearkin.tasks.media_embeddings import MediaEncoder
from nearkin.tasks.model import TableModel

type MediaModel = ImageAnomalyDetector | MediaClassifier


def is_media_model(model: object) -> TypeIs[MediaModel]:
    """Return whether `model` takes images or videos. For a `TableModel`, nothing is imported."""
    return not isinstance(model, TableModel) and isinstance(
        model, ImageAnomalyDetector | MediaClassifier
    )


def get_encoder(model: MediaModel) -> MediaEncoder:
    """Return the fitted encoder of `model`."""
    encoder = model.encoder if isinstance(model, MediaClassifier) else model.encoder_
    assert encoder is not None
    return encoder
