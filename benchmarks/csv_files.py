"""Synthetic CSV files, in a temporary directory that is deleted when the process exits."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

WRITE_BATCH_SIZE = 500_000


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def get_temporary_path(name: str) -> Path:
    return Path(_get_temporary_directory().name, name)


@cache
def write_labeled_csv(n_samples: int, n_features: int, seed: int = 0) -> Path:
    """Write Gaussian columns x0, x1, ..., and a `label` that depends on the first three."""
    path = get_temporary_path(f"{n_samples}x{n_features}-{seed}.csv")
    rng = np.random.default_rng(seed)
    feature_names = [f"x{index}" for index in range(n_features)]
    with path.open("wb") as file:
        for start in range(0, n_samples, WRITE_BATCH_SIZE):
            batch_size = min(WRITE_BATCH_SIZE, n_samples - start)
            X = rng.normal(size=(batch_size, n_features)).round(5)
            labels = pl.Series(["low", "high"]).gather((X[:, :3].sum(axis=1) > 0).astype(int))
            batch = pl.DataFrame(X, feature_names, orient="row").with_columns(label=labels)
            batch.write_csv(file, include_header=start == 0)
    return path


def write_interactions_csv(n_users: int, n_items: int, items_per_user: int) -> Path:
    """Write items drawn near each user's latent preference, with skewed item popularity."""
    path = get_temporary_path(f"interactions-{n_users}.csv")
    rng = np.random.default_rng(0)
    preferences = rng.random((n_users, 1)) + rng.laplace(0, 0.05, (n_users, items_per_user))
    items = (n_items * (preferences % 1) ** 2).astype(int)
    users = np.arange(n_users).repeat(items_per_user)
    interactions = pl.DataFrame({"user": users, "item": items.ravel()})
    interactions.unique(maintain_order=True).write_csv(path)
    return path
