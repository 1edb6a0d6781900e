"""Writing reports: strict JSON, and files that appear whole or not at all."""

import json
import math
import os
import platform
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from verify import __version__
from verify.errors import UsageError

SCHEMA = 1


def versions(distributions: Iterable[str] = ()) -> dict[str, str]:
    names = ("numpy", "sympy", "mpmath", "python-flint", "hypothesis", *distributions)
    found = {name: metadata.version(name) for name in names}
    return {"dlverify": __version__, "python": platform.python_version(), **found}


def strict(value: Any) -> Any:
    """The value in JSON's types, with non-finite numbers as "nan", "inf" and "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        return strict(value.tolist())
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def require_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"Cannot write {path}: the folder {path.parent} does not exist.")


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    write_whole(path, (json.dumps(strict(document), indent=1, allow_nan=False) + "\n").encode())


def write_whole(path: Path, content: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # a pipe or device cannot be replaced
            path.write_bytes(content)
            return
        target = path.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
