"""What the definitions of the built-in operations share."""

from collections.abc import Callable
from typing import Any

import numpy as np

import reference
from verify.dtypes import Array
from verify.operations.operation import Invariant, Operation
from verify.oracle.derived import Subgradients


def builtin(formula: Callable[..., Any], **fields: Any) -> Operation:
    """The operation named after the formula, with the gradient and references of that name."""
    name = formula.__name__
    defaults = {
        "scale": 1.0,
        "gradient": formula.__globals__.get(f"{name}_gradient"),
        "reference": getattr(reference, name),
        "reference_vjp": getattr(reference, f"{name}_vjp", None),
    }
    return Operation(name, formula, **(defaults | fields))


def between(at_kink: Array, one: Array | float, other: Array | float) -> Subgradients:
    """The interval between two gradients at the kinks, and NaN elsewhere."""
    low, high = np.minimum(one, other), np.maximum(one, other)
    return np.where(at_kink, low, np.nan), np.where(at_kink, high, np.nan)


def adds_up(parts: Array, total: Array | float, slack: float, floor: float) -> Array:
    error = np.abs(parts.sum(axis=-1, keepdims=True) - total)
    return np.asarray(error <= slack * np.abs(total) + parts.shape[-1] * floor)


NON_NEGATIVE = Invariant("the result is not negative", lambda y, *_: y >= 0)
SUMS_TO_ONE = Invariant(
    "the result sums to 1", lambda y, slack, floor, *_: adds_up(y, 1, slack, floor)
)
