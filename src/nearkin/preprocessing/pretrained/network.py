"""Loading of a checkpoint as a PyTorch module, and the context in which it runs."""

__lazy_modules__ = ["torch", "transformers", "transformers.utils"]

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import torch
from safetensors import SafetensorError
from transformers import AutoModel
from transformers.utils import logging

from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.locks import ForkSafeLock
from nearkin.core.parallel import resolve_thread_count
from nearkin.preprocessing.pretrained.checkpoint import Checkpoint
from nearkin.preprocessing.pretrained.media_files import format_path

type Module = torch.nn.Module  # Unlike a field's annotation, an alias imports nothing.

_LOAD_LOCK = ForkSafeLock()  # Transformers changes global state while it loads a model.


@dataclass(frozen=True, eq=False)
class Network:
    """A module in evaluation mode on `device`, and the process that loaded it."""

    module: Module
    device: str
    checkpoint: Checkpoint
    process_id: int


@contextmanager
def use_network(checkpoint: Checkpoint, device: str, n_jobs: int | None) -> Iterator[Network]:
    """Yield the network of `checkpoint`, in inference mode and on `n_jobs` threads."""
    with _LOAD_LOCK:
        network = _load_network(checkpoint, device)
    previous_thread_count = torch.get_num_threads()
    # After `fork`, OpenMP would wait forever for the parent's threads.
    torch.set_num_threads(resolve_thread_count(n_jobs) if network.process_id == os.getpid() else 1)
    try:
        with torch.inference_mode():
            yield network
    finally:
        torch.set_num_threads(previous_thread_count)


@lru_cache(maxsize=3)  # Clones share a network, and a table may use a text and an image encoder.
def _load_network(checkpoint: Checkpoint, device: str) -> Network:
    _check_device(device)
    name = format_path(checkpoint.name)
    try:
        with _silence_transformers():
            module, loading_info = AutoModel.from_pretrained(
                checkpoint.directory,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                dtype=torch.float32,
                # A configuration could name a kernel on the hub, which is remote code too.
                attn_implementation=None,
                output_loading_info=True,
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"Cannot load the encoder {name}: {reason}. Its files must be intact, and its "
            "architecture must be part of Transformers, since a model's own code is never run."
        ) from error
    # Transformers initializes missing weights at random. No encoder uses the pooler's.
    if missing_names := [key for key in loading_info["missing_keys"] if "pooler" not in key]:
        raise ValueError(
            f"The encoder {name} lacks {len(missing_names)} of the tensors that its config.json "
            f"requires, such as {min(missing_names)}. Copy it again, or choose another encoder."
        )
    return Network(module.eval().to(device), device, checkpoint, os.getpid())


def _check_device(device: str) -> None:
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise ParameterError(
            Parameter("device", device),
            f" is not available: PyTorch {torch.__version__} finds {torch.cuda.device_count()} "
            "CUDA devices. Check the NVIDIA driver, or use ",
            Parameter("device", "cpu"),
            ".",
        )


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide the progress bar of loading, and the report of an unused classification head."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(
        lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)
