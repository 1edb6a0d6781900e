"""Discrete models over named variables. Each is a product of factors, divided by its sum."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, count, epsilon, float_dtype, real_array, rounded
from reference._probabilities import PRINTED
from reference.graphical._graphs import (
    Names,
    known_keys,
    listed,
    names,
    state_labels,
    topological_order,
)

__all__ = [
    "BayesianNetwork",
    "DiscreteModel",
    "EnergyModel",
    "Factor",
    "FactorGraph",
    "MarkovNetwork",
    "joint_table_parameters",
    "relay_race",
    "shared_cold",
]

Assignment: TypeAlias = Mapping[str, Hashable]
States: TypeAlias = Mapping[str, Iterable[Hashable]]

LARGEST_ENERGY = 1e300
"""Leaves room to add up many energies without overflow."""


@dataclass(frozen=True, eq=False, init=False)
class Factor:
    """A non-negative table with one axis for each of its variables.

    Both arrays are read-only copies. Inference uses `log_table`, which is float64 and stays
    exact where the `table` of a factor made from energies overflows or underflows. `log_peak` is
    its largest entry.

    >>> Factor(["rain", "wet"], [[9, 1], [2, 8]]).table
    array([[9., 1.],
           [2., 8.]])
    """

    variables: tuple[str, ...]
    table: Array
    log_table: Array = field(repr=False)
    log_peak: float = field(repr=False)

    def __init__(self, variables: Names, table: ArrayLike) -> None:
        variables, values = _scoped(variables, table, "table")
        if not (np.isfinite(values) & (values >= 0)).all():
            raise ValueError(f"the table over {listed(variables)} must be finite and not negative")
        with np.errstate(divide="ignore"):
            self._fill(variables, values.astype(float_dtype(table)), np.log(values))

    @classmethod
    def from_energy(cls, variables: Names, energy: ArrayLike) -> Self:
        """The factor exp(-energy). An energy of +inf forbids its states."""
        variables, values = _scoped(variables, energy, "energy")
        if not ((abs(values) <= LARGEST_ENERGY) | (values == np.inf)).all():
            raise ValueError(
                f"the energy over {listed(variables)} must be within ±{LARGEST_ENERGY}, or +inf"
            )
        with np.errstate(over="ignore", under="ignore"):
            table = rounded(np.exp(-values), float_dtype(energy))
        return cls.__new__(cls)._fill(variables, table, -values)

    @property
    def energy(self) -> Array:
        """-log(table)."""
        return rounded(0 - self.log_table, self.table.dtype)

    def _fill(self, variables: tuple[str, ...], table: Array, log_table: Array) -> Self:
        table.flags.writeable = log_table.flags.writeable = False
        vars(self).update(variables=variables, table=table, log_table=log_table)
        vars(self).update(log_peak=float(log_table.max()))
        return self


def _scoped(variables: Names, table: ArrayLike, kind: str) -> tuple[tuple[str, ...], Array]:
    if isinstance(variables, set | frozenset):
        raise ValueError(f"{listed(variables)} must be in the order of the axes, not in a set")
    variables = names(variables, "a factor")
    if not variables:
        raise ValueError("a factor needs at least one variable")
    name = f"the {kind} over {listed(variables)}"
    values = real_array(table, name, ndim=len(variables), finite=False)
    if values.size == 0:
        raise ValueError(f"{name} must not be empty, but has shape {values.shape}")
    return variables, values


Factors: TypeAlias = Iterable[Factor | tuple[Names, ArrayLike]]


class DiscreteModel:
    """What the four kinds of model share: p(x) is proportional to the product of `factors`.

    A factor is a `Factor` or a pair `(variables, table)`. `states` gives labels to the positions
    on a variable's axis; they are 0, 1, ... otherwise. `variables` is in order of first mention.

    >>> cold = shared_cold()
    >>> cold.variables, cold.states["you"], cold.stored_entries, cold.free_parameters
    (('roommate', 'you', 'colleague'), ('sick', 'healthy'), 8, 5)
    """

    def __init__(self, factors: Factors, states: States | None = None) -> None:
        if not isinstance(factors, Iterable):
            raise ValueError(f"factors must be a list of factors, not {type(factors)}")
        self.factors = tuple(map(self._factor, factors))
        if not self.factors:
            raise ValueError("factors must not be empty")
        self.sizes: dict[str, int] = {}
        for factor in self.factors:
            for name, size in zip(factor.variables, factor.table.shape, strict=True):
                if self.sizes.setdefault(name, size) != size:
                    raise ValueError(
                        f"{name!r} has {self.sizes[name]} states in one table and {size} in another"
                    )
        self.variables = tuple(self.sizes)
        self.dtype = float_dtype(*(factor.table for factor in self.factors))
        self.states: dict[str, tuple[Hashable, ...]] = {
            name: tuple(range(size)) for name, size in self.sizes.items()
        }
        for name, labels in state_labels(states, self.sizes).items():
            if len(labels) != self.sizes[name]:
                raise ValueError(f"{name!r} needs {self.sizes[name]} states, not {listed(labels)}")
            self.states[name] = labels

    def _from_pair(self, variables: Names, table: ArrayLike) -> Factor:
        return Factor(variables, table)

    def _factor(self, factor: Factor | tuple[Names, ArrayLike]) -> Factor:
        if isinstance(factor, Factor):
            return factor
        if not isinstance(factor, tuple | list) or len(factor) != 2:
            raise ValueError(f"factors must hold Factors or (variables, table), not {factor!r}")
        return self._from_pair(*factor)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.factors)} factors on {listed(self.variables)}>"

    @cached_property
    def neighbors(self) -> dict[str, tuple[str, ...]]:
        """The undirected graph that joins variables which share a factor."""
        linked: dict[str, dict[str, None]] = {name: {} for name in self.variables}
        for factor in self.factors:
            for a, b in combinations(factor.variables, 2):
                linked[a][b] = linked[b][a] = None
        return {name: tuple(others) for name, others in linked.items()}

    @property
    def stored_entries(self) -> int:
        return sum(factor.table.size for factor in self.factors)

    @property
    def free_parameters(self) -> int:
        """The dimension of the family of distributions with factors on these scopes.

        Each set of variables that lies within some scope adds the product of their (size - 1).
        """
        interactions: set[tuple[str, ...]] = set()
        for factor in self.factors:
            scope = sorted(name for name in factor.variables if self.sizes[name] > 1)
            for order in range(1, len(scope) + 1):
                interactions.update(combinations(scope, order))
        return sum(math.prod(self.sizes[name] - 1 for name in term) for term in interactions)

    def index(self, variable: str, state: Hashable) -> int:
        """The position of a state on its variable's axis."""
        if variable not in self.states:
            raise ValueError(f"the model has no variable {variable!r}")
        try:
            return self.states[variable].index(state)
        except ValueError:
            raise ValueError(
                f"{variable!r} has no state {state!r}; it has {listed(self.states[variable])}"
            ) from None

    def energy(self, assignment: Assignment) -> float:
        """-log of the product of the factors, with every variable given a state."""
        given = known_keys(assignment, self.sizes, "assignment")
        at = {name: self.index(name, assignment[name]) for name in given}
        if missing := [name for name in self.variables if name not in at]:
            raise ValueError(f"assignment gives no state to {listed(missing)}")
        return math.fsum(-f.log_table[tuple(at[v] for v in f.variables)] for f in self.factors)

    def to_markov_network(self) -> "MarkovNetwork":
        """The same distribution. A directed graph becomes its moral graph."""
        return MarkovNetwork(self.factors, self.states)

    def to_factor_graph(self) -> "FactorGraph":
        return FactorGraph(self.factors, self.states)

    def to_energy_model(self) -> "EnergyModel":
        """The same distribution, provided that no table holds a zero."""
        return EnergyModel(self.factors, self.states)


class MarkovNetwork(DiscreteModel):
    """A product of potentials, on the undirected graph in which each scope is a clique.

    >>> MarkovNetwork([(["a", "b"], [[2, 1], [1, 2]]), (["b", "c"], [[1, 3], [3, 1]])]).edges
    (('a', 'b'), ('b', 'c'))
    """

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """Each edge once, with its ends in alphabetical order."""
        return tuple((a, b) for a, others in self.neighbors.items() for b in others if a < b)


class EnergyModel(MarkovNetwork):
    """p(x) ∝ exp(-E(x)), for a sum E of finite terms. A pair here is `(variables, energy)`.

    >>> EnergyModel([("a", [0, -1000]), (["a", "b"], [[0, 1], [1, 0]])]).energy({"a": 1, "b": 0})
    -999.0
    """

    def __init__(self, factors: Factors, states: States | None = None) -> None:
        super().__init__(factors, states)
        for factor in self.factors:
            if np.isinf(factor.log_table).any():
                raise ValueError(
                    f"the factor over {listed(factor.variables)} holds a zero, which has no"
                    " finite energy; a MarkovNetwork can hold it"
                )

    def _from_pair(self, variables: Names, table: ArrayLike) -> Factor:
        return Factor.from_energy(variables, table)


class FactorGraph(DiscreteModel):
    """A product of factors, on the bipartite graph that joins each factor to its variables.

    >>> shared_cold().to_factor_graph().edges
    ((0, 'roommate'), (0, 'you'), (1, 'you'), (1, 'colleague'))
    """

    @property
    def edges(self) -> tuple[tuple[int, str], ...]:
        """Pairs of a factor's position and one of its variables."""
        return tuple((i, name) for i, f in enumerate(self.factors) for name in f.variables)


class BayesianNetwork(DiscreteModel):
    """p(x) = Π p(x_i | parents of x_i), on a directed acyclic graph.

    A factor's last variable is the child and the others are its parents, so the last axis sums
    to 1. A row within 1e-6 of that (more, if its dtype is coarser) is rescaled to sum to 1.
    `order` lists parents before children, and `conditionals` has each variable's factor.

    >>> lawn = BayesianNetwork([("rain", [0.8, 0.2]), (["rain", "wet"], [[0.9, 0.1], [0, 1]])])
    >>> lawn.parents, lawn.free_parameters
    ({'rain': (), 'wet': ('rain',)}, 3)
    """

    def __init__(self, factors: Factors, states: States | None = None) -> None:
        super().__init__(factors, states)
        self.conditionals: dict[str, Factor] = {}
        for factor in self.factors:
            child = factor.variables[-1]
            if child in self.conditionals:
                raise ValueError(f"{child!r} is the child (last variable) of more than one table")
            self.conditionals[child] = _conditional(factor)
        if missing := [name for name in self.variables if name not in self.conditionals]:
            raise ValueError(f"there is no table for {listed(missing)}")
        self.factors = tuple(self.conditionals.values())
        self.parents = {child: f.variables[:-1] for child, f in self.conditionals.items()}
        self.order = topological_order(self.parents)

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """Pairs of a parent and its child."""
        return tuple((parent, child) for child, group in self.parents.items() for parent in group)

    @property
    def free_parameters(self) -> int:
        """The stored entries, less one for each row."""
        return self.stored_entries - sum(math.prod(f.table.shape[:-1]) for f in self.factors)


def _conditional(factor: Factor) -> Factor:
    table, dtype = factor.table.astype(np.float64), factor.table.dtype
    with np.errstate(over="ignore"):
        sums = table.sum(axis=-1, keepdims=True)
    worst = sums.flat[np.argmax(abs(sums - 1))]
    if abs(worst - 1) > PRINTED + epsilon(dtype):
        raise ValueError(
            f"the table of {factor.variables[-1]!r} must sum to 1 along its last axis,"
            f" but a row sums to {worst:.9g}"
        )
    rescaled = rounded(table / sums, dtype), factor.log_table - np.log(sums)
    return Factor.__new__(Factor)._fill(factor.variables, *rescaled)


def joint_table_parameters(sizes: Iterable[int]) -> int:
    """The free parameters of a full table over variables with these numbers of states.

    That is the product of the sizes, less one because the entries sum to 1. It is exact.

    >>> joint_table_parameters([100, 100, 100])
    999999
    """
    if not isinstance(sizes, Iterable):
        raise ValueError(f"sizes must list a number of states for each variable, but is {sizes!r}")
    return math.prod(count(size, "each of sizes") for size in sizes) - 1


def relay_race(bins: int = 100) -> BayesianNetwork:
    """The finishing times t0 -> t1 -> t2 of three runners, each of whom starts as the last ends.

    A leg lasts Binomial(bins // 2, 1/2) bins, and the last bin stands for every later time too.

    >>> relay_race().free_parameters
    19899
    """
    trials = count(bins, "bins") // 2
    leg = [math.comb(trials, length) / 2**trials for length in range(trials + 1)]
    handover = np.zeros((bins, bins))
    for start, row in enumerate(handover):
        np.add.at(row, np.minimum(start + np.arange(trials + 1), bins - 1), leg)
    return BayesianNetwork(
        [("t0", handover[0]), (("t0", "t1"), handover), (("t1", "t2"), handover)]
    )


def shared_cold() -> MarkovNetwork:
    """Who has a cold, on the chain roommate - you - colleague.

    Each pair in contact has the weight 10 if both are healthy, 2 if both are sick, and else 1.

    >>> shared_cold().neighbors["you"]
    ('roommate', 'colleague')
    """
    contact = [[2, 1], [1, 10]]
    return MarkovNetwork(
        [(("roommate", "you"), contact), (("you", "colleague"), contact)],
        dict.fromkeys(("roommate", "you", "colleague"), ("sick", "healthy")),
    )
