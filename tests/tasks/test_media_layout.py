import os
from pathlib import Path

import pytest

from nearkin.tasks.media_layout import (
    TEST_SPLIT,
    TRAINING_SPLIT,
    check_all_normal,
    find_mask_paths,
    format_file_name,
    has_classes,
    list_media,
)

MVTEC = "train/good/0.png test/good/0.png test/cut/0.png ground_truth/cut/0_mask.png"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(names, root="data"):
    for name in names.split():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return Path(root)


@pytest.mark.filterwarnings("ignore:Reading")
@pytest.mark.parametrize(
    ("names", "expected_root", "expected_labels"),
    [
        ("a.png b.JPG c.mp4", "data", None),
        ("parts/a.png parts/b.png", "data", None),
        ("good/monday/a.png good/tuesday/a.png", "data", None),
        ("left/good/a.png right/good/a.png", "data", None),
        (MVTEC, "data/train", None),
        ("cat/a.png dog/puppy/a.png", "data", ["cat", "dog"]),
        ("bad/a.png good/a.png", "data", ["bad", "good"]),
        ("car/a.png train/a.png", "data", ["car", "train"]),
        ("Train/cat/a.png Train/dog/a.png val/cat/a.png", "data/Train", ["cat", "dog"]),
    ],
)
def test_layout_decides_between_normal_images_and_classes(names, expected_root, expected_labels):
    files = list_media([create_files(names)], TRAINING_SPLIT)
    assert files.root == Path(expected_root)
    assert (files.list_labels() if has_classes(files) else None) == expected_labels


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.png cat/a.png dog/a.png", r'these files are in none of them: "a.png".*task='),
        ("pets/cat/a.png pets/dog/a.png", "If those are classes, pass data/pets"),
        ("train/a.png test/a.png extra/a.png", 'splits of a data set, and also "extra"'),
        ("test/a.png val/a.png", 'but no "train"'),
        ("nut/train/a.png nut/test/a.png cap/train/a.png", "Pass one, such as data/cap"),
        (".hidden.png Thumbs.db", "a directory with no image or video"),
    ],
)
def test_ambiguous_layout_is_explained(names, expected):
    with pytest.raises(ValueError, match=expected):
        has_classes(list_media([create_files(names)], TRAINING_SPLIT))


def test_skipped_files_are_reported_unless_hidden():
    root = create_files(
        "a.png a.png.heatmap.png notes.txt .b.png Thumbs.db ground_truth/c.png d.mp4"
    )
    with pytest.warns(UserWarning, match="Skipped") as record:
        files = list_media([root, root / "a.png"]).select_medium()
    assert files.paths == [root / "a.png"]
    assert [str(warning.message).partition(": ")[2] for warning in record] == [
        '"notes.txt".',
        '"a.png.heatmap.png", "c.png".',
        '"d.mp4".',
    ]


def test_relative_paths_of_several_inputs_stay_below_root(monkeypatch):
    root = create_files("left/a.png right/a.png")
    monkeypatch.chdir(root / "left")
    files = list_media([Path("a.png"), Path("../right")])
    assert list(map(files.get_relative_path, files.paths)) == [
        Path("left/a.png"),
        Path("right/a.png"),
    ]


def test_masks_match_by_stem_with_or_without_suffix():
    root = create_files(f"{MVTEC} test/dent/0.1.jpg test/dent/1.jpg ground_truth/dent/0.1.png")
    with pytest.warns(UserWarning, match='Reading data/test, and not "train"'):
        files = list_media([root], TEST_SPLIT)
    masks = {
        str(files.get_relative_path(path)): mask.name
        for path, mask in find_mask_paths(files).items()
    }
    assert masks == {"cut/0.png": "0_mask.png", "dent/0.1.jpg": "0.1.png"}
    with pytest.raises(ValueError, match="Pass data/test/good"):
        check_all_normal(files)


def test_file_name_that_is_not_utf8_is_escaped():
    assert format_file_name(os.fsdecode(b"caf\xe9.png")) == r"caf\xe9.png"
