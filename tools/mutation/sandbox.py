"""Runs tasks in forked processes, each on a temporary copy of the project."""

import compileall
import contextlib
import gc
import importlib
import multiprocessing
import os
import py_compile
import resource
import shutil
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_COPIED = ("benchmarks", "docs", "examples", "reference", "spec", "tests", "tools", "verify")
_LIBRARIES = (
    "autograd.numpy",
    "flint",
    "hypothesis.extra.numpy",
    "jax",
    "ml_dtypes",
    "networkx",
    "optax",
    "pytest",
    "scipy.optimize",
    "scipy.stats",
    "sklearn.decomposition",
    "sklearn.linear_model",
    "sympy",
    "torch",
)
_MEMORY = 4 * 2**30
"""In bytes, beyond what the libraries have taken."""
_WALL_SECONDS = 3600
"""Ends a task that waits forever. One that computes forever is ended sooner, by its CPU time."""


@contextlib.contextmanager
def copies(root: Path, count: int) -> Iterator[list[Path]]:
    with tempfile.TemporaryDirectory(prefix="dlverify-mutation-") as folder:
        first, *others = trees = [Path(folder, str(n)).resolve() for n in range(count)]
        for name in _COPIED:
            shutil.copytree(root / name, first / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("README.md", "pyproject.toml"):
            shutil.copy(root / name, first)
        # A timestamp cannot tell a mutant from a source of the same size and second.
        by_hash = py_compile.PycInvalidationMode.CHECKED_HASH
        compileall.compile_dir(first, quiet=2, invalidation_mode=by_hash)
        for tree in others:
            shutil.copytree(first, tree)
        if (root.parent / "shared").is_dir():
            Path(folder, "shared").symlink_to(root.parent / "shared")
        yield trees


def preload() -> None:
    """Imports the slow libraries once, for every fork. The project itself is never imported."""
    os.environ.update(OMP_NUM_THREADS="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    for name in _LIBRARIES:
        with contextlib.suppress(ImportError), warnings.catch_warnings(action="ignore"):
            importlib.import_module(name)
    gc.freeze()


def each(
    task: Callable[[T], Any], arguments: Iterable[T], trees: list[Path]
) -> Iterator[tuple[T, Any]]:
    """Each argument with the task's result, as it ends. The result is None if the process died."""
    context = multiprocessing.get_context("fork")
    waiting, free = list(arguments)[::-1], list(trees)
    running: dict[Any, tuple[T, Path, Any]] = {}
    try:
        while waiting or running:
            while waiting and free:
                argument, tree = waiting.pop(), free.pop()
                reader, writer = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(task, argument, tree, writer))
                process.start()
                writer.close()
                running[reader] = argument, tree, process
            for ready in running.keys() & wait(running):
                result = None
                with contextlib.suppress(EOFError), ready:
                    result = ready.recv()
                argument, tree, process = running.pop(ready)
                _end(process)
                _restore(tree)
                free.append(tree)
                yield argument, result
    finally:
        for _, _, process in running.values():
            _end(process)


def replace_file(path: str, text: str) -> None:
    """For a task: changes a file of its copy until the task ends."""
    os.rename(path, f"{path}.original")
    Path(path).write_text(text, encoding="utf-8")


def _restore(tree: Path) -> None:
    for original in tree.rglob("*.py.original"):
        original.replace(original.with_suffix(""))


def _work(task: Callable[[T], Any], argument: T, tree: Path, results: Connection) -> None:
    os.setpgrp()
    os.chdir(tree)
    sys.path.insert(0, str(tree))
    os.environ["PYTHONPATH"] = str(tree)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with contextlib.suppress(FileNotFoundError):  # only Linux enforces the limit
        pages = int(Path("/proc/self/statm").read_text().split()[5])
        limit = pages * resource.getpagesize() + _MEMORY
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(_WALL_SECONDS)
    results.send(task(argument))


def _end(process: Any) -> None:
    """With whatever it started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()
