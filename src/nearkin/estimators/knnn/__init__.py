"""k-NNN, the nearest neighbors of neighbors of Nizan and Tal (WACV Workshops 2024)."""

from nearkin.estimators.knnn.model import KNNN

__all__ = ["KNNN"]
