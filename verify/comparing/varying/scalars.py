"""Other values for a scalar argument. Its name is the only sign of what it means."""

import inspect
import math
from collections.abc import Iterator
from types import CodeType
from typing import Any

_REDUCTIONS = ("mean", "sum", "none")
_PLACES = ("offset", "start", "pos", "step")
"""Integers that may be large at no cost."""
_IF_NONE: dict[tuple[str, ...], list[Any]] = {
    ("scale", "eps", "temperature", "smooth", "decay", "alpha", "beta"): [0.3],
    ("cap", "clip", "clamp", "limit"): [2.5],
    ("window", "top_k", "offset"): [5, 20],
    ("index", "_idx"): [0, 1],
}


def _words(function: Any) -> Iterator[str]:
    """The short strings in a function's code, among which are the names of its modes."""
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    pending = list(code.co_consts) if isinstance(code, CodeType) else []
    for constant in pending:
        if isinstance(constant, tuple | frozenset):
            pending += sorted(constant, key=str)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant


def _reals(value: float) -> list[float]:
    if not math.isfinite(value):
        return []
    if value == 0:
        return [0.1, 0.5]
    if 0 < value < 1:  # it may be a share, and stays one
        return [min(value * 100, (1 + value) / 2), 0.75, value / 2, 0.0]
    return [float(f"{value * factor:.3g}") for factor in (2.3, 1 / 16, 0.7)]  # none is round


def _integers(name: str, value: int) -> list[int]:
    if name.endswith(("dim", "axis")) and -6 < value < 6:
        return [0, -1, 1, -2]
    if value < 0:
        return [0, 1, -1] if name.endswith(("index", "idx")) else []
    near = [value + 1, value - 1, 1, 2 * value + 3, 2 * value, value // 2]
    is_place = any(word in name for word in _PLACES)
    may_be_zero = "pad" in name or (is_place and "step" not in name)
    return [n for n in near if n > 0] + [0] * may_be_zero + [value + 5003] * is_place


def other_values(name: str, value: Any, plain: Any) -> list[Any]:
    others: list[Any]
    if value is None:
        guesses = (x for words, x in _IF_NONE.items() if any(word in name for word in words))
        others = next(guesses, [])
    elif isinstance(value, bool):
        others = [not value]
    elif isinstance(value, str):
        others = [*_words(plain), *(_REDUCTIONS if value in _REDUCTIONS else ())]
    else:
        others = _reals(value) if isinstance(value, float) else _integers(name, value)
        if any(word in name for word in ("scale", "temperature", "tau")):  # these may divide
            others = [other for other in others if other]
    return [other for other in dict.fromkeys(others) if other != value]
