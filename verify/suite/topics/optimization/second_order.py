"""Newton's method, the natural gradient and coordinate descent, against their derived rates."""

from functools import partial

import numpy as np
from hypothesis import strategies as st

import reference
from spec.optimization import quadratics
from spec.optimization import second_order as spec
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, conditioned, reals, seeds
from verify.suite.landscapes import on_quadratic, symmetric


@check("optim.newton-speed", seed=seeds, condition=st.floats(1, 1000))
def one_step_on_a_quadratic(seed: int, condition: float) -> None:
    """`newton_update` reaches the minimum of a positive definite quadratic in one step."""
    rng = np.random.default_rng(seed)
    H, _ = symmetric(rng, np.geomspace(1, 1 / condition, 3))
    center, x = rng.uniform(-1, 1, (2, 3))
    reached = reference.newton_update(x, H @ (x - center), H)
    # The gradient and the solve each err by up to 4 n u κ norm(x - center), and that norm is < 4.
    expect_close(reached, center, 96 * U * condition, "property")
    run = on_quadratic(H, x, partial(reference.newton_update, hessian=H), tolerance=96 * U)
    expect(run.converged and run.steps == 1, "convergence in one step")


@check("optim.newton-speed-local", step_size=st.floats(0.01, 2), start=st.floats(0.05, 0.1))
def squares_the_error(step_size: float, start: float) -> None:
    """On Σ c_i (exp(x_i) - x_i), with c = (1, 4), Newton's error falls from e to below e², while
    gradient descent's falls to no less than half."""
    weights, x = np.array([1.0, 4.0]), np.full(2, start)
    for _ in range(3):
        g = weights * np.expm1(x)
        newton = reference.newton_update(x, g, np.diag(weights * np.exp(x)))
        # The new error is x - 1 + exp(-x), within x³/6 of x²/2; the step is rounded a few times.
        expect_close(newton, x**2 / 2, x**3 / 6 + 8 * U * x, "property")
        # One of |1 - eps k| and |1 - 4 eps k| is at least 3/5, whatever k = expm1(x)/x is.
        descent = reference.gradient_step(x, g, step_size)
        expect(np.abs(descent / x).max() > 0.5, "a gradient step keeps half of the error")
        x = newton


@check("optim.natural-gradient", seed=seeds, tries=10)
def natural_step(seed: int) -> None:
    """`natural_gradient_step` equals the derived -F^-1 g, in linearly changed parameters too."""
    rng = np.random.default_rng(seed)
    F, J, g = symmetric(rng, [1, 2, 4])[0], conditioned(rng, 3, 3, 4), rng.standard_normal(3)
    derived = evaluate(spec.NATURAL_STEP, {spec.F: F, quadratics.g: g})
    # Forming J'FJ and solving with it each cost 4 n u κ, with κ ≤ 4 · 4², and J can add a factor 4.
    allowed = 24 * U * 256 * np.linalg.norm(derived)
    expect_close(reference.natural_gradient_step(0 * g, g, F, 1), derived, allowed, "symbolic")
    in_phi = reference.natural_gradient_step(0 * g, J.T @ g, J.T @ F @ J, 1)
    expect_close(J @ in_phi, derived, allowed, "symbolic")


@check("optim.natural-gradient", p=st.floats(0.1, 0.9), slope=reals(-1, 1), eps=st.floats(1e-6, 1))
def bernoulli_in_two_parametrizations(p: float, slope: float, eps: float) -> None:
    """A natural step in a coin's probability and one in its logit agree to O(eps²)."""
    spread = p * (1 - p)  # dp/dlogit, and the Fisher information in the logit
    direct = reference.natural_gradient_step([p], [slope], [[1 / spread]], eps)
    logit = reference.natural_gradient_step(
        [np.log(p / (1 - p))], [slope * spread], [[spread]], eps
    )
    # The logit moves by eps · slope, and the sigmoid's second derivative is below 0.1.
    expect_close(1 / (1 + np.exp(-logit)), direct, 0.05 * (eps * slope) ** 2 + 16 * U, "property")


@check(
    "optim.coordinate-descent",
    seed=seeds,
    blocks=st.sampled_from([[[0], [1], [2]], [[2, 0], [1]]]),
    tries=6,
)
def coordinate_descent(seed: int, blocks: list[list[int]]) -> None:
    """Each move of `coordinate_sweep` zeroes its block's gradient and never raises f, and the
    sweeps converge to the minimum."""
    rng = np.random.default_rng(seed)
    H, x = symmetric(rng, [1, 2, 3])[0], rng.uniform(-1, 1, 3)
    for block in blocks:
        before, x = x, reference.coordinate_sweep(x, H @ x, H, [block])
        # Every iterate has norm below 3, so a product with H or a solve errs by at most 4 n u 9.
        expect_close((H @ x)[block], np.zeros(len(block)), 216 * U, "property")
        expect(x @ H @ x <= before @ H @ before + 648 * U, "f does not rise")
    run = on_quadratic(H, x, partial(reference.coordinate_sweep, hessian=H, blocks=blocks))
    expect(run.converged, "convergence")
    expect_close(run.x, np.zeros(3), 1e-8, "property")  # norm(x) ≤ norm(g), as λ_min = 1


@check("optim.coordinate-coupling", c=reals(-0.999, 0.999), start=st.floats(1, 2), tries=12)
def coupling(c: float, start: float) -> None:
    """`coordinate_sweep` solves a separable quadratic at once, and a coupled one at the rate c²."""
    weights, x = np.array([3.0, 0.5]), np.full(2, start)
    solved = reference.coordinate_sweep(x, weights * x, np.diag(weights))
    expect_close(solved, [0, 0], 4 * U * start, "property")
    H: Floats = np.array([[1, c], [c, 1]])
    once = reference.coordinate_sweep(x, H @ x, H)
    twice = reference.coordinate_sweep(once, H @ once, H)
    rate = evaluate(spec.SWEEP_RATE, {spec.coupling: c})
    # Each sweep rounds under ten times, on terms below 2 start.
    expect_close(twice, rate * once, 40 * U * start, "symbolic")
