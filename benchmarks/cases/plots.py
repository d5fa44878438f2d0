"""Each plot rendered to PNG, against equivalent Matplotlib and scikit-learn code."""

__lazy_modules__ = ["knnn"]

import io
from collections.abc import Callable, Iterator
from functools import partial

import knnn
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imread
from numpy.typing import NDArray
from sklearn import neighbors
from sklearn.decomposition import PCA
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.metrics import PredictionErrorDisplay

import nearkin
from benchmarks.case import Case, Config, Workload
from nearkin import plot

GRID_RESOLUTION = 300

type DrawFunction = Callable[[Axes], object]
type DrawFunctions = tuple[DrawFunction, DrawFunction]  # nearkin's and the peer's.


def prepare_decision_regions(X: NDArray, y: NDArray) -> DrawFunctions:
    def draw_nearkin(ax: Axes) -> None:
        plot.decision_regions(nearkin.KNeighborsClassifier().fit(X, y), X, y, ax=ax)

    def draw_peer(ax: Axes) -> None:
        model = neighbors.KNeighborsClassifier().fit(X, y)
        DecisionBoundaryDisplay.from_estimator(model, X, grid_resolution=GRID_RESOLUTION, ax=ax)
        for label in (False, True):
            ax.scatter(*X[y == label].T, s=7, label=label)
        ax.legend(loc="upper left")

    return draw_nearkin, draw_peer


def prepare_neighborhood(X: NDArray, y: NDArray) -> DrawFunctions:
    def draw_peer(ax: Axes) -> None:
        ax.scatter(*X.T, s=7, label="rows")
        (indices,) = neighbors.KDTree(X).query([[0, 0]], 5, return_distance=False)
        for neighbor in X[indices]:
            ax.plot([0, neighbor[0]], [0, neighbor[1]])
        ax.legend(loc="upper left")

    return lambda ax: plot.neighborhood(X, [0, 0], ax=ax), draw_peer


def prepare_row_map(X: NDArray, y: NDArray) -> DrawFunctions:
    vectors = X @ np.random.default_rng(0).normal(size=(2, 20))

    def draw_peer(ax: Axes) -> None:
        projection = PCA(2).fit_transform(vectors)
        ax.figure.colorbar(ax.scatter(*projection.T, s=7, c=X[:, 0]))

    return lambda ax: plot.row_map(vectors, values=X[:, 0], ax=ax), draw_peer


def prepare_k_distances(X: NDArray, y: NDArray) -> DrawFunctions:
    def draw_peer(ax: Axes) -> None:
        distances, _ = neighbors.KDTree(X).query(X[:5000], 5)
        ax.plot(np.sort(distances[:, -1]))

    return lambda ax: plot.k_distances(X, ax=ax), draw_peer


def prepare_residuals(X: NDArray, y: NDArray) -> DrawFunctions:
    return (
        lambda ax: plot.residuals(*X.T, ax=ax),
        lambda ax: PredictionErrorDisplay.from_predictions(*X.T, subsample=None, ax=ax),
    )


def prepare_score_histogram(X: NDArray, y: NDArray) -> DrawFunctions:
    return (
        lambda ax: plot.score_histogram(X[:, 0], ax=ax),
        lambda ax: ax.hist(X[:, 0], 50, log=True),
    )


def prepare_k_curve(X: NDArray, y: NDArray) -> DrawFunctions:
    model = nearkin.KNeighborsClassifierCV().fit(X, y)

    def draw_peer(ax: Axes) -> None:
        results = pd.DataFrame(model.cv_results_)
        results.pivot(index="n_neighbors", columns="weights", values="score").plot(ax=ax)

    return lambda ax: plot.k_curve(model, ax=ax), draw_peer


def prepare_explanation(X: NDArray, y: NDArray) -> DrawFunctions:
    (explanation,) = nearkin.AnomalyDetector().fit(X).explain([[5, 6]])
    labels = [str(reason) for reason in explanation.reasons]
    contributions = [reason.share for reason in explanation.reasons]
    return (
        lambda ax: plot.explanation(explanation, ax=ax),
        lambda ax: ax.barh(labels, contributions),
    )


def prepare_anomaly_contours(X: NDArray, y: NDArray) -> DrawFunctions:
    def add_second_axes(ax: Axes) -> list[Axes]:
        return [ax, ax.inset_axes([1.1, 0, 1, 1])]

    def draw_peer(ax: Axes) -> None:
        ticks = np.linspace(-4, 4, GRID_RESOLUTION)
        grid = np.stack(np.meshgrid(ticks, ticks), axis=2)
        queries = grid.reshape(-1, 2)
        knn_scores = neighbors.KDTree(X).query(queries, 3)[0].mean(axis=1)
        knnn_scores = knnn.KNNN(3, distance_function="euclidean").fit(X).predict(queries)
        for panel, scores in zip(add_second_axes(ax), [knn_scores, knnn_scores], strict=True):
            panel.contourf(*grid.T, np.reshape(scores, grid.shape[:2]).T)
            panel.scatter(*X.T, s=4)

    return lambda ax: plot.anomaly_contours(X, axes=add_second_axes(ax)), draw_peer


def render_png(draw: DrawFunction) -> io.BytesIO:
    figure = Figure(layout="constrained")
    draw(figure.subplots())
    file = io.BytesIO()
    figure.savefig(file, format="png")
    file.seek(0)
    return file


def has_colored_pixels(file: io.BytesIO) -> bool:
    chroma = np.ptp(imread(file)[..., :3], axis=2)
    return np.count_nonzero(chroma > 0.3) > 500


def build_workload(prepare_plot: Callable[..., DrawFunctions], n_samples: int) -> Workload:
    X = np.random.default_rng(0).normal(size=(n_samples, 2))
    draw_nearkin, draw_peer = prepare_plot(X, X[:, 0] > X[:, 1] ** 2)
    return Workload(
        partial(render_png, draw_nearkin),
        lambda: {"Matplotlib": partial(render_png, draw_peer)},
        lambda file, _: has_colored_pixels(file),
    )


def generate_cases(config: Config) -> Iterator[Case]:
    all_sizes = [1000, 100_000] + ([1_000_000] if config.include_large else [])
    for prepare_plot, sizes in [
        (prepare_decision_regions, all_sizes),
        (prepare_neighborhood, all_sizes),
        (prepare_row_map, all_sizes),
        (prepare_k_distances, all_sizes),
        (prepare_residuals, all_sizes),
        (prepare_score_histogram, all_sizes),
        (prepare_k_curve, [1000]),
        (prepare_explanation, [1000]),
        (prepare_anomaly_contours, [1000]),
    ]:
        name = prepare_plot.__name__.removeprefix("prepare_")
        for n_samples in sizes:
            builder = partial(build_workload, prepare_plot, n_samples)
            yield Case(f"{name}, {n_samples:,} rows", builder)
