"""Auto-encoders against their objective in mpmath, and linear ones against principal components."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.representations import autoencoders as spec
from spec.representations.autoencoder_objectives import reconstruction_loss
from verify.oracle.precise import precisely
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, orthonormal, seeds
from verify.suite.topics.representations.principal_components import (
    BACKWARD,
    principal_axes,
    with_deviations,
)

NOT_CLOSED_FORM = {"autoencoder_init": "random", "autoencoder_train": "iterative"}

ALLOWED = 50 * 512 * U
"""For the models of `random_model`, on data in [0, 1]: no path through the two passes has over 50
roundings, and the terms of a value or a partial derivative total less than 512."""

Layers = list[tuple[Any, Any]]


def random_model(rng: np.random.Generator, sizes: list[int], **units: Any) -> reference.Autoencoder:
    """An auto-encoder whose weights and biases lie in [-1, 1]."""
    model = reference.autoencoder_init(sizes, rng, **units)
    parameters = rng.uniform(-1, 1, len(reference.autoencoder_flatten(model)))
    model = reference.autoencoder_unflatten(parameters, model)
    expect(reference.autoencoder_flatten(model) == parameters, "flattening undoes unflattening")
    expect(_parameters(model) == parameters, "the documented order of the parameters")
    return model


def _parameters(model: reference.Autoencoder) -> Floats:
    parts = [(layer.weights, layer.bias) for layer in (*model.encoder, *model.decoder)]
    return np.concatenate([array.ravel() for pair in parts for array in pair])


def expect_objective(
    got: reference.AutoencoderLoss,
    model: reference.Autoencoder,
    losses: Callable[[Any, Layers, Layers], Any],
) -> None:
    """Assert that `got` is the mean of `losses(m, encoder, decoder)`, with its gradient."""

    def objective(m: Any, parameters: Any) -> Any:
        layers, start = [], 0
        for layer in (*model.encoder, *model.decoder):
            middle = start + layer.weights.size
            end = middle + layer.bias.size
            layers.append(
                (parameters[start:middle].reshape(layer.weights.shape), parameters[middle:end])
            )
            start = end
        return m.mean(losses(m, layers[: len(model.encoder)], layers[len(model.encoder) :]).T)[0, 0]

    expect_close(got.value, precisely(objective, _parameters(model)), ALLOWED, "mpmath")
    expect_gradient(got.gradient, objective, _parameters(model), ALLOWED)


def _reconstruction(model: reference.Autoencoder, X: Floats) -> Floats:
    return reference.mlp_forward([*model.encoder, *model.decoder], X).output


def _error(model: reference.Autoencoder, X: Floats) -> float:
    return float(reference.autoencoder_objective(model, X).value)


@check("autoencoder.reconstruction", tries=3, seed=seeds)
def objective_is_the_mean_loss(seed: int) -> None:
    """`autoencoder_objective` is the mean squared error of a deep model, with its gradient."""
    rng = np.random.default_rng(seed)
    model, X = random_model(rng, [3, 2, 1]), rng.random((2, 3))

    def losses(m: Any, encoder: Layers, decoder: Layers) -> Any:
        r = spec.perceptron(m, decoder, spec.perceptron(m, encoder, m.array(X)))
        return reconstruction_loss(m, "squared", r, m.array(X))

    expect_objective(reference.autoencoder_objective(model, X), model, losses)


DEVIATIONS = [1, 0.7, 0.3]
PROJECTION_ERROR = BACKWARD / 0.3 * 4
"""Components turn by the backward error over the least gap in `DEVIATIONS`, and act on points of
norm below 4."""


def _data(seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    return with_deviations(rng, 6, DEVIATIONS) + rng.uniform(-0.5, 0.5, 3)


def _principal_projection(X: Floats, k: int) -> Floats:
    axes, mean = principal_axes(X)[1][:k], X.mean(axis=0)
    return np.asarray((X - mean) @ axes.T @ axes + mean)


def _least_error(k: int) -> float:
    return float(np.sum(np.square(DEVIATIONS[k:]))) * 5 / 6


@check("autoencoder.bottleneck", tries=10, seed=seeds)
def only_a_full_code_is_the_identity(seed: int) -> None:
    """`linear_autoencoder` is the identity with a full-size code. With a smaller one, it maps some
    direction to zero."""
    X, points = _data(seed), np.vstack([np.zeros(3), np.eye(3)])
    full = _reconstruction(reference.linear_autoencoder(X, 3), points)
    expect_close(full, points, PROJECTION_ERROR, "property")
    narrow = _reconstruction(reference.linear_autoencoder(X, 2), points)
    singular = np.linalg.svd(narrow[1:] - narrow[0], compute_uv=False)
    expect_close(singular, [1, 1, 0], PROJECTION_ERROR, "property")


@check("autoencoder.linear-pca", tries=8, seed=seeds, k=st.integers(1, 2))
def closed_form_is_the_principal_projection(seed: int, k: int) -> None:
    """`linear_autoencoder` projects on mpmath's leading eigenvectors, its error is the sum of the
    other eigenvalues, and models near and far do worse."""
    X, rng = _data(seed), np.random.default_rng(seed + 1)
    model = reference.linear_autoencoder(X, k)
    expect_close(_reconstruction(model, X), _principal_projection(X, k), PROJECTION_ERROR, "mpmath")
    # The residuals are of size below 1, and enter squared.
    expect_close(_error(model, X), _least_error(k), 2 * PROJECTION_ERROR, "property")
    best = reference.autoencoder_flatten(model)
    for size in (0.001, 0.1, 1):
        rival = reference.autoencoder_unflatten(rng.normal(best, size), model)
        expect(_error(rival, X) > _least_error(k), "a larger error")


@check("autoencoder.linear-pca", tries=2, seed=seeds, k=st.integers(1, 2))
def descent_finds_the_principal_subspace(seed: int, k: int) -> None:
    """From a random start, `autoencoder_train` reaches the projection on the principal subspace."""
    X, W = _data(seed), orthonormal(np.random.default_rng(seed + 1), 3, k) / 2
    # Descent nearly conserves the difference of the layers' Gram matrices. A start where it is zero
    # ends with a nearly orthonormal code, so the rate does not depend on the draw. A start within δ
    # of a saddle adds only of the order of log(1/δ) steps.
    encoder, decoder = reference.Layer(W, np.zeros(k)), reference.Layer(W.T, np.zeros(3))
    start = reference.Autoencoder((encoder,), (decoder,))
    objective = partial(reference.autoencoder_objective, X=X)
    fit = reference.autoencoder_train(start, objective, 0.1, momentum=0.7, tolerance=1e-7)
    expect(fit.run.converged, "the gradient falls below 1e-7")
    # Off the valley of equivalent models, the least curvature is of the order of the least
    # variance, 0.075, and above 0.01. That leaves 1e-7/0.01, for points of norm below 4.
    expect_close(_reconstruction(fit.model, X), _principal_projection(X, k), 4e-5, "mpmath")


@check("autoencoder.pretraining", tries=8, seed=seeds, widths=st.sampled_from([(2, 1), (3, 2, 2)]))
def linear_stack_is_pca(seed: int, widths: tuple[int, ...]) -> None:
    """`pretrain_stack` of optimal linear stages projects as PCA does at the last width."""
    X = _data(seed)
    stages = [partial(reference.linear_autoencoder, code_size=k) for k in widths]
    got = _reconstruction(reference.pretrain_stack(X, stages), X)
    true = _principal_projection(X, widths[-1])
    expect_close(got, true, len(widths) * PROJECTION_ERROR, "mpmath")


@check("autoencoder.pretraining")
def nonlinear_stack_beats_pca_on_a_curve() -> None:
    """With a code of one number, a fine-tuned stack of two tanh auto-encoders has under half of
    PCA's error on a parabola, at points it was not trained on.

    The claim is that one such stack exists, so the start is fixed and nothing is left to luck.
    """
    rng, t = np.random.default_rng(0), np.linspace(-1, 1, 41)
    curve = np.column_stack([t, t**2])
    seen, unseen = curve[::2], curve[1::2]

    def train(model: reference.Autoencoder, X: Floats, steps: int = 30) -> reference.Autoencoder:
        objective = partial(reference.autoencoder_objective, X=X)
        return reference.autoencoder_train(model, objective, 0.05, max_steps=steps).model

    outer = reference.autoencoder_init([2, 4], rng, code_unit="tanh")
    inner = reference.autoencoder_init([4, 1], rng, output="tanh")
    stack = reference.pretrain_stack(seen, [partial(train, outer), partial(train, inner)])
    tuned, linear = train(stack, seen, 300), reference.linear_autoencoder(unseen, 1)
    expect(_error(tuned, unseen) < _error(linear, unseen) / 2, "half of PCA's error", "experiment")
