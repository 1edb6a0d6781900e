"""`survey`."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from verify.auditing.audits import _listed
from verify.dtypes import DTYPES, dtype_named
from verify.errors import UsageError, positive_number, unknown, whole_number
from verify.operations import OPERATIONS, operation_named
from verify.reports.survey import as_baseline, survey_writer
from verify.surveying import baseline as baselines
from verify.surveying.bindings import Bindings
from verify.surveying.columns import Column, audit_column
from verify.surveying.comparison import Scope, compare
from verify.surveying.libraries import LIBRARIES
from verify.surveying.results import Cell, Library, Survey

Outcome = tuple[Library, list[Cell]]


def survey(
    libraries: Iterable[str | Bindings] | None = None,
    *,
    dtypes: Iterable[Any] | None = None,
    operations: Iterable[str] | None = None,
    baseline: str | PathLike[str] | None = None,
    save_baseline: str | PathLike[str] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    executor: Executor | None = None,
    timeout: float = 600.0,
    json: str | PathLike[str] | None = None,
    html: str | PathLike[str] | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Survey:
    """Audit each operation that each library offers, in each dtype.

    A wrong call, an unusable baseline, and a survey that judged nothing raise `UsageError`.

    libraries:
        Import names. By default all that are known, and those not installed are passed over.
    dtypes, operations:
        Limit the survey to these. JAX is surveyed in 16 bits only if `dtypes` names them.
    baseline:
        A file from `save_baseline` or `json`. `Survey.conforms` then says that nothing got worse.
    save_baseline:
        A small file to write, for a later survey to compare with.
    jobs, executor:
        How many processes run at once (one a core, up to 4), or any executor to share out the
        work. The result depends on neither.
    timeout:
        Seconds allowed for importing a library, and for one cell.
    json, html:
        Files to write the report to.
    on_progress:
        Called with the fraction done.
    """
    named = {bindings.name: bindings for bindings in map(_known, _listed("libraries", libraries))}
    chosen = list((named or LIBRARIES).values())
    scope = Scope(
        list(named),
        [operation_named(name).name for name in _listed("operations", operations)],
        [dtype_named(dtype).name for dtype in _listed("dtypes", dtypes)],
        [(x.name, dtype) for x in chosen for dtype in x.on_request if dtypes is None],
    )
    whole_number("seed", seed, least=0)
    positive_number("timeout", timeout)
    if jobs is not None:
        whole_number("jobs", jobs, least=1)
    write = survey_writer(json, html, save_baseline, baseline)
    old = None if baseline is None else baselines.read(Path(baseline))
    if old and not any(map(scope.includes, old.checks)):
        raise UsageError(f"The baseline {baseline} judged nothing that this survey asks for.")
    columns = _plan(chosen, scope, int(seed), timeout)
    if executor is None:
        outcomes = _on_threads(columns, jobs or min(os.cpu_count() or 1, 4), on_progress)
    else:
        outcomes = _on_executor(columns, executor, on_progress)
    result = _assembled(outcomes, int(seed), required=bool(named))
    _require_evidence(result)
    if old:
        new = as_baseline(result)
        failing = [library.name for library in result.libraries if library.fails]
        comparison = compare(str(baseline), old, new, scope, failing)
        result = replace(result, comparison=comparison)
    write(result)
    return result


def _known(library: str | Bindings) -> Bindings:
    if isinstance(library, Bindings):
        return library
    if str(library) not in LIBRARIES:
        raise unknown("library", str(library), LIBRARIES)
    return LIBRARIES[library]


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


def _assembled(outcomes: list[Outcome], seed: int, *, required: bool) -> Survey:
    libraries: dict[str, Library] = {}
    for library, _ in outcomes:
        if library.name not in libraries or library.status != "surveyed":
            libraries[library.name] = replace(library, required=required)
    rows, formats = list(OPERATIONS), list(DTYPES)
    cells = [cell for _, found in outcomes for cell in found]
    cells.sort(key=lambda cell: (rows.index(cell.operation), formats.index(cell.dtype)))
    return Survey(tuple(libraries.values()), tuple(cells), seed)


def _require_evidence(result: Survey) -> None:
    if not result.judged and not any(f.verdict == "fail" for _, f in result.findings):
        reasons = [f"{x.name}: {x.problem}" for x in result.libraries if x.problem]
        reasons += [f"{c.library} {c.operation} {c.dtype}: {c.problem}" for c in result.cells]
        raise UsageError("\n  ".join(["Nothing was judged.", *reasons]))
