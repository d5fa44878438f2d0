"""Build the balanced tree of nk_tree.h, and emulate its traversal to measure the pruning error."""

from itertools import pairwise

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array, NumericArray
from nearkin.export.program import Program
from nearkin.export.quantization import QuantizedSpace
from nearkin.search.algorithms import Tree

MAX_LEAF_SIZE = 16
BOUND_MARGIN = 0.999  # As in nk_compute_lower_bound.


class DeviceTree:
    """A complete binary tree in heap order: node i has the children 2i and 2i + 1.

    The root, node 1, needs no bounding volume, so that of node i is at index i - 2.
    """

    def __init__(self, space: QuantizedSpace, params: Tree) -> None:
        self.params = params
        self._space = space
        self._codes = space.codes.astype(np.float64)
        self._sample_ids = np.arange(len(self._codes))
        self._leaf_offsets = np.array([0, len(self._codes)])
        # A box is (minima, maxima), and a ball is (center, radius).
        self._volumes: list[tuple[NumericArray, NumericArray]] = []
        self._split_leaves()
        while np.diff(self._leaf_offsets).max() > MAX_LEAF_SIZE:
            self._split_leaves()

    @property
    def n_leaves(self) -> int:
        return len(self._leaf_offsets) - 1

    def search(
        self, query: NumericArray, excluded_id: int, k: int | None, radius: float
    ) -> tuple[Float64Array, Int64Array]:
        """Return the distances and IDs of up to `k` samples within `radius`, as the device does."""
        distances = np.empty(0)
        sample_ids = np.empty(0, np.int64)
        threshold = radius
        stack = [(0.0, 1)]
        while stack:
            lower_bound, node = stack.pop()
            if lower_bound * self.params.alpha > threshold:
                continue
            if node < self.n_leaves:
                children = (2 * node, 2 * node + 1)
                entries = [(self._compute_lower_bound(query, child), child) for child in children]
                stack += sorted(entries, reverse=True)
                continue
            leaf_index = node - self.n_leaves
            start, stop = self._leaf_offsets[leaf_index : leaf_index + 2]
            leaf_ids = self._sample_ids[start:stop]
            leaf_distances = self._to_distances(self._compute_norms(self._codes[leaf_ids] - query))
            is_candidate = (leaf_distances <= threshold) & (leaf_ids != excluded_id)
            distances = np.append(distances, leaf_distances[is_candidate])
            sample_ids = np.append(sample_ids, leaf_ids[is_candidate])
            top_k = np.lexsort((sample_ids, distances))[:k]
            distances = distances[top_k]
            sample_ids = sample_ids[top_k]
            if len(sample_ids) == k:
                threshold = distances[-1]
        return distances, sample_ids

    def emit_code(self, program: Program) -> None:
        if self.params.shape == "kd":
            minima, maxima = map(np.array, zip(*self._volumes, strict=True))
            program.constant_arrays["box_minima"] = self._to_stored_codes(minima)
            program.constant_arrays["box_maxima"] = self._to_stored_codes(maxima)
        else:
            centers, radii = map(np.array, zip(*self._volumes, strict=True))
            program.constant_arrays["ball_centers"] = self._to_stored_codes(centers)
            program.add_float_array("ball_radii", radii)
        program.add_index_array("sample_ids", self._sample_ids)
        program.add_index_array("leaf_offsets", self._leaf_offsets)
        program.defines["n_leaves"] = self.n_leaves
        program.defines["reduced_alpha"] = self._space.to_reduced_distance(float(self.params.alpha))
        program.runtime_headers.append("nk_tree.h")

    def _split_leaves(self) -> None:
        """Add one level, by splitting each leaf at the median of its axis of maximum variance."""
        offsets = self._leaf_offsets
        for start, stop in pairwise(offsets):
            leaf_ids = self._sample_ids[start:stop]
            split_axis = self._codes[leaf_ids].var(axis=0).argmax()
            leaf_ids[:] = leaf_ids[np.argsort(self._codes[leaf_ids, split_axis], kind="stable")]
        midpoints = (offsets[:-1] + offsets[1:]) // 2
        self._leaf_offsets = np.sort(np.concatenate([offsets, midpoints]))
        for leaf_ids in np.split(self._sample_ids, self._leaf_offsets[1:-1]):
            self._volumes.append(self._compute_bounding_volume(self._codes[leaf_ids]))

    def _compute_bounding_volume(self, codes: Float64Array) -> tuple[NumericArray, NumericArray]:
        if self.params.shape == "kd":
            return codes.min(axis=0), codes.max(axis=0)
        mean = codes.mean(axis=0)
        center = mean.astype(np.float32) if self._space.number_type == "float32" else mean.round()
        return center, self._compute_norms(codes - center).max() / BOUND_MARGIN

    def _compute_lower_bound(self, query: NumericArray, node: int) -> float:
        if self.params.shape == "kd":
            minima, maxima = self._volumes[node - 2]
            # The device applies the margin to the reduced distance.
            margin = BOUND_MARGIN ** (0.5 if self._space.metric.p == 2 else 1)
            norm = margin * self._compute_norms(query - query.clip(minima, maxima))
        else:
            center, radius = self._volumes[node - 2]
            norm = (BOUND_MARGIN * self._compute_norms(query - center) - radius).clip(0)
        return float(self._to_distances(norm))

    def _compute_norms(self, differences: NumericArray) -> NumericArray:
        return np.linalg.norm(differences, self._space.metric.p, axis=-1)

    def _to_distances(self, norms: NumericArray) -> NumericArray:
        return norms**2 if self._space.metric.is_squared else norms

    def _to_stored_codes(self, points: NumericArray) -> NumericArray:
        return points[:, : self._space.n_stored_components].astype(self._space.number_type)
