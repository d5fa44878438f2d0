"""Top-k search of one structure for a sample of queries, outside the planner."""

from collections.abc import Callable
from functools import partial

from nearkin.core.array_types import Int64Array
from nearkin.kernels.collectors import Collector
from nearkin.kernels.distance import DenseRows
from nearkin.search.coordinates import take_coordinates
from nearkin.search.executor import SearchPlan
from nearkin.search.request import RowBatch, SearchRequest, drop_query_exclusions
from nearkin.search.results import Neighbors
from nearkin.search.structures.base import IndexStructure

CYCLES_PER_QUERY = 1e4  # A lower bound, which sets the number of threads.
MAX_CHUNK_VALUES = 2**22  # The query values that one thread holds as float64.


def search_stored_rows(
    structure: IndexStructure, rows: DenseRows, request: SearchRequest, row_ids: Int64Array
) -> Neighbors:
    """Return the nearest other rows of `row_ids`, which replace the queries of `request`."""
    row_filter = drop_query_exclusions(request.row_filter)._replace(self_ids=row_ids)
    request = request._replace(queries=row_ids, row_filter=row_filter)
    return search_queries(structure, rows, request, partial(take_coordinates, rows))


def search_queries(
    structure: IndexStructure,
    rows: DenseRows,
    request: SearchRequest,
    transform_queries: Callable[[RowBatch], DenseRows],
) -> Neighbors:
    """Return the nearest rows of the queries of `request`, which are transformed by chunk."""

    def collect_chunk(queries: RowBatch, collector: Collector) -> None:
        structure.search(rows, transform_queries(queries), collector)

    max_chunk_size = MAX_CHUNK_VALUES // rows.values.shape[1] + 1
    return SearchPlan(collect_chunk, CYCLES_PER_QUERY, max_chunk_size).find_nearest(request)
