"""Where two implementations part.

The run is replayed in float64. As each matched module ends, the other model's module runs on the
same inputs, in float64 too. So neither rounding nor inherited error enters the comparison.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from verify.dtypes import Dtype
from verify.errors import UsageError
from verify.findings import Verdict
from verify.following.expectation import Expectation, real
from verify.following.tape import Unfollowed
from verify.following.torch_steps import format_of, widened
from verify.judging.power import COARSE
from verify.tracing.analysis import Request, working_dtype
from verify.tracing.program import MASKED
from verify.tracing.pytorch import steps
from verify.tracing.pytorch.calls import is_dense, is_real
from verify.tracing.pytorch.examiner import shown
from verify.tracing.pytorch.graph import Region, Replay
from verify.tracing.pytorch.matching import Pairs
from verify.tracing.pytorch.observer import Observer
from verify.tracing.pytorch.places import NOWHERE, definition
from verify.tracing.pytorch.structures import leaves, mapped, modules_of
from verify.tracing.pytorch.twins import (
    Difference,
    Misshapen,
    Named,
    Rerun,
    attempted,
    difference,
    gap,
    paired,
)
from verify.tracing.pytorch.visits import Visit, Visits, kinds_of
from verify.tracing.results import Matching, TraceFinding, Unjudged, is_within, percent

_SAME = {16: 2.0**-20, 32: 2.0**-20, 64: 2.0**-36}
"""By the traced dtype's bits. It is 16 roundings of float32, for constants typed with 7 digits."""
_MADE_UP_FOR = 16
"""A module makes up for its parts' differences if undoing them takes it this much further off."""
_MOST_TAPED = 2**24
_COARSER, _FEWEST_ENTRIES = 4, 64
"""Twice the judge's limit for a tensor: a sound port may round in 16 times as many steps. The norms
of two errors of fewer entries could differ that much by chance."""
_NEGLIGIBLE = 2.0**-16
"""In float32, sound orders of summation alone differ by more than that factor."""


class Against:
    def __init__(self, request: Request, observer: Observer) -> None:
        """Call it before the model's weights are cast."""
        self._request, self._observer, self._recording = request, observer, observer.recording
        self._pairs = Pairs(
            modules_of(request.model), request.against, request.names, request.dtype
        )
        self.visits = Visits(request.model, self._pairs, observer)
        self._uncompared: dict[str, str] = {}
        self._compared: dict[str, int] = {}
        self._habits: dict[Visit, dict[int | str, Any]] | None = None
        self._gap: float | None = None

    def compare(self, dtype: Dtype, progress: Callable[[float], None]) -> None:
        graph, pairs, name = self._recording.graph, self._pairs, self._request.other_name
        replay, events = Replay(graph, torch.float64), self.visits.events[::-1]
        with torch.no_grad():
            for step in replay.steps():
                progress(step / (len(graph.nodes) + 1))
                while events and events[-1][0] == step:
                    _, visit, is_start = events.pop()
                    if is_start:
                        visit.inputs = mapped(
                            visit.inputs, lambda r: replay.read(r).clone(), Region
                        )
                    else:
                        self._examine(visit, mapped(visit.outputs, replay.read, Region), dtype)
                        visit.inputs = None
        if not self._compared:
            raise UsageError(f"Nothing could be compared with {name}: {self._uncompared['']}.")
        found = [
            visit.finding for _, visit, is_start in self.visits.events if is_start and visit.finding
        ]
        self._recording.seen.findings += pairs.with_weights(found, self._compared)
        for lone in pairs.modules.keys() - self._compared.keys() - self._uncompared.keys():
            if pairs.ours[lone]._parameters:
                self._uncompared[lone] = "it was not called, so only its weights were compared"
        uncompared = {
            n: why for n, why in sorted(self._uncompared.items()) if n not in self._compared
        }
        self._recording.seen.matching = Matching(
            name,
            tuple(self._compared),
            len(pairs.weights),
            pairs.only_ours,
            pairs.only_theirs,
            uncompared,
            self._gap,
        )

    def _reruns(self, visit: Visit) -> tuple[Rerun, Rerun]:
        """Of our module and of theirs, with the buffers as they were when ours was called."""
        args, kwargs, buffers = visit.inputs
        pairs, draws = self._pairs, self._observer.draws[visit.draws]
        own = dict(visit.function.named_buffers(visit.name)) if buffers else {}
        ours = {id(own[name]): x for name, x in buffers.items() if name in own}
        theirs = {
            id(b): x
            for name, x in buffers.items()
            if (b := pairs.buffer(name)) is not None and b.shape == x.shape
        }
        other = pairs.modules[visit.name] if visit.name else self._request.against
        return (
            Rerun(visit.function, args, kwargs, ours, draws, {}, visit.reset),
            Rerun(other, args, kwargs, pairs.stand_ins | theirs, draws, {}, visit.reset),
        )

    def _examine(self, visit: Visit, got: Named, dtype: Dtype) -> None:
        ours, theirs = self._reruns(visit)
        attempt = attempted(theirs, got)
        if attempt.row > _SAME[dtype.bits] and (habits := self._habits_of(visit)):
            # A mask may be boolean in one model, and in the other be added, or be left out.
            args = [habits.get(n, x) for n, x in enumerate(theirs.args)]
            kwargs = theirs.kwargs | {k: x for k, x in habits.items() if isinstance(k, str)}
            second = attempted(replace(theirs, args=args, kwargs=kwargs), got)
            attempt = second if second.row < attempt.row else attempt
        theirs, expected, paths = attempt.rerun, attempt.outputs, attempt.paths
        if not paths:
            self._uncompared[visit.name] = attempt.obstacle
            if not visit.name and got:
                whole = self._finding(visit, Difference(math.inf, math.inf), dtype, "")
                summary = f"The models cannot be compared as wholes: {attempt.obstacle}."
                verdict: Verdict = "fail" if expected else "warn"
                visit.finding = replace(
                    whole, verdict=verdict, summary=summary, got=None, wide=None
                )
            return
        self._compared.setdefault(visit.name, visit.end)
        off = attempt.off
        if off.row > _SAME[dtype.bits] and _any_between(self._observer.decisions, visit):
            # The replay repeats choices that rounding may have tipped, and the other does not.
            with suppress(Exception):
                got = ours.outputs()
                off = difference(got, expected, paths)
        if not visit.name:
            self._gap = off.relative
        inner = list(visit.within())
        if any(not x.isfinite().all() for part in inner for x in (part.offsets or {}).values()):
            return  # a part's NaN cannot be undone, so nothing is known of this module's own code
        if any(part.offsets for part in inner):
            undone = replace(theirs, offsets=self._offsets(inner))
            try:
                with_parts = undone.outputs()
            except Misshapen:
                for part in inner if off.row <= _SAME[dtype.bits] else ():
                    _excuse(part, visit.name)
                return
            rest = difference(got, with_parts, paths)
            if rest.row > _MADE_UP_FOR * off.row and rest.row > _SAME[dtype.bits]:
                for part in inner:
                    _excuse(part, visit.name)
            else:
                theirs, expected, off = undone, with_parts, rest
        if off.row > _SAME[dtype.bits] and self._is_real(visit, off, got, paths, theirs.outputs):
            visit.offsets = {b: gap(got[a], expected[b]) for a, b in paths.items()} | visit.choices
            visit.finding = self._finding(visit, off, dtype, f"Its output{off.path}")
            modes = [getattr(run.function, "training", None) for run in (ours, theirs)]
            if None not in modes and modes[0] != modes[1]:
                remedy = "Only one of the two is in training mode. Call `eval()` on both."
                visit.finding = replace(visit.finding, remedy=remedy)
        elif not any(part.finding for part in inner):
            if not self._is_accused(visit, ("accumulator", "inaccurate", "overflow")):
                self._examine_precision(visit, ours, theirs, expected, paths)
            if self._request.backward and not (
                visit.finding or self._is_accused(visit, ("backward",))
            ):
                self._examine_gradients(visit, ours, theirs, paths, dtype)

    def _habits_of(self, visit: Visit) -> dict[int | str, Any]:
        """The arguments that the other model gives its module, where they are of another kind."""
        if self._habits is None:
            self._habits, calls = {}, defaultdict(list)
            for _, each, is_start in reversed(self.visits.events):
                if is_start and each.name:
                    calls[self._pairs.modules[each.name]].append(each)
            whole = self._reruns(self.visits.events[0][1])[1]
            with suppress(Exception):
                replace(
                    whole, listeners={m: partial(self._note, v) for m, v in calls.items()}
                ).outputs()
        return self._habits.get(visit, {})

    def _note(self, visits: list[Visit], module: Any, args: Any, kwargs: Any) -> None:
        if visits and self._habits is not None:
            visit, given = visits.pop(), dict(enumerate(args)) | kwargs
            kinds = kinds_of(args, kwargs).items()
            other = [key for key, kind in kinds if visit.kinds.get(key, kind) != kind]
            self._habits[visit] = {key: given[key] for key in other}

    def _is_accused(self, visit: Visit, kinds: tuple[str, ...]) -> bool:
        """Then it differs for a reason that is known."""
        seen = self._recording.seen
        found = (f for f in (*seen.findings, *seen.watch.overflows) if f.verdict == "fail")
        return any(f.kind in kinds and is_within(f.module, visit.name) for f in found)

    def _examine_precision(
        self, visit: Visit, ours: Rerun, theirs: Rerun, truth: Named, paths: dict[str, str]
    ) -> None:
        """The mathematics agree. Now both run in the traced dtype, to compare their errors."""
        dtype = format_of(visit.dtype) if visit.dtype else None
        if not dtype or dtype.bits not in (16, 32) or _any_between(self._observer.decisions, visit):
            return
        paths = {a: b for a, b in paths.items() if truth[b].numel() >= _FEWEST_ENTRIES}
        # A lone step of PyTorch's own has been judged already.
        entries = self._recording.graph.entries[visit.start : visit.end]
        if (
            not paths
            or ours.is_large
            or sum(e.rounds and e.place.line[0] != "(" for e in entries) < 2
        ):
            return
        least = max(_COARSER * dtype.unit_roundoff / 2, _NEGLIGIBLE)
        with suppress(Exception):
            off = difference(ours.outputs(visit.dtype), truth, paths)
            if not least < off.relative < math.inf:
                return
            path = paths[off.path]
            usual = difference(theirs.outputs(visit.dtype), truth, {path: path}).relative
            if off.relative > _COARSER * usual:
                summary = (
                    f"It computes what the other model's does, but in {dtype.name} its output"
                    f"{off.path} is off by {percent(off.relative)}, and the other's by"
                    f" {percent(usual)}."
                )
                found = self._finding(visit, off, dtype, "")
                visit.finding = replace(found, verdict="fail", kind="precision", summary=summary)

    def _offsets(self, inner: list[Visit]) -> dict[Any, list[Named | None]]:
        names = {part.name for part in inner if part.offsets}
        return {self._pairs.modules[n]: [p.offsets for p in inner if p.name == n] for n in names}

    def _examine_gradients(
        self, visit: Visit, ours: Rerun, theirs: Rerun, paths: dict[str, str], dtype: Dtype
    ) -> None:
        pairs = self._pairs
        weights = {
            name.removeprefix(f"{visit.name}."): both
            for name, both in pairs.parameters.items()
            if is_within(name, visit.name)
        }
        own, other = ({name: both[n] for name, both in weights.items()} for n in (0, 1))
        pull = partial(theirs.gradients, other, list(paths.values()))
        try:
            got, expected = ours.gradients(own, list(paths)), pull()
        except Exception as error:
            reason = f"its gradient cannot be compared in float64 ({type(error).__name__})"
            self._recording.seen.unjudged.append(
                Unjudged(visit.name, _line(visit), "backward", reason)
            )
            return
        if names := paired(got, expected):
            off = difference(got, expected, names, are_gradients=True)
            if off.row > _SAME[dtype.bits] and self._is_real(visit, off, got, names, pull):
                found = self._finding(visit, off, dtype, f"The gradient of {off.path}")
                step = 2 * len(self._recording.graph.nodes) - visit.end
                visit.finding = replace(found, is_backward=True, step=step)

    def _constants(self, visit: Visit) -> Dtype | None:
        """The coarsest dtype in which one side has numbers that the other does not share."""
        recording, pairs = self._recording, self._pairs
        dtypes = [dtype for step, dtype in recording.opaque if visit.start <= step <= visit.end]
        for node in recording.graph.nodes[visit.start : visit.end]:
            for memory in (region.memory for region in node.operands):
                given = memory.given
                is_own = given is not None and is_real(given) and memory not in visit.arguments
                if (
                    is_own
                    and given.data_ptr() not in pairs.shared
                    and given.frac().nan_to_num(0).any()
                ):
                    dtypes.append(format_of(given.dtype))
        other = pairs.modules[visit.name] if visit.name else self._request.against
        for module in modules_of(other).values():
            held = (*module._parameters.values(), *module._buffers.values(), *vars(module).values())
            dtypes += [
                format_of(x.dtype) for x in held if is_dense(x) and id(x) not in pairs.compared
            ]
        return working_dtype(dtypes)

    def _is_real(
        self,
        visit: Visit,
        off: Difference,
        got: Named,
        paths: Mapping[str, str],
        run: Callable[..., Named],
    ) -> bool:
        """Whether the difference is more than the rounding of those numbers could make."""
        dtype = self._constants(visit)
        if not dtype or dtype.bits == 64 or off.relative > COARSE[dtype.bits]:
            return True
        nodes = self._recording.graph.nodes[visit.start : visit.end]
        entries = sum(region.memory.size for node in nodes for region in node.results if region)
        narrow, expectation = getattr(torch, dtype.name), None
        if entries <= _MOST_TAPED:
            with suppress(steps.TooLarge, Unfollowed, RuntimeError):
                tape = steps.taped(lambda _: [run(narrow)[paths[off.path]]], [], [0])
                expectation = Expectation(tape, dtype, None)
        if not expectation:
            self._uncompared[visit.name] = (
                f"it differs by {percent(off.relative)}, and whether constants in {dtype.name}"
                " explain that could not be simulated"
            )
            self._compared.pop(visit.name)
            return False
        truth = real(widened(run()[paths[off.path]]))
        ours = real(widened(got[off.path]))
        ours = np.where((ours <= MASKED) & (truth <= MASKED), truth, ours)
        return steps.rejected(expectation, [ours], [dtype], [0], [truth]) is not None

    def _finding(self, visit: Visit, off: Difference, dtype: Dtype, what: str) -> TraceFinding:
        is_slight = off.row < dtype.unit_roundoff
        amount = (
            f"by {percent(off.relative)}" if off.relative < math.inf else "in its NaN or infinities"
        )
        return TraceFinding(
            verdict="warn" if is_slight else "fail",
            kind="disagreement",
            module=visit.name,
            line=_line(visit),
            is_backward=False,
            step=visit.end,
            operator=getattr(visit.function, "__name__", type(visit.function).__name__),
            summary=f"{what} differs from the other model's {amount} on the same inputs"
            + f", which is less than a rounding in {dtype.name}" * is_slight
            + ".",
            operands=shown(
                [x for _, x in leaves(visit.inputs[:2]) if is_dense(x)], with_dtypes=False
            ),
            got=off.got,
            wide=off.expected,
        )


def _any_between(numbers: list[int], visit: Visit) -> bool:
    return bisect_left(numbers, visit.start) < bisect_right(numbers, visit.end)


def _line(visit: Visit) -> str:
    """Where its code begins, or for a layer of PyTorch's, where it is called."""
    forward = getattr(visit.function, "forward", visit.function)
    return (
        definition(forward)
        or (visit.line == NOWHERE and definition(forward, layers=True))
        or visit.line
    )


def _excuse(part: Visit, outer: str) -> None:
    if part.offsets and part.finding:
        summary = f"{part.finding.summary} But {outer or 'the model'} makes up for that."
        part.finding, part.offsets = replace(part.finding, verdict="warn", summary=summary), None
