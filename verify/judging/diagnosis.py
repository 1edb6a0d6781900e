"""The likely cause of a finding, read from where it was and was not seen.

Each rule returns a cause only if its evidence is there, and the first that does is reported.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spec.arithmetic import Array
from verify.case import Case
from verify.dtypes import DTYPES
from verify.judging.extent import Extent
from verify.judging.grading import Judgement, Symptom


class Diagnosis(NamedTuple):
    """With no `remedy`, the operation's own applies. An empty one means that none does."""

    cause: str
    remedy: str | None = None


@dataclass(frozen=True)
class Evidence:
    """`smallest` and `worst` hold one item each. `extent` covers all that showed the fault."""

    smallest: Judgement
    worst: Judgement
    extent: Extent
    tried: Extent
    right_when_alone: bool = False
    result_dtype: str | None = None

    @property
    def case(self) -> Case:
        return self.smallest.case

    @property
    def symptom(self) -> Symptom:
        return Symptom(self.smallest.symptom[0])

    @property
    def is_finite(self) -> bool:
        return self.symptom not in (Symptom.NAN, Symptom.INFINITY, Symptom.NAN_AT_INFINITE_SLOPE)

    @property
    def x(self) -> Array:
        """The unmasked entries of the first argument."""
        first = self.case.args[0][0]
        return first[first > -self.case.dtype.largest]


def diagnose(evidence: Evidence) -> Diagnosis | None:
    with np.errstate(all="ignore"):
        found = next(filter(None, (rule(evidence) for rule in _RULES)), None)
    if found and found.remedy is None:
        return Diagnosis(found.cause, evidence.case.operation.remedy)
    return found


def only_at_rank(extent: Extent, tried: Extent) -> Diagnosis | None:
    if 2 in extent.ranks or 2 not in tried.ranks or extent.lengths == {0}:
        return None
    ranks = " and ".join(map(str, sorted(extent.ranks)))
    return Diagnosis(f"Only arrays of rank {ranks} go wrong.", "Act on the last axis (-1).")


def _rank(e: Evidence) -> Diagnosis | None:
    return only_at_rank(e.extent, e.tried) if e.right_when_alone else None


def _leak(e: Evidence) -> Diagnosis | None:
    if not e.right_when_alone:
        return None
    part = "row" if e.case.operation.acts_on_rows else "element"
    return Diagnosis(
        f"A leak between {part}s: this {part} is right alone, and wrong in this batch.",
        f"Take each maximum, sum and branch for one {part}, not for the whole array.",
    )


def _narrow_result(e: Evidence) -> Diagnosis | None:
    returned = DTYPES.get(e.result_dtype or "", e.case.dtype)
    if returned.unit_roundoff <= e.case.dtype.unit_roundoff:
        return None
    return Diagnosis(f"The result has dtype {returned.name}.", "Keep the input's dtype throughout.")


def _masks(e: Evidence) -> Diagnosis | None:
    if e.extent.any_unmasked:
        return None
    return Diagnosis(
        "Only rows with masks go wrong: -inf - (-inf) and 0 * inf are NaN, and a clamp or a finite"
        " stand-in lets a masked entry count.",
        "Shift by the maximum only where it is finite, and select entries instead of multiplying"
        " by 0. If masks never occur, say so with --no-masks.",
    )


def _long_rows(e: Evidence) -> Diagnosis | None:
    shortest = min(e.extent.lengths)
    if shortest < 8 or not e.case.operation.acts_on_rows or e.extent.least > 64:
        return None
    seen = f"Only rows of {shortest} entries or more go wrong"
    skips_lengths = any(n > shortest for n in e.tried.lengths - e.extent.lengths)
    blocks = "the last block is dropped or padded wrongly, or blocks are not rescaled when joined"
    if e.case.dtype.bits == 16 and not skips_lengths:
        return Diagnosis(
            f"{seen}: a sum is accumulated or stored in 16 bits, or else {blocks}.",
            "Accumulate in float32, and round only the result.",
        )
    if e.case.dtype.bits == 64 and e.worst.excess[0] < 2.0**32:
        return Diagnosis(f"{seen}: a sum is accumulated in a narrower dtype, or {blocks}.", "")
    return Diagnosis(f"{seen}: {blocks}.", "Pad with the reduction's identity: -inf for a maximum.")


def _conditioning(e: Evidence) -> Diagnosis | None:
    if e.extent.least_condition < 30:
        return None
    least = f"{e.extent.least_condition:.1g}"
    return Diagnosis(f"Ill-conditioning: it goes wrong only from a condition number of {least}.")


def _special_point(e: Evidence) -> Diagnosis | None:
    at_zero = e.extent.greatest == 0 or (not e.is_finite and not e.x.all())
    if e.extent.least > 1 or not at_zero:
        return None
    if e.is_finite and e.case.upstream is not None:
        return Diagnosis(
            "The slope is wrong only at exactly 0, where the kinks of abs and max fail to cancel.",
            "Branch with where(x < 0, ...) on both terms, or write the backward by hand.",
        )
    if e.is_finite:
        return Diagnosis("Only an input of exactly 0 goes wrong.", "")
    if e.case.upstream is None:
        return Diagnosis("An exact zero meets a log or a division: 0 * inf and 0 / 0 are NaN.")
    return Diagnosis(
        "At an exact zero the chain rule meets the infinite slope of a log, root or quotient,"
        " perhaps in a branch that is not taken.",
        "Put a safe value in place of the zero before that function, not only after it.",
    )


def _exponential_range(e: Evidence) -> Diagnosis | None:
    dtype = e.case.dtype
    near_limit = 0.8 < e.extent.least / np.log(dtype.largest) < 1.25
    if not (near_limit and e.is_finite) or dtype.name == "float16":
        return None
    return Diagnosis(f"It goes wrong from about where exp overflows or underflows in {dtype.name}.")


def _offset(e: Evidence) -> Diagnosis | None:
    """The entries differ little beside their size, and it never goes wrong for smaller ones."""
    x = e.case.args[0][0].T if e.case.operation.problems else e.x
    if e.case.terms_summed < 2 or x.shape[-1] < 2:
        return None
    close = np.all(np.ptp(x, axis=-1) * 4 < np.abs(x).min(axis=-1))
    if close and (e.is_finite or e.extent.least < 8) and e.extent.greatest > 100:
        return Diagnosis(
            "Cancellation under an offset: large, nearly equal numbers are subtracted."
        )
    return None


def _overflow(e: Evidence) -> Diagnosis | None:
    if e.is_finite:
        return None
    name, size = e.case.dtype.name, e.case.magnitude[0]
    if e.extent.greatest < 1e-3 or (size < 1e-3 and not e.case.in_working_range[0]):
        return Diagnosis(f"Underflow: a square or product rounds to 0 in {name}, and then divides.")
    if size < 4:
        return None
    cause = f"Overflow or underflow: an exponential or a square leaves the range of {name}"
    if e.case.upstream is None:
        rounds = size < np.log(e.case.dtype.largest) * 0.9
        return Diagnosis(cause + (", or a result rounds to 1 before a log." if rounds else "."))
    return Diagnosis(
        f"{cause}, and the chain rule multiplies 0 by infinity, perhaps in a branch that is not"
        " taken.",
        "Clamp the input of each branch to where that branch is used.",
    )


def _constant_factor(e: Evidence) -> Diagnosis | None:
    got, true = (
        np.append(getattr(e.smallest, t), getattr(e.worst, t)) for t in ("got", "expected")
    )
    ratios = (got / true)[true != 0]
    n, own = e.case.length, (e.smallest.got / e.smallest.expected)[e.smallest.expected != 0]
    tolerance = max(1e-4, 4 * e.case.dtype.unit_roundoff)
    for power in (1, -0.5) if e.case.terms_summed > 1 and e.extent.count > 50 else ():
        if own.size and np.allclose(own, (n / (n - 1)) ** power, rtol=tolerance):
            return Diagnosis("The divisor is n - 1, where the operation has n.", "")
    differ = e.smallest is not e.worst or len(np.unique(true)) > 1
    if not (differ and ratios.size and e.extent.count * 4 > e.tried.count):
        return None
    if abs(ratios[0] - 1) > 10 * tolerance and np.allclose(ratios, ratios[0], rtol=tolerance):
        return Diagnosis(f"The result is {ratios[0]:.4g} times the true one.", "")
    return None


def _narrow_step(e: Evidence) -> Diagnosis | None:
    if e.extent.count * 4 < e.tried.count or e.extent.greatest < 1 or not e.is_finite:
        return None
    relative = (e.worst.error / np.maximum(np.abs(e.worst.expected), 1e-300)).max()
    if e.case.dtype.bits == 64 and 1e-9 < relative < 1e-5:
        return Diagnosis("The error is float32's: a constant or a step has only its digits.", "")
    return None


def _absorbed(e: Evidence) -> Diagnosis | None:
    if e.symptom is not Symptom.RELATIVE_ACCURACY:
        return None
    return Diagnosis("A small result is the difference of larger numbers, or underflows early.")


def _small_inputs(e: Evidence) -> Diagnosis | None:
    if not e.case.in_working_range[0]:
        if e.case.magnitude[0] > 1:
            return Diagnosis(
                f"Overflow: an intermediate result is too large for {e.case.dtype.name}."
            )
        return Diagnosis(f"Underflow: an intermediate result is too small for {e.case.dtype.name}.")
    if e.extent.greatest >= 1 and (e.worst.case.magnitude[0] > 0.05 or e.worst.excess[0] < 100):
        return None
    if e.case.dtype.name == "float16":
        return Diagnosis("It is worst for small inputs: an epsilon counts, or a square underflows.")
    return Diagnosis("It is worst for small inputs: an epsilon or a clamp changes the answer.")


def _large_inputs(e: Evidence) -> Diagnosis | None:
    if e.extent.least < 4:
        return None
    return Diagnosis(
        "Only large inputs go wrong: a clamp, threshold or epsilon changes the answer, or an"
        " intermediate result overflows or is rounded at the input's size."
    )


_RULES: tuple[Callable[[Evidence], Diagnosis | None], ...] = (
    _rank,
    _leak,
    _narrow_result,
    _masks,
    _long_rows,
    _conditioning,
    _special_point,
    _constant_factor,
    _narrow_step,
    _exponential_range,
    _absorbed,
    _offset,
    _overflow,
    _small_inputs,
    _large_inputs,
)
