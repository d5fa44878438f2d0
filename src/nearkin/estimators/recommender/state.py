"""The fitted state of `Recommender`, which translates between ids and indices."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from nearkin.core.array_types import LabelArray
from nearkin.core.stored_fields import Stored
from nearkin.estimators.base import FittedState
from nearkin.estimators.recommender.hyperparameters import HyperparameterGrid, RecommenderParams
from nearkin.estimators.recommender.interactions import find_id_index
from nearkin.estimators.recommender.item_similarity import InteractionModel
from nearkin.estimators.recommender.kernels import UserHistory
from nearkin.estimators.recommender.scoring import ItemScorer

# A user id, or the item ids of a new user. None is a user without any history.
type UserQuery = Hashable | Iterable[Hashable]

_EMPTY_HISTORY = UserHistory(np.empty(0, np.int32), np.empty(0), user_index=-1)


@dataclass(frozen=True, kw_only=True, eq=False)
class RecommenderState(FittedState):
    """The sorted ids, the hyperparameters in use, and the matrices."""

    users: Annotated[LabelArray, Stored("users_", shape=(None,))]
    items: Annotated[LabelArray, Stored("items_", shape=(None,))]
    settings: Annotated[RecommenderParams, Stored("settings_")]
    model: Annotated[InteractionModel, Stored("_tastes")]

    @cached_property
    def scorer(self) -> ItemScorer:
        """The scorer for `settings`. It holds per-thread buffers, and is never stored."""
        n_neighbors, damping, item_share = self.settings
        return ItemScorer(self.model, HyperparameterGrid([n_neighbors], [damping], [item_share]))

    def build_history(
        self, user: UserQuery, liked: list[Hashable], unknown_items: list[Hashable]
    ) -> UserHistory:
        """Return the interactions of `user`, with the `liked` item ids at the maximum weight.

        An id that was not seen in `fit` is linked to no item, and is appended to `unknown_items`.
        """
        history = _EMPTY_HISTORY
        if isinstance(user, Iterable) and not isinstance(user, str | bytes):
            liked = [*user, *liked]
        elif user is not None and (user_index := find_id_index(user, self.users)) is not None:
            history = self.scorer.get_history(user_index)
        added_items = []
        for item in liked:
            if (item_index := find_id_index(item, self.items)) is None:
                unknown_items.append(item)
            else:
                added_items.append(item_index)
        if not added_items:
            return history
        weight_by_item = dict(zip(history.items.tolist(), history.weights.tolist(), strict=True))
        weight_by_item |= dict.fromkeys(added_items, 1.0)
        items = np.array([*weight_by_item], np.int32)
        return UserHistory(items, np.array([*weight_by_item.values()]), history.user_index)

    def check_consistency(self) -> None:
        """Raise ValueError unless the matrices have a row or column for each id."""
        if self.model.user_items.shape != (len(self.users), len(self.items)):
            raise ValueError(
                f"The lengths of users_ and items_, {len(self.users)} and {len(self.items)}, do "
                f"not match the shape of by_person, {self.model.user_items.shape}."
            )
