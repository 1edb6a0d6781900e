"""Checks on the files that a command will write, made before any long work."""

import inspect
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import all_suffixes
from os import PathLike
from pathlib import Path
from typing import Any

from verify.errors import UsageError

FilePath = str | PathLike[str]
Identity = tuple[int | str, ...]


def require_outputs(
    outputs: Mapping[str, FilePath | None], inputs: Iterable[FilePath | None] = ()
) -> None:
    """Refuses an output that cannot be written, or whose writing would destroy something.

    `outputs` maps a description, such as "the JSON report", to its path. Python code counts as an
    input whether listed or not, since a subject may import any module.
    """
    read = {_identity_of_input(path): path for path in inputs if path}
    written: dict[Identity, str] = {}
    for what, path in outputs.items():
        if not path:
            continue
        identity = _writable(what, path)
        if identity is None:
            continue
        refusal = f"Cannot write {what} to {path}:"
        if identity in read:
            raise UsageError(f"{refusal} it would overwrite the input {read[identity]}.")
        real = os.path.realpath(path)
        if os.path.isfile(real) and real.endswith(tuple(all_suffixes())):
            raise UsageError(f"{refusal} it would overwrite the Python code in {real}.")
        for other, name in written.items():
            if all(a == b for a, b in zip(identity, other, strict=False)):  # or one is in the other
                raise UsageError(f"{refusal} it would overwrite {name}.")
        written[identity] = f"{what}, {path}"


def source_files(*functions: Any) -> Iterator[str]:
    """The files that may define these callables or targets. Nothing is imported to find out."""
    for function in functions:
        if isinstance(function, str):
            yield (place := function.rpartition(":")[0])
            for folder in (os.curdir, *sys.path):
                module = os.path.join(folder, *place.split("."))
                yield from (f"{module}.py", os.path.join(module, "__init__.py"))
        elif callable(function):
            inner = inspect.unwrap(getattr(function, "func", function))
            named = inspect.isroutine(inner) or inspect.isclass(inner)
            with suppress(TypeError, OSError):  # a built-in has no file
                yield inspect.getfile(inner if named else type(inner))


def _identity_of_input(path: FilePath) -> Identity | None:
    """None if it cannot be read, which its reader will report."""
    try:
        status = os.stat(path)
    except (OSError, ValueError, TypeError):
        return None
    return status.st_dev, status.st_ino


def _writable(what: str, path: FilePath) -> Identity | None:
    """What all the names of one file share: its inode, or its nearest folder's and the way down.

    A pipe or a device has none, since writing to it replaces nothing.
    """
    if not isinstance(path, str | PathLike):
        raise UsageError(f"The place for {what} must be a path, not {path!r}.")
    try:
        found, missing = _nearest_existing(path)
        status = found.stat()
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"Cannot write {what} to {path}: {reason}.") from error
    if os.fspath(path).endswith(os.sep) or (not missing and stat.S_ISDIR(status.st_mode)):
        raise UsageError(f"Cannot write {what} to {path}: it names a folder, not a file.")
    if not missing and not stat.S_ISREG(status.st_mode):
        return None
    for place in [found] if missing else [found, found.resolve().parent]:
        if not os.access(place, os.W_OK):
            raise UsageError(f"Cannot write {what} to {path}: {place} is read-only.")
    return status.st_dev, status.st_ino, *missing


def _nearest_existing(path: FilePath) -> tuple[Path, tuple[str, ...]]:
    """The file itself, or its nearest folder and the names still to be made below that."""
    if _exists(Path(path)):
        return Path(path), ()
    real = Path(os.path.realpath(path))
    found = next(filter(_exists, [real, *real.parents]))
    missing = real.relative_to(found).parts
    for name in missing:
        _exists(found / name)  # raises if the name is too long for this file system
    return found, missing


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, it raises whatever else is wrong with the path."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True
