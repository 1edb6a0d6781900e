"""Steps of a derivation as a person reads them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from spec.prover import Counterexample, Decision
from spec.steps import AtMost, Below, Comparison, Derived, Equal, Every, Let, Refute, Step
from verify.suite.board import Names, as_text

_SIGNS: dict[type, str] = {Equal: " = ", AtMost: " ≤ ", Below: " < "}
_OPPOSITES: dict[type, str] = {Equal: " ≠ ", AtMost: " > ", Below: " ≥ "}
_LONGEST_CONDITION = 160


@dataclass(frozen=True)
class ShownStep:
    """`text` is the formula that was checked. `reason` is the argument, which was not."""

    reason: str
    text: str
    holds: bool | None
    definition: bool
    lemma: str | None
    mathml: str | None = None
    given: tuple[str, ...] = field(default=(), kw_only=True)
    assumed: tuple[str, ...] = field(default=(), kw_only=True)
    counterexample: str | None = field(default=None, kw_only=True)
    why: str | None = field(default=None, kw_only=True)
    """Why it is undecided, or false without a counterexample."""

    @property
    def notes(self) -> list[tuple[str, str]]:
        """The lines under the formula, each with its label."""
        lines = {
            "given": ", ".join(self.given),
            "assuming": ", ".join(self.assumed),
            "counterexample": self.counterexample,
            "reason": self.why,
        }
        return [(label, line) for label, line in lines.items() if line]


def shown(
    decided: Iterable[tuple[Step, Decision]], *, typeset: bool = False
) -> Iterator[ShownStep]:
    names = Names()

    def text(value: Any) -> str:
        short = names.put_in(value)
        return as_text(value if short is sp.true else short)  # a root's name is positive as such

    for step, decision in decided:
        case, lemma = _case_to_show(step, decision), getattr(step, "lemma", None)
        found = decision.counterexample
        yield ShownStep(
            _reason(step, decision),
            _formula(case, text, str),
            decision.holds,
            isinstance(step, Let),
            lemma and lemma.id,
            _typeset(case, names) if typeset else None,
            given=tuple(text(fact) + _for_all(fact, case) for fact in _given(case)),
            assumed=tuple(_brief(text(fact)) for fact in decision.assumed),
            counterexample=in_words(found) if found and (found.values or not decision) else None,
            why=decision.reason or None,
        )
        if isinstance(step, Let):
            names.learn(step.name, step.value)


def in_words(found: Counterexample) -> str:
    """The entries of one array are listed together."""
    groups = defaultdict(list)
    for variable, value in found.values.items():
        groups[getattr(variable, "base", variable)].append(
            f"{as_text(variable)} = {as_text(value)}"
        )
    at = "; ".join(", ".join(group) for group in groups.values())
    sides = f"the left side is {as_text(found.left)} and the right side is {as_text(found.right)}"
    return f"at {at}, {sides}" if at else sides


def _brief(condition: str) -> str:
    half = _LONGEST_CONDITION // 2
    return condition if len(condition) <= 2 * half else f"{condition[:half]} … {condition[-half:]}"


def _case_to_show(step: Step, decision: Decision) -> Step:
    """Of many cases, the one that did not hold, or else the last."""
    if not isinstance(step, Every) or not step.cases:
        return step
    return decision.case or tuple(step.cases)[-1]


def _given(step: Step) -> list[Any]:
    if isinstance(step, Refute):
        return _given(step.tempting)
    given = getattr(step, "given", None)
    facts = given if isinstance(given, list | tuple) else [given] * (given is not None)
    parts = (part for fact in facts for part in sp.ordered(sp.And.make_args(sp.sympify(fact))))
    return [part for part in parts if part != sp.true]


def _for_all(fact: Any, step: Any) -> str:
    """An index that only a hypothesis has takes every value."""
    while isinstance(step, Refute):
        step = step.tempting
    sides = (step.found, step.stated) if isinstance(step, Derived) else (step.left, step.right)
    used = sp.Tuple(*(side for side in sides if isinstance(side, sp.Basic))).free_symbols
    indices = {index for entry in fact.atoms(sp.Indexed) for index in entry.indices}
    own = sorted(map(as_text, indices & fact.free_symbols - used))
    return f" for all {', '.join(own)}" if own else ""


def _typeset(step: Step, names: Names) -> str:
    from verify.suite.typesetting import formulas, mathml  # needs the extra

    formula = formulas.Formula()
    line = _formula(step, lambda value: formula.value(names.put_in(value)), mathml.typeset_words)
    return line + formula.where()


def _reason(step: Step, decision: Decision) -> str:
    if isinstance(step, Refute):
        return f"Tempting, but false: {_reason(step.tempting, decision)}"
    if isinstance(step, Every):
        which = "one that does not hold" if decision.case else "the last"
        return f"{step.reason} ({len(tuple(step.cases))} cases; {which} is shown)"
    return step.reason


def _formula(step: Step, math: Callable[[Any], str], word: Callable[[str], str]) -> str:
    match step:
        case Let():
            return word(f"{step.name} = ") + math(step.value)
        case Derived():
            return word(f"{step.name} = ") + math(step.stated)
        case Every():
            return "".join(_formula(case, math, word) for case in tuple(step.cases)[-1:])
        case Refute(tempting=Derived() as wrong):
            return (
                word(f"{wrong.name} = ") + math(wrong.found) + word(", not ") + math(wrong.stated)
            )
        case Refute(tempting=Comparison() as wrong):
            return math(wrong.left) + word(_OPPOSITES[type(wrong)]) + math(wrong.right)
        case Refute():
            return word("not ") + _formula(step.tempting, math, word)
    return math(step.left) + word(_SIGNS[type(step)]) + math(step.right)
