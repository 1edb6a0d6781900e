"""Claims and pitfalls: a statement, and a lazy derivation for SymPy to check."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from spec.steps import Step

Steps = Iterator[Step]
Derivation = Callable[[], Steps]


class Status(StrEnum):
    PROVED = "proved"
    PROVED_AT_SIZE = "proved-at-size"
    ENUMERATED = "enumerated"
    TESTED = "tested"
    REFUTED = "refuted"
    UNDECIDED = "undecided"
    FAILED = "failed"


@dataclass(frozen=True)
class Claim:
    """`status` is what the claim earns once all its steps and numerical checks hold."""

    id: str
    statement: str
    hypotheses: tuple[str, ...] = ()
    pitfalls: tuple[str, ...] = ()
    status: Status = Status.TESTED
    derivation: Derivation | None = None


@dataclass(frozen=True)
class Pitfall:
    """A false statement. Without a `derivation`, its counterexample is a check in `verify`."""

    id: str
    tempting: str
    truth: str
    derivation: Derivation | None = None


def claim(
    id: str,
    statement: str,
    status: Status,
    *,
    hypotheses: tuple[str, ...] = (),
    pitfalls: tuple[str, ...] = (),
) -> Callable[[Derivation], Claim]:
    """Turn the decorated derivation into a claim."""
    return lambda derivation: Claim(id, statement, hypotheses, pitfalls, status, derivation)


def pitfall(id: str, tempting: str, truth: str) -> Callable[[Derivation], Pitfall]:
    """Turn the decorated counterexample, which must hold a `Refute` step, into a pitfall."""
    return lambda derivation: Pitfall(id, tempting, truth, derivation)
