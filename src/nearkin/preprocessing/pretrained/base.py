"""What the pretrained encoders share: the checkpoint, batching, caching, progress and storage."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import batched
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from nearkin.core.array_types import Float32Array, ObjectArray
from nearkin.core.config import get_device
from nearkin.core.parallel import check_n_jobs
from nearkin.core.progress import ProgressCallback, show_progress
from nearkin.core.stored_classes import StoredObject
from nearkin.core.stored_fields import StoredFields
from nearkin.core.validation import check_type
from nearkin.preprocessing.pretrained.cache import EmbeddingCache, EncoderInput, open_cache
from nearkin.preprocessing.pretrained.checkpoint import Checkpoint, find_checkpoint
from nearkin.preprocessing.pretrained.extra import require_encoders_extra
from nearkin.preprocessing.pretrained.media_files import PathLike, format_path
from nearkin.preprocessing.pretrained.network import Network, use_network

# Returns one embedding per input.
type BatchEmbedder = Callable[[Network, list[Any]], Iterable[Float32Array]]


class PretrainedEncoder(TransformerMixin, StoredObject, BaseEstimator):
    """Base of the encoders. An instance holds no weights, so it is cheap to copy and to store."""

    model: PathLike
    batch_size: int
    cache_directory: PathLike | None
    progress: bool
    n_jobs: int | None
    weights_hash_: str

    _positive_integer_params: ClassVar[tuple[str, ...]] = ("batch_size",)

    def fit(self, X: object = None, y: object = None) -> Self:
        """Download the model if necessary, and record the hash of its weights.

        Parameters
        ----------
        X : object, optional
            Ignored, since the model is already trained.
        y : object, optional
            Ignored.

        Returns
        -------
        PretrainedEncoder
            This encoder, which from now on refuses other weights.

        Examples
        --------
        >>> from nearkin import ImageEncoder
        >>> len(ImageEncoder().fit().weights_hash_)
        64
        """
        self.weights_hash_ = self._find_checkpoint().weights_hash
        return self

    def get_feature_names_out(self, input_features: object = None) -> ObjectArray:
        """Return the names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array-like of str, optional
            Ignored.

        Returns
        -------
        ndarray of str of shape (n_features,)
            The class name in lower case, followed by the column's index.

        Examples
        --------
        >>> from nearkin import ImageEncoder
        >>> ImageEncoder().get_feature_names_out()[-1]
        'imageencoder383'
        """
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self._count_output_features())], object)

    def _count_output_features(self) -> int:
        raise NotImplementedError

    def _check_params(self) -> None:
        check_type(self.model, "model", str, os.PathLike)
        check_type(self.cache_directory, "cache_directory", str, os.PathLike, type(None))
        check_type(self.progress, "progress", bool)
        check_n_jobs(self.n_jobs)
        for name in self._positive_integer_params:
            if not isinstance(value := getattr(self, name), Integral) or int(value) < 1:
                raise ValueError(f"{name} must be a positive integer, got {value!r}.")

    def _find_checkpoint(self) -> Checkpoint:
        self._check_params()
        require_encoders_extra()
        return find_checkpoint(self.model)

    def _get_checkpoint(self) -> Checkpoint:
        """Return the model's checkpoint, unless its weights differ from those that `fit` saw."""
        checkpoint = self._find_checkpoint()
        expected_hash = getattr(self, "weights_hash_", checkpoint.weights_hash)
        if checkpoint.weights_hash != expected_hash:
            raise ValueError(
                f"The encoder {format_path(self.model)} has weights with SHA-256 "
                f"{checkpoint.weights_hash[:12]}, but this model was fitted with "
                f"{expected_hash[:12]}. Restore those weights, or fit the model again."
            )
        return checkpoint

    def _show_progress(self, description: str) -> AbstractContextManager[ProgressCallback]:
        return show_progress(description) if self.progress else nullcontext(lambda fraction: None)

    def _iter_embeddings(
        self,
        inputs: Iterable[EncoderInput],
        embed_batch: BatchEmbedder,
        cache_namespace: str,
        input_count: int | None = None,
    ) -> Iterator[Float32Array]:
        """Yield the embedding of each of `inputs`, reading one batch of them at a time.

        `cache_namespace` identifies `embed_batch`, with the parameters that affect its result.
        There is a progress bar if `input_count` is given.
        """
        checkpoint = self._get_checkpoint()
        namespace = f"{checkpoint.weights_hash} {checkpoint.config_hash} {cache_namespace}"
        done_count = 0
        with (
            open_cache(self.cache_directory, namespace) as cache,
            self._show_progress("Encoding") if input_count else nullcontext() as set_progress,
        ):
            for batch in batched(inputs, self.batch_size, strict=False):
                embeddings = self._embed_with_cache(list(batch), embed_batch, checkpoint, cache)
                done_count += len(batch)
                if set_progress and input_count:
                    set_progress(done_count / input_count)
                yield from embeddings

    def _embed_with_cache(
        self,
        batch: list[EncoderInput],
        embed_batch: BatchEmbedder,
        checkpoint: Checkpoint,
        cache: EmbeddingCache | None,
    ) -> Iterable[Float32Array]:
        def run_network(inputs: list[EncoderInput]) -> Iterable[Float32Array]:
            with use_network(checkpoint, get_device(), self.n_jobs) as network:
                return embed_batch(network, inputs)

        if cache is None:
            return run_network(batch)
        keys = [cache.compute_key(value) for value in batch]
        embeddings = {key: hit for key in keys if (hit := cache.read_embedding(key)) is not None}
        misses = {
            key: value for key, value in zip(keys, batch, strict=True) if key not in embeddings
        }
        if misses:
            computed = dict(zip(misses, run_network(list(misses.values())), strict=True))
            cache.write_embeddings(computed)
            embeddings |= computed
        return [embeddings[key] for key in keys]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __getstate__(self) -> StoredFields:
        """Return the fields of a copy or a pickle, which keep the parameters as they are."""
        return super().__getstate__() | vars(self)

    def _get_stored_fields(self) -> StoredFields:
        """Return the fields of a model file, which may be loaded in any directory, by anyone."""
        directory = Path(self.model).expanduser()
        model = str(directory.absolute() if directory.is_dir() else self.model)
        fields = self.get_params() | {"model": model, "cache_directory": None}
        if hasattr(self, "weights_hash_"):
            fields["weights_hash_"] = self.weights_hash_
        return fields

    def _set_stored_fields(self, fields: StoredFields) -> None:
        self.__dict__.update(fields)

    def _check_stored_fields(self) -> None:
        names = {name for name in vars(self) if name != "_sklearn_output_config"}
        if invalid_names := (names - {"weights_hash_"}) ^ set(self._get_param_names()):
            raise ValueError(f"The field {min(invalid_names)!r:.60} is missing or not declared.")
        self._check_params()
        check_type(getattr(self, "weights_hash_", ""), "weights_hash_", str)
