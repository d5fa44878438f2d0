import datetime as dt
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from nearkin.tasks.frames import frame_to_table

NOON = dt.datetime(2024, 5, 1, 12)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.5, np.nan], [1.5, None]),
        ([2**60 + 1, 0], [2**60 + 1, 0]),
        (pd.array([7, None], "Int64"), [7, None]),
        (["a", None], ["a", None]),
        (pd.Categorical(["a", None]), ["a", None]),
        (pd.array([True, None], "boolean"), ["true", None]),
        ([7, "a"], ["7", "a"]),
        ([None, None], [None, None]),
        ([NOON.date(), None], [NOON.date(), None]),
        (pd.to_datetime([NOON, None]).as_unit("s"), [NOON, None]),
        (pd.to_datetime(["2024-05-01 14:00+02:00", None]), [NOON, None]),
        (pd.to_timedelta(["90s", None]), [90, None]),
    ],
)
def test_pandas_column_values_are_preserved(values, expected):
    assert frame_to_table(pd.DataFrame({"x": values})).raw_values["x"].to_list() == expected


def test_pandas_frame_converts_without_pyarrow():
    script = f"""
import sys
sys.path = {sys.path!r}
sys.modules["pyarrow"] = None
import pandas
from nearkin.tasks.frames import frame_to_table
print(frame_to_table(pandas.DataFrame(dict(town=["Oslo"]))).raw_values.item())
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"Oslo"
