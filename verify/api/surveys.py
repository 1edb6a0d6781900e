"""`survey`."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from verify.dtypes import dtype_named
from verify.errors import UsageError, listed, positive_number, unknown, whole_number
from verify.reports.audit import Report
from verify.reports.survey import Survey, as_baseline
from verify.reports.writers import survey_writer
from verify.surveying import baseline as baselines
from verify.surveying.bindings import Bindings
from verify.surveying.comparison import Scope, compare
from verify.surveying.libraries import LIBRARIES
from verify.surveying.rows import ROWS
from verify.surveying.running import run_survey


def survey(
    libraries: Iterable[str | Bindings] | None = None,
    *,
    dtypes: Iterable[Any] | None = None,
    operations: Iterable[str] | None = None,
    baseline: str | PathLike[str] | None = None,
    save_baseline: str | PathLike[str] | None = None,
    resume: str | PathLike[str] | None = None,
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
        Limit the survey to these. An operation includes its variants, such as "gelu_tanh:new".
    baseline:
        A file from `save_baseline` or `json`. `Survey.conforms` then says that nothing got worse.
    save_baseline:
        A small file to write, for a later survey to compare with.
    resume:
        A folder that keeps each finished cell. Those that it already has are not audited again.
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
    named = {bindings.name: bindings for bindings in map(_known, listed("libraries", libraries))}
    chosen = list((named or LIBRARIES).values())
    scope = Scope(
        list(named),
        [_row(str(name), chosen) for name in listed("operations", operations)],
        [dtype_named(dtype).name for dtype in listed("dtypes", dtypes)],
        [(bindings.name, row) for bindings in chosen for row in bindings.withdrawn],
    )
    whole_number("seed", seed, least=0)
    positive_number("timeout", timeout)
    if jobs is not None:
        whole_number("jobs", jobs, least=1)
    write = survey_writer(json, html, save_baseline, baseline)
    old = None if baseline is None else baselines.read(Path(baseline))
    if old and not any(map(scope.includes, old.checks)):
        raise UsageError(f"The baseline {baseline} judged nothing that this survey asks for.")
    result = run_survey(chosen, scope, int(seed), timeout, jobs, executor, resume, on_progress)
    if old:
        new = as_baseline(result)
        failing = [library.name for library in result.libraries if library.fails]
        varying = [(c.library, c.operation, c.dtype) for c in result.cells if c.varies]
        comparison = compare(str(baseline), old, new, scope, failing, varying)
        result = replace(result, comparison=comparison)
    write(result)
    cells = [replace(c, report=c.report and Report(**vars(c.report))) for c in result.cells]
    return Survey(**vars(replace(result, cells=tuple(cells))))


def _row(name: str, chosen: list[Bindings]) -> str:
    rows = dict.fromkeys([*ROWS, *(row for bindings in chosen for row in bindings.calls)])
    if name not in rows:
        raise unknown("operation", name, rows)
    return name


def _known(library: str | Bindings) -> Bindings:
    if isinstance(library, Bindings):
        return library
    if str(library) not in LIBRARIES:
        raise unknown("library", str(library), LIBRARIES)
    return LIBRARIES[library]
