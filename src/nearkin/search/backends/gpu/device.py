"""The card that a device name stands for, and its memory."""

from functools import cache

import torch
import triton

from nearkin.core.errors import Parameter, ParameterError

# Triton's interpreter runs the kernels on the CPU, through NumPy. Its time is per operation, not
# per value, so the kernels get larger tiles there.
IS_INTERPRETED: bool = triton.knobs.runtime.interpret
INTERPRETER_FREE_BYTES = 2**30
MIN_CAPABILITY = (8, 0)  # Triton's matrix products require Ampere or later.


@cache
def resolve_device(name: str) -> torch.device:
    """Return the card for "cuda" or "cuda:N". Raise ParameterError if it cannot be used."""
    if IS_INTERPRETED:
        return torch.device("cpu")
    device = torch.device(name)
    remedy = " Use ", Parameter("device", "cpu"), "."
    card_count = torch.cuda.device_count() if torch.version.cuda else 0
    if (device.index or 0) >= card_count:
        raise ParameterError(
            Parameter("device", name),
            f" is not available: PyTorch {torch.__version__} detects {card_count} CUDA devices.",
            *remedy,
        )
    major, minor = capability = torch.cuda.get_device_capability(device)
    if capability < MIN_CAPABILITY:
        raise ParameterError(
            Parameter("device", name),
            f" has compute capability {major}.{minor}, but searching requires 8.0 or later.",
            *remedy,
        )
    return torch.device("cuda", device.index or 0)


def get_free_bytes(device: torch.device) -> int:
    """Return the memory that PyTorch could allocate, including what it has cached."""
    if IS_INTERPRETED:
        return INTERPRETER_FREE_BYTES
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached_bytes)
