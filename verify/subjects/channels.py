"""The two ways to reach a `Host`: in this process, or in a worker that may crash or hang."""

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from verify.errors import UsageError
from verify.processes.worker import NoAnswer, Worker
from verify.subjects.host import Refusal
from verify.subjects.host.calling import Host, raised
from verify.subjects.host.serving import serve
from verify.system.underflow import callers_underflow

_LONGEST_WAIT = 2e6
"""Seconds. The system's timers overflow soon after."""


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
            with callers_underflow(), _alarm_after(timeout):
                return getattr(self._host, method)(*arguments)
        except Refusal as refusal:
            raise UsageError(str(refusal)) from refusal
        except _Alarm as alarm:
            frames = raised(alarm)["traceback"].splitlines(keepends=True)[:-1]
            raise NoAnswer.after(timeout or 0, "".join(frames)) from None

    def close(self) -> None:
        self._host.release()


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


class InWorker:
    def __init__(self, *arguments: Any, timeout: float, environment: Mapping[str, str]) -> None:
        self._worker = Worker(serve, isolated=True, environment=environment)
        try:
            self.request("load", *arguments, timeout=timeout)
        except BaseException:
            self.close()
            raise

    def request(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        refusal, answer = self._worker.request((method, arguments), timeout)
        if refusal:
            raise UsageError(refusal)
        return answer

    def close(self) -> None:
        self._worker.close()
