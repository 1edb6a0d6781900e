"""Finds which tests reach which lines, and tries a mutant on the tests that reach it."""

import contextlib
import io
import signal
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import process_time
from typing import Any

import coverage
import pytest

from tools.mutation.areas import CHECKS
from tools.mutation.mutants import Mutant
from tools.mutation.sandbox import replace_file

_IMPORT_SECONDS = 30
_SPARE_SECONDS = 10
"""Covers the imports and fixtures that another test paid for in the baseline."""
_STARTUP_SECONDS = 0.3
"""About what it costs to collect one more file of tests."""


@dataclass(frozen=True)
class Test:
    """A test that passed on the unmutated code, with its CPU time and the lines that it ran."""

    id: str
    seconds: float
    lines: dict[str, frozenset[int]]

    @property
    def file(self) -> str:
        return self.id.partition("::")[0]


@dataclass(frozen=True)
class Baseline:
    tests: list[Test]
    imported: dict[str, frozenset[int]]
    """The lines that ran before any test did."""
    failure: str | None = None


def _pytest(file: str, plugin: object) -> str | None:
    """What pytest printed, if it failed."""
    options = ["-x", "-q", "--tb=line", "--assert=plain", "-p", "no:cacheprovider"]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = pytest.main([*options, file], [plugin])
    passed = status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    return None if passed else printed.getvalue()


def baseline(sources: Sequence[str], file: str) -> Baseline:
    tracer = coverage.Coverage(data_file=None, config_file=False, include=list(sources))
    tracer.set_option("run:core", "ctrace")  # the only fast one that tells tests apart
    tracer.set_option("run:disable_warnings", ["no-data-collected"])
    seconds = {}

    class Tracing:
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
            tracer.switch_context(item.nodeid)
            start = process_time()
            result = yield
            seconds[item.nodeid] = process_time() - start
            return result

    with tracer.collect():
        failure = _pytest(file, Tracing())
    data = tracer.get_data()
    ran: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for path in sources:
        for line, ids in data.contexts_by_lineno(str(Path(path).resolve())).items():
            for id in ids:
                ran[id][path].add(line)

    def lines(id: str) -> dict[str, frozenset[int]]:
        return {path: frozenset(numbers) for path, numbers in ran[id].items()}

    return Baseline([Test(id, time, lines(id)) for id, time in seconds.items()], lines(""), failure)


def relevant(mutant: Mutant, baselines: Sequence[Baseline], budget: float) -> list[Test]:
    """The tests that reach the mutant, quickest first, until they add up to `budget` seconds."""
    path = mutant.path
    tests = [test for baseline in baselines for test in baseline.tests]
    reaching = [test for test in tests if not mutant.reach.isdisjoint(test.lines.get(path, ()))]
    ordered = _in_turns(reaching)
    if any(mutant.line in baseline.imported.get(path, ()) for baseline in baselines):
        # What runs on import can matter to a test that only looks, or anywhere in its module.
        ordered = _in_turns([*reaching, *(test for test in tests if not test.lines)])
        ids = {test.id for test in ordered}
        ordered += _in_turns([t for t in tests if path in t.lines and t.id not in ids])
    chosen: list[Test] = []
    files = set()
    for test in ordered:
        if budget <= 0:
            break
        budget -= test.seconds + _STARTUP_SECONDS * (test.file not in files)
        files.add(test.file)
        chosen.append(test)
    return chosen


def _in_turns(tests: Sequence[Test]) -> list[Test]:
    """The many cases of one test take turns with other tests, so as not to crowd them out."""
    spent: dict[str, float] = defaultdict(float)
    turn = {}
    for test in sorted(tests, key=lambda test: test.seconds):
        family = test.id if test.file == CHECKS else test.id.partition("[")[0]
        turn[test.id] = spent[family] = spent[family] + test.seconds
    return sorted(tests, key=lambda test: turn[test.id])


def first_failure(tests: Sequence[Test], mutant: Mutant | None = None) -> str:
    """The id of the first test that fails, or "". A test that runs away ends the process."""
    if mutant:
        replace_file(mutant.path, mutant.code)
    by_file: dict[str, dict[str, float]] = defaultdict(dict)
    for test in tests:
        by_file[test.file][test.id] = test.seconds
    for file, seconds in by_file.items():
        selection = _Selection(file, seconds)
        signal.setitimer(signal.ITIMER_PROF, _IMPORT_SECONDS)
        if _pytest(file, selection):
            return selection.current
    return ""


@dataclass(eq=False)
class _Selection:
    """A pytest plugin that runs the listed tests in order, each with a limit on its CPU time."""

    current: str
    seconds: dict[str, float]

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        by_id = {item.nodeid: item for item in items}
        items[:] = [by_id[id] for id in self.seconds if id in by_id]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.current = nodeid
        signal.setitimer(signal.ITIMER_PROF, _SPARE_SECONDS + 5 * self.seconds[nodeid])
