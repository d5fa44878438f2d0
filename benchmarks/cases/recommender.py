"""`Recommender` against the item-item model of `implicit`, from a frame of IDs to item IDs."""

__lazy_modules__ = ["implicit.nearest_neighbours"]

import warnings
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.nearest_neighbours import CosineRecommender
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from benchmarks.case import Case, Config, Peers, Workload
from benchmarks.datasets import load_frame
from benchmarks.synthetic import generate_interactions
from nearkin import Recommender

MAX_REQUESTS = 500  # User or item IDs, queried sequentially.
# Neighbors per item: implicit's default, and the number that nearkin retains.
PEER_NEIGHBOR_COUNTS = {"implicit": 20, "implicit K=200": 200}
FIXED_PARAMS = {"n_neighbors": 100, "damping": 0.2, "item_share": 0.5}


class ImplicitAdapter:
    """A fitted `implicit` model, which takes only indices, with ID encoding and decoding."""

    def __init__(self, interactions: pd.DataFrame, k: int, thread_count: int) -> None:
        user_indices, self.users = pd.factorize(interactions.user)
        item_indices, self.items = pd.factorize(interactions.item)
        self.item_ids = self.items.to_numpy()
        self.user_items = csr_matrix((np.ones(len(interactions)), (user_indices, item_indices)))
        self.model = CosineRecommender(k, num_threads=thread_count)
        with warnings.catch_warnings(action="ignore"):
            self.model.fit(self.user_items, show_progress=False)

    def recommend(self, user: Hashable) -> tuple[NDArray, NDArray]:
        user_index = self.users.get_loc(user)
        item_indices, scores = self.model.recommend(user_index, self.user_items[user_index])
        return self.item_ids[item_indices], scores

    def recommend_all(self) -> NDArray:
        item_indices, _ = self.model.recommend(np.arange(len(self.users)), self.user_items)
        return self.item_ids[item_indices]

    def similar(self, item: Hashable) -> tuple[NDArray, NDArray]:
        item_indices, scores = self.model.similar_items(self.items.get_loc(item))
        return self.item_ids[item_indices], scores


def fit_peers(interactions: pd.DataFrame, thread_count: int) -> dict[str, ImplicitAdapter]:
    return {
        name: ImplicitAdapter(interactions, k, thread_count)
        for name, k in PEER_NEIGHBOR_COUNTS.items()
    }


def generate_frame(n_interactions: int, id_dtype: type = int) -> pd.DataFrame:
    return generate_interactions(n_interactions, np.random.default_rng(0)).astype(id_dtype)


def load_movielens(data_directory: Path) -> pd.DataFrame:
    ratings = load_frame(data_directory, "movielens_ratings")
    return pd.DataFrame({"user": ratings.userId, "item": ratings.movieId})


def build_fit_workload(interactions: pd.DataFrame, n_jobs: int, **params) -> Workload:
    def build_peers() -> Peers:
        return {
            name: partial(ImplicitAdapter, interactions, k, n_jobs)
            for name, k in PEER_NEIGHBOR_COUNTS.items()
        }

    return Workload(
        lambda: Recommender(**params, n_jobs=n_jobs).fit(interactions),
        build_peers,
        lambda model, peers: set(model.items_) == set(peers["implicit"].items),
    )


def build_request_workload(
    interactions: pd.DataFrame, n_jobs: int, method: str, id_column: str
) -> Workload:
    unique_ids = interactions[id_column].drop_duplicates()
    query_ids = unique_ids.sample(min(MAX_REQUESTS, len(unique_ids)), random_state=0).tolist()

    def run_requests(model: Recommender | ImplicitAdapter) -> list[tuple]:
        return [getattr(model, method)(query_id) for query_id in query_ids]

    def build_peers() -> Peers:
        models = fit_peers(interactions, n_jobs)
        return {name: partial(run_requests, model) for name, model in models.items()}

    def check_result(rankings: list[tuple], _) -> bool:
        if id_column == "user":
            excluded_items = interactions.groupby("user").item.agg(set)
        else:
            excluded_items = {item: {item} for item in query_ids}
        return all(
            excluded_items[query_id].isdisjoint(items) and (np.diff(scores) <= 0).all()
            for query_id, (items, scores) in zip(query_ids, rankings, strict=True)
        )

    model = Recommender(n_jobs=n_jobs).fit(interactions)
    return Workload(partial(run_requests, model), build_peers, check_result)


def build_batch_workload(interactions: pd.DataFrame, n_jobs: int) -> Workload:
    """Recommend for every user. Only nearkin also computes explanations."""

    def build_peers() -> Peers:
        return {name: peer.recommend_all for name, peer in fit_peers(interactions, n_jobs).items()}

    return Workload(
        Recommender(n_jobs=n_jobs).fit(interactions).explain_all,
        build_peers,
        lambda recommendations, peers: len(recommendations.items) == peers["implicit"].size,
    )


WORKLOAD_BUILDERS = {
    "fit": build_fit_workload,
    "fit with fixed parameters": partial(build_fit_workload, **FIXED_PARAMS),
    "recommend": partial(build_request_workload, method="recommend", id_column="user"),
    "explain_all": build_batch_workload,
    "similar": partial(build_request_workload, method="similar", id_column="item"),
}


def generate_cases(config: Config) -> Iterator[Case]:
    def build_workload(builder: Callable, load_interactions: Callable) -> Workload:
        return builder(load_interactions(), config.thread_count)

    loaders = {"1,000 interactions, string IDs": partial(generate_frame, 1000, str)}
    for n_interactions in [100_000, 1_000_000] + ([10_000_000] if config.include_large else []):
        loaders[f"{n_interactions:,} interactions"] = partial(generate_frame, n_interactions)
    if config.data_directory:
        loaders["MovieLens"] = partial(load_movielens, config.data_directory)
    for name, loader in loaders.items():
        cached_loader = cache(loader)
        for title, builder in WORKLOAD_BUILDERS.items():
            yield Case(f"{title}, {name}", partial(build_workload, builder, cached_loader))
