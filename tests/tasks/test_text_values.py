"""Text has the same meaning in a file and in a data frame, in training and at prediction."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearkin
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.tables.parsers import parse_column
from nearkin.tasks.fit import FitConfig, fit_table
from nearkin.tasks.table_schema import infer_schema
from tests.tables.text_tables import make_text_table

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.core.errors.ParameterWarning")


def parse_as_file(cells, name="c", new_cells=None):
    schema = infer_schema(make_text_table(cells, name))
    values = parse_column(make_text_table(new_cells or cells, name), name, schema.columns[0])
    assert new_cells or values.equals(schema.frame[name])
    return [value.date() if isinstance(value, dt.datetime) else value for value in values]


def parse_as_frame(cells, name="c", new_cells=None):
    encoder = FrameEncoder()
    training_values = encoder.fit_read(pd.DataFrame({name: cells})).numeric_values
    raw_columns = encoder.read_columns(pd.DataFrame({name: new_cells or cells}))
    assert new_cells or np.array_equal(raw_columns.numeric_values, training_values, equal_nan=True)
    return [encoder.decode_row(raw_columns, row)[name] for row in range(raw_columns.n_rows)]


@pytest.fixture(params=[parse_as_file, parse_as_frame])
def parse_cells(request):
    return request.param


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "n/a", "?", "2"], [1.5, None, None, 2]),
        (["$1,200.50", "-$3", None], [1200.5, -3, None]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["007", "12"], ["007", "12"]),
        (["1_2", "1_3", "2_1"], ["1_2", "1_3", "2_1"]),
        (["1.2M", "3.4M", "3300000"], [1.2e6, 3.4e6, 3.3e6]),
        (["1.2M", "3M"], [1.2e6, 3e6]),
        (["1.1k", "12", "3k", None], [1100, 12, 3000, None]),
        (["950", "1.2K", "3K"], [950, 1200, 3000]),
        (["2bn", "500m", "-1.5 bn"], [2e9, 5e8, -1.5e9]),
        (["$1.5B", "$900K", "($2M)", "$12"], [1.5e9, 9e5, -2e6, 12]),
        (["£5m", "£1.2m"], [5e6, 1.2e6]),
        (["1,2M €", "300k €"], [1.2e6, 3e5]),
        (["1.2 million", "3 billion"], [1.2e6, 3e9]),
        (["5m", "12 m", "7"], [5, 12, 7]),
        (["300 K", "280 K", "295"], [300, 280, 295]),
        (["5km", "3 km"], [5, 3]),
        (["12A", "12B", "14", "3C", "5D"], ["12A", "12B", "14", "3C", "5D"]),
        (["09:30", "9:05:10", None], [dt.time(9, 30), dt.time(9, 5, 10), None]),
        (["12:15 AM", "12:15pm", "9 p.m."], [dt.time(0, 15), dt.time(12, 15), dt.time(21)]),
        (["23:59:59.25", "n/a"], [dt.time(23, 59, 59, 250_000), None]),
        (["36:00:00", "-01:30:00", "0:00:01.5"], [129_600, -5400, 1.5]),
        (["59:30", "1:02:10"], [3570, 3730]),
        (["37:30", "8:00"], [135_000, 28_800]),
        (["1:23.45", "0:59.10"], [83.45, 59.1]),
        (["0 days 01:00:00", "2 days 00:00:01"], [3600, 172_801]),
        (["2023-12", "2024-01"], [dt.date(2023, 12, 1), dt.date(2024, 1, 1)]),
        (["2024/03", "4/2024", "05/2024"], [dt.date(2024, month, 1) for month in (3, 4, 5)]),
        (["Jan 2024", "February 2024"], [dt.date(2024, 1, 1), dt.date(2024, 2, 1)]),
        (["2010-11", "2011-12", "2012-13"], ["2010-11", "2011-12", "2012-13"]),
        (["4711-01", "4712-02"], ["4711-01", "4712-02"]),
    ],
)
def test_text_is_parsed(parse_cells, cells, expected):
    assert parse_cells(cells) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*map(str, range(40)), "unknown"], "unknown. is not a number"),
        (["1", "2", "3"] * 9 + ["three"], "three. is not a number"),
        ([f"{index}.5" for index in range(50)] + ["tbd"] * 20, "tbd. is not a number"),
        (["12 kg", "3 kg", "4 lb"], "4 lb. is not a number"),
        (["2024-01-31", "2024-02-01", "soon"], "soon. is not a date"),
        (["2024-01", "2024-02", "2024-13"], "2024-13. is not a date"),
        (["09:00", "10:00", "10:75"], "10:75. is not a time"),
        (["01/02/2024", "02/03/2024"], "01/02/2024. could have the day or the month first"),
        (["12", "1,234"], "1,234. could be 1234 or 1.234"),
        (["800m", "5k"], "800m. is ambiguous"),
        (["1.2m", "3300000"], "1.2m. is ambiguous"),
        (["10", "14", "12B"], "12B. is ambiguous"),
    ],
)
def test_invalid_or_ambiguous_text_is_reported_with_its_location(parse_cells, cells, message):
    with pytest.raises(ValueError, match=rf'(?i)row \d+, column "c": .{message}'):
        parse_cells(cells)


def test_format_of_training_applies_at_prediction(parse_cells):
    assert parse_cells(["1.2M", "3M"], new_cells=["3300000", "5k"]) == [3.3e6, 5000]
    assert parse_cells(["5m", "6m"], new_cells=["7m", "8"]) == [7, 8]
    assert parse_cells(["59:30", "1:02:10"], new_cells=["10:00"]) == [600]
    for cells, new_cell in [(["5.5", "6"], "7m"), (["5m", "6m"], "3k"), (["09:00"], "25:00")]:
        with pytest.raises(ValueError, match=f"{new_cell}. is not a"):
            parse_cells(cells, new_cells=[new_cell])


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("born", [1968, 1971, 1999, 1955, 2005]),
        ("DateOfBirth", [1965]),
        ("column_1", [1968, 1971, 1999, 1955]),
        ("column_1", [1962, 1966]),
        ("date", [1975, 2024]),
        ("date", [2024, 2026, 2031]),
        ("maturity", [2055, 2060]),
    ],
)
def test_century_of_two_digit_years_is_the_same_for_a_single_row(parse_cells, name, years):
    expected = [dt.date(year, 1, 31) for year in years]
    cells = [date.strftime("%m/%d/%y") for date in expected]
    assert parse_cells(cells, name) == expected
    assert [parse_cells(cells, name, [cell])[0] for cell in cells] == expected


def test_birth_date_is_never_in_the_future(parse_cells):
    today = dt.date.today()
    dates = [today + dt.timedelta(days) for days in (-4000, 2, 400, 4000)]
    cells = [date.strftime("%d-%b-%y") for date in dates]
    assert max(parse_cells(cells, "dob")) < today
    assert max(parse_cells([str(today)], "dob", cells)) < today


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.5, "2.5", None], "number"),
        ([str(index * 7 % 300) for index in range(400)], "number"),
        ([str(index % 30) for index in range(400)], "categorical"),
        ([str(10_000 + index % 200) for index in range(400)], "categorical"),
        (pd.Categorical(["1", "2", "3"] * 9 + ["more"]), "categorical"),
    ],
)
def test_strings_of_digits_in_a_frame_are_codes_only_if_they_recur(values, expected):
    assert FrameEncoder().fit(pd.DataFrame({"c": values})).columns_[0].kind == expected


def test_word_among_number_objects_is_reported():
    with pytest.raises(ValueError, match="Row 2, column \"x0\": 'unknown' is not a number"):
        FrameEncoder().fit([[1.5], [2], ["unknown"], [4]])


@pytest.mark.parametrize("build_frame", [pd.DataFrame, pl.DataFrame])
def test_time_objects_are_ordered_values_in_a_saved_model(tmp_path, build_frame):
    minutes = np.random.default_rng(0).integers(0, 1440, 300).tolist()
    times = [dt.time(*divmod(minute, 60)) for minute in minutes]
    labels = ["night" if minute < 360 or minute > 1320 else "day" for minute in minutes]
    frame = build_frame({"at": times, "label": labels})
    queries = build_frame({"at": ["3:07 am", "12:01", "23:59:30"]})
    for model in (
        fit_table(frame, FitConfig(target="label")).model,
        nearkin.AutoClassifier().fit(frame[["at"]], labels),
    ):
        nearkin.save(model, tmp_path / "model.nearkin")
        loaded = nearkin.load(tmp_path / "model.nearkin")
        assert loaded.predict(queries).tolist() == ["night", "day", "night"]


def test_typical_time_is_averaged_across_midnight():
    encoder = FrameEncoder()
    [(column, raw_values)] = encoder.iter_columns(encoder.fit_read([["23:50"], ["00:20"]]))
    assert column.compute_typical_value(raw_values, np.ones(2)) == dt.time(0, 5)


@pytest.mark.parametrize(("distinct_count", "expected"), [(3, "class"), (60, "number")])
def test_time_target_is_a_class_or_seconds(distinct_count, expected):
    times = [f"3:{index % distinct_count:02}:00" for index in range(60)]
    frame = pl.DataFrame({"a": np.linspace(0, 1, 60), "finish": times})
    assert fit_table(frame, FitConfig(target="finish", k=1)).model.task == expected
