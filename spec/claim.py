"""Claims and pitfalls: a statement, and a lazy derivation for SymPy to check."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from spec.steps import Step

Steps = Iterator[Step]
Derivation = Callable[[], Steps]


class Status(StrEnum):
    """What a run established of a claim."""

    PROVED = "proved"
    PROVED_AT_SIZE = "proved-at-size"
    ENUMERATED = "enumerated"
    TESTED = "tested"
    REFUTED = "refuted"
    UNDECIDED = "undecided"
    FAILED = "failed"


@dataclass(frozen=True)
class Claim:
    """`status` is what the claim earns once all its steps and numerical checks hold.

    `hypotheses` are sentences for the reader. The prover sees only what a step is `given`.
    """

    id: str
    statement: str
    hypotheses: tuple[str, ...] = ()
    pitfalls: tuple[str, ...] = ()
    status: Status = Status.TESTED
    derivation: Derivation | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not isinstance(self.statement, str):
            raise TypeError("A claim needs an id and a statement, both strings.")
        for name in ("hypotheses", "pitfalls"):
            texts = getattr(self, name)
            if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
                raise TypeError(
                    f"The {name} of {self.id} must be a tuple of strings. A condition for the"
                    " prover goes in a step's `given`."
                )
        object.__setattr__(self, "status", Status(self.status))
        if self.status in (Status.REFUTED, Status.UNDECIDED, Status.FAILED):
            raise ValueError(f"{self.id} cannot aim for the status {self.status}.")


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
    status: Status = Status.PROVED,
    *,
    hypotheses: tuple[str, ...] = (),
    pitfalls: tuple[str, ...] = (),
) -> Callable[[Derivation], Claim]:
    """Turn the decorated derivation, a generator of steps, into a claim."""
    return lambda derivation: Claim(id, statement, hypotheses, pitfalls, status, derivation)


def pitfall(id: str, tempting: str, truth: str) -> Callable[[Derivation], Pitfall]:
    """Turn the decorated counterexample, which must hold a `Refute` step, into a pitfall."""
    return lambda derivation: Pitfall(id, tempting, truth, derivation)
