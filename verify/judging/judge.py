"""What is wrong with each entry of a result, given the truth and the error to expect."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from verify.dtypes import Array, Dtype
from verify.findings import Example, Finding, Verdict
from verify.judging.typical import Limits


class Symptom(IntEnum):
    """Several entries together show the last of these that applies to any of them."""

    NONE = 0
    RELATIVE_ACCURACY = 1
    NAN_AT_INFINITE_SLOPE = 2
    INVARIANT = 3
    INACCURATE = 4
    INFINITY = 5
    NAN = 6


# The kind of finding for each symptom in the working range, and last the kind for any outside it.
KINDS: tuple[tuple[str, Verdict], ...] = (
    ("", "pass"),
    ("relative-accuracy", "warn"),
    ("infinite-slope", "warn"),
    ("invariant", "fail"),
    ("inaccurate", "fail"),
    ("infinity", "fail"),
    ("nan", "fail"),
    ("outside-working-range", "warn"),
)
SUMMARIES = {
    Symptom.RELATIVE_ACCURACY: "loses relative accuracy, though its absolute error is small",
    Symptom.NAN_AT_INFINITE_SLOPE: "is NaN at a zero, where the true slope is infinite",
    Symptom.INACCURATE: "is off by more than the allowed error",
    Symptom.INFINITY: "is infinite where it should not be",
    Symptom.NAN: "is NaN",
}


def symptoms(result: Array, is_gross: Array, is_steep: Any = False) -> Array:
    """The symptom of each entry, supposing that it is outside the allowed error."""
    return np.select(
        [is_steep, np.isnan(result), np.isinf(result), is_gross],
        [Symptom.NAN_AT_INFINITE_SLOPE, Symptom.NAN, Symptom.INFINITY, Symptom.INACCURATE],
        Symptom.RELATIVE_ACCURACY,
    )


@dataclass(frozen=True, eq=False)
class Assessment:
    """`error` is signed. It is infinite for a NaN, and 0 where the truth is unknown (NaN)."""

    result: Array
    truth: Array
    dtype: Dtype
    error: Array
    limits: Limits

    @property
    def excess(self) -> Array:
        return np.abs(self.error) / self.limits.allowed

    def findings(self, name: str, inputs: dict[str, Any]) -> Iterator[Finding]:
        """One for each symptom, gravest first, with its entry that is furthest off."""
        excess = self.excess
        shown = symptoms(self.result, np.abs(self.error) > self.limits.lenient) * (excess > 1)
        for symptom in map(Symptom, np.unique(shown[shown > 0])[::-1]):
            at = np.unravel_index(np.where(shown == symptom, excess, 0).argmax(), excess.shape)
            tables = self.result, self.truth, self.limits.allowed
            worst = Example(
                (*inputs.values(),), None, *tables, None, (*map(int, at),), float(excess[at])
            )
            yield Finding(
                **vars(worst),
                operation=name,
                verdict=KINDS[symptom][1],
                kind=KINDS[symptom][0],
                check="value",
                dtype=self.dtype.name,
                arguments=(*inputs,),
                summary=f"The result {SUMMARIES[symptom]}.",
                count=int(np.count_nonzero(shown == symptom)),
                worst=worst,
            )


def judge(
    result: Array,
    truth: Array,
    dtype: Dtype,
    limits: Limits,
    typical: Callable[[Array], Limits] | None = None,
    *,
    remainder: Any = 0.0,
    overflow: Any = None,
) -> Assessment:
    """Judges a tensor of any shape, held as float64.

    `typical(error)` gives the limits that replace `limits`. It is called with the error because
    they depend on its pattern, and because a small one needs no simulation. `remainder` is the part
    of the truth that float64 cannot hold. Infinity is right where the truth may pass `overflow`.
    """
    with np.errstate(all="ignore"):
        error = result - truth - remainder
        if not np.isfinite(error).all():
            may_overflow = np.abs(truth) + limits.allowed > (
                dtype.largest if overflow is None else overflow
            )
            reaches = may_overflow & (result == np.sign(truth) * np.inf)
            error = np.where(reaches | (result == truth) | np.isnan(truth), 0, error)
            error = np.where(np.isnan(error), np.inf, error)
        return Assessment(result, truth, dtype, error, typical(error) if typical else limits)
