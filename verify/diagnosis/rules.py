"""The likely cause of a finding, from where it was seen and from experiments on the subject.

Each rule returns a cause only if its evidence is there, and the first that does is reported. A
wrong cause is worse than none, so a rule that blames a feature of the input removes that feature
and sees the fault go.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import gcd

import numpy as np

from spec.arithmetic import Array
from verify.case import Case
from verify.diagnosis import mistakes
from verify.diagnosis.evidence import Diagnosis, Evidence, failed
from verify.dtypes import DTYPES
from verify.judging.extent import Extent
from verify.judging.grading import Symptom
from verify.operation import Domain, Layout


def diagnose(evidence: Evidence) -> Diagnosis | None:
    is_failure = failed(evidence.smallest)[0] and evidence.case.in_working_range[0]
    rules = _FOR_FAILURES if is_failure else _FOR_WARNINGS
    with np.errstate(all="ignore"):
        found = next(filter(None, (rule(evidence) for rule in rules)), None)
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


def _position(e: Evidence) -> Diagnosis | None:
    if e.case.operation.layout is not Layout.ELEMENTWISE:
        return None
    copies = e.ask(replace(e.case.take([0] * 129), batch=(3, 43)))
    if copies is None or not (copies.excess.min() < 1 and copies.excess.max() > 64):
        return None
    if np.array_equal(failed(copies), np.sort(failed(copies))) and failed(copies).any():
        return Diagnosis(
            "The same input is right at the start of an array and wrong at its end.",
            "Handle the elements that are left after the last whole block.",
        )
    return None


def _leak(e: Evidence) -> Diagnosis | None:
    if not e.right_when_alone:
        return None
    part = "row" if e.case.operation.acts_on_rows else "element"
    return Diagnosis(
        f"A leak between {part}s: this {part} is right alone, and wrong in this batch.",
        f"Take each maximum, sum and branch for one {part}, not for the whole array, and check how"
        " the batch is indexed.",
    )


def _narrow_result(e: Evidence) -> Diagnosis | None:
    returned = DTYPES.get(e.result_dtype or "", e.case.dtype)
    if returned.unit_roundoff <= e.case.dtype.unit_roundoff:
        return None
    return Diagnosis(f"The result has dtype {returned.name}.", "Keep the input's dtype throughout.")


def _padding(e: Evidence) -> Diagnosis | None:
    wrong = e.failing.lengths
    right = {n for n in e.tried.lengths - wrong if n > max(min(wrong), 4)}
    block = gcd(*right)
    between = any(min(wrong) < n < max(wrong) for n in right)
    if not (e.case.operation.acts_on_rows and between and block >= 4 and block.bit_count() == 1):
        return None
    # Overflow at large inputs can miss some lengths by chance.
    if any(n % block == 0 for n in wrong) or (not e.is_finite and e.failing.least >= 4):
        return None
    return Diagnosis(
        f"Rows whose length is a multiple of {block} are right: the last block is dropped, or its"
        " padding counts.",
        "Mask the last block, or pad it with what changes nothing (-inf for logits). Divide by the"
        " true length.",
    )


def _masks(e: Evidence) -> Diagnosis | None:
    if e.extent.any_unmasked:
        return None
    low, largest = (e.x.min() - 8 if e.x.size else 0), e.case.dtype.largest
    if e.is_wrong(e.changed(lambda x: np.where(x <= -largest, low, x))):
        return None
    return Diagnosis(
        "Only rows with masks go wrong: -inf - (-inf) and 0 * inf are NaN, and a clamp or a finite"
        " stand-in lets a masked entry count.",
        "Shift by the maximum only where it is finite, and select entries instead of multiplying"
        " by 0. If masks never occur, say so with --no-masks.",
    )


def _long_rows(e: Evidence) -> Diagnosis | None:
    shortest, case = min(e.failing.lengths), e.case
    if shortest < 32 or case.condition > 1 or (e.failing.least > 64 and shortest < 256):
        return None
    what = "rows of {} entries" if case.operation.acts_on_rows else "problems of size {}"
    seen = f"Only {what.format(shortest)} or more go wrong"
    longest = max(e.failing.lengths)
    if case.operation.acts_on_rows and longest * 16 < max(e.tried.lengths) and longest < 1024:
        sizes = what.format(f"{shortest} to {longest}" if shortest < longest else longest)
        return Diagnosis(f"Only {sizes} go wrong, and longer ones are right.", "")
    blocks = "a block is dropped or padded wrongly, or blocks are joined wrongly"
    blocks += ", or the label overflows its type" * (Domain.LABEL in case.operation.domains)
    limit = "If it is not meant for these lengths, say so with --max-length."
    if case.dtype.bits == 16:
        return Diagnosis(
            f"{seen}: a sum is accumulated or stored in 16 bits, or else {blocks}.",
            f"Accumulate in float32, and round only the result. {limit}",
        )
    if e.worst.excess[0] < (2.0**32 if case.dtype.bits == 64 else 100):
        return Diagnosis(f"{seen}: a long sum loses digits, or else {blocks}.", limit)
    return Diagnosis(f"{seen}: {blocks}.", f"Check what happens at each block's edge. {limit}")


def _conditioning(e: Evidence) -> Diagnosis | None:
    least = min(e.extent.least_condition, e.failing.least_condition)
    if least < 30 or not e.case.in_working_range[0]:
        return None
    return Diagnosis(f"Ill-conditioning: it goes wrong only from condition number {least:.1g}.")


def _small_inputs(e: Evidence) -> Diagnosis | None:
    """Either only small inputs fail, or ordinary ones are nearly right and fail once shrunk."""
    if not (e.is_finite and e.case.operation.domains[0].is_unbounded and e.extent.greatest):
        return None
    if e.extent.greatest >= 1:
        if e.ordinary is None or e.ordinary_error > 1e-3:
            return None
        plain, limit = e.ordinary.case, 30 * max(1, e.ordinary.excess.max())
        shrunk = (e.ask(e.changed(partial(np.multiply, 2.0**-k), plain)) for k in (5, 9, 20))
        if not any(s and s.excess.max(where=failed(s), initial=0) > limit for s in shrunk):
            return None
    causes = "an epsilon, a clamp or a shortcut changes the answer"
    if e.case.dtype.name == "float16":
        causes += ", or a square underflows"
    elif e.case.terms_summed == 0:
        causes += ", or the input is lost in a sum with a larger number"
    placed = e.case.operation.parameters  # an epsilon belongs there, but only in one place
    return Diagnosis(f"It is worst for small inputs: {causes}.", None if placed else "")


def _ordinary_inputs(e: Evidence) -> Diagnosis | None:
    error = e.ordinary_error
    if not (e.is_finite and 0 < error < np.inf):
        return None
    seen = f"Even ordinary inputs go wrong, by {error:.1g} of the result's size"
    if error < 1e-3:
        causes = "an approximation, a truncated constant, an epsilon or a step in a narrower dtype"
    elif error < 0.1:
        causes = "the formula differs a little, is an approximation, or has a step in 16 bits"
    elif e.case.upstream is None:
        causes = "the formula differs from the operation's"
    else:
        causes = "the formula differs, or a term of the backward is missing or detached"
    return Diagnosis(f"{seen}: {causes}.", "")


def _small_probabilities(e: Evidence) -> Diagnosis | None:
    if not (e.is_finite and e.case.operation.domains[0] is Domain.DISTRIBUTION):
        return None
    if not e.is_right(e.changed(lambda p: 0.9 * p + 0.1 / p.shape[1])):
        return None
    return Diagnosis(
        "A zero or tiny probability meets an epsilon, a clamp or a wrong special case."
    )


def _zero(e: Evidence) -> Diagnosis | None:
    if e.extent.least > 1 or not (e.extent.greatest == 0 or not (e.is_finite or e.x.all())):
        return None
    step = 2.0**-8 / e.case.length if e.case.operation.domains[0] is Domain.DISTRIBUTION else 0.5
    lifted = e.changed(lambda x: x + step * (np.where(x == 0, 1, 0) - _share(e, x)))
    if e.case.operation.problems or e.is_wrong(lifted):
        return None
    if e.is_finite and e.case.upstream is not None:
        return Diagnosis(
            "The slope is wrong only at exactly 0, as when the kinks of abs and max do not cancel.",
            "Branch with where(x < 0, ...) on both terms, or write the backward by hand.",
        )
    if e.is_finite:
        return Diagnosis("Only an input of exactly 0 goes wrong.", "")
    remedy = "Put a safe value in place of the zero before that function, not only after it."
    if e.case.upstream is None:
        return Diagnosis("An exact zero meets a log or a division, which gives inf or NaN.", remedy)
    return Diagnosis(
        "At an exact zero the backward meets the infinite slope of a log, root or quotient,"
        " perhaps in a branch that is not taken.",
        remedy,
    )


def _share(e: Evidence, x: Array) -> Array:
    """What each entry of a distribution gives up when every zero gets 1."""
    return x * np.sum(x == 0) if e.case.operation.domains[0] is Domain.DISTRIBUTION else 0


def _ties(e: Evidence) -> Diagnosis | None:
    # Spreading a long row out changes much more than its ties.
    if not e.case.operation.acts_on_rows or e.case.length > 8:
        return None
    if np.sum(e.x == e.x.max(initial=-np.inf)) < 2:
        return None
    tied = e.changed(lambda x: 1 + np.maximum(x - x.max(), -2))
    apart = e.changed(lambda x: x - np.linspace(0, 1, x.shape[1]), tied)
    if not (e.is_wrong(tied) and e.is_right(apart)):
        return None
    if e.is_finite:
        return Diagnosis(
            "Ties go wrong: the row is right once its largest entries differ.",
            "Pick one winner by index, or share among them, where x == max(x) picks them all.",
        )
    return Diagnosis(
        "Equal entries go wrong: their difference is exactly 0, and meets a root or a division.",
        "Keep that zero away from the root or the divisor.",
    )


def _offset(e: Evidence) -> Diagnosis | None:
    """Nearly equal entries are wrong, and are right at the same size once spread out."""
    case = e.case
    if case.operation.problems:
        x = case.args[0][0].T
        spread = [e.changed(lambda a: a - a.mean(axis=1, keepdims=True))]
    else:
        x = np.hstack([a[0][a[0] > -case.dtype.largest] for a, _ in case.arrays()])
        spread = [_fanned(case, end) for end in (0.25, 4)]
    if not case.terms_summed or x.shape[-1] < 2 or not case.operation.domains[0].is_unbounded:
        return None
    close = np.all(np.ptp(x, axis=-1) * 4 < np.abs(x).min(axis=-1))
    if not close or any(map(e.is_wrong, spread)):
        return None
    if not (e.is_finite or e.extent.least < 8 or all(map(e.is_right, spread))):
        return None  # it may as well be overflow
    return Diagnosis("Cancellation under an offset: large, nearly equal numbers are subtracted.")


def _offset_at_worst(e: Evidence) -> Diagnosis | None:
    """The smallest example may have shrunk until its offset is too slight to tell."""
    return _offset(replace(e, smallest=e.worst))


def _fanned(case: Case, end: float) -> Case:
    """With the entries multiplied by factors that go from 1 to `end`."""
    factors = iter(np.linspace(1, end, case.size).reshape(-1, case.length))
    return case.mapped(lambda a, _: case.dtype.round(a * next(factors)))


def _negative_rows(e: Evidence) -> Diagnosis | None:
    has_one_row = e.case.operation.acts_on_rows and len(e.case.arrays()) == 1
    if not (has_one_row and e.x.size and e.x.max() < 0):
        return None
    if not e.is_right(e.changed(lambda x: np.where(np.isinf(x), x, 1 - 2 * x))):
        return None
    return Diagnosis(
        "This row is negative throughout, and is right when positive: a maximum or the padding"
        " starts from a finite value, or the shift is skipped.",
        "Start a maximum from -inf or from the first entry.",
    )


def _overflow(e: Evidence) -> Diagnosis | None:
    name, size = e.case.dtype.name, e.case.magnitude[0]
    if e.is_finite:
        return None
    if e.extent.greatest < 1e-2 or (size < 1e-3 and not e.case.in_working_range[0]):
        return Diagnosis(f"Underflow: a square or product rounds to 0 in {name}, and then divides.")
    if size < 4 or (e.failing.least < 4 and e.is_wrong(e.changed(lambda x: x / size))):
        return None
    cause = "Overflow or underflow: an exponential, product or sum leaves its dtype's range"
    if e.case.upstream is None:
        rounds = not e.case.terms_summed and size < np.log(e.case.dtype.largest) * 0.9
        return Diagnosis(cause + (", or a result rounds to 1 before a log." if rounds else "."))
    return Diagnosis(
        f"{cause}, and the backward meets 0 * inf or inf / inf, perhaps in a branch that is not"
        " taken.",
        "Keep every intermediate result finite: clamp the input of each branch to where that branch"
        " is used, or write the backward in a stable form.",
    )


def _large_inputs(e: Evidence) -> Diagnosis | None:
    if e.extent.least < 4 or not e.is_finite:
        return None
    if not e.case.terms_summed and e.extent.greatest < e.extent.least * 1.01:
        return Diagnosis("Only one input, or a narrow band of them, goes wrong.", "")
    return Diagnosis(
        "Only large inputs go wrong: a clamp, threshold or epsilon changes the answer, or an"
        " intermediate result leaves the dtype's range or is rounded at the input's size.",
    )


def _lost_digits(e: Evidence) -> Diagnosis | None:
    if e.symptom is not Symptom.RELATIVE_ACCURACY or e.failing.count or e.case.operation.problems:
        return None
    return Diagnosis(
        "A small result loses its digits: it is a difference of larger numbers, is added to 1"
        " before a log, or is cut off early."
    )


def _extremes(e: Evidence) -> Diagnosis | None:
    """Beside a failure, a finite error out here is as likely to be that failure again."""
    case, (low, high) = e.case, e.case.dtype.working_range
    if case.in_working_range[0] or e.failing.count:
        return None
    if case.magnitude[0] > high:
        return Diagnosis(f"An intermediate result leaves the range of {case.dtype.name}.")
    if case.magnitude[0] < low:
        return Diagnosis(f"Underflow: an intermediate result is too small for {case.dtype.name}.")
    return None


def _overflow_alone(e: Evidence) -> Diagnosis | None:
    return None if e.failing.count else _overflow(e)


_Rule = Callable[[Evidence], Diagnosis | None]
_FOR_FAILURES: tuple[_Rule, ...] = (
    _rank,
    _position,
    _leak,
    _narrow_result,
    mistakes.another_function,
    mistakes.ignored_upstream,
    mistakes.nonlinear,
    _padding,
    mistakes.constant_factor,
    _masks,
    mistakes.differentiated_shift,
    _long_rows,
    _conditioning,
    _small_inputs,
    _ordinary_inputs,
    _zero,
    _small_probabilities,
    _ties,
    mistakes.overflowing_value,
    _offset,
    _negative_rows,
    _overflow,
    _offset_at_worst,
    _large_inputs,
)
_FOR_WARNINGS: tuple[_Rule, ...] = (
    _conditioning,
    mistakes.differentiated_shift,
    _lost_digits,
    _overflow_alone,
    _extremes,
)
