"""A PyTorch run as a `Program`."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import torch

from verify.dtypes import DTYPES, Array, Dtype
from verify.following.tape import Kind
from verify.tracing.program import Distance, Edit, Output, Visitor
from verify.tracing.pytorch.calls import Rounding, Tensors, is_real
from verify.tracing.pytorch.graph import Change, Region, Replay, sample_of
from verify.tracing.pytorch.plain import Plain
from verify.tracing.pytorch.recording import Recording
from verify.tracing.pytorch.steps import upcast

_SMALL = 2**24
"""A run of fewer entries is replayed in float64 even if float32 would do."""


def numbers(x: Any) -> Array:
    """On the CPU, in float32 at least, with a complex number as a pair."""
    x = upcast(x.detach(), torch.float64 if x.real.dtype == torch.float64 else torch.float32)
    return x.numpy(force=True)  # type: ignore[no-any-return]


def _any_numbers(x: Any) -> Array:
    return numbers(x) if is_real(x) else x.numpy(force=True)


class Recorded:
    def __init__(
        self,
        recording: Recording,
        outputs: list[Output],
        regions: list[Region],
        dtype: Dtype,
        plain: Plain | None,
        progress: Callable[[float], None],
    ) -> None:
        self.entries, self.outputs = recording.graph.entries, outputs
        self._recording, self._graph, self._regions = recording, recording.graph, regions
        self._dtype, self._plain, self._progress = dtype, plain, progress
        # What overflows bfloat16 overflows float32 too.
        dtypes = (self.entries[found.step].dtype for found in recording.seen.watch.overflows)
        has_overflow = any(dtype is not DTYPES["float16"] for dtype in dtypes)
        is_large = recording.entries > _SMALL
        self._wide = (
            torch.float32 if dtype.bits == 16 and is_large and not has_overflow else torch.float64
        )
        # Two digits of a gradient are plenty, and float32 takes half the memory.
        self._for_gradients = torch.float32 if is_large and not has_overflow else torch.float64
        self._reversible: Replay | None = None

    def _run(self, replay: Replay, steps: Iterator[int]) -> list[Array]:
        with torch.no_grad():
            for step in steps:
                self._progress(step / (len(self.entries) + 1))
            # The way back undoes each write in place, which must not reach these.
            held = ((replay.read(region), region.memory.is_rewritten) for region in self._regions)
            return [numbers(x.clone() if is_rewritten else x) for x, is_rewritten in held]

    def truth(self) -> tuple[list[Array], dict[int, float]]:
        errors: dict[int, float] = {}
        tipped: dict[str, list[int]] = {}

        def compare(step: int, operands: Tensors, results: Tensors) -> Tensors:
            node = self._graph.nodes[step]
            if node.sample is not None:
                wide = next(x for x, region in zip(results, node.results, strict=True) if region)
                errors[step] = Distance.between(
                    numbers(node.sample), numbers(sample_of(wide))
                ).relative
            if node.choices is not None:
                now, then = (torch.atleast_1d(x) for x in (results[-1], node.choices))
                if node.call.name == "topk":  # the order of the chosen is of no account
                    now, then = now.sort().values, then.sort().values
                counts = tipped.setdefault(self.entries[step].place.line, [0, 0])
                counts[0] += int((now != then).sum())
                counts[1] += now.numel()
            return results

        is_reversible = self._recording.keeps_errors and self._wide == self._for_gradients
        replay = Replay(self._graph, self._wide, is_reversible=is_reversible)
        self._reversible = replay if is_reversible else None
        outputs = self._run(replay, replay.steps(compare))
        self._recording.seen.notes += [
            f"Rounding tips {changed:,} of {total:,} choices at {line}. The error and its shares"
            " leave that out: the wide run makes the same choices as the real one."
            for line, (changed, total) in tipped.items()
            if changed
        ]
        return outputs, errors

    def contributions(self, directions: Sequence[Array | None]) -> dict[int, float] | None:
        replay, self._reversible = self._reversible, None
        if not self._recording.keeps_errors:
            return None
        if not replay:
            replay = Replay(self._graph, self._for_gradients, is_reversible=True)
            self._run(replay, replay.steps())
        seeds = []
        for region, direction in zip(self._regions, directions, strict=True):
            if direction is not None:
                seed = torch.from_numpy(direction).to(self._for_gradients)
                is_complex = region.dtype.is_complex
                seeds.append(
                    (region, torch.view_as_complex(seed.contiguous()) if is_complex else seed)
                )
        moved = {}
        with torch.no_grad():
            for step, distance in replay.backwards(seeds):
                self._progress(1 - step / len(self.entries))
                moved[step] = distance
        return moved

    def _changed(
        self, change: Change, prepare: Callable[[int, Tensors], Tensors] | None = None
    ) -> list[Array]:
        self._reversible = None
        replay = Replay(self._graph, self._wide)
        return self._run(replay, replay.steps(change, prepare))

    def keeping(self, steps: Collection[int]) -> list[Array]:
        """A product that is not kept wide takes its operands in the narrow dtype, as on a GPU."""

        def rounded(tensors: Tensors, regions: Sequence[Region | None]) -> Tensors:
            pairs = zip(tensors, regions, strict=True)
            return [x.to(r.dtype).to(x.dtype) if r and is_real(x) else x for x, r in pairs]

        def prepare(step: int, operands: Tensors) -> Tensors:
            node = self._graph.nodes[step]
            is_product = node.call.kind is Kind.PRODUCT or "attention" in node.call.name
            if step in steps or not is_product:
                return operands
            # What was rounded already is left alone, which saves going over every weight.
            regions = [r if r.memory in unrounded else None for r in node.operands]
            return rounded(operands, regions)

        def change(step: int, operands: Tensors, results: Tensors) -> Tensors:
            node = self._graph.nodes[step]
            if step in steps or not self.entries[step].rounds:
                is_moved = any(region.memory in unrounded for region in node.operands)
                # A weight is kept wide for the sake of the product that takes it.
                if (step in steps or is_moved) and not isinstance(node.call, Rounding):
                    unrounded.update(region.memory for region in node.results if region)
                return results
            # A fused step or a sum errs by more than its last rounding, so it is really run.
            is_narrow = node.call.kind is Kind.PRODUCT or not unrounded & {
                r.memory for r in node.operands
            }
            dtype = self.entries[step].dtype
            inexact = (None, Kind.SUM, *[Kind.PRODUCT] * (dtype is DTYPES["float32"]))
            if is_narrow and node.call.kind in inexact:
                given = [x.to(r.dtype) for x, r in zip(operands, node.operands, strict=True)]
                return [x.to(y.dtype) for x, y in zip(node.call.on(given), results, strict=True)]
            return rounded(results, node.results)

        unrounded: set[Any] = set()
        return self._changed(change, prepare)

    def edited(self, edit: Edit) -> list[Array]:
        def change(step: int, operands: Tensors, results: Tensors) -> Tensors:
            def given() -> list[Array]:
                return [numbers(x) for x in operands if is_real(x)]

            changed = list(results)
            for n, (x, region) in enumerate(
                zip(results, self._graph.nodes[step].results, strict=True)
            ):
                is_rounded = region and self.entries[step].rounds and not x.is_complex()
                if is_rounded and (new := edit(step, given, numbers(x))) is not None:
                    changed[n] = torch.from_numpy(new).to(x.device)
            return changed

        return self._changed(change)

    def visited(self, visit: Visitor) -> Sequence[Hashable]:
        def held(regions: Sequence[Region | None], tensors: Tensors) -> dict[Hashable, Array]:
            return {r.memory: _any_numbers(x) for r, x in zip(regions, tensors, strict=True) if r}

        def change(step: int, operands: Tensors, results: Tensors) -> Tensors:
            node = self._graph.nodes[step]
            visit(step, held(node.operands, operands), held(node.results, results))
            return results

        self._changed(change)
        return [region.memory for region in self._regions]

    def _called(self, dtype: Any, see: Callable[[Any], None] | None = None) -> dict[int, Array]:
        found = self._plain.outputs(dtype, see) if self._plain else {}
        named = {n: numbers(found[o.name]) for n, o in enumerate(self.outputs) if o.name in found}
        return {n: x for n, x in named.items() if x.shape == self.outputs[n].values.shape}

    def in_float32(self, see: Callable[[Array], None] | None = None) -> dict[int, Array]:
        return self._called(torch.float32, see and (lambda x: see(_any_numbers(x))))

    def variation(self) -> float:
        again = self._called(getattr(torch, self._dtype.name))
        gaps = [Distance.between(x, self.outputs[n].values) for n, x in again.items()]
        return Distance.joint(gaps).relative
