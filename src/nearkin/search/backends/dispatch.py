"""Routing of a request to the configured device."""

__lazy_modules__ = ["nearkin.search.backends.gpu.selection"]  # It imports PyTorch.

from nearkin.core.config import get_device
from nearkin.search.backends.base import SearchBackend
from nearkin.search.backends.gpu.selection import select_backend
from nearkin.search.request import SearchRequest


def route_request(backend: SearchBackend, request: SearchRequest) -> SearchBackend:
    """Return `backend`, or one that gives the same result on the configured GPU."""
    device = get_device()
    return backend if device == "cpu" else select_backend(backend, request, device)
