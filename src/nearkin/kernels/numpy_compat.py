"""The only module that uses NumPy's private API."""

from numpy._core._multiarray_umath import __cpu_features__


def has_cpu_feature(name: str) -> bool:
    """Return whether NumPy detected the CPU feature `name`, such as "ASIMDDP"."""
    return bool(__cpu_features__.get(name))
