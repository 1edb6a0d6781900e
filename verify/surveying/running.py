"""Shares out a survey's columns, and gathers their cells."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from dataclasses import replace

from verify.dtypes import DTYPES
from verify.errors import UsageError
from verify.operations import OPERATIONS
from verify.surveying.bindings import Bindings
from verify.surveying.columns import Column, audit_column
from verify.surveying.comparison import Scope
from verify.surveying.results import Cell, Library, SurveyResult

Outcome = tuple[Library, list[Cell]]


def run_survey(
    chosen: Iterable[Bindings],
    scope: Scope,
    seed: int,
    timeout: float,
    jobs: int | None,
    executor: Executor | None,
    on_progress: Callable[[float], None],
) -> SurveyResult:
    columns = _plan(chosen, scope, seed, timeout)
    if executor is None:
        outcomes = _on_threads(columns, jobs or min(os.cpu_count() or 1, 4), on_progress)
    else:
        outcomes = _on_executor(columns, executor, on_progress)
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


def _on_threads(
    columns: list[Column], jobs: int, on_progress: Callable[[float], None]
) -> list[Outcome]:
    """Each thread only waits for its column's process."""
    cancel, lock = threading.Event(), threading.Lock()
    done = [0] * len(columns)

    def advance(index: int, cells: int) -> None:
        with lock:
            done[index] = cells
            on_progress(sum(done) / sum(len(column.operations) for column in columns))

    def run(index: int) -> Outcome:
        outcome = audit_column(columns[index], lambda: advance(index, done[index] + 1), cancel)
        advance(index, len(columns[index].operations))
        return outcome

    with ThreadPoolExecutor(jobs) as pool:
        try:
            futures = [pool.submit(run, index) for index in range(len(columns))]
            for future in as_completed(futures):
                future.result()  # an error surfaces at once, whichever column raised it
            return [future.result() for future in futures]
        finally:
            cancel.set()
            pool.shutdown(cancel_futures=True)


def _on_executor(
    columns: list[Column], executor: Executor, on_progress: Callable[[float], None]
) -> list[Outcome]:
    futures = [executor.submit(audit_column, column) for column in columns]
    outcomes = []
    try:
        for future in futures:
            outcomes.append(future.result())
            on_progress(len(outcomes) / len(columns))
    finally:
        for future in futures[len(outcomes) :]:
            future.cancel()
    return outcomes


def _assembled(outcomes: list[Outcome], seed: int, *, required: bool) -> SurveyResult:
    libraries: dict[str, Library] = {}
    for library, _ in outcomes:
        if library.name not in libraries or library.status != "surveyed":
            libraries[library.name] = replace(library, required=required)
    rows, formats = list(OPERATIONS), list(DTYPES)
    cells = [cell for _, found in outcomes for cell in found]
    cells.sort(key=lambda cell: (rows.index(cell.operation), formats.index(cell.dtype)))
    return SurveyResult(tuple(libraries.values()), tuple(cells), seed)


def _require_evidence(result: SurveyResult) -> None:
    if not result.judged and not any(f.verdict == "fail" for _, f in result.findings):
        reasons = [f"{x.name}: {x.problem}" for x in result.libraries if x.problem]
        reasons += [f"{c.library} {c.operation} {c.dtype}: {c.problem}" for c in result.cells]
        raise UsageError("\n  ".join(["Nothing was judged.", *reasons]))
