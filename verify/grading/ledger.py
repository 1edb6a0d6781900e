"""Gathers the judgments of one check in one dtype, in memory that does not grow with them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from verify.dtypes import Array
from verify.findings import VERDICTS, Samples
from verify.grading.extent import Extent
from verify.grading.grader import Grader
from verify.grading.judgments import Judgment
from verify.judging.judge import KINDS, Symptom
from verify.judging.power import Count
from verify.operations.case import Case
from verify.operations.operation import Layout

Origin = Callable[[int], str | None]

_LEVELS = np.array([VERDICTS.index(verdict) for _, verdict in KINDS])
CLEARLY_WRONG = 8
"""An example that exceeds the allowed error by less reads like a quibble."""
_CONFIRMED_VALUES = 130
"""About how many of each case's passing values Arb confirms."""
_SIMULATED_AFTER_FAILING = 2**12
"""Once the verdict is settled, a simulation of more values than this is not worth its time."""
_PLOTTED = 400
_MOST_PLOTTED = 8000


def kinds_of(judgment: Judgment) -> Array:
    """For each item, an index into `KINDS`."""
    symptom = judgment.symptom
    inside = judgment.case.is_binding | (symptom <= Symptom.NAN_AT_INFINITE_SLOPE)
    return np.where(inside, symptom, len(KINDS) - 1)


@dataclass(frozen=True, eq=False)
class Observation:
    """One item of a judged call."""

    judgment: Judgment
    item: int
    origin: str | None = None

    @property
    def excess(self) -> float:
        return float(self.judgment.excess[self.item])

    @property
    def alone(self) -> Judgment:
        return self.judgment.take(np.array([self.item]))


@dataclass
class FaultGroup:
    """All the items that showed one kind of fault."""

    extent: Extent = field(default_factory=Extent)
    picks: dict[str, tuple[tuple[float, ...], Observation]] = field(default_factory=dict)

    def offer(self, role: str, rank: tuple[float, ...], observation: Observation) -> None:
        if role not in self.picks or rank < self.picks[role][0]:
            self.picks[role] = rank, observation


class Ledger:
    def __init__(self, grader: Grader) -> None:
        self.grader = grader
        self.count = Count()
        self.largest_excess = 0.0
        self.tried = Extent()
        self.faults: dict[int, FaultGroup] = {}
        self.bad = {"warn": Extent(), "fail": Extent()}
        self._points: list[Array] = []
        self._confirmed_any = False

    def record(self, case: Case, got: Array, origin: Origin = lambda _: None) -> Judgment:
        """Judges the results. `origin(item)` says where in the user's data an item is."""
        if self.bad["fail"].count and case.size > _SIMULATED_AFTER_FAILING and case.terms_summed:
            case = replace(case, simulated="never")
        elif case.is_users_data and not self.count.telling:
            case = replace(case, simulated="for resolution")
        judgment = self.grader(case, got)
        kinds, inside = kinds_of(judgment), case.is_binding
        with np.errstate(invalid="ignore"):
            error = np.copysign(judgment.error, got - judgment.expected)
        limits = judgment.allowed, judgment.resolution
        self.count.add(case.dtype, judgment.expected, error, *limits, kinds > 0)
        self.largest_excess = float(judgment.excess.max(where=inside, initial=self.largest_excess))
        self.tried.add(case, inside)
        for kind in np.flatnonzero(np.bincount(kinds)[1:]) + 1:
            self._note(int(kind), judgment, np.flatnonzero(kinds == kind), origin)
        self._confirm_some(judgment, np.flatnonzero(kinds == 0))
        self._plot_some(judgment, kinds)
        return judgment

    def _mark(self, kind: int, case: Case, items: Array) -> None:
        """Notes where a fault was seen, so that no region is called clean that is not."""
        for verdict in ("warn", "fail")[: _LEVELS[kind] * (kind < len(KINDS) - 1)]:
            self.bad[verdict].add(case, items)

    def revise(self, judgment: Judgment) -> None:
        """Takes in a call made while shrinking: it can widen what is known, but is not counted."""
        case, kinds = judgment.case, kinds_of(judgment)
        for kind in map(int, np.unique(kinds)):
            self._mark(kind, case, kinds == kind)
            if group := self.faults.get(kind):
                count = group.extent.count
                group.extent.add(case, kinds == kind)
                group.extent.count = count

    def _note(self, kind: int, judgment: Judgment, items: Array, origin: Origin) -> None:
        case, group = judgment.case, self.faults.setdefault(kind, FaultGroup())
        group.extent.add(case, items)
        self._mark(kind, case, items)
        size, excess = case.magnitude[items], judgment.excess[items]
        # The simplest item is short, unmasked, near 1 in size and clearly wrong.
        oddness = np.abs(np.log2(np.where(size > 0, size, 1))) + 1e4 * case.masked[items]
        oddness += 4.0 * (excess < CLEARLY_WRONG)
        simplest = np.argmin(oddness)
        worst = np.argmin(np.where(excess == excess.max(), oddness, np.inf))
        weight = case.size // case.count
        small = (weight, case.size > 200, oddness[simplest])
        # The longest rows and the tallest batches make poor examples, so they come last.
        is_unwieldy = weight > 10**4 or (weight > 1 and case.count > 10**4)
        bad = (is_unwieldy, -excess[worst], weight, case.size > 200, oddness[worst])
        for role, rank, item in (
            ("smallest", small, items[simplest]),
            ("worst", bad, items[worst]),
        ):
            group.offer(role, rank, Observation(judgment, int(item), origin(int(item))))

    def _confirm_some(self, judgment: Judgment, passed: Array) -> None:
        case = judgment.case
        count = _CONFIRMED_VALUES * case.count // case.size or int(not self._confirmed_any)
        if passed.size and count and self.grader.may_screen(case):
            closest = passed[np.argmax(judgment.excess[passed])]
            spaced = passed[:: max(1, passed.size // min(count, 32))][: count - 1]
            self.grader.confirm(judgment.take(np.union1d(spaced, closest)))
            self._confirmed_any = True

    def _plot_some(self, judgment: Judgment, kinds: Array) -> None:
        case = judgment.case
        count = _PLOTTED * (5 if case.count > 2000 else 1)
        items = np.arange(0, case.count, -(-case.count // count))
        rare = [np.argmax(judgment.excess), *np.unique(kinds, return_index=True)[1]]
        items = np.union1d(items, rare)[:, None]
        with np.errstate(all="ignore"):
            entry = np.argmax(judgment.error[items[:, 0]] / judgment.allowed[items[:, 0]], axis=1)
        elementwise = case.operation.layout is Layout.ELEMENTWISE
        x = case.args[0][items, 0] if elementwise else case.magnitude[items]
        at = (items, entry[:, None])
        point = [x, judgment.error[at], judgment.allowed[at], _LEVELS[kinds[items]]]
        self._points.append(np.hstack(point))
        if sum(map(len, self._points)) > 2 * _MOST_PLOTTED:
            points = np.vstack(self._points)
            groups = [points[points[:, -1] == level] for level in range(len(VERDICTS))]
            self._points = [group[:: 1 + (len(group) > _PLOTTED)] for group in groups]

    @property
    def samples(self) -> Samples | None:
        if not self._points:
            return None
        x, error, allowed, verdict = np.vstack(self._points).T
        return Samples(x, error, allowed, verdict.astype(int))
