"""The typical-error tests: is an error like those that simulated rounding makes?

They know nothing of operations. A table has a row for each tensor that is judged, and
`deviations` holds one such table for each simulated run: its result less the truth.
"""

from typing import NamedTuple

import numpy as np

from verify.dtypes import Array, Dtype

ENTRY_LIMIT = 16
"""In spreads. One rounding is under 2, and a sum of many is near normal, so this leaves room for
a spread that a few runs underestimate, and for a method with more steps than the formula."""
RMS_LIMIT, FEW_ENTRIES = 2, 8
"""The root mean square of k independent errors may be 2 + 8 / √k spreads."""
BIAS_LIMIT = RMS_LIMIT + FEW_ENTRIES


class Limits(NamedTuple):
    """Beyond `allowed` an error warns, and beyond `lenient` it fails. Both are always finite.

    `for_scaling` is what `lenient` would be if the result were the truth times a constant.
    """

    allowed: Array
    lenient: Array
    for_scaling: Array


def rms(x: Array, axis: int = -1) -> Array:
    """The root mean square, keeping the axis. It neither overflows nor underflows."""
    if x.shape[axis] == 1:
        return np.abs(x)
    size = np.abs(x).max(axis=axis, keepdims=True)
    unit = np.where(size > 0, size, 1)
    return np.asarray(size * np.sqrt(np.mean(np.square(x / unit), axis=axis, keepdims=True)))


def bias(error: Array, truth: Array) -> Array:
    """For each row, the b for which b × truth is nearest to the error. It is 0 for a zero truth."""
    size = rms(truth)
    unit = np.where(size > 0, size, np.inf)
    return np.asarray(np.mean(error / unit * (truth / unit), axis=-1, keepdims=True))


class Spread(NamedTuple):
    """How far rounding typically moves each entry, and each row's bias.

    `independent` is how many of a row's entries err independently: the entries of a softmax, which
    share one rounded sum, may count as one.
    """

    entries: Array
    bias: Array
    independent: Array

    @classmethod
    def of(cls, deviations: Array, truth: Array) -> "Spread":
        entries = rms(deviations, axis=0)[0]
        z = np.moveaxis(deviations / np.where(entries > 0, entries, 1), 0, 1)
        # Two runs over k independent entries have a mean squared correlation of 1 / k.
        products, runs = z @ np.swapaxes(z, 1, 2), len(deviations)
        own = np.trace(products, axis1=1, axis2=2) / runs
        shared = np.mean(np.square(products[:, ~np.eye(runs, dtype=bool)]), axis=1)
        independent = np.fmin(np.fmax(own * own / shared, 1), truth.shape[-1])
        return cls(entries, rms(bias(deviations, truth), axis=0)[0], independent[:, None])

    def covering(self, other: "Spread") -> "Spread":
        """A spread that allows what either does."""
        entries, biases = map(np.maximum, self[:2], other[:2])
        return Spread(entries, biases, np.minimum(self.independent, other.independent))

    def scaled(self, factor: float) -> "Spread":
        return self._replace(entries=self.entries * factor, bias=self.bias * factor)

    def limit(self, error: Array, truth: Array, sure: Array | float = 0.0) -> Array:
        """The error allowed in each entry, for errors in the pattern of the signed `error`.

        Some entry is over its limit exactly if the row fails one of three tests: of each entry, of
        their root mean square, and of the bias. Each allows an error of `sure` on top.
        """
        # Errors are capped, so that a few wild entries do not lower the limits of the others.
        most = sure + ENTRY_LIMIT * self.entries
        error = np.clip(error, -most, most)
        z = np.where(np.abs(error) > sure, (np.abs(error) - sure) / self.entries, 0)
        by_rms = (RMS_LIMIT + FEW_ENTRIES / np.sqrt(self.independent)) / rms(z)
        beyond = np.abs(bias(error, truth)) - bias(np.copysign(sure, truth), truth)
        by_bias = BIAS_LIMIT * self.bias / np.maximum(beyond, 0)
        largest = z.max(axis=-1, keepdims=True)
        spreads = np.fmin(ENTRY_LIMIT, largest * np.fmin(by_rms, by_bias))
        return np.asarray(sure + self.entries * spreads)

    def resolution(self, truth: Array, sure: Array | float = 0.0) -> Array:
        """For each row, an error of scale that just fails the entry test or the bias test."""
        by_entry = np.fmin.reduce((sure + ENTRY_LIMIT * self.entries) / np.abs(truth), axis=-1)
        by_bias = BIAS_LIMIT * self.bias + bias(np.copysign(sure, truth), truth)
        return np.where(truth.any(axis=-1), np.fmin(by_entry, by_bias[:, 0]), np.inf)

    def limits(
        self,
        dtype: Dtype,
        truth: Array,
        error: Array,
        sure: Array,
        leeway: Array,
        row: int,
        least: float = 0,
    ) -> Limits:
        """An error within `sure` always passes, and one within `sure + leeway` at most warns.

        So does one that passes with the spread widened by a quarter of a rounding of its row, which
        has `row` entries, or by `least`. Otherwise a function's tail would fail against itself.
        """
        rows = rms(truth.reshape(len(truth), -1, row))
        rows = np.repeat(np.where(rows > 0, rows, rms(truth)[:, None]), row, axis=-1)
        added = dtype.unit_roundoff / 4 * rows.reshape(truth.shape)
        wide = self._replace(entries=np.hypot(self.entries, np.maximum(added, least)))
        failing = wide.limit(error, truth, sure + leeway)
        # A resolution is a promise, and more runs may find the spread to be up to twice as large.
        scaling = wide.scaled(2).resolution(truth, sure + leeway)[:, None] * np.abs(truth)
        allowed = np.fmin(self.limit(error, truth, sure), failing)
        return Limits(allowed, failing, np.where(truth == 0, np.inf, scaling))
