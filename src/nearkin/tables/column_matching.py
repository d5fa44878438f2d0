"""Matching of a new table's columns to those of the training table."""

from collections.abc import Sequence

from nearkin.core.errors import ParameterError
from nearkin.core.formatting import quote_value
from nearkin.tables.header_detection import make_default_names
from nearkin.tables.table import Table


def are_default_names(column_names: Sequence[str]) -> bool:
    """Return whether `column_names` are those of a table that has no header."""
    return list(column_names) == make_default_names(len(column_names))


def match_columns(
    table: Table,
    required_names: Sequence[str],
    training_names: Sequence[str],
    target: str | None = None,
) -> list[str]:
    """Return the name in `table` of each of `required_names`, a subset of `training_names`.

    Columns are matched by name or, if either table has no header, by position.
    """
    actual_names = table.column_names
    if table.metadata.has_header and (
        not are_default_names(training_names) or set(required_names) <= set(actual_names)
    ):
        # An exact match for one column is never an approximate match for another.
        excluded = set(training_names) & set(actual_names)
        matches = []
        for name in required_names:
            matches.append(table.resolve_column(name, excluded, "which is required"))
            excluded.add(matches[-1])
        return matches
    input_names = [name for name in training_names if name != target]
    for expected_names in (training_names, input_names, required_names):
        if len(expected_names) == len(actual_names):
            matches_by_name = dict(zip(expected_names, actual_names, strict=True))
            return [matches_by_name[name] for name in required_names]
    raise ParameterError(
        f"{table.metadata.name} has {len(actual_names):,} columns, but {len(input_names):,} are "
        f"expected, starting with {quote_value(input_names[0])}. One of the tables has no header, "
        "so pass exactly those columns, in order.",
        *table.suggest_reader_options(),
    )
