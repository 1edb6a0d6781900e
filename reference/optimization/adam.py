"""Adam and AdamW, as pure steps on a point x and its two moments.

m and v are running means of the gradient and of its square, and start at 0. `step` counts from 1.
The square of a large gradient is carried with a separate exponent, so x moves rightly even when
the new v overflows its dtype.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, count, float_dtype, nonnegative, positive
from reference._wide import narrowed, plain, sqrt, widened
from reference.operations._rows import upstream_for
from reference.optimization._iterates import point_and_gradient, shaped

__all__ = ["AdamStep", "adam_step", "adam_step_vjp", "adamw_step", "adamw_step_vjp"]


class AdamStep(NamedTuple):
    """The new point and moments, each in the dtype of the old."""

    x: Array
    m: Array
    v: Array


def adam_step(
    x: ArrayLike,
    g: ArrayLike,
    m: ArrayLike,
    v: ArrayLike,
    step: int,
    *,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
) -> AdamStep:
    """m <- beta1 m + (1 - beta1) g, v <- beta2 v + (1 - beta2) g², x <- x - lr m̂ / (sqrt(v̂) + eps).

    m̂ = m / (1 - beta1^step) and v̂ = v / (1 - beta2^step) undo the pull of the start at 0.
    `weight_decay` x is first added to g, as the gradient of a penalty would be.

    >>> adam_step([1, 1], [100, -0.01], [0, 0], [0, 0], step=1, lr=0.1).x.round(6)
    array([0.9, 1.1])
    """
    return _Step(x, g, m, v, step, lr, beta1, beta2, eps, weight_decay, decoupled=False).result()


def adamw_step(
    x: ArrayLike,
    g: ArrayLike,
    m: ArrayLike,
    v: ArrayLike,
    step: int,
    *,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> AdamStep:
    """Adam with its decay kept out of the moments: x <- x - lr (m̂ / (sqrt(v̂) + eps) + decay x).

    >>> adamw_step([1.0], [0], [0], [0], step=1, lr=0.1, weight_decay=0.5)
    AdamStep(x=array([0.95]), m=array([0.]), v=array([0.]))
    """
    return _Step(x, g, m, v, step, lr, beta1, beta2, eps, weight_decay, decoupled=True).result()


def adam_step_vjp(
    upstream: Sequence[ArrayLike],
    x: ArrayLike,
    g: ArrayLike,
    m: ArrayLike,
    v: ArrayLike,
    step: int,
    *,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
) -> tuple[Array, ...]:
    """The gradients in x, g, m and v, given a tuple of upstreams for the new x, m and v.

    Where the new v is 0 its root has no slope, and 0 is taken.

    >>> adam_step_vjp((0, 1, 0), [1.0], [2], [0], [0], step=1, beta1=0.75)
    (array([0.]), array([0.25]), array([0.75]), array([0.]))
    """
    taken = _Step(x, g, m, v, step, lr, beta1, beta2, eps, weight_decay, decoupled=False)
    return taken.gradients(upstream)


def adamw_step_vjp(
    upstream: Sequence[ArrayLike],
    x: ArrayLike,
    g: ArrayLike,
    m: ArrayLike,
    v: ArrayLike,
    step: int,
    *,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> tuple[Array, ...]:
    """As `adam_step_vjp`, for `adamw_step`.

    >>> adamw_step_vjp((1, 0, 0), [1.0], [2], [0], [0], step=1, lr=0.1, weight_decay=0.5)[0]
    array([0.95])
    """
    taken = _Step(x, g, m, v, step, lr, beta1, beta2, eps, weight_decay, decoupled=True)
    return taken.gradients(upstream)


class _Step:
    def __init__(
        self,
        x: ArrayLike,
        g: ArrayLike,
        m: ArrayLike,
        v: ArrayLike,
        step: int,
        lr: float,
        beta1: float,
        beta2: float,
        eps: float,
        weight_decay: float,
        *,
        decoupled: bool,
    ) -> None:
        self.given = x, g, m, v
        x, g, _ = point_and_gradient(x, g)
        m, v = shaped(m, "m", x), shaped(v, "v", x)
        if (v < 0).any():
            raise ValueError("v must not be negative")
        step, lr = count(step, "step"), nonnegative(lr, "lr")
        decay = nonnegative(weight_decay, "weight_decay")
        self.beta1, self.beta2 = _rate(beta1, "beta1"), _rate(beta2, "beta2")
        self.penalty, self.shrinkage = (0.0, lr * decay) if decoupled else (decay, 0.0)

        self.g = widened(g) + self.penalty * widened(x)
        self.m = self.beta1 * widened(m) + (1 - self.beta1) * self.g
        self.v = self.beta2 * widened(v) + (1 - self.beta2) * self.g * self.g
        self.correction = _total_weight(self.beta2, step)
        self.root = sqrt(self.v / self.correction)
        self.divisor = self.root + widened(positive(eps, "eps"))
        self.rate = widened(lr) / _total_weight(self.beta1, step) / self.divisor
        self.x = widened(x) - (self.shrinkage * widened(x) + self.rate * self.m)

    def result(self) -> AdamStep:
        x, _, m, v = map(float_dtype, self.given)
        return AdamStep(narrowed(self.x, x), narrowed(self.m, m), narrowed(self.v, v))

    def gradients(self, upstream: Sequence[ArrayLike]) -> tuple[Array, ...]:
        if not isinstance(upstream, tuple) or len(upstream) != 3:
            raise ValueError("upstream must be a tuple of three: for the new x, m and v")
        wx, wm, wv = (widened(upstream_for(w, self.x.shape)) for w in upstream)
        at_zero = np.asarray(plain(self.root) == 0)
        root_slope = ~at_zero / (2 * self.correction * (self.root + at_zero))
        in_m = wm - wx * self.rate
        in_v = wv + wx * self.rate * (self.m / self.divisor) * root_slope
        in_g = (1 - self.beta1) * in_m + 2 * (1 - self.beta2) * self.g * in_v
        in_x = wx - self.shrinkage * wx + self.penalty * in_g
        gradients = in_x, in_g, self.beta1 * in_m, self.beta2 * in_v
        return tuple(narrowed(each, float_dtype(*upstream, *self.given)) for each in gradients)


def _rate(beta: float, name: str) -> float:
    if nonnegative(beta, name) >= 1:
        raise ValueError(f"{name} must be below 1, but is {beta}")
    return float(beta)


def _total_weight(beta: float, step: int) -> float:
    """1 - beta^step, which would cancel if the power were formed."""
    return -math.expm1(step * math.log(beta)) if beta else 1.0
