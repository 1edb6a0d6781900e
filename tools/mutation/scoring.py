"""The fate of each mutant, and the share killed among those that change behavior."""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.mutation.mutants import Mutant

EQUIVALENTS = Path(__file__).with_name("equivalents.toml")
TARGET = 0.95


@dataclass(frozen=True)
class Fate:
    """`killer` is a test's id, "runaway" if the process had to be ended, or "" for a survivor."""

    mutant: Mutant
    killer: str
    tests: int
    equivalent: bool


def equivalents(text: str) -> set[tuple[str, str, str]]:
    """The path, the scope and the mutated line of each mutant listed as changing nothing."""
    return {
        (path, entry["in"], line)
        for path, entries in tomllib.loads(text).items()
        for entry in entries
        for line in entry["becomes"]
    }


def key(mutant: Mutant) -> tuple[str, str, str]:
    removed, added = (" ".join(d[2:] for d in mutant.diff if d[0] == sign).strip() for sign in "-+")
    return mutant.path, mutant.scope, added or f"without {removed}"


def rate(fates: Sequence[Fate]) -> float:
    counted = [fate for fate in fates if fate.killer or not fate.equivalent]
    return sum(bool(fate.killer) for fate in counted) / len(counted) if counted else 1.0


def remarks(fates: Sequence[Fate]) -> Iterator[str]:
    for fate in sorted(fates, key=lambda fate: (fate.mutant.path, fate.mutant.line)):
        if fate.killer and fate.equivalent:
            yield f"Listed as equivalent, but killed by {fate.killer}: {fate.mutant}\n"
        elif not fate.killer and not fate.equivalent:
            yield f"Survived {fate.tests} tests: {fate.mutant}\n"


def summary(area: str, fates: Sequence[Fate], population: int) -> str:
    killers = [fate.killer for fate in fates if fate.killer]
    equivalent = sum(fate.equivalent and not fate.killer for fate in fates)
    return (
        f"{area}: {len(fates)} of {population} mutants tried, {len(killers)} killed"
        f" ({killers.count('runaway')} ran away), {equivalent} equivalent,"
        f" {len(fates) - len(killers) - equivalent} survived: {rate(fates):.1%}"
    )
