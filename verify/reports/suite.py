"""The outcomes of `dlverify run` and `dlverify show`, for the terminal and as JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from spec.claim import Claim, Pitfall
from spec.lemmas import Lemma
from verify.reports.files import SCHEMA, versions
from verify.suite import catalog
from verify.suite.runner import Outcome

_SECTIONS = {"claims": Claim, "pitfalls": Pitfall, "lemmas": Lemma}
_MARKS = {True: ("checked", "green"), False: ("FALSE", "red"), None: ("undecided", "yellow")}


def _section(outcomes: Sequence[Outcome], name: str) -> list[Outcome]:
    return [o for o in outcomes if isinstance(catalog.entries()[o.id], _SECTIONS[name])]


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
    entry = vars(catalog.entries()[outcome.id])
    record = {key: value for key, value in entry.items() if key != "derivation"} | asdict(outcome)
    del record["seconds"]  # two runs with one seed write the same file
    for step in record["steps"]:
        del step["mathml"]
    return record | {"evidence": outcome.evidence, "worst_error": outcome.worst_error}


def print_outcomes(console: Console, outcomes: Sequence[Outcome]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("claim", no_wrap=True)
    table.add_column("status", no_wrap=True)
    table.add_column("evidence")
    table.add_column("worst error", justify="right", max_width=7)
    for outcome in outcomes:
        worst = "" if outcome.worst_error is None else f"{outcome.worst_error:.2g}"
        status = Text(outcome.status, "green" if outcome.holds else "bold red")
        table.add_row(outcome.id, status, ", ".join([*outcome.evidence, *outcome.lemmas]), worst)
    console.print(table)
    console.print("\nThe worst error is a fraction of the error allowed.", style="dim")
    for outcome in outcomes:
        if not outcome.holds:
            _print_failure(console, outcome)
    for name in _SECTIONS:
        if counts := Counter(outcome.status for outcome in _section(outcomes, name)):
            tally = ", ".join(f"{n} {status}" for status, n in counts.most_common())
            console.print(f"{name.capitalize()}: {tally}.")
    passed = all(outcome.holds for outcome in outcomes)
    console.print("PASS" if passed else "FAIL", style="bold green" if passed else "bold red")


def _print_failure(console: Console, outcome: Outcome) -> None:
    console.print(f"\n{outcome.id}: {outcome.status}", style="bold red")
    for problem in outcome.problems:
        console.print(Padding(problem, (0, 2), expand=False))
    for check in outcome.checks:
        if check.reproducer:
            console.print(f"\n{check.reproducer}\n", soft_wrap=True)


def print_entry(console: Console, outcome: Outcome) -> None:
    """A claim, pitfall or lemma with its derivation and checks."""
    entry = catalog.entries()[outcome.id]
    style = "green" if outcome.holds else "bold red"
    console.print(Text.assemble((entry.id, "bold"), ": ", (outcome.status, style), "\n"))
    if isinstance(entry, Pitfall):
        console.print(f"Tempting: {entry.tempting}\nTrue: {entry.truth}")
    else:
        console.print(entry.statement)
    for hypothesis in getattr(entry, "hypotheses", ()):
        console.print(f"Assuming: {hypothesis}")
    for number, step in enumerate(outcome.steps, 1):
        mark, color = ("definition", "dim") if step.definition else _MARKS[step.holds]
        console.print(Text.assemble(f"\n{number}. {step.reason} ", (f"[{mark}]", color)))
        console.print(Padding(step.text, (0, 0, 0, 5), expand=False), style="cyan")
    for id in outcome.lemmas:
        console.print(f"\nRests on {id}: {vars(catalog.entries()[id])['statement']}")
    if outcome.checks:
        console.print("\nNumerical checks:")
    for check in outcome.checks:
        console.print(f"- {check.description} [{', '.join(check.evidence)}]")
    if cited := getattr(entry, "pitfalls", ()):
        console.print(f"\nPitfalls: {', '.join(cited)}")
    if not outcome.holds:
        _print_failure(console, outcome)
