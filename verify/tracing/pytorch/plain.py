"""Calls the model again, unobserved, with the same random numbers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from verify.tracing.analysis import Request
from verify.tracing.pytorch.calls import Mode, Operator, is_real, tensors_in
from verify.tracing.pytorch.recording import CHOICES
from verify.tracing.pytorch.storages import Storages
from verify.tracing.pytorch.structures import generators
from verify.tracing.pytorch.twins import Named, Rerun, Unrepeatable


class _Passing(Mode):
    """Shows each tensor to `see`, and keeps what is needed to undo writes to older ones.

    It repeats the `choices` of `topk` and `argmax`, so that a tipped one hides nothing else.
    """

    def __init__(
        self, dtype: Any, see: Callable[[Any], None] | None, choices: Sequence[Any]
    ) -> None:
        super().__init__()
        self._choices = list(choices)[::-1]
        self.storages, self._dtype, self._see = Storages(), dtype, see

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Operator(func, args, kwargs or {})
        for n in call.written:
            self.storages.protect(call.operands[n])
        for x in call.operands if self._see else ():
            self._see(x)  # type: ignore[misc]
        returned = func(*args, **(kwargs or {}))
        if call.name in CHOICES and is_real(args[0]) and self._choices:
            *values, indices = tensors_in(returned)
            if (chosen := self._choices.pop()).shape == indices.shape:
                indices.copy_(chosen)
                for x in values:
                    x.copy_(args[0].gather(args[2] if args[2:] else -1, indices))
        given = {x.untyped_storage() for x in call.operands}
        for x in tensors_in(returned):
            if x.untyped_storage() not in given:
                self.storages.state(x).is_new = True
                if is_real(x) and 1 < x.itemsize < self._dtype.itemsize:
                    raise Unrepeatable  # the model narrows its own numbers
            if self._see:
                self._see(x)
        return returned


class Plain:
    def __init__(self, request: Request) -> None:
        """Call it before the model first runs."""
        self._request, self.reset = request, generators()
        self.draws: Sequence[Any] = ()
        self.choices: Sequence[Any] = ()

    @contextmanager
    def _undone(self, mode: _Passing) -> Iterator[None]:
        self.reset()
        try:
            with torch.no_grad(), suppress(Exception), mode:
                yield
        finally:
            mode.storages.restore()
            self.reset()

    def outputs(self, dtype: Any, see: Callable[[Any], None] | None = None) -> Named:
        """By their names in the report. There are none if it cannot run in that dtype alone."""
        request, found = self._request, {}
        with self._undone(_Passing(dtype, see, self.choices)):
            found = Rerun(request.model, request.args, request.kwargs, {}, self.draws, {}).outputs(
                dtype
            )
        return {f"output{path}": x for path, x in found.items()}
