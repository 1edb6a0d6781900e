"""What is known of the sign of an expression, without an argument."""

import math
import random
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import sympy as sp

Signs = frozenset[int]
ZERO, POSITIVE, NEGATIVE = frozenset({0}), frozenset({1}), frozenset({-1})
NONNEGATIVE, NONPOSITIVE, NONZERO = ZERO | POSITIVE, ZERO | NEGATIVE, POSITIVE | NEGATIVE
ANY = NONZERO | ZERO
_ROUGH: dict[str, Callable[..., float]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": math.pow,
    "Abs": abs,
    "Max": max,
    "Min": min,
    "sign": lambda x: math.copysign(x != 0, x),
    **{name: getattr(math, name) for name in ("exp", "log", "sin", "cos", "tanh", "atan", "erf")},
}


class Fact(NamedTuple):
    value: Any
    signs: Signs


def is_empty(facts: Sequence[Fact]) -> bool:
    """Whether no point is in this case."""
    return any(
        not evident(value) & signs for value, signs in facts if not value.has(sp.nan, sp.zoo)
    )


def looks_false(goal: Fact, facts: Sequence[Fact]) -> bool:
    """Saves the time of a hopeless argument, by a few values in floating point."""
    symbols = sorted(sp.Tuple(goal.value, *(f.value for f in facts)).free_symbols, key=str)
    rng = random.Random(0)
    for _ in range(1 if goal.signs == ZERO and not facts else 8):
        point = {x: _rough_value(x, rng) for x in symbols}
        try:
            met = all(_rough_signs(value, point) <= signs for value, signs in facts)
            if met and not _rough_signs(goal.value, point) & goal.signs:
                return True
        except (ArithmeticError, TypeError, ValueError, NotImplementedError):
            continue
    return False


def _rough_value(x: Any, rng: random.Random) -> float:
    size = rng.randint(1, 4) if x.is_integer else rng.uniform(0.1, 3)
    return size * rng.choice(sorted(evident(x) - ZERO or ZERO))


def _rough_signs(value: Any, point: dict[Any, float]) -> Signs:
    terms = [_rough(term, point) for term in sp.Add.make_args(value)]
    if not abs(sum(terms)) > 1e-6 * (1 + sum(map(abs, terms))):
        return ANY
    return POSITIVE if sum(terms) > 0 else NEGATIVE


def _rough(node: Any, point: dict[Any, float]) -> float:
    if not node.args:
        return point[node] if node.is_Symbol else float(node)
    if (function := _ROUGH.get(type(node).__name__)) is None:
        raise NotImplementedError
    return float(function(*(_rough(part, point) for part in node.args)))


def evident(value: Any) -> Signs:
    """The signs that the assumptions on the symbols leave possible."""
    if value.is_extended_positive:
        return POSITIVE
    if value.is_extended_negative:
        return NEGATIVE
    found = ANY - ZERO if value.is_zero is False else ANY
    if value.is_extended_nonnegative:
        found -= NEGATIVE
    return found - POSITIVE if value.is_extended_nonpositive else found


def possible_signs(value: Any, facts: Sequence[Fact]) -> Signs:
    found = _signs_of_forms(value)
    for known, signs in facts:
        if len(found) == 1 or known.is_Number or not known.free_symbols <= value.free_symbols:
            continue
        whole, part = _with_factors_out(value), _with_factors_out(known)
        if part.is_Add and not whole.has(part) and not whole.has(-part):
            continue
        ratio = whole / part
        if (ratio.is_positive or ratio.is_negative) and ratio.is_finite:
            found &= {sign if ratio.is_positive else -sign for sign in signs}
    return found


@lru_cache(maxsize=1024)
def _signs_of_forms(value: Any) -> Signs:
    found = evident(value)
    has_divisor = any(power.exp.is_negative for power in value.atoms(sp.Pow))
    return found & evident(sp.together(value)) if len(found) > 1 and has_divisor else found


_with_factors_out = lru_cache(maxsize=1024)(sp.factor_terms)
