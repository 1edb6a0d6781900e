"""When an encoder and a decoder are conditionals of one joint, as in the Boltzmann machine."""

from typing import Any

import sympy as sp

from spec.arithmetic import Arithmetic, Array
from spec.claim import Claim, Status, Steps, claim
from spec.steps import Derived, Equal, Let, Refute
from spec.symbols import array, i, j, m, n, total


def joint_weights(m: Arithmetic, W: Array, b: Array, c: Array, V: Array, H: Array) -> Array:
    """exp(v'Wh + b'v + c'h) for each row v of V (down) and each row h of H (across)."""
    return m.exp(V @ W @ H.T + m.sum(V * b) + m.sum(H * c).T)


@claim(
    "autoencoder.rbm",
    "Under the joint P(v, h) ∝ exp(v'Wh + b'v + c'h), the units of each layer are independent given"
    " the other, with P(h_j = 1 | v) = sigmoid(W'v + c)_j and P(v_i = 1 | h) = sigmoid(Wh + b)_i.",
    Status.PROVED,
    hypotheses=("Every unit is 0 or 1.",),
)
def restricted_boltzmann_machine() -> Steps:
    W, b, c, v, h, a = map(array, "Wbcvha")
    pairs = total(total(v[i] * W[i, j] * h[j], j), i, m)
    exponent = pairs + total(b[i] * v[i], i, m) + total(c[j] * h[j], j)
    yield Equal(
        "Given v, the exponent is a constant plus Σ h_j a_j, with a = W'v + c.",
        exponent,
        total(b[i] * v[i], i, m) + total(h[j] * (total(W[i, j] * v[i], i, m) + c[j]), j),
    )
    factor = sp.exp(h[j] * a[j]) / (1 + sp.exp(a[j]))
    yield Equal(
        "So P(h | v) is proportional to a product with one factor for each unit.",
        sp.exp(total(h[j] * a[j], j)),
        sp.Product(1 + sp.exp(a[j]), (j, 1, n)) * sp.Product(factor, (j, 1, n)),
    )
    on, off = (factor.subs(h[j], state) for state in (1, 0))
    yield Equal("Each factor is a distribution, so the product is P(h | v) itself.", on + off, 1)
    yield Equal("A unit is on with the chance sigmoid(a_j).", on, 1 / (1 + sp.exp(-a[j])))
    yield Equal(
        "Given h, the exponent has the same form in v, with Wh + b for a.",
        exponent,
        total(c[j] * h[j], j) + total(v[i] * (total(W[i, j] * h[j], j) + b[i]), i, m),
    )


likelihood = Claim(
    "autoencoder.rbm-likelihood",
    "A restricted Boltzmann machine has log P(v) = b'v + Σ softplus(W'v + c) - log Z. The gradient"
    " in (W, b, c) is the mean of (vh', v, h) given v, less their mean under the model.",
    hypotheses=("Every unit is 0 or 1.",),
)

sampling = Claim(
    "autoencoder.rbm-sampling",
    "Block Gibbs sampling converges to P(v). Contrastive divergence stops the chain early, so it"
    " is biased; its mean tends to the gradient of the log-likelihood as the chain grows.",
    hypotheses=("Every unit is 0 or 1, and the parameters are finite.",),
)


def odds_ratio(table: Any) -> Any:
    return table[0, 0] * table[1, 1] / (table[0, 1] * table[1, 0])


@claim(
    "autoencoder.stochastic-compatibility",
    "There are an encoder Q(h | x) and a decoder P(x | h) that no joint distribution has as its two"
    " conditionals.",
    Status.ENUMERATED,
)
def stochastic_compatibility() -> Steps:
    encoder, decoder = sp.Matrix([[3, 1], [1, 3]]) / 4, sp.ones(2, 2) / 2
    yield Let("For binary x (down) and h (across), let h mostly copy x.", "Q(h | x)", encoder)
    yield Let("Let the decoder ignore h.", "P(x | h)", decoder)
    joint = sp.Matrix(2, 2, sp.symbols("p:2:2"))
    over_h, over_x = sp.diag(*(joint * sp.ones(2, 1))), sp.diag(*(sp.ones(1, 2) * joint))
    equations = [*(joint - over_h * encoder), *(joint - decoder * over_x)]
    (solution,) = sp.linsolve(equations, *joint)
    yield Derived(
        "Solve p(x, h) = p(x) Q(h | x) = p(h) P(x | h), which is linear in p.",
        "p",
        list(solution),
        [0, 0, 0, 0],
    )
    yield Refute(Derived("That is a distribution.", "Σ p", sum(solution), 1))
