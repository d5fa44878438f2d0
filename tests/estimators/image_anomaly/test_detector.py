import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone

import nearkin
from nearkin import KNNN, ImageAnomalyDetector, ImageEncoder
from nearkin.estimators.detector_protocol import Detector
from nearkin.estimators.image_anomaly import near_duplicates
from nearkin.preprocessing.pretrained.image import iter_patches
from tests.pretrained_models import draw_part, get_defect_box

Image = pytest.importorskip("PIL.Image")

GOOD = [draw_part(seed) for seed in range(12)]
QUERIES = [GOOD[3], draw_part(100), draw_part(101, defect=True, size=(160, 160))]


@pytest.fixture(scope="module")
def encoder(tiny_image_model):
    return ImageEncoder(tiny_image_model, image_size=112, batch_size=1)


@pytest.fixture(scope="module")
def detector(encoder):
    return ImageAnomalyDetector(0.1, encoder=encoder).fit(GOOD)


@pytest.fixture
def no_near_duplicates(monkeypatch):
    """Disable their detection: the discs have few possible outlines, which recur by chance."""
    monkeypatch.setattr(near_duplicates, "_SMALL_GROUP_RATIO", 0)
    monkeypatch.setattr(near_duplicates, "_LARGE_GROUP_RATIO", 0)


def encode_patches(encoder, images):
    return [grid.reshape(-1, grid.shape[-1]) for grid, _ in iter_patches(encoder, images)]


def compute_reference_score(patches, bank):
    return cdist(patches, np.concatenate(bank)).min(axis=1).max()


@pytest.mark.usefixtures("no_near_duplicates")
def test_scores_threshold_and_p_values_match_reference(detector, encoder):
    detector = clone(detector).fit(GOOD)
    bank = encode_patches(encoder, GOOD)
    scores = np.array([compute_reference_score(p, bank) for p in encode_patches(encoder, QUERIES)])
    held_out = [compute_reference_score(bank[i], bank[:i] + bank[i + 1 :]) for i in range(12)]
    assert_allclose(detector.score_samples(QUERIES), -scores, atol=1e-6)
    assert_allclose([e.score for e in detector.explain_training_images()], held_out, atol=1e-6)
    assert_allclose(detector.threshold_, max(held_out), atol=1e-6)
    assert_allclose(detector.decision_function(QUERIES), max(held_out) - scores, atol=1e-6)
    expected_p_values = (1 + (np.array(held_out) >= scores[:, None]).sum(axis=1)) / 13
    assert_allclose(detector.p_values(QUERIES), expected_p_values)
    assert_array_equal(detector.predict(QUERIES), [1, 1, -1])
    assert isinstance(detector, Detector)
    assessment = detector.assess(QUERIES)
    explained = [(e.score, e.p_value, e.flagged) for e in detector.explain(QUERIES)]
    assert explained == list(zip(*assessment, strict=True))


def test_anomaly_map_has_the_image_size_and_peaks_at_the_defect(detector):
    maps = detector.compute_anomaly_maps(QUERIES)
    assert [anomaly_map.shape for anomaly_map in maps] == [(96, 128), (96, 128), (160, 160)]
    left, top, right, bottom = get_defect_box((160, 160))
    row, column = np.unravel_index(maps[2].argmax(), maps[2].shape)
    assert left <= column < right
    assert top <= row < bottom


def test_defect_refers_to_the_most_similar_patch(encoder, tmp_path):
    images = [draw_part(seed, size=(9 * (10 + seed), 7 * (10 + seed))) for seed in range(9)]
    for index, image in enumerate(images):
        image.save(tmp_path / f"{index}.png")
    detector = ImageAnomalyDetector(0.1, encoder=encoder).fit(tmp_path)
    known, defective = detector.explain([images[4], QUERIES[2]])
    assert (known.defects, known.nearest_image_index) == ((), 4)
    defect = defective.defects[0]
    assert defect.patch_box == get_defect_box((160, 160))
    (patches,) = encode_patches(encoder, QUERIES[2:])
    distances = cdist([patches[2 * 8 + 5]], np.concatenate(encode_patches(encoder, images)))
    index, row, column = np.unravel_index(distances.argmin(), (9, 7, 9))
    assert defect.reference_path == str(tmp_path / f"{index}.png")
    expected_box = np.array([column, row, column + 1, row + 1]) * (10 + index)
    assert_array_equal(defect.reference_box, expected_box)


def test_unusual_training_image_is_flagged(encoder):
    detector = ImageAnomalyDetector(0.1, encoder=encoder).fit([QUERIES[2], *GOOD])
    explanations = detector.explain_training_images()
    assert [explanation.flagged for explanation in explanations] == [True] + [False] * 12
    assert explanations[0].p_value == 1 / len(detector.anomaly_scores_)
    assert explanations[0].defects[0].reference_index != 0


@pytest.mark.filterwarnings("ignore:.*false_alarm_rate")
def test_partial_fit_matches_fit(detector):
    incremental = clone(detector)
    for batch in (GOOD[0], GOOD[1:5], iter(GOOD[5:])):
        incremental.partial_fit(batch)
    assert_array_equal(incremental.anomaly_scores_, detector.anomaly_scores_)
    with pytest.raises(FileNotFoundError):
        incremental.partial_fit([QUERIES[2], "absent.png"])
    assert_array_equal(incremental.score_samples(QUERIES), detector.score_samples(QUERIES))
    assert incremental.partial_fit(QUERIES[2]).predict(QUERIES[2]) == [1]
    assert len(incremental.explain_training_images()) == 13


@pytest.mark.parametrize("image_count", [1, 2, 4])
def test_few_images_detect_a_defect(encoder, image_count):
    with pytest.warns(UserWarning, match="false_alarm_rate=0.01"):
        detector = ImageAnomalyDetector(encoder=encoder).fit(GOOD[:image_count])
    assert_array_equal(detector.predict([GOOD[0], QUERIES[2]]), [1, -1])


def test_identical_images_count_as_one(encoder):
    with pytest.warns(UserWarning, match="One distinct image"):
        detector = ImageAnomalyDetector(encoder=encoder).fit(GOOD[:1] * 7)
    assert detector.threshold_ > 0.01


def test_near_duplicates_do_not_lower_the_threshold(detector):
    rng = np.random.default_rng(0)
    copies = [np.asarray(image) ^ rng.integers(0, 2, (96, 128, 3), np.uint8) for image in GOOD * 4]
    actual = clone(detector).fit(copies)
    assert len(actual.anomaly_scores_) <= 12
    assert_allclose(
        np.median(actual.anomaly_scores_), np.median(detector.anomaly_scores_), rtol=0.15
    )


@pytest.mark.usefixtures("no_near_duplicates")
def test_bounded_bank_keeps_the_false_alarm_rate(encoder):
    images = [draw_part(seed, size=(64, 48)) for seed in range(300)]
    encoder = clone(encoder).set_params(batch_size=50)
    detector = ImageAnomalyDetector(0.2, encoder=encoder, max_patches=2000)
    detector.fit(images[:100]).partial_fit(images[100:150])
    assert detector.n_patches_ == 2000
    # With 150 images on each side, the standard error is 0.046.
    assert np.mean(detector.predict(images[150:]) == -1) == pytest.approx(0.2, abs=0.11)
    assert detector.predict(QUERIES[2]) == [-1]


def test_knnn_scorer_matches_knnn(detector, encoder):
    actual = clone(detector).set_params(scorer="knnn").fit(GOOD)
    model = KNNN(distance_function="euclidean").fit(np.concatenate(encode_patches(encoder, GOOD)))
    expected = [model.predict(patches).max() for patches in encode_patches(encoder, QUERIES)]
    assert_allclose(-actual.score_samples(QUERIES), expected, rtol=1e-6)
    assert_array_equal(actual.predict(QUERIES), [1, 1, -1])
    with pytest.raises(ValueError, match="fitted with scorer='knnn'"):
        actual.set_params(scorer="nearest").partial_fit(GOOD)


@pytest.mark.parametrize("scorer", ["nearest", "knnn"])
def test_saved_and_pickled_detectors_give_the_same_results(detector, tmp_path, scorer):
    detector = clone(detector).set_params(scorer=scorer, false_alarm_rate=0.2).fit(GOOD[:4])
    nearkin.save(detector, tmp_path / "model")
    for restored in (nearkin.load(tmp_path / "model"), pickle.loads(pickle.dumps(detector))):
        restored.set_params(n_jobs=1)
        assert_allclose(restored.assess(QUERIES), detector.assess(QUERIES), atol=1e-5)
        assert restored.partial_fit(GOOD[4:6]).n_images_ == 6


@pytest.mark.parametrize(
    "params", [{"max_patches": 100}, {"scorer": "mean"}, {"false_alarm_rate": 0}, {"encoder": 1}]
)
def test_invalid_parameter_is_named(detector, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        clone(detector).set_params(**params).fit(GOOD)
