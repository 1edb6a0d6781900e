"""The linear layer, the norms with their parameters, SwiGLU and the language model's loss."""

from typing import Any

import sympy as sp

from spec.arrays import AnySize, Array
from spec.claim import Steps, claim
from spec.formulas import layers as formulas
from spec.operations.any_size import Statement, eps
from spec.operations.definitions import Definition
from spec.operations.units import sigmoid
from spec.steps import Derived, Equal, Let, Refute
from spec.symbols import i, k, n, same

ANY: Any = AnySize()
b, c, e, t = sp.symbols("b c e t", integer=True, positive=True)
X, gain, bias = Array.named("X", [t, n]), Array.named("γ", [n]), Array.named("β", [n])


def _slope(value: Array, entry: Any) -> Any:
    return sp.Derivative((Array.named("w", value.shape) * value).sum().at(), entry)


@claim(
    "transformer.linear",
    "At every size, the linear layer y = x W' + b has, for upstream w, the gradients w W in x, w' x"
    " in W, and the sum of the rows of w in b.",
)
def linear() -> Steps:
    W, offset = Array.named("W", [e, n]), Array.named("β", [e])
    value = (X[:, None, :] * W).sum(-1) + offset
    yield from Statement((X, W, offset), value).steps(formulas.linear, formulas.linear_gradient, {})
    averaged = Array.named("w", value.shape).mean(0).at(k)
    yield Refute(
        Equal("The bias gets the mean of the rows.", _slope(value, offset.at(k)), averaged)
    )


def _norm(centered: Array, formula: Any, gradient: Any) -> Steps:
    divisor = Array.each(sp.sqrt, (centered**2).mean(-1, keepdims=True) + eps)
    value = centered / divisor * gain + bias
    yield from Statement((X, gain, bias), value).steps(formula, gradient, {"eps": eps})
    w = Array.named("w", value.shape)
    late = gradient(ANY, w, X, 1, 0, eps=eps)[0] * gain
    yield Refute(
        Equal(
            "The weight can be applied last, after the means are taken.",
            _slope(value, X.at(i, k)),
            late.at(i, k),
        )
    )


@claim(
    "transformer.rms-norm",
    "For any number of rows of any length, let y = x / σ with σ = sqrt(mean(x²) + eps). For"
    " upstream w and g = w γ, the gradient of y γ + β is (g - y mean(g y)) / σ in x. In γ and β it"
    " is the sum over the rows of w y and of w.",
    hypotheses=("eps is positive.",),
)
def rms_norm() -> Steps:
    yield from _norm(X, formulas.affine_rms_norm, formulas.affine_rms_norm_gradient)


@claim(
    "transformer.layer-norm",
    "For any number of rows of any length, let y = (x - mean x) / σ with σ = sqrt(variance(x) +"
    " eps). For upstream w and g = w γ, the gradient of y γ + β is (g - mean g - y mean(g y)) / σ"
    " in x. In γ and β it is the sum over the rows of w y and of w.",
    hypotheses=("eps is positive.",),
)
def layer_norm() -> Steps:
    centered = X - X.mean(-1, keepdims=True)
    yield from _norm(centered, formulas.affine_layer_norm, formulas.affine_layer_norm_gradient)


@claim(
    "transformer.merged-variance",
    "Let two parts of a row have any lengths n and b, means that differ by δ, and sums of squared"
    " deviations M and M'. The whole has the first mean plus δ b / (n + b), and the sum"
    " M + M' + δ² n b / (n + b). With b = 1 this is Welford's update.",
)
def merged_variance() -> Steps:
    x, y = Array.named("x", [n]), Array.named("y", [b])

    def moments(*parts: Array) -> Any:
        count = sum(part.shape[0] for part in parts)
        mean = sum(part.sum() for part in parts) / count
        return count, mean, sum(((part - mean) ** 2).sum() for part in parts)

    _, mean, squares = moments(x, y)
    _, merged_mean, merged_squares = formulas.merged_moments(ANY, moments(x), moments(y))
    merged: Any = merged_mean, merged_squares
    yield Equal("The parts are x and y. Merge the means.", merged[0].at(), mean.at())
    yield Equal("Expand the squares on both sides.", merged[1].at(), squares.at())
    last = Array.named("z", [1])
    (_, old, before), (_, new, after) = moments(x), moments(x, last)
    yield Equal(
        "For one more entry z, add the product of its distances from the old and the new mean.",
        (before + (last - old) * (last - new)).at(1),
        after.at(),
    )
    apart = moments(x)[2] + moments(y)[2]
    yield Refute(Equal("The parts' sums can simply be added.", apart.at(), squares.at()))


@claim(
    "transformer.swiglu",
    "The formula of SwiGLU gives z sigmoid(z) u for every gate z and value u, and its gradient's"
    " formula gives the derivatives in both.",
)
def swiglu() -> Steps:
    (z, u), r = sp.symbols("z u", real=True), sp.Symbol("r", positive=True)
    definition = Definition(
        formulas.swiglu,
        (z, u),
        lambda z, u: z * sigmoid(z) * u,
        formulas.swiglu_gradient,
        regions=[{z: value} for value in (sp.S.Zero, -r, r)],
    )
    yield from definition.steps()
    slope = sp.Derivative(z * sigmoid(z) * u, z)
    yield Refute(Equal("The sigmoid can be held constant.", slope, sigmoid(z) * u))


@claim(
    "transformer.cross-entropy",
    "For any number n of classes, the formula of the loss with label smoothing s gives the"
    " cross-entropy to the targets (1 - s) onehot + s / n, and its gradient is the softmax minus"
    " those targets. A row that is ignored has a factor κ = 0 on both. A sum or a mean over the"
    " rows that are kept only sets the upstream w of each row.",
    hypotheses=("No logit is masked.",),
)
def cross_entropy() -> Steps:
    x, label = Array.named("x", [n]), Array([n], lambda index: same(index, c))
    kept, s = Array.named("κ", ()), sp.Symbol("s", real=True)
    Z, targets = Array.each(sp.exp, x).sum(), (1 - s) * label + s / n
    log_p = x - Array.each(sp.log, Z)
    statement = Statement((x, label, kept), -kept * (targets * log_p).sum(), {"Z": Z}, [c <= n])
    gradient = formulas.smoothed_cross_entropy_gradient
    yield from statement.steps(formulas.smoothed_cross_entropy, gradient, {"smoothing": s})
    losses, flags = Array.named("L", [t]), Array.named("κ", [t], nonnegative=True)
    mean = ((flags * losses).sum() / flags.sum()).at()
    yield Let("The mean of the rows' losses L counts only those that are kept.", "J", mean)
    slope, share = sp.Derivative(mean, losses.at(i)), flags.at(i) / flags.sum().at()
    yield Equal("So each row gets this upstream.", slope, share)
    yield Refute(Derived("The divisor is the number of all rows.", "w", share, flags.at(i) / t))
