"""Text and image columns in the tasks, from a file to a saved model."""

import shutil

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin.core.column_types import ColumnOptions
from nearkin.preprocessing.pretrained import extra
from nearkin.tables.readers import read_table
from nearkin.tasks.feature_matrix import encode_table
from nearkin.tasks.fit import FitConfig, fit_table
from nearkin.tasks.inputs import as_table
from nearkin.tasks.outliers import rank_outliers
from tests.generated_text import make_message, make_messages
from tests.pretrained_models import draw_part, save_tiny_text_model

ANOMALOUS_MESSAGE = "WINNER!!! Txt JACKPOT to 80085 for £1000 cash"


def make_tickets(row_count, seed=0):
    messages, topics = make_messages(row_count, seed)
    amounts = np.random.default_rng(seed).normal(50, 10, row_count).round(2)
    return pl.DataFrame({"message": messages, "amount": amounts, "topic": topics})


@pytest.fixture
def photo_table(tmp_path, tiny_image_model):
    (tmp_path / "photos").mkdir()
    for index in range(16):
        draw_part(index, defect=index % 2).save(tmp_path / f"photos/{index}.PNG")
    columns = {"photo": [f"photos/{i}.PNG" for i in range(16)], "state": ["good", "bad"] * 8}
    pl.DataFrame(columns).write_csv(tmp_path / "parts.csv")
    return tmp_path / "parts.csv"


def test_file_gives_the_model_of_its_frame(tmp_path):
    frame = make_tickets(100)
    frame.write_csv(tmp_path / "tickets.csv")
    with pytest.warns(UserWarning, match='"message" is read as text') as records:
        model = fit_table(tmp_path / "tickets.csv", FitConfig(target="topic")).model
    assert len(records) == 1
    expected = nearkin.AutoClassifier().fit(frame.drop("topic"), frame["topic"])
    queries = make_tickets(20, seed=1).drop("topic")
    assert_array_equal(model.estimator.predict_proba(queries), expected.predict_proba(queries))


@pytest.mark.parametrize("method", ["auto", "knn"])
def test_saved_model_predicts_and_learns_a_new_class(tmp_path, method):
    config = FitConfig(target="topic", method=method, ignore=("amount",))
    nearkin.save(fit_table(make_tickets(150), config).model, tmp_path / "model")
    model = nearkin.load(tmp_path / "model")
    queries = make_tickets(40, seed=1)
    assert (model.predict(queries["message"].to_list()) == queries["topic"].to_numpy()).mean() > 0.9
    rng = np.random.default_rng(0)
    added = [make_message(rng, ["zebra", "giraffe"]) for _ in range(10)]
    model.partial_fit(pl.DataFrame({"message": added, "topic": "animal"}))
    assert model.predict(pl.DataFrame({"message": ["zebra and giraffe"]})).tolist() == ["animal"]


def test_target_of_sentences_stays_categorical():
    frame = pl.DataFrame({"x": [1.0, 2.0, 9.0], "y": make_messages(3)[0]})
    assert fit_table(frame, FitConfig(target="y", k=1)).model.task == "class"


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_text_counts_as_one_column(metric):
    table = as_table(make_tickets(200))
    encoded = encode_table(table, ["topic"], (), metric, None)
    differences = np.diff(encoded.points, axis=0)
    text_distances = np.linalg.norm(differences[:, 1:], 2 if metric == "euclidean" else 1, axis=1)
    assert 0.5 < text_distances.mean() / np.abs(differences[:, 0]).mean() < 1.5
    assert_allclose(encoded.transform_table(table), encoded.points, atol=1e-12)


def test_detector_flags_and_names_an_anomalous_text_or_number():
    frame = make_tickets(400).drop("topic")
    detector = nearkin.AnomalyDetector(0.02).fit(frame)
    normal = make_tickets(300, seed=1).drop("topic")
    assert (detector.predict(normal) == -1).mean() < 0.05
    anomalies = pl.DataFrame(
        {"message": [ANOMALOUS_MESSAGE, normal["message"][0]], "amount": [50.0, 130.0]}
    )
    assert detector.predict(anomalies).tolist() == [-1, -1]
    assert [row.reasons[0].column for row in detector.explain(anomalies)] == ["message", "amount"]
    ranking = rank_outliers(as_table(pl.concat([frame, anomalies])), top=1, ignore=["amount"])
    assert ranking.top_indices.tolist() == [400]


def test_repeated_texts_keep_the_false_alarm_rate():
    detector = nearkin.AnomalyDetector(0.05).fit(make_messages(200)[0] * 2)
    assert (detector.predict(make_messages(200, seed=1)[0]) == -1).mean() < 0.1


def test_other_detectors_take_text():
    frame = make_tickets(150).select("message")
    model = fit_table(frame, FitConfig(method="lof", false_alarm_rate=0.05)).model
    assert model.predict([ANOMALOUS_MESSAGE]).tolist() == ["anomaly"]


def test_pretrained_model_rejects_other_weights_and_names_the_extra(tmp_path, monkeypatch):
    directory = save_tiny_text_model(tmp_path / "encoder")
    messages, topics = make_messages(40)
    model = nearkin.AutoClassifier(text_encoder=directory).fit(messages, topics)
    nearkin.save(model, tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert loaded.encoder_.columns_[0].encoder_name == str(directory)
    assert_array_equal(loaded.predict_proba(messages), model.predict_proba(messages))
    save_tiny_text_model(directory, seed=1)
    with pytest.raises(ValueError, match="Restore those weights"):
        loaded.predict(messages)
    monkeypatch.setattr(extra, "_is_installed", lambda name: False)
    with pytest.raises(ImportError, match="encoders extra"):
        nearkin.load(tmp_path / "model").predict(messages)


def test_image_paths_resolve_against_their_file(photo_table, tiny_image_model):
    options = ColumnOptions(image_encoder=tiny_image_model)
    model = fit_table(photo_table, FitConfig(target="state", column_options=options)).model
    assert model.columns[0].column_type == "image"
    assert model.predict(photo_table).tolist() == ["good", "bad"] * 8
    # A refit uses the stored embeddings, so the training images may be gone.
    directory = photo_table.parent
    shutil.move(directory / "photos", directory / "moved")
    paths = [directory / f"moved/{index}.PNG" for index in range(6)]
    model.estimator.partial_fit(paths, ["good", "bad"] * 3)
    assert model.predict(paths[:2]).tolist() == ["good", "bad"]


def test_missing_image_is_named(photo_table, tiny_image_model):
    (photo_table.parent / "photos/3.PNG").unlink()
    options = ColumnOptions(image_encoder=tiny_image_model)
    with pytest.raises(FileNotFoundError, match=r'row 5, column "photo".*3\.PNG'):
        encode_table(read_table(photo_table), (), (), "euclidean", None, options)
    paths = [photo_table.parent / f"photos/{index}.PNG" for index in range(5)]
    with pytest.raises(FileNotFoundError, match=r"Row 3, .*3\.PNG"):
        nearkin.AnomalyDetector(image_encoder=tiny_image_model).fit(paths)
