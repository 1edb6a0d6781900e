"""The binary restricted Boltzmann machine: P(v, h) ∝ exp(v'Wh + b'v + c'h)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    Seed,
    count,
    example_rows,
    float_dtype,
    generator,
    nonempty,
    positive,
    rounded,
)
from reference._features import (
    HasFeatures,
    aligned,
    feature_names,
    with_features,
)
from reference.operations.activations import sigmoid, softplus
from reference.operations.probabilities import logsumexp, softmax
from reference.optimization.optimizers import minibatch_indices

__all__ = [
    "RBM",
    "rbm_contrastive_divergence",
    "rbm_free_energy",
    "rbm_gibbs",
    "rbm_hidden_probabilities",
    "rbm_log_likelihood",
    "rbm_log_likelihood_gradient",
    "rbm_log_partition",
    "rbm_train",
    "rbm_visible_probabilities",
]

MAX_ENUMERATED_UNITS = 20
_STATES_AT_ONCE = 2**10


class _RBM(NamedTuple):
    weights: Array
    visible_bias: Array
    hidden_bias: Array


class RBM(HasFeatures, _RBM):
    """`weights` W (d, k), `visible_bias` b (d,) and `hidden_bias` c (k,); or a gradient in them."""


def rbm_hidden_probabilities(rbm: RBM, visible: ArrayLike) -> Array:
    """P(h_j = 1 | v) = sigmoid(W'v + c)_j for each row v, whose entries may be anywhere in [0, 1].

    >>> rbm_hidden_probabilities(RBM([[2], [-2]], [0, 0], [0]), [[1, 1], [1, 0]]).round(4)
    array([[0.5   ], [0.8808]])
    """
    model = _unpack(rbm)
    return rounded(_up(model, _units(visible, "visible", model)), float_dtype(visible, *rbm))


def rbm_visible_probabilities(rbm: RBM, hidden: ArrayLike) -> Array:
    """P(v_i = 1 | h) = sigmoid(Wh + b)_i for each row h, whose entries may be anywhere in [0, 1].

    >>> rbm_visible_probabilities(RBM([[2], [-2]], [0, 0], [0]), [[1]]).round(4)
    array([[0.8808, 0.1192]])
    """
    model = _flipped(_unpack(rbm))
    return rounded(_up(model, _units(hidden, "hidden", model)), float_dtype(hidden, *rbm))


def rbm_free_energy(rbm: RBM, visible: ArrayLike) -> Array:
    """F(v) = -b'v - Σ softplus(W'v + c) for each row v, so that P(v) = exp(-F(v)) / Z.

    >>> rbm_free_energy(RBM([[1000]], [0], [0]), [[0], [1]]).round(3).tolist()
    [-0.693, -1000.0]
    """
    model = _unpack(rbm)
    energies = -_log_weight(model, _units(visible, "visible", model))
    return rounded(energies, float_dtype(visible, *rbm))


def rbm_log_partition(rbm: RBM) -> Array:
    """log Z, summed in log space over the states of the smaller layer, of at most 20 units.

    >>> float(np.exp(rbm_log_partition(RBM(np.zeros((3, 1)), np.zeros(3), [0]))).round(9))
    16.0
    """
    return rounded(_log_partition(_unpack(rbm)), float_dtype(*rbm))


def rbm_log_likelihood(rbm: RBM, visible: ArrayLike) -> Array:
    """The exact log P(v) = -F(v) - log Z of each binary row v, where one layer has ≤ 20 units.

    The error is a few roundoffs of |log Z|, however close P(v) is to 1.

    >>> np.exp(rbm_log_likelihood(RBM([[np.log(3)]], [0], [0]), [[0], [1]])).round(4)
    array([0.3333, 0.6667])
    """
    model = _unpack(rbm)
    logs = _log_weight(model, _binary(visible, model)) - _log_partition(model)
    return rounded(np.minimum(logs, 0), float_dtype(visible, *rbm))


def rbm_log_likelihood_gradient(rbm: RBM, visible: ArrayLike) -> RBM:
    """The exact gradient of the mean of `rbm_log_likelihood`; training adds it to the parameters.

    It is the mean of (vh', v, h) with v from the data, less their mean under the model.

    >>> rbm_log_likelihood_gradient(RBM([[0]], [0], [0]), [[1]])
    RBM(weights=array([[0.25]]), visible_bias=array([0.5]), hidden_bias=array([0.]))
    """
    model = _unpack(rbm)
    data = _mean_statistics(model, _binary(visible, model))
    return _difference(data, _model_statistics(model), visible, rbm)


def rbm_gibbs(rbm: RBM, visible: ArrayLike, rng: Seed, *, steps: int = 1) -> Array:
    """Run a chain from each row of `visible`; a step draws all of h given v, then all of v given h.

    >>> rbm_gibbs(RBM([[0], [0]], [99, -99], [0]), [[0, 1]], rng=0)
    array([[1., 0.]])
    """
    model = _unpack(rbm)
    final = _gibbs(model, _units(visible, "visible", model), generator(rng), steps)
    return rounded(final, float_dtype(visible, *rbm))


def rbm_contrastive_divergence(rbm: RBM, visible: ArrayLike, rng: Seed, *, steps: int = 1) -> RBM:
    """Estimate `rbm_log_likelihood_gradient` for a model of any size.

    The mean under the model is replaced by that over Gibbs chains started at the data, with
    P(h | v) in place of a last draw of h. The estimate is biased for any finite number of steps.

    >>> rbm = RBM([[0], [0]], [99, -99], [0])
    >>> rbm_contrastive_divergence(rbm, [[0, 1]], rng=0).visible_bias
    array([-1.,  1.])
    """
    model = _unpack(rbm)
    data = _units(visible, "visible", model)
    sampled = _mean_statistics(model, _gibbs(model, data, generator(rng), steps))
    return _difference(_mean_statistics(model, data), sampled, visible, rbm)


def rbm_train(
    visible: ArrayLike,
    hidden: int,
    rng: Seed,
    *,
    step_size: float = 0.1,
    epochs: int = 50,
    batch_size: int = 16,
    steps: int = 1,
) -> RBM:
    """A machine with `hidden` units, trained on rows whose entries lie in [0, 1].

    It starts from small random weights, and the visible biases that fit each column alone. Each
    minibatch adds the gradient of `rbm_contrastive_divergence`, except that the chains go on from
    where they stood (persistent contrastive divergence), which leaves far less bias. The step
    falls linearly from `step_size` to 0, so that the chains catch up and the noise dies down.

    >>> rows = np.tile([[1, 1, 0, 0], [0, 0, 1, 1]], (200, 1))
    >>> rbm = rbm_train(rows, 4, rng=0)
    >>> bool(np.exp(rbm_log_likelihood(rbm, rows[:2])).sum() > 0.8)
    True
    """
    (n, d), k = nonempty(visible, "visible", ndim=2).shape, count(hidden, "hidden")
    step_size, rng = positive(step_size, "step_size"), generator(rng)
    batches = minibatch_indices(n, batch_size, rng)
    updates = count(epochs, "epochs") * -(-n // batch_size)
    rbm = RBM(0.01 * rng.standard_normal((d, k)), np.zeros(d), np.zeros(k))
    data = _units(visible, "visible", rbm)
    ones = data.sum(axis=0)
    rbm.visible_bias[:] = np.log((ones + 1) / (n - ones + 1))
    chains = data[rng.integers(n, size=batch_size)]
    for update in range(updates):
        chains = _gibbs(rbm, chains, rng, steps)
        seen, dreamed = _mean_statistics(rbm, data[next(batches)]), _mean_statistics(rbm, chains)
        for part, up, down in zip(rbm, seen, dreamed, strict=True):
            part += step_size * (1 - update / updates) * (up - down)
    trained = RBM(*(rounded(part, float_dtype(visible)) for part in rbm))
    return with_features(trained, feature_names(visible))


def _unpack(rbm: RBM) -> RBM:
    if not isinstance(rbm, RBM):
        raise ValueError(f"rbm must be an RBM, not {type(rbm).__name__}")
    W = nonempty(rbm.weights, "weights", ndim=2)
    b = nonempty(rbm.visible_bias, "visible_bias", ndim=1)
    c = nonempty(rbm.hidden_bias, "hidden_bias", ndim=1)
    if W.shape != (len(b), len(c)):
        raise ValueError(
            f"weights has shape {W.shape}, but visible_bias and hidden_bias need {len(b), len(c)}"
        )
    with np.errstate(over="ignore"):
        if np.isinf(2 * sum(np.abs(part).sum() for part in (W, b, c))):
            raise ValueError("the weights and biases are so large that an energy could overflow")
    return with_features(RBM(W, b, c), rbm.features)


def _units(values: ArrayLike, name: str, rbm: RBM) -> Array:
    states = example_rows(aligned(values, rbm, name), name, len(rbm.weights))
    if states.min() < 0 or states.max() > 1:
        raise ValueError(f"{name} must lie between 0 and 1")
    return states


def _binary(visible: ArrayLike, rbm: RBM) -> Array:
    states = example_rows(aligned(visible, rbm, "visible"), "visible", len(rbm.weights))
    if not np.isin(states, (0, 1)).all():
        raise ValueError("visible must hold only 0 and 1 to have a likelihood")
    return states


def _flipped(rbm: RBM) -> RBM:
    """The same distribution, with the roles of the layers exchanged."""
    return RBM(rbm.weights.T, rbm.hidden_bias, rbm.visible_bias)


def _up(rbm: RBM, visible: Array) -> Array:
    return sigmoid(visible @ rbm.weights + rbm.hidden_bias)


def _log_weight(rbm: RBM, visible: Array) -> Array:
    summed_out = softplus(visible @ rbm.weights + rbm.hidden_bias).sum(axis=1)
    return np.asarray(visible @ rbm.visible_bias + summed_out)


def _visible_states(rbm: RBM) -> Iterator[Array]:
    """Every state of the visible layer, in batches that bound the memory."""
    d = len(rbm.weights)
    if d > MAX_ENUMERATED_UNITS:
        raise ValueError(
            f"exact results need a layer of at most {MAX_ENUMERATED_UNITS} units,"
            f" but the smaller layer of rbm has {d}"
        )
    for numbers in np.arange(2**d).reshape(-1, min(2**d, _STATES_AT_ONCE)):
        yield (numbers[:, None] >> np.arange(d) & 1).astype(np.float64)


def _log_weights(rbm: RBM) -> Array:
    return np.array([_log_weight(rbm, states) for states in _visible_states(rbm)])


def _log_partition(rbm: RBM) -> Array:
    d, k = rbm.weights.shape
    return logsumexp(_log_weights(rbm if d <= k else _flipped(rbm)).ravel())


def _model_statistics(rbm: RBM) -> RBM:
    d, k = rbm.weights.shape
    if d > k:
        return _flipped(_model_statistics(_flipped(rbm)))
    logs = _log_weights(rbm)
    probabilities = softmax(logs.ravel()).reshape(logs.shape)
    totals = [np.zeros_like(part) for part in rbm]
    for states, shares in zip(_visible_states(rbm), probabilities, strict=True):
        for total, part in zip(totals, _statistics(rbm, states, shares), strict=True):
            total += part
    return RBM(*totals)


def _statistics(rbm: RBM, visible: Array, shares: Array) -> RBM:
    """The sums over the rows v, weighted by `shares`, of the mean of (vh', v, h) given v."""
    hidden = _up(rbm, visible)
    with np.errstate(under="ignore"):
        return RBM((visible.T * shares) @ hidden, shares @ visible, shares @ hidden)


def _mean_statistics(rbm: RBM, visible: Array) -> RBM:
    return _statistics(rbm, visible, np.full(len(visible), 1 / len(visible)))


def _difference(data: RBM, model: RBM, visible: ArrayLike, given: RBM) -> RBM:
    dtype = float_dtype(visible, *given)
    return RBM(*(rounded(a - b, dtype) for a, b in zip(data, model, strict=True)))


def _gibbs(rbm: RBM, states: Array, rng: np.random.Generator, steps: int) -> Array:
    for direction in (rbm, _flipped(rbm)) * count(steps, "steps"):
        probabilities = _up(direction, states)
        states = (rng.random(probabilities.shape) < probabilities).astype(np.float64)
    return states
