"""`TextEncoder`: one embedding per text."""

__lazy_modules__ = ["torch", "transformers"]

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from sklearn.preprocessing import normalize
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from nearkin.core.array_types import DataFrameLike, Float32Array
from nearkin.core.locks import ForkSafeLock
from nearkin.core.stored_classes import stored_class
from nearkin.preprocessing.conversion import is_missing
from nearkin.preprocessing.pretrained.base import PretrainedEncoder
from nearkin.preprocessing.pretrained.checkpoint import Checkpoint
from nearkin.preprocessing.pretrained.media_files import PathLike, format_path, list_inputs
from nearkin.preprocessing.pretrained.network import Network

DEFAULT_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_TEXT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_WINDOW_TOKENS = 512  # A transformer's time grows with the square of the window.

_POOLING_MODES_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_lasttoken": "lasttoken",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_sqrt_len_tokens": "mean",  # They differ only in length.
    "pooling_mode_mean_tokens": "mean",
}
_SUPPORTED_MODULES = ("Transformer", "Pooling", "Normalize")
_TOKENIZER_LOCK = ForkSafeLock()  # A call changes the tokenizer's truncation and padding.

type TextsLike = str | Iterable[str | None] | DataFrameLike
type Tokenizer = PreTrainedTokenizerBase
type Tensor = torch.Tensor


class TextPipeline(NamedTuple):
    """The steps before and after a checkpoint's network."""

    tokenizer: Tokenizer
    window_size: int  # In tokens.
    is_lowercased: bool
    pooling_mode: str


@stored_class("TextEncoder", since=3)
class TextEncoder(PretrainedEncoder):
    """Encode each text as a unit vector, with a pretrained network.

    Tokens are pooled as a Sentence Transformers model specifies, and otherwise averaged. A text
    that exceeds the model's length is split into windows, whose embeddings are averaged.

    Parameters
    ----------
    model : str or path-like, default="sentence-transformers/all-MiniLM-L6-v2"
        The name of a text model on the Hugging Face Hub, or a local directory, with weights in the
        safetensors format. None of the model's own code is run. The default is for English.
    batch_size : int, default=32
        The number of texts that the network processes at once.
    cache_directory : str or path-like, optional
        Where embeddings are stored, so that no text is encoded twice. A model file omits it.
    progress : bool, default=True
        Whether to show a progress bar, if standard error is a terminal.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    weights_hash_ : str
        The SHA-256 of the weights that `fit` found. `transform` refuses other weights.

    Examples
    --------
    >>> from nearkin import Index, TextEncoder
    >>> encoder = TextEncoder()
    >>> index = Index(encoder.fit_transform(["My card was stolen", "What is the exchange rate?"]))
    >>> index.search(encoder.transform(["A thief took my wallet"]), k=1).indices
    array([[0]])
    """

    def __init__(
        self,
        model: PathLike = DEFAULT_TEXT_MODEL,
        *,
        batch_size: int = 32,
        cache_directory: PathLike | None = None,
        progress: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.batch_size = batch_size
        self.cache_directory = cache_directory
        self.progress = progress
        self.n_jobs = n_jobs

    def transform(self, X: TextsLike) -> Float32Array:
        """Encode texts.

        Parameters
        ----------
        X : str, iterable of str, or table with one column
            The texts. None and NaN are missing values.

        Returns
        -------
        ndarray of float32 of shape (n_texts, n_features)
            One row of unit length per text, or of zeros for a blank or missing one.

        Raises
        ------
        TypeError
            If an item is neither a string nor a missing value.

        Examples
        --------
        >>> from nearkin import TextEncoder
        >>> (TextEncoder().transform(["Hello", "", None]) ** 2).sum(axis=1).round(3).tolist()
        [1.0, 0.0, 0.0]
        """
        items = [X] if isinstance(X, str) else list_inputs(X, ())
        texts = [_clean_text(item, index) for index, item in enumerate(items)]
        # Texts of similar length need little padding.
        distinct_texts = sorted(filter(None, dict.fromkeys(texts)), key=len)
        if not distinct_texts:
            return np.zeros((len(texts), self._count_output_features()), np.float32)
        embeddings = self._iter_embeddings(distinct_texts, embed_texts, "text", len(distinct_texts))
        embeddings_by_text = dict(zip(distinct_texts, embeddings, strict=True))
        embeddings_by_text[""] = np.zeros_like(embeddings_by_text[distinct_texts[0]])
        return np.stack([embeddings_by_text[text] for text in texts])

    def _count_output_features(self) -> int:
        (embedding,) = self._iter_embeddings(["a"], embed_texts, "text")
        return len(embedding)


def embed_texts(network: Network, texts: list[str]) -> Float32Array:
    """Return the unit embeddings of `texts`, shape (n_texts, n_features)."""
    with _TOKENIZER_LOCK:
        pipeline = _load_pipeline(network.checkpoint)
        tokens = pipeline.tokenizer(
            [text.lower() for text in texts] if pipeline.is_lowercased else texts,
            padding=True,
            padding_side="right",
            truncation=True,
            max_length=pipeline.window_size,
            return_overflowing_tokens=True,
            return_tensors="pt",
        )
    text_indices = tokens.pop("overflow_to_sample_mapping").numpy()
    module = network.module
    if module.config.is_encoder_decoder:
        module = module.get_encoder()
    window_embeddings = []
    # One long text may have thousands of windows.
    for start in range(0, len(text_indices), batch_size := max(len(texts), 8)):
        inputs = {
            name: values[start : start + batch_size].to(network.device)
            for name, values in tokens.items()
        }
        states = module(**inputs).last_hidden_state
        pooled = _pool_tokens(states, inputs["attention_mask"], pipeline.pooling_mode)
        window_embeddings.append(pooled.cpu().numpy())
    token_counts = tokens["attention_mask"].sum(dim=1, keepdim=True).numpy().astype(np.float32)
    first_windows = np.searchsorted(text_indices, np.arange(len(texts)))
    return normalize(np.add.reduceat(np.vstack(window_embeddings) * token_counts, first_windows))


def _pool_tokens(states: Tensor, mask: Tensor, mode: str) -> Tensor:
    """Reduce `states` from (n_windows, n_tokens, n_features) to (n_windows, n_features)."""
    if mode == "cls":
        return states[:, 0]
    if mode == "lasttoken":
        return states[torch.arange(len(states)), mask.sum(dim=1) - 1]
    if mode == "max":
        return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(dim=1)
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp(min=1)


@lru_cache(maxsize=3)
def _load_pipeline(checkpoint: Checkpoint) -> TextPipeline:
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            checkpoint.directory, trust_remote_code=False, local_files_only=True
        )
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ValueError("it has no vocabulary")
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"Cannot load the tokenizer of the encoder {format_path(checkpoint.name)}: {reason}. "
            "Choose a text model that has its tokenizer files."
        ) from error
    if tokenizer.pad_token is None:  # Padding is masked, so any token serves.
        tokenizer.pad_token = tokenizer.eos_token
    config = checkpoint.read_json("sentence_bert_config.json")
    window_size = min(
        config.get("max_seq_length") or tokenizer.model_max_length,
        checkpoint.read_json("config.json").get("max_position_embeddings") or MAX_WINDOW_TOKENS,
        MAX_WINDOW_TOKENS,
    )
    is_lowercased = bool(config.get("do_lower_case"))
    return TextPipeline(tokenizer, window_size, is_lowercased, _read_pooling_mode(checkpoint))


def _read_pooling_mode(checkpoint: Checkpoint) -> str:
    """Return the pooling of a Sentence Transformers model, or "mean" for any other model."""
    modules = checkpoint.read_json("modules.json")
    module_names = [module["type"].rpartition(".")[2] for module in modules]
    config = checkpoint.read_json("1_Pooling/config.json")
    modes = [
        _POOLING_MODES_BY_FLAG.get(flag, flag)
        for flag, is_set in config.items()
        if flag.startswith("pooling_mode_") and is_set
    ]
    mode = str(config.get("pooling_mode") or " and ".join(modes) or "mean")
    unsupported = [f"the module {name}" for name in module_names if name not in _SUPPORTED_MODULES]
    if mode not in _POOLING_MODES_BY_FLAG.values():
        unsupported.append(f"the pooling {mode}")
    if unsupported:
        raise ValueError(
            f"The encoder {format_path(checkpoint.name)} requires {unsupported[0]!s:.80}, which is "
            "not supported. Choose a model that ends in mean, max, first- or last-token pooling."
        )
    return mode


def _clean_text(item: object, index: int) -> str:
    """Return `item` stripped, without unpaired surrogates, or "" if it is missing."""
    if isinstance(item, str):
        return item.strip().encode(errors="replace").decode()
    if isinstance(item, list | dict | np.ndarray) or not is_missing(item):
        raise TypeError(
            f"The text at index {index} must be a string or a missing value, got "
            f"{type(item).__name__}. Pass one string for each text."
        )
    return ""
