import datetime as dt

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearkin.core.errors import Parameter, ParameterError
from nearkin.tables.parsers import parse_column
from nearkin.tasks.table_schema import infer_schema
from nearkin.tasks.targets import infer_target
from tests.tables.text_tables import make_text_table


def infer_values(cells, **table_options):
    return infer_schema(make_text_table(cells, **table_options)).frame.to_series().to_list()


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    st.sampled_from(
        [("", "."), (",", "."), (".", ","), ("", ","), (" ", ","), ("\xa0", ","), ("'", ".")]
    ),
    st.sampled_from(["-{}", "−{}", "({})", "{}-"]),
)
def test_numbers_round_trip_through_every_format(amounts, separators, negative_format):
    group_separator, decimal_mark = separators
    translation = {ord(","): group_separator, ord("."): decimal_mark}
    magnitudes = [f"{abs(amount) / 100:,.2f}".translate(translation) for amount in amounts]
    cells = [
        negative_format.format(magnitude) if amount < 0 else magnitude
        for magnitude, amount in zip(magnitudes, amounts, strict=True)
    ]
    assert infer_values(cells) == [amount / 100 for amount in amounts]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e3", " 2 ", "３"], [1000, 2, 3]),
        (["$1,200.50", "-$3", "($4)"], [1200.5, -3, -4]),
        (["12 kg", "3kg", "4"], [12, 3, 4]),
        (["12,5 %", "3 %"], [12.5, 3]),
        (["1,23,456.5", "2"], [123456.5, 2]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["007", "12"], ["007", "12"]),
        (["05", *map(str, range(30))], [5, *range(30)]),
        (["02134", *["90210"] * 30], ["02134", *["90210"] * 30]),
        (["NA", "EU", "none"], ["NA", "EU", "none"]),
        (["1st", "2nd", "3rd"], ["1st", "2nd", "3rd"]),
        (["10.0.0.1", "1.2.3"], ["10.0.0.1", "1.2.3"]),
        ([None, " "], [None, None]),
        (["TRUE", " false", "True", None], [True, False, True, None]),
        (["true", "false", "maybe"], ["true", "false", "maybe"]),
        (["true"] * 1000 + ["maybe"], ["true"] * 1000 + ["maybe"]),
    ],
)
def test_column_is_parsed_as_its_inferred_type(cells, expected):
    assert infer_values(cells) == expected


def test_missing_value_tokens_are_null_among_numbers():
    with pytest.warns(UserWarning, match='row 3, column "c": "n/a"'):
        assert infer_values(["1", "n/a", "NaN", "?", " ", "2"]) == [1, None, None, None, None, 2]


def test_missing_value_tokens_are_null_among_booleans():
    with pytest.warns(UserWarning, match='row 3, column "c": "NA"'):
        assert infer_values(["TRUE", "NA", "FALSE"]) == [True, None, False]


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_ambiguous_decimal_mark_requires_the_parameter(cell, delimiter):
    with pytest.raises(ParameterError, match=r"row 3.*could be.*decimal=','"):
        infer_values(["12", cell], delimiter=delimiter)
    assert infer_values([cell], delimiter=delimiter, decimal_mark=cell[1]) == [1.234]
    assert infer_values([cell], delimiter=delimiter, decimal_mark=".,".strip(cell[1])) == [1234]


@pytest.mark.parametrize("invalid", ["twelve", "12 kg", "#DIV/0!", "inf", "1e999"])
@pytest.mark.parametrize("row_count", [2, 5000])
def test_single_invalid_number_is_reported_with_its_row(invalid, row_count):
    with pytest.raises(ValueError, match=f'f.csv, row {row_count + 2:,}, column "c": "{invalid}"'):
        infer_values([str(index + 0.5) for index in range(row_count)] + [invalid])


def test_frequent_placeholder_among_many_numbers_is_reported():
    with pytest.raises(ParameterError, match='"unknown" is not a number') as raised:
        infer_values([str(index) for index in range(50)] + ["unknown"] * 20)
    assert Parameter("categorical", "c") in raised.value.args


def test_few_numbers_mixed_with_words_are_categorical_with_a_warning():
    with pytest.warns(UserWarning, match="read as categorical"):
        assert infer_values(["2", "4", "more"] * 9) == ["2", "4", "more"] * 9


def test_levels_that_differ_in_case_stay_distinct_with_a_warning():
    with pytest.warns(UserWarning, match='row 4, column "c": "GOOD" is read as a different level'):
        assert infer_values(["good", "good", "GOOD"]) == ["good", "good", "GOOD"]


@pytest.mark.parametrize(
    ("column_name", "cells", "expected"),
    [
        ("id", [str(index) for index in range(20)], "identifier"),
        ("id", [str(2**60 + index) for index in range(20)], "identifier"),
        ("id", [str(index) for index in range(19)] + ["NaN"], None),
        ("id", [str(index // 2) for index in range(40)], None),
        ("id", [str(index + 0.5) for index in range(20)], None),
        ("year", [str(index) for index in range(20)], None),
        ("name", [f"customer {index}" for index in range(20)], "identifier"),
        ("c", [None, " "], "empty"),
        ("c", ["NaN", "NaN"], "empty"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*read as missing values")
def test_identifier_and_empty_columns_are_unused(column_name, cells, expected):
    schema = infer_schema(make_text_table(cells, column_name))
    assert schema.unused_columns.get(column_name) == expected


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d %b %Y",
        "%B %d, %Y",
        "%m/%d/%y",
    ],
)
@pytest.mark.parametrize("time_format", ["", "T%H:%M:%S", " %H:%M", " %I:%M %p", " %H:%M:%SZ"])
def test_dates_round_trip_through_every_format(date_format, time_format):
    dates = [dt.datetime(2024, 2, 1), dt.datetime(2023, 12, 31)]
    dates = [date.replace(hour=15, minute=4) if time_format else date for date in dates]
    assert infer_values([date.strftime(date_format + time_format) for date in dates]) == dates


def test_serial_dates_require_a_date_name():
    cells = ["45322", "45322.5"]
    assert infer_values(cells) == [45322, 45322.5]
    with pytest.warns(UserWarning, match="spreadsheet serial dates"):
        dates = infer_values(cells, column_name="Order date")
    assert dates == [dt.datetime(2024, 1, 31, hour) for hour in (0, 12)]


def test_utc_offsets_give_the_same_instant():
    cells = ["2024-03-01T12:00:00Z", "2024-03-01 17:30:00+05:30", "2024-03-01T07:00:00.0-0500"]
    assert set(infer_values(cells)) == {dt.datetime(2024, 3, 1, 12)}


def test_ambiguous_date_requires_the_parameter_unless_the_spec_has_an_order():
    with pytest.raises(ParameterError, match=r"row 3.*dates='day-first'"):
        infer_values(["01/01/2024", "01/02/2024"])
    assert infer_values(["01/02/2024"], date_order="month-first") == [dt.datetime(2024, 1, 2)]
    [spec] = infer_schema(make_text_table(["31/01/2024"])).columns
    with pytest.warns(UserWarning, match="day-first"):
        dates = parse_column(make_text_table(["01/02/2024"]), "c", spec)
    assert dates[0] == dt.datetime(2024, 2, 1)


@pytest.mark.parametrize("invalid", ["31/02/2024", "12/31/2024", "soon"])
def test_invalid_date_is_reported_with_its_row(invalid):
    with pytest.raises(ValueError, match=f'row 5, column "c": "{invalid}" is not a date'):
        infer_values(["13/01/2024", "14/01/2024", "15/01/2024", invalid])


def test_column_that_the_file_declares_as_nominal_is_categorical():
    cells = [str(index % 30) for index in range(60)]
    table = make_text_table(cells, categorical_names=frozenset("c"))
    assert infer_schema(table).columns[0].column_type == "categorical"
    assert infer_target(table, "c", None)[0].column_type == "categorical"
