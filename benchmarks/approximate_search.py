"""Throughput at recall 0.95 on real embeddings, against SymphonyQG and FAISS. One thread.

nearkin is given `recall=0.95`. Each peer gets the narrowest search that reaches 0.95 on the timed
queries themselves. The methods take turns, and each reports its fastest round.
"""

import argparse
import bisect
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray
from rabitqlib import SymqgIndex
from threadpoolctl import threadpool_limits

from benchmarks.timing import measure_function, time_run
from nearkin import Index

RECALL = 0.95
N_QUERIES = 2000
N_SINGLE_QUERIES = 1000
ROUND_COUNT = 3
SEARCH_WIDTHS = np.unique(np.geomspace(1, 1024, 142).round().astype(int)).tolist()  # 5% apart.

type Search = Callable[[NDArray], NDArray]  # From queries to neighbor indices.


class BuildCost(NamedTuple):
    build_seconds: float  # Of processor time.
    build_megabytes: float  # The peak, with the index's copy of the rows.


@dataclass(frozen=True)
class Peer:
    build: Callable[[NDArray], Any]
    save: Callable[[Any, str], None]
    load: Callable[[str], Any]
    bind_search: Callable[[Any, int, int], Search]  # Takes the index, k and the search width.


def build_symphony(points: NDArray) -> SymqgIndex:
    index = SymqgIndex(points.shape[1], seed=0)
    index.add(points, num_threads=1)
    return index


def build_hnsw(points: NDArray) -> faiss.Index:
    index = faiss.IndexHNSWFlat(points.shape[1], 16)
    index.add(points)
    return index


def build_ivf_pq(points: NDArray) -> faiss.Index:
    n_samples, n_features = points.shape
    n_lists = int(n_samples**0.5)
    index = faiss.index_factory(n_features, f"IVF{n_lists},PQ{n_features // 2}x4fs,RFlat")
    index.train(points[:: n_lists // 50])
    index.add(points)
    return index


def bind_symphony(index: SymqgIndex, k: int, ef: int) -> Search:
    return lambda queries: index.search(queries, k, ef)[0]


def bind_hnsw(index: faiss.Index, k: int, ef: int) -> Search:
    index.hnsw.efSearch = ef
    return lambda queries: index.search(queries, k)[1]


def bind_ivf_pq(index: faiss.Index, k: int, n_probes: int) -> Search:
    faiss.extract_index_ivf(index).nprobe = n_probes
    index.k_factor = 2 + 30 / k
    return lambda queries: index.search(queries, k)[1]


def bind_nearkin(index: Index, k: int) -> Search:
    return lambda queries: index.search(queries, k).indices


PEERS = {
    "SymphonyQG": Peer(build_symphony, SymqgIndex.save, SymqgIndex.load, bind_symphony),
    "FAISS HNSW": Peer(build_hnsw, faiss.write_index, faiss.read_index, bind_hnsw),
    "FAISS IVF-PQ": Peer(build_ivf_pq, faiss.write_index, faiss.read_index, bind_ivf_pq),
}
ALGORITHMS = {"nearkin graph": "graph", "nearkin IVF": "ivf"}


class Problem:
    """The rows and queries of one file, and their exact distances."""

    def __init__(self, path: Path, max_k: int) -> None:
        self.name = path.stem
        with np.load(path) as arrays:
            self.points = arrays["points"]
            self.queries = arrays["queries"][:N_QUERIES]
        self._distances = Index(self.points).search(self.queries, max_k).distances

    def compute_recall(self, search: Search) -> float:
        """Count any row within the exact k-th distance, so that ties are not errors."""
        recalls = [
            np.mean(np.linalg.norm(self.points[row_ids] - query, axis=1) <= max_distance)
            for query, row_ids, exact in zip(
                self.queries, search(self.queries), self._distances, strict=True
            )
            for max_distance in [exact[len(row_ids) - 1] * (1 + 1e-6)]
        ]
        return float(np.mean(recalls))


def measure_build(build: Callable[[], Any]) -> tuple[Any, BuildCost]:
    def build_index() -> tuple[Any, float]:
        start = time.process_time()
        return build(), time.process_time() - start

    measurement = measure_function(build_index, thread_count=1, warm_up=False)
    index, seconds = measurement.result
    return index, BuildCost(seconds, measurement.megabytes)


def build_nearkin(points: NDArray, algorithm: str, k: int) -> Index:
    index = Index(points, algorithm=algorithm, recall=RECALL, n_jobs=1)
    index.search(points[:1], k)  # The first search builds the structure and calibrates it.
    return index


def prepare_peer(
    method: str, problem: Problem, ks: Sequence[int], cache_directory: Path
) -> tuple[Any, BuildCost, dict[str, int]]:
    """Return a peer's index, the cost of its build, and its search width for each k."""
    peer = PEERS[method]
    index_path = cache_directory / f"{problem.name} {method}.index"
    record_path = index_path.with_suffix(".json")
    if record_path.exists():
        cost, widths = json.loads(record_path.read_text())
    else:
        index, cost = measure_build(partial(peer.build, problem.points))
        peer.save(index, str(index_path))
        widths = {}
    index = peer.load(str(index_path))

    def is_sufficient(k: int, width: int) -> bool:
        return problem.compute_recall(peer.bind_search(index, k, width)) >= RECALL

    for k in ks:
        if str(k) not in widths:
            position = bisect.bisect_left(SEARCH_WIDTHS[:-1], True, key=partial(is_sufficient, k))
            widths[str(k)] = SEARCH_WIDTHS[position]
    record_path.write_text(json.dumps([cost, widths]))
    return index, BuildCost(*cost), widths


def search_one_at_a_time(search: Search, queries: NDArray) -> None:
    for query in queries[:N_SINGLE_QUERIES, None]:
        search(query)


def measure_problem(
    problem: Problem, methods: list[str], ks: list[int], cache_directory: Path
) -> pd.DataFrame:
    peers = {m: prepare_peer(m, problem, ks, cache_directory) for m in methods if m in PEERS}
    indexes = {}
    for method in [method for method in methods if method in ALGORITHMS]:
        build_nearkin(problem.points[:20_000], ALGORITHMS[method], ks[0])  # Loads the kernels.
        build = partial(build_nearkin, problem.points, ALGORITHMS[method], ks[0])
        indexes[method] = measure_build(build)
    costs = {method: built[1] for method, built in (indexes | peers).items()}
    records = []
    for k in ks:
        searches = {method: bind_nearkin(index, k) for method, (index, _) in indexes.items()} | {
            method: PEERS[method].bind_search(index, k, widths[str(k)])
            for method, (index, _, widths) in peers.items()
        }
        recalls = {method: problem.compute_recall(search) for method, search in searches.items()}
        records += [
            {
                "data": problem.name,
                "k": k,
                "method": method,
                "recall": recalls[method],
                "measured_recall": indexes[method][0].measured_recall
                if method in indexes
                else None,
                "batch": N_QUERIES / time_run(partial(search, problem.queries)),
                "single": N_SINGLE_QUERIES
                / time_run(partial(search_one_at_a_time, search, problem.queries)),
                **costs[method]._asdict(),
            }
            for _ in range(ROUND_COUNT)
            for method, search in searches.items()
        ]
    return pd.DataFrame(records).groupby(["data", "k", "method"], sort=False).max()


def plot_throughput(table: pd.DataFrame, path: Path) -> None:
    cases = table.groupby(["data", "k"], sort=False)
    n_columns = table.index.get_level_values("k").nunique()
    n_rows = cases.ngroups // n_columns
    figure = Figure(figsize=(5.5 * n_columns, 2.8 * n_rows + 0.4), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False)
    for ((name, k), case), ax in zip(cases, axes.flat, strict=True):
        positions = np.arange(len(case))
        for column, label, offset in (
            ("batch", "in a batch", -0.2),
            ("single", "one at a time", 0.2),
        ):
            bars = ax.barh(positions + offset, case[column], height=0.4, label=label)
            ax.bar_label(
                bars, fmt=lambda qps: f"{round(qps, -2):,.0f}", padding=2, fontsize="small"
            )
        ax.set_yticks(positions, case.index.get_level_values("method"))
        ax.set(title=f"{name.replace('_', ' ')}, k = {k}", xlabel="queries per second")
        ax.margins(x=0.15)
        ax.invert_yaxis()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.approximate_search", description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["image_patches", "sentences"])
    parser.add_argument(
        "--embeddings", type=Path, required=True, help="output of benchmarks.make_embeddings"
    )
    methods = [*ALGORITHMS, *PEERS]
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("-k", nargs="+", type=int, default=[10, 100], dest="ks")
    parser.add_argument("--cache", type=Path, help="directory that keeps the peers' indexes")
    parser.add_argument("--plot", type=Path, help="image file to write")
    options = parser.parse_args()

    tables = []
    with threadpool_limits(1), tempfile.TemporaryDirectory() as temporary_directory:
        cache_directory = options.cache or Path(temporary_directory)
        cache_directory.mkdir(exist_ok=True)
        for name in options.datasets:
            problem = Problem(options.embeddings / f"{name}.npz", max(options.ks))
            tables.append(measure_problem(problem, options.methods, options.ks, cache_directory))
            print(tables[-1].round(3).to_string(), flush=True)
    if options.plot:
        plot_throughput(pd.concat(tables), options.plot)


if __name__ == "__main__":
    main()
