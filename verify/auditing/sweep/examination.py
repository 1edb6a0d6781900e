"""An examination that goes on to try every float32 input, and reports what that found."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from verify.auditing.examination import Examination, Observer
from verify.auditing.sweep.screen import Question, as_column
from verify.auditing.sweep.spans import FLOAT32, Span, evenly_spaced, spans_between
from verify.auditing.sweep.tally import CALL, Tally, answer, inputs_of, rank
from verify.auditing.sweep.workers import tallies
from verify.dtypes import Array
from verify.errors import UsageError, whole_number
from verify.findings import FATAL, Peak, Section
from verify.judging.judge import KINDS
from verify.operations.case import Case
from verify.operations.contract import Contract
from verify.operations.operation import Layout, Operation
from verify.subjects.subject import CallError, Reply, Subject

_PILOT = 2**13
"""About how many evenly spaced inputs are tried first."""
_MOST_FOR_ARB = 2**25
"""Arb takes some microseconds for each, so this many take minutes."""
_PARTS = 64
"""Each crash costs a new process, so a call is split in many parts, of which one crashes."""
_NARROWING_SECONDS = 2.0
"""The time allowed for each call while the input that hangs is sought."""


@dataclass(frozen=True)
class Sweeper:
    """Where the sweep runs. `on_progress` is called with the fraction done."""

    jobs: int = 1
    executor: Executor | None = None
    on_progress: Callable[[float], None] = lambda _: None

    def __post_init__(self) -> None:
        whole_number("jobs", self.jobs, least=1)
        if not (self.executor is None or isinstance(self.executor, Executor)):
            kind = type(self.executor).__name__
            hint = " Pass client.get_executor()." if hasattr(self.executor, "get_executor") else ""
            raise UsageError(
                f"The executor must be a concurrent.futures.Executor, not {kind}.{hint}"
            )


def require_sweepable(operation: Operation, dtypes: Iterable[str]) -> None:
    if operation.layout is not Layout.ELEMENTWISE or len(operation.arguments) > 1:
        raise UsageError(
            "An exhaustive audit needs an elementwise operation of one argument, which"
            f" {operation.signature} is not."
        )
    if "float64" in dtypes:
        raise UsageError("An exhaustive audit is for float32: float64 has 2^64 inputs.")


class Sweep(Examination):
    """The usual search comes first, since only it varies the shape and the upstream."""

    def __init__(
        self,
        subject: Subject,
        question: Question,
        contract: Contract,
        sweeper: Sweeper,
        observers: Sequence[Observer],
    ) -> None:
        super().__init__(subject, question.grader, contract, observers)
        self._question, self._sweeper = question, sweeper
        low, high = contract.range or (-np.inf, np.inf)
        if not question.operation.domains[0].is_unbounded:
            low, high = max(low, 0), min(high, 1)
        self._spans = spans_between(low, high)
        self._total = sum(map(len, self._spans))
        if not self._total:
            raise UsageError(f"The range holds no float32 input of {question.operation.name}.")
        self._tally: Tally | None = None
        step = self._total // _PILOT | 1
        self._pilot = inputs_of(question, evenly_spaced(self._spans, step))
        self._require_a_screen(step)

    def run(self, cases: Iterable[Case], dtype: str, check: str) -> Section:
        def then_sweep() -> Iterator[Case]:
            yield from cases
            self._sweep()

        section, tally = super().run(then_sweep(), dtype, check), self._tally
        if section.status == "unsupported":
            return section
        if tally is None:
            return replace(section, notes=(*section.notes, "It stopped before the sweep."))
        counts = {KINDS[kind][0]: count for kind, count in tally.counts.items()}
        inside = tally.peaks.get(("excess", True))
        return replace(
            section,
            judged=tally.judged,
            largest_excess=inside.excess if inside else None,
            notes=(*section.notes, self._coverage(tally)),
            findings=tuple(replace(f, count=counts.get(f.kind, f.count)) for f in section.findings),
            peaks=tuple(self._peaks(tally)),
        )

    def _require_a_screen(self, step: int) -> None:
        question = self._question
        x = self._pilot
        unknown = x[np.isnan(question.truth(question.case(x)))] if x.size else x
        if (left := min(self._total, step * unknown.size)) <= _MOST_FOR_ARB:
            return
        if self.subject.is_reference:
            why = "A function from `reference` cannot be screened by itself"
        elif not question.grader.screens:
            why = f"Arb contradicts the reference of {question.operation.name}"
        else:
            why = (
                f"float64 does not settle {question.operation.name} at many x with"
                f" {np.abs(unknown).min():.1g} <= |x| <= {np.abs(unknown).max():.1g}"
            )
        raise UsageError(
            f"{why}, so Arb would have to compute about {left:.2g} values, at some 100,000 a"
            f" second. Choose a --range that leaves it at most {_MOST_FOR_ARB:.2g};"
            " from 1 to 2 there are 8.4e+06."
        )

    def _sweep(self) -> None:
        tally, sweeper, done = Tally(), self._sweeper, 0
        x = self._pilot
        got = answer(self.subject, self._question, x)[0] if x.size else None
        if got is not None:
            tally.offer_peaks(self._question.grader(self._question.case(x), as_column(got)))
        tasks = [
            (s, tally.largest_excess(in_working_range=s.in_working_range)) for s in self._spans
        ]
        results = tallies(self.subject, self._question, tasks, sweeper.jobs, sweeper.executor)
        with closing(results):
            for result, span in zip(results, self._spans, strict=True):
                tally.add(result)
                if tally.is_stopped:
                    break
                done += len(span)
                sweeper.on_progress(done / self._total)
        self._tally = tally
        for kind, examples in sorted(tally.examples.items()):
            self._enter_fault(kind, *np.transpose(examples))
        for call, error in tally.errors.values():
            self._enter_error(call, error)

    def _try(self, x: Array) -> Reply:
        case = self._question.case(x)
        reply = self.subject(case)
        self.record(case, reply)
        return reply

    def _enter_fault(self, kind: int, x: Array, got: Array) -> None:
        """Shows the fault again if it can be, so that its reproducer works, and keeps it if not."""
        ledger, case = self.ledger, self._question.case(x)
        self._try(x)
        if kind not in ledger.faults and not self.is_stopped:
            bits = int(np.float32(x[0]).view(np.uint32))
            calls = (call for span in self._spans for call in span.pieces(CALL))
            call = next(call for call in calls if call.start <= bits < call.stop)
            self._try(inputs_of(self._question, call.numbers()))
        if kind not in ledger.faults:
            ledger.record(case, as_column(got), lambda _: "seen in the sweep, but not again")
        ledger.revise(ledger.grader(case, as_column(got)))

    def _enter_error(self, call: Span, error: CallError) -> None:
        x = inputs_of(self._question, call.numbers())
        again = self._try(self._narrowed(x, error.kind)).error
        if not again or again.kind != error.kind:
            self.record(self._question.case(x), Reply(error=error))

    def failing_part(self, case: Case, error: CallError) -> Case:
        """The search that precedes the sweep may meet the fatal input first."""
        if self._tally is not None or error.kind not in FATAL:
            return case
        x = self._narrowed(case.args[0].ravel().astype(np.float32), error.kind)
        if len(x) == case.count:
            return case
        again = answer(self.subject, self._question, x)[1]
        return self._question.case(x) if again and again.kind == error.kind else case

    def _narrowed(self, x: Array, kind: str) -> Array:
        """Splits the inputs for as long as one part alone has the error."""
        subject, target, hung = self.subject, self.subject.target, self.subject.hung

        def recurs(part: Array) -> bool:
            seen = answer(subject, self._question, part)[1]
            return seen is not None and seen.kind == kind

        if kind == "hang":
            subject.target = replace(target, timeout=min(target.timeout, _NARROWING_SECONDS))
        while len(x) > 1:
            part = next(filter(recurs, np.array_split(x, min(len(x), _PARTS))), None)
            if part is None:
                break
            x = part
        subject.target, subject.hung = target, hung
        return x

    def _coverage(self, tally: Tally) -> str:
        if tally.is_stopped:
            return "The sweep stopped early."
        if tally.unjudged:
            return f"The sweep could not judge {tally.unjudged:,} inputs."
        where = " in the range" if self.contract.range else ""
        where += " where it is defined" if tally.judged < self._total else ""
        return f"Every finite {FLOAT32.name}{where} was tried."

    def _peaks(self, tally: Tally) -> Iterator[Peak]:
        """The largest anywhere, and if that is outside the working range, the largest inside."""
        grader = self._question.grader
        for measure in ("ulps", "excess"):
            found = [peak for peak in tally.peaks.values() if peak.measure == measure]
            for peak in sorted(found, key=rank, reverse=True):
                exact = Tally()
                judgment = grader(self._question.case(peak.x), as_column(peak.got))
                exact.offer_peaks(grader.confirm(judgment))
                yield exact.peaks[measure, peak.in_working_range]
                if peak.in_working_range:
                    break
