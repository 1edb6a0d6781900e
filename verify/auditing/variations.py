"""The same numbers, passed in another way: in other layouts, or as training passes them.

A varied call that returns the very bits of the plain one needs no second judgment, so these cost
little more than the calls. One that raises has refused honestly, which is noted and does not fail.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from verify.auditing.examination import Examination
from verify.dtypes import Array
from verify.findings import VERDICTS, Finding, Section, worst_of
from verify.grading.grader import Grader
from verify.grading.judgments import Judgment
from verify.grading.ledger import CLEARLY_WRONG, kinds_of
from verify.judging.judge import KINDS
from verify.operations.case import Case
from verify.operations.contract import Contract
from verify.operations.operation import Layout
from verify.subjects.strides import CONTIGUOUS, LAYOUTS, described, named_arrays, placements
from verify.subjects.subject import Subject

_ROWS = 5
_WIDTH_CLASSES = (16, 512)
"""A kernel may have one path for narrow rows and another for wide ones."""
_LARGEST_PROBLEM = 2**10
_LARGEST_ARRAY = 2**16


def _level(judgment: Judgment) -> int:
    return VERDICTS.index(worst_of(KINDS[kind][1] for kind in np.unique(kinds_of(judgment))))


class _Variation(Examination):
    """It keeps a ledger of its own, of the calls that were worse than their plain twins."""

    kind: str
    cause: str
    remedy: str

    def __init__(self, subject: Subject, grader: Grader, contract: Contract) -> None:
        super().__init__(subject, grader, contract)
        self.accepted: dict[str, None] = {}
        self.refused: dict[str, str] = {}
        self._examples: dict[str, Case] = {}

    def label(self, case: Case) -> str:
        """How the call was made, to follow "with"."""
        raise NotImplementedError

    def compare(self, case: Case, plain: Array, name: str) -> None:
        changes_any, reply = self.subject.changes_inputs, self.call(case)
        if reply.error and reply.error.kind in ("exception", "transfer"):
            self.refused.setdefault(name, reply.error.message.splitlines()[0][:200])
            return
        self.accepted[name] = None
        if reply.error and not (reply.error.kind == "changed-input" and changes_any):
            self.note(case, reply.error, "fail")
        if reply.got is None or np.array_equal(reply.got, plain, equal_nan=True):
            return
        if self._is_worse(self.ledger.grader(case, reply.got), plain):
            self.ledger.record(case, reply.got)

    def _is_worse(self, judgment: Judgment, plain: Array | None = None) -> bool:
        case = judgment.case
        if not _level(judgment):
            return False
        if plain is None:
            plain = self.subject(replace(case, strides=CONTIGUOUS)).got
        return plain is not None and _level(judgment) > _level(self.ledger.grader(case, plain))

    def judged(self, case: Case) -> Judgment | None:
        """Shrinking must not stray to a fault that the plain call has too."""
        judgment = super().judged(case)
        return judgment if judgment and self._is_worse(judgment) else None

    def experiment(self, case: Case) -> None:
        """The plain twin has shown the cause already."""

    def reproducer(self, case: Case, kind: str = "") -> str:
        script = super().reproducer(case, kind)
        self._examples[script] = case
        return script

    def amend(self, section: Section) -> Section:
        """Adds the worst finding, unless it is only a fault of the plain call over again."""
        found = self.conclusion(section.dtype, section.check).findings
        new = next(
            (f for f in found if not any(_repeats(f, old) for old in section.findings)), None
        )
        if new is None:
            return section
        label = self.label(self._examples[new.reproducer or ""])
        summary = f"With {label}, {new.summary[0].lower()}{new.summary[1:]}"
        new = replace(new, summary=summary)
        if new.got is not None:
            new = replace(new, kind=self.kind, cause=self.cause, remedy=self.remedy)
        findings = sorted([*section.findings, new], key=lambda f: f.verdict != "fail")
        status = worst_of(finding.verdict for finding in findings)
        regions = section.regions if new.verdict != status else ()
        return replace(section, status=status, findings=tuple(findings), regions=regions)


def _repeats(new: Finding, old: Finding) -> bool:
    """Other rounding can push an old fault over the limit at new places."""
    if VERDICTS.index(old.verdict) < VERDICTS.index(new.verdict):
        return False
    is_marginal = new.verdict == "warn" or (new.worst.excess or np.inf) < CLEARLY_WRONG
    return old.kind == "nondeterministic" or (old.kind == new.kind and is_marginal)


class Training(_Variation):
    """Code may take another path when a gradient will be needed, as a custom forward rule does."""

    mode = "requires-grad"
    kind = "requires-grad"
    cause = "The same call is right when no gradient is required."
    remedy = "Make the forward pass that saves for the backward compute the same value."

    def label(self, case: Case) -> str:
        return "gradients required"

    def see(self, case: Case, got: Array) -> None:
        self.compare(case, got, self.label(case))

    def amend(self, section: Section) -> Section:
        tried = ("values with and without gradients required",) * bool(self.accepted)
        some = "some " * bool(self.accepted)
        notes = tuple(
            f"It refused {some}inputs that require gradients. {why}"
            for why in self.refused.values()
        )
        section = replace(section, tried=section.tried + tried, notes=section.notes + notes)
        return super().amend(section)


class Layouts(_Variation):
    """Varies the first call of each rank and class of width."""

    kind = "strides"
    cause = "The same numbers are right in contiguous arrays."
    remedy = (
        "Make each array contiguous first, or else index by its own strides and sum in at least"
        " float32 along any of them."
    )

    def __init__(self, subject: Subject, grader: Grader, contract: Contract) -> None:
        super().__init__(subject, grader, contract)
        self._seen: set[tuple[int, int]] = set()
        self._compilations = 0

    def label(self, case: Case) -> str:
        return described(case)

    def see(self, case: Case, got: Array) -> None:
        shape, operation = np.shape(case.inputs()[0]), case.operation
        key = (len(shape), int(np.searchsorted(_WIDTH_CLASSES, shape[-1:] or [0])[0]))
        if key in self._seen or min(shape, default=0) < 2 or not case.in_working_range.all():
            return
        if self._compilations >= len(LAYOUTS):  # each layout was sent, and each costs seconds
            return
        compiled_before = self.subject.compilations
        if is_cut := operation.acts_on_rows and len(shape) == 2 and case.count > _ROWS:
            case = case.take(np.arange(_ROWS))
        if self._seen and case.size > (_LARGEST_PROBLEM if operation.problems else _LARGEST_ARRAY):
            return
        one_by_one = len(shape) > 1 and all(rank == 1 for rank, _ in self._seen)
        self._seen.add(key)
        plain = self._plain(case) if is_cut else got
        for varied in _laid_out(case, one_by_one):
            layout = varied.strides.partition(" ")[0]
            valid = varied.judgeable & varied.in_working_range & self.contract.admits(varied)
            if valid.all() and not self.is_stopped:
                twin = self._plain(varied) if layout == "expanded" else plain
                if twin is not None:
                    self.compare(varied, twin, layout)
        self._compilations += self.subject.compilations - compiled_before

    def _plain(self, case: Case) -> Array | None:
        reply = self.subject(replace(case, strides=CONTIGUOUS))
        return None if reply.error else reply.got

    def amend(self, section: Section) -> Section:
        taken = [CONTIGUOUS, *(name for name in LAYOUTS if name in self.accepted)]
        notes = section.notes
        if refused := [name for name in LAYOUTS if name in self.refused]:
            some = "some " * any(name in self.accepted for name in refused)
            why = self.refused[refused[0]]
            notes += (f"It refused {some}{', '.join(refused)} arrays. {why}",)
        tried = section.tried and (*section.tried, f"layouts {', '.join(taken)}")
        return super().amend(replace(section, tried=tried, notes=notes))


def _laid_out(case: Case, one_by_one: bool) -> Iterator[Case]:
    """Each layout for all arrays together, and perhaps for each alone.

    Alone, an array shows up a kernel that reads it with the strides of another, or that refuses
    strided inputs but takes any upstream.
    """
    names = [name for name, array in named_arrays(case).items() if np.size(array) > 1]
    for layout in LAYOUTS:
        for only in [*names, ""] if one_by_one and len(names) > 1 else [""]:
            varied = _repeating(case, [only] if only else names) if layout == "expanded" else case
            varied = replace(varied, strides=f"{layout} {only}".strip())
            if any(placements(varied)):
                yield varied


def _repeating(case: Case, names: list[str]) -> Case:
    """With the named arguments repeating their first row, and the upstream its first entry."""

    def repeated(array: Any) -> Array:
        first = array[:, :1] if case.operation.layout is Layout.MATRIX else array[:1]
        return np.broadcast_to(first, array.shape).copy()

    *arguments, last = named_arrays(case)
    args = tuple(
        repeated(x) if n in names else x for n, x in zip(arguments, case.args, strict=True)
    )
    if case.upstream is not None and last in names:
        case = replace(case, upstream=np.full_like(case.upstream, case.upstream.flat[0]))
    return replace(case, args=args)
