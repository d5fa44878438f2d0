"""Data-parallel inference with a fitted model that is small enough for one machine."""

from collections.abc import Mapping
from functools import partial
from itertools import chain
from typing import Any

import narwhals as nw
import numpy as np
from distributed import Client
from scipy import sparse

from nearkin.distributed.blocks import (
    DistributedInput,
    RowBlock,
    report_block_index,
    split_row_blocks,
    upload_value,
)
from nearkin.search.results import Neighborhoods, Neighbors, concatenate_results


def spread(
    model: object,
    X: DistributedInput,
    method: str = "predict",
    *,
    client: Client | None = None,
    **options: object,
) -> Any:
    """Call a method of a fitted model on each block of `X`, on the workers.

    Parameters
    ----------
    model : object
        A fitted estimator or an `Index`. Each worker gets a copy.
    X : Dask array, Dask frame or array-like of shape (n_queries, n_features)
        The queries. Local rows are split into one block per worker thread.
    method : str, default="predict"
        The name of the method. It must process each row independently of the others.
    client : distributed.Client, optional
        The client of the cluster. None is the current client.
    **options : object
        Keyword arguments of the method.

    Returns
    -------
    object
        What the method would return for all of `X`, on the client.

    Raises
    ------
    TypeError
        If the method's results cannot be concatenated by row.
    ValueError
        If `X` comes from a shuffle, such as a merge, and is not persisted.

    Examples
    --------
    >>> import dask.array as da
    >>> from nearkin import KNeighborsRegressor
    >>> from distributed import Client
    >>> from nearkin.distributed import spread
    >>> model = KNeighborsRegressor(1).fit([[0], [3]], [10, 20])
    >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
    ...     spread(model, da.arange(4, chunks=2)[:, None])
    array([10., 10., 20., 20.])
    """
    if not callable(getattr(model, method, None)):
        raise ValueError(f"{type(model).__name__} has no method {method!r}.")
    client = client or Client.current()
    blocks = split_row_blocks(client, X, "X")
    task = partial(_call_method, method, options)
    model_future = upload_value(client, model)
    futures = client.map(task, range(len(blocks)), blocks, model=model_future, pure=False)
    outputs = [output for output in client.gather(futures) if output is not None]
    if not outputs:
        raise ValueError("X is empty: it has no rows.")
    return _concatenate_outputs(outputs)


def _call_method(
    method: str, options: Mapping[str, object], block_index: int, block: RowBlock, model: object
) -> object:
    """Return the output for `block`, or None if it has no rows."""
    with report_block_index(block_index):
        return getattr(model, method)(block, **options) if block.shape[0] else None


def _concatenate_outputs(outputs: list[Any]) -> object:
    """Return the output that one call on the rows of all blocks would give."""
    first_output = outputs[0]
    if isinstance(first_output, np.ndarray):
        return np.concatenate(outputs)
    if isinstance(first_output, Neighbors | Neighborhoods):
        return concatenate_results(outputs)
    if sparse.issparse(first_output):
        return sparse.vstack(outputs, format=first_output.format)
    if nw.dependencies.is_into_dataframe(first_output):
        return nw.concat([nw.from_native(output) for output in outputs]).to_native()
    is_list = isinstance(first_output, list)
    # A list of arrays has one for each target, and any other list has one item for each row.
    if isinstance(first_output, tuple) or (is_list and isinstance(first_output[0], np.ndarray)):
        fields = [_concatenate_outputs(list(field)) for field in zip(*outputs, strict=True)]
        return getattr(first_output, "_make", type(first_output))(fields)
    if is_list:
        return list(chain.from_iterable(outputs))
    raise TypeError(
        f"method must return a result for each row, got a {type(first_output).__name__}."
    )
