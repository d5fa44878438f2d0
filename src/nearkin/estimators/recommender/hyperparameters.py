"""The recommender's hyperparameters, and the candidate values of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, NamedTuple

from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored


@stored_class("RecommenderSettings")
class RecommenderParams(NamedTuple):
    """The values in use of the `Recommender` parameters of the same names."""

    n_neighbors: Annotated[int, Stored("n_neighbors")]
    damping: Annotated[float, Stored("damping")]
    item_share: Annotated[float, Stored("item_share")]

    def check_consistency(self) -> None:
        """Raise ValueError unless each value is in its parameter's range."""
        if not (self.n_neighbors >= 1 and 0 <= self.damping <= 1 and 0 <= self.item_share <= 1):
            raise ValueError(
                "settings_ must have n_neighbors >= 1, and damping and item_share in [0, 1], "
                f"got {self!r:.120}."
            )


@dataclass(frozen=True)
class HyperparameterGrid:
    """The candidate values. The first of each is kept unless another is significantly better."""

    n_neighbors: Sequence[int] = (100, 25, 400)
    damping: Sequence[float] = (0.2, 0.0, 0.5)
    item_share: Sequence[float] = (0.5, 0.1, 0.9)

    def list_combinations(self) -> list[RecommenderParams]:
        """Return every combination, in the order in which `rank_items` scores them."""
        combinations = product(self.n_neighbors, self.damping, self.item_share)
        return [RecommenderParams(*values) for values in combinations]
