"""`dlverify run`, `list` and `show`."""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from verify.cli.common import console, html_option, jobs_option, json_option, progress, seed_option
from verify.errors import unknown


def _keep_hypothesis_out_of_the_working_folder() -> None:
    folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = folder


@click.command()
@click.argument("names", nargs=-1, metavar="[ID-OR-PREFIX]...")
@click.option("--thorough", is_flag=True, help="Try ten times as many inputs.")
@seed_option
@jobs_option
@json_option
@html_option
def run(
    names: tuple[str, ...],
    thorough: bool,
    seed: int,
    jobs: int,
    json_path: Path | None,
    html_path: Path | None,
) -> None:
    """Verify claims: all, or those with the given ids or prefixes.

    \b
    dlverify run
    dlverify run regression optim.newton-step
    """
    _keep_hypothesis_out_of_the_working_folder()
    from verify.reports import files, suite
    from verify.suite import catalog, runner

    if html_path:
        from verify.reports.html import specification_page
    write: Callable[[Sequence[runner.Outcome]], None] = files.writer(
        {
            "the JSON report": (
                json_path,
                lambda x: files.json_bytes(suite.as_json(x, seed, thorough)),
            ),
            "the HTML report": (
                html_path,
                lambda x: specification_page(x, seed, thorough).encode(),
            ),
        }
    )
    entries = catalog.select(names)
    jobs = jobs if len(entries) > 8 else 1  # starting a process takes longer than a few claims
    with progress("Verifying", len(entries)) as advance:
        outcomes = runner.run(
            entries,
            seed=seed,
            thorough=thorough,
            typeset=bool(html_path),
            jobs=jobs,
            on_outcome=lambda _: advance(),
        )
    write(outcomes)
    suite.print_outcomes(console(), outcomes)
    raise SystemExit(0 if all(outcome.holds for outcome in outcomes) else 1)


@click.command("list")
@click.argument("kind", default="claims", metavar="[claims|pitfalls|operations]")
def list_entries(kind: str) -> None:
    """List the claims (by default), the pitfalls or the operations."""
    from verify.operations import OPERATIONS
    from verify.suite import catalog

    if kind == "claims":
        rows = [(claim.id, claim.statement) for claim in catalog.claims()]
    elif kind == "pitfalls":
        rows = [(p.id, f"Tempting: {p.tempting}\nTrue: {p.truth}") for p in catalog.pitfalls()]
    elif kind == "operations":
        rows = [(operation.signature, operation.definition) for operation in OPERATIONS.values()]
    else:
        raise unknown("list", kind, ["claims", "pitfalls", "operations"])
    _print_pairs(rows)


def _print_pairs(rows: Iterable[tuple[str, str]]) -> None:
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    console().print(table)


@click.command()
@click.argument("name")
def show(name: str) -> None:
    """Show a derivation, a counterexample or an operation's contract.

    \b
    dlverify show regression.normal-equations
    dlverify show P27
    dlverify show softmax
    """
    _keep_hypothesis_out_of_the_working_folder()
    from verify.operations import OPERATIONS
    from verify.reports import operations, suite
    from verify.suite import catalog, runner

    if name in OPERATIONS:
        console().print(f"{OPERATIONS[name].signature}\n", style="bold")
        _print_pairs(operations.contract(OPERATIONS[name]))
        console().print(f"\n{operations.RULE}")
        return
    if name not in catalog.entries():
        raise unknown("name", name, [*OPERATIONS, *catalog.entries()])
    outcome = runner.verify_entry(name)
    suite.print_entry(console(), outcome)
    raise SystemExit(0 if outcome.holds else 1)
