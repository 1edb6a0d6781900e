"""What an audit returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from verify.dtypes import Array

Verdict = Literal["pass", "warn", "fail"]
VERDICTS: tuple[Verdict, ...] = ("pass", "warn", "fail")
FATAL = ("crash", "hang")


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=VERDICTS.index, default="pass")


@dataclass(frozen=True, eq=False)
class Example:
    """One call. `inputs` are its arguments in order, as float64 arrays of the dtype's numbers.

    For a gradient, `got`, `expected` and `allowed` belong to the named `argument`. They are None
    if the call gave nothing to judge. `index` is the entry that is furthest off, and `excess` its
    error over the error allowed. `origin` places the example in data that the user supplied.
    """

    inputs: tuple[Any, ...]
    upstream: Array | None = None
    got: Array | None = None
    expected: Array | None = None
    allowed: Array | None = None
    argument: str | None = None
    index: tuple[int, ...] | None = None
    excess: float | None = None
    reproducer: str | None = None
    origin: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Finding(Example):
    """One kind of fault, with its smallest example. `count` is how many items showed it."""

    operation: str
    verdict: Verdict
    kind: str
    check: str
    dtype: str
    arguments: tuple[str, ...]
    summary: str
    count: int
    worst: Example
    cause: str | None = None
    remedy: str | None = None
    traceback: str | None = None

    def __repr__(self) -> str:
        return f"<Finding {self.verdict} {self.operation} {self.dtype} {self.check}: {self.kind}>"


@dataclass(frozen=True, eq=False)
class Samples:
    """A thinned record of the items judged, for plotting: each one's entry furthest off.

    `x` is the input of an elementwise operation, and otherwise the item's largest magnitude.
    `verdict` indexes `VERDICTS`.
    """

    x: Array
    error: Array
    allowed: Array
    verdict: Array


@dataclass(frozen=True)
class Peak:
    """Where an exhaustive audit saw the largest error by one `measure`, "ulps" or "excess"."""

    measure: str
    in_working_range: bool
    x: float
    got: float
    expected: float
    ulps: float
    excess: float


@dataclass(frozen=True, eq=False)
class Section:
    """One check in one dtype.

    `status` is a verdict, "unsupported" or "not-run". `judged` counts the results compared with
    the truth, `largest_excess` is the largest error over allowed error in the working range,
    and `regions` say where nothing was found. After an exhaustive audit, `peaks` has for each
    measure the largest error anywhere, followed, if that is outside the working range, by the
    largest inside it. `tried` states the shapes and layouts that the subject was given, and
    `resolution` is the smallest relative error of scale that would have been caught.
    """

    dtype: str
    check: str
    status: str
    judged: int = 0
    largest_excess: float | None = None
    regions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    samples: Samples | None = None
    peaks: tuple[Peak, ...] = ()
    tried: tuple[str, ...] = ()
    resolution: float | None = None


@dataclass(frozen=True, eq=False)
class AuditResult:
    """What an audit found."""

    operation: str
    subject: str
    sections: tuple[Section, ...]
    framework: str | None = None
    seed: int | None = None
    strict: bool = False
    budget: float | None = None
    parameters: dict[str, float] = field(default_factory=dict)
    excluded: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def findings(self) -> list[Finding]:
        """Failures first, then warnings."""
        found = [finding for section in self.sections for finding in section.findings]
        return sorted(found, key=lambda finding: finding.verdict != "fail")

    @property
    def verdict(self) -> Verdict:
        return worst_of(finding.verdict for finding in self.findings)

    @property
    def conforms(self) -> bool:
        """False for a failure, or for a warning under `strict`."""
        return self.verdict == "pass" or (self.verdict == "warn" and not self.strict)

    @property
    def judged(self) -> int:
        return sum(section.judged for section in self.sections)

    def __repr__(self) -> str:
        return f"<Report {self.verdict} {self.operation}: {len(self.findings)} findings>"
