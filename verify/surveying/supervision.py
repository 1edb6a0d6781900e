"""Runs one library in one dtype in a process of its own, and outlives whatever happens to it.

One process serves all the operations, since importing and compiling are most of the cost.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verify.surveying.bindings import Bindings
from verify.surveying.results import Cell, Library
from verify.surveying.worker import blank_cell

_BOOTSTRAP = """
import sys
sys.path.append(sys.argv[1])
from verify.surveying.worker import serve
serve(int(sys.argv[2]))
"""
_LAST_WORDS = 600
"""How many bytes of a dead worker's output are kept."""


@dataclass(frozen=True)
class Task:
    """One column of the matrix. `timeout` is the seconds allowed for the import, or for a cell."""

    bindings: Bindings
    dtype: str
    operations: tuple[str, ...]
    seed: int
    timeout: float


class _Lost(Exception):
    """The worker died or fell silent."""


def carry_out(
    task: Task, on_cell: Callable[[], None] = lambda: None, stop: threading.Event | None = None
) -> tuple[Library, list[Cell]]:
    """A cell that kills the worker is an error, and a new worker goes on from the next."""
    cells: list[Cell] = []
    while True:
        library = None
        try:
            with _worker(task, task.operations[len(cells) :], stop) as receive:
                library = receive()
                while library.status == "surveyed" and len(cells) < len(task.operations):
                    cells.append(receive())
                    on_cell()
                return library, cells
        except _Lost as lost:
            if library is None:
                problem = f"While it was being imported, the process {lost}"
                return Library(task.bindings.name, "broken", problem=problem), cells
            place = (task.bindings, task.operations[len(cells)], task.dtype)
            cells.append(blank_cell(*place, status="error", problem=f"The process {lost}"))
            on_cell()
            if len(cells) == len(task.operations):
                return library, cells


@contextmanager
def _worker(
    task: Task, operations: tuple[str, ...], stop: threading.Event | None
) -> Iterator[Callable[[], Any]]:
    """Yields a function that waits for the worker's next message."""
    ours, theirs = multiprocessing.Pipe()
    places = (str(Path(__file__).parents[2]), str(theirs.fileno()))
    with ours, tempfile.TemporaryFile("a+b") as output:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _BOOTSTRAP, *places],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                # How a sum is split over threads changes its rounding, and so the findings.
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )

        def receive() -> Any:
            deadline = time.monotonic() + task.timeout
            output.truncate(0)
            with suppress(EOFError, OSError):
                while not (stop and stop.is_set()) and not ours.poll(0.1):
                    if time.monotonic() > deadline:
                        raise _Lost(f"did not finish within {task.timeout:g} s.")
                if stop and stop.is_set():
                    raise CancelledError
                return ours.recv()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            output.seek(0)
            said = output.read(_LAST_WORDS).decode(errors="replace")
            said = said.partition("\nExtension modules:")[0].partition("\nStack (most")[0]
            raise _Lost(f"{_fate(process.returncode)} {said}".strip())

        try:
            with suppress(OSError):  # a worker that is already dead is met by `receive`
                ours.send((task.bindings, operations, task.dtype, task.seed))
            yield receive
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _fate(code: int | None) -> str:
    if code is None:
        return "closed its connection."
    if code >= 0:
        return f"exited with status {code}."
    return f"was killed by signal {-code} ({signal.strsignal(-code)})."
