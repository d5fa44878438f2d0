"""Exact search on a CUDA GPU: a float16 lower bound on tensor cores, then float64 distances."""

try:
    import torch  # noqa: F401
    import triton  # noqa: F401
except ImportError as error:
    raise ImportError(
        'Searching with device="cuda" requires PyTorch and Triton. In a clone of nearkin: '
        'pip install ".[gpu]"'
    ) from error
