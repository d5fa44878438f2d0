"""The `Recommender` estimator, whose methods take and return user and item ids."""

from collections.abc import Hashable, Iterable
from numbers import Integral, Real
from typing import ClassVar, Literal, Self

import numpy as np
from narwhals.typing import IntoDataFrame
from sklearn.utils import check_random_state, check_scalar

from nearkin.core.array_types import LabelArray, RandomStateLike
from nearkin.core.errors import warn_at_caller
from nearkin.core.formatting import quote_values
from nearkin.core.parallel import check_n_jobs
from nearkin.core.stored_classes import stored_class
from nearkin.estimators.base import Estimator, FittedAttribute
from nearkin.estimators.recommender.hyperparameters import HyperparameterGrid, RecommenderParams
from nearkin.estimators.recommender.interactions import find_id_index, read_interactions
from nearkin.estimators.recommender.item_similarity import fit_interaction_model
from nearkin.estimators.recommender.results import (
    Ranking,
    RecommendationExplanation,
    RecommendationTable,
)
from nearkin.estimators.recommender.state import RecommenderState, UserQuery
from nearkin.estimators.recommender.tuning import select_hyperparameters
from nearkin.estimators.sklearn_compat import (
    N_JOBS,
    POSITIVE_INTEGER,
    Interval,
    ParameterConstraints,
    StrOptions,
)


@stored_class("Recommender")
class Recommender(Estimator[RecommenderState]):
    """Recommend items by user-based and item-based collaborative filtering.

    A score blends the votes of similar users with the similarities to the user's own items.
    Each parameter that is "auto" is selected by NDCG@10 on held-out interactions.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        The number of similar users who vote.
    damping : float or "auto", default="auto"
        In [0, 1]. The votes for an item are divided by its popularity to this power.
    item_share : float or "auto", default="auto"
        In [0, 1]. The weight of the item-based score. The user-based score has the remainder.
    random_state : int, RandomState or None, default=0
        Selects the interactions that are held out to choose the "auto" parameters.
    n_jobs : int or None, default=None
        The number of threads for `fit` and `explain_all`. None uses every core.

    Attributes
    ----------
    users_ : ndarray of shape (n_users,)
        The user ids that were seen in `fit`, sorted.
    items_ : ndarray of shape (n_items,)
        The item ids that were seen in `fit`, sorted.
    settings_ : named tuple
        The `n_neighbors`, `damping` and `item_share` in use.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin import Recommender
    >>> orders = pl.DataFrame({
    ...     "user": ["ann", "ann", "bob", "bob", "cy", "dee"],
    ...     "item": ["tea", "scone", "tea", "scone", "tea", "beer"],
    ... })
    >>> model = Recommender().fit(orders, user="user", item="item")
    >>> model.recommend("cy", 1).items.tolist()
    ['scone']
    >>> print(model.explain("cy", 1)[0])
    scone: because you liked tea
    """

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "n_neighbors": [*POSITIVE_INTEGER, StrOptions({"auto"})],
        "damping": [Interval(Real, 0, 1, closed="both"), StrOptions({"auto"})],
        "item_share": [Interval(Real, 0, 1, closed="both"), StrOptions({"auto"})],
        "random_state": ["random_state"],
        "n_jobs": N_JOBS,
    }
    _state_class = RecommenderState

    users_ = FittedAttribute[LabelArray]()
    items_ = FittedAttribute[LabelArray]()
    settings_ = FittedAttribute[RecommenderParams]()

    def __init__(
        self,
        n_neighbors: int | Literal["auto"] = "auto",
        *,
        damping: float | Literal["auto"] = "auto",
        item_share: float | Literal["auto"] = "auto",
        random_state: RandomStateLike = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.damping = damping
        self.item_share = item_share
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self, frame: IntoDataFrame, user: str = "user", item: str = "item", value: str | None = None
    ) -> Self:
        """Fit the model on a table of interactions.

        Parameters
        ----------
        frame : pandas or Polars DataFrame
            One row for each interaction. A column that is not used gives a warning.
        user : str, default="user"
            The column of user ids, which are strings or numbers.
        item : str, default="item"
            The column of item ids, which are strings or numbers.
        value : str, optional
            A numeric column of ratings or of counts. A rating in the lower half of its scale, or a
            count of 0 or less, means that the user has the item but did not like it. A repeated
            pair has its lowest rating, or the sum of its counts. By default, a column with a name
            such as "rating", "stars" or "score". Without one, every pair is one like.

        Returns
        -------
        Recommender
            The fitted estimator.

        Raises
        ------
        ValueError
            If a column is absent, an id or a count is missing, no `value` is a like, or several
            columns could be the default `value`.

        Examples
        --------
        >>> import polars as pl
        >>> from nearkin import Recommender
        >>> ratings = pl.DataFrame(
        ...     {"viewer": [1, 1, 2], "film": ["Up", "Coco", "Up"], "stars": [5, 4, 3]}
        ... )
        >>> model = Recommender().fit(ratings, user="viewer", item="film", value="stars")
        >>> model.items_.tolist()
        ['Coco', 'Up']
        """
        return self._fit_state(self._build_state, frame, user, item, value)

    def recommend(
        self, user: UserQuery = None, n: int = 10, *, liked: Iterable[Hashable] = ()
    ) -> Ranking:
        """Return the best items that a user does not have.

        Where the neighbors suggest fewer than `n`, as for an unknown user, the most popular items
        follow with a score of 0.

        Parameters
        ----------
        user : str, number or iterable, optional
            A user id, or the item ids of a new user. By default, a user without any history.
        n : int, default=10
            The maximum number of items.
        liked : iterable, default=()
            Item ids to add to the user's history. An unknown item gives a warning.

        Returns
        -------
        Ranking
            The `items` and their `scores`, best first, each of length at most `n`.

        Examples
        --------
        >>> import polars as pl
        >>> from nearkin import Recommender
        >>> orders = pl.DataFrame({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"]})
        >>> model = Recommender().fit(orders)
        >>> model.recommend("bob").items.tolist()
        ['jam']
        >>> model.recommend(["jam"]).items.tolist()
        ['tea']
        """
        state = self._get_state()
        unknown_items: list[Hashable] = []
        history = state.build_history(user, _as_id_list(liked, "liked"), unknown_items)
        if unknown_items:
            _warn_unknown_items(unknown_items)
        item_indices, scores = state.scorer.find_top_items(history, _validate_n(n))
        return Ranking(state.items[item_indices], scores)

    def explain(
        self, user: UserQuery = None, n: int = 10, *, liked: Iterable[Hashable] = ()
    ) -> list[RecommendationExplanation]:
        """Return the items of `recommend`, each with the user's items that contributed most.

        Parameters
        ----------
        user : str, number or iterable, optional
            A user id, or the item ids of a new user. By default, a user without any history.
        n : int, default=10
            The maximum number of items.
        liked : iterable, default=()
            Item ids to add to the user's history. An unknown item gives a warning.

        Returns
        -------
        list of RecommendationExplanation
            One for each recommended item, best first.

        Examples
        --------
        >>> import polars as pl
        >>> from nearkin import Recommender
        >>> orders = pl.DataFrame({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"]})
        >>> print(Recommender().fit(orders).explain("bob")[0])
        jam: because you liked tea
        """
        table = self.explain_all([user], n, liked=liked)
        rows = zip(table.items.tolist(), table.scores.tolist(), table.because.tolist(), strict=True)
        return [
            RecommendationExplanation(
                item, score, tuple(liked_item for liked_item in because if liked_item is not None)
            )
            for item, score, because in rows
        ]

    def explain_all(
        self,
        users: Iterable[UserQuery] | None = None,
        n: int = 10,
        *,
        liked: Iterable[Hashable] = (),
    ) -> RecommendationTable:
        """Return the results of `explain` for many users, as the columns of a table.

        Parameters
        ----------
        users : iterable, optional
            Each is a user id, or the item ids of a new user. By default, all of `users_`.
        n : int, default=10
            The maximum number of items for each user.
        liked : iterable, default=()
            Item ids to add to every user's history. An unknown item gives a warning.

        Returns
        -------
        RecommendationTable
            One row for each recommendation, in the order of `users` and then of rank.

        Examples
        --------
        >>> import polars as pl
        >>> from nearkin import Recommender
        >>> orders = pl.DataFrame({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"]})
        >>> table = Recommender().fit(orders).explain_all(["bob", "new"], n=1)
        >>> table.users.tolist(), table.items.tolist()
        (['bob', 'new'], ['jam', 'tea'])
        """
        state = self._get_state()
        liked_items = _as_id_list(liked, "liked")
        queries = state.users.tolist() if users is None else _as_id_list(users, "users")
        unknown_items: list[Hashable] = []
        histories = [state.build_history(query, liked_items, unknown_items) for query in queries]
        if unknown_items:
            _warn_unknown_items(unknown_items)
        rankings = state.scorer.attribute_top_items(histories, _validate_n(n), self.n_jobs)
        because = state.items[rankings.contributing_items].astype(object)
        because[rankings.contributing_items < 0] = None
        return RecommendationTable(
            users=np.fromiter(queries, object, len(queries))[rankings.history_indices],
            ranks=rankings.positions + 1,
            items=state.items[rankings.items],
            scores=rankings.scores,
            because=because,
        )

    def similar(self, item: Hashable, n: int = 10) -> Ranking:
        """Return the items that are liked by the same users as `item`.

        Parameters
        ----------
        item : str or number
            An item id.
        n : int, default=10
            The maximum number of items.

        Returns
        -------
        Ranking
            The `items` and their `scores` in (0, 1), best first, each of length at most `n`.

        Raises
        ------
        ValueError
            If `item` was not seen in `fit`.

        Examples
        --------
        >>> import polars as pl
        >>> from nearkin import Recommender
        >>> orders = pl.DataFrame({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"]})
        >>> Recommender().fit(orders).similar("tea").items.tolist()
        ['jam']
        """
        state = self._get_state()
        item_index = find_id_index(item, state.items)
        if item_index is None:
            raise ValueError(f"The item {item!r} was not seen in fit. `items_` lists the items.")
        item_indices, scores = state.scorer.find_similar_items(item_index, _validate_n(n))
        return Ranking(state.items[item_indices], scores)

    def _build_state(
        self, frame: IntoDataFrame, user: str, item: str, value: str | None
    ) -> RecommenderState:
        check_n_jobs(self.n_jobs)
        interactions = read_interactions(frame, user, item, value)
        params = {name: getattr(self, name) for name in RecommenderParams._fields}
        fixed_values = {name: [param] for name, param in params.items() if param != "auto"}
        settings = select_hyperparameters(
            interactions.user_items,
            HyperparameterGrid(**fixed_values),
            check_random_state(self.random_state),
            self.n_jobs,
        )
        return RecommenderState(
            users=interactions.users,
            items=interactions.items,
            settings=settings,
            model=fit_interaction_model(interactions.user_items, self.n_jobs),
        )


def _as_id_list[T](ids: Iterable[T], name: str) -> list[T]:
    if isinstance(ids, str):
        raise TypeError(f"{name} must be a list of ids, such as [{ids!r}], got a string.")
    return list(ids)


def _warn_unknown_items(items: list[Hashable]) -> None:
    distinct_items = list(dict.fromkeys(map(str, items)))
    warn_at_caller(
        f"These liked items were not seen in fit, and have no effect: "
        f"{quote_values(distinct_items)}."
    )


def _validate_n(n: int) -> int:
    # `check_scalar` takes a large fraction of a request's time, so a positive int skips it.
    return n if type(n) is int and n > 0 else int(check_scalar(n, "n", Integral, min_val=1))
