"""Runs the subject on one span, and keeps what the judge made of it in a few hundred bytes."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from verify.auditing.sweep.screen import Question, Screen, as_column, in_ulps
from verify.auditing.sweep.spans import FLOAT32, Span
from verify.dtypes import Array
from verify.findings import FATAL, Peak
from verify.grading.judgments import Judgment
from verify.grading.ledger import kinds_of
from verify.operations.operation import Domain
from verify.subjects.subject import CallError, Subject

CALL = 2**18
"""Inputs in one call of the subject."""
_BATCH = 2**14
_CONFIRMED = 8
"""About how many of each span's judged results Arb confirms."""


@dataclass
class Tally:
    """`examples` holds, for each kind of fault, rows of an input and its result: for each span the
    first, the last and the worst. `errors` holds the first call with each kind of error. It and
    `peaks` keep the working range apart from the rest.
    """

    judged: int = 0
    unjudged: int = 0
    counts: Counter[int] = field(default_factory=Counter)
    examples: dict[int, list[tuple[float, float]]] = field(default_factory=dict)
    peaks: dict[tuple[str, bool], Peak] = field(default_factory=dict)
    errors: dict[tuple[str, bool], tuple[Span, CallError]] = field(default_factory=dict)

    @property
    def is_stopped(self) -> bool:
        return any(kind in FATAL for kind, _ in self.errors)

    def add(self, other: "Tally") -> None:
        self.judged += other.judged
        self.unjudged += other.unjudged
        self.counts += other.counts
        for kind, examples in other.examples.items():
            self.examples.setdefault(kind, []).extend(examples)
        for peak in other.peaks.values():
            self.offer(peak)
        self.errors = other.errors | self.errors

    def offer(self, peak: Peak) -> None:
        key = (peak.measure, peak.in_working_range)
        self.peaks[key] = max(self.peaks.get(key, peak), peak, key=rank)

    def offer_peaks(self, judgment: Judgment) -> None:
        case, excess = judgment.case, judgment.excess
        size = np.nan_to_num(np.abs(judgment.expected[:, 0]), posinf=0)
        with np.errstate(all="ignore"):
            ulps = np.where(excess > 0, in_ulps(judgment.error[:, 0], size), 0)
        for inside in (True, False):
            items = np.flatnonzero(case.in_working_range == inside)
            for measure, errors in (("ulps", ulps), ("excess", excess)) if items.size else ():
                tied = items[errors[items] == errors[items].max()]
                item = tied[case.magnitude[tied].argmin()]
                tables = (case.args[0][:, 0], judgment.got[:, 0], judgment.expected[:, 0])
                values = (float(table[item]) for table in (*tables, ulps, excess))
                self.offer(Peak(measure, inside, *values))

    def largest_excess(self, *, in_working_range: bool) -> float:
        """Within the working range, or else anywhere."""
        keys = [("excess", True), ("excess", in_working_range)]
        return max((self.peaks[key].excess for key in keys if key in self.peaks), default=0.0)


def rank(peak: Peak) -> tuple[float, ...]:
    """Of equal errors the one nearest 0 is reported, whichever was seen first."""
    return getattr(peak, peak.measure), -abs(peak.x), peak.x


def inputs_of(question: Question, x: Array) -> Array:
    """Those of the finite numbers `x` at which the operation is judged."""
    operation = question.operation
    if operation.domains[0] is Domain.REAL and not (operation.defined or operation.differentiable):
        return x
    return x[question.case(x).judgeable]


def answer(subject: Subject, question: Question, x: Array) -> tuple[Array | None, CallError | None]:
    """The subject's results, if it gave any, without the copies that a `Case` would cost."""
    reply = subject.raw(FLOAT32.name, [x, np.ones_like(x) if question.check != "value" else None])
    changed = CallError("changed-input", f"It changed its argument {reply.get('changed')}.")
    if "results" not in reply:
        return None, CallError(reply["kind"], reply["message"], reply.get("traceback"))
    got = reply["results"][0]
    if got.shape != x.shape:
        return None, CallError("wrong-shape", f"It returned shape {got.shape}, not {x.shape}.")
    with np.errstate(all="ignore"):
        got = got if got.dtype == np.float32 else got.astype(np.float64)
    return got, changed if "changed" in reply else None


def tally_of(subject: Subject, question: Question, span: Span, largest: float) -> Tally:
    """`largest` is an excess seen elsewhere, which spares a search for smaller peaks."""
    # Once glibc has freed a block this large, it keeps smaller ones rather than fault them in anew.
    np.empty(2**24, np.uint8)
    try:
        return _Count(question, span, largest, in_bulk=True).run(subject)
    except _BulkMismatch:
        return _Count(question, span, largest, in_bulk=False).run(subject)


class _BulkMismatch(Exception):
    """The judge contradicts a bulk count, so every suspect must be judged."""


class _Count:
    def __init__(self, question: Question, span: Span, largest: float, *, in_bulk: bool) -> None:
        self._question, self._span, self._in_bulk = question, span, in_bulk
        self._largest = largest
        self._tally = Tally()
        self._waiting: list[tuple[Array, Array, Array]] = []
        self._waiting_count = 0
        self._seen: dict[int, list[tuple[float, float, float]]] = {}

    def run(self, subject: Subject) -> Tally:
        tally = self._tally
        for call in self._span.pieces(CALL):
            x = inputs_of(self._question, call.numbers())
            got, error = answer(subject, self._question, x) if x.size else (x, None)
            if error:
                tally.errors.setdefault((error.kind, call.in_working_range), (call, error))
            if got is None:
                tally.unjudged += x.size
            else:
                self._screen(x, got)
            if tally.is_stopped:
                break
        self._judge_waiting(confirms=True)
        for kind, seen in self._seen.items():
            seen.sort(key=lambda row: abs(row[0]))
            picks = (seen[0], seen[-1], max(seen, key=lambda row: row[2]))
            tally.examples[kind] = [row[:2] for row in dict.fromkeys(picks)]
        return tally

    def _screen(self, x: Array, got: Array) -> None:
        self._tally.judged += x.size
        screen = Screen(self._question, self._span, x, got, self._largest, self._in_bulk)
        for screened in screen.blocks():
            for kind, items, others in (*screened.bulks, (0, screened.suspects, 0)):
                self._tally.counts[kind] += others
                self._waiting.append((x[items], got[items], np.full(len(items), kind)))
                self._waiting_count += len(items)
            if self._waiting_count >= _BATCH:
                self._judge_waiting(confirms=False)
                screen.largest = self._largest

    def _judge_waiting(self, *, confirms: bool) -> None:
        if not self._waiting_count:
            return
        x, got, presumed = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, self._waiting_count = [], 0
        grader, tally = self._question.grader, self._tally
        table = as_column(got)
        judgment = grader(self._question.case(x), table)
        kinds = kinds_of(judgment)
        if ((presumed > 0) & (presumed != kinds)).any():
            raise _BulkMismatch
        if confirms:
            grader.confirm(judgment.take(np.arange(0, len(x), -(-len(x) // _CONFIRMED))))
        unknown = int(np.isnan(judgment.expected).sum())
        tally.judged, tally.unjudged = tally.judged - unknown, tally.unjudged + unknown
        tally.offer_peaks(judgment)
        self._largest = max(self._largest, judgment.excess.max())
        for kind in map(int, np.flatnonzero(np.bincount(kinds)[1:]) + 1):
            items = np.flatnonzero(kinds == kind)
            tally.counts[kind] += len(items)
            size, excess = np.abs(x[items]), judgment.excess
            picks = items[[size.argmin(), size.argmax(), excess[items].argmax()]]
            rows = np.column_stack([x[picks], table[picks, 0], excess[picks]])
            self._seen.setdefault(kind, []).extend(map(tuple, rows.tolist()))
