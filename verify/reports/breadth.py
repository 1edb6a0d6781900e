"""A run for breadth, as text and as JSON."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from verify.reports.quoting import one_line
from verify.surveying.breadth.results import STATUSES, BreadthResult, Outcome
from verify.surveying.defects import known_defects
from verify.system.files import SCHEMA, versions


@dataclass(frozen=True, repr=False)
class Breadth(BreadthResult):
    """What `breadth` found. Printing it gives the command's report.

    Each of `outcomes` has an `entry` (with `group`, `name` and `dtype`), a `status` and `failures`.
    `conforms` is False for an error, or for a failure that no known defect explains.
    """

    def __str__(self) -> str:
        return "\n".join(_lines(self))

    def __repr__(self) -> str:
        return f"<Breadth: {len(self.outcomes)} entries>"


def _named(outcome: Outcome) -> str:
    return f"{outcome.entry.group} {outcome.entry.name} in {outcome.entry.dtype}"


def _table(result: BreadthResult) -> Iterator[str]:
    rows: dict[str, Counter[str]] = {}
    for outcome in result.outcomes:
        counts = rows.setdefault(f"{outcome.entry.group} {outcome.entry.dtype}", Counter())
        counts.update({"entries": 1, "samples": outcome.judged, outcome.status: 1})
    columns = ("entries", "samples", *STATUSES)
    yield " " * 17 + "".join(f"{column:>9}" for column in columns)
    for name, counts in rows.items():
        yield f"{name:17}" + "".join(f"{counts[column]:9,}" for column in columns)


def _lines(result: BreadthResult) -> Iterator[str]:
    yield ", ".join(f"{name} {version}" for name, version in result.versions.items())
    yield from _table(result)
    for group, package in result.missing.items():
        yield f"Not run: {group}, which needs {package}."
    failures = [(outcome, failure) for outcome in result.outcomes for failure in outcome.failures]
    for defect in known_defects():
        if seen := dict.fromkeys(_named(x) for x, f in failures if f.defect == defect.name):
            yield f"\nKNOWN    {defect.title} ({defect.name})\n  {', '.join(seen)}"
    for outcome in result.outcomes:
        if outcome.status in ("refused", "error"):
            problem = one_line(outcome.problem or "")
            yield f"\n{outcome.status.upper():9}{_named(outcome)}\n  {problem}"
    for outcome, failure in failures:
        if not failure.defect:
            yield f"\nFAIL     {_named(outcome)}\n  {one_line(failure.text)}"
    left = sum(outcome.is_unexplained for outcome in result.outcomes)
    yield f"\nEntries with an error or an unexplained failure: {left} of {len(result.outcomes):,}."


def as_json(result: BreadthResult) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "command": "breadth",
        "versions": versions() | result.versions,
        "conforms": result.conforms,
        "missing": result.missing,
        "outcomes": [asdict(outcome) for outcome in result.outcomes],
    }
