"""Encoding of a table as features that are comparable under an unweighted metric."""

from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.core.array_types import Float64Array, MatrixLike
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions
from nearkin.core.stored_fields import Stored
from nearkin.preprocessing.frame_encoder import FrameEncoder

CONTINUOUS_ROLES = ("value", "time", "rarity")
# A smaller standard deviation, relative to the largest magnitude, is rounding error.
MIN_RELATIVE_STD = 4 * np.finfo(np.float64).eps
MIN_EMBEDDING_SCALE = 1e-4  # Embeddings are float32, and their rounding depends on the batch.


class Standardizer:
    """A `FrameEncoder`, followed by standardization of the continuous features.

    Indicators stay 0 or 1, because a rare one would dominate the distance if it were scaled. Two
    different levels are then as far apart as two numbers are on average. An embedding is
    scaled as a whole, to the variance of one column.

    Examples
    --------
    >>> Standardizer().fit_transform([[10, "red"], [30, "red"]]).round(9).tolist()
    [[-1.0, 1.0, 0.0], [1.0, 1.0, 0.0]]
    """

    encoder_: Annotated[FrameEncoder, Stored("encoder_")]
    centers_: Annotated[Float64Array, Stored("centres_", shape=("_feature_count",))]
    scales_: Annotated[Float64Array, Stored("scales_", shape=("_feature_count",))]

    options = DEFAULT_COLUMN_OPTIONS  # Not stored.

    def __init__(self, options: ColumnOptions = DEFAULT_COLUMN_OPTIONS) -> None:
        self.options = options

    @property
    def _feature_count(self) -> int:
        return len(self.encoder_.roles_)

    def fit(self, X: MatrixLike, y: ArrayLike | None = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: MatrixLike, y: ArrayLike | None = None) -> Float64Array:
        encoder = FrameEncoder(self.options)
        # The tasks report unused columns once, when they select the features of a table.
        features = encoder.encode_columns(encoder.fit_read(X, warn_unused=False))
        centers, scales = compute_scaling(features, encoder.roles_)
        self.encoder_ = encoder
        self.centers_ = centers
        self.scales_ = scales
        return self._standardize_in_place(features)

    def transform(self, X: MatrixLike) -> Float64Array:
        return self._standardize_in_place(self.encoder_.transform(X))

    def _standardize_in_place(self, features: Float64Array) -> Float64Array:
        features -= self.centers_
        features /= self.scales_
        return features


def compute_scaling(
    features: Float64Array, roles: NDArray[np.str_]
) -> tuple[Float64Array, Float64Array]:
    """Return the center and the scale of each feature: 0 and 1 for an indicator."""
    centers = np.zeros(features.shape[1])
    scales = np.ones(features.shape[1])
    for index in np.flatnonzero(np.isin(roles, CONTINUOUS_ROLES)):
        centers[index], scales[index] = _compute_center_and_scale(features[:, index].copy())
    for block in find_embedding_slices(roles):
        centers[block] = features[:, block].mean(axis=0)
        scales[block] = compute_embedding_scale(features[:, block])
    return centers, scales


def find_embedding_slices(roles: NDArray[np.str_]) -> list[slice]:
    """Return the features of each embedding. An indicator always follows them."""
    if not (is_embedding := roles == "embedding").any():
        return []
    bounds = np.flatnonzero(np.diff(is_embedding, prepend=False, append=False))
    return [slice(start, stop) for start, stop in bounds.reshape(-1, 2).tolist()]


def compute_embedding_scale(embeddings: Float64Array) -> float:
    """Return the root of the total variance of unit vectors, or 1 if they are all equal."""
    scale = float(np.sqrt(embeddings.var(axis=0).sum()))
    return scale if scale > MIN_EMBEDDING_SCALE else 1.0


def _compute_center_and_scale(values: Float64Array) -> tuple[float, float]:
    magnitude = np.abs(values).max() or 1.0
    normalized = values / magnitude  # Squares of 1e±200 would overflow or underflow.
    std = normalized.std()
    return normalized.mean() * magnitude, magnitude * (std if std > MIN_RELATIVE_STD else 1.0)
