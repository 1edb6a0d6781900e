"""Tensors inside other things: copying arguments, and leaving a model as it was."""

import copy
import dataclasses
import enum
import inspect
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch


def _is_record(value: Any) -> bool:
    """An object that holds data, such as a key-value cache. A configuration is never changed."""
    is_code = callable(value) or isinstance(value, ModuleType | enum.Enum)
    is_foreign = type(value).__module__.partition(".")[0] in ("logging", "threading", "_io")
    is_config = type(value).__name__.endswith("Config")
    return hasattr(value, "__dict__") and not (is_code or is_foreign or is_config)


def mapped(
    value: Any, change: Callable[[Any], Any], leaf: type = torch.Tensor, *, whole: bool = True
) -> Any:
    """A copy with each `leaf` changed. What is one object in the value is one in the copy.

    Unless it is to be `whole`, the copy shares what `leaves` passes over.
    """
    done: dict[int, Any] = {}

    def visit(item: Any) -> Any:
        if id(item) in done:
            return done[id(item)]
        if isinstance(item, leaf):
            done[id(item)] = change(item)
        elif isinstance(item, tuple):
            parts = [visit(part) for part in item]
            if all(new is old for new, old in zip(parts, item, strict=True)):
                return item
            done[id(item)] = getattr(item, "_make", type(item))(parts)
        elif isinstance(item, list | dict | deque) or (
            _is_record(item) and (whole or item is value or dataclasses.is_dataclass(item))
        ):
            try:
                twin = done[id(item)] = copy.copy(item)
            except TypeError:  # it holds a file or a lock
                return item
            if isinstance(item, list | dict | deque):
                for key in item if isinstance(item, dict) else range(len(item)):
                    twin[key] = visit(item[key])
            if hasattr(item, "__dict__") and twin is not item:
                vars(twin).update({name: visit(part) for name, part in vars(item).items()})
        return done.get(id(item), item)

    return visit(value)


def leaves(value: Any, leaf: type = torch.Tensor, path: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors of a result, with their paths. A cache in it is state, and no result."""
    if isinstance(value, leaf):
        yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, leaf, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for n, item in enumerate(value):
            yield from leaves(item, leaf, f"{path}[{n}]")
    elif dataclasses.is_dataclass(value) or (_is_record(value) and not path):
        yield from leaves(getattr(value, "__dict__", {}), leaf, path)


def flattened(value: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The distinct tensors in a value, and a function that builds it again around others."""
    tensors: list[Any] = []

    def taken(tensor: Any) -> _Hole:
        tensors.append(tensor)
        return _Hole(len(tensors) - 1)

    blank = mapped(value, taken)
    return tensors, lambda others: mapped(blank, lambda hole: others[hole.number], _Hole)


@dataclasses.dataclass(slots=True)
class _Hole:
    number: int


def modules_of(function: Any) -> dict[str, Any]:
    """By name: a module's own, or those that a function refers to.

    Where a function refers to several models, each name begins with that of the variable.
    """
    owner = getattr(function, "__self__", function)
    if isinstance(owner, torch.nn.Module):
        return dict(owner.named_modules())
    held: dict[Any, Any]
    if isinstance(function, partial):
        held = dict(enumerate((function.func, *function.args))) | function.keywords
    elif inspect.isfunction(function := inspect.unwrap(function)):
        variables = inspect.getclosurevars(function)
        held = {**variables.nonlocals, **variables.globals}
    else:
        held = getattr(owner, "__dict__", {})
    roots = {str(name): x for name, x in held.items() if isinstance(x, torch.nn.Module)}
    inner = {id(part) for root in roots.values() for part in root.modules() if part is not root}
    roots = {name: root for name, root in roots.items() if id(root) not in inner}
    prefixed = (root.named_modules(prefix=n * (len(roots) > 1)) for n, root in roots.items())
    return {name: module for modules in prefixed for name, module in modules}


@contextmanager
def preserved(module: Any) -> Iterator[None]:
    """Afterwards every attribute is the object that it was, and every container is as full."""
    saved: dict[int, tuple[Any, Any]] = {}
    pending, resets = [module], list[Callable[[], Any]]()
    while pending:
        item = pending.pop()
        if id(item) in saved or isinstance(item, torch.Tensor):
            continue
        if isinstance(item, np.random.Generator):
            resets.append(partial(setattr, item.bit_generator, "state", item.bit_generator.state))
        elif isinstance(item, torch.Generator | np.random.RandomState):
            resets.append(partial(item.set_state, item.get_state()))
        elif isinstance(item, random.Random):
            resets.append(partial(item.setstate, item.getstate()))
        elif isinstance(item, dict | list | set | deque):
            saved[id(item)] = item, dict(item) if isinstance(item, dict) else list(item)
            pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, torch.nn.Module) or _is_record(item):
            pending.append(vars(item))
    try:
        yield
    finally:
        for reset in resets:
            reset()
        for item, content in saved.values():
            now = [*item.keys(), *item.values()] if isinstance(item, dict) else item
            then = [*content.keys(), *content.values()] if isinstance(item, dict) else content
            if list(map(id, now)) != list(map(id, then)):
                item.clear()
                getattr(item, "extend", getattr(item, "update", None))(content)  # type: ignore[misc]


def generators() -> Callable[[], None]:
    """What sets Python's and NumPy's generators back to their present states."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002

    def reset() -> None:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002

    return reset
