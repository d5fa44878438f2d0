"""Seeded generators of the synthetic data that several benchmarks share."""

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.feature_extraction.text import TfidfTransformer

INTERACTIONS_PER_USER = 20


def generate_gaussian(
    n_samples: int, n_features: int, dtype: DTypeLike = np.float32, seed: int = 0
) -> NDArray:
    return np.random.default_rng(seed).standard_normal((n_samples, n_features), dtype)


def generate_blobs(n_samples: int, n_features: int, dtype: DTypeLike = np.float64) -> NDArray:
    """Return 12 isotropic Gaussian clusters."""
    X, _ = make_blobs(n_samples, n_features, centers=12, random_state=0)
    return X.astype(dtype)


def generate_clusters(
    n_samples: int, n_features: int, n_clusters: int = 200, rank: int = 16
) -> NDArray[np.float32]:
    """Return overlapping clusters of unequal size, each near its own `rank`-dimensional plane."""
    rng = np.random.default_rng(0)
    clusters = []
    for cluster_size in rng.multinomial(n_samples, rng.dirichlet(np.full(n_clusters, 3))):
        center = rng.standard_normal(n_features)
        coordinates = rng.standard_normal((cluster_size, rank))
        basis = rng.standard_normal((rank, n_features))
        noise = rng.standard_normal((cluster_size, n_features))
        clusters.append(center + coordinates @ basis / rank**0.5 + 0.2 * noise)
    return rng.permutation(np.concatenate(clusters, dtype=np.float32))


def generate_documents(
    n_documents: int, document_length: int, vocabulary_size: int = 50_000
) -> sparse.csr_matrix:
    """Return TF-IDF vectors. Terms follow Zipf's law, so a few are in nearly every document."""
    frequencies = 1 / np.arange(1, vocabulary_size + 1)
    term_indices = np.random.default_rng(0).choice(
        vocabulary_size, n_documents * document_length, p=frequencies / frequencies.sum()
    )
    document_indices = np.arange(n_documents, dtype=np.int32).repeat(document_length)
    term_counts = sparse.csr_matrix(
        (np.ones(len(term_indices)), (document_indices, term_indices.astype(np.int32))),
        shape=(n_documents, vocabulary_size),
    )
    return TfidfTransformer().fit_transform(term_counts)


def generate_interactions(n_interactions: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return the columns `user` and `item`. A few items account for most interactions."""
    id_count = n_interactions // INTERACTIONS_PER_USER
    items = (id_count * rng.random(n_interactions) ** 3).astype(int)
    users = rng.integers(0, id_count, n_interactions)
    return pd.DataFrame({"user": users, "item": items})
