"""Small graphical models for Hypothesis, each with its full joint table in rational arithmetic."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import mpmath
import numpy as np
from hypothesis import strategies as st

import reference
from spec.graphical.joint_tables import Table, conditionals, joint
from verify.suite.expect import U, expect_close
from verify.suite.inputs import Floats

POSITIVE: Sequence[Any] = range(1, 10)
WITH_ZEROS: Sequence[Any] = (1, 2, 3, 5, 7, 0)
EXTREME: Sequence[Any] = (1, 2, 3, 5, 7, 0, 2**100, Fraction(1, 2**100))

TINY = float(np.finfo(np.float64).smallest_normal)


def as_array(table: Table) -> Floats:
    return np.array(table.entries, np.float64).reshape(tuple(table.sizes.values()))


def precise_log(x: Any) -> float:
    """The log of a positive rational, to within 1e-50 before it is rounded."""
    with mpmath.workdps(60):
        return float(mpmath.log(x.numerator) - mpmath.log(x.denominator))


@dataclass(frozen=True)
class SmallModel:
    """At most 5 variables of 3 states and 10 factors. The evidence may be impossible."""

    factors: Sequence[Table]
    directed: bool
    evidence: Mapping[str, int]

    @cached_property
    def built(self) -> Any:
        kind = reference.BayesianNetwork if self.directed else reference.MarkovNetwork
        return kind([(tuple(factor.sizes), as_array(factor)) for factor in self.factors])

    @cached_property
    def measure(self) -> Table:
        return joint(self.factors)

    @cached_property
    def observed(self) -> Table:
        """The measure, with zeros where the evidence is contradicted."""
        return self.measure.given(self.evidence)

    def posterior(self, variables: Sequence[str]) -> Floats:
        return as_array(self.observed.marginal(variables).normalized())

    @cached_property
    def log_error(self) -> float:
        """A bound on the rounding error in the log of any state's weight, or sum of weights.

        No log that inference forms exceeds L = 2 Σ max |log entry| + log 3^5 + 1. It meets at most
        4 roundings a factor (entry, log, shift, sum) and 8 a variable, each of at most u L.
        """
        logs = (max((abs(math.log(x)) for x in f.entries if x), default=0) for f in self.factors)
        roundings = 4 * len(self.factors) + 8 * len(self.measure.sizes)
        return roundings * U * (2 * sum(logs) + 7)

    def expect_probabilities(self, got: Any, true: Floats) -> None:
        """A probability is a ratio of two sums of weights, so its relative error is twice that."""
        expect_close(got, true, 2 * self.log_error * abs(true) + TINY * (true != 0), "rational")


TANGLED = SmallModel(
    conditionals(
        {"a": 2, "b": 3, "c": 3, "d": 2, "e": 3},
        {"d": ("c", "b"), "a": (), "e": ("a", "d"), "c": ("a", "b"), "b": ("a",)},
    ),
    directed=True,
    evidence={"e": 1},
)
"""Loops, unlike sizes and tables out of order, all at once: a few random tries can miss these."""


def _entries(draw: st.DrawFn, weights: Sequence[Any], count: int) -> list[Any]:
    """One draw of bytes is far cheaper than one draw an entry, and shrinks as well."""
    drawn = draw(st.binary(min_size=count, max_size=count))
    return [weights[byte % len(weights)] for byte in drawn]


def _scope(draw: st.DrawFn, names: Sequence[str], most: int) -> list[str]:
    return draw(st.lists(st.sampled_from(names), unique=True, max_size=most)) if names else []


@st.composite
def small_models(
    draw: st.DrawFn,
    *,
    directed: bool | None = None,
    tree: bool = False,
    weights: Sequence[Any] = EXTREME,
    variables: int = 5,
    observed: int = 2,
    possible: bool = True,
) -> SmallModel:
    """Each variable has a factor with some earlier ones: with one of them at most, for a `tree`.

    If `possible`, one state that agrees with the evidence is given positive weight.
    """
    directed = draw(st.booleans()) if directed is None else directed
    names = draw(st.permutations("abcde"[: draw(st.sampled_from(range(variables, 0, -1)))]))
    sizes = dict(zip(names, _entries(draw, (2, 3, 2, 3, 2, 1), len(names)), strict=True))
    witness = {name: draw(st.integers(0, sizes[name] - 1)) for name in names}
    scopes = [[*_scope(draw, names[:i], 1 if tree else 2), v] for i, v in enumerate(names)]
    if not directed:
        scopes += filter(None, (_scope(draw, names, 1 if tree else 3) for _ in range(2)))
    factors = []
    for scope in draw(st.permutations(scopes)):
        shape = {name: sizes[name] for name in scope}
        entries = np.array(_entries(draw, weights, math.prod(shape.values())), object)
        entries, at = entries.reshape(tuple(shape.values())), tuple(map(witness.get, scope))
        entries[at] = entries[at] or int(possible)
        if directed:
            entries[entries.sum(axis=-1) == 0] = 1
            entries = entries * Fraction(1) / entries.sum(axis=-1, keepdims=True)
        factors.append(Table(shape, entries.ravel().tolist()))
    evidence = {name: witness[name] for name in _scope(draw, names, observed)}
    return SmallModel(factors, directed, evidence)
