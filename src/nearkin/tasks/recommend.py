"""Recommendations from a table of user-item interactions."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from math import ceil

import polars as pl

from nearkin.core.array_types import LabelArray
from nearkin.core.errors import Parameter, ParameterError
from nearkin.estimators.recommender import RecommendationTable, Recommender
from nearkin.estimators.recommender.interactions import find_id_index
from nearkin.estimators.recommender.ratings import find_like_threshold, is_rating_candidate
from nearkin.tables.interactions import (
    check_no_empty_cell,
    is_value_column,
    parse_id_column,
    parse_value_column,
    resolve_id_columns,
)
from nearkin.tables.table import Table

USER_BATCH_SIZE = 1000


@dataclass(frozen=True, eq=False)
class RecommendationStream:
    """The result of `recommend_items`.

    Attributes
    ----------
    batches : iterator of polars.DataFrame
        The columns user, rank, item, score and because, computed on demand for
        `USER_BATCH_SIZE` users at a time.
    batch_count : int
        The length of `batches`.
    unknown_users : list of str
        The requested users without interactions, sorted. They get popular items.
    unknown_items : list of str
        The items of `liked` that the model has not seen, sorted. They have no effect.
    """

    batches: Iterator[pl.DataFrame]
    batch_count: int
    unknown_users: list[str]
    unknown_items: list[str]


def fit_recommender(
    table: Table,
    *,
    user: str | None = None,
    item: str | None = None,
    value: str | None = None,
    ignore: Collection[str] = (),
) -> Recommender:
    """Fit a recommender on a table with one row for each interaction.

    Parameters
    ----------
    table : Table
        The interactions. User and item ids are read as text.
    user, item : str, optional
        The names of the id columns. By default, the columns with conventional names, such as
        "userId" and "product", or the first two columns of a table without a header.
    value : str, optional
        The name of a column of ratings or counts. By default, any column of ratings.
    ignore : collection of str, default=()
        The names of columns to exclude. Any other column that is not used gives a warning.

    Returns
    -------
    Recommender
        The fitted model.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin.tasks.inputs import as_table
    >>> orders = pl.DataFrame({"customer": ["ann", "ann", "bob"], "product": ["tea", "jam", "tea"]})
    >>> model = fit_recommender(as_table(orders))
    >>> next(recommend_items(model, ["bob"]).batches)["item", "because"].rows()
    [('jam', 'liked tea')]
    >>> find_similar_items(model, "tea")["item"].to_list()
    ['jam']
    """
    user, item = resolve_id_columns(table, user, item)
    value = None if value is None else table.resolve_column(value)
    ignored_names = {table.resolve_column(name) for name in ignore}
    if len({user, item, value} - ignored_names) < 3:
        raise ParameterError(
            Parameter("user"),
            ", ",
            Parameter("item"),
            ", ",
            Parameter("value"),
            " and ",
            Parameter("ignore"),
            " must each name a different column.",
        )
    columns = {
        name: table.raw_values[name] for name in table.column_names if name not in ignored_names
    }
    columns |= {name: parse_id_column(table, name) for name in (user, item)}
    if value is not None:
        values = columns[value] = parse_value_column(table, value)
        if values.has_nulls() and find_like_threshold(value, values.to_numpy()) is None:
            check_no_empty_cell(table, value, values)
    else:
        for name in filter(is_rating_candidate, columns):
            if name not in (user, item) and is_value_column(table, name):
                columns[name] = parse_value_column(table, name)
    if (
        table.metadata.delimiter == "::"
        and value is None
        and "column_3" in columns.keys() - {user, item}
    ):
        # This is the format of MovieLens, whose third column holds ratings however low they are.
        columns.setdefault("rating", columns.pop("column_3"))
    return Recommender().fit(pl.DataFrame(columns), user, item, value)


def recommend_items(
    model: Recommender, users: Sequence[str] = (), *, liked: Sequence[str] = (), top: int = 10
) -> RecommendationStream:
    """Recommend items to users, with the items that each recommendation is attributed to.

    Parameters
    ----------
    model : Recommender
        A fitted model.
    users : sequence of str, default=()
        The user ids. If empty, all of the model's users, or one new user if `liked` has items.
    liked : sequence of str, default=()
        Item ids to add to each user's history.
    top : int, default=10
        The maximum number of items for each user.

    Returns
    -------
    RecommendationStream
        The recommendations in batches, and the ids that the model does not know.
    """
    user_ids: Sequence[object] = users or ([None] if liked else model.users_.tolist())
    unknown_items = _find_unknown_ids(liked, model.items_)
    known_items = [item for item in liked if item not in unknown_items]
    batches = (
        _build_frame(model.explain_all(batch, top, liked=known_items))
        for batch in batched(user_ids, USER_BATCH_SIZE, strict=False)
    )
    return RecommendationStream(
        batches,
        batch_count=ceil(len(user_ids) / USER_BATCH_SIZE),
        unknown_users=_find_unknown_ids(users, model.users_),
        unknown_items=unknown_items,
    )


def find_similar_items(model: Recommender, item: str, *, top: int = 10) -> pl.DataFrame:
    """Find the items that are liked by the same users as `item`.

    Parameters
    ----------
    model : Recommender
        A fitted model.
    item : str
        The id of an item that the model has seen.
    top : int, default=10
        The maximum number of items.

    Returns
    -------
    polars.DataFrame
        The columns item and score, highest score first.
    """
    items, scores = model.similar(item, top)
    return pl.DataFrame({"item": items.astype(str), "score": scores})


def _find_unknown_ids(requested_ids: Collection[str], known_ids: LabelArray) -> list[str]:
    return sorted({label for label in requested_ids if find_id_index(label, known_ids) is None})


def _build_frame(recommendations: RecommendationTable) -> pl.DataFrame:
    """Convert ids to text, and each row's contributing items to one phrase."""
    contributing_items = [_format_ids(column) for column in recommendations.because.T]
    attribution = "liked " + pl.concat_str(contributing_items, separator=", ", ignore_nulls=True)
    is_unattributed = contributing_items[0].is_null()
    return pl.select(
        user=_format_ids(recommendations.users),
        rank=recommendations.ranks,
        item=_format_ids(recommendations.items),
        score=recommendations.scores,
        because=pl.when(is_unattributed).then(pl.lit("liked by others")).otherwise(attribution),
    )


def _format_ids(ids: LabelArray) -> pl.Series:
    texts = [None if value is None else str(value) for value in ids.tolist()]
    return pl.Series(texts, dtype=pl.String)
