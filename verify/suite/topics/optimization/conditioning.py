"""The range of floats, and condition numbers against mpmath."""

import mpmath
import numpy as np
from hypothesis import strategies as st

import reference
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import conditioned, seeds
from verify.suite.landscapes import symmetric

_conditions = st.floats(1, 1000)


def _allowed(condition: float) -> float:
    """A backward stable solver moves σ_min by a modest multiple of n u σ_max: take 16 n, n ≤ 3."""
    return 48 * U * condition**2


@check(
    "numerics.underflow-overflow",
    dtype=st.sampled_from(["float16", "float32", "float64"]),
    factor=st.floats(2, 100),
)
def range_of_floats(dtype: str, factor: float) -> None:
    """Squares beyond a dtype's range become 0 or inf, and spoil g / norm(g); `steepest_direction`
    avoids them."""
    limits = np.finfo(np.dtype(dtype))
    small = np.array([np.sqrt(float(limits.smallest_subnormal)) / factor, 0], dtype)
    large = np.array([np.sqrt(float(limits.max)) * factor, 0], dtype)
    with np.errstate(all="ignore"):
        lost, huge = np.sum(small * small), np.sum(large * large)
        expect(small[0] > 0 and lost == 0, "the square of a small number is 0")
        expect(huge == np.inf and -large[0] * large[0] == -np.inf, "a large square is ±inf")
        spoiled = small / np.sqrt(lost)
        expect(np.isinf(spoiled[0]) and np.isnan(spoiled[1]), "x/0 is inf, and 0/0 is NaN")
        expect(np.isnan(huge / huge), "inf/inf is NaN")
    for g in (small, large):
        expect_close(reference.steepest_direction(g), [-1, 0], 0, "property")


@check("numerics.condition-number", seed=seeds, condition=_conditions, tries=5)
def ratio_of_singular_values(seed: int, condition: float) -> None:
    """`condition_number` equals norm(A) norm(A^-1) and σ_max/σ_min, both found in mpmath."""
    A = conditioned(np.random.default_rng(seed), 3, 3, condition)
    with mpmath.workdps(40):
        singular = mpmath.svd_r(mpmath.matrix(A), compute_uv=False)
        inverse_norm = max(mpmath.svd_r(mpmath.matrix(A) ** -1, compute_uv=False))
        truths = [float(max(singular) / min(singular)), float(max(singular) * inverse_norm)]
    expect_close([reference.condition_number(A)] * 2, truths, _allowed(condition), "mpmath")


@check("numerics.condition-number", seed=seeds, condition=_conditions, tries=5)
def ratio_of_eigenvalues(seed: int, condition: float) -> None:
    """For symmetric and for circulant matrices, which are normal, it equals max |λ| / min |λ|."""
    rng = np.random.default_rng(seed)
    circulant = condition * np.eye(3) + 0.9 * np.roll(np.eye(3), 1, axis=0)
    for A in (symmetric(rng, [-1, condition, condition**0.5])[0], circulant):
        with mpmath.workdps(40):
            moduli = [abs(value) for value in mpmath.eig(mpmath.matrix(A), right=False)]
            ratio = float(max(moduli) / min(moduli))
        expect_close(reference.condition_number(A), ratio, _allowed(ratio), "mpmath")


@check("numerics.error-amplification", seed=seeds, condition=_conditions)
def amplification(seed: int, condition: float) -> None:
    """A solve magnifies a random error by at most `condition_number`, and the worst by that."""
    rng = np.random.default_rng(seed)
    A = conditioned(rng, 3, 3, condition)
    left = np.linalg.svd(A)[0]

    def gain(b: np.ndarray) -> float:
        return float(np.linalg.norm(np.linalg.solve(A, b)) / np.linalg.norm(b))

    # Each of the two solves errs by as much as the condition number itself does.
    bound, allowed = reference.condition_number(A), 3 * _allowed(condition)
    b, error = rng.standard_normal((2, 3))
    expect(gain(error) / gain(b) <= bound + allowed, "no more than the condition number")
    expect_close(gain(left[:, -1]) / gain(left[:, 0]), bound, allowed, "property")
