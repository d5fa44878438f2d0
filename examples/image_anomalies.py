"""Detect and localize scratches in images, after training on clean images only.

The images are the handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, UCI), and
the scratches are synthetic. The features are the mean intensity and edge response of each patch.
A neural network's embeddings can be passed to the detector in the same way.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.ndimage import sobel
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from nearkin import KNNN, AnomalyDetector

IMAGE_SIZE = 8
PATCH_SIZE = 2
MAX_INTENSITY = 16
N_TRAIN = 1200
N_SCRATCHED = 60


def extract_features(images: NDArray) -> pl.DataFrame:
    """Return one column per channel and patch. Explanations quote the column names."""
    channels = {
        "intensity": images,
        "vertical edge": np.array([sobel(image, axis=1) for image in images]),
        "horizontal edge": np.array([sobel(image, axis=0) for image in images]),
    }
    features = {}
    for name, channel in channels.items():
        for row in range(0, IMAGE_SIZE, PATCH_SIZE):
            for column in range(0, IMAGE_SIZE, PATCH_SIZE):
                patches = channel[:, row : row + PATCH_SIZE, column : column + PATCH_SIZE]
                features[f"{name} at ({row}, {column})"] = patches.mean(axis=(1, 2))
    return pl.DataFrame(features)


def main() -> None:
    rng = np.random.default_rng(0)
    train_images, test_images = np.split(rng.permutation(load_digits().images), [N_TRAIN])
    is_scratched = np.arange(len(test_images)) < N_SCRATCHED
    scratch_rows = rng.integers(IMAGE_SIZE, size=N_SCRATCHED)
    test_images[is_scratched, scratch_rows, 1:-1] = MAX_INTENSITY
    X_train = extract_features(train_images)
    X_test = extract_features(test_images)

    detector = AnomalyDetector(false_alarm_rate=0.05).fit(X_train)
    scores, _, is_flagged = detector.assess(X_test)
    print(f"Scratched images flagged: {is_flagged[is_scratched].mean():.0%}")
    print(f"Clean images flagged: {is_flagged[~is_scratched].mean():.0%} (nominal rate 5%)")
    print(f"AUROC: {roc_auc_score(is_scratched, scores):.3f}")

    knnn_scores = KNNN().fit(X_train).predict(X_test)
    print(f"AUROC of k-NNN: {roc_auc_score(is_scratched, knnn_scores):.3f}\n")

    explanations = detector.explain(X_test, range(3))
    for row, explanation in zip(scratch_rows[:3], explanations, strict=True):
        print(f"Scratch along row {row}: {explanation}")


if __name__ == "__main__":
    main()
