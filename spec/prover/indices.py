"""Writes a step in index notation, and carries out its derivatives, limits and integrals.

A matrix of any size becomes a formula for its entry (i, j), so traces, products and Hadamard
products all become sums, and one rule of differentiation serves them all.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from spec.prover import analysis
from spec.prover.decision import Unsupported

_LONGEST_WRITTEN_OUT = 200


class _Real(sp.Function):  # type: ignore[misc]
    is_commutative = True

    def _eval_is_real(self) -> bool | None:
        return True

    def _eval_evalf(self, _: int) -> None:
        return None


def _as_its_label(fact: str) -> Callable[[Any], Any]:
    return lambda self: getattr(self.args[0], f"is_{fact}")


class Entry(_Real):
    """Entry(label, *indices). It is real, and has the sign that the label has."""

    _eval_is_extended_positive = _as_its_label("positive")
    _eval_is_extended_negative = _as_its_label("negative")
    _eval_is_zero = _as_its_label("zero")


class Total(_Real):
    """Total(term, (index, first, last), ...): a finite sum, which is 0 over an empty range."""

    def _eval_is_real(self) -> bool | None:
        return self.args[0].is_real or None

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return self.args[0].is_nonnegative or None

    def _eval_is_extended_positive(self) -> bool | None:
        filled = all((last - first + 1).is_positive for _, first, last in self.args[1:])
        return (filled and self.args[0].is_positive) or None


class Det(_Real):
    """Det(entry, (i, j, size)): the determinant of the matrix with this entry at (i, j)."""


class Inv(_Real):
    """Inv(entry, (i, j, size), row, column): one entry of the inverse of that matrix."""


ARRAYS = (Entry, Total, Det, Inv)


def is_random(node: Any) -> bool:
    """A random variable or an expectation, which the prover takes as one unknown number."""
    return str(type(node).__module__).startswith("sympy.stats")


def new_index(first: Any = sp.S.Zero) -> Any:
    facts = (
        {"positive": True} if first.is_positive else {"nonnegative": first.is_nonnegative or None}
    )
    return sp.Dummy("i", integer=True, **facts)


def over(size: Any, term: Callable[[Any], Any]) -> Any:
    """The sum along an axis of a matrix, whose indices start at 0."""
    if size.is_Integer:
        return sp.Add(*map(term, map(sp.Integer, range(size))))
    index = new_index()
    return Total(term(index), (index, 0, size - 1))


def shape_of(node: Any) -> tuple[Any, ...]:
    """A gradient has the shape of its variable. A number has the shape ()."""
    if not isinstance(node, sp.Derivative):
        return tuple(map(sp.sympify, node.shape)) if node.is_Matrix else ()
    shapes = [shape for part in (node.expr, *node.variables) if (shape := shape_of(part))]
    wide = [shape for shape in shapes if shape != (1, 1)]
    if len(wide) > 1:
        raise Unsupported(
            "The derivative of an array in an array has no agreed layout. Differentiate its inner"
            " product with another array."
        )
    return (wide or shapes or [()])[0]


class Translation:
    """`symbols` maps a symbol to one that also carries what the step implies of it."""

    def __init__(self, symbols: Mapping[Any, Any] | None = None) -> None:
        self.symbols = dict(symbols or {})

    def binding(self, symbol: Any, value: Any) -> "Translation":
        return Translation(self.symbols | {symbol: value})

    def size(self, node: Any, axis: int) -> Any:
        return self.scalar(shape_of(node)[axis])

    def scalar(self, node: Any) -> Any:
        if isinstance(node, sp.Symbol):
            return self.symbols.get(node, node)
        if not node.args or is_random(node):
            return node
        if isinstance(node, sp.Derivative) or node.is_Matrix:
            if shape_of(node) not in ((), (1, 1)):
                raise Unsupported(f"{node} is a matrix, where a number is needed.")
            return self.entry(node, sp.S.Zero, sp.S.Zero)
        match node:
            case sp.Indexed():
                facts = {"real": True} | node.base.assumptions0
                label = sp.Symbol(f"{node.base.name}[]", **facts)
                return Entry(label, *map(self.scalar, node.indices))
            case MatrixElement():
                return self.entry(node.parent, self.scalar(node.i), self.scalar(node.j))
            case sp.Trace():
                return over(self.size(node.arg, 0), lambda i: self.entry(node.arg, i, i))
            case sp.Determinant():
                return self._determinant(node.arg)
            case sp.Sum() | sp.Product():
                return self._sum(node.func, node.function, list(node.limits))
            case sp.Subs():
                values = zip(node.variables, map(self.scalar, node.point), strict=True)
                own = {x: (sp.Dummy(real=x.is_real), value) for x, value in values}
                inner = Translation(self.symbols | {x: new for x, (new, _) in own.items()})
                return inner.scalar(node.expr).xreplace(dict(own.values()))
            case sp.Limit():
                function, x, point, side = node.args
                own = x.as_dummy() if x.is_real is None else sp.Dummy(x.name, **x.assumptions0)
                function = _without_arrays(self.binding(x, own).scalar(function), own)
                return analysis.limit(function, own, self.scalar(point), side.name)
            case sp.Integral():
                return self._integral(node.function, list(node.limits))
        arguments = tuple(map(self.scalar, node.args))
        return node if arguments == node.args else node.func(*arguments)

    def _integral(self, function: Any, limits: list[Any]) -> Any:
        if not limits:
            return self.scalar(function)
        *inner, (x, *ends) = limits
        above = ends and all(self.scalar(end).is_extended_nonnegative for end in ends)
        own = sp.Dummy(x.name, real=True, positive=above or None)
        integrand = _without_arrays(self.binding(x, own)._integral(function, inner), own)
        return analysis.integral(integrand, own, [*map(self.scalar, ends)])

    def _sum(self, kind: Any, term: Any, limits: list[Any]) -> Any:
        if not limits:
            return self.scalar(term)
        *inner, (symbol, first, last) = limits
        first, last = self.scalar(first), self.scalar(last)

        def at(index: Any) -> Any:
            return self.binding(symbol, index)._sum(kind, term, inner)

        if (last - first).is_Integer and last - first < _LONGEST_WRITTEN_OUT:
            terms = (at(first + step) for step in range(last - first + 1))
            return (sp.Add if kind is sp.Sum else sp.Mul)(*terms)
        index = new_index(first)
        body = at(index)
        if first.is_infinite or last.is_infinite:
            return analysis.closed_form(kind(_without_arrays(body, index), (index, first, last)))
        if kind is sp.Sum:
            return Total(body, (index, first, last))
        if not body.is_positive:
            raise Unsupported("A product of any length needs factors that are known positive.")
        return sp.exp(Total(sp.log(body), (index, first, last)))

    def entry(self, node: Any, i: Any, j: Any) -> Any:
        match node:
            case sp.Derivative():
                function = self.entry(node.expr, *((i, j) if _is_wide(node.expr) else _CORNER))
                for x in node.variables:
                    function = derivative(
                        function, self.entry(x, *((i, j) if _is_wide(x) else _CORNER))
                    )
                return function
            case _ if not node.is_Matrix:
                return self.scalar(node)
            case sp.MatrixBase():
                places = ((r, c) for r in range(node.rows) for c in range(node.cols))
                picked = (
                    (sp.KroneckerDelta(i, r) * sp.KroneckerDelta(j, c), r, c) for r, c in places
                )
                return sp.Add(*(at * self.scalar(node[r, c]) for at, r, c in picked if at != 0))
            case sp.MatrixSymbol() if node in self.symbols:
                return self.entry(self.symbols[node], i, j)
            case sp.MatrixSymbol():
                return Entry(label_of(node), i, j)
            case sp.Identity():
                return sp.KroneckerDelta(i, j)
            case sp.ZeroMatrix() | sp.OneMatrix():
                return sp.Integer(isinstance(node, sp.OneMatrix))
            case sp.DiagMatrix():
                vector = node.args[0]
                at = (i, sp.S.Zero) if vector.shape[1] == 1 else (sp.S.Zero, i)
                return sp.KroneckerDelta(i, j) * self.entry(vector, *at)
            case sp.Transpose():
                return self.entry(node.arg, j, i)
            case sp.MatAdd() | sp.HadamardProduct():
                _require_equal(*map(shape_of, node.args))
                combine = sp.Add if isinstance(node, sp.MatAdd) else sp.Mul
                return combine(*(self.entry(part, i, j) for part in node.args))
            case sp.HadamardPower():
                return self.entry(node.base, i, j) ** self.scalar(node.exp)
            case ElementwiseApplyFunction():
                (x,), own = node.function.variables, sp.Dummy(real=True)
                body = self.binding(x, own).scalar(node.function.expr)
                return body.xreplace({own: self.entry(node.expr, i, j)})
            case sp.MatMul():
                scales, factors = _factors(node)
                return sp.Mul(*map(self.scalar, scales)) * self._product(factors, i, j)
            case sp.MatPow() if node.exp == -1:
                return self._inverse(node.base, i, j)
            case sp.MatPow() if node.exp.is_Integer:
                factor = node.base if node.exp > 0 else sp.Inverse(node.base)
                return self._product([factor] * abs(int(node.exp)), i, j)
            case sp.MatPow():
                raise Unsupported("A power of a matrix needs a whole number for its exponent.")
        raise Unsupported(f"The prover has no rule for {type(node).__name__}.")

    def _product(self, factors: list[Any], i: Any, j: Any) -> Any:
        if len(factors) < 2:
            return self.entry(factors[0], i, j) if factors else sp.KroneckerDelta(i, j)
        first, *rest = factors
        _require_equal(shape_of(first)[1], shape_of(rest[0])[0])
        return over(
            self.size(first, 1), lambda k: self.entry(first, i, k) * self._product(rest, k, j)
        )

    def _square(self, node: Any) -> tuple[Any, Any]:
        _require_equal(*shape_of(node))
        i, j = new_index(), new_index()
        return self.entry(node, i, j), sp.Tuple(i, j, self.size(node, 0))

    def _explicit(self, node: Any) -> Any:
        size = self.size(node, 0)
        return sp.ImmutableMatrix(size, size, lambda i, j: self.entry(node, i, j))

    def _inverse(self, node: Any, i: Any, j: Any) -> Any:
        scales, factors = _factors(node)
        if self.size(node, 0).is_Integer:
            matrix = self._explicit(node)
            inverse = matrix.adjugate(method="laplace") / matrix.det(method="laplace")
            return Translation().entry(inverse, i, j)
        if isinstance(node, sp.Inverse):
            return self.entry(node.arg, i, j)
        if isinstance(node, sp.Transpose):
            return self._inverse(node.arg, j, i)
        if factors != [node] and all(factor.is_square for factor in factors):
            product = self._product([sp.Inverse(factor) for factor in reversed(factors)], i, j)
            return product / sp.Mul(*map(self.scalar, scales))
        return Inv(*self._square(node), i, j)

    def _determinant(self, node: Any) -> Any:
        scales, factors = _factors(node)
        if self.size(node, 0).is_Integer:
            return self._explicit(node).det(method="laplace")
        if isinstance(node, sp.Inverse | sp.Transpose):
            return self._determinant(node.arg) ** (-1 if isinstance(node, sp.Inverse) else 1)
        if factors != [node] and all(factor.is_square for factor in factors):
            scale = sp.Mul(*map(self.scalar, scales)) ** self.size(node, 0)
            return scale * sp.Mul(*map(self._determinant, factors))
        return Det(*self._square(node))


_CORNER = (sp.S.Zero, sp.S.Zero)


def label_of(matrix: Any) -> Any:
    return sp.Symbol(f"{matrix.name}[{matrix.shape}]", real=True)


def _is_wide(node: Any) -> bool:
    return shape_of(node) not in ((), (1, 1))


def _factors(node: Any) -> tuple[list[Any], list[Any]]:
    """The numbers and the matrices of a product."""
    if isinstance(node, sp.MatPow) and node.exp.is_Integer and node.exp > 1:
        return [], [node.base] * int(node.exp)
    parts = node.args if isinstance(node, sp.MatMul) else [node]
    return [p for p in parts if not shape_of(p)], [p for p in parts if shape_of(p)]


def _require_equal(*sizes: Any) -> None:
    if len(set(sizes)) > 1:
        raise Unsupported("The shapes of its matrices do not fit together at every size.")


def _without_arrays(function: Any, x: Any) -> Any:
    if any(array.has(x) for array in function.atoms(*ARRAYS)):
        raise Unsupported("The prover takes no limit or integral across a sum of any length.")
    return function


def entry_of(matrix: Any, row: Any, column: Any) -> Any:
    """An entry of the matrix that a `Det` or an `Inv` is about."""
    entry, (i, j, _) = matrix.args[:2]
    return entry.xreplace({i: row, j: column})


def derivative(function: Any, x: Any) -> Any:
    """In a symbol or an `Entry`. The entries of an array are independent variables."""
    if not isinstance(x, Entry | sp.Symbol):
        raise Unsupported(f"The prover cannot differentiate in {x}.")
    name = x.args[0] if isinstance(x, Entry) else x

    def slope(node: Any) -> Any:
        if not node.has(name):
            return sp.S.Zero
        match node:
            case sp.Symbol():
                return sp.S.One
            case Entry() if isinstance(x, Entry):
                return sp.Mul(*map(sp.KroneckerDelta, node.args[1:], x.args[1:]))
            case Total() if not sp.Tuple(*node.args[1:]).has(name):
                return Total(slope(node.args[0]), *node.args[1:])
            case Det():
                return node * across(node, lambda k, c: Inv(*node.args, c, k))
            case Inv():
                *matrix, row, column = node.args
                return -across(node, lambda k, c: Inv(*matrix, row, k) * Inv(*matrix, c, column))
            case Entry() | Total() | sp.KroneckerDelta():
                raise Unsupported(f"{x} is an index, and the prover cannot differentiate in it.")
            case sp.Add():
                return sp.Add(*map(slope, node.args))
            case sp.Mul():
                parts = node.args
                return sp.Add(
                    *(sp.Mul(slope(p), *parts[:k], *parts[k + 1 :]) for k, p in enumerate(parts))
                )
            case sp.Piecewise():
                return sp.Add(
                    *(slope(value) * _taken(node, k) for k, (value, _) in enumerate(node.args))
                )
        inner = [(k, part) for k, part in enumerate(node.args) if part.has(name)]
        return reduce(sp.Add, (_partial(node, k) * slope(part) for k, part in inner))

    def across(matrix: Any, weight: Callable[[Any, Any], Any]) -> Any:
        size = matrix.args[1][2]
        return over(
            size, lambda k: over(size, lambda c: weight(k, c) * slope(entry_of(matrix, k, c)))
        )

    return slope(function)


def _taken(branches: Any, place: int) -> Any:
    """1 where this branch is taken, and 0 where another is."""
    return sp.Piecewise(*((int(k == place), case) for k, (_, case) in enumerate(branches.args)))


def _partial(node: Any, place: int) -> Any:
    """Away from kinks, which the side conditions exclude."""
    if isinstance(node, sp.sign | sp.Heaviside):
        return sp.S.Zero
    if isinstance(node, AppliedUndef):
        name, *places = node.func.__name__.split("∂")
        name = "∂".join([name, *sorted([*places, str(place)])])
        return sp.Function(name, real=node.is_real)(*node.args)
    if isinstance(node, sp.Pow) and place == 0:
        return node.exp * node.base ** (node.exp - 1)
    u = sp.Dummy(
        real=node.args[place].is_real or isinstance(node, sp.Abs | sp.Max | sp.Min) or None
    )
    found = node.func(*node.args[:place], u, *node.args[place + 1 :]).diff(u)
    if found.has(sp.Derivative, sp.Subs):
        raise Unsupported(f"The prover cannot differentiate {type(node).__name__}.")
    return found.xreplace({u: node.args[place]})
