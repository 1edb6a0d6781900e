"""The three XOR models: the linear fit, the exact rectifier network, and a learned one."""

import numpy as np
from hypothesis import strategies as st

import reference
from spec.networks import xor as spec
from verify.oracle.precise import to_floats
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, arrays

NOT_CLOSED_FORM = ("learn_xor",)

_X, _Y = to_floats(spec.X), to_floats(spec.y)
_eighths = st.integers(-24, 24).map(lambda k: k / 8)  # whose sums and squares are exact


def _affine(parameters: Floats) -> list[reference.Layer]:
    return [reference.Layer(parameters[:2, None], parameters[2:])]


@check("xor.linear-fit", other=arrays(3, _eighths))
def linear_fit_is_the_derived_one(other: Floats) -> None:
    """`xor_linear_fit` is w = 0 and b = 1/2, and every other affine map has an error above 1/4."""
    true = to_floats(list(spec.LINEAR_FIT.values()))
    # Least squares with a residual errs by about mn u cond², and here mn = 12 and cond² < 19.
    expect_close(reference.mlp_flatten(reference.xor_linear_fit()), true, 256 * U, "symbolic")
    loss = reference.mlp_loss(_affine(other), _X, _Y, "mean_squared_error")
    expect(np.sign(loss - 0.25) == (other != true).any(), "a larger error elsewhere", "rational")


@check("xor.not-separable", parameters=arrays(3, _eighths))
def no_affine_layer_separates(parameters: Floats) -> None:
    """An affine layer gives both classes of `xor_data` the same total, so neither lies above."""
    X, y = reference.xor_data()
    expect_close(np.hstack([X, y]), np.hstack([_X, _Y]), 0, "rational")
    scores = reference.mlp_forward(_affine(parameters), X).output
    ones, zeros = scores[y == 1], scores[y == 0]
    expect(ones.sum() == zeros.sum(), "equal totals", "rational")
    expect(ones.min() <= zeros.max() and zeros.min() <= ones.max(), "an overlap", "rational")


@check("xor.relu-solution", rows=st.lists(st.integers(0, 3), min_size=1, max_size=6), tries=10)
def rectifiers_are_exact(rows: list[int]) -> None:
    """On any batch, `xor_network` has exactly the derived pre-activations, features and output."""
    for batch in rows, [0, 1, 2, 3]:
        forward = reference.mlp_forward(reference.xor_network(), _X[batch])
        found = forward.preactivations[0], forward.inputs[1], forward.output
        for got, true in zip(found, (spec.PREACTIVATIONS, spec.HIDDEN, spec.y), strict=True):
            expect_close(got, to_floats(true)[batch], 0, "rational")


@check("xor.learned")
def xor_is_learned(seed: int) -> None:
    """`learn_xor` brings every output within 0.05 of its target, from one of three random starts.

    The first 1,000 seeds all succeed, so with 99.99% confidence fewer than 1% of starts fail, and
    three fail together with a chance below 1e-6.
    """
    rng = np.random.default_rng(seed)
    outputs = (reference.mlp_forward(reference.learn_xor(rng).layers, _X).output for _ in range(3))
    expect(any(abs(output - _Y).max() < 0.05 for output in outputs), "a fit", "experiment")


@check("P41")
def zeros_stay_zero() -> None:
    """Trained from zeros, the rectifier network keeps zero weights and an error of 1/4."""
    start = reference.mlp_unflatten(np.zeros(9), reference.xor_network())
    run = reference.mlp_train(start, _X, _Y, "mean_squared_error", step_size=0.5, momentum=0).run
    expect(run.converged, "a critical point", "experiment")
    expect_close(run.x, [0] * 8 + [0.5], 0, "experiment")
    expect_close(run.values[-1], 0.25, 0, "experiment")


@check("network.initial-weights", unit=arrays(4, _eighths), tries=8)
def twins_get_equal_gradients(unit: Floats) -> None:
    """`mlp_backward` gives two rectifiers with the same weights the same gradients."""
    twins = reference.mlp_unflatten(np.append(np.repeat(unit, 2), 0), reference.xor_network())
    forward = reference.mlp_forward(twins, _X)
    gradient = reference.mlp_flatten(reference.mlp_backward(forward.output - _Y, forward).layers)
    # Sums of a few products of eighths are exact, in any order.
    expect_close(gradient[0:8:2], gradient[1:8:2], 0, "rational")
