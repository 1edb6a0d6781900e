"""Whether independent draws could have come from a known finite distribution."""

import mpmath
import numpy as np
from numpy.typing import ArrayLike

LEAST_EXPECTED = 100
"""With fewer draws expected in a cell, the chi-squared law is too rough far out in its tail."""


def pearson_p_value(counts: ArrayLike, chances: ArrayLike) -> float:
    """Pearson's test. It is calibrated: for a right sampler, the result is close to uniform."""
    seen, p = np.ravel(counts), np.ravel(chances)
    if seen[p == 0].any():
        return 0.0
    seen, expected = seen[p > 0], seen.sum() * p[p > 0]
    if expected.min() < LEAST_EXPECTED or len(seen) < 2:
        raise ValueError(f"the test needs two cells or more, each expecting {LEAST_EXPECTED} draws")
    statistic = ((seen - expected) ** 2 / expected).sum()
    return float(mpmath.gammainc((len(seen) - 1) / 2, statistic / 2, regularized=True))


def chernoff_p_value(counts: ArrayLike, chances: ArrayLike) -> float:
    """A cautious test for cells of any size: a right sampler gives at most α with chance ≤ α.

    A cell's frequency f lies as far to one side of its chance p with probability at most
    exp(-draws KL(f, p)), by Chernoff's bound. The union is over both sides of every cell.
    """
    seen, p = np.ravel(counts), np.ravel(chances)
    draws, exponent = seen.sum(), np.zeros(len(p))
    with np.errstate(all="ignore"):
        for side, chance in ((seen, p), (draws - seen, 1 - p)):
            exponent += np.where(side > 0, side * np.log(side / draws / chance), 0)
    return float(np.minimum(1, 2 * len(p) * np.exp(-exponent.max())))
