"""Spares the judge, which costs twenty times as much, the results whose verdict is plain.

A result is cleared only if its error is within budget u |y| + floor, which the rule always allows.
When a block holds many others, those far beyond the bound at a few of its inputs are counted in
bulk. The judge checks some of each such count, so a bulk count never decides a verdict.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from verify.auditing.sweep.spans import FLOAT32, Span
from verify.dtypes import Array
from verify.grading.grader import Grader
from verify.grading.judgments import broken_invariants
from verify.grading.truth import screened_truth
from verify.judging.judge import KINDS, Symptom
from verify.operations.case import Case
from verify.operations.operation import Operation

BLOCK = 2**15
"""Few enough values for the temporaries to stay in the cache."""
_FEW = 128
"""It is quicker to judge this many suspects than to estimate their bound."""
_NODES = np.array([0, 0.137, 0.419, 0.743, 1])
"""Where in a block the bound is sampled: unevenly, so that no period fits between all of them."""
_STEADY = 1.02
_DOUBT = 1 + 2.0**-20
"""Covers the error of the float64 reference, as the judge does."""
_TIE = 1 + 2.0**-20
"""Errors this close to the largest need not be told from it."""
_EXPONENT = np.uint64(0x7FF << 52)
_ONES = np.ones((BLOCK, 1))


@dataclass(frozen=True)
class Question:
    """What is asked at each input. A gradient has an upstream of 1, so it is the slope."""

    operation: Operation
    check: str
    grader: Grader

    def case(self, x: Array | float) -> Case:
        column = as_column(x)
        ones = _ONES[: len(column)] if len(column) <= BLOCK else np.ones_like(column)
        upstream = ones if self.check == "gradient" else None
        return Case(self.operation, FLOAT32, (column,), (len(column),), upstream)

    def truth(self, case: Case) -> Array:
        """From the reference; NaN where only Arb can tell."""
        truth = screened_truth(case) if self.grader.may_screen(case) else None
        return np.full(case.count, np.nan) if truth is None else truth.high[:, 0]

    @property
    def has_invariants(self) -> bool:
        gradient = self.check == "gradient"
        return bool(self.operation.gradient_invariants if gradient else self.operation.invariants)


def as_column(values: Array | float) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(values, np.float64).reshape(-1, 1)


def in_ulps(error: Array, size: Array) -> Array:
    """Errors in units of the last place of true values of that size. Flushing counts as none."""
    tiny = FLOAT32.smallest_normal
    power = (size.view(np.uint64) & _EXPONENT).view(np.float64)
    if size.min() >= tiny:
        return error / power * 2.0**23
    return error / np.maximum(power, tiny) * 2.0**23 * ((size >= tiny) | (error > tiny))


class Bulk(NamedTuple):
    """The positions of a few results with one kind of fault, and how many others they stand for."""

    kind: int
    samples: Array
    others: int


class Screened(NamedTuple):
    """What is not cleared in a block. `suspects` are positions in the call, to be judged."""

    suspects: Array
    bulks: list[Bulk]


@dataclass(eq=False)
class Screen:
    """For the results `got` of one call, on inputs `x` from `span`.

    `largest` is an excess already seen: whatever may exceed it is a suspect too. Unless `counts`
    is set, nothing is counted in bulk.
    """

    question: Question
    span: Span
    x: Array
    got: Array
    largest: float
    counts: bool

    def blocks(self) -> Iterator[Screened]:
        for start in range(0, len(self.x), BLOCK):
            with np.errstate(all="ignore"):
                screened = self._screened(start)
            yield screened

    def _screened(self, start: int) -> Screened:
        case, got = self.question.case(self.x[start : start + BLOCK]), self.got[start:][:BLOCK]
        rule, true = self.question.grader.rule(case), self.question.truth(case)
        error, size = np.abs(got - true), np.abs(true)
        if not np.isfinite(error.max()):
            reaches = (size > FLOAT32.largest) & (got == np.copysign(np.inf, true))
            error[np.isnan(got) & ~np.isnan(true)] = np.inf
            error[reaches], size[np.isinf(size)] = 0, 0
        sure = rule.per_rounding * size + FLOAT32.floor
        ratio, ulps = error / sure, in_ulps(error, size)
        suspect = ~(ratio <= min(self.largest * _TIE, 1 / _DOUBT))
        bulks = []
        if np.count_nonzero(suspect) > _FEW:
            low, high = self._stretches[start // BLOCK]
            candidates = _peak_candidates(ratio, self.largest, low, high)
            suspect = candidates | ~(ratio <= 1 / _DOUBT)
            for kind, shows in self._plain_faults(case, got, error, size, sure, high):
                shows &= ~candidates
                if (count := int(np.count_nonzero(shows))) > _FEW:
                    picks = _representatives(shows, ratio, ulps)
                    bulks.append(Bulk(kind, start + picks, count - len(picks)))
                    suspect &= ~shows
                    ulps[shows] = -1
        if self.question.has_invariants:
            for broken in broken_invariants(rule, as_column(got)).values():
                suspect |= broken
        ulps[suspect] = -1
        furthest = ulps.argmax()
        suspect[furthest] |= ulps[furthest] >= 0
        return Screened(start + np.flatnonzero(suspect), bulks)

    def _plain_faults(
        self, case: Case, got: Array, error: Array, size: Array, sure: Array, stretch: float
    ) -> Iterator[tuple[int, Array]]:
        """Kinds of fault, with the items that show them if at most `stretch * sure` is allowed."""
        question, operation = self.question, case.operation
        # The judge may excuse a subnormal input, and a broken invariant is a kind of its own.
        if self.span.is_subnormal or question.has_invariants or not self.counts:
            return
        rule = question.grader.rule(case)
        allowed = sure * (stretch * _DOUBT)
        leeway = rule.per_scale * operation.natural_scale(case.check)
        wrong, finite = error > allowed, np.isfinite(got)
        faults = {}
        if not finite.all():
            faults[Symptom.NAN] = np.isnan(got) & (error > 0)
            faults[Symptom.INFINITY] = wrong & np.isinf(got) & (size + allowed < FLOAT32.largest)
            wrong &= finite
        faults[Symptom.INACCURATE] = wrong & (error > allowed + leeway * _DOUBT)
        faults[Symptom.RELATIVE_ACCURACY] = wrong & (error <= (sure + leeway) / _DOUBT)
        smooth = None
        if case.upstream is not None and (
            kinks := operation.kinks(rule.slack, case.upstream, *case.args)
        ):
            smooth = np.isnan(kinks[0][:, 0])
        for symptom, shows in faults.items():
            keeps_kind = self.span.in_working_range or symptom is Symptom.RELATIVE_ACCURACY
            kind = int(symptom) if keeps_kind else len(KINDS) - 1
            yield kind, shows if smooth is None else shows & smooth

    @cached_property
    def _stretches(self) -> Array:
        """For each block, limits on how many times its sure part the allowed error is.

        Where the samples differ much, or a stated bound has a scale of its own, the limits are
        those that always hold: 1 and infinity.
        """
        starts = np.arange(0, len(self.x), BLOCK)[:, None]
        nodes = starts + (_NODES * np.minimum(BLOCK - 1, len(self.x) - 1 - starts)).astype(int)
        case = self.question.case(self.x[nodes])
        rule, true = self.question.grader.rule(case), self.question.truth(case)[:, None]
        allowance = rule.allowance(true)
        if not allowance.trusted.all():
            allowance = rule.allowance(true, wide=True)
        sure = rule.per_rounding * np.abs(np.where(np.isinf(true), 0, true)) + FLOAT32.floor
        allowed, lenient, trusted, *_ = allowance
        leeway = rule.per_scale * case.operation.natural_scale(case.check)
        natural = np.isclose(lenient, allowed + leeway, 2.0**-40, 0)
        stretch = np.where(trusted[:, None] & natural, allowed / sure, np.nan)
        least, most = (f(stretch.reshape(nodes.shape), axis=1) for f in (np.min, np.max))
        limits = np.column_stack([np.maximum(2 * least - most, 1), 2 * most - least])
        return np.where((most <= _STEADY * least)[:, None], limits, [1, np.inf])


def _peak_candidates(ratio: Array, largest: float, low: float, high: float) -> Array:
    """The items whose excess may be the largest, if it is `ratio` over something in [low, high]."""
    top = np.fmax.reduce(ratio)
    candidates: Array = ratio > low * np.fmax(largest, top / high) * _TIE
    if top > low * largest * _TIE:
        candidates[np.argmax(ratio == top)] = True
    return candidates


def _representatives(shows: Array, *errors: Array) -> Array:
    """Of the marked items: the first, the last, and the worst by each measure."""
    ends = (shows.argmax(), len(shows) - 1 - shows[::-1].argmax())
    worst = ((e if shows.all() else np.where(shows, e, -1)).argmax() for e in errors)
    return np.array(sorted({*ends, *worst}))
