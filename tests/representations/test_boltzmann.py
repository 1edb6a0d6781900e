"""The restricted Boltzmann machine against scikit-learn and PyTorch, and in training."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reference
from reference import RBM

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def machine(d, k, scale=1.0):
    rng = np.random.default_rng(0)
    return RBM(*(scale * rng.standard_normal(shape) for shape in ((d, k), d, k)))


def states(units):
    return np.array(list(product((0.0, 1.0), repeat=units)))


def test_hidden_probabilities_are_scikit_learns():
    V = states(5)
    peer = pytest.importorskip("sklearn.neural_network").BernoulliRBM(3, random_state=0).fit(V)
    rbm = RBM(peer.components_.T, peer.intercept_visible_, peer.intercept_hidden_)
    assert_allclose(reference.rbm_hidden_probabilities(rbm, V), peer.transform(V), rtol=1e-14)


@pytest.mark.parametrize("d, k", [(3, 5), (5, 3), (11, 11)])
def test_likelihood_and_gradient_are_pytorchs(d, k):
    torch = pytest.importorskip("torch")
    rbm, V, H = machine(d, k), torch.tensor(states(d)), torch.tensor(states(k))
    W, b, c = parameters = [torch.tensor(part, requires_grad=True) for part in rbm]
    logs = (V @ W @ H.T + (V @ b)[:, None] + H @ c).logsumexp(1).log_softmax(0)[::3]
    assert_allclose(reference.rbm_log_likelihood(rbm, states(d)[::3]), logs.detach(), rtol=1e-13)
    ours = reference.rbm_log_likelihood_gradient(rbm, states(d)[::3])
    for got, true in zip(ours, torch.autograd.grad(logs.mean(), parameters), strict=True):
        assert_allclose(got, true, rtol=0, atol=1e-13)


@pytest.mark.parametrize("scale", [1, 1000])
def test_probabilities_sum_to_one_beside_a_wide_layer(scale):
    logs = reference.rbm_log_likelihood(machine(4, 500, scale), states(4))
    assert np.exp(logs).sum() == pytest.approx(1, abs=1e-12 * scale)


def test_contrastive_divergence_learns_two_patterns():
    rng, rbm = np.random.default_rng(0), machine(6, 3, 0.1)
    data = np.tile([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]], (20, 1))
    for _ in range(300):
        slope = reference.rbm_contrastive_divergence(rbm, data, rng, steps=3)
        rbm = RBM(*(part + 0.5 * step for part, step in zip(rbm, slope, strict=True)))
    assert np.exp(reference.rbm_log_likelihood(rbm, data[:2])).sum() > 0.9


def test_float32_is_kept():
    rbm, V = RBM(*(part.astype(np.float32) for part in machine(2, 3))), states(2).astype(np.float32)
    results = [
        reference.rbm_log_likelihood(rbm, V),
        reference.rbm_gibbs(rbm, V, np.random.default_rng(0)),
        *reference.rbm_log_likelihood_gradient(rbm, V),
    ]
    assert {result.dtype for result in results} == {np.dtype(np.float32)}


@pytest.mark.parametrize(
    "name, args, message",
    [
        ("rbm_log_partition", (machine(64, 21),), "at most 20 units"),
        ("rbm_log_likelihood_gradient", (machine(21, 21), np.ones((1, 21))), "at most 20 units"),
        ("rbm_log_partition", (machine(2, 2)._replace(hidden_bias=[0]),), "weights has shape"),
        ("rbm_log_partition", (machine(2, 2, np.nan),), "weights must be finite"),
        ("rbm_log_partition", (RBM([[1e308]], [1e308], [0]),), "overflow"),
        ("rbm_log_partition", (np.eye(3),), "rbm must be an RBM"),
        ("rbm_log_likelihood", (machine(2, 2), [[0.5, 1]]), "only 0 and 1"),
        ("rbm_free_energy", (machine(2, 2), [[2, 1]]), "between 0 and 1"),
        ("rbm_visible_probabilities", (machine(2, 3), [[0, 1]]), "hidden must have 3 columns"),
        ("rbm_gibbs", (machine(2, 2), [[0, 1]], -1), "rng"),
    ],
)
def test_bad_input_is_named(name, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(reference, name)(*args)
