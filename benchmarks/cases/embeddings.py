"""Index construction and exact search of real image and text embeddings, k = 10."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.case import Case, Config, Workload
from benchmarks.exact_search import build_search_workload

MAX_QUERY_COUNTS = 2000, 10_000


def generate_cases(config: Config) -> Iterator[Case]:
    def build_workload(path: Path, max_query_count: int) -> Workload:
        with np.load(path) as arrays:
            queries = arrays["queries"][:max_query_count]
            X = np.concatenate([queries, arrays["points"]])
        return build_search_workload(X, len(queries), config.thread_count)

    if config.embeddings_directory:
        for path in sorted(config.embeddings_directory.glob("*.npz")):
            for count in MAX_QUERY_COUNTS:
                name = f"{path.stem}, up to {count:,} queries"
                yield Case(name, partial(build_workload, path, count))
