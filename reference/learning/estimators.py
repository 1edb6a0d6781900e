"""The bias, variance and mean squared error of any estimator."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    Seed,
    count,
    float_dtype,
    generator,
    nonempty,
    real_array,
    require_functions,
    rounded,
)
from reference._probabilities import distribution
from reference._summation import centered, column_exponents, column_sums, times_power_of_two

__all__ = ["BiasVariance", "bias_variance", "enumerated_bias_variance", "simulated_bias_variance"]

Sample = TypeVar("Sample")

_MOST_SAMPLES = 2**20


class BiasVariance(NamedTuple):
    """How an estimator errs: mse = bias² + variance, for each component of the estimate."""

    bias: Array
    variance: Array
    mse: Array
    standard_error: Array
    """The root of the variance."""


def bias_variance(
    estimates: ArrayLike, truth: ArrayLike, probabilities: ArrayLike | None = None
) -> BiasVariance:
    """The errors of an estimator T that takes the value `estimates[i]` with `probabilities[i]`.

    bias = E[T] - truth, variance = E[(T - E[T])²] and mse = E[(T - truth)²]. The estimates are
    equally likely by default. Each may be an array of the shape of `truth`.

    All three are computed from differences, and none from the other two, so a large truth costs
    no digits and a large bias does not hide a small variance.

    >>> errors = bias_variance([0, 0.5, 1], truth=0.25, probabilities=[0.25, 0.5, 0.25])
    >>> float(errors.bias), float(errors.variance), float(errors.mse)
    (0.25, 0.125, 0.1875)
    """
    values, target = nonempty(estimates, "estimates"), real_array(truth, "truth")
    dtype = float_dtype(estimates, truth)
    if values.ndim == 0 or values.shape[1:] != target.shape:
        raise ValueError(
            f"estimates must list values of the shape of truth, {target.shape},"
            f" but has shape {values.shape}"
        )
    if probabilities is None:
        p = np.full(len(values), 1 / len(values))
    else:
        p = distribution(probabilities, "probabilities")
    if len(p) != len(values):
        raise ValueError(f"probabilities has {len(p)} entries, but estimates has {len(values)}")
    values, p = values[p > 0], p[p > 0]  # an impossible estimate must not set the scale

    def expectation(x: Array) -> Array:
        return column_sums((x.T * p).T)

    deviations, _, spread = centered(values, p)
    variance = expectation(deviations**2)
    size = column_exponents(np.concatenate([values, target[None]]))
    errors = times_power_of_two(values, -size) - times_power_of_two(target, -size)
    return BiasVariance(
        bias=rounded(times_power_of_two(expectation(errors), size), dtype),
        variance=rounded(times_power_of_two(variance, 2 * spread), dtype),
        mse=rounded(times_power_of_two(expectation(errors**2), 2 * size), dtype),
        standard_error=rounded(times_power_of_two(np.sqrt(variance), spread), dtype),
    )


def enumerated_bias_variance(
    estimator: Callable[[Array], ArrayLike],
    truth: ArrayLike,
    outcomes: ArrayLike,
    probabilities: ArrayLike,
    sample_size: int,
) -> BiasVariance:
    """The errors of an estimator, with no sampling error, from every possible i.i.d. sample.

    An observation is `outcomes[i]`, a number or an array, with `probabilities[i]`. The estimator
    gets `sample_size` observations, stacked on the first axis. It is called once for each
    ordered sample, and more than 2^20 samples are refused.

    >>> import numpy as np
    >>> errors = enumerated_bias_variance(np.var, 0.25, [0, 1], [0.5, 0.5], sample_size=2)
    >>> float(errors.bias)
    -0.125
    """
    require_functions(estimator=estimator)
    real_array(truth, "truth")
    p, size = distribution(probabilities, "probabilities"), count(sample_size, "sample_size")
    if nonempty(outcomes, "outcomes").shape[:1] != p.shape:
        raise ValueError(f"outcomes must list one value for each of the {len(p)} probabilities")
    possible, p = np.asarray(outcomes)[p > 0], p[p > 0]
    if size > _MOST_SAMPLES or size * math.log2(len(p)) > math.log2(_MOST_SAMPLES):
        raise ValueError(
            f"sample_size={size} is too large to enumerate: there are {len(p)}^{size} samples,"
            " and the limit is 2^20. Use simulated_bias_variance"
        )
    estimates, chances = [], []
    for sample in map(np.array, itertools.product(range(len(p)), repeat=size)):
        estimates.append(np.array(estimator(possible[sample])))
        chances.append(p[sample].prod())
    return bias_variance(estimates, truth, chances)


def simulated_bias_variance(
    estimator: Callable[[Sample], ArrayLike],
    truth: ArrayLike,
    draw: Callable[[np.random.Generator], Sample],
    trials: int,
    rng: Seed,
) -> BiasVariance:
    """The errors of an estimator over `trials` samples, each of which is `draw(rng)`.

    The variance has divisor `trials`, so that mse = bias² + variance holds in the result too.
    The bias found is itself uncertain, by about standard_error / sqrt(trials).

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> errors = simulated_bias_variance(np.max, 1, lambda rng: rng.random(4), 5000, rng)
    >>> round(float(errors.bias), 1)  # the largest of 4 uniform draws falls short by 1/5
    -0.2
    """
    require_functions(estimator=estimator, draw=draw)
    real_array(truth, "truth")
    trials, rng = count(trials, "trials", least=2), generator(rng)
    # Copy each estimate, in case the estimator reuses one buffer.
    return bias_variance([np.array(estimator(draw(rng))) for _ in range(trials)], truth)
