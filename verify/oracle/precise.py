"""mpmath at high precision: the suite's check of `reference`."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np
from numpy.typing import NDArray

from verify.oracle.arithmetics import FUNCTIONS, Objects


class _Mpmath(Objects):
    def solve(self, A: Any, b: Any) -> Any:
        solution = mpmath.lu_solve(mpmath.matrix(A.tolist()), mpmath.matrix(b.tolist()))
        return np.array(list(solution), object)

    def singular_values(self, A: Any) -> Any:
        return np.array(list(mpmath.svd_r(mpmath.matrix(A.tolist()), compute_uv=False)), object)


MPMATH = _Mpmath(
    mpmath.mpf, lambda: +mpmath.pi, {name: getattr(mpmath, name, abs) for name in FUNCTIONS}
)


def precisely(formula: Callable[..., Any], *args: Any, digits: int = 60) -> NDArray[np.float64]:
    """`formula(m, *args)` in mpmath, rounded to float64.

    A fixed precision is only as good as the caller's argument that it suffices: `digits` must
    exceed 17 by the number of digits that the formula can cancel at these inputs.
    """
    with mpmath.workdps(digits):
        return to_floats(formula(MPMATH, *map(MPMATH.array, args)))


def to_fractions(values: Any) -> Any:
    """Floats as an array of exact rationals."""
    return np.asarray(np.frompyfunc(Fraction, 1, 1)(values), object)


def to_floats(values: Any) -> NDArray[np.float64]:
    """mpmath, SymPy or rational numbers, alone or in a matrix or array, rounded to float64."""
    nested = values.tolist() if hasattr(values, "tolist") else values
    return np.asarray(np.asarray(nested, object), np.float64)
