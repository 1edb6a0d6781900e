"""Small random calls of any operation, made from the domains of its arguments."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from verify.dtypes import DTYPES, Dtype
from verify.operations import OPERATIONS
from verify.operations.case import Case
from verify.operations.operation import Domain, Operation
from verify.suite.inputs import Floats

FLOAT64 = DTYPES["float64"]


class Call(NamedTuple):
    """The arguments as the operation's reference takes them. An upstream asks for gradients."""

    name: str
    inputs: tuple[Any, ...]
    upstream: Floats | None = None

    @property
    def case(self) -> Case:
        return Case.from_inputs(OPERATIONS[self.name], FLOAT64, self.inputs, self.upstream)

    def with_upstream(self, seed: int) -> "Call":
        rng = np.random.default_rng([seed, 1])
        return self._replace(upstream=rng.standard_normal(self.case.value_shape))


def on_rows(
    operation: Operation,
    seed: int,
    shape: tuple[int, int],
    scale: float = 1,
    *,
    offset: float = 0,
    ties: bool = False,
    masks: bool = False,
) -> Call:
    """With `ties` the entries are -1, 0 or 1 times the scale, which is where formulas branch.
    With `masks`, some logits are -inf and some probabilities 0, but never a row's first."""
    rng = np.random.default_rng(seed)

    def argument(domain: Domain) -> Any:
        normal = rng.standard_normal(shape)
        normal = np.clip(np.round(normal), -1, 1) if ties else normal
        if masks and domain in (Domain.LOGITS, Domain.DISTRIBUTION):
            normal[:, 1:][rng.random(shape)[:, 1:] < 0.5] = -np.inf
        match domain:
            case Domain.SCALAR:
                return float(rng.uniform(0.5, 2) * scale)
            case Domain.LABEL:
                return rng.integers(shape[1], size=shape[0])
            case Domain.UNIT:
                return np.round(rng.random(shape) * 2) / 2 if ties else rng.random(shape)
            case Domain.DISTRIBUTION:
                weights = np.exp(normal * min(scale, 2))
                return weights / weights.sum(axis=1, keepdims=True)
        return normal * scale + offset

    return Call(operation.name, tuple(map(argument, operation.domains)))


def on_matrices(
    operation: Operation,
    seed: int,
    dtype: Dtype,
    shapes: Sequence[tuple[int, ...]] = (),
    *,
    largest: float = np.inf,
) -> Call:
    """One of the small problems that an audit in `dtype` poses; narrow dtypes pose mild ones.

    No entry exceeds `largest`. With `shapes`, it is one of the smallest that can be cut to them.
    """
    assert operation.problems
    rng = np.random.default_rng(seed)
    posed = operation.problems.generate(rng, dtype)
    small = takewhile(lambda inputs: _size(inputs) <= 64, posed)
    problems = [inputs for inputs in small if all(np.max(np.abs(x)) <= largest for x in inputs)]
    if shapes:
        fitting = [p for p in problems if list(map(np.size, _cut(p, shapes))) == _sizes(shapes)]
        least = min(map(_size, fitting))
        problems = [_cut(inputs, shapes) for inputs in fitting if _size(inputs) == least]
    return Call(operation.name, problems[rng.integers(len(problems))])


def _size(inputs: Sequence[Any]) -> int:
    return sum(map(np.size, inputs))


def _sizes(shapes: Sequence[tuple[int, ...]]) -> list[int]:
    return [int(np.prod(shape)) for shape in shapes]


def _cut(inputs: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> tuple[Any, ...]:
    return tuple(
        value[tuple(map(slice, shape[: value.ndim]))] if np.ndim(value) else value
        for value, shape in zip(inputs, shapes, strict=True)
    )
