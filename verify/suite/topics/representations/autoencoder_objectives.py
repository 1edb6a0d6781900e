"""Likelihood, denoising and variational objectives against their formulas and exact optima."""

from itertools import product
from typing import Any

import mpmath
import numpy as np

import reference
from spec.representations import autoencoder_objectives as spec
from spec.representations.autoencoders import perceptron
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import reals, seeds
from verify.suite.topics.representations.autoencoders import (
    ALLOWED,
    Layers,
    expect_objective,
    random_model,
)

NOT_CLOSED_FORM = {"corrupt_inputs": "random"}

LIKELIHOODS = ("gaussian", "bernoulli")


@check("autoencoder.reconstruction-nll", tries=3, seed=seeds)
def losses_are_negative_log_likelihoods(seed: int) -> None:
    """The Gaussian and Bernoulli losses of `autoencoder_objective` are -log P(x | h), with its
    gradient, where h encodes a corrupted copy of x."""
    rng = np.random.default_rng(seed)
    model, (X, corrupted) = random_model(rng, [2, 1]), rng.random((2, 3, 2))
    for loss in LIKELIHOODS:

        def losses(m: Any, encoder: Layers, decoder: Layers, loss: str = loss) -> Any:
            r = perceptron(m, decoder, perceptron(m, encoder, m.array(corrupted)))
            return spec.reconstruction_loss(m, loss, r, m.array(X))

        got = reference.autoencoder_objective(model, X, loss=loss, corrupted=corrupted)
        expect_objective(got, model, losses)


def _lookup_table(table: dict[spec.Pair, Any]) -> reference.Autoencoder:
    """The auto-encoder whose code is one-hot in two bits, and which decodes it to `table[bits]`."""
    bits = np.array(list(table))
    encoder = reference.Layer((2 * bits - 1).T, 1 - bits.sum(axis=1), "relu")
    return reference.Autoencoder((encoder,), (reference.Layer(list(table.values()), [0, 0]),))


@check("autoencoder.denoising-optimum", tries=10, shift=reals())
def conditional_mean_is_the_optimum(shift: float) -> None:
    """Over every clean input and mask, `autoencoder_objective` has zero gradient at the conditional
    mean, and an output shifted from it costs the square of the shift."""
    clean = [x for x, p in spec.CLEAN.items() for _ in range(int(6 * p))]
    X, masks = map(np.array, zip(*product(clean, product((0, 1), repeat=2)), strict=True))
    means = {seen: spec.conditional_mean(row) for seen, row in spec.masked_joint().items()}
    best, shifted = (
        reference.autoencoder_objective(_lookup_table(table), X, corrupted=X * masks)
        for table in (means, {seen: [a + shift, b] for seen, (a, b) in means.items()})
    )
    expect_close(best.gradient, np.zeros_like(best.gradient), ALLOWED, "rational")
    expect_close(shifted.value - best.value, shift**2, ALLOWED, "rational")


@check("autoencoder.denoising")
def corruption_has_the_enumerated_distribution(seed: int) -> None:
    """`corrupt_inputs` masks as enumerated and adds normal noise. On the masked samples, the
    conditional mean beats the identity."""
    rng, n, joint = np.random.default_rng(seed), 20_000, spec.masked_joint()
    X = rng.choice(list(spec.CLEAN), n, p=list(map(float, spec.CLEAN.values())))
    masked = reference.corrupt_inputs(X, rng, mask_probability=0.5)
    # Hoeffding: 7 + 3 frequencies fail by luck with probability 20 exp(-18) < 4e-7.
    allowed = np.sqrt(18 / (2 * n))
    for seen, row in joint.items():
        for x, p in row.items():
            frequency = np.mean(np.all(np.equal(masked, seen) & np.equal(X, x), axis=1))
            expect_close(frequency, float(p), allowed, "experiment")
    noise = (reference.corrupt_inputs(X, rng, noise_std=2) - X)[:, 0]
    for z in (-1, 0, 1):
        expect_close(np.mean(noise <= 2 * z), float(mpmath.ncdf(z)), allowed, "experiment")
    # The errors differ by 17/96 on average and by at most 2, so luck reverses them with
    # probability exp(-2n (17/96/4)²) < 1e-33.
    denoiser = _lookup_table({seen: spec.conditional_mean(row) for seen, row in joint.items()})
    identity = _lookup_table({seen: seen for seen in joint})
    errors = [
        reference.autoencoder_objective(model, X, corrupted=masked).value
        for model in (denoiser, identity)
    ]
    expect(errors[0] < errors[1], "the identity has the larger error", "experiment")


@check("autoencoder.vae", tries=2, seed=seeds)
def variational_objective_is_its_formula(seed: int) -> None:
    """At fixed noise, `vae_objective` is -log P(x | h) + KL(Q, prior), with its gradient."""
    rng = np.random.default_rng(seed)
    model, X = random_model(rng, [1, 2], variational=True), rng.random((2, 1))
    noise = rng.uniform(-1, 1, (2, 2))
    for loss in LIKELIHOODS:

        def losses(m: Any, encoder: Layers, decoder: Layers, loss: str = loss) -> Any:
            output = perceptron(m, encoder, m.array(X))
            mean, variance = output[:, :2], m.exp(output[:, 2:])
            r = perceptron(m, decoder, mean + m.sqrt(variance) * m.array(noise))
            divergence = m.sum(mean**2 + variance - 1 - m.log(variance)) / 2
            return spec.reconstruction_loss(m, loss, r, m.array(X)) + divergence

        expect_objective(reference.vae_objective(model, X, noise, loss=loss), model, losses)


@check("autoencoder.vae")
def bound_is_tight_at_the_posterior(seed: int) -> None:
    """For x = h + noise with h and the noise standard normal, `vae_objective` averages to -log P(x)
    if Q is the posterior N(x/2, 1/2), and to KL(Q, posterior) more if Q is shifted."""
    n, x = 40_000, 1.5
    X, noise = np.full((n, 1), x), np.random.default_rng(seed).standard_normal((n, 1))
    surprise = x**2 / 4 + np.log(4 * np.pi) / 2
    # The estimate is a constant plus bz + z²/4 with |b| < 0.6. The Gaussian and the Laurent-Massart
    # tail bounds on the means of z and z² fail with probability 4 exp(-16) < 1e-6 together.
    allowed = 0.6 * np.sqrt(2 * 16 / n) + (2 * np.sqrt(16 / n) + 2 * 16 / n) / 4
    for shift in (0, 0.5):
        encoder = reference.Layer([[0.5, 0]], [shift, np.log(0.5)])
        model = reference.Autoencoder((encoder,), (reference.Layer([[1]], [0]),))
        got = reference.vae_objective(model, X, noise).value
        expect_close(got, surprise + shift**2, allowed, "experiment")


@check("autoencoder.vae-gaussian", tries=10, mean=reals(), log_variance=reals())
def divergence_is_the_closed_form(mean: float, log_variance: float) -> None:
    """With a decoder that ignores the code, `vae_objective` is log 2 plus the derived KL."""
    encoder = reference.Layer([[0, 0]], [mean, log_variance])
    model = reference.Autoencoder((encoder,), (reference.Layer([[0]], [0]),))
    got = reference.vae_objective(model, [[1]], [[0]], loss="bernoulli").value
    true = evaluate(spec.GAUSSIAN_DIVERGENCE, {spec.mu: mean, spec.log_variance: log_variance})
    # Eight roundings of terms that total less than 40.
    expect_close(got, true + np.log(2), 8 * 40 * U, "symbolic")
