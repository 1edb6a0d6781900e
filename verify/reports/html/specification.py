"""The page of `dlverify run`: the claims and pitfalls by chapter, and the lemmas."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from spec.claim import Status
from verify.reports.html.pages import render
from verify.reports.suite import by_chapter
from verify.suite import catalog
from verify.suite.runner import Outcome
from verify.system.files import versions

_MEANINGS = {
    Status.PROVED: "SymPy checked every step, for all sizes.",
    Status.PROVED_AT_SIZE: "SymPy checked every step, at the sizes shown.",
    Status.ENUMERATED: "Every case stated was worked out in exact arithmetic.",
    Status.TESTED: "Numerical checks found no counterexample. This is not a proof.",
    Status.REFUTED: "The tempting statement is false: its counterexample was run.",
    Status.UNDECIDED: "A step could not be settled, or evidence is missing. This fails the run.",
    Status.FAILED: "A step is false, or a check failed.",
}


def specification_page(outcomes: Sequence[Outcome], seed: int, thorough: bool) -> str:
    """Steps are typeset if the outcomes come from a run with `typeset`, and are text otherwise."""
    entries = {outcome.id: outcome.entry for outcome in outcomes}
    cited_by: dict[str, list[str]] = defaultdict(list)
    for outcome in outcomes:
        for id in (*outcome.lemmas, *getattr(outcome.entry, "pitfalls", ())):
            cited_by[id].append(outcome.id)
    counts = Counter(outcome.status for outcome in outcomes)
    return render(
        "specification.html",
        entries=entries,
        topics=by_chapter(outcomes),
        from_catalog=any(map(catalog.chapter, entries.values())),
        cited_by=cited_by,
        statuses=[(s, counts[s], meaning) for s, meaning in _MEANINGS.items() if counts[s]],
        broken=[outcome for outcome in outcomes if not outcome.holds],
        catalog_size=len(catalog.entries()),
        seed=seed,
        thorough=thorough,
        versions=versions(["autograd"]),
    )
