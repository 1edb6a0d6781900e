"""Auto-encoders: what they minimize, and what keeps them from learning the identity."""

from collections.abc import Sequence

import sympy as sp

from spec.arithmetic import Arithmetic, Array
from spec.claim import Claim, Status, Steps, claim
from spec.steps import Below, Derived, Every
from spec.symbols import matrix


def perceptron(m: Arithmetic, layers: Sequence[tuple[Array, Array]], X: Array) -> Array:
    """Affine layers (W, c) with tanh between them, applied to each row of X."""
    for W, c in layers[:-1]:
        X = m.tanh(X @ W + c)
    return X @ layers[-1][0] + layers[-1][1]


reconstruction = Claim(
    "autoencoder.reconstruction",
    "An auto-encoder with encoder f and decoder g is trained on the mean of L(g(f(x)), x) over the"
    " examples. Back-propagation through g and then f gives its gradient.",
    hypotheses=("f, g and L are differentiable at the examples.",),
)


def _squares(A: sp.Matrix) -> sp.Expr:
    return sum(entry**2 for entry in A)


@claim(
    "autoencoder.bottleneck",
    "A linear auto-encoder DE can be the identity exactly when its code is at least as large as"
    " its input. With weight decay, no such identity is a minimum. Each part is shown for three"
    " pairs of sizes, with inputs of up to 3 entries and codes of up to 4.",
    Status.PROVED_AT_SIZE,
    hypotheses=("The cost is the mean of norm(DEx - x)², plus λ(norm(E)² + norm(D)²) for λ > 0.",),
)
def bottleneck() -> Steps:
    yield Every(
        "For (input, code) sizes (2, 1), (3, 1) and (3, 2), det(DE) = 0 whatever D and E are.",
        (
            Derived(f"{d}, {k}", "det", (matrix("d", d, k) * matrix("e", k, d)).det("laplace"), 0)
            for d, k in ((2, 1), (3, 1), (3, 2))
        ),
    )
    yield Every(
        "For sizes (2, 2), (2, 3) and (3, 4), pad with zeros and then drop them.",
        (
            Derived(f"{d}, {k}", "DE", sp.eye(d, k) * sp.eye(k, d), sp.eye(d))
            for d, k in ((2, 2), (2, 3), (3, 4))
        ),
    )
    t, decay, slopes = sp.Symbol("t", real=True), sp.Symbol("lambda", positive=True), []
    for d, k in ((2, 3), (2, 2), (1, 1)):
        D, E, x = matrix("d", d, k), matrix("e", k, d), matrix("x", d, 1)
        shrunk, r = (1 - t) * D, D * E * x
        cost = _squares(shrunk * E * x - x) + decay * (_squares(E) + _squares(shrunk))
        slope = -2 * (r - x).dot(r) - 2 * decay * _squares(D)
        slopes.append(Derived(f"{d}, {k}", "slope", cost.diff(t).subs(t, 0), slope))
    yield Every(
        "For sizes (2, 3), (2, 2) and (1, 1), shrinking D to (1 - t)D changes an example's cost at"
        " the rate -2(DEx - x)'DEx - 2λ norm(D)².",
        slopes,
    )
    size = sp.Symbol("N", positive=True)
    yield Below(
        "Where DE = I the first term is zero, and N = norm(D) is not. So the cost falls.",
        -2 * decay * size**2,
        0,
    )


linear_pca = Claim(
    "autoencoder.linear-pca",
    "The least squared error of a linear auto-encoder with a code of size k is that of projecting"
    " on the first k principal components, and an optimal decoder spans them. Its code need not"
    " be PCA's.",
    hypotheses=(
        "The data are centered, or both layers have biases.",
        "Eigenvalue k of the covariance exceeds eigenvalue k + 1.",
    ),
    pitfalls=("P42",),
)

pretraining = Claim(
    "autoencoder.pretraining",
    "Optimal linear auto-encoders, each trained on the code of the one before, nest into one with"
    " the error of PCA at the last width. On points along a parabola, a nonlinear stack that is"
    " then fine-tuned has a lower error than PCA with the same code size.",
    hypotheses=("The linear encoders have orthonormal rows, and their widths do not grow.",),
)
