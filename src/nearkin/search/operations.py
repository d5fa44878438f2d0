"""The three search operations, as values that a snapshot and a prepared search dispatch on."""

from collections.abc import Callable
from dataclasses import dataclass

from nearkin.core.array_types import Int64Array
from nearkin.search.backends.base import SearchBackend
from nearkin.search.collectors import (
    ReusableCollector,
    create_reusable_counter,
    create_reusable_neighborhoods,
    create_reusable_top_k,
)
from nearkin.search.executor import SearchPlan
from nearkin.search.request import SearchRequest
from nearkin.search.results import Neighborhoods, Neighbors


@dataclass(frozen=True, eq=False)
class Operation[Result]:
    """A method that backends and plans share, and the collector for replaying it."""

    execute: Callable[[SearchBackend | SearchPlan, SearchRequest], Result]
    create_reusable_collector: Callable[[SearchRequest], ReusableCollector[Result]]


FIND_NEAREST: Operation[Neighbors] = Operation(
    lambda searcher, request: searcher.find_nearest(request), create_reusable_top_k
)
FIND_WITHIN: Operation[Neighborhoods] = Operation(
    lambda searcher, request: searcher.find_within(request), create_reusable_neighborhoods
)
COUNT_WITHIN: Operation[Int64Array] = Operation(
    lambda searcher, request: searcher.count_within(request), create_reusable_counter
)
