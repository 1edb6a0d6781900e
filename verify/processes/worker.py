"""A process that answers one request at a time, and whose crash or hang the caller outlives."""

import inspect
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from verify.processes import child
from verify.system import ROOT

SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""Defaults for a worker's environment. JAX would take 75% of a GPU's memory in each process."""
_OUTPUT_KEPT = 4000
"""How many of the last bytes of a dead worker's output are kept."""
_POLL_SECONDS = 0.1


class NoAnswer(Exception):
    """`kind` is "crash" or "hang". `traceback` says where the code was, if that is known."""

    def __init__(self, kind: str, message: str, traceback: str) -> None:
        super().__init__(message)
        self.kind, self.traceback = kind, traceback

    @classmethod
    def after(cls, seconds: float, traceback: str) -> Self:
        return cls("hang", f"It did not return within {seconds:g} s.", traceback)


class Worker:
    """Runs `serve(connection)`, which sends one answer for each request that it receives.

    The worker's output goes to a file, so it cannot garble a report. It leads a process group,
    which is killed when the worker is closed or this process dies.

    isolated:
        Loads the package of `serve` by its path, so that `verify` itself is never imported.
    environment:
        Variables to add to this process's own.
    cancel:
        Once another thread sets it, waiting for an answer raises `CancelledError`.
    """

    def __init__(
        self,
        serve: Callable[[Connection], None],
        *,
        isolated: bool = False,
        environment: Mapping[str, str] | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        self._folder = Path(inspect.getfile(serve)).parent
        self._cancel = cancel or threading.Event()
        self._connection, theirs = multiprocessing.Pipe()
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        entry = (serve.__module__, serve.__name__, self._folder / "__init__.py" if isolated else "")
        with theirs:
            arguments = map(str, (theirs.fileno(), os.getpid(), ROOT, *entry))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-B", "-u", child.__file__, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={**SHARED_GPU, **os.environ, **(environment or {})},
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def request(self, message: Any, timeout: float | None = None) -> Any:
        """The answer. After `NoAnswer` the worker is dead."""
        self._output.truncate(self._output.seek(0))  # the worker shares this position
        seconds = timeout or math.inf
        deadline = time.monotonic() + seconds
        try:
            self._connection.send(message)
            while not self._cancel.is_set():
                if self._connection.poll(min(seconds, _POLL_SECONDS)):
                    return self._connection.recv()
                if self._process.poll() is not None and not self._connection.poll():
                    raise self._crash()  # a process that it forked holds the connection open
                if time.monotonic() > deadline:
                    self._process.send_signal(signal.SIGUSR1)
                    raise NoAnswer.after(seconds, self._final_output())
        except (EOFError, OSError):
            raise self._crash() from None
        raise CancelledError

    def close(self) -> None:
        self._kill()
        self._connection.close()
        self._output.close()

    def _crash(self) -> NoAnswer:
        output, code = self._final_output(), self._process.returncode
        if code >= 0:
            return NoAnswer("crash", f"The process exited with status {code}.", output)
        name = next((s.name for s in signal.Signals if s == -code), f"signal {-code}")
        cause = f"{name} ({signal.strsignal(-code)})"
        return NoAnswer("crash", f"The process was killed by {cause}.", output)

    def _final_output(self) -> str:
        """Gives the worker a moment to die, and returns what it printed, less our own frames."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._kill()
        self._output.seek(max(0, os.fstat(self._output.fileno()).st_size - _OUTPUT_KEPT))
        lines = self._output.read().decode(errors="replace").splitlines(keepends=True)
        ours = (str(self._folder), child.__file__)
        output = "".join(line for line in lines if not any(place in line for place in ours))
        return output.partition("\nExtension modules:")[0]

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
