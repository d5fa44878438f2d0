"""The work of each command, from a table to results. Nothing here prints or names a CLI flag."""

from nearkin.tasks.model import TableModel

__all__ = ["TableModel"]
