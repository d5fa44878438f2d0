"""The settings that apply to every index, estimator and encoder."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

DEVICE_VARIABLE = "NEARKIN_DEVICE"

# None defers to the next source: the context, then the process, then the environment.
_context_device: ContextVar[str | None] = ContextVar("device", default=None)
_process_device: str | None = None


def _validate_device(device: object, name: str = "device") -> str:
    if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", str(device)):
        raise ValueError(f'{name} must be "cpu", "cuda" or "cuda:N", got {device!r}.')
    return str(device)


def get_device() -> str:
    """Return the configured device: "cpu", "cuda" or "cuda:N"."""
    global _process_device
    if _process_device is None:
        _process_device = _validate_device(os.getenv(DEVICE_VARIABLE) or "cpu", DEVICE_VARIABLE)
    return _context_device.get() or _process_device


def get_config() -> dict[str, str]:
    """Return the settings that apply to the calling thread.

    Returns
    -------
    dict
        The keyword arguments of `set_config`, with their current values.

    Examples
    --------
    >>> with config_context(device="cpu"):
    ...     get_config()
    {'device': 'cpu'}
    """
    return {"device": get_device()}


def set_config(*, device: str | None = None) -> None:
    """Change the settings of the whole process. A `config_context` takes precedence.

    Parameters
    ----------
    device : {"cpu", "cuda", "cuda:N"}, optional
        Where exact searches and pretrained encoders run. It starts as the environment variable
        `NEARKIN_DEVICE`, or else "cpu". None leaves it unchanged.

    Raises
    ------
    ValueError
        If `device` is not one of those.

    Examples
    --------
    >>> set_config(device="cpu")
    """
    global _process_device
    if device is not None:
        _process_device = _validate_device(device)


@contextmanager
def config_context(*, device: str | None = None) -> Iterator[None]:
    """Change the settings of the calling thread or task, within a `with` block.

    Parameters
    ----------
    device : {"cpu", "cuda", "cuda:N"}, optional
        As in `set_config`. None leaves it unchanged.

    Yields
    ------
    None
        The previous settings are restored when the block ends.

    Raises
    ------
    ValueError
        If `device` is not one of those.

    Examples
    --------
    >>> with config_context(device="cuda:1"):
    ...     get_config()["device"]
    'cuda:1'
    """
    token = _context_device.set(
        _context_device.get() if device is None else _validate_device(device)
    )
    try:
        yield
    finally:
        _context_device.reset(token)
