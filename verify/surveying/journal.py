"""A folder of finished work, from which an interrupted survey resumes."""

import base64
import dataclasses
import hashlib
import io
import json
import os
import platform
import zlib
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from verify.errors import UsageError
from verify.system.files import source_digest, write_whole
from verify.system.paths import FilePath

_SETTINGS = ("XLA_", "JAX_", "MKL_", "ATEN_", "ONEDNN_", "TORCH", "TRITON_", "LIGER_", "NPY_")
"""Environment variables that begin so may change a library's arithmetic."""


class Journal:
    """Holds values made of the dataclasses in `kinds`, arrays and JSON's types, one to a file.

    An entry is found only under the same dlverify, machine, installed packages and settings.
    """

    def __init__(self, folder: FilePath, kinds: Iterable[type]) -> None:
        self._folder, self._kinds = Path(folder), {kind.__name__: kind for kind in kinds}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use the folder {folder}: {error.strerror}.") from error
        packages = sorted({f"{found.name} {found.version}" for found in metadata.distributions()})
        settings = sorted(pair for pair in os.environ.items() if pair[0].startswith(_SETTINGS))
        self._context = [source_digest(), platform.platform(), packages, settings]

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(json.dumps([self._context, key]).encode()).hexdigest()
        return self._folder / f"{digest[:32]}.json.z"

    def get(self, key: Any) -> Any:
        """None if the entry is absent or damaged, so that its work is done again."""
        try:
            return self._decoded(json.loads(zlib.decompress(self._path(key).read_bytes())))
        except (OSError, zlib.error, ValueError, KeyError, TypeError):
            return None

    def put(self, key: Any, value: Any) -> None:
        write_whole(self._path(key), zlib.compress(json.dumps(_encoded(value)).encode()))

    def _decoded(self, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        kind, content = value
        if kind == "array":
            return np.load(io.BytesIO(base64.b64decode(content)), allow_pickle=False)
        if kind == "tuple":
            return tuple(map(self._decoded, content))
        fields = {key: self._decoded(item) for key, item in content.items()}
        return fields if kind == "dict" else self._kinds[kind](**fields)


def _encoded(value: Any) -> Any:
    """Not a pickle, so that opening a folder from elsewhere runs no code."""
    if isinstance(value, np.ndarray):
        np.save(stream := io.BytesIO(), value, allow_pickle=False)
        return ["array", base64.b64encode(stream.getvalue()).decode()]
    if isinstance(value, tuple | list):
        return ["tuple", list(map(_encoded, value))]
    if isinstance(value, dict):
        return ["dict", {key: _encoded(item) for key, item in value.items()}]
    if dataclasses.is_dataclass(value):
        return [type(value).__name__, _encoded(vars(value))[1]]
    return value.item() if isinstance(value, np.generic) else value
