"""Detection of Dask collections whose row order differs between computations.

Dask plans each computation separately, and the partitioning of a shuffle's input depends on the
selected columns. So `merged[columns]` and `merged["y"]` list the same rows in different orders.
"""

# Arrays do not need pandas.
__lazy_modules__ = [
    "dask.dataframe.dask_expr",
    "dask.dataframe.dask_expr._expr",
    "dask.dataframe.dask_expr._merge",
    "dask.dataframe.dask_expr._shuffle",
    "dask.dataframe.dask_expr.io",
]

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import dask
import dask.array as da
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Expr, MapPartitions, Sample, Split
from dask.dataframe.dask_expr._merge import BroadcastJoin, HashJoinP2P
from dask.dataframe.dask_expr._shuffle import ShuffleBase, SortIndexBlockwise, SortValuesBlockwise
from dask.dataframe.dask_expr.io import FromGraph
from dask.highlevelgraph import MaterializedLayer
from dask.task_spec import Alias
from dask.typing import Key
from distributed import Client, Future, Scheduler, futures_of, wait

if TYPE_CHECKING:
    from pandas import DataFrame

_SHUFFLE_TASK_NAME = re.compile(r"(hashjoinp2p|broadcastjoin|(p2p|task|simple|disk)shuffle)-")
_SHUFFLE = "a shuffle (such as a merge, groupby, drop_duplicates or a sort with ties)"
_REMEDY = "Call frame = frame.persist() after the shuffle, and select every input from that frame"


def check_row_order(client: Client, rows: object, name: str) -> None:
    """Raise ValueError unless results can be matched with the positions of `rows`."""
    if not _has_defined_order(client, rows):
        raise ValueError(
            f"The rows of {name} come from {_SHUFFLE}, so their order differs between "
            f"computations, and results could not be matched with them. {_REMEDY}."
        )


def requires_joint_computation(client: Client, inputs: Mapping[str, object]) -> bool:
    """Return whether the rows of `inputs` correspond only if they are computed in one graph.

    Raise ValueError if not even that makes them correspond.
    """
    shuffles = [_find_shuffles(rows) for rows in inputs.values()]
    if all(shuffles) and all(names == shuffles[0] for names in shuffles):
        return True
    has_undefined_order = any(shuffles) and not all(
        _has_defined_order(client, rows) for rows in inputs.values()
    )
    if has_undefined_order or _has_separately_persisted_shuffles(client, inputs.values()):
        raise ValueError(
            f"{' and '.join(inputs)} do not come from one computation of {_SHUFFLE}, so their "
            f"rows may be in different orders. {_REMEDY}. Convert to arrays only after that."
        )
    return len(inputs) > 1 and bool(set.intersection(*map(_find_random_steps, inputs.values())))


def _is_frame(rows: object) -> bool:
    return (
        dask.is_dask_collection(rows) and not isinstance(rows, da.Array) and hasattr(rows, "expr")
    )


def _lower_frame(frame: object) -> Expr:
    """Return the physical plan without optimization, as `to_delayed(False)` computes it."""
    return cast(Any, frame).expr.lower_completely()


def _iter_row_sources(root: Expr, is_boundary: Callable[[Expr], bool]) -> Iterator[Expr]:
    """Yield the steps that supply the rows of `root`, up to and including the boundaries."""
    stack = [root]
    visited_names = set()
    while stack:
        step = stack.pop()
        if step._name in visited_names:
            continue
        visited_names.add(step._name)
        yield step
        if is_boundary(step):
            continue
        sources = step.dependencies()
        if isinstance(step, Blockwise):  # A broadcast mean or lookup table does not order the rows.
            sources = [source for source in sources if not step._broadcast_dep(source)] or sources
        stack += sources


def _get_shuffle_names(step: Expr) -> set[str]:
    if isinstance(step, ShuffleBase | HashJoinP2P | BroadcastJoin):
        return {step._name}
    return _find_graph_shuffles(step.operand("layer")) if isinstance(step, FromGraph) else set()


def _find_graph_shuffles(graph: Mapping[Key, object]) -> set[str]:
    """Skip a persisted shuffle, whose keys remain as futures and aliases of them."""
    return _select_shuffle_names(
        key for key, task in graph.items() if not isinstance(task, Future | Alias)
    )


def _select_shuffle_names(keys: Iterable[Key]) -> set[str]:
    task_names = {str(key[0]) for key in keys if isinstance(key, tuple)}
    return set(filter(_SHUFFLE_TASK_NAME.match, task_names))


def _find_shuffles(rows: object) -> set[str]:
    """Return the names of the pending shuffles that determine the order of `rows`."""
    if isinstance(rows, da.Array):  # One that was converted from a frame holds the frame's tasks.
        layers = [
            layer for layer in rows.dask.layers.values() if isinstance(layer, MaterializedLayer)
        ]
        return set().union(*map(_find_graph_shuffles, layers))
    if not _is_frame(rows):
        return set()
    steps = _iter_row_sources(_lower_frame(rows), lambda step: bool(_get_shuffle_names(step)))
    return set().union(*map(_get_shuffle_names, steps))


def _find_random_steps(rows: object) -> set[str]:
    """Return the names of the steps that may select or order rows differently in each plan."""
    steps = cast(Any, rows).expr.walk() if _is_frame(rows) else ()
    return {step._name for step in steps if isinstance(step, Sample | Split | MapPartitions)}


def _has_defined_order(client: Client, rows: object) -> bool:
    """Return True if `rows` has no shuffle, or is sorted by a unique key after the last one."""
    if not _find_shuffles(rows):
        return True
    if not _is_frame(rows):
        return False

    def is_unique_sort(step: Expr) -> bool:
        if isinstance(step, SortIndexBlockwise):
            key_columns = None
        elif isinstance(step, SortValuesBlockwise) and "by" in step.operand("sort_kwargs"):
            key_columns = step.operand("sort_kwargs")["by"]
        else:
            return False
        blocks = client.compute(new_collection(step).to_delayed())
        return not any(client.gather(client.map(_has_ties, blocks, key_columns=key_columns)))

    return not any(map(_get_shuffle_names, _iter_row_sources(_lower_frame(rows), is_unique_sort)))


def _has_ties(block: DataFrame, key_columns: list[str] | None) -> bool:
    """Check one block of a sorted frame, which holds every row of each of its keys."""
    keys = block.index if key_columns is None else block[key_columns]
    return bool(keys.duplicated().any())


def _has_separately_persisted_shuffles(client: Client, inputs: Iterable[object]) -> bool:
    """Return True for `merged[columns].persist()` and `merged["y"].persist()`."""
    futures = [futures_of(rows) for rows in inputs if dask.is_dask_collection(rows)]
    key_sets = {frozenset(future.key for future in group) for group in futures if group}
    if len(key_sets) < 2:
        return False
    wait(futures)  # Until then, the scheduler may not have received their graphs.
    shuffles = [client.run_on_scheduler(_find_upstream_shuffles, list(keys)) for keys in key_sets]
    return all(shuffles) and not set.intersection(*map(set, shuffles))


def _find_upstream_shuffles(keys: list[Key], dask_scheduler: Scheduler) -> list[str]:
    """Return the names of the last shuffles before `keys`. This runs on the scheduler."""
    stack = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    visited_tasks = set(stack)
    shuffle_names = set()
    while stack:
        task = stack.pop()
        if names := _select_shuffle_names([task.key]):
            shuffle_names |= names
        else:
            stack += task.dependencies - visited_tasks
            visited_tasks |= task.dependencies
    return sorted(shuffle_names)
