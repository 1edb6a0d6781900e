"""Hidden and output units: their ranges, their relations, and how softmax is evaluated."""

from typing import Any

import sympy as sp

from spec.claim import Claim, Pitfall, Status, Steps, claim, pitfall
from spec.lemmas import MEAN_VALUE, SQUARED_NORM
from spec.steps import AtMost, Below, Derived, Equal, Let, Refute
from spec.symbols import array, column, every, i, j, k, n, total

z, c = sp.symbols("z c", real=True)
t = sp.Symbol("t", nonnegative=True)
width = sp.Symbol("sigma", positive=True)
d = sp.Symbol("d", integer=True, positive=True)
x, w = sp.MatrixSymbol("x", d, 1), sp.MatrixSymbol("w", d, 1)

a = array("a")


def relu(z: Any) -> Any:
    return sp.Max(0, z)


def sigmoid(z: Any) -> Any:
    return 1 / (1 + sp.exp(-z))


def softplus(z: Any) -> Any:
    return sp.log(1 + sp.exp(z))


def hard_tanh(z: Any) -> Any:
    return sp.Max(-1, sp.Min(1, z))


def rbf(squared_distance: Any) -> Any:
    return sp.exp(-squared_distance / width**2)


def scores(n: int) -> Any:
    return column("a", n)


def softmax(a: Any) -> Any:
    terms = a.applyfunc(sp.exp)
    return terms / sum(terms)


def share(scores: Any, index: Any) -> Any:
    """One entry of the softmax of any number of scores, which are a function of the index."""
    return sp.exp(scores(index)) / total(sp.exp(scores(j)), j)


RELU = Claim(
    "units.relu",
    "The rectifier max(0, z) passes a positive z unchanged, with slope 1, and turns a negative z"
    " into 0, with slope 0.",
)


@claim(
    "units.sigmoid-tanh",
    "For real z, sigmoid(z) = 1/(1 + e^-z) is strictly between 0 and 1 and approaches both ends,"
    " and tanh is the same curve rescaled: tanh z = 2 sigmoid(2z) - 1.",
    Status.PROVED,
)
def sigmoid_tanh() -> Steps:
    yield Below("The denominator is positive.", 0, sigmoid(z))
    yield Below("It also exceeds 1.", sigmoid(z), 1)
    yield Equal("The lower end is approached.", sp.Limit(sigmoid(z), z, -sp.oo), 0)
    yield Equal("So is the upper end.", sp.Limit(sigmoid(z), z, sp.oo), 1)
    yield Equal("Write tanh with exponentials.", sp.tanh(z), 2 * sigmoid(2 * z) - 1)


@claim(
    "units.softmax",
    "Softmax turns n real scores a, such as b + Wh, into n positive numbers p_i = exp(a_i)/Σ_j"
    " exp(a_j) with sum 1, of which n - 1 can be chosen freely.",
    Status.PROVED,
    pitfalls=("P9",),
)
def softmax_is_a_distribution() -> Steps:
    p, r = share(a.__getitem__, i), array("r", positive=True)
    yield Below("Each output is a ratio of positive numbers.", 0, p)
    yield Equal("They add up to 1, so the last output is fixed by the others.", total(p), 1)
    yield Equal(
        "There is no other constraint: the scores log r give any positive distribution r.",
        share(lambda index: sp.log(r[index]), k),
        r[k],
        given=sp.Eq(total(r[i]), 1),
    )


@pitfall(
    "P9",
    "A distribution over N categories is a list of N - 1 probabilities with sum 1.",
    "The list has N entries. N - 1 is the number that can be chosen freely.",
)
def one_probability_short() -> Steps:
    p = softmax(sp.zeros(3, 1))
    yield Let("Take three equal scores.", "p", p.T)
    yield Derived("All three entries add up to 1.", "sum", sum(p), 1)
    yield Refute(Derived("So do the first two.", "sum", p[0] + p[1], 1))


@claim(
    "units.rbf",
    "The radial basis unit exp(-norm(w - x)²/σ²) takes values in (0, 1], falls with the distance,"
    " and is 1 only at x = w. A center put on a training example thus responds most to it.",
    Status.PROVED,
    hypotheses=("σ > 0.",),
    pitfalls=("P18",),
)
def radial_basis() -> Steps:
    yield Equal(
        "The squared distance t is a'a for a = w - x, so t ≥ 0, and t = 0 only at x = w.",
        w.T * w - w.T * x - x.T * w + x.T * x,
        (w - x).T * (w - x),
        lemma=SQUARED_NORM,
    )
    yield Below("An exponential is positive.", 0, rbf(t))
    yield Derived("At t = 0 the response is 1.", "h(w)", rbf(t).subs(t, 0), 1)
    yield Below("From there it falls strictly.", sp.Derivative(rbf(t), t), 0, lemma=MEAN_VALUE)


@pitfall(
    "P18",
    "A Gaussian feature is exp(-(x - μ)/2) times σ², as misplaced braces would have it.",
    "It is exp(-(x - μ)²/σ²): the distance is squared, and σ² divides the exponent.",
)
def misplaced_braces() -> Steps:
    tempting, true = sp.exp(-z / 2), rbf(z**2).subs(width, 1)
    yield Let("Take μ = 0 and σ = 1, and write z for x.", "tempting(z)", tempting)
    yield Derived(
        "The true feature is the same at -2 and 2.",
        "h(∓2)",
        [true.subs(z, -2), true.subs(z, 2)],
        [sp.exp(-4)] * 2,
    )
    yield Refute(Equal("So is the tempting one.", tempting.subs(z, -2), tempting.subs(z, 2)))
    yield Refute(AtMost("It stays at or below 1.", tempting.subs(z, -2), 1))


@claim(
    "units.softplus",
    "softplus(z) = log(1 + e^z) has derivative sigmoid(z). It lies above max(0, z), by at most"
    " log 2, and that gap is reached at z = 0.",
    Status.PROVED,
)
def smooth_rectifier() -> Steps:
    gap = sp.log(1 + sp.exp(-t))
    yield Equal("Differentiate.", sp.Derivative(softplus(z), z), sigmoid(z))
    yield Derived("At z = -t ≤ 0 the rectifier is 0.", "gap", softplus(-t) - relu(-t), gap)
    yield Equal(
        "At z = t ≥ 0 the gap is the same: compare their exponentials.",
        sp.exp(softplus(t) - relu(t)),
        sp.exp(gap),
    )
    yield Below("The gap is positive.", 0, gap)
    yield Derived("It starts at log 2.", "gap at t = 0", gap.subs(t, 0), sp.log(2))
    yield Below("From there it falls.", sp.Derivative(gap, t), 0, lemma=MEAN_VALUE)


@claim(
    "units.hard-tanh",
    "Hard tanh, max(-1, min(1, z)), never leaves [-1, 1], while the rectifier has no upper bound.",
    Status.PROVED,
)
def hard_tanh_is_bounded() -> Steps:
    yield Derived("At z = 1 + t, for t ≥ 0, it is cut off.", "h", hard_tanh(1 + t), 1)
    yield Derived("Likewise at z = -1 - t.", "h", hard_tanh(-1 - t), -1)
    size = 1 / (1 + sp.Symbol("s", positive=True))
    inside = [-size, sp.S.Zero, size]
    yield Derived(
        "Any other z is 0 or ±1/(1 + s) with s > 0, and is returned as it is.",
        "h",
        [hard_tanh(value) for value in inside],
        inside,
    )
    yield Below("Its size is below 1.", size, 1)
    yield Equal("The rectifier passes every t ≥ 0.", sp.Limit(relu(t), t, sp.oo), sp.oo)


@claim(
    "units.abs",
    "The absolute value is the sum of two rectifiers: |z| = max(0, z) + max(0, -z).",
    Status.PROVED,
)
def absolute_value() -> Steps:
    both = relu(z) + relu(-z)
    yield Let("Add the two rectifiers.", "s(z)", both)
    yield Derived("At z = t ≥ 0 only the first responds.", "s(t)", both.subs(z, t), abs(t))
    yield Derived("At z = -t only the second does.", "s(-t)", both.subs(z, -t), abs(-t))


MAXOUT = Claim(
    "units.maxout",
    "A maxout unit returns the largest of several affine responses b_i + w_i'x. With two filters,"
    " one of them zero, it is the rectifier of the other.",
)

SOFTMAX_NAIVE_FAILURE = Claim(
    "numerics.softmax-naive-failure",
    "The softmax of n equal scores c is 1/n. Evaluated as written in floating point, it is NaN"
    " once exp(c) underflows (0/0) or overflows (inf/inf).",
    pitfalls=("P23",),
)

SHIFT_IS_NOT_ENOUGH = Pitfall(
    "P23",
    "One very negative score zeroes softmax's denominator, and subtracting the maximum is the"
    " whole cure.",
    "The denominator vanishes only if every score is very negative. After the shift a"
    " probability can still underflow, so log-softmax needs a formula of its own.",
)


@claim(
    "numerics.softmax-shift",
    "Adding one number c to all n scores leaves softmax unchanged. After subtracting the largest"
    " score, no exponent is positive and the denominator is between 1 and n.",
    Status.PROVED,
)
def softmax_shift() -> Steps:
    yield Equal(
        "The factor e^c cancels between numerator and denominator.",
        share(lambda index: a[index] + c, i),
        share(a.__getitem__, i),
    )
    denominator = total(sp.exp(a[j] - a[k]), j)
    yield AtMost(
        "Subtract the score a_k. Its own term is 1, and the others are positive.", 1, denominator
    )
    yield AtMost(
        "If a_k is the largest, no term exceeds 1.", denominator, n, given=a[every] <= a[k]
    )
