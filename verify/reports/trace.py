"""A trace's report, as text that fits one screen and as JSON."""

import linecache
import math
import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from rich.text import Text

from verify.reports.audit import COLORS
from verify.reports.quoting import one_line
from verify.system.files import SCHEMA, versions
from verify.tracing.results import Remedy, TraceFinding, TraceResult, percent

_WIDTH, _HEIGHT, _NAMES = 100, 36, 3


class _Room(NamedTuple):
    """How many there may be of each part of the text."""

    in_full: int
    in_brief: int
    lines: int
    remedies: int
    notes: int


_ROOMS = _Room(3, 5, 5, 3, 3), _Room(2, 3, 5, 2, 2), _Room(1, 4, 3, 1, 2), _Room(1, 2, 2, 1, 1)


class Trace(TraceResult):
    """What `trace` found. `str(report)` is the text that the command prints.

    `findings` are in order of execution, each with a `verdict`, `kind`, `module` and `line`.
    `shares` are largest first, each with a `module`, `line` and `share`. `error` is relative.
    """

    def __str__(self) -> str:
        return as_text(self).plain


def as_json(result: TraceResult) -> dict[str, Any]:
    heading = {"schema": SCHEMA, "command": "trace", "verdict": result.verdict}
    return heading | {"versions": versions([result.framework])} | asdict(result)


def brief(line: str) -> str:
    """Without the file's folders."""
    return line if line.startswith("(") else os.path.basename(line)


def code(line: str) -> str:
    file, _, number = line.rpartition(":")
    return one_line(linecache.getline(file, int(number))) if number.isdigit() else ""


def title(module: str) -> str:
    return one_line(module) or "the model"


def some(names: Sequence[str], most: int = _NAMES) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(title, names[:most])) + rest


def alike(findings: Iterable[TraceFinding]) -> list[list[TraceFinding]]:
    """One fault that recurs in many modules is one group. Failures come first."""
    groups: dict[tuple[object, ...], list[TraceFinding]] = {}
    for f in findings:
        groups.setdefault((f.verdict, f.kind, f.line, f.is_backward), []).append(f)
    return sorted(groups.values(), key=lambda group: group[0].verdict != "fail")


def advice(remedy: Remedy, error: float) -> str:
    what = title(remedy.module) if remedy.module else _listed(remedy.lines)
    # A share of nearly 1 says nothing of what is left without it.
    how = f"predicted {percent(remedy.predicted)}, then run" if remedy.share < 0.95 else "as run"
    falls = f"from {percent(error)} to {percent(remedy.measured)}"
    return f"Keep {what} in {remedy.dtype}: the error falls {falls} ({how})."


def _listed(lines: Sequence[str]) -> str:
    *most, last = (brief(line).removeprefix("(rounding ").removesuffix(")") for line in lines)
    return f"{', '.join(most)} and {last}" if most else last


def errors(result: TraceResult) -> str | None:
    named = {"The output is": result.error, "The gradients are": result.gradient_error}
    told = [
        f"{what} off by {percent(error)}." if error < math.inf else f"{what} not finite."
        for what, error in named.items()
        if error is not None
    ]
    # A wide run repeats a wrong formula, so its harm is not in these figures.
    if told and (result.matching or any(f.kind == "backward" for f in result.findings)):
        told[0] = f"By rounding alone, t{told[0][1:]}"
    return " ".join(told) or None


def tally(result: TraceResult) -> str:
    counts = Counter(finding.verdict for finding in result.findings)
    words = (counts["fail"], "failure"), (counts["warn"], "warning")
    found = ", ".join(f"{n} {word}{'s' * (n != 1)}" for n, word in words if n) or "nothing found"
    judged = f", of which {result.judged:,} round and were judged" if result.judged else ""
    return f"{found} in {result.steps:,} steps{judged}."


def as_text(result: TraceResult) -> Text:
    """As much as fits."""
    texts = [_text(result, room) for room in _ROOMS]
    return next((text for text in texts if text.plain.count("\n") < _HEIGHT), texts[-1])


def _text(result: TraceResult, room: _Room) -> Text:
    text = Text()
    how = f"{result.framework}, {result.dtype}" + ", with gradients" * result.backward
    other = f" against {result.matching.against}" if result.matching else ""
    text.append(one_line(f"trace: {result.subject}{other} ({how})") + "\n", "bold")
    groups = alike(result.findings)
    for number, group in enumerate(groups[: room.in_full + room.in_brief]):
        first = group[0]
        is_full = number < room.in_full and first.verdict == result.verdict
        text.append("\n" * (is_full or number == 0))
        text.append(first.verdict.upper(), f"bold {COLORS[first.verdict]}")
        where = some(list(dict.fromkeys(f.module for f in group)), 1)
        heading = f"  {first.kind} in {where}" + ", backward" * first.is_backward
        text.append(_clipped(heading + f", {brief(first.line)}" * (not is_full), 4) + "\n", "bold")
        text.append("".join(f"{line}\n" for line in _details(first) if is_full))
    if (rest := len(groups) - room.in_full - room.in_brief) > 0:
        text.append(f"... and {rest:,} more, in `report.findings` and the HTML and JSON reports.\n")
    for paragraph in (_precision(result, room), _coverage(result, room)):
        if lines := list(paragraph):
            text.append("\n" + "".join(f"{line}\n" for line in lines))
    strictly = " (an error under --strict)" if result.verdict == "warn" and result.strict else ""
    text.append(f"\n{result.verdict.upper()}{strictly}", f"bold {COLORS[result.verdict]}")
    return text.append(f": {tally(result)}")


def _clipped(line: str, used: int = 0) -> str:
    return line if len(line) <= _WIDTH - used else line[: _WIDTH - used - 3] + "..."


def _wrapped(words: str, first: str = "", rest: str = "  ") -> list[str]:
    return textwrap.wrap(one_line(words), _WIDTH, initial_indent=first, subsequent_indent=rest)


def _details(finding: TraceFinding) -> Iterator[str]:
    yield from _wrapped(finding.summary, "  ")
    if finding.kind != "weights":
        yield _clipped(f"  {'at':10}{one_line(brief(finding.line))}  {code(finding.line)}".rstrip())
    for number, operand in enumerate(finding.operands[:3]):
        yield f"  {'' if number else 'given':10}{operand}"
    if finding.kind in ("inaccurate", "disagreement", "precision") and finding.got is not None:
        yield f"  {'worst':10}{finding.got:.6g} for {finding.wide:.6g}"
    if finding.remedy:
        yield f"  {'remedy':10}{finding.remedy}"


def _precision(result: TraceResult, room: _Room) -> Iterator[str]:
    if told := errors(result):
        whose = " Shares of the latter:" if result.backward else " Its shares:"
        yield told + whose * bool(result.shares)
    lines = [(brief(line), code(line), s) for line, s in result.shares_by_line.items() if s >= 0.02]
    width = max((len(line) for line, source, _ in lines[: room.lines] if source), default=0)
    for line, source, share in lines[: room.lines]:
        yield _clipped(f"{share:6.0%}  {one_line(line):{width}}  {source}".rstrip())
    modules = [f"{title(m)} {s:.0%}" for m, s in result.shares_by_module.items() if s >= 0.02]
    if any(result.shares_by_module):
        yield from _wrapped(f"By module: {', '.join(modules[:_NAMES]) or 'none has 2%'}.")
    error = result.gradient_error if result.backward else result.error
    for remedy in result.remedies[: room.remedies]:
        yield from _wrapped(advice(remedy, error or 0))


def _coverage(result: TraceResult, room: _Room) -> Iterator[str]:
    if matching := result.matching:
        told = f"Compared {len(matching.compared):,} modules and {matching.weights:,} weights."
        if matching.gap is not None and matching.gap < math.inf:
            told += f" Rounding aside, the outputs differ by {percent(matching.gap)}."
        lists = {"Only here": matching.only_ours, "Only in the other": matching.only_theirs}
        told += "".join(f" {label}: {some(names)}." for label, names in lists.items() if names)
        yield from _wrapped(told)
        for reason, names in list(_by_reason(matching.uncompared.items()).items())[: room.notes]:
            yield from _wrapped(f"Not compared: {some(names, 2)}: {one_line(reason, 160)}.")
    steps = ((f"`{u.operator}` in {title(u.module)}", u.reason) for u in result.unjudged)
    for reason, names in list(_by_reason(steps).items())[: room.notes]:
        count = sum(u.count for u in result.unjudged if u.reason == reason)
        which = names[0] + f" and {count - 1:,} more" * (count > 1)
        yield from _wrapped(f"Not judged: {which}: {reason}.")
    for note in result.notes[: room.notes]:
        yield from _wrapped(note)


def _by_reason(items: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, reason in items:
        groups.setdefault(reason, []).append(name)
    return groups
