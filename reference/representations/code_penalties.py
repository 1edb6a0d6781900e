"""Penalties on the code of an auto-encoder. The others are `l1_penalty` and, for sigmoid units
held near a target, `binary_cross_entropy` of their pre-activations."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, positive, real_array, rounded
from reference.networks._primitives import UNITS, finite
from reference.networks.perceptrons import ForwardPass, Layer, mlp_forward
from reference.operations._rows import upstream_for
from reference.operations.activations import sigmoid_vjp, tanh_vjp
from reference.operations.norms import l2_norm

__all__ = ["contractive_penalty", "student_t_penalty", "student_t_penalty_vjp"]

_FLAT_BEYOND = 1000
"""Past this, the second derivative of every unit is below the least float."""


def _gelu_tanh_curvature(a: Array) -> Array:
    """The unit is a sigmoid(z), where z is a cubic in a."""
    c, k = 2 * np.sqrt(2 / np.pi), 0.044715
    z, slope, bend = c * (a + k * a**3), c * (1 + 3 * k * a**2), 6 * c * k * a
    return sigmoid_vjp(2 * slope + a * (bend - slope**2 * np.tanh(z / 2)), z)


# Second derivatives. That of a piecewise linear unit is zero almost everywhere.
_CURVATURE: dict[object, Callable[[Array], Array]] = {
    **dict.fromkeys(("identity", "relu", "hard_tanh", "absolute"), np.zeros_like),
    "sigmoid": lambda a: sigmoid_vjp(-np.tanh(a / 2), a),
    "log_sigmoid": lambda a: sigmoid_vjp(-1, a),
    "softplus": lambda a: sigmoid_vjp(1, a),
    "tanh": lambda a: tanh_vjp(-2 * np.tanh(a), a),
    "silu": lambda a: sigmoid_vjp(2 - a * np.tanh(a / 2), a),
    "gelu": lambda a: (2 - a**2) * np.exp(-(a**2) / 2) / np.sqrt(2 * np.pi),
    "gelu_tanh": _gelu_tanh_curvature,
}


def student_t_penalty(h: ArrayLike, alpha: float = 1.0) -> Array:
    """log(1 + α²h²), entry by entry: up to a constant, -log of the Cauchy density at αh.

    Beyond |αh| = 1 it is 2 log|αh| + log1p(1/(αh)²), so the square neither overflows nor swamps 1.

    >>> student_t_penalty([1e-20, 1, 1e200])
    array([1.00000000e-40, 6.93147181e-01, 9.21034037e+02])
    """
    code, alpha = real_array(h, "h"), positive(alpha, "alpha")
    with np.errstate(all="ignore"):
        z = np.abs(alpha * code)
        log_z = np.where(np.isinf(z), np.log(alpha) + np.log(np.abs(code)), np.log(z))
        penalty = 2 * np.maximum(log_z, 0) + np.log1p(np.minimum(z, 1 / z) ** 2)
    return rounded(penalty, float_dtype(h))


def student_t_penalty_vjp(upstream: ArrayLike, h: ArrayLike, alpha: float = 1.0) -> Array:
    """upstream · 2α²h / (1 + α²h²). Beyond |αh| = 1 the fraction is divided through by α²h².

    >>> student_t_penalty_vjp([1, 1], [1, 1e200])
    array([1.e+000, 2.e-200])
    """
    code, alpha = real_array(h, "h"), positive(alpha, "alpha")
    w = upstream_for(upstream, code.shape)
    with np.errstate(all="ignore"):
        z = alpha * code
        slope = np.where(np.abs(z) > 1, 2 / (1 + z**-2) / code, 2 * z / (1 + z**2) * alpha)
        return rounded(w * slope, float_dtype(upstream, h))


def contractive_penalty(encoder: Sequence[Layer], X: ArrayLike) -> Array:
    """The squared Frobenius norm of the Jacobian ∂h/∂x, at each row x of X.

    The encoder may have any depth. Its units must be named elementwise ones.

    >>> contractive_penalty([Layer([[3], [4]], [0], "relu")], [[1, 1], [-1, -1]])
    array([25.,  0.])
    """
    forward = mlp_forward(encoder, X)
    return rounded(_squared_jacobians(*_weights_and_slopes(forward))[0], forward.output.dtype)


@np.errstate(all="ignore")
def contraction(forward: ForwardPass) -> tuple[Array, list[Array], list[Array]]:
    """Each example's penalty, and the partial derivatives of their sum in each layer's weights
    and pre-activations."""
    penalties, to_weights, to_slopes = _squared_jacobians(*_weights_and_slopes(forward))
    to_preactivations = [
        upstream * _CURVATURE[layer.unit](np.clip(a, -_FLAT_BEYOND, _FLAT_BEYOND))
        for layer, upstream, a in zip(
            forward.layers, to_slopes, forward.preactivations, strict=True
        )
    ]
    return penalties, to_weights, to_preactivations


def _weights_and_slopes(forward: ForwardPass) -> tuple[list[Array], list[Array]]:
    slopes = []
    for layer, a in zip(forward.layers, forward.preactivations, strict=True):
        if layer.unit not in _CURVATURE:
            raise ValueError(
                f"a contractive encoder needs units among {list(_CURVATURE)}, not {layer.unit!r}"
            )
        slopes.append(UNITS[str(layer.unit)].vjp(np.ones_like(a), a))
    return [layer.weights.astype(np.float64) for layer in forward.layers], slopes


@np.errstate(all="ignore")
def _squared_jacobians(
    weights: list[Array], slopes: list[Array]
) -> tuple[Array, list[Array], list[Array]]:
    """norm(W₁D₁W₂D₂...)² for each example, whose slopes are on the diagonals of the D's, and the
    gradient of the sum in the weights and the slopes."""
    if len(weights) == 1:  # Σ (D_i norm(W_i))² needs no Jacobian
        (W,), (D,) = weights, slopes
        lengths = finite(l2_norm(W.T), "the norm of a unit's weights")
        steepness = D * lengths
        return np.sum(steepness**2, axis=1), [2 * W * np.sum(D**2, 0)], [2 * steepness * lengths]
    penalties = np.empty(len(slopes[0]))
    to_weights, to_slopes = ([np.zeros_like(a) for a in arrays] for arrays in (weights, slopes))
    for row in range(len(penalties)):  # one Jacobian at a time bounds the memory
        factors = [W * D[row] for W, D in zip(weights, slopes, strict=True)]
        products = list(accumulate(factors, np.matmul))
        jacobian = finite(products[-1], "the encoder's Jacobian")
        penalties[row], upstream = np.vdot(jacobian, jacobian), 2 * jacobian
        for index in reversed(range(len(factors))):
            to_factor = products[index - 1].T @ upstream if index else upstream
            to_weights[index] += to_factor * slopes[index][row]
            to_slopes[index][row] = np.sum(to_factor * weights[index], axis=0)
            if index:
                upstream = upstream @ factors[index].T
    return penalties, to_weights, to_slopes
