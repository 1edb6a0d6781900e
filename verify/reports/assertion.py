"""A report as the message of a failed assertion: the worst finding, and a line on the rest."""

import textwrap

import numpy as np

from verify.findings import FATAL, AuditResult, Finding
from verify.reports.audit import describe
from verify.reports.quoting import one_line, printable

_WIDTH = 100
_LONGEST_SCRIPT = 600


def brief(report: AuditResult) -> str:
    """About 15 lines."""
    finding = max(report.findings, key=_severity)
    title = f"{report.operation}: {report.subject}"
    lines = [
        f"{finding.verdict.upper()}  {finding.dtype} {finding.check}: {one_line(finding.summary)}",
        f"  {'subject':11}{one_line(title)}",
    ]
    parts = {
        "smallest": "\n".join(describe(finding, finding)).splitlines() if finding.inputs else []
    }
    if finding.worst.excess != finding.excess:
        parts["worst"] = "\n".join(describe(finding.worst, finding)).splitlines()[-2:]
    for label, text in ("cause", finding.cause), ("remedy", finding.remedy):
        parts[label] = textwrap.wrap(text or "", _WIDTH - 13)
    frames = [line for line in (finding.traceback or "").splitlines() if line.startswith("  File")]
    parts["raised at"] = [one_line(frame.strip()) for frame in frames[:1]]
    for label, part in parts.items():
        lines += [f"  {'' if number else label:11}{line}" for number, line in enumerate(part)]
    script = (finding.reproducer or "").splitlines()
    if script and len(lines) + len(script) <= 14 and sum(map(len, script)) <= _LONGEST_SCRIPT:
        lines += ["# To reproduce:", *script]
    others = len(report.findings) - 1
    more = f" and {others} more finding{'s' * (others > 1)}" if others else ""
    lines.append(
        f"For the whole report{more}, print what verify.audit returns, or this error's .report."
    )
    return printable("\n".join(lines))


def _severity(finding: Finding) -> tuple[bool, float]:
    """A call that gave no numbers is as bad as one that gave NaN. Of equals, the first is taken."""
    gave_nothing = finding.kind in (*FATAL, "exception", "wrong-shape")
    return finding.verdict == "fail", np.inf if gave_nothing else finding.worst.excess or 0
