"""Models of the ways in which each built-in operation is commonly miswritten."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from spec.arithmetic import Arithmetic, Array, Condition
from spec.formulas.activations import sigmoid
from spec.formulas.matrices import centered
from spec.formulas.norms import l2_norm, variance
from spec.formulas.probabilities import log_softmax, softmax
from spec.formulas.transformer import scores
from verify.diagnosis.arithmetic import at_least_float32, evaluated
from verify.diagnosis.mistakes import EPSILONS
from verify.diagnosis.models import Model
from verify.operations import OPERATIONS
from verify.operations.case import Case
from verify.oracle.arithmetics import FLOATS


class Form(NamedTuple):
    """A formula over `m`. With no `remedy`, the operation's own applies.

    If `text` has a {}, the formula's last argument is an epsilon, and the usual ones are tried.
    `check` limits it to the "value", or makes it a "backward", which takes the upstream first.
    """

    text: str
    formula: Callable[..., Any]
    remedy: str | None = None
    check: str = "any"


def _at_least(m: Arithmetic, x: Array, floor: float) -> Array:
    return m.where(x < floor, floor, x)


def _picked(m: Arithmetic, x: Array, labels: Condition) -> Array:
    return m.sum(m.where(labels, x, 0))


def _unshifted(m: Arithmetic, x: Array) -> Array:
    return m.exp(x) / m.sum(m.exp(x))


def _logsumexp(m: Arithmetic, x: Array) -> Array:
    return m.max(x) + m.log(m.sum(m.exp(x - m.max(x))))


def _one_pass(m: Arithmetic, x: Array) -> Array:
    return m.mean(x * x) - m.mean(x) * m.mean(x)


def _bce(m: Arithmetic, p: Array, t: Array) -> Array:
    return -t * m.log(p) - (1 - t) * m.log(1 - p)


def _gelu_tanh(m: Arithmetic, x: Array) -> Array:
    return 0.5 * x * (1 + m.tanh((2 / m.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


def _causal(m: Arithmetic, s: Array) -> Array:
    return m.where(np.tri(s.shape[0], s.shape[1]) > 0, s, -np.inf)


def _softplus_with_kinks(m: Arithmetic, x: Array) -> Array:
    return m.where(x > 0, x, 0) + m.log1p(m.exp(-m.abs(x)))


_DEAD = "Clamp the input of each branch to where that branch is used: both are differentiated."
_KINKS = "Branch with where(x < 0, ...) in both terms: at 0 the kinks of max and abs do not cancel."
_NO_EPS = "Remove the epsilon, and take the log in closed form."
_UNDER = "Put eps under the root, added to the mean square."
_DIVIDE = "Divide the scores by the square root of the length of a query."
_ONE_PASS = "mean(x²) - mean(x)²"

# fmt: off
FORMS: dict[str, tuple[Form, ...]] = {
    "sigmoid": (
        Form("exp(x) / (1 + exp(x))", lambda m, x: m.exp(x) / (1 + m.exp(x))),
        Form("1 / (1 + exp(-x))", lambda m, x: 1 / (1 + m.exp(-x))),
        Form("(1 + tanh(x / 2)) / 2", lambda m, x: (1 + m.tanh(x / 2)) / 2),
        Form("where(x < 0, exp(x) / (1 + exp(x)), 1 / (1 + exp(-x)))",
             lambda m, x: m.where(x < 0, m.exp(x) / (1 + m.exp(x)), 1 / (1 + m.exp(-x))), _DEAD),
        Form("y (1 - y)", lambda m, w, x: w * sigmoid(m, x) * (1 - sigmoid(m, x)),
             "Use sigmoid(x) sigmoid(-x), since 1 - y cancels.", "backward"),
    ),
    "softplus": (
        Form("log(1 + exp(x))", lambda m, x: m.log(1 + m.exp(x)), check="value"),
        Form("log1p(exp(x))", lambda m, x: m.log1p(m.exp(x))),
        Form("max(x, 0) + log(1 + exp(-|x|))",
             lambda m, x: m.where(x > 0, x, 0) + m.log(1 + m.exp(-m.abs(x))),
             "Use log1p.", "value"),
        Form("max(x, 0) + log1p(exp(-|x|))", _softplus_with_kinks, _KINKS),
    ),
    "log_sigmoid": (
        Form("log(sigmoid(x))", lambda m, x: m.log(sigmoid(m, x))),
        Form("-log(1 + exp(-x))", lambda m, x: -m.log(1 + m.exp(-x))),
        Form("log(sigmoid(x) + {})", lambda m, x, e: m.log(sigmoid(m, x) + e)),
        Form("min(x, 0) - log1p(exp(-|x|))", lambda m, x: -_softplus_with_kinks(m, -x), _KINKS),
    ),
    "tanh": (
        Form("(exp(x) - exp(-x)) / (exp(x) + exp(-x))",
             lambda m, x: (m.exp(x) - m.exp(-x)) / (m.exp(x) + m.exp(-x))),
        Form("(exp(2x) - 1) / (exp(2x) + 1)", lambda m, x: (m.exp(2 * x) - 1) / (m.exp(2 * x) + 1)),
        Form("2 sigmoid(2x) - 1", lambda m, x: 2 * sigmoid(m, 2 * x) - 1),
        Form("1 - y²", lambda m, w, x: w * (1 - m.tanh(x) * m.tanh(x)),
             "Use 4 sigmoid(2x) sigmoid(-2x), since 1 - y² cancels.", "backward"),
    ),
    "silu": (Form("x exp(x) / (1 + exp(x))", lambda m, x: x * m.exp(x) / (1 + m.exp(x))),),
    "gelu": (
        Form("x (1 + erf(x / √2)) / 2",
             lambda m, x: 0.5 * x * (1 + m.array(1 - FLOATS.erfc(x / 2**0.5))), check="value"),
        Form("x sigmoid(1.702 x)", lambda m, x: x * sigmoid(m, 1.702 * x),
             "Use x erfc(-x/√2) / 2 in place of the approximation."),
    ),
    "gelu_tanh": (Form("x (1 + tanh(z)) / 2, with z cubic in x", _gelu_tanh),),
    "softmax": (
        Form("exp(x) / Σ exp(x)", _unshifted),
        Form("exp(x - mean x) / Σ exp(x - mean x)", lambda m, x: _unshifted(m, x - m.mean(x))),
        Form("exp(x - logsumexp(x))", lambda m, x: m.exp(x - _logsumexp(m, x))),
        Form("y (1 - y), the Jacobian's diagonal alone",
             lambda m, w, x: w * softmax(m, x) * (1 - softmax(m, x)),
             "Use y (w - Σ w y), for the upstream gradient w.", "backward"),
    ),
    "log_softmax": (
        Form("log(softmax(x))", lambda m, x: m.log(softmax(m, x)),
             "Use z - log Σ exp(z), with z = x - max x, and take no log of a probability."),
        Form("x - log Σ exp(x)", lambda m, x: x - m.log(m.sum(m.exp(x)))),
        Form("x - (max x + log Σ exp(x - max x))", lambda m, x: x - _logsumexp(m, x),
             "Do not add the maximum back: use z - log Σ exp(z), with z = x - max x."),
        Form("log(softmax(x) + {})", lambda m, x, e: m.log(softmax(m, x) + e), _NO_EPS),
    ),
    "logsumexp": (
        Form("log Σ exp(x)", lambda m, x: m.log(m.sum(m.exp(x)))),
        Form("max x + log Σ exp(x - max x)", _logsumexp,
             "Shift by the maximum only where it is finite: -inf - (-inf) is NaN."),
        Form("exp(x - logsumexp(x))", lambda m, w, x: w * m.exp(x - _logsumexp(m, x)),
             "Use softmax(x): the saved result is rounded at the size of x.", "backward"),
    ),
    "cross_entropy": (
        Form("-log(softmax(x)[label])", lambda m, x, y: -m.log(_picked(m, softmax(m, x), y)),
             "Pick the label's entry of log_softmax, and take no log of a probability."),
        Form("log Σ exp(x) - x[label]", lambda m, x, y: m.log(m.sum(m.exp(x))) - _picked(m, x, y)),
        Form("max x + log Σ exp(x - max x) - x[label]",
             lambda m, x, y: _logsumexp(m, x) - _picked(m, x, y),
             "Do not add the maximum back: subtract it from the label's logit too."),
        Form("-Σ one_hot · log_softmax(x)", lambda m, x, y: -m.sum(log_softmax(m, x) * y),
             "Pick the label's entry by index: 0 times a masked entry is NaN."),
        Form("-log(softmax(x)[label] + {})",
             lambda m, x, y, e: -m.log(_picked(m, softmax(m, x), y) + e), _NO_EPS),
        Form("the loss of softmax(x), in place of x",
             lambda m, x, y: -_picked(m, log_softmax(m, softmax(m, x)), y), "Pass the logits."),
    ),
    "binary_cross_entropy": (
        Form("-t log p - (1 - t) log(1 - p), with p = sigmoid(x)",
             lambda m, x, t: _bce(m, sigmoid(m, x), t)),
        Form("the loss of p = sigmoid(x), clamped to within {} of 0 and 1",
             lambda m, x, t, e: _bce(m, -_at_least(m, -_at_least(m, sigmoid(m, x), e), e - 1), t)),
        Form("max(x, 0) - x t + log1p(exp(-|x|))",
             lambda m, x, t: _softplus_with_kinks(m, x) - x * t),
    ),
    "entropy": (
        Form("-Σ p log p, with no guard at 0", lambda m, p: -m.sum(p * m.log(p))),
        Form("-Σ p log(max(p, {}))", lambda m, p, e: -m.sum(p * m.log(_at_least(m, p, e)))),
        Form("-Σ p log p, with p raised to at least {}",
             lambda m, p, e: -m.sum(_at_least(m, p, e) * m.log(_at_least(m, p, e)))),
    ),
    "kl_divergence": (
        Form("Σ p log(p / q), with no guard at 0", lambda m, p, q: m.sum(p * m.log(p / q))),
        Form("Σ p log((p + e) / (q + e)), with e = {}",
             lambda m, p, q, e: m.sum(p * m.log((p + e) / (q + e)))),
    ),
    "variance": (
        Form(_ONE_PASS, _one_pass),
        Form(f"max({_ONE_PASS}, 0)", lambda m, x: _at_least(m, _one_pass(m, x), 0)),
    ),
    "layer_norm": (
        Form(f"taking the variance as {_ONE_PASS}",
             lambda m, x, eps: (x - m.mean(x)) / m.sqrt(_one_pass(m, x) + eps),
             "Subtract the mean first and then square."),
        Form(f"taking the variance as max({_ONE_PASS}, 0)",
             lambda m, x, eps: (x - m.mean(x)) / m.sqrt(_at_least(m, _one_pass(m, x), 0) + eps),
             "Subtract the mean first and then square."),
        Form("dividing by std(x) + eps",
             lambda m, x, eps: (x - m.mean(x)) / (m.sqrt(variance(m, x)) + eps), _UNDER),
        Form("dividing by sqrt(max(variance, eps))",
             lambda m, x, eps: (x - m.mean(x)) / m.sqrt(_at_least(m, variance(m, x), eps)), _UNDER),
    ),
    "rms_norm": (
        Form("dividing by sqrt(mean(x²)) + eps",
             lambda m, x, eps: x / (m.sqrt(m.mean(x * x)) + eps), _UNDER),
        Form("adding eps to the sum of squares, not to their mean",
             lambda m, x, eps: x / m.sqrt((m.sum(x * x) + eps) / x.shape[-1]), _UNDER),
    ),
    "l2_norm": (
        Form("s norm(x / s), with s = max |x| unguarded",
             lambda m, x: m.max(m.abs(x)) * l2_norm(m, x / m.max(m.abs(x))),
             "Put 1 in place of a scale of 0."),
        Form("x / norm(x)", lambda m, w, x: w * (x / l2_norm(m, x)),
             "Give the zero row the gradient 0.", "backward"),
    ),
    "clip_by_norm": (
        Form("g / norm(g) · min(norm(g), max_norm)",
             lambda m, g, c: g / l2_norm(m, g) * -_at_least(m, -l2_norm(m, g), -c)),
        Form("clamping each entry", lambda m, g, c: -_at_least(m, -_at_least(m, g, -c), -c)),
    ),
    "mean_squared_error": (
        Form("mean(a² - 2ab + b²)", lambda m, a, b: m.mean(a * a - 2 * a * b + b * b)),
    ),
    "attention": (
        Form("exponentiating the scores with no shift",
             lambda m, q, k, v: m.exp(scores(m, q, k)) @ v / m.sum(m.exp(scores(m, q, k)))),
        Form("leaving the scores unscaled", lambda m, q, k, v: softmax(m, q @ k.T) @ v, _DIVIDE),
        Form("dividing the scores by d, not by its root",
             lambda m, q, k, v: softmax(m, q @ k.T / q.shape[1]) @ v, _DIVIDE),
        Form("scaling the scores by the width of v",
             lambda m, q, k, v: softmax(m, q @ k.T / v.shape[1] ** 0.5) @ v, _DIVIDE),
        Form("causal attention", lambda m, q, k, v: softmax(m, _causal(m, scores(m, q, k))) @ v,
             "Turn the causal mask off: in this operation every query sees every key."),
    ),
    "least_squares": (
        Form("adding {} to the diagonal of X'X",
             lambda m, X, y, e: m.solve(X.T @ X + e * m.identity(X.shape[1]), X.T @ y),
             "Add nothing, and factor X itself (QR or SVD)."),
    ),
    "newton_step": (
        Form("adding {} to the diagonal of H",
             lambda m, H, g, e: -m.solve(H + e * m.identity(len(H)), g)),
    ),
    "pca_variances": (
        Form("leaving X uncentered", lambda m, X: m.singular_values(X) ** 2 / (len(X) - 1)),
        Form("dividing by n, not n - 1",
             lambda m, X: m.singular_values(centered(m, X)) ** 2 / len(X),
             "Divide by one less than the number of rows."),
    ),
}
# fmt: on

_LOG1P = ("taking the log of a sum that is nearly 1", "Take log1p of the other entries' sum.")
_NORMAL = "solving the normal equations"
OWN_ROUNDING: dict[str, tuple[str, str | None]] = {
    "log_softmax": _LOG1P,
    "logsumexp": _LOG1P,
    "cross_entropy": _LOG1P,
    "least_squares": (_NORMAL, None),
    "ridge": (_NORMAL, None),
}
"""Where the defining formula itself loses digits, in any dtype: how, and the remedy."""
SQUARING = ("l2_norm", "rms_norm", "clip_by_norm")
"""These can scale a row before they square it."""


def is_built_in(case: Case) -> bool:
    known = OPERATIONS.get(case.operation.name)
    return known is not None and known.formula is case.operation.formula


def forms(case: Case) -> Iterator[Model]:
    """Each form in the case's dtype, and in float32 if that is wider."""
    for form in FORMS.get(case.operation.name, ()) if is_built_in(case) else ():
        if form.check not in ("any", "value" if case.upstream is None else "backward"):
            continue
        is_backward = form.check == "backward"
        remedy = form.remedy or case.operation.remedy
        how = "autodiff through " if case.upstream is not None and not is_backward else ""
        for eps in EPSILONS if "{}" in form.text else (None,):
            formula = form.formula if eps is None else partial(form.formula, e=eps)
            phrase = how + form.text.format(f"{eps or 0:.3g}")
            for dtype in dict.fromkeys([case.dtype, at_least_float32(case.dtype)]):
                how_computed = {"backward" if is_backward else "formula": formula}
                compute = partial(evaluated, dtype=dtype, **how_computed)  # type: ignore[arg-type]
                yield Model(phrase, remedy, compute, rounding=eps is None)
