"""Chooses the oracle for each item: the float64 reference where it can decide, and else Arb."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from spec.arithmetic import Array
from verify.case import Case
from verify.errors import positive_number
from verify.judging.grading import Judgement, Symptom, excused, grade
from verify.judging.truth import Rule, Truth, exact_truth, screened_truth

T = TypeVar("T")

LONG_ROW = 64
"""From this length on the reference screens float64 too, where it clears an error only if that is
under half of what is allowed."""


class ScreenMisled(Exception):
    """Arb contradicts the reference, so the work must be done again without it."""


@dataclass(frozen=True)
class Judge:
    budget: float | None = None
    screens: bool = True

    def __post_init__(self) -> None:
        if self.budget is not None:
            positive_number("budget", self.budget)

    def presiding_over(self, work: Callable[["Judge"], T]) -> T:
        """Does the work, and again by Arb alone if the reference proves unreliable."""
        try:
            return work(self)
        except ScreenMisled:
            return work(replace(self, screens=False))

    def rule(self, case: Case) -> Rule:
        return Rule(case, self.budget or case.dtype.budget)

    def __call__(self, case: Case, got: Array) -> Judgement:
        """Judge `got`, a float64 table of results with a row for each item."""
        judgement = self._as_given(case, got)
        if case.dtype.floor < case.dtype.smallest_normal:
            return judgement
        # Hardware may read a subnormal input as zero.
        wrong = np.flatnonzero((judgement.symptom > Symptom.NONE) & ~case.in_working_range)
        if not wrong.size:
            return judgement
        flushed, changed = case.take(wrong).flushed()
        forgiven = changed & ~flushed.judgeable
        again = np.flatnonzero(changed & flushed.judgeable)
        if again.size:
            forgiven[again] = self._as_given(flushed.take(again), got[wrong[again]]).symptom == 0
        return excused(judgement, wrong[forgiven])

    def confirm(self, judgement: Judgement) -> Judgement:
        """The same results judged by Arb, which must agree."""
        if not self.may_screen(judgement.case):
            return judgement
        exact = replace(self, screens=False)(judgement.case, judgement.got)
        if not np.array_equal(exact.symptom, judgement.symptom):
            raise ScreenMisled
        return exact

    def may_screen(self, case: Case) -> bool:
        operation = case.operation
        reference = operation.reference if case.upstream is None else operation.reference_vjp
        coarse = case.dtype.bits < 64 or case.terms_summed >= LONG_ROW
        return self.screens and coarse and reference is not None

    def _as_given(self, case: Case, got: Array) -> Judgement:
        truth = screened_truth(case) if self.may_screen(case) else None
        if truth is None:
            return self._exactly(case, got)
        rule = self.rule(case)
        doubt = 2 if case.dtype.bits == 64 else 1 + 2.0**-20
        judgement = grade(rule, got, truth, rule.allowance(truth.high), doubt)
        unsettled = ~judgement.settled
        if case.dtype.bits == 64:
            unsettled |= (judgement.symptom > Symptom.NONE) & ~case.in_working_range
        items = np.flatnonzero(unsettled)
        if not items.size:
            return judgement
        return judgement.updated(items, self._exactly(case.take(items), got[items]))

    def _exactly(self, case: Case, got: Array) -> Judgement:
        rule, truth = self.rule(case), exact_truth(case)
        judgement = grade(rule, got, truth, rule.allowance(truth.high), 1)
        # At the ends of float64 a bound can underflow unnoticed. No bound excuses a NaN.
        shaky = ~judgement.settled | ((case.dtype.bits == 64) & ~case.in_working_range)
        items = np.flatnonzero(shaky & (judgement.excess > 1) & (judgement.symptom < Symptom.NAN))
        if not items.size:
            return judgement
        rule, truth = self.rule(case.take(items)), Truth(truth.high[items], truth.low[items])
        allowance = rule.allowance(truth.high, wide=True)
        return judgement.updated(items, grade(rule, got[items], truth, allowance, 1))
