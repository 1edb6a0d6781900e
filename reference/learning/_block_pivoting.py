"""The fast way to the lasso's minimizer: admit and drop many weights at once, on inner products.

Inner products square the condition number, so the answer is refined and tested on the data
themselves. If it fails, `ActiveSet` solves the problem one weight at a time.
"""

from collections.abc import Callable

import numpy as np

from reference._arrays import Array
from reference.learning._active_set import NOISE

_SHIFT = 2.0**-44  # keeps the Gram matrix of dependent columns invertible
_INDEPENDENT = 2.0**-14  # the least distance of a column in use from the span of the others
_FIRST_COLUMNS = 128
_MOST_ROUNDS = 200


def pivoted_minimizer(A: Array, b: Array, thresholds: Array, ridge: Array) -> Array | None:
    """The minimizer of `ActiveSet`'s problem, or None. It is sought among a working set of columns,
    which grows by those that most violate the optimality conditions until none does."""
    v, noise = np.zeros(A.shape[1]), NOISE * np.linalg.norm(b) / 2
    moments = pull = b @ A
    most = len(v) if ridge.all() else len(A) - 1
    for _ in range(_MOST_ROUNDS):
        excess = np.where(v == 0, abs(pull) - thresholds - noise, np.inf)
        used, wanted = int(np.count_nonzero(v)), int(np.count_nonzero(excess > 0))
        if not wanted:
            return v
        size = max(_FIRST_COLUMNS, min(wanted, max(3 * used, len(A) // 2)), used * 5 // 4)
        if not used and size > 2 * _FIRST_COLUMNS:  # some passes cost less than a wrong set would
            guess = _guessed(lambda u: A @ u @ A + ridge * u, moments, thresholds, v, 12)
            # Positive where a weight would be in use if it alone could move from there.
            excess = abs(guess / 2 + (b - A @ guess) @ A) - thresholds
            size = min(max(int(np.count_nonzero(excess > 0)) * 9 // 8, _FIRST_COLUMNS), 2 * size)
        working = np.sort(np.argsort(-excess)[: size if 5 * size < 4 * len(v) else None])
        part = A if len(working) == len(v) else A.take(working, axis=1)
        gram = part.T @ part
        gram[np.diag_indices(len(gram))] += ridge[working] + _SHIFT
        found = _descend(gram, moments[working], thresholds[working], v[working], noise, most)
        if found is None or np.array_equal(np.sign(found), np.sign(v[working])):
            return None
        v[working], pull = found, (b - part @ found) @ A
        if (abs(pull) <= thresholds + 2.0**20 * noise)[v == 0].all():
            active = np.flatnonzero(found)
            gram = gram.take(active, axis=0).take(active, axis=1)
            if (refined := _refined(A, b, thresholds, ridge, gram, v, pull)) is None:
                return None
            # No pull can have moved by more than this, as the columns are shorter than 1.
            v, moved = refined, abs(refined - v).sum()
            if (abs(pull) + moved > thresholds + noise)[v == 0].any():
                pull = (b - A @ v) @ A
            if (abs(pull) <= thresholds + noise)[v == 0].all():
                return v
    return None


def _guessed(
    gram_times: Callable[[Array], Array], moments: Array, thresholds: Array, v: Array, steps: int
) -> Array:
    """v after some accelerated proximal gradient steps, which are far cheaper than a solve."""
    probe = np.cos(np.arange(len(v)) ** 2)
    for _ in range(4):  # the power method, for the greatest curvature
        probe = gram_times(probe / np.linalg.norm(probe))
    rate, ahead = 0.8 / np.linalg.norm(probe), v
    for step in range(steps):
        z = ahead + rate * (moments - gram_times(ahead))
        previous, v = v, z - np.clip(z, -rate * thresholds, rate * thresholds)
        ahead = v + step / (step + 3) * (v - previous)
    return v


def _descend(
    gram: Array, moments: Array, thresholds: Array, v: Array, noise: float, most: int
) -> Array | None:
    """Minimizes v'Gv - 2 moments'v + 2 Σ thresholds |v|, from the minimizer v for its signs."""

    def objective(v: Array) -> float:
        used = v != 0
        return float(v @ (gram @ v - 2 * moments) + 2 * thresholds[used] @ abs(v[used]))

    value = objective(v)
    guess = np.sign(_guessed(gram.dot, moments, thresholds, v, min(len(v) // 12, 40)))
    if np.count_nonzero(guess) <= most:
        moved = _settled(gram, moments, thresholds, v, guess, noise, boldly=True)
        v, value = min((v, value), (moved, objective(moved)), key=lambda pair: pair[1])
    for _ in range(_MOST_ROUNDS):
        pull, used = moments - gram @ v, np.count_nonzero(v)
        excess = np.where(v == 0, abs(pull) - thresholds - noise, 0)
        entering = np.argsort(-excess)[: max(min(max(used, 32), (most - used) // 2), 1)]
        entering = entering[excess[entering] > 0]
        if not entering.size:
            return v
        signs = np.sign(v)
        signs[entering] = np.sign(pull[entering])
        for boldly in (True, False):
            moved = _settled(gram, moments, thresholds, v, signs, noise, boldly)
            if (lower := objective(moved)) < value:
                break
        else:
            return v
        v, value = moved, lower
    return None


def _settled(
    gram: Array,
    moments: Array,
    thresholds: Array,
    v: Array,
    signs: Array,
    noise: float,
    boldly: bool,
) -> Array:
    """The minimizer for these signs, once weights that would cross zero are dropped: boldly, all of
    them at once; otherwise those that cross first on the way from v, which cannot climb."""
    active = np.flatnonzero(signs)
    at, result = abs(v[active]), np.zeros_like(v)
    while True:
        s = signs[active]
        right = moments[active] - thresholds[active] * s
        target = s * np.linalg.solve(gram.take(active, axis=0).take(active, axis=1), right)
        dropped = target <= noise
        if not dropped.any():
            result[active] = s * target
            return result
        if not boldly:
            fractions = np.where(dropped, at / np.maximum(at - target, at + 2.0**-1000), np.inf)
            at, dropped = at + fractions.min() * (target - at), fractions == fractions.min()
        active, at = active[~dropped], np.maximum(at[~dropped], 0)


def _refined(
    A: Array, b: Array, thresholds: Array, ridge: Array, gram: Array, v: Array, pull: Array
) -> Array | None:
    """v after Newton steps with true residuals; None if the columns in use, whose Gram matrix is
    given, are nearly dependent."""
    active, signs, v = np.flatnonzero(v), np.sign(v), v.copy()
    try:
        np.linalg.cholesky(gram - _INDEPENDENT**2 * np.eye(len(active)))
    except np.linalg.LinAlgError:
        return None
    for _ in range(4):
        slope = (pull - ridge * v)[active] - thresholds[active] * signs[active]
        v[active] += (step := np.linalg.solve(gram, slope))
        if abs(step).max(initial=0) <= 2.0**-36 * abs(v).max():  # the next is 2^-16 of it at most
            return v if np.array_equal(np.sign(v), signs) else None
        pull = (b - A @ v) @ A
    return None
