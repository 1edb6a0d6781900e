"""Reverse-mode differentiation over any arithmetic, at a fixed multiple of the formula's cost."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from verify.oracle.arithmetics import Floats, Wrapping
from verify.oracle.duals import partials
from verify.oracle.elementary import ELEMENTARY
from verify.oracle.wrapped import COMPARISONS, Step, Wrapped, transpose

Pullback = Callable[[Any], Any]


@dataclass(frozen=True)
class _Edge:
    """How an adjoint goes back to an operand. `used` says where, if the step is elementwise."""

    operand: "Traced"
    pullback: Pullback
    used: Any = None


class Traced(Wrapped):
    def __init__(self, tape: "Tape", value: Any, edges: Sequence[_Edge] = ()) -> None:
        self._tape, self.value, self.edges = tape, value, edges
        tape.steps.append(self)

    def combine(self, step: Step, *operands: Any) -> Any:
        return self._tape.combine(step, *operands)


def _value(x: Any) -> Any:
    return x.value if isinstance(x, Traced) else x


class Tape(Wrapping):
    """Records a formula's steps. `tie` breaks ties as if the left side were greater (1) or less."""

    def __init__(self, base: Floats, tie: int = 0) -> None:
        super().__init__(base)
        self._tie = tie
        self.steps: list[Traced] = []

    def step(self, value: Any, *ways: tuple[Any, Pullback] | tuple[Any, Pullback, Any]) -> Any:
        edges = [_Edge(*way) for way in ways if isinstance(way[0], Traced)]
        # A constant of a wrapping base is traced too, or its own operators would take over.
        return Traced(self, value, edges) if edges or isinstance(value, Wrapped) else value

    def combine(self, step: Step, *operands: Any) -> Any:
        x, other = operands[0], operands[-1]
        a, b = _value(x), _value(other)
        if step in COMPARISONS:
            if not self._tie or step in (operator.eq, operator.ne):
                return step(a, b)
            return np.where(a == b, step(self._tie, 0), step(a, b))
        y = step(*map(_value, operands))
        if step is transpose:
            return self.step(y, (x, transpose))
        if step is operator.getitem:
            return self.step(y, (x, lambda g: self._scattered(g, b, a.shape)))
        if step is operator.matmul:
            return self.step(y, *zip(operands, _product_pullbacks(a, b), strict=True))
        ways = zip(operands, partials(step, operands, a, b, y), strict=False)
        return self.step(y, *((operand, pullback, True) for operand, pullback in ways))

    def _scattered(self, g: Any, index: Any, shape: tuple[int, ...]) -> Any:
        """The adjoint of indexing: `g` put back in its places, and 0 elsewhere."""
        taken = np.arange(np.prod(shape)).reshape(shape)[index]
        if np.unique(taken).size < np.size(taken):
            raise TypeError("an index that takes an entry twice has no derived gradient")
        source = np.full(shape, -1)
        source.flat[taken] = np.arange(np.size(taken)).reshape(np.shape(taken))
        picked = g[np.unravel_index(np.maximum(source, 0), taken.shape)] if taken.shape else g
        return self._base.where(source >= 0, picked, 0)

    def apply(self, name: str, x: Any) -> Any:
        a = _value(x)
        if name == "abs" and isinstance(x, Traced):
            return self.where(x < 0, -x, x)
        y = self._base.apply(name, a)
        return self.step(y, (x, lambda g: g * ELEMENTARY[name].slope(self._base, a, y), True))

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        y = self._base.where(condition, _value(a), _value(b))
        return self.step(y, (a, lambda g: g, condition), (b, lambda g: g, ~np.asarray(condition)))

    def sum(self, x: Any) -> Any:
        return self.step(self._base.sum(_value(x)), (x, lambda g: g, True))

    def mean(self, x: Any) -> Any:
        return self.step(self._base.mean(_value(x)), (x, lambda g: g / x.shape[-1], True))

    def max(self, x: Any) -> Any:
        y = self._base.max(_value(x))
        winners = np.logical_not(_value(x) < y)
        if not self._tie:
            winners &= winners.cumsum(axis=-1) == 1
        elif self._tie < 0:
            winners &= winners.sum(axis=-1, keepdims=True) == 1
        return self.step(y, (x, lambda g: g, winners))

    def solve(self, A: Any, b: Any) -> Any:
        y = self._base.solve(_value(A), _value(b))

        def to_b(g: Any) -> Any:
            return self._base.solve(_value(A).T, g)

        return self.step(y, (A, lambda g: -to_b(g)[:, None] * y[None, :]), (b, to_b))

    def singular_values(self, A: Any) -> Any:
        if isinstance(A, Traced):
            raise TypeError("m.singular_values has no derived gradient")
        return self._base.singular_values(A)

    def pulled_back(self, result: Any, w: Any, leaves: Sequence[Traced]) -> tuple[Any, ...]:
        """A branch not taken may hold NaN, so each adjoint goes with a mask of where it counts."""
        m, found = self._base, {id(result): (w, np.ones(w.shape, bool))}
        for step in reversed(self.steps):
            if not step.edges or id(step) not in found:
                continue
            g, live = found.pop(id(step))
            for edge in step.edges:
                part, shape = edge.pullback(g), edge.operand.shape
                reached = np.ones(shape, bool)
                if edge.used is not None:
                    reached = live & edge.used & reached
                    if part.shape != reached.shape or not reached.all():
                        part = m.where(reached, part, 0)
                    part, reached = _summed_to(m, shape, part, reached)
                if earlier := found.get(id(edge.operand)):
                    part, reached = earlier[0] + part, earlier[1] | reached
                found[id(edge.operand)] = part, reached
        return tuple(
            found[id(x)][0] if id(x) in found else m.where(np.zeros(x.shape, bool), x.value, 0)
            for x in leaves
        )


def _product_pullbacks(a: Any, b: Any) -> tuple[Pullback, Pullback]:
    match len(a.shape), len(b.shape):
        case 2, 2:
            return lambda g: g @ b.T, lambda g: a.T @ g
        case 2, 1:
            return lambda g: g[:, None] * b[None, :], lambda g: a.T @ g
        case 1, 2:
            return lambda g: b @ g, lambda g: a[:, None] * g[None, :]
    return lambda g: g * b, lambda g: g * a


def _summed_to(m: Floats, shape: tuple[int, ...], g: Any, live: Any) -> tuple[Any, Any]:
    """The adjoint of broadcasting from `shape`, which has at most two axes."""
    extra = live.ndim - len(shape)
    padded = (1,) * extra + shape
    if padded[-1:] != live.shape[-1:]:
        g, live = m.sum(g), live.any(axis=-1, keepdims=True)
    if padded != live.shape:
        g, live = m.sum(g.T).T, live.any(axis=0, keepdims=True)
    return (g[(0,) * extra], live[(0,) * extra]) if extra else (g, live)


def gradients(
    m: Floats, formula: Step, w: Any, args: Sequence[Any], count: int, tie: int = 0
) -> tuple[Any, ...]:
    """The vector-Jacobian products in the first `count` arguments."""
    tape = Tape(m, tie)
    leaves = [Traced(tape, x) for x in args[:count]]
    result = formula(tape, *leaves, *map(tape.step, args[count:]))
    # The slope of log is 1/x at negative x too, so an undefined value must spoil its slope.
    defined = (_value(result) < np.inf) | (_value(result) > -np.inf)
    found = tape.pulled_back(result, w if np.all(defined) else m.where(defined, w, np.nan), leaves)
    tape.steps.clear()  # the steps refer to the tape, which would keep their arrays alive
    return found
