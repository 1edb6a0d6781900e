"""True statements, made by putting random terms into known laws, and their corrupted twins."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from tools.prover_trial.terms import SHAPES, Term, name, term

x, y, z, t, p, q, i, j, k, m, n, a, b, c = map(name, "xyztpqijkmnabc")
A, B, C, X, Y, u, v, identity = map(name, "ABCXYuvI")
exp, log, sqrt, tanh, sin, cos, size, sign, larger, smaller = (
    partial(term, kind)
    for kind in ("exp", "log", "sqrt", "tanh", "sin", "cos", "abs", "sign", "max", "min")
)
trace, det, inverse, hadamard, only, at, d = (
    partial(term, kind)
    for kind in ("trace", "det", "inverse", "hadamard", "only", "at", "derivative")
)
HALF, ZERO, ONE = (Term("number", (Fraction(number),)) for number in ("1/2", 0, 1))


@dataclass(frozen=True)
class Statement:
    """`given` has terms that are positive, and properties of A."""

    left: Term
    relation: str
    right: Term
    given: tuple[Term | str, ...] = ()


def equal(left: Term, right: Term, *given: Term | str) -> Statement:
    return Statement(left, "==", right, given)


def at_most(left: Term, right: Term, *given: Term | str) -> Statement:
    return Statement(left, "<=", right, given)


def sigmoid(e: Term) -> Term:
    return 1 / (1 + exp(-e))


def total(body: Term, index: Term = i, first: Term | int = 1, last: Term = n) -> Term:
    return term("sum", body, index, first, last)


def _scalar(rng: random.Random, depth: int, leaves: tuple[Term, ...] = (x, y, z, p)) -> Term:
    if not depth:
        return rng.choice(leaves)
    e, f = _scalar(rng, depth - 1, leaves), _scalar(rng, rng.randrange(depth), leaves)
    number = rng.choice((-3, -2, 1, 2, 5))
    return rng.choice((e + f, e * f, e - f, number * e, e + number, e, tanh(e), size(e), exp(f)))


def _smooth(rng: random.Random, depth: int, variable: Term, other: Term) -> tuple[Term, Term]:
    """A function with its derivative, by the rules of calculus."""
    if not depth:
        return rng.choice(((variable, ONE), (other * variable, other), (variable + other, ONE)))
    (f, df), (g, dg) = (_smooth(rng, level, variable, other) for level in (depth - 1, 0))
    return rng.choice(
        (
            (f * g, df * g + f * dg),
            (f / g, (df * g - f * dg) / (g * g)),
            (exp(f), exp(f) * df),
            (log(1 + exp(f)), sigmoid(f) * df),
            (sigmoid(f), sigmoid(f) * sigmoid(-f) * df),
            (tanh(f), (1 - tanh(f) * tanh(f)) * df),
            (sqrt(1 + f * f), f * df / sqrt(1 + f * f)),
            (size(f), sign(f) * df),
            (log(f), df / f),
        )
    )


def algebra(rng: random.Random) -> Statement:
    e, f, g = (_scalar(rng, rng.randrange(3)) for _ in range(3))
    r, s = (rng.choice((p, q, p + q, exp(x), 1 + y * y)) for _ in range(2))
    bound = rng.randint(-50, 50)
    return rng.choice(
        (
            equal((e + f) * (e - g), e * e + e * f - e * g - f * g),
            equal((e * e - f * f) / (e - f), e + f),
            equal(exp(e + f), exp(e) * exp(f)),
            equal(log(r * s), log(r) + log(s)),
            equal(log(x * y), log(x) + log(y), x, y),
            equal(sqrt(e * e), size(e)),
            equal(larger(e, f) + smaller(e, f), e + f),
            equal(larger(0, e) - larger(0, -e), e),
            equal(larger(bound, x), x, x - bound),
            equal(size(x - y), y - x, y - x),
            equal(sign(e) * e, size(e)),
            equal(sigmoid(e) + sigmoid(-e), ONE),
            equal(tanh(e), 2 * sigmoid(2 * e) - 1),
            equal(sin(e) * sin(e), 1 - cos(e) * cos(e)),
        )
    )


def derivatives(rng: random.Random) -> Statement:
    f, slope = _smooth(rng, rng.randint(1, 2), x, rng.choice((y, p, HALF)))
    return equal(d(f, x), slope)


def _square(rng: random.Random, leaves: tuple[Term, ...] = (A, B, C)) -> Term:
    E, F = rng.choice(leaves), rng.choice(leaves)
    return rng.choice((E, E, E, E.T, E + F, E @ F, 2 * E, X.T @ Y, u @ v.T + E, hadamard(E, F)))


def matrices(rng: random.Random) -> Statement:
    E, F, G = (_square(rng) for _ in range(3))
    return rng.choice(
        (
            equal((E @ F).T, F.T @ E.T),
            equal(E @ (F + G), E @ F + E @ G),
            equal(trace(E @ F @ G), trace(G @ E @ F)),
            equal(trace(E.T @ F), trace(F.T @ E)),
            equal(trace(hadamard(E, F) @ G.T), trace(E @ hadamard(F, G).T)),
            equal(only(u.T @ E @ v), trace(E @ v @ u.T)),
            equal(inverse(A @ B) @ E, inverse(B) @ inverse(A) @ E),
            equal(inverse(E) @ E @ u, u),
            equal(det(A @ B.T), det(B) * det(A)),
            equal(A.T @ A @ E, E, "orthogonal"),
            equal(det(A) * det(A), ONE, "orthogonal"),
            equal(trace(A @ E), trace(A @ E.T), "symmetric"),
            equal(hadamard(A, identity) @ E, A @ E, "diagonal"),
            at_most(ZERO, trace(E.T @ E)),
        )
    )


def matrix_derivatives(rng: random.Random) -> Statement:
    E, F = (_square(rng, (B, C)) for _ in range(2))
    squashed = term("each tanh", E @ u)
    return rng.choice(
        (
            equal(d(trace(E @ A @ F), A), E.T @ F.T),
            equal(d(trace(A.T @ E @ A), A), (E + E.T) @ A),
            equal(d(trace(E @ inverse(A)), A), -(inverse(A) @ E @ inverse(A)).T),
            equal(d(log(det(A)), A), inverse(A).T),
            equal(d(det(A), A), det(A) * inverse(A).T),
            equal(d(trace(hadamard(A, E) @ F.T), A), hadamard(E, F)),
            equal(d(trace(term("each exp", A) @ E.T), A), hadamard(term("each exp", A), E)),
            equal(d(trace(u.T @ A @ u), u), 2 * A @ u, "symmetric"),
            equal(d(trace(A @ E), A), E.T, "symmetric"),
            equal(d(trace(C.T @ identity @ squashed @ u.T @ A), A), u @ squashed.T @ C),
        )
    )


def sums(rng: random.Random) -> Statement:
    def entry(index: Term, seed: float) -> Term:
        leaves = (at(a, index), at(b, index), at(c, index), x)
        return _scalar(random.Random(seed), 1, leaves)

    f, g = (partial(entry, seed=rng.random()) for _ in range(2))
    seed, first = rng.random(), rng.randint(0, 2)

    def smooth(index: Term) -> tuple[Term, Term]:
        return _smooth(random.Random(seed), 1, at(a, index), at(b, index))

    def softmax(index: Term) -> Term:
        return exp(f(index)) / total(exp(f(j)), j)

    weights = total(exp(at(a, j)), j)
    return rng.choice(
        (
            equal(total(f(i) + x * g(i)), total(f(i)) + x * total(g(j), j)),
            equal(total(total(f(i) * g(j), j)), total(f(i)) * total(g(i))),
            equal(total(f(i) - total(f(j), j) / n), ZERO),
            equal(total(softmax(i)), ONE),
            equal(total(at(a, i) * f(i) * term("delta", i, k)), at(a, k) * f(k)),
            equal(total(f(i), last=n + 1), total(f(i)) + f(n + 1)),
            equal(total(x, first=first), x * (n + 1 - first)),
            equal(total(i, first=1), n * (n + 1) * HALF),
            equal(d(total(smooth(i)[0]), at(a, k)), smooth(k)[1]),
            equal(d(log(weights), at(a, k)), exp(at(a, k)) / weights),
            at_most(2 * total(f(i) * g(i)), total(f(i) * f(i)) + total(g(i) * g(i))),
            at_most(total(log(at(c, i))), total(at(c, i)) - n),
        )
    )


def inequalities(rng: random.Random) -> Statement:
    e, f = (_scalar(rng, rng.randrange(2)) for _ in range(2))
    bound = rng.randint(-50, 50)
    return rng.choice(
        (
            at_most(2 * e * f, e * e + f * f),
            at_most(size(e + f), size(e) + size(f)),
            at_most(smaller(e, f), larger(e, bound)),
            at_most(1 + e, exp(e)),
            at_most(log(1 + e), e),
            at_most(p - q, p * log(p / q)),
            at_most(tanh(x), x, x),
            at_most(x * x, x, x, 1 - x),
            at_most(bound * y, x * y, x - bound, y),
            at_most(1 / y, 1 / x, x, y - x),
            at_most(larger(0, e), log(1 + exp(e))),
            Statement(sigmoid(e), "<", ONE),
            Statement(ZERO, "<", e * e + p),
        )
    )


def limits(rng: random.Random) -> Statement:
    r, e = rng.choice((p, p * q, 1 + x * x, exp(y))), _scalar(rng, 1, (x, y))
    return rng.choice(
        (
            equal(term("limit at infinity", 1 / (1 + t * r), t), ZERO),
            equal(term("limit at infinity", (e + r * t) / (1 + t), t), r),
            equal(term("limit", ((e + t) * (e + t) - e * e) / t, t, 0), 2 * e),
            equal(term("limit", sin(t) / t, t, 0), ONE),
            equal(term("limit", size(t) * size(t) / (t * t), t, 0), ONE),
            equal(term("limit", r / (r + t * t), t, 0), ONE),
        )
    )


FAMILIES: tuple[Callable[[random.Random], Statement], ...] = (
    algebra,
    derivatives,
    matrices,
    matrix_derivatives,
    sums,
    inequalities,
    limits,
)
FAR = 1009
"""Some corruptions show only beyond this value, or only at it."""
_ALIKE = ("xyzpq", "ABC", "XY", "uv", "abc")
_SWAPS = {"max": "min", "min": "max", "sin": "cos", "hadamard": "matmul", "inverse": "transpose"}


def corrupted(statement: Statement, rng: random.Random) -> Statement:
    """With one small change, after which it may still be true."""
    choice = rng.random()
    if statement.given and choice < 0.4:
        return replace(statement, given=statement.given[1:])
    if statement.relation == "<=" and choice < 0.3:
        return replace(statement, relation="<")
    side = rng.choice(("left", "right"))
    root = getattr(statement, side)
    options = [(node, new) for node in _open_to_change(root) if (new := _changes(node, rng))]
    if not options:
        return statement
    node, changes = rng.choice(options)
    return replace(statement, **{side: _with(root, node, rng.choice(changes))})


def _open_to_change(node: Term) -> list[Term]:
    """All but the variable of a derivative, sum or limit, and the indices."""
    whole = node.kind not in ("derivative", "sum", "limit", "limit at infinity", "at", "delta")
    parts = [part for part in node.parts[: None if whole else 1] if isinstance(part, Term)]
    return [node, *(inner for part in parts for inner in _open_to_change(part))]


def _changes(node: Term, rng: random.Random) -> list[Term]:
    first = node.parts[0]
    if node.kind == "number":
        return [node + change for change in (1, -1, Fraction(1, 10**12))]
    if node.kind == "name":
        others = [name(other) for group in _ALIKE if first in group for other in group]
        if first in "xypq":
            spike = 1 - size(sign(x - FAR))
            others += [node + larger(0, x - FAR), node + spike, size(node), (x - FAR) * (x - FAR)]
        return [other for other in others if other != node] + [node.T] * (SHAPES.get(first) == "nn")
    if node.kind == "sum":
        body, index, low, high = node.parts
        return [total(body, index, low + rng.choice((1, 2)), high), total(body, index, low, m)]
    if node.kind in ("abs", "sqrt", "tanh", "sign", "exp"):
        return [first]
    if node.kind in ("transpose", "matmul"):  # the trial drops those whose shapes do not fit
        return [first if node.kind == "transpose" else Term("matmul", node.parts[::-1])]
    return [Term(_SWAPS[node.kind], node.parts)] if node.kind in _SWAPS else []


def _with(root: Term, old: Term, new: Term) -> Term:
    """With the first occurrence of `old` replaced."""
    if root is old:
        return new
    for place, part in enumerate(root.parts):
        if isinstance(part, Term) and any(node is old for node in _open_to_change(part)):
            parts = (*root.parts[:place], _with(part, old, new), *root.parts[place + 1 :])
            return Term(root.kind, parts)
    return root
