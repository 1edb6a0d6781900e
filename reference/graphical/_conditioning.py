"""A model with its evidence put in: the form that every inference algorithm starts from."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from reference._arrays import Array, rounded
from reference.graphical._graphs import listed
from reference.graphical.discrete_models import Assignment, BayesianNetwork, DiscreteModel, Factor

LogFactor: TypeAlias = tuple[tuple[str, ...], Array]

_LOWEST = np.finfo(np.float64).min


class Conditioned(NamedTuple):
    model: DiscreteModel
    evidence: Assignment
    fixed: dict[str, int]
    """The index of each observed variable, and of each that has only one state."""
    free: dict[str, int]
    """The size of every other variable."""
    factors: list[LogFactor]
    """The log of each factor, over its free variables (perhaps none), less its largest entry."""
    offsets: list[float]
    """Those largest entries. Keeping them apart stops a large constant from costing digits."""
    own: dict[str, int]
    """In a directed model, the position in `factors` of each variable's own table."""

    def impossible(self) -> ValueError:
        return _impossible(self.evidence)

    def where(self, variables: Iterable[str]) -> tuple[int | slice, ...]:
        """The index that takes a table over these variables to a table over the free ones."""
        return tuple(self.fixed.get(name, slice(None)) for name in variables)

    def embedded(self, variables: tuple[str, ...], table: Array | float) -> Array:
        """A distribution over the free ones among these variables, as one over them all."""
        full = np.zeros([self.model.sizes[name] for name in variables])
        full[self.where(variables)] = table
        return rounded(full, self.model.dtype)

    def marginals(self, of_free: Mapping[str, Array]) -> dict[str, Array]:
        """A distribution for every variable of the model; a fixed one gets a point mass."""
        dtype = self.model.dtype
        with np.errstate(under="ignore"):
            found = {name: p.astype(dtype, copy=False) for name, p in of_free.items()}
        return {v: found[v] if v in found else self.embedded((v,), 1.0) for v in self.model.sizes}


def conditioned(
    model: DiscreteModel, evidence: Assignment | None, only: Iterable[Factor] | None = None
) -> Conditioned:
    """The model, or `only` some of its factors, restricted to the observed states."""
    evidence = observations(model, evidence)
    fixed = {name: 0 for name, size in model.sizes.items() if size == 1}
    fixed |= {name: model.index(name, state) for name, state in evidence.items()}
    problem = Conditioned(model, evidence, fixed, {}, [], [], {})
    for factor in model.factors if only is None else only:
        scope, table, peak = factor.variables, factor.log_table, factor.log_peak
        if not fixed.keys().isdisjoint(scope):
            table = table[problem.where(scope)]
            scope, peak = tuple(name for name in scope if name not in fixed), float(table.max())
        if peak == -np.inf:
            raise _impossible([name for name in factor.variables if name in evidence])
        if isinstance(model, BayesianNetwork):
            problem.own[factor.variables[-1]] = len(problem.factors)
        problem.free.update(zip(scope, table.shape, strict=True))
        problem.factors.append((scope, table - peak))
        problem.offsets.append(peak)
    return problem


def observations(model: DiscreteModel, evidence: Assignment | None) -> Assignment:
    if not isinstance(model, DiscreteModel):
        raise ValueError(f"model must be a DiscreteModel, not {type(model)}")
    if not isinstance(evidence, Mapping | None):
        raise ValueError(f"evidence must map variables to states, not be {type(evidence)}")
    return evidence or {}


def _impossible(observed: Iterable[str]) -> ValueError:
    if shown := listed(observed):
        return ValueError(f"the evidence on {shown} is impossible: it has probability 0")
    return ValueError("the model is no distribution: its factors give every state weight 0")


def normalize(log_table: Array) -> tuple[Array, Array]:
    """exp(log_table) divided by its sum over the first axis, and the log of that sum.

    Unlike `softmax` and `logsumexp`, this takes a slice that is -inf throughout, which gives
    zeros and -inf, and it shares the exponentials between the two results.
    """
    with np.errstate(divide="ignore", under="ignore"):
        peak = log_table.max(axis=0, initial=_LOWEST)
        weights = log_table - peak
        total = np.exp(weights, out=weights).sum(axis=0)
        weights /= np.maximum(total, 1)  # the largest weight is 1, unless all are 0
        return weights, peak + np.log(total)
