"""Which independences a graph implies, in time linear in its size."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from reference.graphical._graphs import (
    Names,
    adjacency,
    known,
    listed,
    topological_order,
    with_ancestors,
)
from reference.graphical.discrete_models import BayesianNetwork, DiscreteModel

__all__ = ["Separation", "d_separated", "separated"]

_Visit: TypeAlias = tuple[str, bool]
"""A variable, and whether the path came to it along an arrow that points at it."""


@dataclass(frozen=True)
class Separation:
    """True if the sets are separated. If not, `active_path` is a shortest one between them."""

    active_path: tuple[str, ...] | None

    def __bool__(self) -> bool:
        return self.active_path is None


def separated(
    graph: DiscreteModel | Mapping[str, Names], a: Names, b: Names, given: Names = ()
) -> Separation:
    """Whether every path from `a` to `b` in an undirected graph passes through `given`.

    If so, they are independent given those variables. `graph` is a model, or maps each variable
    to its neighbors, where an edge need be listed from only one end. A Bayesian network stands
    for its moral graph here; `d_separated` finds more of its independences.

    >>> separated(shared_cold(), "roommate", "colleague")
    Separation(active_path=('roommate', 'you', 'colleague'))
    >>> bool(separated(shared_cold(), "roommate", "colleague", given="you"))
    True
    """
    one_way = graph.neighbors if isinstance(graph, DiscreteModel) else adjacency(graph, "graph")
    other_way = _reversed(one_way)
    sources, targets, observed = _disjoint(one_way, a, b, given)

    def onward(name: str, _: bool) -> Iterator[_Visit]:
        if name not in observed:
            yield from ((other, False) for other in (*one_way[name], *other_way[name]))

    return _search(sources, targets, onward)


def d_separated(
    graph: BayesianNetwork | Mapping[str, Names], a: Names, b: Names, given: Names = ()
) -> Separation:
    """Whether `given` blocks every path from `a` to `b` in a directed acyclic graph.

    If so, they are independent given those variables. A collider (-> v <-) blocks unless it or a
    descendant is given; any other variable blocks if it is given. `graph` is a network, or maps
    each variable to its parents. The search is breadth first, and enters each variable at most
    twice: from a parent, and from a child. A shortest active walk never repeats a variable.

    >>> causes = {"wet": ["rain", "sprinkler"], "slippery": ["wet"]}
    >>> bool(d_separated(causes, "rain", "sprinkler"))
    True
    >>> d_separated(causes, "rain", "sprinkler", given="slippery").active_path
    ('rain', 'wet', 'sprinkler')
    """
    parents = graph.parents if isinstance(graph, BayesianNetwork) else adjacency(graph, "graph")
    topological_order(parents)
    children = _reversed(parents)
    sources, targets, observed = _disjoint(parents, a, b, given)
    open_colliders = with_ancestors(parents, observed)

    def onward(name: str, from_parent: bool) -> Iterator[_Visit]:
        if name not in observed:
            yield from ((child, True) for child in children[name])
        if (name in open_colliders) if from_parent else (name not in observed):
            yield from ((parent, False) for parent in parents[name])

    return _search(sources, targets, onward)


def _reversed(graph: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    backward: dict[str, list[str]] = {name: [] for name in graph}
    for name, others in graph.items():
        for other in others:
            backward[other].append(name)
    return backward


def _disjoint(
    variables: Container[str], a: Names, b: Names, given: Names
) -> tuple[tuple[str, ...], set[str], set[str]]:
    sources, targets = known(a, variables, "a"), set(known(b, variables, "b"))
    observed = set(known(given, variables, "given"))
    if shared := (targets | observed).intersection(sources) | (targets & observed):
        raise ValueError(f"a, b and given must be disjoint, but share {listed(sorted(shared))}")
    return sources, targets, observed


def _search(
    sources: Iterable[str], targets: Container[str], onward: Callable[[str, bool], Iterator[_Visit]]
) -> Separation:
    previous: dict[_Visit, _Visit | None] = {(name, False): None for name in sources}
    queue = deque(previous)
    while queue:
        visit = queue.popleft()
        if visit[0] in targets:
            path = [visit]
            while earlier := previous[path[-1]]:
                path.append(earlier)
            return Separation(tuple(name for name, _ in reversed(path)))
        for following in onward(*visit):
            if following not in previous:
                previous[following] = visit
                queue.append(following)
    return Separation(None)
