import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nearkin.core.dates import parse_dates, parse_timestamps

TIME_ZONES = st.integers(-47, 47).map(lambda count: dt.timezone(dt.timedelta(minutes=30 * count)))


@given(
    st.lists(
        st.datetimes(
            dt.datetime(1, 1, 2), dt.datetime(9999, 12, 30), timezones=st.none() | TIME_ZONES
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from("T "),
    st.sampled_from(["auto", "hours", "minutes", "seconds", "milliseconds"]),
)
def test_iso_dates_parse_as_in_the_standard_library(dates, separator, precision):
    texts = [date.isoformat(separator, precision) for date in dates]
    expected = [
        date.replace(tzinfo=date.tzinfo or dt.UTC) for date in map(dt.datetime.fromisoformat, texts)
    ]
    assert [
        date.replace(tzinfo=dt.UTC) for date in parse_dates(pl.Series(texts)).values
    ] == expected
    assert parse_timestamps(texts).values.tolist() == [date.timestamp() for date in expected]


@pytest.mark.parametrize(
    ("texts", "order", "expected_months", "inferred_order", "ambiguous_index"),
    [
        (["01/02/2024", "13/02/2024"], None, [2, 2], "day-first", None),
        (["01/02/2024", "01/13/2024"], None, [1, 1], "month-first", None),
        (["01/02/2024", "13/02/2024"], "month-first", [1, None], None, None),
        (["2024-03-01", None, "01/01/2024", "01/02/2024"], None, [3, None, 1, 2], None, 3),
        (["01/01/2024", "soon", "2024-13-01"], None, [1, None, None], None, None),
    ],
)
def test_order_of_day_and_month(texts, order, expected_months, inferred_order, ambiguous_index):
    dates = parse_dates(pl.Series(texts), order)
    timestamps = parse_timestamps(texts, order)
    assert dates.values.dt.month().to_list() == expected_months
    assert_array_equal(timestamps.values, dates.values.dt.epoch("s").to_numpy().astype(np.float64))
    for parsed in (dates, timestamps):
        assert (parsed.inferred_order, parsed.ambiguous_index) == (inferred_order, ambiguous_index)


@pytest.mark.parametrize(
    "text",
    [
        *("Apr-24", "April-24", "Apr '24", "2024-Q2", "2024Q2", "2024 q2"),
        *("Q2 2024", "Q2-2024", "Q2/2024", "Q2-24", "Q2'24"),
    ],
)
def test_month_or_quarter_is_its_first_day(text):
    assert parse_dates(pl.Series([text])).values[0] == dt.datetime(2024, 4, 1)


@pytest.mark.parametrize(
    ("text", "hour"),
    [
        *((text, 0) for text in ("Sept 2024", "2024 Sep", "01SEP2024", "01/Sep/2024")),
        *((text, 0) for text in ("1st Sep 2024", "Sunday, September 1st, 2024", "Sun 2024-09-01")),
        ("Sun Sep  1 10:00:00 2024", 10),
        ("Sun, 01 Sep 2024 10:00:00 GMT", 10),
        ("Sun, 01 Sep 2024 12:00:00 +0200", 10),
        ("01/Sep/2024:12:00:00 +0200", 10),
        ("01SEP2024:10:00:00", 10),
    ],
)
def test_formats_of_logs_and_prose(text, hour):
    assert parse_dates(pl.Series([text, "Sun 5", None])).values.to_list() == [
        dt.datetime(2024, 9, 1, hour),
        None,
        None,
    ]
