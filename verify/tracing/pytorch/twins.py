"""Runs a module of either model by itself, in a chosen dtype, on inputs from a replay."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from verify.tracing.program import MASKED
from verify.tracing.pytorch.calls import (
    Mode,
    Operator,
    Widening,
    is_dense,
    is_real,
    is_slow_product,
    like,
    plainly,
    pulled_back,
    tensors_in,
)
from verify.tracing.pytorch.places import called
from verify.tracing.pytorch.structures import leaves, mapped, modules_of, preserved

_MOST_WIDENED = 2**26
"""A module with more weights than this has each widened only while a step uses it."""
_NOISE = 2.0**-24
"""A gradient this much smaller than the largest may be a rounded zero, as a key's bias has."""

Named = dict[str, Any]


class _Repeating(Mode):
    """Gives random steps what the traced run drew, in order."""

    def __init__(self, draws: Sequence[Any]) -> None:
        super().__init__()
        self._draws = list(draws)[::-1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = func(*args, **(kwargs or {}))
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in func.name():
            for x in tensors_in(returned):
                if not self._draws or self._draws[-1].numel() != x.numel():
                    raise Unrepeatable
                x.copy_(self._draws.pop().reshape(x.shape))
        return returned


class _FastProducts(Mode):
    """A CPU is far faster at a 16-bit product in float32, and rounds it just the same."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Operator(func, args, kwargs or {})
        if is_slow_product(call, call.operands):
            return call.on(call.operands, torch.float32)[0].to(call.operands[0].dtype)
        return func(*args, **(kwargs or {}))


class _WideOperands(TorchFunctionMode):  # type: ignore[misc]
    """Widens weights before a function such as `conv2d` compares their dtype with its input's."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") not in ("__get__", "size", "dim", "numel"):
            args, kwargs = mapped((args, kwargs), lambda x: x.to(like(x.dtype, torch.float64)))
        return func(*args, **(kwargs or {}))


class Unrepeatable(Exception):
    """The module draws random numbers that the traced run did not."""


class Misshapen(Exception):
    """Inside its own model, a part is given another layout than ours is."""


@dataclass
class Rerun:
    """`stand_ins` replace weights and buffers, by id. `offsets` are added to what parts return.

    They are listed for each part in the order of its calls, with None for a call to leave alone.
    Integers among them replace the part's own. `reset` sets Python's and NumPy's generators, and
    `listeners` are told what a part is given.
    """

    function: Any
    args: Any
    kwargs: Any
    stand_ins: Mapping[int, Any]
    draws: Sequence[Any]
    offsets: Mapping[Any, list[Named | None]]
    reset: Callable[[], None] = lambda: None
    listeners: Mapping[Any, Callable[..., None]] = field(default_factory=dict)

    @property
    def is_large(self) -> bool:
        modules = modules_of(self.function).values()
        return bool(sum(x.numel() for m in modules for x in m.parameters(False)) > _MOST_WIDENED)

    def outputs(self, dtype: Any = torch.float64) -> Named:
        with self._prepared(dtype, is_differentiated=False) as (run, _):
            return run()

    def gradients(self, weights: Named, paths: Sequence[str], dtype: Any = torch.float64) -> Named:
        """In the arguments and the named `weights`, for fixed random gradients at those outputs."""
        with torch.enable_grad(), self._prepared(dtype, is_differentiated=True) as (run, copies):
            inputs = {f"`{path[1:]}`": x for path, x in leaves(copies.pop(0))}
            inputs |= {f"`{name}`": copies[id(x)] for name, x in weights.items()}
            inputs = {name: x.requires_grad_() for name, x in inputs.items() if is_real(x)}
            found = run()
            outputs = [found[path] for path in paths]
            upstreams = [_pattern(y) for y in outputs]
            gradients = pulled_back(outputs, upstreams, list(inputs.values()))
        pairs = zip(inputs.items(), gradients, strict=True)
        return {name: torch.zeros_like(x) if g is None else g for (name, x), g in pairs}

    @contextmanager
    def _prepared(
        self, dtype: Any, *, is_differentiated: bool
    ) -> Iterator[tuple[Callable[[], Named], dict[int, Any]]]:
        modules = modules_of(self.function).values()
        state = [
            (table, key) for m in modules for table in (m._parameters, m._buffers) for key in table
        ]
        state = [(table, key) for table, key in state if is_dense(table[key])]
        device = next((table[key].device for table, key in state), None)
        is_lazy = self.is_large and dtype == torch.float64 and not is_differentiated

        def converted(x: Any) -> Any:
            wanted = x.dtype if x.is_complex() and dtype.itemsize < 4 else like(x.dtype, dtype)
            return x.detach().to(device or x.device, wanted, copy=True)

        def run() -> Named:
            fresh = mapped((args, kwargs), torch.clone) if is_differentiated else (args, kwargs)
            self.reset()
            with _Repeating(self.draws):
                result = called(self.function, *fresh[0], **fresh[1])
            return {path: y for path, y in leaves(result) if is_dense(y) and is_real(y)}

        with ExitStack() as stack:
            stack.enter_context(preserved(list(modules)))
            copies: dict[int, Any] = {}
            for table, key in state:
                if id(x := table[key]) not in copies:
                    source = self.stand_ins.get(id(x), x)
                    is_kept = is_lazy and isinstance(x, torch.nn.Parameter)
                    copies[id(x)] = source.detach().to(x.device) if is_kept else converted(source)
            originals = [table[key] for table, key in state]
            for (table, key), x in zip(state, originals, strict=True):
                table[key] = copies[id(x)]
            for part, offsets in self.offsets.items():
                part.register_forward_hook(_adding(offsets))
            for part, listener in self.listeners.items():
                part.register_forward_pre_hook(listener, with_kwargs=True, prepend=True)
            args, kwargs = mapped((self.args, self.kwargs), converted)
            copies[0] = {"args": args, **kwargs}
            if dtype == torch.float64:
                stack.enter_context(plainly(dtype))
                stack.enter_context(Widening(dtype))
            if dtype.itemsize == 2 and not is_differentiated:
                stack.enter_context(_FastProducts())
            if is_lazy:
                stack.enter_context(_WideOperands())
            yield run, copies


def _pattern(y: Any) -> Any:
    """Like random numbers, but the same in every dtype, on every device and under every mode."""
    places = torch.arange(y.numel(), device=y.device).reshape(y.shape)
    return ((places * places % 65_521 * 40_503 + places * 7) % 251 - 125).to(y.dtype) / 64


def _adding(offsets: list[Named | None]) -> Callable[..., Any]:
    remaining = iter(offsets)

    def hook(module: Any, args: Any, result: Any) -> Any:
        if not (added := next(remaining, None)):
            return None
        by_id = {id(y): added[path] for path, y in leaves(result) if path in added}

        def changed(y: Any) -> Any:
            if (other := by_id.get(id(y))) is None:
                return y
            if other.shape != y.shape:
                raise Misshapen
            return y + other.to(y) if is_real(y) else other.to(y)

        return mapped(result, changed, whole=False)

    return hook


def paired(ours: Named, theirs: Named) -> dict[str, str]:
    """Their path for each of our outputs: the same, or else that in the same position."""
    same = {path: path for path in ours if path in theirs}
    pairs = same or dict(zip(ours, theirs, strict=False))
    return {a: b for a, b in pairs.items() if ours[a].shape == theirs[b].shape and ours[a].numel()}


class Difference(NamedTuple):
    """Relative: of the worst row, and of the tensor that holds it. `got` is its worst entry."""

    row: float = 0.0
    relative: float = 0.0
    path: str = ""
    got: float = 0.0
    expected: float = 0.0


def gap(ours: Any, theirs: Any) -> Any:
    """Masks, and entries that both have lost, are not apart."""
    theirs = theirs.to(ours.device)
    alike = (ours == theirs) | (ours.isnan() & theirs.isnan())
    alike |= (ours.real <= MASKED) & (theirs.real <= MASKED)
    return torch.where(alike, 0, ours - theirs)


def difference(
    ours: Named, theirs: Named, pairs: Mapping[str, str], *, are_gradients: bool = False
) -> Difference:
    def sizes(x: Any) -> Any:
        meant = torch.where(x.isfinite() & (x.real > MASKED), x, 0)
        return torch.linalg.vector_norm(torch.atleast_1d(meant), dim=-1).to(device)

    found = [Difference()]
    device = next(iter(ours.values())).device
    rows = {a: sizes(theirs[b]) for a, b in pairs.items()}
    least = max(float(size.max()) for size in rows.values()) * _NOISE**0.5 * are_gradients
    for a, b in pairs.items():
        off = gap(ours[a], theirs[b]).abs().nan_to_num(torch.inf, torch.inf)
        if off.any():
            errors = torch.linalg.vector_norm(torch.atleast_1d(off), dim=-1)
            # A row that nearly cancels is measured against a part of the typical one.
            scale = rows[a] + rows[a].mean() / 16 + least
            at = int(off.argmax())
            entries = (float(x.flatten()[at].real) for x in (ours[a], theirs[b]))
            relative = float(errors.norm() / (rows[a].norm() + least))
            found.append(Difference(float((errors / scale).max()), relative, a, *entries))
    return max(found)


class Attempt(NamedTuple):
    """A run of the other module. `paths` pairs the outputs, or else `obstacle` says why not."""

    rerun: Rerun
    outputs: Named
    paths: dict[str, str]
    off: Difference
    obstacle: str = ""

    @property
    def row(self) -> float:
        return self.off.row if self.paths else math.inf


def attempted(theirs: Rerun, got: Named) -> Attempt:
    outputs: Named = {}
    try:
        outputs = theirs.outputs()
    except Unrepeatable:
        obstacle = "the two draw different random numbers"
    except Exception as error:
        message = f"{type(error).__name__}: {error}".splitlines()[0]
        obstacle = f"on the same arguments the other raises {message}"
    else:
        if paths := paired(got, outputs):
            return Attempt(theirs, outputs, paths, difference(got, outputs, paths))
        shapes = ([list(x.shape) for x in named.values()] for named in (got, outputs))
        obstacle = "it returns real tensors of shapes {}, and the other {}".format(*shapes)
        obstacle = obstacle if got or outputs else "neither returns a real tensor"
    return Attempt(theirs, outputs, {}, Difference(), obstacle)
