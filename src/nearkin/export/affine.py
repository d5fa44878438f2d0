"""Affine transforms: their composition in float64, and the device's float32 evaluation."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, diags_array, eye_array

from nearkin.core.array_types import Float32Array, Float64Array, IntegerArray, NumericArray
from nearkin.export.program import Program, as_float32


@dataclass(frozen=True, eq=False)
class AffineTransform:
    """y = (x - center) @ matrix + offset. The matrices are sparse, because most are diagonal."""

    center: Float64Array
    matrix: csr_array
    offset: Float64Array
    pseudoinverse: csr_array  # Maps y to one of its preimages.

    @classmethod
    def from_scaling(
        cls,
        n_features: int,
        center: ArrayLike = 0.0,
        scales: ArrayLike = 1.0,
        offset: ArrayLike = 0.0,
    ) -> Self:
        """Return y = (x - center) * scales + offset, which by default is the identity."""
        zeros = np.zeros(n_features)
        diagonal = zeros + np.asarray(scales)
        reciprocals = np.divide(1, diagonal, out=zeros.copy(), where=diagonal != 0)
        return cls(
            center=zeros + np.asarray(center),
            matrix=diags_array(diagonal).tocsr(),
            offset=zeros + np.asarray(offset),
            pseudoinverse=diags_array(reciprocals).tocsr(),
        )

    @classmethod
    def from_projection(cls, matrix: NumericArray, center: ArrayLike = 0.0) -> Self:
        """Return y = (x - center) @ matrix, for a matrix of shape (n_features, n_components)."""
        matrix = matrix.astype(np.float64)
        n_features, n_components = matrix.shape
        return cls(
            center=np.zeros(n_features) + np.asarray(center),
            matrix=csr_array(matrix),
            offset=np.zeros(n_components),
            pseudoinverse=csr_array(np.linalg.pinv(matrix)),
        )

    @classmethod
    def from_selection(cls, n_features: int, feature_indices: IntegerArray) -> Self:
        """Return y = x[feature_indices]. The index `n_features` selects a constant zero."""
        matrix = eye_array(n_features, n_features + 1, format="csc")[:, feature_indices].tocsr()
        return cls(
            center=np.zeros(n_features),
            matrix=matrix,
            offset=np.zeros(len(feature_indices)),
            pseudoinverse=matrix.T.tocsr(),
        )

    @property
    def n_features(self) -> int:
        return len(self.center)

    @property
    def n_components(self) -> int:
        return len(self.offset)

    def transform(self, X: NumericArray) -> Float64Array:
        return (X - self.center) @ self.matrix + self.offset

    def inverse_transform(self, points: NumericArray) -> Float64Array:
        return (points - self.offset) @ self.pseudoinverse + self.center


def compose_transforms(*transforms: AffineTransform) -> AffineTransform:
    """Return the transform that applies `transforms` from left to right."""
    return reduce(_compose_pair, transforms)


def _compose_pair(inner: AffineTransform, outer: AffineTransform) -> AffineTransform:
    # A center within the data avoids catastrophic cancellation between products in float32.
    center = inner.inverse_transform(outer.center)
    return AffineTransform(
        center=center,
        matrix=inner.matrix @ outer.matrix,
        offset=outer.transform(inner.transform(center)),
        pseudoinverse=outer.pseudoinverse @ inner.pseudoinverse,
    )


class DeviceTransform:
    """An affine transform in one of the two forms of nk_transform.h.

    If no component depends on several features, each has a feature index, a center and a scale.
    Otherwise the transform is a dense matrix.
    """

    def __init__(self, transform: AffineTransform) -> None:
        self.n_components = transform.n_components
        matrix = transform.matrix.tocsc()
        matrix.eliminate_zeros()
        term_counts = np.diff(matrix.indptr)
        has_term = term_counts > 0
        if term_counts.max() > 1 or transform.offset[~has_term].any():
            self._feature_indices = None
            arrays = {
                "centers": transform.center,
                "matrix": matrix.T.toarray(),
                "offsets": transform.offset,
            }
        else:
            self._feature_indices = np.zeros(self.n_components, np.intp)
            self._feature_indices[has_term] = matrix.indices
            scales = np.zeros(self.n_components)
            scales[has_term] = matrix.data
            input_offsets = transform.offset / np.where(scales, scales, 1)
            centers = transform.center[self._feature_indices] - input_offsets
            arrays = {"centers": centers, "scales": scales}
        self._arrays = {name: as_float32(array, name) for name, array in arrays.items()}

    def transform(self, X: NumericArray) -> Float32Array:
        """Emulate nk_transform_component. Rows that overflow float32 give NaN or infinity."""
        arrays = self._arrays
        with np.errstate(all="ignore"):
            X = X.astype(np.float32)
            if self._feature_indices is None:
                return (X - arrays["centers"]) @ arrays["matrix"].T + arrays["offsets"]
            return (X[:, self._feature_indices] - arrays["centers"]) * arrays["scales"]

    def emit_code(self, program: Program) -> None:
        program.runtime_headers.append("nk_transform.h")
        program.defines["n_components"] = self.n_components
        if self._feature_indices is not None:
            program.add_index_array("feature_indices", self._feature_indices)
        for name, array in self._arrays.items():
            program.add_float_array(name, array)
