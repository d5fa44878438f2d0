"""The encoders of text and image columns, each of whose values becomes one unit vector."""

__lazy_modules__ = [
    "nearkin.preprocessing.ngrams",
    "nearkin.preprocessing.pretrained.image",
    "nearkin.preprocessing.pretrained.text",
]

import os
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from scipy.sparse import csr_array

from nearkin.core.array_types import BoolArray, Float32Array, Float64Array, Int64Array
from nearkin.core.column_types import NGRAM_ENCODER, ColumnOptions, ColumnType
from nearkin.core.errors import Parameter, ParameterMessage
from nearkin.core.formatting import quote_value
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.preprocessing.column_encoders import ColumnEncoder
from nearkin.preprocessing.conversion import ColumnValues, to_levels
from nearkin.preprocessing.ngrams import SKETCH_SIZE, compute_tfidf, count_ngrams, fit_vocabulary
from nearkin.preprocessing.pretrained.image import ImageEncoder
from nearkin.preprocessing.pretrained.text import TextEncoder

MIN_KNOWN_FRACTION = 0.75  # Of a text's squared length.
MAX_EMBEDDING_SIZE = 1 << 16


class DownloadError(ParameterMessage, ConnectionError):
    """A failed download of a text encoder, to which n-grams are an alternative."""


@dataclass(frozen=True)
class EmbeddedColumn(ColumnEncoder):
    """Base of the encoders whose features are an embedding, and an indicator of a missing value.

    A missing value has an embedding of zeros. Without the indicator, it would be near every row.
    """

    is_embedded = True

    @property
    def derived_roles(self) -> tuple[str, ...]:
        return ("embedding",) * self.embedding_size + ("empty",)

    def convert_values(self, values: ColumnValues) -> list[str]:
        return [text.strip() for text in to_levels(values)]

    def write_derived_features(self, raw_values: ColumnValues, out: Float64Array) -> None:
        """Write the indicator. `FrameEncoder` writes the embedding, if its caller needs that."""
        out[:, -1] = raw_values == ""


@stored_class("NgramColumn", since=3)
@dataclass(frozen=True)
class NgramColumn(EmbeddedColumn):
    """Text as the TF-IDF of its character n-grams. The embedding is their count sketch."""

    vocabulary: Annotated[Int64Array, Stored("vocabulary", shape=(None,))]  # Sorted hashes.
    idf: Annotated[Float32Array, Stored("idf", shape=("idf_count",))]

    kind = "text"

    @property
    def encoder_name(self) -> str:
        return NGRAM_ENCODER

    @property
    def embedding_size(self) -> int:
        return SKETCH_SIZE

    @property
    def idf_count(self) -> int:
        return len(self.vocabulary) + 1

    def fit_statistics(self, raw_values: ColumnValues) -> NgramColumn:
        return NgramColumn(self.name, *fit_vocabulary(count_ngrams(raw_values.tolist())))

    def find_unrepresented_values(self, raw_values: ColumnValues) -> BoolArray:
        """Return a mask of the texts whose TF-IDF is largely that of unknown n-grams."""
        tfidf, _ = self.compute_tfidf(raw_values)
        return ((tfidf * tfidf).sum(axis=1) < MIN_KNOWN_FRACTION) & (raw_values != "")

    def compute_embeddings(self, raw_values: ColumnValues) -> Float32Array:
        return self.compute_tfidf(raw_values)[1]

    def compute_tfidf(self, raw_values: ColumnValues) -> tuple[csr_array, Float32Array]:
        """Return the sparse weights of the vocabulary, and the embeddings."""
        return compute_tfidf(count_ngrams(raw_values.tolist()), self.vocabulary, self.idf)


@stored_class("PretrainedColumn", since=3)
@dataclass(frozen=True)
class PretrainedColumn(EmbeddedColumn):
    """Text or image paths, as the embeddings of a pretrained network."""

    encoder: Annotated[TextEncoder | ImageEncoder, Stored("encoder")]
    n_features: Annotated[int, Stored("n_features")]

    stores_embeddings: ClassVar[bool] = True

    @property
    def kind(self) -> ColumnType:  # type: ignore[override]
        return "text" if isinstance(self.encoder, TextEncoder) else "image"

    @property
    def encoder_name(self) -> str:
        return os.fspath(self.encoder.model)

    @property
    def embedding_size(self) -> int:
        return self.n_features

    def compute_embeddings(self, raw_values: ColumnValues) -> Float32Array:
        """Encode each distinct value once. Raise FileNotFoundError first, for any absent image."""
        values = raw_values.tolist()
        positions = {value: index for index, value in enumerate(dict.fromkeys(["", *values]))}
        inputs = list(positions)[1:]
        for path in inputs if self.kind == "image" else ():
            if not os.path.isfile(path):  # noqa: PTH113
                raise FileNotFoundError(
                    f"Row {values.index(path)}, column {quote_value(self.name)}: there is no image "
                    f"file {path!r:.300}. Correct the path or leave it empty."
                )
        embeddings = np.zeros((len(positions), self.n_features), np.float32)
        if inputs:
            embeddings[1:] = self.encoder.transform(inputs)
        return embeddings[[positions[value] for value in values]]

    def check_consistency(self) -> None:
        if not 0 < self.n_features <= MAX_EMBEDDING_SIZE:
            raise ValueError(
                f"n_features must be in [1, {MAX_EMBEDDING_SIZE}], got {self.n_features}."
            )


def create_embedded_column(
    name: str, column_type: ColumnType, options: ColumnOptions, n_jobs: int | None
) -> EmbeddedColumn:
    """Return an encoder without statistics. `options` must name the encoder of `column_type`."""
    model = options.text_encoder if column_type == "text" else options.image_encoder
    assert model is not None
    if column_type == "image":
        encoder: TextEncoder | ImageEncoder = ImageEncoder(model, n_jobs=n_jobs).fit()
    elif model == NGRAM_ENCODER:
        return NgramColumn(name, np.empty(0, np.int64), np.ones(1, np.float32))
    else:
        try:
            encoder = TextEncoder(model, n_jobs=n_jobs).fit()
        except ConnectionError as error:
            remedy = Parameter("text_encoder", NGRAM_ENCODER)
            raise DownloadError(f"{error} ", remedy, " needs no download.") from error
    return PretrainedColumn(name, encoder, len(encoder.get_feature_names_out()))
