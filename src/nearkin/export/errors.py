"""The export error from which distillation can recover."""

from nearkin.core.errors import ParameterError


class UnsupportedModelError(ParameterError):
    """The C runtime cannot represent this model. A classifier can still be distilled."""
