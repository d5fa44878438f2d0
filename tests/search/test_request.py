import numpy as np
import pytest

from nearkin.search.request import validate_count


def test_validate_count_returns_builtin_int():
    assert repr(validate_count(np.uint8(9), "k", max_count=9)) == "9"


@pytest.mark.parametrize(
    ("value", "error_class", "message"),
    [
        (2.0, TypeError, "k must be an integer, got 2.0"),
        (True, TypeError, "k must be an integer, got True"),
        (0, ValueError, "k must be at least 1, got 0"),
        (10, ValueError, "k must be at most 9, got 10"),
    ],
)
def test_validate_count_rejects_invalid_value(value, error_class, message):
    with pytest.raises(error_class, match=message):
        validate_count(value, "k", max_count=9)
