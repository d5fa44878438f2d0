"""The graphs of an index and their calibrations, as model files and pickles store them."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import Float64Array, Int32Array, Int64Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_indices
from nearkin.kernels.graph_blocks import EDGES, GROUP_SIZE, count_block_vectors
from nearkin.kernels.graph_query import Projection
from nearkin.kernels.graph_search import GraphArrays
from nearkin.kernels.simd import TILE_SIZE
from nearkin.search.structures.graph_builder import count_consecutive_ids


@stored_class("GraphCalibration", since=3)
class StoredCalibration(NamedTuple):
    """The effort for one k, and the extent of the queries that verified it."""

    k: Annotated[int, Stored("k")]
    effort: Annotated[float, Stored("effort")]
    recall: Annotated[float, Stored("recall")]
    query_count: Annotated[int, Stored("query_count")]
    min_distance: Annotated[float, Stored("min_distance")]
    max_distance: Annotated[float, Stored("max_distance")]

    def check_consistency(self) -> None:
        """Raise ValueError for a value out of its range."""
        if not (0 < self.effort <= 1 and 0 < self.recall <= 1):
            raise ValueError(
                f"effort and recall must be in (0, 1], got {self.effort} and {self.recall}."
            )
        if self.k < 1 or self.query_count < 0:
            raise ValueError(
                f"k must be at least 1 and query_count at least 0, got {self.k} and "
                f"{self.query_count}."
            )


@stored_class("Graph", since=3)
@dataclass(frozen=True, eq=False)
class StoredGraph:
    """The graph over some rows. See `GraphArrays`."""

    blocks: Annotated[Int32Array, Stored("blocks", shape=("n_nodes", "vector_count", TILE_SIZE))]
    # Positions in the stored points.
    node_rows: Annotated[Int64Array, Stored("node_rows", shape=("n_nodes",))]
    row_count: Annotated[int, Stored("row_count")]
    entry_node: Annotated[int, Stored("entry_node")]
    center: Annotated[Float64Array, Stored("center", shape=(None,))]
    coordinate_scale: Annotated[float, Stored("coordinate_scale")]
    axes: Annotated[NDArray[np.int8], Stored("axes", shape=("pair_count", None, 2))]
    axis_scale: Annotated[float, Stored("axis_scale")]
    row_norm: Annotated[float, Stored("row_norm")]
    calibrations: Annotated[list[StoredCalibration], Stored("calibrations")]

    @property
    def vector_count(self) -> int:
        """The length of a block."""
        return count_block_vectors(self.axes.shape[1])

    @property
    def pair_count(self) -> int:
        """The number of pairs of features."""
        return -(-len(self.center) // 2)

    @property
    def row_ids(self) -> Int64Array:
        """The rows of the lowest level."""
        return self.node_rows[: self.row_count]

    def check_consistency(self) -> None:
        """Raise ValueError unless every index that the search kernel follows is in range.

        No value of the codes and their terms is unsafe.
        """
        node_count = len(self.blocks)
        axis_count = self.axes.shape[1]
        if axis_count == 0 or axis_count % GROUP_SIZE:
            raise ValueError(f"axes must have a multiple of 32 columns, got {axis_count}.")
        if not (0 < self.row_count <= node_count and 0 <= self.entry_node < node_count):
            raise ValueError(
                f"row_count and entry_node must be within the {node_count} nodes, got "
                f"{self.row_count} and {self.entry_node}."
            )
        check_indices(self.blocks[:, EDGES], "The edges in blocks", node_count, shape=None)
        if (np.diff(self.row_ids) <= 0).any():
            raise ValueError("The first row_count values of node_rows must be strictly increasing.")

    def to_arrays(self) -> GraphArrays:
        """Return the kernel's form. `blocks` is not copied, so it may stay on disk."""
        return GraphArrays(
            np.require(np.asarray(self.blocks), requirements=["C", "A"]),
            np.array(self.node_rows),
            int(self.row_count),
            int(self.entry_node),
            count_consecutive_ids(self.row_ids),
            Projection(
                np.array(self.center),
                float(self.coordinate_scale),
                np.array(self.axes, order="C"),
                float(self.axis_scale),
            ),
            float(self.row_norm),
        )


@stored_class("GraphSegments", since=3)
@dataclass(frozen=True, eq=False)
class StoredSegments:
    """The segments of an index: the position that each stops before, and its graph or None."""

    stops: Annotated[Int64Array, Stored("stops", shape=(None,))]
    graphs: Annotated[list[StoredGraph | None], Stored("graphs")]

    def check_consistency(self) -> None:
        """Raise ValueError unless the rows of each graph are in its segment."""
        starts = np.append(0, self.stops)[:-1]
        if not len(self.graphs) == len(self.stops) > 0 or (self.stops <= starts).any():
            raise ValueError(
                f"stops must be increasing, one for each of the {len(self.graphs)} graphs, got "
                f"{self.stops!s:.60}."
            )
        for start, stop, graph in zip(starts, self.stops, self.graphs, strict=True):
            if graph and not start <= graph.node_rows.min() <= graph.node_rows.max() < stop:
                raise ValueError(f"node_rows must be in the segment's range [{start}, {stop}).")
