"""The arithmetic of `spec.arithmetic` on SymPy expressions, so that formulas can be proved right.

Every array is a matrix, and a vector is a column. A branch is taken only where the assumptions on
the symbols decide its condition, so a formula with branches is evaluated region by region.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy as sp


class Grid:
    """A matrix with NumPy's operators and broadcasting."""

    def __init__(self, rows: Iterable[Iterable[Any]]) -> None:
        self.rows = [list(row) for row in rows]
        self.shape = (len(self.rows), len(self.rows[0]))

    @property
    def matrix(self) -> Any:
        return sp.ImmutableMatrix(self.rows)

    @property
    def T(self) -> "Grid":
        return Grid(zip(*self.rows, strict=True))

    def __getitem__(self, index: Any) -> "Grid":
        return Grid(self.matrix[index].tolist())

    def __matmul__(self, other: "Grid") -> "Grid":
        return Grid((self.matrix * other.matrix).tolist())

    def __neg__(self) -> "Grid":
        return _each(operator.neg, self)

    def __add__(self, other: Any) -> "Grid":
        return _each(operator.add, self, other)

    def __sub__(self, other: Any) -> "Grid":
        return _each(operator.sub, self, other)

    def __rsub__(self, other: Any) -> "Grid":
        return _each(operator.sub, other, self)

    def __mul__(self, other: Any) -> "Grid":
        return _each(operator.mul, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> "Grid":
        return _each(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> "Grid":
        return _each(operator.truediv, other, self)

    def __lt__(self, other: Any) -> "Grid":
        return _each(_below, self, other)

    def __gt__(self, other: Any) -> "Grid":
        return _each(_below, other, self)

    def __le__(self, other: Any) -> "Grid":
        return _each(lambda a, b: 1 - _below(b, a), self, other)

    def __and__(self, other: Any) -> "Grid":
        return _each(operator.mul, self, other)  # conditions are 0 or 1


def _each(function: Callable[..., Any], *operands: Any) -> Grid:
    grids = [x if isinstance(x, Grid) else Grid([[sp.sympify(x)]]) for x in operands]
    height, width = (max(grid.shape[axis] for grid in grids) for axis in (0, 1))
    if any(g.shape[0] not in (1, height) or g.shape[1] not in (1, width) for g in grids):
        raise ValueError(f"the shapes {[grid.shape for grid in grids]} do not broadcast")
    return Grid(
        [function(*(g.rows[i % g.shape[0]][j % g.shape[1]] for g in grids)) for j in range(width)]
        for i in range(height)
    )


def _below(a: Any, b: Any) -> Any:
    for gap in (b - a, sp.together(b - a)):
        if gap.is_extended_positive is not None:
            return sp.Integer(int(gap.is_extended_positive))
    raise ValueError(f"the assumptions do not decide whether {a} < {b}")


def _entrywise(function: Callable[[Any], Any]) -> Callable[[Any, Any], Grid]:
    return lambda _, x: _each(function, x)


class Symbols:
    pi = sp.pi

    exp, log, sqrt = _entrywise(sp.exp), _entrywise(sp.log), _entrywise(sp.sqrt)
    expm1, log1p = _entrywise(lambda x: sp.exp(x) - 1), _entrywise(lambda x: sp.log(1 + x))
    sin, cos, tanh = _entrywise(sp.sin), _entrywise(sp.cos), _entrywise(sp.tanh)
    erfc, abs = _entrywise(lambda x: 1 - sp.erf(x)), _entrywise(sp.Abs)

    def __init__(self) -> None:
        self.maxima: dict[tuple[Any, ...], Any] = {}
        """The unknown that stands for the maximum of each row whose order was undecided."""

    def number(self, value: float) -> Grid:
        return Grid([[sp.Rational(value)]])

    def where(self, condition: Grid, a: Any, b: Any) -> Grid:
        return _each(lambda holds, a, b: {1: a, 0: b}[holds], condition, a, b)

    def sum(self, x: Grid) -> Grid:
        return Grid([sp.Add(*row)] for row in x.rows)

    def mean(self, x: Grid) -> Grid:
        return self.sum(x) / x.shape[1]

    def max(self, x: Grid) -> Grid:
        return Grid([self._largest(tuple(row))] for row in x.rows)

    def _largest(self, row: tuple[Any, ...]) -> Any:
        for entry in row:
            if all((entry - other).is_extended_nonnegative for other in row):
                return entry
        return self.maxima.setdefault(row, sp.Symbol(f"m{len(self.maxima) + 1}", real=True))

    def solve(self, A: Grid, b: Grid) -> Grid:
        """By Cramer's rule, which divides by nothing but the determinant."""
        adjugate = A.matrix.adjugate(method="laplace")
        return Grid((adjugate * b.matrix / A.matrix.det(method="laplace")).tolist())

    def singular_values(self, A: Grid) -> Grid:
        """In closed form, for two columns."""
        (a, b), (_, d) = (A.T @ A).matrix.expand().tolist()
        spread = sp.sqrt(((a - d) ** 2 + 4 * b**2).expand())
        return Grid([sp.sqrt((a + d + sign * spread) / 2)] for sign in (1, -1))

    def identity(self, size: int) -> Grid:
        return Grid(sp.eye(size).tolist())
