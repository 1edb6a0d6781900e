"""An elementwise operation from the text of its formula."""

import math
from numbers import Real

from verify.errors import UsageError
from verify.formulas.model import formula_for
from verify.operations.operation import Operation


def operation_for(text: str, scale: float | None = None) -> Operation:
    """The operation of a formula in x, such as "x*tanh(log(1 + exp(x)))". It can be pickled.

    An error that is small beside `scale` only warns; by default that is the size of the function's
    ordinary results. A formula that cannot be read, or that uses an unsupported function or
    another symbol, raises `UsageError`.
    """
    if not isinstance(text, str):
        raise UsageError(f"A formula must be text, not a {type(text).__name__}.")
    if scale is not None and not (isinstance(scale, Real) and 0 <= scale < math.inf):
        raise UsageError(f"The scale must be finite and not negative, but is {scale!r}.")
    name = " ".join(text.split())
    scale = None if scale is None else float(scale)
    formula = formula_for(name, scale)
    return Operation(
        name,
        formula,
        gradient=formula.gradient,
        bound=formula.bound,
        gradient_bound=formula.gradient_bound,
        scale=scale,
        reference=formula.reference,
        reference_vjp=formula.reference_vjp,
        defined=formula.defined,
        differentiable=formula.differentiable if formula.has_switches else None,
        subgradients=formula.subgradients if formula.has_switches else None,
        edge_cases=tuple((x,) for x in formula.thresholds),
    )
