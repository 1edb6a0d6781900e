"""Roundings that are each right, and yet spoil the outputs."""

import math
from collections.abc import Callable, Sequence

from verify.dtypes import Array, Dtype
from verify.findings import Verdict
from verify.judging.power import COARSE
from verify.tracing.breaks import NOTICEABLE
from verify.tracing.program import Entry, Program
from verify.tracing.results import REMAINDER, Share, TraceFinding, percent
from verify.tracing.shares import error_of


def rounded_integers(
    program: Program, truth: list[Array], dtype: Dtype, by_choices: float
) -> TraceFinding | None:
    """Positions past 256 do not fit bfloat16.

    As an index or a mask they do no harm that a wide run could show, since it repeats those. Then
    the harm is `by_choices`: how far the output is from a call in float32 that chose otherwise.
    """
    steps = [n for n, entry in enumerate(program.entries) if entry.rounds_integers]
    if not steps:
        return None

    def edit(step: int, _: Callable[[], Sequence[Array]], x: Array) -> Array | None:
        return dtype.round(x).astype(x.dtype) if step in steps else None

    harm = max(by_choices, error_of(program, program.edited(edit), truth, False).relative)
    if not NOTICEABLE * dtype.unit_roundoff < harm < math.inf:
        return None
    entry = program.entries[steps[0]]
    summary = (
        f"`{entry.operator}` rounds whole numbers of up to {entry.size:,.0f}, since {dtype.name}"
        f" has all of them only up to {1 / dtype.unit_roundoff:,.0f}. That changes the output by"
        f" {percent(harm)}."
    )
    remedy = "Keep positions and counts in integers or in float32."
    verdict: Verdict = "fail" if harm > COARSE[16] else "warn"
    return entry.finding(steps[0], verdict, "rounded-integers", summary, remedy=remedy)


def large_error(
    entries: Sequence[Entry], shares: Sequence[Share], error: float
) -> TraceFinding | None:
    """It is placed at the largest share."""
    largest = next((share for share in shares if share.line != REMAINDER), None)
    if not largest or not COARSE[16] < error < math.inf:
        return None
    step = next(n for n, e in enumerate(entries) if e.place[:2] == (largest.module, largest.line))
    summary = (
        f"No step is wrong, but their roundings change the output by {percent(error)}. This line"
        f" has {largest.share:.0%} of that."
    )
    return entries[step].finding(step, "warn", "rounding", summary)
