"""The error for a wrong call or unreadable input."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class UsageError(ValueError):
    """The request cannot be carried out. The command prints the message and exits with 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """An error for a mistyped name, which suggests the nearest ones."""
    names = list(known)
    nearest = difflib.get_close_matches(name, names, n=3) or [n for n in names if name in n][:3]
    if nearest:
        hint = f"Did you mean {' or '.join(nearest)}?"
    elif len(names) <= 40:
        hint = f"Choose from {', '.join(names)}."
    else:
        hint = "`dlverify list` shows them all."
    return UsageError(f"Unknown {kind} {name!r}. {hint}")


def whole_number(name: str, value: object, *, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be an integer of at least {least}, not {value!r}.")


def positive_number(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise UsageError(f"{name} must be a positive, finite number, not {value!r}.")


def listed(name: str, values: Any) -> list[Any]:
    if values is None:
        return []
    found = (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
    if not found:
        raise UsageError(f"{name} is empty, so nothing would be judged.")
    return found
