"""One column of the matrix: one library in one dtype, audited in a process of its own.

One process serves all the operations, since importing and compiling are most of the cost.
"""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from verify.processes.worker import NoAnswer, Worker
from verify.surveying.bindings import Bindings
from verify.surveying.results import Cell, Library
from verify.surveying.worker import blank_cell, serve

_REPEATABLE = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
"""How a sum is split over threads changes its rounding, and so may the order of a set."""


@dataclass(frozen=True)
class Column:
    """`timeout` is the seconds allowed for the import, or for a cell.

    `finished` has cells of an earlier survey, each with the library as it was then.
    """

    bindings: Bindings
    dtype: str
    operations: tuple[str, ...]
    seed: int
    timeout: float
    finished: Mapping[str, tuple[Library, Cell]] = field(default_factory=dict)


def audit_column(
    column: Column,
    on_cell: Callable[[Library, Cell], None] = lambda *_: None,
    cancel: threading.Event | None = None,
) -> tuple[Library, list[Cell]]:
    """A cell that kills the worker is an error, and a new worker goes on from the next."""
    bindings, dtype = column.bindings, column.dtype
    cells: list[Cell] = []
    while True:
        with Worker(serve, environment=_REPEATABLE, cancel=cancel) as worker:
            try:
                library = worker.request(bindings, column.timeout)
            except NoAnswer as error:
                problem = f"Importing it failed. {_described(error)}"
                return Library(bindings.name, "broken", problem=problem), cells
            if library.status != "surveyed":
                return library, cells
            try:
                for operation in column.operations[len(cells) :]:
                    then, cell = column.finished.get(operation, (None, None))
                    if cell is None or then != library:
                        cell = worker.request((operation, dtype, column.seed), column.timeout)
                    cells.append(cell)
                    on_cell(library, cell)
            except NoAnswer as error:
                problem = _described(error)
                cells.append(
                    blank_cell(bindings, operation, dtype, status="error", problem=problem)
                )
                on_cell(library, cells[-1])
        if len(cells) == len(column.operations):
            return library, cells


def _described(error: NoAnswer) -> str:
    """With what the library printed, but not the stack that `faulthandler` adds."""
    return f"{error} {error.traceback.partition('Stack (most recent call first)')[0]}".strip()
