"""Runs a subject on the cases of one check in one dtype, and investigates what goes wrong."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from verify.diagnosis.conclusion import Investigator, conclude, finding
from verify.diagnosis.hypotheses import diagnose_call
from verify.dtypes import Array
from verify.findings import FATAL, Example, Finding, Section, Verdict
from verify.grading.extent import Extent
from verify.grading.grader import Grader
from verify.grading.judgments import Judgment
from verify.grading.ledger import CLEARLY_WRONG, Ledger, Observation, kinds_of
from verify.judging.judge import KINDS
from verify.operations.case import Case
from verify.operations.contract import Contract
from verify.operations.operation import Domain
from verify.search.shrink import Shrinker, resized
from verify.subjects.reproducer import script
from verify.subjects.subject import CallError, Mode, Reply, Subject

_REPEATED_UP_TO = 2**14
"""Calls with at most this many input values are made twice."""
_REUSED_SHAPES = 2
_REFUSALS = 5
"""A dtype is unsupported if this many first calls all say so."""
_SHRINKING_CALLS = {"fail": 48, "warn": 10}
_SHRINKING_COMPILATIONS = 6


@dataclass
class _ErrorGroup:
    """All the calls with one kind of error, and the smallest of them."""

    case: Case
    error: CallError
    extent: Extent = field(default_factory=Extent)


class Observer(Protocol):
    """It is shown each call of the search that went well, and may make calls of its own."""

    @property
    def is_stopped(self) -> bool: ...

    def see(self, case: Case, got: Array) -> None: ...

    def amend(self, section: Section) -> Section: ...


class Examination(Investigator):
    """A subclass that makes calls of its own passes them to `record`, until `is_stopped`."""

    mode: Mode = None

    def __init__(
        self,
        subject: Subject,
        grader: Grader,
        contract: Contract,
        observers: Sequence[Observer] = (),
    ) -> None:
        super().__init__()
        self.subject, self.contract = subject, contract
        self.ledger = Ledger(grader)
        self._observers = observers
        self._errors: dict[tuple[str, Verdict], _ErrorGroup] = {}
        self._untransferred: list[str] = []
        self._reuses_left = _REUSED_SHAPES

    def call(self, case: Case) -> Reply:
        return self.subject(case, self.mode)

    def run(self, cases: Iterable[Case], dtype: str, check: str) -> Section:
        refusals: list[str] = []
        short, turn = [], -1
        for turn, case in enumerate(cases):
            reply = self.call(case)
            if (
                len(refusals) == turn
                and reply.error
                and self.subject.refuses_dtype(case, reply.error)
            ):
                refusals.append(reply.error.message.splitlines()[0])
                if len(refusals) == _REFUSALS:
                    break
            self.record(case, reply)
            self._reuse_the_shape(case, reply)
            for observer in self._observers:
                if reply.got is not None and not self.is_stopped:
                    observer.see(case, reply.got)
            if self.is_stopped:
                break
            if case.size <= 2**15 and case.count >= 48:
                short.append(case)
        if len(refusals) == turn + 1 > 0:
            return Section(dtype, check, "unsupported", notes=(refusals[0],))
        self._probe_the_edge(short)
        section = self.conclusion(dtype, check)
        for observer in self._observers:
            section = observer.amend(section)
        return section

    def conclusion(self, dtype: str, check: str) -> Section:
        others = [self._finding(verdict, seen) for (_, verdict), seen in self._errors.items()]
        section = conclude(self.ledger, dtype, check, self, others)
        notes = list(section.notes)
        if self.result_dtype not in (None, dtype):
            notes.append(f"The results had dtype {self.result_dtype}.")
        if skipped := self._untransferred:
            notes.append(f"Calls not made: {len(skipped)}. {skipped[0]}")
        return replace(section, notes=tuple(notes))

    @property
    def is_stopped(self) -> bool:
        is_fatal = any(kind in FATAL for kind, _ in self._errors)
        return is_fatal or any(observer.is_stopped for observer in self._observers)

    def _reuse_the_shape(self, case: Case, reply: Reply) -> None:
        """Sends the rows again, each moved by one place, to show what is cached for a shape.

        Elements and matrices come in repeated shapes anyway.
        """
        is_varied = case.operation.acts_on_rows and case.count > 6 and case.length > 1
        if not (is_varied and self._reuses_left) or reply.got is None or self.is_stopped:
            return
        self._reuses_left -= 1
        order = np.roll(np.arange(case.count), 1)
        moved = replace(case.take(order), batch=case.batch)
        again = self.call(moved)
        if again.got is None or not np.array_equal(again.got, reply.got[order], equal_nan=True):
            self.record(moved, again)

    def _probe_the_edge(self, cases: list[Case]) -> None:
        """If only large inputs fail, tries the others again just under the smallest that did.

        The search spreads thinly over magnitudes, so it would overstate the clean region.
        """
        for _ in range(4):
            edge = self.ledger.bad["fail"].from_one
            for case in cases if 2 < edge < np.inf else ():
                sizes = edge * np.linspace(0.75, 1, case.count)
                moved = resized(case, sizes)
                valid = moved.judgeable & moved.in_working_range & self.contract.admits(moved)
                if valid.any() and not self.is_stopped:
                    moved = moved.take(np.flatnonzero(valid))
                    self.record(moved, self.call(moved))
            if not self.ledger.bad["fail"].from_one < 0.8 * edge:
                return

    def record(self, case: Case, reply: Reply) -> None:
        if reply.error:
            self.note(case, reply.error, _verdict_for(reply.error, case))
        if reply.got is None:
            return
        self.result_dtype = self.result_dtype or reply.dtype
        first = self.ledger.record(case, reply.got)
        if case.size > _REPEATED_UP_TO or reply.error:
            return
        again = self.call(case)
        if again.error:
            self.note(case, again.error, _verdict_for(again.error, case))
        elif again.got is not None and not np.array_equal(again.got, reply.got, equal_nan=True):
            kinds = np.append(kinds_of(first), kinds_of(self.ledger.record(case, again.got)))
            fails = any(KINDS[kind][1] == "fail" for kind in np.unique(kinds))
            error = CallError("nondeterministic", "The same call gave different answers.")
            self.note(case, error, "fail" if fails else "warn")

    def note(self, case: Case, error: CallError, verdict: Verdict) -> None:
        if error.kind == "transfer":
            self._untransferred.append(error.message.splitlines()[0])
            return
        group = self._errors.setdefault((error.kind, verdict), _ErrorGroup(case, error))
        group.extent.add(case, np.arange(case.count))
        if (case.length, case.size) < (group.case.length, group.case.size) and (
            group.case.size > 24
        ):
            group.case, group.error = case, error

    def _shrinker(self, fails: Callable[[Case], bool], inside: bool, calls: int) -> Shrinker:
        most_compilations = self.subject.compilations + _SHRINKING_COMPILATIONS

        def admits(case: Case) -> bool:
            if self.subject.hung or self.subject.compilations >= most_compilations:
                return False
            allowed = case.judgeable & self.contract.admits(case)
            return bool((allowed & (case.in_working_range == inside)).all())

        return Shrinker(fails, admits, calls)

    def failing_part(self, case: Case, error: CallError) -> Case:
        """The part of a call to blame, from which shrinking starts."""
        return case

    def _finding(self, verdict: Verdict, group: _ErrorGroup) -> Finding:
        case, error = self.failing_part(group.case, group.error), group.error

        def recurs(candidate: Case) -> bool:
            nonlocal error
            seen = self.call(candidate).error
            if seen is None or seen.kind != error.kind:
                return False
            error = seen
            return True

        # Each crash costs a new process, and a wrong shape is clearest in the shape that showed it.
        calls = {"exception": 48, "changed-input": 12, "crash": 32}.get(error.kind, 0)
        shrinker = self._shrinker(recurs, bool(case.in_working_range.all()), calls)
        if error.kind != "crash" or case.size > 24:
            case = shrinker.rounder(shrinker.shorter(shrinker.fewer_items(case)))
        reproducer = self.reproducer(case, error.kind)
        example = Example(case.inputs(), case.upstream_input(), reproducer=reproducer)
        cause, remedy = diagnose_call(error.kind, group.extent, self.ledger.tried)
        return finding(
            case,
            example,
            example,
            verdict=verdict,
            kind=error.kind,
            summary=error.message,
            count=group.extent.count,
            cause=cause,
            remedy=remedy,
            traceback=error.traceback or None,
        )

    def judged(self, case: Case) -> Judgment | None:
        got = None if self.subject.hung else self.call(case).got
        if got is None:
            return None
        judgment = self.ledger.grader(case, got)
        self.ledger.revise(judgment)
        return judgment

    def reduced(self, observation: Observation, kind: int, *, keep_excess: bool) -> Observation:
        """A smaller and rounder call with the same fault. It keeps off the tolerance's edge."""
        # Scalar and vector code round differently, so the same fault may be a little smaller alone.
        # A broken invariant may lie within the allowed error, and then has no excess to keep.
        nearly = 1 + 0.75 * (observation.excess - 1) if observation.excess > 1 else 0
        least = observation.excess / 2 if keep_excess else min(nearly, CLEARLY_WRONG)
        case, best = observation.judgment.case, observation

        def shows(candidate: Case, item: int = 0) -> bool:
            nonlocal best
            seen = self.judged(candidate)
            if seen is None or kinds_of(seen)[item] != kind or seen.excess[item] < least:
                return False
            best = Observation(seen, item)
            return True

        calls = 8 if keep_excess else _SHRINKING_CALLS[KINDS[kind][1]]
        shrinker = self._shrinker(shows, bool(case.in_working_range[observation.item]), calls)
        if not shows(smaller := case.take([observation.item])):
            if shows(moved := case.take(np.roll(np.arange(case.count), -observation.item))):
                smaller = shrinker.fewer_items(moved, kept=1)
            else:  # its place in the batch matters, and perhaps only that
                if case.size > 24:
                    shows(case.repeated(observation.item), observation.item)
                return best
        if keep_excess:
            shrinker.rounder(smaller)
        elif KINDS[kind][1] == "warn":
            shrinker.rounder(smaller if smaller.length <= 8 else shrinker.shorter(smaller))
        else:
            shrinker.rounder(shrinker.nearer_one(shrinker.shorter(smaller)))
        return best

    def experiment(self, case: Case) -> Judgment | None:
        valid = case.judgeable & self.contract.admits(case)
        if not (valid.any() and (valid := valid & case.in_working_range).any()):
            return None
        return self.judged(case if valid.all() else case.take(np.flatnonzero(valid)))

    def reproducer(self, case: Case, kind: str = "") -> str:
        return script(self.subject, case, kind, self.mode)


def _verdict_for(error: CallError, case: Case) -> Verdict:
    """Libraries disagree on where the classes go beyond rank 2, so refusing that only warns."""
    with_labels = Domain.LABEL in case.operation.domains
    excusable = not case.in_working_range.any() or (with_labels and len(case.batch) != 1)
    return "warn" if error.kind == "exception" and excusable else "fail"
