"""Runs NumPy code on symbols, to learn the formula that it computes."""

import math
import operator
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any, Self

import numpy as np
import sympy as sp

from spec.arrays import Array

MAXIMUM = "max "
"""The start of the name of an unknown that stands for a maximum along an axis of any size."""

_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(sp, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "sign")},
    **{name: getattr(sp, name) for name in ("tan", "sinh", "cosh", "erf", "erfc")},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "absolute": sp.Abs,
    "maximum": sp.Max,
    "minimum": sp.Min,
    "arctan": sp.atan,
    "greater": sp.Gt,
    "greater_equal": sp.Ge,
    "less": sp.Lt,
    "less_equal": sp.Le,
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "log1p": lambda x: sp.log(1 + x),
    "log2": lambda x: sp.log(x) / sp.log(2),
    "expm1": lambda x: sp.exp(x) - 1,
    "logaddexp": lambda x, y: sp.log(sp.exp(x) + sp.exp(y)),
    "expit": lambda x: 1 / (1 + sp.exp(-x)),
}


def exact(number: Any) -> Any:
    """The number that a float was meant as: 0.1 is a tenth, and 1 / 3 a third."""
    if not isinstance(number, float | np.floating):
        return sp.sympify(number.item() if isinstance(number, np.generic) else number, strict=True)
    known = {math.pi: sp.pi, math.e: sp.E, math.inf: sp.oo, -math.inf: -sp.oo}
    if (number := float(number)) in known:
        return known[number]
    simple = Fraction(number).limit_denominator(1000)
    return sp.Rational(simple if float(simple) == number else repr(number))


def has_rounded_constant(formula: Any) -> bool:
    """Such as the float nearest to √2, which no identity holds for exactly."""
    return any(len(str(abs(n.p)).rstrip("0")) > 12 for n in formula.atoms(sp.Rational))


def _in_place(function: Callable[[Any, Any], Any]) -> Any:
    def update(self: "Traced", other: Any) -> "Traced":
        result = function(self, other)
        if self.ndim:  # NumPy's scalars are immutable
            self.formula = result.formula
        return self if self.ndim else result

    return update


class Traced(Array):
    """What it lacks raises TypeError or AttributeError, so that no formula is guessed."""

    first = 0
    dtype = np.dtype(np.float64)

    @classmethod
    def of(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        if isinstance(value, np.ndarray | list | tuple) and (
            np.ndim(value) if isinstance(value, np.ndarray) else 1
        ):
            rows = [cls.of(row) for row in value]

            def entry(i: Any, *at: Any) -> Any:
                return sum(sp.KroneckerDelta(i, k) * row.at(*at) for k, row in enumerate(rows))

            return cls((len(rows), *rows[0].sizes), entry)
        return cls((), lambda: exact(value[()] if isinstance(value, np.ndarray) else value))

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(int(size) if size.is_Integer else self.of(size) for size in self.sizes)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def _sympy_(self) -> Any:
        if self.ndim:
            raise TypeError("an array is not a SymPy expression")
        return self.formula

    def __len__(self) -> int:
        return operator.index(self.sizes[0])

    def __iter__(self) -> Iterator[Self]:
        return (self[place] for place in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("it branches on a value")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("it converts its argument to a NumPy array")

    def __eq__(self, other: Any) -> Any:
        return self.each(sp.Eq, self, other)

    def __ne__(self, other: Any) -> Any:
        return self.each(sp.Ne, self, other)

    def __abs__(self) -> Self:
        return self.each(sp.Abs, self)

    def __setitem__(self, key: Any, value: Any) -> None:
        offsets = map(operator.index, key if isinstance(key, tuple) else [key])
        places = list(map(self.position, offsets, self.sizes))
        mask = type(self)(self.sizes, lambda *at: sp.Mul(*map(sp.KroneckerDelta, at, places)))
        self.formula = (mask * value + (1 - mask) * self).formula

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)

    def copy(self) -> Self:
        return type(self)(self.sizes, self.at)

    def astype(self, dtype: Any) -> Any:
        if isinstance(self.formula, sp.Expr) and np.dtype(dtype).kind != "f":
            raise TypeError("it rounds to integers")
        return self * 1

    def dot(self, other: Any) -> Any:
        return self @ other if self.ndim and self.of(other).ndim else self * other

    def clip(self, low: Any, high: Any) -> Self:
        above = self if low is None else self.each(sp.Max, self, low)
        return above if high is None else self.each(sp.Min, above, high)

    def var(self, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
        squares = (self - self.mean(axis, keepdims=True)) ** 2
        return squares.sum(axis, keepdims) / ((0 * self + 1).sum(axis, keepdims) - ddof)

    def std(self, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
        return self.var(axis, ddof=ddof, keepdims=keepdims) ** 0.5

    def max(self, axis: Any = None, keepdims: bool = False) -> Self:
        def along(array: Array, axis: int) -> Any:
            if (size := array.sizes[axis]).is_Integer:
                picks = (array[(slice(None),) * axis + (k, None)].formula for k in range(size))
                return sp.Max(*picks)
            shape = [1 if k == axis else size for k, size in enumerate(array.sizes)]
            name = f"{MAXIMUM}{sp.Dummy().dummy_index}"
            return self.named(name, shape).formula

        return self.reduced(axis, keepdims, along)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options:
            if ufunc is np.matmul:
                return self.of(inputs[0]) @ inputs[1]
            if ufunc.__name__ in _UFUNCS:
                return self.each(_UFUNCS[ufunc.__name__], *inputs)
        raise TypeError(f"there is no symbolic {ufunc.__name__}")

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if name in ("sum", "mean", "var", "std", "max", "dot", "clip", "copy"):
            return getattr(self.of(args[0]), name)(*args[1:], **options)
        if name not in _FUNCTIONS:
            raise TypeError(f"there is no symbolic {name}")
        return _FUNCTIONS[name](*args, **options)


def _norm(x: Traced, axis: Any = None, keepdims: bool = False) -> Any:
    return (x * x).sum(axis, keepdims) ** 0.5


def _diag(x: Traced) -> Traced:
    if x.ndim == 1:
        return Traced(x.sizes * 2, lambda i, j: sp.KroneckerDelta(i, j) * x.at(i))
    if len(set(x.sizes)) > 1:
        raise TypeError("there is no symbolic diagonal of an oblong matrix")
    return Traced(x.sizes[:1], lambda i: x.at(i, i))


def _filled(value: int, x: Traced) -> Traced:
    return Traced(x.sizes, lambda *_: value)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": Traced.where,
    "norm": lambda x, *, axis=None, keepdims=False: _norm(x, axis, keepdims),
    "outer": lambda a, b: Traced.of(a)[:, None] * Traced.of(b)[None, :],
    "transpose": lambda x: x.T,
    "diag": _diag,
    "trace": lambda x: _diag(x).sum(),
    "zeros_like": partial(_filled, 0),
    "ones_like": partial(_filled, 1),
}
