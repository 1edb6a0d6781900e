"""From a recorded run to a result."""

import math
import re
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from verify.dtypes import Dtype
from verify.errors import UsageError
from verify.tracing.breaks import breaks
from verify.tracing.departures import Departure, departure
from verify.tracing.program import Program
from verify.tracing.ranges import Watch
from verify.tracing.results import (
    REMAINDER,
    Matching,
    Remedy,
    Share,
    TraceFinding,
    TraceResult,
    Unjudged,
    counted,
    in_order,
    percent,
)
from verify.tracing.roundings import large_error, rounded_integers
from verify.tracing.shares import layers_of, real_error, remedies_of, shares_of, with_remainder_at


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `verify.trace`, once they have been checked."""

    model: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dtype: Dtype | None
    device: str | None
    backward: bool
    loss: Callable[[Any], Any] | None
    against: Any
    other_name: str
    names: Mapping[str, str]
    seed: int
    max_memory: float


def failure(name: str, error: BaseException) -> UsageError:
    """For an exception of the user's code, with the last line of it that ran."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        f for f in frames if not re.search(r"[/\\](torch|jax|verify)[/\\]|contextlib", f.filename)
    ]
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return UsageError(f"{name} raised {type(error).__name__}{where}: {error}")


class Progress:
    """Reports the fraction done, given that of the present stage."""

    def __init__(self, report: Callable[[float], None]) -> None:
        self._report, self._start, self._end, self._done = report, 0.0, 0.0, 0.0

    def until(self, end: float) -> None:
        self(1)
        self._start, self._end = self._end, end

    def __call__(self, part: float) -> None:
        done = self._start + min(part, 1) * (self._end - self._start)
        if done >= min(self._done + 0.002, 1) > self._done:
            self._done = done
            self._report(done)


@dataclass
class Observed:
    """What was learned while the model ran."""

    watch: Watch = field(default_factory=Watch)
    findings: list[TraceFinding] = field(default_factory=list)
    judged: int = 0
    unjudged: list[Unjudged] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    matching: Matching | None = None


def working_dtype(dtypes: Iterable[Dtype | None]) -> Dtype | None:
    """The coarsest that anything is computed in."""
    computed = (dtype for dtype in dtypes if dtype and dtype.bits > 8)
    return max(computed, key=lambda dtype: dtype.unit_roundoff, default=None)


@np.errstate(all="ignore")
def analyzed(
    program: Program, seen: Observed, subject: str, framework: str, dtype: Dtype, progress: Progress
) -> TraceResult:
    backward = any(output.is_gradient for output in program.outputs)
    progress.until(0.65)
    plain = program.in_float32() if dtype.bits == 16 else {}
    wide, errors = program.truth()
    truth, departed, by_choices = (
        departure(program, plain, wide, seen.watch, dtype) if plain else Departure(wide)
    )
    del plain
    error = real_error(program, truth, False)
    target = real_error(program, truth, True) if backward else error
    shares: tuple[Share, ...] | None = ()
    remedies: tuple[Remedy, ...] = ()
    progress.until(0.8)
    if dtype.bits == 64:
        seen.notes.append("Nothing is wider than float64, so its rounding was not measured.")
    elif not program.outputs:
        seen.notes.append("There are no shares, since no output is a floating-point tensor.")
    elif 0 < target.relative < math.inf:
        shares = shares_of(program, truth, target, backward)
    progress.until(0.85)
    broken = breaks(program, seen.watch, wide if departed else truth, dtype)
    broken += filter(None, [integers := rounded_integers(program, wide, dtype, by_choices)])
    if by_choices and not integers:
        gap = percent(by_choices)
        seen.notes.append(f"A call in float32 makes other choices, and differs by {gap}.")
    has_parted = any((f.verdict, f.kind) == ("fail", "disagreement") for f in seen.findings)
    if departed and not (has_parted and departed.kind == "departure"):  # that may be the same
        broken = [*(f for f in broken if f.step != departed.step), departed]
    if shares and (first := next((f for f in broken if f.verdict == "fail"), departed)):
        shares = with_remainder_at(shares, first.module, first.line)
    progress.until(1)
    if shares is None:
        seen.notes.append("There are no shares: they need more memory than `max_memory` allows.")
    elif shares:
        remedies = remedies_of(program, shares, truth, target.relative, backward)
        if any(share.line == REMAINDER and abs(share.share) > 0.25 for share in shares):
            seen.notes.append(
                "Much of the error is unexplained: it is too large to be linear in the roundings,"
                " or passes through a step with no derivative."
            )
    findings = in_order([*seen.findings, *broken])
    if not findings and not backward:
        findings += filter(None, [large_error(program.entries, shares or (), error.relative)])
    progress(1)
    is_measured = dtype.bits < 64 and bool(error.size or error.error)
    return TraceResult(
        subject=subject,
        framework=framework,
        dtype=dtype.name,
        backward=backward,
        steps=len(program.entries),
        judged=seen.judged,
        findings=findings,
        error=error.relative if is_measured else None,
        gradient_error=target.relative if backward and dtype.bits < 64 else None,
        shares=list(shares or ()),
        remedies=remedies,
        layers=layers_of(program, errors),
        unjudged=counted(seen.unjudged),
        matching=seen.matching,
        notes=tuple(dict.fromkeys(seen.notes)),
    )
