"""Recognition of text columns, which must agree between a frame and its file."""

import warnings

import numpy as np
import polars as pl
import pytest

from nearkin.core.column_types import ColumnOptions
from nearkin.preprocessing import free_text
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.pretrained.text import DEFAULT_TEXT_MODEL, MULTILINGUAL_TEXT_MODEL
from nearkin.tables.readers import read_table
from nearkin.tasks.table_schema import infer_schema
from tests.generated_text import make_messages

ROW_COUNT = 120
MESSAGES = make_messages(ROW_COUNT)[0]
RNG = np.random.default_rng(0)


def make_words(template, alphabet="abcdefghijklmnopqrstuvwxyz", length=6):
    """Fill each pair of braces in `template` with a random capitalized word."""
    shape = ROW_COUNT, template.count("{}"), length
    return [
        template.format(*("".join(word).capitalize() for word in row))
        for row in RNG.choice(list(alphabet), shape)
    ]


IDEOGRAPHS = [chr(0x4E00 + index) for index in range(200)]
COLUMNS = {
    "messages": ("x", MESSAGES, "text"),
    "upper case": ("x", [f"{message} {message}".upper() for message in MESSAGES], "text"),
    "repeated": ("x", MESSAGES[:80] + MESSAGES[:40], "text"),
    "mostly missing": ("x", MESSAGES[:20] + [None] * 100, "text"),
    "short reviews": ("review", make_words("{} {}"), "text"),
    "chinese": ("x", make_words("{}", IDEOGRAPHS, 12), "text"),
    "long categories": ("description", MESSAGES[:12] * 10, "categorical"),
    "names": ("passenger", make_words("{}, Mr. {} {} ({} {})"), "identifier"),
    "lower-case names": (
        "full_name",
        [name.lower() for name in make_words("{} {} {} {}")],
        "identifier",
    ),
    "chinese names": ("x", make_words("{}", IDEOGRAPHS, 3), "identifier"),
    "addresses": ("x", make_words("12 {} Street, {}, {} 90210"), "identifier"),
    "identifiers": ("message_id", make_words("{}-{}-{}-{}"), "identifier"),
    "urls": ("x", make_words("https://example.org/{}/{}.jpg"), "identifier"),
    "absent images": ("x", make_words("{}.jpg"), "identifier"),
}


@pytest.mark.parametrize(("name", "values", "expected"), COLUMNS.values(), ids=COLUMNS)
def test_frame_and_file_give_the_expected_type(tmp_path, name, values, expected):
    frame = pl.DataFrame({name: values, "size": RNG.normal(size=ROW_COUNT)})
    assert FrameEncoder().fit(frame).columns_[0].kind == expected
    frame.write_csv(tmp_path / "table.csv")
    schema = infer_schema(read_table(tmp_path / "table.csv"))
    assert schema.unused_columns.get(name, schema.columns[0].column_type) == expected


def test_user_overrides_the_inferred_type():
    frame = pl.DataFrame({"a": MESSAGES, "b": make_words("{}")})
    options = ColumnOptions({"a": "categorical", "b": "text"}, text_encoder="ngrams")
    with warnings.catch_warnings(action="error"):
        columns = FrameEncoder(options).fit(frame).columns_
    assert [column.kind for column in columns] == ["categorical", "text"]
    assert FrameEncoder(ColumnOptions({1: "text"})).fit(frame.rows()).columns_[1].kind == "text"


def test_invalid_or_unused_options_are_reported():
    frame = pl.DataFrame({"size": [1.5, 2.5]})
    with pytest.raises(ValueError, match="has the column 'sise', but X has only \"size\""):
        FrameEncoder(ColumnOptions({"sise": "text"})).fit(frame)
    with pytest.raises(ValueError, match="got 'prose' for 'size'"):
        ColumnOptions({"size": "prose"})
    with pytest.warns(UserWarning, match="text_encoder is not used: the table has no text column"):
        FrameEncoder(ColumnOptions(text_encoder="ngrams")).fit(frame)


@pytest.mark.parametrize(
    ("has_extra", "text", "expected"),
    [
        (False, "my card is lost", "ngrams"),
        (True, "ma carte a été volée", DEFAULT_TEXT_MODEL),
        (True, "я потерял карту Visa", MULTILINGUAL_TEXT_MODEL),
    ],
)
def test_default_encoder_follows_the_extra_and_the_script(monkeypatch, has_extra, text, expected):
    monkeypatch.delenv(free_text.TEXT_ENCODER_VARIABLE)
    monkeypatch.setattr(free_text, "has_encoders_extra", lambda: has_extra)
    messages = []
    options = free_text.select_encoders(
        ColumnOptions(), {"note": ("text", [text])}, lambda *parts: messages.append(parts[0])
    )
    assert options.text_encoder == expected
    assert ("n-grams" if expected == "ngrams" else expected) in messages[0]
