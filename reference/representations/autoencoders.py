"""The one encoder and decoder that every auto-encoder objective shares, and how to train it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    Seed,
    any_array,
    count,
    float_dtype,
    generator,
    nonempty,
    require_functions,
    rounded,
)
from reference._features import (
    HasFeatures,
    feature_names,
)
from reference.networks._primitives import LAYER_UNITS, lookup
from reference.networks.perceptrons import (
    Layer,
    mlp_flatten,
    mlp_forward,
    mlp_init,
    mlp_unflatten,
    named_inputs,
)
from reference.optimization.minimization import Minimization, minimize
from reference.optimization.optimizers import MomentumState, momentum_step
from reference.representations.principal_components import pca

__all__ = [
    "Autoencoder",
    "AutoencoderFit",
    "AutoencoderLoss",
    "autoencoder_flatten",
    "autoencoder_init",
    "autoencoder_train",
    "autoencoder_unflatten",
    "linear_autoencoder",
    "pretrain_stack",
]


class Autoencoder(NamedTuple):
    """Two perceptrons. The code is `mlp_forward(encoder, X).output`, and likewise the decoding."""

    encoder: tuple[Layer, ...]
    decoder: tuple[Layer, ...]


class _AutoencoderLoss(NamedTuple):
    value: Array
    gradient: Array


class AutoencoderLoss(HasFeatures, _AutoencoderLoss):
    """An objective's mean over the examples, and its gradient in `autoencoder_flatten` order."""


class AutoencoderFit(NamedTuple):
    """The trained model, and the `run` of `minimize`, which says why it stopped."""

    model: Autoencoder
    run: Minimization


def autoencoder_init(
    sizes: Sequence[int],
    rng: Seed,
    *,
    unit: str = "tanh",
    code_unit: str = "identity",
    output: str = "identity",
    variational: bool = False,
) -> Autoencoder:
    """A random encoder through `sizes`, from the input's to the code's, and a decoder back.

    Hidden layers have `unit`, the code has `code_unit`, and the decoder ends with `output`; leave
    that alone to get logits. A `variational` encoder has two outputs for each code entry, as
    `vae_objective` expects.

    >>> model = autoencoder_init([6, 4, 2], rng=0)
    >>> [layer.weights.shape for layer in model.encoder + model.decoder]
    [(6, 4), (4, 2), (2, 4), (4, 6)]
    """
    if any_array(sizes, "sizes").ndim != 1 or len(sizes) < 2:
        raise ValueError(f"sizes must list the widths from input to code, but is {sizes!r}")
    if variational and code_unit != "identity":
        raise ValueError("code_unit must be 'identity' for a variational encoder")
    lookup(code_unit, LAYER_UNITS, "code_unit")
    outputs = count(sizes[-1], "each of sizes") * (2 if variational else 1)
    rng = generator(rng)
    encoder = mlp_init([*sizes[:-1], outputs], rng, unit=unit, output=code_unit)
    return Autoencoder(encoder, mlp_init(sizes[::-1], rng, unit=unit, output=output))


def autoencoder_flatten(model: Autoencoder) -> Array:
    """All parameters as one vector: the encoder's, then the decoder's, as in `mlp_flatten`.

    >>> autoencoder_flatten(Autoencoder([Layer([[1]], [2])], [Layer([[3]], [4])]))
    array([1., 2., 3., 4.])
    """
    encoder, decoder = halves(model)
    return mlp_flatten([*encoder, *decoder])


def autoencoder_unflatten(parameters: ArrayLike, model: Autoencoder) -> Autoencoder:
    """An auto-encoder with the shapes and units of `model`, and these parameters.

    >>> model = autoencoder_init([1, 1], rng=0)
    >>> autoencoder_unflatten([1, 2, 3, 4], model).decoder[0].bias
    array([4.])
    """
    encoder, decoder = halves(model)
    layers = mlp_unflatten(parameters, [*encoder, *decoder])
    return Autoencoder(layers[: len(encoder)], layers[len(encoder) :])


def linear_autoencoder(X: ArrayLike, code_size: int) -> Autoencoder:
    """The affine auto-encoder with the least squared error on X whose code is that of `pca`.

    The mean is folded into the biases, so under a large offset `pca_encode` is more accurate.

    >>> model = linear_autoencoder([[0, 0], [-3, 4], [3, -4]], 1)
    >>> mlp_forward(model.encoder, [[-3, 4]]).output.round(12)
    array([[5.]])
    """
    shape = nonempty(X, "X", ndim=2).shape
    if count(code_size, "code_size") > min(shape):
        raise ValueError(f"code_size is {code_size}, but X of shape {shape} allows {min(shape)}")
    mean, components, _ = pca(X, code_size)
    shift = rounded(-(components.astype(np.float64) @ mean.astype(np.float64)), float_dtype(X))
    return Autoencoder(
        (Layer(components.T, shift, features=feature_names(X)),), (Layer(components, mean),)
    )


def pretrain_stack(X: ArrayLike, trainers: Iterable[Callable[[Array], Autoencoder]]) -> Autoencoder:
    """Train auto-encoders greedily, each on the codes of the one before, and nest them.

    A trainer maps data to an auto-encoder of them. The decoder of each but the first must output
    the reconstruction itself, not its logits. Fine-tune the result with `autoencoder_train`.

    >>> X = np.random.default_rng(0).standard_normal((9, 4))
    >>> stack = pretrain_stack(X, [lambda X, k=k: linear_autoencoder(X, k) for k in (3, 1)])
    >>> [layer.weights.shape for layer in stack.encoder + stack.decoder]
    [(4, 3), (3, 1), (1, 3), (3, 4)]
    """
    stack, codes = Autoencoder((), ()), rounded(nonempty(X, "X", ndim=2), float_dtype(X))
    if not isinstance(trainers, Iterable):
        raise ValueError(f"trainers must list functions of the data, not be {trainers!r}")
    for train in trainers:
        if not callable(train):
            raise ValueError(f"trainers must hold functions of the data, not {train!r}")
        encoder, decoder = halves(train(codes), "the result of each trainer")
        stack = Autoencoder((*stack.encoder, *encoder), (*decoder, *stack.decoder))
        codes = mlp_forward(encoder, codes).output
    if not stack.encoder:
        raise ValueError("trainers must not be empty")
    return stack._replace(encoder=named_inputs(stack.encoder, feature_names(X)))


def autoencoder_train(
    model: Autoencoder,
    objective: Callable[[Autoencoder], AutoencoderLoss],
    step_size: float,
    *,
    momentum: float = 0.9,
    max_steps: int = 1000,
    tolerance: float | None = 1e-8,
    project: Callable[[Autoencoder], Autoencoder] | None = None,
) -> AutoencoderFit:
    """Minimize `objective(model)` by `momentum_step`, or raise `DivergenceError`.

    The objective is called once for each iterate, so it may draw a minibatch or fresh noise; pass
    `tolerance=None` then. `project` maps a model to the nearest one that meets a constraint.

    >>> X = [[1, 2], [2, 4], [-3, -6]]
    >>> start = autoencoder_init([2, 1], rng=0)
    >>> fit = autoencoder_train(start, lambda model: autoencoder_objective(model, X), 0.005)
    >>> fit.run.converged, float(fit.run.values[-1].round(12))
    (True, 0.0)
    """
    require_functions(objective=objective)
    if project is not None:
        require_functions(project=project)
    latest: list[Array] = []
    features = None

    def projection(parameters: Array) -> Array:
        assert project is not None
        return autoencoder_flatten(project(autoencoder_unflatten(parameters, model)))

    def value(parameters: Array) -> Array:
        nonlocal features
        loss = objective(autoencoder_unflatten(parameters, model))
        if not (isinstance(loss, tuple) and len(loss) == 2):
            raise ValueError("objective must return a value and a gradient, as an AutoencoderLoss")
        latest[:], features = loss, getattr(loss, "features", None)
        return latest[0]

    run = minimize(
        value,
        lambda _: latest[1],  # minimize asks for the gradient right after the value
        MomentumState(autoencoder_flatten(model)),
        partial(momentum_step, step_size=step_size, momentum=momentum),
        max_steps=max_steps,
        tolerance=tolerance,
        project=projection if project else None,
        keep_path=False,
    )
    encoder, decoder = autoencoder_unflatten(run.x, model)
    return AutoencoderFit(Autoencoder(named_inputs(encoder, features), decoder), run)


def halves(model: Autoencoder, name: str = "model") -> Autoencoder:
    """The encoder and the decoder, once they are known to be perceptrons."""
    if not isinstance(model, Autoencoder):
        raise ValueError(f"{name} must be an Autoencoder, not {type(model).__name__}")
    for half, layers in model._asdict().items():
        listed = isinstance(layers, Sequence) and len(layers) > 0
        if not (listed and all(isinstance(layer, Layer) for layer in layers)):
            raise ValueError(f"{half} must be a list or tuple of at least one Layer")
    return model
