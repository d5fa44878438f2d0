"""Detection of a text file's encoding, and transcoding to UTF-8."""

__lazy_modules__ = ["chardet"]  # A UTF-8 file does not need it.

import codecs
from collections.abc import Iterator
from io import BufferedIOBase, BufferedReader

import chardet

from nearkin.core.errors import Parameter, ParameterError
from nearkin.tables import limits
from nearkin.tables.table import SourceMetadata

UTF16_PROBE_BYTES = 256  # UTF-16 text has a zero byte among so many.
# Chosen with benchmarks/encoding_detection.py. With cp1250, cp1251, cp949 or Big5 among them, a
# Western file whose only symbol is £, € or ° is often detected as one of those.
CANDIDATE_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp1254", "cp932", "gb18030", "euc-kr", "ptcp154"),
)
# This Kazakh variant of cp1251 has the same Russian letters, and does not match a lone symbol.
CODECS_BY_CANDIDATE = {"ptcp154": "cp1251"}


def iter_utf8_blocks(
    stream: BufferedIOBase, block_bytes: int, metadata: SourceMetadata, encoding: str | None
) -> Iterator[bytes]:
    """Yield the content of `stream` as UTF-8, in blocks that may end within a line."""
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    while block := _read_block(stream, block_bytes):
        if decoder is None and b"\0" not in block[:UTF16_PROBE_BYTES]:
            if block.isascii():  # It does not reveal the encoding, and needs no decoding.
                yield block
                continue
            if _is_utf8(block):
                encoding = "utf-8"
                yield block.removeprefix(codecs.BOM_UTF8)
                continue
        if decoder is None:
            decoder = codecs.getincrementaldecoder(encoding or _detect_encoding(block, metadata))()
        yield decoder.decode(block).removeprefix("\ufeff").encode()
    if decoder:
        decoder.decode(b"", final=True)


def _read_block(stream: BufferedIOBase, block_bytes: int) -> bytes:
    """Read to the end of a line, so that no character is split, unless the text may be UTF-16."""
    if not (isinstance(stream, BufferedReader) and stream.seekable()):
        block = stream.read(block_bytes)
        may_be_utf16 = b"\0" in block[:UTF16_PROBE_BYTES]
        return block if may_be_utf16 else block + stream.readline(limits.MAX_LINE_BYTES)
    # Finding the end first saves a copy of the block.
    start = stream.tell()
    if b"\0" not in stream.read(min(block_bytes, UTF16_PROBE_BYTES)):
        stream.seek(start + block_bytes)
        block_bytes += len(stream.readline(limits.MAX_LINE_BYTES))
    stream.seek(start)
    return stream.read(block_bytes)


def _is_utf8(block: bytes) -> bool:
    try:
        block.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in block


def _detect_encoding(block: bytes, metadata: SourceMetadata) -> str:
    if b"\0" not in block:  # Unless it is UTF-16, lines of plain numbers only dilute the evidence.
        header, *lines = block.splitlines(keepends=True)
        block = header + b"".join(line for line in lines if not line.isascii())
    encoding = chardet.detect(
        block, max_bytes=len(block), include_encodings=CANDIDATE_ENCODINGS, compat_names=False
    )["encoding"]
    if encoding is None:
        raise ParameterError(
            f"{metadata.name} is not CSV, ARFF, Excel, Parquet or .npy. If it is text in another "
            "encoding, pass ",
            Parameter("encoding"),
            ".",
        )
    encoding = CODECS_BY_CANDIDATE.get(encoding, encoding)
    if not encoding.startswith("utf"):
        metadata.warn_once(
            f"{metadata.name} is read as {encoding} text. To override that, pass ",
            Parameter("encoding"),
            ".",
        )
    return encoding
