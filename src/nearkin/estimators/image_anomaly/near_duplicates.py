"""Grouping of the images that show the same scene, such as several photographs of one part.

An image that is scored against its own near duplicate looks more normal than any future one.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nearkin.core.array_types import Float32Array, Int64Array
from nearkin.preprocessing.pretrained.sketch import sketch_features
from nearkin.search.index import Index

DESCRIPTOR_GRID_SIZE = 4
DESCRIPTOR_LENGTH = 512

# These are distances between descriptors, which have unit length.
_COPY_DISTANCE = 1e-3
_MAX_SAME_PRODUCT_DISTANCE = 0.7
_MIXED_PRODUCT_RADIUS = 0.2

# An image's near duplicates are this much closer than its next neighbor. A large cluster needs more
# evidence, because it may be a variant of the product.
_SMALL_GROUP_RATIO = 0.85
_LARGE_GROUP_RATIO = 0.4
_MAX_GROUP_SIZE = 64


class ImageGroups(NamedTuple):
    """The group id of each image, and the one image of each group that calibrates the scores."""

    group_ids: Int64Array
    representatives: Int64Array


def compute_descriptor(patches: Float32Array) -> Float32Array:
    """Summarize `patches`, shape (n_rows, n_columns, n_features), tolerating small shifts."""
    cells = patches
    for axis in (0, 1):
        starts = np.arange(DESCRIPTOR_GRID_SIZE) * cells.shape[axis] // DESCRIPTOR_GRID_SIZE
        cells = np.add.reduceat(cells, starts, axis=axis)
    descriptor = sketch_features(cells.ravel(), DESCRIPTOR_LENGTH)
    return descriptor / np.linalg.norm(descriptor)


def group_near_duplicates(descriptors: Float32Array, n_jobs: int | None) -> ImageGroups:
    """Group the images whose `descriptors` are much closer than those of their other neighbors."""
    image_count = len(descriptors)
    if image_count == 1:
        return ImageGroups(np.zeros(1, np.int64), np.zeros(1, np.int64))
    # Among few images, a group may be a third of them.
    small_size = min(max(image_count // 8, min(image_count // 3, 10), 1), _MAX_GROUP_SIZE)
    large_size = min(max(image_count // 4, small_size), _MAX_GROUP_SIZE)
    distances, indices = Index(descriptors, n_jobs=n_jobs).search(None, large_size)
    inner = distances[:, :-1]
    outer = distances[:, 1:]
    is_small = np.arange(2, large_size + 1) <= small_size
    is_gap = inner <= np.where(is_small, _SMALL_GROUP_RATIO, _LARGE_GROUP_RATIO) * outer
    is_gap &= (outer <= _MAX_SAME_PRODUCT_DISTANCE) | (inner <= _MIXED_PRODUCT_RADIUS)
    radii = inner.max(axis=1, where=is_gap, initial=_COPY_DISTANCE)
    is_linked = distances <= np.minimum(radii[:, None], radii[indices])
    edges = is_linked[is_linked], (np.nonzero(is_linked)[0], indices[is_linked])
    _, group_ids = connected_components(coo_array(edges, (image_count,) * 2), directed=False)
    return _split_chains(group_ids, descriptors, 2 * large_size)


def _split_chains(group_ids: Int64Array, descriptors: Float32Array, max_size: int) -> ImageGroups:
    """Split each group above `max_size`, such as a video's frames, into consecutive blocks."""
    order = np.argsort(group_ids, stable=True)
    block_ids = np.empty(len(group_ids), np.int64)
    representatives: list[int] = []
    for members in np.split(order, np.flatnonzero(np.diff(group_ids[order])) + 1):
        diameter = np.linalg.norm(descriptors[members] - descriptors[members[0]], axis=1).max()
        is_chain = len(members) > max_size and diameter > _COPY_DISTANCE
        for block in np.array_split(members, -(-len(members) // max_size) if is_chain else 1):
            block_ids[block] = len(representatives)
            # A coreset retains the patches of a group's first image. The middle of a chain's block
            # is the farthest from the other blocks.
            representatives.append(block[len(block) // 2 if is_chain else 0])
    return ImageGroups(block_ids, np.array(representatives))
