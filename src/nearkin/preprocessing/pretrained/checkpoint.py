"""The files of a pretrained model: their download and their hashes. Nothing here needs PyTorch."""

__lazy_modules__ = ["huggingface_hub", "huggingface_hub.errors", "huggingface_hub.utils"]

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import get_cached_repo_tree, snapshot_download
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils import httpx

from nearkin.core.formatting import escape_text, quote_values
from nearkin.preprocessing.pretrained.media_files import PathLike, format_path

_WEIGHTS_PATTERN = "model*.safetensors"
_SHARD_INDEX_NAME = "model.safetensors.index.json"
_CONFIG_PATTERNS = ("*.json", "*.txt", "*.model")  # They include a tokenizer's vocabulary.
_HASH_BLOCK_SIZE = 1 << 20


@dataclass(frozen=True)
class Checkpoint:
    """A model's name, its local directory, and the SHA-256 of its weights and its other files."""

    name: str
    directory: Path
    weights_hash: str
    config_hash: str

    def read_json(self, relative_path: str) -> Any:
        """Return the content of one of the model's JSON files, or {} if there is no such file."""
        path = self.directory / relative_path
        try:
            return json.loads(path.read_bytes()) if path.is_file() else {}
        except ValueError as error:
            raise ValueError(f"{format_path(path)} is not valid JSON: {error}.") from None


def find_checkpoint(model: PathLike) -> Checkpoint:
    """Return the checkpoint in the directory `model`, or else that of the hub's model `model`."""
    name = os.fspath(model)
    directory = Path(name).expanduser()
    directory = directory.resolve() if name and directory.is_dir() else _download_model(name)
    weight_paths = sorted(directory.glob(_WEIGHTS_PATTERN))
    if not weight_paths or not (directory / "config.json").is_file():
        raise ValueError(
            f"The encoder {format_path(name)} must have config.json and model.safetensors. Weights "
            "in other formats can run code, and are not loaded. Choose another encoder, or convert "
            "this one with Transformers' save_pretrained."
        )
    config_paths = sorted(
        path
        for pattern in _CONFIG_PATTERNS
        for prefix in ("", "[0-9]_*/")  # Sentence Transformers' modules, such as 1_Pooling.
        for path in directory.glob(prefix + pattern)
    )
    checkpoint = Checkpoint(name, directory, _hash_files(weight_paths), _hash_files(config_paths))
    _check_weight_files(checkpoint, {path.name for path in weight_paths})
    return checkpoint


def _check_weight_files(checkpoint: Checkpoint, hashed_names: set[str]) -> None:
    """Raise ValueError if the configuration directs Transformers to a file that was not hashed."""
    names = set(checkpoint.read_json(_SHARD_INDEX_NAME).get("weight_map", {}).values())
    names.add(checkpoint.read_json("config.json").get("transformers_weights"))
    if other_names := names - hashed_names - {None, _SHARD_INDEX_NAME}:
        raise ValueError(
            f"The encoder {format_path(checkpoint.name)} refers to the weights "
            f"{quote_values(sorted(other_names))}, but only its {_WEIGHTS_PATTERN} files are "
            "loaded. Copy it again, or save it with Transformers' save_pretrained."
        )


def _download_model(name: str) -> Path:
    """Return the model's directory in the hub's cache. A complete copy needs no connection."""
    patterns = [_WEIGHTS_PATTERN, *_CONFIG_PATTERNS]
    try:
        with suppress(CachedRepoTreeNotFoundError, LocalEntryNotFoundError):
            get_cached_repo_tree(name)  # Without it, a partial copy would pass for a complete one.
            return Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
        return Path(snapshot_download(name, allow_patterns=patterns))
    except (HFValidationError, RepositoryNotFoundError) as error:
        raise FileNotFoundError(
            f"The encoder {format_path(name)} is neither a directory nor a model on the Hugging "
            "Face Hub. Correct the name, or set HF_TOKEN if the model is private."
        ) from error
    except (OSError, httpx.HTTPError) as error:
        reason = escape_text(str(error.__cause__ or error).partition("\n")[0], 200).rstrip(".")
        raise ConnectionError(
            f"Cannot download the encoder {format_path(name)} from the Hugging Face Hub "
            f"({reason}). Check the connection and HF_HUB_OFFLINE. Or run `hf download "
            f"{format_path(name)} --local-dir DIRECTORY` on another machine, and use a copy of "
            "that directory as the encoder."
        ) from error


def _hash_files(paths: Iterable[Path]) -> str:
    """Return the SHA-256 of the concatenated files. It is computed again only after a change."""
    statuses = ((path, path.stat()) for path in paths)
    return _hash_versions(tuple((path, s.st_mtime_ns, s.st_ctime_ns) for path, s in statuses))


@lru_cache(maxsize=32)
def _hash_versions(versions: tuple[tuple[Path, int, int], ...]) -> str:
    digest = hashlib.sha256()
    for path, *_ in versions:
        with path.open("rb") as file:
            while block := file.read(_HASH_BLOCK_SIZE):
                digest.update(block)
    return digest.hexdigest()
