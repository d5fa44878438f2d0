from typing import Annotated, NamedTuple
from unittest.mock import patch

import pytest

from nearkin.core.stored_classes import (
    DECLARATIONS_BY_CLASS,
    DECLARATIONS_BY_NAME,
    StoredObject,
    restore_instance,
    stored_class,
)
from nearkin.core.stored_fields import Stored

MIGRATIONS = {
    4: lambda fields: {"millimeters": 10 * fields["centimeters"]},
    2: lambda fields: {"centimeters": 100 * fields["meters"]},
}
FIELDS_BY_VERSION = [
    (1, {"meters": 2}),
    (2, {"centimeters": 200}),
    (3, {"centimeters": 200}),
    (4, {"millimeters": 2000}),
]


class LengthRecord(NamedTuple):
    length: Annotated[int, Stored("millimeters")]


class LengthObject(StoredObject):
    length: Annotated[int, Stored("millimeters")]


@pytest.fixture(autouse=True)
def _declare_classes():
    with patch.dict(DECLARATIONS_BY_NAME), patch.dict(DECLARATIONS_BY_CLASS):
        for cls in (LengthRecord, LengthObject):
            stored_class(cls.__name__, migrations=MIGRATIONS)(cls)
        yield


@pytest.mark.parametrize("cls", [LengthRecord, LengthObject])
@pytest.mark.parametrize(("version", "fields"), FIELDS_BY_VERSION)
def test_later_migrations_run_in_order(cls, version, fields):
    assert restore_instance(DECLARATIONS_BY_CLASS[cls], version, fields).length == 2000


def test_pickled_state_carries_its_format_version():
    instance = LengthObject()
    instance.__setstate__({"meters": 2})
    state = instance.__getstate__()
    assert state == {"_nearkin_format": 4, "millimeters": 2000}
    with pytest.raises(ValueError, match=r"has format 5, .* up to format 4\. Upgrade"):
        instance.__setstate__(state | {"_nearkin_format": 5})
