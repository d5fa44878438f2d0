"""Loaders of real data sets. `data_directory` contains `adbench/` and `tables/`."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Task = Literal["classification", "regression"]

# The target column and the task of each table.
TABLES: dict[str, tuple[str, Task]] = {
    "abalone": ("rings", "regression"),
    "adult": ("class", "classification"),
    "bike": ("cnt", "regression"),
    "california": ("median_house_value", "regression"),
    "concrete": ("strength", "regression"),
    "credit_german": ("class", "classification"),
    "diamonds": ("price", "regression"),
    "hypothyroid": ("Class", "classification"),
    "insurance": ("charges", "regression"),
    "letter": ("letter", "classification"),
    "mnist_5k": ("digit", "classification"),
    "sensor_lifting": ("classe", "classification"),
}
ADBENCH_GROUPS = ("Classical", "CV_by_ResNet18", "CV_by_ViT")


class Dataset(NamedTuple):
    X: pd.DataFrame
    y: NDArray
    task: Task


def load_frame(data_directory: Path, name: str) -> pd.DataFrame:
    """Read any file of `tables/`, such as "movielens_ratings"."""
    path = Path(data_directory, "tables", f"{name}.csv")
    return pd.read_csv(path if path.exists() else path.with_suffix(".csv.gz"))


def load_table(
    data_directory: Path, name: str, max_samples: int | None = None, seed: int = 0
) -> Dataset:
    """Read one of `TABLES` in file order, or a random sample if it has over `max_samples` rows."""
    target_column, task = TABLES[name]
    table = load_frame(data_directory, name)
    if max_samples is not None and len(table) > max_samples:
        table = table.sample(max_samples, random_state=seed, ignore_index=True)
    return Dataset(table.drop(columns=target_column), table[target_column].to_numpy(), task)


def _find_adbench_files(data_directory: Path, group: str) -> dict[str, Path]:
    paths = sorted(Path(data_directory, "adbench", group).glob("*.npz"))
    if not paths:
        raise FileNotFoundError(f"No file in {data_directory} matches adbench/{group}/*.npz.")
    return {path.stem.partition("_")[2]: path for path in paths}


def list_adbench_names(data_directory: Path, group: str = "Classical") -> list[str]:
    """Return the data set names without their file prefix, such as "ALOI" or "bottle"."""
    return list(_find_adbench_files(data_directory, group))


def load_adbench(
    data_directory: Path, name: str, group: str = "Classical"
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return `X` and `y`, which is 1 for an anomaly."""
    with np.load(_find_adbench_files(data_directory, group)[name]) as arrays:
        return arrays["X"].astype(np.float64), arrays["y"].astype(np.int64).ravel()


def load_vectors(data_directory: Path, name: str) -> NDArray[np.float32]:
    """Return the standardized, shuffled numeric columns of one of `TABLES` or an ADBench set.

    An ADBench set outside the group "Classical" is named "group/name".
    """
    if name in TABLES:
        X = load_table(data_directory, name).X.select_dtypes("number").fillna(0).to_numpy(float)
    else:
        group, _, name = name.rpartition("/")
        X, _ = load_adbench(data_directory, name, group or "Classical")
    return np.random.default_rng(0).permutation(standardize_features(X)).astype(np.float32)


def standardize_features(X: NDArray) -> NDArray[np.float64]:
    std = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(std > 0, std, 1)
