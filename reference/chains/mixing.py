"""How fast a Markov chain forgets where it was. T[new, old] is the probability of a move."""

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, count, float_dtype, nonempty, number, rounded
from reference._probabilities import state_distribution
from reference._summation import centered
from reference.chains._chain_graph import distances, period_at, recurrent_states
from reference.chains._chain_inputs import (
    closed_class,
    rescaled,
    squared,
    transition_matrix,
)
from reference.chains._elimination import stationary_weights
from reference.chains.markov import stationary_distribution

__all__ = [
    "chain_autocorrelation",
    "correlogram",
    "mixing_time",
    "spectral_gap",
    "total_variation_distance",
]

_LEAST_DISTANCE = 1e-12
_MOST_DOUBLINGS = 64


def total_variation_distance(p: ArrayLike, q: ArrayLike) -> Array:
    """Σ |p - q| / 2 over the last axis: the most by which p and q differ on any event.

    The other axes broadcast.

    >>> print(total_variation_distance([1, 0], [0.25, 0.75]))
    0.75
    """
    first, second = state_distribution(p, "p"), state_distribution(q, "q")
    sizes = zip(first.shape[-2::-1], second.shape[-2::-1], strict=False)
    if first.shape[-1] != second.shape[-1] or any(a != b and 1 not in (a, b) for a, b in sizes):
        raise ValueError(f"p has shape {first.shape}, but q has shape {second.shape}")
    return rounded(np.minimum(abs(first - second).sum(axis=-1) / 2, 1), float_dtype(p, q))


def spectral_gap(T: ArrayLike) -> Array:
    """1 - |λ|, where λ is the eigenvalue of T that is second largest in modulus.

    It is exactly 0 for a chain that is periodic or has several closed classes, and 1 for a
    single state. The eigenvalues are those of D^-1/2 (T - I) D^1/2 with D = diag(π). That is
    symmetric for a reversible chain, so the error is about 1e-16 n times the largest chance of
    leaving a state, even where the eigenvalues of T itself are hopelessly ill conditioned.

    >>> print(spectral_gap([[0.9, 0.2], [0.1, 0.8]]).round(12))
    0.3
    """
    moves = rescaled(transition_matrix(T))
    first, *others = recurrent_states(moves > 0)
    if others or period_at(moves > 0, first) > 1:
        return rounded(0.0, float_dtype(T))
    closed = distances(moves > 0, first) >= 0
    np.fill_diagonal(moves, 0)
    change = moves - np.diag(moves.sum(axis=0))  # T - I, without cancellation
    recurrent = change[np.ix_(closed, closed)]
    fraction, exponent = stationary_weights(recurrent)
    half, odd = np.divmod(exponent, 2)
    root = np.sqrt(np.ldexp(fraction, odd))  # the root of π is this times 2^half
    with np.errstate(under="ignore"):
        balanced = np.ldexp(recurrent, half - half[:, None]) * root / root[:, None]
        shifts = np.linalg.eigvals(balanced)  # λ - 1
        shifts = np.delete(shifts, np.argmin(abs(shifts)))
        shifts = np.append(shifts, np.linalg.eigvals(change[np.ix_(~closed, ~closed)]))
        gaps = -(2 * shifts.real + abs(shifts) ** 2) / (1 + abs(1 + shifts))  # 1 - |λ|
    return rounded(max(0.0, gaps.min(initial=1)), float_dtype(T))


def mixing_time(T: ArrayLike, distance: float = 0.25) -> int:
    """The fewest steps after which the chain is within this total-variation distance of π,
    from every start.

    That worst distance never grows, so squaring T brackets the answer and bisection finds it.
    A chain that never converges, or needs more than 2^64 steps, is a `ValueError`.

    >>> mixing_time([[0.9, 0.2], [0.1, 0.8]], 0.01)
    12
    """
    matrix = rescaled(transition_matrix(T))
    if not _LEAST_DISTANCE <= number(distance, "distance") < 1:
        raise ValueError(f"distance must be from {_LEAST_DISTANCE} to below 1, but is {distance}")
    period = period_at(matrix > 0, int(np.argmax(closed_class(matrix))))
    if period > 1:
        raise ValueError(f"T has period {period}, so it never mixes")
    pi = stationary_distribution(matrix)[:, None]

    def mixed(power: Array) -> bool:
        return bool(abs(power - pi).sum(axis=0).max() / 2 <= distance)

    steps, reached = 0, np.eye(len(matrix))
    if mixed(reached):
        return 0
    powers = [matrix]
    while not mixed(powers[-1]):
        if len(powers) > _MOST_DOUBLINGS:
            raise ValueError(f"T takes more than 2^{_MOST_DOUBLINGS} steps to mix")
        powers.append(squared(powers[-1]))
    for doublings, power in reversed(list(enumerate(powers[:-1]))):
        with np.errstate(under="ignore"):
            further = rescaled(power @ reached)
        if not mixed(further):
            steps, reached = steps + 2**doublings, further
    return steps + 1


def chain_autocorrelation(T: ArrayLike, values: ArrayLike, max_lag: int) -> Array:
    """The correlation of values[state] with itself 0, 1, ..., max_lag steps later, at equilibrium.

    With f the values less their mean under π, it is f' T^k (π f) / f' (π f) at lag k.

    >>> chain_autocorrelation([[0.9, 0.2], [0.1, 0.8]], [0, 1], 2)
    array([1.  , 0.7 , 0.49])
    """
    matrix = rescaled(transition_matrix(T))
    f = nonempty(values, "values", ndim=1)
    if len(f) != len(matrix):
        raise ValueError(f"values has {len(f)} entries, but T has {len(matrix)} states")
    covariances = np.empty(count(max_lag, "max_lag", least=0) + 1)
    closed = closed_class(matrix)
    matrix = matrix[np.ix_(closed, closed)]
    pi = stationary_distribution(matrix)
    with np.errstate(under="ignore"):
        f, _, _ = centered(f[closed], pi)
        flow = pi * f
        if f @ flow < np.finfo(np.float64).tiny:
            raise ValueError("values must vary at equilibrium, or they have no correlation")
        for lag in range(len(covariances)):
            covariances[lag], flow = f @ flow, matrix @ flow
        return rounded(covariances / covariances[0], float_dtype(T, values))


def correlogram(samples: ArrayLike, max_lag: int) -> Array:
    """The autocorrelation of one series at lags 0 to max_lag.

    With d the samples less their mean, it is Σ d[t] d[t + k] / Σ d[t]² at lag k. The divisor
    does not shrink with the lag, which keeps the sequence positive semidefinite. One FFT gives
    all the sums.

    >>> correlogram([1, 2, 3, 4], 2)
    array([ 1.  ,  0.25, -0.3 ])
    """
    series = nonempty(samples, "samples", ndim=1)
    if count(max_lag, "max_lag", least=0) >= len(series):
        raise ValueError(f"max_lag is {max_lag}, but there are only {len(series)} samples")
    if series.min() == series.max():
        raise ValueError("samples must vary, or they have no correlation")
    length = 1 << (len(series) + int(max_lag)).bit_length()  # padding keeps lags from wrapping
    with np.errstate(under="ignore"):
        spectrum = np.fft.rfft(centered(series)[0], length)
        sums = np.fft.irfft(spectrum.real**2 + spectrum.imag**2, length)[: max_lag + 1]
    return rounded(sums / sums[0], float_dtype(samples))
