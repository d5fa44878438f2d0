"""Arguments and options that several commands share."""

__lazy_modules__ = ["nearkin.core.formatting", "nearkin.preprocessing.pretrained.cache"]

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from nearkin.core.column_types import ColumnOptions, DateOrder, DecimalMark, DeclaredType
from nearkin.core.config import config_context
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.formatting import quote_value
from nearkin.preprocessing.pretrained.cache import use_embedding_cache
from nearkin.tables.source import Source

type Command = Callable[..., None]

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]
CsvOutputOption = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write the rows here: .csv, .tsv, or either + .gz."
    ),
]
ReportOption = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Also write an HTML report with plots.")
]
IgnoreOption = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Exclude a column. May be repeated.")
]
CategoricalOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Read a column as categories. May be repeated."),
]
TargetOverrideOption = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The true values. Default: the model's target column."),
]
MetricOption = Annotated[
    str, typer.Option(metavar="NAME", help="euclidean, manhattan, cosine, haversine, ...")
]
ScaleOption = Annotated[
    bool | None,
    typer.Option(
        "--scale/--no-scale",
        help="Standardize each column. The default, unless the metric has its own units.",
    ),
]


def _validate_frame_rate(frame_rate: float | None) -> float | None:
    if frame_rate is not None and not 0 < frame_rate < math.inf:
        raise typer.BadParameter(f"must be above 0 and finite, got {frame_rate:g}.")
    return frame_rate


ExtraPathsArgument = Annotated[
    list[Path] | None,
    typer.Argument(metavar="PATH", help="More images, videos or directories."),
]
MovedEncoderOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Where the model's image encoder is, if it has moved."),
]
FrameRateOption = Annotated[
    float | None,
    typer.Option(
        metavar="N",
        callback=_validate_frame_rate,
        help="Video frames to use for each second. Default: 1.",
    ),
]
HeatMapsOption = Annotated[
    Path | None,
    typer.Option(metavar="DIRECTORY", help="Write each image here, with its anomalies tinted."),
]


def validate_fraction(value: float | None) -> float | None:
    """Return an option's `value` if it is None or in (0, 1), or raise a usage error."""
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter(f"must be between 0 and 1, such as 0.05 or 0.9, got {value:g}.")
    return value


def _validate_encoding(name: str | None) -> str | None:
    if name is not None:
        try:
            "a".encode(name)  # Unlike `codecs.lookup`, this rejects codecs such as "hex".
        except LookupError:
            raise typer.BadParameter(
                f"unknown encoding {name!r}. Try utf-8, utf-16, cp1252 or cp1250."
            ) from None
    return name


def _validate_device(device: str | None) -> str | None:
    try:
        with config_context(device=device):
            return device
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _parse_separator(text: str | None) -> str | None:
    if text is None:
        return None
    if not text or not set(text).isdisjoint('"\r\n'):
        raise typer.BadParameter(
            f"must be one or more characters other than quotes and line ends, got {text!r}."
        )
    return _SEPARATORS_BY_NAME.get(text.lower(), text)


_SEPARATORS_BY_NAME = {"tab": "\t", "\\t": "\t", "space": " "}
_TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A file, or - for standard input.")
]
_InputArgument = Annotated[
    Path,
    typer.Argument(
        metavar="INPUT", help="A table, - for standard input, an image, a video or a directory."
    ),
]
# By the name of the field of `Source` that each sets.
_READER_OPTIONS = {
    "sheet": Annotated[str | None, typer.Option(metavar="NAME", help="The worksheet to read.")],
    "encoding": Annotated[
        str | None,
        typer.Option(
            metavar="NAME", callback=_validate_encoding, help="Such as cp1250. Default: detected."
        ),
    ],
    "header": Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header", help="Whether a row names the columns. Default: detected."
        ),
    ],
    "separator": Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            callback=_parse_separator,
            help="Between cells, such as ';', '::', tab or space. Default: detected.",
        ),
    ],
    "decimal": Annotated[
        DecimalMark | None, typer.Option(help="The decimal mark, if 1,234 is ambiguous.")
    ],
    "dates": Annotated[
        DateOrder | None, typer.Option(help="The date order, if 01/02/2024 is ambiguous.")
    ],
}
_COLUMN_OPTIONS = {
    "text": Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Read a column as free text. May be repeated."),
    ],
    "image": Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Read a column as image paths. May be repeated."),
    ],
    "text_encoder": Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For text: a hub name, a directory or ngrams."),
    ],
    "encoder": Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For images: a hub name or a directory. Default: facebook/dinov2-small.",
        ),
    ],
}
_DeviceOption = Annotated[
    str | None,
    typer.Option(
        metavar="cpu|cuda|cuda:N",
        callback=_validate_device,
        help="Where searches and encoders run. Default: NEARKIN_DEVICE, or cpu.",
    ),
]
_CacheOption = Annotated[
    Path | None,
    typer.Option(metavar="DIRECTORY", help="Store embeddings here, to encode each input once."),
]


def add_reader_options(command: Command) -> Command:
    """Expose a command's `source: Source` to Typer as a TABLE argument and the reader options."""
    return _add_source_options(command, _TableArgument)


def add_input_options(command: Command) -> Command:
    """As `add_reader_options`, for a command whose `source` may also be images or videos."""
    return _add_source_options(command, _InputArgument)


def _add_source_options(command: Command, argument: object) -> Command:
    def run_with_source(source: Path, **options: Any) -> None:
        reader_options = {name: options.pop(name) for name in _READER_OPTIONS}
        command(source=Source(source, **reader_options), **options)

    parameters = [
        parameter.replace(annotation=argument) if name == "source" else parameter
        for name, parameter in inspect.signature(command).parameters.items()
    ]
    return _declare_parameters(run_with_source, command, parameters, _READER_OPTIONS)


def add_column_options(command: Command) -> Command:
    """Expose a command's `column_options` as the flags for text, images and their encoders."""

    def run_with_columns(
        text: list[str] | None,
        image: list[str] | None,
        text_encoder: str | None,
        encoder: str | None,
        **options: Any,
    ) -> None:
        column_types: dict[str, DeclaredType] = dict.fromkeys(text or (), "text")
        for name in image or ():
            if column_types.setdefault(name, "image") != "image":
                raise ValueError(f"--text and --image both name {quote_value(name)}. Omit one.")
        command(
            column_options=ColumnOptions(column_types or None, text_encoder, encoder), **options
        )

    parameters = dict(inspect.signature(command).parameters)
    del parameters["column_options"]
    return _declare_parameters(run_with_columns, command, parameters.values(), _COLUMN_OPTIONS)


def add_device_option(command: Command) -> Command:
    """Add --device, which applies to every search and encoder within `command`."""

    def run_on_device(device: str | None, **options: Any) -> None:
        with config_context(device=device):
            command(**options)

    parameters = inspect.signature(command).parameters.values()
    return _declare_parameters(run_on_device, command, parameters, {"device": _DeviceOption})


def add_runtime_options(command: Command) -> Command:
    """Add --device, and --cache, which applies to every encoder within `command`."""

    def run_with_cache(cache: Path | None, **options: Any) -> None:
        with nullcontext() if cache is None else use_embedding_cache(cache):
            command(**options)

    parameters = inspect.signature(command).parameters.values()
    cache_option = {"cache": _CacheOption}
    return add_device_option(_declare_parameters(run_with_cache, command, parameters, cache_option))


def _declare_parameters(
    wrapper: Command,
    command: Command,
    parameters: Iterable[inspect.Parameter],
    added_options: Mapping[str, object],
) -> Command:
    """Give `wrapper` the help of `command`, and the signature from which Typer makes its flags."""
    added_parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in added_options.items()
    ]
    signature = inspect.Signature([*parameters, *added_parameters])
    functools.update_wrapper(wrapper, command)
    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    wrapper.__annotations__ = {
        name: parameter.annotation for name, parameter in signature.parameters.items()
    }
    return wrapper


def reject_options(reason: str, **options: object) -> None:
    """Raise ParameterError for the first of `options` that was passed: it does not apply."""
    for name, value in options.items():
        if value is not None:
            parameter = Parameter(name, value if isinstance(value, bool | dict) else None)
            raise ParameterError(parameter, f" does not apply {reason}. Omit it.")
