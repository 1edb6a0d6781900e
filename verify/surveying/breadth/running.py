"""Shares out the entries in batches, each to a process that may crash."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from verify.errors import UsageError
from verify.processes.worker import NoAnswer, Worker
from verify.surveying.breadth import GROUPS
from verify.surveying.breadth.cases import serve
from verify.surveying.breadth.results import Entry, Failure, Outcome
from verify.surveying.defects import defects_of
from verify.surveying.journal import Journal
from verify.system.paths import FilePath

_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
"""How a sum is split over threads changes its rounding. Each worker keeps to one core."""


def offered(groups: Iterable[str], timeout: float) -> dict[str, list[tuple[str, str]] | str]:
    """For each group, its names with their dtypes, or else the package that it lacks."""
    with Worker(serve, environment=_ENVIRONMENT) as worker:
        try:
            return {group: worker.request(group, timeout) for group in groups}
        except NoAnswer as error:
            raise UsageError(f"Listing the entries failed. {error}\n{error.traceback}") from error


def judge_batch(
    entries: Sequence[Entry],
    timeout: float,
    on_outcome: Callable[[Outcome], None] = lambda _: None,
    cancel: threading.Event | None = None,
) -> list[Outcome]:
    """An entry that kills the worker is an error, and a new worker goes on from the next."""
    outcomes: list[Outcome] = []
    while len(outcomes) < len(entries):
        with Worker(serve, environment=_ENVIRONMENT, cancel=cancel) as worker:
            try:
                for entry in entries[len(outcomes) :]:
                    outcomes.append(worker.request(entry, timeout))
                    on_outcome(outcomes[-1])
            except NoAnswer as error:
                outcomes.append(Outcome(entry, "error", problem=str(error)))
                on_outcome(outcomes[-1])
    return outcomes


def _batches(entries: Sequence[Entry]) -> Iterable[list[Entry]]:
    for name, group in GROUPS.items():
        own = [entry for entry in entries if entry.group == name]
        yield from (own[n : n + group.batch] for n in range(0, len(own), group.batch))


def run_entries(
    entries: Sequence[Entry],
    timeout: float,
    jobs: int,
    executor: Executor | None,
    resume: FilePath | None,
    on_progress: Callable[[float], None],
) -> list[Outcome]:
    journal = None if resume is None else Journal(resume, (Entry, Failure, Outcome))
    done = {e: found for e in entries if journal and (found := journal.get(vars(e)))}
    lock, cancel = threading.Lock(), threading.Event()

    def record(outcome: Outcome) -> None:
        """An error is not kept, since a timeout or a lack of memory may not recur."""
        with lock:
            if outcome.entry not in done:
                done[outcome.entry] = outcome
                if journal and outcome.status != "error":
                    journal.put(vars(outcome.entry), outcome)
                on_progress(len(done) / len(entries))

    # An executor's workers may be on other machines, and report only when a batch is done.
    task = judge_batch if executor else partial(judge_batch, on_outcome=record, cancel=cancel)
    with nullcontext(executor) if executor else ThreadPoolExecutor(jobs) as pool:
        batches = _batches([entry for entry in entries if entry not in done])
        futures = [pool.submit(task, batch, timeout) for batch in batches]
        try:
            for future in as_completed(futures):
                for outcome in future.result():
                    record(outcome)
        finally:
            cancel.set()
            for future in futures:
                if not future.done():
                    future.cancel()
    return [done[entry] for entry in entries]


def explained(outcome: Outcome, version: str) -> Outcome:
    entry = outcome.entry
    known = defects_of(GROUPS[entry.group].library, version)

    def with_cause(failure: Failure) -> Failure:
        place = f"{entry.group} {entry.name} {entry.dtype} {failure.check} {failure.kind}"
        causes = (x.name for x in known if any(fnmatchcase(place, p) for p in x.entries))
        return replace(failure, defect=next(causes, None))

    return replace(outcome, failures=tuple(map(with_cause, outcome.failures)))
