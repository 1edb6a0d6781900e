"""Diagnoses that name what a subject computes instead of the operation."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from spec.arithmetic import Array
from verify.case import Case
from verify.diagnosis.evidence import Diagnosis, Evidence, failed
from verify.judging.grading import Judgment, may_be_pivots
from verify.judging.judge import Judge
from verify.judging.truth import exact_truth
from verify.operations import OPERATIONS

_USUAL_EPSILONS = (0.0, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 2.0**-23, 1e-8, 1e-12)


def _lookalikes(case: Case) -> Iterator[tuple[Diagnosis, Callable[[Case], Case]]]:
    """What the subject may compute instead, each with the way to pose a case as that."""
    own = case.operation
    verb = "computes" if case.upstream is None else "has the gradient of"
    others = [
        (f"It {verb} {name}, not {own.name}.", "", other)
        for name, other in OPERATIONS.items()
        if name != own.name
        and (other.layout, other.domains, other.differentiated)
        == (own.layout, own.domains, own.differentiated)
        and not own.problems
    ]
    for name, old in own.parameters.items():
        for new in _USUAL_EPSILONS if 0 < old < 0.01 else ():
            cause = f"It has {name} = {new:.3g}, where the audit has {old:g}."
            remedy = f"If that is meant, say so with --param {name}={new!r}."
            others.append((cause, remedy, own.with_parameters({name: new})))
    for cause, remedy, other in others:
        yield Diagnosis(cause, remedy), partial(replace, operation=other)
    if len(own.domains) == 2 and len(set(own.domains)) == 1 and not own.problems:
        swapped = Diagnosis("Its two arguments are swapped.", f"The order is {own.signature}.")
        yield swapped, lambda c: replace(c, args=c.args[::-1])


def another_function(e: Evidence) -> Diagnosis | None:
    if e.ordinary is None or e.case.length > 64:
        return None

    def fits(seen: Judgment, posed: Callable[[Case], Case]) -> bool:
        case = posed(seen.case)
        return bool(case.judgeable.all() and not failed(Judge()(case, seen.got)).any())

    examples = [seen for seen in (e.ordinary, e.smallest, e.worst) if seen.case.length <= 64]
    fitting = [
        found for found, posed in _lookalikes(e.case) if all(fits(s, posed) for s in examples)
    ]
    return fitting[0] if len(fitting) == 1 else None


def ignored_upstream(e: Evidence) -> Diagnosis | None:
    if e.case.upstream is None or not e.is_finite or not e.smallest.got.any():
        return None
    other = e.ask(replace(e.case, upstream=e.case.upstream * -0.5))
    if other is None or not np.array_equal(other.got, e.smallest.got):
        return None
    return Diagnosis("The backward ignores the upstream gradient.", "Multiply by it.")


def nonlinear(e: Evidence) -> Diagnosis | None:
    """Scaling the upstream by a power of two, or by -1, changes no rounding in a sound backward."""
    if e.case.upstream is None or not e.is_finite or e.smallest.excess[0] < 2:
        return None
    unit = np.exp2(-np.ceil(np.log2(np.abs(e.case.upstream).max())))
    for factor in {unit, -unit} - {1}:
        if e.is_right(replace(e.case, upstream=e.case.upstream * factor)):
            return Diagnosis(
                "The backward is not linear in the upstream gradient: it is right once that is"
                " rescaled or negated.",
                "Do not clip or rectify the upstream, or store it in a narrower dtype.",
            )
    return None


def differentiated_shift(e: Evidence) -> Diagnosis | None:
    """Only extreme entries or the first are wrong, by no more than the whole row is allowed."""
    if e.case.upstream is None or not e.case.operation.acts_on_rows or not e.is_finite:
        return None
    for seen in (e.smallest, e.worst):
        wrong = seen.error > seen.allowed
        if not may_be_pivots(seen.case, wrong)[0] or seen.error.max() > seen.allowed.sum():
            return None
        if not seen.got[wrong].all() and seen.expected[wrong].all():
            return None  # an entry is lost, not rounded
    return Diagnosis(
        "The rounding errors of the whole row land on its largest or first entries, as when"
        " autodiff goes through a shift or scale that was taken from the row.",
        "Hold that shift or scale constant, with detach() or stop_gradient.",
    )


def overflowing_value(e: Evidence) -> Diagnosis | None:
    if e.case.upstream is None or e.extent.least < 4:
        return None
    value = exact_truth(replace(e.case, upstream=None)).high
    if not np.any((e.case.dtype.largest < np.abs(value)) & np.isfinite(value)):
        return None
    return Diagnosis(
        f"Overflow: the value itself is too large for {e.case.dtype.name} here, though the gradient"
        " is not.",
        "Keep what the backward needs in a wider dtype, or exclude such inputs with --range.",
    )


def constant_factor(e: Evidence) -> Diagnosis | None:
    if not e.ordinary_error or e.ordinary is None:
        return None
    tolerance = max(1e-4, 4 * e.case.dtype.unit_roundoff)

    def ratios(seen: Judgment) -> Array:
        return (seen.got / seen.expected)[np.abs(seen.expected) > 16 * seen.allowed]

    found, n = ratios(e.ordinary), len(e.ordinary.case.args[0][0])
    factor = np.median(found) if found.size > 1 else np.nan
    if not (abs(factor - 1) > 3 * tolerance and np.allclose(found, factor, tolerance, 0)):
        return None
    any_length = len(e.case.args[0][0]) != n or e.case.terms_summed == 0 or factor < 0
    if any_length and e.is_finite and np.allclose(ratios(e.smallest), factor, tolerance, 0):
        return Diagnosis(f"The result is {factor + 0:.4g} times the true one.", "")
    for power, text in ((1, "n - 1, where it should be n"), (-1, "n, where it should be n - 1")):
        for root in (1, -0.5) if n > 1 and e.case.operation.acts_on_rows else (1,) * (n > 1):
            if np.isclose(factor, (n / (n - 1)) ** (power * root), tolerance, 0):
                return Diagnosis(f"The divisor is {text}.", "")
    size = f" of length {n}" * e.case.operation.acts_on_rows
    return Diagnosis(f"On ordinary inputs{size} it is {factor + 0:.4g} times the true result.", "")
