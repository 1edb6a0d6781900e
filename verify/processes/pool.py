"""Spreading tasks over processes."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import wait
from typing import Any

Map = Callable[..., Iterator[Any]]

_GRACE_SECONDS = 1.0


@contextmanager
def mapper(jobs: int) -> Iterator[Map]:
    """An ordered `map` that runs on `jobs` processes, or in this one if `jobs` is 1."""
    if jobs <= 1:
        yield map
        return
    with process_pool(jobs) as pool:
        yield pool.map


@contextmanager
def process_pool(jobs: int, on_stop: Callable[[], None] | None = None) -> Iterator[Executor]:
    """Its processes end at once on an exception, on Ctrl-C, or if this process dies.

    Each calls `on_stop` first, to end what it has started itself.
    """
    # BLAS threads in every process would only fight over the same cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, context, _prepare, (on_stop,)) as pool:
        try:
            yield pool
        except BaseException:
            processes = set(multiprocessing.active_children()) - others
            for process in processes:
                process.terminate()
            for process in processes:
                if not wait([process.sentinel], _GRACE_SECONDS):
                    process.kill()
            raise


def _prepare(on_stop: Callable[[], None] | None) -> None:
    def stop(*_: object) -> None:
        try:
            if on_stop:
                on_stop()
        finally:
            os._exit(1)

    def stop_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            stop()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if on_stop:
        signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=stop_with_parent, daemon=True).start()
