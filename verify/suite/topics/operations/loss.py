"""The losses against the symbolic results, mpmath, autograd and finite differences."""

import math

import numpy as np
from hypothesis import strategies as st

import reference
from spec.arithmetic import Arithmetic, Array
from spec.operations import loss as spec
from spec.operations.units import scores
from verify.oracle.precise import precisely
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, arrays, reals, seeds
from verify.suite.topics.operations.units import FEW, SCORES

VARIANCES = reals(0.01, 100)


def log_density(m: Arithmetic, y: Array | float, mean: Array | float, variance: Array) -> Array:
    return -((y - mean) ** 2) / variance / 2 - m.log(m.sqrt(2 * m.pi * variance))


def softmax_roundoff(a: Floats) -> float:
    """The relative error of a probability or its logarithm, for rows of at most four scores:
    rounding a - max a moves the numerator and the sum by up to u times the spread each."""
    return float(FEW + 4 * U + 2 * U * np.ptp(a))


@check("loss.cross-entropy", a=arrays(3), labels=st.lists(st.integers(0, 2), min_size=1))
def likelihood_is_cross_entropy(a: Floats, labels: list[int]) -> None:
    """The mean of `cross_entropy` over a sample is -Σ frequency · log probability."""
    losses = reference.cross_entropy(np.tile(a, (len(labels), 1)), labels)
    true = precisely(
        lambda m, a, counts: -m.sum(counts * m.log(m.exp(a) / m.sum(m.exp(a))))[0] / len(labels),
        a,
        np.bincount(labels, minlength=len(a)),
    )
    expect_close(math.fsum(losses) / len(labels), true, softmax_roundoff(a) * true, "mpmath")


@check("loss.gaussian-mse", f=reals(), y=reals(), v=VARIANCES, tries=15)
def gaussian_likelihood(f: float, y: float, v: float) -> None:
    """`gaussian_nll` is the derived loss, and its three gradients are those of -log density."""
    derived = evaluate(spec.GAUSSIAN_NLL, {spec.f: f, spec.y: y, spec.v: v})
    terms = (f - y) ** 2 / v + abs(math.log(v)) + 2
    expect_close(reference.gaussian_nll(f, y, v), derived, FEW * terms, "symbolic")
    expect_gradient(
        reference.gaussian_nll_vjp(3, f, y, v),
        lambda m, args: -3 * log_density(m, args[1], args[0], args[2]),
        [f, y, v],
        3 * FEW * np.array([abs(f - y), abs(f - y), 1 + (f - y) ** 2 / v]) / v,
    )


@check("loss.gaussian-mse", f=arrays(4), y=arrays(4), v=VARIANCES, tries=10)
def gaussian_is_squared_error(f: Floats, y: Floats, v: float) -> None:
    """The mean of `gaussian_nll` is `mean_squared_error` / 2v plus a constant."""
    misfit = reference.mean_squared_error(f, y) / (2 * v)
    allowed = 2 * FEW * (misfit + abs(math.log(v)) + 2)  # each side rounds
    constant = math.log(2 * math.pi * v) / 2
    expect_close(reference.gaussian_nll(f, y, v).mean(), misfit + constant, allowed, "property")


@check("loss.gaussian-mse", w=arrays(4, reals().filter(bool)), strength=VARIANCES, tries=10)
def penalties_are_likelihoods_of_weights(w: Floats, strength: float) -> None:
    """`l2_penalty` and `l1_penalty` are -log of a Gaussian and a Laplace density of the weights,
    measured from its value at zero, and have its gradient."""

    def gaussian(m: Arithmetic, w: Array) -> Array:
        variance = 1 / m.number(strength)
        return m.sum(log_density(m, 0, 0, variance) - log_density(m, w, 0, variance))[0]

    def laplace(m: Arithmetic, w: Array) -> Array:
        return -m.sum(m.log(m.exp(-strength * m.abs(w))))[0]

    for value, gradient, formula in (
        (reference.l2_penalty(w, strength), reference.l2_penalty_vjp(4, w, strength), gaussian),
        (reference.l1_penalty(w, strength), reference.l1_penalty_vjp(4, w, strength), laplace),
    ):
        true = precisely(formula, w)
        expect_close(value, true, FEW * true, "mpmath")
        expect_gradient(gradient / 4, formula, w, FEW * abs(gradient) / 4)


@check("loss.bernoulli", z=SCORES, y=st.sampled_from([0.0, 1.0]), tries=15)
def bernoulli(z: float, y: float) -> None:
    """`binary_cross_entropy` is the derived loss, and its gradient that of -log probability."""
    derived = evaluate(spec.BERNOULLI_NLL, {spec.z: z, spec.y: y})
    expect_close(reference.binary_cross_entropy(z, y), derived, FEW * derived, "symbolic")
    slope = reference.binary_cross_entropy_vjp(1, [z], [y])
    sign = 2 * y - 1
    expect_gradient(slope, lambda m, z: -m.log(1 / (1 + m.exp(-sign * z))), [z], FEW * abs(slope))


@check("loss.softmax-nll", a=arrays(3), label=st.integers(0, 2), tries=10)
def softmax_likelihood(a: Floats, label: int) -> None:
    """`cross_entropy` is -log p_y, and its gradient is p - onehot(y)."""
    symbols = scores(len(a))
    at, relative = dict(zip(symbols, a, strict=True)), softmax_roundoff(a)
    loss = evaluate(spec.softmax_nll(symbols, label), at)
    expect_close(reference.cross_entropy(a, label), loss, relative * loss, "symbolic")
    gradient = reference.cross_entropy_vjp(1, a, label)
    derived = evaluate(spec.softmax_nll_gradient(symbols, label), at)
    expect_close(gradient, derived, relative * abs(derived), "symbolic")
    # autograd forms p - 1, so its error is absolute.
    expect_gradient(gradient, lambda m, a: m.log(m.sum(m.exp(a))) - a[label], a, relative)


@check("loss.factorized-outputs", seed=seeds, tries=10)
def factorized_outputs(seed: int) -> None:
    """One softmax over all pairs of classes costs what two heads on one hidden layer do."""
    rng = np.random.default_rng(seed)
    hidden = reference.relu(rng.integers(-8, 9, 4) / 8)  # eighths keep every score exact
    first, second = (rng.integers(-2, 3, (classes, 4)) @ hidden for classes in (2, 2))
    pairs = np.add.outer(first, second).ravel()
    joint = reference.cross_entropy(np.tile(pairs, (4, 1)), np.arange(4))
    heads = (reference.cross_entropy([head, head], [0, 1]) for head in (first, second))
    total = np.add.outer(*heads).ravel()
    expect_close(joint, total, 2 * FEW * total, "property")  # each side rounds


@check("loss.log-undoes-saturation", z=reals(40, 1e6))
def log_undoes_saturation(z: float) -> None:
    """Forty deviations out, a Gaussian density is 0 in float64, yet its logarithm has slope -z."""
    expect(math.exp(-reference.gaussian_nll(0, z, 1)) == 0, "the density underflows")
    expect_close(-reference.gaussian_nll_vjp(1, 0, z, 1)[1], -z, 0, "property")


@check("loss.no-minimum", z=reals(0, 700))
def no_minimum(z: float) -> None:
    """A larger margin, or a smaller variance, lowers the loss however far one has already gone."""
    here, further = reference.binary_cross_entropy([z, z + 1], [1, 1])
    expect(0 < further < here, "the logistic loss falls and stays positive")
    variances = np.exp([-z, -z - 2])
    wide, narrow = reference.gaussian_nll([0, 0], [0, 0], variances)
    expect_close(wide - narrow, 1, FEW * (z + 2), "property")


@check("loss.saturating-mse", z=reals(-40, 0), tries=12)
def saturating_errors(z: float) -> None:
    """Chaining each loss's gradient through `sigmoid_vjp` gives the derived slopes."""
    p = reference.sigmoid([z])
    slopes = {
        "squared error": reference.sigmoid_vjp(reference.mean_squared_error_vjp(1, p, [1])[0], [z]),
        "absolute error": reference.sigmoid_vjp(
            reference.mean_absolute_error_vjp(1, p, [1])[0], [z]
        ),
        "cross-entropy": reference.binary_cross_entropy_vjp(1, [z], [1]),
    }
    for name, slope in spec.SLOPES_AT_TARGET_ONE.items():
        derived = evaluate(slope, {spec.z: z})
        # Two stages, and 1 - p magnifies nothing while p ≤ 1/2.
        expect_close(slopes[name][0], derived, 2 * FEW * abs(derived), "symbolic")


@check("loss.saturating-mse", a=arrays(3), gaps=arrays(3, reals(0.1, 4) | reals(-4, -0.1)), tries=8)
def absolute_error(a: Floats, gaps: Floats) -> None:
    """`mean_absolute_error` and its gradients equal the formula's, away from its kinks."""

    def formula(m: Arithmetic, both: Array) -> Array:
        return m.mean(m.abs(both[0] - both[1]))[0]

    both = np.array([a, a + gaps])
    true = precisely(formula, both)
    expect_close(reference.mean_absolute_error(*both), true, (len(a) + 1) * U * true, "mpmath")
    expect_gradient(reference.mean_absolute_error_vjp(1, *both), formula, both, U / len(a))
