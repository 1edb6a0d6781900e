"""Multilayer perceptrons: layers, the forward pass and the backward pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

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
    real_array,
    rounded,
    with_shape,
)
from reference._features import (
    Features,
    aligned,
)
from reference.networks._primitives import (
    LAYER_UNITS,
    NonFiniteError,
    Primitive,
    finite,
    lookup,
)
from reference.operations import units

__all__ = [
    "ForwardPass",
    "Layer",
    "LayerGradient",
    "MLPGradient",
    "NonFiniteError",
    "Primitive",
    "mlp_backward",
    "mlp_flatten",
    "mlp_forward",
    "mlp_init",
    "mlp_unflatten",
]


@dataclass(frozen=True, eq=False, init=False)
class Layer:
    """The map h = unit(W'x + c), with `weights` W of shape (inputs, outputs) and `bias` c.

    `unit` is "identity", the name of an elementwise or row operation ("relu", "softmax",
    "layer_norm", ...), or a `Primitive` that keeps the shape. For "maxout", W and c have one more
    axis, which holds the pieces. For "rbf", the columns of W are the centers and c holds the logs
    of the widths. The layer keeps read-only copies of its arrays. `features` names the inputs, so
    that a data frame's columns are matched by name; training on a frame sets it.
    """

    weights: Array
    bias: Array
    unit: str | Primitive
    features: Features = field(repr=False)

    def __init__(
        self,
        weights: ArrayLike,
        bias: ArrayLike,
        unit: str | Primitive = "identity",
        features: Features = None,
    ) -> None:
        lookup(unit, LAYER_UNITS, "unit")
        W = nonempty(weights, "weights", ndim=3 if unit == "maxout" else 2)
        c = real_array(bias, "bias")
        if c.shape != W.shape[1:]:
            raise ValueError(f"bias has shape {c.shape}, but the weights need {W.shape[1:]}")
        dtype = float_dtype(weights, bias)
        for name, array in ("weights", W.astype(dtype)), ("bias", c.astype(dtype)):
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        object.__setattr__(self, "unit", unit)
        if features is not None and len(features) != len(W):
            raise ValueError(f"features has {len(features)} names, but there are {len(W)} inputs")
        object.__setattr__(self, "features", None if features is None else tuple(features))


class ForwardPass(NamedTuple):
    """A network's output, and the float64 values of each layer that the backward pass needs."""

    output: Array
    layers: tuple[Layer, ...]
    inputs: tuple[Array, ...]
    preactivations: tuple[Array, ...]


class LayerGradient(NamedTuple):
    """The gradient in one layer's parameters."""

    weights: Array
    bias: Array


class MLPGradient(NamedTuple):
    """The gradient in every layer of a perceptron, and in its input."""

    layers: tuple[LayerGradient, ...]
    input: Array


def mlp_init(
    sizes: Sequence[int],
    rng: Seed,
    *,
    unit: str | Primitive = "relu",
    output: str | Primitive = "identity",
    pieces: int = 2,
) -> tuple[Layer, ...]:
    """Random layers between the given widths, the input's first; the last has the unit `output`.

    Weights are uniform with variance 2/(inputs + outputs), which roughly keeps the scale of both
    signals and gradients (Glorot and Bengio, 2010). Biases are zero. `pieces` is for maxout.

    >>> [layer.weights.shape for layer in mlp_init([4, 8, 3], rng=0)]
    [(4, 8), (8, 3)]
    """
    if any_array(sizes, "sizes").ndim != 1 or len(sizes) < 2:
        raise ValueError(f"sizes must list the widths from input to output, but is {sizes!r}")
    widths = [count(size, "each of sizes") for size in sizes]
    rng, pieces = generator(rng), count(pieces, "pieces")
    lookup(unit, LAYER_UNITS, "unit"), lookup(output, LAYER_UNITS, "output")
    layers = []
    for number, (inputs, outputs) in enumerate(pairwise(widths), 2):
        chosen = output if number == len(widths) else unit
        shape = (inputs, outputs, pieces) if chosen == "maxout" else (inputs, outputs)
        limit = np.sqrt(6 / (inputs + outputs))
        layers.append(Layer(rng.uniform(-limit, limit, shape), np.zeros(shape[1:]), chosen))
    return tuple(layers)


def mlp_forward(layers: Sequence[Layer], X: ArrayLike) -> ForwardPass:
    """Apply the layers in order to X, which has one example a row.

    The work is done in float64 and the output is rounded once. A value beyond float64's range
    raises `NonFiniteError`, since what follows it would be meaningless.

    >>> layers = [Layer([[1, -1]], [0, 0], "relu"), Layer([[1], [1]], [0])]  # the absolute value
    >>> mlp_forward(layers, [[-2], [3]]).output
    array([[2.],
           [3.]])
    """
    layers = _chain(layers)
    h = nonempty(aligned(X, layers[0]), "X", ndim=2).copy()
    return _forward(layers, h, _dtype(layers, X))


def mlp_backward(upstream: ArrayLike, forward: ForwardPass) -> MLPGradient:
    """The gradient of sum(upstream * output) in each layer's parameters, and in the input.

    From the last layer down, δ is the unit's vector-Jacobian product; then the weights get x'δ,
    the bias gets δ summed over the examples, and δW' goes to the layer below.

    >>> layers = [Layer([[1, -1]], [0, 0], "relu"), Layer([[1], [1]], [0])]
    >>> gradient = mlp_backward([[1]], mlp_forward(layers, [[-2]]))
    >>> gradient.input, gradient.layers[1].weights.ravel()
    (array([[-1.]]), array([0., 2.]))
    """
    if not isinstance(forward, ForwardPass):
        raise ValueError("forward must be the result of mlp_forward")
    delta = with_shape(upstream, "upstream", forward.output.shape)
    dtype = forward.output.dtype
    gradients, delta = _backward(delta, forward, dtype, to_input=True)
    return MLPGradient(gradients, rounded(delta, dtype))


def mlp_flatten(layers: Sequence[Layer | LayerGradient]) -> Array:
    """Parameters, or their gradients, as one vector: each layer's weights by rows, then its bias.

    >>> mlp_flatten([Layer([[1, 2], [3, 4]], [5, 6])])
    array([1., 2., 3., 4., 5., 6.])
    """
    layers = _each(layers, Layer | LayerGradient)
    return np.concatenate([np.ravel(a) for layer in layers for a in (layer.weights, layer.bias)])


def mlp_unflatten(parameters: ArrayLike, layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """Layers with the shapes and units of `layers`, and values in the order of `mlp_flatten`.

    >>> mlp_unflatten([1, 2, 3, 4], [Layer([[0, 0]], [0, 0], "tanh")])[0].bias
    array([3., 4.])
    """
    layers = _each(layers, Layer)
    vector = rounded(real_array(parameters, "parameters", ndim=1), float_dtype(parameters))
    ends = np.cumsum([a.size for layer in layers for a in (layer.weights, layer.bias)])
    if len(vector) != ends[-1]:
        raise ValueError(f"parameters has {len(vector)} entries, but the layers have {ends[-1]}")
    parts = np.split(vector, ends[:-1])
    return tuple(
        replace(layer, weights=W.reshape(layer.weights.shape), bias=c.reshape(layer.bias.shape))
        for layer, W, c in zip(layers, parts[::2], parts[1::2], strict=True)
    )


def _each(layers: Any, kind: Any) -> tuple[Any, ...]:
    if not (isinstance(layers, Sequence) and layers and all(isinstance(x, kind) for x in layers)):
        raise ValueError("layers must be a list or tuple of at least one Layer")
    return tuple(layers)


def _chain(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    layers = _each(layers, Layer)
    for index, (below, above) in enumerate(pairwise(layers), 1):
        given, taken = below.weights.shape[1], len(above.weights)
        if given != taken:
            raise ValueError(f"layers[{index}] takes {taken} inputs, but is given {given}")
    return layers


def named_inputs(layers: Sequence[Layer], features: Features) -> tuple[Layer, ...]:
    """The layers, with these names for the inputs unless they have their own."""
    return (replace(layers[0], features=layers[0].features or features), *layers[1:])


def _dtype(layers: Sequence[Layer], X: ArrayLike) -> np.dtype[Any]:
    return float_dtype(X, *(layer.weights for layer in layers))


def _forward(layers: tuple[Layer, ...], h: Array, dtype: np.dtype[Any]) -> ForwardPass:
    if h.shape[1] != (taken := len(layers[0].weights)):
        raise ValueError(f"X has {h.shape[1]} columns, but layers[0] takes {taken} inputs")
    inputs, preactivations = [], []
    for index, layer in enumerate(layers):
        inputs.append(h)
        with np.errstate(all="ignore"):
            a, h = _apply(layer, h, f"layers[{index}]")
        preactivations.append(a)
    return ForwardPass(rounded(h, dtype), layers, tuple(inputs), tuple(preactivations))


def _backward(
    delta: Array, forward: ForwardPass, dtype: np.dtype[Any], *, to_input: bool
) -> tuple[tuple[LayerGradient, ...], Array]:
    """The layers' gradients, and the input's if asked for: it can be a third of all the work."""
    gradients = []
    for index in reversed(range(len(forward.layers))):
        layer, x, a = forward.layers[index], forward.inputs[index], forward.preactivations[index]
        with np.errstate(all="ignore"):
            if layer.unit == "rbf":
                dW, dc, delta = _radial_vjp(delta, x, layer, a)
            else:
                da = _unit(layer).vjp(delta, a).reshape(len(x), -1)
                dW, dc = (x.T @ da).reshape(layer.weights.shape), da.sum(0).reshape(a.shape[1:])
                if index or to_input:
                    delta = da @ _matrix(layer).T
        for part in dW, dc, delta:
            finite(part, f"the gradient at layers[{index}]")
        gradients.append(LayerGradient(rounded(dW, dtype), rounded(dc, dtype)))
    return tuple(reversed(gradients)), delta


def _unit(layer: Layer) -> Primitive:
    return lookup(layer.unit, LAYER_UNITS, "unit")


def _matrix(layer: Layer) -> Array:
    """The weights in float64, with a maxout layer's pieces side by side."""
    return layer.weights.astype(np.float64, copy=False).reshape(len(layer.weights), -1)


def _apply(layer: Layer, x: Array, name: str) -> tuple[Array, Array]:
    """The pre-activations (for radial units, the widths) and the output."""
    bias = layer.bias.astype(np.float64)
    if layer.unit == "rbf":
        finite(np.exp(abs(bias)), f"a width of {name}, or its inverse,")
        widths = np.exp(bias)
        pairs = zip(_matrix(layer).T, widths, strict=True)
        return widths, np.column_stack([units.rbf(x, center, width) for center, width in pairs])
    a = (x @ _matrix(layer)).reshape(len(x), *bias.shape)
    a += bias
    h = np.asarray(_unit(layer).function(finite(a, f"the pre-activation of {name}")))
    if h.shape != a.shape[:2]:
        raise ValueError(f"the unit of {name} returned shape {h.shape}, not {a.shape[:2]}")
    return a, finite(h, f"the output of {name}")


def _radial_vjp(delta: Array, x: Array, layer: Layer, widths: Array) -> tuple[Array, Array, Array]:
    """A response depends on (x - center)/width alone, so its gradient in x gives the other two."""
    dW, dc, dx = np.empty(layer.weights.shape), np.empty_like(widths), np.zeros_like(x)
    for j, center in enumerate(_matrix(layer).T):
        share = units.rbf_vjp(delta[:, j], x, center, widths[j])
        dW[:, j], dc[j] = -share.sum(axis=0), -np.sum(share * (x - center))
        dx += share
    return dW, dc, dx
