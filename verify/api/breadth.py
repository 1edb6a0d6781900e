"""`breadth`."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from fnmatch import fnmatchcase
from importlib import metadata
from os import PathLike
from typing import Any

from verify.dtypes import dtype_named
from verify.errors import UsageError, listed, positive_number, unknown, whole_number
from verify.reports.breadth import Breadth, as_json
from verify.surveying.breadth import GROUPS
from verify.surveying.breadth.results import BreadthResult, Entry
from verify.surveying.breadth.running import explained, offered, run_entries
from verify.system.files import json_bytes, writer


def breadth(
    groups: Iterable[str] | None = None,
    *,
    entries: Iterable[str] | None = None,
    dtypes: Iterable[Any] | None = None,
    samples: int = 4,
    seed: int = 0,
    jobs: int = 1,
    executor: Executor | None = None,
    resume: str | PathLike[str] | None = None,
    timeout: float = 600.0,
    json: str | PathLike[str] | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Breadth:
    """Run `compare` over PyTorch's operators and fused kernels, `torch.compile` and `jax.jit`.

    A wrong call, and a run that judged nothing, raise `UsageError`.

    groups:
        Some of "opinfo", "fused", "compile" and "jit". By default all whose packages are installed.
    entries, dtypes:
        Limit the run to these. The name of an entry may have `*` in it.
    samples:
        The most calls of an entry that are judged. In "fused" the search makes the calls.
    jobs, executor:
        How many processes run at once, or any executor to share out the work.
    resume:
        A folder that keeps finished entries, which are then not judged again.
    timeout:
        Seconds allowed for one entry in one dtype.
    json:
        A file to write the report to.
    on_progress:
        Called with the fraction done.
    """
    named, patterns = [*map(str, listed("groups", groups))], [*map(str, listed("entries", entries))]
    formats = [dtype_named(dtype).name for dtype in listed("dtypes", dtypes)]
    for group in named:
        if group not in GROUPS:
            raise unknown("group", group, GROUPS)
    whole_number("samples", samples, least=1)
    whole_number("seed", seed, least=0)
    whole_number("jobs", jobs, least=1)
    positive_number("timeout", timeout)
    write = writer({"the JSON report": (json, lambda result: json_bytes(as_json(result)))})
    offers = offered(named or GROUPS, timeout)
    missing = {group: offer for group, offer in offers.items() if isinstance(offer, str)}
    if missing and (named or missing == offers):
        raise UsageError(" ".join(f"The group {g} needs {name}." for g, name in missing.items()))
    every = [
        Entry(group, name, dtype, int(samples), int(seed))
        for group, offer in offers.items()
        if not isinstance(offer, str)
        for name, dtype in offer
    ]
    chosen = [
        entry for entry in _matching(every, patterns) if entry.dtype in formats or not formats
    ]
    if not chosen:
        raise UsageError("Nothing would be judged: no entry of that name has that dtype.")
    outcomes = run_entries(chosen, timeout, jobs, executor, resume, on_progress)
    versions = {name: metadata.version(name) for name in {GROUPS[e.group].library for e in chosen}}
    known = (explained(x, versions[GROUPS[x.entry.group].library]) for x in outcomes)
    result = BreadthResult(tuple(known), dict(sorted(versions.items())), missing)
    if not any(outcome.judged for outcome in outcomes):
        reasons = (f"{x.entry.name} {x.entry.dtype}: {x.problem}" for x in outcomes)
        raise UsageError("\n  ".join(["Nothing was judged.", *reasons]))
    write(result)
    return Breadth(**vars(result))


def _matching(entries: list[Entry], patterns: list[str]) -> list[Entry]:
    names = dict.fromkeys(entry.name for entry in entries)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            error = str(unknown("entry", pattern, names))
            raise UsageError(error.removesuffix(" `dlverify list` shows them all."))
    return [e for e in entries if any(fnmatchcase(e.name, p) for p in patterns or ["*"])]
