"""Search and k-NN estimators on a Dask cluster, with the results of a single machine."""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        'nearkin.distributed requires Dask. In a clone of nearkin: pip install ".[distributed]"'
    ) from error

from nearkin.distributed.estimators import ShardedClassifier, ShardedDetector, ShardedRegressor
from nearkin.distributed.index import ShardedIndex
from nearkin.distributed.inference import spread

__all__ = ["ShardedClassifier", "ShardedDetector", "ShardedIndex", "ShardedRegressor", "spread"]
