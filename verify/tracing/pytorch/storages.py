"""What is known of each storage while the model runs."""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch

from verify.tracing.pytorch.calls import is_real
from verify.tracing.pytorch.graph import Memory, Region, flat_of
from verify.tracing.ranges import Marks


@dataclass(slots=True)
class State:
    """`memory` is None while the graph knows nothing of the contents.

    `escaped` has the contents at the time when code outside PyTorch got hold of them.
    """

    is_new: bool = False
    memory: Memory | None = None
    marks: Marks = field(default_factory=Marks)
    is_unset: bool = False
    escaped: Any = None
    partial_sum: Any = None


def extremes(x: Any) -> tuple[float, float]:
    x = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    low, high = (x.float() if x.dtype.itemsize == 1 else x).aminmax()
    return float(low), float(high)


def is_changed(before: Any, now: Any) -> bool:
    if torch.equal(before, now):
        return False
    return before.shape != now.shape or bool(
        ((before != now) & ~(before.isnan() & now.isnan())).any()
    )


class Storages:
    def __init__(self) -> None:
        self._states: WeakKeyDictionary[Any, State] = WeakKeyDictionary()
        self._originals: dict[Any, Any] = {}

    def state(self, tensor: Any) -> State:
        storage = tensor.untyped_storage()
        if storage not in self._states:
            self._states[storage] = State()
        return self._states[storage]

    def region(self, tensor: Any, *, is_made: bool = False) -> Region:
        """Contents that no step has made are given."""
        state = self.state(tensor)
        dtype = tensor.dtype.to_real() if tensor.is_complex() else tensor.dtype
        size = tensor.untyped_storage().nbytes() // dtype.itemsize
        memory = state.memory
        if memory and memory.dtype != dtype:  # its bits are read as another type's
            memory = Memory(size, dtype, tensor.device, flat_of(tensor).clone())
        elif not memory or (memory.size < size and not memory.size):
            memory = state.memory = Memory(size, dtype, tensor.device)
            if not (is_made or state.is_unset):
                memory.given = flat_of(tensor)
                if is_real(tensor) and tensor.numel() and not state.marks.origin:
                    state.marks = Marks.of_constant(*extremes(tensor))
        layout = tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset()
        return Region(memory, *layout, tensor.dtype, tensor.is_conj())

    def protect(self, tensor: Any) -> None:
        """Call it before a write. The graph keeps the old contents, and so does `restore`."""
        state, storage = self.state(tensor), tensor.untyped_storage()
        if not state.is_new and storage not in self._originals:
            self._originals[storage] = storage.clone()
        if (memory := state.memory) and not memory.is_rewritten:
            memory.is_rewritten = True
            memory.given = None if memory.given is None else memory.given.clone()

    def forget(self, tensor: Any) -> None:
        """From here on its contents are given."""
        state = self.state(tensor)
        state.memory, state.is_unset, state.partial_sum = None, False, None

    def restore(self) -> None:
        for storage, original in self._originals.items():
            if storage.nbytes() == original.nbytes():
                storage.copy_(original)
