"""Where NaN and infinities are made, and which values come near to overflowing.

Making one is no fault yet: a mask is meant, and `where` may discard it. So each value is marked
with its origin, and the origins that reach an output fail.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from verify.dtypes import Array, Dtype
from verify.tracing.program import MASKED, Entry, described
from verify.tracing.results import TraceFinding

HEADROOM = 4
_GROWTH = 1.5
"""A value near the limit is reported again when it has grown by this factor."""


class Marks(NamedTuple):
    """`origin` is set while a value holds NaN or infinities that are not a mask's.

    While it is near its dtype's limit, `warned` is the size at which that was last reported.
    """

    origin: TraceFinding | None = None
    is_mask: bool = False
    warned: float = 0.0

    @classmethod
    def of_constant(cls, low: float, high: float) -> "Marks":
        """Data may be as large as a mask, but then it has entries of the other sign too."""
        is_low = low == -math.inf or (low <= MASKED and high <= 0)
        return cls(is_mask=is_low or (high == math.inf and low >= 0))

    def joined(self, other: "Marks") -> "Marks":
        return Marks(self.origin or other.origin, self[1] or other[1], max(self[2], other[2]))


class Details(NamedTuple):
    """A step's numbers in float64. `wide` is None if it cannot run in that."""

    operands: Sequence[tuple[Array, str]]
    result: Array
    wide: Array | None


class Watch:
    """Sees every step in order. `overflows` and `warnings` gather what it noticed.

    `hidden` has the origin of what a step made finite again, by the number of that step.
    """

    def __init__(self) -> None:
        self.overflows: list[TraceFinding] = []
        self.warnings: list[TraceFinding] = []
        self.hidden: dict[int, TraceFinding] = {}

    def marks(
        self,
        step: int,
        entry: Entry,
        dtype: Dtype,
        extremes: tuple[float, float],
        operands: Sequence[Marks],
        scalars: Sequence[Any],
        details: Callable[[], Details],
    ) -> Marks:
        """Those of one result, whose least and greatest entries are NaN if any is."""
        low, high = extremes
        is_masking = any(m.is_mask for m in operands) or any(
            s <= MASKED or s == math.inf for s in scalars
        )
        is_mask = is_masking and (low <= MASKED or high == math.inf)
        origins = sorted((m.origin for m in operands if m.origin), key=_gravity)
        if math.isfinite(high) and (math.isfinite(low) or (is_mask and not origins)):
            if origins:
                self.hidden[step] = origins[0]
            size = max(abs(high) * (not is_mask or high > MASKED), abs(low) * (not is_mask))
            entry.size = max(entry.size, size * (entry.rounds or size < dtype.largest / HEADROOM))
            is_near = size > dtype.largest / HEADROOM and dtype.bits > 8
            warned = max((m.warned for m in operands), default=0) if entry.rounds else size
            if is_near and size > _GROWTH * warned:
                self._warn(step, entry, dtype, size, details)
                warned = size
            return Marks(None, is_mask, warned * is_near)
        if is_mask and high == -math.inf and not origins:
            return Marks(None, True)
        if origins and not _may_be_mask(origins[0]):
            return Marks(origins[0], is_mask)
        found = _broken(step, entry, dtype, details(), is_masking)
        if found and found.kind == "overflow":
            self.overflows.append(found)
            entry.size = max(entry.size, abs(found.wide or 0))
        elif origins:
            found = origins[0]
        return Marks(found, is_mask)

    def _warn(
        self, step: int, entry: Entry, dtype: Dtype, size: float, details: Callable[[], Details]
    ) -> None:
        summary = (
            f"`{entry.operator}` reaches {size:.3g}, which is {size / dtype.largest:.0%} of the"
            f" largest {dtype.name}."
        )
        first = next((f for f in self.warnings if (f.module, f.line) == entry.place[:2]), None)
        operands = first.operands if first else operands_of(details())
        found = entry.finding(step, "warn", "near-overflow", summary, operands=operands, got=size)
        self.warnings.append(replace(found, remedy=overflow_remedy(dtype, entry)))


def _may_be_mask(origin: TraceFinding) -> bool:
    """As the logarithm of zero often is."""
    return origin.kind == "infinity" and origin.got == -math.inf


def _gravity(origin: TraceFinding) -> tuple[bool, int]:
    return _may_be_mask(origin), origin.step


def operands_of(details: Details) -> tuple[str, ...]:
    return tuple(described(x, dtype) for x, dtype in details.operands[:4])


def overflow_remedy(dtype: Dtype, entry: Entry) -> str:
    if dtype.name != "float16":
        return "Scale its operands down, or work with logarithms."
    scale = "lower the loss scale" if entry.place.is_backward else "scale its operands down"
    return f"Keep this value in float32 or bfloat16, or {scale}."


def _broken(
    step: int, entry: Entry, dtype: Dtype, details: Details, is_masking: bool
) -> TraceFinding | None:
    """Why a result is not finite, or None if it only holds a mask."""
    result, name = details.result, f"`{entry.operator}`"
    lost = ~np.isfinite(result) & ~(is_masking & (result == -np.inf))
    wide = result if details.wide is None else details.wide

    def finding(kind: str, at: Array, summary: str, remedy: str | None = None) -> TraceFinding:
        worst = np.where(at, np.abs(np.nan_to_num(wide)) + 1, 0).argmax()
        count = f"{np.count_nonzero(at):,} of {at.size:,} entries"
        return entry.finding(
            step,
            "fail",
            kind,
            summary.replace("COUNT", count).replace("WIDE", f"{wide.flat[worst]:.4g}"),
            operands=operands_of(details),
            got=float(result.flat[worst]),
            wide=None if details.wide is None else float(wide.flat[worst]),
            remedy=remedy,
        )

    if (needless := lost & np.isfinite(wide)).any():
        if (beyond := needless & (np.abs(wide) > dtype.largest)).any():
            summary = f"{name} overflows {dtype.name} in COUNT: it reaches WIDE, and the limit is"
            summary += f" {dtype.largest:.5g}."
            return finding("overflow", beyond, summary, overflow_remedy(dtype, entry))
        summary = f"{name} is not finite in COUNT, though WIDE would fit {dtype.name}:"
        return finding("overflow", needless, f"{summary} something inside it leaves the range.")
    if (undefined := np.isnan(result)).any():
        if any(np.isnan(x).any() for x, _ in details.operands):
            return finding("nan", undefined, f"{name} is given NaN by an input or a weight.")
        remedy = "A mask's infinity reaches it: is a whole row masked?" if is_masking else None
        return finding("nan", undefined, f"{name} makes NaN in COUNT.", remedy)
    is_product = any(part in entry.operator for part in ("mm", "conv", "dot"))
    if lost.any() and entry.rounds and (is_product or not is_masking):
        if any(np.isinf(x).any() for x, _ in details.operands):
            return finding("infinity", lost, f"{name} is given infinity by an input or a weight.")
        return finding("infinity", lost, f"{name} makes infinity of finite numbers in COUNT.")
    return None
