"""The process that imports one library and audits it. It is asked for one cell at a time."""

import sys
from dataclasses import replace
from importlib import metadata
from multiprocessing.connection import Connection

from verify.auditing.audits import NothingJudged, run_audit
from verify.dtypes import DTYPES
from verify.errors import UsageError
from verify.subjects.subject import Target
from verify.surveying.bindings import Bindings
from verify.surveying.fairness import preconditions_for, restricted
from verify.surveying.results import Cell, Library
from verify.surveying.rows import operation_of
from verify.system.underflow import with_gradual_underflow


def serve(connection: Connection) -> None:
    bindings = connection.recv()
    connection.send(_imported(bindings))
    while True:
        connection.send(_audited(bindings, *connection.recv()))


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _imported(bindings: Bindings) -> Library:
    try:
        exec(bindings.imports, {})
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == bindings.name:
            return Library(bindings.name, "missing", problem="It is not installed.")
        return Library(bindings.name, "broken", problem=f"Importing it raised {_described(error)}")
    return Library(bindings.name, "surveyed", _version(bindings.name))


def _version(name: str) -> str | None:
    try:
        return str(getattr(sys.modules.get(name), "__version__", None) or metadata.version(name))
    except metadata.PackageNotFoundError:
        return None


def blank_cell(
    bindings: Bindings, operation: str, dtype: str, status: str, problem: str | None = None
) -> Cell:
    call = bindings.call(operation)
    source = f"{call.helper.strip()}\n{call.expression}".strip()
    place = (bindings.name, operation, dtype)
    return Cell(*place, source, status, None, problem, call.trade_off, call.varies)


@with_gradual_underflow
def _audited(bindings: Bindings, operation: str, dtype: str, seed: int) -> Cell:
    cell = blank_cell(bindings, operation, dtype, status="error")
    call, defined = bindings.call(operation), operation_of(operation)
    if dtype in call.refuses:
        return replace(cell, status="unsupported", problem=f"It does not take {dtype}.")
    try:
        function = bindings.function(operation)
    except ModuleNotFoundError as error:  # this part of the library has an optional dependency
        return replace(cell, status="unsupported", problem=f"It needs {error.name}.")
    preconditions = preconditions_for(defined, call.preconditions)
    try:
        report = run_audit(
            restricted(defined, DTYPES[dtype], preconditions),
            Target(function, framework=bindings.framework, overwrites=call.overwrites),
            call.contract,
            dtypes=[dtype],
            checks=call.checks,
            seed=seed,
        )
    except NothingJudged as error:
        refusals = [s for s in error.report.sections if s.status == "unsupported"]
        if refusals:
            return replace(cell, status="unsupported", problem=" ".join(refusals[0].notes))
        return replace(cell, problem=str(error))
    except UsageError as error:
        return replace(cell, problem=str(error))
    except Exception as error:
        return replace(cell, problem=_described(error))
    checked = {section.check for section in report.sections}
    excluded = (*report.excluded, *(x.excluded for x in preconditions if checked & {*x.checks}))
    sections = tuple(
        replace(section, findings=tuple(replace(f, operation=operation) for f in section.findings))
        for section in report.sections
    )
    # The notes advise on options of `audit`, which a survey does not have.
    report = replace(report, operation=operation, sections=sections, excluded=excluded, notes=())
    return replace(cell, status=report.verdict, report=report)
