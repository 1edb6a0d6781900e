"""Claims that users wrote: from a file, or as an assertion in their tests."""

import ast
import runpy
import sys
import traceback
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from spec.claim import Claim, Pitfall
from spec.lemmas import Lemma
from verify.errors import UsageError
from verify.suite.catalog import Entry
from verify.suite.check import Check


class Work(NamedTuple):
    entries: list[Entry]
    checks: list[Check]


def load(path: Path) -> Work:
    """The claims, pitfalls, lemmas and checks that the file defines, alone or in a list."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    name = f"_claims_{path.stem}" if path.stem in sys.modules else path.stem
    try:
        source = ast.parse(path.read_bytes(), path)
        values = runpy.run_path(str(path), run_name=name).values()
    except (Exception, SystemExit) as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f", line {lines[-1]}" if lines else ""
        raise UsageError(f"Cannot load {path}{where}: {type(error).__name__}: {error}") from error
    decorated = (node for node in source.body if getattr(node, "decorator_list", None))
    if twice := _repeated(vars(node)["name"] for node in decorated):
        raise UsageError(f"{path} defines {twice} twice, so the first would never be verified.")
    work = gathered(item for v in values for item in (v if isinstance(v, list | tuple) else [v]))
    if all(isinstance(entry, Lemma) for entry in work.entries):
        raise UsageError(f"{path} has no claims. Decorate a generator of steps with `spec.claim`.")
    return work


def gathered(values: Iterable[Any]) -> Work:
    distinct = list({id(value): value for value in values}.values())
    entries = [value for value in distinct if isinstance(value, Claim | Pitfall | Lemma)]
    checks = [value for value in distinct if isinstance(value, Check)]
    if twice := _repeated(entry.id for entry in entries):
        raise UsageError(f"Two claims have the id {twice}.")
    if strays := {check.subject for check in checks} - {entry.id for entry in entries}:
        raise UsageError(f"A check is for {min(strays)!r}, and no claim has that id.")
    return Work(entries, checks)


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
