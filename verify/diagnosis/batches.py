"""Hypotheses about the call around an item: its rank, size, position and neighbors."""

from dataclasses import replace

import numpy as np

from verify.diagnosis.evidence import CONTRAST, Evidence, Explanation, Role, always, listed
from verify.diagnosis.probes import ELEMENTS, ROWS
from verify.grading.extent import Extent
from verify.grading.judgments import Judgment


def rank(e: Evidence) -> Explanation | None:
    case = e.smallest.judgment.case
    if case.operation.problems or len(case.batch) == 1 or not e.again:
        return None
    flat = replace(case, batch=(case.count,))
    if not (right := e.cured(flat, e.smallest.item)):
        return None
    old, new = (np.shape(c.inputs()[0]) for c in (case, flat))
    text = f"Wrong in an array of shape {old}; right when the same values have shape {new}."
    return Explanation(Role.PLACE, text, (e.again, right))


def refused_ranks(faulty: Extent, tried: Extent) -> str | None:
    """For calls that gave nothing to judge. `tried` covers the calls that did."""
    if faulty.ranks & tried.ranks or not tried.ranks:
        return None
    bad, good = (listed(sorted(extent.ranks)) for extent in (faulty, tried))
    return f"It happened only with arrays of rank {bad}, and never with rank {good}."


def _part(e: Evidence) -> str:
    return "row" if e.case.operation.acts_on_rows else "element"


def _copies(e: Evidence, count: int) -> Judgment | None:
    """The subject on a flat batch with the example in every place."""
    return e.trial(e.case.take([0] * count))


def position(e: Evidence) -> Explanation | None:
    """The same item is right in some places of a batch, and wrong in others."""
    if e.case.operation.problems or not (e.is_failure and e.again):
        return None
    few = ROWS if e.case.operation.acts_on_rows else ELEMENTS
    if e.isolated and e.case.length > 512:  # too dear, for a fault that needs no batch
        return None
    seen = _copies(e, few if e.isolated else e.smallest.judgment.case.count)
    if seen is None or (wrong := e.wrong(seen)).all() or not wrong.any():
        return None
    if seen.excess[wrong].min() < CONTRAST * max(1, seen.excess[~wrong].max()):
        return None
    part, places = _part(e), np.flatnonzero(wrong).tolist()
    if places[0] + len(places) == len(wrong) and len(places) > 1:
        where = f"from {part} {places[0]:,} on; right before"
    else:
        where = f"at {part}{'s' * (len(places) > 1)} {listed(places)}; right at the rest"
    text = f"Among {len(wrong):,} copies of one {part}, it is wrong {where}."
    return Explanation(Role.PLACE, text + always(seen.got[wrong]), (seen,))


def batch_size(e: Evidence) -> Explanation | None:
    """The item is right alone, but a large batch of its copies is wrong throughout."""
    count = e.smallest.judgment.case.count
    if e.case.operation.problems or count == 1 or not e.again or e.isolated:
        return None
    alone, many = e.cured(e.case), _copies(e, count)
    if not (alone and many and e.wrong(many).all()):
        return None
    text = f"This {_part(e)} is right alone; in a batch of {count:,} copies, every one is wrong."
    return Explanation(Role.PLACE, text, (many, alone))


def neighbors(e: Evidence) -> Explanation | None:
    """With only the other items changed, the item becomes right."""
    case, item = e.smallest.judgment.case, e.smallest.item
    if case.count == 1 or not e.again or e.isolated:
        return None
    flat = case.repeated(item)
    if not (right := e.cured(flat, item) or e.cured(e.case)):
        return None
    if right.case.count == 1 and (position(e) or batch_size(e) or rank(e)):
        return None
    part = _part(e)
    company = "alone" if right.case.count == 1 else "among copies of itself"
    text = f"It depends on other {part}s: this {part} is wrong in this batch, and right {company}."
    return Explanation(Role.PLACE, text, (e.again, right))
