"""Two-feature input, and the mesh grid on which a model is evaluated across the plane."""

from dataclasses import dataclass
from typing import Self

import narwhals as nw
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from nearkin.core.array_types import Float64Array, LabelArray, MatrixLike
from nearkin.core.validation import validate_array
from nearkin.plot.style import format_label

RESOLUTION = 300
RELATIVE_MARGIN = 0.08


@dataclass(frozen=True, eq=False)
class MeshGrid:
    """The coordinates of a regular grid, each of shape (RESOLUTION, RESOLUTION)."""

    x: Float64Array
    y: Float64Array

    @classmethod
    def from_points(cls, points: Float64Array) -> Self:
        """Return a grid that covers the bounding box of `points` and a margin."""
        minimum = points.min(axis=0)
        maximum = points.max(axis=0)
        constant_extent = np.where(maximum, abs(maximum), 1)
        margin = RELATIVE_MARGIN * np.where(maximum > minimum, maximum - minimum, constant_extent)
        return cls(*np.meshgrid(*np.linspace(minimum - margin, maximum + margin, RESOLUTION).T))

    @property
    def points(self) -> Float64Array:
        """The grid points, shape (RESOLUTION ** 2, 2)."""
        return np.column_stack([self.x.ravel(), self.y.ravel()])

    def to_input_like(self, X: MatrixLike) -> MatrixLike:
        """Return `points`, in a frame of the same library and columns if `X` is a frame."""
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            return self.points
        columns = dict(zip(frame.columns, self.points.T, strict=True))
        return nw.from_dict(columns, backend=frame.implementation).to_native()

    def reshape_values(self, values: ArrayLike) -> LabelArray:
        """Reshape one value for each of `points` to the shape of the grid."""
        return np.reshape(values, self.x.shape)


def validate_planar_points(X: MatrixLike, name: str = "X") -> Float64Array:
    """Return `X` as a finite float64 array of shape (n_samples, 2)."""
    points = validate_array(np.asarray(X), name)
    if points.shape[1] != 2:
        raise ValueError(
            f"This plot requires two columns, but {name} has {points.shape[1]}. "
            "Select two, or reduce them with PCA."
        )
    return points.astype(np.float64)


def label_axes(ax: Axes, X: MatrixLike) -> None:
    """Label the axes with the column names of `X`, if it is a frame."""
    if hasattr(X, "columns"):
        ax.set(xlabel=format_label(X.columns[0]), ylabel=format_label(X.columns[1]))
