"""The independences that a graph implies, against those that its distributions have."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cache, partial
from itertools import combinations, pairwise, product
from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.graphical.discrete_models import RELAY
from spec.graphical.joint_tables import (
    COLD,
    Edges,
    Names,
    Query,
    Table,
    bits,
    conditionals,
    dags,
    edges_text,
    graphs,
    independence_test,
    joint,
    parents_in,
    potentials,
    queries,
    subsets,
    tabulated,
)
from spec.steps import Below, Derived, Equal, Every, Let, Refute
from spec.symbols import array, total

Rule = Callable[[Edges, Names, Names], bool]
"""Whether a path is active in a graph, given the observed variables."""

SHOWN = (("a", "c"), ("b", "c"), ("c", "d"))
"""The graph that comes last in an enumeration, and so is the one printed."""

XOR = tabulated(bits("abc"), lambda x: Fraction(x["a"] ^ x["b"] == x["c"], 4))


@cache
def paths(edges: Edges, start: str, end: str) -> list[Names]:
    """Every path that repeats no variable, whichever way the edges point."""

    def extended(path: Names) -> Iterator[Names]:
        if path[-1] == end:
            yield path
            return
        for here, there in (*edges, *(edge[::-1] for edge in edges)):
            if here == path[-1] and there not in path:
                yield from extended((*path, there))

    return list(extended((start,)))


def avoids(_: Edges, path: Names, given: Names) -> bool:
    """The undirected rule: a path is active unless it passes through an observed variable."""
    return set(given).isdisjoint(path)


def is_active(arrows: Edges, path: Names, given: Names) -> bool:
    """The directed rule: each collider or a descendant of it is observed, and no other is."""

    def is_revealed(name: str) -> bool:
        return name in given or any(is_revealed(b) for a, b in arrows if a == name)

    return all(
        is_revealed(v) if (before, v) in arrows and (after, v) in arrows else v not in given
        for (before, v), (_, after) in pairwise(pairwise(path))
    )


def active_paths(rule: Rule, edges: Edges, a: Names, b: Names, given: Names) -> Iterator[Names]:
    for start, end in product(a, b):
        yield from (path for path in paths(edges, start, end) if rule(edges, path, given))


def implied(rule: Rule, edges: Edges, asked: Sequence[Query]) -> set[Query]:
    return {query for query in asked if not any(active_paths(rule, edges, *query))}


def holding(table: Table, asked: Sequence[Query]) -> set[Query]:
    independent = independence_test(table)
    return {query for query in asked if independent(*query)}


def as_text(found: set[Query]) -> list[str]:
    return sorted(f"{''.join(a)} ⊥ {''.join(b)}{' | ' * bool(s)}{''.join(s)}" for a, b, s in found)


def _forgetting(reason: str, measure: Callable[[Any, Any, Any], Any]) -> Equal:
    """p(c | a, b) = p(c | b), for variables with any numbers of values."""
    a, b, c, i, j, m, n = sp.symbols("a b c i j m n", integer=True, positive=True)
    with_first = measure(a, b, c) / total(measure(a, b, j), j, n)
    without = total(measure(i, b, c), i, m) / total(total(measure(i, b, j), j, n), i, m)
    return Equal(reason, with_first, without)


@claim(
    "graphical.relay-independence",
    "Under p(t0) p(t1 | t0) p(t2 | t1), t2 is independent of t0 given t1, though generally not"
    " marginally.",
    Status.PROVED,
    hypotheses=("What is conditioned on has positive probability.",),
)
def relay_independence() -> Steps:
    f, g, h = (array(name, nonnegative=True) for name in "fgh")
    yield _forgetting(
        "For any tables f, g and h, p(t2 = c | t0 = a, t1 = b) = p(t2 = c | t1 = b).",
        lambda a, b, c: f[a] * g[a, b] * h[b, c],
    )
    race = joint(conditionals(bits(RELAY), RELAY, denominator=5))
    without_t1 = race.conditional("t2", ["t0"]).entries
    yield Let("Sum t1 out of one such race.", "p(t2 | t0)", without_t1)
    yield Refute(Derived("Its rows are equal.", "p(t2 | t0 = 0)", without_t1[:2], without_t1[2:]))


@claim(
    "graphical.cold-example",
    "For discrete health variables on the chain roommate - you - colleague, the ends are"
    " independent given the middle, whatever the potentials. Without it they need not be.",
    Status.PROVED,
    hypotheses=("What is conditioned on has positive probability.",),
)
def cold_example() -> Steps:
    f, g = (array(name, nonnegative=True) for name in "fg")
    yield _forgetting(
        "For any potentials f and g, p(colleague c | roommate a, you b) = p(colleague c | you b).",
        lambda a, b, c: f[a, b] * g[b, c],
    )
    yield Let("Take this potential for both pairs; state 0 is sick.", "φ", COLD[0].entries)
    yield Derived(
        "A sick roommate raises the chance that your colleague is sick.",
        "p(colleague sick | roommate sick, or healthy)",
        joint(COLD).conditional("colleague", ["roommate"]).entries[::2],
        [Fraction(5, 17), Fraction(12, 113)],
    )


def _agreement(rule: Rule, model: Callable[[Edges], list[Table]]) -> Iterator[Derived]:

    asked = queries("abcd")
    for edges in sorted(graphs("abcd"), key=lambda edges: edges == SHOWN):
        found, stated = holding(joint(model(edges)), asked), implied(rule, edges, asked)
        yield Derived("", f"independences for {edges_text(edges)}", as_text(found), as_text(stated))


@claim(
    "graphical.separation",
    "In an undirected model, if every path from A to B passes through S, then A and B are"
    " independent given S. Enumerated for all A, B and S in all 64 graphs on four bits, each with"
    " one set of positive potentials.",
    Status.ENUMERATED,
)
def separation() -> Steps:
    def model(edges: Edges) -> list[Table]:
        cliques = (c for c in subsets("abcd") if c and set(combinations(c, 2)) <= set(edges))
        return potentials(bits("abcd"), cliques)

    yield Every(
        "The independences of the joint table are exactly the separations of the graph.",
        _agreement(avoids, model),
    )


@claim(
    "graphical.d-separation",
    "In a directed acyclic graph, A and B are independent given S if S leaves no path between them"
    " active. An observed non-collider blocks a path, and a collider blocks it unless it or a"
    " descendant is observed. Enumerated for all A, B and S in all graphs on four bits, up to"
    " renaming, each with one set of positive tables.",
    Status.ENUMERATED,
    pitfalls=("P16",),
)
def d_separation() -> Steps:
    yield Every(
        "Each edge points to its later letter. The independences are exactly the d-separations.",
        _agreement(
            is_active, lambda arrows: conditionals(bits("abcd"), parents_in("abcd", arrows))
        ),
    )


@pitfall(
    "P16",
    "An active path means dependence, and d-separation is defined as for undirected graphs.",
    "An active path only permits dependence, and colliders reverse the blocking rule.",
)
def active_is_not_dependent() -> Steps:
    arrows = (("a", "c"), ("b", "c"))
    yield Let("Take fair bits a and b, and c = a XOR b, on a → c ← b.", "p(a, b, c)", XOR.entries)
    yield Derived("The path a → c is active.", "active", is_active(arrows, ("a", "c"), ()), True)

    def both_and_product(table: Table, u: str, v: str) -> tuple[Fraction, Fraction]:
        both, first, second = (table.marginal(names).entries[-1] for names in (u + v, u, v))
        return both, first * second

    both, apart = both_and_product(XOR, "a", "c")
    yield Refute(Below("So p(a=1, c=1) exceeds the product of its marginals.", apart, both))
    yield Refute(Below("Or it falls short of it.", both, apart))
    blocked = not avoids(arrows, ("a", "c", "b"), ("c",))
    yield Derived("By the undirected rule, c would block a from b.", "blocked", blocked, True)
    both, apart = both_and_product(XOR.given({"c": 0}).normalized(), "a", "b")
    yield Refute(Derived("So given c = 0 they are independent.", "p(a=1, b=1 | c=0)", both, apart))


@claim(
    "graphical.incomplete",
    "Some distributions have independences that no graph expresses: no undirected or directed"
    " acyclic graph on two fair bits and their XOR implies just the independences that they have.",
    Status.ENUMERATED,
)
def incomplete() -> Steps:
    asked = queries("abc")
    true = holding(XOR, asked)
    yield Derived(
        "With c = a XOR b, each pair is independent, but not given the third.",
        "independences",
        as_text(true),
        ["a ⊥ b", "a ⊥ c", "b ⊥ c"],
    )
    directed = [tuple((a, b) for b in graph for a in graph[b]) for graph in dags("abc")]
    for kind, rule, candidates, most in (
        ("8 undirected", avoids, graphs("abc"), 0),
        ("25 directed", is_active, directed, 1),
    ):
        expressed = map(partial(implied, rule, asked=asked), candidates)
        yield Derived(
            f"Of the {kind} graphs, keep those that imply nothing false. None has all three.",
            "most implied",
            max(len(found) for found in expressed if found <= true),
            most,
        )
