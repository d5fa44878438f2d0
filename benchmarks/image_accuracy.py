"""`ImageAnomalyDetector` and its peers, on data sets in MVTec AD's layout, on one thread.

Times are processor seconds. `--large` instead fits 1,000 images, and reports the peak memory.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.image_peers import AnomalyDINO, PatchCore
from benchmarks.timing import read_megabytes
from nearkin import ImageAnomalyDetector, ImageEncoder
from nearkin.preprocessing.pretrained.image import iter_patches
from nearkin.preprocessing.pretrained.media_files import list_files
from nearkin.tasks.pixel_metrics import PixelHistogram, read_mask

FALSE_ALARM_RATE = 0.05
SHOT_COUNTS = (1, 4)
FEW_SHOT_DRAW_COUNT = 3
LARGE_IMAGE_COUNT = 1000
PEERS = {"AnomalyDINO": AnomalyDINO, "PatchCore": PatchCore}

type Metrics = dict[str, float]


@dataclass(frozen=True)
class ImageSet:
    train_paths: list[Path]
    test_paths: list[Path]
    mask_paths: list[Path | None]  # None for a good image.

    @property
    def y_true(self) -> NDArray:
        return np.array([path is not None for path in self.mask_paths])


def read_image_set(directory: Path) -> ImageSet:
    def find_mask(path: Path) -> Path | None:
        if path.parent.name == "good":
            return None
        masks = directory / "ground_truth" / path.parent.name
        (mask_path,) = [*masks.glob(f"{path.stem}.*"), *masks.glob(f"{path.stem}_mask.*")]
        return mask_path

    test_paths = list_files(directory / "test")
    return ImageSet(list_files(directory / "train"), test_paths, list(map(find_mask, test_paths)))


def time_processor[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def compute_accuracy(
    images: ImageSet,
    scores: Iterable[float],
    maps: Iterable[NDArray],
    score_few_shot: Callable[[NDArray], Iterable[float]],
) -> Metrics:
    """`score_few_shot` scores the test images, given the indices of the training images to use."""
    histogram = PixelHistogram()
    for anomaly_map, path in zip(maps, images.mask_paths, strict=True):
        histogram.add_map(anomaly_map, path and read_mask(path, anomaly_map.shape[::-1]))
    metrics = {
        "image AUROC": roc_auc_score(images.y_true, list(scores)),
        "pixel AUROC": histogram.compute_auroc(),
    }
    rng = np.random.default_rng(0)
    for shot_count in SHOT_COUNTS:
        draws = [
            rng.choice(len(images.train_paths), shot_count, replace=False)
            for _ in range(FEW_SHOT_DRAW_COUNT)
        ]
        aurocs = [roc_auc_score(images.y_true, list(score_few_shot(draw))) for draw in draws]
        metrics[f"{shot_count}-shot"] = np.mean(aurocs)
    return {name: 100 * value for name, value in metrics.items()}


def evaluate_peer(peer: AnomalyDINO | PatchCore, images: ImageSet) -> Metrics:
    def score_few_shot(indices: NDArray) -> list[float]:
        bank = peer.build_bank([train[index] for index in indices])
        return [peer.score_image(peer.score_patches(patches, bank)) for patches in test]

    train_seconds, train = time_processor(lambda: list(map(peer.encode_image, images.train_paths)))
    bank_seconds, bank = time_processor(lambda: peer.build_bank(train))
    encode_seconds, test = time_processor(lambda: list(map(peer.encode_image, images.test_paths)))
    search_seconds, grids = time_processor(lambda: [peer.score_patches(p, bank) for p in test])
    sizes = (Image.open(path).size for path in images.test_paths)
    maps = map(peer.compute_map, grids, sizes, strict=True)
    return compute_accuracy(images, map(peer.score_image, grids), maps, score_few_shot) | {
        "fit s": train_seconds + bank_seconds,
        "encode ms": 1000 * encode_seconds / len(test),
        "search ms": 1000 * search_seconds / len(test),
    }


def evaluate_nearkin(images: ImageSet, cache_directory: str, scorer: str) -> Metrics:
    def fit_detector(paths: list[Path]) -> ImageAnomalyDetector:
        detector = ImageAnomalyDetector(FALSE_ALARM_RATE, encoder=encoder, scorer=scorer, n_jobs=1)
        return detector.fit(paths)

    def score_few_shot(indices: NDArray) -> NDArray:
        detector = fit_detector([images.train_paths[index] for index in indices])
        return -detector.score_samples(images.test_paths)

    encoder = ImageEncoder(cache_directory=cache_directory, n_jobs=1)
    warm_up_images = [Image.effect_noise((64, 64), 50) for _ in range(8)]
    fit_detector(warm_up_images)
    fit_seconds, detector = time_processor(lambda: fit_detector(images.train_paths))
    # The first pass fills the cache, so the second only reads the images again and searches.
    encode_seconds, _ = time_processor(lambda: list(iter_patches(encoder, images.test_paths)))
    search_seconds, results = time_processor(lambda: detector.explain(images.test_paths))
    maps = (result.compute_anomaly_map() for result in results)
    is_flagged = np.array([result.flagged for result in results])
    return compute_accuracy(images, (result.score for result in results), maps, score_few_shot) | {
        "fit s": fit_seconds,
        "encode ms": 1000 * encode_seconds / len(results),
        "search ms": 1000 * search_seconds / len(results),
        "false alarms %": 100 * is_flagged[~images.y_true].mean(),
        "recall %": 100 * is_flagged[images.y_true].mean(),
    }


def evaluate_large_fit(images: ImageSet, directory: Path) -> Metrics:
    """Fit on random crops of the training images, in all eight orientations."""
    rng = np.random.default_rng(0)
    for index, path in enumerate(islice(cycle(images.train_paths), LARGE_IMAGE_COUNT)):
        image = Image.open(path)
        margins = rng.uniform(0, 0.05, 4) * (*image.size, *image.size)
        image = image.crop((*margins[:2], *(image.size - margins[2:])))
        orientation = index // len(images.train_paths) % 8
        image = image.transpose(orientation - 1) if orientation else image
        image.save(directory / f"{index:04}.bmp")
    encoder = ImageEncoder(n_jobs=1)
    encoder.transform(images.test_paths[:1])
    detector = ImageAnomalyDetector(FALSE_ALARM_RATE, n_jobs=1)
    fit_seconds, _ = time_processor(lambda: detector.fit(directory))
    sample = images.test_paths[:: 1 + len(images.test_paths) // 20]
    encode_seconds, _ = time_processor(lambda: list(iter_patches(encoder, sample)))
    predict_seconds, scores = time_processor(lambda: -detector.score_samples(images.test_paths))
    encode_milliseconds = 1000 * encode_seconds / len(sample)
    return {
        "image AUROC": 100 * roc_auc_score(images.y_true, scores),
        "fit s": fit_seconds,
        "encode ms": encode_milliseconds,
        "search ms": 1000 * predict_seconds / len(scores) - encode_milliseconds,
        "peak MB": read_megabytes("VmHWM"),
    }


def evaluate_method(method: str, images: ImageSet, is_large: bool) -> Metrics:
    with tempfile.TemporaryDirectory() as directory:
        if is_large:
            return evaluate_large_fit(images, Path(directory))
        if method in PEERS:
            return evaluate_peer(PEERS[method](), images)
        return evaluate_nearkin(images, directory, scorer=method)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.image_accuracy", description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument(
        "--methods", nargs="+", choices=["nearest", "knnn", *PEERS], default=["nearest", *PEERS]
    )
    parser.add_argument("--large", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*false_alarm_rate")
    torch.set_num_threads(1)
    for directory in options.directories:
        images = read_image_set(directory)
        for method in ["nearest"] if options.large else options.methods:
            metrics = evaluate_method(method, images, options.large)
            metrics["images/s"] = 1000 / (metrics["encode ms"] + metrics["search ms"])
            table = pd.DataFrame([metrics], index=[f"{directory.name}, {method}"])
            print(table.to_string(float_format="%.2f"), flush=True)


if __name__ == "__main__":
    main()
