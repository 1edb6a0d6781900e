"""True results and allowed errors, as tables with one row for each item of a case."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from verify.dtypes import Array
from verify.judging.typical import Limits
from verify.operations.case import Case
from verify.operations.operation import Bound, as_tuple
from verify.oracle.arb import ARB, certified, estimated
from verify.oracle.arithmetics import FLOATS, Floats


class Truth(NamedTuple):
    """The true results are `high + low`. NaN stands for a result that is not known."""

    high: Array
    low: Array | float = 0.0


class Allowance(NamedTuple):
    """The limits that a bound sets, and what the typical-error tests need to know of it.

    For an item that is not `trusted`, float64 could not hold the bound, and only its least part is
    allowed. `residue` is the error that a few entries of each item may share. `summing` is the part
    that grows with the number of terms. `sure` and `leeway` are those of `Spread.limits`.
    """

    allowed: Array
    lenient: Array
    trusted: Array
    residue: Array | float
    summing: Array
    sure: Array
    leeway: Array

    @property
    def limits(self) -> Limits:
        return Limits(self.allowed, self.lenient, self.lenient)


def exact_truth(case: Case) -> Truth:
    """From the formula, in Arb."""

    def evaluate(items: Array) -> Array:
        part = case.take(items)
        upstream, args = part.operands(ARB)
        return part.table(case.operation.results(ARB, upstream, args))

    return Truth(*certified(evaluate, case.count, case.dtype.floor * 2.0**-20))


def screened_truth(case: Case) -> Truth | None:
    """From the float64 reference, or else from the formula in float64; None if that declines."""
    operation = case.operation
    reference = operation.reference if case.upstream is None else operation.reference_vjp
    if reference is None:
        return plain_truth(case)
    upstream = () if case.upstream is None else (case.upstream_input(),)
    try:
        with np.errstate(all="ignore"):
            results = reference(*upstream, *case.inputs(), **operation.parameters)
    except ValueError:
        return None
    return Truth(case.table(as_tuple(results)))


def plain_truth(case: Case) -> Truth | None:
    """From the formula in float64; None if that overflows."""
    try:
        with np.errstate(all="ignore", over="raise"):
            return Truth(case.table(case.operation.results(FLOATS, *case.operands(FLOATS))))
    except (FloatingPointError, np.linalg.LinAlgError):
        return None


@dataclass(frozen=True)
class Rule:
    """allowed = budget u (|y| + sensitivity) + n min(u, 2^-24) terms + floor, for one case."""

    case: Case
    budget: float

    @property
    def per_rounding(self) -> float:
        return self.budget * self.case.dtype.unit_roundoff

    @property
    def per_term(self) -> float:
        return self.case.terms_summed * self.case.dtype.accumulator_roundoff

    @property
    def slack(self) -> float:
        """The relative error allowed when nothing cancels."""
        return self.per_rounding + self.per_term

    @property
    def per_scale(self) -> float:
        """The share of the natural scale that only warns. In 16 bits, where the budget would come
        to over 1%, it is half: a form that cancels, such as 1 - tanh², is off by two roundings."""
        roundings = self.per_rounding / (2 if self.case.dtype.bits == 16 else 1)
        return roundings + self.per_term * self.case.is_bounded

    @property
    def floor(self) -> Array | float:
        """A flushed intermediate is multiplied by the upstream afterward."""
        case = self.case
        if case.upstream is None:
            return case.dtype.floor
        largest = np.abs(case.upstream).reshape(case.count, -1).max(axis=1, keepdims=True)
        return np.asarray(case.dtype.floor * np.maximum(largest, 1))

    def allowance(self, true: Array, *, wide: bool = False) -> Allowance:
        """With `wide` the bound is evaluated in Arb, where nothing overflows or underflows."""
        results = np.where(np.isfinite(true), true, 0)
        with np.errstate(all="ignore"):
            if wide:
                parts = np.hsplit(estimated(lambda: np.hstack(self._parts(ARB, results))), 3)
            else:
                parts = list(self._parts(FLOATS, results))
            return self.assembled(true, *parts)

    def assembled(self, true: Array, moved: Array, scale: Array, terms: Array) -> Allowance:
        """From tables of what the sensitivity allows, what the scale adds, and the terms."""
        finite = np.isfinite(true)
        results = np.where(finite, true, 0)
        least = self.per_rounding * np.abs(results) + self.floor
        summing = terms * self.per_term
        extra = moved + summing
        allowed = least + extra
        lenient = allowed + scale
        usable = np.isfinite(lenient) & (extra >= 0)
        if not usable.all():
            allowed, lenient = np.where(usable, allowed, least), np.where(usable, lenient, least)
            moved, scale, summing = (np.where(usable, x, 0) for x in (moved, scale, summing))
        trusted = np.asarray((usable | ~finite).all(axis=1))
        sure = self._sure(least, moved, scale) if self.case.terms_summed else (allowed, scale)
        return Allowance(allowed, lenient, trusted, self._residue(results, terms), summing, *sure)

    def _sure(self, least: Array, moved: Array, scale: Array) -> tuple[Array, Array]:
        """What the typical-error tests take over from the bound: the parts that do not grow with
        the number of terms. The sensitivity counts at the accumulator's precision, and a solver's
        not at all: it is normwise, and would hide a wrong small coefficient. A matrix problem's
        scale counts at that precision too, since it may be far larger than the result."""
        case = self.case
        if not case.is_bounded:
            return least, scale
        finer = case.dtype.accumulator_roundoff / case.dtype.unit_roundoff
        sure = least if case.operation.is_solver else least + moved * finer
        leeway = scale * (1 - self.per_term / self.per_scale)
        return sure, leeway * finer if case.operation.problems else leeway

    def _residue(self, true: Array, terms: Array) -> Array | float:
        """The rounding errors of a whole row's gradient, added up.

        Stable code shifts or scales a row by one of its entries, such as the largest. Autodiff then
        adds to that entry a sum over the row which is 0 but for these errors. They are taken to
        grow as a random walk does: the worst case, n, would hide the loss of a whole entry.
        """
        case = self.case
        if case.upstream is None or not case.operation.acts_on_rows:
            return 0.0
        each = (self.budget + 4 * case.terms_summed**0.5) * case.dtype.accumulator_roundoff
        total = each * (np.abs(true) + terms).sum(axis=1)
        return np.where(np.isfinite(total), total, 0)

    def _parts(self, m: Floats, true: Array) -> tuple[Array, Array, Array]:
        """What the sensitivity allows, what the natural scale adds, and the terms."""
        case = self.case
        upstream, args = case.operands(m)
        results = [m.array(result) for result in case.split(true)]
        try:
            bounds = case.operation.bounds(m, self.slack, results, upstream, args)
        except np.linalg.LinAlgError:
            bounds = (Bound(np.nan),) * len(results)

        def table(parts: list[Any]) -> Array:
            pairs = zip(parts, results, strict=True)
            return case.table([np.broadcast_to(part, result.shape) for part, result in pairs])

        moved = table([bound.sensitivity * self.per_rounding for bound in bounds])
        scale = table([bound.scale * self.per_scale for bound in bounds])
        return moved, scale, table([bound.terms for bound in bounds])
