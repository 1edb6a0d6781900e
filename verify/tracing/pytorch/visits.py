"""Notes what each matched module is given and returns, as regions of the graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from verify.tracing.pytorch.calls import is_dense, is_real
from verify.tracing.pytorch.graph import Memory, Region
from verify.tracing.pytorch.matching import Pairs
from verify.tracing.pytorch.observer import Observer
from verify.tracing.pytorch.structures import generators, leaves, mapped
from verify.tracing.pytorch.twins import Named
from verify.tracing.results import Place, TraceFinding


@dataclass(eq=False)
class Visit:
    """One call of a matched module, from step `start` up to step `end`.

    `inputs` are its arguments, keywords and buffers, which hold regions until they are replayed.
    `offsets` is what its own code adds to each output of the other model's, and `choices` are
    its integer outputs. `dtype` is set if its real arguments and its weights all have that one.
    """

    name: str
    function: Any
    start: int
    inputs: Any
    arguments: set[Memory]
    line: str
    kinds: dict[int | str, str]
    dtype: Any = None
    draws: slice = field(default_factory=lambda: slice(0))
    reset: Callable[[], None] = field(default_factory=generators)
    end: int = -1
    outputs: Any = None
    choices: Named = field(default_factory=dict)
    inner: list["Visit"] = field(default_factory=list)
    finding: TraceFinding | None = None
    offsets: Named | None = None

    def within(self) -> Iterator["Visit"]:
        for visit in self.inner:
            yield from (*visit.within(), visit)


def kinds_of(args: Any, kwargs: Any) -> dict[int | str, str]:
    """Of the arguments that are None or tensors."""
    given = (dict(enumerate(args)) | kwargs).items()
    tensors = {key: "real" if is_real(x) else str(x.dtype) for key, x in given if is_dense(x)}
    return tensors | {key: "none" for key, x in given if x is None}


class Visits:
    """`events` has each start and end in order: its step, its visit, and whether it is a start."""

    def __init__(self, model: Any, pairs: Pairs, observer: Observer) -> None:
        self._model, self._pairs = model, pairs
        self._observer, self._recording = observer, observer.recording
        self._open: list[Visit] = []
        self.events: list[tuple[int, Visit, bool]] = []

    def marked(self) -> Callable[..., Any]:
        """The model, noting the calls of its matched modules. The caller preserves them."""
        for name in filter(None, self._pairs.modules):
            module = self._pairs.ours[name]
            # Unlike a hook, this sees the arguments before other hooks change them.
            module._compiled_call_impl = partial(self._visit, name, module, module._call_impl)
        return partial(self._visit, "", self._model, self._model)

    def _visit(self, name: str, function: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._observer.is_paused or torch._C._current_autograd_node() is not None:
            return call(*args, **kwargs)
        nodes = self._recording.graph.nodes
        buffers = (
            dict(function.named_buffers(name)) if isinstance(function, torch.nn.Module) else {}
        )
        place, draws = self._observer.places.here(), self._observer.draws
        given, arguments = self._regions((args, kwargs), place)
        inputs = *given, self._regions(buffers, place)[0]
        self._recording.graph.use(arguments)
        visit = Visit(
            name,
            function,
            len(nodes),
            inputs,
            {r.memory for r in arguments},
            place.line,
            kinds_of(args, kwargs),
        )
        weights = function.parameters() if isinstance(function, torch.nn.Module) else ()
        dtypes = {x.dtype for x in (*arguments, *weights) if x.dtype.is_floating_point}
        if len(dtypes) == 1 and not torch._C._is_any_autocast_enabled():
            (visit.dtype,) = dtypes
        first = len(draws)
        self.events.append((visit.start, visit, True))
        self._open.append(visit)
        try:
            result = call(*args, **kwargs)
        finally:
            self._open.pop()
        outputs = {path: y for path, y in leaves(result) if is_dense(y) and is_real(y)}
        with self._observer.paused():
            chosen = ((path, y) for path, y in leaves(result) if is_dense(y) and not is_real(y))
            visit.choices = {path: y.clone() for path, y in chosen}
        visit.outputs = self._regions(outputs, place)[0]
        visit.end, visit.draws = len(nodes), slice(first, len(draws))
        self.events.append((visit.end, visit, False))
        if self._open:
            self._open[-1].inner.append(visit)
        return result

    def _regions(self, value: Any, place: Place) -> tuple[Any, list[Region]]:
        found: list[Region] = []

        def region(tensor: Any) -> Any:
            found.append(self._recording.read(tensor, place))
            return found[-1]

        with self._observer.paused():
            changed = mapped(value, lambda x: region(x) if is_dense(x) else x)
        self._recording.graph.use(found)
        return changed, found
