"""The parameters that `KNNN` and its classifiers share with the `knnn` package."""

from numbers import Integral, Real
from typing import ClassVar

from nearkin.estimators.base import Estimator, FittedState
from nearkin.estimators.sklearn_compat import (
    N_JOBS,
    POSITIVE_INTEGER,
    RECALL,
    Interval,
    Options,
    ParameterConstraints,
    StrOptions,
)


class KNNNBase[StateT: FittedState](Estimator[StateT]):
    """Base of the k-NNN estimators. `KNNN` documents the parameters."""

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "number_of_neighbors": POSITIVE_INTEGER,
        "number_of_neighbors_of_neighbors": [Interval(Integral, 2, None, closed="left")],
        "set_size": [*POSITIVE_INTEGER, Options(Integral, {-1})],
        "distance_function": [StrOptions({"cosine", "euclidean"})],
        "p": [Options(Real, {1, 2})],
        "batch_size": POSITIVE_INTEGER,
        "recall": RECALL,
        "n_jobs": N_JOBS,
    }

    def __init__(
        self,
        number_of_neighbors: int = 3,
        number_of_neighbors_of_neighbors: int = 25,
        set_size: int = 5,
        distance_function: str = "cosine",
        p: float = 2,
        batch_size: int = 256,
        *,
        recall: float = 1.0,
        n_jobs: int | None = None,
    ) -> None:
        self.number_of_neighbors = number_of_neighbors
        self.number_of_neighbors_of_neighbors = number_of_neighbors_of_neighbors
        self.set_size = set_size
        self.distance_function = distance_function
        self.p = p
        self.batch_size = batch_size
        self.recall = recall
        self.n_jobs = n_jobs
