"""Variable names and directed graphs, as the graphical models share them."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import TypeAlias

Names: TypeAlias = str | Iterable[str]
"""One variable, or several."""


def listed(items: Iterable[object]) -> str:
    """The first few items, for an error message."""
    first = [repr(item) for item in islice(items, 9)]
    return ", ".join(first[:8] + ["..."] * (len(first) > 8))


def names(value: Names, argument: str) -> tuple[str, ...]:
    """Distinct variable names. A lone string is one name, not its letters."""
    found = (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)
    for name in found:
        if not isinstance(name, str):
            raise ValueError(f"{argument} must name variables by strings, but holds {name!r}")
    if len(set(found)) < len(found):
        raise ValueError(f"{argument} names {Counter(found).most_common(1)[0][0]!r} more than once")
    return found


def known(value: Names, variables: Container[str], argument: str) -> tuple[str, ...]:
    found = names(value, argument)
    for name in found:
        if name not in variables:
            raise ValueError(f"{argument} names the unknown variable {name!r}")
    return found


def known_keys(mapping: object, variables: Container[str], argument: str) -> tuple[str, ...]:
    """The keys of an argument that says something about each of some variables."""
    if not isinstance(mapping, Mapping):
        raise ValueError(f"{argument} must map variables to values, not be {type(mapping)}")
    return known(mapping, variables, argument)


def state_labels(
    states: Mapping[str, Iterable[Hashable]] | None, variables: Container[str]
) -> dict[str, tuple[Hashable, ...]]:
    """The distinct labels that `states` gives to some of the variables."""
    if states is None:
        return {}
    found = {}
    for name in known_keys(states, variables, "states"):
        try:
            labels = found[name] = tuple(states[name])
            distinct = len(set(labels)) == len(labels)
        except TypeError:
            distinct = False
        if not distinct or isinstance(states[name], set | frozenset):
            raise ValueError(f"states[{name!r}] must be a sequence of distinct, hashable labels")
    return found


def adjacency(graph: Mapping[str, Names], argument: str) -> dict[str, tuple[str, ...]]:
    """The graph with a key for every variable, also those that appear only as values."""
    if not isinstance(graph, Mapping):
        raise ValueError(f"{argument} must map variables to variables, not be {type(graph)}")
    linked = {name: names(graph[name], f"{argument}[{name!r}]") for name in names(graph, argument)}
    return linked | {name: () for group in linked.values() for name in group if name not in linked}


def topological_order(parents: Mapping[str, Iterable[str]]) -> tuple[str, ...]:
    try:
        return tuple(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise ValueError(f"the graph has a cycle through {listed(error.args[1][:-1])}") from None


def with_ancestors(parents: Mapping[str, Iterable[str]], variables: Iterable[str]) -> set[str]:
    found = set(variables)
    pending = list(found)
    while pending:
        for parent in parents[pending.pop()]:
            if parent not in found:
                found.add(parent)
                pending.append(parent)
    return found
