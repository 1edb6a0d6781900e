"""An audit's report, as text and as JSON."""

import textwrap
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
from rich.text import Text

from verify.dtypes import DTYPES, FORMATS
from verify.findings import AuditResult, Example, Finding, Section
from verify.literals import as_glance, as_number
from verify.reports.coverage import coverage_paragraphs
from verify.reports.quoting import one_line, printable, quoted
from verify.system.files import SCHEMA, versions

COLORS = {"pass": "green", "warn": "yellow", "fail": "red"}
_LONGEST_REPRODUCER = 6000
_WIDTH = 100


class Report(AuditResult):
    """`str(report)` is the text that the command prints."""

    def __str__(self) -> str:
        return as_text(self).plain


def as_json(report: AuditResult, command: str = "audit") -> dict[str, Any]:
    library = [report.framework] if report.framework in ("autograd", "jax", "torch") else []
    return {
        "schema": SCHEMA,
        "command": command,
        "verdict": report.verdict,
        "versions": versions(library),
        **_fields(report, "sections"),
        "judged": report.judged,
        "sections": [section_record(section) for section in report.sections],
        "findings": [finding_record(finding) for finding in report.findings],
    }


def _fields(value: Any, *but: str) -> dict[str, Any]:
    return {f.name: getattr(value, f.name) for f in fields(value) if f.name not in but}


def section_record(section: Section) -> dict[str, Any]:
    peaks = [_fields(peak) for peak in section.peaks]
    return _fields(section, "findings", "samples") | {"peaks": peaks}


def finding_record(finding: Finding) -> dict[str, Any]:
    heading = {key: getattr(finding, key) for key in ("operation", "verdict", "kind")}
    return heading | _fields(finding) | {"worst": _fields(finding.worst)}


def as_text(report: AuditResult) -> Text:
    """A fault that recurs in another dtype, or a warning beside a failure, is told briefly."""
    text = Text()
    how = [f for f in (report.framework, report.seed is not None and f"seed {report.seed}") if f]
    how += [f"{name}={value:g}" for name, value in report.parameters.items()]
    how += [f"budget {report.budget:g}"] if report.budget else []
    title = f"{report.operation}: {report.subject}" + (f" ({', '.join(how)})" if how else "")
    text.append(one_line(title) + "\n", "bold")
    told: set[tuple[str, str, str]] = set()
    for finding in report.findings:
        key = (finding.check, finding.kind, finding.verdict)
        brief = key in told or finding.verdict != report.verdict
        told.add(key)
        text.append(f"\n{finding.verdict.upper()}", f"bold {COLORS[finding.verdict]}")
        heading = f"{finding.dtype} {finding.check}: {one_line(finding.summary)}"
        text.append(printable(f"  {heading}\n"), "bold")
        text.append(printable("".join(f"{line}\n" for line in _details(finding, brief))))
    return text + ending(report)


def ending(report: AuditResult) -> Text:
    """A line for each section, what was tried, and the verdict."""
    text = Text("\n")
    for section in report.sections:
        text.append(f"{section.dtype:8} {section.check:10}")
        text.append(f"{section.status:6}", COLORS.get(section.status, "dim"))
        text.append(f" {'; '.join(_remarks(section))}".rstrip() + "\n")
        text.append("".join(f"  {line}\n" for line in peak_lines(section)))
    for paragraph in coverage_paragraphs(report):
        text.append(textwrap.fill(printable(paragraph), _WIDTH, subsequent_indent="  ") + "\n")
    if report.excluded:
        text.append(f"Excluded, as asked: {'; '.join(report.excluded)}.\n")
    text.append("".join(f"{one_line(note)}\n" for note in report.notes))
    counts = [sum(f.verdict == verdict for f in report.findings) for verdict in ("fail", "warn")]
    words = zip(counts, ("failure", "warning"), strict=True)
    tally = ", ".join(f"{n} {word}{'s' * (n != 1)}" for n, word in words if n)
    strictly = " (an error under --strict)" if report.verdict == "warn" and report.strict else ""
    text.append(f"\n{report.verdict.upper()}{strictly}", f"bold {COLORS[report.verdict]}")
    return text.append(f": {tally or 'nothing found'} in {report.judged:,} values judged.")


def _remarks(section: Section) -> Iterator[str]:
    if section.judged:
        yield f"{section.judged:>9,} values"
    if section.status == "pass" and section.largest_excess is not None and not section.peaks:
        yield f"largest error {section.largest_excess:.2g} of the allowed"
    if section.status != "fail" and section.resolution:
        yield f"catches scale errors over {rounded_up(section.resolution)}"
    yield from section.regions
    yield from (one_line(note[:1].lower() + note[1:].removesuffix(".")) for note in section.notes)


def rounded_up(share: float) -> str:
    """To two digits, since the figure is a promise."""
    step = 10.0 ** (np.floor(np.log10(share)) - 1)
    share = np.ceil(share / step) * step
    return f"{100 * share:.2g}%" if share >= 1e-4 else f"{share:.2g}"


def peak_lines(section: Section) -> Iterator[str]:
    """Where an exhaustive audit saw the largest errors."""
    dtype, told = FORMATS[section.dtype], set()
    for peak in section.peaks:
        size = (
            f"{peak.ulps:.4g} ulps"
            if peak.measure == "ulps"
            else f"{peak.excess:.4g} of the allowed"
        )
        label = "  in the working range" if peak.measure in told else "largest error"
        told.add(peak.measure)
        x, got = map(dtype.shortest, (peak.x, peak.got))
        yield f"{label}: {size} at x = {x!r} (got {got!r}, true value {peak.expected:.10g})"


def labeled(label: str, content: str, *, wrap: bool = False) -> Iterator[str]:
    lines = textwrap.wrap(content, _WIDTH - 13) if wrap else content.splitlines()
    for number, line in enumerate(lines):
        yield f"  {'' if number else label:11}{line}"


def _details(finding: Finding, brief: bool) -> Iterator[str]:
    distinct = finding.worst.excess != finding.excess
    yield from labeled("smallest", "\n".join(describe(finding, finding)))
    if brief:
        return
    if distinct:
        yield from labeled("worst", "\n".join(describe(finding.worst, finding)))
    yield from labeled("cause", finding.cause or "", wrap=True)
    yield from labeled("remedy", finding.remedy or "", wrap=True)
    yield from labeled("traceback", quoted(finding.traceback or ""))
    if finding.reproducer and len(finding.reproducer) > _LONGEST_REPRODUCER:
        yield from labeled(
            "reproduce", "The script is long: see the finding's `reproducer` (--json)."
        )
    elif finding.reproducer:
        yield from ("", "# To reproduce:", finding.reproducer)  # not indented, for pasting


def describe(example: Example, finding: Finding) -> Iterator[str]:
    """The call, and a line on its entry that is furthest off."""
    dtype = DTYPES[finding.dtype]
    named = [*zip(finding.arguments, example.inputs, strict=True), ("upstream", example.upstream)]
    shown = [
        f"{name} = {x if isinstance(x, float) else as_glance(x, dtype)}"
        for name, x in named
        if x is not None
    ]
    place = f"  ({one_line(example.origin)})" if example.origin else ""
    yield (", " if sum(map(len, shown)) < 80 else "\n").join(shown) + place
    if example.got is None or example.index is None:
        return
    tables = (example.got, example.expected, example.allowed)
    got, true, allowed = (float(np.asarray(table)[example.index]) for table in tables)
    which = f" at {list(example.index)}" if np.size(example.got) > 1 else ""
    which += f" in {example.argument}" if example.argument and len(finding.arguments) > 1 else ""
    digits = 17 if dtype.bits == 64 else 9 if dtype.bits == 32 else 6
    got_text = as_number(dtype.shortest(got)) if dtype.bits > 16 else f"{got:.{digits}g}"
    true_text = f"{true:.{digits}g}" if dtype.bits < 64 else as_number(true)
    excess = example.excess or 0
    times = f", exceeded {excess:.3g} times" if 1 < excess < np.inf else ""
    yield f"got {got_text}{which}, true value {true_text}, allowed error {allowed:.2g}{times}"
    if finding.kind == "invariant" and np.size(example.got) > 1:
        yield f"the row sums to {np.sum(example.got[example.index[:-1]]):.{digits}g}"
