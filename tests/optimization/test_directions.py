"""Newton's step and the steepest direction: peers, extreme scales and bad input."""

import ml_dtypes
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from reference import newton_step, steepest_direction
from verify.suite.expect import U
from verify.suite.landscapes import symmetric

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("size", [1, 2, 7, 200])
def test_newton_step_agrees_with_scipy_on_indefinite_matrices(size):
    linalg = pytest.importorskip("scipy.linalg")
    rng = np.random.default_rng(size)
    H, _ = symmetric(rng, rng.choice([-1, 1], size) * rng.uniform(1, 10, size))
    g = rng.standard_normal(size)
    theirs = linalg.solve(H, -g, assume_a="sym")
    # Two backward stable solves, each within 4 n u κ.
    assert np.linalg.norm(newton_step(H, g) - theirs) <= 80 * size * U * np.linalg.norm(theirs)


@pytest.mark.parametrize("size", [4, 8, 11])
def test_newton_step_on_hilbert_matrices_errs_by_u_times_the_condition_number(size):
    H, g = 1 / (1 + np.add.outer(np.arange(size), np.arange(size))), np.ones(size)
    with mpmath.workdps(60):
        true = -np.array(list(mpmath.lu_solve(mpmath.matrix(H), mpmath.matrix(g))), float)
    error = np.linalg.norm(newton_step(H, g) - true) / np.linalg.norm(true)
    assert error <= U * np.linalg.cond(H)


@pytest.mark.parametrize(
    ("H", "g", "step"),
    [
        ([[0, 1], [1, 0]], [1, 2], [-2, -1]),
        ([[2.0**1023, 0], [0, 2.0**-1074]], [2.0**1023, 2.0**-1074], [-1, -1]),
        ([[1, 0], [0, 1]], [1e308, 1e-308], [-1e308, -1e-308]),
        ([[2.0**1023, 2.0**1023], [2.0**1023, -(2.0**1023)]], [2.0**1023, 0], [-0.5, -0.5]),
        ([[1e-320]], [1e10], [-np.inf]),
        ([[3, 1], [1, 3]], [0, 0], [0, 0]),
    ],
)
def test_newton_step_is_exact_at_extremes(H, g, step):
    assert_array_equal(newton_step(H, g), step)


@pytest.mark.parametrize(
    ("H", "g", "message"),
    [
        ([[1, 2], [2, 4]], [1, 1], "H is singular"),
        ([[0.1, 0.3], [0.3, 0.9]], [1, 1], "H is singular"),
        ([[0, 0], [0, 0]], [0, 0], "H is singular"),
        ([[1, 2], [3, 4]], [1, 1], "H must be symmetric"),
        ([[1e-200, 2e-200], [3e-200, 4e-200]], [1, 1], "H must be symmetric"),
        ([[1, 2]], [1], "H must be square"),
        (np.empty((0, 0)), [], "H must not be empty"),
        ([[np.nan]], [1], "H must be finite"),
        ([[1j]], [1], "H must hold real"),
        ([[1]], [np.inf], "g must be finite"),
        ([[1]], [1, 2], "g has 2 entries"),
        ([[1]], [[1]], "g must be 1-dimensional"),
    ],
)
def test_newton_step_refuses(H, g, message):
    with pytest.raises(ValueError, match=message):
        newton_step(H, g)


@pytest.mark.parametrize("exponent", [-1074, -600, 0, 600, 1021])
def test_steepest_direction_at_any_scale_and_shape(exponent):
    assert_allclose(steepest_direction(np.ldexp([[3.0], [-4.0]], exponent)), [[-0.6], [0.8]], 2 * U)


@pytest.mark.parametrize("g", [[0, 0], [], [np.nan, 1], [np.inf, 1], ["a"]])
def test_steepest_direction_refuses(g):
    with pytest.raises(ValueError, match=r"^g must"):
        steepest_direction(g)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_dtype_is_kept_and_arguments_are_left_alone(dtype):
    H, g = np.array([[2, 1], [1, 2]], dtype), np.array([300, 400], dtype)
    H.flags.writeable = g.flags.writeable = False
    assert newton_step(H, g).dtype == steepest_direction(g).dtype == dtype


@pytest.mark.parametrize("spread", [40, 300])
def test_units_do_not_make_a_sparse_indefinite_matrix_look_singular(spread):
    H = np.array([[-1, 0, 3, -3], [0, -3, 3, 0], [3, 3, 0, 0], [-3, 0, 0, -3]])
    step = np.array([1, 2, 3, 4])
    for units in 2.0 ** np.random.default_rng(0).integers(-spread, spread, (200, 4)):
        got = newton_step(H * units * units[:, None], -(H @ step) * units) * units
        assert_allclose(got, step, 0, 4 * 4 * U * 1000 * 6)  # 4 n u κ norm(d), for an accepted κ
