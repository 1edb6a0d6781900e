"""Full joint tables in exact arithmetic, and all small graphs, for the graphical models."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce
from itertools import combinations, permutations, product
from math import prod
from operator import mul
from random import Random
from typing import Any

import sympy as sp
from sympy.polys.matrices import DomainMatrix

Names = tuple[str, ...]
Edges = tuple[tuple[str, str], ...]
Parents = Mapping[str, Names]
Query = tuple[Names, Names, Names]
"""Are the first variables independent of the second, given the third?"""


@dataclass(frozen=True)
class Table:
    """Integers, fractions or SymPy expressions over named variables. The last varies fastest."""

    sizes: Mapping[str, int]
    entries: Sequence[Any]

    def states(self) -> list[dict[str, int]]:
        return states(self.sizes)

    def at(self, state: Mapping[str, int]) -> Any:
        """The entry at a state, which may name other variables too."""
        position = 0
        for name, size in self.sizes.items():
            position = position * size + state[name]
        return self.entries[position]

    def __mul__(self, other: "Table") -> "Table":
        return tabulated({**self.sizes, **other.sizes}, lambda x: self.at(x) * other.at(x))

    def total(self) -> Any:
        return sum(self.entries)

    def normalized(self) -> "Table":
        total = self.total() * Fraction(1)
        return Table(self.sizes, [entry / total for entry in self.entries])

    def marginal(self, variables: Iterable[str]) -> "Table":
        """The other variables summed out."""
        sizes = {name: self.sizes[name] for name in variables}
        sums = dict.fromkeys(product(*map(range, sizes.values())), 0)
        for state, entry in zip(self.states(), self.entries, strict=True):
            sums[tuple(state[name] for name in sizes)] += entry
        return Table(sizes, list(sums.values()))

    def given(self, evidence: Mapping[str, int]) -> "Table":
        """Zero wherever a state contradicts the evidence; not normalized."""
        return tabulated(self.sizes, lambda x: self.at(x) if evidence.items() <= x.items() else 0)

    def conditional(self, child: str, parents: Iterable[str]) -> "Table":
        """p(child | parents), with the child last. Each row must have some weight."""
        family, rows = self.marginal((*parents, child)), self.marginal(parents)
        return tabulated(family.sizes, lambda x: family.at(x) * Fraction(1) / rows.at(x))


def states(sizes: Mapping[str, int]) -> list[dict[str, int]]:
    return [dict(zip(sizes, x, strict=True)) for x in product(*map(range, sizes.values()))]


def tabulated(sizes: Mapping[str, int], entry: Callable[[dict[str, int]], Any]) -> Table:
    return Table(sizes, [entry(state) for state in states(sizes)])


def joint(factors: Iterable[Table]) -> Table:
    return reduce(mul, factors)


def bits(names: Iterable[str]) -> dict[str, int]:
    return dict.fromkeys(names, 2)


def potentials(sizes: Mapping[str, int], scopes: Iterable[Iterable[str]]) -> list[Table]:
    """A table of arbitrary positive integers on each scope, the same on every call."""
    arbitrary = Random(0)
    return [
        tabulated({name: sizes[name] for name in scope}, lambda _: arbitrary.randint(1, 999))
        for scope in scopes
    ]


def conditionals(sizes: Mapping[str, int], parents: Parents, denominator: int = 997) -> list[Table]:
    """An arbitrary positive table for each variable given its parents, the same on every call."""
    arbitrary, tables = Random(0), []
    for child, group in parents.items():
        entries: list[Fraction] = []
        for _ in range(prod(sizes[name] for name in group)):
            cuts = [0, *sorted(arbitrary.sample(range(1, denominator), sizes[child] - 1))]
            ends = [*cuts[1:], denominator]
            entries += [Fraction(b - a, denominator) for a, b in zip(cuts, ends, strict=True)]
        tables.append(Table({name: sizes[name] for name in (*group, child)}, entries))
    return tables


def independence_test(table: Table) -> Callable[[Names, Names, Names], bool]:
    """Decides whether p(a, b, s) p(s) = p(a, s) p(b, s) at every state, for rational entries."""
    denominator = sp.ilcm(1, *(Fraction(entry).denominator for entry in table.entries))
    whole = Table(table.sizes, [int(entry * denominator) for entry in table.entries])
    everywhere = whole.states()

    @cache
    def p(variables: frozenset[str]) -> list[int]:
        return list(map(whole.marginal(variables).at, everywhere))

    def independent(a: Names, b: Names, given: Names) -> bool:
        both, neither, only_a, only_b = (p(frozenset(v + given)) for v in (a + b, (), a, b))
        return list(map(mul, both, neither)) == list(map(mul, only_a, only_b))

    return independent


def dependence_graph(table: Table) -> set[tuple[str, ...]]:
    """The pairs that are dependent given all the other variables."""
    independent, names = independence_test(table), sorted(table.sizes)
    return {
        (a, b)
        for a, b in combinations(names, 2)
        if not independent((a,), (b,), tuple(v for v in names if v not in (a, b)))
    }


def dimension(factors: Sequence[Table], *, directed: bool = False) -> int:
    """The dimension of the family of distributions near these positive factors.

    It is the rank of the Jacobian of log p. An undirected model moves each log entry freely, and
    normalizing removes the constant direction. A directed one trades each entry against the last
    of its row.
    """
    everywhere = states({name: size for f in factors for name, size in f.sizes.items()})
    rows: list[list[Any]] = [] if directed else [[1] * len(everywhere)]
    for factor in factors:
        *_, child = factor.sizes
        for entry in factor.states():
            last = entry | {child: factor.sizes[child] - 1}
            ratio = factor.at(entry) / factor.at(last) if directed else 0
            at, at_last = entry.items(), last.items()
            rows.append([(at <= x.items()) - ratio * (at_last <= x.items()) for x in everywhere])
    jacobian = [[sp.QQ(x.numerator, x.denominator) for x in row] for row in rows]
    rank: int = DomainMatrix(jacobian, (len(rows), len(everywhere)), sp.QQ).to_sparse().rank()
    return rank if directed else rank - 1


def subsets(items: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    items = tuple(items)
    for size in range(len(items) + 1):
        yield from combinations(items, size)


def graphs(names: Iterable[str]) -> Iterator[Edges]:
    """Every undirected graph. Read as arrows from earlier names to later ones, these are also
    all the directed acyclic graphs, up to renaming."""
    return subsets(combinations(names, 2))


def parents_in(names: Iterable[str], arrows: Edges) -> Parents:
    return {child: tuple(a for a, b in arrows if b == child) for child in names}


def dags(names: Sequence[str]) -> list[Parents]:
    """Every directed acyclic graph on these names, each with its keys in a topological order."""
    found = {
        frozenset(arrows): parents_in(order, arrows)
        for order in permutations(names)
        for arrows in graphs(order)
    }
    return list(found.values())


def queries(names: Sequence[str]) -> list[Query]:
    """Every choice of three disjoint sets with the first two not empty, up to swapping those."""
    found = []
    for roles in product(range(4), repeat=len(names)):
        a, b, given = (
            tuple(name for name, role in zip(names, roles, strict=True) if role == wanted)
            for wanted in range(3)
        )
        if a and b and a < b:
            found.append((a, b, given))
    return found


def arrows_text(parents: Parents) -> str:
    return ", ".join(f"{a}→{b}" for b, group in parents.items() for a in group) or "no arrows"


def edges_text(edges: Iterable[Iterable[str]]) -> str:
    return ", ".join("-".join(edge) for edge in edges) or "no edges"


COLD = (
    Table(bits(["roommate", "you"]), [2, 1, 1, 10]),
    Table(bits(["you", "colleague"]), [2, 1, 1, 10]),
)
"""Who has a cold (state 0): people in contact tend to be alike, and mostly healthy."""
