import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal, assert_equal

from nearkin import Index, KNeighborsRegressor, ParquetReader
from nearkin.search import sources


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {"^a.*$": rng.random(300), "ab": rng.integers(0, 3, 300), "c": rng.random(300) < 0.5}
    return pl.DataFrame({**columns, "name": ["x"] * 300})


@pytest.fixture
def path(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BLOCK_ROWS", 100)
    frame.write_parquet(tmp_path / "[rows].parquet", row_group_size=70)
    return tmp_path / "[rows].parquet"


def test_search_matches_in_memory_search(frame, path):
    rows = np.column_stack([frame[name] for name in ("c", "^a.*$", "ab")])
    index = pickle.loads(pickle.dumps(Index(ParquetReader(path, ["c", "^a.*$", "ab"]))))
    assert_equal(index.search(None, 5), Index(rows).search(None, 5))


def test_pickle_holds_no_module_path_and_keeps_the_dtype(tmp_path):
    pl.DataFrame({"x": [1, 2]}, schema={"x": pl.Float32}).write_parquet(tmp_path / "x.parquet")
    pickled = pickle.dumps(ParquetReader(tmp_path / "x.parquet"))
    assert b"nearkin.tables" not in pickled
    assert_array_equal(pickle.loads(pickled)(0, 2), np.float32([[1], [2]]), strict=True)


def test_estimator_checks_column_names(frame, path):
    X = frame.select("ab", "c")
    y = np.arange(300)
    model = KNeighborsRegressor().fit(ParquetReader(path, X.columns), y)
    assert_array_equal(model.predict(X), KNeighborsRegressor().fit(X, y).predict(X))
    assert_array_equal(model.predict(ParquetReader(path, X.columns)), model.predict(X))
    with pytest.raises(ValueError, match="was fitted on"):
        model.predict(ParquetReader(path, ["c", "ab"]))
    with pytest.raises(ValueError, match="same order"):
        model.predict(X.select("c", "ab"))


def test_invalid_file_or_column_is_reported(frame, path, tmp_path):
    with pytest.raises(ValueError, match="column 'name' has dtype String"):
        ParquetReader(path)
    with pytest.raises(ValueError, match="no column 'z'"):
        ParquetReader(path, ["z"])
    with pytest.raises(FileNotFoundError):
        ParquetReader(tmp_path / "absent.parquet")
    index = Index(ParquetReader(path, ["ab"]))
    pl.DataFrame({"ab": [1] * 250 + [None]}).write_parquet(path)
    with pytest.raises(ValueError, match="has changed"):
        index.search([[1]], 1)
    with pytest.raises(ValueError, match="NaN at row 250, column 0"):
        Index(ParquetReader(path))
    path.write_text("ab\n1\n")
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        ParquetReader(path)
