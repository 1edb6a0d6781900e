"""Checks a gradient that was derived by hand, written in SymPy or as NumPy code."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy as sp

from spec.claim import Status
from spec.prover import Decision, examine
from spec.prover.deadline import SECONDS, OutOfTime, time_limit
from spec.prover.gradients import gradient_of
from spec.prover.indices import shape_of
from spec.steps import Derived
from verify.errors import UsageError, positive_number
from verify.suite.board import as_text
from verify.suite.gradient_code import Code, Untraceable
from verify.suite.tracing import has_rounded_constant


@dataclass(frozen=True)
class GradientReport:
    """What `check_gradient` found. It is true if the gradient holds, and prints as a summary.

    `counterexample` maps each variable to its value, and `true` and `claimed` are the two
    gradients there. `right_gradient` is a SymPy formula for the derivative in `variable`.
    """

    status: Status
    note: str = ""
    assumed: tuple[Any, ...] = ()
    counterexample: Mapping[Any, Any] = field(default_factory=dict)
    true: Any = None
    claimed: Any = None
    variable: Any = None
    right_gradient: Any = None

    def __bool__(self) -> bool:
        return self.status not in (Status.FAILED, Status.UNDECIDED)

    def __repr__(self) -> str:
        lines = [f"{self.status}: {self.note}"]
        if self.assumed:
            lines.append(f"  assuming: {', '.join(map(as_text, self.assumed))}")
        if self.counterexample:
            values = (f"{as_text(x)} = {as_text(at)}" for x, at in self.counterexample.items())
            lines.append(f"  at: {', '.join(values)}")
        if self.true is not None:
            lines += [f"  true: {as_text(self.true)}", f"  yours: {as_text(self.claimed)}"]
        if self.right_gradient is not None:
            lines.append(f"  right: ∂L/∂{as_text(self.variable)} = {as_text(self.right_gradient)}")
        return "\n".join(lines)


def check_gradient(
    loss: Any,
    gradient: Any,
    wrt: Any = None,
    *,
    shapes: Mapping[str, str | Sequence[str | int]] | None = None,
    given: Any = None,
    timeout: float = SECONDS,
) -> GradientReport:
    """Prove that `gradient` is the gradient of `loss`, or find the smallest counterexample.

    In SymPy, `wrt` is a symbol, a list of symbols, a `MatrixSymbol` or an entry such as `x[k]`,
    and `given` holds hypotheses. Symbols are taken to be real.

    As code, both are NumPy functions of the same arguments, and `wrt` names one (the first by
    default). `shapes` names each argument's axes, as in {"w": "n", "X": "m n", "rate": ""}; without
    it all are vectors of one length. `given` maps the arguments to conditions.
    """
    positive_number("timeout", timeout)
    is_code = [callable(part) and not isinstance(part, sp.Basic) for part in (loss, gradient)]
    if all(is_code):
        return _of_code(Code(loss, gradient, wrt, shapes, given), timeout)
    if any(is_code) or shapes is not None:
        raise UsageError("Give both the loss and the gradient in SymPy, or both as functions.")
    return _of_formulas(*_as_formulas(loss, gradient, wrt, given), timeout)


def _as_formulas(loss: Any, gradient: Any, wrt: Any, given: Any) -> tuple[Any, Any, Any, Any]:
    def formula(value: Any) -> Any:
        if isinstance(value, list | tuple | sp.MatrixBase):
            return sp.ImmutableMatrix(value)
        if not isinstance(value, sp.Expr | int):
            raise UsageError(f"Expected a SymPy expression or a function, not {value!r}.")
        return sp.sympify(value)

    loss, gradient = formula(loss), formula(gradient)
    if shape_of(loss) not in ((), (1, 1)):
        raise UsageError(f"The loss must be one number, and has the shape {loss.shape}.")
    if wrt is None and len(loss.free_symbols) != 1:
        raise UsageError("Say in `wrt` which variable the gradient is in.")
    wrt = formula(next(iter(loss.free_symbols)) if wrt is None else wrt)
    for x in wrt if isinstance(wrt, sp.MatrixBase) else [wrt]:
        if not x._diff_wrt or isinstance(x, sp.IndexedBase):
            raise UsageError(
                f"Cannot differentiate in {x}. Give a symbol, a matrix or an entry x[k]."
            )
    facts = sp.Tuple(*(given if isinstance(given, list | tuple) else [given] * (given is not None)))
    parts = sp.Tuple(loss, gradient, wrt, facts)
    labels = {base.label for base in parts.atoms(sp.IndexedBase)}
    real = {
        x: sp.Symbol(x.name, real=True, **x.assumptions0)
        for x in parts.atoms(sp.Symbol) - labels
        if x.is_real is None and not isinstance(x, sp.Dummy)
    }
    floats = {number: sp.Rational(str(float(number))) for number in parts.atoms(sp.Float)}
    loss, gradient, wrt, facts = parts.xreplace(real | floats)
    return loss[0] if isinstance(loss, sp.MatrixBase) else loss, gradient, wrt, list(facts)


def _of_formulas(loss: Any, gradient: Any, wrt: Any, given: Any, seconds: float) -> GradientReport:
    derivative = sp.Derivative(loss, wrt, evaluate=False)
    decision = examine(Derived("", "", derivative, gradient, given=given), seconds=seconds)
    if decision.holds is None:
        return GradientReport(Status.UNDECIDED, decision.reason)
    if decision.holds:
        fixed = isinstance(wrt, sp.MatrixBase) or (wrt.is_Matrix and wrt.shape[0].is_Integer)
        status = Status.PROVED_AT_SIZE if fixed else Status.PROVED
        return GradientReport(status, "The gradient is right.", decision.assumed)
    return _refuted(decision, loss, wrt, given, seconds)


def _refuted(decision: Decision, loss: Any, wrt: Any, given: Any, seconds: float) -> GradientReport:
    report = GradientReport(Status.FAILED, decision.reason or "The gradient is wrong.")
    if found := decision.counterexample:
        report = replace(report, counterexample=found.values, true=found.left, claimed=found.right)
    try:
        with time_limit(seconds):
            variable, right = gradient_of(loss, wrt, given) or (None, None)
    except OutOfTime:
        return report
    return replace(report, variable=variable, right_gradient=right)


def _of_code(code: Code, seconds: float) -> GradientReport:
    """For all sizes if the code allows it, else at small sizes, else against differences."""
    if wrong := code.wrong_shape():
        return GradientReport(Status.FAILED, wrong)
    try:
        report = _traced(code, {}, seconds)
        if report.status is not Status.UNDECIDED:
            return report
    except Untraceable:
        pass
    end = time.process_time() + seconds
    assumed: dict[Any, None] = {}
    try:
        for sizes in _fixed_sizes(code.sizes):
            report = _traced(code, sizes, max(end - time.process_time(), 0.01))
            if not report:
                break
            assumed |= dict.fromkeys(report.assumed)
        else:
            tried = (
                ", ".join(f"{k} = {n}" for k, n in s.items()) for s in _fixed_sizes(code.sizes)
            )
            note = f"The gradient is right for {'; '.join(tried)}."
            return GradientReport(Status.PROVED_AT_SIZE, note, tuple(assumed))
    except Untraceable as error:
        return _by_differences(code, f"The code cannot run on symbols: {error}.")
    return report if report.status is Status.FAILED else _by_differences(code, report.note)


def _fixed_sizes(names: Sequence[str]) -> list[dict[str, int]]:
    """All 1, all 2, and then each in turn 3."""
    ones, twos = dict.fromkeys(names, 1), dict.fromkeys(names, 2)
    return [ones, twos, *(twos | {name: 3} for name in names)]


def _traced(code: Code, sizes: Mapping[str, int], seconds: float) -> GradientReport:
    loss, cases, given = code.formulas(sizes, seconds)
    assumed: dict[Any, None] = {}
    for wrt, claimed in cases:
        step = Derived("", "", sp.Derivative(loss, wrt, evaluate=False), claimed, given=given)
        decision = examine(step, seconds=seconds)
        if decision.holds is None:
            return GradientReport(Status.UNDECIDED, decision.reason)
        if found := decision.counterexample:
            close = abs(found.left - found.right) <= 1e-9 * (abs(found.left) + abs(found.right))
            if close and has_rounded_constant(sp.Tuple(loss, claimed)):
                return GradientReport(Status.UNDECIDED, "The code has a rounded constant.")
            arguments = code.arguments_at(found.values, sizes)
            place = [int(index.xreplace(found.values)) for index in getattr(wrt, "indices", ())]
            note = f"Entry {place} of the gradient is wrong." if place else "The gradient is wrong."
            report = _refuted(decision, loss, wrt, given, seconds)
            return replace(report, note=note, counterexample=arguments)
        assumed |= dict.fromkeys(c for c in decision.assumed if not _is_about_indices(c))
    everywhere = " for all sizes" if code.sizes and not sizes else ""
    status = Status.PROVED_AT_SIZE if code.has_fixed_axis else Status.PROVED
    return GradientReport(status, f"The gradient is right{everywhere}.", tuple(assumed))


def _is_about_indices(condition: Any) -> bool:
    return all(symbol.is_integer for symbol in condition.free_symbols)


def _by_differences(code: Code, obstacle: str) -> GradientReport:
    judged = 0
    for arguments in code.samples():
        claimed, true, allowed = code.against_differences(arguments)
        if np.any(np.isfinite(allowed) & ~(np.abs(claimed - true) <= allowed)):
            values = {name: value.tolist() for name, value in arguments.items()}
            note = "The gradient differs from finite differences."
            return GradientReport(Status.FAILED, note, (), values, true.tolist(), claimed.tolist())
        # A point counts only if it would have shown an error of a part in 10,000.
        judged += bool(np.max(allowed) < 1e-4 * np.max(np.abs(true)))
    if judged < 10:
        return GradientReport(
            Status.UNDECIDED, f"{obstacle} Finite differences could not judge it."
        )
    note = f"The gradient matches finite differences at {judged} points, but is not proved."
    return GradientReport(Status.TESTED, f"{note} {obstacle}")
