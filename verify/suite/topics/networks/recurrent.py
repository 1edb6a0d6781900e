"""Recurrent networks against their unrolled formula, and long products against exact ones."""

import math
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.formulas import activations
from spec.networks import recurrent as spec
from verify.oracle.derivatives import difference_gradient
from verify.oracle.precise import precisely
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, orthonormal, reals, seeds

_units = st.sampled_from(["tanh", "sigmoid", "hard_tanh"])

STEP_ERROR = 128 * U
"""What one step of `_small_network` adds to a state's error. Its weights amplify no error, and its
units have values, slopes and curvatures within 1. A pre-activation is at most 3 and takes 7
roundings, and the unit adds 16 u (1 + 3). Draws come near a kink with a chance below 1e-11."""

LUCK = 16
"""Each tail of a normal or chi-square bound below is passed with a chance under exp(-LUCK), which
is 1.2e-7. The chi-square bound is Laurent and Massart's."""


def _small_network(rng: np.random.Generator, steps: int, *batch: int) -> list[Floats]:
    """W, U, b, the inputs and the initial state, for 2 units and 1 input."""
    shapes = (2, 2), (2, 1), (2,), (steps, *batch, 1), (*batch, 2)
    W, *others = (rng.uniform(-1, 1, shape) for shape in shapes)
    return [W / 2, *others]


def _states(m: Any, unit: str, W: Any, U: Any, b: Any, inputs: Any, initial: Any) -> list[Any]:
    return spec.states(m, getattr(activations, unit), W, U, b, initial, inputs)


def _jacobian(unit: str, network: list[Floats]) -> Floats:
    """The Jacobian of the last state in the initial one, by differences in mpmath."""

    def last(m: Any, initial: Any) -> Any:
        W, V, b, inputs = map(m.array, network[:-1])
        return _states(m, unit, W, V, b, inputs, initial)[-1]

    rows = [difference_gradient(lambda m, s, i=i: last(m, s)[i], network[-1]) for i in range(2)]
    return np.array(rows)


def _expect_chi_square(total: float, degrees: int, what: str) -> None:
    spread = 2 * math.sqrt(degrees * LUCK)
    expect(-spread <= total - degrees <= spread + 2 * LUCK, what, "experiment")


@check(
    "recurrent.jacobian-product",
    seed=seeds,
    sizes=st.lists(st.integers(1, 3), min_size=2, max_size=6),
    power=st.sampled_from([0, 900, -900]),
)
def product_is_the_jacobian_of_the_composition(seed: int, sizes: list[int], power: int) -> None:
    """`jacobian_product` gives the Jacobian of composed linear maps, even far beyond float64."""
    rng = np.random.default_rng(seed)
    maps = [rng.choice([-3, -2, -1, 1, 2, 3], (m, n)) for n, m in pairwise(sizes)]
    true = reduce(lambda images, J: J @ images, maps, np.eye(sizes[0], dtype=int))
    got = reference.jacobian_product([np.ldexp(J, power) for J in maps])
    if not true.any():
        expect(got.log_norm == -math.inf and not got.direction.any(), "zero", "rational")
        return
    # The product of small integers is exact, so only the norm and its log round.
    norm = precisely(lambda m, A: max(m.singular_values(A)), true)
    log_norm = precisely(lambda m, x: m.log(x * m.number(2) ** (power * len(maps))), norm)
    allowed = 32 * U * (1 + abs(log_norm))
    expect_close(got.direction, true / norm, 32 * U, "mpmath")
    expect_close(got.log_norm, log_norm, allowed, "mpmath")
    expect_close(got.growth_rate, log_norm / len(maps), allowed / len(maps), "mpmath")


@check(
    "recurrent.scalar-power",
    size=reals(0.25, 4) | st.sampled_from([1e-300, 1e300]),
    sign=st.sampled_from([1, -1]),
    steps=st.integers(1, 100),
)
def powers_have_the_log_of_the_base_as_rate(size: float, sign: int, steps: int) -> None:
    """`jacobian_product` gives α^T the growth rate log|α| and the right sign."""
    got = reference.jacobian_product([[[sign * size]]] * steps)
    true = precisely(lambda m, x: m.log(x), size)
    # One rounding a step, and a few in the log, which count in proportion to its size.
    expect_close(got.growth_rate, true, 8 * U * (1 + abs(true)), "mpmath")
    expect(got.direction == sign**steps, "the sign of α^T", "rational")


@check("recurrent.random-product")
def random_products_spread_as_derived(seed: int) -> None:
    """Over 200 products of 9 factors with normal logs, the log has mean Tμ and deviation σ√T."""
    rng, runs, steps, mu, sigma = np.random.default_rng(seed), 200, 9, -0.5, 2.0
    shape = (runs, steps, 1, 1)
    factors = rng.choice([-1, 1], shape) * np.exp(rng.normal(mu, sigma, shape))
    logs = np.array([reference.jacobian_product(run).log_norm for run in factors])
    moments = spec.log_product_moments(steps)
    mean, deviation = (float(v.subs({spec.mu: mu, spec.sigma: sigma})) for v in moments)
    z = (logs - mean) / deviation
    expect(abs(z.mean()) <= math.sqrt(2 * LUCK / runs), "a mean of Tμ", "experiment")
    _expect_chi_square(z @ z, runs, "a deviation of σ√T")


@check(
    "recurrent.matrix-product",
    eighths=st.tuples(st.integers(1, 16), st.integers(-16, 16)),
    shear=st.integers(-3, 3),
    tries=10,
)
def powers_grow_as_the_spectral_radius(eighths: tuple[int, int], shear: int) -> None:
    """For A = S diag(λ) S^-1, norm(A^T) lies between ρ^T and cond(S) ρ^T."""
    S, inverse = np.array([[1 + shear, shear], [1, 1]]), np.array([[1, -shear], [-1, 1 + shear]])
    A, steps, condition = S * eighths @ inverse / 8, 100, np.linalg.cond(S)
    got = reference.jacobian_product([A] * steps).log_norm
    excess = got - steps * math.log(max(map(abs, eighths)) / 8)
    # A step rounds by 4 u norm(A) ≤ 4 u cond(S) ρ, and the eigenbasis costs two more cond(S).
    slack = 8 * steps * U * condition**3
    expect(-slack <= excess <= math.log(condition) + slack, "ρ^T ≤ norm(A^T) ≤ cond(S) ρ^T")


@check("recurrent.matrix-product", seed=seeds, steps=st.integers(2, 20), tries=10)
def norms_bound_differing_factors(seed: int, steps: int) -> None:
    """The product of the norms bounds a product, and aligned factors attain that bound."""
    rng = np.random.default_rng(seed)
    bases, norms = [orthonormal(rng, 3, 3) for _ in range(steps + 1)], rng.uniform(0.5, 2, steps)
    aligned = [r * Q * [1, 0.5, 0] @ P.T for r, (P, Q) in zip(norms, pairwise(bases), strict=True)]
    bound, slack = np.log(norms).sum(), 64 * steps * U  # a basis is orthogonal to about 16 u
    expect_close(reference.jacobian_product(aligned).log_norm, bound, slack, "property")
    expect(reference.jacobian_product(aligned[::-1]).log_norm <= bound + slack, "a smaller norm")


@check("recurrent.step-jacobian", seed=seeds, unit=_units, tries=12)
def step_jacobian_is_the_derivative(seed: int, unit: str) -> None:
    """`rnn_step_jacobians` gives the derivative of one step in the state before it."""
    network = _small_network(np.random.default_rng(seed), 1)
    (got,) = reference.rnn_step_jacobians(reference.rnn_forward(*network, unit=unit))
    expect_close(got, _jacobian(unit, network), STEP_ERROR, "differences")


@check("recurrent.step-jacobian")
def rectifiers_keep_the_active_rows(seed: int) -> None:
    """With normal weights, a rectifier's step Jacobian has the squared norm of its active rows."""
    rng, size, deviation = np.random.default_rng(seed), 100, 0.1
    W, x = rng.normal(0, deviation, (size, size)), rng.standard_normal((1, size))
    forward = reference.rnn_forward(W, np.eye(size), np.zeros(size), x, unit="relu")
    total = np.sum((reference.rnn_step_jacobians(forward) / deviation) ** 2)
    _expect_chi_square(total, size * int(np.sum(x > 0)), "the variance of the active rows")


@check("recurrent.state-jacobian", seed=seeds, unit=_units, steps=st.integers(2, 4), tries=12)
def state_jacobian_is_the_ordered_product(seed: int, unit: str, steps: int) -> None:
    """The product of the step Jacobians is the derivative of the last state in the first."""
    network = _small_network(np.random.default_rng(seed), steps)
    forward = reference.rnn_forward(*network, unit=unit)
    product = reference.jacobian_product(reference.rnn_step_jacobians(forward))
    got = math.exp(product.log_norm) * product.direction
    # Each of T factors has a norm within 1, and inherits the error of up to T steps.
    expect_close(got, _jacobian(unit, network), steps**2 * STEP_ERROR, "differences")


def _bptt_error(steps: int, batch: int) -> float:
    """A state errs by T steps' worth, and so does a slope. A state's gradient is at most T and
    passes T slopes. A parameter's gradient sums T such, for each example, each times a state."""
    return 4 * batch * steps**4 * STEP_ERROR


@check("recurrent.bptt", seed=seeds, unit=_units, steps=st.integers(1, 4), tries=8)
def bptt_is_the_gradient(seed: int, unit: str, steps: int) -> None:
    """`rnn_forward` is the unrolled formula, and `rnn_backward` its gradient in every argument."""
    rng = np.random.default_rng(seed)
    network, upstream = _small_network(rng, steps, 2), rng.uniform(-1, 1, (steps, 2, 2))
    forward = reference.rnn_forward(*network, unit=unit)
    true = precisely(lambda m, *parts: np.array(_states(m, unit, *parts)), *network)
    expect_close(forward.states, true, steps * STEP_ERROR, "mpmath")
    spans = list(pairwise(np.cumsum([0, *(part.size for part in network)])))

    def loss(m: Any, flat: Any) -> Any:
        parts = [flat[a:b].reshape(p.shape) for (a, b), p in zip(spans, network, strict=True)]
        return sum(w * s for w, s in zip(upstream, _states(m, unit, *parts), strict=True))

    g = reference.rnn_backward(upstream, forward)
    got = np.concatenate([g.W, g.U, g.b, g.inputs, g.initial], axis=None)
    expect_gradient(got, loss, np.concatenate(network, axis=None), _bptt_error(steps, 2))


@check("recurrent.bptt", seed=seeds, steps=st.integers(1, 5), tries=10)
def bptt_is_the_sum_over_steps(seed: int, steps: int) -> None:
    """For a loss of the last state, the gradient in W is the derived sum with one term a step."""
    rng = np.random.default_rng(seed)
    network, upstream = _small_network(rng, steps), np.zeros((steps, 2))
    upstream[-1] = rng.uniform(-1, 1, 2)
    path = precisely(lambda m, *parts: np.array([parts[-1], *_states(m, "tanh", *parts)]), *network)
    slopes = 1 - path[1:] ** 2
    jacobians = slopes[:, :, None] * network[0]
    in_states = np.array([reduce(np.matmul, jacobians[:t:-1], upstream[-1]) for t in range(steps)])
    got = reference.rnn_backward(upstream, reference.rnn_forward(*network))
    expect_close(got.states, in_states, _bptt_error(steps, 1), "mpmath")
    expect_close(got.W, (in_states * slopes).T @ path[:-1], _bptt_error(steps, 1), "mpmath")


@check("recurrent.long-term", seed=seeds, unit=_units, r=reals(0.125, 0.96875), tries=12)
def contraction_forgets(seed: int, unit: str, r: float) -> None:
    """With norm(W) = r, two runs approach each other as r^k, and the gradient at lag k is ≤ r^k."""
    rng, steps = np.random.default_rng(seed), 30
    _, V, b, x, initial = _small_network(rng, steps)
    W, last = r * orthonormal(rng, 2, 2), orthonormal(rng, 2, 1)[:, 0]
    one, other = (reference.rnn_forward(W, V, b, x, s, unit=unit) for s in (initial, -initial))
    lags = np.arange(steps)
    decay = (r * (1 + 64 * U)) ** lags * (1 + 64 * U)  # the rounding of W and of a backward step
    gaps = np.linalg.norm(one.states - other.states, axis=1)
    rounding = 4 * STEP_ERROR / (1 - r)  # of two runs, in two entries, fading as r^k too
    expect(gaps <= decay * r * np.linalg.norm(2 * initial) + rounding, "a gap within r^k")
    gradient = reference.rnn_backward(np.outer(lags == steps - 1, last), one).states
    expect(np.linalg.norm(gradient[::-1], axis=1) <= decay, "a gradient within r^k")
