"""Plot the k-NN and k-NNN anomaly scores around a spiral, with the same outliers in both panels.

Usage: `python examples/readme_picture.py [OUTPUT_PATH]`. The default is docs/anomalies.png.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nearkin import plot

DEFAULT_OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "anomalies.png"
N_INLIERS = 360
N_OUTLIERS = 14
SUBTITLES = ["how far from its neighbours?", "how far off their course?"]


def compute_spiral_points(angles: NDArray) -> NDArray:
    return np.column_stack([angles * np.cos(angles), 0.8 * angles * np.sin(angles)])


rng = np.random.default_rng(0)
inlier_angles = np.sqrt(rng.uniform(4**2, 14**2, N_INLIERS))  # Uniform in arc length.
inliers = compute_spiral_points(inlier_angles) + rng.normal(0, 0.04, (N_INLIERS, 2))

# The outliers lie alternately just outside and just inside the spiral.
outlier_angles = np.linspace(5.5, 13.5, N_OUTLIERS)
radial_offsets = np.resize([0.55, -0.55], N_OUTLIERS)
outliers = compute_spiral_points(outlier_angles) * (1 + radial_offsets / outlier_angles)[:, None]

figure = Figure((9, 4.2), layout="constrained")
axes = plot.anomaly_contours(inliers, outliers, axes=figure.subplots(1, 2))
for ax, subtitle in zip(axes, SUBTITLES, strict=True):
    ax.set(title=f"{ax.get_title()}: {subtitle}", xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    ax.get_legend().set_bbox_to_anchor((0.5, 0))
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else DEFAULT_OUTPUT_PATH, dpi=100)
