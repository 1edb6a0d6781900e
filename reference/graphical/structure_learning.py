"""Learning a Bayesian network's tables and graph from fully observed data."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from reference._arrays import Array, count, nonnegative
from reference._probabilities import declared_order
from reference.graphical._elimination_order import entries_text
from reference.graphical._graphs import (
    Names,
    adjacency,
    known,
    names,
    state_labels,
    topological_order,
    with_ancestors,
)
from reference.graphical.discrete_models import BayesianNetwork, States
from reference.graphical.exact_inference import MAX_TABLE

__all__ = ["LearnedStructure", "bic_score", "fit_bayesian_network", "greedy_structure_search"]

Data: TypeAlias = Mapping[str, Any]
"""A column of observed states for each variable, as `ancestral_sample` returns."""

_Families: TypeAlias = dict[str, frozenset[str]]


@dataclass(frozen=True)
class LearnedStructure:
    """`scores` has the BIC of the empty graph and of each later one; the last is of `parents`."""

    parents: dict[str, tuple[str, ...]]
    scores: tuple[float, ...]


class _Observations:
    """The columns, with each state replaced by its index."""

    def __init__(self, data: Data, states: States | None) -> None:
        self.states: dict[str, tuple[Hashable, ...]] = {}
        self.codes: dict[str, Array] = {}
        if not hasattr(data, "keys") or not names(data.keys(), "data"):
            raise ValueError("data must map at least one variable to its observed states")
        labels = state_labels(states, data)
        for name in data:
            column = _column(data[name], name)
            self.states[name] = (
                labels[name]
                if name in labels
                else _sorted(column, name, declared_order(data[name]))
            )
            index = {state: i for i, state in enumerate(self.states[name])}
            try:
                self.codes[name] = np.array([index[state] for state in column])
            except KeyError as error:
                raise ValueError(f"{name!r} has no state {error}, which data holds") from None
        self.rows = max(map(len, self.codes.values()))
        for name, codes in self.codes.items():
            if len(codes) < self.rows:
                raise ValueError(f"data[{name!r}] has {len(codes)} rows; another has {self.rows}")

    def graph(self, parents: Mapping[str, Names]) -> dict[str, tuple[str, ...]]:
        """The checked graph, with no parents for a column that it leaves out."""
        graph = adjacency(parents, "parents")
        known(graph, self.codes, "parents")
        topological_order(graph)
        return {name: graph.get(name, ()) for name in self.codes}

    def family_score(self, child: str, parents: frozenset[str]) -> float:
        """One variable's share of the BIC. Only the states that occur are counted, so the
        cost does not grow with the size of the table."""
        row, table_rows = np.zeros(self.rows, np.intp), 1
        for parent in sorted(parents):
            table_rows *= len(self.states[parent])
            row = row * len(self.states[parent]) + self.codes[parent]
            if table_rows > self.rows:
                row = np.unique(row, return_inverse=True)[1]
        size = len(self.states[child])
        cells, counts = np.unique(row * size + self.codes[child], return_counts=True)
        fit = math.fsum(counts * np.log(counts / np.bincount(row)[cells // size]))
        return fit - math.log(self.rows) / 2 * table_rows * (size - 1)


def _column(values: Any, name: str) -> list[Hashable]:
    column = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(column, list | tuple | range) or not column:
        raise ValueError(f"data[{name!r}] must be a sequence of at least one state")
    try:
        missing = any(state is None or state != state for state in set(column))
    except TypeError:
        raise ValueError(f"data[{name!r}] must hold one state for each row") from None
    if missing:
        raise ValueError(f"data[{name!r}] has a missing value")
    return list(column)


def _sorted(
    column: list[Any], name: str, ranks: dict[Hashable, int] | None
) -> tuple[Hashable, ...]:
    try:
        return tuple(sorted(set(column), key=ranks.__getitem__ if ranks else None))
    except TypeError:
        raise ValueError(f"the states of {name!r} cannot be sorted; list them in states") from None


def fit_bayesian_network(
    parents: Mapping[str, Names],
    data: Data,
    *,
    states: States | None = None,
    pseudocount: float = 0.0,
) -> BayesianNetwork:
    """The network on this graph whose tables are the observed frequencies.

    That maximizes the likelihood. `pseudocount` is first added to every count, and a row with
    no counts is uniform. Unless `states` has them, a variable's states are those observed, sorted
    or in the order of an ordered categorical.

    >>> data = {"rain": [0, 0, 0, 1], "wet": ["no", "no", "yes", "yes"]}
    >>> fit_bayesian_network({"wet": ["rain"]}, data).conditionals["wet"].table.round(3)
    array([[0.667, 0.333],
           [0.   , 1.   ]])
    """
    pseudocount = nonnegative(pseudocount, "pseudocount")
    observed = _Observations(data, states)
    factors = []
    for child, group in observed.graph(parents).items():
        scope = (*group, child)
        shape = [len(observed.states[name]) for name in scope]
        if (entries := math.prod(shape)) > MAX_TABLE:
            raise ValueError(
                f"the table of {child!r} would have {entries_text(entries)} entries;"
                f" the limit is {MAX_TABLE:,}"
            )
        cells = np.ravel_multi_index([observed.codes[name] for name in scope], shape)
        counts = np.bincount(cells, minlength=entries).reshape(shape) + pseudocount
        counts[~counts.any(axis=-1)] = 1
        factors.append((scope, counts / counts.sum(axis=-1, keepdims=True)))
    return BayesianNetwork(factors, observed.states)


def bic_score(parents: Mapping[str, Names], data: Data, *, states: States | None = None) -> float:
    """The greatest log-likelihood on this graph, less (free parameters) log(rows) / 2.

    Higher is better. `parents` maps each variable to its parents; a column left out has none.

    >>> data = {"a": [0, 1] * 10, "b": [0, 1] * 10}
    >>> round(bic_score({}, data), 3), round(bic_score({"b": ["a"]}, data), 3)
    (-30.722, -18.357)
    """
    observed = _Observations(data, states)
    families = observed.graph(parents).items()
    return math.fsum(observed.family_score(child, frozenset(group)) for child, group in families)


def _moves(graph: _Families, max_parents: int) -> Iterator[_Families]:
    """The families changed by each addition, removal or reversal that leaves the graph acyclic."""
    above = {name: with_ancestors(graph, [name]) for name in graph}
    for source in graph:
        for target, group in graph.items():
            if source in group:
                rest = group - {source}
                yield {target: rest}
                if len(graph[source]) < max_parents and not any(source in above[v] for v in rest):
                    yield {target: rest, source: graph[source] | {target}}
            elif len(group) < max_parents and target not in above[source]:
                yield {target: group | {source}}


def greedy_structure_search(
    data: Data, *, states: States | None = None, max_parents: int | None = None
) -> LearnedStructure:
    """From the empty graph, keep making the one change of an edge that most raises `bic_score`.

    A change adds, removes or reverses an edge. The result is a local maximum. Graphs with the same
    independences score alike, so an arrow is no evidence of cause; ties follow the column order.

    >>> data = {"a": [0, 1] * 10, "b": [0, 1] * 10, "c": [0, 0, 1, 1] * 5}
    >>> greedy_structure_search(data).parents
    {'a': (), 'b': ('a',), 'c': ()}
    """
    observed = _Observations(data, states)
    most = len(observed.codes) if max_parents is None else max_parents
    most = count(most, "max_parents", least=0)
    score = cache(observed.family_score)
    graph: _Families = dict.fromkeys(observed.codes, frozenset())
    scores = []
    while True:
        scores.append(math.fsum(score(*family) for family in graph.items()))
        # Each log is off by a few units of roundoff, for each row. Equivalent graphs differ by
        # no more, and must not pass for better than one another.
        noise = 2.0**-48 * (observed.rows - scores[-1])
        best, best_gain = None, 0.0
        for move in _moves(graph, most):
            gain = sum(score(v, group) - score(v, graph[v]) for v, group in move.items())
            if gain > best_gain + noise:
                best, best_gain = move, gain
        if best is None:
            parents = {name: tuple(v for v in graph if v in graph[name]) for name in graph}
            return LearnedStructure(parents, tuple(scores))
        graph |= best
