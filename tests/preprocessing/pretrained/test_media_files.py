import numpy as np
import pandas as pd
import polars as pl
import pytest

from nearkin.preprocessing.pretrained.media_files import (
    IMAGE_SUFFIXES,
    list_files,
    list_inputs,
    scan_directory,
)


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return [directory / name for name in names]


@pytest.mark.filterwarnings("error")
def test_listing_is_sorted_and_recursive_and_omits_hidden_files(tmp_path):
    expected = create_files(tmp_path, ["B.JPG", "a/z.Png", "b.tiff"])
    create_files(
        tmp_path, ["._b.png", ".git/x.png", "Thumbs.db", "a/desktop.ini", "__MACOSX/a.png"]
    )
    assert list_files(tmp_path) == expected


def test_other_files_are_reported(tmp_path):
    image_path, text_path = create_files(tmp_path, ["a.png", "labels.txt"])
    assert scan_directory(tmp_path) == ([image_path], [text_path])
    with pytest.warns(UserWarning, match='"labels.txt"'):
        assert list_files(tmp_path) == [image_path]


def test_symbolic_link_is_followed_except_to_an_ancestor(tmp_path):
    create_files(tmp_path, ["root/a.png", "other/b.png"])
    (tmp_path / "root/link").symlink_to(tmp_path / "other")
    (tmp_path / "root/loop").symlink_to(tmp_path / "root")
    assert [path.name for path in list_files(tmp_path / "root")] == ["a.png", "b.png"]


def test_directory_without_images_raises(tmp_path):
    with pytest.raises(ValueError, match=r"no file with a supported suffix: .*\.png"):
        list_files(tmp_path)


@pytest.mark.parametrize(
    "convert",
    [
        iter,
        np.array,
        pd.Series,
        pl.Series,
        pd.DataFrame,
        pl.DataFrame,
        lambda paths: np.array(paths)[:, None],
    ],
)
def test_column_of_paths_is_listed(convert):
    assert list_inputs(convert(["a.png", "b.png"]), IMAGE_SUFFIXES) == ["a.png", "b.png"]


@pytest.mark.parametrize(
    ("X", "message"), [([], "at least 1"), (np.array([["a", "b"]]), "1 column"), (3, "got int")]
)
def test_invalid_input_raises(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        list_inputs(X, IMAGE_SUFFIXES)
