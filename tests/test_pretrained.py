"""The default encoders on generated images. These tests download their weights."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin import ImageAnomalyDetector, ImageEncoder, KNeighborsClassifier, VideoEncoder
from tests.pretrained_models import draw_part, get_defect_box, write_video

pytestmark = pytest.mark.pretrained

DEMO_PATH = Path(__file__).parents[1] / "examples" / "demo_images.py"


def draw_washers(count, seed=0):
    draw_washer = runpy.run_path(DEMO_PATH)["draw_washer"]
    rng = np.random.default_rng(seed)
    return [draw_washer(rng) for _ in range(count)]


def test_demo_flags_and_locates_each_defect(tmp_path):
    subprocess.run([sys.executable, DEMO_PATH, tmp_path], check=True)
    paths = [tmp_path / "new" / f"{name}.png" for name in ("none", "scratch", "chip", "rust")]
    assert_array_equal(nearkin.load(tmp_path / "washers.nearkin").predict(paths), [1, -1, -1, -1])
    assert (tmp_path / "overview.jpg").is_file()


@pytest.mark.parametrize("model", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_detector_locates_a_defect(model):
    detector = ImageAnomalyDetector(0.2, encoder=ImageEncoder(model))
    detector.fit(map(draw_part, range(6)))
    (explanation,) = detector.explain(draw_part(100, defect=True))
    anomaly_map = explanation.compute_anomaly_map()
    left, top, right, bottom = get_defect_box()
    assert explanation.flagged
    assert anomaly_map[top:bottom, left:right].mean() > np.quantile(anomaly_map, 0.9)


def test_recompressed_and_shifted_copies_are_grouped(tmp_path):
    images = draw_washers(6)
    for index, image in enumerate(images):
        image.save(tmp_path / f"{index}.png")
        image.crop((1, 0, 320, 319)).save(tmp_path / f"{index}_copy.jpg", quality=92)
    expected = ImageAnomalyDetector(0.2).fit(images).anomaly_scores_
    assert_allclose(ImageAnomalyDetector(0.2).fit(tmp_path).anomaly_scores_, expected, rtol=0.1)


def test_classes_are_learned_from_images_and_from_clips(tmp_path):
    images = [*draw_washers(2), draw_part(0), draw_part(1)]
    clips = [write_video(tmp_path / f"{i}.mp4", [image] * 3) for i, image in enumerate(images)]
    for encoder, X in ((ImageEncoder(), images), (VideoEncoder(frame_count=2), clips)):
        model = make_pipeline(encoder, KNeighborsClassifier(1)).fit(X[::2], ["washer", "disc"])
        assert_array_equal(model.predict(X[1::2]), ["washer", "disc"])


def test_one_good_image_is_enough():
    draw_washer = runpy.run_path(DEMO_PATH)["draw_washer"]
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="One distinct image"):
        detector = ImageAnomalyDetector().fit(draw_washer(rng))
    images = [draw_washer(rng, defect) for defect in ("none", "scratch", "chip", "rust")]
    assert_array_equal(detector.predict(images), [1, -1, -1, -1])
