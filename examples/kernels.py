"""Functions to try the auditor on."""

import numpy as np


def softplus(x):
    """As the textbook writes it."""
    return np.log(1 + np.exp(x))


def variance(x):
    """In one pass."""
    return np.mean(x * x, axis=-1) - np.mean(x, axis=-1) ** 2


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax_backward(upstream, x):
    p = softmax(x)
    return p * (upstream - np.sum(p * upstream, axis=-1, keepdims=True))
