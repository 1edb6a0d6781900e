"""How graphical models factor a distribution, and how many parameters that saves."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations, count, product
from math import prod

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.graphical.joint_tables import (
    COLD,
    Parents,
    Table,
    arrows_text,
    bits,
    conditionals,
    dags,
    dependence_graph,
    dimension,
    edges_text,
    graphs,
    joint,
    parents_in,
    potentials,
    states,
    subsets,
)
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute

RELAY: Parents = {"t0": (), "t1": ("t0",), "t2": ("t1",)}
TRIANGLE = ("ab", "ac", "bc")
PAIR_TERMS = ("AB", "BC", "AD", "BE", "EF")


def directed_parameters(parents: Parents, k: int) -> int:
    """With k values a variable: each row of each table has k - 1 free entries."""
    return sum(k - 1 for group in parents.values() for _ in product(range(k), repeat=len(group)))


def stored(factors: list[Table]) -> int:
    return sum(len(factor.entries) for factor in factors)


@claim(
    "graphical.table-size",
    "A table over n variables of k values has k^n entries, of which k^n - 1 are free (enumerated"
    " for n and k up to 3). From 266 bits on, that exceeds the 10^80 or so atoms in the universe.",
    Status.ENUMERATED,
)
def table_size() -> Steps:
    tables = {
        (n, k): potentials(dict.fromkeys("abc", k), ["abc"[:n]])
        for n, k in product((1, 2, 3), (2, 3))
    }
    yield Every(
        "Count the entries, and find the dimension of the family as the rank of a Jacobian.",
        (
            Derived("", f"for n = {n}, k = {k}", (stored(t), dimension(t)), (k**n, k**n - 1))
            for (n, k), t in tables.items()
        ),
    )
    fewest = next(n for n in count() if 2**n > 10**80)
    yield Derived("The fewest bits that have more than 10^80 states:", "n", fewest, 266)
    n, k = sp.symbols("n k")
    yield Let("A rule of thumb, not a theorem, asks 10 examples a parameter.", "m", 10 * (k**n - 1))


@claim(
    "graphical.directed-factorization",
    "On a directed acyclic graph, Π p(x_i | parents of x_i) sums to 1, and its conditionals are the"
    " tables it was made from. Enumerated on all 25 graphs of three variables.",
    Status.ENUMERATED,
)
def directed_factorization() -> Steps:
    models = [(graph, conditionals({"a": 2, "b": 3, "c": 2}, graph)) for graph in dags("abc")]
    yield Every(
        "The product needs no normalizing.",
        (Derived("", f"Σ p for {arrows_text(g)}", joint(t).total(), 1) for g, t in models),
    )
    yield Every(
        "Conditioning the product gives back each table.",
        (
            Derived("", f"p({v} | parents)", joint(tables).conditional(v, g[v]).entries, t.entries)
            for g, tables in models
            for v, t in zip(g, tables, strict=True)
        ),
    )
    copies = [Table(bits(scope), [1, 0, 0, 1]) for scope in ("ab", "ba")]
    yield Refute(Derived("A cycle, a copies b copies a, will do.", "Σ p", joint(copies).total(), 1))


@claim(
    "graphical.relay-count",
    "Three finishing times, each in 6-second bins over ten minutes, take 999,999 free parameters as"
    " one table and 99 + 9,900 + 9,900 = 19,899 as the chain t0 → t1 → t2: about 50 times fewer.",
    Status.ENUMERATED,
)
def relay_count() -> Steps:
    bins = len(range(0, 10 * 60, 6))
    table = prod(bins for _ in RELAY) - 1
    counts = [directed_parameters({child: group}, bins) for child, group in RELAY.items()]
    yield Derived("Count the bins.", "k", bins, 100)
    yield Derived("The full table has k³ - 1.", "parameters", table, 999_999)
    yield Derived("Each row of the chain has k - 1.", "parameters", counts, [99, 9_900, 9_900])
    yield Derived("Divide, and round.", "saving", round(Fraction(table, sum(counts))), 50)
    yield Every(
        "At small k, that way of counting gives the rank of the Jacobian.",
        (
            Derived(
                "",
                f"dimension at k = {k}",
                dimension(conditionals(dict.fromkeys(RELAY, k), RELAY), directed=True),
                directed_parameters(RELAY, k),
            )
            for k in (2, 3)
        ),
    )


@claim(
    "graphical.parameter-bound",
    "A directed model of n variables with k values, and at most m variables in any table, has at"
    " most n k^m parameters. Enumerated on all graphs of up to four variables, for k up to 4.",
    Status.ENUMERATED,
    pitfalls=("P34",),
)
def parameter_bound() -> Steps:
    def cases() -> Iterator[AtMost]:
        for n, k in product((1, 2, 3, 4), (2, 3, 4)):
            for graph in dags("abcd"[:n]):
                m = 1 + max(map(len, graph.values()))
                yield AtMost("", directed_parameters(graph, k), n * k**m)

    yield Every("Count the free entries, and compare with n k^m.", cases())


@pitfall(
    "P34",
    "A directed model costs O(k^m), and having some parents for each variable keeps that small.",
    "It costs O(n k^m) in all, and each variable needs few parents.",
)
def cost_without_n() -> Steps:
    chain = {f"x{i}": (f"x{i - 1}",) if i else () for i in range(100)}
    yield Refute(AtMost("A chain of 100 bits is within 2².", directed_parameters(chain, 2), 2**2))
    names = "abcdefghij"
    complete = directed_parameters(parents_in(names, tuple(combinations(names, 2))), 2)
    yield Refute(Below("A complete graph on 10 bits beats the full table.", complete, 2**10 - 1))


@claim(
    "graphical.undirected-factorization",
    "A product of non-negative clique potentials is a non-negative measure, which need not sum to"
    " 1. Enumerated for all potentials with entries 0 and 2 on a chain of three bits.",
    Status.ENUMERATED,
)
def undirected_factorization() -> Steps:
    entries = list(product((0, 2), repeat=4))
    measures = [
        Table(bits("ab"), left) * Table(bits("bc"), right)
        for left, right in product(entries, entries)
    ]
    yield Every("No weight is negative.", (AtMost("", 0, min(m.entries)) for m in measures))
    totals = {measure.total() for measure in measures}
    yield Derived("None sums to 1.", "totals", totals, {0, 4, 8, 12, 16, 20, 24, 32})
    yield Derived("Nor do the potentials of the shared cold.", "total", joint(COLD).total(), 130)


@claim(
    "graphical.energy-cliques",
    "Energy terms add as potentials φ_C = exp(-E_C) multiply, for any number of terms. With pair"
    " terms AB, BC, AD, BE and EF, those five are the only pairs that can interact.",
    Status.PROVED,
)
def energy_cliques() -> Steps:
    earlier, term = sp.symbols("E_earlier E_C", real=True)
    yield Equal(
        "One more term multiplies exp(-E) by its potential. From exp(0) = 1, induction gives all.",
        sp.exp(-(earlier + term)),
        sp.exp(-earlier) * sp.exp(-term),
    )
    x = {name: sp.Symbol(name, real=True) for name in "ABCDEF"}
    terms = [sp.Function(f"E_{a}{b}", real=True)(x[a], x[b]) for a, b in map(tuple, PAIR_TERMS)]
    measure = sp.Mul(*(sp.exp(-energy) for energy in terms))
    yield Equal("The example has five potentials.", sp.exp(-sum(terms)), measure)
    log_measure = sp.expand_log(sp.log(measure))
    interacting = {a + b for a, b in combinations(x, 2) if log_measure.diff(x[a], x[b]) != 0}
    yield Derived(
        "The mixed derivative of its log vanishes for every pair but these.",
        "pairs",
        sorted(interacting),
        sorted(PAIR_TERMS),
    )


@claim(
    "graphical.factor-graph",
    "A factor graph joins each factor to its arguments, and each factor's scope lies within a"
    " clique of the undirected graph. Enumerated for all 127 sets of scopes on three bits.",
    Status.ENUMERATED,
)
def factor_graph() -> Steps:
    def cases() -> Iterator[Derived]:
        for scopes in filter(None, subsets(filter(None, subsets("abc")))):
            edges = dependence_graph(joint(potentials(bits("abc"), scopes)))
            sharing = {pair for scope in scopes for pair in combinations(scope, 2)}
            yield Derived("", f"edges for {edges_text(scopes)}", edges, sharing)

    yield Every(
        "Join the variables that are dependent given the rest: they are those that share a factor.",
        cases(),
    )


def triangle_entries(k: int) -> tuple[int, int]:
    """What three pair factors store, and what one three-way factor does."""
    sizes = dict.fromkeys("abc", k)
    return stored(potentials(sizes, TRIANGLE)), len(states(sizes))


@claim(
    "graphical.factor-ambiguity",
    "A triangle may stand for three pair factors (3k² entries) or one three-way factor (k³), and"
    " these are different families. Enumerated for k up to 6, the dimensions for k up to 3.",
    Status.ENUMERATED,
    pitfalls=("P36",),
)
def factor_ambiguity() -> Steps:
    *_, triangle = graphs("abc")
    yield Every(
        "Both have the same undirected graph.",
        (
            Derived("", "edges", dependence_graph(joint(potentials(bits("abc"), s))), set(triangle))
            for s in (TRIANGLE, ["abc"])
        ),
    )
    yield Every(
        "Count the entries of each.",
        (Derived("", f"for k = {k}", triangle_entries(k), (3 * k**2, k**3)) for k in range(2, 7)),
    )
    yield Every(
        "The pair factors reach a family of smaller dimension.",
        (
            Below("", *(dimension(potentials(sizes, s)) for s in (TRIANGLE, ["abc"])))
            for sizes in (bits("abc"), dict.fromkeys("abc", 3))
        ),
    )


@pitfall(
    "P36",
    "Three pair factors are cheaper than one three-way factor.",
    "They are for large k, but they store fewer entries only for k > 3.",
)
def pairs_are_not_always_cheaper() -> Steps:
    for k in (2, 3):
        yield Refute(Below(f"The pairs store less at k = {k}.", *triangle_entries(k)))
    yield Below("At k = 4 they do.", *triangle_entries(4))
