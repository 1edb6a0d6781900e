"""Spreading tasks over processes."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

Map = Callable[..., Iterator[Any]]


@contextmanager
def mapper(jobs: int) -> Iterator[Map]:
    """An ordered `map` that runs on `jobs` processes, or in this one if `jobs` is 1."""
    if jobs <= 1:
        yield map
        return
    # BLAS threads in every process would only fight over the same cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    ignore_ctrl_c = (signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(jobs, context, signal.signal, ignore_ctrl_c) as pool:
        try:
            yield pool.map
        except BaseException:
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()
            raise
