"""The points that the plot tests draw, and accessors for the resulting artists."""

import numpy as np
from matplotlib.contour import ContourSet

X = np.random.default_rng(0).normal(size=(200, 2))
LABELS = np.where(X[:, 1] > 0, "up", "down")


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_contour_vertices(ax):
    contours = (artist for artist in ax.collections if isinstance(artist, ContourSet))
    (line,) = (contour for contour in contours if not contour.filled)
    return line.get_paths()[0].vertices
