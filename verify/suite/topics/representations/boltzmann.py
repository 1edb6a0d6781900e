"""The restricted Boltzmann machine against its joint distribution, enumerated state by state."""

from itertools import product
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.representations import boltzmann as spec
from verify.oracle.precise import precisely
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, seeds

NOT_CLOSED_FORM = {
    "rbm_gibbs": "random",
    "rbm_contrastive_divergence": "random",
    "rbm_train": "random",
}

SHAPES = st.sampled_from([(2, 3), (3, 2), (1, 1)])
ALLOWED = 256 * U
"""An energy sums up to 11 parameters, each below 1, and so errs by at most 121 u. That becomes the
relative error of a weight, and a probability is a quotient of weights."""


def _states(units: int) -> Floats:
    return np.array(list(product((0.0, 1.0), repeat=units)))


def _machine(seed: int, d: int, k: int) -> reference.RBM:
    rng = np.random.default_rng(seed)
    return reference.RBM(*(rng.uniform(-1, 1, shape) for shape in ((d, k), d, k)))


def _weights(rbm: reference.RBM) -> Floats:
    return precisely(spec.joint_weights, *rbm, *map(_states, rbm.weights.shape))


@check("autoencoder.rbm", tries=10, seed=seeds, shape=SHAPES)
def conditionals_come_from_the_joint(seed: int, shape: tuple[int, int]) -> None:
    """`rbm_hidden_probabilities` and `rbm_visible_probabilities` equal those of the joint."""
    rbm, (V, H) = _machine(seed, *shape), map(_states, shape)
    joint = _weights(rbm)
    encoder, decoder = joint @ H / joint.sum(1)[:, None], joint.T @ V / joint.sum(0)[:, None]
    expect_close(reference.rbm_hidden_probabilities(rbm, V), encoder, ALLOWED, "mpmath")
    expect_close(reference.rbm_visible_probabilities(rbm, H), decoder, ALLOWED, "mpmath")


@check("autoencoder.rbm-likelihood", tries=10, seed=seeds, shape=SHAPES)
def likelihood_is_the_marginal(seed: int, shape: tuple[int, int]) -> None:
    """`rbm_free_energy`, `rbm_log_partition` and `rbm_log_likelihood` equal sums of the joint."""
    rbm, V = _machine(seed, *shape), _states(shape[0])
    marginal = _weights(rbm).sum(axis=1)
    expect_close(reference.rbm_free_energy(rbm, V), -np.log(marginal), ALLOWED, "mpmath")
    expect_close(reference.rbm_log_partition(rbm), np.log(marginal.sum()), ALLOWED, "mpmath")
    true = np.log(marginal / marginal.sum())
    expect_close(reference.rbm_log_likelihood(rbm, V), true, ALLOWED, "mpmath")


@check(
    "autoencoder.rbm-likelihood",
    tries=3,
    examples=[{"seed": 0, "shape": (3, 2)}],
    seed=seeds,
    shape=SHAPES,
)
def gradient_is_the_derivative(seed: int, shape: tuple[int, int]) -> None:
    """`rbm_log_likelihood_gradient` is the derivative of the enumerated log-likelihood."""
    rbm, (V, H), (d, k) = _machine(seed, *shape), map(_states, shape), shape
    seen = np.random.default_rng(seed).integers(len(V), size=3)

    def log_likelihood(m: Any, theta: Any) -> Any:
        W, b, c = theta[: d * k].reshape(d, k), theta[d * k : -k], theta[-k:]
        marginal = m.sum(spec.joint_weights(m, W, b, c, m.array(V), m.array(H)))[:, 0]
        return m.mean(m.log(marginal[seen] / m.sum(marginal)))

    got = reference.rbm_log_likelihood_gradient(rbm, V[seen])
    flat_gradient, theta = (np.concatenate(parts, axis=None) for parts in (got, rbm))
    expect_gradient(flat_gradient, log_likelihood, theta, ALLOWED)


@check("autoencoder.rbm-sampling")
def chains_follow_the_exact_transition_matrix(seed: int) -> None:
    """`rbm_gibbs` and `rbm_contrastive_divergence` match powers of the enumerated transition
    matrix: far from the model after one step, and close to it after 20."""
    rbm = reference.RBM(np.array([[3, -1], [3, 0.5]]), np.array([-1.5, -2]), np.array([-3, 0.5]))
    rng, n, V, H, joint = np.random.default_rng(seed), 10_000, _states(2), _states(2), _weights(rbm)
    encoder = joint / joint.sum(axis=1, keepdims=True)
    transition, hidden = encoder @ (joint / joint.sum(axis=0)).T, encoder @ H
    data, exact = np.tile(V[-1], (n, 1)), reference.rbm_log_likelihood_gradient(rbm, V[-1:])
    # Hoeffding: 24 means of values in [0, 1] fail by luck with probability 48 exp(-18) < 1e-6.
    allowed = np.sqrt(18 / (2 * n))
    for steps in (1, 20):
        reached = np.linalg.matrix_power(transition, steps)[-1]
        samples = reference.rbm_gibbs(rbm, data, rng, steps=steps)
        frequencies = np.mean(np.all(samples[:, None] == V, axis=2), axis=0)
        expect_close(frequencies, reached, allowed, "experiment")
        shares = np.eye(4)[-1] - reached
        means = (V.T * shares) @ hidden, shares @ V, shares @ hidden
        estimate = reference.rbm_contrastive_divergence(rbm, data, rng, steps=steps)
        for got, mean in zip(estimate, means, strict=True):
            expect_close(got, mean, allowed, "experiment")
        gaps = abs(means[0] - exact.weights).max(), abs(reached - joint.sum(1) / joint.sum()).max()
        if steps == 1:
            expect(np.greater(gaps, 2 * allowed), "one step leaves a bias that the samples show")
        else:
            expect(np.less(gaps, allowed / 100), "a long chain leaves almost none")


@check("autoencoder.rbm-sampling")
def training_finds_the_dependence() -> None:
    """Trained on two opposite patterns, `rbm_train` gives them most of the enumerated probability.
    The best model with independent units, from which it starts, gives them 1/8."""
    rbm = reference.rbm_train(np.tile([[0, 0, 0, 0], [1, 1, 1, 1]], (200, 1)), 4, 0)
    marginal = _weights(rbm).sum(axis=1)
    expect(marginal[[0, -1]].sum() > marginal.sum() / 2, "the patterns have most of the mass")


@check("autoencoder.stochastic-compatibility", tries=10, seed=seeds)
def only_tied_weights_are_compatible(seed: int) -> None:
    """The conditionals of a joint share its odds ratio. A binary encoder and decoder do so when
    they come from one Boltzmann machine, and not when their weights differ."""
    rbm, states = _machine(seed, 1, 1), _states(1)

    def log_odds_ratio(on: Floats) -> float:
        return float(np.log(spec.odds_ratio(np.hstack([1 - on, on]))))

    encoder = log_odds_ratio(reference.rbm_hidden_probabilities(rbm, states))
    for shift in (0, 1):
        other = rbm._replace(weights=rbm.weights + shift)
        decoder = log_odds_ratio(reference.rbm_visible_probabilities(other, states))
        # Eight probabilities, each within 4 u; taking 1 - p magnifies that by up to e³.
        expect_close(decoder - encoder, shift, 8 * 4 * 21 * U, "property")
