"""A comparison of two named functions, in a worker whose crash or hang becomes a finding."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from multiprocessing.connection import Connection
from typing import Any, cast

from verify.comparing.comparison import Comparison, Example, Names, Settings
from verify.comparing.runners.base import Pair
from verify.errors import UsageError
from verify.findings import AuditResult
from verify.processes.worker import NoAnswer, Worker
from verify.subjects.host import Refusal
from verify.subjects.host.loading import load, split
from verify.system import ROOT
from verify.system.underflow import with_gradual_underflow

_SLOWEST_STEP = 1800
"""Seconds for anything but a run of the kernel, such as building an extension on import."""


@dataclass(frozen=True)
class Request:
    """`pair` and `inputs` are targets. `fatal` has the runs of the kernel that ended a worker.

    A `job` makes its own comparisons instead, given the watch and a function for progress.
    """

    pair: Pair
    inputs: str | None
    settings: Settings
    fatal: tuple[tuple[int, str, str, str], ...] = ()
    job: Callable[..., AuditResult] | None = None


def compare_in_worker(
    request: Request, timeout: float, on_progress: Callable[[float], None]
) -> AuditResult:
    """After a crash a new worker makes the same search, and reports that run without making it."""
    while True:
        with Worker(serve) as worker:
            kind = "start"
            content: Any = request
            try:
                while kind not in ("result", "error"):
                    wait = timeout if kind == "kernel" else _SLOWEST_STEP
                    kind, content = worker.request(content if kind == "start" else None, wait)
                    if kind == "progress":
                        on_progress(content)
            except NoAnswer as error:
                if kind != "kernel":
                    raise UsageError(
                        "The worker failed outside the kernel: on loading, or in the plain"
                        f" function. {error}\n{error.traceback}"
                    ) from None
                lost: Any = content, error.kind, str(error), _users_part(error.traceback)
                request = replace(request, fatal=(*request.fatal, lost))
                continue
        if kind == "error":
            raise content
        return cast(AuditResult, content)


def _users_part(stack: str) -> str:
    return "".join(line for line in stack.splitlines(True) if str(ROOT / "verify") not in line)


@with_gradual_underflow
def serve(connection: Connection) -> None:
    request, runs = connection.recv(), count()
    fatal = {number: lost for number, *lost in request.fatal}

    def tell(kind: str, content: Any = None) -> None:
        connection.send((kind, content))
        connection.recv()

    @contextmanager
    def watch() -> Iterator[None]:
        if (number := next(runs)) in fatal:
            raise NoAnswer(*fatal[number])
        tell("kernel", number)
        try:
            yield
        finally:
            tell("returned")

    # The user's files may have these names, and nothing from here on imports ours.
    for name in [name for name in sys.modules if name.split(".")[0] in ("spec", "reference")]:
        del sys.modules[name]
    try:
        if request.job:
            return tell("result", request.job(watch, lambda done: tell("progress", done)))
        pair, names, examples = _loaded(request)
        settings = replace(
            request.settings, time_limit=request.settings.time_limit * (1 + len(fatal))
        )
        comparison = Comparison(pair, names, settings, watch, lambda done: tell("progress", done))
        tell("result", comparison.run(examples))
    except (UsageError, Refusal) as error:
        tell("error", UsageError(str(error)))
    except Exception:
        tell("error", RuntimeError(traceback.format_exc()))


def _loaded(request: Request) -> tuple[Pair, Names, list[Example]]:
    targets = request.pair[:2]
    functions, home = [load(target) for target in targets], split(targets[1])[0]
    try:
        make = load(request.inputs or f"{home}:get_inputs")
    except Refusal as refusal:
        hint = "" if request.inputs else " Name a function that makes the arguments with --inputs."
        raise UsageError(f"{refusal}{hint}") from None
    maker = f"{home}:get_init_inputs"
    try:
        initial = load(maker)
    except Refusal:
        maker, initial = "", list
    names = Names(*targets, targets[0], maker if inspect.isclass(functions[0]) else None)
    kernel, plain = (
        _made(f"Building {target}", lambda f=f: f(*initial())) if inspect.isclass(f) else f  # type: ignore[misc]
        for target, f in zip(targets, functions, strict=True)
    )
    examples = _made(make.__name__, lambda: _examples(make()))
    return request.pair._replace(kernel=kernel, plain=plain), names, examples


def _made(what: str, make: Callable[[], Any]) -> Any:
    """Always from the same seed, so that two modules get equal parameters."""
    sys.modules["numpy"].random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    try:
        return make()
    except Exception as error:
        raise UsageError(f"{what} raised {type(error).__name__}: {error}") from error


def _examples(returned: Any) -> list[Example]:
    """A generator gives several. A dictionary holds keywords."""
    examples = list(returned) if inspect.isgenerator(returned) else [returned]
    return [
        ((), x)
        if isinstance(x, Mapping)
        else (tuple(x) if isinstance(x, list | tuple) else (x,), {})
        for x in examples
    ]
