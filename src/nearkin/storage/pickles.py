"""Restoring instances from pickles, which hold stored names instead of import paths."""

from nearkin.core.stored_classes import restore_instance
from nearkin.core.stored_fields import StoredFields
from nearkin.storage.registry import find_declaration


def create_object(name: str) -> object:
    """Return an uninitialized instance of the `StoredObject` with the stored name `name`."""
    return object.__new__(find_declaration(name).cls)


def restore_record(name: str, version: int, fields: StoredFields) -> object:
    """Build the record with the stored name `name` from its `fields` in the format `version`."""
    declaration = find_declaration(name)
    declaration.check_pickle_version(version)
    return restore_instance(declaration, version, fields)
