"""A model of a faulty implementation, and the test of whether it gives a subject's numbers."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from verify.dtypes import Array
from verify.grading.judgments import Judgment
from verify.operations.case import Case

T = TypeVar("T")
_INAPPLICABLE = (
    ArithmeticError, AttributeError, LookupError, NotImplementedError, TypeError, ValueError,
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Model:
    """`phrase` follows "It gives the same wrong numbers as", and `compute` gives those numbers.

    A model of `rounding` errors misses some results, since they depend on the order of the steps.
    Of two that fit alike, the one with fewer `constants` to choose is named.
    """

    phrase: str
    remedy: str | None
    compute: Callable[[Case], Array]
    rounding: bool = False
    constants: int = 0

    def results(self, case: Case, log: object = None) -> Array | None:
        return attempted(self.compute, case, log)


def attempted(compute: Callable[[Case], T], case: Case, log: object = None) -> T | None:
    """None where a model does not apply, as to a user's formula that it cannot run."""
    flags = np.errstate(all="log", call=log) if log else np.errstate(all="ignore")  # type: ignore[arg-type]
    try:
        with flags, warnings.catch_warnings(action="ignore"):
            return compute(case)
    except _INAPPLICABLE:
        return None


class Fit(NamedTuple):
    """Of the subject's `wrong` items the model `reproduced` some, and it `spoiled` right ones."""

    wrong: int
    reproduced: int
    spoiled: int

    def is_good(self, model: Model) -> bool:
        share = 0.6 if model.rounding else 0.95
        disputed = self.wrong + self.spoiled
        return self.reproduced >= share * disputed > 0 and 10 * self.spoiled <= disputed


def reproduced(results: Array | None, seen: Judgment) -> Array:
    """For each item, whether these results account for the subject's error.

    They must be within the allowed error of the subject's, and 1/64 of its own error. A right
    answer can be as near as that to a slight fault, so they must also be 4 times nearer than that.
    """
    if results is None or results.shape != seen.got.shape:
        return np.zeros(seen.case.count, bool)
    gap = _gap(results, seen)
    error = np.where(np.isfinite(seen.error), seen.error, 0)
    # In an element's tail, each library's tanh or erf is off by its own few roundings of 1.
    tail = 0 if seen.case.terms_summed else 16 * seen.case.dtype.accumulator_roundoff
    is_close = np.isfinite(gap) & (gap <= seen.allowed + error / 64 + tail)
    return np.asarray(is_close.all(axis=1) & (4 * (gap / seen.allowed).max(axis=1) <= seen.excess))


def _gap(results: Array, seen: Judgment) -> Array:
    same = (results == seen.got) | (np.isnan(results) & np.isnan(seen.got))
    gap = np.where(same | np.isnan(seen.expected), 0, np.abs(results - seen.got))
    return np.where(np.isnan(gap), np.inf, gap)


def fit(
    model: Model,
    trials: Iterable[Judgment],
    wrong: Callable[[Judgment], Array],
    *,
    is_failure: bool,
) -> Fit:
    counts = np.zeros(3, int)
    for seen in trials:
        results, is_wrong = model.results(seen.case), wrong(seen)
        spoiled: Array | np.bool_ = np.False_
        if results is not None and results.shape == seen.got.shape:
            room = (4 if model.rounding else 1) * (seen.allowed + seen.error)
            if is_failure:  # a model may lose digits of small results where the subject does not
                size = np.abs(np.nan_to_num(seen.got, posinf=0, neginf=0)).max(1, keepdims=True)
                room = np.maximum(room, 4 * seen.case.dtype.unit_roundoff * (1 + size))
            spoiled = (_gap(results, seen) > room).any(axis=1)
        items = (is_wrong, is_wrong & reproduced(results, seen), ~is_wrong & spoiled)
        counts += [np.count_nonzero(chosen) for chosen in items]
    return Fit(*counts.tolist())
