"""Greedy search for a graph, under a score that trades fit against complexity."""

from fractions import Fraction
from itertools import pairwise
from math import prod

from spec.claim import Status, Steps, claim
from spec.graphical.joint_tables import Parents, Table, arrows_text, bits, dags
from spec.steps import AtMost, Below, Derived, Every, Let

COUNTS = Table(bits("abc"), [27, 9, 3, 9, 9, 3, 9, 28])
"""How often each state was seen in a sample that is close to a chain a - b - c."""


def likelihood(counts: Table, parents: Parents) -> Fraction:
    """The greatest chance of the sample on this graph, which the observed frequencies attain."""
    best = Fraction(1)
    for child, group in parents.items():
        family, rows = counts.marginal((*group, child)), counts.marginal(group)
        for state, seen in zip(family.states(), family.entries, strict=True):
            best *= Fraction(seen, rows.at(state)) ** seen if seen else 1
    return best


def parameters(counts: Table, parents: Parents) -> int:
    sizes = counts.sizes
    return sum((sizes[v] - 1) * prod(map(sizes.__getitem__, group)) for v, group in parents.items())


def score(counts: Table, parents: Parents) -> Fraction:
    """exp(2 BIC) = likelihood² / rows^parameters, which is rational."""
    penalty: int = counts.total() ** parameters(counts, parents)
    return likelihood(counts, parents) ** 2 / penalty


def arrows(parents: Parents) -> frozenset[tuple[str, str]]:
    return frozenset((parent, child) for child, group in parents.items() for parent in group)


@claim(
    "graphical.structure-learning",
    "Fit alone never falls when an edge is added, so a score such as BIC also penalizes parameters."
    " Greedily adding or removing edges raises it to a local maximum. Enumerated on all 25 graphs"
    " for one sample of three bits, where that maximum is also the global one.",
    Status.ENUMERATED,
)
def structure_learning() -> Steps:
    everything = {arrows(graph): graph for graph in dags("abc")}
    fit = {edges: likelihood(COUNTS, graph) for edges, graph in everything.items()}
    scores = {edges: score(COUNTS, graph) for edges, graph in everything.items()}
    yield Let("Take these counts of the states of (a, b, c).", "counts", COUNTS.entries)
    ratios = [fit[more] / fit[less] for less in fit for more in fit if less < more]
    yield AtMost(
        "More edges never lower the likelihood: see the least ratio.", 1, _floor(min(ratios))
    )
    visited = [frozenset[tuple[str, str]]()]
    while True:
        best = max((g for g in scores if len(g ^ visited[-1]) == 1), key=scores.__getitem__)
        if scores[best] <= scores[visited[-1]]:
            break
        visited.append(best)
    yield Every(
        "From no edges, each best change multiplies exp(2 BIC) by more than 1.",
        (Below("", 1, _floor(scores[new] / scores[old])) for old, new in pairwise(visited)),
    )
    found = everything[visited[-1]]
    yield Derived("The search stops at the chain.", "graph", arrows_text(found), "a→b, b→c")
    better = [edges for edges in scores if scores[edges] > scores[visited[-1]]]
    yield Derived("No graph scores higher.", "better graphs", len(better), 0)


def _floor(ratio: Fraction) -> Fraction:
    """Rounded down to thousandths, since the exact ratios have hundreds of digits."""
    return Fraction(int(ratio * 1000), 1000)
