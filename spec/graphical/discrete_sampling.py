"""Ancestral and Gibbs sampling, by following every way that the dice can fall."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, product
from math import prod

from spec.claim import Status, Steps, claim
from spec.graphical.joint_tables import (
    Table,
    arrows_text,
    conditionals,
    dags,
    joint,
    potentials,
    tabulated,
)
from spec.steps import Derived, Every, Refute

FACES = 5


def ancestral_draw(tables: Sequence[Table], rolls: Sequence[int]) -> dict[str, int]:
    """One pass over the tables. Each child takes the first state at which its row's running
    total passes the roll of a die, so a parent that has not been drawn is an error."""
    drawn: dict[str, int] = {}
    for table, roll in zip(tables, rolls, strict=True):
        *_, child = table.sizes
        row = (table.at(drawn | {child: state}) for state in range(table.sizes[child]))
        drawn[child] = sum(total * FACES <= roll for total in accumulate(row))
    return drawn


@claim(
    "sampling.ancestral",
    "Drawing each variable of a directed acyclic graph in topological order, given its parents,"
    " yields an exact joint sample in one pass. Enumerated on all 25 graphs of three variables.",
    Status.ENUMERATED,
)
def ancestral() -> Steps:
    def cases() -> Iterator[Derived]:
        for graph in dags("abc"):
            tables = conditionals({"a": 2, "b": 3, "c": 2}, graph, denominator=FACES)
            rolls = product(range(FACES), repeat=3)
            seen = Counter(frozenset(ancestral_draw(tables, roll).items()) for roll in rolls)
            p = joint(tables)
            found = [Fraction(seen[frozenset(x.items())], seen.total()) for x in p.states()]
            yield Derived("", f"frequencies for {arrows_text(graph)}", found, p.entries)

    yield Every(
        "With tables in fifths, sampling on all 125 rolls of three dice gives the joint.",
        cases(),
    )


def redrawn(law: Table, target: Table, name: str) -> Table:
    """The law after one variable is drawn from the target's conditional given the others. Where
    the others leave it no possible state, it stays."""
    others = [v for v in target.sizes if v != name]
    arriving, row = law.marginal(others), target.marginal(others)
    return tabulated(
        target.sizes,
        lambda x: arriving.at(x) * Fraction(target.at(x), row.at(x)) if row.at(x) else law.at(x),
    )


def swept(law: Table, target: Table, order: Iterable[str]) -> Table:
    for name in order:
        law = redrawn(law, target, name)
    return law


@claim(
    "sampling.gibbs",
    "Alternately drawing a given b and b given a leaves p(a, b) invariant, and so does a sweep over"
    " more variables. Enumerated for all 2×2 tables with weights 0, 1 and 3, and four larger ones.",
    Status.ENUMERATED,
    hypotheses=("Each draw sees the newest values of the others.",),
)
def gibbs() -> Steps:
    small = [Table({"a": 2, "b": 2}, w) for w in product((3, 0, 1), repeat=4) if any(w)]
    shapes = [
        dict(zip("abc", shape, strict=False)) for shape in ((2, 3, 2), (3, 3), (3, 2), (2, 3))
    ]
    larger = [potentials(sizes, [sizes])[0] for sizes in shapes]
    yield Every(
        "Start at p, and redraw each variable in turn.",
        (
            Derived("", "law after a sweep", swept(p, p, p.sizes).entries, p.entries)
            for p in map(Table.normalized, (*small, *larger))
        ),
    )
    p = Table({"a": 2, "b": 2}, [3, 1, 1, 3]).normalized()
    a_given_b, b_given_a = p.conditional("a", "b"), p.conditional("b", "a")
    at_once = sum(
        prod([p.at(old), a_given_b.at(old | {"a": 0}), b_given_a.at(old | {"b": 0})])
        for old in p.states()
    )
    yield Refute(
        Derived("Both may be drawn at once from the old state.", "p(0, 0)", at_once, p.entries[0])
    )
