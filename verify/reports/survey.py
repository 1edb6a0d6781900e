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
from verify.surveying.results import Cell, Comparison, SurveyResult
from verify.system.files import SCHEMA, source_digest, versions

SHORT_DTYPES = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_MARKS = {"pass": "ok", "warn": "warn", "fail": "FAIL", "unsupported": "n/a", "error": "ERROR"}
_LEGEND = "n/a: dtype refused   *: a documented trade-off   blank: not offered"
_CELL_WIDTH = 6
_WIDTH = 100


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
        "findings": [
            {"library": cell.library, **finding_record(f), "trade_off": cell.trade_off_for(f)}
            for cell, f in survey.findings
        ],
    }


def _cell_record(cell: Cell) -> dict[str, Any]:
    keys = ("library", "operation", "dtype", "call", "status", "problem", "is_trade_off")
    sections = [section_record(section) | _breadth(section) for section in cell.sections]
    return {key: getattr(cell, key) for key in keys} | {"sections": sections}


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
    """With a baseline, only the failures that are news are described."""
    text = Text()
    worse = {change.place for change in survey.comparison.worse} if survey.comparison else None
    failures = [
        (cell, f)
        for cell, f in survey.findings
        if f.verdict == "fail"
        and (worse is None or (cell.library, f.operation, f.dtype, f.check) in worse)
    ]
    for library in survey.libraries:
        own = [(cell, finding) for cell, finding in failures if cell.library == library.name]
        for _, group in groupby(own, lambda pair: pair[0].operation):
            text += _failure(list(group))
    for columns in _panels(survey):
        text += _matrix(survey, columns)
    text.append(f"{_LEGEND}\n\n", "dim")
    text.append(printable("".join(f"{line}\n" for line in _remarks(survey))))
    if survey.comparison:
        text += _comparison(survey.comparison)
    return text + _summary(survey)


def _failure(found: list[tuple[Cell, Finding]]) -> Text:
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
