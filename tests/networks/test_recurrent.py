"""Recurrent networks against PyTorch, products of 10,000 factors, and bad input."""

import math
from functools import partial
from itertools import repeat

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from reference import (
    NonFiniteError,
    Primitive,
    jacobian_product,
    rnn_backward,
    rnn_forward,
    rnn_step_jacobians,
)

# Each value takes about a thousand roundings of numbers below 100, in either library.
assert_agree = partial(assert_allclose, rtol=0, atol=1e-11)


@pytest.mark.parametrize("batch", [(), (5,)])
@pytest.mark.parametrize("unit", ["tanh", "relu"])
def test_bptt_matches_pytorch(unit, batch):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    torch.manual_seed(0)
    peer = torch.nn.RNN(3, 4, nonlinearity=unit, dtype=torch.float64)
    x, initial, upstream = (
        torch.tensor(rng.standard_normal(shape), requires_grad=True)
        for shape in ((20, *batch, 3), (*batch, 4), (20, *batch, 4))
    )
    states, _ = peer(x, initial[None])
    leaves = peer.weight_hh_l0, peer.weight_ih_l0, peer.bias_ih_l0, x, initial
    W, U, b, *data = (leaf.detach().numpy() for leaf in leaves)
    forward = rnn_forward(W, U, b + peer.bias_hh_l0.detach().numpy(), *data, unit=unit)
    got = rnn_backward(upstream.detach().numpy(), forward)
    assert_agree(forward.states, states.detach())
    for ours, theirs in zip(got[:5], torch.autograd.grad(states, leaves, upstream), strict=True):
        assert_agree(ours, theirs)


def test_step_jacobians_of_a_row_unit_match_pytorch():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(1)
    W, x = rng.standard_normal((3, 3)), rng.standard_normal((4, 2, 3))
    forward = rnn_forward(W, np.eye(3), np.zeros(3), x, unit="softmax")
    got = rnn_step_jacobians(forward)
    for index in np.ndindex(4, 2):
        a = torch.tensor(forward.preactivations[index])
        local = torch.autograd.functional.jacobian(lambda a: a.softmax(0), a)
        assert_agree(got[index], local.numpy() @ W)


@pytest.mark.parametrize("scale", [1e-300, 0.1, 10, 1e300])
def test_10_000_steps_neither_overflow_nor_vanish(scale):
    rotation = np.array([[0.6, -0.8], [0.8, 0.6]])
    product = jacobian_product(repeat(scale * rotation, 10_000))
    assert product.growth_rate == pytest.approx(math.log(scale), rel=1e-14)
    assert_agree(product.direction, np.linalg.matrix_power(rotation, 10_000))


def test_10_000_random_factors_match_mpmath():
    factors = np.random.default_rng(0).standard_normal((10_000, 2, 2))
    with mpmath.workdps(40):
        true = np.eye(2, dtype=int).astype(object)
        for J in np.frompyfunc(mpmath.mpf, 1, 1)(factors):
            true = J @ true
        norm = max(mpmath.svd_r(mpmath.matrix(true.tolist()), compute_uv=False))
        log_norm, direction = float(mpmath.log(norm)), (true / norm).astype(float)
    got = jacobian_product(factors)
    assert_agree(got.log_norm, log_norm)  # 10,000 steps of 2 u each make 2e-12
    assert_agree(got.direction, direction)


def test_a_direction_that_fell_far_behind_recovers():
    product = jacobian_product([np.diag([2, 0.5])] * 2000 + [np.diag([0.25, 4])] * 2000)
    assert product.growth_rate == pytest.approx(math.log(2) / 2, rel=1e-15)
    assert_array_equal(product.direction, [[0, 0], [0, 1]])


def test_a_zero_product_stays_zero():
    product = jacobian_product([[[0, 2], [0, 0]]] * 2 + [np.full((2, 2), 1e300)] * 20)
    assert (product.log_norm, product.growth_rate) == (-math.inf, -math.inf)
    assert not product.direction.any()


@pytest.mark.parametrize("gain", [0.5, 2])
def test_a_long_network_has_a_rate_although_its_gradient_is_out_of_range(gain):
    forward = rnn_forward(gain * np.eye(2), np.ones((2, 1)), [0, 0], np.zeros((10_000, 1)))
    rate = jacobian_product(rnn_step_jacobians(forward)).growth_rate
    assert rate == pytest.approx(math.log(gain), rel=1e-15)
    upstream = np.zeros((10_000, 2))
    upstream[-1] = 1
    if gain < 1:
        assert not rnn_backward(upstream, forward).initial.any()
    else:
        with pytest.raises(NonFiniteError, match="gradient at step 8976"):
            rnn_backward(upstream, forward)


def test_float32_is_kept_and_arguments_are_not_changed():
    W, b, x = (np.ones(shape, np.float32) for shape in ((2, 2), 2, (3, 2)))
    W.flags.writeable = b.flags.writeable = x.flags.writeable = False
    forward = rnn_forward(W, W, b, x)
    jacobians = rnn_step_jacobians(forward)
    results = forward.states, *rnn_backward(x, forward), jacobian_product(jacobians).direction
    assert {result.dtype for result in results} == {x.dtype}


ONE = [[1.0]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: rnn_forward([[1, 2]], ONE, [0], ONE), "W must be square"),
        (lambda: rnn_forward(ONE, [[1, 2]], [0], ONE), "U must have shape"),
        (lambda: rnn_forward(ONE, ONE, [0, 0], ONE), "b must have shape"),
        (lambda: rnn_forward(ONE, ONE, [0], [1]), "inputs must have shape"),
        (lambda: rnn_forward(ONE, ONE, [0], [[np.nan]]), "inputs must be finite"),
        (lambda: rnn_forward(ONE, ONE, [0], ONE, [1, 2]), "initial must have shape"),
        (lambda: rnn_forward(ONE, ONE, [0], ONE, unit="maxout"), "unit must be"),
        (lambda: rnn_forward(ONE, ONE, [0], ONE, unit=Primitive(np.sum, None)), "unit's output"),
        (lambda: rnn_forward(ONE, ONE, [-1], ONE, unit=Primitive(np.log, None)), "state at step 1"),
        (lambda: rnn_forward([[1e200]], ONE, [0], ONE * 3, unit="relu"), "step 3 is not finite"),
        (lambda: rnn_backward([1], rnn_forward(ONE, ONE, [0], ONE)), "upstream must have shape"),
        (lambda: rnn_backward(ONE, ONE), "forward must be"),
        (lambda: jacobian_product([]), "at least one"),
        (lambda: jacobian_product(np.array(2.0)), "sequence of matrices"),
        (lambda: jacobian_product(ONE), r"jacobians\[0\] must be 2-dim"),
        (lambda: jacobian_product([ONE, [[1, 2]]]), r"jacobians\[1\] has 2 columns"),
        (lambda: jacobian_product([ONE, [[np.inf]]]), r"jacobians\[1\] must be finite"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
