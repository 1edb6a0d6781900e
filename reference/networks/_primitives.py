"""The differentiable operations that networks and flow graphs know by name."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from reference._arrays import Array
from reference.operations import activations, norms, probabilities, units


class Primitive(NamedTuple):
    """A function and its vector-Jacobian product, `vjp(upstream, *args)`.

    `vjp` returns the gradient in the first argument, or a tuple with one for each argument.
    """

    function: Callable[..., Any]
    vjp: Callable[..., Any]


class NonFiniteError(ValueError, OverflowError):
    """An intermediate value or gradient is infinite or NaN. `minimize` reports it as divergence."""


def named(module: object, *names: str) -> dict[str, Primitive]:
    return {n: Primitive(getattr(module, n), getattr(module, f"{n}_vjp")) for n in names}


SHAPE_KEEPING = {
    "identity": Primitive(lambda x: x.copy(), lambda upstream, x: upstream),
    **named(activations, "sigmoid", "log_sigmoid", "softplus", "tanh", "relu", "hard_tanh"),
    **named(activations, "absolute", "silu", "gelu", "gelu_tanh"),
    **named(probabilities, "softmax", "log_softmax"),
    **named(norms, "layer_norm", "rms_norm"),
}
UNITS = SHAPE_KEEPING | named(activations, "maxout")
LAYER_UNITS = UNITS | named(units, "rbf")


def lookup(choice: str | Primitive, known: Mapping[str, Primitive], name: str) -> Primitive:
    if isinstance(choice, Primitive):
        return choice
    if not isinstance(choice, str) or choice not in known:
        options = ", ".join(sorted(known))
        raise ValueError(f"{name} must be a Primitive or one of {options}; but is {choice!r}")
    return known[choice]


def finite(values: Array, what: str) -> Array:
    """An intermediate result, after which nothing would make sense if it overflowed."""
    if not np.isfinite(values).all():
        raise NonFiniteError(f"{what} is not finite")
    return values
