"""TF-IDF of hashed character n-grams: text features that need no model, in any script."""

__lazy_modules__ = ["sklearn.feature_extraction.text", "sklearn.preprocessing"]

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import count

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from nearkin.core.array_types import Float32Array, Int64Array

# Saved models depend on these three.
MAX_NGRAM_LENGTH = 5
HASH_COUNT = 1 << 22
SKETCH_SIZE = 512
MIN_DOCUMENT_COUNT = 2  # So a training text has unknown n-grams as often as a new text does.
MAX_VOCABULARY_SIZE = 1 << 16


def count_ngrams(texts: Iterable[str]) -> csr_array:
    """Count the n-grams within the words of each text by hash, shape (n_texts, HASH_COUNT)."""
    word_ids: defaultdict[str, int] = defaultdict(count().__next__)
    indices: list[int] = []
    offsets = [0]
    for text in texts:
        valid_text = text.encode(errors="replace").decode()
        words = unicodedata.normalize("NFKC", valid_text).casefold().split()
        indices += map(word_ids.__getitem__, words)
        offsets.append(len(indices))
    hasher = HashingVectorizer(
        analyzer=_list_ngrams,
        n_features=HASH_COUNT,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    # Each distinct word is hashed once. The product is taken on the hashes that occur.
    word_ngrams = hasher.transform([*word_ids, ""])
    hashes, columns = np.unique(word_ngrams.indices, return_inverse=True)
    word_ngrams = csr_array(
        (word_ngrams.data, columns, word_ngrams.indptr), (len(word_ids) + 1, len(hashes))
    )
    shape = len(offsets) - 1, len(word_ids) + 1
    word_counts = csr_array((np.ones(len(indices), np.float32), indices, offsets), shape)
    ngram_counts = word_counts @ word_ngrams
    return csr_array(
        (ngram_counts.data, hashes[ngram_counts.indices], ngram_counts.indptr),
        (shape[0], HASH_COUNT),
    )


def fit_vocabulary(ngram_counts: csr_array) -> tuple[Int64Array, Float32Array]:
    """Return the sorted hashes of the n-grams that recur, and their inverse document frequencies.

    The frequencies have one more item, for every other n-gram.
    """
    document_counts = np.bincount(ngram_counts.indices)
    hashes = np.flatnonzero(document_counts >= MIN_DOCUMENT_COUNT)
    by_frequency = np.argsort(-document_counts[hashes], kind="stable")
    hashes = np.sort(hashes[by_frequency[:MAX_VOCABULARY_SIZE]])
    idf = 1 + np.log((1 + ngram_counts.shape[0]) / (1 + np.append(document_counts[hashes], 1)))
    return hashes, idf.astype(np.float32)


def compute_tfidf(
    ngram_counts: csr_array, vocabulary: Int64Array, idf: Float32Array
) -> tuple[csr_array, Float32Array]:
    """Return the weights of the `vocabulary`, and a count sketch of the weights of all n-grams.

    The shapes are (n_texts, len(vocabulary)) and (n_texts, SKETCH_SIZE). A sketch has unit length,
    and approximately preserves distances, those due to unknown words included.
    """
    n_texts = ngram_counts.shape[0]
    hashes = ngram_counts.indices
    columns = np.searchsorted(vocabulary, hashes)
    columns[np.append(vocabulary, -1)[columns] != hashes] = len(vocabulary)
    weights = (1 + np.log(ngram_counts.data)) * idf[columns]
    weights = normalize(
        csr_array((weights, hashes, ngram_counts.indptr), ngram_counts.shape), copy=False
    ).data
    tfidf = csr_array((weights, columns, ngram_counts.indptr), (n_texts, len(idf)))[:, :-1]
    signed_weights = np.where(hashes & SKETCH_SIZE, weights, -weights)
    sketch = csr_array(
        (signed_weights, hashes % SKETCH_SIZE, ngram_counts.indptr), (n_texts, SKETCH_SIZE)
    )
    return tfidf, normalize(sketch.toarray(), copy=False)


def _list_ngrams(word: str) -> list[str]:
    """Return the n-grams of `word` between spaces. In Chinese, one character can be a word."""
    padded = f" {word} " if word else ""
    ngrams = [
        padded[start : start + length]
        for length in range(2, MAX_NGRAM_LENGTH + 1)
        for start in range(len(padded) - length + 1)
    ]
    return ngrams + [character for character in word if not character.isascii()]
