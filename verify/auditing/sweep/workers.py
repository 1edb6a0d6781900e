"""Sweeping spans in other threads, processes or machines."""

import os
import threading
import uuid
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, cast

import cloudpickle

from verify.auditing.sweep.screen import Question
from verify.auditing.sweep.spans import Span
from verify.auditing.sweep.tally import Tally, tally_of
from verify.errors import UsageError
from verify.processes.pool import process_pool
from verify.processes.worker import SHARED_GPU
from verify.subjects.subject import Subject, Target
from verify.system.underflow import with_gradual_underflow

_WORTH_A_POOL = 2**24
"""Fewer inputs are done before processes could start."""
_IDLE_SECONDS = 3.0
_BY_NAME = 'Name the subject as "file.py:function"'

Task = tuple[Span, float]


def tallies(
    subject: Subject, question: Question, tasks: list[Task], jobs: int, executor: Executor | None
) -> Generator[Tally, None, None]:
    """The tally of each task, in order. Closing the generator abandons the rest."""
    if executor is None and (jobs == 1 or sum(len(span) for span, _ in tasks) < _WORTH_A_POOL):
        yield from (tally_of(subject, question, *task) for task in tasks)
        return
    target = replace(subject.target, framework=subject.framework)
    if isinstance(target.function, str):
        subject.close()  # frees a framework's memory; the next call starts it again
    payload = _Payload(_Work(uuid.uuid4().hex, target, question))
    try:
        # Subjects that run in threads would leave each other's warning filters behind.
        with warnings.catch_warnings():
            if executor is None:
                with process_pool(min(jobs, len(tasks)), on_stop=_close_subjects) as pool:
                    for future in [pool.submit(_sweep, payload, *task) for task in tasks]:
                        yield future.result()
            else:
                yield from _on(executor, payload, tasks)
    except BrokenExecutor as error:
        raise UsageError(
            f"A process of the sweep died. {_BY_NAME} to have a crash located. A script that"
            ' starts processes needs `if __name__ == "__main__":`.'
        ) from error


def _on(executor: Executor, payload: "_Payload", tasks: list[Task]) -> Iterator[Tally]:
    futures: list[Future[Tally]] = []
    try:
        futures.extend(executor.submit(_sweep, payload, *task) for task in tasks)
        yield from (future.result() for future in futures)
    finally:
        for future in futures:
            future.cancel()
        for subject, (token, _) in list(_idle.items()):
            if token == payload.open().token:
                _close_idle(subject)


@dataclass(frozen=True)
class _Work:
    token: str
    target: Target
    question: Question


class _Payload:
    """Carries lambdas past the standard pickle. Within a process, nothing is pickled."""

    def __init__(self, work: _Work) -> None:
        self._work: _Work | None = work
        self._packed = b""

    def __getstate__(self) -> dict[str, Any]:
        try:
            self._packed = self._packed or cloudpickle.dumps(self._work)
        except Exception as error:
            raise UsageError(
                f"The subject cannot be sent to another process: {error}. {_BY_NAME}, or use"
                " jobs=1 or a thread pool."
            ) from error
        return {"_work": None, "_packed": self._packed}

    def open(self) -> _Work:
        return self._work or _unpacked(self._packed)


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> _Work:
    """This runs only in other processes, and before the subject's framework is loaded."""
    os.environ.update(SHARED_GPU | dict(os.environ))
    return cast(_Work, cloudpickle.loads(packed))


@with_gradual_underflow
def _sweep(payload: _Payload, span: Span, largest: float) -> Tally:
    work = payload.open()
    with _borrowed(work) as subject:
        return tally_of(subject, work.question, span, largest)


# Loading a framework takes longer than a span, so a subject outlives its task. An executor has no
# call for "the work is over", so the subject is closed once it has been idle for a while.
_lock = threading.RLock()
_idle: dict[Subject, tuple[str, threading.Timer]] = {}
_busy: set[Subject] = set()


@contextmanager
def _borrowed(work: _Work) -> Iterator[Subject]:
    with _lock:
        subject = next((s for s, (token, _) in _idle.items() if token == work.token), None)
        if subject:
            _idle.pop(subject)[1].cancel()
    subject = subject or Subject(work.target, work.question.operation, None)
    _busy.add(subject)
    try:
        yield subject
    except BaseException:
        subject.close()
        raise
    finally:
        _busy.discard(subject)
    timer = threading.Timer(_IDLE_SECONDS, _close_idle, [subject])
    timer.daemon = True
    with _lock:
        _idle[subject] = work.token, timer
    timer.start()


def _close_idle(subject: Subject) -> None:
    with _lock:
        entry = _idle.pop(subject, None)
    if entry:
        entry[1].cancel()
        subject.close()


def _close_subjects() -> None:
    for subject in [*_idle, *_busy]:
        subject.close()
