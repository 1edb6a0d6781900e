"""Sends infinities and NaN where the answer is defined. A wrong answer there only warns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from verify.diagnosis.conclusion import finding
from verify.dtypes import Array, Dtype
from verify.findings import FATAL, Example, Finding, Section, worst_of
from verify.grading.truth import Rule, exact_truth, plain_truth
from verify.operations.case import Case
from verify.operations.contract import Contract
from verify.operations.operation import Domain, Layout, Operation
from verify.subjects.reproducer import script
from verify.subjects.subject import Subject

_SENT = {
    Domain.REAL: (np.nan, np.inf, -np.inf),
    Domain.LOGITS: (np.nan, np.inf),
    Domain.UNIT: (np.nan,),
    Domain.DISTRIBUTION: (np.nan,),
}
_LENGTH = 5
_LARGE = 2.0**60
"""Stands for infinity, to check that floating-point rules give the formula's true limit."""


class _Fault(NamedTuple):
    kind: str
    summary: str
    case: Case
    got: Array
    expected: Array
    wrong: Array


class SpecialValues:
    """Its calls come after the search. To refuse one with an exception is honest."""

    def __init__(self, subject: Subject, contract: Contract) -> None:
        self._subject, self._contract = subject, contract
        self._seen: Case | None = None
        self._fatal: list[Finding] = []

    @property
    def is_stopped(self) -> bool:
        return bool(self._fatal) or self._subject.hung

    def see(self, case: Case, got: Array) -> None:
        self._seen = self._seen or case

    def amend(self, section: Section) -> Section:
        is_open = section.judged and section.status != "fail"
        if self._seen is None or self._contract.range or not is_open:
            return section
        plain = _ordinary(self._seen.operation, self._seen.dtype, self._contract)
        if plain is None or not (plain.judgeable & self._contract.admits(plain)).all():
            return section
        faults: dict[str, list[_Fault]] = {}
        for which, domain in enumerate(plain.operation.domains):
            for value in _SENT.get(domain, ()):
                for fault in _faults(plain, which, value, self._call):
                    faults.setdefault(fault.kind, []).append(fault)
        findings = (*self._fatal, *section.findings, *map(self._finding, faults.values()))
        status = worst_of(finding.verdict for finding in findings)
        return replace(section, findings=findings, status=status)

    def _call(self, case: Case) -> Array | None:
        if self.is_stopped:
            return None
        reply = self._subject(case)
        if reply.error and (kind := reply.error.kind) in FATAL:
            example = Example(case.inputs(), reproducer=script(self._subject, case, kind))
            details = {"kind": kind, "summary": reply.error.message, "count": case.count}
            self._fatal.append(finding(case, example, example, verdict="fail", **details))
        return reply.got

    def _finding(self, faults: list[_Fault]) -> Finding:
        kind, summary, case, got, expected, wrong = faults[0]
        shape = case.value_shape
        example = Example(
            case.inputs(),
            got=got.reshape(shape),
            expected=expected.reshape(shape),
            allowed=np.zeros(shape),
            index=tuple(map(int, np.unravel_index(wrong.argmax(), shape))),
            reproducer=script(self._subject, case),
        )
        count = sum(int(fault.wrong.any(axis=1).sum()) for fault in faults)
        details = {"kind": kind, "summary": summary, "count": count}
        return finding(case, example, example, verdict="warn", **details)


def _ordinary(operation: Operation, dtype: Dtype, contract: Contract) -> Case | None:
    rng = np.random.default_rng(0)
    if operation.problems:  # LAPACK may never return from such input
        found = () if operation.is_solver else operation.problems.generate(rng, dtype)
        cases = (Case.from_inputs(operation, dtype, args) for args in found)
        return next((case.mapped(lambda x, _: dtype.round(x)) for case in cases), None)
    length = contract.width or min(_LENGTH, contract.max_length or _LENGTH)
    shape = (
        min(4, contract.max_rows or 4),
        1 if operation.layout is Layout.ELEMENTWISE else length,
    )
    args = tuple(
        contract.scalars.get(name, domain.ordinary(rng.random(shape), 2))
        for name, domain in operation.arguments.items()
    )
    return Case(operation, dtype, args, shape[:1]).mapped(lambda x, _: dtype.round(x))


def _injected(case: Case, which: int, value: float) -> Case:
    """With the value first, in the middle and last in the first three items. A fourth is spared."""
    array = case.args[which].copy()
    rows = array.reshape(case.count, -1)
    for row, column in zip(rows, (0, rows.shape[1] // 2, -1), strict=False):
        row[column] = value
    return replace(case, args=(*case.args[:which], array, *case.args[which + 1 :]))


def _faults(
    plain: Case, which: int, value: float, call: Callable[[Case], Array | None]
) -> Iterator[_Fault]:
    case = _injected(plain, which, value)
    expected = _nans(plain, which) if np.isnan(value) else _limits(plain, which, value)
    if expected is None or (got := call(case)) is None:
        return
    if np.isnan(value):
        spoiled = np.isnan(got).any(axis=1, keepdims=True)
        if (wrong := np.isnan(expected) & ~spoiled).any():
            summary = "A NaN in the input is swallowed: the result is an ordinary number."
            yield _Fault("swallowed-nan", summary, case, got, expected, wrong)
        if (wrong := np.isnan(got) & (np.arange(case.count) > 2)[:, None]).any():
            summary = "A NaN in the input spreads to results that do not depend on it."
            yield _Fault("spreading-nan", summary, case, got, expected, wrong)
        return
    scale = case.operation.natural_scale("value", case.length)
    slack = Rule(case, case.dtype.budget).slack
    wrong = ~np.isclose(got, expected, slack, slack * scale) & ~np.isnan(expected)
    if wrong.any():
        summary = "The result is wrong for an infinite input, where its limit is defined."
        yield _Fault("infinite-input", summary, case, got, expected, wrong)


def _nans(plain: Case, which: int) -> Array | None:
    """The truth, with NaN wherever it depends on the injected entry."""
    is_unbounded = plain.operation.domains[which].is_unbounded
    one, other = (
        exact_truth(_injected(plain, which, x)).high
        for x in ((-100.0, 100.0) if is_unbounded else (0.25, 0.75))
    )
    depends = (one != other) & ~np.isnan(one) & ~np.isnan(other)
    return np.where(depends, np.nan, np.nan_to_num(one)) if depends.any() else None


def _limits(plain: Case, which: int, value: float) -> Array | None:
    """The results at an infinity, and NaN for the other items. An item in which the formula meets
    inf - inf or 0 inf is left out too, since libraries differ there."""
    if (limit := plain_truth(_injected(plain, which, value))) is None:
        return None
    near = exact_truth(_injected(plain, which, np.copysign(_LARGE, value))).high
    with np.errstate(invalid="ignore"):
        grows = np.isinf(limit.high) & (near * np.sign(limit.high) > 32)
    defined = np.all(grows | np.isclose(near, limit.high, 2.0**-24, 2.0**-24), 1, keepdims=True)
    defined[3:] = False
    return np.where(defined, limit.high, np.nan) if defined.any() else None
