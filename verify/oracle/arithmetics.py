"""Arithmetics for the formulas of `spec`, on NumPy arrays: plain floats, and Python objects."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from verify.oracle.elementary import ELEMENTARY

FUNCTIONS = ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "erfc", "sin", "cos", "abs")
"""Those of `spec.arithmetic`. The others of `ELEMENTARY` are reached through `apply`."""

Formula = Callable[..., Any]


def _method(name: str) -> Callable[[Any, Any], Any]:
    return lambda m, x: m.apply(name, x)


class Floats:
    """float64 arithmetic, through NumPy or a library with its interface.

    Each subclass has its own type of array, so here they are `Any`.
    """

    def __init__(self, library: Any = np) -> None:
        self._np = library

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            known = ", ".join([*FUNCTIONS, "where", "sum", "mean", "max"])
            raise AttributeError(f"m has no {name}; its functions are {known}")

    @property
    def pi(self) -> Any:
        return math.pi

    def array(self, values: Any) -> Any:
        """Floats as an array of this arithmetic's numbers, exactly."""
        return np.asarray(values, np.float64)

    def apply(self, name: str, x: Any) -> Any:
        if self._np is not np:
            return getattr(self._np, name)(x)
        function = ELEMENTARY[name]
        return function.floats(self, x) if function.shape == "steps" else function.floats(x)

    exp, expm1, log, log1p, sqrt, tanh, erfc, sin, cos, abs = map(_method, FUNCTIONS)

    def number(self, value: Any) -> Any:
        return np.float64(value)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return self._np.where(condition, a, b)

    def by_sign(self, switch: Any, *branches: Any) -> Any:
        """The first, second or third branch, as the switch is negative, zero or positive.

        Unlike a comparison, this lets an arithmetic that is unsure of the sign cover each branch.
        """
        return self.where(switch < 0, branches[0], self.where(switch == 0, *branches[1:]))

    def sum(self, x: Any) -> Any:
        return self._np.sum(x, axis=-1, keepdims=True)

    def mean(self, x: Any) -> Any:
        return self.sum(x) / x.shape[-1]

    def total(self, blocks: Iterable[Any], terms: int, divisor: int = 1) -> Any:
        """The sum of a row of this many terms that comes in blocks, over a divisor."""
        return self.sum(np.hstack([self.sum(block) for block in blocks])) / divisor

    def max(self, x: Any) -> Any:
        return self._np.max(x, axis=-1, keepdims=True)

    def solve(self, A: Any, b: Any) -> Any:
        return self._np.linalg.solve(A, b)

    def singular_values(self, A: Any) -> Any:
        if not np.isfinite(A).all():
            return np.full(A.shape[1], np.nan)
        singular = np.linalg.svd(A, compute_uv=False)
        return np.pad(singular, (0, A.shape[1] - len(singular)))

    def identity(self, size: int) -> Any:
        return self.array(np.eye(size))


class Objects(Floats):
    """Arithmetic on object arrays of a library's scalars, given that library's functions."""

    def __init__(
        self,
        number: Callable[[Any], Any],
        pi: Callable[[], Any],
        functions: Mapping[str, Callable[[Any], Any]],
    ) -> None:
        super().__init__()
        self._number, self._pi = number, pi
        self._functions = {name: np.frompyfunc(f, 1, 1) for name, f in functions.items()}

    @property
    def pi(self) -> Any:
        return self.number(1) * self._pi()

    def array(self, values: Any) -> Any:
        with np.errstate(all="ignore"):
            numbers = np.frompyfunc(self._number, 1, 1)(np.asarray(values, np.float64))
        return np.asarray(numbers, object)

    def apply(self, name: str, x: Any) -> Any:
        return self._functions[name](x)

    def number(self, value: Any) -> Any:
        return self._number(value)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        a, b = (self.number(v) if isinstance(v, int | float) else v for v in (a, b))
        return np.where(condition, np.asarray(a, object), np.asarray(b, object))


class Wrapping(Floats):
    """An arithmetic that wraps the arrays of another, and takes its constants from there."""

    def __init__(self, base: Floats) -> None:
        super().__init__()
        self._base = base

    @property
    def pi(self) -> Any:
        return self._base.pi

    def number(self, value: Any) -> Any:
        return self._base.number(value)

    def array(self, values: Any) -> Any:
        return self._base.array(values)


FLOATS = Floats()
