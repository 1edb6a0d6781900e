"""Attention and the rotary embedding, and the identities that their fast kernels rest on.

Attention treats each query alone, so the claims about a row of scores hold for every row of every
head. The heads of a group share their keys and values, and are so many more rows of q.
"""

from typing import Any

import sympy as sp

from spec.arrays import AnySize, Array
from spec.claim import Steps, claim
from spec.formulas import transformer as formulas
from spec.operations.any_size import Statement
from spec.steps import Derived, Equal, Every, Let, Refute
from spec.symbols import array, i, j, k, n, total

ANY: Any = AnySize()
b, d, e, p, t = sp.symbols("b d e p t", integer=True, positive=True)
scale = sp.Symbol("γ", positive=True)
_named: Any = Array.named  # formulas take these arrays for those of `spec.arithmetic`
s, V, r, U = _named("s", [n]), _named("V", [n, e]), _named("z", [b]), _named("U", [b, e])


class _Indicators(AnySize):
    """Conditions are 0 or 1. SymPy would move a `Piecewise` out of the sum over its own index."""

    def where(self, holds: Array, a: Any, b: Any) -> Any:
        return holds * a + (1 - holds) * b


def _exp(x: Any) -> Any:
    return Array.each(sp.exp, x)


def _plain(*parts: tuple[Array, Array]) -> tuple[Any, Any]:
    """Attention over the keys of all these parts, and the logsumexp of all their scores."""
    Z = sum(_exp(scores).sum() for scores, _ in parts)
    return sum(_exp(scores) @ values for scores, values in parts) / Z, Array.each(sp.log, Z)


@claim(
    "transformer.masked-attention",
    "For any numbers of queries and keys, any widths of keys and of values, and any pattern of"
    " hidden keys (causal or given), the formula of masked attention gives softmax(γ q k' + mask) v"
    " over the keys that each query sees, and its gradient's formula gives the derivatives in q, k,"
    " v and the mask.",
    hypotheses=(
        "Each query sees a key.",
        "It is stated for one head of keys: the query heads that share it are stacked as rows.",
    ),
)
def masked_attention() -> Steps:
    Q, K, B = Array.named("Q", [t, d]), Array.named("K", [n, d]), Array.named("B", [t, n])
    seen = Array.named("M", [t, n], nonnegative=True)
    yield Let("This is 1 if query i sees key k, and otherwise 0.", "seen", seen.at(i, k))
    terms = seen * _exp(Q @ K.T * scale + B)
    value = terms / terms.sum(-1, keepdims=True) @ V
    statement = Statement((Q, K, V, B, seen), value, arithmetic=_Indicators())
    gradient = formulas.masked_attention_gradient
    yield from statement.steps(formulas.masked_attention, gradient, {"scale": scale})
    late = seen * _exp(Q @ K.T * scale + B) / _exp(Q @ K.T * scale + B).sum(-1, keepdims=True) @ V
    yield Refute(Equal("Keys can be hidden after the softmax.", late.at(i, k), value.at(i, k)))


@claim(
    "transformer.online-softmax",
    "Keep the sums l = Σ exp(s_j - m) and o = Σ exp(s_j - m) v_j over the keys read so far. When a"
    " block of any length arrives and the shift m changes to m', multiply both by exp(m - m') and"
    " add the block's terms. They are then the same sums over all the keys, so by induction o / l"
    " is plain attention, and exp(s_j - m) / l the plain softmax, whatever the shifts were.",
)
def online_softmax() -> Steps:
    old, new, zero = _named("m", ()), _named("m'", ()), ANY.number(0)

    def sums(shift: Array, *parts: tuple[Array, Array]) -> tuple[Any, Any]:
        return (
            sum(_exp(scores - shift).sum() for scores, _ in parts),
            sum(_exp(scores - shift) @ values for scores, values in parts),
        )

    def entries(total: Any, output: Any) -> list[Any]:
        return [total.at(1), output.at(k)]

    yield Derived(
        "Start from l = o = 0. The first block, with scores s and values V, gives its own sums.",
        "(l, o_k)",
        entries(*formulas.online_step(ANY, zero, zero, old, new, s, V)),
        entries(*sums(new, (s, V))),
    )
    before = sums(old, (s, V))
    after: Any = formulas.online_step(ANY, *before, old, new, r, U)
    yield Derived(
        "If they hold for n keys, then after a block with scores z and values U they hold for all.",
        "(l, o_k)",
        entries(*after),
        entries(*sums(new, (s, V), (r, U))),
    )
    plain = _plain((s, V), (r, U))[0].at(k)
    yield Equal("In the quotient the shift cancels.", (after[1] / after[0]).at(k), plain)
    yield Equal(
        "So it does in each weight.",
        sp.exp(s.at(i) - new.at()) / after[0].at(1),
        sp.exp(s.at(i)) / (_exp(s).sum() + _exp(r).sum()).at(),
    )
    forgetful = (before[1] + _exp(r - new) @ U) / after[0]
    yield Refute(Equal("It is enough to rescale l, and not o.", forgetful.at(k), plain))


@claim(
    "transformer.split-attention",
    "Split the keys into parts, and let part p give the attention o_p and the logsumexp L_p of its"
    " scores. Then L = log Σ exp(L_p) is the logsumexp of all scores, and Σ exp(L_p - L) o_p is"
    " attention over all keys. This holds for two parts of any lengths, so for any tree of merges,"
    " and in one merge of any number of equal parts.",
    hypotheses=("The query sees a key in each part.",),
)
def split_attention() -> Steps:
    first, second, whole = _plain((s, V)), _plain((r, U)), _plain((s, V), (r, U))
    merged: Any = formulas.merged_attention(ANY, first, second)
    yield Let("The first part has scores s and values V.", "o_k", first[0].at(k))
    yield Let("The second has scores z and values U.", "o'_k", second[0].at(k))
    yield Derived(
        "Merging gives both quantities for the whole, so the result can be merged again.",
        "(o_k, L)",
        [merged[0].at(k), merged[1].at()],
        [whole[0].at(k), whole[1].at()],
    )
    S, W = Array.named("S", [p, n]), Array.named("W", [p, n])
    logs = Array.each(sp.log, _exp(S).sum(-1))
    outputs = (_exp(S) * W).sum(-1) / _exp(S).sum(-1)
    yield Equal(
        "Merge p parts of n keys at once, for one column W of the values.",
        (_exp(logs - Array.each(sp.log, _exp(logs).sum())) * outputs).sum().at(),
        ((_exp(S) * W).sum() / _exp(S).sum()).at(),
    )
    by_length = (n * first[0] + b * second[0]) / (n + b)
    yield Refute(Equal("Weigh each part by its length.", by_length.at(k), whole[0].at(k)))


@claim(
    "transformer.row-term",
    "For O = PV with P = softmax(S) and upstream dO, the gradient in the scores is P ∘ (dP - D),"
    " where dP = dO V' and D is the row sum of P ∘ dP. D equals the row sum of dO ∘ O, so a"
    " backward pass needs no whole row of P. This holds for any sizes.",
)
def row_term() -> Steps:
    P, dO = _exp(s) / _exp(s).sum(), Array.named("dO", [e])
    dP, D = V @ dO, (dO * (P @ V)).sum()
    slope = sp.Derivative((dO * (P @ V)).sum().at(), s.at(k))
    yield Let("The weights of one query.", "P_k", P.at(k))
    yield Equal("Differentiate Σ dO ∘ O in a score.", slope, (P * (dP - (P * dP).sum())).at(k))
    yield Equal(
        "Exchange the sums over keys and over columns.",
        total(P.at(i) * dP.at(i)),
        D.at(),
    )
    yield Equal("So the row sum of dO ∘ O can stand in.", slope, (P * (dP - D)).at(k))
    yield Refute(Equal("The row term can be left out.", slope, (P * dP).at(k)))


@claim(
    "transformer.score-scale",
    "If the entries of q and k are independent, with mean 0 and variance 1, then q'k has mean 0 and"
    " variance d at every width d. So sqrt(d) is the one divisor that gives scores of variance 1,"
    " and keeps the softmax from saturating as d grows.",
    hypotheses=("The 2d entries are independent, which training does not preserve.",),
)
def score_scale() -> Steps:
    S, q, key = sp.symbols("S q k", real=True)
    mean, square = sp.Function("μ"), sp.Function("v")
    moments = {S: (1, mean(d), square(d)), q: (1, 0, 1), key: (1, 0, 1)}

    def expected(polynomial: Any) -> Any:
        """By independence, that of a product is the product of the moments."""
        terms = sp.Poly(polynomial, *moments).terms()
        return sum(
            factor * sp.Mul(*(known[n] for known, n in zip(moments.values(), powers, strict=True)))
            for powers, factor in terms
        )

    def solved(moment: Any, power: int) -> Any:
        recurrence = moment(d + 1) - expected((S + q * key) ** power)
        return sp.rsolve(recurrence, moment(d), {moment(0): 0})

    yield Let("One more entry adds qk to the score S of width d.", "S'", S + q * key)
    yield Derived("Take expectations, and solve from S = 0 at d = 0.", "E[S]", solved(mean, 1), 0)
    variance, divisor = solved(square, 2), sp.Symbol("c", positive=True)
    yield Derived("Do the same for the square.", "E[S²]", variance, d)
    unit = sp.solve(sp.Eq(variance / divisor**2, 1), divisor)
    yield Derived("Solve for the divisor c that makes the variance 1.", "c", unit, [sp.sqrt(d)])
    yield Refute(Equal("Dividing by d also does.", variance / d**2, 1))


@claim(
    "transformer.rotary",
    "The formula of the rotary embedding multiplies each pair (a, b), read as a + ib, by"
    " cos + i sin, and its gradient's formula gives the derivatives in a, b, cos and sin.",
    hypotheses=("It is stated for one pair, so it covers every width and both pairings.",),
)
def rotary() -> Steps:
    a, b, cos, sin, wa, wb = sp.symbols("a b C S w_a w_b", real=True)
    product = sp.expand((a + sp.I * b) * (cos + sp.I * sin)).as_real_imag()
    stated = formulas.rotary_embedding(ANY, a, b, cos, sin)
    yield Derived("Take the real and imaginary parts of the product.", "pair", product, stated)
    slopes = formulas.rotary_embedding_gradient(ANY, wa, wb, a, b, cos, sin)
    weighted, reason = wa * product[0] + wb * product[1], "Differentiate, for upstream w."
    pairs = zip((a, b, cos, sin), slopes, strict=True)
    yield Every(reason, (Equal(reason, sp.Derivative(weighted, x), slope) for x, slope in pairs))
    yield Refute(
        Derived(
            "The gradient turns the upstream the same way.",
            "gradient",
            [weighted.diff(a), weighted.diff(b)],
            formulas.rotary_embedding(ANY, wa, wb, cos, sin),
        )
    )


@claim(
    "transformer.rotary-relative",
    "If pair j of a query at position s is turned by s θ_j, and that of a key at position t by"
    " t θ_j, their score depends on the positions only through s - t, for any width and any"
    " frequencies θ.",
    hypotheses=("Queries and keys use the same pairing and the same frequencies.",),
)
def rotary_is_relative() -> Steps:
    a, b, c, e, theta = (array(name)[j] for name in ("a", "b", "c", "e", "θ"))
    s, t, shift = sp.symbols("s t h", real=True)

    def turned(a: Any, b: Any, position: Any) -> Any:
        angle = position * theta
        return sp.Matrix(formulas.rotary_embedding(ANY, a, b, sp.cos(angle), sp.sin(angle)))

    def score(s: Any, t: Any) -> Any:
        return total(turned(a, b, s).dot(turned(c, e, t)), j, d)

    gap = (s - t) * theta
    yield Equal(
        "The query has the pairs (a, b) and the key (c, e). Use the angle difference formulas.",
        score(s, t),
        total((a * c + b * e) * sp.cos(gap) + (a * e - b * c) * sp.sin(gap), j, d),
    )
    yield Equal("So moving both by h changes nothing.", score(s + shift, t + shift), score(s, t))
    yield Refute(Equal("Only the distance matters, and not its sign.", score(s, t), score(t, s)))
