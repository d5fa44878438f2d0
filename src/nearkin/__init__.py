"""Exact, fast nearest-neighbor learning, from a microcontroller to a cluster."""

from importlib import import_module

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each is imported on first use, for a quick start.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
# `import *` and `help` must not need the optional extras.
__all__ = [name for name in _names if name not in ("distributed", "plot")]


def __dir__() -> list[str]:
    return __all__


# Pickles refer to these two functions instead of to modules, so their names must never change.
def _create_object(name: str) -> object:
    return import_module("nearkin.storage.pickles").create_object(name)


def _restore_record(name: str, version: int, fields: dict[str, object]) -> object:
    return import_module("nearkin.storage.pickles").restore_record(name, version, fields)
