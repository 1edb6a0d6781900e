"""Decides steps: true, false, or undecided with the reason.

True needs a symbolic argument (`proof`), which must also survive exact evaluation at points that
satisfy the hypotheses (`points`). False needs such a point. The two share no rule of algebra.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from fractions import Fraction
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from spec.prover.deadline import SECONDS, OutOfTime, time_limit
from spec.prover.decision import Counterexample, Decision, Unsupported
from spec.prover.evaluation import is_unknown
from spec.prover.indices import shape_of
from spec.prover.numbers import ELEMENTARY
from spec.prover.points import Point, Search
from spec.prover.problem import Problem
from spec.prover.proof import Proof
from spec.steps import Assertion, Below, Comparison, Derived, Equal, Every, Refute

__all__ = ["Counterexample", "Decision", "decide", "examine"]

_POINTS = 120
_TRUE = Decision(True)
_REAL_VALUED = (*ELEMENTARY, "cosh", "Abs", "sign", "Heaviside", "Piecewise", "KroneckerDelta")


def decide(step: Assertion, *, seconds: float = SECONDS) -> bool | None:
    """True if the step is proved, False if it has a counterexample, and otherwise None."""
    return examine(step, seconds=seconds).holds


def examine(step: Assertion, *, seconds: float = SECONDS) -> Decision:
    """As `decide`, with the counterexample, the side conditions assumed, or why it is undecided.

    A step that takes more than `seconds` of processor time is undecided.
    """
    try:
        with time_limit(seconds):
            return _examine(step)
    except OutOfTime:
        return Decision(None, f"It was stopped after {seconds:g} s.")


def _examine(step: Assertion) -> Decision:
    match step:
        case Refute():
            tempting = _examine(step.tempting)
            if tempting.holds:
                return Decision(False, "The statement to refute is true.", None, tempting.assumed)
            return tempting if tempting.holds is None else replace(tempting, holds=True)
        case Every():
            cases = ((case, _examine(case)) for case in step.cases)
            return _all(found or replace(found, case=found.case or case) for case, found in cases)
        case Derived():
            return _same(step.found, step.stated, step.given)
        case Equal() if step.left == step.right:
            return Decision(None, "The two sides are one expression, which shows nothing.")
        case Equal():
            return _same(step.left, step.right, step.given)
        case Comparison():
            relation = "<" if isinstance(step, Below) else "<="
            return _compared(step.left, relation, step.right, step.given)
    raise TypeError(f"{step!r} is not a step that asserts something, such as Equal or AtMost.")


def _all(decisions: Iterable[Decision]) -> Decision:
    seen = []
    for decision in decisions:
        if decision.holds is False:
            return decision
        seen.append(decision)
    assumed = tuple(dict.fromkeys(fact for decision in seen for fact in decision.assumed))
    whole = Decision(True, assumed=assumed) if seen else Decision(None, "It has no cases.")
    return next((decision for decision in seen if decision.holds is None), whole)


def _plainly(holds: bool, left: Any, right: Any) -> Decision:
    return _TRUE if holds else Decision(False, counterexample=Counterexample({}, left, right))


def _same(left: Any, right: Any, given: Any) -> Decision:
    if isinstance(left, str) or isinstance(right, str):
        return _plainly(left == right, left, right)
    if isinstance(left, Set | sp.Set) or isinstance(right, Set | sp.Set):
        if left == right or (_has_one_form(left) and _has_one_form(right)):
            return _plainly(left == right, left, right)
        return Decision(None, "The sets differ in form. Compare their members in a list.")
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        if left.keys() != right.keys():
            return _same(set(left), set(right), given)
        return _same(list(left.values()), [right[key] for key in left], given)
    if isinstance(left, Sequence) and isinstance(right, Sequence):
        if len(left) != len(right) or not left:
            return _plainly(len(left) == len(right), left, right)
        return _all(_same(a, b, given) for a, b in zip(left, right, strict=True))
    return _compared(left, "==", right, given)


def _has_one_form(value: Any) -> bool:
    """Whether it is made of rational numbers and plain data, which are equal only if alike."""
    if isinstance(value, Set | tuple):
        return all(map(_has_one_form, value))
    if isinstance(value, sp.Interval | sp.FiniteSet):
        return all(part.is_Rational or part.is_Boolean for part in value.args)
    return not isinstance(value, sp.Basic) or bool(value.is_Rational)


def _compared(left: Any, relation: str, right: Any, given: Any) -> Decision:
    if (
        all(isinstance(side, int | Fraction | sp.Rational) for side in (left, right))
        and given is None
    ):
        holds = relation != "<" if left == right else relation != "==" and left < right
        return _plainly(bool(holds), left, right)
    left, right = (
        sp.ImmutableMatrix(side)
        if isinstance(side, sp.MatrixBase)
        else sp.sympify(side, strict=True)
        for side in (left, right)
    )
    if not (isinstance(left, sp.Expr) and isinstance(right, sp.Expr)):
        if relation == "==" and (left == right or {left, right} == {sp.true, sp.false}):
            return _plainly(left == right, left, right)
        return Decision(None, "Only numbers and matrices can be compared.")
    for side, other in ((left, right), (right, left)):
        if isinstance(side, sp.MatrixBase) and not (other.is_Matrix or other.is_Derivative):
            return Decision(False, "One side is a matrix, and the other a number.")
    try:
        return _settled(Problem(left, relation, right, given))
    except Unsupported as error:
        return Decision(None, str(error))
    except Exception as error:
        return Decision(None, f"SymPy raised {type(error).__name__}: {error}")


def _settled(problem: Problem) -> Decision:
    """Some of the longer search comes before the harder arguments, which may use up the time."""
    _require_meaning(problem)
    search, obstacle = Search(problem), None
    if point := search.at_the_edges():
        return _refuted(point)
    try:
        _require_real(problem)
        proof = Proof(problem)
        assumed = proof.assumed()
        proved = proof.succeeds(effort=0)
    except Unsupported as error:
        obstacle, proved = error, False
    if point := search.further(_POINTS, until_witnessed=True):
        return _refuted(point)
    hopeful = search.witnessed and not obstacle
    if hopeful and not proved and (point := search.further(_POINTS // 6)):
        return _refuted(point)
    if hopeful and (proved or proof.succeeds(effort=3)):
        return Decision(True, assumed=assumed)
    if search.witnesses and (point := search.further(_POINTS)):
        return _refuted(point)
    if not hopeful:
        raise obstacle or Unsupported(
            "No point was found where the hypotheses hold and both sides are defined."
        )
    signs = [fact for fact in assumed if isinstance(fact, sp.Gt)]
    needs = f" It may need the hypothesis {signs[-1]}." if signs else ""
    raise Unsupported(f"The prover found neither a proof nor a counterexample.{needs}")


def _refuted(point: Point) -> Decision:
    for node, _ in point.problem.nodes:
        if is_unknown(node):
            name = node.func if isinstance(node, AppliedUndef) else node
            return Decision(None, f"It does not hold for every {name}, and {name} is not defined.")
    return Decision(False, counterexample=point.counterexample())


def _require_meaning(problem: Problem) -> None:
    for node, _ in problem.nodes:
        if node.is_Float:
            raise Unsupported(f'{float(node)} is a float. Write sympy.Rational("{float(node)}").')
        if isinstance(node, sp.Derivative):
            shape_of(node)
        if node == sp.I and problem.relation != "==":
            raise Unsupported("Complex numbers have no order.")
        if node in (sp.nan, sp.zoo):
            raise Unsupported("A part of it is undefined.")
    if problem.relation != "==" and {shape_of(problem.left), shape_of(problem.right)} - {
        (),
        (1, 1),
    }:
        raise Unsupported("An inequality compares two numbers, not matrices.")


def _require_real(problem: Problem) -> None:
    """Complex numbers have no order, and no kinks to differentiate around."""
    if problem.relation == "==" and not problem.smoothness:
        return
    for node, _ in problem.nodes:
        if node in problem.free and not problem.symbols.get(node, node).is_real:
            raise Unsupported(f"{node} may be complex. Declare it with real=True.")
        known = type(node).__name__ in _REAL_VALUED or node.is_extended_real
        if node == sp.I or (isinstance(node, sp.Function) and not known):
            raise Unsupported(f"{node} is not known to be real.")
