"""The gradient of a 784-256-10 perceptron, against autograd."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np

import reference
from benchmarks.timing import Comparison, compare

UNITS = {"relu": lambda a: anp.maximum(a, 0), "tanh": anp.tanh}


def loss(parameters: Any, X: Any, onehot: Any, unit: Callable[[Any], Any]) -> Any:
    (W, c), (V, b) = parameters
    logits = anp.dot(unit(anp.dot(X, W) + c), V) + b
    logits = logits - anp.max(logits, axis=1, keepdims=True)
    return anp.mean(anp.log(anp.sum(anp.exp(logits), axis=1)) - anp.sum(logits * onehot, axis=1))


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    for batch, name in product((128, 1280), UNITS):
        X, labels = rng.standard_normal((batch, 784)), rng.integers(10, size=batch)
        layers = reference.mlp_init([784, 256, 10], rng, unit=name)
        parameters = [(layer.weights, layer.bias) for layer in layers]
        yield compare(
            f"gradient of a 784-256-10 {name} perceptron, batch of {batch}",
            partial(reference.mlp_gradient, layers, X, labels, "cross_entropy"),
            "autograd",
            partial(autograd.grad(loss), parameters, X, np.eye(10)[labels], UNITS[name]),
            target=1.0 if batch == 128 else None,
            repeats=12_800 // batch,
        )
