"""The two ways to reach a `Host`: in this process, or in a worker that may crash or hang."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from verify.errors import UsageError
from verify.subjects import host
from verify.subjects.host import Refusal
from verify.subjects.host.calling import Host, raised

_BOOTSTRAP = """
import importlib.util, sys
folder, root, descriptor, parent = sys.argv[1:]
sys.path.append(root)
spec = importlib.util.spec_from_file_location("_dlverify_host", folder + "/__init__.py")
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
importlib.import_module(spec.name + ".serving").serve(int(descriptor), int(parent))
"""
_LAST_WORDS = 4000
"""How many bytes of a dead worker's output are kept."""
_LONGEST_WAIT = 2e6
"""Seconds. The system's timers overflow soon after."""


class Lost(Exception):
    """No answer came. `kind` is "crash" or "hang"."""

    def __init__(self, kind: str, message: str, traceback: str) -> None:
        super().__init__(message)
        self.kind, self.traceback = kind, traceback


def _too_long(seconds: float | None) -> str:
    return f"It did not return within {seconds:g} s."


class _Alarm(BaseException):
    """Not an Exception, so that the subject's handlers let it through."""


class InProcess:
    def __init__(self, *arguments: Any) -> None:
        try:
            self._host = Host(*arguments)
        except Refusal as refusal:
            raise UsageError(str(refusal)) from refusal

    def request(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        try:
            with _alarm_after(timeout):
                return getattr(self._host, method)(*arguments)
        except Refusal as refusal:
            raise UsageError(str(refusal)) from refusal
        except _Alarm as alarm:
            frames = raised(alarm)["traceback"].splitlines(keepends=True)[:-1]
            raise Lost("hang", _too_long(timeout), "".join(frames)) from None

    def close(self) -> None:
        pass


@contextmanager
def _alarm_after(seconds: float | None) -> Iterator[None]:
    """Signals reach only the main thread. An alarm that someone else has set is put back."""
    in_main = threading.current_thread() is threading.main_thread()
    if seconds is None or not in_main:
        yield
        return

    def ring(*_: object) -> None:
        raise _Alarm

    previous = signal.signal(signal.SIGALRM, ring)
    pending = signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_WAIT))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *pending)
        signal.signal(signal.SIGALRM, previous)


class Worker:
    """Its output goes to a file, so it cannot garble a report. It leads its own process group."""

    def __init__(self, *arguments: Any, timeout: float) -> None:
        folder = Path(host.__file__).parent
        self._connection, theirs = multiprocessing.Pipe()
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        places = (folder, folder.parents[2], theirs.fileno(), os.getpid())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-B", "-u", "-c", _BOOTSTRAP, *map(str, places)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            self.request("load", *arguments, timeout=timeout)
        except BaseException:
            self.close()
            raise

    def request(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        self._output.truncate(0)
        try:
            self._connection.send((method, arguments))
            if not self._connection.poll(timeout and min(timeout, _LONGEST_WAIT)):
                raise self._silence(timeout)
            refusal, answer = self._connection.recv()
        except (EOFError, OSError):
            raise self._silence(None) from None
        if refusal:
            raise UsageError(refusal)
        return answer

    def _silence(self, timeout: float | None) -> Lost:
        hangs = timeout is not None and self._process.poll() is None
        if hangs:
            self._process.send_signal(signal.SIGUSR1)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._kill()
        self._output.seek(max(0, os.fstat(self._output.fileno()).st_size - _LAST_WORDS))
        lines = self._output.read().decode(errors="replace").splitlines(keepends=True)
        ours = (str(Path(host.__file__).parent), '"<string>"')
        output = "".join(line for line in lines if not any(place in line for place in ours))
        output = output.partition("\nExtension modules:")[0]
        if hangs:
            return Lost("hang", _too_long(timeout), output)
        code = self._process.returncode
        if code >= 0:
            return Lost("crash", f"The process exited with status {code}.", output)
        cause = f"{signal.Signals(-code).name} ({signal.strsignal(-code)})"
        return Lost("crash", f"The process was killed by {cause}.", output)

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self) -> None:
        self._kill()
        self._connection.close()
        self._output.close()
