"""Projections onto convex sets, and quadratics under equality constraints."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    float_dtype,
    nonempty,
    nonnegative,
    positive,
    real_array,
    rounded,
    square_matrix,
)
from reference._dyadic import Dyadic
from reference.operations.norms import l2_norm
from reference.optimization._symmetric import (
    WELL_CONDITIONED,
    Balanced,
    balanced,
    balanced_from,
    exponents,
    fitted_scales,
    roundoff_of,
    unit_scaled,
    vector_for,
)
from reference.optimization.directions import steepest_direction
from reference.optimization.second_order import IndefiniteCurvatureError, SingularCurvatureError

__all__ = [
    "ConstrainedMinimum",
    "constrained_quadratic_minimum",
    "project_ball",
    "project_box",
    "project_simplex",
]


def project_box(x: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Array:
    """The nearest point with lower ≤ x ≤ upper. The bounds broadcast to x, and may be infinite.

    >>> project_box([-1, 0.5, 7], 0, [1, 1, float("inf")])
    array([0. , 0.5, 7. ])
    """
    point = nonempty(x, "x")
    lower, upper = _broadcast(lower, "lower", point), _broadcast(upper, "upper", point)
    if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        raise ValueError("lower and upper must not be NaN, and must leave a point between them")
    return rounded(np.clip(point, lower, upper), float_dtype(x))


def project_ball(x: ArrayLike, radius: float = 1.0, center: ArrayLike = 0.0) -> Array:
    """The nearest point within `radius` of `center`, by the Euclidean norm over all entries.

    >>> project_ball([4, 5], 2.5, center=[1, 1])
    array([2.5, 3. ])
    """
    point, radius = nonempty(x, "x"), nonnegative(radius, "radius")
    center = _broadcast(real_array(center, "center"), "center", point)
    with np.errstate(over="ignore", under="ignore"):
        offset = point - center
        if not np.isfinite(offset).all():
            offset = point / 2 - center / 2  # far outside, where only the direction matters
        elif l2_norm(offset.ravel()) <= radius:
            return rounded(point.copy(), float_dtype(x))
        return rounded(center - radius * steepest_direction(offset), float_dtype(x))


def project_simplex(x: ArrayLike, total: float = 1.0) -> Array:
    """The nearest point with non-negative entries that sum to `total`, along the last axis.

    It is max(x - t, 0) for the one t that gives this sum. The largest entry is subtracted first,
    so a large common offset costs no accuracy.

    >>> project_simplex([1.0, 0.5, -3.0])
    array([0.75, 0.25, 0.  ])
    """
    point, total = nonempty(x, "x"), positive(total, "total")
    if point.ndim == 0:
        raise ValueError("x must have at least one axis")
    with np.errstate(over="ignore", under="ignore"):
        # An entry more than `total` below the largest ends at zero, however low it is.
        gaps = np.maximum((point - point.max(axis=-1, keepdims=True)) / total, -1)
        descending = np.sort(gaps)[..., ::-1]
        means = (descending.cumsum(axis=-1) - 1) / np.arange(1, point.shape[-1] + 1)
        gaps = gaps - means.max(axis=-1, keepdims=True)
        # Each kept entry repeats the threshold's rounding error; one Newton step removes it.
        kept = gaps > 0
        excess = (gaps * kept).sum(axis=-1, keepdims=True) - 1
        gaps = gaps - excess / kept.sum(axis=-1, keepdims=True)
        return rounded(total * np.where(kept, np.maximum(gaps, 0), 0), float_dtype(x))


def _broadcast(value: ArrayLike, name: str, x: Array) -> Array:
    array = real_array(value, name, finite=False)
    try:
        return np.broadcast_to(array, x.shape)
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}, but x has shape {x.shape}") from None


class ConstrainedMinimum(NamedTuple):
    """The minimizer, and the λ that makes f + λ'(Ax - b) stationary there."""

    x: Array
    multipliers: Array


def constrained_quadratic_minimum(
    H: ArrayLike, g: ArrayLike, A: ArrayLike, b: ArrayLike
) -> ConstrainedMinimum:
    """Minimize f(x) = g'x + x'Hx/2 subject to Ax = b, by solving Hx + A'λ = -g and Ax = b.

    The rows of A must be independent. H need only be positive definite on the null space of A,
    which holds exactly when that system has len(x) positive and len(b) negative eigenvalues.
    Otherwise this raises `IndefiniteCurvatureError` or `SingularCurvatureError`. Rows that are
    nearly dependent are made orthonormal first, so their condition number is not squared. The
    solution is refined with exact residuals, so each entry is right however small it is.

    >>> constrained_quadratic_minimum([[1, 0], [0, 1]], [0, 0], [[1, 1]], [2])
    ConstrainedMinimum(x=array([1., 1.]), multipliers=array([-1.]))
    """
    dtype, roundoff = float_dtype(H, g, A, b), roundoff_of(H, A)
    own_units = balanced(H, "H").scales
    H, A = square_matrix(H, "H"), nonempty(A, "A", ndim=2)
    g, b = vector_for(H, "H", g, "g"), vector_for(A, "A", b, "b")
    if A.shape[1] != len(H):
        raise ValueError(f"A has {A.shape[1]} columns, but H has {len(H)}")
    if not A.any(axis=1).all():
        raise ValueError("A must have independent rows, but one is zero")
    with np.errstate(under="ignore"):
        H = H + (H.T / 2 - H / 2)
    forms = []
    for form in chain.from_iterable(
        _forms(H, A, units, roundoff) for units in _units(H, A, own_units)
    ):
        forms.append(form)
        if form.condition < WELL_CONDITIONED:
            break
    best = min(forms, key=lambda form: form.condition)
    solvable = best.condition < np.inf
    if not solvable and all(form.R is None for form in forms):
        raise ValueError("A must have independent rows")
    witnesses = [best] if solvable else [form for form in forms if form.R is None]
    if any((form.system.signs < 0).sum() > len(A) for form in witnesses):
        raise IndefiniteCurvatureError("H curves downward along Ax = b, so there is no minimum")
    if not solvable:
        raise SingularCurvatureError("H is flat along Ax = b, so there is no unique minimum")
    x, multipliers = np.split(_refined(best, _system(H, A), np.concatenate([-g, b])), [len(H)])
    return ConstrainedMinimum(rounded(x + 0.0, dtype), rounded(multipliers + 0.0, dtype))


class _Form(NamedTuple):
    """One way to write the optimality conditions, and how much it magnifies rounding errors.

    With R, the constraints were scaled by 2^-row_scales and then multiplied by the inverse of R'.
    """

    system: Balanced
    condition: float
    row_scales: Array
    R: Array | None = None

    @property
    def scales(self) -> Array:
        """Of the variables and the constraints as they were given."""
        return np.concatenate([self.system.scales[: -len(self.row_scales)], self.row_scales])

    def solve(self, right: Array) -> Array:
        """Of the conditions as given, with each row and unknown scaled by `scales`."""
        if self.R is None:
            return np.linalg.solve(self.system.S, right)
        n = len(right) - len(self.R)
        targets = np.concatenate([right[:n], np.linalg.solve(self.R.T, right[n:])])
        solution = np.linalg.solve(self.system.S, targets)
        return np.concatenate([solution[:n], np.linalg.solve(self.R, solution[n:])])


@np.errstate(under="ignore")
def _refined(form: _Form, system: Array, right: Array) -> Array:
    """Solves until the corrections no longer reach the last digit of any entry.

    One solve is accurate only beside the largest scaled entry, and scales that suit the matrix
    need not suit the solution.
    """
    scales, matrix, residual = form.scales, Dyadic.of(system), Dyadic.of(right)
    x, sizes = Dyadic.of(np.zeros_like(right)), [np.inf] * 3
    while residual.integers.any():
        scaled = residual.scaled(-scales)
        shift = int(scaled.magnitudes().max())
        correction, exponent = unit_scaled(form.solve(scaled.floats(-shift)))
        if (size := exponent + shift) >= sizes[-3]:  # too ill conditioned to gain more
            break
        step = Dyadic.fixed(correction, 60).scaled(size - scales)
        x, residual, sizes = x + step, residual - matrix @ step, [*sizes, size]
        if (size - scales <= np.maximum(x.magnitudes() - 54, -1080)).all():
            break
    return x.floats()


def _system(H: Array, A: Array) -> Array:
    return np.block([[H, A.T], [A, np.zeros((len(A), len(A)))]])


def _units(H: Array, A: Array, own_units: Array) -> Iterator[Array]:
    """Exponents to scale the variables by. No one choice serves: common units can hide part of H,
    those that balance H can make the rows of A look alike, and a fit is misled by tiny entries."""
    yield np.full(len(H), unit_scaled(H)[1] // 2)
    yield own_units
    yield fitted_scales(_system(H, A))[: len(H)]


def _forms(H: Array, A: Array, units: Array, roundoff: float) -> Iterator[_Form]:
    """The conditions as given, which square the condition number of A; then, if the rows of A are
    independent in these units, with those rows made orthonormal, which does not."""
    row_scales = (exponents(A) - units).max(axis=1)
    as_given = balanced_from(_system(H, A), np.concatenate([units, row_scales]))
    as_given = replace(as_given, roundoff=roundoff)
    yield _Form(as_given, as_given.condition, as_given.scales[len(H) :])
    limit = 1 / ((len(H) + len(A)) * np.finfo(np.float64).eps)
    with np.errstate(over="ignore", under="ignore"):
        Q, R = np.linalg.qr(np.ldexp(A, -units - row_scales[:, None]).T)
        if len(A) > len(H) or (dependence := float(np.linalg.cond(R))) > min(limit, 1 / roundoff):
            return
        curvature = np.ldexp(H, -units - units[:, None])
    if not np.isfinite(curvature).all():
        return
    # Q is right only normwise: balancing it again would magnify its rounding into curvature.
    orthonormal = Balanced(
        _system(curvature, Q.T), np.concatenate([units, 0 * row_scales]), roundoff
    )
    condition = orthonormal.condition * dependence
    yield _Form(orthonormal, condition if condition < limit else np.inf, row_scales, R)
