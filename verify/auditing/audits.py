"""A whole audit: each check in each dtype."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from verify.auditing.controls import Controls
from verify.auditing.coverage import Coverage
from verify.auditing.examination import Examination, Observer
from verify.auditing.special_values import SpecialValues
from verify.auditing.sweep.examination import Sweep, Sweeper, require_sweepable
from verify.auditing.sweep.screen import Question
from verify.auditing.variations import Layouts, Training
from verify.dtypes import DTYPES, Dtype, dtype_named
from verify.errors import UsageError, listed, unknown
from verify.findings import FATAL, AuditResult, Example, Finding, Section
from verify.formulas import operation_for
from verify.grading.grader import Grader
from verify.operations import operation_named
from verify.operations.contract import Contract
from verify.operations.operation import Operation
from verify.search.cases import cases
from verify.subjects.subject import Subject, Target
from verify.subjects.width import fixed_width

CHECKS = ("value", "gradient")
DEFAULT_DTYPES = ("float32", "float64")


class NothingJudged(UsageError):
    """The sections of `report` say why."""

    report: AuditResult


def run_audit(
    operation: Operation,
    target: Target,
    contract: Contract,
    *,
    dtypes: Iterable[Any] | None,
    checks: Iterable[str] | None,
    seed: int,
    budget: float | None = None,
    strict: bool = False,
    sweeper: Sweeper | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> AuditResult:
    """With a `sweeper`, float32 is tried exhaustively."""
    grader, width, changed = Grader(budget), contract.width, target.overwrites
    named = listed("dtypes", dtypes) or (("float32",) if sweeper else DEFAULT_DTYPES)
    formats = list(dict.fromkeys(map(dtype_named, named)))
    asked = _asked_checks(operation, listed("checks", checks), target.vjp is not None)
    if sweeper:
        require_sweepable(operation, [dtype.name for dtype in formats])
        asked = asked or list(CHECKS[: 1 + (target.vjp is not None)])
    likeliest = DTYPES["float32"] if DTYPES["float32"] in formats else formats[0]
    probe = next(cases(operation, likeliest, "value", contract, seed, thin=True), None)
    with Subject(target, operation, probe) as subject:
        grader, fitted = replace(grader, screens=not subject.is_reference), contract
        if probe and operation.acts_on_rows and not width:
            fitted = replace(contract, width=fixed_width(subject, probe))
        chosen = _available_checks(operation, subject, asked)
        plan = [(dtype, check) for dtype in formats for check in chosen]
        sections: list[Section] = []
        sweeper = sweeper and replace(
            sweeper, on_progress=lambda part: on_progress((len(sections) + part) / len(plan))
        )
        for dtype, check in plan:
            if any(finding.kind in FATAL for done in sections for finding in done.findings):
                sections.append(Section(dtype.name, check, "not-run", notes=("It stopped early.",)))
                continue
            swept = sweeper if dtype.name == "float32" else None
            examine = partial(_examine, subject, operation, dtype, check, fitted, seed, swept)
            sections.append(grader.with_fallback(examine))
            on_progress(len(sections) / len(plan))
    notes = list(contract.idle_limits(operation))
    if fitted.width != width:
        notes.append(f"It takes rows of {fitted.width} alone, and was audited there.")
    if changed:
        notes.append(f"It was allowed to overwrite {' and '.join(changed)}.")
    if operation.differentiated and not asked and "gradient" not in chosen:
        notes.append("The gradient was not checked: name a backward with --vjp.")
    report = AuditResult(
        operation.name,
        target.name,
        tuple(sections),
        subject.framework,
        seed,
        strict,
        budget,
        dict(operation.parameters),
        tuple(contract.exclusions(operation)),
        (*notes, *blind_spots(sections, budget)),
    )
    _require_evidence(report)
    return replace(report, sections=tuple(_with_omissions(report, dtypes is not None)))


def chosen_operation(operation: Any, formula: str | None, scale: float | None) -> Operation:
    if formula is None:
        if scale is not None:
            raise UsageError("A scale can be set only for a formula.")
        return operation_named(operation)
    if operation is not None:
        raise UsageError("Give an operation or a formula, not both.")
    return operation_for(formula, scale)


def _examine(
    subject: Subject,
    operation: Operation,
    dtype: Dtype,
    check: str,
    contract: Contract,
    seed: int,
    sweeper: Sweeper | None,
    grader: Grader,
) -> Section:
    reference = operation.reference if check == "value" else operation.reference_vjp
    bound = operation.bound if check == "value" else operation.gradient_bound
    screened = grader.screens and (reference or (bound is None and operation.acts_on_rows))
    found = cases(operation, dtype, check, contract, seed, thin=not screened)
    observers: list[Observer] = [Controls(subject, grader), Coverage()]
    if subject.framework != "jax":  # its arrays have no strides
        observers.append(Layouts(subject, grader, contract))
    if check == "value" and subject.framework != "numpy" and operation.differentiated:
        observers.append(Training(subject, grader, contract))
    if check == "value":
        observers.append(SpecialValues(subject, contract))
    examination = (
        Sweep(subject, Question(operation, check, grader), contract, sweeper, observers)
        if sweeper
        else Examination(subject, grader, contract, observers)
    )
    section = examination.run(found, dtype.name, check)
    if section.status == "pass" and not section.judged:
        why = "keeps to the contract" if contract.exclusions(operation) else "is in the domain"
        return Section(dtype.name, check, "not-run", notes=(f"No input {why}.",))
    return section


def _asked_checks(operation: Operation, checks: list[str], has_vjp: bool) -> list[str]:
    for check in checks:
        if check not in CHECKS:
            raise unknown("check", str(check), CHECKS)
    if not operation.differentiated and ("gradient" in checks or has_vjp):
        raise UsageError(f"{operation.name} has no gradient to check.")
    return [check for check in CHECKS if check in checks]


def _available_checks(operation: Operation, subject: Subject, asked: list[str]) -> list[str]:
    if "gradient" in asked and not subject.differentiates:
        raise UsageError(
            "A NumPy function has no gradient to check. Name a backward with --vjp, or another"
            " --framework."
        )
    return asked or list(CHECKS[: 1 + (subject.differentiates and operation.differentiated > 0)])


def blind_spots(sections: list[Section], budget: float | None) -> Iterable[str]:
    """Where the options leave an audit little chance to fail a wrong function."""
    judged = [section for section in sections if section.judged]
    for name in dict.fromkeys(section.dtype for section in judged):
        if all(s.largest_excess is None for s in judged if s.dtype == name):
            yield (
                f"No {name} input was in the working range, so a wrong result could only warn:"
                " use --strict."
            )
        if budget and (relative := budget * DTYPES[name].unit_roundoff) > 0.1:
            yield f"In {name}, this budget allows relative errors of {relative:.0%} and more."


def _require_evidence(report: AuditResult) -> None:
    if not report.judged and report.conforms:
        reasons = [
            f"{s.dtype} is {s.status}: {' '.join(s.notes)}" for s in report.sections if s.notes
        ]
        reasons += [finding.summary for finding in report.findings]
        error = NothingJudged(f"Nothing was judged. {' '.join(dict.fromkeys(reasons))}")
        error.report = report
        raise error


def _with_omissions(report: AuditResult, dtypes_were_named: bool) -> Iterable[Section]:
    """What never ran is no pass. Only a default dtype is excused, if the check ran in another."""
    ran = {section.check for section in report.sections if section.judged}
    stopped = any(finding.kind in FATAL for finding in report.findings)
    for section in report.sections:
        is_excused = stopped or (section.check in ran and not dtypes_were_named)
        if section.judged or section.status == "fail" or is_excused:
            yield section
            continue
        omission = Finding(
            (),
            operation=report.operation,
            verdict="fail",
            kind="unsupported" if section.status == "unsupported" else "not-run",
            check=section.check,
            dtype=section.dtype,
            arguments=(),
            summary=" ".join(["Nothing was judged.", *section.notes]),
            count=0,
            worst=Example(()),
            remedy="If that is meant, leave it out of --dtype or --check.",
        )
        yield replace(section, findings=(omission, *section.findings))
