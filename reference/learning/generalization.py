"""Estimates of risk: empirical risk, cross-validation, and a correction for noisy labels."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    Seed,
    any_array,
    count,
    epsilon,
    float_dtype,
    generator,
    nonempty,
    number,
    require_functions,
    rounded,
    square_matrix,
)
from reference._probabilities import distribution, nonnegative_array
from reference._summation import column_exponents, exact_mean, times_power_of_two

__all__ = [
    "CrossValidation",
    "Fold",
    "cross_validate",
    "empirical_risk",
    "k_fold_splits",
    "noise_corrected_losses",
]


@runtime_checkable
class _Model(Protocol):
    def predict(self, X: Array, /) -> Array: ...


class Fold(NamedTuple):
    """The positions of the examples to train on, and of those held out, each in order."""

    train: Array
    test: Array


class CrossValidation(NamedTuple):
    """The held-out loss: overall, for each fold and for each example."""

    risk: Array
    """The mean of `losses`. Every example counts equally, even if the folds differ in size."""
    fold_risks: Array
    losses: Array
    """The loss of each example while it was held out, in the order of the data."""


def empirical_risk(
    losses: ArrayLike, *, importance: ArrayLike | None = None, penalty: float = 0.0
) -> Array:
    """The training criterion Σ importance_i loss_i / n + penalty, from a vector of n losses.

    Under covariate shift, `importance` is the test density over the training density. It is not
    normalized, as that would bias the estimate. `penalty` is the value of a regularizer.

    >>> float(empirical_risk([1, 3], importance=[1.5, 0.5], penalty=0.25))
    1.75
    """
    values, penalty = nonempty(losses, "losses", ndim=1), number(penalty, "penalty")
    headroom = 0
    if importance is not None:
        weights = nonnegative_array(importance, "importance", ndim=1)
        if len(weights) != len(values):
            raise ValueError(f"importance has {len(weights)} entries, but losses has {len(values)}")
        headroom = max(int(column_exponents(values) + column_exponents(weights)) - 1023, 0)
        values = values * times_power_of_two(weights, -headroom)
    mean = float(times_power_of_two(exact_mean(values), headroom))
    return rounded(mean + penalty, float_dtype(losses))


def k_fold_splits(
    examples: int, folds: int, rng: Seed | None = None, *, shuffle: bool = True
) -> Iterator[Fold]:
    """Splits of range(examples) that hold each position out exactly once.

    Sizes differ by at most 1, larger folds first. The positions are shuffled, since data often come
    sorted; without `rng`, by the seed 0. With `shuffle=False` the folds are consecutive.

    >>> [fold.test.tolist() for fold in k_fold_splits(5, 3, shuffle=False)]
    [[0, 1], [2, 3], [4]]
    """
    examples, folds = count(examples, "examples"), count(folds, "folds", least=2)
    if folds > examples:
        raise ValueError(f"folds must be at most the {examples} examples, but is {folds}")
    if not shuffle and rng is not None:
        raise ValueError("rng must not be given with shuffle=False, which draws nothing")
    rng = generator(0 if rng is None else rng)
    order = rng.permutation(examples) if shuffle else np.arange(examples)
    held_out = np.array_split(order, folds)
    return (Fold(np.delete(np.arange(examples), test), np.sort(test)) for test in held_out)


def cross_validate(
    fit: Callable[[Array, Array], _Model | Callable[[Array], Array]],
    loss: Callable[[Array, Array], ArrayLike],
    X: ArrayLike,
    y: ArrayLike,
    folds: int,
    rng: Seed | None = None,
    *,
    shuffle: bool = True,
) -> CrossValidation:
    """The k-fold estimate of the risk of a learning method, on the splits of `k_fold_splits`.

    `fit(X, y)` returns a model with a `predict` method, or a function that predicts.
    `loss(predictions, y)` returns one number an example. What is estimated is the risk after
    training on all but one fold, not on all the data.

    >>> X, y = [[0], [1], [2]], [0, 1, 4]
    >>> result = cross_validate(linear_regression, lambda p, y: (p - y) ** 2, X, y, folds=3)
    >>> result.losses, float(result.risk)
    (array([4., 1., 4.]), 3.0)
    """
    require_functions(fit=fit, loss=loss)
    X, y = any_array(X, "X"), any_array(y, "y")
    if X.ndim == 0 or X.shape[:1] != y.shape[:1]:
        raise ValueError(f"X and y must list the same examples, not shapes {X.shape} and {y.shape}")
    losses, fold_risks = np.empty(len(X)), []
    for train, test in k_fold_splits(len(X), folds, rng, shuffle=shuffle):
        model = fit(X[train], y[train])
        predict = model.predict if isinstance(model, _Model) else model
        if not callable(predict):
            raise ValueError(f"fit must return a model or a function, not {type(model).__name__}")
        held_out = nonempty(loss(predict(X[test]), y[test]), "the result of loss")
        if held_out.shape != test.shape:
            raise ValueError(
                f"loss must return one number an example, shape {test.shape}, not {held_out.shape}"
            )
        losses[test] = held_out
        fold_risks.append(exact_mean(held_out))
    dtype = float_dtype(X, y)
    parts = exact_mean(losses), fold_risks, losses
    return CrossValidation(*(rounded(part, dtype) for part in parts))


def noise_corrected_losses(losses: ArrayLike, transition: ArrayLike) -> Array:
    """Losses for noisy labels whose expectation is the loss at the clean label: losses T^-1.

    losses[..., c] is the loss if the label is c. transition[j, c] is the chance that the clean
    label c is recorded as j, so each column sums to 1. The result can be negative.

    >>> noise_corrected_losses([0, 1], [[0.75, 0.25], [0.25, 0.75]])
    array([-0.5,  1.5])
    """
    values = nonempty(losses, "losses")
    square_matrix(transition, "transition")
    T = distribution(transition, "transition", ndim=2, axis=0)
    if values.shape[-1:] != (len(T),):
        raise ValueError(f"losses must have a last axis of {len(T)}, but has shape {values.shape}")
    if np.linalg.matrix_rank(
        T, rtol=max(epsilon(float_dtype(transition)), len(T) * 2.0**-52)
    ) < len(T):
        raise ValueError("transition is singular, so the noise cannot be undone")
    corrected = np.linalg.solve(T.T, values.reshape(-1, len(T)).T).T
    return rounded(corrected.reshape(values.shape), float_dtype(losses, transition))
