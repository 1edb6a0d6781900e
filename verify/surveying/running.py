"""Shares out a survey's columns, and gathers their cells."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import partial

from verify.dtypes import DTYPES
from verify.errors import UsageError
from verify.findings import AuditResult, Example, Finding, Peak, Samples, Section
from verify.surveying.bindings import Bindings
from verify.surveying.columns import Column, audit_column
from verify.surveying.comparison import Scope
from verify.surveying.defects import defects_of
from verify.surveying.journal import Journal
from verify.surveying.libraries import LIBRARIES
from verify.surveying.results import Cell, Library, SurveyResult, TradeOff
from verify.surveying.rows import ROWS, name_of
from verify.system.paths import FilePath

Outcome = tuple[Library, list[Cell]]
_STORED = (Library, Cell, TradeOff, AuditResult, Section, Finding, Example, Samples, Peak)


def run_survey(
    chosen: Iterable[Bindings],
    scope: Scope,
    seed: int,
    timeout: float,
    jobs: int | None,
    executor: Executor | None,
    resume: FilePath | None,
    on_progress: Callable[[float], None],
) -> SurveyResult:
    columns = _plan(chosen, scope, seed, timeout)
    tally = _Tally(columns, None if resume is None else Journal(resume, _STORED), on_progress)
    columns = list(map(tally.resumed, columns))
    if executor is None:
        outcomes = _on_threads(columns, jobs or min(os.cpu_count() or 1, 4), tally)
    else:
        outcomes = _on_executor(columns, executor, tally)
    outcomes = list(map(_explained, columns, outcomes))
    result = _assembled(outcomes, seed, required=bool(scope.libraries))
    _require_evidence(result)
    return result


def _plan(libraries: Iterable[Bindings], scope: Scope, seed: int, timeout: float) -> list[Column]:
    columns = []
    for bindings in libraries:
        for dtype in bindings.dtypes:
            asked = [op for op in bindings.calls if scope.includes((bindings.name, op, dtype))]
            columns += [Column(bindings, dtype, tuple(asked), seed, timeout)] if asked else []
    if not columns:
        raise UsageError("Nothing would be judged: no library offers that operation and dtype.")
    return columns


class _Tally:
    """Counts the cells that are done, and writes each to the journal."""

    def __init__(
        self, columns: list[Column], journal: Journal | None, on_progress: Callable[[float], None]
    ) -> None:
        self._journal, self._on_progress = journal, on_progress
        self._total = sum(len(column.operations) for column in columns)
        self._done: set[tuple[str, str, str]] = set()
        self._lock = threading.Lock()

    def resumed(self, column: Column) -> Column:
        if not (journal := self._journal):
            return column
        found = {row: journal.get(_key(column, row)) for row in column.operations}
        return replace(column, finished={row: entry for row, entry in found.items() if entry})

    def add(self, column: Column, library: Library, cell: Cell) -> None:
        """An error is not kept, since a timeout or a lack of memory may not recur."""
        if self._journal and cell.status != "error":
            self._journal.put(_key(column, cell.operation), (library, cell))
        self.advance(column, [cell.operation])

    def advance(self, column: Column, rows: Iterable[str]) -> None:
        with self._lock:
            self._done |= {(column.bindings.name, row, column.dtype) for row in rows}
            self._on_progress(len(self._done) / self._total)


def _key(column: Column, row: str) -> list[object]:
    bindings, call = column.bindings, column.bindings.call(row)
    assumed = [precondition.excluded for precondition in call.preconditions]
    how = [repr(bindings), repr(replace(call, preconditions=())), assumed]
    return [how, row, column.dtype, column.seed]


def _on_threads(columns: list[Column], jobs: int, tally: _Tally) -> list[Outcome]:
    """Each thread only waits for its column's process."""
    cancel = threading.Event()

    def run(column: Column) -> Outcome:
        outcome = audit_column(column, partial(tally.add, column), cancel)
        tally.advance(column, column.operations)
        return outcome

    with ThreadPoolExecutor(jobs) as pool:
        try:
            futures = [pool.submit(run, column) for column in columns]
            for future in as_completed(futures):
                future.result()  # an error surfaces at once, whichever column raised it
            return [future.result() for future in futures]
        finally:
            cancel.set()
            pool.shutdown(cancel_futures=True)


def _on_executor(columns: list[Column], executor: Executor, tally: _Tally) -> list[Outcome]:
    """The workers may be on other machines, so cells are recorded when their column is done."""
    futures = {executor.submit(audit_column, column): column for column in columns}
    try:
        for future in as_completed(futures):
            column, (library, cells) = futures[future], future.result()
            for cell in cells:
                tally.add(column, library, cell)
            tally.advance(column, column.operations)
        return [future.result() for future in futures]
    finally:
        for future in futures:
            if not future.done():
                future.cancel()


def _explained(column: Column, outcome: Outcome) -> Outcome:
    """Other bindings under a known library's name make other calls, with other faults."""
    library, cells = outcome
    if column.bindings != LIBRARIES.get(library.name):
        return outcome
    known = defects_of(library.name, library.version)
    return library, [replace(cell, known=known) for cell in cells]


def _assembled(outcomes: list[Outcome], seed: int, *, required: bool) -> SurveyResult:
    libraries: dict[str, Library] = {}
    for library, _ in outcomes:
        if library.name not in libraries or library.status != "surveyed":
            libraries[library.name] = replace(library, required=required)
    formats = list(DTYPES)
    cells = [cell for _, found in outcomes for cell in found]
    cells.sort(key=lambda cell: formats.index(cell.dtype))
    cells.sort(key=lambda cell: (ROWS.index(name_of(cell.operation)), cell.operation))
    return SurveyResult(tuple(libraries.values()), tuple(cells), seed)


def _require_evidence(result: SurveyResult) -> None:
    if not result.judged and not any(f.verdict == "fail" for _, f in result.findings):
        reasons = [f"{x.name}: {x.problem}" for x in result.libraries if x.problem]
        reasons += [f"{c.library} {c.operation} {c.dtype}: {c.problem}" for c in result.cells]
        raise UsageError("\n  ".join(["Nothing was judged.", *reasons]))
