"""Enumerates the public API: the exported names, and the classes that their methods return."""

import inspect
import typing
from importlib import import_module

import nearkin

PUBLIC_MODULES = ["nearkin", "nearkin.distributed", "nearkin.export", "nearkin.plot"]
# `nearkin.load` returns this class for the files that `nearkin fit` writes.
LOADED_CLASSES = [import_module("nearkin.tasks.model").TableModel]


def is_defined_in_package(value):
    return getattr(value, "__module__", "").startswith(f"{nearkin.__name__}.")


def list_members(cls):
    """Return the public methods and properties that nearkin defines for `cls`, by name."""
    members = {}
    for name, member in inspect.getmembers_static(cls):
        # `available_if` and `classmethod` wrap the function.
        function = getattr(member, "fget", None) or getattr(member, "fn", None) or member
        function = (
            inspect.unwrap(function) if callable(function) else getattr(function, "__func__", None)
        )
        is_public = not name.startswith("_") or name == "__call__"
        if is_public and inspect.isfunction(function) and is_defined_in_package(function):
            members[name] = member if isinstance(member, property) else function
    members.pop("check_consistency", None)  # The hook of `core.stored_fields`.
    return members


def find_returned_classes(function):
    """Yield nearkin's classes in the return annotation, and those in the fields of these."""
    pending = [typing.get_type_hints(function).get("return")]
    while pending:
        annotation = pending.pop()
        pending.extend(typing.get_args(annotation))
        if inspect.isclass(annotation) and is_defined_in_package(annotation):
            yield annotation
            if annotation not in list_exported_objects():
                pending.extend(typing.get_type_hints(annotation).values())


def list_exported_objects():
    modules = map(import_module, PUBLIC_MODULES)
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    return list(dict.fromkeys(value for value in exported + LOADED_CLASSES if callable(value)))


def list_result_classes():
    exported = list_exported_objects()
    functions = [
        member
        for value in exported
        for member in (list_members(value).values() if inspect.isclass(value) else [value])
        if not isinstance(member, property)
    ]
    returned = (cls for function in functions for cls in find_returned_classes(function))
    return [cls for cls in dict.fromkeys(returned) if cls not in exported]
