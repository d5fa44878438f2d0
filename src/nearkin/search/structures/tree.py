"""The k-d tree and the ball tree, which differ only in their bounding volumes."""

import copy
import math
from functools import partial
from typing import Self

import numpy as np

from nearkin.core.array_types import FloatArray, Int64Array
from nearkin.core.parallel import map_in_threads, resolve_thread_count
from nearkin.kernels.bounding_volumes import BoundingBalls, BoundingBoxes, TreeData, fit_radii
from nearkin.kernels.collectors import Collector
from nearkin.kernels.distance import (
    EUCLIDEAN_METRICS,
    NO_NORMS,
    DenseRows,
    Euclidean,
    Hamming,
    InnerProduct,
    KernelMetric,
    MinkowskiPower,
)
from nearkin.kernels.simd import LANE_COUNT
from nearkin.kernels.sort import argsort_keys
from nearkin.kernels.traversal import TraversalScratch, find_leaves, traverse_tree
from nearkin.kernels.tree import (
    LEAF,
    NODE_DTYPE,
    NodeArray,
    TreeScratch,
    build_nodes,
    compute_depths,
    fill_leaves_and_boxes,
)
from nearkin.search.algorithms import AlgorithmParams, Tree
from nearkin.search.coordinates import (
    compute_coordinate_scale,
    estimate_center_and_extent,
    sample_coordinates,
)
from nearkin.search.cost_model import (
    INFINITE_COST,
    MIN_BUILD_CYCLES,
    PROBE_QUERY_COUNT,
    Cost,
    Workload,
    estimate_term_cost,
)
from nearkin.search.steps import Step, run_steps
from nearkin.search.structures.base import IndexStructure

LEAF_SIZE = 40  # Below 64, because each row of a leaf has a bit in one mask.
MAX_UNSCALED_EXTENT = 2.0**64
MIN_ROWS_PER_THREAD = 20_000  # Below this, thread start-up costs more than it saves.
MAX_UNPROBED_FEATURES = 4  # Up to here a tree always prunes well, so its cost needs no probe.
MIN_HIGH_DIMENSIONAL_FEATURES = 32  # From here, a tree that prunes nothing in a sample is rejected.
MIN_SAMPLE_TREE_SIZE = 512
MAX_SAMPLE_TREE_SIZE = 2**14


class TreeStructure(IndexStructure):
    """The construction and the search that both trees share. It is built with bounding boxes."""

    supported_metrics = "every metric except hamming, inner_product and Minkowski powers below 1"
    is_tunable = True

    def __init__(
        self, metric: KernelMetric, rows: DenseRows, row_ids: Int64Array, n_jobs: int | None
    ) -> None:
        n_features = rows.values.shape[1]
        row_ids = row_ids.copy()
        nodes = _build_nodes_in_parallel(metric, rows, row_ids, n_jobs)
        fits_float32 = len(rows.inverse_norms) == 0 and np.can_cast(rows.values.dtype, np.float32)
        dtype = np.float32 if fits_float32 else np.float64
        # The last leaf is read in whole vectors.
        leaves = np.zeros(len(row_ids) * n_features + LANE_COUNT, dtype)
        self._padded_length = -(-n_features // LANE_COUNT) * LANE_COUNT
        corners = np.zeros((len(nodes), 2, self._padded_length), dtype)
        fill_leaves_and_boxes(metric, rows, row_ids, nodes, leaves, corners)
        coordinate_scale = _choose_coordinate_scale(metric, rows, row_ids, corners[0])
        self._tree = TreeData(
            metric, nodes, row_ids, leaves, BoundingBoxes(corners), coordinate_scale, 1.0
        )
        depths = np.zeros(len(nodes), np.int64)
        compute_depths(nodes, depths)
        self._stack_size = int(depths.max()) + 1

    @classmethod
    def supports_metric(cls, metric: KernelMetric) -> bool:
        is_quasinorm = isinstance(metric, MinkowskiPower) and metric.p < 1
        return not (is_quasinorm or isinstance(metric, Hamming | InnerProduct))

    @classmethod
    def build(
        cls,
        metric: KernelMetric,
        rows: DenseRows,
        row_ids: Int64Array,
        params: AlgorithmParams | None,
        n_jobs: int | None,
    ) -> Self:
        return cls(metric, rows, row_ids, n_jobs)

    def search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> tuple[int, int]:
        """Search, and return the total numbers of volumes and rows examined."""
        return run_steps(self.bind_search(rows, queries, collector))

    def bind_search(self, rows: DenseRows, queries: DenseRows, collector: Collector) -> list[Step]:
        nodes = self._tree.nodes
        n_queries = len(queries.values)
        if n_queries > max(64, len(nodes) // 16):
            # In leaf order, consecutive queries find their leaves in the cache.
            leaf_indices = np.zeros(n_queries, np.int64)
            find_leaves(nodes, queries.values, leaf_indices)
            order, _ = argsort_keys(leaf_indices, len(nodes))
        else:
            order = np.arange(n_queries)
        scratch = TraversalScratch(
            self._allocate_row(),
            np.empty(self._stack_size, np.int64),
            np.empty(self._stack_size),
            np.empty(LEAF_SIZE + LANE_COUNT),
        )
        return [partial(traverse_tree, self._tree, rows, queries, order, collector, scratch)]

    def set_effort(self, effort: float) -> Self:
        """Return a copy that prunes with `alpha = 1 / effort`."""
        structure = copy.copy(self)
        structure._tree = self._tree._replace(pruning_factor=float(effort))
        return structure

    def _allocate_row(self) -> DenseRows:
        return DenseRows(np.zeros((1, self._padded_length)), NO_NORMS)


class KDTreeStructure(TreeStructure):
    """A tree with a bounding box fitted to each node."""

    algorithm_name = "kd_tree"
    default_params = Tree()

    @classmethod
    def estimate_cost(cls, workload: Workload, max_cycles: float) -> Cost:
        n_samples = workload.n_samples
        n_features = workload.n_features
        build_cycles = (
            0 if workload.is_built(cls) else _estimate_build_cycles(n_samples, n_features)
        )
        if build_cycles > max_cycles:
            return INFINITE_COST
        if n_features <= MAX_UNPROBED_FEATURES:
            row_count = min(n_samples / 3, 12 * n_features**2)
            return Cost(build_cycles, _estimate_traversal_cycles(workload, 2, row_count))
        # The fewer the features, the likelier a tree is to win, and the more a probe may cost.
        probe_budget = max_cycles * max(0.03, min(0.3, 3 / n_features))
        full_probe_budget = probe_budget / (1 if n_samples < MAX_SAMPLE_TREE_SIZE else 10)
        if build_cycles and _estimate_probe_cycles(workload, n_samples) > full_probe_budget:
            sample_size = min(n_samples // 8, MAX_SAMPLE_TREE_SIZE)
            while (
                sample_size >= MIN_SAMPLE_TREE_SIZE
                and _estimate_probe_cycles(workload, sample_size) > probe_budget
            ):
                sample_size //= 2
            if sample_size < MIN_SAMPLE_TREE_SIZE:
                return INFINITE_COST
            cost = Cost(
                build_cycles, cls._extrapolate_query_cycles(workload, n_samples // sample_size)
            )
            if cost.compute_total(workload.query_count) > 1.3 * max_cycles:
                return cost
        query_cycles, _ = workload.get_structure(cls)._run_probe(workload)
        return Cost(0, query_cycles)

    @classmethod
    def _extrapolate_query_cycles(cls, workload: Workload, stride: int) -> float:
        """Fit a power law in the row count to trees over every `stride`-th row, and an eighth."""
        small_ids = workload.row_ids[:: 8 * stride]
        small_cycles, row_count = cls(workload.metric, workload.rows, small_ids, 1)._run_probe(
            workload
        )
        is_unpruned = row_count > max(0.9 * len(small_ids), 200)
        if workload.n_features >= MIN_HIGH_DIMENSIONAL_FEATURES and is_unpruned:
            return math.inf
        large_ids = workload.row_ids[::stride]
        large_cycles, _ = cls(workload.metric, workload.rows, large_ids, 1)._run_probe(workload)
        exponent = min(max(math.log(large_cycles / small_cycles, 8), 0), 1)
        return large_cycles * stride**exponent

    def _run_probe(self, workload: Workload) -> tuple[float, float]:
        """Return the mean cycles of a few queries, and the mean number of examined rows."""
        queries, collector = workload.create_probe()
        volume_count, row_count = self.search(workload.rows, queries, collector)
        n_queries = len(queries.values)
        cycles = _estimate_traversal_cycles(workload, volume_count, row_count)
        return cycles / n_queries, row_count / n_queries


class BallTreeStructure(TreeStructure):
    """The same tree, with a ball around the center of each box."""

    algorithm_name = "ball_tree"
    default_params = Tree(shape="ball")

    def __init__(
        self, metric: KernelMetric, rows: DenseRows, row_ids: Int64Array, n_jobs: int | None
    ) -> None:
        super().__init__(metric, rows, row_ids, n_jobs)
        boxes = self._tree.volumes
        assert isinstance(boxes, BoundingBoxes)
        centers = DenseRows((boxes.corners.astype(np.float64) / 2).sum(axis=1), NO_NORMS)
        norm = Euclidean() if isinstance(metric, EUCLIDEAN_METRICS) else metric
        balls = BoundingBalls(norm, centers, np.zeros(len(boxes.corners)))
        self._tree = self._tree._replace(volumes=balls)
        fit_radii(balls, self._tree, rows, self._allocate_row())

    @classmethod
    def estimate_cost(cls, workload: Workload, max_cycles: float) -> Cost:
        return INFINITE_COST  # Boxes nearly always prune more.


def _estimate_build_cycles(n_samples: int, n_features: int) -> float:
    depth = math.log2(n_samples / 32 + 1)
    return MIN_BUILD_CYCLES + n_samples * (depth * (6 + n_features / 8) + 8 * n_features)


def _estimate_traversal_cycles(workload: Workload, volume_count: float, row_count: float) -> float:
    term_cycles = workload.n_features * estimate_term_cost(workload.metric)
    return volume_count * (90 + term_cycles) + row_count * (1.5 + 0.5 * term_cycles)


def _estimate_probe_cycles(workload: Workload, tree_size: int) -> float:
    """Estimate the cycles to build a tree of `tree_size` rows and probe it, with no pruning."""
    traversal_cycles = _estimate_traversal_cycles(workload, tree_size / 32, tree_size)
    return (
        _estimate_build_cycles(tree_size, workload.n_features)
        + PROBE_QUERY_COUNT * traversal_cycles
    )


def _choose_coordinate_scale(
    metric: KernelMetric, rows: DenseRows, row_ids: Int64Array, root_box: FloatArray
) -> float:
    """Return a factor that brings typical differences near 1. Squares need one only at extremes."""
    root_extent = max(high - low for low, high in zip(*root_box.tolist(), strict=True))
    is_moderate = 1 / MAX_UNSCALED_EXTENT < root_extent < MAX_UNSCALED_EXTENT
    if is_moderate and not isinstance(metric, MinkowskiPower):
        return 1.0
    _, extent = estimate_center_and_extent(sample_coordinates(rows, row_ids, 15).values)
    return compute_coordinate_scale(extent)


def _build_subtree(
    metric: KernelMetric, rows: DenseRows, row_ids: Int64Array, root: NodeArray, leaf_size: int
) -> NodeArray:
    """Return the nodes under the record `root`, and reorder its range of `row_ids`."""
    size = int(root["stop"] - root["start"])
    nodes = np.empty(2 * size, NODE_DTYPE)  # An upper bound. Unwritten pages cost nothing.
    nodes[0] = root
    scratch = TreeScratch(
        np.empty(size, np.int64), np.empty((2, rows.values.shape[1])), np.empty(64, np.int64)
    )
    node_count = build_nodes(metric, rows, row_ids, nodes, leaf_size, scratch)
    return nodes[:node_count].copy()


def _build_nodes_in_parallel(
    metric: KernelMetric, rows: DenseRows, row_ids: Int64Array, n_jobs: int | None
) -> NodeArray:
    """Build the top levels, then the subtrees under their leaves on threads, and join them."""
    n_samples = len(row_ids)
    root = np.array((0, 0, n_samples, LEAF, 0), NODE_DTYPE)
    thread_count = 1
    if n_samples >= 2 * MIN_ROWS_PER_THREAD:
        thread_count = min(resolve_thread_count(n_jobs), n_samples // MIN_ROWS_PER_THREAD)
    if thread_count == 1:
        return _build_subtree(metric, rows, row_ids, root, LEAF_SIZE)
    top_nodes = _build_subtree(
        metric, rows, row_ids, root, math.ceil(0.8 * n_samples / thread_count)
    )
    leaf_indices = np.flatnonzero(top_nodes["left"] == LEAF)
    leaf_sizes = top_nodes["stop"][leaf_indices] - top_nodes["start"][leaf_indices]
    root_indices = leaf_indices[np.argsort(-leaf_sizes)].tolist()  # Largest first, for balance.
    subtrees = map_in_threads(
        lambda node_index: _build_subtree(metric, rows, row_ids, top_nodes[node_index], LEAF_SIZE),
        root_indices,
        thread_count,
    )
    node_count = len(top_nodes)
    for node_index, subtree in zip(root_indices, subtrees, strict=True):
        subtree["left"][subtree["left"] != LEAF] += node_count - 1
        top_nodes[node_index] = subtree[0]
        node_count += len(subtree) - 1
    return np.concatenate([top_nodes, *(subtree[1:] for subtree in subtrees)])
