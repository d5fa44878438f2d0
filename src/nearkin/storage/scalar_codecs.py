"""Codecs for the scalars and collections that JSON lacks, and the limits on a model's structure."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

type Json = bool | int | float | str | list[Json] | dict[str, Json] | None
# A JSON object whose "type" determines its other keys.
type TaggedNode = dict[str, Any]

MAX_DEPTH = 50
# For sets and for keys other than strings, whose hashes can collide and take quadratic time.
MAX_HASHED_KEYS = 10_000


@dataclass(frozen=True)
class ScalarCodec:
    """Converts instances of `cls` to JSON values and back."""

    cls: type
    encode: Callable[[Any], Json]
    decode: Callable[[Any], object]


# By tag. A subclass precedes its base class.
SCALAR_CODECS = {
    "float": ScalarCodec(float, repr, float),  # Only for NaN and the infinities.
    "bytes": ScalarCodec(bytes, bytes.hex, bytes.fromhex),
    "datetime": ScalarCodec(datetime, datetime.isoformat, datetime.fromisoformat),
    "date": ScalarCodec(date, date.isoformat, date.fromisoformat),
    "time": ScalarCodec(time, time.isoformat, time.fromisoformat),
    "timedelta": ScalarCodec(
        timedelta,
        lambda duration: [duration.days, duration.seconds, duration.microseconds],
        lambda components: timedelta(*components),
    ),
    "decimal": ScalarCodec(Decimal, str, Decimal),
}
COLLECTION_CLASSES: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
