import gzip

import pytest

from nearkin.tables import delimited
from nearkin.tables.readers import read_table

HEADER = """% A comment, with 'quotes
@RELATION 'the weather'

@attribute 'wind speed' NUMERIC % m/s
@ATTRIBUTE "note, short"\tstring
@attribute grade{1,2,'3 %'}
@data
"""
BODY = r"""1.5,'it\'s, 5%',1 % A comment
% Another

?, '?' , "3 %"
2	plain 2
3,?,?
"""


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("block_bytes", [64, 1 << 20])
def test_arff_values_names_and_line_numbers_are_read(tmp_path, monkeypatch, compress, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    path = tmp_path / "table"
    path.write_bytes(compress((HEADER + BODY).replace("\n", "\r\n").encode()))
    table = read_table(path)
    assert table.column_names == ["wind speed", "note, short", "grade"]
    assert table.raw_values.rows() == [
        ("1.5", "it's, 5%", "1"),
        (None, "?", "3 %"),
        ("2", "plain", "2"),
        ("3", None, None),
    ]
    assert table.row_numbers.tolist() == [8, 11, 12, 13]
    assert table.metadata.categorical_names == {"grade"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "{0 1.5, 2 1}\n", "row 8: this is sparse ARFF"),
        (HEADER + "1,a,1,{5}\n", "row 8: ARFF instance weights"),
        (HEADER + "1,a\n", "row 8: the row has 2 values, but the ARFF header declares 3"),
        (HEADER, "no rows"),
        ("@relation r\n@attribute bag relational\n", 'row 2: .* "bag" is relational'),
        ("@relation r\n@attribute a real\n1\n", 'row 3: expected "@attribute'),
        ("@relation r\n@data\n1\n", 'no "@attribute"'),
        ("@relation r\n@attribute a real\n@attribute a real\n@data\n", 'are named "a"'),
    ],
)
def test_unsupported_arff_is_rejected_with_the_cause(tmp_path, text, message):
    path = tmp_path / "table.arff"
    path.write_text(text)
    with pytest.raises(ValueError, match=message):
        read_table(path)
