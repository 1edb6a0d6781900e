"""Penalties on a code against their derived forms, and the objectives that include them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.representations import code_penalties as spec
from spec.representations.autoencoder_objectives import reconstruction_loss
from spec.representations.autoencoders import perceptron
from verify.oracle.derivatives import difference_gradient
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


def _expect_penalized(
    seed: int, penalty: Callable[[Any, Any], Any], code_unit: str = "identity", **weights: Any
) -> None:
    """Assert that the objective with these `weights` is the squared error plus Σ penalty(m, h)."""
    rng = np.random.default_rng(seed)
    model, X = random_model(rng, [2, 2], code_unit=code_unit), rng.random((2, 2))

    def losses(m: Any, encoder: Layers, decoder: Layers) -> Any:
        h = perceptron(m, encoder, m.array(X))
        if code_unit == "sigmoid":
            h = 1 / (1 + m.exp(-h))
        r = perceptron(m, decoder, h)
        return reconstruction_loss(m, "squared", r, m.array(X)) + m.sum(penalty(m, h))

    expect_objective(reference.autoencoder_objective(model, X, **weights), model, losses)


@check(
    "autoencoder.student-t",
    tries=15,
    examples=[{"h": 1e200, "alpha": 1e200}, {"h": -1e-9, "alpha": 1.0}],
    h=reals(-1e6, 1e6),
    alpha=reals(0.01, 100),
)
def student_t_is_the_derived_penalty(h: float, alpha: float) -> None:
    """`student_t_penalty` and its gradient keep their relative accuracy at any size of αh."""
    values, slope = {spec.h: h, spec.alpha: alpha}, spec.STUDENT_T_PENALTY.diff(spec.h)
    # Neither has more than 8 roundings, or a sum of unlike signs; squaring doubles the first.
    for got, derived in (
        (reference.student_t_penalty(h, alpha), spec.STUDENT_T_PENALTY),
        (reference.student_t_penalty_vjp(3, h, alpha), 3 * slope),
    ):
        true = evaluate(derived, values)
        expect_close(got, true, 10 * U * abs(true), "symbolic")


@check("autoencoder.student-t", tries=3, seed=seeds)
def student_t_objective(seed: int) -> None:
    """`autoencoder_objective` adds the Student-t penalty, with its gradient."""
    _expect_penalized(seed, lambda m, h: m.log(1 + 4 * h**2) / 2, student_t=0.5, alpha=2)


@check("autoencoder.kl-penalty", tries=3, seed=seeds, t=reals(0.01, 0.99))
def kl_objective(seed: int, t: float) -> None:
    """`autoencoder_objective` adds the cross-entropy with the target t, with its gradient."""

    def penalty(m: Any, h: Any) -> Any:
        return -(m.number(t) * m.log(h) + (1 - m.number(t)) * m.log(1 - h)) / 2

    _expect_penalized(seed, penalty, "sigmoid", kl=0.5, kl_target=t)


@check("autoencoder.kl-penalty", tries=10, t=reals(0.01, 0.99), shift=reals(0.01, 4))
def kl_penalty_is_least_at_the_target(t: float, shift: float) -> None:
    """At h = t the penalty is the entropy of t, and it is larger on either side."""

    def penalty(logit: float) -> float:
        encoder, decoder = reference.Layer([[0]], [logit], "sigmoid"), reference.Layer([[0]], [0])
        model = reference.Autoencoder((encoder,), (decoder,))
        return float(reference.autoencoder_objective(model, [[0]], kl=1, kl_target=t).value)

    logit, entropy = np.log(t / (1 - t)), evaluate(spec.KL_PENALTY, {spec.h: t, spec.t: t})
    # A few roundings of terms below 5; the logit's own error does not count at a minimum.
    expect_close(penalty(logit), entropy, 4 * 5 * U, "symbolic")
    expect(min(penalty(logit - shift), penalty(logit + shift)) > entropy, "a larger penalty")


@check("autoencoder.code-prior", tries=3, seed=seeds)
def laplace_objective(seed: int) -> None:
    """`autoencoder_objective` adds the L1 penalty of a Laplace prior, with its gradient."""
    _expect_penalized(seed, lambda m, h: m.abs(h) / 2, l1=0.5)


@check("autoencoder.code-prior", tries=10, seed=seeds, rate=reals(0.01, 4))
def prior_makes_the_code_more_probable(seed: int, rate: float) -> None:
    """With a Laplace prior, `sparse_codes` is more probable under it than the best-fitting code."""
    rng = np.random.default_rng(seed)
    dictionary, X = rng.standard_normal((3, 4)), rng.standard_normal((2, 4))
    free, shrunk = (abs(reference.sparse_codes(dictionary, X, l1)).sum(1) for l1 in (0, rate))
    expect(shrunk < free, "a smaller L1 norm")


@check("autoencoder.contractive", tries=5, seed=seeds, sizes=st.sampled_from([[3, 2], [3, 2, 2]]))
def penalty_sums_the_squared_gradients(seed: int, sizes: list[int]) -> None:
    """`contractive_penalty` is the sum of the units' squared gradients, found by differences."""
    rng = np.random.default_rng(seed)
    encoder, X = random_model(rng, sizes, code_unit="tanh").encoder, rng.random((2, 3))

    def unit(m: Any, X: Any, i: int) -> Any:
        layers = [(m.array(layer.weights), m.array(layer.bias)) for layer in encoder]
        return m.tanh(perceptron(m, layers, X))[:, i]

    true = np.sum([difference_gradient(partial(unit, i=i), X) ** 2 for i in range(2)], axis=(0, 2))
    expect_close(reference.contractive_penalty(encoder, X), true, ALLOWED, "differences")


@check("autoencoder.contractive", tries=2, seed=seeds)
def contractive_objective(seed: int) -> None:
    """`autoencoder_objective` adds the contractive penalty, with its gradient, at either depth."""
    rng = np.random.default_rng(seed)
    X = rng.random((2, 2))

    def losses(m: Any, encoder: Layers, decoder: Layers) -> Any:
        h, tangents = m.array(X), list(m.identity(2))
        for W, c in encoder:
            h = m.tanh(h @ W + c)
            tangents = [(tangent @ W) * (1 - h**2) for tangent in tangents]
        error = reconstruction_loss(m, "squared", perceptron(m, decoder, h), m.array(X))
        return error + sum(m.sum(tangent**2) for tangent in tangents) / 2

    for sizes in ([2, 2], [2, 2, 1]):
        model = random_model(rng, sizes, code_unit="tanh")
        expect_objective(reference.autoencoder_objective(model, X, contraction=0.5), model, losses)
