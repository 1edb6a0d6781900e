"""Concrete rational values for symbols, with which the prover looks for a counterexample."""

import random
from collections.abc import Iterator
from itertools import permutations
from typing import Any

import sympy as sp
from sympy.matrices.exceptions import NonInvertibleMatrixError


def points(expression: Any) -> Iterator[dict[Any, Any]]:
    """Two assignments that respect each symbol's assumptions; none if there is no such value."""
    symbols = sorted(expression.free_symbols, key=str)
    if not all(isinstance(symbol, sp.Symbol) for symbol in symbols):
        return
    for seed in range(2 if symbols else 1):
        rng = random.Random(seed)
        point = {symbol: _value_for(symbol, rng) for symbol in symbols}
        if None not in point.values():
            yield point


def _value_for(symbol: Any, rng: random.Random) -> Any:
    size = (
        sp.Integer(rng.randint(2, 7)) if symbol.is_integer else sp.Rational(rng.randint(1, 40), 17)
    )
    sign = rng.choice((1, -1))
    for value in (sign * size, -sign * size):
        facts = symbol.assumptions0.items()
        if all(getattr(value, f"is_{fact}") == holds for fact, holds in facts):
            return value
    return None


def matrix_instance(left: Any, right: Any, given: Any) -> tuple[Any, Any] | None:
    """Both sides at distinct sizes and integer entries; None if no such instance is defined."""
    matrices = sorted(left.atoms(sp.MatrixSymbol) | right.atoms(sp.MatrixSymbol), key=str)
    sizes = sorted({s for m in matrices for s in sp.Tuple(*m.shape).free_symbols}, key=str)
    facts = () if given is None else sp.And.make_args(given)
    rng = random.Random(0)
    # Which size must be the larger for an inverse to exist is not known, so try each order.
    for order in permutations(range(len(sizes) + 1, 1, -1)):
        values: dict[Any, Any] = dict(zip(sizes, map(sp.Integer, order), strict=True))
        for matrix in matrices:
            rows, columns = sp.Tuple(*matrix.shape).xreplace(values)
            entries = sp.ImmutableMatrix(rows, columns, lambda *_: rng.randint(-30, 30))
            values[matrix] = _satisfying(entries, matrix, facts)
        try:
            return substitute(left, values), substitute(right, values)
        except NonInvertibleMatrixError:
            continue
        except sp.ShapeError:
            return None
    return None


def _satisfying(entries: Any, matrix: Any, facts: tuple[Any, ...]) -> Any:
    if sp.Q.orthogonal(matrix) in facts:
        skew, identity = entries - entries.T, sp.eye(entries.rows)
        return sp.ImmutableMatrix((identity - skew) * (identity + skew).inv())  # Cayley transform
    if sp.Q.diagonal(matrix) in facts:
        return sp.ImmutableMatrix(sp.diag(*(abs(entry) + 1 for entry in entries.diagonal())))
    if sp.Q.positive_definite(matrix) in facts:
        return entries * entries.T
    return entries + entries.T if sp.Q.symmetric(matrix) in facts else entries


def substitute(expression: Any, values: dict[Any, Any]) -> Any:
    """Substitute from the leaves up, so that no inverse cancels before it is computed."""
    if expression in values:
        return values[expression]
    if not expression.args or isinstance(expression, sp.MatrixBase):
        return expression.xreplace(values)
    value = expression.func(*(substitute(part, values) for part in expression.args)).doit()
    return value.as_explicit() if isinstance(value, sp.MatrixExpr) else value
