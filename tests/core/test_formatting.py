from datetime import datetime

import numpy as np
import pytest

from nearkin.core.formatting import format_value, quote_value, quote_values


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        (None, {"missing": "empty"}, "empty"),
        (np.float32(0.25), {}, "0.25"),
        (1234567.8, {}, "1234568"),
        (1e20, {}, "1e+20"),
        (2024, {}, "2024"),
        (2024, {"group_thousands": True}, "2,024"),
        (True, {"group_thousands": True}, "True"),
        (datetime(2024, 1, 2), {}, "2024-01-02"),
        (datetime(2024, 1, 2, 3), {}, "2024-01-02 03:00:00"),
        ("é\x1b[2J\n", {}, r"é\x1b[2J\n"),
        ("abcdef", {"max_length": 3}, "abc..."),
    ],
)
def test_format_value(value, options, expected):
    assert format_value(value, **options) == expected


def test_quoted_values_are_truncated():
    assert quote_value("a" * 61) == f'"{"a" * 60}..."'
    assert quote_values(range(14)).endswith('"10", "11" and 2 more')
