"""Conversion between a snapshot and the fields of an `Index` in a model file or a pickle."""

import numpy as np

from nearkin.core.stored_fields import StoredFields
from nearkin.core.validation import check_type
from nearkin.search.backends.factory import BackendFactory
from nearkin.search.row_ids import RowIdMap, validate_row_ids
from nearkin.search.row_keys import (
    KeyColumn,
    StoredKeys,
    check_distinct_keys,
    erase_keys,
    validate_keys,
)
from nearkin.search.snapshots import Snapshot, create_snapshot
from nearkin.search.stored_rows import RetainedRows, erase_distances, select_rows

REQUIRED_FIELDS = frozenset(["points", "removed"])
# They are omitted when unused, so that an ordinary index stays in format 1.
OPTIONAL_FIELDS = frozenset(["keys", "structures"])


def store_snapshot(snapshot: Snapshot, is_precomputed: bool, n_jobs: int | None) -> StoredFields:
    """Return the fields of `snapshot`, without the values of its erased rows."""
    points = snapshot.backend.points
    erased = snapshot.erased_positions
    removed = snapshot.list_removed_positions()
    retained = None
    if len(erased) and is_precomputed:
        points = erase_distances(points, erased)
    elif len(erased) or snapshot.id_map is not None:
        retained = np.delete(np.arange(points.shape[0]), erased)
        rows = select_rows(points, retained) if len(erased) else points
        points = RetainedRows(rows, snapshot.get_row_ids(retained), snapshot.id_count)
        removed = np.setdiff1d(removed, erased, assume_unique=True)
    fields = {"points": points, "removed": snapshot.get_row_ids(removed)}
    if snapshot.keys is not None:
        values = snapshot.keys.values
        values = erase_keys(values, erased) if retained is None else values[retained]
        fields["keys"] = StoredKeys(values)
    structures = snapshot.backend.store_structures(snapshot.row_filter, retained, n_jobs)
    if structures is not None:
        fields["structures"] = structures
    return fields


def restore_snapshot(
    fields: StoredFields, create_backend: BackendFactory, is_precomputed: bool
) -> Snapshot:
    """Validate the result of `store_snapshot`, and return its snapshot."""
    points = fields["points"]
    has_row_ids = isinstance(points, RetainedRows)
    if has_row_ids and is_precomputed:
        raise ValueError('With metric="precomputed", points must be a matrix.')
    rows = points.rows if has_row_ids else points
    # A writable array was just deserialized, and has no other owner. An index's is read-only.
    is_owned = isinstance(rows, np.ndarray) and rows.flags.writeable
    if "structures" in fields and isinstance(rows, np.memmap):
        # A structure spans all rows, so they are searched in place, and not block by block.
        rows = np.asarray(rows)
        is_owned = True
    backend = create_backend(rows, not is_owned)
    id_map = None
    if has_row_ids:
        id_map = RowIdMap(backend.points, np.array(points.row_ids), int(points.id_count))
    snapshot = create_snapshot(backend, id_map)
    removed = snapshot.find_active_positions(validate_row_ids(fields["removed"]))
    snapshot = snapshot.remove_rows(removed, erase=False)
    if "structures" in fields:
        backend.restore_structures(fields["structures"], snapshot.row_filter)
    return _restore_keys(snapshot, fields["keys"]) if "keys" in fields else snapshot


def _restore_keys(snapshot: Snapshot, stored: StoredKeys) -> Snapshot:
    check_type(stored, "keys", StoredKeys)
    keys = validate_keys(stored.values)
    if len(keys) != (row_count := snapshot.backend.points.shape[0]):
        raise ValueError(f"keys has {len(keys)} entries, but there are {row_count} rows.")
    check_distinct_keys(keys[snapshot.list_active_positions()])
    return snapshot._replace(keys=KeyColumn(keys))
