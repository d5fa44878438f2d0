import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin import ImageEncoder, VideoEncoder
from nearkin.preprocessing.pretrained.video_loading import iter_frames, sample_frames
from tests.pretrained_models import draw_part, write_video

pytest.importorskip("av")
Image = pytest.importorskip("PIL.Image")


def write_fade(path, frame_count=25):
    return write_video(path, [Image.new("RGB", (32, 16), (8 * i,) * 3) for i in range(frame_count)])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a:b.MOV"])
def test_frames_are_sampled_at_the_frame_rate(tmp_path, name):
    frames = list(iter_frames(write_fade(tmp_path / name), frame_rate=2))
    assert [frame.frame_index for frame in frames] == [0, 5, 10, 15, 20]
    assert_allclose([frame.time for frame in frames], [0, 0.5, 1, 1.5, 2])
    assert_allclose([np.mean(frame.image) for frame in frames], [0, 40, 80, 120, 160], atol=3)


@pytest.mark.parametrize(("total_count", "expected"), [(24, [3, 9, 15, 21]), (2, [0, 1])])
def test_sampled_frames_are_evenly_spaced(tmp_path, total_count, expected):
    frames = sample_frames(write_fade(tmp_path / "a.mkv", total_count), 4)
    assert [frame.frame_index for frame in frames] == expected


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_rotation_metadata_is_applied(tmp_path, rotation):
    upright = draw_part(0, defect=True)
    path = write_video(tmp_path / "a.mp4", [upright.rotate(-rotation, expand=True)], 10, rotation)
    (frame,) = iter_frames(path)
    assert np.abs(np.asarray(frame.image, float) - upright).mean() < 5


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.avi"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_truncated_video_is_named(tmp_path, name, fraction):
    path = write_video(tmp_path / name, [draw_part(seed) for seed in range(30)])
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        list(iter_frames(path))


def test_embedding_is_the_mean_of_the_sampled_frames(tmp_path, tiny_image_model):
    paths = [write_fade(tmp_path / "a.mp4"), write_video(tmp_path / "b.mp4", [draw_part(0)])]
    actual = VideoEncoder(tiny_image_model, frame_count=3).fit_transform(tmp_path)
    for embedding, path in zip(actual, paths, strict=True):
        images = [frame.image for frame in sample_frames(path, 3)]
        mean = ImageEncoder(tiny_image_model).transform(images).mean(axis=0)
        assert_allclose(embedding, mean / np.linalg.norm(mean), atol=1e-5)
