"""Rewrites the results in survey.md and survey-failures.md from a survey's JSON report.

    dlverify survey --json all.json
    python -m tools.survey_pages all.json

Nothing is written unless every reproducer, when run, gives the wrong number that the page quotes.
"""

import json
import math
import platform
import subprocess
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path

import numpy as np

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARKER = "<!-- The rest of this page is written by tools/survey_pages.py. -->"
DTYPES = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}
MARKS = {"pass": "ok", "warn": "warn", "fail": "FAIL", "unsupported": "n/a"}
SHORT_SCRIPT = 800

# Importing a framework takes seconds, so the scripts of one library and dtype share a process.
RUNNER = """
import json, sys
entries = []
for script, position, index in json.load(sys.stdin):
    printed = []
    exec(script, {"print": printed.append})
    result = printed[0] if position is None else printed[0][position]
    for place in index:
        result = result[place]
    entries.append(float(result))
print(json.dumps(entries))
"""


def example_of(finding):
    """The worst example, unless it is long and the smallest is shorter."""
    examples = (finding["worst"], finding)
    return min(examples, key=lambda example: max(len(example["reproducer"]), SHORT_SCRIPT))


def entry(example, key):
    return float(np.array(example[key], dtype=object)[tuple(example["index"])])


def run_reproducers(failures):
    groups = defaultdict(list)
    for finding in failures:
        if finding["got"] is None:
            sys.exit(f"{name_of(finding)} is not about a number: {finding['summary']}")
        groups[finding["library"], finding["dtype"]].append(finding)
    for findings in groups.values():
        requests = []
        for finding in findings:
            example = example_of(finding)
            position = example["argument"] and finding["arguments"].index(example["argument"])
            requests.append((example["reproducer"], position, example["index"]))
        command = [sys.executable, "-I", "-W", "ignore", "-c", RUNNER]
        output = subprocess.check_output(command, input=json.dumps(requests), text=True)
        for finding, seen in zip(findings, json.loads(output), strict=True):
            quoted = entry(example_of(finding), "got")
            if seen != quoted and not (math.isnan(seen) and math.isnan(quoted)):
                sys.exit(f"The reproducer of {name_of(finding)} gave {seen}, not {quoted}.")


def name_of(finding):
    return " ".join(finding[key] for key in ("library", "operation", "dtype", "check"))


def table(rows):
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def cell_text(cells):
    """One library's statuses for one operation."""
    text = " ".join(MARKS[cell["status"]] + "\\*" * cell["is_trade_off"] for cell in cells)
    if all(cell["status"] != "fail" for cell in cells):
        return text
    return f"[{text}](survey-failures.md#{cells[0]['library']}-{cells[0]['operation']})"


def results(report):
    cells, names = report["cells"], [library["name"] for library in report["libraries"]]
    heads = []
    for name in names:
        dtypes = dict.fromkeys(DTYPES[cell["dtype"]] for cell in cells if cell["library"] == name)
        heads.append(f"{name} {report['versions'][name]}<br>{' '.join(dtypes)}")
    rows = [["operation", *heads]]
    for operation, group in groupby(cells, lambda cell: cell["operation"]):
        row = list(group)
        marks = [cell_text([cell for cell in row if cell["library"] == name]) for name in names]
        rows.append([f"`{operation}`", *marks])
    notes = {
        (finding["library"], f"`{finding['operation']}`", finding["trade_off"]): None
        for finding in report["findings"]
        if finding["trade_off"]
    }
    counts = {status: sum(cell["status"] == status for cell in cells) for status in MARKS}
    yield "## Results"
    yield (
        f"Of {len(cells)} cells, {counts['pass']} pass, {counts['warn']} warn, {counts['fail']}"
        f" fail and {counts['unsupported']} are unsupported. {report['judged']:,} values were"
        f" judged, with seed {report['seed']}, on an {platform.machine()} CPU under"
        f" {platform.system()} and Python {report['versions']['python']}. Each entry lists the"
        " dtypes in the order of its heading."
    )
    yield table(rows)
    yield "### Documented trade-offs"
    yield table([["library", "operation", "what its documentation says"], *notes])


def failure(finding):
    example = example_of(finding)
    got, true, allowed = (entry(example, key) for key in ("got", "expected", "allowed"))
    digits = 17 if finding["dtype"] == "float64" else 9
    where = f" at {example['index']}" if np.size(example["got"]) > 1 else ""
    if example["argument"] and len(finding["arguments"]) > 1:
        where += f" in `{example['argument']}`"
    numbers = f"It gives {got:.{digits}g}{where}, for {true:.{digits}g} ± {allowed:.2g}."
    if finding["kind"] == "invariant":
        numbers = f"It gives {got:.{digits}g}{where}."
    label = " This is a documented trade-off." * bool(finding["trade_off"])
    yield f"**{finding['dtype']} {finding['check']}.** {finding['summary']} {numbers}{label}"
    script = f"```python\n{example['reproducer']}\n```"
    yield f"<details><summary>Reproducer</summary>\n\n{script}\n\n</details>"


def failures_page(report, failures):
    yield "# Failures found by the survey"
    yield (
        f"These are the {len(failures)} failures behind the [survey's matrix](survey.md#results)."
        " Each gives the library's result, then the true value and the error allowed."
        " `tools/survey_pages.py` writes this page. It runs every reproducer, and checks that it"
        " gives exactly the result quoted. Another processor may give other last digits."
    )
    for library in report["libraries"]:
        own = [finding for finding in failures if finding["library"] == library["name"]]
        yield from [f"## {library['name']} {library['version']}"] * bool(own)
        for operation, group in groupby(own, lambda finding: finding["operation"]):
            yield f"### {library['name']} {operation}"
            for finding in group:
                yield from failure(finding)


def main(path):
    report = json.loads(Path(path).read_text())
    gaps = [x for x in report["libraries"] if x["status"] != "surveyed"]
    gaps += [cell for cell in report["cells"] if cell["status"] == "error"]
    if gaps:
        sys.exit(f"The survey is incomplete: {gaps[0]}")
    failures = [finding for finding in report["findings"] if finding["verdict"] == "fail"]
    run_reproducers(failures)
    manual = (DOCS / "survey.md").read_text().partition(MARKER)[0]
    (DOCS / "survey.md").write_text("\n\n".join([manual + MARKER, *results(report)]) + "\n")
    (DOCS / "survey-failures.md").write_text("\n\n".join(failures_page(report, failures)) + "\n")
    print(f"Ran {len(failures)} reproducers.")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
