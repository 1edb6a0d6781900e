"""Safetensors files. The library reads them; the faults that it would not name are named here."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors

from verify.dtypes import Array
from verify.errors import UsageError
from verify.system.files import write_whole

LARGEST_FILE = 2**28
_LARGEST_HEADER = 2**24
_LENGTH = 8
"""Bytes that give the header's length."""

CODES = {"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16", "int64": "I64"}
_TYPES = {code: np.dtype(getattr(ml_dtypes, name, name)) for name, code in CODES.items()}
_FOREIGN = {
    b"PK\x03\x04": "a zip archive, as torch.save and numpy.savez write",
    b"\x93NUMPY": "a .npy file",
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
}


class Tensor(NamedTuple):
    """`code` is the dtype as the file names it, which may be one that `array` cannot read."""

    code: str
    shape: tuple[int, ...]
    data: bytes

    def array(self) -> Array:
        dtype = _TYPES[self.code]
        bits = np.frombuffer(self.data, f"<u{dtype.itemsize}")
        return bits.astype(f"=u{dtype.itemsize}", copy=False).view(dtype).reshape(self.shape)


class File(NamedTuple):
    path: Path
    metadata: Mapping[str, str]
    tensors: Mapping[str, Tensor]


def write(path: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    """The same arrays give the same bytes, which the library's writer does not promise."""
    header: dict[str, Any] = {"__metadata__": dict(metadata), **dict.fromkeys(arrays)}
    blocks, end = [], 0
    for name in sorted(arrays, key=lambda name: -arrays[name].itemsize):  # keeps each one aligned
        array = arrays[name]
        blocks.append(array.view(f"=u{array.itemsize}").astype(f"<u{array.itemsize}").tobytes())
        start, end = end, end + array.nbytes
        code = CODES[array.dtype.name]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH)
    write_whole(path, b"".join([len(text).to_bytes(_LENGTH, "little"), text, *blocks]))


def read(path: Path) -> File:
    try:
        with path.open("rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > LARGEST_FILE:
        raise UsageError(f"{path} is larger than the limit of {LARGEST_FILE >> 20} MiB.")
    header, start = _header(path, content)
    metadata = header.pop("__metadata__", None) or {}
    if not (isinstance(metadata, dict) and all(isinstance(v, str) for v in metadata.values())):
        raise UsageError(f"{path} has bad metadata: it must map names to strings.")
    size = start + max((_end(path, *entry) for entry in header.items()), default=0)
    if len(content) != size:
        fault = "is truncated" if len(content) < size else "has extra bytes at its end"
        raise UsageError(f"{path} {fault}: it has {len(content):,} bytes, not {size:,}.")
    try:
        found = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise UsageError(f"{path} is not a valid safetensors file: {str(error)!a}.") from error
    tensors = {name: Tensor(t["dtype"], tuple(t["shape"]), t["data"]) for name, t in found}
    return File(path, metadata, {name: tensors[name] for name in header})


def _header(path: Path, content: bytes) -> tuple[dict[str, Any], int]:
    """The header, and where the data starts."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in pairs:
            if name in found:
                raise UsageError(f"{path} names {name!r} twice.")
            found[name] = value
        return found

    if len(content) <= _LENGTH:
        raise UsageError(f"{path} is {'truncated' if content else 'empty'}: it has no header.")
    start = _LENGTH + int.from_bytes(content[:_LENGTH], "little")
    if start > _LARGEST_HEADER or not content[_LENGTH : _LENGTH + 64].lstrip().startswith(b"{"):
        kinds = [f" It is {kind}." for magic, kind in _FOREIGN.items() if content.startswith(magic)]
        hint = " It must start with its header's length, in 8 little-endian bytes, and then JSON."
        raise UsageError(f"{path} is not a safetensors file.{(*kinds, hint)[0]}")
    if len(content) < start:
        raise UsageError(f"{path} is truncated: it ends inside its header.")
    try:
        return json.loads(content[_LENGTH:start].decode(), object_pairs_hook=without_repeats), start
    except UsageError:
        raise
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The header of {path} is not valid JSON: {error}.") from error


def _end(path: Path, name: str, entry: Any) -> int:
    """Where the tensor's data ends."""
    match entry:
        case {"dtype": str(code), "shape": [*shape], "data_offsets": [int(start), int(end)]} if all(
            isinstance(length, int) and length >= 0 for length in shape
        ):
            size = _TYPES[code].itemsize if code in _TYPES and len(shape) <= 64 else None
            if size and end - start != size * np.prod(shape, dtype=object):
                raise UsageError(
                    f"In {path}, the tensor {name!r} has {end - start:,} bytes, which does not fit"
                    f" its dtype {code} and its shape {shape}."
                )
            return end
    raise UsageError(f"In {path}, the tensor {name!r} needs a dtype, a shape and two data_offsets.")
