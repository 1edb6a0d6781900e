"""Forward-mode differentiation of an elementwise formula, over any arithmetic."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from spec.arithmetic import Array, Condition
from verify.oracle.arithmetics import Floats, Formula, Wrapping
from verify.oracle.elementary import ELEMENTARY
from verify.oracle.wrapped import COMPARISONS, Step, Wrapped


def partials(step: Step, operands: Sequence[Array], a: Array, b: Any, y: Array) -> Sequence[Step]:
    """For each operand, the map that multiplies by y's derivative in it. Their values are a, b."""
    match step:
        case operator.neg:
            return [lambda g: -g]
        case operator.add:
            return [lambda g: g, lambda g: g]
        case operator.sub:
            return [lambda g: g, lambda g: -g]
        case operator.mul:
            return [lambda g: g * b, lambda g: g * a]
        case operator.truediv:
            return [lambda g: g / b, lambda g: -(g / b) * y]
        case operator.pow if isinstance(operands[1], Wrapped):
            raise TypeError("an exponent must be a constant")
        case operator.pow:
            return [lambda g: g * (a ** (b - 1) * b if b else 0)]
    raise TypeError(f"{step.__name__} does not act on each element")


class Dual(Wrapped):
    """value + slope ε, with ε² = 0. The slope broadcasts to the value."""

    def __init__(self, value: Array, slope: Any) -> None:
        self.value, self.slope = value, slope

    def combine(self, step: Step, *operands: Array) -> Array:
        values = list(map(_primal, operands))
        y: Array = step(*values)
        if step in COMPARISONS:
            return y
        ways = zip(operands, partials(step, operands, values[0], values[-1], y), strict=False)
        slope = reduce(operator.add, (times(x.slope) for x, times in ways if isinstance(x, Dual)))
        return self.chained(y, slope) if step is operator.pow else Dual(y, slope)

    def chained(self, value: Array, slope: Any) -> "Dual":
        """What does not move stays put, even where the derivative is infinite, as at sqrt(0)."""
        if isinstance(slope, Wrapped):  # a slope of 0 may have a slope or a width of its own
            return Dual(value, slope)
        return Dual(value, np.where(self.slope == 0, self.slope, slope))


def _primal(x: Array) -> Array:
    return x.value if isinstance(x, Dual) else x


class Duals(Wrapping):
    """The arithmetic of dual numbers whose parts belong to `base`."""

    def apply(self, name: str, x: Array) -> Array:
        y: Array = self._base.apply(name, _primal(x))
        if not isinstance(x, Dual):
            return y
        return x.chained(y, x.slope * ELEMENTARY[name].slope(self._base, x.value, y))

    def where(self, condition: Condition, a: Array, b: Array) -> Array:
        return self._chosen(partial(self._base.where, condition), a, b)

    def by_sign(self, switch: Array, *branches: Array) -> Array:
        return self._chosen(partial(self._base.by_sign, _primal(switch)), *branches)

    def _chosen(self, choose: Callable[..., Array], *branches: Array) -> Array:
        value = choose(*map(_primal, branches))
        if not any(isinstance(x, Dual) for x in branches):
            return value
        zero = self.number(0)
        return Dual(value, choose(*(x.slope if isinstance(x, Dual) else zero for x in branches)))


def derivative(formula: Formula) -> Formula:
    """Of a formula in one argument. At a branch it is the derivative of the side that is taken."""

    def slope(m: Floats, x: Array) -> Any:
        y = formula(Duals(m), Dual(x, m.number(1)))
        return y.slope if isinstance(y, Dual) else m.number(0)

    return slope
