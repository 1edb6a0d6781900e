"""Optimizer steps against torch.optim and SciPy, and their handling of arguments."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference
from reference import MomentumState
from verify.suite.expect import U
from verify.suite.landscapes import on_quadratic, symmetric

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

H = symmetric(np.random.default_rng(0), [1, 2, 4, 8])[0]
START = np.array([1.0, -2.0, 3.0, 0.5])
STEPS = 40
# Each side rounds about 8 times a step on terms below 4, and momentum keeps an error for 10 steps.
ROUNDING = 2 * 8 * 4 * 10 * U


def square(x):
    return x @ x


def torch_path(max_norm=None, rates=(0.1,) * STEPS, **options):
    torch = pytest.importorskip("torch")
    x = torch.tensor(START, requires_grad=True)
    optimizer, path = torch.optim.SGD([x], **options), [START]
    for rate in rates:
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        (x @ torch.tensor(H) @ x / 2).backward()
        if max_norm is not None:
            torch.nn.utils.clip_grad_norm_([x], max_norm)
        optimizer.step()
        path.append(x.detach().numpy().copy())
    return np.array(path)


def our_path(step, start=START, **options):
    step = partial(step, step_size=0.1, **options)
    return on_quadratic(H, start, step, max_steps=STEPS, tolerance=None).path


def test_gradient_descent_follows_torch():
    assert_allclose(our_path(reference.gradient_step), torch_path(), 0, ROUNDING)


def test_weight_decay_follows_torch():
    ours = our_path(reference.sgd_step, weight_decay=0.3)
    assert_allclose(ours, torch_path(weight_decay=0.3), 0, ROUNDING)


def test_momentum_follows_torch_at_a_constant_step_size():
    ours = our_path(reference.momentum_step, MomentumState(START), momentum=0.9)
    assert_allclose(ours, torch_path(momentum=0.9), 0, ROUNDING)


def test_torch_rescales_the_velocity_when_the_step_size_changes():
    first = reference.momentum_step(MomentumState(START), H @ START, 0.1, 0.9)
    ours = reference.momentum_step(first, H @ first.x, 0.05, 0.9).x
    theirs = torch_path(rates=[0.1, 0.05], momentum=0.9)[-1]
    assert_allclose(ours - theirs, 0.9 * first.velocity / 2, 0, ROUNDING)


def test_clipping_follows_torch_but_for_the_millionth_that_torch_adds_to_the_norm():
    ours = our_path(reference.sgd_step, weight_decay=0.3, max_norm=1)
    gap = np.abs(ours - torch_path(max_norm=1, weight_decay=0.3)).max()
    assert ROUNDING < gap <= STEPS * 0.1 * 1e-6


def test_exact_step_size_agrees_with_scipys_line_minimum():
    optimize = pytest.importorskip("scipy.optimize")
    g = H @ START
    theirs = optimize.minimize_scalar(lambda eps: (START - eps * g) @ H @ (START - eps * g)).x
    assert_allclose(reference.exact_step_size(H, g), theirs, 1e-7)  # values locate it to √u


def test_a_coordinate_sweep_is_a_gauss_seidel_step():
    linalg = pytest.importorskip("scipy.linalg")
    theirs = START - linalg.solve_triangular(H, H @ START, lower=True)
    assert_allclose(reference.coordinate_sweep(START, H @ START, H), theirs, 0, ROUNDING)


def test_damping_rescues_newton_and_does_not_overflow():
    saddle = [[1, 0], [0, -1]]
    with pytest.raises(reference.IndefiniteCurvatureError):
        reference.newton_update([0, 0], [4, 2], saddle)
    with pytest.raises(reference.SingularCurvatureError):
        reference.newton_update([0, 0], [4, 2], saddle, damping=1)
    assert_array_equal(reference.newton_update([0, 0], [4, 2], saddle, damping=3), [-1, -1])
    assert reference.newton_update([0], [1e308], [[1e308]], damping=1e308) == -0.5


def test_searches_pass_over_points_outside_the_domain():
    def f(x):
        return x - np.log(x)

    assert reference.line_search_step([2.0], [0.5], f, [100, 2]) == 1
    assert reference.backtracking_step([2.0], [0.5], f, 64) == 1


def test_searches_stay_put_when_nothing_is_lower():
    assert reference.line_search_step([1.0], [-2.0], square, [0.1, 1]) == 1
    assert reference.backtracking_step([1.0], [-2.0], square) == 1


def test_minibatches_depend_only_on_the_generator():
    def epochs(seed):
        batches = reference.minibatch_indices(10, 4, np.random.default_rng(seed))
        return np.concatenate([next(batches) for _ in range(6)]).reshape(2, 10)

    assert_array_equal(epochs(0), epochs(0))
    assert_array_equal(np.sort(epochs(0)), [range(10)] * 2)
    assert not np.array_equal(*epochs(0))


EVERY_STEP = [
    partial(reference.gradient_step, step_size=0.1),
    partial(reference.sgd_step, step_size=0.1, weight_decay=0.1, max_norm=1),
    lambda x, g: reference.momentum_step(MomentumState(x, x), g, 0.1, 0.5).x,
    partial(reference.projected_gradient_step, step_size=0.1, project=reference.project_ball),
    partial(reference.line_search_step, objective=square, step_sizes=[0.1]),
    partial(reference.backtracking_step, objective=square),
    partial(reference.newton_update, hessian=H),
    partial(reference.natural_gradient_step, fisher=lambda x: H, step_size=0.1),
    partial(reference.coordinate_sweep, hessian=H),
]


@pytest.mark.parametrize("step", EVERY_STEP)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_steps_are_pure_and_keep_the_dtype(step, dtype):
    x, g = START.astype(dtype), 2 * START
    x.flags.writeable = g.flags.writeable = False
    result = step(x, g)
    assert result.dtype == dtype and not np.shares_memory(result, x)
    assert_array_equal(step(x, g), result)


@pytest.mark.parametrize("step", EVERY_STEP)
@pytest.mark.parametrize(
    ("x", "g", "message"),
    [
        (START, [1], "g has shape"),
        (START, START * np.nan, "g must be finite"),
        (START * np.inf, START, "x must be finite"),
        ([], [], "x must not be empty"),
    ],
)
def test_steps_name_a_bad_point_or_gradient(step, x, g, message):
    with pytest.raises(ValueError, match=message):
        step(x, g)


@pytest.mark.parametrize(
    ("step", "options", "name"),
    [
        (reference.gradient_step, {"step_size": 0}, "step_size"),
        (reference.gradient_step, {"step_size": np.nan}, "step_size"),
        (reference.sgd_step, {"step_size": 1, "weight_decay": -1}, "weight_decay"),
        (reference.sgd_step, {"step_size": 1, "max_norm": 0}, "max_norm"),
        (reference.momentum_step, {"step_size": 1, "momentum": 0.5}, "state"),
        (reference.projected_gradient_step, {"step_size": 1, "project": None}, "project"),
        (reference.projected_gradient_step, {"step_size": 1, "project": np.sum}, "project"),
        (reference.line_search_step, {"objective": square, "step_sizes": [1, -1]}, "step_sizes"),
        (reference.backtracking_step, {"objective": 3.0}, "objective"),
        (reference.backtracking_step, {"objective": lambda x: np.nan}, "objective"),
        (reference.newton_update, {"hessian": np.eye(3)}, "hessian"),
        (reference.newton_update, {"hessian": H * np.nan}, "hessian"),
        (reference.newton_update, {"hessian": H, "damping": -1}, "damping"),
        (reference.natural_gradient_step, {"fisher": np.triu(H), "step_size": 1}, "fisher"),
        *[
            (reference.coordinate_sweep, {"hessian": H, "blocks": blocks}, "blocks")
            for blocks in (2, [], [[]], [4], [-1], [[0, 0]], [0.5])
        ],
    ],
)
def test_steps_name_an_impossible_parameter(step, options, name):
    with pytest.raises(ValueError, match=name):
        step(START, START, **options)


def test_momentum_and_minibatches_name_an_impossible_parameter():
    with pytest.raises(ValueError, match="momentum"):
        reference.momentum_step(MomentumState(START), START, 0.1, 1)
    with pytest.raises(ValueError, match="batch_size"):
        reference.minibatch_indices(5, 0, np.random.default_rng(0))
    with pytest.raises(ValueError, match="rng"):
        reference.minibatch_indices(5, 2, -1)
