"""The hypothesis that the subject is one of the models: it must give the same wrong numbers."""

import io
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from verify.diagnosis import sizes, textbook
from verify.diagnosis.arithmetic import evaluated
from verify.diagnosis.evidence import Evidence, Explanation, Role
from verify.diagnosis.mistakes import across_rows, mistakes
from verify.diagnosis.models import Model, fit, reproduced
from verify.dtypes import DTYPES
from verify.grading.judgments import Judgment

_MOST_ITEMS, _MOST_VALUES = 64, 2**13
"""A call is thinned to about this size before models are run on it."""
_LARGEST = 2**18
"""Hundreds of models would take too long on an item of more values."""
_POLE = "divide by zero"
_STEPS = {"multiply": "a product", "square": "a square", "power": "a power", "matmul": "a product"}
_STEPS |= {"add": "a sum", "reduce": "a sum", "divide": "a quotient", "subtract": "a difference"}
_STEPS |= {"cast": "a value", "dot": "a product"}


def mechanism(e: Evidence) -> Explanation | None:
    """Names the model that fits best. A few that fit alike are all named, and many are not."""
    if e.case.size > _LARGEST or not (candidates := _candidates(e)):
        return None
    trials = _trials(e)
    fits = {model: fit(model, trials, e.wrong, is_failure=e.is_failure) for model in candidates}
    good = [model for model, found in fits.items() if found.is_good(model)]
    best = _best(good, lambda model: fits[model].reproduced - fits[model].spoiled)
    if len({model.phrase for model in best}) > 1:  # results that only warn may break the tie
        finer = {m: fit(m, trials, lambda t: t.symptom > 0, is_failure=False) for m in best}
        best = _best(best, lambda model: finer[model].reproduced - finer[model].spoiled)
    named = {model.phrase: model for model in _best(best, lambda model: -model.constants)}
    remedies = {model.remedy for model in named.values()}
    if not 0 < len(named) <= (3 if len(remedies) == 1 else 2):
        return None
    found = fits[next(iter(named.values()))]
    # Among hundreds of models, one may hit a number or two by chance, or by a fitted constant.
    is_thin = found.reproduced < 3 and np.unique(e.example.got).size < 3
    if is_thin and not all(model.rounding for model in named.values()):
        return None
    events = {phrase: _event(named[phrase], e.example) for phrase in sorted(named)}
    phrases = ", or as ".join(f"{p}, where {event}" if event else p for p, event in events.items())
    count = f"{found.reproduced:,} of {found.wrong:,} compared"
    text = f"It gives the same wrong numbers as {phrases} ({count})."
    return Explanation(Role.MECHANISM, text, trials, remedies.pop() if len(remedies) == 1 else None)


def _candidates(e: Evidence) -> list[Model]:
    """The models that give the smallest example's numbers."""

    def showing(models: Iterable[Model], seen: Judgment, item: int) -> list[Model]:
        return [model for model in models if reproduced(model.results(seen.case), seen)[item]]

    if _needs_its_batch(e):
        return showing(across_rows(e.smallest.judgment.case), e.smallest.judgment, e.smallest.item)
    # What the defining formula does by itself is no evidence of a mistake made in it.
    if own := showing([_own_formula(e)], e.example, 0):
        return own
    is_dear = e.case.operation.problems and e.case.size > 4 * _MOST_VALUES
    return showing(
        [*textbook.forms(e.case), *(() if is_dear else mistakes(e.example))], e.example, 0
    )


def _needs_its_batch(e: Evidence) -> bool:
    return e.smallest.judgment.case.count > 1 and not e.isolated


def _best(models: list[Model], merit: Callable[[Model], int]) -> list[Model]:
    merits = {model: merit(model) for model in models}
    return [model for model in models if merits[model] == max(merits.values())]


def _trials(e: Evidence) -> tuple[Judgment, ...]:
    calls = [e.smallest.judgment, e.worst.judgment, *e.varied, *e.searched]
    if by_length := sizes.lengths(e):  # these tell one size of block from another
        calls += [seen for seen in by_length.trials if seen.case.size <= 2 * _MOST_VALUES]
    kept = (seen if _needs_its_batch(e) else _thinned(e, seen) for seen in dict.fromkeys(calls))
    return tuple(seen for seen in kept if seen.case.size <= _LARGEST)


def _thinned(e: Evidence, seen: Judgment) -> Judgment:
    """With at most so many of its wrong items, and as many right ones."""
    case, wrong = seen.case, e.wrong(seen)
    most = max(1, min(_MOST_ITEMS, _MOST_VALUES * case.count // case.size))
    if case.count <= most:
        return seen
    groups = map(np.flatnonzero, (wrong, ~wrong))
    return seen.take(np.hstack([group[:: 1 + len(group) // most] for group in groups]))


def _own_formula(e: Evidence) -> Model:
    """The defining formula with each step rounded. Its remedy depends on what goes wrong in it."""
    case, seen = e.case, e.example
    how = "evaluating" if case.upstream is None else "autodiff through"
    compute = partial(evaluated, dtype=case.dtype)
    model = Model(f"{how} its formula in {case.dtype.name}", None, compute, rounding=True)
    name, event = case.operation.name if textbook.is_built_in(case) else "", _event(model, seen)
    is_finite_value = case.upstream is None and np.isfinite(seen.got).all()
    if name in textbook.OWN_ROUNDING and is_finite_value and not event:
        phrase, remedy = textbook.OWN_ROUNDING[name]
        return replace(model, phrase=phrase, remedy=remedy or case.operation.remedy)
    if (
        name in textbook.SQUARING
        and case.dtype.bits > 16
        and event == _Event("overflow", "multiply")
    ):
        return replace(model, remedy="Divide by the largest |x| before squaring.")
    if case.upstream is not None and event and event.kind == _POLE and not case.args[0].any():
        return replace(model, remedy="Put a safe value in place of the zero before the root.")
    wider = DTYPES["float32" if case.dtype.bits == 16 else "float64"]
    results = replace(model, compute=partial(evaluated, dtype=wider)).results(case)
    if results is None:
        return model
    is_right = (abs(results - seen.expected) <= seen.allowed) | (
        results == case.dtype.round(seen.expected)
    )
    remedy = f"Compute in {wider.name}, and round only the result."
    return replace(model, remedy=remedy) if is_right.all() else model


class _Event(NamedTuple):
    """A floating-point exception, and the NumPy function that raised it."""

    kind: str
    step: str

    def __str__(self) -> str:
        if self.kind == _POLE:
            return "it takes the log of 0" if self.step.startswith("log") else "it divides by 0"
        return f"{_STEPS.get(self.step, self.step)} {self.kind}s"


def _event(model: Model, seen: Judgment) -> _Event | None:
    """The step at which the model leaves the dtype's range, if that is what spoils the example."""
    log = io.StringIO()
    model.results(seen.case, log)
    logged = re.findall(r"Warning: (.*) encountered in (?:scalar )?(\w+)", log.getvalue())
    is_finite = np.isfinite(seen.got[seen.error > seen.allowed]).all()
    if is_finite and not model.rounding:
        # A large constant of the formula may overflow in its cast and do no harm.
        logged = [(kind, step) for kind, step in logged if step != "cast"]
    first = {kind: _Event(kind, step) for kind, step in reversed(logged)}
    if "overflow" in first or is_finite:
        return first.get("overflow")
    # Small terms underflow all the time, and harmlessly unless the zero then meets a pole.
    if first.keys() & {_POLE, "invalid value"}:
        return first.get("underflow") or first.get(_POLE)
    return None
