"""`audit` and `assert_conforms`."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, cast

from verify.auditing.controls import Controls
from verify.auditing.coverage import Coverage
from verify.auditing.examination import FATAL, Examination, Observer
from verify.auditing.special_values import SpecialValues
from verify.auditing.sweep.examination import Sweep, Sweeper, require_sweepable
from verify.auditing.sweep.screen import Question
from verify.auditing.variations import Layouts, Training
from verify.dtypes import DTYPES, Dtype, dtype_named
from verify.errors import UsageError, unknown, whole_number
from verify.findings import Example, Finding, Report, Section
from verify.grading.grader import Grader
from verify.operations import operation_named
from verify.operations.contract import Contract
from verify.operations.operation import Operation
from verify.reports.assertion import brief
from verify.reports.audit import report_writer
from verify.search.cases import cases
from verify.subjects.subject import DEFAULT_TIMEOUT, Function, Subject, Target
from verify.subjects.width import fixed_width
from verify.system.paths import source_files
from verify.system.underflow import with_gradual_underflow

CHECKS = ("value", "gradient")
DEFAULT_DTYPES = ("float32", "float64")


class NothingJudged(UsageError):
    """The sections of `report` say why."""

    report: Report


@with_gradual_underflow
def audit(
    operation: str | Operation | Function | None = None,
    function: Function | None = None,
    *,
    formula: str | None = None,
    scale: float | None = None,
    framework: str | None = None,
    dtypes: Iterable[Any] | None = None,
    checks: Iterable[str] | None = None,
    vjp: Function | None = None,
    kwargs: Mapping[str, Any] | None = None,
    params: Mapping[str, float] | None = None,
    device: Any = None,
    range: tuple[float, float] | None = None,
    max_length: int | None = None,
    width: int | None = None,
    max_rows: int | None = None,
    masks: bool = True,
    overwrites: Iterable[str] | None = None,
    budget: float | None = None,
    strict: bool = False,
    exhaustive: bool = False,
    jobs: int = 1,
    executor: Executor | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    json: str | PathLike[str] | None = None,
    html: str | PathLike[str] | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Report:
    """Judge `function` as an implementation of `operation`, by name or as an `Operation`.

    A callable runs in this process. A string, `module:function` or `file.py:function`, runs in a
    worker process. A wrong call, and an audit that judged nothing, raise `UsageError`.

    formula, scale:
        An elementwise function of x in place of `operation`, and its natural scale.
    framework:
        "numpy", "autograd", "torch" or "jax". It is inferred where that is certain.
    dtypes:
        Names or dtypes; float32 and float64 by default. One that is named and never runs fails.
    checks:
        "value" and "gradient". By default both, if the subject has a gradient.
    vjp:
        A hand-written backward, `(upstream, *args)`.
    kwargs, params:
        Keywords for the subject, and parameters of the operation such as `eps`.
    device:
        For PyTorch and JAX, such as "cuda".
    range, max_length, max_rows, masks:
        The subject's contract: what these exclude is not tried.
    width:
        The only length of row that the subject takes. For a layer, it is found by trying.
    overwrites:
        The arguments, or "upstream", that the subject changes on purpose.
    budget:
        How many roundings are allowed: 16 by default, and 4 in 16 bits.
    strict:
        Makes a warning count against `Report.conforms`.
    exhaustive:
        Tries every float32 input of an elementwise operation of one argument. The defaults are
        then float32, and the value alone unless there is a `vjp`.
    jobs, executor:
        Where an exhaustive audit runs: on this many processes, or on any `Executor`.
    timeout:
        Seconds allowed for one call.
    json, html:
        Files to write the report to.
    on_progress:
        Called with the fraction done.
    """
    if formula is not None and function is None:
        operation, function = None, cast(Function, operation)
    if function is None:
        raise UsageError("Give an operation and the function to audit.")
    for name, mapping in ("params", params), ("kwargs", kwargs):
        if not isinstance(mapping or {}, Mapping):
            raise UsageError(f"{name} must be a dictionary, not {mapping!r}.")
    params = dict(params or {})
    operation = chosen_operation(operation, formula, scale).with_parameters(params)
    write = report_writer(json, html, inputs=source_files(function, vjp, operation.formula))
    scalars = {name: float(x) for name, x in params.items() if name not in operation.parameters}
    contract = Contract(range, max_length, masks, scalars, width, max_rows)
    whole_number("seed", seed, least=0)
    changed = tuple(_listed("overwrites", overwrites or None))
    target = Target(
        function, vjp, framework, kwargs or {}, device and str(device), timeout, changed
    )
    grader = Grader(budget)
    sweeper = Sweeper(jobs, executor)
    named = _listed("dtypes", dtypes) or (("float32",) if exhaustive else DEFAULT_DTYPES)
    formats = list(dict.fromkeys(map(dtype_named, named)))
    asked = _asked_checks(operation, _listed("checks", checks), vjp is not None)
    if exhaustive:
        require_sweepable(operation, [dtype.name for dtype in formats])
        asked = asked or list(CHECKS[: 1 + (vjp is not None)])
    probe = next(cases(operation, _likeliest(formats), "value", contract, seed, thin=True), None)
    with Subject(target, operation, probe) as subject:
        grader, fitted = replace(grader, screens=not subject.is_reference), contract
        if probe and operation.acts_on_rows and not width:
            fitted = replace(contract, width=fixed_width(subject, probe))
        chosen = _available_checks(operation, subject, asked)
        plan = [(dtype, check) for dtype in formats for check in chosen]
        sections: list[Section] = []
        sweeper = replace(
            sweeper, on_progress=lambda part: on_progress((len(sections) + part) / len(plan))
        )
        for dtype, check in plan:
            if any(finding.kind in FATAL for done in sections for finding in done.findings):
                sections.append(Section(dtype.name, check, "not-run", notes=("It stopped early.",)))
                continue
            swept = sweeper if exhaustive and dtype.name == "float32" else None
            examine = partial(_examine, subject, operation, dtype, check, fitted, seed, swept)
            sections.append(grader.with_fallback(examine))
            on_progress(len(sections) / len(plan))
    report = Report(
        operation.name,
        target.name,
        tuple(sections),
        subject.framework,
        seed,
        strict,
        budget,
        dict(operation.parameters),
        tuple(contract.exclusions(operation)),
        (
            *contract.idle_limits(operation),
            *[f"It takes rows of {fitted.width} alone, and was audited there."]
            * (fitted.width != width),
            *[f"It was allowed to overwrite {' and '.join(changed)}."] * bool(changed),
            *_untried(operation, chosen, asked),
            *blind_spots(sections, budget),
        ),
    )
    _require_evidence(report)
    report = replace(report, sections=tuple(_with_omissions(report, dtypes is not None)))
    write(report)
    return report


def assert_conforms(operation: str | Operation, function: Function, **options: Any) -> Report:
    """`audit`, raising AssertionError on a failure (or a warning, if `strict`).

    The error's message is the worst finding, and its attribute `report` the whole report.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    report = audit(operation, function, **options)
    if not report.conforms:
        error = AssertionError(brief(report))
        error.report = report  # type: ignore[attr-defined]
        raise error
    return report


def chosen_operation(operation: Any, formula: str | None, scale: float | None) -> Operation:
    if formula is None:
        if scale is not None:
            raise UsageError("A scale can be set only for a formula.")
        return operation_named(operation)
    if operation is not None:
        raise UsageError("Give an operation or a formula, not both.")
    from verify.formulas import operation_for  # SymPy is slow to import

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


def _listed(name: str, values: Any) -> list[Any]:
    if values is None:
        return []
    listed = (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
    if not listed:
        raise UsageError(f"{name} is empty, so nothing would be judged.")
    return listed


def _likeliest(dtypes: list[Dtype]) -> Dtype:
    """The dtype that a subject is likeliest to support."""
    return DTYPES["float32"] if DTYPES["float32"] in dtypes else dtypes[0]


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


def _untried(operation: Operation, chosen: list[str], asked: list[str]) -> Iterable[str]:
    if operation.differentiated and not asked and "gradient" not in chosen:
        yield "The gradient was not checked: name a backward with --vjp."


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


def _require_evidence(report: Report) -> None:
    if not report.judged and report.conforms:
        reasons = [
            f"{s.dtype} is {s.status}: {' '.join(s.notes)}" for s in report.sections if s.notes
        ]
        reasons += [finding.summary for finding in report.findings]
        error = NothingJudged(f"Nothing was judged. {' '.join(dict.fromkeys(reasons))}")
        error.report = report
        raise error


def _with_omissions(report: Report, dtypes_were_named: bool) -> Iterable[Section]:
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
