"""The inputs on which a library is not judged, since a failure there would not be its fault."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from verify.dtypes import Array, Dtype
from verify.operations.operation import Layout, Operation
from verify.oracle.arithmetics import FLOATS
from verify.surveying.bindings import Precondition


def _positive_predictions(dtype: Dtype, p: Array, q: Array) -> Array:
    return q > 0


def _positive_targets(dtype: Dtype, p: Array, q: Array) -> Array:
    return p > 0


def _normal_predictions(dtype: Dtype, p: Array, q: Array) -> Array:
    return q >= dtype.smallest_normal


def _not_the_origin(dtype: Dtype, x: Array) -> Any:
    return x.any(axis=-1)


POSITIVE_TARGETS = Precondition(
    "targets of 0, which its documentation rules out", _positive_targets
)
IN_LOG_SPACE = (
    Precondition("predictions of 0, which have no logarithm to pass", _positive_predictions),
    Precondition(
        "gradients at subnormal predictions, where the survey's own logarithm magnifies rounding",
        _normal_predictions,
        ("gradient",),
    ),
)
NOT_THE_ORIGIN = Precondition(
    "the gradient at 0, where a norm has none", _not_the_origin, ("gradient",)
)


def _value_fits(operation: Operation, dtype: Dtype, *args: Any) -> Any:
    """An infinity that is the true value, as for a masked label, is no overflow."""
    (value,) = operation.results(FLOATS, None, args)
    return ~(np.isfinite(value) & (np.abs(value) > dtype.largest))


def preconditions_for(operation: Operation, own: Sequence[Precondition]) -> list[Precondition]:
    """A call's own, and one for all: a backward pass owes nothing once the value has overflowed."""
    if operation.layout not in (Layout.ELEMENTWISE, Layout.REDUCTION):
        return list(own)
    excluded = "gradients where the true value overflows"
    return [*own, Precondition(excluded, partial(_value_fits, operation), ("gradient",))]


def restricted(operation: Operation, dtype: Dtype, given: Sequence[Precondition]) -> Operation:
    """The operation, defined only where the preconditions hold."""

    def joined(check: str, first: Callable[..., Any] | None) -> Callable[..., Any] | None:
        tests = [partial(x.holds, dtype) for x in given if check in x.checks]
        return partial(_all_hold, [*filter(None, [first]), *tests]) if tests else first

    return replace(
        operation,
        defined=joined("value", operation.defined),
        differentiable=joined("gradient", operation.differentiable),
    )


def _all_hold(tests: Sequence[Callable[..., Any]], *args: Any) -> Any:
    rows = [np.reshape(test(*args), (len(args[0]), -1)).all(axis=1) for test in tests]
    return np.all(rows, axis=0)
