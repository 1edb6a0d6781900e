"""What a survey returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from verify.findings import AuditResult, Finding, Section, Verdict, worst_of


@dataclass(frozen=True)
class TradeOff:
    """A loss of accuracy that the library's documentation owns up to. It changes no verdict.

    It covers the findings of the listed `kinds`, in the listed `checks` and `dtypes`.
    """

    note: str
    kinds: tuple[str, ...]
    checks: tuple[str, ...] = ("value", "gradient")
    dtypes: tuple[str, ...] = ("float64", "float32", "float16", "bfloat16")

    def covers(self, finding: Finding) -> bool:
        in_place = finding.check in self.checks and finding.dtype in self.dtypes
        return in_place and finding.kind in self.kinds


@dataclass(frozen=True, eq=False)
class Defect:
    """One root cause. It explains failures, and changes no verdict.

    `versions` has the library at fault, and then any that inherit the fault. `reproducer` `gives` a
    number that it prints, or the name of an error that it raises. `true` is the right number, as an
    expression for mpmath. `source` is the file at fault, and `quote` a piece of it, if that file is
    installed. Each of `cells` is a pattern for "library operation dtype check kind".
    """

    name: str
    harm: str
    title: str
    versions: Mapping[str, str]
    when: str
    reproducer: str
    gives: float | str
    true: str
    cause: str
    source: str
    quote: str | None = None
    report: str | None = None
    cells: tuple[str, ...] = ()
    entries: Sequence[str] = ()
    """Patterns for the failures of `breadth`, as "group name dtype check kind"."""

    @property
    def library(self) -> str:
        return next(iter(self.versions))

    def was_seen_in(self, library: str, version: str | None) -> bool:
        return self.versions.get(library) == (version or "").partition("+")[0]

    def explains(self, *place: str) -> bool:
        return any(fnmatchcase(" ".join(place), pattern) for pattern in self.cells)


@dataclass(frozen=True, eq=False)
class Cell:
    """One operation of one library in one dtype. `call` is the source that was audited.

    `status` is the verdict of `report`. With no report it is "unsupported" or "error", and
    `problem` says why. `known` are the defects of this version of the library. It `varies` if it
    is known to give different answers to one call.
    """

    library: str
    operation: str
    dtype: str
    call: str
    status: str
    report: AuditResult | None = None
    problem: str | None = None
    trade_off: TradeOff | None = None
    varies: bool = False
    known: tuple[Defect, ...] = ()

    @property
    def findings(self) -> list[Finding]:
        return self.report.findings if self.report else []

    @property
    def sections(self) -> tuple[Section, ...]:
        return self.report.sections if self.report else ()

    @property
    def is_trade_off(self) -> bool:
        """Whether the trade-off covers all the findings that decide the status."""
        deciding = [finding for finding in self.findings if finding.verdict == self.status]
        return bool(deciding) and all(map(self.trade_off_for, deciding))

    def trade_off_for(self, finding: Finding) -> str | None:
        return self.trade_off.note if self.trade_off and self.trade_off.covers(finding) else None

    def defect_for(self, finding: Finding) -> Defect | None:
        if finding.verdict != "fail" or self.trade_off_for(finding):
            return None
        place = (self.library, self.operation, self.dtype, finding.check, finding.kind)
        return next((defect for defect in self.known if defect.explains(*place)), None)

    @property
    def is_deterministic(self) -> bool:
        return not self.varies and all(f.kind != "nondeterministic" for f in self.findings)


@dataclass(frozen=True)
class Library:
    """`problem` says why it was not surveyed. `required` is whether it was asked for by name."""

    name: str
    status: Literal["surveyed", "missing", "broken"]
    version: str | None = None
    problem: str | None = None
    required: bool = False

    @property
    def fails(self) -> bool:
        return self.status == "broken" or (self.status == "missing" and self.required)


@dataclass(frozen=True)
class Change:
    """A difference from the baseline. `place` names a library, a cell, or one check of a cell."""

    place: tuple[str, ...]
    before: str
    after: str

    def __str__(self) -> str:
        return f"{' '.join(self.place)}: {self.before} -> {self.after}"


@dataclass(frozen=True)
class Comparison:
    """`unclear` are changes that another search may explain. `notes` tell what was not compared."""

    baseline: str
    worse: tuple[Change, ...] = ()
    better: tuple[Change, ...] = ()
    unclear: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class SurveyResult:
    """An operation that a library does not offer has no cell."""

    libraries: tuple[Library, ...]
    cells: tuple[Cell, ...]
    seed: int = 0
    comparison: Comparison | None = None

    @property
    def operations(self) -> list[str]:
        """The rows of the matrix. Cells are in the order of the catalog."""
        return list(dict.fromkeys(cell.operation for cell in self.cells))

    @property
    def columns(self) -> list[tuple[str, str]]:
        """Each library and dtype that has a cell."""
        found = dict.fromkeys((cell.library, cell.dtype) for cell in self.cells)
        return [pair for library in self.libraries for pair in found if pair[0] == library.name]

    def cell(self, library: str, operation: str, dtype: str) -> Cell | None:
        place = (library, operation, dtype)
        return next((c for c in self.cells if (c.library, c.operation, c.dtype) == place), None)

    @property
    def findings(self) -> list[tuple[Cell, Finding]]:
        """Failures first, then warnings."""
        found = [(cell, finding) for cell in self.cells for finding in cell.findings]
        return sorted(found, key=lambda pair: pair[1].verdict != "fail")

    @property
    def nondeterministic(self) -> list[Cell]:
        """Two surveys with one seed, on one machine, agree in all other cells."""
        return [cell for cell in self.cells if cell.report and not cell.is_deterministic]

    @property
    def judged(self) -> int:
        return sum(section.judged for cell in self.cells for section in cell.sections)

    @property
    def verdict(self) -> Verdict:
        """The worst finding, whatever the baseline. What could not be audited is a failure."""
        lost = [library.fails for library in self.libraries]
        if any(lost) or any(cell.status == "error" for cell in self.cells):
            return "fail"
        return worst_of(finding.verdict for _, finding in self.findings)

    @property
    def conforms(self) -> bool:
        """With a baseline, that nothing got worse. Without one, that nothing failed."""
        return not self.comparison.worse if self.comparison else self.verdict != "fail"

    def __repr__(self) -> str:
        return f"<Survey {self.verdict}: {len(self.cells)} cells, {len(self.findings)} findings>"
