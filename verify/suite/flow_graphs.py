"""Random flow graphs over any arithmetic, and bounds on the rounding of their two passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from hypothesis import strategies as st

from spec.arithmetic import Arithmetic
from verify.oracle.arithmetics import FLOATS
from verify.suite.expect import U
from verify.suite.inputs import Floats


@dataclass(frozen=True)
class Rule:
    """`gain` bounds the absolute row sums of the first and second derivatives in each parent, on
    axes of up to 3 entries. For a product it is multiplied by the size of the factors."""

    formula: Callable[..., Any]
    arity: int = 1
    gain: int = 1
    product: bool = False
    least_rank: int = 0
    constants: Mapping[str, Any] = field(default_factory=dict)


RULES = {
    "add": Rule(lambda m, a, b: a + b, 2),
    "subtract": Rule(lambda m, a, b: a - b, 2),
    "multiply": Rule(lambda m, a, b: a * b, 2, product=True),
    "matmul": Rule(lambda m, a, b: a @ b, 2, gain=3, product=True, least_rank=1),
    "sin": Rule(lambda m, x: m.sin(x)),
    "tanh": Rule(lambda m, x: m.tanh(x)),
    "sigmoid": Rule(lambda m, x: 1 / (1 + m.exp(-x))),
    "softplus": Rule(lambda m, x: m.log(1 + m.exp(x))),
    "softmax": Rule(lambda m, x: m.exp(x) / m.sum(m.exp(x)), gain=2, least_rank=1),
    "transpose": Rule(lambda m, x: x.T, least_rank=2),
    "mean": Rule(lambda m, x: m.mean(x), least_rank=1, constants={"axis": -1, "keepdims": True}),
}

Plan: TypeAlias = Sequence[tuple[str, int, int]]
"""For each node, its rule and how far back each of two possible parents is."""

_rules = st.sampled_from(list(RULES)) | st.sampled_from(["add", "multiply", "matmul"])
plans = st.lists(st.tuples(_rules, st.integers(0, 1), st.integers(0, 7)), min_size=3, max_size=8)

_LARGEST = 30
"""Larger values are left out, so that the plain formulas above cannot overflow."""

_ROUNDING = 64 * U
"""What one node adds, relative to its gain times the size of its operands: 16 u for a unit and as
much for its sensitivity, then sums over at most 9 broadcast entries and 16 edges."""


class Node(NamedTuple):
    rule: str
    parents: tuple[int, ...]


@dataclass(frozen=True)
class Graph:
    """Values are numbered from 0: first the inputs, then the nodes. The last is the output."""

    inputs: tuple[Floats, ...]
    nodes: tuple[Node, ...]

    @property
    def flat_inputs(self) -> Floats:
        return np.concatenate([x.ravel() for x in self.inputs])

    def numbered(self) -> list[tuple[int, Node]]:
        return list(enumerate(self.nodes, len(self.inputs)))

    def values(self, m: Arithmetic, flat_inputs: Any) -> list[Any]:
        ends = accumulate(x.size for x in self.inputs)
        values = [
            flat_inputs[end - x.size : end].reshape(x.shape)
            for x, end in zip(self.inputs, ends, strict=True)
        ]
        for rule, parents in self.nodes:
            values.append(RULES[rule].formula(m, *(values[j] for j in parents)))
        return values

    def rounding(self) -> tuple[Floats, Floats]:
        """Bounds on the error in each value, and in the gradient of sum(output) in each value.

        Values are followed in the max-norm and gradients in its dual, the 1-norm, so one gain
        serves both passes. A local derivative errs by its gain times the error of the parents.
        The analysis is of first order; doubling it covers the rest.
        """
        values = self.values(FLOATS, self.flat_inputs)
        sizes = np.array([max(1, np.abs(value).max()) for value in values])
        gains, errors, gradients, gradient_errors = np.zeros((4, len(values)))
        for i, (name, parents) in self.numbered():
            rule, below = RULES[name], list(parents)
            gains[i] = rule.gain * (sizes[below].max() if rule.product else 1)
            errors[i] = gains[i] * np.sum(errors[below] + _ROUNDING * sizes[below])
        gradients[-1] = np.size(values[-1])
        for i, (_, parents) in reversed(self.numbered()):
            local = sum(errors[j] + _ROUNDING * sizes[j] for j in parents)
            for j in parents:
                gradients[j] += gains[i] * gradients[i]
                gradient_errors[j] += gains[i] * (gradient_errors[i] + gradients[i] * local)
        return 2 * errors, 2 * gradient_errors


def build(plan: Plan, shapes: Sequence[tuple[int, ...]], seed: int) -> Graph:
    """The planned graph on random inputs in [-1, 1]. A node that does not fit becomes a tanh."""
    rng = np.random.default_rng(seed)
    inputs = tuple(rng.uniform(-1, 1, shapes[i]) for i in rng.permutation(len(shapes)))
    values, nodes = list(inputs), []
    for rule, *distances in plan:
        parents = [(-1 - back) % len(values) for back in distances[: RULES[rule].arity]]
        value = _tried(RULES[rule], [values[j] for j in parents])
        if value is None:
            rule, parents, value = "tanh", parents[:1], np.tanh(values[parents[0]])
        nodes.append(Node(rule, tuple(parents)))
        values.append(value)
    return Graph(inputs, tuple(nodes))


def _tried(rule: Rule, operands: Sequence[Floats]) -> Any:
    if min(map(np.ndim, operands)) < rule.least_rank:
        return None
    try:
        value = rule.formula(FLOATS, *operands)
    except ValueError:  # the shapes do not match
        return None
    return value if np.abs(value).max() <= _LARGEST else None
