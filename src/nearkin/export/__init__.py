"""Export a fitted model as C for a microcontroller, and read the device's log of samples."""

from nearkin.export.api import Export, export_c
from nearkin.export.log import read_log

__all__ = ["Export", "export_c", "read_log"]
