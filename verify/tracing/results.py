"""What a trace returns."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from verify.findings import Verdict, worst_of

WEIGHTS, INPUTS = "(rounding the weights)", "(rounding the inputs)"
REMAINDER = "(unexplained)"
"""What stands for the line where no line of code is to blame."""


class Place(NamedTuple):
    """`module` is a name in `named_modules()`, and `line` is "file:number"."""

    module: str
    line: str
    is_backward: bool = False


@dataclass(frozen=True, kw_only=True)
class TraceFinding:
    """One kind of fault at one line of one module, which showed `count` times.

    `step` numbers the first of them in order of execution. `got` is what the run had in its worst
    entry, and `wide` what it should have had. `operands` describes what the step was given.
    """

    verdict: Verdict
    kind: str
    module: str
    line: str
    is_backward: bool
    step: int
    operator: str
    summary: str
    operands: tuple[str, ...] = ()
    got: float | None = None
    wide: float | None = None
    remedy: str | None = None
    count: int = 1

    def __repr__(self) -> str:
        return f"<Finding {self.verdict} {self.kind} in {self.module!r} at {self.line}>"


@dataclass(frozen=True)
class Share:
    """The part of the output's squared error that is due to one line of one module.

    It is negative if that error happens to cancel others.
    """

    module: str
    line: str
    share: float


@dataclass(frozen=True)
class Remedy:
    """Keeping `lines` in `dtype`, in every module or only in `module`.

    `predicted` is the relative error that their `share` promises, and `measured` that of a run.
    """

    module: str | None
    lines: tuple[str, ...]
    dtype: str
    share: float
    predicted: float
    measured: float


@dataclass(frozen=True)
class Layer:
    """A module's own steps, or those of a line outside all modules.

    `largest` is their largest magnitude, and `smallest` the least of their results' largest
    magnitudes, among those in the narrowest `dtype`. `error` is the last one's, over its size.
    """

    name: str
    is_backward: bool
    dtype: str
    smallest: float
    largest: float
    error: float | None


@dataclass(frozen=True)
class Unjudged:
    """`count` steps of one line of one module that could not be judged."""

    module: str
    line: str
    operator: str
    reason: str
    count: int = 1


@dataclass(frozen=True)
class Matching:
    """The names of the modules that were compared with another model's, and of what was not.

    `uncompared` gives the reason for each module that has a match and could not be compared.
    `gap` is how far the whole outputs differ, without rounding.
    """

    against: str
    compared: tuple[str, ...]
    weights: int
    only_ours: tuple[str, ...]
    only_theirs: tuple[str, ...]
    uncompared: dict[str, str]
    gap: float | None


@dataclass(frozen=True, eq=False, kw_only=True)
class TraceResult:
    """What a trace found.

    `error` is the norm of the outputs' error over theirs, and `gradient_error` the same for all
    gradients together. With a backward pass, the shares and remedies are those of the latter.
    """

    subject: str
    framework: str
    dtype: str
    backward: bool
    steps: int
    judged: int
    findings: list[TraceFinding]
    error: float | None
    gradient_error: float | None
    shares: list[Share]
    remedies: tuple[Remedy, ...]
    layers: tuple[Layer, ...]
    unjudged: tuple[Unjudged, ...] = ()
    matching: Matching | None = None
    notes: tuple[str, ...] = ()
    strict: bool = False

    @property
    def verdict(self) -> Verdict:
        return worst_of(finding.verdict for finding in self.findings)

    @property
    def conforms(self) -> bool:
        """False for a failure, or for a warning under `strict`."""
        return self.verdict == "pass" or (self.verdict == "warn" and not self.strict)

    @property
    def shares_by_line(self) -> dict[str, float]:
        """Each line's share in all modules together, largest first."""
        return totals((share.line, share.share) for share in self.shares)

    @property
    def shares_by_module(self) -> dict[str, float]:
        """Each module's share without those of its children, largest first."""
        return totals((s.module, s.share) for s in self.shares if s.line != REMAINDER)

    def __repr__(self) -> str:
        return f"<Trace {self.verdict} {self.subject}: {len(self.findings)} findings>"


def totals(parts: Iterable[tuple[str, float]]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for name, part in parts:
        sums[name] = sums.get(name, 0) + part
    return dict(sorted(sums.items(), key=lambda item: -item[1]))


def is_within(name: str, module: str) -> bool:
    return not module or name == module or name.startswith(f"{module}.")


def in_order(findings: Iterable[TraceFinding]) -> list[TraceFinding]:
    """In order of execution, each with the count of its repetitions."""
    first: dict[tuple[object, ...], TraceFinding] = {}
    for f in sorted(findings, key=lambda finding: finding.step):
        key = (f.verdict, f.kind, f.module, f.line, f.is_backward)
        first[key] = replace(first[key], count=first[key].count + 1) if key in first else f
    return list(first.values())


def counted(unjudged: Iterable[Unjudged]) -> tuple[Unjudged, ...]:
    return tuple(replace(item, count=n) for item, n in Counter(unjudged).items())


def percent(fraction: float) -> str:
    """To two digits. What is tiny stays a plain number."""
    if 100 <= abs(fraction) < math.inf:
        return f"{fraction:.2g} times its size"
    if not 1e-4 <= abs(fraction) < 100:
        return f"{fraction:.2g}"
    return f"{100 * fraction:,.0f}%" if abs(fraction) >= 0.0995 else f"{100 * fraction:#.2g}%"
