"""Every public class, method and function has a complete numpydoc docstring."""

import inspect
import re
from pathlib import Path

import pytest
from numpydoc.docscrape import get_doc_object
from numpydoc.validate import validate

from tests.public_api import list_exported_objects, list_members, list_result_classes

# No extended summary or See Also is required, and the summary follows the opening quotes.
IGNORED_CHECKS = {"ES01", "SA01", "GL01", "GL02"}
EXPORTED = list_exported_objects()
RESULT_CLASSES = list_result_classes()
CLASSES = [value for value in EXPORTED + RESULT_CLASSES if inspect.isclass(value)]
MEMBERS = list(dict.fromkeys(member for cls in CLASSES for member in list_members(cls).values()))
PROPERTIES = [member.fget for member in MEMBERS if isinstance(member, property)]
CALLABLES = EXPORTED + [member for member in MEMBERS if not isinstance(member, property)]


def get_qualified_name(value):
    return f"{value.__module__}.{value.__qualname__}"


def list_errors(value, ignored_checks):
    errors = validate(get_doc_object(value))["errors"]
    return [f"{code}: {message}" for code, message in errors if code not in ignored_checks]


@pytest.mark.parametrize("value", CALLABLES, ids=get_qualified_name)
def test_callable_documents_parameters_defaults_and_example(value):
    assert list_errors(value, IGNORED_CHECKS) == []
    types = {
        name.strip(): parameter.type
        for parameter in get_doc_object(value)["Parameters"]
        for name in parameter.name.split(",")
    }
    undocumented_defaults = [
        name
        for name, parameter in inspect.signature(value).parameters.items()
        if parameter.default is not parameter.empty
        and not any(word in types[name] for word in ("default", "optional"))
    ]
    assert undocumented_defaults == []


@pytest.mark.parametrize("cls", RESULT_CLASSES, ids=get_qualified_name)
def test_result_class_documents_fields_and_example(cls):
    assert list_errors(cls, {*IGNORED_CHECKS, "PR01"}) == []
    documented = {field.name for field in get_doc_object(cls)["Attributes"] if field.type}
    assert {name for name in inspect.get_annotations(cls) if name[0] != "_"} <= documented


def test_api_reference_lists_exactly_the_public_api():
    page = (Path(__file__).parents[1] / "docs" / "api.rst").read_text("utf-8")
    names = re.findall(r"^   ~?(?:\w+\.)*(\w+)$", page, re.MULTILINE)
    assert sorted(names) == sorted(value.__name__ for value in EXPORTED + RESULT_CLASSES)


@pytest.mark.parametrize("getter", PROPERTIES, ids=get_qualified_name)
def test_property_has_summary(getter):
    assert inspect.getdoc(getter)
