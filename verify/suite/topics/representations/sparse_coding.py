"""Sparse codes against their optimality conditions, evaluated in mpmath."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.representations.autoencoder_objectives import reconstruction_loss
from spec.representations.autoencoders import perceptron
from verify.oracle.precise import precisely
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, conditioned, reals, seeds
from verify.suite.topics.representations.autoencoders import Layers, expect_objective, random_model

RESIDUAL = 64 * U
"""The error of a correlation, relative to the atom and to the vectors that the residual sums: the
solver stops at 8 u, and the rest is for its updates of at most 6 entries."""


def _expect_optimal(h: Floats, pull: Floats, l1: float, allowed: Any) -> None:
    """Assert that `pull`, minus the gradient of the smooth terms, is a subgradient of l1 Σ |h|."""
    subgradient = np.where(h == 0, np.clip(pull, -l1, l1), l1 * np.sign(h))
    expect_close(pull, subgradient, allowed, "mpmath")


@check(
    "autoencoder.sparse-coding",
    tries=30,
    seed=seeds,
    shape=st.tuples(st.integers(1, 6), st.integers(1, 4)),
    l1=reals(0, 2),
    tied=st.booleans(),
)
def codes_meet_the_optimality_conditions(
    seed: int, shape: tuple[int, int], l1: float, tied: bool
) -> None:
    """`sparse_codes` meets the optimality conditions, even with zero, repeated or surplus atoms."""
    rng = np.random.default_rng(seed)
    D, X = rng.uniform(-1, 1, shape), rng.uniform(-2, 2, (2, shape[1]))
    if tied:
        D, X = D.round(), X.round()
    h, lengths = reference.sparse_codes(D, X, l1), np.linalg.norm(D, axis=1)
    pull = precisely(lambda m, D, X, h: 2 * (X - h @ D) @ D.T, D, X, h)
    sizes = np.linalg.norm(X, axis=1) + abs(h) @ lengths
    _expect_optimal(h, pull, l1, 2 * RESIDUAL * np.outer(sizes, lengths))


@check("autoencoder.sparse-coding-certificate", tries=10, seed=seeds, l1=reals(0.1, 2))
def certified_code_is_found(seed: int, l1: float) -> None:
    """For an example built so that a chosen code meets the conditions, `sparse_codes` finds it."""
    rng = np.random.default_rng(seed)
    D, h = conditioned(rng, 4, 4, 3), rng.uniform(1, 2, 4) * rng.integers(-1, 2, 4)
    pull = l1 * np.where(h == 0, rng.uniform(-0.9, 0.9, 4), np.sign(h))
    (got,) = reference.sparse_codes(D, [h @ D + np.linalg.solve(D, pull / 2)], l1)
    # DD' has an inverse of norm 9, and the vectors in the residual total less than 20.
    expect_close(got, h, 9 * 20 * RESIDUAL, "property")
    expect((got == 0) == (h == 0), "exact zeros for the unused atoms")


@check("autoencoder.psd", tries=10, seed=seeds, l1=reals(0, 1), coupling=reals(0, 4))
def predictive_codes_are_optimal(seed: int, l1: float, coupling: float) -> None:
    """`psd_codes` meets the optimality conditions. Without coupling its cost is that of
    `sparse_codes`, and a strong coupling brings it to the encoder's output."""
    rng = np.random.default_rng(seed)
    model, X = random_model(rng, [2, 3], code_unit="tanh"), rng.random((2, 2))
    (encoder,), (decoder,) = model
    D, b, predicted = decoder.weights, decoder.bias, np.tanh(X @ encoder.weights + encoder.bias)

    def pull(m: Any, D: Any, X: Any, h: Any) -> Any:
        return 2 * (X - b - h @ D) @ D.T + 2 * coupling * (predicted - h)

    h = reference.psd_codes(model, X, l1, coupling)
    # With the coupling appended, atoms are shorter than 3 and examples shorter than 5.
    allowed = 2 * RESIDUAL * 3 * (5 + 3 * abs(h).sum())
    _expect_optimal(h, precisely(pull, D, X, h), l1, allowed)
    codes = reference.psd_codes(model, X, l1, 0), reference.sparse_codes(D, X - b, l1)
    costs = [reference.psd_objective(model, X, code, l1, 0).value for code in codes]
    # By convexity, costs differ by at most the error of a gradient times the distance.
    size = 5 + 3 * sum(abs(code).sum() for code in codes)
    expect_close(costs[0], costs[1], 2 * RESIDUAL * size**2, "property")
    # 2γ|h - f(x)| is at most l1 plus the pull of the squared error, which is below 20 near f(x).
    expect_close(reference.psd_codes(model, X, l1, 1e9), predicted, 21 / 2e9, "property")


@check("autoencoder.psd", tries=3, seed=seeds)
def predictive_objective_is_its_formula(seed: int) -> None:
    """`psd_objective` is the error, the L1 penalty and the tie to f(x), with its gradient."""
    rng = np.random.default_rng(seed)
    model, X, h = random_model(rng, [2, 2]), rng.random((2, 2)), rng.uniform(-1, 1, (2, 2))

    def losses(m: Any, encoder: Layers, decoder: Layers) -> Any:
        x, code = m.array(X), m.array(h)
        error = reconstruction_loss(m, "squared", perceptron(m, decoder, code), x)
        return error + m.sum(m.abs(code) / 2 + 3 * (perceptron(m, encoder, x) - code) ** 2)

    expect_objective(reference.psd_objective(model, X, h, 0.5, 3), model, losses)


@check("autoencoder.sparse-coding", tries=10, seed=seeds)
def clipping_bounds_the_atoms(seed: int) -> None:
    """`clip_atoms` shortens the atoms longer than 1, and leaves the others."""
    model = random_model(np.random.default_rng(seed), [3, 4])
    D = model.decoder[0].weights
    true = precisely(lambda m, D: D / np.maximum(m.sqrt(m.sum(D * D)), 1), D)
    # A sum of three squares, a root and a quotient, for entries below 1.
    expect_close(reference.clip_atoms(model).decoder[0].weights, true, 6 * U, "mpmath")
