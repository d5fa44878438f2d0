"""The results that `Recommender` returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from nearkin.core.array_types import Float64Array, Int64Array, LabelArray, ObjectArray


class Ranking(NamedTuple):
    """Items in descending order of score.

    Attributes
    ----------
    items : ndarray of shape (n_ranked,)
        The item ids.
    scores : ndarray of shape (n_ranked,)
        The score of each item.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin import Recommender
    >>> orders = pl.DataFrame({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"]})
    >>> items, scores = Recommender().fit(orders).recommend("bob")
    >>> items.tolist(), scores.round(2).tolist()
    (['jam'], [1.0])
    """

    items: LabelArray
    scores: Float64Array


@dataclass(frozen=True)
class RecommendationExplanation:
    """One recommended item, and the user's items that contributed most to its score.

    Attributes
    ----------
    item : str or number
        The id of the recommended item.
    score : float
        Its score.
    because : tuple
        Up to three of the user's items, in descending order of contribution.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin import Recommender
    >>> orders = pl.DataFrame({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"]})
    >>> (explanation,) = Recommender().fit(orders).explain("bob")
    >>> explanation.item, explanation.because
    ('jam', ('tea',))
    >>> print(explanation)
    jam: because you liked tea
    """

    item: Hashable
    score: float
    because: tuple[Hashable, ...]

    def __str__(self) -> str:
        if not self.because:
            return f"{self.item}: liked by other people"
        return f"{self.item}: because you liked {', '.join(map(str, self.because))}"


class RecommendationTable(NamedTuple):
    """The columns of a table that has one row for each recommendation to each user.

    Attributes
    ----------
    users : ndarray of shape (n_rows,)
        The user, as it was passed.
    ranks : ndarray of shape (n_rows,)
        The rank among that user's recommendations, from 1.
    items : ndarray of shape (n_rows,)
        The id of the recommended item.
    scores : ndarray of shape (n_rows,)
        Its score.
    because : ndarray of shape (n_rows, 3)
        The user's items in descending order of contribution, padded with None.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin import Recommender
    >>> orders = pl.DataFrame({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"]})
    >>> table = Recommender().fit(orders).explain_all()
    >>> table.users.tolist(), table.items.tolist(), table.because.tolist()
    (['bob'], ['jam'], [['tea', None, None]])
    """

    users: ObjectArray
    ranks: Int64Array
    items: LabelArray
    scores: Float64Array
    because: ObjectArray
