"""Orders in which to sum out variables, found from the graph before any table is made."""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from reference.graphical._graphs import listed

SMALL_TABLE = 4096
"""Up to this size, a search for a better order would cost more than it could save."""

MESSAGE_OVERHEAD = 512
"""Sending a message at all takes about as long as handling this many entries."""

HOPELESS_TABLE = 2**64
"""Past this size, a refusal does not wait to learn how much larger the tables would get."""


class Plan(NamedTuple):
    cliques: dict[str, set[str]]
    """In order of elimination, each variable with the others in its table."""
    largest: int
    total: int
    worst: str | None
    """The variable with the largest table."""


class _Graph:
    """The variables not yet summed out, their neighbors, and the table that each would need."""

    def __init__(self, sizes: Mapping[str, int], scopes: Iterable[tuple[str, ...]]) -> None:
        self.sizes = sizes
        self.neighbors: dict[str, set[str]] = {name: set() for name in sizes}
        for scope in scopes:
            for name in scope:
                self.neighbors[name].update(scope)
        self.entries = {name: self._entries(group) for name, group in self.neighbors.items()}
        for name, group in self.neighbors.items():
            group.remove(name)

    def _entries(self, variables: Iterable[str]) -> int:
        return math.prod(map(self.sizes.__getitem__, variables))

    def fill(self, name: str) -> int:
        """Twice the number of edges that eliminating the variable would add."""
        group = self.neighbors[name]
        return sum(len(group - self.neighbors[other]) - 1 for other in group)

    def eliminate(self, name: str) -> set[str]:
        """Remove the variable and join its neighbors, which are returned."""
        group = self.neighbors.pop(name)
        for other in group:
            added = group - self.neighbors[other] - {other}
            self.neighbors[other] |= added
            self.neighbors[other].remove(name)
            self.entries[other] = self.entries[other] // self.sizes[name] * self._entries(added)
        return group


def _greedy(
    graph: _Graph, keep: Collection[str], cost: Callable[[_Graph, str], float], ceiling: int
) -> Plan:
    """Always eliminate the cheapest variable, and stop after a table that passes the ceiling.

    A cost is refreshed when a neighbor goes, and ties go to the variable mentioned first.
    """
    latest = {v: (cost(graph, v), i, v) for i, v in enumerate(graph.sizes) if v not in keep}
    queue = sorted(latest.values())
    cliques, largest, total, worst = {}, 0, 0, None
    while latest and largest <= ceiling:
        item = heapq.heappop(queue)
        name = item[2]
        if latest.get(name) is not item:
            continue
        del latest[name]
        total += graph.entries[name]
        if graph.entries[name] > largest:
            largest, worst = graph.entries[name], name
        cliques[name] = graph.eliminate(name)
        for other in cliques[name]:
            if other in latest:
                latest[other] = (cost(graph, other), latest[other][1], other)
                heapq.heappush(queue, latest[other])
    return Plan(cliques, largest, total, worst)


def plan(
    sizes: Mapping[str, int],
    scopes: Sequence[tuple[str, ...]],
    keep: Collection[str],
    limit: int,
    own: Mapping[str, int],
) -> Plan:
    """An order for all variables but those to `keep`, with no table larger than `limit`.

    Finding the best is NP-hard. Three heuristics are tried: smallest table first, fewest new
    edges first, and the order of mention, which is the one that suits a grid given row by row.
    In a directed model `own` has the position of each variable's own scope, and the first
    heuristic favors a variable with no children left, whose bucket may need no message.
    """
    ceiling = max(limit, HOPELESS_TABLE)
    overhead = MESSAGE_OVERHEAD if limit > SMALL_TABLE else 0  # a tight limit comes first
    children: dict[str, set[str]] = {name: set() for name in sizes}
    for child, position in own.items():
        for parent in scopes[position][:-1]:
            children[parent].add(child)

    def work(graph: _Graph, name: str) -> float:
        childless = children[name].isdisjoint(graph.neighbors[name])
        return graph.entries[name] + (0 if childless else overhead)

    best = _greedy(_Graph(sizes, scopes), keep, work, ceiling)

    def new_edges(graph: _Graph, name: str) -> float:
        return graph.fill(name) if graph.entries[name] <= limit else math.inf

    def mention(graph: _Graph, name: str) -> float:
        return 0  # all tie

    for cost, stop in ((new_edges, limit), (mention, ceiling)):
        if best.largest > min(limit, SMALL_TABLE):
            other = _greedy(_Graph(sizes, scopes), keep, cost, stop)
            if other.largest <= stop:
                best = min(best, other, key=lambda p: (max(p.largest, limit), p.total))
    if best.largest > limit:
        others = sorted(best.cliques[str(best.worst)])
        size = entries_text(best.largest)
        raise ValueError(
            f"the query needs a table of {size} entries{' or more' * (best.largest > ceiling)},"
            f" over {listed([best.worst, *others])}; max_table is {limit:,}"
        )
    return best


def entries_text(entries: int) -> str:
    """Python refuses to print an integer of thousands of digits, and nobody would read it."""
    return f"{entries:,}" if entries < 10**30 else f"about 10^{math.log10(entries):.0f}"
