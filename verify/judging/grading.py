"""The verdict rule: what, if anything, is wrong with each item's results."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np

from spec.arithmetic import Array
from verify.case import Case
from verify.judging.power import resolution
from verify.judging.simulation import tightened
from verify.judging.truth import Allowance, Rule, Truth


class Symptom(IntEnum):
    """An item shows the last of these that applies to any of its entries."""

    NONE = 0
    RELATIVE_ACCURACY = 1
    NAN_AT_INFINITE_SLOPE = 2
    INVARIANT = 3
    INACCURATE = 4
    INFINITY = 5
    NAN = 6


SUMMARIES = {
    Symptom.RELATIVE_ACCURACY: "loses relative accuracy, though its absolute error is small",
    Symptom.NAN_AT_INFINITE_SLOPE: "is NaN at a zero, where the true slope is infinite",
    Symptom.INACCURATE: "is off by more than the allowed error",
    Symptom.INFINITY: "is infinite where it should not be",
    Symptom.NAN: "is NaN",
}


@dataclass(frozen=True, eq=False)
class Judgment:
    """`got`, `expected`, `error` and `allowed` have a row for each item; the rest, one entry.

    At a kink, `expected` is the nearest acceptable gradient. Where the truth is not known it is
    NaN, and the entry is not judged. `excess` is the item's largest error over allowed error.
    `resolution` is the smallest relative error of scale for which the item would have failed.
    `settled` is false where a better bound or truth could change the symptom.
    """

    case: Case
    got: Array
    expected: Array
    error: Array
    allowed: Array
    excess: Array
    symptom: Array
    settled: Array
    resolution: Array

    def take(self, items: Array) -> "Judgment":
        return Judgment(self.case.take(items), *(table[items] for table in self._tables()))

    def updated(self, items: Array, other: "Judgment") -> "Judgment":
        """With the listed items as `other` judged them."""
        tables = [np.array(table) for table in self._tables()]
        for table, new in zip(tables, other._tables(), strict=True):
            table[items] = new
        return Judgment(self.case, *tables)

    def _tables(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)[1:]]


def grade(rule: Rule, got: Array, truth: Truth, allowance: Allowance, doubt: float) -> Judgment:
    """An item whose error is within a factor `doubt` of a limit is left unsettled."""
    case = rule.case
    with np.errstate(all="ignore"):
        expected, error = truth.high, np.abs(got - truth.high - truth.low)
        steep: Array = np.False_
        if case.upstream is not None and (
            kinks := case.operation.kinks(rule.slack, case.upstream, *case.args)
        ):
            low, high = kinks
            at_kink, steep = ~np.isnan(low), np.isinf(low)
            nearest = np.clip(np.where(np.isnan(got), np.nan_to_num(expected), got), low, high)
            expected = np.where(at_kink, nearest, expected)
            error = np.where(at_kink, np.abs(got - nearest), error)
            extra = np.where(at_kink & ~steep, rule.slack * np.maximum(abs(low), abs(high)), 0)
            parts = ("allowed", "lenient", "sure")
            allowance = allowance._replace(**{p: getattr(allowance, p) + extra for p in parts})
        known = ~np.isnan(expected)
        error = entry_errors(case, got, expected, error, allowance.allowed)
        allowance = tightened(rule, allowance, expected, np.copysign(error, got - expected))
        allowed, lenient, trusted, residue, for_scaling, *_ = allowance
        finest = resolution(expected, for_scaling)
        excess = (error / allowed).max(axis=1)
        symptom = np.where(_invariants_hold(rule, got), Symptom.NONE, Symptom.INVARIANT)
        settled = known.all(axis=1) & (excess * doubt <= 1)
        doubted = np.flatnonzero(~settled)
        if doubted.size:
            ratio = error[doubted] / lenient[doubted]
            if np.any(residue):
                shared = _over_residue(case, error, lenient, residue)
                ratio = np.minimum(ratio, shared[doubted, None])
            steep = np.broadcast_to(steep, got.shape)[doubted]
            entries = entry_symptoms(got[doubted], ratio > 1, steep) * (error > allowed)[doubted]
            symptom[doubted] = np.maximum(symptom[doubted], entries.max(axis=1))
            beyond = ratio.max(axis=1)
            clear = (excess[doubted] > doubt) & ((beyond > doubt) | (beyond * doubt <= 1))
            settled[doubted] = known[doubted].all(axis=1) & trusted[doubted] & clear
    return Judgment(case, got, expected, error, allowed, excess, symptom, settled, finest)


def entry_errors(case: Case, got: Array, true: Array, error: Array, allowed: Array) -> Array:
    """The errors, with 0 for a right infinity or an unknown truth, and infinity for NaN."""
    if np.isfinite(error).all():
        return error
    limit = case.dtype.largest
    if case.upstream is not None and not case.terms_summed:
        # The slope overflows before a small upstream can bring it back, as for exp.
        limit = limit * np.minimum(np.abs(case.upstream), 1)
    reaches = (np.abs(true) + allowed > limit) & np.isinf(got) & (np.sign(got) == np.sign(true))
    error = np.where(reaches | (got == true) | np.isnan(true), 0, error)
    return np.where(np.isnan(error), np.inf, error)


def may_be_pivots(case: Case, entries: Array) -> Array:
    """For each row of a gradient, whether the marked entries may have served as shift or scale.

    They must be few, and each the largest or the smallest so far, as the first always is.
    """
    records = [
        (x == np.maximum.accumulate(x, axis=1)) | (x == np.minimum.accumulate(x, axis=1))
        for x in case.args[: case.operation.differentiated]
    ]
    few = 8 * np.count_nonzero(entries, axis=1) <= entries.shape[1]
    return few & entries.any(axis=1) & np.all(np.hstack(records), axis=1, where=entries)


def _over_residue(case: Case, error: Array, lenient: Array, residue: Array) -> Array:
    """For each item, the errors beyond `lenient` as a multiple of the residue, if it applies."""
    beyond = error > lenient
    return np.where(may_be_pivots(case, beyond), error.sum(axis=1, where=beyond) / residue, np.inf)


def entry_symptoms(got: Array, beyond_scale: Array, steep: Array = False) -> Array:
    """The symptom of each entry, supposing that it is outside the allowed error."""
    return np.select(
        [steep, np.isnan(got), np.isinf(got), beyond_scale],
        [Symptom.NAN_AT_INFINITE_SLOPE, Symptom.NAN, Symptom.INFINITY, Symptom.INACCURATE],
        Symptom.RELATIVE_ACCURACY,
    )


def broken_invariants(rule: Rule, got: Array) -> dict[str, Array]:
    """For the statement of each invariant, which items break it."""
    case = rule.case
    upstream, args = (() if case.upstream is None else (case.upstream,)), case.args
    invariants = case.operation.gradient_invariants if upstream else case.operation.invariants
    with np.errstate(all="ignore"):
        return {
            statement: ~np.reshape(
                holds(got, rule.slack, case.dtype.floor, *upstream, *args), (case.count, -1)
            ).all(axis=1)
            for statement, holds in invariants
        }


def _invariants_hold(rule: Rule, got: Array) -> Array:
    return ~np.any([np.zeros(len(got), bool), *broken_invariants(rule, got).values()], axis=0)


def excused(judgment: Judgment, items: Array) -> Judgment:
    """With the listed items counted as right."""
    symptom, excess = judgment.symptom.copy(), judgment.excess.copy()
    symptom[items], excess[items] = Symptom.NONE, 0
    return replace(judgment, symptom=symptom, excess=excess)
