"""The one translation of the parameters in library messages to command-line flags."""

__lazy_modules__ = ["nearkin.core.formatting"]

from nearkin.core.errors import Parameter, ParameterMessage
from nearkin.core.formatting import quote_value

# Their values are column names, which may hold spaces.
COLUMN_PARAMETERS = (
    "categorical",
    "ignore",
    "image",
    "item",
    "key",
    "target",
    "text",
    "user",
    "value",
)
_OTHER_PARAMETERS = (
    "alpha",
    "anomaly_label",
    "coverage",
    "dates",
    "decimal",
    "device",
    "duplicates",
    "encoder",
    "encoding",
    "explain",
    "false_alarm_rate",
    "frame_rate",
    "header",
    "heat_maps",
    "k",
    "max_bytes",
    "method",
    "metric",
    "min_samples",
    "name",
    "number_type",
    "probabilities",
    "radius",
    "recall",
    "report",
    "samples",
    "scale",
    "separator",
    "sheet",
    "task",
    "text_encoder",
    "top",
    "tree",
    "validation",
)
FLAGS = {name: f"--{name.replace('_', '-')}" for name in (*COLUMN_PARAMETERS, *_OTHER_PARAMETERS)}
FLAGS |= {"cache_directory": "--cache", "image_encoder": "--encoder", "model": "--encoder"}


def format_flag(parameter: Parameter) -> str:
    """Return `parameter` as it is typed in a shell, or in Python if it has no flag.

    Examples
    --------
    >>> format_flag(Parameter("max_bytes", 512))
    '--max-bytes 512'
    >>> format_flag(Parameter("categorical", ["zip code"]))
    '--categorical "zip code"'
    """
    name, value = parameter
    if name == "column_types":
        if not isinstance(value, dict):
            return "--text or --image"
        return " ".join(format_flag(Parameter(flag, column)) for column, flag in value.items())
    if name not in FLAGS:
        return str(parameter)
    if value is None or value is True:
        return FLAGS[name]
    if value is False:
        return FLAGS[name].replace("--", "--no-")
    values = value if isinstance(value, list | tuple) else [value]
    format_argument = quote_value if name in COLUMN_PARAMETERS else str
    return " ".join(f"{FLAGS[name]} {format_argument(item)}" for item in values)


def format_message(message: Exception | str) -> str:
    """Return the text of an error or a warning, with its parameters as flags."""
    if isinstance(message, ParameterMessage):
        return message.format_message(format_flag)
    return str(message)
