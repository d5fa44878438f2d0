"""Each script in examples/ runs and prints a good result. `make wheel-test` runs demo.py."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(capsys, monkeypatch):
    def run_script(name, *arguments):
        path = str(EXAMPLES_DIRECTORY / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [path, *map(str, arguments)])
        runpy.run_path(path, run_name="__main__")
        return capsys.readouterr().out

    return run_script


@pytest.mark.parametrize(
    ("name", "metric_pattern", "min_percent", "max_percent"),
    [
        ("credit_rating", r"held-out loans: (\d+)%", 80, 90),
        ("digits", r"Test accuracy: ([\d.]+)%", 97, 100),
        ("prices", r"90% intervals: ([\d.]+)%", 87, 93),
        ("few_shot", r"Learned metric: (\d+)%", 90, 100),
    ],
)
def test_example_prints_metric_in_expected_range(
    name, metric_pattern, min_percent, max_percent, run_example
):
    (percent,) = re.findall(metric_pattern, run_example(name))
    assert min_percent <= float(percent) <= max_percent


def test_image_anomalies_detects_scratches_at_nominal_false_alarm_rate(run_example):
    output = run_example("image_anomalies")
    recall_percent, false_alarm_percent = map(int, re.findall(r"flagged: (\d+)%", output))
    assert recall_percent >= 80
    assert 2 <= false_alarm_percent <= 8
    assert output.count("Scratch along row") == 3


def test_films_lists_westerns_as_similar_to_a_western(run_example):
    (films,) = re.findall(r"Similar to Rio Bravo: (.+)", run_example("films"))
    assert set(films.split(", ")) <= {"Unforgiven", "High Noon", "True Grit", "Shane", "Stagecoach"}


def test_readme_picture_writes_png_to_output_path(run_example, tmp_path):
    run_example("readme_picture", tmp_path / "plot.png")
    assert imread(tmp_path / "plot.png").shape[:2] == (420, 900)
