"""Inputs that provoke faults reported against well-known libraries, and the true values."""

from math import inf

import numpy as np
import pytest

import reference

# A gradient is that of the summed output.
CASES = [
    # https://github.com/microsoft/onnxruntime/issues/22557
    (
        "sigmoid",
        "float32",
        [[-16.5, -18.75, -25.0]],
        [6.825602910446286e-08, 7.194132978569834e-09, 1.3887943864771146e-11],
    ),
    # https://github.com/tinygrad/tinygrad/pull/1113
    ("sigmoid_vjp", "float32", [[-130.0]], [3.4811068399043105e-57]),
    # https://github.com/pytorch/pytorch/pull/66441
    ("log_sigmoid", "float32", [[21.0]], [-7.582560425037146e-10]),
    # https://github.com/pytorch/pytorch/pull/186286
    ("tanh", "float32", [[47.0]], [1.0]),
    # https://github.com/scipy/scipy/issues/19521
    (
        "log_softmax",
        "float32",
        [[25.0, 2.0, -1.0]],
        [-1.0772788533927958e-10, -23.00000000010773, -26.00000000010773],
    ),
    # https://github.com/scipy/scipy/issues/18295
    ("logsumexp", "float64", [[0.0, -45.0, -47.0]], 3.249918343418112e-20),
    # https://github.com/tinygrad/tinygrad/pull/17822
    ("logsumexp", "float32", [[-inf, -inf, -inf]], -inf),
    # https://github.com/stan-dev/math/issues/1679
    (
        "logsumexp_vjp",
        "float32",
        [[60000000.0, 60000000.0, 60000000.0]],
        [0.3333333333333333, 0.3333333333333333, 0.3333333333333333],
    ),
    # https://github.com/jax-ml/jax/issues/40344
    (
        "cross_entropy_vjp",
        "float64",
        [[[44.0, 1.0, -2.0]], [0]],
        [[-2.2204372111666186e-19, 2.1151310375910805e-19, 1.0530617357553812e-20]],
    ),
    # https://github.com/pytorch/pytorch/issues/2298
    ("binary_cross_entropy_vjp", "float32", [[0.0], [0.25]], [0.25]),
    # https://github.com/jax-ml/jax/issues/21192
    ("kl_divergence", "float32", [[0.0, 0.25, 0.75], [0.5, 0.25, 0.25]], 0.8239592165010823),
    # https://github.com/numpy/numpy/issues/19097
    ("l2_norm", "float64", [[3e-170, 4e-170]], 5e-170),
    # https://github.com/scikit-learn/scikit-learn/issues/30382
    ("variance", "float32", [[20001.0, 20002.0, 20006.0]], 4.666666666666667),
    # https://github.com/jax-ml/jax/issues/37281
    (
        "layer_norm",
        "float32",
        [[30001.0, 30002.0, 30006.0]],
        [-0.9258191078240638, -0.4629095539120319, 1.3887286617360957],
    ),
]


@pytest.mark.parametrize(("name", "reported_in", "args", "expected"), CASES)
@pytest.mark.parametrize("widen", [False, True])
def test_hard_case(name, reported_in, args, expected, widen):
    dtype = np.dtype("float64" if widen else reported_in)
    args = [np.array(arg) for arg in args]
    args = [arg.astype(dtype) if arg.dtype.kind == "f" else arg for arg in args]
    upstream = [1] if name.endswith("_vjp") else []
    # The true value of that case is for eps rounded to float32, like the input.
    options = {"eps": float(np.float32(1e-5))} if name == "layer_norm" else {}
    got = getattr(reference, name)(*upstream, *args, **options)
    assert got.dtype == dtype
    # A narrow result is rounded once; a float64 one comes from at most eight roundings.
    roundings = 8 if dtype == np.float64 else 1
    tolerance = roundings * np.finfo(dtype).eps / 2
    np.testing.assert_allclose(got, np.array(expected).astype(dtype), rtol=tolerance, atol=0)
