"""Judges one step on the operands that it really got.

A cheap screen clears nearly all. The rest go on a tape, and to the judge that `compare` uses.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from verify.dtypes import DTYPES, Array, Dtype
from verify.following.expectation import Expectation, real
from verify.following.rounding import Nearest
from verify.following.tape import Kind, Step, Tape, Unfollowed
from verify.following.torch_steps import Recorder, Tensors, format_of, widened
from verify.judging.typical import RMS_LIMIT
from verify.tracing.analysis import working_dtype
from verify.tracing.program import MASKED
from verify.tracing.pytorch.calls import (
    Call,
    Kernel,
    Operator,
    inside,
    is_foreign,
    is_real,
    without_libraries,
)

ADDITIONS = ("add", "sub", "addmm", "baddbmm", "addcmul", "addmv")
FEWEST_TERMS = 16
"""A sum of n terms in its own dtype errs by about √(n / 2) times as much as one rounding does. A
shorter one seldom exceeds the limit, and is more likely a formula than an accumulator."""
_SAMPLED = 2**18
"""A larger step is cut down to about this many entries around its worst, where it can be."""
LARGEST = 2**24
"""The entries that a tape may hold at once. Judging takes about 20 copies of the results."""


def upcast(x: Any, wide: Any) -> Any:
    """Complex numbers become pairs."""
    return (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).to(wide)


def error_of(result: Any, wide: Any, *, is_finite: bool) -> Any:
    """Of a result in the wide one's dtype. What is masked or not finite has none."""
    error = result - wide
    if is_finite:
        return error
    return torch.where(error.isfinite() & (wide.real > MASKED), error, 0)


def suspicion(error: Any, wide: Any, dtype: Dtype, terms: int = 1) -> float:
    """The largest error of a row, over what one rounding, or a sum in float32, would stay under."""
    unit = dtype.unit_roundoff * (1 if dtype.bits <= 16 else 4 + terms**0.5 / 2)
    errors, sizes = (torch.linalg.vector_norm(torch.atleast_1d(x), dim=-1) for x in (error, wide))
    floor = dtype.floor * (wide.numel() / sizes.numel()) ** 0.5
    if not sizes.max().isfinite() and wide.real.dtype != torch.float64:  # the squares overflowed
        return suspicion(upcast(error, torch.float64), upcast(wide, torch.float64), dtype, terms)
    return float((errors / (sizes * unit + floor)).max())


class Miss(NamedTuple):
    """The worst entry of a result that the judge rejects, and the whole result's relative error."""

    result: int
    got: float
    wide: float
    excess: float
    relative: float


class Sum(NamedTuple):
    """Accumulated in `dtype`. `drift` and `size` are the norms of its error and its value."""

    terms: int
    dtype: Dtype
    drift: float
    size: float
    entries: int

    @property
    def excess(self) -> float:
        """The judge's limit for a tensor. Rounding once at the end never reaches it."""
        spread = (
            self.dtype.unit_roundoff / 3**0.5 * self.size + self.dtype.floor * self.entries**0.5
        )
        return float(self.drift / (RMS_LIMIT * spread)) if self.size else 0.0


class TooLarge(Exception):
    pass


class _Entering(Recorder):
    """Follows a custom operator's own steps."""

    def _follow(self, operator: Any, args: Any, kwargs: Any) -> Any:
        if is_foreign(operator):
            with torch._C._EnableTorchFunction(), self:
                return inside(operator, *args, **kwargs)
        return super()._follow(operator, args, kwargs)


def taped(
    function: Callable[[list[Any]], list[Any]], operands: list[Any], chosen: Sequence[int]
) -> Tape:
    recorder = _Entering()
    operands = [x.detach().clone() for x in operands]
    for x in operands:
        recorder.give(x)
    with recorder.following(), without_libraries(), torch.no_grad():
        results = function(operands)
    recorder.tape.outputs = [recorder.slot(results[n]) for n in chosen]
    if recorder.tape.peak_entries() > LARGEST:
        raise TooLarge
    return recorder.tape


def _narrow_sum(tape: Tape) -> Sum | None:
    """The worst that a kernel accumulates in 16 bits: it is run with and without doing so."""
    uses = Counter(slot for step in tape.steps for slot in step.operands)
    chains: dict[int, tuple[int, list[int]]] = {}
    for step in tape.steps:
        if step.name in (*ADDITIONS, "_to_copy") and step.results:
            earlier = [chains.pop(i) for i in step.operands if uses[i] == 1 and i in chains]
            terms, partial = max(earlier, key=lambda chain: chain[0], default=(1, []))
            partial.append(step.results[0])
            chains[step.results[0]] = terms + (step.name != "_to_copy"), partial
    sums = {
        end: (terms, partial, dtype)
        for end, (terms, partial) in chains.items()
        if terms >= FEWEST_TERMS
        and (dtype := working_dtype(tape.slots[i].dtype for i in partial))
        and dtype.bits == 16
    }
    if not sums:
        return None
    cut = Tape(tape.medium)
    cut.steps, cut.given, cut.outputs, cut.slots = tape.steps, tape.given, [*sums], [*tape.slots]
    narrow = [x.copy() for x in cut.replay(Nearest())]
    for i in (i for _, partial, _ in sums.values() for i in partial):
        cut.slots[i] = cut.slots[i]._replace(dtype=DTYPES["float64"], held=DTYPES["float64"])
    found = (
        Sum(terms, dtype, float(np.linalg.norm(x - y)), float(np.linalg.norm(y)), y.size)
        for (terms, _, dtype), x, y in zip(
            sums.values(), narrow, cut.replay(Nearest()), strict=True
        )
    )
    return max(found, key=lambda total: total.excess)


def _without_narrower(tape: Tape, working: Dtype) -> None:
    """A custom kernel's own casts do not excuse it for keeping fewer bits than it takes."""
    for i, slot in enumerate(tape.slots):
        if slot.dtype and i not in tape.given and 8 < slot.dtype.bits < working.bits:
            tape.slots[i] = slot._replace(dtype=working, held=working)


def _opaque(
    call: Call, operands: list[Any], results: dict[int, Any], working: Dtype, wide: Any
) -> Tape:
    """A kernel that cannot be followed may round what it makes of each operand, and its results."""
    tape, slots = Tape(Tensors()), []
    for x in operands:
        slots.append(tape.give(widened(x), format_of(x.dtype)))
        if is_real(x):
            # A number that fits its dtype is not disturbed, so it is first moved off by a hair.
            step = Step("load", Kind.ARITHMETIC, lambda x, _: [x[0] * (1 + 2.0**-30)], slots[-1:])
            slots[-1] = tape.add(step, [(tuple(x.shape), working)])[0]

    def run(tensors: list[Any], _: Sequence[Any]) -> list[Any]:
        found = call.on([x.to(y.device) for x, y in zip(tensors, operands, strict=True)], wide)
        return [torch.from_numpy(widened(found[n])) for n in results]

    terms = max((size for x in operands for size in x.shape), default=1)
    described = [(tuple(x.shape), format_of(x.dtype)) for x in results.values()]
    tape.outputs = list(tape.add(Step(call.name, Kind.SUM, run, slots, (), terms), described))
    return tape


def judged(
    call: Call, operands: list[Any], results: dict[int, Any], wides: dict[int, Any]
) -> Miss | Sum | None:
    """Raises `TooLarge` or `Unfollowed` if it cannot tell."""
    operands, results, wides = _cut_down(call, operands, results, wides)
    if sum(x.numel() for x in (*operands, *results.values())) > LARGEST:
        raise TooLarge
    dtypes = [x.dtype for x in (*operands, *results.values())]
    if isinstance(call, Kernel) and call.autocast:
        dtypes.append(call.autocast[1])
    working = working_dtype(map(format_of, dtypes)) or DTYPES["float32"]
    got = [real(widened(x)) for x in results.values()]
    formats = [format_of(x.dtype) for x in results.values()]
    if not call.is_custom:
        expectation = Expectation(taped(call.run, operands, list(results)), working, None)
        return rejected(expectation, got, formats, list(results))
    truth = [real(widened(x)) for x in wides.values()]
    try:
        tape = taped(call.run, operands, list(results))
        if (total := _narrow_sum(tape)) and total.excess > 1:
            return total
        _without_narrower(tape, working)
        expectation = Expectation(tape, working, None)
        is_seen = all(map(_is_near, expectation.truth, got))  # compiled code writes unseen
    except (Unfollowed, RuntimeError):
        is_seen = False
    if not is_seen:
        wide = next(iter(wides.values())).real.dtype
        expectation = Expectation(_opaque(call, operands, results, working, wide), working, None)
    return rejected(expectation, got, formats, list(results), truth)


def _is_near(x: Array, y: Array) -> bool:
    at = np.isfinite(y)
    return bool(np.linalg.norm(x[at] - y[at]) <= np.linalg.norm(y[at]) / 2)


@np.errstate(all="ignore")
def rejected(
    expectation: Expectation,
    got: list[Array],
    dtypes: Sequence[Dtype | None],
    numbers: Sequence[int],
    truth: list[Array] | None = None,
) -> Miss | None:
    """With a `truth` of its own, the tape only tells how far rounding moves each entry."""
    truth = truth or expectation.truth
    shifted = [
        np.where(np.isfinite(true), x + (own - true), x) if own is not true else x
        for x, own, true in zip(got, expectation.truth, truth, strict=True)
    ]
    verdicts = expectation.assess(dict(enumerate(zip(shifted, dtypes, strict=True))))
    n, worst = max(verdicts.items(), key=lambda item: item[1].excess)
    if not worst.excess > 1:
        return None
    at = (np.abs(worst.assessment.error) / worst.assessment.limits.lenient).argmax()
    counts = np.isfinite(truth[n]) & (truth[n] > MASKED)
    relative = np.linalg.norm((got[n] - truth[n])[counts]) / np.linalg.norm(truth[n][counts])
    return Miss(
        numbers[n], float(got[n].flat[at]), float(truth[n].flat[at]), worst.excess, float(relative)
    )


def _cut_down(
    call: Call, operands: list[Any], results: dict[int, Any], wides: dict[int, Any]
) -> tuple[list[Any], dict[int, Any], dict[int, Any]]:
    """A part of the step, if a part of the operands gives that part of the results."""
    first = next(iter(results))
    for axis in range(-results[first].ndim, 0):
        excess = sum(x.numel() for x in operands) / _SAMPLED
        length = results[first].shape[axis]
        size = max(1 if axis < -2 else 16, math.ceil(length / max(excess, 1)))
        if size >= length or any(x.ndim < -axis or x.shape[axis] != length for x in wides.values()):
            continue
        off = (results[first] - wides[first]).abs().nan_to_num(0, 0, 0).movedim(axis, 0)
        start = min(int(off.reshape(length, -1).amax(1).argmax()), length - size)
        cut = {n: x.narrow(axis, start, size) for n, x in wides.items()}
        for parts in _cuts(operands, axis, length, start, size):
            if _gives(call, parts, cut):
                operands, wides = parts, cut
                results = {n: x.narrow(axis, start, size) for n, x in results.items()}
                break
    return operands, results, wides


def _cuts(
    operands: list[Any], axis: int, length: int, start: int, size: int
) -> Iterator[list[Any]]:
    """Of all operands that have the axis, and then of all but one."""
    having = [n for n, x in enumerate(operands) if x.ndim >= -axis and x.shape[axis] == length]
    for spared in (None, *having[::-1][: 3 * (len(having) > 1)]) if having else ():
        is_cut = (n in having and n != spared for n in range(len(operands)))
        yield [
            x.narrow(axis, start, size) if c else x for x, c in zip(operands, is_cut, strict=True)
        ]


def _gives(call: Call, operands: list[Any], wides: dict[int, Any]) -> bool:
    if call.is_custom:  # it may assume its shapes, and read past the end of a part
        return False
    try:
        found = call.on(operands, next(iter(wides.values())).real.dtype)
    except Exception:
        return False
    return all(
        found[n].shape == x.shape
        and (found[n] - x).nan_to_num(0, 0, 0).norm() <= 2.0**-16 * x.nan_to_num(0, 0, 0).norm()
        for n, x in wides.items()
    )


def is_backward_stable(call: Call, operands: list[Any], number: int, got: Any) -> bool:
    """Whether a result is right for operands and constants that are off by a rounding."""
    dtype = format_of(got.dtype)
    if not dtype or sum(x.numel() for x in (*operands, got)) > LARGEST:
        return False
    variants = [call, call.with_constants_in(dtype)] if isinstance(call, Operator) else [call]
    tapes = (_opaque(v, operands, {number: got}, dtype, torch.float64) for v in variants)
    judges = (Expectation(tape, dtype, None) for tape in tapes)
    return any(not rejected(judge, [real(widened(got))], [dtype], [number]) for judge in judges)


def cancellation(call: Call, operands: list[Any], result: int) -> float:
    """How many times larger a sum would be if no terms cancelled."""
    plain = call.on(operands, torch.float64)[result]
    added = call.on([x.abs() if x.is_floating_point() else x for x in operands], torch.float64)
    return max(
        1.0, float(added[result].nan_to_num(0, 0, 0).norm() / plain.nan_to_num(0, 0, 0).norm())
    )


def terms_of(call: Call, operands: list[Any], result: Any) -> int:
    """At most about how many numbers are added for one entry of the result."""
    if call.kind in (Kind.EXACT, Kind.ORDER, Kind.ARITHMETIC, Kind.FUNCTION) or not operands:
        return 1
    if call.name == "convolution":
        return int(operands[1][0].numel())
    if call.kind is Kind.PRODUCT and "convolution" not in call.name:
        return int(operands[-1].shape[-min(2, operands[-1].ndim)])
    largest = max(operands, key=torch.numel)
    if largest.shape == result.shape and call.kind is None and not isinstance(call, Kernel):
        return int(largest.shape[-1]) if largest.ndim and "softmax" in call.name else 1
    rows = largest.numel() // max(1, largest.shape[-1]) if largest.ndim else 1
    return int(max(largest.numel() // result.numel(), rows, *largest.shape, 1))
