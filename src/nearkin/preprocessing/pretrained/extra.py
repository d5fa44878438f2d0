"""Detection of the `encoders` extra, without importing it."""

from collections.abc import Sequence
from importlib.util import find_spec

ENCODER_MODULES = ("torch", "transformers", "PIL")


def has_encoders_extra() -> bool:
    """Return whether the pretrained encoders can run."""
    return all(map(_is_installed, ENCODER_MODULES))


def require_encoders_extra(module_names: Sequence[str] = ENCODER_MODULES) -> None:
    """Raise ImportError, with the remedy, unless all of `module_names` are installed."""
    for name in module_names:
        if not _is_installed(name):
            raise ImportError(
                f"Images, video and pretrained encoders require the module {name}, from the "
                'encoders extra. In a clone of nearkin: pip install ".[encoders]"',
                name=name,
            )


def _is_installed(module_name: str) -> bool:
    try:
        return find_spec(module_name) is not None
    except ImportError:
        return False
