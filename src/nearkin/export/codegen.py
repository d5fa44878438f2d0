"""Render a program as C source, and write it with the runtime headers that it includes."""

import re
from importlib.resources import files
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from nearkin.core.array_types import NumericArray
from nearkin.core.errors import Parameter, ParameterError
from nearkin.export.output_files import replace_files
from nearkin.export.program import Program, as_float32

MAX_LINE_LENGTH = 100
MAX_COMMENT_LENGTH = 80
_INDENT = "    "
# With -I on the output directory, NAME.h would shadow a header that the runtime includes.
_RESERVED_NAME = re.compile(
    r"nearkin.*|nk(_.*)?|features|float|math|std(arg|def|int|io|lib)|strings?", re.IGNORECASE
)


def validate_name(name: str) -> None:
    """Raise ParameterError unless `name` can prefix the model's C identifiers and file names."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,47}", name):
        raise ParameterError(
            Parameter("name"),
            f" must be a C identifier, got {name!r}. Use a letter followed by up to 47 letters, "
            'digits and underscores, as in "gesture_1".',
        )
    if _RESERVED_NAME.fullmatch(name):
        raise ParameterError(
            Parameter("name", name), f' is reserved by C or the runtime. Use "my_{name}".'
        )


def write_program(
    program: Program, output_directory: Path, name: str, feature_names: list[str] | None
) -> tuple[Path, ...]:
    """Write the model's files and its runtime, and return their paths."""
    public_headers = _read_runtime_headers(["nearkin.h"])
    if program.has_loader:
        public_headers |= _read_runtime_headers(["nearkin_loaders.h", "nearkin_files.h"])
    internal_headers = _read_runtime_headers(["nk_math.h", *program.runtime_headers])
    should_embed = _has_runtime_conflict(output_directory, f"{name}.c", internal_headers)

    environment = _make_environment()
    context = {
        "program": program,
        "name": name,
        "feature_names": feature_names,
        "embedded_headers": internal_headers if should_embed else None,
    }
    sources = {
        f"{name}.{suffix}": environment.get_template(f"model.{suffix}.jinja").render(context)
        for suffix in ("h", "c")
    }
    sources |= public_headers
    if not should_embed:
        sources |= internal_headers
    contents = {file_name: source.encode() for file_name, source in sources.items()}
    if program.external_samples is not None:
        contents[f"{name}.samples"] = program.external_samples.astype("<f4").tobytes()

    output_directory.mkdir(parents=True, exist_ok=True)
    replace_files({output_directory / file_name: data for file_name, data in contents.items()})
    return tuple(output_directory / file_name for file_name in contents)


def _read_runtime_headers(file_names: list[str]) -> dict[str, str]:
    runtime = files("nearkin.export") / "runtime"
    return {file_name: (runtime / file_name).read_text("utf-8") for file_name in file_names}


def _has_runtime_conflict(directory: Path, source_name: str, headers: dict[str, str]) -> bool:
    """Return True if writing `headers` would change one that another C file includes.

    The internal headers have no stable interface, so that would break a model which a different
    version of nearkin exported to `directory`.
    """
    directives = [
        f'#include "{file_name}"'
        for file_name, source in headers.items()
        if (directory / file_name).is_file() and _read_source(directory / file_name) != source
    ]
    if not directives:
        return False
    other_sources = (
        _read_source(path)
        for path in directory.glob("*.c")
        if path.name != source_name and path.is_file()
    )
    return any(directive in source for source in other_sources for directive in directives)


def _read_source(path: Path) -> str:
    return path.read_text("utf-8", errors="replace")


def _make_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("nearkin.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "format_literal": _format_literal,
        "format_array": _format_array,
        "format_characters": _format_characters,
        "sanitize_comment": _sanitize_comment,
    }
    return environment


def _format_literal(value: float | np.number) -> str:
    if isinstance(value, float | np.floating):
        return f"{as_float32(value, 'parameters')[()]!s}f"
    return str(int(value))


def _format_array(array: NumericArray) -> str:
    literals = array.ravel().astype(str)
    if array.dtype.kind == "f":
        literals = np.char.add(literals, "f")
    return _wrap_literals(literals.tolist())


def _format_characters(text: bytes) -> str:
    """Format character literals, because C99 guarantees string literals of only 4,095 bytes."""
    return _wrap_literals(
        [f"'{chr(byte)}'" if bytes([byte]).isalnum() else f"'\\{byte:o}'" for byte in text]
    )


def _wrap_literals(literals: list[str]) -> str:
    column_width = max(map(len, literals)) + len(", ")
    per_line = (MAX_LINE_LENGTH - len(_INDENT)) // column_width
    starts = range(0, len(literals), per_line)
    return f",\n{_INDENT}".join(", ".join(literals[start : start + per_line]) for start in starts)


def _sanitize_comment(text: str) -> str:
    """Replace each character that could open or close a comment, or form a trigraph."""
    return re.sub(r"[^A-Za-z0-9 _.,:;()\[\]%+=<>-]", "_", text[:MAX_COMMENT_LENGTH])
