"""python -m tools.mutation"""

import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from tools.mutation import sandbox, scoring, trials
from tools.mutation.areas import Area, areas
from tools.mutation.mutants import Mutant, mutants_of, sample
from tools.mutation.scoring import Fate

ROOT = Path(__file__).resolve().parents[2]


def baselines_of(area: Area, trees: list[Path]) -> list[trials.Baseline]:
    found = []
    for file, baseline in sandbox.each(partial(trials.baseline, area.sources), area.tests, trees):
        if baseline is None or baseline.failure:
            why = baseline.failure if baseline else "The process died."
            raise click.ClickException(f"{file} fails before anything is mutated.\n{why}")
        found.append(baseline)
    return found


def fates_of(
    mutants: Sequence[Mutant], baselines: list[trials.Baseline], budget: float, trees: list[Path]
) -> list[Fate]:
    listed = scoring.equivalents(scoring.EQUIVALENTS.read_text(encoding="utf-8"))
    tests = {mutant: trials.relevant(mutant, baselines, budget) for mutant in mutants}
    fates = []
    witnesses: dict[str, trials.Test] = {}
    for mutant, failed in sandbox.each(lambda m: trials.first_failure(tests[m], m), mutants, trees):
        killer = "runaway" if failed is None else failed
        fates.append(Fate(mutant, killer, len(tests[mutant]), scoring.key(mutant) in listed))
        witnesses |= {t.id: t for t in tests[mutant] if killer in (t.id, t.file, "runaway")}
        click.echo("." if killer else "S", err=True, nl=len(fates) == len(mutants))
    # A test that is flaky, or needs another to run first, would kill without cause.
    for _, failed in sandbox.each(trials.first_failure, [[*witnesses.values()]], trees):
        if failed != "":
            raise click.ClickException(f"{failed or 'A test'} fails without a mutant as well.")
    return fates


@click.command()
@click.argument("paths", nargs=-1)
@click.option("--size", default=150, type=click.IntRange(1), help="Mutants to try in each area.")
@click.option("--all", "everything", is_flag=True, help="Try every mutant.")
@click.option("--seed", default=0, help="Decides the sample.")
@click.option(
    "--budget",
    default=10.0,
    type=click.FloatRange(0, min_open=True),
    help="CPU seconds of tests after which a mutant counts as a survivor; inf for no limit.",
)
@click.option("-j", "--jobs", default=1, type=click.IntRange(1), help="Processes to use.")
def main(
    paths: tuple[str, ...], size: int, everything: bool, seed: int, budget: float, jobs: int
) -> None:
    """Plant faults in a copy of the source, and list those that no test notices.

    PATHS narrow the work to areas (reference, following, judging) or to files whose path starts so.
    The exit status is 1 if under 95% of an area's mutants that change behavior are killed.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the copies are removed
    chosen = {
        name: (area, [s for s in area.sources if name in paths or s.startswith(paths or "")])
        for name, area in areas(ROOT).items()
    }
    known = [source for area, _ in chosen.values() for source in area.sources]
    for path in paths:
        if path not in chosen and not any(source.startswith(path) for source in known):
            raise click.BadParameter(f"{path} is in neither area.", param_hint="PATHS")
    rates = []
    with sandbox.copies(ROOT, jobs) as trees:
        sandbox.preload()
        for name, (area, sources) in chosen.items():
            texts = {path: (trees[0] / path).read_text(encoding="utf-8") for path in sources}
            population = [m for path, text in texts.items() for m in mutants_of(path, text)]
            mutants = sample(population, None if everything else size, seed)
            if not mutants:
                continue
            click.echo(f"{name}: running {len(area.tests)} files of tests unmutated", err=True)
            fates = fates_of(mutants, baselines_of(area, trees), budget, trees)
            summary = scoring.summary(name, fates, len(population))
            click.echo("\n".join([*scoring.remarks(fates), f"{summary} (seed {seed})"]))
            rates.append(scoring.rate(fates))
    sys.exit(any(rate < scoring.TARGET for rate in rates))


if __name__ == "__main__":
    main()
