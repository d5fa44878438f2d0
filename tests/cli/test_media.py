"""The commands on images and videos, with a tiny encoder."""

import base64
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import nearkin
from nearkin.cli import main
from tests.pretrained_models import draw_part, get_defect_box, write_video
from tests.report.sample_pages import parse_elements, parse_sections

Image = pytest.importorskip("PIL.Image")

COLORS = {"007": (200, 40, 40), "NA": (40, 200, 40), "blue": (40, 40, 200)}
MARKUP_NAME = "=<img src=x onerror=alert(1)>\x1b[2J.png"


def save_image(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def draw_swatch(label, seed):
    noise = np.random.default_rng(seed).normal(0, 12, (32, 32, 3))
    return Image.fromarray((COLORS[label] + noise).clip(0, 255).astype(np.uint8))


def fit_model(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main(["fit", *map(str, arguments)])


def read_page(path="report.html"):
    """Return a page's section titles and JPEG images. It must have no active content."""
    page = Path(path).read_text()
    images = []
    for tag, attributes in parse_elements(page):
        assert tag not in ("script", "link", "a")
        assert not any(name.startswith("on") for name in attributes)
        if tag == "img":
            media_type, content = attributes["src"].split(";base64,")
            if media_type == "data:image/jpeg":
                images.append(Image.open(io.BytesIO(base64.b64decode(content))))
    return list(parse_sections(page)), images


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory, tiny_image_model):
    root = tmp_path_factory.mktemp("media")
    for seed in range(10):
        save_image(draw_part(seed), root / f"parts/train/good/{seed}.png")
    mask = Image.new("L", draw_part(0).size)
    mask.paste(255, get_defect_box())
    for index in range(2):
        save_image(draw_part(20 + index), root / f"parts/test/good/{index}.png")
        for seed, defect in [(30, "chip"), (40, "stain")]:
            save_image(draw_part(seed + index, True), root / f"parts/test/{defect}/{index}.png")
            save_image(mask, root / f"parts/ground_truth/{defect}/{index}_mask.png")
    for label in ("007", "NA"):
        for seed in range(8):
            split = "train" if seed < 6 else "test"
            save_image(draw_swatch(label, seed), root / f"colors/{split}/{label}/{seed}.png")
    (root / "encoder").symlink_to(tiny_image_model)
    options = ["--encoder", tiny_image_model]
    fit_model(root / "parts", "-o", root / "detector", "--false-alarm-rate", 0.1, *options)
    fit_model(root / "colors", "-o", root / "classifier", "--k", 1, *options)
    return root


@pytest.fixture(autouse=True)
def copied_data(data_directory, tmp_path, capsys):
    shutil.copytree(data_directory, tmp_path, symlinks=True, dirs_exist_ok=True)
    capsys.readouterr()


def test_fit_learns_normal_images_and_reports_them(run_cli):
    Path("parts/train/good/notes.txt").touch()
    result = run_cli("fit parts/train/good -o model --encoder encoder --json --report report.html")
    summary = result.parse_json()
    assert (summary["task"], summary["images"]) == ("anomaly", 10)
    assert 'not images or videos: "notes.txt"' in result.stderr
    info = run_cli("info model --json").parse_json()
    assert info["threshold"] == summary["threshold"] == nearkin.load("model").threshold_
    assert info["encoder"] == str(Path("encoder").absolute())
    titles, images = read_page()
    assert titles == ["The most unusual images", "Anomaly scores"]
    assert len(images) == 30


def test_method_selects_scorer(run_cli):
    command_line = "fit parts/test/good -o model --encoder encoder --method knnn --json"
    assert run_cli(command_line).parse_json()["scorer"] == "knnn"


def test_predict_matches_detector_and_writes_distinct_heat_maps(run_cli):
    save_image(draw_part(50, True), "parts/test/chip/0.jpg")
    rows = run_cli("predict detector parts/test --heat-maps maps --explain").parse_csv()
    assert rows["file"][:2].to_list() == ["parts/test/chip/0.jpg", "parts/test/chip/0.png"]
    scores, p_values, _ = nearkin.load("detector").assess(rows["file"].to_list())
    assert_allclose(rows["anomaly_score"].cast(float), scores, rtol=1e-4)
    assert_allclose(rows["p_value"].cast(float), p_values)
    assert sorted(rows["heat_map"]) == sorted(map(str, Path("maps").rglob("*.png")))
    assert len(set(rows["heat_map"])) == 7
    row = rows.row(1, named=True)
    assert row["prediction"] == "anomaly"
    assert row["explanation"].startswith("anomaly at x ")
    assert Path(row["explanation"].partition("most similar: ")[2]).parent.match("train/good")
    left, top, right, bottom = get_defect_box()
    is_tinted = (np.asarray(Image.open(row["heat_map"])) != Image.open(row["file"])).any(axis=2)
    assert is_tinted[(top + bottom) // 2, (left + right) // 2]
    assert is_tinted.mean() < 0.5


def test_no_output_replaces_an_input(run_cli):
    contents = {path: path.read_bytes() for path in Path("parts/test/chip").iterdir()}
    for _ in range(2):  # The second run must not read the heat maps of the first.
        assert (
            len(run_cli("predict detector parts/test/chip --heat-maps parts/test/chip").parse_csv())
            == 2
        )
    for command_line in [
        "predict detector parts/test/chip -o parts/test/chip/0.png",
        "fit parts/test/chip -o parts/test/chip/1.png",
        "evaluate detector parts/test/chip --report detector",
    ]:
        assert "is also the input" in run_cli(command_line).get_error()
    command_line = "predict detector parts/test/chip/0.png parts/test/chip/0.png.heatmap.png"
    assert "is also an input" in run_cli(f"{command_line} --heat-maps parts/test/chip").get_error()
    assert contents == {path: path.read_bytes() for path in contents}


def test_video_gets_a_score_for_each_sampled_frame(run_cli):
    write_video("good.mp4", [draw_part(seed) for seed in range(12)], frame_rate=2)
    write_video("line.mp4", [draw_part(50 + index, index == 4) for index in range(6)], frame_rate=2)
    command_line = "fit good.mp4 -o model --encoder encoder --frame-rate 2 --json"
    assert run_cli(command_line).parse_json()["images"] == 12
    rows = run_cli("predict model line.mp4 --heat-maps maps --explain").parse_csv()
    assert rows.select("frame", "time").cast(float).rows() == [(0, 0), (2, 1), (4, 2)]
    assert rows["anomaly_score"].cast(float).arg_max() == 2
    assert Path("maps/line.mp4.000004.heatmap.png").exists()
    assert "most similar: good.mp4#t=" in rows["explanation"][2]
    assert (
        run_cli("evaluate model line.mp4 --report report.html --json").parse_json()["images"] == 3
    )
    _, [frame, _, reference, *others] = read_page()
    defect_pixel = tuple(np.reshape(get_defect_box(), (2, 2)).mean(axis=0).astype(int).tolist())
    assert frame.getpixel(defect_pixel)[0] > 150 > reference.getpixel(defect_pixel)[0]
    assert len(others) == 6


def test_evaluate_reads_mvtec_layout(run_cli):
    metrics = run_cli("evaluate detector parts --json --report report.html").parse_json()
    detector = nearkin.load("detector")
    paths = sorted(Path("parts/test").rglob("*.png"))
    is_anomaly = np.array([path.parent.name != "good" for path in paths])
    scores, _, flagged = detector.assess(paths)
    masks = is_anomaly[:, None, None] * np.asarray(Image.open("parts/ground_truth/chip/0_mask.png"))
    pixel_auroc = roc_auc_score(masks.ravel() > 0, np.ravel(detector.compute_anomaly_maps(paths)))
    assert metrics["auroc"] == roc_auc_score(is_anomaly, scores)
    assert metrics["pixel_auroc"] == pytest.approx(pixel_auroc, abs=1e-3)
    assert metrics["false_alarm_rate"] == flagged[~is_anomaly].mean()
    assert [(row["defect"], row["images"]) for row in metrics["defects"]] == [
        ("chip", 2),
        ("stain", 2),
    ]
    assert {"Types of defect", "Defects that were found"} <= set(read_page()[0])

    Path("parts/ground_truth/chip/1_mask.png").unlink()
    assert 'no mask in ground_truth: "1.png"' in run_cli("evaluate detector parts/test").stderr
    Path("parts/test/good").rename("parts/test/fine")
    assert "--anomaly-label" in run_cli("evaluate detector parts/test").get_error()
    metrics = run_cli("evaluate detector parts/test --anomaly-label chip --json").parse_json()
    assert metrics["anomalies"] == 2


def test_outliers_ranks_images(run_cli):
    command_line = "outliers parts/train/good parts/test/chip/0.png --encoder encoder --top 3"
    rows = run_cli(f"{command_line} --heat-maps maps --report report.html").parse_csv()
    assert rows.columns == ["file", "anomaly_score", "reasons", "heat_map"]
    assert len(rows) == 3
    assert rows["file"][0] == "parts/test/chip/0.png"
    assert rows["heat_map"][0] == "maps/test/chip/0.png.heatmap.png"
    assert len(read_page()[1]) == 33


def test_add_extends_detector_with_normal_images_only(run_cli):
    assert "learns only normal images" in run_cli("add detector parts/test").get_error()
    assert run_cli("add detector parts/test/good --json").parse_json() == {"added": 2, "images": 12}
    rows = run_cli("predict detector parts/test/good/1.png --explain").parse_csv()
    assert rows["explanation"][0] == "most similar: parts/test/good/1.png"


def test_class_directories_are_learned_and_extended(run_cli):
    command_line = "fit colors -o model --encoder encoder --json --report report.html"
    summary = run_cli(command_line).parse_json()
    assert (summary["learner"], summary["files"], summary["classes"]) == ("AutoClassifier", 12, 2)
    assert "Correct predictions" in read_page()[0]
    assert run_cli("evaluate model colors --json").parse_json()["accuracy"] == 1
    rows = run_cli("predict model colors/test --probabilities --explain").parse_csv()
    assert rows["prediction"].to_list() == ["007", "007", "NA", "NA"]
    assert rows.columns == [
        "file",
        "prediction",
        "probability_007",
        "probability_NA",
        "explanation",
    ]
    assert rows["explanation"][2].startswith("most similar: colors/train/NA/")

    for seed in range(5):
        save_image(draw_swatch("blue", seed), f"new/blue/{seed}.png")
    shutil.rmtree("colors/train")  # A report then lacks the neighbors' thumbnails.
    result = run_cli("evaluate model new --report report.html")
    assert 'count as errors: "blue"' in result.stderr
    assert len(read_page()[1]) == 5
    assert run_cli("add model new --json").parse_json() == {"added": 5, "files": 17}
    assert nearkin.load("model").predict([draw_swatch("blue", 9)]).tolist() == ["blue"]


def test_one_image_per_class_gives_no_held_out_metrics(run_cli):
    command_line = "fit colors/train/007/0.png colors/train/NA/0.png -o model --encoder encoder"
    assert "accuracy" not in run_cli(f"{command_line} --json --report report.html").parse_json()
    assert run_cli("evaluate model colors --json").parse_json()["accuracy"] == 1


def test_clips_are_classified_and_searched(run_cli):
    for label in ("007", "NA"):
        Path("clips", label).mkdir(parents=True)
        for seed in range(2):
            write_video(f"clips/{label}/{seed}.mp4", [draw_swatch(label, seed)] * 2)
    summary = run_cli("fit clips -o model --encoder encoder --k 1 --json").parse_json()
    assert summary["input"] == "clips"
    assert run_cli("evaluate model clips --json --report report.html").parse_json()["accuracy"] == 1
    assert len(read_page()[1]) == 16
    assert "Expected videos" in run_cli("predict model colors/test").get_error()
    rows = run_cli("neighbors clips --k 1 --encoder encoder").parse_csv()
    assert rows["neighbor"][0] == "clips/007/1.mp4"


def test_neighbors_match_distances_of_embeddings(run_cli, tiny_image_model):
    command_line = "neighbors parts/train parts/test/good --k 2 --encoder encoder --cache cache"
    rows = run_cli(f"{command_line} --report report.html").parse_csv()
    encoder = nearkin.ImageEncoder(tiny_image_model)
    distances = cdist(encoder.transform("parts/test/good"), encoder.transform("parts/train"))
    assert rows.columns == ["row", "rank", "neighbor", "distance"]
    assert_allclose(rows["distance"].cast(float), np.sort(distances)[:, :2].ravel(), atol=1e-5)
    assert rows["neighbor"][0] == f"parts/train/good/{distances[0].argmin()}.png"
    assert len(read_page()[1]) == 6
    assert any(Path("cache").iterdir())


def test_duplicates_are_resized_or_recompressed_copies(run_cli):
    rng = np.random.default_rng(0)
    for index in range(3):
        pattern = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((160, 120))
        save_image(pattern, f"photos/{index}.png")
    save_image(pattern.resize((80, 60)), "photos/copy.JPG")
    for color in ("black", "gray", "white"):
        save_image(Image.new("RGB", (9, 9), color), f"photos/{color}.png")
    rows = run_cli("neighbors photos --duplicates --report report.html").parse_csv()
    assert rows.select("group", "row").rows() == [("1", "photos/2.png"), ("1", "photos/copy.JPG")]
    assert len(read_page()[1]) == 2


def test_file_names_stay_text(run_cli):
    save_image(draw_part(50, True), MARKUP_NAME)
    save_image(draw_part(51), os.fsdecode(b"caf\xe9.png"))
    names = " ".join(f"'{path}'" for path in sorted(Path().glob("*.png")))
    assert run_cli(f"add detector {names}").exit_code == 0
    rows = run_cli(f"predict detector {names} --explain --heat-maps maps").parse_csv()
    assert rows["file"].to_list() == [f"'{MARKUP_NAME}", r"caf\xe9.png"]
    assert run_cli(f"evaluate detector {names} --report report.html").exit_code == 0
    assert len(read_page()[1]) == 6
    assert "\x1b" not in Path("report.html").read_text()


def test_table_has_image_column_with_named_encoder(run_cli):
    paths = sorted(Path("colors/train").rglob("*.png"))
    rows = "".join(f"{path},{path.parent.name}x\n" for path in paths)
    Path("table.csv").write_text(f"photo,color\n{rows}")
    command_line = "fit table.csv --target color --k 1 --image photo --encoder encoder -o model"
    summary = run_cli(f"{command_line} --json").parse_json()
    assert (Path(summary["image_encoder"]).name, summary["accuracy"]) == ("encoder", 1)


def test_moved_encoder_is_named_with_flag(run_cli):
    shutil.copytree("encoder", "first")
    assert run_cli("fit colors -o model --k 1 --encoder first").exit_code == 0
    Path("first").rename("second")
    assert "first" in run_cli("predict model colors/test").get_error()
    assert len(run_cli("predict model colors/test --encoder second").parse_csv()) == 4


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("fit parts -o model --target x", "--target does not apply to images"),
        ("fit parts -o model --text x", '--text "x" does not apply to images'),
        ("fit parts -o model --no-header", "--no-header does not apply to images"),
        ("fit parts -o model --k 3", "--k does not apply to an image anomaly detector"),
        ("fit parts -o model --method lof", "--method lof does not detect anomalies in images"),
        ("outliers parts/test/good/0.png", "is the only image"),
        ("fit parts -o model --task classify", "has one class directory"),
        ("fit parts -o model --task regress", "needs a number for each image"),
        ("fit parts -o model --frame-rate 2", "--frame-rate applies only to videos"),
        ("fit colors -o model --false-alarm-rate 0.1", "does not apply to a classifier"),
        ("fit table.csv -o model --frame-rate 2", "--frame-rate does not apply to a table"),
        ("fit table.csv parts -o model", "table.csv is not a directory, an image or a video"),
        ("predict detector parts/test --probabilities", "--probabilities does not apply"),
        (
            "predict classifier colors --heat-maps maps",
            "--heat-maps does not apply to a classifier",
        ),
        ("predict detector table.csv", "is a model of images or videos"),
        ("predict detector damaged.png", "damaged.png is damaged"),
        ("predict detector absent.png", "absent.png: No such file"),
        ("evaluate classifier colors/test/NA", "have no class"),
        ("add classifier table.csv", "is a model of images or videos"),
        ("export detector -o firmware", "cannot be exported to C"),
        ("export classifier -o firmware", "cannot be exported to C"),
        ("neighbors colors table.csv", "must both be tables"),
        ("neighbors colors --key x", "--key does not apply to images"),
        ("neighbors colors --duplicates --metric cosine", "compares thumbnails"),
        ("outliers table.csv --heat-maps maps", "--heat-maps does not apply to a table"),
    ],
)
def test_inapplicable_input_is_rejected(run_cli, command_line, expected):
    Path("table.csv").write_text("x\n1\n2\n")
    Path("damaged.png").write_bytes(Path("parts/test/good/0.png").read_bytes()[:200])
    assert expected in run_cli(command_line).get_error()
    assert not Path("model").exists()


@pytest.mark.usefixtures("saved_classifier")
def test_table_model_rejects_images(run_cli):
    assert "is a model of tables" in run_cli("predict model parts/test").get_error()
