"""Whether Gibbs chains have mixed, judged by how far several chains disagree."""

from collections.abc import Mapping

import numpy as np

from reference._arrays import Array

_SLOWEST = 10
"""Chains may disagree this many times as much as independent draws can, so short runs pass."""


class MixingError(ValueError):
    """Markov chains moved too slowly for their draws to stand for the distribution."""

    __module__ = "reference.graphical.discrete_sampling"


class Visits:
    """How often each of the last few chains has been in each state of each variable."""

    def __init__(self, sizes: Mapping[str, int], watched: int) -> None:
        self._chains, self._times = np.arange(-watched, 0), 0
        self._counts = {name: np.zeros((size, watched)) for name, size in sizes.items()}

    def record(self, state: Mapping[str, Array]) -> None:
        self._times += 1
        for name, counts in self._counts.items():
            counts[state[name][self._chains], self._chains] += 1

    def require_agreement(self, pooled: int, enough: float) -> None:
        """Raises unless the frequencies of `pooled` chains together are settled.

        Their variance, summed over a variable's states, is below 1/n for n independent draws, and
        is 1/2 for one chain that is stuck on a fair bit. It passes if it is at most `enough`.
        """
        for name, counts in self._counts.items() if self._times else ():
            frequencies = counts / self._times
            variances = frequencies.var(axis=1, ddof=1)
            if variances.sum() / pooled > max(_SLOWEST / (pooled * self._times), enough):
                worst = frequencies[variances.argmax()]
                raise MixingError(
                    f"the chains did not mix: they spent from {worst.min():.0%} to"
                    f" {worst.max():.0%} of their time in one state of {name!r}. Use more chains,"
                    " burn_in or thin, or draw exactly with"
                    " ancestral_sample(as_bayesian_network(model, evidence), draws, rng)"
                )
