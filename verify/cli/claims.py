"""`dlverify run`, `list` and `show`."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from verify.cli.common import console, html_option, jobs_option, json_option, progress, seed_option
from verify.errors import positive_number, unknown


def _keep_hypothesis_out_of_the_working_folder() -> None:
    folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = folder


_timeout_option = click.option(
    "--timeout",
    type=float,
    default=20,
    metavar="SECONDS",
    help="Processor time after which a step is undecided (20).",
)


@click.command()
@click.argument("names", nargs=-1, metavar="[ID-OR-PREFIX | FILE.py]...")
@click.option("--thorough", is_flag=True, help="Try ten times as many inputs.")
@_timeout_option
@seed_option
@jobs_option
@json_option
@html_option
def run(
    names: tuple[str, ...],
    thorough: bool,
    timeout: float,
    seed: int,
    jobs: int,
    json: Path | None,
    html: Path | None,
) -> None:
    """Verify claims: all, those with the given ids or prefixes, or your own.

    \b
    dlverify run
    dlverify run regression optim.newton-step
    dlverify run my_derivation.py
    """
    _keep_hypothesis_out_of_the_working_folder()
    from verify.reports import suite
    from verify.suite import catalog, own, runner
    from verify.system import files

    positive_number("--timeout", timeout)
    if html:
        from verify.reports.html import specification_page
    write: Callable[[Sequence[runner.Outcome]], None] = files.writer(
        {
            "the JSON report": (
                json,
                lambda x: files.json_bytes(suite.as_json(x, seed, thorough)),
            ),
            "the HTML report": (
                html,
                lambda x: specification_page(x, seed, thorough).encode(),
            ),
        },
        inputs=[name for name in names if name.endswith(".py")],
    )
    paths = [Path(name) for name in dict.fromkeys(names) if name.endswith(".py")]
    ids = [name for name in names if not name.endswith(".py")]
    loaded = [value for path in paths for group in own.load(path) for value in group]
    entries, checks = own.gathered([*loaded, *(catalog.select(ids) if ids or not paths else ())])
    jobs = jobs if len(entries) > 8 else 1  # starting a process takes longer than a few claims
    with progress("Verifying", len(entries)) as advance:
        outcomes = runner.run(
            entries,
            checks=checks,
            seconds=timeout,
            seed=seed,
            thorough=thorough,
            typeset=bool(html),
            jobs=jobs,
            on_outcome=lambda _: advance(),
        )
    write(outcomes)
    suite.print_outcomes(console(), outcomes)
    raise SystemExit(0 if all(outcome.holds for outcome in outcomes) else 1)


@click.command("list")
@click.argument("kind", default="claims", metavar="[claims|pitfalls|operations]")
def list_entries(kind: str) -> None:
    """List the claims (by default) or the pitfalls, by chapter, or the operations."""
    from verify.operations import OPERATIONS
    from verify.operations.kernels import KERNELS
    from verify.suite import catalog

    if kind == "operations":
        _print_pairs((each.signature, each.definition) for each in OPERATIONS.values())
        console().print("\n  The transformer's kernels", style="bold underline")
        for kernel in KERNELS.values():
            console().print(f"\n{kernel.signature}", style="bold")
            console().print(f"    {kernel.definition}")
        return
    if kind not in ("claims", "pitfalls"):
        raise unknown("list", kind, ["claims", "pitfalls", "operations"])
    chapters = defaultdict(list)
    for claim in catalog.claims() if kind == "claims" else ():
        chapters[catalog.chapter(claim)].append((claim.id, claim.statement))
    for pitfall in catalog.pitfalls() if kind == "pitfalls" else ():
        text = f"Tempting: {pitfall.tempting}\nTrue: {pitfall.truth}"
        chapters[catalog.chapter(pitfall)].append((pitfall.id, text))
    console().print("  By the chapters of Deep Learning (Goodfellow, Bengio and Courville).")
    for chapter in sorted(filter(None, chapters)):
        console().print(f"\n  Chapter {chapter}\n", style="bold underline")
        _print_pairs(chapters[chapter])


def _print_pairs(rows: Iterable[tuple[str, str]]) -> None:
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    console().print(table)


@click.command()
@click.argument("name")
@_timeout_option
def show(name: str, timeout: float) -> None:
    """Show a derivation, a counterexample or an operation's contract.

    \b
    dlverify show regression.normal-equations
    dlverify show P27
    dlverify show softmax
    dlverify show my_derivation.py
    """
    _keep_hypothesis_out_of_the_working_folder()
    from verify.operations import OPERATIONS
    from verify.operations.kernels import KERNELS
    from verify.reports import operations, suite
    from verify.suite import catalog, own, runner

    positive_number("--timeout", timeout)
    if name in OPERATIONS:
        console().print(f"{OPERATIONS[name].signature}\n", style="bold")
        _print_pairs(operations.contract(OPERATIONS[name]))
        console().print(f"\n{operations.RULE}")
        return
    if name in KERNELS:
        console().print(f"{KERNELS[name].signature}\n", style="bold")
        _print_pairs(operations.kernel_contract(KERNELS[name]))
        return
    if name.endswith(".py"):
        entries, checks = own.load(Path(name))
    elif name in catalog.entries():
        entries, checks = [catalog.entries()[name]], []
    else:
        raise unknown("name", name, [*OPERATIONS, *KERNELS, *catalog.entries()])
    outcomes = [runner.verify_entry(entry, checks=checks, seconds=timeout) for entry in entries]
    for outcome in outcomes:
        suite.print_entry(console(), outcome)
        if outcome is not outcomes[-1]:
            console().print()
    raise SystemExit(0 if all(outcome.holds for outcome in outcomes) else 1)
