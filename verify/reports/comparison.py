"""A comparison's report, as text and as JSON."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from rich.text import Text

from verify.comparing.results import Mismatch
from verify.findings import AuditResult
from verify.reports import audit
from verify.reports.audit import COLORS, Report, labeled
from verify.reports.quoting import one_line, printable, quoted

_LONGEST_REPRODUCER = 3000
_LARGEST_ARRAY = 2**14
"""Entries. JSON has the shape of a larger one, and its values only in the reproducer."""


class ComparisonReport(Report):
    """An audit's report. Its findings also have `output`, `when` and `call`."""

    def __str__(self) -> str:
        return as_text(self).plain


def mismatches(report: AuditResult) -> list[Mismatch]:
    return cast(list[Mismatch], report.findings)


def heading(finding: Mismatch) -> str:
    return one_line(f"{finding.dtype}, {finding.summary}")


def entry(finding: Mismatch) -> str:
    """The entry that is furthest off."""
    if finding.index is None:
        return ""
    tables = finding.got, finding.expected, finding.allowed
    got, true, allowed = (float(np.asarray(table)[finding.index]) for table in tables)
    digits = {"float64": 17, "float32": 9}.get(finding.dtype, 6)
    place = f" at {list(finding.index)}" if np.asarray(finding.got).size > 1 else ""
    limit = f", allowed error {allowed:.2g}" if allowed != 2.0**-64 else ""
    return f"got {got:.{digits}g}{place}, true value {true:.{digits}g}{limit}"


def _details(finding: Mismatch) -> Iterator[str]:
    yield from labeled("when", finding.when, wrap=True)
    yield from labeled("call", finding.call, wrap=True)
    yield from labeled("entry", entry(finding))
    yield from labeled("traceback", quoted(finding.traceback or ""))


def _findings(report: AuditResult) -> Text:
    """Further outputs that are wrong in the same call get a line each."""
    text, last, findings = Text(), None, mismatches(report)
    for finding in findings:
        is_new = (finding.dtype, finding.call, finding.when) != last
        last = finding.dtype, finding.call, finding.when
        text.append("\n" * is_new + finding.verdict.upper(), f"bold {COLORS[finding.verdict]}")
        text.append(printable(f"  {heading(finding)}\n"), "bold")
        text.append(printable("".join(f"{line}\n" for line in _details(finding)) * is_new))
    script = findings[0].reproducer if report.verdict == "fail" else None
    if script and len(script) <= _LONGEST_REPRODUCER:
        text.append(printable(f"\n# To reproduce:\n{script}\n"))  # not indented, for pasting
    elif script:
        text.append(
            "\nThe script that reproduces it is long: see the finding's `reproducer` (--json).\n"
        )
    return text


def as_text(report: AuditResult) -> Text:
    title = f"{report.subject} against {report.operation} ({report.framework}, seed {report.seed})"
    return Text().append(one_line(title) + "\n", "bold") + _findings(report) + audit.ending(report)


def brief(report: AuditResult) -> str:
    """The message of a failed assertion."""
    finding, *others = mismatches(report)
    more = f" and {len(others)} more finding{'s' * (len(others) > 1)}" if others else ""
    lines = [f"{finding.verdict.upper()}  {heading(finding)}", *_details(finding)]
    lines.append(f"For a script that reproduces it{more}, print this error's .report.")
    return printable("\n".join(lines))


def _abridged(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _abridged(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_abridged(item) for item in value]
    if isinstance(value, np.ndarray) and (value.size > _LARGEST_ARRAY or value.dtype.kind == "c"):
        return {"shape": value.shape}
    return value


def as_json(report: AuditResult) -> dict[str, Any]:
    return dict(_abridged(audit.as_json(report, "compare")))
