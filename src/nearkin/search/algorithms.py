"""The parameter objects that users pass as `algorithm`."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Annotated

from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored


class AlgorithmParams:
    """Base of the parameters of an index structure."""

    @property
    def algorithm_name(self) -> str:
        """The `algorithm_name` of the `IndexStructure` that takes these parameters."""
        raise NotImplementedError

    @property
    def effort(self) -> float:
        """Below 1, the argument of `IndexStructure.set_effort` for top-k searches."""
        return 1.0


type Algorithm = str | AlgorithmParams


@stored_class("Tree")
@dataclass(frozen=True)
class Tree(AlgorithmParams):
    """The parameters of a k-d tree or a ball tree, for `algorithm`.

    Parameters
    ----------
    alpha : float, default=1.0
        Above 1, the search is approximate: it prunes a node that is farther than the current k-th
        distance divided by `alpha`. No neighbor is then more than `alpha` times as far as the true
        neighbor of its rank.
    shape : {"kd", "ball"}, default="kd"
        The bounding volume of a node: a box or a ball.

    Examples
    --------
    >>> from nearkin import Index, Tree
    >>> Index([[0.0], [1.0], [5.0]], algorithm=Tree(alpha=2)).search([[4.0]], k=1).indices
    array([[2]])
    """

    alpha: Annotated[float, Stored("alpha")] = 1.0
    shape: Annotated[str, Stored("shape")] = "kd"

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and 1 <= self.alpha < math.inf):
            raise ValueError(f"alpha must be a finite number of 1 or more, got {self.alpha!r}.")
        if self.shape not in ("kd", "ball"):
            raise ValueError(f"shape must be 'kd' or 'ball', got {self.shape!r}.")

    @property
    def algorithm_name(self) -> str:
        """The name of the structure: "kd_tree" or "ball_tree"."""
        return f"{self.shape}_tree"

    @property
    def effort(self) -> float:
        """The factor on the k-th distance when a node is tested: `1 / alpha`."""
        return 1 / self.alpha


@stored_class("LSH")
@dataclass(frozen=True)
class LSH(AlgorithmParams):
    """The parameters of locality-sensitive hashing, for `algorithm`.

    The search is approximate, and supports the Euclidean and cosine families of metrics.

    Parameters
    ----------
    budget : int, default=2000
        A query stops after this many distance evaluations, once it has k neighbors.
    epsilon : float, default=0.0
        A query also stops once it has k neighbors within this distance.
    tables : int, default=12
        The number of hash tables, from 1 to 256.

    Examples
    --------
    >>> from nearkin import LSH, Index
    >>> Index([[0.0], [1.0], [5.0]], algorithm=LSH(budget=100)).search([[4.0]], k=1).indices
    array([[2]])
    """

    budget: Annotated[int, Stored("budget")] = 2000
    epsilon: Annotated[float, Stored("epsilon")] = 0.0
    tables: Annotated[int, Stored("tables")] = 12

    def __post_init__(self) -> None:
        if not (isinstance(self.budget, Integral) and self.budget >= 1):
            raise ValueError(f"budget must be an integer of 1 or more, got {self.budget!r}.")
        if not (isinstance(self.epsilon, Real) and self.epsilon >= 0):
            raise ValueError(f"epsilon must be a distance of 0 or more, got {self.epsilon!r}.")
        if not (isinstance(self.tables, Integral) and 1 <= self.tables <= 256):
            raise ValueError(f"tables must be an integer from 1 to 256, got {self.tables!r}.")

    @property
    def algorithm_name(self) -> str:
        """The name of the structure: "lsh"."""
        return "lsh"
