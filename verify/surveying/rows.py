"""The rows of a survey: the catalog's operations, and more functions that libraries offer.

A library that offers one operation in several ways has a row for each, named "operation:variant".
"""

from functools import cache
from typing import Any

import numpy as np

from verify.formulas import operation_for
from verify.operations import OPERATIONS
from verify.operations.operation import Bound, Layout, Operation

FORMULAS = {
    "mish": "x*tanh(softplus(x))",
    "elu": "where(x > 0, x, expm1(x))",
    "softsign": "x/(1 + abs(x))",
    "hard_swish": "x*clip(x + 3, 0, 6)/6",
    "squareplus": "(x + sqrt(x^2 + 4))/2",
    "quick_gelu": "x*sigmoid(1.702*x)",
    "squared_relu": "relu(x)^2",
    "sqrt_softplus": "sqrt(softplus(x))",
    "logit": "logit(x)",
    "log1mexp": "log(-expm1(-x))",
    "log_cosh": "log(cosh(x))",
    "huber": "where(abs(x) < 1, x^2/2, abs(x) - 1/2)",
    "expm1": "expm1(x)",
    "asinh": "asinh(x)",
}

HEAD, POSITION = 64, 4095
_ANGLES = POSITION * np.tile(10_000.0 ** (-np.arange(0, HEAD, 2) / HEAD), 2)
_PARTNER = np.roll(np.arange(HEAD), HEAD // 2)
_SINES = np.sin(_ANGLES) * np.repeat([-1, 1], HEAD // 2)


def _rotary(m: Any, x: Any) -> Any:
    """Entries i and i + 32 of a head of 64, turned by 4095 / 10000^(i / 32) radians."""
    return x * m.array(np.cos(_ANGLES)) + x[..., _PARTNER] * m.array(_SINES)


def _rotary_gradient(m: Any, w: Any, x: Any) -> Any:
    return w * m.array(np.cos(_ANGLES)) - w[..., _PARTNER] * m.array(_SINES)


def _rotary_bound(m: Any, slack: float, y: Any, x: Any, *_: Any) -> Bound:
    """A result moves by the size of its pair times the error of the angle. In float32 that is
    up to 4 roundings of the angle: 2 for the power, and 1 each for a quotient and a product.

    That much only warns, so it goes into the natural scale, of which half the budget is allowed.
    """
    size, single = m.abs(x) + m.abs(x[..., _PARTNER]), 2.0**-24
    half_budget = (slack - HEAD * single) / 2
    return Bound(size, 0, size * m.array(_ANGLES * 4 * single / half_budget))


_ROTARY = Operation(
    "rotary_at_4095",
    _rotary,
    Layout.ROW,
    gradient=_rotary_gradient,
    bound=_rotary_bound,
    gradient_bound=_rotary_bound,
)
ROWS = (*OPERATIONS, _ROTARY.name, *FORMULAS)


def name_of(row: str) -> str:
    """Without the variant."""
    return row.partition(":")[0]


@cache
def operation_of(row: str) -> Operation:
    name = name_of(row)
    if name in FORMULAS:
        return operation_for(FORMULAS[name])
    return _ROTARY if name == _ROTARY.name else OPERATIONS[name]
