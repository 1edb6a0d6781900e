"""Rewrites the results in survey.md and survey-failures.md from a survey's JSON report.

    dlverify survey --json all.json
    python -m tools.survey_pages all.json

Later reports replace the cells of earlier ones. Nothing is written unless each failure has a known
cause or is a documented trade-off, and each defect's reproducer gives the number that is quoted.
"""

import json
import platform
import sys
from collections import Counter
from itertools import groupby
from pathlib import Path

from tools import defects
from verify.surveying.defects import HARMS, defects_of, known_defects
from verify.surveying.libraries import LIBRARIES
from verify.surveying.rows import ROWS, name_of

DOCS = Path(__file__).resolve().parents[1] / "docs"
OPENING = "<!-- From here, tools/survey_pages.py writes the page. -->"
CLOSING = "<!-- Up to here. -->"
DTYPES = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}
MARKS = {"pass": "ok", "warn": "warn", "fail": "FAIL", "unsupported": "n/a"}
COUNTED = [defect for defect in known_defects() if defect.harm != "limit"]
LINKED = "survey-failures.md"


def table(rows):
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def summary():
    counts = Counter(defect.library for defect in COUNTED).most_common()
    yield (
        f"[{len(COUNTED)} defects]({LINKED}) are confirmed:"
        f" {', '.join(f'{count} in `{name}`' for name, count in counts)}. The survey's own search"
        f" finds {sum(bool(defect.cells) for defect in COUNTED)} of them, and"
        f" [`dlverify breadth`](breadth.md) {sum(bool(x.entries) > bool(x.cells) for x in COUNTED)}"
        " more. The others came from"
        " trying the options and functions next to a failure. A report by others is known for"
        f" {sum(bool(defect.report) for defect in COUNTED)}. These show on ordinary inputs:"
    )
    ordinary = [defect for defect in COUNTED if defect.harm == "ordinary"]
    rows = [[f"`{x.library}`", f"[{x.title}]({LINKED}#{x.name})"] for x in ordinary]
    yield table([["library", "defect"], *rows])


def described(defect):
    yield f'<a id="{defect.name}"></a>'
    yield f"### {defect.library} {defect.versions[defect.library]}: {defect.title}"
    yield defect.when
    gives = defect.gives
    outcome = f"raises {gives}" if isinstance(gives, str) else f"prints {gives:.4g}"
    numbers = f"# {outcome}; the true value is {defects.true_value(defect):.4g}"
    yield f"```python\n{defect.reproducer}{numbers}\n```"
    notes = [f"{defect.cause} See `{defect.source}`{'' if defect.quote else ' †'}."]
    notes += [f"[Reported by others]({defect.report})."] * bool(defect.report)
    notes += ["[`dlverify breadth`](breadth.md) finds it."] * bool(defect.entries)
    notes += ["The survey's search does not reach it."] * (not defect.cells and not defect.entries)
    yield " ".join(notes)


def defects_part():
    yield "# Defects found in libraries"
    yield (
        f"These are the {len(COUNTED)} confirmed defects, the most harmful first. After them come"
        " the [documented trade-offs](#documented-trade-offs) and the [matrix](#the-matrix) of the"
        " [survey](survey.md). `tools/survey_pages.py` writes this page, and runs every reproducer."
    )
    yield (
        "Each was seen on a CPU, Liger's in Triton's interpreter, and none has been tried on a GPU."
        " The true values come from mpmath. A file marked † is compiled code that does not come"
        " with the package, so it was read in an earlier version. The ranking is model-labelled."
        " Nothing here was sent to the maintainers, and a defect with no link may be known to them."
    )
    for harm, group in groupby(known_defects(), lambda defect: defect.harm):
        yield f"## {HARMS[harm]}"
        for defect in group:
            yield from described(defect)


def merged(reports):
    """The cells, each with its failures, and the libraries' versions."""
    cells, versions = {}, {}
    for report in reports:
        versions |= report["versions"]
        for cell in report["cells"]:
            cells[place_of(cell)] = cell | {"failures": []}
        for finding in report["findings"]:
            if finding["verdict"] == "fail":
                cells[place_of(finding)]["failures"].append(finding)
    ordered = sorted(cells.values(), key=lambda cell: [*DTYPES].index(cell["dtype"]))
    ordered.sort(key=lambda cell: (ROWS.index(name_of(cell["operation"])), cell["operation"]))
    return ordered, versions


def place_of(record):
    return record["library"], record["operation"], record["dtype"]


def cause_of(finding, versions):
    known = defects_of(finding["library"], versions[finding["library"]])
    place = (*place_of(finding), finding["check"], finding["kind"])
    return next((defect for defect in known if defect.explains(*place)), None)


def gaps(cells, versions):
    """What keeps the results from being published."""
    judged = {place_of(cell) for cell in cells if cell["status"] != "error"}
    for name, bindings in LIBRARIES.items():
        planned = [(name, row, dtype) for row in bindings.calls for dtype in bindings.dtypes]
        yield from (f"{' '.join(x)} was not surveyed" for x in planned if x not in judged)
    failures = [f for cell in cells for f in cell["failures"] if not f["trade_off"]]
    causes = [cause_of(finding, versions) for finding in failures]
    for finding, cause in zip(failures, causes, strict=True):
        if cause is None:
            place = (*place_of(finding), finding["check"], finding["kind"])
            yield f"{' '.join(place)} has no known cause"
    yield from (
        f"{x.name} explains no cell" for x in known_defects() if x.cells and x not in causes
    )
    for defect, result in zip(known_defects(), defects.results_of(known_defects()), strict=True):
        if why := defects.objection(defect, result):
            yield f"{defect.name}: {why}"
        elif not defects.is_as_recorded(defect, result):
            yield f"{defect.name}: it gives {result:.4g} on this processor"


def mark(cell, versions):
    text = MARKS[cell["status"]] + "\\*" * cell["is_trade_off"]
    causes = [cause_of(f, versions) for f in cell["failures"] if not f["trade_off"]]
    return f"[{text}](#{min(causes, key=known_defects().index).name})" if causes else text


def results_part(cells, versions):
    notes = {
        (cell["library"], f"`{cell['operation']}`", finding["trade_off"]): None
        for cell in cells
        for finding in cell["failures"]
        if finding["trade_off"]
    }
    yield "## Documented trade-offs"
    yield "These fail the audit, but the library says that they may."
    yield table([["library", "operation", "what its documentation says"], *sorted(notes)])
    counts = Counter(cell["status"] for cell in cells)
    judged = sum(section["judged"] for cell in cells for section in cell["sections"])
    varying = {f"{c['library']}'s `{c['operation']}`" for c in cells if not c["is_deterministic"]}
    yield "## The matrix"
    yield (
        f"Of {len(cells)} cells, {counts['pass']} pass, {counts['warn']} warn, {counts['fail']}"
        f" fail and {counts['unsupported']} are unsupported. {judged:,} values were judged, on an"
        f" {platform.machine()} CPU under {platform.system()} and Python {versions['python']}."
        " A failure links to its cause, and \\* marks a trade-off. Not deterministic:"
        f" {', '.join(sorted(varying)) or 'none'}."
    )
    for name, bindings in LIBRARIES.items():
        own = groupby([c for c in cells if c["library"] == name], lambda cell: cell["operation"])
        rows = [[f"`{row}`", *(mark(cell, versions) for cell in group)] for row, group in own]
        yield f"### {name} {versions[name]}"
        yield table([["operation", *filter(bindings.dtypes.__contains__, DTYPES)], *rows])


def main(paths):
    cells, versions = merged(json.loads(Path(path).read_text()) for path in paths)
    if found := list(gaps(cells, versions)):
        sys.exit("\n".join(found))
    before, _, rest = (DOCS / "survey.md").read_text("utf-8").partition(OPENING)
    manual = [before + OPENING, *summary(), CLOSING + rest.partition(CLOSING)[2]]
    page = "\n\n".join([*defects_part(), *results_part(cells, versions)]) + "\n"
    (DOCS / "survey.md").write_text("\n\n".join(manual), "utf-8")
    (DOCS / LINKED).write_text(page, "utf-8")
    print(f"Ran {len(known_defects())} reproducers.")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
