"""A baseline: a survey reduced to what is compared, and the small file that holds it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from verify.errors import UsageError
from verify.findings import VERDICTS, Verdict, worst_of
from verify.operations import OPERATIONS
from verify.operations.operation import Layout
from verify.system.files import SCHEMA, strict

Place = tuple[str, ...]
_CELL = ("library", "operation", "dtype")
_LARGEST_FILE = 2**30
_RELEASED_ROWS, _RELEASED_MATRICES = 2620, 80


@dataclass(frozen=True)
class Failure:
    """How many inputs showed one kind of failure, and its worst error over the allowed error."""

    count: int
    excess: float | None = None


@dataclass(frozen=True)
class Check:
    """The value or the gradient of one cell.

    `failing_share` is the share of inputs that fail, and `median_excess` is taken over those.
    """

    verdict: Verdict
    failures: Mapping[str, Failure] = field(default_factory=dict)
    failing_share: float | None = None
    median_excess: float | None = None

    @property
    def count(self) -> int:
        return sum(failure.count for failure in self.failures.values())


@dataclass(frozen=True)
class Baseline:
    """`checks` has each judged library, operation, dtype and check.

    `cells` and `libraries` give statuses. `auditor` is a digest of the dlverify that made it.
    """

    checks: Mapping[Place, Check]
    cells: Mapping[Place, str]
    libraries: Mapping[str, str]
    versions: Mapping[str, str] = field(default_factory=dict)
    seed: int = 0
    auditor: str | None = None

    @classmethod
    def of_report(cls, report: Mapping[str, Any]) -> Self:
        cells: dict[Place, str] = {}
        sections: dict[Place, Mapping[str, Any]] = {}
        findings: dict[Place, list[Any]] = {}
        for cell in _field(report, "cells", list):
            place = _texts(cell, *_CELL)
            cells[place] = _field(cell, "status", str)
            for section in _field(cell, "sections", list):
                if section["status"] in VERDICTS:
                    sections[place + _texts(section, "check")] = section
        for finding in _field(report, "findings", list):
            findings.setdefault(_texts(finding, *_CELL, "check"), []).append(finding)
        checks = {
            place: _reported(sections.get(place, {}), findings.get(place, []))
            for place in sections | findings
        }
        if "auditor" not in report:
            checks |= {p: _with_share(checks[p], p[1], s["judged"]) for p, s in sections.items()}
        listed = _field(report, "libraries", list)
        libraries = {_field(x, "name", str): _field(x, "status", str) for x in listed}
        return cls(checks, cells, libraries, *_origin(report))

    @classmethod
    def of_file(cls, document: Mapping[str, Any]) -> Self:
        checks = {
            _place(name, 4): _stored(x) for name, x in _field(document, "checks", dict).items()
        }
        unjudged, libraries = (_field(document, key, dict) for key in ("unjudged", "libraries"))
        cells = {_place(name, 3): _field(unjudged, name, str) for name in unjudged}
        statuses = {name: _field(libraries, name, str) for name in libraries}
        return cls(checks, cells, statuses, *_origin(document))

    def as_file(self) -> bytes:
        """JSON with one line for each check, so that a renewed baseline has a readable diff."""
        unjudged = {place: status for place, status in self.cells.items() if status not in VERDICTS}
        head = {"schema": SCHEMA, "command": "baseline", "seed": self.seed, "auditor": self.auditor}
        tables = {
            "versions": self.versions,
            "libraries": self.libraries,
            "unjudged": {" ".join(place): status for place, status in sorted(unjudged.items())},
            "checks": {" ".join(p): _brief(asdict(self.checks[p])) for p in sorted(self.checks)},
        }
        parts = [f'"{key}": {json.dumps(value)}' for key, value in head.items()]
        for key, table in tables.items():
            lines = (f"\n  {json.dumps(k)}: {json.dumps(strict(v))}" for k, v in table.items())
            parts.append(f'"{key}": {{{",".join(lines)}\n }}')
        return ("{\n " + ",\n ".join(parts) + "\n}\n").encode()

    def absence(self, place: Place) -> str:
        """Why a check was not judged."""
        status = self.cells.get(place[:3])
        return status if status in ("error", "unsupported") else "not judged"


def read(path: Path) -> Baseline:
    """From a baseline's own file, or from a survey's JSON report."""
    again = "Make one with `dlverify survey --save-baseline FILE`."
    try:
        with path.open("rb") as stream:
            content = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the baseline {path}: {error.strerror}.") from error
    if len(content) > _LARGEST_FILE:
        raise UsageError(f"The baseline {path} is larger than the limit of 1 GiB. {again}")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The baseline {path} is not JSON: {error}.") from error
    if not isinstance(document, dict) or document.get("command") not in ("baseline", "survey"):
        raise UsageError(f"{path} is no baseline, and not a survey's report. {again}")
    if (schema := document.get("schema")) != SCHEMA:
        raise UsageError(f"The baseline {path} has schema {schema!r}, not {SCHEMA}. {again}")
    try:
        is_report = document["command"] == "survey"
        baseline = Baseline.of_report(document) if is_report else Baseline.of_file(document)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UsageError(f"The baseline {path} is damaged: {fault}. {again}") from error
    if not baseline.checks:
        raise UsageError(f"The baseline {path} judged nothing. {again}")
    return baseline


def _reported(section: Mapping[str, Any], findings: list[Any]) -> Check:
    verdict = worst_of(map(_verdict, findings))
    failures: dict[str, Failure] = {}
    for finding in findings:
        if finding["verdict"] == "fail":
            kind, excess = _field(finding, "kind", str), _number(finding["worst"], "excess")
            other = failures.get(kind, Failure(0))
            sizes = [size for size in (excess, other.excess) if size is not None]
            failures[kind] = Failure(other.count + _count(finding), max(sizes, default=None))
    return Check(
        verdict, failures, _number(section, "failing_share"), _number(section, "median_excess")
    )


def _with_share(check: Check, operation: str, judged: int) -> Check:
    """Release 0.1.0 stored counts alone, but how many inputs its search sent is known."""
    if not check.failures or operation not in OPERATIONS:
        return check
    sent = {Layout.ELEMENTWISE: judged, Layout.MATRIX: _RELEASED_MATRICES}
    inputs = sent.get(OPERATIONS[operation].layout, _RELEASED_ROWS)
    return replace(check, failing_share=min(check.count / max(inputs, 1), 1))


def _stored(record: Mapping[str, Any]) -> Check:
    verdict, listed = _verdict(record), record.get("failures", {})
    failures = {kind: Failure(_count(x), _number(x, "excess")) for kind, x in listed.items()}
    if bool(failures) != (verdict == "fail"):
        raise ValueError("a check's verdict does not fit its failures")
    return Check(
        verdict, failures, _number(record, "failing_share"), _number(record, "median_excess")
    )


def _brief(record: Mapping[str, Any]) -> dict[str, Any]:
    """Without what is empty."""
    kept = {key: value for key, value in record.items() if value not in (None, {})}
    return {key: _brief(x) if isinstance(x, Mapping) else x for key, x in kept.items()}


def _origin(document: Mapping[str, Any]) -> tuple[dict[str, str], int, str | None]:
    return (
        _field(document, "versions", dict),
        _field(document, "seed", int),
        document.get("auditor"),
    )


def _field(record: Mapping[str, Any], key: str, kind: type) -> Any:
    if not isinstance(record[key], kind):
        raise TypeError(f"{key!r} is not of type {kind.__name__}")
    return record[key]


def _texts(record: Mapping[str, Any], *keys: str) -> Place:
    return tuple(_field(record, key, str) for key in keys)


def _place(name: str, length: int) -> Place:
    if len(place := tuple(name.rsplit(" ", length - 1))) != length:
        raise ValueError(f"{name!r} does not have {length} parts")
    return place


def _verdict(record: Mapping[str, Any]) -> Verdict:
    verdict: Verdict = record["verdict"]
    if verdict not in VERDICTS:
        raise ValueError(f"{verdict!r} is no verdict")
    return verdict


def _count(record: Mapping[str, Any]) -> int:
    if not 0 <= (count := int(_field(record, "count", int))) < 2**63:
        raise ValueError(f"{count} is no count")
    return count


def _number(record: Mapping[str, Any], key: str) -> float | None:
    """Three digits of it. JSON holds infinity as "inf", and NaN is as unknown as None."""
    number = float(record[key]) if record.get(key) is not None else -1
    return float(f"{number:.3g}") if number >= 0 else None
