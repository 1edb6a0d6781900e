"""Repeats a failing call with one circumstance removed, to see whether that was the cause."""

from dataclasses import replace

import numpy as np

from verify.dtypes import Array
from verify.findings import Finding, Section
from verify.grading.grader import Grader
from verify.grading.ledger import CLEARLY_WRONG
from verify.judging.judge import Symptom
from verify.operations.case import Case
from verify.search.shrink import resized
from verify.subjects.reproducer import script
from verify.subjects.subject import Mode, Subject

_TF32_REMEDIES = {
    "torch": 'Call torch.set_float32_matmul_precision("highest")',
    "jax": 'Pass precision="highest", or set jax_default_matmul_precision',
}


class Controls:
    is_stopped = False

    def __init__(self, subject: Subject, grader: Grader) -> None:
        self._subject, self._grader = subject, grader
        self._first: Case | None = None
        self._largest: Case | None = None

    def see(self, case: Case, got: Array) -> None:
        self._first = self._first or case
        if self._largest is None or case.magnitude.max() > self._largest.magnitude[0]:
            self._largest = case.take([case.magnitude.argmax()])

    def amend(self, section: Section) -> Section:
        return replace(section, findings=tuple(map(self._explained, section.findings)))

    def _explained(self, finding: Finding) -> Finding:
        subject, first = self._subject, self._first
        if finding.verdict != "fail" or finding.got is None or subject.hung or first is None:
            return finding
        case = Case.from_inputs(first.operation, first.dtype, finding.inputs, finding.upstream)
        if (
            finding.dtype == "float32"
            and subject.has_tf32
            and self._is_right(case, "full-precision")
        ):
            return replace(
                finding,
                cause="TF32: the framework rounds the operands of a product of matrices to fewer"
                " digits. The same call is right with that turned off.",
                remedy=f"{_TF32_REMEDIES[subject.framework]}, or accept the loss with --budget.",
            )
        if subject.description["is_torch_module"]:
            subject.forget()
            if self._is_right(case) and (finding.worst.excess or 0) >= CLEARLY_WRONG:
                return self._with_history(finding, case)
        if _may_hold_narrow_constants(subject, finding):
            return replace(
                finding,
                remedy="JAX arrays made before 64-bit mode is on are float32. If the function holds"
                ' any, set jax_enable_x64 before importing it, or name it as "file.py:function".',
            )
        return finding

    def _is_right(self, case: Case, mode: Mode = None) -> bool:
        got = self._subject(case, mode).got
        return got is not None and int(self._grader(case, got).symptom.max()) < Symptom.INVARIANT

    def _with_history(self, finding: Finding, case: Case) -> Finding:
        """A reproducer starts with a fresh module, so it needs an earlier call that does harm."""
        reproducer = None
        rescaled = [] if case.operation.problems else [resized(case, case.magnitude * 0 + 2.0**10)]
        for earlier in filter(None, (*rescaled, self._first, self._largest)):
            self._subject.forget()
            self._subject(earlier := replace(earlier, upstream=None))
            if not self._is_right(case):
                reproducer = script(self._subject, case, earlier=earlier)
                break
        return replace(
            finding,
            cause="State kept between calls: a fresh copy of the module is right on this input.",
            remedy="Compute from the current input what is now kept from an earlier one.",
            reproducer=reproducer,
        )


def _may_hold_narrow_constants(subject: Subject, finding: Finding) -> bool:
    """Whether a function that the caller imported is off in float64 by a rounding of float32."""
    if (subject.framework, finding.dtype) != ("jax", "float64") or finding.index is None:
        return False
    got, true = (np.asarray(table)[finding.index] for table in (finding.got, finding.expected))
    return callable(subject.target.function) and bool(np.isclose(got, true, rtol=1e-6, atol=0))
