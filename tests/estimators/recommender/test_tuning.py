import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from nearkin import Recommender
from nearkin.estimators.recommender.sparse_accumulator import MAX_INDEX
from nearkin.estimators.recommender.tuning import compute_ndcg


def test_compute_ndcg_matches_definition():
    keys = np.zeros((2, 1, 10), np.int64)
    keys[:, 0, :2] = [(3 << 40) + MAX_INDEX - 2, (2 << 40) + MAX_INDEX - 1]  # Item 2, then item 1.
    held_out = csr_array([[1, 0.5, 0], [0, 0, 0.25]])
    second_gain = 0.5 / np.log2(3)
    assert_allclose(compute_ndcg(keys, held_out), [[second_gain / (1 + second_gain)], [1]])


def test_small_cliques_that_share_popular_items_select_strong_damping():
    rng = np.random.default_rng(0)
    clique_likes = np.kron(np.eye(30), np.ones((8, 10))) * (rng.random((240, 300)) < 0.8)
    popular_likes = rng.random((240, 60)) < 0.25
    users, items = np.nonzero(np.hstack([clique_likes, popular_likes]))
    settings = Recommender(item_share=0).fit(pl.DataFrame({"user": users, "item": items})).settings_
    assert settings.damping == 0.5
    assert settings.item_share == 0
