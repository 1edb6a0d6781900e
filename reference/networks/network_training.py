"""The loss of a perceptron on data, its gradient, and training by the optimizers."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, Seed, count, nonempty, nonnegative, rounded
from reference._features import (
    aligned,
    feature_names,
)
from reference.networks._primitives import NonFiniteError, Primitive, finite, lookup, named
from reference.networks.perceptrons import (
    ForwardPass,
    Layer,
    LayerGradient,
    _backward,
    _chain,
    _dtype,
    _forward,
    mlp_flatten,
    mlp_unflatten,
    named_inputs,
)
from reference.operations import loss as losses
from reference.operations import norms, probabilities
from reference.optimization.minimization import Minimization, minimize
from reference.optimization.optimizers import MomentumState, minibatch_indices, momentum_step

__all__ = [
    "MLPObjective",
    "MLPTraining",
    "mlp_gradient",
    "mlp_loss",
    "mlp_objective",
    "mlp_train",
]


def _means_and_variances(output: Array, y: Array) -> tuple[Array, Array]:
    if y.ndim != 2 or output.shape[1] != 2 * y.shape[1]:
        raise ValueError("the output must hold a mean, then a log-variance, for each column of y")
    means, logs = np.hsplit(output, 2)
    finite(np.exp(abs(logs)), "a variance, or its inverse,")
    return means, np.exp(logs)


def _gaussian_nll(output: Array, y: Array) -> Array:
    means, variances = _means_and_variances(output, y)
    return losses.gaussian_nll(means, y, variances)


def _gaussian_nll_vjp(upstream: Array, output: Array, y: Array) -> Array:
    means, variances = _means_and_variances(output, y)
    in_means, _, in_variances = losses.gaussian_nll_vjp(upstream, means, y, variances)
    return np.hstack([in_means, in_variances * variances])


_LOSSES = {
    **named(probabilities, "cross_entropy", "binary_cross_entropy"),
    **named(norms, "mean_squared_error"),
    **named(losses, "mean_absolute_error"),
    "gaussian_nll": Primitive(_gaussian_nll, _gaussian_nll_vjp),
    "kl_divergence": Primitive(
        lambda q, p: probabilities.kl_divergence(p, q),
        lambda upstream, q, p: probabilities.kl_divergence_vjp(upstream, p, q)[1],
    ),
}


class MLPObjective(NamedTuple):
    """The first three arguments of `minimize`, over flat parameters."""

    value: Callable[[Array], Array]
    gradient: Callable[[Array], Array]
    start: Array


class MLPTraining(NamedTuple):
    """The trained layers, and the run that made them, in which each step is an epoch."""

    layers: tuple[Layer, ...]
    run: Minimization


def mlp_loss(
    layers: Sequence[Layer],
    X: ArrayLike,
    y: ArrayLike,
    loss: str | Primitive,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
) -> Array:
    """The mean loss of an example, plus l1 Σ|W| + (l2/2) ΣW² over the weights, not the biases.

    `loss` is a `Primitive` of (output, y), or one of these, which say what the output means:

    - "cross_entropy": logits, with one integer label for each example;
    - "binary_cross_entropy": logits, with y of the same shape; the outputs' losses add;
    - "mean_squared_error" and "mean_absolute_error": predictions, with y of the same shape;
    - "kl_divergence": probabilities, as from softmax; the loss is KL(y, output);
    - "gaussian_nll": the means for all columns of y, followed by their log-variances.

    >>> print(mlp_loss([Layer([[2]], [0])], [[1], [2]], [[2], [2]], "mean_squared_error", l2=1))
    4.0
    """
    forward, each = _losses(layers, X, y, loss)
    l1, l2 = nonnegative(l1, "l1"), nonnegative(l2, "l2")
    with np.errstate(all="ignore"):
        total: Any = np.sum(each / len(forward.output))
        for penalty, strength in (losses.l1_penalty, l1), (losses.l2_penalty, l2):
            if strength:
                total += sum(penalty(_weights(layer), strength) for layer in layers)
    return rounded(total, _dtype(layers, X))


def mlp_gradient(
    layers: Sequence[Layer],
    X: ArrayLike,
    y: ArrayLike,
    loss: str | Primitive,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
) -> tuple[LayerGradient, ...]:
    """The gradient of `mlp_loss` in each layer's weights and bias, by back-propagation.

    >>> mlp_gradient([Layer([[2]], [0])], [[1], [2]], [[2], [2]], "mean_squared_error", l2=1)
    (LayerGradient(weights=array([[6.]]), bias=array([2.])),)
    """
    forward, each = _losses(layers, X, y, loss)
    l1, l2 = nonnegative(l1, "l1"), nonnegative(l2, "l2")
    upstream = np.full(each.shape, 1 / len(forward.output))
    with np.errstate(all="ignore"):
        delta = lookup(loss, _LOSSES, "loss").vjp(upstream, forward.output, np.asarray(y))
        delta = finite(delta[0] if isinstance(delta, tuple) else delta, "the loss's gradient")
        gradients, _ = _backward(delta, forward, forward.output.dtype, to_input=False)
        for vjp, strength in (losses.l1_penalty_vjp, l1), (losses.l2_penalty_vjp, l2):
            if strength:
                for (dW, _), layer in zip(gradients, layers, strict=True):
                    dW += vjp(1, _weights(layer), strength)
    dtype = _dtype(layers, X)
    return tuple(LayerGradient(rounded(dW, dtype), rounded(dc, dtype)) for dW, dc in gradients)


def mlp_objective(
    layers: Sequence[Layer],
    X: ArrayLike,
    y: ArrayLike,
    loss: str | Primitive,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
) -> MLPObjective:
    """`mlp_loss` as a function of the flat parameters, for `minimize` with any step.

    >>> layers = [Layer([[0]], [0])]
    >>> problem = mlp_objective(layers, [[-1], [1]], [[1], [5]], "mean_squared_error")
    >>> run = minimize(*problem, lambda x, g: backtracking_step(x, g, problem.value))
    >>> mlp_unflatten(run.x, layers)
    (Layer(weights=array([[2.]]), bias=array([3.]), unit='identity'),)
    """
    layers = _chain(layers)
    _losses(layers, X, y, loss)  # bad data is refused now, not at the optimizer's first step
    X, y = np.array(aligned(X, layers[0])), np.array(y)
    l1, l2 = nonnegative(l1, "l1"), nonnegative(l2, "l2")

    def value(parameters: Array) -> Array:
        return mlp_loss(mlp_unflatten(parameters, layers), X, y, loss, l1=l1, l2=l2)

    def gradient(parameters: Array) -> Array:
        at = mlp_unflatten(parameters, layers)
        return mlp_flatten(mlp_gradient(at, X, y, loss, l1=l1, l2=l2))

    return MLPObjective(value, gradient, mlp_flatten(layers))


def mlp_train(
    layers: Sequence[Layer],
    X: ArrayLike,
    y: ArrayLike,
    loss: str | Primitive,
    *,
    step_size: float,
    momentum: float = 0.9,
    epochs: int = 200,
    batch_size: int | None = None,
    rng: Seed | None = None,
    l1: float = 0.0,
    l2: float = 0.0,
    tolerance: float = 1e-8,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    patience: int | None = None,
) -> MLPTraining:
    """Lower `mlp_loss` by descent with momentum, on all the data or on minibatches drawn by `rng`.

    After each epoch the loss and gradient are taken on all the data; the run has converged when
    that gradient's norm is within `tolerance`. With `validation=(X, y)` the result is the epoch
    with the least loss there, and `patience` stops early. Divergence raises `DivergenceError`.

    >>> start, X, y = [Layer([[0]], [0])], [[-1], [1]], [[1], [5]]
    >>> layers, run = mlp_train(start, X, y, "mean_squared_error", step_size=0.2, momentum=0.5)
    >>> run.reason.value, mlp_flatten(layers).round(6)
    ('converged', array([2., 3.]))
    """
    problem = mlp_objective(layers, X, y, loss, l1=l1, l2=l2)
    layers = named_inputs(layers, feature_names(X))
    X, y, start = np.asarray(aligned(X, layers[0])), np.asarray(y), MomentumState(problem.start)
    momentum_step(start, problem.start, step_size, momentum)  # checks both, even if no step is due
    if validation is not None and not (isinstance(validation, Sequence) and len(validation) == 2):
        raise ValueError("validation must be a pair (X, y)")
    held_out = None if validation is None else mlp_objective(layers, *validation, loss).value
    if batch_size is not None:
        batches = minibatch_indices(len(X), batch_size, rng)  # type: ignore[arg-type]

    def epoch(state: MomentumState, g: Array) -> MomentumState:
        if batch_size is None:
            return momentum_step(state, g, step_size, momentum)
        try:
            for batch in islice(batches, -(-len(X) // batch_size)):
                at = mlp_unflatten(finite(np.asarray(state.x), "a parameter"), layers)
                g = mlp_flatten(mlp_gradient(at, X[batch], y[batch], loss, l1=l1, l2=l2))
                state = momentum_step(state, finite(g, "the gradient"), step_size, momentum)
        except NonFiniteError:
            return MomentumState(np.full_like(g, np.inf))  # which the driver reports as divergence
        return state

    run = minimize(
        problem.value,
        problem.gradient,
        start,
        epoch,
        max_steps=count(epochs, "epochs", least=0),
        tolerance=tolerance,
        validation=held_out,
        patience=patience,
        keep_path=False,
    )
    return MLPTraining(mlp_unflatten(run.x, layers), run)


def _weights(layer: Layer) -> Array:
    return layer.weights.astype(np.float64, copy=False)


def _losses(
    layers: Sequence[Layer], X: ArrayLike, y: ArrayLike, loss: str | Primitive
) -> tuple[ForwardPass, Array]:
    """The forward pass, left in float64, and the losses before they are averaged."""
    function = lookup(loss, _LOSSES, "loss").function
    layers = _chain(layers)
    forward = _forward(layers, nonempty(aligned(X, layers[0]), "X", ndim=2), np.dtype(np.float64))
    shape, output = nonempty(y, "y").shape, forward.output
    if shape[:1] != output.shape[:1]:
        raise ValueError(f"y has shape {shape}, but X has {len(output)} rows")
    try:
        with np.errstate(all="ignore"):
            return forward, np.asarray(function(output, np.asarray(y)))
    except NonFiniteError:
        raise
    except ValueError as error:
        raise ValueError(
            f"the loss cannot compare y, of shape {shape}, with the output, of shape"
            f" {output.shape}: {error}"
        ) from error
