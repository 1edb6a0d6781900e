"""The assertions that checks make. Each notes its evidence and how close it came to failing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from verify.oracle.derivatives import autograd_gradient, difference_gradient

Evidence = Literal[
    "symbolic",
    "mpmath",
    "arb",
    "rational",
    "autograd",
    "differences",
    "property",
    "experiment",
]

U = 2.0**-53
"""The unit roundoff of float64."""


@dataclass
class Tally:
    evidence: set[Evidence] = field(default_factory=set)
    worst: float | None = None
    """The largest error seen, as a fraction of the error allowed."""


_tally: ContextVar[Tally] = ContextVar("tally")


@contextmanager
def tallied() -> Iterator[Tally]:
    tally = Tally()
    token = _tally.set(tally)
    try:
        yield tally
    finally:
        _tally.reset(token)


def expect(holds: Any, what: str, against: Evidence = "property") -> None:
    """Assert that `holds` is true in every entry, and that it has one. `what` states the fact."""
    _tally.get(Tally()).evidence.add(against)
    if np.size(holds) == 0 or not np.all(holds):
        raise AssertionError(f"expected: {what}")


def expect_close(got: Any, true: Any, allowed: Any, against: Evidence = "property") -> None:
    """Assert equal shapes, and |got - true| ≤ allowed in every entry.

    NaN never passes, an infinity only matches itself, and `allowed` must be finite.
    """
    got, true = np.asarray(got, np.float64), np.asarray(true, np.float64)
    expect(got.shape == true.shape, f"shape {true.shape}, got {got.shape}", against)
    allowed = np.broadcast_to(np.asarray(allowed, np.float64), true.shape)
    expect(np.isfinite(allowed) & (allowed >= 0), "a finite, non-negative bound", against)
    with np.errstate(all="ignore"):
        used = np.where(got == true, 0, np.abs(got - true) / allowed)
    worst = np.unravel_index(np.argmax(used), used.shape)  # NaN counts as the largest
    if not used[worst] <= 1:
        place = f" at index {list(map(int, worst))}" if worst else ""
        raise AssertionError(
            f"got {float(got[worst])!r}{place}, but {against} gives {float(true[worst])!r}"
            f" (allowed error {allowed[worst]:.3g})"
        )
    tally = _tally.get(Tally())
    tally.worst = max(tally.worst or 0.0, float(used[worst]))


def expect_gradient(got: Any, formula: Callable[..., Any], x: Any, allowed: Any) -> None:
    """Assert that `got` is the gradient at x of the sum of `formula(m, x)`.

    `allowed` bounds the rounding error of one float64 evaluation. autograd rounds too, so it is
    given twice that; the differences are taken in mpmath and add only 1e-40.
    """
    expect_close(got, difference_gradient(formula, x), np.add(allowed, 1e-40), "differences")
    expect_close(got, autograd_gradient(formula, x), np.multiply(allowed, 2), "autograd")
