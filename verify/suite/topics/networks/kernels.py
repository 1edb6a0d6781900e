"""Convexity of shallow models, and kernel ridge regression in its two forms."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.networks import kernels as spec
from verify.oracle.precise import precisely
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, arrays, reals, seeds

_HINGE = reference.Primitive(
    lambda score, y: np.maximum(0, 1 - (2 * y - 1) * score),
    lambda upstream, score, y: upstream * (1 - 2 * y) * ((2 * y - 1) * score < 1),
)
_losses = st.sampled_from(["mean_squared_error", "binary_cross_entropy", "hinge"])
_quarters = st.integers(-8, 8).map(lambda k: k / 4)


def _expect_convex(X: Floats, rng: np.random.Generator, loss: str) -> None:
    """The penalized loss of an affine score of X lies below a chord and above a tangent."""
    y, (l1, l2, share) = rng.integers(2, size=(len(X), 1)), rng.random(3)
    layer = reference.Layer(np.zeros((X.shape[1], 1)), [0])
    chosen = _HINGE if loss == "hinge" else loss
    f, gradient, start = reference.mlp_objective([layer], X, y, chosen, l1=l1, l2=l2)
    u, v = rng.uniform(-2, 2, (2, len(start)))
    # With scores of at most S, each loss and each term of the tangent is at most 4 (S + 1)². There
    # are three such, and each takes fewer than 40 roundings.
    slack = 512 * U * (2 * abs(X).sum(axis=1).max() + 2 * len(start) + 1) ** 2
    chord = share * f(u) + (1 - share) * f(v)
    expect(f(share * u + (1 - share) * v) <= chord + slack, "a loss below its chord")
    expect(f(v) >= f(u) + gradient(u) @ (v - u) - slack, "a loss above its tangent")


@check("network.convex-shallow", seed=seeds, loss=_losses, tries=30)
def one_layer_is_convex(seed: int, loss: str) -> None:
    """With one affine layer, `mlp_loss` is convex for the squared, logistic and hinge losses."""
    rng = np.random.default_rng(seed)
    _expect_convex(rng.uniform(-2, 2, (4, 2)), rng, loss)


@check("network.fixed-features", seed=seeds, loss=_losses, degree=st.integers(2, 3))
def fixed_features_keep_convexity(seed: int, loss: str, degree: int) -> None:
    """On `polynomial_kernel_features` the loss is still convex in the parameters."""
    rng = np.random.default_rng(seed)
    features = reference.polynomial_kernel_features(rng.uniform(-1, 1, (4, 2)), degree)
    _expect_convex(features, rng, loss)


@check(
    "network.kernel-trick",
    features=st.sampled_from([(3, 2), (2, 3)]).flatmap(lambda shape: arrays(shape, _quarters)),
    targets=arrays(3),
    penalty=st.sampled_from([1.0, 2.0**-6, 64.0]),
    tries=12,
)
def dual_and_primal_agree(features: Floats, targets: Floats, penalty: float) -> None:
    """`kernel_ridge` and `ridge` are the derived dual and primal solutions, and predict alike."""
    y, K = targets[: len(features)], features @ features.T  # K is exact
    values = {spec.FEATURES: features, spec.y: y, spec.penalty: penalty}
    dual, primal = reference.kernel_ridge(K, y, penalty), reference.ridge(features, y, penalty)
    # A backward stable solution errs by about n² u times the condition number: take 8 n² u. The
    # solutions are at most norm(y)/λ and norm(y)/√λ.
    relative, size = 72 * U * (1 + np.trace(K) / penalty), float(np.linalg.norm(y))
    in_dual, in_primal = relative * size / penalty, relative * size / penalty**0.5
    expect_close(dual, evaluate(spec.DUAL, values), in_dual, "symbolic")
    expect_close(primal, evaluate(spec.PRIMAL, values), in_primal, "symbolic")
    allowed = 2 * (abs(K).sum(axis=1) * in_dual + abs(features).sum(axis=1) * in_primal)
    expect_close(K @ dual, features @ primal, allowed, "property")


@check(
    "network.kernel-trick-features",
    points=arrays((3, 2)),
    degree=st.integers(1, 4),
    offset=reals(0, 4),
)
def polynomial_features_give_the_kernel(points: Floats, degree: int, offset: float) -> None:
    """`polynomial_kernel` is (u'v + c)^d, and so is the inner product of its features."""
    true = precisely(lambda m, X, c: (X[:1] @ X.T + c) ** degree, points, offset)
    # A feature takes 2d + 1 roundings, there are at most 15, and their products add up to this.
    allowed = (4 * degree + 18) * U * (abs(points[:1]) @ abs(points).T + offset) ** degree
    got = reference.polynomial_kernel(points[:1], points, degree, offset)
    expect_close(got, true, allowed, "mpmath")
    features = reference.polynomial_kernel_features(points, degree, offset)
    expect_close(features[:1] @ features.T, true, allowed, "mpmath")


@check("network.kernel-trick-features", points=arrays((2, 2), reals(-2, 2)), width=reals(1, 4))
def gaussian_features_give_the_kernel(points: Floats, width: float) -> None:
    """`gaussian_kernel` is the inner product of its infinitely many features."""

    def series(m: Any, points: Any, width: Any) -> Any:
        u, v = points / width
        terms = sum((u * v) ** k / math.factorial(k) for k in range(45))  # the rest is below 1e-28
        return np.prod(m.exp(-(u * u + v * v) / 2) * terms)

    true = precisely(series, points, width)
    got = reference.gaussian_kernel(points[:1], points[1:], width)[0, 0]
    # The exponent takes 6 roundings, which count in proportion to its size; exp adds 4 u.
    expect_close(got, true, (4 + 6 * abs(np.log(true))) * U * true, "mpmath")
