"""A survey's report, as text and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

import numpy as np
from rich.text import Text

from verify.findings import VERDICTS, Finding, Section
from verify.reports.audit import COLORS, describe, finding_record, section_record
from verify.reports.quoting import one_line, printable
from verify.surveying.baseline import Baseline
from verify.surveying.defects import known_defects
from verify.surveying.results import Cell, Comparison, Defect, SurveyResult
from verify.system.files import SCHEMA, source_digest, versions

SHORT_DTYPES = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_MARKS = {"pass": "ok", "warn": "warn", "fail": "FAIL", "unsupported": "n/a", "error": "ERROR"}
_LEGEND = "n/a: dtype refused   *: a documented trade-off   blank: not offered"
_CELL_WIDTH = 6
_WIDTH = 100
Found = list[tuple[Cell, Finding]]


class Survey(SurveyResult):
    """`str(survey)` is the text that the command prints.

    An operation that a library does not offer has no cell.
    """

    def __str__(self) -> str:
        return as_text(self).plain


def as_baseline(survey: SurveyResult) -> Baseline:
    return Baseline.of_report(as_json(survey))


def as_json(survey: SurveyResult) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "command": "survey",
        "verdict": survey.verdict,
        "conforms": survey.conforms,
        "versions": versions() | {x.name: x.version for x in survey.libraries if x.version},
        "seed": survey.seed,
        "auditor": source_digest(),
        "judged": survey.judged,
        "comparison": survey.comparison and asdict(survey.comparison),
        "libraries": list(map(asdict, survey.libraries)),
        "cells": list(map(_cell_record, survey.cells)),
        "defects": [_defect_record(*group) for group in by_defect(survey.findings)],
        "findings": [_finding_record(*pair) for pair in survey.findings],
    }


def by_defect(found: Found) -> list[tuple[Defect, list[str]]]:
    """The known defects behind these findings, ranked by harm, each with where it showed."""
    places: dict[str, dict[str, dict[str, None]]] = {}
    for cell, finding in found:
        if defect := cell.defect_for(finding):
            check = f"{cell.library} {cell.operation} {finding.check}"
            places.setdefault(defect.name, {}).setdefault(check, {})[cell.dtype] = None
    return [
        (defect, [f"{check} in {', '.join(dtypes)}" for check, dtypes in checks.items()])
        for defect in known_defects()
        if (checks := places.get(defect.name))
    ]


def _defect_record(defect: Defect, places: list[str]) -> dict[str, Any]:
    record = {k: x for k, x in vars(defect).items() if k not in ("cells", "entries", "quote")}
    return record | {"seen": places}


def _finding_record(cell: Cell, finding: Finding) -> dict[str, Any]:
    defect = cell.defect_for(finding)
    labels = {"trade_off": cell.trade_off_for(finding), "defect": defect and defect.name}
    return {"library": cell.library, **finding_record(finding), **labels}


def _cell_record(cell: Cell) -> dict[str, Any]:
    keys = ["library", "operation", "dtype", "call", "status", "problem"]
    keys += ["is_trade_off", "is_deterministic"]
    excluded = cell.report.excluded if cell.report else ()
    sections = [section_record(section) | _breadth(section) for section in cell.sections]
    return {key: getattr(cell, key) for key in keys} | {"excluded": excluded, "sections": sections}


def _breadth(section: Section) -> dict[str, float | None]:
    """For a check that fails: the share of sampled inputs that do, and their median error.

    Unlike a count, the share is not swamped by one call with very many rows.
    """
    if section.status != "fail" or (samples := section.samples) is None:
        return {}
    with np.errstate(all="ignore"):
        excess = samples.error / samples.allowed
    fails = samples.verdict == VERDICTS.index("fail")
    excess = excess[fails & np.isfinite(excess)]
    return {
        "failing_share": float(fails.mean()),
        "median_excess": float(np.median(excess)) if excess.size else None,
    }


def mark(cell: Cell | None) -> str:
    return _MARKS[cell.status] + "*" * cell.is_trade_off if cell else ""


def as_text(survey: SurveyResult) -> Text:
    """Failures with no known cause come first, then known defects, and last the trade-offs.

    With a baseline, only the failures that are news are described.
    """
    text = Text()
    worse = {change.place for change in survey.comparison.worse} if survey.comparison else None
    failures = [
        (cell, f)
        for cell, f in survey.findings
        if f.verdict == "fail"
        and (worse is None or (cell.library, f.operation, f.dtype, f.check) in worse)
    ]
    others = [(cell, finding) for cell, finding in failures if not cell.defect_for(finding)]
    text += _failures(survey, [pair for pair in others if not pair[0].trade_off_for(pair[1])])
    for defect, places in by_defect(failures):
        text += _defect(defect, places)
    text += _failures(survey, [pair for pair in others if pair[0].trade_off_for(pair[1])])
    for columns in _panels(survey):
        text += _matrix(survey, columns)
    text.append(f"{_LEGEND}\n\n", "dim")
    text.append(printable("".join(f"{line}\n" for line in _remarks(survey))))
    if survey.comparison:
        text += _comparison(survey.comparison)
    return text + _summary(survey)


def _defect(defect: Defect, places: list[str]) -> Text:
    paragraphs = [f"Seen: {'; '.join(places)}.", defect.when, f"Cause: {defect.cause}"]
    lines = [line for text in paragraphs for line in textwrap.wrap(text, _WIDTH - 6)]
    lines += [f"Source: {defect.source}", *[f"Reported: {defect.report}"] * bool(defect.report)]
    text = Text().append("FAIL", "bold red").append(f"  {defect.library}: {defect.title}\n", "bold")
    return text.append(textwrap.indent("\n".join(lines), " " * 6) + "\n\n")


def _failures(survey: SurveyResult, found: Found) -> Text:
    text = Text()
    for library in survey.libraries:
        own = [(cell, finding) for cell, finding in found if cell.library == library.name]
        for _, group in groupby(own, lambda pair: pair[0].operation):
            text += _failure(list(group))
    return text


def _failure(found: Found) -> Text:
    """One operation of one library, with each check's worst example, in float32 if it has one."""
    text = Text()
    for check in ("value", "gradient"):
        pairs = [(cell, finding) for cell, finding in found if finding.check == check]
        if not pairs:
            continue
        cell, finding = min(pairs, key=lambda pair: pair[1].dtype != "float32")
        dtypes = ", ".join(dict.fromkeys(f.dtype for _, f in pairs))
        text.append("FAIL", "bold red")
        text.append(f"  {cell.library} {cell.operation} {check} in {dtypes}\n", "bold")
        lines = [cell.call.splitlines()[-1], f"{finding.dtype}: {one_line(finding.summary)}"]
        lines += describe(finding.worst, finding)
        if note := cell.trade_off_for(finding):
            lines += textwrap.wrap(f"A documented trade-off: {note}", _WIDTH - 6)
        text.append(printable(textwrap.indent("\n".join(lines), " " * 6)) + "\n\n")
    return text


def _panels(survey: SurveyResult) -> list[list[tuple[str, str]]]:
    """The columns in groups that fit the width, with no library split between two."""
    panels: list[list[tuple[str, str]]] = []
    for _, group in groupby(survey.columns, lambda column: column[0]):
        columns = list(group)
        if not panels or (len(panels[-1]) + len(columns)) * _CELL_WIDTH > _WIDTH - 32:
            panels.append([])
        panels[-1] += columns
    return panels


def _matrix(survey: SurveyResult, columns: list[tuple[str, str]]) -> Text:
    rows = {op: [survey.cell(name, op, d) for name, d in columns] for op in survey.operations}
    margin = max(map(len, rows)) + 2
    titles, heads, widths = "", "", []
    for library in survey.libraries:
        if dtypes := [SHORT_DTYPES[dtype] for name, dtype in columns if name == library.name]:
            title = one_line(f"{library.name} {library.version or ''}")
            before = _CELL_WIDTH * (len(dtypes) - 1)
            own = [_CELL_WIDTH] * (len(dtypes) - 1) + [max(len(title) - before, _CELL_WIDTH) + 2]
            titles += title.ljust(sum(own))
            heads += "".join(map(str.ljust, dtypes, own))
            widths += own
    text = Text()
    text.append("".join(f"{'':{margin}}{line.rstrip()}\n" for line in (titles, heads)), "bold")
    for operation, cells in rows.items():
        if any(cells):
            line = Text(operation.ljust(margin))
            for cell, width in zip(cells, widths, strict=True):
                color = cell and (COLORS | {"error": "bold red"}).get(cell.status)
                line.append(mark(cell).ljust(width), color or "dim")
            line.rstrip()
            text += line + "\n"
    return text + "\n"


def _remarks(survey: SurveyResult) -> Iterator[str]:
    for library in survey.libraries:
        if library.problem:
            yield f"{library.name} was not surveyed. {one_line(library.problem)}"
    for cell in survey.cells:
        if cell.status == "error":
            problem = one_line(cell.problem or "")
            yield f"{cell.library} {cell.operation} {cell.dtype} was not judged. {problem}"
    varying: dict[str, list[str]] = {}
    for cell in survey.nondeterministic:
        varying.setdefault(one_line(f"{cell.library} {cell.operation}"), []).append(cell.dtype)
    for name, dtypes in varying.items():
        yield f"{name} is not deterministic in {', '.join(dtypes)}, so surveys may differ there."
    noted = {(c.library, c.operation): c.trade_off for c in survey.cells if c.is_trade_off}
    for (name, operation), trade_off in noted.items():
        assert trade_off
        remark = f"* {name} {operation}: {trade_off.note}"
        yield from textwrap.wrap(remark, _WIDTH, subsequent_indent="  ")
    if survey.findings:
        yield "--json and --html give every finding, with a script that reproduces it."


def _comparison(comparison: Comparison) -> Text:
    text = Text(f"\nAgainst {one_line(comparison.baseline)}:\n")
    for label, color, changes in (
        ("WORSE", "bold red", comparison.worse),
        ("better", "green", comparison.better),
        ("unclear", "yellow", comparison.unclear),
    ):
        for change in changes:
            text.append(f"  {label:8}", color).append(f"{one_line(str(change))}\n")
    if not (comparison.worse or comparison.better or comparison.unclear):
        text.append("  No change.\n")
    return text.append("".join(f"  {one_line(note)}\n" for note in comparison.notes))


def _summary(survey: SurveyResult) -> Text:
    counts = Counter(cell.status for cell in survey.cells)
    tally = ", ".join(f"{counts[status]} {status}" for status in _MARKS if counts[status])
    totals = f"{tally} ({survey.judged:,} values judged, seed {survey.seed})."
    if lost := [library.name for library in survey.libraries if library.fails]:
        totals += f" Not surveyed: {', '.join(lost)}."
    verdict = survey.verdict
    if survey.comparison:
        verdict = "pass" if survey.conforms else "fail"
        worse, better = len(survey.comparison.worse), len(survey.comparison.better)
        totals = f"{worse} worse and {better} better than the baseline. Cells: {totals}"
    else:
        totals = f"cells: {totals}"
    return Text("\n").append(verdict.upper(), f"bold {COLORS[verdict]}").append(f": {totals}")
