"""What a run for breadth asks for, and what it returns."""

from dataclasses import dataclass

STATUSES = ("pass", "warn", "fail", "refused", "error")


@dataclass(frozen=True)
class Entry:
    """One function in one dtype. It is judged on at most `samples` calls, which `seed` picks."""

    group: str
    name: str
    dtype: str
    samples: int = 4
    seed: int = 0


@dataclass(frozen=True)
class Failure:
    """The first of its `check` and `kind` in an entry. `defect` names its cause, if it is known."""

    check: str
    kind: str
    text: str
    defect: str | None = None


@dataclass(frozen=True)
class Outcome:
    """`status` is the worst verdict, "refused" if nothing could be judged, or "error".

    `judged` and `refused` count the samples. `problem` is the first refusal, or the error.
    """

    entry: Entry
    status: str
    judged: int = 0
    refused: int = 0
    failures: tuple[Failure, ...] = ()
    problem: str | None = None

    @property
    def is_unexplained(self) -> bool:
        return self.status == "error" or any(not failure.defect for failure in self.failures)


@dataclass(frozen=True)
class BreadthResult:
    """`missing` has, for each group that was passed over, the package that it needs."""

    outcomes: tuple[Outcome, ...]
    versions: dict[str, str]
    missing: dict[str, str]

    @property
    def conforms(self) -> bool:
        """False for an error, or for a failure that no known defect explains."""
        return not any(outcome.is_unexplained for outcome in self.outcomes)
