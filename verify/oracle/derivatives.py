"""Two gradients of a formula that owe nothing to `reference`: autograd and finite differences."""

import math
from collections.abc import Callable
from typing import Any

import autograd
import autograd.numpy as anp
import mpmath
import numpy as np
from autograd.extend import defvjp, primitive
from numpy.typing import NDArray

from verify.oracle.arithmetics import FLOATS, Floats
from verify.oracle.precise import MPMATH

_erfc = primitive(FLOATS.erfc)
defvjp(_erfc, lambda _, x: lambda w: -2 / math.sqrt(math.pi) * anp.exp(-x * x) * w)


class _Traced(Floats):
    def erfc(self, x: Any) -> Any:
        return _erfc(x)


AUTOGRAD = _Traced(anp)


def autograd_gradient(formula: Callable[..., Any], x: Any) -> NDArray[np.float64]:
    """The gradient of the sum of `formula(m, x)`, in float64."""
    gradient = autograd.grad(lambda x: anp.sum(formula(AUTOGRAD, x)))
    with np.errstate(all="ignore"):
        return np.asarray(gradient(np.asarray(x, np.float64)))


def difference_gradient(formula: Callable[..., Any], x: Any) -> NDArray[np.float64]:
    """The gradient of the sum of `formula(m, x)`, by central differences in mpmath.

    With 80 digits and a step of 1e-25, truncation adds about 1e-50 |f'''| and rounding about
    1e-55 |f|, so at moderate inputs the result is right to float64's last digit.
    """
    gradient = np.empty(np.shape(x))
    with mpmath.workdps(80):
        point, step = MPMATH.array(x), mpmath.mpf(10) ** -25
        for index in np.ndindex(gradient.shape):
            above, below = point.copy(), point.copy()
            above[index] += step
            below[index] -= step
            rise = np.sum(formula(MPMATH, above)) - np.sum(formula(MPMATH, below))
            gradient[index] = rise / (2 * step)
    return gradient
