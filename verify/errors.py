"""The error for a wrong call or unreadable input."""

import difflib
from collections.abc import Iterable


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
