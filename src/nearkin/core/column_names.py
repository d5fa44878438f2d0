"""What a column's name says about its values."""

import re

_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W\d_]+")


def split_words(column_name: str) -> list[str]:
    """Return the lowercase words of a name, without digits and punctuation.

    >>> split_words("GPSLatitude_2"), split_words("Sr. No.")
    (['gps', 'latitude'], ['sr', 'no'])
    """
    return _WORD.findall(_WORD_BOUNDARY.sub(" ", column_name).lower())
