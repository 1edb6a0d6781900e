"""What got worse or better since a baseline.

Losing evidence is never an improvement. A failure is excused only as far as the baseline has it.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from verify.findings import VERDICTS
from verify.surveying.baseline import Baseline, Check, Place
from verify.surveying.results import Change, Comparison
from verify.surveying.rows import name_of

Direction = Literal["worse", "better", "unclear"]


_GROWTH = 2
"""An error has grown beyond this factor. Shrinking keeps only half of an example's for certain."""
_GROWTH_ACROSS_SEARCHES = 1000
"""Another seed or another dlverify sends other inputs, and may allow other errors."""


@dataclass(frozen=True)
class Scope:
    """The libraries, operations and dtypes asked for. An empty collection means all.

    An operation includes its variants. `skipped` are pairs of a library and an operation that are
    left out all the same.
    """

    libraries: Collection[str]
    operations: Collection[str]
    dtypes: Collection[str]
    skipped: Collection[Place] = ()

    def includes(self, place: Place) -> bool:
        asked = zip((self.libraries, self.operations, self.dtypes), place, strict=False)
        listed = all(not names or {name, name_of(name)} & {*names} for names, name in asked)
        return listed and place[:2] not in self.skipped


def compare(
    name: str,
    old: Baseline,
    new: Baseline,
    scope: Scope,
    failing: Collection[str],
    varying: Collection[Place] = (),
) -> Comparison:
    """`failing` are the libraries that should have been surveyed and could not be.

    `varying` are the cells that are not deterministic, where a warning may come and go.
    """
    found: dict[Direction, list[Change]] = {"worse": [], "better": [], "unclear": []}
    for library in {**new.libraries, **old.libraries}:
        before, after = (side.libraries.get(library, "not surveyed") for side in (old, new))
        lost = before == "surveyed" and scope.includes((library,))
        if before != after != "surveyed" and (lost or library in failing):
            found["worse"].append(Change((library,), before, after))
    told = {change.place[0] for change in found["worse"]}
    for place in filter(scope.includes, {**new.checks, **old.checks}):
        if place[0] not in told and (change := _change(old, new, place)):
            is_luck = place[:3] in varying and {*change[1:]} == {"pass", "warn"}
            found["unclear" if is_luck else change[0]].append(Change(place, *change[1:]))
    for place, status in new.cells.items():
        judged_before = any(key[:3] == place for key in old.checks)
        if status == "error" != old.cells.get(place) and not judged_before:
            found["worse"].append(Change(place, old.cells.get(place, "not judged"), status))
    worse, better, unclear = map(tuple, found.values())
    return Comparison(name, worse, better, unclear, tuple(_notes(old, new, scope)))


def _change(old: Baseline, new: Baseline, place: Place) -> tuple[Direction, str, str] | None:
    had, has = old.checks.get(place), new.checks.get(place)
    if has is None:
        return ("worse", had.verdict, new.absence(place)) if had else None
    if had is None:
        if has.failures and _is_newly_surveyed(old, new, place):
            return "unclear", "not surveyed", has.verdict
        if has.failures or old.absence(place) == "error":
            return "worse" if has.failures else "better", old.absence(place), has.verdict
        return None
    if had.verdict != has.verdict:
        rose = VERDICTS.index(has.verdict) > VERDICTS.index(had.verdict)
        # A new warning about a library that has not changed comes from dlverify's new questions.
        only_asked_more = has.verdict == "warn" and _only_the_auditor_changed(old, new, place[0])
        direction: Direction = ("unclear" if only_asked_more else "worse") if rose else "better"
        return direction, had.verdict, has.verdict
    same_search = (old.seed, old.auditor) == (new.seed, new.auditor)
    if trend := _trend(had, has) if same_search else _trend_across_searches(had, has):
        return trend, _described(had), _described(has)
    return None


def _is_newly_surveyed(old: Baseline, new: Baseline, place: Place) -> bool:
    """Whether it may be a new dlverify that added the cell. The baseline says nothing of it."""
    is_known = place[:3] in old.cells or any(key[:3] == place[:3] for key in old.checks)
    was_lost = old.libraries.get(place[0]) in ("missing", "broken")
    return old.auditor != new.auditor and not (is_known or was_lost)


def _only_the_auditor_changed(old: Baseline, new: Baseline, library: str) -> bool:
    version = old.versions.get(library)
    return (
        old.auditor != new.auditor and version is not None and version == new.versions.get(library)
    )


def _trend(had: Check, has: Check) -> Direction | None:
    """On the same inputs."""
    # A kind that has gone while another has risen, however little, has turned into that one.
    turned = bool(had.failures.keys() - has.failures.keys())
    if _is_wider(has, had, exactly=turned) or _is_graver(has, had, _GROWTH):
        return "worse"
    return "better" if _is_wider(had, has) or _is_graver(had, has, _GROWTH) else None


def _trend_across_searches(had: Check, has: Check) -> Direction | None:
    """Counts are then not comparable, but shares roughly are."""
    old_share, new_share = had.failing_share or 0, has.failing_share or 0
    spread = new_share > min(old_share + 0.2, 10 * old_share + 0.02)
    if spread or _is_graver(has, had, _GROWTH_ACROSS_SEARCHES):
        return "worse"
    return "unclear" if _trend(had, has) else None


def _is_wider(this: Check, that: Check, *, exactly: bool = False) -> bool:
    """Another CPU rounds otherwise, and tips a few inputs at the edge of the allowed error."""
    for kind in this.failures.keys() & that.failures.keys():
        count = that.failures[kind].count
        tipped = 0 if exactly else min(0.02 * count, count**0.5)
        if this.failures[kind].count > count + tipped:
            return True
    return False


def _is_graver(this: Check, that: Check, factor: float) -> bool:
    """Whether `this` has a kind of failure that `that` lacks, or an error larger by `factor`."""
    if this.failures.keys() - that.failures.keys():
        return True
    pairs = [
        (failure.excess, that.failures[kind].excess) for kind, failure in this.failures.items()
    ]
    if this.count >= that.count:  # the median also rises when the mildest failures are mended
        pairs.append((this.median_excess, that.median_excess))
    return any(a is not None and b is not None and a > factor * max(b, 1) for a, b in pairs)


def _described(check: Check) -> str:
    counts = [f"{failure.count:,} {kind}" for kind, failure in sorted(check.failures.items())]
    sizes = [f.excess for f in check.failures.values() if f.excess and 1 < f.excess < math.inf]
    parts = [", ".join(counts)]
    if check.failing_share:
        parts.append(f"{100 * check.failing_share:.3g}% of a sample")
    if sizes:
        median = f", median {check.median_excess:.3g}" if check.median_excess else ""
        parts.append(f"up to {max(sizes):.3g} times the allowed error{median}")
    return f"fail ({'; '.join(parts)})"


def _notes(old: Baseline, new: Baseline, scope: Scope) -> Iterator[str]:
    if skipped := sum(not scope.includes(place) for place in old.checks):
        yield f"Checks of the baseline that were not asked for this time: {skipped}."
    if added := sum(p not in old.checks and not c.failures for p, c in new.checks.items()):
        yield f"Checks that the baseline lacks, and that do not fail: {added}."
    if old.seed != new.seed:
        yield f"The baseline's seed was {old.seed}, so a change may be one of luck."
    if old.auditor != new.auditor:
        yield "Another version of dlverify made the baseline, with other inputs and limits."
        if same := [x for x in new.libraries if _only_the_auditor_changed(old, new, x)]:
            yield f"With no new version of {', '.join(same)}, a new failure may be an old fault."
    if (old.seed, old.auditor) != (new.seed, new.auditor):
        yield "Only gross growth of a known failure counts, until --save-baseline renews the file."
