"""Expressions as trees, with two readings: one for SymPy, and a value in mpmath.

The value uses nothing of SymPy or the prover. Derivatives are central differences, and a limit is
the value very near its point, on both sides.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import mpmath
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

mp = mpmath.MPContext()
mp.dps = 120
_STEP = mp.mpf(10) ** -40
NOISE = mp.mpf(10) ** -25
"""A difference has an error near _STEP², and a limit one near _STEP, times moderate factors."""


class NoValue(Exception):
    pass


@dataclass(frozen=True)
class Term:
    kind: str
    parts: tuple[Any, ...]

    def __add__(self, other: Any) -> "Term":
        return term("add", self, other)

    def __mul__(self, other: Any) -> "Term":
        return term("mul", self, other)

    def __rmul__(self, other: Any) -> "Term":
        return term("mul", other, self)

    def __radd__(self, other: Any) -> "Term":
        return term("add", other, self)

    def __neg__(self) -> "Term":
        return -1 * self

    def __sub__(self, other: Any) -> "Term":
        return self + -other

    def __rsub__(self, other: Any) -> "Term":
        return other + -self

    def __truediv__(self, other: Any) -> "Term":
        return self * term("reciprocal", other)

    def __rtruediv__(self, other: Any) -> "Term":
        return other * term("reciprocal", self)

    def __matmul__(self, other: "Term") -> "Term":
        return term("matmul", self, other)

    @property
    def T(self) -> "Term":
        return term("transpose", self)

    def nodes(self) -> Iterator["Term"]:
        yield self
        for part in self.parts:
            if isinstance(part, Term):
                yield from part.nodes()


def term(kind: str, *parts: Any) -> Term:
    return Term(
        kind, tuple(p if isinstance(p, Term) else Term("number", (Fraction(p),)) for p in parts)
    )


def name(text: str) -> Term:
    return Term("name", (text,))


m, n, k = sp.symbols("m n k", integer=True, positive=True)
SHAPES = {"A": "nn", "B": "nn", "C": "nn", "X": "mn", "Y": "mn", "u": "n1", "v": "n1"}
_SIZES = {"m": m, "n": n, "1": 1}
SYMBOLS: dict[str, Any] = {
    **{letter: sp.Symbol(letter, real=True) for letter in "xyzt"},
    **{letter: sp.Symbol(letter, positive=True) for letter in "pq"},
    **{letter: sp.Symbol(letter, integer=True) for letter in "ij"},
    **{letter: sp.IndexedBase(letter, real=True) for letter in "ab"},
    **{
        letter: sp.MatrixSymbol(letter, *map(_SIZES.get, shape)) for letter, shape in SHAPES.items()
    },
    "c": sp.IndexedBase("c", positive=True),
    "I": sp.Identity(n),
    "m": m,
    "n": n,
    "k": k,
}


def _product(a: Any, b: Any) -> Any:
    """A quotient is left as it is, or SymPy would cancel it before the prover saw it."""
    if a.is_Matrix or b.is_Matrix:
        return sp.MatMul(a, b)
    return sp.Mul(a, b, evaluate=not (b.is_Pow and b.exp == -1))


def _exp(a: Any) -> Any:
    if a.has(sp.log):
        raise ValueError("SymPy would cancel the logarithm, and with it the domain")
    return sp.exp(a)


def _real(function: Callable[[Any], Any], defined: Callable[[Any], bool]) -> Callable[[Any], Any]:
    def guarded(x: Any) -> Any:
        if not defined(x):
            raise NoValue
        return function(x)

    return guarded


def _entrywise(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*matrices: Any) -> Any:
        rows = zip(*(matrix.tolist() for matrix in matrices), strict=True)
        return mp.matrix([list(map(function, *row)) for row in rows])

    return apply


def _sign(x: Any) -> int:
    return 0 if abs(x) < mp.mpf(10) ** -(2 * mp.dps // 3) else int(mp.sign(x))


def _determinant(A: Any) -> Any:
    rows = A.tolist()
    minors = ([row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(A.rows))
    terms = ((-1) ** j * A[0, j] * _determinant(mp.matrix(minor)) for j, minor in enumerate(minors))
    return A[0, 0] if A.rows == 1 else sum(terms)


_OPERATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "add": (lambda a, b: sp.MatAdd(a, b) if a.is_Matrix else a + b, operator.add),
    "mul": (_product, operator.mul),
    "reciprocal": (
        lambda a: sp.Pow(a, -1, evaluate=a.is_Rational),
        _real(lambda a: 1 / a, lambda a: _sign(a) != 0),
    ),
    "exp": (_exp, _real(mp.exp, lambda a: abs(a) < 10**7)),
    "log": (sp.log, _real(mp.log, lambda a: _sign(a) > 0)),
    "sqrt": (sp.sqrt, _real(lambda a: mp.sqrt(a * _sign(a)), lambda a: _sign(a) >= 0)),
    "tanh": (sp.tanh, mp.tanh),
    "sin": (sp.sin, mp.sin),
    "cos": (sp.cos, mp.cos),
    "abs": (sp.Abs, abs),
    "sign": (sp.sign, lambda a: mp.mpf(_sign(a))),
    "max": (sp.Max, max),
    "min": (sp.Min, min),
    "delta": (sp.KroneckerDelta, lambda a, b: mp.mpf(a == b)),
    "matmul": (sp.MatMul, operator.mul),
    "transpose": (sp.Transpose, lambda A: A.T),
    "inverse": (sp.Inverse, _real(mp.inverse, lambda A: _sign(_determinant(A)) != 0)),
    "trace": (sp.Trace, lambda A: sum(A[i, i] for i in range(A.rows))),
    "det": (sp.Determinant, _determinant),
    "only": (lambda A: MatrixElement(A, 0, 0), lambda A: A[0, 0]),
    "hadamard": (sp.HadamardProduct, _entrywise(operator.mul)),
    "each exp": (lambda A: A.applyfunc(sp.exp), _entrywise(mp.exp)),
    "each tanh": (lambda A: A.applyfunc(sp.tanh), _entrywise(mp.tanh)),
}


def as_sympy(node: Term) -> Any:
    if node.kind in ("number", "name"):
        return SYMBOLS[node.parts[0]] if node.kind == "name" else sp.Rational(node.parts[0])
    parts = [as_sympy(part) for part in node.parts]
    match node.kind:
        case "at":
            return parts[0][parts[1]]
        case "sum":
            return sp.Sum(parts[0], tuple(parts[1:]))
        case "derivative":
            return sp.Derivative(*parts)
        case "limit":
            return sp.Limit(*parts)
        case "limit at infinity":
            return sp.Limit(*parts, sp.oo)
    return _OPERATIONS[node.kind][0](*parts)


def value(node: Term, at: Mapping[str, Any]) -> Any:
    """An array's value is a function of the index."""
    match node.kind, node.parts:
        case "number", (number,):
            return mp.mpf(number.numerator) / number.denominator
        case "name", (text,):
            return mp.eye(int(at["n"])) if text == "I" else at[text]
        case "at", (array, index):
            return value(array, at)(int(value(index, at)))
        case "sum", (body, index, first, last):
            indices = range(int(value(first, at)), int(value(last, at)) + 1)
            return sum((value(body, {**at, index.parts[0]: mp.mpf(i)}) for i in indices), mp.zero)
        case "derivative", (body, variable):
            return _gradient(body, variable, at)
        case "limit" | "limit at infinity", (body, variable, *point):
            # Near enough that a term as large as exp(x)², for x near 1000, does not matter.
            with mp.workdps(3000 if abs(at["x"]) > 9 else mp.dps):
                gap = mp.mpf(10) ** -(mp.dps // 3)
                near = (
                    [value(point[0], at) + h for h in (gap, -gap)] if point else [1 / gap, 2 / gap]
                )
                return _agreed([value(body, {**at, variable.parts[0]: x}) for x in near])
    return _OPERATIONS[node.kind][1](*(value(part, at) for part in node.parts))


class TwoValues(NoValue):
    """A limit that depends on the side, so that no equation about it is true."""


def _agreed(values: list[Any]) -> Any:
    if abs(values[0] - values[1]) > NOISE:
        raise TwoValues
    return values[0]


def _gradient(body: Term, variable: Term, at: Mapping[str, Any]) -> Any:
    def slope(text: str, moved: Callable[[Any], Any]) -> Any:
        low, middle, high = (value(body, {**at, text: moved(h)}) for h in (-_STEP, 0, _STEP))
        if abs(high - 2 * middle + low) > NOISE * _STEP * (1 + abs(middle)):
            raise NoValue  # a kink
        return (high - low) / (2 * _STEP)

    if variable.kind == "at":
        (text,), place = variable.parts[0].parts, int(value(variable.parts[1], at))
        return slope(text, lambda h: lambda i: at[text](i) + h * (i == place))
    (text,) = variable.parts
    if text not in SHAPES:
        return slope(text, lambda h: at[text] + h)
    gradient = 0 * at[text]
    for i in range(gradient.rows):
        for j in range(gradient.cols):
            unit = 0 * gradient
            unit[i, j] = 1
            gradient[i, j] = slope(text, lambda h, unit=unit: at[text] + h * unit)
    return gradient


def entries(number_or_matrix: Any) -> list[Any]:
    if isinstance(number_or_matrix, mp.matrix):
        return reduce(operator.add, number_or_matrix.tolist())
    return [number_or_matrix]
