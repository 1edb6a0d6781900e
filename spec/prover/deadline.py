"""Stops Python code that has used too much processor time, in any thread."""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

SECONDS = 20.0
"""How long one step may take by default."""


class OutOfTime(BaseException):
    """Not an `Exception`, which SymPy catches in many places."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """The time is the processor's, so that a busy machine decides the same steps as an idle one."""
    end, thread = time.process_time() + seconds, ctypes.c_ulong(threading.get_ident())
    done, stopping = threading.Event(), threading.Lock()

    def watch() -> None:
        while not done.wait(max(end - time.process_time(), 0.05)):
            with stopping:
                if time.process_time() > end and not done.is_set():
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(OutOfTime))
                    return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        with stopping:
            done.set()
