"""The judge's verdict on each item of a case, with kinks, invariants and residues allowed for."""

from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from verify.dtypes import Array
from verify.grading.simulation import tightened
from verify.grading.truth import Allowance, Rule, Truth
from verify.judging.judge import Symptom, judge, symptoms
from verify.judging.power import resolution
from verify.operations.case import Case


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

    def updated(self, items: Array | list[int], other: "Judgment") -> "Judgment":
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
        expected, remainder, steep = truth.high, truth.low, np.zeros((), bool)
        if case.upstream is not None and (
            kinks := case.operation.kinks(rule.slack, case.upstream, *case.args)
        ):
            low, high = kinks
            at_kink, steep = ~np.isnan(low), np.isinf(low)
            nearest = np.clip(np.where(np.isnan(got), np.nan_to_num(expected), got), low, high)
            expected, remainder = np.where(at_kink, nearest, expected), remainder * ~at_kink
            extra = np.where(at_kink & ~steep, rule.slack * np.maximum(abs(low), abs(high)), 0)
            parts = ("allowed", "lenient", "sure")
            allowance = allowance._replace(**{p: getattr(allowance, p) + extra for p in parts})
        overflow = None
        if case.upstream is not None and not case.terms_summed:
            # The slope overflows before a small upstream can bring it back, as for exp.
            overflow = case.dtype.largest * np.minimum(np.abs(case.upstream), 1)
        typical = partial(tightened, rule, allowance, expected)
        found = judge(
            got,
            expected,
            case.dtype,
            allowance.limits,
            typical,
            remainder=remainder,
            overflow=overflow,
        )
        error, (allowed, lenient, for_scaling) = np.abs(found.error), found.limits
        known, trusted, residue = ~np.isnan(expected), allowance.trusted, allowance.residue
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
            entries = symptoms(got[doubted], ratio > 1, steep) * (error > allowed)[doubted]
            symptom[doubted] = np.maximum(symptom[doubted], entries.max(axis=1))
            beyond = ratio.max(axis=1)
            clear = (excess[doubted] > doubt) & ((beyond > doubt) | (beyond * doubt <= 1))
            settled[doubted] = known[doubted].all(axis=1) & trusted[doubted] & clear
    return Judgment(case, got, expected, error, allowed, excess, symptom, settled, finest)


def may_be_pivots(case: Case, entries: Array) -> Array:
    """For each row of a gradient, whether the marked entries may have served as shift or scale.

    They must be few, and each the largest or the smallest so far, as the first always is.
    """
    records = [
        (x == np.maximum.accumulate(x, axis=1)) | (x == np.minimum.accumulate(x, axis=1))
        for x in case.args[: case.operation.differentiated]
    ]
    few = 8 * np.count_nonzero(entries, axis=1) <= entries.shape[1]
    return np.asarray(few & entries.any(axis=1) & np.all(np.hstack(records), axis=1, where=entries))


def _over_residue(case: Case, error: Array, lenient: Array, residue: Array | float) -> Array:
    """For each item, the errors beyond `lenient` as a multiple of the residue, if it applies."""
    beyond = error > lenient
    return np.where(may_be_pivots(case, beyond), error.sum(axis=1, where=beyond) / residue, np.inf)


def broken_invariants(rule: Rule, got: Array) -> dict[str, Array]:
    """For the statement of each invariant, which items break it."""
    case = rule.case
    upstream = () if case.upstream is None else (case.upstream,)
    args = (got, rule.slack, case.dtype.floor, *upstream, *case.args)
    invariants = case.operation.gradient_invariants if upstream else case.operation.invariants
    with np.errstate(all="ignore"):
        return {
            statement: np.logical_not(np.reshape(holds(*args), (case.count, -1)).all(axis=1))
            for statement, holds in invariants
        }


def _invariants_hold(rule: Rule, got: Array) -> Array:
    broken = broken_invariants(rule, got).values()
    return np.asarray(~np.any([np.zeros(len(got), bool), *broken], axis=0))


def excused(judgment: Judgment, items: Array) -> Judgment:
    """With the listed items counted as right."""
    symptom, excess = judgment.symptom.copy(), judgment.excess.copy()
    symptom[items], excess[items] = Symptom.NONE, 0
    return replace(judgment, symptom=symptom, excess=excess)
