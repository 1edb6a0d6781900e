"""The gradient of a 784-256-10 perceptron on a batch of 128, against autograd."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np

import reference
from benchmarks.timing import Comparison, compare


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    X, labels = rng.standard_normal((128, 784)), rng.integers(10, size=128)
    onehot = np.eye(10)[labels]
    for name, unit in ("relu", lambda a: anp.maximum(a, 0)), ("tanh", anp.tanh):
        layers = reference.mlp_init([784, 256, 10], rng, unit=name)
        parameters = [(layer.weights, layer.bias) for layer in layers]

        def loss(parameters: Any, unit: Any = unit) -> Any:
            (W, c), (V, b) = parameters
            logits = anp.dot(unit(anp.dot(X, W) + c), V) + b
            logits = logits - anp.max(logits, axis=1, keepdims=True)
            return anp.mean(anp.log(anp.sum(anp.exp(logits), axis=1)) - anp.sum(logits * onehot, 1))

        yield compare(
            f"gradient of a 784-256-10 {name} perceptron, batch of 128",
            partial(reference.mlp_gradient, layers, X, labels, "cross_entropy"),
            "autograd",
            partial(autograd.grad(loss), parameters),
            target=1.0,
            repeats=100,
        )
