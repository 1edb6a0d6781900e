"""First-order steps against the derived step sizes and convergence rates."""

from functools import partial

import numpy as np
from hypothesis import strategies as st

import reference
from spec.optimization import optimizers as spec
from spec.optimization import quadratics
from verify.oracle.precise import precisely
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, arrays, reals, seeds, vectors
from verify.suite.landscapes import Waves, on_quadratic, symmetric


@check("optim.gradient-descent", seed=seeds)
def small_steps_descend(seed: int) -> None:
    """`gradient_step` lowers f for eps below 2/L, `backtracking_step` finds such a step, and x
    stays only where g = 0. A long step raises a quadratic."""
    f, x = Waves.at_a_point(np.random.default_rng(seed))
    g = f.gradient(x)
    for eps in (1 / 9, 1 / 1000):  # the curvature L is at most norm(W)² ≤ 9
        fall = f(x) - f(reference.gradient_step(x, g, eps))
        expect(fall >= eps * (g @ g) / 2 - 200 * U, "a fall of eps g'g/2, less rounding in f")
    expect(f(reference.backtracking_step(x, g, f, 64)) < f(x), "backtracking descends")
    expect(np.any(reference.gradient_step(x, g, 1) != x), "x moves where g ≠ 0")
    expect_close(reference.gradient_step(x, 0 * g, 1), x, 0, "property")
    overshot = reference.gradient_step(x, 2 * x, 1.5)
    expect(overshot @ overshot > x @ x, "a step of 3/L raises x'x")
    # On x'x, the sizes 4, 2 and 1 fail Armijo's condition, and 1/2 lands on the minimum.
    landed = reference.backtracking_step(x + 1, 2 * x, lambda y: (y - 1) @ (y - 1), 4)
    expect_close(landed, np.ones(3), 8 * U, "property")


@check("optim.line-search", seed=seeds, tries=10)
def exact_step(seed: int) -> None:
    """`exact_step_size` equals the derived g'g / g'Hg, where the slope along the line is zero."""
    rng = np.random.default_rng(seed)
    H, g = symmetric(rng, [1, 3, 10])[0], rng.uniform(-1, 1, 3)
    eps = reference.exact_step_size(H, g)
    # g'Hg takes 2n roundings on terms up to √n κ times its size; g'g and the quotient take n + 1.
    relative = (6 * 18 + 4) * U
    derived = evaluate(spec.EXACT_STEP, {quadratics.H: H, quadratics.g: g})[0]
    expect_close(eps, derived, relative * derived, "symbolic")
    expect_gradient(
        [0.0],
        lambda m, e: e**2 * m.sum(m.array(g) * (m.array(H) @ m.array(g))) / 2 - e * m.number(g @ g),
        [eps],
        2 * relative * (g @ g),
    )


@check("optim.line-search-grid", seed=seeds, sizes=vectors(1, 5, st.floats(1e-3, 10)))
def best_of_a_grid(seed: int, sizes: Floats) -> None:
    """`line_search_step` returns the best of x and the trial points."""
    f, x = Waves.at_a_point(np.random.default_rng(seed))
    g = f.gradient(x)
    best = min([x, *(x - size * g for size in sizes)], key=f)
    expect_close(reference.line_search_step(x, g, f, sizes), best, 0, "property")


@check("optim.ill-conditioned-zigzag", seed=seeds, eps=st.floats(0.25, 0.39), tries=10)
def zigzag(seed: int, eps: float) -> None:
    """In a rotated valley with eigenvalues 5 and 1, component i of the path is (1 - eps λ_i)^t, and
    the first changes sign at every step."""
    eigenvalues = np.array([5.0, 1.0])
    H, axes = symmetric(np.random.default_rng(seed), eigenvalues)
    step = partial(reference.gradient_step, step_size=eps)
    run = on_quadratic(H, axes.sum(axis=1), step, max_steps=8)
    components, t = run.path @ axes, np.arange(9)[:, None]
    # H, its axes and a step each err by a few n u on terms below 3, and no step magnifies an error.
    expect_close(components, (1 - eps * eigenvalues) ** t, 32 * U * (t + 1), "property")
    expect(components[1:, 0] * components[:-1, 0] < 0, "each step crosses the valley")


@check("optim.descent-rate", mu=st.floats(0.01, 1), condition=st.floats(2, 100), tries=10)
def descent_rate(mu: float, condition: float) -> None:
    """At the derived step size the error falls at the derived rate. Past 2/L, `minimize` reports
    divergence."""
    L = mu * condition
    extremes = {spec.mu: mu, spec.L: L}
    eps, rate = (float(evaluate(form, extremes)) for form in (spec.BEST_STEP, spec.DESCENT_RATE))
    H, t = np.diag([mu, L]), np.arange(11)
    run = on_quadratic(H, [3, 4], partial(reference.gradient_step, step_size=eps), max_steps=10)
    # A step rounds a few times on terms up to 2/rate ≤ 6 times its result.
    true = 5 * rate**t
    expect_close(np.linalg.norm(run.path, axis=1), true, 24 * U * (t + 1) * true, "symbolic")
    run = on_quadratic(H, [3, 4], partial(reference.gradient_step, step_size=2.2 / L), max_steps=10)
    expect(run.reason == "diverged", "divergence past 2/L")


@check("optim.momentum", beta=reals(0, 0.9), tries=10)
def along_and_across(beta: float) -> None:
    """Under `momentum_step`, a steady gradient gives steps that tend to 1/(1 - β) of a plain one,
    and an alternating gradient to 1/(1 + β)."""
    state = reference.MomentumState([0.0, 0.0])
    for t in range(12):
        state = reference.momentum_step(state, [-1, (-1) ** t], 1, beta)
    # The gap to the limit is β^12 of it. Each step rounds twice, on terms up to 10.
    true = (1 - beta**12) / np.array([1 - beta, 1 + beta])
    expect_close(state.velocity, true, 12 * 20 * U, "property")


@check("optim.momentum", condition=st.floats(25, 100), tries=5)
def tuned_momentum(condition: float) -> None:
    """Tuned momentum follows its derived rate, and is ahead of tuned descent by step 30."""
    extremes = {spec.mu: 1, spec.L: condition}
    forms = (spec.MOMENTUM_STEP, spec.MOMENTUM_RATE, spec.DESCENT_RATE)
    eps, rate, plain_rate = (float(evaluate(form, extremes)) for form in forms)
    step = partial(reference.momentum_step, step_size=eps, momentum=rate**2)
    start = reference.MomentumState([1.0, 1.0])
    run = on_quadratic(np.diag([1, condition]), start, step, max_steps=30, tolerance=None)
    # At μ and L the recurrence has the double roots ±rate. A rounding of a few u in its
    # coefficients, which are up to 4, splits them, and moves the path by t² times as much.
    t, roots = np.arange(31)[:, None], np.array([rate, -rate])
    true = (1 + (1 - roots) * t) * roots**t
    expect_close(run.path, true, 32 * U * (t + 1) ** 2 * np.abs(true), "symbolic")
    expect(np.linalg.norm(run.x) < np.sqrt(2) * plain_rate**30, "momentum is ahead")


@check(
    "optim.clipping", g=vectors().filter(np.any), power=st.integers(-8, 200), v=st.floats(0.1, 9)
)
def clipped_step(g: Floats, power: int, v: float) -> None:
    """With `max_norm`, `sgd_step` moves along -g, by eps min(norm(g), v)."""
    g = g * 10.0**power
    got = reference.sgd_step(0 * g, g, 0.5, max_norm=v)
    true = precisely(lambda m, g: -g * min(1, m.number(v) / m.sqrt(m.sum(g * g))[0]) / 2, g)
    # n roundings under the root, and one each in the root, quotient, product and oracle.
    expect_close(got, true, (len(g) / 2 + 4) * U * np.abs(true), "mpmath")
    expect(np.linalg.norm(got) <= 0.5 * v * (1 + 12 * U), "a step of at most eps v")


@check("optim.clipping", steepness=st.floats(1e4, 1e8), tries=10)
def cliff(steepness: float) -> None:
    """On the face of the cliff tanh(kx) + x²/2, a plain step lands far up the bowl, and a clipped
    one at the cliff's foot."""
    x, g = np.zeros(1), np.array([steepness])
    thrown, clipped = reference.sgd_step(x, g, 0.1), reference.sgd_step(x, g, 0.1, max_norm=1)
    expect(np.tanh(steepness * thrown) + thrown**2 / 2 > 1e5, "the plain step raises f")
    expect(np.tanh(steepness * clipped) + clipped**2 / 2 < -0.99, "the clipped step lowers f")


@check("regularization.decay-step", seed=seeds, theta=arrays(2), decay=reals(0, 2), tries=10)
def weight_decay(seed: int, theta: Floats, decay: float) -> None:
    """`sgd_step` equals the derived step, and descends the penalized loss of its minibatch."""
    rng = np.random.default_rng(seed)
    batches = reference.minibatch_indices(6, 3, rng)
    batch, rest = next(batches), next(batches)
    expect(sorted([*batch, *rest]) == list(range(6)), "an epoch holds each example once")
    X, y = rng.uniform(-1, 1, (6, 2))[batch], rng.uniform(-1, 1, 6)[batch]
    g, eps = reference.mse_gradient(X, y, theta), 0.125
    got = reference.sgd_step(theta, g, eps, weight_decay=decay)
    values = {spec.theta: theta, quadratics.g: g, quadratics.eps: eps, spec.decay: decay}
    allowed = 4 * U * (np.abs(theta) * (1 + eps * decay) + eps * np.abs(g))  # four operations
    expect_close(got, evaluate(spec.DECAY_STEP, values), allowed, "symbolic")
    expect_gradient(
        (theta - got) / eps,
        lambda m, w: m.mean((m.array(X) @ w - m.array(y)) ** 2) + m.sum(w * w) * decay / 2,
        theta,
        2 * allowed / eps + 8 * U * 18,  # g takes 8 roundings, on terms up to 18
    )
