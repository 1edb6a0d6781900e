"""The value of an expression at a point, from the definitions.

None of SymPy's rules for matrices, sums or derivatives is used, so that a value can contradict
them. A matrix is a list of rows, and derivatives come from dual numbers.
"""

import math
import operator
import zlib
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import reduce
from itertools import product
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from spec.prover import numbers
from spec.prover.decision import Unsupported
from spec.prover.indices import Translation, is_random
from spec.prover.numbers import Dual, Undefined, sign

Rows = list[list[Any]]
Variable = Any
"""A symbol, or an array with the indices of one entry."""

_LONGEST_SUM = 2000
_CONSTANTS = {
    sp.pi: numbers.PI,
    sp.E: numbers.E,
    sp.I: numbers.IMAGINARY,
    sp.oo: math.inf,
    -sp.oo: -math.inf,
}
SIGNS_OF = {">": {1}, ">=": {0, 1}, "<": {-1}, "<=": {-1, 0}, "==": {0}, "!=": {-1, 1}}


def is_unknown(node: Any) -> bool:
    """Whether the step leaves open what this is, so that a stand-in can refute nothing."""
    return isinstance(node, AppliedUndef) or is_random(node)


class Evaluator:
    """`look_up` gives the value of a variable, unless `bound` has one."""

    def __init__(
        self,
        look_up: Callable[[Variable], Fraction],
        bound: Mapping[Variable, Any] | None = None,
        level: int = 0,
    ) -> None:
        self.look_up, self.bound, self.level = look_up, bound or {}, level
        self.known: dict[Any, Any] = {}

    def __call__(self, node: Any) -> Any:
        if node not in self.known:
            self.known[node] = self._value(node)
        return self.known[node]

    def where(self, values: Mapping[Variable, Any], deeper: int = 0) -> "Evaluator":
        return Evaluator(self.look_up, {**self.bound, **values}, self.level + deeper)

    def variable(self, variable: Variable) -> Any:
        return self.bound[variable] if variable in self.bound else self.look_up(variable)

    def whole(self, node: Any) -> int:
        value = self(sp.sympify(node))
        if not isinstance(value, Fraction) or value.denominator != 1:
            raise Undefined
        return int(value)

    def scalar(self, node: Any) -> Any:
        value = self(node)
        if isinstance(value, list):
            if shape(value) != (1, 1):
                raise Unsupported(f"{node} is a matrix, where a number is needed.")
            value = value[0][0]
        if isinstance(value, float):
            raise Unsupported("Infinity is not a number to compute with.")
        return value

    def _value(self, node: Any) -> Any:
        if node.is_Rational:
            return Fraction(node.p, node.q)
        if node in _CONSTANTS:
            return _CONSTANTS[node]
        if is_unknown(node):
            return self._stand_in(node)
        if isinstance(node, sp.Symbol):
            return self.variable(node)
        if isinstance(node, sp.Derivative):
            return self._derivative(node.expr, list(node.variables))
        if isinstance(node, sp.MatrixExpr | sp.MatrixBase):
            return self._matrix(node)
        match node:
            case sp.Add():
                return reduce(operator.add, map(self.scalar, node.args))
            case sp.Mul():
                return reduce(operator.mul, map(self.scalar, node.args))
            case sp.Pow():
                base = self.scalar(node.base)
                if not node.exp.is_integer and sign(base) < 0:
                    raise Undefined
                return numbers.power(base, self.scalar(node.exp))
            case sp.Indexed():
                return self.variable(self._variable_of(node))
            case MatrixElement():
                rows, i, j = self(node.parent), self.whole(node.i), self.whole(node.j)
                if not (0 <= i < len(rows) and 0 <= j < len(rows[0])):
                    raise Undefined
                return rows[i][j]
            case sp.Trace():
                return sum(row[i] for i, row in enumerate(_square(self(node.arg))))
            case sp.Determinant():
                return determinant(_square(self(node.arg)))
            case sp.Sum() | sp.Product() if not sp.Tuple(*node.limits).has(sp.oo, -sp.oo):
                terms = self._terms(node.function, list(node.limits))
                if isinstance(node, sp.Sum):
                    return sum(terms, Fraction(0))
                return math.prod(terms, start=Fraction(1))
            case sp.Limit() | sp.Integral() | sp.Sum():
                return self._with_parameters_put_in(node)
            case sp.Subs():
                return self.where(dict(zip(node.variables, map(self, node.point), strict=True)))(
                    node.expr
                )
            case sp.Piecewise():
                for value, condition in node.args:
                    if self.holds(condition):
                        return self(value)
                raise Undefined
        return self._function(node, [self.scalar(argument) for argument in node.args])

    def holds(self, condition: Any) -> bool:
        if isinstance(condition, sp.Rel):
            gap = self.scalar(condition.lhs) - self.scalar(condition.rhs)
            return sign(gap) in SIGNS_OF[condition.rel_op]
        if isinstance(condition, sp.And | sp.Or | sp.Not):
            return bool(condition.func(*map(self.holds, condition.args)))
        if condition in (sp.true, sp.false):
            return bool(condition)
        raise Unsupported(f"The prover cannot evaluate {condition}.")

    def _function(self, node: Any, arguments: list[Any]) -> Any:
        name = type(node).__name__
        if name in numbers.ELEMENTARY and len(arguments) == 1:
            return numbers.elementary(name, arguments[0])
        match node:
            case sp.Abs():
                return sign(arguments[0]) * arguments[0]
            case sp.sign():
                return Fraction(sign(arguments[0]))
            case sp.Heaviside():
                return (Fraction(0), arguments[1], Fraction(1))[sign(arguments[0]) + 1]
            case sp.Max() | sp.Min():
                better = 1 if isinstance(node, sp.Max) else -1
                return reduce(lambda a, b: b if sign(b - a) == better else a, arguments)
            case sp.cosh():
                return self(node.rewrite(sp.exp))
        if not isinstance(node, sp.Function):
            raise Unsupported(f"The prover cannot evaluate {name}.")
        if level := max(map(numbers.level_of, arguments), default=0):
            return self._by_its_derivatives(node, arguments, level)
        if not all(isinstance(argument, Fraction) for argument in arguments):
            raise Unsupported(f"The prover can evaluate {name} only at rational numbers.")
        value = node.func(*map(sp.Rational, arguments))
        if value.is_Rational:
            return self(value)
        if not (value := value.evalf(70)).is_Float:
            raise Undefined
        return numbers.around(value._to_mpmath(230), value._to_mpmath(230))

    def _by_its_derivatives(self, node: Any, arguments: list[Any], level: int) -> Dual:
        """A function that has no rule here, with the partial derivatives that SymPy knows."""
        names = [sp.Dummy() for _ in arguments]
        values, slopes = zip(*(numbers.parts(x, level) for x in arguments), strict=True)
        plain, at = node.func(*names), self.where(dict(zip(names, values, strict=True)))
        moving = [
            (plain.diff(x), slope) for x, slope in zip(names, slopes, strict=True) if slope != 0
        ]
        if any(partial.has(sp.Derivative) for partial, _ in moving):
            raise Unsupported(f"The prover cannot differentiate {type(node).__name__}.")
        return Dual(level, at(plain), sum((at(f) * slope for f, slope in moving), Fraction(0)))

    def _stand_in(self, node: Any) -> Any:
        """A positive polynomial for an unknown function, and a number for a random quantity."""
        called = isinstance(node, AppliedUndef)
        code = zlib.crc32(str(node.func if called else node).encode())
        total: Any = Fraction(code % 7 + 1, 3)
        for place, argument in enumerate(node.args if called else ()):
            total += Fraction(code % 5 + place + 1, 4) * self.scalar(argument)
        return 1 + numbers.power(total, Fraction(4))

    def _variable_of(self, node: Any) -> Variable:
        if isinstance(node, sp.Indexed):
            return (node.base, *map(self.whole, node.indices))
        if isinstance(node, MatrixElement) and isinstance(node.parent, sp.MatrixSymbol):
            return (node.parent, self.whole(node.i), self.whole(node.j))
        if not isinstance(node, sp.Symbol):
            raise Unsupported(f"The prover cannot differentiate in {node}.")
        return node

    def _terms(self, term: Any, limits: list[Any]) -> Iterator[Any]:
        """A range that ends before it starts is empty."""
        if not limits:
            yield self.scalar(term)
            return
        *inner, (index, first, last) = limits
        values = range(self.whole(first), self.whole(last) + 1)
        if len(values) > _LONGEST_SUM:
            raise Undefined
        for value in values:
            yield from self.where({index: Fraction(value)})._terms(term, inner)

    def _with_parameters_put_in(self, node: Any) -> Any:
        """SymPy takes parameters to be generic, so it is asked only once they are numbers."""
        values = {symbol: self(symbol) for symbol in node.free_symbols if symbol.is_Symbol}
        if not all(isinstance(value, Fraction) for value in values.values()):
            raise Unsupported(f"The prover cannot differentiate a {type(node).__name__}.")
        found = Translation({x: sp.Rational(at) for x, at in values.items()}).scalar(node)
        if found.has(sp.nan, sp.zoo):
            raise Undefined
        return self(found)

    def _derivative(self, function: Any, variables: list[Any]) -> Any:
        if not variables:
            return self(function)
        *earlier, last = variables

        def slope(variable: Variable) -> Any:
            moved = Dual(self.level + 1, self.variable(variable), Fraction(1))
            value = self.where({variable: moved}, deeper=1)._derivative(function, earlier)
            return entrywise(lambda x: numbers.parts(x, moved.level)[1], value)

        if not last.is_Matrix:
            return slope(self._variable_of(last))
        height, width = map(self.whole, last.shape)
        rows = [[slope(self._variable_of(last[i, j])) for j in range(width)] for i in range(height)]
        return entrywise(lambda x: x[0][0] if isinstance(x, list) else x, rows)

    def _matrix(self, node: Any) -> Rows:
        match node:
            case sp.MatAdd():
                return reduce(lambda a, b: entrywise(operator.add, a, b), map(self, node.args))
            case sp.MatMul():
                return reduce(times, map(self, node.args))
            case sp.HadamardProduct():
                return reduce(lambda a, b: entrywise(operator.mul, a, b), map(self, node.args))
            case sp.HadamardPower():
                exponent = self.scalar(node.exp)
                return list(entrywise(lambda x: numbers.power(x, exponent), self(node.base)))
            case sp.Transpose():
                return transposed(self(node.arg))
            case sp.MatPow():  # an inverse too
                base, count = _square(self(node.base)), self.whole(node.exp)
                factors = [base if count >= 0 else _inverse(base)] * abs(count)
                return reduce(times, factors, identity(len(base)))
            case ElementwiseApplyFunction():
                (x,), body = node.function.variables, node.function.expr
                return list(entrywise(lambda entry: self.where({x: entry})(body), self(node.expr)))
        height, width = map(self.whole, node.shape)
        return [[self._entry(node, i, j) for j in range(width)] for i in range(height)]

    def _entry(self, node: Any, i: int, j: int) -> Any:
        match node:
            case sp.MatrixBase():
                return self.scalar(node[i, j])
            case sp.MatrixSymbol():
                return self.variable((node, i, j))
            case sp.Identity():
                return Fraction(i == j)
            case sp.ZeroMatrix() | sp.OneMatrix():
                return Fraction(isinstance(node, sp.OneMatrix))
            case sp.DiagMatrix():
                entries = [entry for row in self(node.args[0]) for entry in row]
                return entries[i] if i == j else Fraction(0)
        raise Unsupported(f"The prover cannot evaluate {type(node).__name__}.")


def shape(value: Any) -> tuple[int, ...]:
    return (len(value), len(value[0]) if value else 0) if isinstance(value, list) else ()


def _require(fit: bool) -> None:
    if not fit:
        raise Unsupported("The shapes of its matrices do not fit together at every size.")


def _square(rows: Rows) -> Rows:
    _require(len(set(shape(rows))) == 1)
    return rows


def entrywise(function: Callable[..., Any], *values: Any) -> Any:
    _require(len(set(map(shape, values))) == 1)
    if not shape(values[0]):
        return function(*values)
    return [list(map(function, *rows)) for rows in zip(*values, strict=True)]


def identity(size: int) -> Rows:
    return [[Fraction(i == j) for j in range(size)] for i in range(size)]


def transposed(rows: Rows) -> Rows:
    return [list(column) for column in zip(*rows, strict=True)]


def times(a: Any, b: Any) -> Any:
    if not shape(a) or not shape(b):
        scale, other = (b, a) if shape(a) else (a, b)
        return entrywise(lambda entry: scale * entry, other)
    _require(shape(a)[1] == shape(b)[0])
    return [[sum(map(operator.mul, row, column)) for column in transposed(b)] for row in a]


def _minor(rows: Rows, i: int, j: int) -> Rows:
    return [row[:j] + row[j + 1 :] for row in rows[:i] + rows[i + 1 :]]


def determinant(rows: Rows) -> Any:
    """By cofactors, which divide by nothing: a singular matrix has a derivative too."""
    terms = (
        (-1) ** j * entry * determinant(_minor(rows, 0, j))
        for j, entry in enumerate(rows[0] if rows else ())
    )
    return sum(terms) if rows else Fraction(1)


def _inverse(rows: Rows) -> Rows:
    scale, inverse = numbers.reciprocal(determinant(rows)), identity(len(rows))
    for i, j in product(range(len(rows)), repeat=2):
        inverse[j][i] = (-1) ** (i + j) * scale * determinant(_minor(rows, i, j))
    return inverse


def cayley(skew: Rows) -> Rows:
    """The rotation (I - S)(I + S)^-1 of a skew-symmetric S."""
    minus, plus = (entrywise(f, identity(len(skew)), skew) for f in (operator.sub, operator.add))
    return list(times(minus, _inverse(plus)))


def differences(left: Any, right: Any) -> list[Any]:
    """Entry by entry, and none if the shapes differ. A 1×1 matrix counts as a number."""
    if (shape(left) or (1, 1)) != (shape(right) or (1, 1)):
        return []
    a, b = ([x for row in side for x in row] if shape(side) else [side] for side in (left, right))
    return list(map(_difference, a, b))


def _difference(a: Any, b: Any) -> Any:
    infinite = [x if isinstance(x, float) else 0 for x in (a, b)]
    return (
        Fraction((infinite[0] > infinite[1]) - (infinite[0] < infinite[1]))
        if any(infinite)
        else a - b
    )


def is_of_kind(rows: Rows, kind: str) -> bool:
    size = len(_square(rows))
    match kind:
        case "invertible":
            return numbers.surely_nonzero(determinant(rows))
        case "orthogonal":
            return bool(times(rows, transposed(rows)) == identity(size))
        case "diagonal":
            return all(rows[i][j] == 0 for i, j in product(range(size), repeat=2) if i != j)
        case "symmetric":
            return rows == transposed(rows)
    corners = ([row[: k + 1] for row in rows[: k + 1]] for k in range(size))
    return rows == transposed(rows) and all(sign(determinant(c)) > 0 for c in corners)
