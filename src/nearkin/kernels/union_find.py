"""A disjoint-set forest, for connected components."""

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.jit import inline, kernel


@inline
def _find_root(parents: NDArray[np.int64], item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]  # Path halving.
        item = parents[item]
    return item


@kernel
def _union_pairs(
    parents: NDArray[np.int64], sources: NDArray[np.int64], targets: NDArray[np.int64]
) -> None:
    for edge in range(len(sources)):
        source_root = _find_root(parents, sources[edge])
        target_root = _find_root(parents, targets[edge])
        parents[max(source_root, target_root)] = min(source_root, target_root)


@kernel
def _replace_with_roots(parents: NDArray[np.int64], items: NDArray[np.int64]) -> None:
    for index in range(len(items)):
        items[index] = _find_root(parents, items[index])


class DisjointSet:
    """A partition of `range(item_count)`. The root of each set is its lowest item."""

    def __init__(self, item_count: int) -> None:
        self._parents = np.arange(item_count, dtype=np.int64)

    def union_pairs(self, sources: NDArray[np.int64], targets: NDArray[np.int64]) -> None:
        """Merge the set of each source with that of the corresponding target."""
        _union_pairs(self._parents, sources.ravel(), targets.ravel())

    def find_roots(self, items: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the root of each item's set, shape (n_items,)."""
        roots = items.astype(np.int64)
        _replace_with_roots(self._parents, roots)
        return roots
