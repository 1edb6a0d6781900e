"""Proves that a scalar expression is zero, or has a sign, wherever some facts hold."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import sympy as sp

from spec.prover import analysis
from spec.prover.decision import Unsupported
from spec.prover.facts import (
    ANY,
    NEGATIVE,
    NONNEGATIVE,
    NONPOSITIVE,
    NONZERO,
    POSITIVE,
    ZERO,
    Fact,
    Signs,
    evident,
    is_empty,
    looks_false,
    possible_signs,
)

_BRANCHES = (sp.Abs, sp.sign, sp.Heaviside, sp.Max, sp.Min, sp.Rel)
_HIGHEST_DEGREE = 24
"""Factoring runs in compiled code, which no time limit can stop, so it gets nothing larger."""
_SMOOTH = (sp.Add, sp.Mul, sp.exp, sp.sin, sp.cos, sp.tanh, sp.sinh, sp.cosh, sp.atan, sp.erf)


def follows(goal: Fact, facts: Sequence[Fact] = (), effort: int = 3) -> bool:
    """True only with a proof. `effort` bounds the depth of arguments by calculus; 0 is quick."""
    value, wanted = goal
    if any(fact.value.has(sp.nan, sp.zoo) for fact in facts):
        facts = [fact for fact in facts if not fact.value.has(sp.nan, sp.zoo)]
    if is_empty(facts):
        return True
    if value.has(sp.nan, sp.zoo):
        return False
    if value == 0 if wanted == ZERO else possible_signs(value, facts) <= wanted:
        return True
    if looks_false(goal, facts):
        return False
    if wanted == ZERO and _is_zero(value):
        return True
    if effort and _degree(value) > _HIGHEST_DEGREE:
        effort = 0
    general = _generalized(value, facts) if wanted != ZERO and effort else value
    if general != value and follows(Fact(general, wanted), facts, effort):
        return True
    cases = _using_a_fact(value, facts) or _by_branch(value, facts)
    if cases:
        return all(follows(Fact(case, wanted), known, effort) for case, known in cases)
    if wanted == ZERO:
        return possible_signs(value, facts) == ZERO or (effort > 0 and sp.simplify(value) == 0)
    if not effort:
        return False
    if wanted == NONZERO:
        return any(follows(Fact(value, side), facts, effort) for side in (POSITIVE, NEGATIVE))
    return _has_sign(value if 1 in wanted else -value, 0 not in wanted, facts, effort)


def _degree(value: Any) -> int:
    """To factor, SymPy takes e^(1000 x) for a power of e^x."""
    exponents = [power.exp for power in value.atoms(sp.Pow)]
    exponents += [call.args[0] for call in value.atoms(sp.exp, sp.tanh, sp.sinh, sp.cosh)]
    return max((abs(n.p) for e in exponents for n in e.atoms(sp.Rational)), default=0)


def _generalized(value: Any, facts: Sequence[Fact]) -> Any:
    """With a new symbol for e^x, or for a function, where nothing else has its variables."""
    taken = sp.Tuple(*(fact.value for fact in facts)).free_symbols
    for x in sorted(value.free_symbols - taken, key=sp.default_sort_key):
        rates = [power.exp.diff(x) for power in value.atoms(sp.exp) if power.has(x)]
        if rates and all(rate.is_Rational for rate in rates) and evident(x) == ANY and x.is_real:
            r, unit = sp.Dummy("r", positive=True), sp.ilcm(1, *(rate.q for rate in rates))
            changed = value.xreplace({x: unit * sp.log(r)}).replace(sp.exp, _exp_of_each_term)
            if not changed.has(sp.log(r)):
                return changed
    for call in sorted(value.atoms(*_SMOOTH[3:]), key=sp.default_sort_key):
        changed = value.xreplace({call: sp.Dummy("u", real=True)})
        alone = not call.free_symbols & (changed.free_symbols | taken)
        if alone and call.free_symbols and call.is_real:
            return changed
    return value


def _exp_of_each_term(exponent: Any) -> Any:
    return sp.Mul(*map(sp.exp, sp.Add.make_args(sp.expand(exponent))))


def _is_zero(value: Any) -> bool:
    rewrites = (sp.sympify, sp.expand, _cancel, _cancel_exponentials, _split_logarithms)
    return any(rewrite(value) == 0 for rewrite in rewrites)


def _cancel(value: Any) -> Any:
    return sp.expand(sp.together(value).as_numer_denom()[0])


def _cancel_exponentials(value: Any) -> Any:
    return _cancel(sp.expand_log(value.rewrite(sp.exp)))


def _split_logarithms(value: Any) -> Any:
    """Take common factors out of each logarithm. Only those known to be positive are split off."""
    return _cancel(
        value.replace(sp.log, lambda x: sp.expand_log(sp.log(sp.together(sp.expand(x)))))
    )


_Cases = list[tuple[Any, list[Fact]]]


def _using_a_fact(value: Any, facts: Sequence[Fact]) -> _Cases:
    """Cases in which a change of variable has made one fact a part of the symbols' assumptions."""
    for place, fact in enumerate(facts):
        possible = evident(fact.value)
        if fact.signs == NONZERO or possible <= fact.signs:
            continue
        rest = [*facts[:place], *facts[place + 1 :]]
        if not fact.value.free_symbols & sp.Tuple(value, *(f.value for f in rest)).free_symbols:
            continue
        for x in sorted(fact.value.free_symbols, key=lambda x: (evident(x) != ANY, x.sort_key())):
            changes = [_solved(fact.value, sign, x) for sign in sorted(possible & fact.signs)]
            if all(changes):
                own = [Fact(x, evident(x))] if evident(x) != ANY else []
                cases = [
                    (new, _changed([*rest, *own, *kept], x, new)) for new, kept in chain(*changes)
                ]
                return [
                    (value if is_empty(known) else value.xreplace({x: new}), known)
                    for new, known in cases
                ]
    return []


def _changed(facts: Sequence[Fact], x: Any, new: Any) -> list[Fact]:
    return [Fact(value.xreplace({x: new}), signs) for value, signs in facts]


def _solved(value: Any, sign: int, x: Any) -> list[tuple[Any, list[Fact]]]:
    """Formulas for x that cover every point where the value has this sign; none if it is not
    linear in x. Each comes with the facts that it has not used up."""
    top, bottom = sp.together(value).as_numer_denom()
    slope = top.diff(x) if x.is_Symbol and top.is_polynomial(x) else sp.S.Zero
    slope = sp.expand(slope)
    if slope.has(x) or not (slope * bottom).is_nonzero or len(evident(slope * bottom)) > 1:
        return []
    root = sp.expand(-top.xreplace({x: sp.S.Zero}) / slope)
    side = sign if (slope * bottom).is_positive else -sign
    r = sp.Dummy("r", positive=True, integer=(x.is_integer and root.is_integer) or None)
    if (
        side == 0
        or evident(x) in (ANY, NONZERO)
        or (side > 0 and x.is_integer and root.is_nonnegative)
    ):
        return [(root + side * r, [])]
    again = [Fact(value, frozenset({sign}))]
    if x.is_nonpositive:
        size = sp.Dummy("r", nonnegative=True, positive=x.is_negative, integer=x.is_integer)
        return [(-size, again)]
    if evident(x) == NONNEGATIVE:
        return [(sp.S.Zero, again), (sp.Dummy("r", positive=True, integer=x.is_integer), again)]
    if x.is_positive and side > 0 and root.is_nonnegative:
        return [(root + r, [])]
    if x.is_positive and side < 0 and root.is_positive and not x.is_integer:
        return [(root / (1 + r), [])]
    return []


def kinks(node: Any) -> list[Any]:
    """The expressions whose signs choose the branch of this node."""
    if isinstance(node, sp.Max | sp.Min):
        return [a - b for place, a in enumerate(node.args) for b in node.args[place + 1 :]]
    if isinstance(node, sp.Rel):
        return [node.lhs - node.rhs]
    return [node.args[0]] if isinstance(node, _BRANCHES) else []


def _by_branch(value: Any, facts: Sequence[Fact]) -> _Cases:
    """A Piecewise goes first, since what its branches hold may have no value outside them."""
    for node in sp.postorder_traversal(_first_condition(value)):
        if not isinstance(node, _BRANCHES) or not _is_real(switch := kinks(node)[0]):
            continue
        return [
            (value.xreplace({node: _branch(node, sign)}), [*facts, Fact(switch, frozenset({sign}))])
            for sign in sorted(possible_signs(switch, facts))
        ]
    return []


def _first_condition(value: Any) -> Any:
    for node in sp.preorder_traversal(value):
        if isinstance(node, sp.Piecewise):
            return _first_condition(node.args[0].cond)
    return value


def _is_real(value: Any) -> bool:
    """Where it is defined, that is: a quotient of real numbers counts."""
    if value.is_Add or value.is_Mul or (value.is_Pow and value.exp.is_integer):
        return all(map(_is_real, value.args))
    return bool(value.is_extended_real)


def _branch(node: Any, sign: int) -> Any:
    match node:
        case sp.Abs():
            return sign * node.args[0]
        case sp.Max() | sp.Min():
            first, second, *rest = node.args
            return node.func(first if (sign > 0) == isinstance(node, sp.Max) else second, *rest)
        case sp.Rel():
            return node.func(sign, 0)
    return node.func(sign, *node.args[1:])


def _has_sign(value: Any, strict: bool, facts: Sequence[Fact], effort: int) -> bool:
    """value ≥ 0, or value > 0 if `strict`."""
    wanted = POSITIVE if strict else NONNEGATIVE
    factored = sp.factor(value)
    if evident(factored) <= wanted or evident(sp.expand(value)) <= wanted:
        return True
    if not strict and _is_zero(value):
        return True
    for known, signs in facts:
        if signs <= NONNEGATIVE or signs <= NONPOSITIVE:
            rest = evident(sp.expand(value - known if 1 in signs else value + known))
            if rest <= (wanted if 0 in signs else NONNEGATIVE):
                return True
    if _by_factors(factored, wanted, facts, effort):
        return True
    if value.has(sp.tanh) and evident(sp.factor(value.rewrite(sp.tanh, sp.exp))) <= wanted:
        return True
    for x in sorted(value.free_symbols, key=sp.default_sort_key):
        if not (x.is_real and _is_smooth(value, x)):
            continue
        if _by_roots(value, x, wanted, facts, effort) or _by_calculus(value, x, wanted, effort):
            return True
    return effort > 2 and evident(sp.simplify(value)) <= wanted


def _by_factors(product: Any, wanted: Signs, facts: Sequence[Fact], effort: int) -> bool:
    """With one factor of unknown sign, the question is about that factor."""
    sign, unknown = 1, []
    for factor in sp.Mul.make_args(product):
        base, count = factor.as_base_exp()
        signs = possible_signs(factor, facts)
        if count.is_Integer and signs == ANY and _is_real(base):
            signs, factor = (
                (possible_signs(base, facts), base) if count % 2 else (NONNEGATIVE, factor)
            )
        if count.is_Integer and count < 0:
            signs -= ZERO  # the side conditions exclude a divisor of 0
        if signs <= wanted or signs <= {-s for s in wanted}:
            sign *= 1 if 1 in signs else -1
        else:
            unknown.append(factor)
    if not unknown:
        return sign > 0
    if len(unknown) > 1 or not product.is_Mul or sp.expand(sign * unknown[0] - product) == 0:
        return False
    return follows(Fact(sign * unknown[0], wanted), facts, effort - 1)


def _is_smooth(node: Any, x: Any) -> bool:
    """On the whole range of x, since the mean value theorem fails across a pole."""
    if node.is_Atom or not node.has(x):
        return True
    if not all(_is_smooth(part, x) for part in node.args):
        return False
    if node.is_Pow and node.exp.is_Integer:
        return bool(node.exp > 0) or 0 not in possible_signs(node.base, ())
    if isinstance(node, sp.Pow | sp.log):
        return possible_signs(node.args[0], ()) == POSITIVE
    return isinstance(node, _SMOOTH)


def _by_roots(value: Any, x: Any, wanted: Signs, facts: Sequence[Fact], effort: int) -> bool:
    if not value.is_polynomial(x):
        return False
    polynomial = sp.Poly(value, x)
    if polynomial.degree() == 2:
        a, b, c = polynomial.all_coeffs()
        goals = (Fact(a, POSITIVE), Fact(sp.expand(4 * a * c - b * b), wanted))
        return all(follows(goal, facts, effort - (effort < 2)) for goal in goals)
    if not (polynomial.domain.is_ZZ or polynomial.domain.is_QQ) or polynomial.LC() <= 0:
        return False
    crossings = (part for part, count in polynomial.sqf_list()[1] if count % 2 or 0 not in wanted)
    return not any(part.count_roots(0 if x.is_nonnegative else None) for part in crossings)


def _by_calculus(value: Any, x: Any, wanted: Signs, effort: int) -> bool:
    """The least value along x is at an end of its range, or where the slope turns."""
    if x.is_rational is not None or evident(x) not in (ANY, POSITIVE, NONNEGATIVE):
        return False

    def has(part: Any, signs: Signs) -> bool:
        return follows(Fact(part, signs), (), effort - 1)

    slope = value.diff(x)
    for turn in _turning_points(value, slope, x):
        least = value.xreplace({x: turn})
        if has(least, wanted) and (
            has(slope.diff(x), NONNEGATIVE) or has(slope * (x - turn), NONNEGATIVE)
        ):
            return True
    for direction, end in ((1, -sp.oo if evident(x) == ANY else sp.S.Zero), (-1, sp.oo)):
        if has(direction * slope, NONNEGATIVE):
            try:
                least = analysis.limit(value, x, end, "+")
            except Unsupported:
                continue
            unreached = end != 0 or x.is_positive
            if has(least, wanted) or (
                unreached and has(least, NONNEGATIVE) and has(direction * slope, POSITIVE)
            ):
                return True
    return False


def _turning_points(value: Any, slope: Any, x: Any) -> Iterator[Any]:
    """Simple values in the range of x at which the slope is 0."""
    others = sorted(value.free_symbols - {x}, key=sp.default_sort_key)
    turns = [sp.S.Zero, sp.S.One, *others, *(1 / other for other in others)]
    for call in sorted(value.atoms(sp.Function), key=sp.default_sort_key):
        inner = call.args[0] - 1 if isinstance(call, sp.log) else call.args[0]
        if not (rate := inner.diff(x)).has(x) and rate != 0:
            turns.append(sp.expand(x - inner / rate))
    linear = slope.xreplace({sp.log(x): (logarithm := sp.Dummy())})
    if x.is_positive and not linear.has(x) and (rate := linear.diff(logarithm)).is_nonzero:
        turns.append(sp.exp(-linear.xreplace({logarithm: sp.S.Zero}) / rate))
    for turn in dict.fromkeys(turns):
        inside = turn.is_real and evident(turn) <= evident(x)
        if inside and _is_zero(slope.xreplace({x: turn})):
            yield turn
