"""Takes each step as it happens: runs it wide, has it examined, and adds it to the graph."""

import math
from functools import partial
from typing import Any

import torch

from verify.dtypes import Dtype, name_of
from verify.following.expectation import real
from verify.following.tape import Kind
from verify.following.torch_steps import format_of, widened
from verify.tracing.analysis import Observed
from verify.tracing.program import MASKED, Entry
from verify.tracing.pytorch.calls import Call, Narrow, Rounding, Tensors, is_real, like
from verify.tracing.pytorch.examiner import NO_WIDE_RUN, Examiner, Result
from verify.tracing.pytorch.graph import Graph, Node, Region, flat_of, sample_of
from verify.tracing.pytorch.steps import error_of
from verify.tracing.pytorch.storages import Storages, extremes, is_changed
from verify.tracing.ranges import Details, Marks
from verify.tracing.results import Place, Unjudged

_JUMPS = dict.fromkeys(("threshold_backward", "hardtanh_backward", "leaky_relu_backward"), 1)
_JUMPS |= dict.fromkeys(("round", "floor", "ceil", "trunc", "sign", "sgn"), 0)
"""The operand on which a step depends by jumps, which no gradient shows."""
_NOT_UNIQUE = (
    "_svd",
    "_eig",
    "_eigh",
    "_qr",
    "_lu",
    "_lu_factor_ex",
    "_solve_ex",
    "_det",
    "_slogdet",
)
"""Vectors may change sign, and a factorization may pivot in another way."""
CHOICES = ("topk", "argmax", "argmin")
_BYTES_PER_ENTRY = 8
"""For the shares: a step's error in 16 bits, its wide value, and some of its gradient."""


class Recording:
    """`opaque` has the steps at which a replay meets numbers that were rounded, with the dtype."""

    def __init__(self, max_bytes: float) -> None:
        self.graph, self.storages, self.seen = Graph(), Storages(), Observed()
        self.entries, self.keeps_errors = 0, True
        self.opaque: list[tuple[int, Dtype | None]] = []
        self._examiner = Examiner(self.seen)
        self._most_entries = max_bytes / _BYTES_PER_ENTRY
        self._casts: dict[int, tuple[Any, Any, Place]] = {}

    def cast(self, source: Any, dtype: Any, device: Any, place: Place) -> Any:
        """A copy of a weight or an argument. Its rounding is a step, just before its first use."""
        source = source.detach()
        is_rounded = dtype and source.is_floating_point() and source.itemsize > 1
        copy = source.to(device or source.device, dtype if is_rounded else source.dtype)
        if copy.dtype != source.dtype and copy.layout == torch.strided:
            self._casts[id(self.storages.state(copy))] = source, copy, place
            self.storages.state(copy).is_new = True
        return copy

    def read(self, tensor: Any, place: Place) -> Region:
        state = self.storages.state(tensor)
        if pending := self._casts.pop(id(state), None):
            source, copy, where = pending
            source = source.to(copy.device)
            self.step(Rounding(), [source], [self.storages.region(source)], [copy], where)
        if state.escaped is not None:
            if is_changed(state.escaped, flat_of(tensor)):
                self.cut([tensor], "outside code", place, "it wrote a tensor that is read here")
            state.escaped = None
        return self.storages.region(tensor)

    def cut(self, results: Tensors, name: str, place: Place, reason: str | None) -> None:
        """The results become constants. A `reason` says why that leaves a step unjudged."""
        for result in results:
            self.storages.forget(result)
        if reason:
            self.seen.unjudged.append(Unjudged(place.module, place.line, name, reason))
            self.seen.notes.append(
                "The error leaves out what passes through code that cannot be run again."
            )
            self.opaque += [(len(self.graph.nodes), format_of(x.dtype)) for x in results]

    def step(
        self,
        call: Call,
        operands: Tensors,
        regions: list[Region],
        results: Tensors,
        place: Place,
        *,
        originals: Tensors | None = None,
        wides: Tensors | None = None,
    ) -> None:
        """`operands` have the values from before the step, and `originals` are the tensors."""
        number = len(self.graph.nodes)
        dtypes = {n: d for n, x in enumerate(results) if x.numel() and (d := format_of(x.dtype))}
        rounds = _rounds(call, operands, [results[n] for n in dtypes])
        entry = Entry(call.name, place, next(iter(dtypes.values()), None), rounds)
        states = [self.storages.state(x) for x in originals or operands]
        given = [state.marks for state in states]
        held = [s.partial_sum for s in states if s.partial_sum and s.partial_sum.region in regions]
        for state in states:
            state.partial_sum = None
        marks = {}
        for n, dtype in dtypes.items():
            details = partial(_details, call, operands, results, n)
            marks[n] = self.seen.watch.marks(
                number, entry, dtype, extremes(results[n]), given, call.scalars, details
            )
        made = [self._written(x, marks.get(n)) for n, x in enumerate(results)]
        node = Node(call, regions, made, [None] * len(results))
        bits = max((dtype.bits for dtype in dtypes.values()), default=0)
        if call.name.endswith(_NOT_UNIQUE):
            self._examiner.leave(entry, "its result is not unique")
        elif rounds and (bits < 64 or call.is_custom):
            wides = wides or _wide_run(call, operands, results, bits)
            if not wides:
                node.call = Narrow(call, [x.dtype for x in operands])
                self.opaque.append((number, entry.dtype))
                self._examiner.leave(entry, NO_WIDE_RUN)
        if rounds and bits == 64:
            self._examiner.leave(entry, "nothing is wider than float64")
        elif wides:
            is_tainted = any(m.origin for m in (*given, *marks.values()))
            is_finite = not is_tainted and not any(m.is_mask for m in marks.values())
            compared = {n: _compared(results[n], d, wides[n], is_finite) for n, d in dtypes.items()}
            self._examiner.judge(number, entry, call, operands, compared, is_tainted)
            if made[0] and not is_tainted:
                summed = self._examiner.summed(number, entry, made[0], compared[0], held)
                self.storages.state(results[0]).partial_sum = summed
            for n, result in (
                compared.items() if self.keeps_errors and not isinstance(call, Rounding) else ()
            ):
                # bfloat16 has float32's range, and two digits of an error are plenty.
                node.errors[n] = (
                    result.error if result.error.is_complex() else result.error.bfloat16()
                )
            node.sample = sample_of(results[min(dtypes)])
            if entry.may_round_integers and compared[0].error.any():
                entry.rounds_integers = not compared[0].size.frac().any()
        elif call.name == "copy" and made[0]:  # as `total[0] += x` ends with
            for total in (total for total in held if total.region == regions[1]):
                self.storages.state(results[0]).partial_sum = total._replace(region=made[0])
        if call.name in _JUMPS and self.keeps_errors:
            node.real = {_JUMPS[call.name]: operands[_JUMPS[call.name]].detach().clone()}
        if call.name in CHOICES:
            node.choices = results[-1].clone()
        self.graph.add(node, entry)
        self._count(sum(results[n].numel() for n in dtypes))

    def _written(self, result: Any, marks: Marks | None) -> Region | None:
        if marks is None:
            self.storages.forget(result)
            return None
        state = self.storages.state(result)
        if state.memory:
            state.memory.is_rewritten = True
        is_partial = result.numel() * result.itemsize < result.untyped_storage().nbytes()
        region = self.storages.region(result, is_made=True)
        state.marks, state.is_unset = marks.joined(state.marks) if is_partial else marks, False
        return region

    def _count(self, entries: int) -> None:
        self.entries += entries
        if self.keeps_errors and self.entries > self._most_entries:
            self.keeps_errors = False
            for node in self.graph.nodes:
                node.errors, node.real = [], None


def _compared(got: Any, dtype: Dtype, wide: Any, is_finite: bool) -> Result:
    got, wide = got.detach().to(wide.dtype if dtype.bits == 8 else got.dtype), wide.detach()
    size = (
        wide
        if is_finite
        else torch.where(got.isfinite() & wide.isfinite() & (wide.real > MASKED), wide, 0)
    )
    return Result(got, dtype, wide, error_of(got, wide, is_finite=is_finite), size)


def _rounds(call: Call, operands: Tensors, results: Tensors) -> bool:
    """False for a step that only moves or chooses numbers, into a dtype that holds them."""
    if call.kind not in (Kind.EXACT, Kind.ORDER) or not results:
        return bool(results)
    held = results[0].dtype
    sources = (x.dtype for x in operands if is_real(x) or call.name in ("_to_copy", "copy"))
    return any(isinstance(s, float) and math.isfinite(s) and s % 1 for s in call.scalars) or any(
        dtype not in (held, torch.bool) and dtype.itemsize >= held.itemsize for dtype in sources
    )


def _wide_run(call: Call, operands: Tensors, results: Tensors, bits: int) -> Tensors | None:
    """float32 is wide enough for 16 bits, and several times as fast as float64."""
    for wide in (torch.float32, torch.float64) if bits <= 16 else (torch.float64, torch.float32):
        try:
            with torch.no_grad():
                found = call.on(operands, wide)
        except Exception:
            continue
        expected = [(y.shape, like(y.dtype, wide)) for y in results]
        if [(x.shape, x.dtype) for x in found] == expected:
            return found
    return None


def _details(call: Call, operands: Tensors, results: Tensors, n: int) -> Details:
    wides = _wide_run(call, operands, results, 64)
    reals = [(real(widened(x)), name_of(x.dtype)) for x in operands if is_real(x)]
    return Details(reals, real(widened(results[n])), real(widened(wides[n])) if wides else None)
