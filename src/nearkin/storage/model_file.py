"""Saving and loading of models."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from nearkin.core.atomic import replace_atomically
from nearkin.storage.container import Container, UnsupportedFileError, write_container
from nearkin.storage.deserialization import Deserializer
from nearkin.storage.serialization import Serializer, is_storable_class

MAX_REASON_LENGTH = 500


class FileInfo(NamedTuple):
    """A model file's format version, the release that wrote it, and its size in bytes."""

    format: int
    written_by: str
    size: int


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a model to one file, atomically.

    The file holds the training rows, unencrypted, so protect it as you would them.

    Parameters
    ----------
    model : estimator, Index, KDTree, BallTree or Pipeline
        A model of nearkin's. A pipeline may also hold scikit-learn's scalers and PCA.
    path : str or path-like
        The file to write. An existing file is replaced only when the new one is complete.

    Raises
    ------
    TypeError
        If the model holds something that a file cannot, such as a function.

    Examples
    --------
    >>> import tempfile
    >>> import nearkin
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     nearkin.save(nearkin.Index([[0.0], [9.0]]), f"{directory}/index.nearkin")
    ...     len(nearkin.load(f"{directory}/index.nearkin"))
    2
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("The model comes first: save(model, path).")
    serializer = Serializer()
    model_node = serializer.encode_value(model)
    if not is_storable_class(type(model)):
        raise TypeError(f"Only a model can be saved, not a {type(model).__name__}.")
    _check_regular_file(path)
    with replace_atomically(path) as temporary:
        write_container(temporary, model_node, serializer.tensors, serializer.format_version)


def load(path: str | os.PathLike[str], *, mmap: bool = False) -> Any:
    """Read a model that `save` or `nearkin fit` wrote, in this or an earlier release.

    No code in the file runs.

    Parameters
    ----------
    path : str or path-like
        The model file.
    mmap : bool, default=False
        Whether arrays of a megabyte or more stay on disk as read-only memory maps, so that the
        model may be larger than memory.

    Returns
    -------
    object
        The model. For a file of `nearkin fit`, that is a `TableModel`.

    Raises
    ------
    ValueError
        If the file is truncated, altered, inconsistent or of a newer format.

    Examples
    --------
    >>> import tempfile
    >>> import nearkin
    >>> model = nearkin.KNeighborsClassifier(1).fit([[0.0], [9.0]], ["low", "high"])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     nearkin.save(model, f"{directory}/model.nearkin")
    ...     nearkin.load(f"{directory}/model.nearkin").predict([[8.0]]).tolist()
    ['high']
    """
    return load_with_info(path, mmap=mmap)[0]


def load_with_info(path: str | os.PathLike[str], *, mmap: bool = False) -> tuple[Any, FileInfo]:
    """Return the model, as `load` does, and the file's metadata."""
    with _open_container(path, mmap) as container:
        model = Deserializer(container).decode_value(container.document["model"])
        if not is_storable_class(type(model)):
            raise ValueError("it holds no model.")
        written_by = str(container.document["written_by"])
        return model, FileInfo(container.format_version, written_by, container.byte_count)


@contextmanager
def _open_container(path: str | os.PathLike[str], mmap: bool) -> Iterator[Container]:
    """Open a model file, and convert each error that its content causes to a ValueError."""
    _check_regular_file(path)
    with Path(path).open("rb") as file:
        try:
            yield Container(file, mmap=mmap)
        except UnsupportedFileError as error:
            raise ValueError(f"{path} {error}") from None
        except OSError, MemoryError, ImportError, Warning:
            raise  # The file's content did not cause these.
        except Exception as error:
            reason = str(error) if type(error) is ValueError else f"it is malformed ({error!r})"
            raise ValueError(
                f"{path} is damaged: {reason[:MAX_REASON_LENGTH].rstrip('.')}. "
                "Copy it again, or fit the model again."
            ) from error


def _check_regular_file(path: str | os.PathLike[str]) -> None:
    path = Path(path)
    if not path.is_file() and path.exists() and not path.is_dir():
        raise OSError(f"{path} is a pipe or a device, but a model needs a regular file.")
