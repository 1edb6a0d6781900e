"""Hypotheses about sizes: the lengths of rows, a problem's dimensions, and which entries."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np

from verify.diagnosis import probes
from verify.diagnosis.evidence import CONTRAST, Evidence, Explanation, Role, always, listed
from verify.dtypes import Array
from verify.grading.extent import Extent
from verify.grading.judgments import Judgment, may_be_pivots

_TRIVIAL = 4
"""Many faults vanish in rows or problems shorter than this, so being right there says nothing."""
_CHEAP = 4100
"""Rows up to this length are tried freely."""


def boundary(is_wrong: Callable[[int], bool | None], right: int, wrong: int) -> tuple[int, int]:
    """A right and a wrong size that are as close as about 20 trials can bring them.

    Kernels change at round sizes, so the roundest in between is tried first, then its neighbor.
    """
    size = 0
    for turn in range(20):
        low, high = sorted((right, wrong))
        if high - low == 1:
            break
        if turn % 2:
            size += 1 if size == low else -1
        else:
            shift = (low ^ (high - 1)).bit_length() - 1
            size = (high - 1) >> shift << shift
        if (verdict := is_wrong(size)) is None:
            break
        right, wrong = (right, size) if verdict else (size, wrong)
    return right, wrong


class _Lengths:
    """The example's row tried at other lengths. A length that failed in the search is wrong."""

    def __init__(self, e: Evidence, example: Judgment) -> None:
        self._e, self._case = e, example.case
        self.trials: dict[int, Judgment | None] = {example.case.length: example}

    def is_wrong(self, length: int) -> bool | None:
        if length not in self.trials:
            rows = [probes.stretched(self._case, length), probes.spiked(self._case, length)]
            if length <= _CHEAP:
                rows.append(probes.random(self._case, (1,), length))
            self.trials[length] = self._e.ask(probes.joined(*rows))
        if length in self._e.faulty.lengths:
            return True
        seen = self.trials[length]
        return None if seen is None else bool(self._e.wrong(seen).any())

    def split(self) -> tuple[list[int], list[int]]:
        """The wrong lengths, and the right ones."""
        wrong = self._e.faulty.lengths | {n for n in self.trials if self.is_wrong(n)}
        return sorted(wrong), sorted(n for n in self.trials if self.is_wrong(n) is False)

    def is_sharp(self, right: int, wrong: int) -> bool:
        """The allowed error grows with the length, and so can slowly swallow a fault."""
        good, bad = self.trials[right], self.trials.get(wrong)
        return bool(good and bad and bad.excess.max() > CONTRAST * max(1, good.excess.max()))


def lengths(e: Evidence) -> Explanation | None:
    if not (e.case.operation.acts_on_rows and e.is_failure):
        return None
    own, clean = e.case.length, e.tried.lengths - e.faulty.lengths
    clean = frozenset(n for n in clean if _TRIVIAL <= n <= max(_CHEAP, 4 * own))
    if not clean or not e.isolated:
        return None
    survey = _Lengths(e, e.isolated)
    below, above = [n for n in clean if n < own], [n for n in clean if n > own]
    nearest = sorted(below)[-1:] + sorted(above)[:1]
    if False not in list(map(survey.is_wrong, nearest)):
        return None
    if longer := [n for n in clean if n > survey.split()[0][0]]:
        for length in sorted(longer)[:: -(-len(longer) // 4)]:
            survey.is_wrong(length)
    # The search may have tried no round length among the wrong ones.
    for power in (1 << survey.split()[0][0].bit_length() + k for k in (0, 1)):
        if power <= 2**15:
            survey.is_wrong(power)
    wrong, right = survey.split()
    if any(wrong[0] < n < wrong[-1] for n in right):
        text = _periodic(survey) or _scattered(survey)
    else:
        text = _band(survey, max(e.tried.lengths)) or _scattered(survey)
    trials = tuple(filter(None, survey.trials.values()))
    return Explanation(Role.PLACE, text, trials) if text else None


def _band(survey: _Lengths, longest: int) -> str | None:
    """The wrong lengths lie together, with no right one among them."""
    wrong, right = survey.split()
    shorter, longer = [n for n in right if n < wrong[0]], [n for n in right if n > wrong[-1]]
    under, first = boundary(survey.is_wrong, shorter[-1], wrong[0]) if shorter else (0, wrong[0])
    over, last = boundary(survey.is_wrong, longer[0], wrong[-1]) if longer else (0, wrong[-1])
    if over and not survey.is_sharp(over, last):
        over = 0
    if not (under or over):
        return None
    if not under:
        return f"Wrong at lengths up to {last:,}; right at {over:,} and each longer one tried."
    if over:
        which = f"lengths {first:,} to {last:,}" if first < last else f"length {last:,}"
        return f"Wrong at {which}; right at {under:,}, at {over:,} and at the rest tried."
    end = "on" if last >= longest else f"to at least {last:,}"
    return f"Wrong from length {first:,} {end}; right at {under:,} and each shorter one tried."


def _periodic(survey: _Lengths) -> str | None:
    """Odd multiples of each power of two tell a block of fixed size from one that fits the row."""
    least = survey.split()[0][0]
    for power in (2**k for k in range(1, 15)):
        for length in (power, power * max(3, least // power + 1 | 1)):
            if least < length <= min(max(768, 12 * least), 2**15):
                survey.is_wrong(length)
    block = 2 * max(n & -n for n in survey.split()[0])
    rules: dict[str, Callable[[int], bool]] = {
        "a power of two": lambda n: n.bit_count() == 1,
        f"a multiple of {block:,}": lambda n: n % block == 0,
    }
    for name, holds in rules.items():
        wrong, right = survey.split()
        longer = [n for n in right if n > least]
        kept = list(filter(holds, longer))
        # A fault may be too slight to show at a few of the lengths that have it.
        if len(kept) < 3 or 4 * (len(longer) - len(kept)) > len(kept) or any(map(holds, wrong)):
            continue
        if all(survey.is_wrong(n + 1) and survey.is_sharp(n, n + 1) for n in kept[:3]):
            bad, good = listed(survey.split()[0], most=5), listed(kept, most=5)
            return f"Wrong at lengths that are not {name} ({bad}); right at the rest ({good})."
    return None


def _scattered(survey: _Lengths) -> str | None:
    wrong, right = survey.split()
    if not any(n >= _TRIVIAL for n in right if n < wrong[0]):
        return None
    boundary(survey.is_wrong, max(n for n in right if n < wrong[0]), wrong[0])
    wrong, right = survey.split()
    nearest = sorted(sorted(right, key=lambda n: min(abs(n - m) for m in wrong))[:5])
    return f"Wrong at lengths {listed(wrong)}; right at {listed(nearest)}, among others."


def dimension(e: Evidence) -> Explanation | None:
    """A problem is right once one dimension is cut short, whichever end is kept."""
    if not (e.case.operation.problems and e.case.length > 8 and e.is_failure and e.isolated):
        return None
    found = [_cut_short(e, e.isolated, group) for group in probes.dimensions(e.case)]
    if not (held := list(filter(None, found))):
        return None
    trials = tuple(trial for explanation in held for trial in explanation.trials)
    return Explanation(Role.PLACE, " ".join(one.statement for one in held), trials)


def _cut_short(e: Evidence, example: Judgment, group: probes.Axes) -> Explanation | None:
    case, (index, axis) = example.case, group[0]
    size = case.args[index].shape[axis]
    trials: dict[int, list[Judgment]] = {size: [example]}

    def is_wrong(kept: int) -> bool | None:
        cuts = (probes.cut(case, group, part) for part in (slice(kept), slice(size - kept, None)))
        trials[kept] = [seen for cut in cuts if cut and (seen := e.trial(cut))]
        return any(e.wrong(seen)[0] for seen in trials[kept]) if len(trials[kept]) == 2 else None

    def is_edge(kept: int) -> bool:
        if is_wrong(kept) is not False or not is_wrong(kept + 1):
            return False
        good, bad = ([seen.excess[0] for seen in trials[n]] for n in (kept, kept + 1))
        # Cutting also changes the values, so at an odd size both ends must show the fault.
        return bool((min if kept % 16 else max)(bad) > CONTRAST * max(1, *good))

    powers = [2**k for k in range(2, (size - 1).bit_length())]
    start = next((power for power in reversed(powers) if is_wrong(power) is False), None)
    if start is None or not is_edge(last := boundary(is_wrong, start, size)[0]):
        return None
    right = [*(power for power in powers if power < last and is_edge(power)), last]
    names = list(case.operation.arguments)
    what = "columns" if axis == 2 else "rows" if case.args[index].ndim == 3 else "entries"
    owners = listed(dict.fromkeys(names[i] for i, other in group if other == axis))
    wrong = listed([kept + 1 for kept in right], "or")
    text = f"Wrong with {wrong} {what} in {owners}; right when cut to {listed(right, 'or')}."
    return Explanation(Role.PLACE, text, tuple(seen for pair in trials.values() for seen in pair))


def _results(seen: Judgment) -> Iterator[tuple[str, Array, Array]]:
    """The name of each returned array, which of its entries are off, and its values."""
    case, start = seen.case, 0
    for name, shape in zip(case.operation.arguments, case.result_shapes, strict=False):
        part = slice(start, start := start + prod(shape) // case.count)
        shape = shape if case.operation.problems else (case.count, -1)
        off = (seen.error[:, part] > seen.allowed[:, part]).reshape(shape)
        yield name, off, seen.got[:, part].reshape(shape)


def entries(e: Evidence) -> Explanation | None:
    """On random inputs, only a stretch of the result's rows or columns is wrong."""
    case = e.case
    if not (e.is_failure and case.length > _TRIVIAL and e.example.got.size > _TRIVIAL):
        return None
    if case.operation.problems:
        seen, source = e.example, "In this example"
    elif e.isolated and (found := e.ask(probes.random(case, (4,), case.length))):
        seen, source = found, f"On random rows of {case.length:,} entries"
    else:
        return None
    places = []
    for name, off, got in _results(seen):
        owner = "the result" if case.upstream is None else f"the gradient of {name}"
        for axis in range(0 if case.operation.problems else 1, min(off.ndim, 2)):
            wrong = np.flatnonzero(np.moveaxis(off, axis, 0).reshape(off.shape[axis], -1).any(1))
            word = "entry" if off.ndim == 1 else ("row", "column")[axis]
            if where := _stretch(wrong.tolist(), off.shape[axis], word):
                places.append((f"{owner} is wrong {where}", got[off]))
    if not places or not e.wrong(seen).all():
        return None
    text = f"{source}, {'; '.join(place for place, _ in places)}."
    return Explanation(Role.PLACE, text + always(np.hstack([got for _, got in places])), (seen,))


def _stretch(wrong: list[int], size: int, word: str) -> str | None:
    """Words for the wrong indices, if they fill the end or the start, or are evenly spaced."""
    if not wrong or size - len(wrong) < _TRIVIAL:
        return None
    first, last, steps = wrong[0], wrong[-1], set(np.diff(wrong).tolist())
    if first == last:
        return f"only in {word} {first:,}" if first in (0, size - 1) or first % 16 == 0 else None
    if len(steps) == 1 and len(wrong) > 2 and (step := steps.pop()) > 1:
        return (
            f"only in {word} {first:,} and every {step:,} further on"
            if last + step >= size
            else None
        )
    # A wrong entry that is small enough is within its limit, which leaves holes.
    if (first < _TRIVIAL and last >= size - _TRIVIAL) or 10 * len(wrong) < 9 * (last - first + 1):
        return None
    if last == size - 1:
        return f"from {word} {first:,} on, and right before"
    return f"only from {word} {first:,} to {last:,}"


def arguments(e: Evidence) -> Explanation | None:
    """The gradient of some arguments is wrong, and that of the others is right."""
    if e.case.upstream is None or e.case.operation.differentiated < 2 or not e.is_failure:
        return None
    trials = (e.example, e.worst.alone, *filter(None, [e.ordinary]))
    wrong = {name for seen in trials for name, off, _ in _results(seen) if off.any()}
    right = [name for name, _, _ in _results(e.example) if name not in wrong]
    if not (wrong and right and e.is_wrong_when_ordinary):
        return None
    text = f"The gradient is wrong for {listed(sorted(wrong))}, and right for {listed(right)}."
    return Explanation(Role.PLACE, text, trials)


def extreme_entries(e: Evidence) -> Explanation | None:
    """Autodiff through a shift that is taken from the row sends its rounding errors there."""
    if e.case.upstream is None or not e.case.operation.acts_on_rows:
        return None
    trials = (e.example, e.worst.alone)
    for seen in trials:
        if not may_be_pivots(seen.case, seen.error > seen.allowed)[0]:
            return None
        if seen.error.max() > seen.allowed.sum():
            return None
    text = (
        "In these examples the gradient is wrong only at entries that are the largest or smallest"
        " so far in their row, by less than the whole row's allowed errors together."
    )
    return Explanation(Role.PLACE, text, trials)


def refused_lengths(faulty: Extent, tried: Extent) -> str | None:
    """For calls that gave nothing to judge. `tried` covers the calls that did."""
    bad, good = sorted(faulty.lengths), sorted(tried.lengths)
    if not good or faulty.lengths & tried.lengths:
        return None
    if bad[0] > good[-1]:
        return f"It happened at each size tried from {bad[0]:,} on, and at none up to {good[-1]:,}."
    return f"It happened only at sizes {listed(bad)}, and never at {listed(good)}."
