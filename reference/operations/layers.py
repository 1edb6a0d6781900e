"""The parts of a transformer's feed-forward block: the linear layer and the gated activation.

No product overflows while the result is representable, as extreme inputs are carried with a
separate exponent.
"""

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, nonempty, real_array, with_shape
from reference._wide import Real, exp, narrowed, summed_to, widened
from reference.operations._rows import rows, same_shape, upstream_for

__all__ = ["linear", "linear_vjp", "swiglu", "swiglu_vjp"]


def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Array:
    """x weight' + bias, for x of shape (..., inputs), weight (outputs, inputs) and bias (outputs,).

    >>> linear([1, 2], [[1, 0], [0, 1], [1, 1]], [10, 20, 30])
    array([11., 22., 33.])
    """
    table, W, b, shape = _linear_operands(x, weight, bias)
    return narrowed((table @ W.mT + b).reshape(shape), float_dtype(x, weight, bias))


def linear_vjp(
    upstream: ArrayLike, x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None
) -> tuple[Array, ...]:
    """The gradients in x, the weight and any bias: w weight, w' x, and the sum of the rows of w.

    >>> linear_vjp([[1], [2]], [[1, 0], [0, 1]], [[3, 4]], [0])[1:]
    (array([[1., 2.]]), array([3.]))
    """
    table, W, _, shape = _linear_operands(x, weight, bias)
    w = widened(upstream_for(upstream, shape).reshape(-1, shape[-1]))
    gradients = [(w @ W).reshape(np.shape(x)), w.mT @ table]
    if bias is not None:
        gradients.append(summed_to(w, shape[-1:]))
    dtype = float_dtype(upstream, x, weight, bias)
    return tuple(narrowed(gradient, dtype) for gradient in gradients)


def swiglu(gate: ArrayLike, up: ArrayLike) -> Array:
    """silu(gate) · up, entry by entry, where silu(z) = z sigmoid(z).

    >>> swiglu([0, 100], [5, 2])
    array([  0., 200.])
    """
    z, u = _gate_and_up(gate, up)
    return narrowed(widened(z) * _sigmoid(z) * widened(u), float_dtype(gate, up))


def swiglu_vjp(upstream: ArrayLike, gate: ArrayLike, up: ArrayLike) -> tuple[Array, Array]:
    """The gradients in the gate z and in up: w up sigmoid(z) (1 + z sigmoid(-z)), and w silu(z).

    >>> swiglu_vjp(1, [0, 100], [5, 2])
    (array([2.5, 2. ]), array([  0., 100.]))
    """
    z, u = _gate_and_up(gate, up)
    passed = widened(upstream_for(upstream, z.shape)) * _sigmoid(z)
    in_gate = passed * widened(u) * (1 + widened(z) * _sigmoid(-z))
    dtype = float_dtype(upstream, gate, up)
    return narrowed(in_gate, dtype), narrowed(passed * widened(z), dtype)


def _linear_operands(
    x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None
) -> tuple[Real, Real, Real, tuple[int, ...]]:
    """x as a matrix, the weight, the bias, and the shape of the result."""
    x, W = rows(x, "x"), nonempty(weight, "weight", ndim=2)
    if W.shape[1] != x.shape[-1]:
        raise ValueError(f"weight must have shape (outputs, {x.shape[-1]}), but has {W.shape}")
    b = 0.0 if bias is None else widened(with_shape(bias, "bias", W.shape[:1]))
    return widened(x.reshape(-1, x.shape[-1])), widened(W), b, (*x.shape[:-1], len(W))


def _gate_and_up(gate: ArrayLike, up: ArrayLike) -> tuple[Array, Array]:
    z, u = real_array(gate, "gate"), real_array(up, "up")
    same_shape(gate=z, up=u)
    return z, u


def _sigmoid(z: Array) -> Real:
    """With its tail kept from underflow, since a large factor may bring it back."""
    return exp(np.minimum(z, 0)) / (1 + exp(-abs(z)))
