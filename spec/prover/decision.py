"""What the prover answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Counterexample:
    """Values that satisfy the hypotheses, and what the two sides come to there."""

    values: Mapping[Any, Any]
    left: Any
    right: Any


@dataclass(frozen=True)
class Decision:
    """`holds` is True, False, or None for undecided, and then `reason` says why.

    `assumed` has the side conditions that a true step needs and its hypotheses do not give. `case`
    is the one at fault among the cases of an `Every`.
    """

    holds: bool | None
    reason: str = ""
    counterexample: Counterexample | None = None
    assumed: tuple[Any, ...] = ()
    case: Any = None

    def __bool__(self) -> bool:
        return self.holds is True


class Unsupported(Exception):
    """The step is beyond the prover. The message is shown as the reason."""
