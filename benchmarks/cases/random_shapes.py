"""Index construction and queries on randomly drawn problems, to avoid selection bias."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from benchmarks.case import Case, Config, Workload
from benchmarks.exact_search import build_search_workload
from benchmarks.synthetic import generate_clusters, generate_gaussian
from nearkin import Index

PROBLEM_COUNT = 60
PARAMETER_VALUES = {
    "n_samples": (100, 1000, 10_000, 100_000, 1_000_000),
    "n_features": (2, 4, 7, 15, 30, 80, 250, 1000),
    "n_queries": (1, 30, 1000, 10_000),
    "k": (1, 10, 200),
    "input_type": ("float32", "float64", "frame"),
    "metric": ("euclidean",) * 4 + ("cosine", "manhattan"),
    "distribution": ("gaussian", "clustered"),
}


@dataclass(frozen=True, order=True)
class Problem:
    n_samples: int
    n_features: int
    n_queries: int
    k: int
    input_type: str
    metric: str
    distribution: str

    def __str__(self) -> str:
        return (
            f"{self.n_samples:,} x {self.n_features}, {self.n_queries:,} q, k={self.k} "
            f"{self.input_type} {self.metric:.3} {self.distribution:.5}"
        )

    def is_feasible(self) -> bool:
        """Return whether `k` is valid and the slowest peer finishes within seconds."""
        if self.metric != "euclidean":
            max_operations = 1e9
        elif self.n_features < 8:  # Every peer uses a tree.
            max_operations = 1e12
        else:
            max_operations = 2e10
        return (
            self.k < self.n_samples
            and self.n_samples * self.n_features <= 3e7
            and self.n_samples * self.n_queries * (self.n_features + 40) <= max_operations
        )


def build_workload(problem: Problem, thread_count: int) -> Workload:
    shape = (problem.n_samples + problem.n_queries, problem.n_features)
    if problem.distribution == "gaussian":
        X = generate_gaussian(*shape)
    else:
        X = generate_clusters(*shape, n_clusters=10, rank=min(problem.n_features, 5))
    X = X.astype("float64" if problem.input_type == "frame" else problem.input_type)
    workload = build_search_workload(X, problem.n_queries, thread_count, problem.k, problem.metric)
    if problem.input_type != "frame":
        return workload

    # The peers still receive arrays, since most of them do not accept data frames.
    points = pd.DataFrame(X[problem.n_queries :])
    queries = pd.DataFrame(X[: problem.n_queries])
    return replace(
        workload,
        run=lambda: Index(points, problem.metric, n_jobs=thread_count).search(queries, problem.k),
    )


def generate_cases(config: Config) -> Iterator[Case]:
    rng = random.Random(2027)
    problems = set()
    while len(problems) < PROBLEM_COUNT:
        problem = Problem(**{name: rng.choice(values) for name, values in PARAMETER_VALUES.items()})
        if problem.is_feasible():
            problems.add(problem)
    for problem in sorted(problems):
        yield Case(str(problem), partial(build_workload, problem, config.thread_count))
