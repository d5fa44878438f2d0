"""Errors and warnings that carry the parameters they mention, so that the CLI can print flags."""

import os
import warnings
from collections.abc import Callable
from typing import NamedTuple

_PACKAGE_PREFIX = __file__.rsplit(os.sep, 2)[0] + os.sep


class Parameter(NamedTuple):
    """A parameter that a message mentions, by its Python name, and optionally a value for it."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class ParameterMessage(Exception):
    """A message whose `args` are strings and `Parameter` instances, in reading order.

    Examples
    --------
    >>> error = ParameterError(Parameter("k", 9), " exceeds n_samples=4.")
    >>> str(error)
    'k=9 exceeds n_samples=4.'
    >>> error.format_message(lambda parameter: f"--{parameter.name} {parameter.value}")
    '--k 9 exceeds n_samples=4.'
    """

    def __init__(self, *fragments: str | Parameter) -> None:
        super().__init__(*fragments)

    def __str__(self) -> str:
        return self.format_message(str)

    def format_message(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Join the fragments, with each parameter formatted by `format_parameter`."""
        return "".join(
            format_parameter(fragment) if isinstance(fragment, Parameter) else fragment
            for fragment in self.args
        )


class ParameterError(ParameterMessage, ValueError):
    """An error whose cause or remedy is a parameter."""


class ParameterWarning(ParameterMessage, UserWarning):
    """A warning whose cause or remedy is a parameter."""


def warn_user(message: str | Warning, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that is attributed to the nearest caller outside this package."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(_PACKAGE_PREFIX,))


def warn_at_caller(*fragments: str | Parameter) -> None:
    """Issue a `ParameterWarning` of `fragments` through `warn_user`."""
    warn_user(ParameterWarning(*fragments))
