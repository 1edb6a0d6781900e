"""Where the first- and second-order models of a function point."""

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, nonempty, rounded
from reference.optimization._symmetric import balanced, unit_scaled, vector_for

__all__ = ["newton_step", "steepest_direction"]


def steepest_direction(g: ArrayLike) -> Array:
    """The unit vector -g / norm(g), along which a function with gradient g falls fastest.

    The norm runs over all entries, whatever the shape. g is first scaled by a power of two, so
    its squares neither overflow nor vanish. At g = 0 no direction is steepest: that is an error.

    >>> steepest_direction([3e300, -4e300])
    array([-0.6,  0.8])
    """
    dtype = float_dtype(g)
    g, _ = unit_scaled(nonempty(g, "g"))
    if not g.any():
        raise ValueError("g must not be zero: every direction is flat at a critical point")
    with np.errstate(under="ignore"):
        return rounded(0.0 - g / np.sqrt(np.sum(g * g)), dtype)


def newton_step(H: ArrayLike, g: ArrayLike) -> Array:
    """The step d = -H^-1 g to the stationary point of the model g'd + d'Hd/2.

    H must be symmetric and invertible. It may be indefinite, and then the step leads to a saddle
    of the model; `newton_update` refuses such a step.

    Rows and columns are balanced by powers of two before the solve, so the magnitudes of the
    entries and the units of the variables do not matter. H counts as singular when the balanced
    matrix has a condition number above 2^52 / n, or is within its dtype's rounding of a singular
    one. An asymmetry in the last half of the dtype's digits is averaged away.

    >>> newton_step([[2, 0], [0, -2]], [2, -4])
    array([-1., -2.])
    >>> newton_step([[1e300, 0], [0, 1e-300]], [1e300, 1e-300])
    array([-1., -1.])
    """
    dtype = float_dtype(H, g)
    curvature = balanced(H, "H")
    g = vector_for(curvature.S, "H", g, "g")
    if not curvature.signs.all():
        raise ValueError("H is singular to working precision, so there is no Newton step")
    return rounded(0.0 - curvature.solve(g), dtype)
