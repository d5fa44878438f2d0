"""A subset of an index's rows, and the structures that have been built over it."""

from collections.abc import Iterable

from nearkin.core.array_types import Int64Array
from nearkin.kernels.distance import DenseRows
from nearkin.search.algorithms import Algorithm, AlgorithmParams
from nearkin.search.metrics import TransformedMetric
from nearkin.search.structures.base import IndexStructure


class Segment:
    """Builds each structure on first use. The caller holds the backend's planning lock."""

    def __init__(
        self, metric: TransformedMetric, row_ids: Int64Array, algorithm: Algorithm
    ) -> None:
        self.metric = metric
        self.row_ids = row_ids
        self.algorithm = algorithm
        self.structures: dict[type[IndexStructure], IndexStructure] = {}
        self.fitted_params: dict[type[IndexStructure], AlgorithmParams] = {}

    def get_structure[Structure: IndexStructure](
        self, structure_class: type[Structure], rows: DenseRows, n_jobs: int | None
    ) -> Structure:
        """Return the structure of this class, and build it if necessary."""
        structure = self.structures.get(structure_class)
        if structure is None:
            params = self.get_params(structure_class)
            structure = structure_class.build(
                self.metric.kernel_metric, rows, self.row_ids, params, n_jobs
            )
            self.structures[structure_class] = structure
        return structure  # type: ignore[return-value]

    def get_params(self, structure_class: type[IndexStructure]) -> AlgorithmParams | None:
        """Return the user's parameters if they are for this structure, or else its own."""
        algorithm = self.algorithm
        if (
            not isinstance(algorithm, str)
            and algorithm.algorithm_name == structure_class.algorithm_name
        ):
            return algorithm
        return self.fitted_params.get(structure_class, structure_class.default_params)

    def retain_structures(self, structure_classes: Iterable[type[IndexStructure]]) -> None:
        """Free all other structures, which were built only to estimate their cost."""
        self.structures = {cls: self.structures[cls] for cls in structure_classes}
