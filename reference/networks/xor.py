"""XOR: a linear model cannot fit it, two rectifiers can, and a small network learns it."""

import numpy as np

from reference._arrays import Array, Seed, count
from reference.learning.regression import least_squares
from reference.networks._primitives import Primitive
from reference.networks.network_training import MLPTraining, mlp_train
from reference.networks.perceptrons import Layer, mlp_init

__all__ = ["learn_xor", "xor_data", "xor_linear_fit", "xor_network"]


def xor_data() -> tuple[Array, Array]:
    """The inputs 00, 01, 10 and 11 as rows, and their targets as a column.

    >>> xor_data()[1].ravel()
    array([0., 1., 1., 0.])
    """
    X = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
    return X, X.sum(axis=1, keepdims=True) % 2


def xor_linear_fit() -> tuple[Layer]:
    """The affine map with the least squared error on XOR, which is the constant 1/2.

    >>> mlp_forward(xor_linear_fit(), xor_data()[0]).output.ravel().round(12)
    array([0.5, 0.5, 0.5, 0.5])
    """
    X, y = xor_data()
    fit = least_squares(np.column_stack([X, np.ones(4)]), y.ravel())
    return (Layer(fit[:2, None], fit[2:]),)


def xor_network() -> tuple[Layer, Layer]:
    """relu(x1 + x2) - 2 relu(x1 + x2 - 1), which is XOR. All its arithmetic is exact in floats.

    >>> mlp_forward(xor_network(), xor_data()[0]).output.ravel()
    array([0., 1., 1., 0.])
    """
    return Layer([[1, 1], [1, 1]], [0, -1], "relu"), Layer([[1], [-2]], [0])


def learn_xor(rng: Seed, *, hidden: int = 8, unit: str | Primitive = "tanh") -> MLPTraining:
    """Train one hidden layer on XOR from a random start, by descent on the mean squared error.

    The loss is not convex. The defaults fit XOR reliably, but two rectifiers mostly end in a local
    minimum, so look at the last loss, `run.values[-1]`.

    >>> import numpy as np
    >>> layers, run = learn_xor(np.random.default_rng(0))
    >>> abs(mlp_forward(layers, xor_data()[0]).output.ravel()).round(1)
    array([0., 1., 1., 0.])
    """
    start = mlp_init([2, count(hidden, "hidden"), 1], rng, unit=unit)
    return mlp_train(
        start, *xor_data(), "mean_squared_error", step_size=0.1, epochs=1000, tolerance=1e-3
    )
