"""Optimizer steps that use curvature. Here x and g are vectors."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, nonnegative, positive, real_array, rounded
from reference.optimization._iterates import NonFiniteCurvatureError, moved, point_and_gradient
from reference.optimization._symmetric import balanced, roundoff_of, unit_scaled, vector_for

__all__ = [
    "IndefiniteCurvatureError",
    "SingularCurvatureError",
    "coordinate_sweep",
    "exact_step_size",
    "natural_gradient_step",
    "newton_update",
]

_Curvature: TypeAlias = ArrayLike | Callable[[Array], ArrayLike]


class IndefiniteCurvatureError(ValueError):
    """A Hessian or Fisher matrix has a negative eigenvalue, so its model has no minimum."""


class SingularCurvatureError(ValueError):
    """A Hessian or Fisher matrix has a zero eigenvalue, so its model has no unique minimum."""


def newton_update(
    x: ArrayLike, g: ArrayLike, hessian: _Curvature, *, step_size: float = 1.0, damping: float = 0.0
) -> Array:
    """One step of Newton's method for a minimum: x - step_size (H + damping I)^-1 g.

    `hessian` is H, or a function of x that gives it. Unless H + damping I is positive definite,
    this raises `IndefiniteCurvatureError` or `SingularCurvatureError`, which `minimize` turns into
    its reason for stopping. To step toward a saddle on purpose, use `newton_step`.

    >>> newton_update([1, 2], [2, 8], [[2, 0], [0, 4]])
    array([0., 0.])
    """
    return _preconditioned(x, g, hessian, "hessian", step_size, damping)


def natural_gradient_step(
    x: ArrayLike, g: ArrayLike, fisher: _Curvature, step_size: float, *, damping: float = 0.0
) -> Array:
    """One natural gradient step: x - step_size (F + damping I)^-1 g.

    `fisher` is the Fisher matrix F, or a function of x that gives it. The errors are those of
    `newton_update`. Damping gives up the invariance under reparametrization.

    >>> natural_gradient_step([0.5], [1.0], lambda p: [1 / (p * (1 - p))], 0.5)
    array([0.375])
    """
    return _preconditioned(x, g, fisher, "fisher", step_size, damping)


def exact_step_size(H: ArrayLike, g: ArrayLike) -> Array:
    """The eps that minimizes a quadratic with Hessian H along -g, which is g'g / g'Hg.

    Raises `IndefiniteCurvatureError` if g'Hg < 0 and `SingularCurvatureError` if it is 0. The
    terms are scaled by powers of two, so that the products neither overflow nor vanish.

    >>> float(exact_step_size([[1, 0], [0, 3]], [1e200, 1e200]))
    0.5
    """
    dtype = float_dtype(H, g)
    curvature = balanced(H, "H")
    g = vector_for(curvature.S, "H", g, "g")
    if not g.any():
        raise ValueError("g must not be zero: there is no line to search")
    shift = (np.frexp(g)[1] + curvature.scales)[g != 0].max()
    unit, exponent = unit_scaled(g)
    with np.errstate(over="ignore", under="ignore"):
        weighted = np.ldexp(g, curvature.scales - shift)
        along = weighted @ curvature.S @ weighted
        _require_positive(np.sign(along), "H along g")
        return rounded(np.ldexp(unit @ unit / along, 2 * (exponent - shift)), dtype)


def coordinate_sweep(
    x: ArrayLike, g: ArrayLike, hessian: _Curvature, blocks: Iterable[ArrayLike] | None = None
) -> Array:
    """Minimize the quadratic model at x exactly over each block of coordinates in turn.

    A block is an index or a list of indices; by default each coordinate is one. On a quadratic this
    is coordinate descent (Gauss-Seidel). `hessian` and the errors are as in `newton_update`, but
    only the diagonal blocks need be positive definite.

    >>> coordinate_sweep([1, 1], [3, 3], [[2, 1], [1, 2]])
    array([-0.5 ,  0.25])
    >>> coordinate_sweep([1, 1], [3, 3], [[2, 1], [1, 2]], blocks=[[0, 1]])
    array([0., 0.])
    """
    x, g, dtype = point_and_gradient(x, g)
    H, roundoff = _symmetric_at(hessian, "hessian", rounded(x, dtype))
    change = np.zeros_like(x)
    for index in _index_sets(range(len(x)) if blocks is None else blocks, len(x)):
        with np.errstate(all="ignore"):
            slope = g[index] + H[index] @ change
            if not np.isfinite(slope).all():
                return rounded(np.full_like(x, np.inf), dtype)
            name = f"hessian on coordinates {index.tolist()}"
            change[index] -= _solve_definite(H[np.ix_(index, index)], name, slope, roundoff)
    return moved(x, change, -1.0, dtype)


def _index_sets(blocks: Iterable[ArrayLike], size: int) -> list[Array]:
    sets = [_indices(block, size) for block in blocks] if np.iterable(blocks) else []
    if not sets:
        raise ValueError(f"blocks must be a list of at least one block, not {blocks!r}")
    return sets


def _indices(block: ArrayLike, size: int) -> Array:
    index = np.atleast_1d(block)
    valid = index.ndim == 1 and index.dtype.kind in "iu" and ((index >= 0) & (index < size)).all()
    if not valid or not 0 < len(index) == len(np.unique(index)):
        raise ValueError(f"blocks must hold distinct indices from 0 to {size - 1}, not {block!r}")
    return index


def _preconditioned(
    x: ArrayLike, g: ArrayLike, curvature: _Curvature, name: str, step_size: float, damping: float
) -> Array:
    x, g, dtype = point_and_gradient(x, g)
    step_size, damping = positive(step_size, "step_size"), nonnegative(damping, "damping")
    matrix, roundoff = _symmetric_at(curvature, name, rounded(x, dtype))
    with np.errstate(over="ignore", under="ignore"):
        if np.isinf(matrix.diagonal() + damping).any():
            matrix, damping, g = matrix / 2, damping / 2, g / 2
    matrix = matrix + damping * np.eye(len(x))
    roundoff *= not damping  # damping is the remedy for a doubtful matrix, so it is trusted
    return moved(x, _solve_definite(matrix, name, g, roundoff), step_size, dtype)


def _symmetric_at(curvature: _Curvature, name: str, x: Array) -> tuple[Array, float]:
    given = curvature(x) if callable(curvature) else curvature
    matrix = real_array(given, name, finite=False)
    if not np.isfinite(matrix).all():
        raise NonFiniteCurvatureError(f"{name} must be finite, but holds NaN or infinity")
    vector_for(balanced(given, name).S, name, x, "x")
    with np.errstate(under="ignore"):
        return matrix + (matrix.T / 2 - matrix / 2), roundoff_of(given)


def _solve_definite(matrix: Array, name: str, g: Array, roundoff: float) -> Array:
    curvature = replace(balanced(matrix, name), roundoff=roundoff)
    _require_positive(curvature.signs.min(), name)
    return curvature.solve(g)


def _require_positive(least_sign: float, name: str) -> None:
    if least_sign < 0:
        raise IndefiniteCurvatureError(f"{name} has negative curvature, so there is no minimum")
    if least_sign == 0:
        raise SingularCurvatureError(f"{name} is singular, so there is no unique minimum")
