"""Release of the memory of erased rows."""

import numpy as np

from nearkin.search.backends.factory import BackendFactory
from nearkin.search.row_ids import RowIdMap
from nearkin.search.row_keys import KeyColumn
from nearkin.search.snapshots import Snapshot, create_snapshot
from nearkin.search.stored_rows import count_source_rows, select_rows

MIN_FREED_ROWS = 1024  # Fewer erased rows do not amortize a rebuild of the structures.


def is_compaction_due(snapshot: Snapshot) -> bool:
    """Return whether most rows in memory are erased, so that a copy of the others is amortized."""
    if snapshot.freeable_count < MIN_FREED_ROWS:
        return False
    rows = snapshot.backend.points
    return bool(2 * snapshot.freeable_count > rows.shape[0] - count_source_rows(rows))


def free_erased_rows(snapshot: Snapshot, create_backend: BackendFactory) -> Snapshot:
    """Return a snapshot that has the same ids, without the erased rows that are in memory."""
    rows = snapshot.backend.points
    erased = snapshot.erased_positions
    is_in_source = erased < count_source_rows(rows)
    retained = np.delete(np.arange(rows.shape[0]), erased[~is_in_source])
    backend = create_backend(select_rows(rows, retained), False)
    backend.measured_recall = snapshot.backend.measured_recall
    id_map = RowIdMap(backend.points, snapshot.get_row_ids(retained), snapshot.id_count)
    keys = snapshot.keys and KeyColumn(snapshot.keys.values[retained])
    removed = np.flatnonzero(np.isin(retained, snapshot.list_removed_positions()))
    compacted = create_snapshot(backend, id_map, keys).remove_rows(removed, erase=False)
    return compacted._replace(erased_positions=erased[is_in_source])
