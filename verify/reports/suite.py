"""The outcomes of `dlverify run` and `dlverify show`, for the terminal and as JSON."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from spec.claim import Claim, Pitfall, Status
from spec.lemmas import Lemma
from verify.suite import catalog
from verify.suite.runner import Outcome
from verify.suite.steps import ShownStep
from verify.system.files import SCHEMA, versions

_SECTIONS = {"claims": Claim, "pitfalls": Pitfall, "lemmas": Lemma}
_MARKS = {True: ("checked", "green"), False: ("FALSE", "red"), None: ("undecided", "yellow")}


def _section(outcomes: Sequence[Outcome], name: str) -> list[Outcome]:
    return [o for o in outcomes if isinstance(o.entry, _SECTIONS[name])]


def as_json(outcomes: Sequence[Outcome], seed: int, thorough: bool) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "command": "run",
        "verdict": "pass" if all(outcome.holds for outcome in outcomes) else "fail",
        "versions": versions(["autograd"]),
        "seed": seed,
        "thorough": thorough,
    } | {name: [_record(o) for o in _section(outcomes, name)] for name in _SECTIONS}


def _record(outcome: Outcome) -> dict[str, Any]:
    """Without the time taken, so that two runs with one seed write the same file."""
    entry = {key: value for key, value in vars(outcome.entry).items() if key != "derivation"}
    chapter = catalog.chapter(outcome.entry)
    return entry | {
        "status": outcome.status,
        "chapter": chapter and chapter.number,
        "steps": [{k: v for k, v in asdict(s).items() if k != "mathml"} for s in outcome.steps],
        "lemmas": outcome.lemmas,
        "checks": list(map(asdict, outcome.checks)),
        "problems": outcome.problems,
        "evidence": outcome.evidence,
        "worst_error": outcome.worst_error,
    }


def by_chapter(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    """The user's own entries, then the book's chapters, then the lemmas."""
    groups = defaultdict(list)
    for outcome in outcomes:
        other = (99, "Lemmas") if isinstance(outcome.entry, Lemma) else (0, "Your claims")
        chapter = catalog.chapter(outcome.entry)
        groups[(chapter.number, str(chapter)) if chapter else other].append(outcome)
    return {title: groups[place, title] for place, title in sorted(groups)}


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(heading, no_wrap=place < 2)
    return table


def _status(outcome: Outcome) -> Text:
    return Text(outcome.status, "green" if outcome.holds else "bold red")


def print_outcomes(console: Console, outcomes: Sequence[Outcome]) -> None:
    claims, pitfalls = (
        _table("claim", "status", "evidence"),
        _table("pitfall", "status", "tempting"),
    )
    claims.add_column("worst error", justify="right", max_width=7)
    for outcome in outcomes:
        if isinstance(outcome.entry, Pitfall):
            pitfalls.add_row(outcome.id, _status(outcome), outcome.entry.tempting)
        else:
            worst = "" if outcome.worst_error is None else f"{outcome.worst_error:.2g}"
            evidence = ", ".join([*outcome.evidence, *outcome.lemmas])
            claims.add_row(outcome.id, _status(outcome), evidence, worst)
    for table in (table for table in (claims, pitfalls) if table.rows):
        console.print(table)
        if table is claims and any(outcome.worst_error is not None for outcome in outcomes):
            console.print("\nThe worst error is a fraction of the error allowed.", style="dim")
        console.print()
    for outcome in outcomes:
        if not outcome.holds:
            console.print(f"{failure_text(outcome)}\n", soft_wrap=True)
        elif not catalog.chapter(outcome.entry) and (assumed := _assumed(outcome)):
            console.print(f"{outcome.id} assumes that {assumed}.\n")
    if any(catalog.chapter(outcome.entry) for outcome in outcomes):
        console.print(_summary(outcomes), "")
    for name in _SECTIONS:
        if counts := Counter(outcome.status for outcome in _section(outcomes, name)):
            tally = ", ".join(f"{n} {status}" for status, n in counts.most_common())
            console.print(f"{name.capitalize()}: {tally}.")
    passed = all(outcome.holds for outcome in outcomes)
    console.print("PASS" if passed else "FAIL", style="bold green" if passed else "bold red")


def _assumed(outcome: Outcome) -> str:
    return " and ".join(dict.fromkeys(fact for step in outcome.steps for fact in step.assumed))


def _summary(outcomes: Sequence[Outcome]) -> Table:
    statuses = [status for status in Status if any(o.status is status for o in outcomes)]
    table = _table()
    table.add_column("chapter of Deep Learning")
    for status in statuses:
        table.add_column(status.replace("proved-at-", "at "), justify="right", no_wrap=True)
    for title, group in by_chapter(outcomes).items():
        counts = Counter(outcome.status for outcome in group)
        table.add_row(title, *(str(counts[status] or "") for status in statuses))
    return table


def _formula_lines(step: ShownStep) -> Iterator[Text]:
    mark, color = ("definition", "dim") if step.definition else _MARKS[step.holds]
    yield Text.assemble((f"[{mark}] ", color), (step.text, "cyan"))
    yield from (Text.assemble((f"{label}: ", "dim"), line) for label, line in step.notes)


def failure_text(outcome: Outcome, *, with_steps: bool = True) -> str:
    """What did not hold, with each step at fault and a script for each failed check."""
    lines = [f"{outcome.id}: {outcome.status}"]
    for problem in outcome.problems:
        lines.append(textwrap.indent(problem, "  "))
        for number, step in enumerate(outcome.steps if with_steps else (), 1):
            if problem.startswith((f"Step {number} ", f"SymPy could not settle step {number}:")):
                lines += [f"    {line.plain}" for line in _formula_lines(step)]
    lines += [f"\n{check.reproducer}" for check in outcome.checks if check.reproducer]
    return "\n".join(lines)


def print_entry(console: Console, outcome: Outcome) -> None:
    """A claim, pitfall or lemma with its derivation and checks."""
    entry = outcome.entry
    console.print(Text.assemble((entry.id, "bold"), ": ", _status(outcome)))
    if chapter := catalog.chapter(entry):
        console.print(f"Deep Learning, chapter {chapter}", style="dim")
    if isinstance(entry, Pitfall):
        console.print(f"\nTempting: {entry.tempting}\nTrue: {entry.truth}")
    else:
        console.print(f"\n{entry.statement}")
    for hypothesis in getattr(entry, "hypotheses", ()):
        console.print(f"Assuming: {hypothesis}")
    for number, step in enumerate(outcome.steps, 1):
        console.print(f"\n{number}. {step.reason}")
        for line in _formula_lines(step):
            console.print(Padding(line, (0, 0, 0, 5), expand=False))
    if outcome.steps:
        note = "Only the formulas were checked. The sentences that join them are for you to judge."
        console.print(f"\n{note}", style="dim")
    for lemma in outcome.cited:
        console.print(f"\nRests on {lemma.id}: {lemma.statement}")
    if outcome.checks:
        console.print("\nNumerical checks:")
    for check in outcome.checks:
        console.print(f"- {check.description} [{', '.join(check.evidence)}]")
    tempting = {pitfall.id: pitfall.tempting for pitfall in catalog.pitfalls()}
    if cited := getattr(entry, "pitfalls", ()):
        console.print("\nTempting, but false:")
    for id in cited:
        console.print(f"- {tempting[id]} ({id})" if id in tempting else f"- {id}")
    if not outcome.holds:
        console.print(f"\n{failure_text(outcome, with_steps=False)}", soft_wrap=True)
