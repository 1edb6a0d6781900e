"""Exact expectations over i.i.d. samples, for the derivations about estimators."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from itertools import product
from math import prod
from typing import Any

import sympy as sp

Law = Mapping[Any, Fraction]
"""A finite distribution: the probability of each outcome."""

COIN: Law = {0: Fraction(1, 2), 1: Fraction(1, 2)}


def mean(values: Sequence[Any]) -> Any:
    """The mean, as a fraction if the values are integers."""
    total = sum(values)
    return (Fraction(total) if isinstance(total, int) else total) / len(values)


def expected(function: Callable[[Any], Any], law: Law) -> Any:
    return sum(chance * function(outcome) for outcome, chance in law.items())


def iid(law: Law, size: int) -> Law:
    """The law of an ordered sample of independent draws."""
    samples = product(law, repeat=size)
    return {sample: prod((law[x] for x in sample), start=Fraction(1)) for sample in samples}


def law_of(function: Callable[[Any], Any], law: Law) -> Law:
    result: dict[Any, Fraction] = {}
    for outcome, chance in law.items():
        value = function(outcome)
        result[value] = result.get(value, Fraction(0)) + chance
    return result


def variance_of(function: Callable[[Any], Any], law: Law) -> Any:
    center = expected(function, law)
    return expected(lambda outcome: (function(outcome) - center) ** 2, law)


def expected_polynomial(
    polynomial: Any, sample: Sequence[Sequence[Any]], moments: Mapping[Any, Any]
) -> Any:
    """The expectation of a polynomial in i.i.d. observations, each a tuple of symbols.

    `moments[powers]` is the expected product of one observation's symbols to those powers. By
    independence, the expectation of a monomial is a product of one moment an observation.
    """
    width = len(sample[0])
    known = {(0,) * width: 1, **moments}
    terms = sp.Poly(polynomial, *(symbol for observation in sample for symbol in observation))
    return sum(
        coefficient * prod(known[powers[i : i + width]] for i in range(0, len(powers), width))
        for powers, coefficient in terms.terms()
    )
