"""Chooses the oracle for each item: the float64 reference where it can decide, and else Arb."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from verify.dtypes import Array
from verify.errors import positive_number
from verify.grading.judgments import Judgment, excused, grade
from verify.grading.truth import Rule, Truth, exact_truth, plain_truth, screened_truth
from verify.judging.judge import Symptom
from verify.operations.case import Case

T = TypeVar("T")

LONG_ROW = 64
"""From this length on the reference screens float64 too, where it clears an error only if that is
under half of what is allowed."""
_MANY_ROWS = 2**15
_MOST_IN_ARB = 2**12


class ReferenceMismatch(Exception):
    """Arb contradicts the reference, so the work must be done again without it."""


@dataclass(frozen=True)
class Grader:
    budget: float | None = None
    screens: bool = True

    def __post_init__(self) -> None:
        if self.budget is not None:
            positive_number("budget", self.budget)

    def with_fallback(self, work: Callable[["Grader"], T]) -> T:
        """Does the work, and again by Arb alone if the reference proves unreliable."""
        try:
            return work(self)
        except ReferenceMismatch:
            return work(replace(self, screens=False))

    def rule(self, case: Case) -> Rule:
        return Rule(case, self.budget or case.dtype.budget)

    def __call__(self, case: Case, got: Array) -> Judgment:
        """Judge `got`, a float64 table of results with a row for each item."""
        judgment = self._as_given(case, got)
        if case.dtype.floor < case.dtype.smallest_normal:
            return judgment
        # Hardware may read a subnormal input as zero.
        wrong = np.flatnonzero((judgment.symptom > Symptom.NONE) & ~case.in_working_range)
        if not wrong.size:
            return judgment
        flushed, changed = case.take(wrong).flushed()
        forgiven = changed & ~flushed.judgeable
        again = np.flatnonzero(changed & flushed.judgeable)
        if again.size:
            forgiven[again] = self._as_given(flushed.take(again), got[wrong[again]]).symptom == 0
        return excused(judgment, wrong[forgiven])

    def confirm(self, judgment: Judgment) -> Judgment:
        """The same results judged by Arb, which must agree.

        For a large item, it is enough that the formula in float64 agrees with the reference.
        """
        case = judgment.case
        if not self.may_screen(case):
            return judgment
        if case.size > _MOST_IN_ARB * case.count and (plain := plain_truth(case)):
            screened = screened_truth(case)
            if screened and np.allclose(plain.high, screened.high, 0, judgment.allowed / 4, True):
                return judgment
        exact = replace(self, screens=False)(judgment.case, judgment.got)
        if not np.array_equal(exact.symptom, judgment.symptom):
            raise ReferenceMismatch
        return exact

    def may_screen(self, case: Case) -> bool:
        operation = case.operation
        reference = operation.reference if case.upstream is None else operation.reference_vjp
        large = case.terms_summed >= LONG_ROW or (case.terms_summed and case.count >= _MANY_ROWS)
        # With no bound, the limits come from the formula, so it may stand in for a reference.
        stands_in = not case.is_bounded and large
        coarse = case.dtype.bits < 64 or large
        return bool(self.screens and coarse and (reference or stands_in))

    def _as_given(self, case: Case, got: Array) -> Judgment:
        truth = screened_truth(case) if self.may_screen(case) else None
        if truth is None:
            return self._exactly(case, got)
        rule = self.rule(case)
        doubt = 2 if case.dtype.bits == 64 else 1 + 2.0**-20
        judgment = grade(rule, got, truth, rule.allowance(truth.high), doubt)
        unsettled = ~judgment.settled
        if case.dtype.bits == 64:
            unsettled |= (judgment.symptom > Symptom.NONE) & ~case.in_working_range
        items = np.flatnonzero(unsettled)
        if not items.size:
            return judgment
        return judgment.updated(items, self._exactly(case.take(items), got[items]))

    def _exactly(self, case: Case, got: Array) -> Judgment:
        rule, truth = self.rule(case), exact_truth(case)
        judgment = grade(rule, got, truth, rule.allowance(truth.high), 1)
        # At the ends of float64 a bound can underflow unnoticed. No bound excuses a NaN.
        shaky = ~judgment.settled | ((case.dtype.bits == 64) & ~case.in_working_range)
        items = np.flatnonzero(shaky & (judgment.excess > 1) & (judgment.symptom < Symptom.NAN))
        if not items.size:
            return judgment
        rule, truth = self.rule(case.take(items)), Truth(*(np.take(t, items, 0) for t in truth))
        allowance = rule.allowance(truth.high, wide=True)
        return judgment.updated(items, grade(rule, got[items], truth, allowance, 1))
