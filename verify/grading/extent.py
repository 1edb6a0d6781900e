"""Where a set of items lies, and so where a subject was seen to be right."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from verify.dtypes import Array
from verify.operations.case import Case

_NARROWEST_BAND = 16
"""A clean band of magnitudes is worth stating only if its ends are this factor apart."""


@dataclass
class Extent:
    """Magnitudes are each item's largest unmasked |x|, kept apart on the two sides of 1."""

    count: int = 0
    least: float = math.inf
    least_nonzero: float = math.inf
    below_one: float = -math.inf
    from_one: float = math.inf
    greatest: float = 0.0
    lengths: frozenset[int] = frozenset()
    ranks: frozenset[int] = frozenset()
    least_condition: float = math.inf
    any_masked: bool = False
    any_unmasked: bool = False

    def add(self, case: Case, items: Array) -> None:
        size, masked = case.magnitude[items], case.masked[items]
        if not size.size:
            return
        self.count += size.size
        self.least = min(self.least, size.min())
        self.least_nonzero = size.min(where=size > 0, initial=self.least_nonzero)
        self.below_one = size.max(where=size < 1, initial=self.below_one)
        self.from_one = size.min(where=size >= 1, initial=self.from_one)
        self.greatest = max(self.greatest, size.max())
        self.lengths |= {case.terms_summed}
        self.ranks |= {np.ndim(case.inputs()[0])}
        self.least_condition = min(self.least_condition, case.condition)
        self.any_masked |= bool(masked.any())
        self.any_unmasked |= not masked.all()


def clean_regions(bad: Extent, tried: Extent, *, on_rows: bool) -> Iterator[str]:
    """Parts of what was `tried` in which no item was `bad`. Each holds by itself."""
    if bad.any_masked and not bad.any_unmasked and tried.any_unmasked:
        yield "without masks"
        return
    shorter = [n for n in tried.lengths if 2 < n < min(bad.lengths)]
    if shorter and on_rows:
        yield f"on rows of up to {max(shorter)} entries"
    elif bad.least_condition > 4 * tried.least_condition > 0 and bad.least_condition > 30:
        yield f"for condition numbers up to {_just_under(bad.least_condition):g}"
    elif band := _clean_band(bad, tried):
        yield f"for {band}"


def _clean_band(bad: Extent, tried: Extent) -> str | None:
    top = min(bad.from_one, tried.greatest)
    if bad.least >= 1 and bad.least > tried.least_nonzero * 2:
        return f"|x| <= {_just_under(bad.least):g}"
    bottom = bad.below_one or tried.least_nonzero
    if 0 < bottom * _NARROWEST_BAND < top:
        return f"{_just_over(bottom):g} <= |x| <= {_just_under(top):g}"
    if bad.least > tried.least_nonzero * _NARROWEST_BAND:
        return f"|x| <= {_just_under(bad.least):g}"
    return None


def _just_under(x: float) -> float:
    """The largest number of two digits below x."""
    step = 10.0 ** (math.ceil(math.log10(x)) - 2)
    return (math.ceil(x / step - 1e-9) - 1) * step


def _just_over(x: float) -> float:
    step = 10.0 ** (math.floor(math.log10(x)) - 1)
    return (math.floor(x / step + 1e-9) + 1) * step
