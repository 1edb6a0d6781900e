"""What auto-encoders minimize. Each objective is a sum over features and a mean over examples."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    Seed,
    float_dtype,
    generator,
    nonempty,
    nonnegative,
    positive,
    rounded,
    with_shape,
)
from reference._features import (
    Features,
    aligned,
    feature_names,
    in_order,
    with_features,
)
from reference.networks._primitives import UNITS, Primitive, finite, lookup
from reference.networks.perceptrons import (
    ForwardPass,
    LayerGradient,
    mlp_backward,
    mlp_flatten,
    mlp_forward,
)
from reference.operations.probabilities import binary_cross_entropy, binary_cross_entropy_vjp
from reference.representations.autoencoders import Autoencoder, AutoencoderLoss, halves
from reference.representations.code_penalties import contraction as contraction_terms
from reference.representations.code_penalties import student_t_penalty, student_t_penalty_vjp

__all__ = ["autoencoder_objective", "corrupt_inputs", "psd_objective", "vae_objective"]

_LOSSES = {
    "squared": Primitive(lambda r, x: (r - x) ** 2, lambda w, r, x: 2 * w * (r - x)),
    "gaussian": Primitive(
        lambda r, x: ((r - x) ** 2 + np.log(2 * np.pi)) / 2, lambda w, r, x: w * (r - x)
    ),
    "bernoulli": Primitive(binary_cross_entropy, binary_cross_entropy_vjp),
}


@np.errstate(all="ignore")
def autoencoder_objective(
    model: Autoencoder,
    X: ArrayLike,
    *,
    loss: str = "squared",
    corrupted: ArrayLike | None = None,
    l1: float = 0.0,
    student_t: float = 0.0,
    alpha: float = 1.0,
    kl: float = 0.0,
    kl_target: float = 0.05,
    contraction: float = 0.0,
) -> AutoencoderLoss:
    """The mean of loss(g(h), x) plus the weighted penalties on h = f(x), and its gradient.

    `loss` is "squared" for norm(r - x)², "gaussian" for -log N(x; r, I), or "bernoulli" for the
    cross-entropy of x in [0, 1] with logits r. To denoise, give `corrupted`: the encoder reads it
    in place of X. The penalties combine freely:

    - `l1` weighs Σ |h_i|, whose slope at 0 is taken as 0.
    - `student_t` weighs Σ log(1 + alpha² h_i²).
    - `kl` weighs -Σ (t log h_i + (1 - t) log(1 - h_i)), with t = `kl_target`. It needs a sigmoid
      code, and is computed from the logits, so a saturated unit keeps its gradient.
    - `contraction` weighs `contractive_penalty`, at the input that the encoder reads.

    >>> model = Autoencoder([Layer([[1], [0]], [0])], [Layer([[1, 0]], [0, 0])])
    >>> float(autoencoder_objective(model, [[3, 2]], l1=0.5).value)
    5.5
    """
    X, dtype, features = _data(model, X)
    l1, student_t = nonnegative(l1, "l1"), nonnegative(student_t, "student_t")
    kl, contraction = nonnegative(kl, "kl"), nonnegative(contraction, "contraction")
    alpha = positive(alpha, "alpha")
    if positive(kl_target, "kl_target") >= 1:
        raise ValueError(f"kl_target must be below 1, but is {kl_target}")
    seen = (
        X
        if corrupted is None
        else with_shape(in_order(corrupted, features, "corrupted"), "corrupted", X.shape)
    )
    forward = plain = mlp_forward(model.encoder, seen)
    h, logits = forward.output, forward.preactivations[-1]
    total, to_decoder, to_code = _reconstruct(model, h, X, loss)
    if l1:
        total += l1 * np.abs(h).sum()
        to_code += l1 * np.sign(h)
    if student_t:
        total += student_t * student_t_penalty(h, alpha).sum()
        to_code += student_t_penalty_vjp(student_t, h, alpha)
    if kl:
        if model.encoder[-1].unit != "sigmoid":
            raise ValueError(f"kl needs a sigmoid code, not {model.encoder[-1].unit!r}")
        targets = np.full_like(logits, kl_target)
        total += kl * binary_cross_entropy(logits, targets).sum()
        forward = _adding(forward, -1, binary_cross_entropy_vjp(kl, logits, targets))
    direct: Array | float = 0.0
    if contraction:
        penalties, to_weights, to_preactivations = contraction_terms(plain)
        total += contraction * penalties.sum()
        for index, extra in enumerate(to_preactivations):
            forward = _adding(forward, index, contraction * extra)
        parts = [LayerGradient(dW, np.zeros(dW.shape[1])) for dW in to_weights]
        direct = contraction * mlp_flatten(parts)
    return _mean(
        total, _backward(to_code, forward)[0] + direct, to_decoder, len(X), dtype, features
    )


@np.errstate(all="ignore")
def vae_objective(
    model: Autoencoder, X: ArrayLike, noise: ArrayLike, *, loss: str = "gaussian"
) -> AutoencoderLoss:
    """An unbiased estimate of minus the evidence lower bound, and its gradient.

    The encoder gives k means μ and then k log-variances s. `noise`, of shape (n, k), holds standard
    normal draws, and the code is h = μ + exp(s/2) noise. The value is the mean of -log P(x | h),
    "gaussian" or "bernoulli", plus KL(Q, N(0, I)) = Σ (μ² + expm1(s) - s)/2.

    >>> model = Autoencoder([Layer([[1, 0]], [0, 0])], [Layer([[0]], [0])])
    >>> float(vae_objective(model, [[1]], [[0.3]], loss="bernoulli").value.round(4))  # log 2 + 1/2
    1.1931
    """
    if loss not in ("gaussian", "bernoulli"):
        raise ValueError(f"loss must be a likelihood, 'gaussian' or 'bernoulli', but is {loss!r}")
    X, dtype, features = _data(model, X)
    forward = mlp_forward(model.encoder, X)
    if forward.output.shape[1] % 2:
        raise ValueError("the encoder must output a mean and a log-variance for each code entry")
    mean, log_variance = np.hsplit(forward.output, 2)
    offset = np.exp(log_variance / 2) * with_shape(noise, "noise", mean.shape)
    total, to_decoder, to_code = _reconstruct(model, finite(mean + offset, "the code"), X, loss)
    excess = np.expm1(log_variance)
    total += np.sum(mean**2 + (excess - log_variance)) / 2
    upstream = np.hstack([to_code + mean, (to_code * offset + excess) / 2])
    return _mean(total, _backward(upstream, forward)[0], to_decoder, len(X), dtype, features)


@np.errstate(all="ignore")
def psd_objective(
    model: Autoencoder, X: ArrayLike, codes: ArrayLike, l1: float, coupling: float
) -> AutoencoderLoss:
    """Predictive sparse decomposition: the mean of
    norm(g(h) - x)² + l1 Σ |h_i| + coupling norm(f(x) - h)², and its gradient at fixed `codes` h.

    With the codes of `psd_codes`, this is also the gradient of the minimum over h. Without
    coupling it is the objective of sparse coding, and the encoder's gradient is zero.

    >>> model = Autoencoder([Layer([[1]], [0])], [Layer([[1]], [0])])
    >>> float(psd_objective(model, [[3]], [[2]], l1=1, coupling=0.5).value)
    3.5
    """
    X, dtype, features = _data(model, X)
    l1, coupling = nonnegative(l1, "l1"), nonnegative(coupling, "coupling")
    forward = mlp_forward(model.encoder, X)
    h = with_shape(codes, "codes", forward.output.shape)
    total, to_decoder, _ = _reconstruct(model, h, X, "squared")
    miss = forward.output - h
    total += l1 * np.abs(h).sum() + coupling * np.sum(miss**2)
    return _mean(
        total, _backward(2 * coupling * miss, forward)[0], to_decoder, len(X), dtype, features
    )


def corrupt_inputs(
    X: ArrayLike, rng: Seed, *, noise_std: float = 0.0, mask_probability: float = 0.0
) -> Array:
    """X plus Gaussian noise, with each entry then set to zero with probability `mask_probability`.

    Unlike dropout, this does not rescale the entries that remain.

    >>> corrupt_inputs([[1, 2, 3, 4]], rng=0, mask_probability=0.5)
    array([[1., 0., 0., 0.]])
    """
    clean, rng = nonempty(X, "X"), generator(rng)
    if nonnegative(mask_probability, "mask_probability") > 1:
        raise ValueError(f"mask_probability must be at most 1, but is {mask_probability}")
    masked = rng.random(clean.shape) < mask_probability
    noisy = rng.normal(clean, nonnegative(noise_std, "noise_std"))
    return rounded(np.where(masked, 0, noisy), float_dtype(X))


def _data(model: Autoencoder, X: ArrayLike) -> tuple[Array, np.dtype[Any], Features]:
    """X in float64, which keeps both passes in float64; the dtype of the results; the names."""
    encoder, decoder = halves(model)
    weights = (layer.weights for layer in (*encoder, *decoder))
    features = encoder[0].features or feature_names(X)
    return nonempty(aligned(X, encoder[0]), "X", ndim=2), float_dtype(X, *weights), features


def _reconstruct(model: Autoencoder, h: Array, X: Array, loss: str) -> tuple[float, Array, Array]:
    """The summed loss of decoding h, and its gradients in the decoder and in h."""
    if not isinstance(loss, str) or loss not in _LOSSES:
        raise ValueError(f"loss must be one of {list(_LOSSES)}, but is {loss!r}")
    if loss == "bernoulli" and (X.min() < 0 or X.max() > 1):
        raise ValueError("X must lie between 0 and 1 for the loss 'bernoulli'")
    if loss == "bernoulli" and model.decoder[-1].unit == "sigmoid":
        raise ValueError("the loss 'bernoulli' takes logits; remove the decoder's last sigmoid")
    if h.shape[1] != (taken := len(model.decoder[0].weights)):
        raise ValueError(f"the code has {h.shape[1]} entries, but the decoder takes {taken}")
    forward, (function, vjp) = mlp_forward(model.decoder, h), _LOSSES[loss]
    if (given := forward.output.shape[1]) != X.shape[1]:
        raise ValueError(f"the decoder has {given} outputs, but X has {X.shape[1]} columns")
    return function(forward.output, X).sum(), *_backward(vjp(1, forward.output, X), forward)


def _backward(upstream: Array, forward: ForwardPass) -> tuple[Array, Array]:
    gradient = mlp_backward(finite(upstream, "the gradient"), forward)
    return mlp_flatten(gradient.layers), gradient.input


def _adding(forward: ForwardPass, index: int, extra: Array) -> ForwardPass:
    """The same pass, where back-propagation adds `extra` at the pre-activation of one layer."""
    layers = list(forward.layers)
    function, vjp = lookup(layers[index].unit, UNITS, "unit")
    layers[index] = replace(layers[index], unit=Primitive(function, lambda w, a: vjp(w, a) + extra))
    return forward._replace(layers=tuple(layers))


def _mean(
    total: float,
    to_encoder: Array,
    to_decoder: Array,
    n: int,
    dtype: np.dtype[Any],
    features: Features,
) -> AutoencoderLoss:
    gradient = finite(np.concatenate([to_encoder, to_decoder]), "the gradient")
    value = finite(np.asarray(total), "the objective")
    loss = AutoencoderLoss(rounded(value / n, dtype), rounded(gradient / n, dtype))
    return with_features(loss, features)  # for `autoencoder_train`, which never sees the data
