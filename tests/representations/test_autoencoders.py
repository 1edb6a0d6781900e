"""Auto-encoder objectives against PyTorch, and training on the digits."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reference
from reference import Autoencoder, Layer, autoencoder_init, autoencoder_objective
from verify.suite.topics.representations.autoencoders import random_model

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X, CORRUPTED = np.random.default_rng(0).random((2, 5, 4))
X.flags.writeable = CORRUPTED.flags.writeable = False
MODEL = autoencoder_init([4, 2], np.random.default_rng(0))
TORCH_UNITS = {
    "identity": lambda F, a: a,
    "absolute": lambda F, a: a.abs(),
    "hard_tanh": lambda F, a: F.hardtanh(a),
    "log_sigmoid": lambda F, a: F.logsigmoid(a),
    "gelu_tanh": lambda F, a: F.gelu(a, approximate="tanh"),
    **{
        name: lambda F, a, name=name: getattr(F, name)(a)
        for name in ("relu", "sigmoid", "tanh", "softplus", "silu", "gelu")
    },
}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def digits():
    return pytest.importorskip("sklearn.datasets").load_digits().data / 16


def assert_matches_torch(torch, got, model, losses):
    """`losses(encode, decode)` is each example's loss, given the model's halves in PyTorch."""
    parameters = {
        layer: [torch.tensor(a, requires_grad=True) for a in (layer.weights, layer.bias)]
        for layer in (*model.encoder, *model.decoder)
    }

    def apply(layers, h):
        for layer in layers:
            W, c = parameters[layer]
            h = TORCH_UNITS[layer.unit](torch.nn.functional, h @ W + c)
        return h

    value = losses(partial(apply, model.encoder), partial(apply, model.decoder)).mean()
    parts = torch.autograd.grad(value, [a for pair in parameters.values() for a in pair])
    gradient = torch.cat([part.ravel() for part in parts]).numpy()
    assert_allclose(got.value, value.item(), rtol=1e-13)
    assert_allclose(got.gradient, gradient, rtol=0, atol=1e-13 * abs(gradient).max())


def squared_jacobians(torch, h, x):
    rows = [torch.autograd.grad(unit.sum(), x, create_graph=True)[0] for unit in h.T]
    return sum((row**2).sum(1) for row in rows)


@pytest.mark.parametrize("sizes", [[4, 3], [4, 5, 3, 2]])
@pytest.mark.parametrize("unit", TORCH_UNITS)
def test_contractive_gradient_for_every_unit(torch, unit, sizes):
    model = random_model(np.random.default_rng(1), sizes, unit=unit, code_unit=unit)
    x = torch.tensor(X, requires_grad=True)

    def losses(encode, decode):
        h = encode(x)
        return ((decode(h) - x) ** 2).sum(1) + 0.7 * squared_jacobians(torch, h, x)

    assert_matches_torch(torch, autoencoder_objective(model, X, contraction=0.7), model, losses)


def test_all_penalties_at_once(torch):
    model = random_model(np.random.default_rng(2), [4, 3, 6], code_unit="sigmoid")
    x, seen = torch.tensor(X), torch.tensor(CORRUPTED, requires_grad=True)
    F = torch.nn.functional

    def losses(encode, decode):
        h = encode(seen)
        kl = F.binary_cross_entropy(h, torch.full_like(h, 0.1), reduction="none")
        penalties = 0.2 * h.abs() + 0.3 * torch.log1p(9 * h**2) + 0.4 * kl
        error = F.binary_cross_entropy_with_logits(decode(h), x, reduction="none")
        return error.sum(1) + penalties.sum(1) + 0.5 * squared_jacobians(torch, h, seen)

    weights = {"l1": 0.2, "student_t": 0.3, "alpha": 3, "kl": 0.4, "kl_target": 0.1}
    got = autoencoder_objective(
        model, X, loss="bernoulli", corrupted=CORRUPTED, contraction=0.5, **weights
    )
    assert_matches_torch(torch, got, model, losses)


def test_variational_objective(torch):
    rng, Normal = np.random.default_rng(3), torch.distributions.Normal
    model, noise = random_model(rng, [4, 3, 2], variational=True), rng.standard_normal((5, 2))

    def losses(encode, decode):
        mean, log_variance = encode(torch.tensor(X)).chunk(2, dim=1)
        Q = Normal(mean, (log_variance / 2).exp())
        fit = Normal(decode(mean + Q.scale * torch.tensor(noise)), 1).log_prob(torch.tensor(X))
        return torch.distributions.kl_divergence(Q, Normal(0 * mean, 1)).sum(1) - fit.sum(1)

    assert_matches_torch(torch, reference.vae_objective(model, X, noise), model, losses)


def test_linear_autoencoder_reaches_the_error_of_pca_on_digits(digits):
    peer = pytest.importorskip("sklearn.decomposition").PCA(8, svd_solver="full").fit(digits)
    least = np.sum((peer.inverse_transform(peer.transform(digits)) - digits) ** 2) / len(digits)
    closed_form = reference.linear_autoencoder(digits, 8)
    assert autoencoder_objective(closed_form, digits).value == pytest.approx(least, rel=1e-12)
    objective = partial(autoencoder_objective, X=digits - digits.mean(axis=0))
    start = autoencoder_init([64, 8], np.random.default_rng(0))
    fit = reference.autoencoder_train(start, objective, 0.2, max_steps=500)
    # The last part goes slowly: weights on pixels that hardly vary get hardly any gradient.
    assert least <= fit.run.values[-1] < least * (1 + 1e-4)
    atoms, axes = fit.model.decoder[0].weights, peer.components_
    assert np.linalg.norm(atoms @ axes.T @ axes - atoms) < 0.01 * np.linalg.norm(atoms)


def test_a_denoiser_of_digits_beats_the_identity_on_unseen_images(digits):
    rng, seen, unseen = np.random.default_rng(0), digits[:1500], digits[1500:]

    def objective(model):
        batch = seen[rng.integers(len(seen), size=64)]
        masked = reference.corrupt_inputs(batch, rng, mask_probability=0.4)
        return autoencoder_objective(model, batch, corrupted=masked)

    start = autoencoder_init([64, 32], rng, code_unit="tanh")
    model = reference.autoencoder_train(start, objective, 0.02, max_steps=500, tolerance=None).model
    masked = reference.corrupt_inputs(unseen, rng, mask_probability=0.4)
    identity = np.sum((masked - unseen) ** 2) / len(unseen)
    assert autoencoder_objective(model, unseen, corrupted=masked).value < identity / 2


def test_a_linear_vae_reaches_the_likelihood_of_the_factor_model():
    data = reference.factor_sample(
        reference.FactorModel([[2], [1]], [1, 0], [1, 1]), 50, np.random.default_rng(0)
    )
    variances, axes = np.linalg.eigh(np.cov(data.T, bias=True))
    best = reference.FactorModel(axes[:, 1:] * np.sqrt(variances[1] - 1), data.mean(0), [1, 1])
    # The objective is quadratic in the noise, so draws of ±1 give its exact mean.
    twice, noise = np.repeat(data, 2, axis=0), np.tile([[1], [-1]], (50, 1))
    start = autoencoder_init([2, 1], np.random.default_rng(0), variational=True)
    objective = partial(reference.vae_objective, X=twice, noise=noise)
    fit = reference.autoencoder_train(start, objective, 0.01, max_steps=5000)
    likelihood = reference.factor_log_likelihood(best, data).mean()
    assert -fit.run.values[-1] == pytest.approx(likelihood, rel=1e-12)


def test_a_saturated_code_keeps_its_kl_gradient():
    model = Autoencoder([Layer([[0]], [1e4], "sigmoid")], [Layer([[0]], [0])])
    got = autoencoder_objective(model, [[0]], kl=1, kl_target=0.25, contraction=1)
    assert (got.value, got.gradient.tolist()) == (7500, [0, 0.75, 0, 0])


@pytest.mark.parametrize("unit", TORCH_UNITS)
def test_contraction_is_finite_far_from_the_origin(unit):
    model = Autoencoder([Layer([[1, 1]], [1e200, -1e200], unit)], [Layer([[0], [0]], [0])])
    assert np.isfinite(autoencoder_objective(model, [[0]], contraction=1).gradient).all()


def test_float32_is_kept():
    parameters = reference.autoencoder_flatten(MODEL).astype(np.float32)
    model, data = reference.autoencoder_unflatten(parameters, MODEL), X.astype(np.float32)
    objective = partial(autoencoder_objective, X=data, l1=1, student_t=1, contraction=1)
    trained = reference.autoencoder_train(model, objective, 0.01, max_steps=2).model
    results = [
        *objective(model),
        *reference.psd_objective(model, data, reference.psd_codes(model, data, 1, 1), 1, 1),
        reference.psd_codes(model, data, 1, 1),
        reference.autoencoder_flatten(reference.clip_atoms(trained)),
        reference.autoencoder_flatten(reference.linear_autoencoder(data, 2)),
        reference.contractive_penalty(model.encoder, data),
        reference.corrupt_inputs(data, np.random.default_rng(0), noise_std=1),
    ]
    assert {result.dtype for result in results} == {np.dtype(np.float32)}


def test_divergence_is_an_error():
    with pytest.raises(reference.DivergenceError):
        reference.autoencoder_train(MODEL, partial(autoencoder_objective, X=X), 100)


def with_units(**units):
    return autoencoder_init([4, 2], np.random.default_rng(0), **units)


@pytest.mark.parametrize(
    "model, data, options, message",
    [
        (MODEL, X * np.nan, {}, "X must be finite"),
        (MODEL, X[:, :3], {}, "X has 3 columns"),
        (MODEL, X * 1e200, {}, "not finite"),
        (MODEL, X, {"corrupted": X[:2]}, "corrupted must have shape"),
        (MODEL, X, {"loss": ["squared"]}, "loss must be one of"),
        (MODEL, X + 1, {"loss": "bernoulli"}, "between 0 and 1"),
        (with_units(output="sigmoid"), X, {"loss": "bernoulli"}, "takes logits"),
        (MODEL, X, {"l1": -1}, "l1"),
        (MODEL, X, {"kl": 1}, "sigmoid code"),
        (MODEL, X, {"kl_target": 1}, "kl_target"),
        (with_units(code_unit="softmax"), X, {"contraction": 1}, "contractive encoder"),
        (with_units(variational=True), X, {}, "the code has 4 entries"),
        (MODEL._replace(decoder=[Layer([[1], [1]], [0])]), X, {}, "decoder has 1 outputs"),
        (MODEL._replace(encoder=MODEL.encoder[0]), X, {}, "encoder must be a list"),
        (MODEL.encoder, X, {}, "model must be an Autoencoder"),
    ],
)
def test_bad_objectives_are_named(model, data, options, message):
    with pytest.raises(ValueError, match=message):
        autoencoder_objective(model, data, **options)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: reference.vae_objective(with_units(variational=True), X, X), "noise must have"),
        (lambda: reference.vae_objective(MODEL, X, X, loss="squared"), "likelihood"),
        (lambda: with_units(variational=True, code_unit="relu"), "code_unit"),
        (lambda: autoencoder_init([4], np.random.default_rng(0)), "sizes"),
        (lambda: reference.linear_autoencoder(X, 5), "code_size"),
        (lambda: reference.pretrain_stack(X, []), "trainers"),
        (lambda: reference.pretrain_stack(X, [3, 2]), "trainers"),
        (lambda: reference.autoencoder_train(MODEL, X, 0.1), "objective"),
        (lambda: reference.autoencoder_train(MODEL, lambda _: 1.0, 0.1), "objective"),
        (lambda: reference.corrupt_inputs(X, np.random.default_rng(0), mask_probability=2), "mask"),
    ],
)
def test_bad_calls_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
