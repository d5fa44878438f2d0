"""Accuracy and fit time of `AutoClassifier` on text and embeddings, against linear models."""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.timing import time_call
from nearkin import AutoClassifier, ImageEncoder, TextEncoder
from nearkin.preprocessing.pretrained.media_files import list_files

RARE_CLASS_WORD = "declined"  # The 3 categories with this word are about 5% of the rows.
# The vegetables' test directory has another name for this class.
CLASS_ALIASES = {"Brown-Cap-Mushroom": "Mushroom"}
WARM_UP_STRIDE = 4


class Split(NamedTuple):
    X: NDArray[Any]
    y: NDArray[Any]


class Problem(NamedTuple):
    name: str
    train: Split
    test: Split


def read_messages(data_directory: Path, split_name: str) -> Split:
    frame = pl.read_csv(data_directory / f"text/banking77_{split_name}.csv.gz")
    return Split(frame["text"].to_numpy(), frame["category"].to_numpy())


def embed_vegetables(data_directory: Path, split_name: str, encoder: ImageEncoder) -> Split:
    paths = list_files(data_directory / "images/vegetables" / split_name)
    labels = [CLASS_ALIASES.get(path.parent.name, path.parent.name) for path in paths]
    return Split(encoder.transform(paths), np.array(labels))


def iter_problems(data_directory: Path, cache_directory: Path, features: str) -> Iterator[Problem]:
    splits = [read_messages(data_directory, name) for name in ("train", "test")]
    if features == "embeddings":
        encoder = TextEncoder(cache_directory=cache_directory)
        splits = [Split(encoder.transform(texts), y) for texts, y in splits]
    yield Problem("Banking77", *splits)
    rare_splits = [Split(X, np.array([RARE_CLASS_WORD in label for label in y])) for X, y in splits]
    yield Problem("Banking77, one rare class", *rare_splits)
    if features == "embeddings":
        image_encoder = ImageEncoder(cache_directory=cache_directory)
        splits = [
            embed_vegetables(data_directory, name, image_encoder) for name in ("train", "test")
        ]
        yield Problem("Vegetables", *splits)


def create_estimators(features: str) -> dict[str, BaseEstimator]:
    if features == "ngrams":
        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        return {
            "nearkin": AutoClassifier(column_types={0: "text"}, text_encoder="ngrams"),
            "linear SVM": make_pipeline(vectorizer, LinearSVC()),
        }
    peers = {
        f"logistic, {alpha}": LogisticRegression(alpha=alpha, max_iter=1000)
        for alpha in (0.1, 0.01)
    }
    return {"nearkin": AutoClassifier(), **peers}


def measure_estimator(estimator: BaseEstimator, problem: Problem) -> str:
    seconds, _ = time_call(lambda: estimator.fit(*problem.train))
    y_true = problem.test.y
    y_pred = estimator.predict(problem.test.X)
    result = f"accuracy {100 * np.mean(y_pred == y_true):.1f}, fit {seconds:.1f} s"
    if y_true.dtype != bool:
        return result
    recall = recall_score(y_true, y_pred)
    return f"{result}, recall {recall:.3f}, precision {precision_score(y_true, y_pred):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory of data sets")
    parser.add_argument("--features", choices=["embeddings", "ngrams"], default="embeddings")
    parser.add_argument("--cache", type=Path, default=Path("build/embeddings"))
    arguments = parser.parse_args()
    problems = list(iter_problems(arguments.data, arguments.cache, arguments.features))
    estimators = create_estimators(arguments.features)
    with warnings.catch_warnings(action="ignore"):  # Loads the kernels.
        clone(estimators["nearkin"]).fit(*(array[::WARM_UP_STRIDE] for array in problems[1].train))
    for problem in problems:
        for name, estimator in estimators.items():
            print(
                f"{problem.name:<27}{name:<17}{measure_estimator(estimator, problem)}", flush=True
            )


if __name__ == "__main__":
    main()
