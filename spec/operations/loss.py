"""Losses as negative log-likelihoods, and what saturation does to their gradients."""

from functools import partial
from itertools import combinations_with_replacement, product
from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.lemmas import MEAN_VALUE
from spec.operations.units import share, sigmoid, softmax, softplus
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute
from spec.symbols import array, i, k, n, same, total

z, y, f = sp.symbols("z y f", real=True)
v = sp.Symbol("v", positive=True)


def gaussian_density(y: Any, mean: Any, variance: Any) -> Any:
    return sp.exp(-((y - mean) ** 2) / (2 * variance)) / sp.sqrt(2 * sp.pi * variance)


def surprise(probability: Any) -> Any:
    """-log of a probability or a density, with products taken apart."""
    return sp.expand_log(-sp.log(probability))


GAUSSIAN_NLL = (f - y) ** 2 / (2 * v) + sp.log(2 * sp.pi * v) / 2
BERNOULLI_NLL = -y * sp.log(sigmoid(z)) - (1 - y) * sp.log(sigmoid(-z))


@claim(
    "loss.cross-entropy",
    "The negative log-likelihood per example equals the cross-entropy from the data's empirical"
    " distribution to the model, -Σ_(x,y) p_data(x, y) log p_model(y | x). Enumerated for every"
    " data set of up to 4 examples over 2 inputs and 3 classes, with symbolic model probabilities.",
    Status.ENUMERATED,
)
def likelihood_is_cross_entropy() -> Steps:
    pairs = list(product(range(2), range(3)))
    model = {(x, y): sp.Symbol(f"q{x}{y}", positive=True) for x, y in pairs}

    def case(data: tuple[tuple[int, int], ...]) -> Derived:
        likelihood = sp.Mul(*(model[pair] for pair in data))
        terms = (-sp.Rational(data.count(pair), len(data)) * sp.log(model[pair]) for pair in pairs)
        return Derived("", "J", surprise(likelihood) / len(data), sp.Add(*terms))

    yield Every(
        "Take -log of the product of the examples' probabilities, divide by their number, and"
        " compare with the sum weighted by frequencies.",
        (case(data) for m in range(1, 5) for data in combinations_with_replacement(pairs, m)),
    )


@claim(
    "loss.gaussian-mse",
    "If each output y_i is Gaussian around a prediction f_i with variance v, the negative"
    " log-likelihood of n outputs is norm(f - y)²/(2v) + (n/2) log(2πv). However f depends on the"
    " parameters, maximum likelihood is therefore least squares.",
    Status.PROVED,
    hypotheses=("The outputs are independent given f, and v is fixed and common to all.",),
    pitfalls=("P19",),
)
def gaussian_is_squared_error() -> Steps:
    yield Equal("Take -log of one density.", -sp.log(gaussian_density(y, f, v)), GAUSSIAN_NLL)
    F, Y = array("f"), array("y")
    yield Equal(
        "Independent outputs add their terms. Split the sum, and take out what is common.",
        total(GAUSSIAN_NLL.subs({f: F[i], y: Y[i]})),
        total((F[i] - Y[i]) ** 2) / (2 * v) + n * sp.log(2 * sp.pi * v) / 2,
    )
    yield Below("The multiple is positive, so the minimizers are the same.", 0, 1 / (2 * v))


@pitfall(
    "P19",
    "Maximum likelihood is least squares, whatever the noise.",
    "The mean function is arbitrary, but the noise must be Gaussian with one fixed variance.",
)
def other_noise() -> Steps:
    def least_squares(data: tuple[int, ...]) -> Any:
        return sp.solve(sp.Add(*((f - y) ** 2 for y in data)).diff(f), f)

    yield Derived("Fit a constant to 0, 0, 3 by least squares.", "f", least_squares((0, 0, 3)), [1])
    laplace = sp.Add(*(surprise(sp.exp(-abs(f - y)) / 2) for y in (0, 0, 3))) / 3
    yield Refute(
        AtMost("Under Laplace noise it is no worse than 0.", laplace.subs(f, 1), laplace.subs(f, 0))
    )
    unequal = surprise(gaussian_density(0, f, 1) * gaussian_density(3, f, 4))
    best = sp.solve(unequal.diff(f), f)
    yield Derived(
        "Maximize the likelihood of Gaussian data 0 and 3 with variances 1 and 4.",
        "f",
        best,
        [sp.Rational(3, 5)],
    )
    yield Refute(Derived("Least squares finds the same.", "f", best, least_squares((0, 3))))


@claim(
    "loss.bernoulli",
    "A binary target y that is 1 with probability p has negative log-likelihood"
    " -y log p - (1 - y) log(1 - p). For p = sigmoid(z), its derivative in z is p - y.",
    Status.PROVED,
    hypotheses=("0 < p < 1.",),
)
def bernoulli() -> Steps:
    p = sp.Symbol("p", positive=True)
    loss = -y * sp.log(p) - (1 - y) * sp.log(1 - p)
    yield Let("Consider this loss.", "L", loss)
    yield Derived("The target 1 has probability p.", "exp(-L)", sp.exp(-loss.subs(y, 1)), p)
    yield Derived("The target 0 has the rest.", "exp(-L)", sp.exp(-loss.subs(y, 0)), 1 - p)
    yield Equal("Behind a sigmoid, 1 - p is sigmoid(-z).", 1 - sigmoid(z), sigmoid(-z))
    yield Equal("Differentiate in the score.", sp.Derivative(BERNOULLI_NLL, z), sigmoid(z) - y)


def softmax_nll(a: Any, label: int) -> Any:
    return -sp.log(softmax(a)[label])


def softmax_nll_gradient(a: Any, label: int) -> Any:
    return softmax(a) - sp.eye(len(a))[:, label]


@claim(
    "loss.softmax-nll",
    "For p = softmax(a) and L = -log p_y, the gradient of L in the scores is p - onehot(y). The"
    " other classes together have probability 1 - e^-L, which falls whenever L does.",
    Status.PROVED,
    pitfalls=("P31",),
)
def softmax_likelihood() -> Steps:
    a, label = array("a"), sp.Symbol("y", integer=True, positive=True)
    p = partial(share, a.__getitem__)
    loss = -sp.log(p(label))
    yield Let("Name the denominator.", "Z", sp.denom(p(i)))
    yield Equal("Differentiate L in one score.", sp.Derivative(loss, a[k]), p(k) - same(k, label))
    yield Equal("Add up the other classes.", total((1 - same(i, label)) * p(i)), 1 - sp.exp(-loss))
    L = sp.Symbol("L", real=True)
    yield Below("That total rises with L.", 0, sp.Derivative(1 - sp.exp(-L), L), lemma=MEAN_VALUE)


@pitfall(
    "P31",
    "A step that lowers -log p_y lowers the probability of each other class.",
    "It lowers their sum. An unlikely class can gain from the fall of a likely one.",
)
def a_wrong_class_gains() -> Steps:
    p = sp.Matrix([10, 89, 1]) / 100
    before = p.applyfunc(sp.log)
    after = before - softmax_nll_gradient(before, 0) / 10
    yield Let("Start here, with the first class as the label.", "p", p.T)
    yield Let("Take a gradient step of size 1/10.", "change of scores", (after - before).T)
    yield Below("The label gains, so the loss falls.", p[0], softmax(after)[0])
    yield Refute(AtMost("The third class does not gain.", softmax(after)[2], p[2]))


@claim(
    "loss.factorized-outputs",
    "If the outputs are independent given x, their joint probability is the product of their"
    " marginals, and the joint negative log-likelihood is the sum of theirs. This holds however"
    " the marginals depend on x, so they may share hidden layers. Enumerated for all 12 outcomes"
    " of outputs with 2, 3 and 2 classes, at 3 inputs, through one shared hidden unit.",
    Status.ENUMERATED,
)
def factorized_outputs() -> Steps:
    marginal_cases, sum_cases = [], []
    for x in range(3):
        hidden = sp.Rational(1 + x * x, 3)
        weights = ([1, hidden], [hidden, 2, hidden**2], [3, 1 + hidden])
        heads = [[weight / sum(head) for weight in head] for head in weights]
        outcomes = product(*(range(len(head)) for head in heads))
        joint = {ys: sp.prod(head[y] for head, y in zip(heads, ys, strict=True)) for ys in outcomes}
        marginals = [
            [sum(p for ys, p in joint.items() if ys[i] == y) for y in range(len(head))]
            for i, head in enumerate(heads)
        ]
        marginal_cases.append(Derived("", "marginals", marginals, heads))
        for ys, p in joint.items():
            losses = sum(-sp.log(marginal[y]) for marginal, y in zip(marginals, ys, strict=True))
            sum_cases.append(Derived("", "probability", sp.exp(-losses), p))
    yield Every("Summing the product over the other outputs returns each factor.", marginal_cases)
    yield Every("exp(-Σ of the outputs' losses) is the outcome's joint probability.", sum_cases)


@claim(
    "loss.log-undoes-saturation",
    "The derivative of log p is that of p divided by p. Far out in a Gaussian or exponential tail"
    " the slope of p vanishes, while that of log p grows or stays constant.",
    Status.PROVED,
    hypotheses=("p is positive and differentiable.",),
    pitfalls=("P39",),
)
def log_undoes_saturation() -> Steps:
    p, rate = sp.Function("p", positive=True)(z), sp.Symbol("lambda", positive=True)
    yield Equal("Apply the chain rule.", sp.Derivative(sp.log(p), z), p.diff(z) / p)
    tails = (
        ("A Gaussian", gaussian_density(z, 0, v), -z / v),
        ("An exponential", rate * sp.exp(-rate * z), -rate),
    )
    for name, density, slope in tails:
        yield Equal(f"{name} density flattens.", sp.Limit(density.diff(z), z, sp.oo), 0)
        yield Equal("Its logarithm does not.", sp.Derivative(sp.log(density), z), slope)


@pitfall(
    "P39",
    "The logarithm of a density is steeper than the density.",
    "It is steeper where the density is below 1, and flatter where the density is above 1.",
)
def a_tall_density() -> Steps:
    density, at = gaussian_density(z, 0, sp.Rational(1, 100)), {z: sp.Rational(1, 10)}
    slope, log_slope = (abs(g.diff(z).subs(at)) for g in (density, sp.log(density)))
    yield Below("A Gaussian of deviation 1/10 exceeds 1 at z = 1/10.", 1, density.subs(at))
    yield Derived("Differentiate its logarithm there.", "|slope|", log_slope, 10)
    yield Refute(AtMost("The density itself is no steeper.", slope, log_slope))


@claim(
    "loss.no-minimum",
    "A negative log-likelihood may have no minimizer. log(1 + e^-z) keeps falling toward 0 and"
    " never gets there, and a Gaussian centered on its only datum has a loss that tends to -inf"
    " as its variance shrinks.",
    Status.PROVED,
)
def no_minimum() -> Steps:
    loss = softplus(-z)
    yield Below("The logistic loss falls everywhere.", sp.Derivative(loss, z), 0, lemma=MEAN_VALUE)
    yield Equal("It tends to 0.", sp.Limit(loss, z, sp.oo), 0)
    yield Below("It stays above 0.", 0, loss)
    centered = -sp.log(gaussian_density(y, y, v))
    yield Equal("The Gaussian's loss has no lower bound.", sp.Limit(centered, v, 0, "+"), -sp.oo)


SLOPES_AT_TARGET_ONE = {
    "squared error": -2 * sigmoid(z) * sigmoid(-z) ** 2,
    "absolute error": -sigmoid(z) * sigmoid(-z),
    "cross-entropy": -sigmoid(-z),
}


@claim(
    "loss.saturating-mse",
    "As a sigmoid output becomes confidently wrong, the derivatives in its score of the squared"
    " and the absolute error tend to 0, while that of the cross-entropy tends to 1 in size.",
    Status.PROVED,
    pitfalls=("P40",),
)
def saturating_errors() -> Steps:
    yield Equal(
        "Target 0 is the mirror image of target 1, so take target 1. The miss is positive.",
        1 - sigmoid(z),
        sigmoid(-z),
    )
    miss = 1 - sigmoid(z)
    losses = (miss**2, miss, -sp.log(sigmoid(z)))
    for loss, (name, slope), end in zip(
        losses, SLOPES_AT_TARGET_ONE.items(), (0, 0, -1), strict=True
    ):
        yield Equal(f"Differentiate the {name}.", sp.Derivative(loss, z), slope)
        yield Equal("Let the answer go wrong.", sp.Limit(slope, z, -sp.oo), end)


@pitfall(
    "P40",
    "Squared error gives poor gradients by its nature, so a likelihood is always better.",
    "The saturating output is at fault. On a linear output, half the squared error has the same"
    " gradient as the Gaussian likelihood.",
)
def linear_output() -> Steps:
    def slope(loss: Any) -> Any:
        return loss.diff(z).subs(z, -10)

    yield Below(
        "At score -10 and target 1, squared error behind a sigmoid barely pulls.",
        -slope((sigmoid(z) - 1) ** 2),
        sp.Rational(1, 10**4),
    )
    squared, likelihood = slope((z - 1) ** 2 / 2), slope(-sp.log(gaussian_density(1, z, 1)))
    yield Derived("Without the sigmoid, half of it pulls hard.", "slope", squared, -11)
    yield Refute(Below("The Gaussian likelihood pulls harder.", abs(squared), abs(likelihood)))
