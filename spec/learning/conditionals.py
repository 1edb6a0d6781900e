"""Predictions from a joint distribution: conditionals, their means and their medians."""

from fractions import Fraction
from itertools import combinations, combinations_with_replacement, product
from math import prod
from operator import itemgetter
from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.lemmas import VARIATIONS
from spec.sampling import Law, expected, law_of, mean
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute
from spec.symbols import array, j, k, total

THREE_BITS: Law = {
    bits: Fraction(weight, 40)
    for bits, weight in zip(product((0, 1), repeat=3), (9, 2, 4, 5, 1, 6, 3, 10), strict=True)
}


def given(law: Law, observed: dict[int, int]) -> Law:
    """The law of the whole tuple, once some of its entries are known."""
    kept = {x: p for x, p in law.items() if all(x[i] == value for i, value in observed.items())}
    chance = sum(kept.values())
    return {x: p / chance for x, p in kept.items()}


def chance_that(law: Law, index: int, value: int) -> Any:
    return expected(lambda x: x[index] == value, law)


@claim(
    "learning.density-queries",
    "A joint distribution answers every conditional query, so it can fill in a missing value, score"
    " how unusual a point is, and be sampled one variable at a time. Enumerated on three bits.",
    Status.ENUMERATED,
    hypotheses=("What is conditioned on has positive probability.",),
)
def density_queries() -> Steps:
    yield Let("Take this joint distribution.", "p", THREE_BITS)
    yield Derived(
        "Fill in the last bit of (1, 0, ?).",
        "p(x3 = 1 | 1, 0)",
        chance_that(given(THREE_BITS, {0: 1, 1: 0}), 2, 1),
        Fraction(6, 7),
    )
    rarest = min(THREE_BITS, key=THREE_BITS.__getitem__)
    yield Derived("The anomaly score -log p is highest at:", "x", rarest, (1, 0, 0))

    def drawn_in_turn(x: tuple[int, ...]) -> Any:
        earlier = (given(THREE_BITS, dict(enumerate(x[:i]))) for i in range(3))
        return prod(chance_that(law, i, x[i]) for i, law in enumerate(earlier))

    yield Every(
        "Drawing each bit given the earlier ones reproduces the joint.",
        (Derived("", f"chance of {x}", drawn_in_turn(x), p) for x, p in THREE_BITS.items()),
    )


@claim(
    "learning.task-types",
    "A classifier returns a class or class probabilities, and a regressor a number. When any of n"
    " inputs may be missing, the best class probabilities can differ for all 2^n sets of observed"
    " inputs. Enumerated for n = 1 to 4.",
    Status.ENUMERATED,
)
def task_types() -> Steps:
    def chance_of_class_1(x: tuple[int, ...]) -> Fraction:
        return Fraction(sum(bit * 2**i for i, bit in enumerate(x)), 2 ** len(x))

    def classifier(size: int, seen: tuple[int, ...]) -> tuple[Fraction, ...]:
        """p(y = 1 | the seen bits of x), tabulated over all x."""
        inputs = list(product((0, 1), repeat=size))
        return tuple(
            mean([chance_of_class_1(z) for z in inputs if all(z[i] == x[i] for i in seen)])
            for x in inputs
        )

    probabilities = classifier(2, (0, 1))
    yield Derived(
        "Let x be fair bits, and p(y = 1 | x) = Σ 2^i x_i / 2^n. These probabilities are also the"
        " regression of y on x. For n = 2 the likelier classes are:",
        "classes of 00, 01, 10, 11 (0 on a tie)",
        [int(p > 1 - p) for p in probabilities],
        [0, 0, 0, 1],
    )
    yield Every(
        "Average out the missing inputs, and count the different functions that result.",
        (
            Derived(
                "",
                f"classifiers for {n} inputs",
                len({classifier(n, s) for k in range(n + 1) for s in combinations(range(n), k)}),
                2**n,
            )
            for n in range(1, 5)
        ),
    )


@claim(
    "estimation.conditional-mean",
    "Among all functions f, the expected squared error E norm(Y - f(X))² is least at"
    " f(x) = E[Y | X = x].",
    Status.PROVED,
    hypotheses=("X and Y have finitely many values, and those of X have positive probability.",),
    pitfalls=("P20",),
)
def conditional_mean() -> Steps:
    f, p, y = sp.Symbol("f", real=True), array("p", nonnegative=True), array("y")
    best, given = total(p[j] * y[j], j), sp.Eq(total(p[j], j), 1)

    def risk(prediction: Any) -> Any:
        return total(p[k] * (y[k] - prediction) ** 2, k)

    yield Let(
        "Each x and each coordinate add p(x) times this to the risk, with p_k = p(y_k | x). The"
        " value f = f(x) can be chosen for them alone.",
        "R(f)",
        risk(f),
    )
    yield Let("The conditional mean.", "m", best)
    yield Equal(
        "The slope is zero only there.", sp.Derivative(risk(f), f), 2 * (f - best), given=given
    )
    yield Equal(
        "Any other value adds a square.", risk(f), risk(best) + (f - best) ** 2, given=given
    )


@claim(
    "estimation.conditional-mean-variational",
    "Among all continuous functions f of a continuous x, the functional J[f] = ∫∫ p(x, y)"
    " (y - f(x))² dy dx is stationary only at f(x) = E[y | x], and is least there.",
    Status.PROVED,
    hypotheses=(
        "p(x) > 0 and m(x) = E[y | x] are continuous, and y has a finite second moment.",
        "The variation η is continuous, and vanishes outside a bounded set.",
    ),
    pitfalls=("P20",),
)
def conditional_mean_by_variations() -> Steps:
    x, y, eps = sp.symbols("x y epsilon", real=True)
    f, eta, m, s = (sp.Function(name, real=True)(x) for name in ("f", "eta", "m", "s"))
    p = sp.Function("p", positive=True)(x)

    def integrand(prediction: Any) -> Any:
        """The integral over y, which takes each power of y to its conditional moment."""
        powers = sp.Poly((y - prediction) ** 2, y).all_coeffs()
        return p * sum(c * moment for c, moment in zip(powers, (s, m, 1), strict=True))

    yield Derived(
        "Integrate over y, with s(x) = E[y² | x]. Then J[f] is the integral over x of F(f).",
        "F(f)",
        integrand(f),
        p * (s - 2 * m * f + f**2),
    )
    variation = integrand(f + eps * eta).diff(eps).subs(eps, 0)
    yield Derived(
        "Vary f to f + εη. The slope of J at ε = 0 is the integral of this, for every η.",
        "∂F/∂ε",
        variation,
        2 * p * (f - m) * eta,
    )
    yield Derived(
        "So J is stationary only if the factor of η is 0 at every x. Solve for f(x).",
        "f(x)",
        sp.solve(variation.subs(eta, 1), f),
        [m],
        lemma=VARIATIONS,
    )
    yield Equal("Any other f adds this to F.", integrand(f) - integrand(m), p * (f - m) ** 2)
    gap = sp.Symbol("(f - m)", real=True, nonzero=True)
    yield Below("That is positive wherever f differs from m, so J is larger.", 0, p * gap**2)


@pitfall(
    "P20",
    "The expected squared error is the single integral of (y - f(x))² against a density of f(x).",
    "It is a double integral against the joint density of x and y, which f does not affect.",
)
def single_integral() -> Steps:
    x, y = sp.symbols("x y", real=True)

    def over_unit_interval(integrand: Any, variable: Any) -> Any:
        return sp.Poly(integrand, variable).integrate().eval(1)

    once = over_unit_interval((y - x) ** 2, x)
    twice = over_unit_interval(once, y)
    yield Derived(
        "Let x and y be independent and uniform on [0, 1], and f(x) = x.",
        "E[(y - x)²]",
        twice,
        sp.Rational(1, 6),
    )
    yield Refute(Derived("Integrating over x alone gives that.", "∫ (y - x)² dx", once, twice))


def absolute_error(prediction: Any, law: Law) -> Any:
    return expected(lambda y: abs(y - prediction), law)


@claim(
    "estimation.conditional-median",
    "At each x, a prediction has the least expected absolute error exactly if it is a median of Y"
    " given x; the L1 norm asks this of each coordinate. Enumerated for every law in sixths on"
    " four values, and every law in thirds on a 2×3 grid.",
    Status.ENUMERATED,
    pitfalls=("P4", "P38"),
)
def conditional_median() -> Steps:
    def laws(outcomes: list[Any], parts: int) -> list[Law]:
        draws = combinations_with_replacement(outcomes, parts)
        return [{y: Fraction(draw.count(y), parts) for y in set(draw)} for draw in draws]

    def medians(law: Law, candidates: Any) -> list[Any]:
        """The candidates with at most half the mass strictly on either side."""
        below = {c: sum(p for y, p in law.items() if y < c) for c in candidates}
        return [c for c in candidates if 2 * below[c] <= 1 <= 2 * (below[c] + law.get(c, 0))]

    def least(errors: dict[Any, Any]) -> list[Any]:
        lowest = min(errors.values())
        return [candidate for candidate, error in errors.items() if error == lowest]

    line = range(-1, 8)
    yield Every(
        "The error is linear between the values 0, 2, 4 and 6, so the integers from -1 to 7 cover"
        " every kink and every piece.",
        (
            Derived(
                "",
                "minimizers = medians",
                least({c: absolute_error(c, law) for c in line}),
                medians(law, line),
            )
            for law in laws([0, 2, 4, 6], 6)
        ),
    )
    grid = list(product((0, 1), (0, 1, 3)))
    cases = []
    for law in laws(grid, 3):
        errors = {
            (a, b): sum(p * (abs(y - a) + abs(z - b)) for (y, z), p in law.items()) for a, b in grid
        }
        first, second = law_of(itemgetter(0), law), law_of(itemgetter(1), law)
        pairs = product(medians(first, (0, 1)), medians(second, (0, 1, 3)))
        cases.append(Derived("", "minimizers = pairs of medians", least(errors), list(pairs)))
    yield Every("In the plane, minimize the L1 error over the grid of its kinks.", cases)


@pitfall(
    "P4",
    "Training with absolute error teaches a model the conditional mean.",
    "It teaches a conditional median.",
)
def absolute_error_is_not_the_mean() -> Steps:
    law = {0: Fraction(2, 3), 3: Fraction(1, 3)}
    center = expected(lambda y: y, law)
    yield Derived("Let y be 0, 0 or 3, with equal chances.", "E[y]", center, 1)
    yield Refute(
        AtMost(
            "The mean has no more absolute error than the median, 0.",
            absolute_error(center, law),
            absolute_error(0, law),
        )
    )


@pitfall(
    "P38",
    "Minimizing E norm(y - f(x)) gives the median, whichever norm is meant.",
    "The L1 norm gives a median in each coordinate. The Euclidean norm gives the geometric median.",
)
def which_norm() -> Steps:
    points = [(0, 0), (1, 0), (0, 1)]
    medians = [sorted(coordinate)[1] for coordinate in zip(*points, strict=True)]
    yield Derived("Take the points (0, 0), (1, 0) and (0, 1).", "medians", medians, [0, 0])

    def distances(a: Any, b: Any) -> Any:
        return sum(sp.sqrt((x - a) ** 2 + (y - b) ** 2) for x, y in points)

    fifth = sp.Rational(1, 5)
    yield Refute(
        AtMost(
            "Their summed distance from the medians is at most that from (1/5, 1/5).",
            distances(*medians),
            distances(fifth, fifth),
        )
    )
