"""Recurrent networks, back-propagation through time, and long products of Jacobians."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    float_dtype,
    nonempty,
    real_array,
    rounded,
    square_matrix,
    with_shape,
)
from reference.networks._primitives import SHAPE_KEEPING, Primitive, finite, lookup

__all__ = [
    "JacobianProduct",
    "RNNGradient",
    "RNNPass",
    "jacobian_product",
    "rnn_backward",
    "rnn_forward",
    "rnn_step_jacobians",
]


class RNNPass(NamedTuple):
    """The states s_1 to s_T, and the float64 values that the backward pass needs."""

    states: Array
    W: Array
    U: Array
    inputs: Array
    previous: Array
    """The states s_0 to s_(T-1)."""
    preactivations: Array
    unit: Primitive


class RNNGradient(NamedTuple):
    """The gradient in a recurrent network's parameters, inputs and states."""

    W: Array
    U: Array
    b: Array
    inputs: Array
    initial: Array
    states: Array
    """The whole gradient in each state, including what flows back from later steps."""


class JacobianProduct(NamedTuple):
    """The product is exp(log_norm) * direction, and `direction` has spectral norm 1.

    A product that is zero has log_norm -inf and a direction of zeros.
    """

    direction: Array
    log_norm: float
    growth_rate: float
    """log_norm divided by the number of factors: above 0 gradients explode, below 0 they vanish."""


def rnn_forward(
    W: ArrayLike,
    U: ArrayLike,
    b: ArrayLike,
    inputs: ArrayLike,
    initial: ArrayLike | None = None,
    *,
    unit: str | Primitive = "tanh",
) -> RNNPass:
    """The states s_t = unit(W s_(t-1) + U x_t + b), from s_0 = `initial`, by default zero.

    `inputs` has shape (steps, features) or (steps, batch, features), and `initial` the shape of
    one step's states. Outputs are read from the states by any function, such as `mlp_forward`.

    >>> rnn_forward([[0.5]], [[1]], [0], [[1], [0], [0]], unit="identity").states.ravel()
    array([1.  , 0.5 , 0.25])
    """
    primitive = lookup(unit, SHAPE_KEEPING, "unit")
    recurrent, feeding = square_matrix(W, "W").copy(), nonempty(U, "U", ndim=2).copy()
    bias, x = real_array(b, "b"), nonempty(inputs, "inputs").copy()
    if x.ndim not in (2, 3):
        raise ValueError(f"inputs must have shape (steps, [batch,] features), not {x.shape}")
    size = len(recurrent)
    path = np.zeros((len(x) + 1, *x.shape[1:-1], size))
    with_shape(feeding, "U", (size, x.shape[-1]))
    with_shape(bias, "b", (size,))
    if initial is not None:
        path[0] = with_shape(initial, "initial", path.shape[1:])
    dtype = float_dtype(W, U, b, inputs, *([] if initial is None else [initial]))
    with np.errstate(all="ignore"):
        a = x @ feeding.T + bias
        for t in range(len(x)):
            a[t] += path[t] @ recurrent.T
            state = primitive.function(finite(a[t], f"the pre-activation at step {t + 1}"))
            with_shape(state, "the unit's output", a.shape[1:], finite=False)
            path[t + 1] = finite(state, f"the state at step {t + 1}")
    states = rounded(path[1:].copy(), dtype)
    return RNNPass(states, recurrent, feeding, x, path[:-1], a, primitive)


def rnn_backward(upstream: ArrayLike, forward: RNNPass) -> RNNGradient:
    """Back-propagation through time: the gradient of sum(upstream * states).

    `upstream[t]` is the loss's direct gradient in that state, so it is zero before the end for a
    loss of the last state alone. The parameters are shared, so their gradients add over the steps.
    A gradient that explodes past float64 raises `NonFiniteError`; see `jacobian_product`.

    >>> forward = rnn_forward([[0.5]], [[1]], [0], [[1], [0], [0]], unit="identity")
    >>> gradient = rnn_backward([[0], [0], [1]], forward)
    >>> gradient.W, gradient.inputs.ravel()
    (array([[1.]]), array([0.25, 0.5 , 1.  ]))
    """
    a = _preactivations(forward)
    in_states = with_shape(upstream, "upstream", a.shape).copy()
    deltas, carried = np.empty_like(a), np.zeros_like(a[0])
    with np.errstate(all="ignore"):
        for t in reversed(range(len(a))):
            in_states[t] += carried
            finite(in_states[t], f"the gradient at step {t + 1}")
            deltas[t] = forward.unit.vjp(in_states[t], a[t])
            carried = deltas[t] @ forward.W
        rows = deltas.reshape(-1, a.shape[-1])
        parts = (
            rows.T @ forward.previous.reshape(len(rows), -1),
            rows.T @ forward.inputs.reshape(len(rows), -1),
            rows.sum(axis=0),
            deltas @ forward.U,
            carried,
            in_states,
        )
    return RNNGradient(*(rounded(finite(p, "the gradient"), forward.states.dtype) for p in parts))


def rnn_step_jacobians(forward: RNNPass) -> Array:
    """∂s_t/∂s_(t-1) at every step, which for an elementwise unit is diag(unit'(a_t)) W.

    The shape is (steps, [batch,] units, units). Row i is the backward step of the upstream e_i.

    >>> rnn_step_jacobians(rnn_forward([[3]], [[1]], [0], [[-1], [1]], unit="relu")).ravel()
    array([0., 3.])
    """
    a = _preactivations(forward)
    basis, repeated = np.broadcast_arrays(np.eye(a.shape[-1]), a[..., None, :])
    with np.errstate(all="ignore"):
        jacobians = forward.unit.vjp(basis, repeated) @ forward.W
    return rounded(finite(jacobians, "a step Jacobian"), forward.states.dtype)


_NO_EXPONENT = -(2**60)  # stands for the exponent of zero


def jacobian_product(jacobians: Iterable[ArrayLike]) -> JacobianProduct:
    """J_T ... J_1 for matrices given in order of time, as a direction and the log of its norm.

    Each row of the running product has its own power of two, kept as an integer. Rescaling is
    exact, no length overflows or vanishes, and a row that falls behind by any factor can still
    recover. For T factors of width n, a row errs by about Tn roundings of the largest entry in that
    row of |J_T| ... |J_1|. The factors may be rectangular, and may come from a generator.

    >>> product = jacobian_product([[[2, 0], [0, 0.5]]] * 10_000)
    >>> round(product.log_norm, 3), round(product.growth_rate, 6), product.direction
    (6931.472, 0.693147, array([[1., 0.],
           [0., 0.]]))
    """
    if not np.iterable(jacobians):
        raise ValueError("jacobians must be a sequence of matrices")
    steps, samples = 0, {}
    with np.errstate(under="ignore"):
        for steps, factor in enumerate(jacobians, 1):
            name = f"jacobians[{steps - 1}]"
            J = nonempty(factor, name, ndim=2)
            dtype = np.asarray(factor).dtype
            samples[dtype] = np.empty(0, dtype)
            if steps == 1:
                rows, exponents = np.eye(J.shape[1]), np.zeros(J.shape[1], np.int64)
            if J.shape[1] != len(rows):
                raise ValueError(f"{name} has {J.shape[1]} columns, but follows {len(rows)} rows")
            weights, outer = _scale_rows(J, exponents)
            rows, exponents = _scale_rows(weights @ rows, outer[:, None])
        if not steps:
            raise ValueError("jacobians must hold at least one matrix")
        top, result_dtype = int(exponents.max()), float_dtype(*samples.values())
        if top == _NO_EXPONENT:
            return JacobianProduct(rounded(rows, result_dtype), -math.inf, -math.inf)
        scaled = np.ldexp(rows, _narrow(exponents - top)[:, None])
        norm = float(np.linalg.norm(scaled, 2))
        log_norm = (top + math.log2(norm)) * math.log(2)
        return JacobianProduct(rounded(scaled / norm, result_dtype), log_norm, log_norm / steps)


def _scale_rows(matrix: Array, powers: Array) -> tuple[Array, Array]:
    """Write matrix * 2^powers as rows whose largest entry is in [1/2, 1), and their exponents."""
    mantissas, own = np.frexp(matrix)
    zero = (matrix == 0) | (powers == _NO_EXPONENT)
    exponents = np.where(zero, _NO_EXPONENT, own + powers)
    largest = exponents.max(axis=1)
    return np.ldexp(mantissas * ~zero, _narrow(exponents - largest[:, None])), largest


def _narrow(exponents: Array) -> Array:
    """`ldexp` takes 32-bit exponents on some platforms; any below -1100 give zero alike."""
    narrow: Array = np.maximum(exponents, -1100).astype(np.int32)
    return narrow


def _preactivations(forward: RNNPass) -> Array:
    if not isinstance(forward, RNNPass):
        raise ValueError("forward must be the result of rnn_forward")
    return forward.preactivations
