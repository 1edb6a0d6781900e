"""A whole run as steps that read and write memory, to be run again and differentiated.

A tensor is a region of a storage. So views, tied weights and steps in place need no rules of their
own. The graph holds no activations, only the constants, and a replay frees each value after its
last use.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch

from verify.errors import UsageError
from verify.following.tape import Kind
from verify.tracing.program import SAMPLE, Entry
from verify.tracing.pytorch.calls import Call, Rounding, Tensors, is_real, like, pulled_back


@dataclass(eq=False, slots=True)
class Memory:
    """A storage. `given` has its first contents, flat, unless a step makes them.

    Complex numbers are held as pairs. Integers are always given, so a replay repeats every choice.
    """

    size: int
    dtype: Any
    device: Any
    given: Any = None
    is_rewritten: bool = False
    last_use: int = -1


@dataclass(frozen=True, slots=True)
class Region:
    memory: Memory
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: Any
    is_conjugate: bool = False

    def within(self, flat: Any) -> Any:
        if self.dtype.is_complex:
            flat = torch.view_as_complex(flat[: len(flat) // 2 * 2].view(-1, 2))
        view = flat.as_strided(self.shape, self.strides, self.offset)
        return view.conj() if self.is_conjugate else view

    def add(self, flat: Any, values: Any) -> None:
        """Entries that are one in memory, as after `expand` or `unfold`, receive their sum."""
        view = self.within(flat)
        if not _overlaps(self.shape, self.strides):
            view.add_(values)
            return
        whole = torch.zeros_like(flat, requires_grad=True)
        with torch.enable_grad():
            flat += pulled_back([self.within(whole)], [values], [whole])[0]


def _overlaps(shape: Sequence[int], strides: Sequence[int]) -> bool:
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def flat_of(tensor: Any) -> Any:
    """The whole storage of a tensor."""
    dtype = tensor.dtype.to_real() if tensor.is_complex() else tensor.dtype
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())


def sample_of(x: Any) -> Any:
    """Entries at a stride that shares no factor with likely widths."""
    if x.numel() <= SAMPLE:
        return x.detach().flatten().clone()
    places = torch.arange(SAMPLE, device=x.device) * 1_000_003 % x.numel()
    return x.detach().take(places)


@dataclass(eq=False, slots=True)
class Node:
    """`errors` has what each result had beyond the wide one. A result that is None is not real.

    `real` has operands on which the step depends by jumps, as a ReLU's gradient does.
    """

    call: Call
    operands: list[Region]
    results: list[Region | None]
    errors: Tensors
    sample: Any = None
    real: dict[int, Any] | None = None
    choices: Any = None


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.entries: list[Entry] = []

    def add(self, node: Node, entry: Entry) -> None:
        self.use([*node.operands, *node.results])
        self.nodes.append(node)
        self.entries.append(entry)

    def use(self, regions: Sequence[Region | None]) -> None:
        """Keeps these until the next step is over."""
        for region in filter(None, regions):
            region.memory.last_use = max(region.memory.last_use, len(self.nodes))


Change = Callable[[int, Tensors, Tensors], Tensors]
"""Takes a step's number, operands and results, and returns the results to go on with."""


class Replay:
    """One run in `wide`. If it `is_reversible`, it keeps what `backwards` needs."""

    def __init__(self, graph: Graph, wide: Any, *, is_reversible: bool = False) -> None:
        self._graph, self._wide, self._is_reversible = graph, wide, is_reversible
        self._flats: dict[Memory, Any] = {}
        self._ending: dict[int, list[Memory]] = {}
        self._local: list[tuple[Tensors, Tensors, list[tuple[Any, Any]]]] = []
        self._varying: set[Memory] = set()

    def _flat(self, memory: Memory) -> Any:
        if memory not in self._flats:
            dtype = like(memory.dtype, self._wide)
            if memory.given is None:
                self._hold(memory, torch.zeros(memory.size, dtype=dtype, device=memory.device))
            else:
                self._hold(memory, memory.given.to(dtype, copy=memory.is_rewritten))
        return self._flats[memory]

    def _hold(self, memory: Memory, flat: Any) -> None:
        self._flats[memory] = flat
        self._ending.setdefault(memory.last_use, []).append(memory)

    def read(self, region: Region) -> Any:
        return region.within(self._flat(region.memory))

    def steps(
        self,
        change: Change | None = None,
        prepare: Callable[[int, Tensors], Tensors] | None = None,
    ) -> Iterator[int]:
        """Yields the number of each step before it runs, and at last that of all."""
        for step, node in enumerate(self._graph.nodes):
            yield step
            self._perform(step, node, change, prepare)
            for memory in self._ending.pop(step, ()):
                del self._flats[memory]
        yield len(self._graph.nodes)

    def _perform(
        self,
        step: int,
        node: Node,
        change: Change | None,
        prepare: Callable[[int, Tensors], Tensors] | None,
    ) -> None:
        operands = [self.read(region) for region in node.operands]
        if prepare:
            operands = prepare(step, operands)
        if self._is_reversible:
            # Through `data`, autograd does not see later writes. `backwards` undoes them in time.
            varying = (region.memory in self._varying for region in node.operands)
            operands = [x.data.requires_grad_(v) for x, v in zip(operands, varying, strict=True)]
        results = self._results(step, node, operands)
        values = [x.detach() for x in results]
        if change:
            values = change(step, [x.detach() for x in operands], values)
        undo = []
        for region, value in zip(node.results, values, strict=True):
            if region and not self._adopts(region, value, node):
                target = self.read(region)
                if self._is_reversible and region.memory.is_rewritten:
                    undo.append((target, target.clone()))
                if not _overlaps(region.shape, region.strides):
                    target.copy_(value)
                else:
                    region.add(self._flat(region.memory), value - target)
            if region:
                self._varying.add(region.memory)
        if self._is_reversible:
            self._local.append((operands, results, undo))

    def _results(self, step: int, node: Node, operands: Tensors) -> Tensors:
        """A kernel may take float32 at most, and a step with `out=` cannot be differentiated."""
        ways = product((self._is_reversible, False), (self._wide, torch.float32))
        for is_differentiated, wide in ways:
            try:
                with torch.set_grad_enabled(is_differentiated):
                    return [x.to(like(x.dtype, self._wide)) for x in node.call.on(operands, wide)]
            except Exception as error:
                reason = str(error).partition("\n")[0]
        entry = self._graph.entries[step]
        raise UsageError(f"`{entry.operator}` at {entry.place.line} cannot be run wide: {reason}")

    def _adopts(self, region: Region, value: Any, node: Node) -> bool:
        """Takes a result's own storage for a new memory, which saves a copy."""
        memory = region.memory
        if memory in self._flats or memory.given is not None or memory.is_rewritten:
            return False
        layout = (tuple(value.stride()), value.storage_offset(), value.is_conj(), value.dtype)
        if layout != (region.strides, region.offset, False, like(region.dtype, self._wide)):
            return False
        if node.call.is_custom or len(flat := flat_of(value)) != memory.size:
            return False
        self._hold(memory, flat)
        return True

    def backwards(self, seeds: list[tuple[Region, Any]]) -> Iterator[tuple[int, float]]:
        """For each step, last first: the gradient at its results times their errors."""
        adjoints: dict[Memory, Any] = {}

        def receive(region: Region, gradient: Any) -> None:
            memory = region.memory
            if memory not in adjoints:
                adjoints[memory] = torch.zeros(memory.size, dtype=self._wide, device=memory.device)
            region.add(adjoints[memory], gradient.to(memory.device))

        self._flats.clear()
        while seeds:
            receive(*seeds.pop())
        for step, node in reversed(list(enumerate(self._graph.nodes))):
            operands, results, undo = self._local.pop()
            for target, before in reversed(undo):
                target.copy_(before)
            taken = [_taken(region, adjoints) for region in node.results]
            reached = [n for n, gradient in enumerate(taken) if gradient is not None]
            if isinstance(node.call, Rounding) and node.results[0]:  # as large as the weights
                node.errors = [results[0].to(node.results[0].dtype) - results[0]]
            moved = sum(_dot(taken[n], node.errors[n]) for n in reached if node.errors)
            if node.real and reached:
                with torch.no_grad():
                    tipped = [node.real.get(n, x) for n, x in enumerate(operands)]
                    moved += _dot(taken[0], node.call.on(tipped, self._wide)[0] - results[0])
            node.errors = []
            yield step, moved
            inputs = [
                (r, x) for r, x in zip(node.operands, operands, strict=True) if x.requires_grad
            ]
            gradients = self._pulled_back(node, operands, results, taken)
            for (region, _), gradient in zip(inputs, gradients, strict=True):
                if gradient is not None:
                    is_sound = node.call.kind is Kind.EXACT or gradient.sum().isfinite()
                    receive(region, gradient if is_sound else gradient.nan_to_num(0, 0, 0))

    def _pulled_back(
        self, node: Node, operands: Tensors, results: Tensors, taken: Tensors
    ) -> Tensors:
        """What reaches a step with no derivative stays unexplained."""
        inputs = [x for x in operands if x.requires_grad]
        reached = [n for n, gradient in enumerate(taken) if gradient is not None]
        upstreams = [taken[n] for n in reached]
        for wide in (self._wide, torch.float32) if node.call.adjoint and reached else ():
            with suppress(Exception):
                found = node.call.adjoint([x.detach() for x in operands], taken, wide)  # type: ignore[misc]
                return [g for g, x in zip(found, operands, strict=True) if x.requires_grad]
        with suppress(Exception):
            return pulled_back([results[n] for n in reached], upstreams, inputs)
        if node.call.opened:
            with suppress(Exception), torch.enable_grad():
                results = node.call.opened.on(operands, self._wide)
                return pulled_back([results[n] for n in reached], upstreams, inputs)
        return [None] * len(inputs)


def _taken(region: Region | None, adjoints: dict[Memory, Any]) -> Any:
    """The gradient at a result. What was there before the step has none yet."""
    if not region or region.memory not in adjoints:
        return None
    view = region.within(adjoints[region.memory])
    if not region.memory.is_rewritten:
        return region.within(adjoints.pop(region.memory))
    gradient = view.clone()
    view.zero_()
    return gradient


def _dot(gradient: Any, error: Any) -> float:
    if error is None or not is_real(error):
        return 0.0
    return float((gradient.conj() * error).sum().real)
