"""Sees every operator of a run, through the dispatcher, and hands it to a recording."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass

from verify.dtypes import dtype_named
from verify.following.torch_steps import format_of
from verify.tracing.pytorch import steps
from verify.tracing.pytorch.calls import (
    Mode,
    Operator,
    Tensors,
    is_foreign,
    is_real,
    is_slow_product,
    tensors_in,
)
from verify.tracing.pytorch.graph import flat_of
from verify.tracing.pytorch.places import Places
from verify.tracing.pytorch.recording import CHOICES, Recording

_PROBED_ROWS = 2
EMULATED = (
    "Large 16-bit matrix products were computed in float32 and rounded, which is much faster on a"
    " CPU. PyTorch's own kernel was judged on two rows of each."
)
_LIKE = ("_like", "new_")


class Observer(Mode):
    """`draws` gathers the random tensors.

    `decisions` numbers the steps at which real numbers decided an index, a mask or a branch.
    """

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording, self.places = recording, Places()
        self.is_paused = False
        self.draws: Tensors = []
        self.decisions: list[int] = []
        self.escapes: set[str] = set()
        """The modules whose own code takes numbers out of PyTorch."""

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_paused = self.is_paused, True
        try:
            with _disable_current_modes():
                yield
        finally:
            self.is_paused = before

    def escape(self, tensor: Any, how: str) -> None:
        """Code outside PyTorch may now read the tensor, or write it."""
        place, recording = self.places.here(), self.recording
        with self.paused():
            recording.read(tensor, place)
            if how != "tolist":
                recording.storages.protect(tensor)
                recording.storages.state(tensor).escaped = flat_of(tensor).clone()
        self.escapes.add(place.module)
        recording.cut([], f"Tensor.{how}", place, "it takes numbers out of PyTorch")
        recording.opaque.append((len(recording.graph.nodes), format_of(tensor.dtype)))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(map(is_traceable_wrapper_subclass, tensors_in(args) if types else ())):
            return NotImplemented  # it comes back as steps on plain tensors
        if func._can_decompose() and not is_foreign(func):  # only in inference mode
            with self:
                return func.decompose(*args, **kwargs)
        if func.is_view or torch.Tag.inplace_view in func.tags or func.namespace == "profiler":
            return func(*args, **kwargs)
        if func is torch.ops.aten.native_dropout.default and args[2] is not False and args[1] < 1:
            with self:
                mask = torch.empty_like(args[0], dtype=torch.bool).bernoulli_(1 - args[1])
                return args[0] * mask * (1 / (1 - args[1])), mask
        before, self.is_paused = self.is_paused, True
        try:
            with torch._C.DisableTorchFunction():
                return self._observe(Operator(func, args, kwargs), args, kwargs)
        finally:
            self.is_paused = before

    def _observe(self, call: Operator, args: Any, kwargs: Any) -> Any:
        recording, storages, place = self.recording, self.recording.storages, self.places.here()
        tensors, call.operands = call.operands, []
        call.is_custom = is_foreign(call.operator)
        regions = [recording.read(x, place) for x in tensors]
        operands = [x.clone() if n in call.written else x for n, x in enumerate(tensors)]
        for n in call.written:
            storages.protect(tensors[n])
        wides = self._emulated(call, tensors)
        returned = wides[0].to(tensors[0].dtype) if wides else call.operator(*args, **kwargs)
        results = call.results(returned, tensors)
        known = {x.untyped_storage() for x in tensors}
        new = [x for x in results if x.untyped_storage() not in known]
        for x in new:
            storages.state(x).is_new = True
        if any(map(is_real, tensors)) and not (results and all(map(is_real, results))):
            self.decisions.append(len(recording.graph.nodes))
        if not new and not call.written:
            return returned
        if "empty" in call.name:
            for x in new:
                flat_of(x).zero_()  # so that a replay starts from the same contents
                storages.state(x).is_unset = is_real(x)
        elif torch.Tag.nondeterministic_seeded in call.operator.tags:
            is_draw = call.written or "_like" in call.name or not any(map(is_real, tensors))
            is_draw = is_draw or call.name in ("bernoulli", "multinomial")
            recording.cut(results, call.name, place, None if is_draw else "it draws random numbers")
            self.draws += [x.clone() for x in results]
        elif any(map(is_real, results)) or (call.name in CHOICES and is_real(tensors[0])):
            if any(part in call.name for part in _LIKE):  # it takes nothing but the shape
                operands = tensors = [tensors[0].new_zeros(()).expand_as(tensors[0])]
                regions = [storages.region(tensors[0])]
            recording.step(call, operands, regions, results, place, originals=tensors, wides=wides)
        else:
            recording.cut(results, call.name, place, None)
        return returned

    def _emulated(self, call: Operator, operands: Tensors) -> Tensors | None:
        """The wide result of a slow product, if the real kernel gives the same on a few rows."""
        if not is_slow_product(call, operands):
            return None
        *bias, left, right = operands

        def rows(x: Any) -> Any:
            return x[..., -_PROBED_ROWS:, :] if x.ndim > 1 else x

        probe = call.run([*map(rows, bias), rows(left), right])[0]
        wides = call.on(operands, torch.float32)
        error = steps.error_of(probe, rows(wides[0]), is_finite=bool(probe.isfinite().all()))
        if steps.suspicion(error, rows(wides[0]), dtype_named(probe.dtype)) > 1:
            return None
        self.recording.seen.notes.append(EMULATED)
        return wides
