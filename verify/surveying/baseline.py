"""Comparing a survey with an earlier one's JSON report."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from verify.errors import UsageError
from verify.judging.findings import VERDICTS, Verdict, worst_of
from verify.reports.files import SCHEMA
from verify.surveying.results import Change, Comparison

Place = tuple[str, ...]
_CELL = ("library", "operation", "dtype")


@dataclass(frozen=True)
class Standing:
    """A report, reduced to what is compared.

    `checks` maps each judged library, operation, dtype and check to the verdict and kind of each
    of its findings. `cells` and `libraries` give statuses.
    """

    checks: dict[Place, set[tuple[Any, str]]]
    cells: dict[Place, str]
    libraries: dict[str, str]
    seed: int

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> Self:
        checks: dict[Place, set[tuple[Any, str]]] = {}
        cells = {}
        for cell in _records(document, "cells"):
            place = _texts(cell, *_CELL)
            (cells[place],) = _texts(cell, "status")
            for section in _records(cell, "sections"):
                if section["status"] in VERDICTS:
                    checks[place + _texts(section, "check")] = set()
        for finding in _records(document, "findings"):
            verdict, kind = _texts(finding, "verdict", "kind")
            if verdict not in VERDICTS:
                raise ValueError(f"{verdict!r} is no verdict")
            checks.setdefault(_texts(finding, *_CELL, "check"), set()).add((verdict, kind))
        listed = _records(document, "libraries")
        libraries = {_texts(x, "name")[0]: _texts(x, "status")[0] for x in listed}
        return cls(checks, cells, libraries, document["seed"])

    def verdict(self, place: Place) -> Verdict:
        return worst_of(verdict for verdict, _ in self.checks[place])

    def failures(self, place: Place) -> list[str]:
        return sorted(kind for verdict, kind in self.checks[place] if verdict == "fail")

    def absence(self, place: Place) -> str:
        """Why a check was not judged."""
        status = self.cells.get(place[:3])
        return status if status in ("error", "unsupported") else "not judged"


def _records(record: Mapping[str, Any], key: str) -> list[Any]:
    if not isinstance(record[key], list | tuple):
        raise TypeError(f"{key!r} is not a list")
    return list(record[key])


def _texts(record: Mapping[str, Any], *keys: str) -> Place:
    for key in keys:
        if not isinstance(record[key], str):
            raise TypeError(f"{key!r} is not a string")
    return tuple(record[key] for key in keys)


def read(path: Path) -> Standing:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read the baseline {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The baseline {path} is not JSON: {error}.") from error
    again = "Make one with `dlverify survey --json FILE`."
    if not isinstance(document, dict) or document.get("command") != "survey":
        raise UsageError(f"The baseline {path} is not a survey's report. {again}")
    if (schema := document.get("schema")) != SCHEMA:
        raise UsageError(f"The baseline {path} has schema {schema!r}, not {SCHEMA}. {again}")
    try:
        standing = Standing.of(document)
    except (KeyError, TypeError, ValueError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UsageError(f"The baseline {path} is damaged: {fault}. {again}") from error
    if not standing.checks:
        raise UsageError(f"The baseline {path} judged nothing. {again}")
    return standing


@dataclass(frozen=True)
class Scope:
    """The libraries, operations and dtypes asked for. An empty collection means all.

    `passed_over` are pairs of a library and a dtype that are left out all the same.
    """

    libraries: Collection[str]
    operations: Collection[str]
    dtypes: Collection[str]
    passed_over: Collection[Place] = ()

    def includes(self, place: Place) -> bool:
        asked = zip((self.libraries, self.operations, self.dtypes), place, strict=False)
        listed = all(not names or name in names for names, name in asked)
        return listed and place[:3:2] not in self.passed_over


def compare(
    name: str, old: Standing, new: Standing, scope: Scope, failing: Collection[str]
) -> Comparison:
    """`failing` are the libraries that should have been surveyed and could not be.

    Losing evidence is never an improvement, and a failure is excused only if the baseline has it.
    """
    better: list[Change] = []
    worse, notes = [], []
    for library in dict.fromkeys([*new.libraries, *old.libraries]):
        before, after = (side.libraries.get(library, "not surveyed") for side in (old, new))
        lost = before == "surveyed" and scope.includes((library,))
        if before != after != "surveyed" and (lost or library in failing):
            worse.append(Change((library,), before, after))
    told = {change.place[0] for change in worse}
    for is_worse, change in _changes(old, new, scope):
        if change.place[0] not in told:
            (worse if is_worse else better).append(change)
    for place, status in new.cells.items():
        judged_before = any(key[:3] == place for key in old.checks)
        if status == "error" != old.cells.get(place) and not judged_before:
            worse.append(Change(place, old.cells.get(place, "not judged"), status))
    if skipped := sum(not scope.includes(place) for place in old.checks):
        notes.append(f"Checks of the baseline that were not asked for this time: {skipped}.")
    if added := sum(p not in old.checks and not new.failures(p) for p in new.checks):
        notes.append(f"Checks that the baseline lacks, and that do not fail: {added}.")
    if old.seed != new.seed:
        notes.append(f"The baseline's seed was {old.seed}, so a change may be one of luck.")
    return Comparison(name, tuple(worse), tuple(better), tuple(notes))


def _changes(old: Standing, new: Standing, scope: Scope) -> Iterator[tuple[bool, Change]]:
    """Each check that changed, and whether for the worse."""
    for place in filter(scope.includes, dict.fromkeys([*new.checks, *old.checks])):
        if place not in new.checks:
            yield True, Change(place, old.verdict(place), new.absence(place))
        elif place not in old.checks:
            if new.failures(place) or old.absence(place) == "error":
                change = Change(place, old.absence(place), new.verdict(place))
                yield bool(new.failures(place)), change
        elif (before := old.verdict(place)) != (after := new.verdict(place)):
            yield VERDICTS.index(after) > VERDICTS.index(before), Change(place, before, after)
        elif (had := old.failures(place)) != (has := new.failures(place)):
            kinds = (f"fail ({', '.join(found)})" for found in (had, has))
            yield not set(has) <= set(had), Change(place, *kinds)
