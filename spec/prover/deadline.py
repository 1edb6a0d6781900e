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

    class Stop(BaseException):
        """This limit's own, so that it passes through the limits inside it."""

    def watch() -> None:
        pause = seconds
        while not done.wait(min(pause, threading.TIMEOUT_MAX)):
            with stopping:
                pause = end - time.process_time()
                if pause < 0 and not done.is_set():
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Stop))
            pause = max(pause, 0.05) if pause >= 0 else 1  # again, if the code caught it

    try:
        try:
            threading.Thread(target=watch, daemon=True).start()
            yield
        finally:
            with stopping:
                done.set()
    except Stop:
        done.set()
        raise OutOfTime from None
