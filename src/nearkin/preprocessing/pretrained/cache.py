"""An on-disk cache of embeddings, by the content of the input. Processes may share it."""

__lazy_modules__ = ["sqlite3"]

import hashlib
import io
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nearkin.core.array_types import Float32Array, NumericArray
from nearkin.core.errors import Parameter, warn_at_caller
from nearkin.preprocessing.pretrained.media_files import PathLike, format_path

type Connection = sqlite3.Connection  # Unlike a field's annotation, an alias imports nothing.
type EncoderInput = str | NumericArray

CACHE_FILE_NAME = "embeddings.sqlite"
_LOCK_TIMEOUT_SECONDS = 60


@dataclass
class _DefaultCache:
    directory: PathLike | None
    is_used: bool = False


_default_cache: ContextVar[_DefaultCache | None] = ContextVar("default_cache", default=None)


@contextmanager
def use_embedding_cache(directory: PathLike | None) -> Iterator[None]:
    """Within a `with` block, use `directory` for each encoder that has no `cache_directory`."""
    default_cache = _DefaultCache(directory)
    token = _default_cache.set(default_cache)
    try:
        yield
    finally:
        _default_cache.reset(token)
    if directory is not None and not default_cache.is_used:
        warn_at_caller(Parameter("cache_directory"), " is not used: no pretrained encoder ran.")


@dataclass(frozen=True)
class EmbeddingCache:
    """The entries of one `namespace`, which identifies the function from input to embedding."""

    connection: Connection
    namespace: str

    def compute_key(self, value: EncoderInput) -> bytes:
        """Return the key of the embedding of `value`."""
        if isinstance(value, str):
            layout = "text"
            content = value.encode(errors="surrogatepass")
        else:
            layout = f"{value.dtype}{value.shape}"
            content = value.tobytes()
        return hashlib.sha256(f"{self.namespace}\0{layout}\0".encode() + content).digest()

    def read_embedding(self, key: bytes) -> Float32Array | None:
        """Return the embedding with `key`, or None if there is none."""
        query = "SELECT array FROM embeddings WHERE key = ?"
        row = self.connection.execute(query, (key,)).fetchone()
        return None if row is None else np.load(io.BytesIO(row[0]), allow_pickle=False)

    def write_embeddings(self, embeddings: Mapping[bytes, Float32Array]) -> None:
        """Store `embeddings` by key, in one transaction."""
        with self.connection:
            for key, embedding in embeddings.items():
                buffer = io.BytesIO()
                np.save(buffer, embedding)
                statement = "INSERT OR REPLACE INTO embeddings VALUES (?, ?)"
                self.connection.execute(statement, (key, buffer.getvalue()))


@contextmanager
def open_cache(directory: PathLike | None, namespace: str) -> Iterator[EmbeddingCache | None]:
    """Yield the cache in `directory`, or else in that of `use_embedding_cache`, or else None."""
    if directory is None and (default_cache := _default_cache.get()):
        directory = default_cache.directory
        default_cache.is_used = True
    if directory is None:
        yield None
        return
    path = Path(directory).expanduser() / CACHE_FILE_NAME
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection:
            connection.execute(
                "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, array BLOB NOT NULL)"
            )
            yield EmbeddingCache(connection, namespace)
    except sqlite3.DatabaseError as error:
        raise OSError(
            f"Cannot use the embedding cache {format_path(path)}: {error}. "
            "Delete that file, or choose another cache directory."
        ) from error
