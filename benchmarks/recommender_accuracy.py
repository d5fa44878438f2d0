"""NDCG@10 on MovieLens, against the item-item models of `implicit`, all with default parameters.

Ratings of 4 or more are positive interactions. A random 20% of them is held out.
"""

import argparse
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender, TFIDFRecommender
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from benchmarks.datasets import load_frame
from benchmarks.synthetic import generate_interactions
from nearkin import Recommender

TOP_N = 10
DISCOUNTS = 1 / np.log2(np.arange(TOP_N) + 2)
PEER_CLASSES = (CosineRecommender, TFIDFRecommender, BM25Recommender)


def compute_mean_ndcg(rankings: list[NDArray], test_items: pd.Series) -> float:
    scores = []
    for ranking, relevant_items in zip(rankings, test_items, strict=True):
        dcg = DISCOUNTS[: len(ranking)] @ np.isin(ranking, relevant_items)
        scores.append(dcg / DISCOUNTS[: len(relevant_items)].sum())
    return np.mean(scores)


def rank_with_nearkin(train: pd.DataFrame, users: pd.Index) -> list[NDArray]:
    model = Recommender(n_jobs=1).fit(train)
    return [model.recommend(user, TOP_N).items for user in users]


def rank_with_implicit(cls: type, train: pd.DataFrame, users: pd.Index) -> list[NDArray]:
    shape = (max(train.user.max(), users.max()) + 1, train.item.max() + 1)
    user_items = csr_matrix((np.ones(len(train)), (train.user, train.item)), shape)
    model = cls(num_threads=1)
    with warnings.catch_warnings(action="ignore"):
        model.fit(user_items, show_progress=False)
    rankings = (model.recommend(user, user_items[user], N=TOP_N) for user in users)
    # implicit returns a user's training items with a score of 0, instead of omitting them.
    return [items[scores > 0] for items, scores in rankings]


def evaluate_split(interactions: pd.DataFrame, seed: int) -> float:
    """Print the NDCG of each model, and return the ratio of nearkin's to the best peer's."""
    is_test = np.random.default_rng(seed).random(len(interactions)) < 0.2
    train = interactions[~is_test]
    test_items = interactions[is_test].groupby("user").item.agg(list)
    users = test_items.index
    score = compute_mean_ndcg(rank_with_nearkin(train, users), test_items)
    peer_scores = {
        cls.__name__: compute_mean_ndcg(rank_with_implicit(cls, train, users), test_items)
        for cls in PEER_CLASSES
    }
    ratio = score / max(peer_scores.values())
    peer_summary = "  ".join(f"{name} {value:.4f}" for name, value in peer_scores.items())
    print(f"split {seed}: {ratio:.3f}x  nearkin {score:.4f}  {peer_summary}", flush=True)
    return ratio


def print_memory_scaling() -> None:
    rng = np.random.default_rng(0)
    for n_interactions in (100_000, 400_000, 1_600_000):
        interactions = generate_interactions(n_interactions, rng)
        tracemalloc.start()
        Recommender(n_jobs=1).fit(interactions)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"{n_interactions:>9,} interactions: peak {peak_bytes / n_interactions:4.0f} B each")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.recommender_accuracy", description=__doc__
    )
    parser.add_argument("--data", type=Path, required=True, help="directory with tables/")
    parser.add_argument("--splits", type=int, default=5, help="number of train-test splits")
    parser.add_argument("--memory", action="store_true", help="also print the peak memory of fit")
    options = parser.parse_args()

    ratings = load_frame(options.data, "movielens_ratings")
    ratings = ratings[ratings.rating >= 4]
    interactions = pd.DataFrame({"user": ratings.userId, "item": pd.factorize(ratings.movieId)[0]})
    ratios = [evaluate_split(interactions, seed) for seed in range(options.splits)]
    print(f"mean: {np.mean(ratios):.3f} times the best peer")
    if options.memory:
        print_memory_scaling()


if __name__ == "__main__":
    main()
