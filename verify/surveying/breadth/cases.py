"""Judges the cases of one entry."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from verify.comparing.comparison import Comparison, Names, Settings
from verify.comparing.contract import Contract
from verify.comparing.results import Mismatch
from verify.comparing.runners.base import Pair
from verify.errors import UsageError
from verify.findings import AuditResult, worst_of
from verify.surveying.breadth.results import Entry, Failure, Outcome
from verify.system.underflow import with_gradual_underflow


@dataclass(frozen=True)
class Case:
    """The arguments of one comparison. `label` tells it from the entry's others."""

    kernel: Callable[..., Any]
    plain: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    search: bool = False
    contract: Contract = field(default_factory=Contract)
    label: str = "the example"

    def compared(self, name: str, seed: int) -> AuditResult:
        settings = Settings(self.contract, search=self.search, seed=seed)
        names = Names(name, name, self.kernel)
        pair = Pair(self.kernel, self.plain, is_alone=self.kernel is self.plain)
        return Comparison(pair, names, settings).run([(self.args, self.kwargs)])


def serve(connection: Connection) -> None:
    """Answers the name of a group with its entries, and an entry with its outcome."""
    while True:
        request = connection.recv()
        connection.send(entries_of(request) if isinstance(request, str) else judged(request))


def _group(name: str) -> Any:
    return import_module(f"{__package__}.{name}")


def entries_of(group: str) -> list[tuple[str, str]] | str:
    """Each name with each of its dtypes, or else the package that is missing."""
    try:
        return list(_group(group).entries())
    except ModuleNotFoundError as error:
        return str(error.name)


@with_gradual_underflow
def judged(entry: Entry) -> Outcome:
    try:
        with warnings.catch_warnings(action="ignore"):
            return outcome_of(entry, _group(entry.group).cases(entry))
    except Exception as error:
        return Outcome(entry, "error", problem=f"{type(error).__name__}: {error}")


def outcome_of(entry: Entry, cases: Iterable[Case]) -> Outcome:
    """The worst of the cases. One that was refused counts only if none was judged."""
    verdicts, refusals, failures = [], [], dict[tuple[str, str], Failure]()
    for case in cases:
        try:
            result = case.compared(entry.name, entry.seed)
        except UsageError as error:
            refusals.append(f"{case.label}: {error}")
            continue
        verdicts.append(result.verdict)
        for found in result.findings:
            if found.verdict == "fail" and isinstance(found, Mismatch):
                text = f"{case.label}: {found.summary}; {found.when} The call: {found.call}"
                place = found.check, found.kind
                failures.setdefault(place, Failure(*place, text))
    status = worst_of(verdicts) if verdicts else "refused"
    problem = next(iter(refusals), None if verdicts else "It has no sample that is small enough.")
    return Outcome(entry, status, len(verdicts), len(refusals), (*failures.values(),), problem)
