"""What a function's code tells of it: its framework, its file and the sizes that it holds."""

import inspect
from collections.abc import Iterator
from functools import partial
from itertools import islice
from types import CodeType, ModuleType
from typing import Any

_PACKAGES = {
    **dict.fromkeys(("numpy", "scipy", "sklearn", "ml_dtypes"), "numpy"),
    **dict.fromkeys(("jax", "jaxlib", "optax", "flax", "equinox"), "jax"),
    "torch": "torch",
    "autograd": "autograd",
}


def candidates(function: Any) -> tuple[list[str], bool]:
    """The frameworks to try, and whether the first that works is sure to be the right one."""
    while isinstance(function, partial):
        function = function.func
    if own := _library_of(function):
        wrapped = hasattr(function, "__wrapped__") and own == "numpy"
        if not wrapped or not set(_mentioned(function, set())) - {"numpy"}:
            return [own], True
    mentioned = set(_mentioned(function, set()))
    if others := sorted(mentioned - {"numpy"}):
        return [*others, "numpy"], len(others) == 1
    # With only operators and methods, it may be for anything that its module imports.
    names = getattr(inspect.unwrap(function), "__globals__", {})
    imported = {_library_of(value) for value in list(names.values())}
    others = sorted(name for name in imported if name and name != "numpy")
    return (["numpy", *others], True) if mentioned else ([*others, "numpy"], False)


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _PACKAGES


def source_file(function: Any) -> str | None:
    while isinstance(function, partial):
        function = function.func
    return getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", None)


def sizes(value: Any, depth: int = 6) -> list[int]:
    """The whole numbers that a layer holds, and the last axes of its arrays: one may be a width."""
    if type(value) is int:
        return [value]
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return list(shape[-1:])
    parts: list[Any] = []
    if isinstance(value, dict | tuple | list):
        parts = list(islice(value.values() if isinstance(value, dict) else value, 64))
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif inspect.isfunction(value):
        named = sorted(set(_names(value.__code__)) & value.__globals__.keys())
        used = [value.__globals__[name] for name in named]
        parts = [*_parts(value), *(x for x in used if not inspect.isfunction(x))]
    elif inspect.ismethod(value):
        parts = [value.__self__]
    elif callable(value) and not isinstance(value, type):
        parts = list(getattr(value, "__dict__", {}).values())
    found = (n for part in (parts if depth else ()) for n in sizes(part, depth - 1))
    return list(dict.fromkeys(found))


def _library_of(value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return _PACKAGES.get(value.__name__.partition(".")[0])
    kinds = value.__mro__ if isinstance(value, type) else (value, *type(value).__mro__)
    # A wrapper copies `__module__` from what it wraps; its own globals tell where it is from.
    modules = [getattr(kind, "__module__", None) for kind in kinds]
    modules.insert(0, value.__globals__.get("__name__") if inspect.isfunction(value) else None)
    roots = [module.partition(".")[0] for module in modules if isinstance(module, str)]
    found = [_PACKAGES[root] for root in roots if root in _PACKAGES]
    return next((name for name in found if name != "numpy"), found[0] if found else None)


def _mentioned(value: Any, seen: set[int]) -> Iterator[str]:
    if id(value) in seen or len(seen) > 1000:
        return
    seen.add(id(value))
    if library := _library_of(value):
        yield library
        return
    for part in _parts(value):
        yield from _mentioned(part, seen)
    if inspect.isfunction(value):
        names = set(_names(value.__code__))
        yield from (_PACKAGES[name] for name in names & _PACKAGES.keys())  # imported in the body
        for name in sorted(names & value.__globals__.keys()):
            found = value.__globals__[name]
            yield from _mentioned(found, seen)
            if isinstance(found, ModuleType) and not _library_of(found):
                for attribute in sorted(names & vars(found).keys()):
                    yield from _mentioned(vars(found)[attribute], seen)


def _parts(value: Any) -> Iterator[Any]:
    """The objects that a callable carries with it."""
    if isinstance(value, partial):
        yield value.func
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif inspect.isfunction(value):
        for cell in value.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # not assigned yet
                continue
    elif callable(value) and not isinstance(value, type):
        yield from (m for m in vars(type(value)).values() if inspect.isfunction(m))
        yield from getattr(value, "__dict__", {}).values()


def _names(code: CodeType) -> Iterator[str]:
    yield from (name.partition(".")[0] for name in code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
