"""The container: a safetensors file with one JSON document as its metadata, under a checksum."""

import hashlib
import json
import math
import os
from collections.abc import Buffer
from concurrent.futures import ThreadPoolExecutor
from io import BufferedRandom, BufferedReader
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

import nearkin
from nearkin.core.array_types import NumericArray
from nearkin.storage.scalar_codecs import Json

LATEST_FORMAT = 3
MAX_HEADER_BYTES = 100_000_000  # The limit of safetensors.
MAX_TENSOR_RANK = 8
MAX_AXIS_LENGTH = 1 << 40
MIN_MAPPED_BYTES = 1 << 20
MIN_CONCURRENT_FLUSH_BYTES = 8 << 20
MIN_CONCURRENT_HASH_BYTES = 1 << 20
READ_BLOCK_BYTES = 1 << 20
TENSOR_DTYPES = {"BOOL": np.dtype(bool)} | {
    f"{type_code.upper()}{bit_count}": np.dtype(f"<{type_code}{bit_count // 8}")
    for type_code in "iuf"
    for bit_count in (8, 16, 32, 64)
    if (type_code, bit_count) != ("f", 8)
}
# The checksum covers the whole file, with this in place of the checksum itself.
_CHECKSUM_PLACEHOLDER = b"0" * 64
_LENGTH_PREFIX_BYTES = 8


class UnsupportedFileError(ValueError):
    """The file is not a model of a known format. The message follows the file's name."""


def write_container(
    path: Path, model_node: Json, tensors: dict[str, NumericArray], format_version: int
) -> None:
    """Write a serialized model and its checksum to `path`."""
    document = {
        "format": format_version,
        "sha256": _CHECKSUM_PLACEHOLDER.decode(),
        "written_by": nearkin.__version__,
        "model": model_node,
    }
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    if len(text) + text.count('"') > MAX_HEADER_BYTES:  # safetensors escapes each quote.
        raise ValueError("The model's parameters and labels exceed the limit of 100 MB.")
    try:
        save_file(tensors, path, metadata={"nearkin": text})
    except SafetensorError as error:
        raise OSError(f"Cannot write the model: {error}") from None
    with path.open("r+b") as file, ThreadPoolExecutor(1) as pool:
        # A large file is flushed while it is hashed, which takes about as long.
        is_large = os.fstat(file.fileno()).st_size >= MIN_CONCURRENT_FLUSH_BYTES
        flush = pool.submit(os.fsync, file.fileno()) if is_large else None
        header = _read_header(file)
        checksum = hashlib.file_digest(file, lambda: hashlib.sha256(header)).hexdigest()
        file.seek(header.index(_CHECKSUM_PLACEHOLDER))
        file.write(checksum.encode())
        if flush:
            flush.result()  # The operating system reports a failed write only once.


class Container:
    """An open model file whose format version and checksum are valid.

    All reads use one file handle, so replacing the file meanwhile is safe. safetensors' own reader
    takes only a path, and cannot return memory maps.
    """

    def __init__(self, file: BufferedReader, *, mmap: bool = False) -> None:
        self._file = file
        self._loaded_tensors: dict[str, NumericArray] = {}
        self.byte_count = os.fstat(file.fileno()).st_size
        header = _read_header(file)
        self._data_offset = len(header)
        entries = json.loads(header[_LENGTH_PREFIX_BYTES:])
        metadata = entries.pop("__metadata__", None) or {}
        if "nearkin" not in metadata:
            raise UnsupportedFileError("is a safetensors file, but not a nearkin model.")
        self.document = json.loads(metadata["nearkin"])
        self.format_version = int(self.document["format"])
        if self.format_version > LATEST_FORMAT:
            raise UnsupportedFileError(
                f"has format {self.format_version}, but nearkin {nearkin.__version__} "
                f"reads formats up to {LATEST_FORMAT}. Upgrade nearkin."
            )
        self._tensor_entries = dict(
            sorted(entries.items(), key=lambda item: item[1]["data_offsets"])
        )
        self._check_layout()
        expected = self.document["sha256"]
        hashed_header = header.replace(expected.encode(), _CHECKSUM_PLACEHOLDER, 1)
        if self._load_and_hash(hashed_header, mmap) != expected:
            raise ValueError("its checksum is wrong, so it changed after it was saved.")

    def read_tensor(self, name: str) -> NumericArray:
        """Read a tensor. A file may refer to each only once."""
        if name not in self._tensor_entries:
            raise ValueError(f"it lacks the tensor {name!r:.60}.")
        entry = self._tensor_entries.pop(name)
        dtype = TENSOR_DTYPES[entry["dtype"]]
        if name in self._loaded_tensors:
            array = self._loaded_tensors.pop(name).astype(dtype.type, copy=False)
        else:
            offset = self._data_offset + entry["data_offsets"][0]
            array = np.memmap(self._file, dtype, "r", offset, tuple(entry["shape"]))
        if dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
            raise ValueError(f"the boolean tensor {name!r:.60} holds bytes other than 0 and 1.")
        return array

    def _load_and_hash(self, header: bytes, mmap: bool) -> str:
        """Read each tensor that will not be mapped, and return the checksum of the file."""
        digest = hashlib.sha256(header)
        is_concurrent = not mmap and self.byte_count >= MIN_CONCURRENT_HASH_BYTES
        with ThreadPoolExecutor(1) as pool:

            def hash_buffer(buffer: Buffer) -> None:
                if is_concurrent:  # One worker hashes the blocks in order, while the next are read.
                    pool.submit(digest.update, buffer)
                else:
                    digest.update(buffer)

            for name, entry in self._tensor_entries.items():
                dtype = TENSOR_DTYPES[entry["dtype"]]
                start, stop = entry["data_offsets"]
                is_mappable = dtype.isnative and (self._data_offset + start) % dtype.itemsize == 0
                if mmap and is_mappable and stop - start >= MIN_MAPPED_BYTES:
                    for offset in range(start, stop, READ_BLOCK_BYTES):
                        hash_buffer(self._file.read(min(READ_BLOCK_BYTES, stop - offset)))
                    continue
                array = self._loaded_tensors[name] = np.empty(entry["shape"], dtype)
                array_bytes = array.reshape(-1).view(np.uint8).data
                for offset in range(0, stop - start, READ_BLOCK_BYTES):
                    block = array_bytes[offset : offset + READ_BLOCK_BYTES]
                    hash_buffer(block[: self._file.readinto(block)])
        return digest.hexdigest()

    def _check_layout(self) -> None:
        """Require the tensors to fill the rest of the file, each with the size of its shape."""
        offset = 0
        for name, entry in self._tensor_entries.items():
            shape = entry["shape"]
            # An empty tensor takes no bytes, so nothing else bounds its other axes.
            if len(shape) > MAX_TENSOR_RANK or not all(
                type(length) is int and 0 <= length < MAX_AXIS_LENGTH for length in shape
            ):
                raise ValueError(f"the tensor {name!r:.60} has an invalid shape.")
            stop = offset + math.prod(shape) * TENSOR_DTYPES[entry["dtype"]].itemsize
            if entry["data_offsets"] != [offset, stop]:
                raise ValueError(f"the size of the tensor {name!r:.60} does not match its shape.")
            offset = stop
        expected = self._data_offset + offset
        if self.byte_count != expected:
            problem = "cut short" if self.byte_count < expected else "too long"
            raise ValueError(
                f"it is {problem}: expected {expected:,} bytes, got {self.byte_count:,}."
            )


def _read_header(file: BufferedReader | BufferedRandom) -> bytes:
    """Read the length prefix and the JSON header."""
    prefix = file.read(_LENGTH_PREFIX_BYTES + 1)
    length = int.from_bytes(prefix[:_LENGTH_PREFIX_BYTES], "little")
    if prefix[_LENGTH_PREFIX_BYTES:] != b"{" or not 0 < length <= MAX_HEADER_BYTES:
        raise UnsupportedFileError(
            "is not a nearkin model. Make one with `nearkin fit` or nearkin.save()."
        )
    header = prefix + file.read(length - 1)
    if len(header) < _LENGTH_PREFIX_BYTES + length:
        raise ValueError("it is cut short, inside its header.")
    return header
