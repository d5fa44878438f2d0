"""Reads and rewrites model files as docs/model-files.md specifies, without nearkin's code."""

import hashlib
import json

from safetensors import safe_open
from safetensors.numpy import save

CHECKSUM_PLACEHOLDER = "0" * 64


def read_model_file(path):
    with safe_open(path, "np") as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        return json.loads(file.metadata()["nearkin"]), tensors


def write_model_file(path, document, tensors):
    """Write a file with a valid checksum, whatever it holds."""
    metadata = {"nearkin": json.dumps({**document, "sha256": CHECKSUM_PLACEHOLDER})}
    copies = {name: tensor.copy() for name, tensor in tensors.items()}
    path.write_bytes(insert_checksum(save(copies, metadata)))


def insert_checksum(content):
    checksum = hashlib.sha256(content).hexdigest()
    return content.replace(CHECKSUM_PLACEHOLDER.encode(), checksum.encode(), 1)


def edit_header(path, edit):
    """Let `edit` change the tensor entries, in ways that safetensors would not write."""
    checksum = read_model_file(path)[0]["sha256"]
    content = path.read_bytes().replace(checksum.encode(), CHECKSUM_PLACEHOLDER.encode())
    data_offset = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:data_offset])
    edit(header)
    text = json.dumps(header).encode()
    length_prefix = len(text).to_bytes(8, "little")
    path.write_bytes(insert_checksum(length_prefix + text + content[data_offset:]))
