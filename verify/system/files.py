"""Writing reports: strict JSON, and files that appear whole or not at all."""

import hashlib
import json
import math
import os
import platform
import shutil
import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from verify.errors import UsageError
from verify.system import ROOT, __version__
from verify.system.paths import FilePath, require_outputs

SCHEMA = 1
T = TypeVar("T")


def versions(distributions: Iterable[str] = ()) -> dict[str, str]:
    names = ("numpy", "sympy", "mpmath", "python-flint", "hypothesis", *distributions)
    found = {name: metadata.version(name) for name in names}
    return {"dlverify": __version__, "python": platform.python_version(), **found}


@cache
def source_digest() -> str:
    """Tells two states of dlverify apart, which may send other inputs under one version number."""
    digest = hashlib.sha256()
    for folder in (ROOT / "spec", ROOT / "verify"):
        for path in sorted(Path(folder).rglob("*.py")):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


def strict(value: Any) -> Any:
    """The value in JSON's types, with non-finite numbers as "nan", "inf" and "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        return strict(value.tolist())
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def json_bytes(document: Mapping[str, Any]) -> bytes:
    return (json.dumps(strict(document), indent=1, allow_nan=False) + "\n").encode()


def write_whole(path: FilePath, content: bytes) -> None:
    """Makes any missing folder. A file that is replaced keeps its permissions."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device cannot be replaced
            Path(path).write_bytes(content)
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex[:12]}.partial")
        try:
            partial.write_bytes(content)
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def writer(
    outputs: Mapping[str, tuple[FilePath | None, Callable[[T], bytes]]],
    inputs: Iterable[FilePath | None] = (),
) -> Callable[[T], None]:
    """A function that writes a result to each output, given as its path and how to render it.

    The paths are checked now, so that no long work is wasted.
    """
    paths = {what: path for what, (path, _) in outputs.items() if path}
    inputs = list(inputs) if paths else []
    require_outputs(paths, inputs)

    def write(result: T) -> None:
        for path, render in outputs.values():
            if path:
                # Where case is ignored, two names prove to be one file only once it exists.
                require_outputs(paths, inputs)
                write_whole(path, render(result))

    return write
