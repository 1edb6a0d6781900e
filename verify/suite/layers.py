"""What the checks of layers with several arguments share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from verify.oracle.precise import precisely
from verify.suite.expect import expect, expect_close, expect_gradient
from verify.suite.inputs import Floats


def uniform(seed: int, *shapes: tuple[int, ...]) -> list[Floats]:
    """Entries from -1 to 1, so that an error can be bounded by counting terms."""
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, shape) for shape in shapes]


def expect_layer(
    value: Any,
    gradients: Sequence[Floats],
    formula: Callable[..., Any],
    upstream: Any,
    args: Sequence[Floats],
    allowed: float,
) -> None:
    """Assert that these are the value of `formula(m, *args)` and its gradients in all of `args`."""
    expect_close(value, precisely(formula, *args), allowed, "mpmath")
    expect(len(gradients) == len(args), "a gradient for each argument")

    def weighted(index: int, m: Any, x: Any) -> Any:
        lifted = [x if at == index else m.array(arg) for at, arg in enumerate(args)]
        return formula(m, *lifted) * upstream

    for index, gradient in enumerate(gradients):
        expect_gradient(gradient, partial(weighted, index), args[index], allowed)
