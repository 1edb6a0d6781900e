"""Conditioning, derivatives by central differences, and the second-derivative test."""

from collections.abc import Callable
from enum import StrEnum
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    epsilon,
    float_dtype,
    nonempty,
    nonnegative,
    real_array,
    require_functions,
    rounded,
    square_matrix,
)
from reference.optimization._iterates import shaped
from reference.optimization._symmetric import balanced, exponents, unit_scaled

__all__ = [
    "CriticalPoint",
    "classify_critical_point",
    "condition_number",
    "directional_derivative",
    "finite_difference_gradient",
    "finite_difference_hessian",
    "finite_difference_jacobian",
]


def condition_number(A: ArrayLike) -> Array:
    """The largest singular value of A over the smallest: its condition number in the 2-norm.

    A may be rectangular, and is scaled by a power of two first. The relative error is about 1e-16
    times the result, so a singular matrix gives either infinity or a number above about 1e15.

    >>> float(condition_number([[1, 1000], [0, 2]]).round(1))
    500002.5
    """
    singular = np.linalg.svdvals(unit_scaled(nonempty(A, "A", ndim=2))[0])
    with np.errstate(over="ignore"):
        return rounded(singular[0] / singular[-1] if singular[-1] else np.inf, float_dtype(A))


class CriticalPoint(StrEnum):
    """What the second-derivative test concludes. A minimum or maximum is strict and local."""

    MINIMUM = "minimum"
    MAXIMUM = "maximum"
    SADDLE = "saddle"
    INCONCLUSIVE = "inconclusive"


def classify_critical_point(H: ArrayLike, *, tolerance: float | None = None) -> CriticalPoint:
    """The kind of a point with zero gradient and symmetric Hessian H (a number, in one variable).

    Eigenvalues of both signs make a saddle; otherwise a zero eigenvalue leaves the test
    inconclusive. By default the entries count as right to their dtype's precision, each on its own
    scale, so the units of the variables do not matter. If H is an estimate, pass its error as
    `tolerance`: eigenvalues of that magnitude or less then count as zero.

    >>> classify_critical_point([[2, 0], [0, -2]]).value
    'saddle'
    >>> classify_critical_point([[2, 0], [0, 3e-8]], tolerance=1e-6).value
    'inconclusive'
    """
    given = np.reshape(H, (1, 1)) if real_array(H, "H").ndim == 0 else H
    matrix, zero = balanced(given, "H").S, 0.0
    if tolerance is not None:
        matrix, exponent = unit_scaled(square_matrix(given, "H"))
        with np.errstate(over="ignore", under="ignore"):
            matrix = (matrix + matrix.T) / 2
            zero = np.ldexp(nonnegative(tolerance, "tolerance"), -exponent)
    eigenvalues = np.linalg.eigvalsh(matrix)
    solver_error = len(matrix) * np.finfo(np.float64).eps * np.abs(eigenvalues).max()
    entry_error = epsilon(float_dtype(H)) / 2 * np.abs(matrix).sum(axis=1).max()
    zero = max(zero, solver_error, entry_error)
    up, down = eigenvalues > zero, eigenvalues < -zero
    if up.any() and down.any():
        return CriticalPoint.SADDLE
    if up.all():
        return CriticalPoint.MINIMUM
    return CriticalPoint.MAXIMUM if down.all() else CriticalPoint.INCONCLUSIVE


def finite_difference_jacobian(
    f: Callable[[Array], ArrayLike], x: ArrayLike, *, scale: ArrayLike | None = None
) -> Array:
    """The derivatives of f at x by central differences, in an array of shape f(x).shape + x.shape.

    (f(x + h) - f(x - h)) / 2h errs by about (h/scale)² from truncation and eps scale/h from
    rounding, relative to |f|/scale. So h is eps^(1/3) scale, rounded down to a power of two, and
    about 10 digits remain in float64. f gets float64 arrays; eps is that of the dtype it returns.

    `scale` is the distance over which f changes markedly: a number, or one for each entry of x.
    It defaults to max(|x|, 1). Set it for sin at 1e6 (to 1) or for log at 1e-9 (to 1e-9).

    >>> finite_difference_jacobian(lambda x: [x[0] * x[1], x[0] ** 2], [2, 3])
    array([[3., 2.],
           [4., 0.]])
    """
    return _Probe(f, x, scale).jacobian()


def finite_difference_gradient(
    f: Callable[[Array], ArrayLike], x: ArrayLike, *, scale: ArrayLike | None = None
) -> Array:
    """The gradient of a scalar f, in the shape of x. See `finite_difference_jacobian` for the step.

    >>> finite_difference_gradient(lambda x: x @ x, [1, -2])
    array([ 2., -4.])
    """
    return _Probe(f, x, scale, scalar=True).jacobian()


def finite_difference_hessian(
    f: Callable[[Array], ArrayLike], x: ArrayLike, *, scale: ArrayLike | None = None
) -> Array:
    """The Hessian of a scalar f by central differences, exactly symmetric, of shape x.shape twice.

    Rounding adds eps (scale/h)² here, so h is eps^(1/4) scale, and about 7 digits remain in
    float64. It takes 2n² + 1 evaluations. `scale` is as in `finite_difference_jacobian`.

    >>> finite_difference_hessian(lambda x: x[0] ** 2 * x[1], [1, 2])
    array([[4., 2.],
           [2., 0.]])
    """
    probe = _Probe(f, x, scale, scalar=True)
    h = probe.steps(1 / 4)
    moves, H = np.diag(h), np.empty((len(h), len(h)))
    with np.errstate(over="ignore", under="ignore"):
        for i, move in enumerate(moves):
            bend = (probe.at(move) - probe.value) + (probe.at(-move) - probe.value)
            H[i, i] = bend / h[i] / h[i]
        for i, j in combinations(range(len(h)), 2):
            ahead = probe.at(moves[i] + moves[j]) - probe.at(moves[i] - moves[j])
            behind = probe.at(moves[j] - moves[i]) - probe.at(-moves[i] - moves[j])
            H[i, j] = H[j, i] = (ahead - behind) / (2 * h[i]) / (2 * h[j])
    return rounded(H.reshape(probe.x.shape * 2), probe.dtype)


def directional_derivative(
    f: Callable[[Array], ArrayLike], x: ArrayLike, u: ArrayLike, *, scale: ArrayLike | None = None
) -> Array:
    """d/da f(x + a u) at a = 0, from one central difference. For scalar f it is u'g.

    u is not normalized, so the result is linear in it. No entry of x moves by more than its step
    in `finite_difference_jacobian`.

    >>> float(directional_derivative(lambda x: x @ x, [1, 2], [3, 4]))
    22.0
    """
    probe = _Probe(f, x, scale)
    u = shaped(u, "u", probe.x).ravel()
    shift = (exponents(u) - exponents(probe.steps(1 / 3))).max() + 1
    with np.errstate(over="ignore", under="ignore"):
        move = np.ldexp(u, -shift)
        return rounded(np.ldexp(probe.at(move) - probe.at(-move), shift - 1), probe.dtype)


class _Probe:
    """A function and a point, with checked evaluations nearby."""

    def __init__(
        self,
        f: Callable[[Array], ArrayLike],
        x: ArrayLike,
        scale: ArrayLike | None,
        scalar: bool = False,
    ) -> None:
        require_functions(f=f)
        self.f, self.x, self.dtype = f, nonempty(x, "x"), float_dtype(x)
        self.scale = np.maximum(np.abs(self.x), 1) if scale is None else real_array(scale, "scale")
        if self.scale.shape not in ((), self.x.shape) or (self.scale <= 0).any():
            raise ValueError("scale must be a positive number, or one for each entry of x")
        first = f(self.x.copy())
        value = real_array(first, "f(x)").copy()
        if scalar and value.size != 1:
            raise ValueError(f"f(x) must be one number, but has shape {value.shape}")
        self.returned_shape, self.value = value.shape, value.reshape(()) if scalar else value
        self.eps = max(epsilon(float_dtype(first)), epsilon(self.x.dtype))

    def steps(self, power: float) -> Array:
        """For each entry of x, a power of two that it can move by in both directions."""
        with np.errstate(over="ignore", under="ignore"):
            h = np.ldexp(0.5, exponents(self.eps**power * self.scale))
            moved = np.abs(self.x) + h
            if not np.isfinite(moved).all():
                raise ValueError("x is too close to the largest float to take a difference")
            if (h < np.spacing(moved)).any():
                raise ValueError("scale is too small for x: the step is lost in rounding")
        return np.broadcast_to(h, self.x.shape).ravel()

    def at(self, move: Array) -> Array:
        with np.errstate(all="ignore"):
            value = real_array(self.f(self.x + move.reshape(self.x.shape)), "f", finite=False)
        if value.shape != self.returned_shape:
            raise ValueError(f"f has shape {self.returned_shape} at x, but {value.shape} near it")
        if not np.isfinite(value).all():
            raise ValueError("f must be finite near x; pass a smaller scale")
        return value.reshape(self.value.shape).copy()  # f may reuse its output buffer

    def jacobian(self) -> Array:
        x, columns = self.x.ravel(), []
        with np.errstate(over="ignore", under="ignore"):
            for i, h in enumerate(self.steps(1 / 3)):
                move = np.zeros_like(x)
                move[i] = h
                width = (x[i] + h) - (x[i] - h)  # not 2h, when a sum crosses a power of two
                columns.append((self.at(move) - self.at(-move)) / width)
        return rounded(np.stack(columns, -1).reshape(self.value.shape + self.x.shape), self.dtype)
