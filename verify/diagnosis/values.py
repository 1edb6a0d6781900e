"""Hypotheses about the values: which inputs go wrong, and what change makes one right."""

from collections.abc import Callable
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import partial

import numpy as np

from verify.diagnosis.evidence import CONTRAST, Evidence, Explanation, Role, always, listed
from verify.diagnosis.probes import ELEMENTS, changed
from verify.dtypes import DTYPES, Array
from verify.grading.judgments import Judgment
from verify.operations.case import Case
from verify.operations.operation import Domain, Layout


def ordinary_inputs(e: Evidence) -> Explanation | None:
    seen = e.ordinary if e.is_failure else None
    if seen is None or not e.is_wrong_when_ordinary:
        return None
    wrong, case = e.wrong(seen), seen.case
    if case.operation.problems:
        which = "a small, random and well-conditioned problem"
    else:
        items = f"rows of {case.length:,} entries" if case.terms_summed else "values"
        which = f"{wrong.sum()} of {case.count} random {items}"
    error = seen.error.max() / np.nanmax(np.abs(seen.expected))
    share = f"{error:.0%} of" if 0.01 <= error < 10 else f"{error:.1g} times"
    size = f", by up to {share} the largest result" if 0 < error < np.inf else ""
    text = f"Wrong even on ordinary inputs ({which}){size}."
    return Explanation(Role.HINT, text + always(seen.got[wrong]), (seen,))


def narrow_results(e: Evidence) -> Explanation | None:
    """The results are, or would fit in, a narrower dtype, and the true ones would not."""
    own = e.case.dtype
    narrower = [dtype for dtype in DTYPES.values() if dtype.unit_roundoff > own.unit_roundoff]
    if any(dtype.name == e.result_dtype for dtype in narrower):
        text = f"The result has dtype {e.result_dtype}, where the input has {own.name}."
        return Explanation(Role.PLACE, text, (e.example,))
    seen = e.ordinary if e.is_failure and e.is_wrong_when_ordinary else None
    if seen is None or np.unique(seen.got).size < 4:
        return None
    for dtype in sorted(narrower, key=lambda dtype: -dtype.unit_roundoff):
        fits, should = (
            np.array_equal(dtype.round(y), y) for y in (seen.got, own.round(seen.expected))
        )
        if fits and not should and dtype.unit_roundoff > 1000 * own.unit_roundoff:
            text = f"Every result on ordinary inputs is a {dtype.name} number."
            return Explanation(Role.HINT, text, (seen,))
    return None


def interval(e: Evidence) -> Explanation | None:
    """A scan of an elementwise function's first argument, refined where right meets wrong."""
    case, dtype = e.case, e.case.dtype
    if case.operation.layout is not Layout.ELEMENTWISE or not e.isolated:
        return None

    low, high = dtype.working_range

    def scanned(x: Array, order: int = 1) -> Judgment | None:
        x = np.unique(dtype.round(x))
        x = np.resize(x[(x == 0) | (low <= abs(x)) & (abs(x) <= high)], ELEMENTS)[::order]
        copies = case.take([0] * len(x))
        return e.ask(replace(copies, args=(x[:, None], *copies.args[1:])))

    # The search's extremes are scanned too, so that it has seen no fault beyond those stated.
    own, sizes = case.args[0][0, 0], np.geomspace(low, high, 27)
    known = [own, e.worst.alone.case.args[0][0, 0], e.faulty.least, e.faulty.greatest]
    points = np.hstack([0, _digits(sizes), _digits(np.geomspace(0.1, 100, 32)), known])
    beside = own * (1 + 2 * dtype.unit_roundoff * np.array([-1, 1]))
    first, mirrored = (scanned(np.hstack([points, -points, beside]), order) for order in (1, -1))
    if not (first and mirrored):
        return None
    # If the place in the array matters, a scan would blame the values that happen to be there.
    excesses = np.sort([first.excess, mirrored.excess[::-1]], axis=0)
    differs = e.wrong(first) != e.wrong(mirrored)[::-1]
    if np.any(differs & (excesses[1] > CONTRAST * np.maximum(excesses[0], 1))):
        return None
    trials = [e.example, first]
    for _ in range(2):
        x, wrong, _got = _merged(e, trials)
        edges = [np.linspace(x[a], x[b], 20) for run in _runs(wrong) for a, b in _ends(run, len(x))]
        between = np.setdiff1d(dtype.round(_digits(np.ravel(edges))), x)
        if np.any(abs(between) > low) and (seen := scanned(between)):
            trials.append(seen)
    x, wrong, got = _merged(e, trials)
    if np.count_nonzero(~wrong) < 8:
        return None
    shown = [*map(dtype.shortest, x)]
    name, *others = case.operation.arguments
    is_isolated = np.isin(dtype.round(beside), x[~wrong]).all()
    lone = {0.0, dtype.shortest(own)} if is_isolated else {0.0}
    if None in (stretches := [_between(name, shown, run, lone) for run in _runs(wrong)]):
        return None
    values = (dtype.shortest(np.ravel(arg)[0]) for arg in case.args[1:])
    held = [f"{other} = {value:g}" for other, value in zip(others, values, strict=True)]
    scan = f"a scan of {len(x)} inputs" + (f" with {listed(held)}" if held else "")
    text = f"In {scan}, it is wrong only for {listed(stretches, 'and for')}."
    return Explanation(Role.PLACE, text + always(got[wrong]), tuple(trials))


def _digits(x: Array) -> Array:
    return np.array([float(f"{value:.3g}") for value in x])


def _merged(e: Evidence, seen: list[Judgment]) -> tuple[Array, Array, Array]:
    """The inputs of all the trials in order, whether each was wrong, and its first result."""
    x, first = np.unique(np.hstack([s.case.args[0][:, 0] for s in seen]), return_index=True)
    return x, np.hstack([*map(e.wrong, seen)])[first], np.hstack([s.got[:, 0] for s in seen])[first]


def _runs(wrong: Array) -> list[tuple[int, int]]:
    """The first and last index of up to three stretches that hold all the wrong inputs."""
    places = np.flatnonzero(wrong)
    gaps = np.diff(places)
    # An error that comes and goes leaves short gaps, which are no news.
    widest = [i for i in np.argsort(-gaps, kind="stable")[:2] if gaps[i] > 6]
    return [(run[0], run[-1]) for run in np.split(places, np.sort(widest).astype(int) + 1)]


def _ends(run: tuple[int, int], count: int) -> list[tuple[int, int]]:
    first, last = run
    return [(first - 1, first)] * bool(first > 0) + [(last, last + 1)] * bool(last + 1 < count)


def _between(name: str, x: list[float], run: tuple[int, int], lone: set[float]) -> str | None:
    """The stretch, bounded by the nearest right inputs. The `lone` ones have right neighbors."""
    first, last = run
    if first == last and x[first] in lone:
        return f"{name} = {x[first] + 0:.9g}"
    low = _rounded(x[first - 1], ROUND_FLOOR) if first else None
    high = _rounded(x[last + 1], ROUND_CEILING) if last + 1 < len(x) else None
    if low and high:
        return f"{low} < {name} < {high}"
    return f"{name} > {low}" if low else f"{name} < {high}" if high else None


def _rounded(value: float, direction: str) -> str:
    return f"{float(Context(4, direction).create_decimal(repr(value))) + 0:g}"


def conditioning(e: Evidence) -> Explanation | None:
    """The matrix with its singular vectors kept, and all its singular values made equal."""
    first = e.case.args[0][0]
    if e.case.condition < 30 or first.ndim != 2 or not e.isolated:
        return None
    left, singular, right = np.linalg.svd(first, full_matrices=False)
    even = left @ right * singular[0]
    even = (even + even.T) / 2 if np.array_equal(first, first.T) else even
    easy = replace(e.isolated.case, args=(e.case.dtype.round(even)[None], *e.case.args[1:]))
    if easy.condition > e.case.condition / 8 or not (seen := e.cured(easy)):
        return None
    text = (
        f"Wrong at condition number {e.case.condition:.2g}; right when the same matrix has its"
        f" singular values made equal, for condition number {easy.condition:.2g}."
    )
    return Explanation(Role.PLACE, text, (e.isolated, seen))


def _cure(e: Evidence, clause: str, change: Callable[[Case], Case]) -> Explanation | None:
    """Holds if the example is wrong by itself, and clearly right after the change."""
    if not e.isolated or not (seen := e.cured(change(e.isolated.case))):
        return None
    return Explanation(Role.CHANGE, clause, (e.isolated, seen))


def _entries(e: Evidence) -> Array:
    """The unmasked entries of the first argument."""
    first = e.case.args[0][0]
    return np.delete(first, np.flatnonzero(e.case.masks(first, e.case.operation.domains[0])))


def _is_free(e: Evidence) -> bool:
    """Whether the example is a row or problem that may be scaled and shifted."""
    return bool(
        e.case.terms_summed and e.case.operation.domains[0].is_unbounded and _entries(e).size
    )


def _scaled(e: Evidence, powers: list[int]) -> tuple[int, tuple[Judgment, ...]] | None:
    """The mildest power of two from which on each one tried makes the example right."""
    if not e.isolated:
        return None
    trials: dict[int, Judgment] = {}
    for power in reversed(powers):
        if seen := e.cured(changed(e.isolated.case, partial(np.multiply, 2.0**power))):
            trials[power] = seen
        else:
            break
    return (min(trials, key=abs), (e.isolated, *trials.values())) if len(trials) > 1 else None


def large_inputs(e: Evidence) -> Explanation | None:
    size = float(e.case.magnitude[0])
    if not (_is_free(e) and 4 <= size < np.inf):
        return None
    most = int(np.log2(size))
    if not (found := _scaled(e, sorted({-k for k in (1, 2, 4, 8, most) if k <= most}, key=abs))):
        return None
    clause = f"it is scaled down from size {size:.3g} to {size * 2.0 ** found[0]:.3g} or less"
    return Explanation(Role.CHANGE, clause, found[1])


def small_inputs(e: Evidence) -> Explanation | None:
    size = float(e.case.magnitude[0])
    if not (_is_free(e) and 0 < size < 4):
        return None
    most = 6 - int(np.log2(size))
    if not (found := _scaled(e, sorted({k for k in (1, 2, 4, 8, 16, most) if k <= most}))):
        return None
    clause = f"it is scaled up from size {size:.3g} to {size * 2.0 ** found[0]:.3g} or more"
    return Explanation(Role.CHANGE, clause, found[1])


def offset(e: Evidence) -> Explanation | None:
    """Nearly equal entries are right once what they have in common is taken away."""
    if not _is_free(e):
        return None
    x = e.case.args[0][0] if e.case.operation.problems else _entries(e)
    if len(x) < 2:
        return None
    common, size = np.median(x, axis=0), np.abs(x).min(axis=0)
    if not np.all(4 * np.ptp(x, axis=0) < size) or (
        e.case.operation.problems and len(e.case.arrays()) > 1
    ):
        return None
    what = f"its offset of {common:.3g}" if x.ndim == 1 else "each column's offset"
    return _cure(e, f"{what} is subtracted", lambda case: changed(case, lambda a: a - common))


def negative_rows(e: Evidence) -> Explanation | None:
    if not (_is_free(e) and e.case.operation.acts_on_rows and _entries(e).max() < 0):
        return None
    return _cure(e, "its entries, all negative, are made positive", lambda c: changed(c, np.abs))


def masks(e: Evidence) -> Explanation | None:
    if not e.case.masked[0]:
        return None
    low = e.case.dtype.round(_entries(e).min() - 8 if _entries(e).size else 0)

    def unmasked(case: Case) -> Case:
        return case.mapped(lambda a, domain: np.where(case.masks(a, domain), low, a))

    return _cure(e, f"its masks are replaced by {low:.3g}", unmasked)


def zeros(e: Evidence) -> Explanation | None:
    if not (_is_free(e) and e.case.operation.acts_on_rows) or _entries(e).all():
        return None
    small = max(np.abs(_entries(e)).max() / 64, 0) or 0.5
    lifted = partial(changed, change=lambda a: np.where(a == 0, small, a))
    return _cure(e, f"its zeros are replaced by {small:.3g}", lifted)


def small_probabilities(e: Evidence) -> Explanation | None:
    length = e.case.length
    rows = [a for a, domain in e.case.arrays() if domain is Domain.DISTRIBUTION]
    if e.case.operation.domains[0] is not Domain.DISTRIBUTION or np.min(rows) > 0.01 / length:
        return None
    clause = f"its least probability, {np.min(rows):.2g}, is raised to {0.1 / length:.2g}"
    return _cure(e, clause, lambda case: changed(case, lambda p: 0.9 * p + 0.1 / length))


def ties(e: Evidence) -> Explanation | None:
    """Equal entries are wrong, at another size too, and right once they differ a little."""
    if not (_is_free(e) and e.case.operation.acts_on_rows and e.isolated):
        return None
    top = _entries(e).max()
    # Spreading a long row out changes much more than its ties.
    if e.case.length > 8 or np.count_nonzero(_entries(e) == top) < 2:
        return None
    tied = e.trial(changed(e.isolated.case, lambda x: 1 + np.maximum(x - top, -2)))
    if tied is None or not e.wrong(tied)[0]:
        return None
    steps = np.linspace(0, max(abs(top), 1) / 4, e.case.length)
    return _cure(
        e, "its equal entries are made to differ", lambda c: changed(c, lambda x: x - steps)
    )


def upstream(e: Evidence) -> Explanation | None:
    """Scaling the upstream by a power of two, or by -1, changes no rounding in a sound backward."""
    if e.case.upstream is None or not e.is_failure:
        return None
    unit = float(np.exp2(-np.ceil(np.log2(np.abs(e.case.upstream).max()))))
    for factor in sorted({unit, -unit} - {1.0}, reverse=True):
        scaled = partial(replace, upstream=e.case.upstream * factor)
        if found := _cure(e, f"the upstream gradient is multiplied by {factor:g}", scaled):
            return found
    return None
