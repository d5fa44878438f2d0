"""Detection of ratings, in which a low value is a dislike. In counts, it is a weak like."""

import re

import numpy as np

from nearkin.core.array_types import Float64Array

RATING_SCALE_MAXIMA = (1, 5, 7, 10, 20, 100)
SCALE_QUANTILE = 0.99  # A few mistyped ratings must not change the scale.
# Counts are mostly small, whereas at least this fraction of ratings is 4 or 5 stars out of 5.
MIN_HIGH_RATING_FRACTION = 0.2

_RATING_NAME = re.compile(
    r"(my|your|user|customer|reviews?|item|product|movie|film|book|song|star|overall)?"
    r"(ratings?|rated?|stars?|score|grade)(value|given|(outof)?\d+|\dto\d+)?"
    r"|(n|num|numberof)stars|overall|(is)?liked?|thumbsup"
)
_COUNT_NAME = re.compile(
    r"count|quantit|qty|units|plays|listens|(?<!re)views|clicks|visits|purchases|orders|times"
    r"|freq|amount|price|spen[dt]|total|hours|minutes|seconds|duration|weight|^num"
)
_DEFAULT_THIRD_NAMES = ("column_3", 2)  # Of Polars and nearkin, and of pandas.


def is_rating_name(column_name: object) -> bool:
    """Return whether the name is like "stars" or "Book-Rating", and not like "avg_rating"."""
    return _RATING_NAME.fullmatch(_normalize_name(column_name)) is not None


def is_rating_candidate(column_name: object) -> bool:
    """Return whether a column is used by default if it holds ratings. MovieLens has no header."""
    return is_rating_name(column_name) or column_name in _DEFAULT_THIRD_NAMES


def find_like_threshold(column_name: object, values: Float64Array) -> float | None:
    """Return the value that a rating must exceed to be a like, or None if these are not ratings.

    The name decides if it can, and otherwise the distribution does. NaN is a missing value.
    """
    is_named = is_rating_name(column_name)
    if not is_named and _COUNT_NAME.search(_normalize_name(column_name)):
        return None
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    top_value = np.quantile(values, SCALE_QUANTILE, method="higher")
    scale_maximum = next((maximum for maximum in RATING_SCALE_MAXIMA if top_value <= maximum), None)
    if scale_maximum is None or not (is_named or _are_star_ratings(values, scale_maximum)):
        return None
    # A scale such as -10 to 10 is centered on 0, but -1 beside 1 to 10 only means "not rated".
    is_centered = values.min() <= -top_value / 4
    return 0 if is_centered else scale_maximum / 2


def _are_star_ratings(values: Float64Array, scale_maximum: int) -> bool:
    return bool(
        5 <= scale_maximum <= 10
        and (values % 0.5 == 0).all()
        and (values > 0.7 * scale_maximum).mean() >= MIN_HIGH_RATING_FRACTION
    )


def _normalize_name(column_name: object) -> str:
    return re.sub(r"[\W_]", "", str(column_name).casefold())
