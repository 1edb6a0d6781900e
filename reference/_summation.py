"""Means and deviations that survive large offsets and extreme scales."""

import math
from fractions import Fraction

import numpy as np

from reference._arrays import Array


def column_exponents(x: Array) -> Array:
    """For each column, the least k with every magnitude below 2^k; 0 for a column of zeros."""
    if x.ndim == 2 and len(x) > 4096 and x.flags.c_contiguous:  # NumPy is slow on short rows
        blocks, rest = np.split(x, [len(x) // 64 * 64])
        blocks = blocks.reshape(-1, 64, x.shape[1])
        x = np.vstack([blocks.max(axis=0), blocks.min(axis=0), rest])
    return np.asarray(np.frexp(np.maximum(x.max(axis=0), -x.min(axis=0)))[1])


def times_power_of_two(x: Array | float, exponent: Array | int) -> Array:
    """x 2^exponent, which is exact unless the true result overflows or underflows."""
    with np.errstate(over="ignore", under="ignore"):
        if np.size(x) > 32 * np.size(exponent) and np.all(np.abs(exponent) < 1022):
            return np.asarray(x * np.ldexp(1.0, exponent))  # the same, and several times faster
        return np.asarray(np.ldexp(x, exponent))


def exact_mean(x: Array) -> float:
    """The mean of a vector, from its sum to 106 bits."""
    headroom = max(0, int(column_exponents(x)) + len(x).bit_length() - 1022)
    terms = times_power_of_two(x, -headroom).tolist()
    high = math.fsum(terms)
    low = math.fsum([*terms, -high])
    return float((Fraction(high) + Fraction(low)) * 2**headroom / len(x))


def column_sums(x: Array) -> Array:
    """NumPy sums pairwise only along a contiguous axis, so make the first axis that one."""
    return np.asarray(np.sum(np.asfortranarray(x), axis=0))


def centered(x: Array, weights: Array | None = None) -> tuple[Array, Array, Array]:
    """(d, mean, k) with x - mean = d 2^k and |d| < 2, for each column. Weights sum to 1.

    Deviations are first taken from the entry nearest the mean. That entry is within one standard
    deviation of it, so no offset is left to cancel, and a constant column gives exact zeros.
    """

    def average(values: Array) -> Array:
        if weights is None:
            return column_sums(values) / len(values)
        return column_sums((values.T * weights).T)

    k = column_exponents(x)
    scaled = times_power_of_two(x, -k)
    nearest = np.argmin(np.abs(scaled - average(scaled)), axis=0, keepdims=True)
    pivot = np.take_along_axis(scaled, nearest, axis=0)[0]
    shift = average(scaled - pivot)
    return scaled - pivot - shift, times_power_of_two(pivot + shift, k), k
