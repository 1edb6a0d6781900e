"""The symbolic results of `spec`, evaluated exactly at floating-point inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from verify.oracle.precise import to_floats


def evaluate(expression: Any, values: Mapping[Any, Any]) -> NDArray[np.float64]:
    """The expression with floats put in as exact rationals, rounded to float64 at the end.

    A matrix symbol takes an array and sets its own size symbols; a vector stands for a column,
    and a column comes back as a vector.
    """
    exact: dict[Any, Any] = {}
    for symbol, value in values.items():
        if isinstance(symbol, sp.MatrixSymbol):
            rows = np.asarray(value, np.float64).reshape(len(value), -1).tolist()
            exact[symbol] = sp.ImmutableMatrix([list(map(sp.Rational, row)) for row in rows])
            sizes = zip(symbol.shape, exact[symbol].shape, strict=True)
            exact |= {size: sp.Integer(actual) for size, actual in sizes if size.is_Symbol}
        else:
            exact[symbol] = sp.Rational(float(value))
    result = to_floats(_substitute(expression, exact).evalf(30, maxn=2000))
    return result[:, 0] if result.ndim == 2 and result.shape[1] == 1 else result


def _substitute(expression: Any, values: dict[Any, Any]) -> Any:
    """Substitute from the leaves up, so that no inverse cancels before it is computed."""
    if expression in values:
        return values[expression]
    if not expression.args or isinstance(expression, sp.MatrixBase):
        return expression.xreplace(values)
    value = expression.func(*(_substitute(part, values) for part in expression.args)).doit()
    return value.as_explicit() if isinstance(value, sp.MatrixExpr) else value
